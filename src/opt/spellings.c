// A product is a sum over views of its operands: x[rows, 1, depth] * y[1, columns, depth], summed
// along the last axis. A window first unfolds its input, so that its taps are axes too.
#include "opt/spellings.h"

#include "ir/evaluate.h"

#include <math.h>

enum { LONGEST_EPILOGUE = 6 };

Value sum_of_products(Builder *b, Value x, Value y, Shape shape, uint32_t axes) {
    const Value operands[] = {view_broadcast(b, x, shape), view_broadcast(b, y, shape)};
    return build_reduce(b, MAP_ADD, build_map(b, MAP_MUL, x->type, operands), axes);
}

static Value matmul_as_dots(Builder *b, Value old, Value x, Value y) {
    const int rank = rank_of(x);
    x = view_spliced(b, x, rank - 1, rank - 1, SHAPE(fixed(1)));
    y = view_spliced(b, build_transpose(b, y), rank - 2, rank - 2, SHAPE(fixed(1)));
    const Shape shape = shape_with(b->arena, x->shape, rank - 1, dim_of(old, -1));
    return view_reshaped(b, sum_of_products(b, x, y, shape, 1U << rank), old->shape);
}

Value ignored_value(Builder *b, Value old, Type type) {
    return build_scalar(b, type,
                        map_identity(old->primitive == PRIM_WINDOW ? old->as.op : MAP_ADD, type));
}

Value pad_for(Builder *b, Value old, Value x, Value fill, Window *windows) {
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    find_padding(old, x, before + 1, after + 1, windows);
    return build_pad(b, x, fill ? fill : ignored_value(b, old, x->type), before, after);
}

// [batch, count, taps, count, taps ..., channels], with the set of the taps' axes in *taps.
static Value frames_of(Builder *b, Value old, Value x, uint32_t *taps) {
    Window windows[MAX_RANK] = {0};
    x = pad_for(b, old, x, NULL, windows);
    *taps = 0;
    for (int i = 0; i < rank_of(old) - 2; i++) {
        x = build_unfold(b, x, 2 * i + 1, windows[i], dim_of(old, i + 1));
        *taps |= 1U << (2 * i + 2);
    }
    return x;
}

Value window_as_reduction(Builder *b, Value old, MapOp op, Value x) {
    uint32_t taps;
    const Value frames = frames_of(b, old, x, &taps);
    return view_reshaped(b, build_reduce(b, op, frames, taps),
                         shape_with(b->arena, old->shape, rank_of(old) - 1, dim_of(x, -1)));
}

static Value conv_as_sum(Builder *b, Value old, Value x, Value w) {
    uint32_t taps;
    x = frames_of(b, old, x, &taps);
    const int last = rank_of(x) - 1;
    const Size groups = fixed(old->as.groups), depth = dim_of(w, -2),
               features = size_div(dim_of(w, -1), groups);
    const Shape right = shape_spliced(b->arena, shape_reduced(b->arena, x->shape, ~taps), last,
                                      last + 1, SHAPE(depth, groups, features));
    x = view_spliced(b, x, last, last + 1, SHAPE(groups, depth, fixed(1)));
    w = build_move_axis(b, view_reshaped(b, w, right), last, last + 1);
    const Shape shape = shape_with(b->arena, x->shape, last + 2, features);
    return view_reshaped(b, sum_of_products(b, x, w, shape, taps | 1U << (last + 1)), old->shape);
}

Node correlated_conv(Value correlation) {
    Node conv = *correlation;
    conv.shape = correlation->inputs[1]->shape;
    return conv;
}

static Value correlation_as_sum(Builder *b, Value old, Value x, Value g) {
    uint32_t taps;
    const Node conv = correlated_conv(old);
    x = frames_of(b, &conv, x, &taps);
    const int last = rank_of(x) - 1;
    const Size groups = fixed(old->as.groups), features = size_div(dim_of(g, -1), groups);
    const Shape right = shape_spliced(b->arena, shape_reduced(b->arena, x->shape, taps), last,
                                      last + 1, SHAPE(groups, fixed(1), features));
    x = view_spliced(b, x, last, last + 1, SHAPE(groups, dim_of(old, -2), fixed(1)));
    const Value sums = sum_of_products(b, x, view_reshaped(b, g, right),
                                       shape_with(b->arena, x->shape, last + 2, features),
                                       ((1U << last) - 1) & ~taps);
    return view_reshaped(b, build_move_axis(b, sums, last, last + 1), old->shape);
}

Value anchor_as_sum(Builder *b, Value old, Value x, Value w) {
    switch (old->primitive) {
    case PRIM_MATMUL: return matmul_as_dots(b, old, x, w);
    case PRIM_CONV: return conv_as_sum(b, old, x, w);
    case PRIM_CORRELATE: return correlation_as_sum(b, old, x, w);
    default: return window_as_reduction(b, old, old->as.op, x);
    }
}

