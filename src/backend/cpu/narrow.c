// Integer sums are exact in int32, and weights stay int8. With an instruction for it, inputs stay
// bytes and are multiplied four at a time. Otherwise they become int16, less their zero points, and
// are multiplied in pairs, which cannot saturate as pairs of bytes would.
#include "backend/cpu/narrow.h"

static bool could_stay_bytes(const Site *site, const NarrowProduct *integers) {
    if (!integers->stored || (site->old->as.groups > 1 && dim_of(integers->w, -2).constant % 4))
        return false;
    const Value zero = integers->zero;
    return size_is(site->old->primitive == PRIM_CONV ? shape_count(zero->shape) : dim_of(zero, -1),
                   1);
}

// Paths that share their weights store them as quads, but for the few of a layer in which that
// would double the work. Octets must not add much padding either.
static const WeightFormat *integer_format(const Site *site, const NarrowProduct *integers) {
    const Target *target = site->target;
    const int64_t depth = dim_of(integers->w, -2).constant;
    if (!could_stay_bytes(site, integers))
        return &int8_pairs;
    if (!(target->features & (FEATURE_VNNI | FEATURE_DOTPROD)))
        return target->shared_panel && depth > 2 ? &int8_split_quads : &int8_pairs;
    const bool fills_octets = depth % 8 == 0 || (depth > 4 && site->old->as.groups <= 1);
    return target->features & FEATURE_I8MM && fills_octets ? &int8_octets : &int8_quads;
}

static bool find_integers(const Site *site, Value w, Narrow *narrow) {
    if (!narrow_product(site->b, site->x, w, &narrow->integers) ||
        (site->old->as.groups > 1 && narrow->integers.offsets))
        return false;
    narrow->format = integer_format(site, &narrow->integers);
    narrow->w = narrow->integers.w;
    return true;
}

static bool find_bfloat16(const Site *site, Value w, Narrow *narrow) {
    if (site->old->type != TYPE_F32 || site->exact || !site->options->bfloat16 ||
        !(site->target->features & FEATURE_BF16) || dim_of(w, -2).constant < FEW_CHANNELS)
        return false;
    narrow->format = &bfloat16_pairs;
    narrow->w = build_cast(site->b, before_widening(site->b, w), TYPE_BF16);
    return narrow->w->folded;
}

const Narrow *narrow_operands(const Site *site) {
    const Value old = site->old;
    const bool multiplies = old->primitive == PRIM_MATMUL || old->primitive == PRIM_CONV;
    const Value w = multiplies && site->tuned ? shared_weights(old, site->w) : NULL;
    Narrow narrow = {0};
    if (!w || (old->as.groups > 1 && dim_of(w, -2).constant % 2) ||
        !(old->type == TYPE_I32 ? find_integers : find_bfloat16)(site, w, &narrow))
        return NULL;
    narrow.steps = ceil_div(dim_of(w, -2).constant, narrow.format->width);
    return arena_copy(site->b->arena, &narrow, sizeof narrow);
}

const Narrow *narrow_like(const Site *site, const Narrow *other) {
    if (!other || other->format == &bfloat16_pairs)
        return NULL;
    Narrow *narrow = arena_copy(site->b->arena, other, sizeof *other);
    narrow->format = integer_format(site, &narrow->integers);
    narrow->steps = ceil_div(dim_of(narrow->w, -2).constant, narrow->format->width);
    return narrow;
}

bool byte_operands(const Site *site, NarrowProduct *operands, int64_t *zero) {
    const Value w = site->old->type == TYPE_I32 && site->tuned && site->w
                        ? shared_weights(site->old, site->w)
                        : NULL;
    Scalar scalar;
    if (site->narrow)
        *operands = site->narrow->integers;
    if (!w || !(site->narrow || narrow_product(site->b, site->x, w, operands)) ||
        !operands->stored || !is_uniform(operands->zero, &scalar))
        return false;
    *zero = scalar.i;
    return true;
}

Value pack_interleaved(Builder *b, Value w, int width, int panel) {
    const Size groups = dim_of(w, 0), steps = size_div(dim_of(w, 1), fixed(width)),
               columns = dim_of(w, 2);
    w = build_move_axis(b, view_reshaped(b, w, SHAPE(groups, steps, fixed(width), columns)), 2, 3);
    return packed(b, view_reshaped(b, w, SHAPE(groups, steps, size_times(columns, width))),
                  width * panel);
}

Value with_zeros_after(Builder *b, Value x, int axis, int64_t count) {
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    after[axis] = fixed(count);
    return build_pad(b, x, build_integer(b, x->type, 0), before, after);
}

