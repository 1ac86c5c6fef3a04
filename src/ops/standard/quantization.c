// Quantisation, and products of quantised tensors. Sums of integers are exact, and ties round to
// even before the zero point is added.
#include "ops/standard/quantization.h"

#include "ops/core/formula.h"
#include "ops/microsoft/microsoft.h"
#include "ops/standard/windows.h"

#include <inttypes.h>

static double lowest_of(Type type) {
    return type_is_signed(type) ? -(double)(1 << (type_info(type)->bits - 1)) : 0;
}

static bool is_single(Value x) {
    return size_is(shape_count(x->shape), 1);
}

static Value as_float(Op *op, Value x) {
    return x ? cast(op, x, TYPE_F32) : NULL;
}

static Value optional_scalar(Op *op, int index) {
    return optional_input(op, index) ? scalar_input(op, index) : NULL;
}

// From a float32 that counts in steps of the scale.
static Value store_steps(Op *op, Value steps, Value zero, Type type) {
    if (type_info(type)->bits > (type_is_integer(type) ? 16 : 8) || type == TYPE_BOOL ||
        !type_info(type)->c_name)
        INVALID(op, "cannot quantise to %s", type_name(type));
    if (type_is_integer(type))
        steps = apply(op, MAP_ROUND, steps);
    if (zero)
        steps = add(op, steps, as_float(op, zero));
    if (type_is_float(type))
        return attr_flag(op, "saturate", true) ? saturating_cast(op, steps, type)
                                               : cast(op, steps, type);
    const double lowest = lowest_of(type), range = (1 << type_info(type)->bits) - 1;
    return cast(op, clamp(op, steps, lowest, lowest + range), type);
}

// Symmetric weights often have a zero point of 0 for each channel.
static bool is_all_zero(Value zero) {
    zero = without_views(zero);
    if (zero->primitive != PRIM_CONSTANT)
        return false;
    const Tensor tensor = constant_tensor(zero);
    for (size_t i = 0; i < tensor_bytes(&tensor); i++)
        if (((const char *)tensor.data)[i])
            return false;
    return type_is_integer(zero->type) || zero->type == TYPE_F32;
}

static Value less_zero_point(Op *op, Quantized x, Type type) {
    const Value wide = cast(op, x.stored, type);
    if (!x.zero)
        return wide;
    if (x.zero->type != x.stored->type)
        INVALID(op, "a tensor of %s has a zero point of %s", type_name(x.stored->type),
                type_name(x.zero->type));
    const Value zero = build_broadcast(op->b, cast(op, x.zero, type), wide->shape);
    return is_all_zero(x.zero) ? wide : sub(op, wide, zero);
}

static Value centered(Op *op, Quantized x) {
    return less_zero_point(op, x, type_is_float(x.stored->type) ? TYPE_F32 : TYPE_I32);
}

Value dequantized(Op *op, Quantized x) {
    return mul(op, less_zero_point(op, x, TYPE_F32), x.scale);
}

Quantized quantized_input(Op *op, int stored, int scale, int zero) {
    return (Quantized){input(op, stored),
                       scale == NO_INPUT ? NULL : as_float(op, scalar_input(op, scale)),
                       optional_scalar(op, zero)};
}

static Value stored_output(Op *op, Value steps, int zero_input, Type otherwise) {
    const Value zero = optional_scalar(op, zero_input);
    return store_steps(op, steps, zero, zero ? zero->type : otherwise);
}

Value quantized_output(Op *op, Value x, int scale, Type otherwise) {
    return stored_output(op, divide(op, x, as_float(op, scalar_input(op, scale))), scale + 1,
                         otherwise);
}

Value requantized(Op *op, Value sums, Value unit, int scale, Type otherwise) {
    const Value factor = divide(op, unit, as_float(op, scalar_input(op, scale)));
    return stored_output(op, mul(op, as_float(op, sums), factor), scale + 1, otherwise);
}

Value unpack_fields(Op *op, Value bytes, int bits, int axis) {
    // Folding stops at a cast to a wider type, so that comes first.
    const Value wide = cast(op, insert_axes(op, bytes, 1U << axis), TYPE_I32);
    const Value fields = positions_along(op, fixed(8 / bits), axis, rank_of(wide));
    const Value shifts = cast(op, times(op, fields, bits), TYPE_I32);
    return build_binary(op->b, MAP_AND, build_binary(op->b, MAP_SHIFT_RIGHT, wide, shifts),
                        scalar_like(op, wide, (1 << bits) - 1));
}