static bool follows_sum(Value value, int maps) {
    for (int k = 0; value->primitive == PRIM_MAP && maps && k < value->input_count; k++)
        if (follows_sum(value->inputs[k], maps - 1))
            return true;
    return value->primitive == PRIM_REDUCE;
}

Value map_before_views(Builder *b, Value old, const Value *inputs) {
    for (int k = 0; k < old->input_count; k++) {
        const Value permute = inputs[k]->primitive == PRIM_PERMUTE ? inputs[k] : NULL;
        const Value reshape = permute ? permute->inputs[0] : inputs[k];
        if (reshape->primitive != PRIM_RESHAPE || rank_of(reshape->inputs[0]) <= rank_of(old))
            continue;
        const Value sums = reshape->inputs[0];
        if (sums->known || !follows_sum(sums, LONGEST_EPILOGUE))
            continue;
        Value operands[3];
        for (int j = 0; j < old->input_count; j++)
            operands[j] = view_reshaped(
                b, permute ? build_unpermute(b, inputs[j], permute) : inputs[j], sums->shape);
        const Value result =
            view_reshaped(b, build_map(b, old->as.op, old->type, operands), reshape->shape);
        return permute ? build_like(b, permute, &result) : result;
    }
    return NULL;
}

Value sum_by_lines(Builder *b, Value old, Value x) {
    enum { LEAST_SIDE = 16 };
    const int last = rank_of(x) - 1;
    if (old->as.op != MAP_ADD || old->type != TYPE_F32 || last < 2 || old->known ||
        old->as.axes >> (last - 2) != 3 || size_is(dim_of(x, last), 1) ||
        size_lowest(dim_of(x, -2)) < LEAST_SIDE || size_lowest(dim_of(x, -3)) < LEAST_SIDE)
        return NULL;
    const uint32_t line = 1U << (last - 1);
    return build_reduce(b, MAP_ADD, build_reduce(b, MAP_ADD, x, line), old->as.axes & ~line);
}

static bool adds_constant(Value value) {
    return is_map(value, MAP_ADD) && !value->known && without_broadcast(value->inputs[1])->folded;
}

// (x + a) + b = x + (a + b), and ((x + a) << n) + b = (x << n) + ((a << n) + b), as integers wrap.
Value with_one_constant(Builder *b, Value old, const Value *inputs) {
    if (old->type != TYPE_I32 || !is_map(old, MAP_ADD) || !without_broadcast(inputs[1])->folded)
        return NULL;
    const bool shifts =
        is_map(inputs[0], MAP_SHIFT_LEFT) && without_broadcast(inputs[0]->inputs[1])->folded;
    const Value sum = shifts ? inputs[0]->inputs[0] : inputs[0];
    if (!adds_constant(sum))
        return NULL;
    Value x = sum->inputs[0], constant = sum->inputs[1];
    if (shifts) {
        x = build_binary(b, MAP_SHIFT_LEFT, x, inputs[0]->inputs[1]);
        constant = build_binary(b, MAP_SHIFT_LEFT, constant, inputs[0]->inputs[1]);
    }
    constant = build_binary(b, MAP_ADD, constant, inputs[1]);
    const int64_t items = shape_count(without_broadcast(constant)->shape).constant;
    const bool grows = items > shape_count(without_broadcast(sum->inputs[1])->shape).constant &&
                       items > shape_count(without_broadcast(inputs[1])->shape).constant;
    return grows ? NULL : build_binary(b, MAP_ADD, x, constant);
}

static Value narrowest(Value w) {
    return is_map(w, MAP_CAST) &&
                   (w->inputs[0]->type == TYPE_F16 || w->inputs[0]->type == TYPE_BF16)
               ? w->inputs[0]
               : w;
}

Value before_widening(Builder *b, Value w) {
    if (w->primitive != PRIM_PERMUTE && w->primitive != PRIM_RESHAPE)
        return narrowest(w);
    const Value inner = w->inputs[0];
    const bool twice = inner->primitive == PRIM_PERMUTE || inner->primitive == PRIM_RESHAPE;
    Value source = narrowest(twice ? inner->inputs[0] : inner);
    if (source->type == w->type)
        return w;
    if (twice)
        source = build_like(b, inner, &source);
    return build_like(b, w, &source);
}

bool has_finite_items(Builder *b, Value w) {
    Arena *scratch = arena_child(b->arena);
    const Tensor items = evaluate_known(scratch, without_views(w));
    bool finite = true;
    for (int64_t i = 0, count = tensor_count(&items); i < count; i++)
        finite &= isfinite(tensor_real(&items, i)) != 0;
    arena_free(scratch);
    return finite;
}
