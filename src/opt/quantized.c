// Quantised graphs say (x - zero) * scale for each operand and then multiply in floats. Here the
// scales move to after the product, which becomes an exact sum of integers.
#include "opt/quantized.h"

#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "opt/passes.h"

#include <math.h>

enum {
    MOST_VIEWS = 8,
    LONGEST_SUM = INT32_MAX / (255 * 255),
};

// A value, and the views through which it is read, outermost first.
typedef struct {
    Value core, views[MOST_VIEWS];
    int count;
} Viewed;

static Viewed under_views(Value value) {
    Viewed viewed = {0};
    for (; is_view(value) && viewed.count < MOST_VIEWS; value = value->inputs[0])
        viewed.views[viewed.count++] = value;
    viewed.core = value;
    return viewed;
}

// The same views of another value of the core's shape.
static Value viewed_alike(Builder *b, const Viewed *viewed, Value value) {
    for (int i = viewed->count - 1; i >= 0; i--)
        value = build_like(b, viewed->views[i], &value);
    return value;
}

static bool is_map(Value value, MapOp op) {
    return value->primitive == PRIM_MAP && value->as.op == op;
}

// The 8-bit type that the value was cast from, or TYPE_NONE.
static Type byte_source(Value value) {
    value = under_views(value).core;
    const Type type = is_map(value, MAP_CAST) ? value->inputs[0]->type : TYPE_NONE;
    return type == TYPE_I8 || type == TYPE_U8 ? type : TYPE_NONE;
}

// A small constant is folded into the wider type, so only its values can tell.
static bool holds_integers(Builder *b, Value value, double lowest, double highest) {
    value = under_views(value).core;
    if (!value->folded || shape_count(value->shape).constant > MAX_EAGER_ITEMS)
        return false;
    Arena *scratch = arena_child(b->arena);
    const Tensor tensor = evaluate_known(scratch, value);
    bool holds = true;
    for (int64_t i = 0; holds && i < tensor_count(&tensor); i++) {
        const double item = tensor_real(&tensor, i);
        holds = item >= lowest && item <= highest && item == floor(item);
    }
    arena_free(scratch);
    return holds;
}

bool is_centred(Builder *b, Value x) {
    x = under_views(x).core;
    if (!is_map(x, MAP_SUB))
        return byte_source(x) || holds_integers(b, x, -255, 255);
    const Type type = byte_source(x->inputs[0]);
    const double lowest = type == TYPE_I8 ? -128 : 0;
    return type && (byte_source(x->inputs[1]) == type ||
                    holds_integers(b, x->inputs[1], lowest, lowest + 255));
}

// A centred value, computed in another type from the start.
static Value centred_as(Builder *b, Value x, Type type) {
    const Viewed viewed = under_views(x);
    const Value core = viewed.core;
    if (!is_map(core, MAP_SUB))
        return viewed_alike(b, &viewed,
                            build_cast(b, is_map(core, MAP_CAST) ? core->inputs[0] : core, type));
    const Value stored = centred_as(b, core->inputs[0], type);
    return viewed_alike(b, &viewed,
                        build_binary(b, MAP_SUB, stored, centred_as(b, core->inputs[1], type)));
}

// Splits (x - zero) * scale. The scale keeps a length of 1 wherever it repeats.
static bool split_scale(Builder *b, Value operand, Value *centred, Value *scale) {
    const Viewed viewed = under_views(operand);
    if (!is_map(viewed.core, MAP_MUL) || viewed.core->folded ||
        !is_centred(b, viewed.core->inputs[0]))
        return false;
    *centred = viewed_alike(b, &viewed, viewed.core->inputs[0]);
    *scale = without_broadcast(viewed_alike(b, &viewed, viewed.core->inputs[1]));
    return true;
}

static Value rule(Rewriter *rewriter, Value old, const Value *inputs) {
    Builder *b = rewriter->b;
    const bool convolves = old->primitive == PRIM_CONV;
    Value x, w, x_scale, w_scale;
    if ((!convolves && old->primitive != PRIM_MATMUL) || old->type != TYPE_F32 ||
        !without_broadcast(inputs[1])->known || !split_scale(b, inputs[0], &x, &x_scale) ||
        !split_scale(b, inputs[1], &w, &w_scale))
        return NULL;
    const int last = rank_of(w) - 1;
    const Size depth = shape_span(w->shape, convolves ? 0 : last - 1, last);
    const bool depthwise = convolves && old->as.groups > 1 && dim_of(w, -2).constant % 2;
    if (depthwise || size_highest(depth) > LONGEST_SUM ||
        !size_is(shape_count(x_scale->shape), 1) ||
        !size_is(shape_span(w_scale->shape, 0, last), 1))
        return NULL;
    Node node = *old;
    node.type = TYPE_I32;
    const Value operands[] = {centred_as(b, x, TYPE_I32), centred_as(b, w, TYPE_I32)};
    const Value sums = build_cast(b, build_like(b, &node, operands), TYPE_F32);
    return build_binary(b, MAP_MUL, sums, build_binary(b, MAP_MUL, x_scale, w_scale));
}

Module *use_integer_sums(const Module *module) {
    return rewrite_module(module, rule, NULL);
}

bool narrow_product(Builder *b, Value x, Value w, NarrowProduct *narrow) {
    if (x->type != TYPE_I32 || !w->known || !is_centred(b, x) || !is_centred(b, w))
        return false;
    Arena *scratch = arena_child(b->arena);
    const Tensor wide = evaluate_known(scratch, w);
    const int64_t count = tensor_count(&wide), columns = wide.dims[wide.rank - 1];
    int64_t *lowest = NEW_ARRAY(scratch, int64_t, columns),
            *highest = NEW_ARRAY(scratch, int64_t, columns);
    for (int64_t i = 0; i < count; i++) {
        lowest[i % columns] = min_int(lowest[i % columns], tensor_get(&wide, i).i);
        highest[i % columns] = max_int(highest[i % columns], tensor_get(&wide, i).i);
    }
    Tensor bytes = tensor_new(b->arena, TYPE_I8, wide.rank, wide.dims),
           offsets = tensor_new(b->arena, TYPE_I32, 1, &columns);
    bool fits = true, shifted = false;
    for (int64_t j = 0; j < columns; j++) {
        const int64_t offset = max_int(highest[j] - INT8_MAX, 0) + min_int(lowest[j] - INT8_MIN, 0);
        tensor_set_integer(&offsets, j, offset);
        fits &= highest[j] - lowest[j] <= UINT8_MAX;
        shifted |= offset != 0;
    }
    for (int64_t i = 0; i < count; i++)
        tensor_set(&bytes, i,
                   (Scalar){.i = tensor_get(&wide, i).i - tensor_get(&offsets, i % columns).i});
    arena_free(scratch);
    *narrow = (NarrowProduct){centred_as(b, x, TYPE_I16), build_constant(b, bytes, NULL),
                              shifted ? build_constant(b, offsets, NULL) : NULL};
    return fits;
}
