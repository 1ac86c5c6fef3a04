// Products of 8-bit operands on a CPU. Inputs less their zero points are int16, weights stay int8,
// and the kernel multiplies them in pairs into int32, which cannot saturate.
#include "opt/prepare.h"

#include "opt/quantized.h"
#include "target/tile.h"

// Packs [groups, depth, columns] with each two rows interleaved. The depth is even.
static Value pack_pairs(Builder *b, Value w, int panel) {
    const Size groups = dim_of(w, 0), pairs = size_div(dim_of(w, 1), fixed(2)),
               columns = dim_of(w, 2);
    w = build_move_axis(b, view_reshaped(b, w, SHAPE(groups, pairs, fixed(2), columns)), 2, 3);
    return build_pack(b, view_reshaped(b, w, SHAPE(groups, pairs, size_times(columns, 2))),
                      2 * panel);
}

static Value pad_to_even(Builder *b, Value x, int axis) {
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    after[axis] = fixed(dim_of(x, axis).constant % 2);
    return build_pad(b, x, build_integer(b, x->type, 0), before, after);
}

// What the offsets taken out of the weights contribute: each times the sum of a row's inputs.
static Value offset_share(Builder *b, Value old, NarrowProduct narrow) {
    Value sums =
        build_reduce(b, MAP_ADD, build_cast(b, narrow.x, TYPE_I32), 1U << (rank_of(old) - 1));
    if (old->primitive == PRIM_CONV)
        sums = window_as_reduction(b, old, MAP_ADD, sums);
    return build_binary(b, MAP_MUL, sums, narrow.offsets);
}

// The weights without the batch axes of a matrix product, if it has the same for all; or NULL.
static Value shared_weights(Value old, Value w) {
    const Value stored = old->primitive == PRIM_CONV ? w : without_broadcast(w);
    const bool shared =
        old->primitive == PRIM_CONV || size_is(shape_span(stored->shape, 0, rank_of(w) - 2), 1);
    const bool whole = size_equal(dim_of(stored, -1), dim_of(w, -1)) &&
                       size_equal(dim_of(stored, -2), dim_of(w, -2));
    return shared && whole && stored->known ? stored : NULL;
}

static Value in_pairs(Builder *b, const Target *target, Value old, Value x, Value w) {
    const int last = rank_of(old) - 1, groups = (int)max_int(old->as.groups, 1);
    NarrowProduct narrow;
    w = shared_weights(old, w);
    if (!w || (groups > 1 && dim_of(w, -2).constant % 2) || !narrow_product(b, x, w, &narrow) ||
        (groups > 1 && narrow.offsets))
        return NULL;
    const Value share = narrow.offsets ? offset_share(b, old, narrow) : NULL;
    const Size features = size_div(dim_of(w, -1), fixed(groups));
    // The multiplication needs a register of its own, which a tile of three vectors lacks.
    const int vectors =
        tile_vectors(target, typical_size(shape_span(old->shape, 0, last)), features.constant);
    const int panel = (vectors == 3 && target->registers <= 16 ? 2 : vectors) * target->lanes;
    x = pad_to_even(b, narrow.x, last);
    w = pad_to_even(b, narrow.w, last - 1);
    w = view_reshaped(b, w, SHAPE(shape_span(w->shape, 0, last), fixed(groups), features));
    w = pack_pairs(b, build_move_axis(b, w, 1, 0), panel);
    Node node = *old;
    Window windows[MAX_RANK];
    if (old->primitive == PRIM_MATMUL) {
        Size dims[MAX_RANK + 1];
        for (int i = 0; i <= last + 1; i++)
            dims[i] = i < last - 1 ? dim_of(old, i) : dim_of(w, i - last + 2);
        w = build_broadcast(b, view_reshaped(b, w, (Shape){3, dims + last - 1}),
                            (Shape){last + 2, dims});
    } else if (dim_of(x, -1).constant < 2 * (int64_t)FEW_CHANNELS) {
        x = pad_for(b, old, x, windows);
        node.windows = windows;
    }
    const Value sums = with_packed(b, node, x, w, panel);
    return share ? build_binary(b, MAP_ADD, sums, share) : sums;
}

// Floats hold a short sum of products of bytes exactly, which covers depthwise convolutions.
static Value in_floats(Builder *b, const CompileOptions *options, Value old, const Value *inputs) {
    const Size depth = shape_span(inputs[1]->shape, 0, rank_of(old) - 1);
    if (size_highest(depth) > (1 << 24) / (255 * 255) || !is_centred(b, inputs[0]) ||
        !is_centred(b, inputs[1]))
        return NULL;
    const Value operands[] = {build_cast(b, inputs[0], TYPE_F32),
                              build_cast(b, inputs[1], TYPE_F32)};
    Node node = *old;
    node.type = TYPE_F32;
    CompileOptions direct = *options;
    direct.variant = "direct";
    const Value sums = prepare_conv(b, &direct, &node, operands[0], operands[1]);
    return build_cast(b, sums ? sums : build_like(b, &node, operands), TYPE_I32);
}

Value prepare_integers(Builder *b, const CompileOptions *options, Value old, const Value *inputs) {
    const bool convolves = old->primitive == PRIM_CONV;
    if (old->type != TYPE_I32 ||
        (convolves ? !has_tuned_shape(old, inputs) : old->primitive != PRIM_MATMUL))
        return NULL;
    const Value paired = in_pairs(b, &options->target, old, inputs[0], inputs[1]);
    return paired || !convolves ? paired : in_floats(b, options, old, inputs);
}
