// Pack and Unpack, which store small codes in as few bits as they need.
#include "ops/core/formula.h"

#include "kernels/library/packing.h"

#include <inttypes.h>

// A group of `codes` digits in this radix takes `bits`.
typedef struct {
    int64_t radix, codes, bits;
} Group;

static Group read_group(Op *op) {
    if (has_attr(op, "bits") == has_attr(op, "radix") ||
        has_attr(op, "radix") != has_attr(op, "group_size"))
        INVALID(op, "give either 'bits', or both 'radix' and 'group_size'");
    const int64_t bits = attr_int(op, "bits", 1);
    if (bits < 1 || bits > 8)
        INVALID(op, "'bits' must be from 1 to 8, not %" PRId64, bits);
    Group group = {attr_int(op, "radix", 1 << bits), attr_count(op, "group_size", 1).constant, 0};
    if (group.radix < 2 || group.radix > 256)
        INVALID(op, "'radix' must be from 2 to 256, not %" PRId64, group.radix);
    int64_t numbers = 1;
    for (int64_t i = 0; i < group.codes; i++, numbers *= group.radix)
        if (numbers > INT64_MAX / group.radix)
            INVALID(op, "'radix' to the power of 'group_size' must be below 2^63");
    while ((numbers - 1) >> group.bits)
        group.bits++;
    return group;
}

static Size word_count(Op *op, Group group, Size codes, Type word) {
    if (word != TYPE_U8 && word != TYPE_U32)
        INVALID(op, "packed words must be uint8 or uint32, not %s", type_name(word));
    const Size bits = size_times(size_ceil_div(codes, fixed(group.codes)), group.bits);
    return size_ceil_div(bits, fixed(type_info(word)->bits));
}

static int packed_axis(Op *op) {
    return attr_axis(op, "axis", -1, rank_of(input(op, 0)));
}

// Runs a kernel over the rows of the input, which lie along the packed axis.
static Value recoded(Op *op, const Callee *callee, Size codes, Type word, Type type, Size length) {
    const Group group = read_group(op);
    const int axis = packed_axis(op), last = rank_of(input(op, 0)) - 1;
    const Value x = build_move_axis(op->b, input(op, 0), axis, last);
    const Size parameters[PACKING_PARAMETER_COUNT] = {
        [PACKING_ROWS] = shape_span(x->shape, 0, last),
        [PACKING_CODES] = codes,
        [PACKING_WORD_BITS] = fixed(type_info(word)->bits),
        [PACKING_RADIX] = fixed(group.radix),
        [PACKING_GROUP_CODES] = fixed(group.codes),
        [PACKING_GROUP_BITS] = fixed(group.bits)};
    const TensorType output = {type, shape_with(op->arena, x->shape, last, length)};
    const Value call =
        build_call(op->b, callee, &x, 1, &output, 1, parameters, PACKING_PARAMETER_COUNT);
    return build_move_axis(op->b, build_result(op->b, call, 0), last, axis);
}

static Value pack(Op *op) {
    static const Callee callee = {
        .name = "pack_codes", .function = pack_codes, .row_operands = 1, .row_rank = 1};
    const Value x = input(op, 0);
    if (x->type != TYPE_U8)
        INVALID(op, "the codes must be uint8, not %s", type_name(x->type));
    const Size codes = dim_of(x, packed_axis(op));
    const Type word = attr_type(op, "output_type", TYPE_U8);
    return recoded(op, &callee, codes, word, word, word_count(op, read_group(op), codes, word));
}

static Value unpack(Op *op) {
    static const Callee callee = {
        .name = "unpack_codes", .function = unpack_codes, .row_operands = 1, .row_rank = 1};
    const Value x = input(op, 0);
    const Size count = input_size(op, 1), codes = size_max(count, fixed(0));
    require_at_most(op->b, fixed(0), count, "the count is negative");
    require_equal(op->b, word_count(op, read_group(op), codes, x->type), dim_of(x, packed_axis(op)),
                  "the number of words is not what that many codes take");
    return recoded(op, &callee, codes, x->type, TYPE_U8, codes);
}

static const Operator rows[] = {
    OPERATOR("Pack", 29, pack, {1, 1}, "axis bits group_size output_type radix",
             .note = "A code that is out of range ends the run."),
    OPERATOR("Unpack", 29, unpack, {2, 2}, "axis bits group_size radix",
             .note = "A group that is out of range ends the run."),
};
DEFINE_FAMILY(packing, rows);