// The inverse, for a type of fewer than 8 bits. Each field counts up from the type's lowest value.
static Value pack_fields(Op *op, Value x, int axis) {
    const int bits = type_info(x->type)->bits;
    const Value whole = type_is_float(x->type) ? build_bitcast(op->b, x, TYPE_U4) : x;
    const Value codes = plus(op, cast(op, whole, TYPE_U8), -lowest_of(x->type));
    const Value shifts = times(op, positions_along(op, fixed(8 / bits), axis, rank_of(x)), bits);
    const Value fields = build_binary(op->b, MAP_SHIFT_LEFT, codes, cast(op, shifts, TYPE_U8));
    return drop_axes(op, sum_over(op, fields, 1U << axis), 1U << axis);
}

// What pack_fields() was given, as float32.
static Value unpacked(Op *op, Value bytes, Type type, int axis) {
    const Value codes = unpack_fields(op, bytes, type_info(type)->bits, axis);
    return as_float(op, type_is_float(type) ? build_bitcast(op->b, cast(op, codes, TYPE_U4), type)
                                            : plus(op, codes, lowest_of(type)));
}

// A tensor takes a byte for each element, so a large constant of 4 or fewer bits is worth packing.
static bool wants_packing(Value x) {
    return type_info(x->type)->bits <= 4 && x->folded &&
           shape_count(x->shape).constant > MAX_WIDENED_ITEMS;
}

// Splits an axis into [outer, inner], after padding it to that many.
static Value split_axis(Op *op, Value x, int axis, Size outer, Size inner) {
    x = pad_to(op, x, axis, size_mul(outer, inner), 0);
    return replace_axes(op, x, axis, axis + 1, SHAPE(outer, inner));
}

Value joined_axes(Op *op, Value x, int axis, Size count) {
    return build_part(op->b, merge_axes(op, x, axis, axis + 2), axis, fixed(0), count);
}

// Each field holds one run of the axis, so that unpacking reads and writes in order.
static Value packed_along(Op *op, Value x, int axis) {
    const Size fields = fixed(8 / type_info(x->type)->bits);
    return pack_fields(op, split_axis(op, x, axis, fields, size_ceil_div(dim_of(x, axis), fields)),
                       axis);
}

static Value widened_from_packed(Op *op, Value x) {
    if (!wants_packing(x))
        return as_float(op, x);
    const Value runs = unpacked(op, packed_along(op, flattened(op, x), 0), x->type, 0);
    return view_reshaped(op->b, joined_axes(op, runs, 0, shape_count(x->shape)), x->shape);
}

Value take_widened(Op *op, Value table, Value indices, int axis) {
    if (!wants_packing(table) || axis == rank_of(table) - 1)
        return as_float(op, build_take(op->b, table, indices, axis));
    const Value bytes =
        build_take(op->b, packed_along(op, table, rank_of(table) - 1), indices, axis);
    const int last = rank_of(bytes) - 1;
    return joined_axes(op, unpacked(op, bytes, table->type, last), last, dim_of(table, -1));
}

// How QuantizeLinear and DequantizeLinear share scales out. For blocks, the axis of the data is
// split in two, since scales that were repeated instead would fold into a constant of full size.
typedef struct {
    Value data, scale, zero;
    int blocked_axis; // Or -1.
} Granules;

static Granules blocks_of(Op *op, Granules parts, int axis, Size block) {
    const Size length = dim_of(parts.data, axis), count = size_ceil_div(length, block);
    const Shape shape = shape_with(op->arena, parts.data->shape, axis, count);
    const uint32_t within = 2U << axis;
    return (Granules){
        split_axis(op, parts.data, axis, count, block),
        insert_axes(op, build_coerce(op->b, parts.scale, shape), within),
        parts.zero ? insert_axes(op, build_coerce(op->b, parts.zero, shape), within) : NULL, axis};
}

// A scale or zero point with one value, or one for each position along an axis of x.
static Value shared_along(Op *op, Value parameter, Value x, int64_t axis) {
    if (!parameter || is_single(parameter))
        return parameter ? view_reshaped(op->b, parameter, SCALAR_SHAPE) : NULL;
    if (rank_of(parameter) != 1)
        INVALID(op, "a scale or zero point must be a scalar or a vector here, but has shape %s",
                shape_text(op->arena, parameter->shape));
    return per_channel(op, parameter, x, checked_axis(op, axis, rank_of(x)));
}

static Granules read_granules(Op *op) {
    const Granules parts = {input(op, 0), input(op, 1), optional_input(op, 2), -1};
    const int64_t block = attr_int(op, "block_size", 0), axis = attr_int(op, "axis", 1);
    if (block < 0 || block > INT32_MAX)
        INVALID(op, "'block_size' is %" PRId64 ", which is out of range", block);
    if (block && !is_single(parts.scale))
        return blocks_of(op, parts, checked_axis(op, axis, rank_of(parts.data)), fixed(block));
    return (Granules){parts.data, shared_along(op, parts.scale, parts.data, axis),
                      shared_along(op, parts.zero, parts.data, axis), -1};
}