// What the taps that lie outside read, as long as the longest run that a kernel takes at once.
static Value border_row(Builder *b, Value old, Value x, Value border) {
    const Size length = size_mul(dim_of(x, -1), old->windows[rank_of(old) - 3].taps);
    const Value one = view_reshaped(b, border, SHAPE(fixed(1)));
    return build_pad(b, one, border, &(Size){0}, (Size[]){size_plus(length, -1)});
}

// Taps outside x read the scalar `border`, or zero for NULL.
static Value dot_products(const Site *site, Node node, int64_t steps, bool padded, Value x,
                          Value border) {
    Builder *b = site->b;
    const Value old = site->old;
    Value w = site->narrow->w;
    const int last = rank_of(old) - 1, groups = (int)max_int(old->as.groups, 1),
              width = node.tiling.format->width;
    const Size features = size_div(dim_of(w, -1), fixed(groups));
    const int64_t extra = width * steps - dim_of(w, -2).constant;
    x = with_zeros_after(b, x, last, extra);
    w = with_zeros_after(b, w, last - 1, extra);
    w = view_reshaped(b, w, SHAPE(shape_span(w->shape, 0, last), fixed(groups), features));
    w = pack_interleaved(b, build_move_axis(b, w, 1, 0), width, stored_panel_of(&node.tiling));
    Value inputs[] = {x, w, NULL};
    Window windows[MAX_RANK];
    if (old->primitive == PRIM_MATMUL) {
        Size dims[MAX_RANK + 1];
        for (int i = 0; i <= last + 1; i++)
            dims[i] = i < last - 1 ? dim_of(old, i) : dim_of(w, i - last + 2);
        inputs[1] = build_broadcast(b, view_reshaped(b, w, (Shape){3, dims + last - 1}),
                                    (Shape){last + 2, dims});
    } else if (padded || dim_of(x, -1).constant <
                             (int64_t)elements_in_word(node.tiling.format) * FEW_CHANNELS / 2) {
        inputs[0] = pad_for(b, old, x, border, windows);
        node.windows = windows;
    } else if (border && !is_uniform_real(border, 0)) {
        inputs[node.input_count++] = border_row(b, old, x, border);
    }
    return build_like(b, &node, inputs);
}

Value offset_share(Builder *b, Value old, const NarrowProduct *operands) {
    Value sums =
        build_reduce(b, MAP_ADD, build_cast(b, operands->x, TYPE_I32), 1U << (rank_of(old) - 1));
    if (old->primitive == PRIM_CONV)
        sums = window_as_reduction(b, old, MAP_ADD, sums);
    return build_binary(b, MAP_MUL, sums, operands->offsets);
}

Value less_zero_share(Builder *b, Value sums, int64_t zero, Value totals) {
    return build_binary(b, MAP_ADD, sums,
                        build_binary(b, MAP_MUL, totals, build_integer(b, TYPE_I32, -zero)));
}

Value as_bytes(Builder *b, Value stored, Type type) {
    if (stored->type == type)
        return stored;
    return build_binary(b, MAP_ADD, build_cast(b, stored, type), build_integer(b, type, 128));
}

// (x - zero) * w = x * w - zero * (the sum of w), so the border of x must read as its zero point.
static Value in_bytes(const Site *site, Node node, int64_t steps, bool padded) {
    Builder *b = site->b;
    const NarrowProduct *integers = &site->narrow->integers;
    const Type type = site->target->features & FEATURE_VNNI ? TYPE_U8 : TYPE_I8;
    const Value zero = as_bytes(b, integers->zero, type);
    const Value border = node.primitive == PRIM_CONV ? view_reshaped(b, zero, SCALAR_SHAPE) : NULL;
    const Value sums =
        dot_products(site, node, steps, padded, as_bytes(b, integers->stored, type), border);
    Scalar scalar;
    if (is_uniform(zero, &scalar))
        return less_zero_share(b, sums, scalar.i, integers->totals);
    return build_binary(b, MAP_SUB, sums,
                        build_binary(b, MAP_MUL, build_cast(b, zero, TYPE_I32), integers->totals));
}

Value build_narrow(const Site *site, Node node, int64_t steps, bool padded) {
    Builder *b = site->b;
    const NarrowProduct integers = site->narrow->integers;
    node.tiling.format = site->narrow->format;
    node.tiling.reads_words = true;
    if (node.tiling.format == &bfloat16_pairs)
        return dot_products(site, node, steps, padded, build_cast(b, site->x, TYPE_BF16), NULL);
    const Value share = integers.offsets ? offset_share(b, site->old, &integers) : NULL;
    const Value sums = elements_in_word(node.tiling.format) == 4
                           ? in_bytes(site, node, steps, padded)
                           : dot_products(site, node, steps, padded, integers.x, NULL);
    return share ? build_binary(b, MAP_ADD, sums, share) : sums;
}