static Value joined(Op *op, Granules parts, Value y) {
    const int axis = parts.blocked_axis;
    return axis < 0 ? y : joined_axes(op, y, axis, dim_of(input(op, 0), axis));
}

Value dequantized_blocks(Op *op, Quantized x, int axis, Size block) {
    const Granules parts = blocks_of(op, (Granules){x.stored, x.scale, x.zero, -1}, axis, block);
    return joined_axes(op, dequantized(op, (Quantized){parts.data, parts.scale, parts.zero}), axis,
                       dim_of(x.stored, axis));
}

// In these attributes, zero stands for the default.
static Type chosen_type(Op *op, const char *name, Type otherwise) {
    return attr_int(op, name, 0) ? attr_type(op, name, otherwise) : otherwise;
}

static Type arithmetic_type(Value scale) {
    return scale->type == TYPE_F16 || scale->type == TYPE_BF16 ? scale->type : TYPE_F32;
}

static Value quantize_linear(Op *op) {
    const Granules parts = read_granules(op);
    const Type implied = has_input(op, 2) ? input(op, 2)->type : TYPE_U8;
    const Type type = chosen_type(op, "output_dtype", implied);
    if (has_input(op, 2) && type != implied)
        INVALID(op, "'output_dtype' is %s, but the zero point is %s", type_name(type),
                type_name(implied));
    const Type precision = chosen_type(op, "precision", arithmetic_type(input(op, 1)));
    if (!type_is_float(precision))
        INVALID(op, "'precision' must be a floating-point type, not %s", type_name(precision));
    const Value steps =
        divide(op, cast(op, parts.data, precision), cast(op, parts.scale, precision));
    return joined(op, parts, store_steps(op, as_float(op, steps), parts.zero, type));
}

static Value dequantize_linear(Op *op) {
    const Granules parts = read_granules(op);
    const Value y =
        dequantized(op, (Quantized){widened_from_packed(op, parts.data), as_float(op, parts.scale),
                                    parts.zero ? widened_from_packed(op, parts.zero) : NULL});
    return joined(op, parts,
                  cast(op, y, chosen_type(op, "output_dtype", arithmetic_type(input(op, 1)))));
}

Quantized quantize_dynamically(Op *op, Value x) {
    const uint32_t all = axis_range(0, rank_of(x));
    const Value nothing = scalar_like(op, x, 0);
    const Value highest = maximum(op, drop_axes(op, max_over(op, x, all), all), nothing);
    const Value lowest =
        minimum(op, drop_axes(op, build_reduce(op->b, MAP_MIN, x, all), all), nothing);
    const Value step = divide(op, sub(op, highest, lowest), scalar_like(op, x, 255));
    // The specification divides by zero here. ONNX Runtime takes a scale of 1.
    const Value scale = choose(op, equal(op, step, nothing), scalar_like(op, x, 1), step);
    const Value zero = store_steps(op, sub(op, nothing, divide(op, lowest, scale)), NULL, TYPE_U8);
    return (Quantized){store_steps(op, divide(op, x, scale), zero, TYPE_U8), scale, zero};
}

static Value dynamic_quantize_linear(Op *op) {
    const Quantized y = quantize_dynamically(op, as_float(op, input(op, 0)));
    set_output(op, 1, y.scale);
    set_output(op, 2, y.zero);
    return y.stored;
}

// A batch of matrices may have a vector for each, with a length of 1 on the axis that is summed.
static Value matrix_parameter(Op *op, Value parameter, Value x, int axis) {
    if (!parameter || rank_of(parameter) < 2 || is_single(parameter))
        return shared_along(op, parameter, x, axis);
    if (rank_of(parameter) > rank_of(x))
        INVALID(op, "a scale or zero point of shape %s has more axes than its tensor %s",
                shape_text(op->arena, parameter->shape), shape_text(op->arena, x->shape));
    const int summed = rank_of(parameter) - (axis == -1 ? 2 : 1);
    return build_coerce(op->b, parameter,
                        shape_with(op->arena, parameter->shape, summed, fixed(1)));
}

Quantized quantized_matrix(Op *op, Value stored, int scale, int zero, int axis) {
    const Value given = scale == NO_INPUT ? NULL : as_float(op, input(op, scale));
    return (Quantized){stored, matrix_parameter(op, given, stored, axis),
                       matrix_parameter(op, optional_input(op, zero), stored, axis)};
}

Value integer_product(Op *op, Quantized x, Quantized y) {
    const Value left = centered(op, x), right = centered(op, y);
    return left->type == right->type ? matrix_product(op, left, right)
                                     : matrix_product(op, as_float(op, left), as_float(op, right));
}

// A product with a vector lacks an axis, and so must the other operand's scales.
Value product_scale(Op *op, Quantized x, Quantized y) {
    ASSERT(op->b->errors, x.scale && y.scale);
    if (rank_of(y.stored) == 1 && rank_of(x.scale) > 1)
        x.scale = drop_axes(op, x.scale, 1U << (rank_of(x.scale) - 1));
    if (rank_of(x.stored) == 1 && rank_of(y.scale) > 1)
        y.scale = drop_axes(op, y.scale, 1U << (rank_of(y.scale) - 2));
    return mul(op, x.scale, y.scale);
}

Value real_product(Op *op, Quantized x, Quantized y) {
    const Value sums = cast(op, integer_product(op, x, y), TYPE_F32);
    return mul(op, sums, product_scale(op, x, y));
}

static Value matmul_integer(Op *op) {
    const Quantized x = quantized_matrix(op, input(op, 0), NO_INPUT, 2, -2);
    return integer_product(op, x, quantized_matrix(op, input(op, 1), NO_INPUT, 3, -1));
}

static Value qlinear_matmul(Op *op) {
    const Quantized x = quantized_matrix(op, input(op, 0), 1, 2, -2);
    const Quantized y = quantized_matrix(op, input(op, 3), 4, 5, -1);
    const Value sums = integer_product(op, x, y);
    return requantized(op, sums, product_scale(op, x, y), 6, x.stored->type);
}

// x and the result are channels-last. Both operands are arranged before they are widened, so that
// the weights' arranging folds; the permutes back cancel against those of convolve().
static Value integer_convolution(Op *op, Quantized x, int weights, int zero) {
    const Value given = ranked_input(op, weights, 3, MAX_RANK);
    const int last = rank_of(given) - 1;
    const Value arranged = build_move_axis(op->b, channels_last(op, given), 0, last);
    const Value w =
        centered(op, (Quantized){arranged, NULL,
                                 shared_along(op, optional_input(op, zero), arranged, last)});
    return channels_last(op, convolve(op, channels_first(op, centered(op, x)),
                                      channels_first(op, build_move_axis(op->b, w, last, 0))));
}

static Quantized image_input(Op *op, int scale, int zero) {
    const Value image = ranked_input(op, 0, 3, MAX_RANK);
    Quantized x = quantized_input(op, 0, scale, zero);
    x.stored = attr_flag(op, "channels_last", false) ? image : channels_last(op, image);
    return x;
}

static Value conv_integer(Op *op) {
    return channels_first(op, integer_convolution(op, image_input(op, NO_INPUT, 2), 1, 3));
}

static Value qlinear_conv(Op *op) {
    const Quantized x = image_input(op, 1, 2);
    Value sums = integer_convolution(op, x, 3, 5);
    if (optional_input(op, 8))
        sums = add(op, sums, per_channel(op, input(op, 8), sums, rank_of(sums) - 1));
    const Value unit = mul(op, x.scale, shared_along(op, as_float(op, input(op, 4)), sums, -1));
    const Value y = requantized(op, sums, unit, 6, x.stored->type);
    return attr_flag(op, "channels_last", false) ? y : channels_first(op, y);
}

static const Operator rows[] = {
    OPERATOR("ConvInteger", 10, conv_integer, {2, 4}, CONV_ATTRIBUTES),
    OPERATOR("DequantizeLinear", 10, dequantize_linear, {2, 3}, "axis block_size output_dtype"),
    OPERATOR("DynamicQuantizeLinear", 11, dynamic_quantize_linear, {1, 1}, .outputs = 3),
    OPERATOR("MatMulInteger", 10, matmul_integer, {2, 4}),
    OPERATOR("QLinearConv", 10, qlinear_conv, {8, 9}, CONV_ATTRIBUTES),
    OPERATOR("QLinearMatMul", 10, qlinear_matmul, {8, 8}),
    OPERATOR("QuantizeLinear", 10, quantize_linear, {2, 3},
             "axis block_size output_dtype precision saturate"),
    MICROSOFT("DequantizeLinear", dequantize_linear, {2, 3}, "axis"),
    MICROSOFT("QLinearConv", qlinear_conv, {8, 9}, CONV_ATTRIBUTES " channels_last"),
    MICROSOFT("QuantizeLinear", quantize_linear, {2, 3}, "axis"),
};
DEFINE_FAMILY(quantization, rows);
