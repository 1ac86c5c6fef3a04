// Quantised graphs say (x - zero) * scale for each operand and then multiply in floats. Here the
// scales move to after the product, which becomes an exact sum of integers.
#include "opt/quantized.h"

#include "ir/evaluate.h"
#include "ir/recipe.h"
#include "ir/rewrite.h"
#include "opt/passes.h"
#include "opt/viewed.h"

#include <math.h>
#include <stdlib.h>

enum { LONGEST_SUM = INT32_MAX / (255 * 255) };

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

Value centred_as(Builder *b, Value x, Type type) {
    const Viewed viewed = under_views(x);
    const Value core = viewed.core;
    if (!is_map(core, MAP_SUB))
        return viewed_alike(b, &viewed,
                            build_cast(b, is_map(core, MAP_CAST) ? core->inputs[0] : core, type));
    const Value stored = centred_as(b, core->inputs[0], type);
    return viewed_alike(b, &viewed,
                        build_binary(b, MAP_SUB, stored, centred_as(b, core->inputs[1], type)));
}

bool split_scale(Builder *b, Value operand, Value *centred, Value *scale) {
    const Viewed viewed = under_views(operand);
    // The builder drops a scale of 1.
    if (!viewed.core->folded && is_centred(b, operand)) {
        *centred = operand;
        *scale = view_reshaped(b, build_real(b, operand->type, 1),
                               shape_reduced(b->arena, operand->shape, ~0U));
        return true;
    }
    if (!is_map(viewed.core, MAP_MUL) || viewed.core->folded ||
        !is_centred(b, viewed.core->inputs[0]))
        return false;
    *centred = viewed_alike(b, &viewed, viewed.core->inputs[0]);
    *scale = without_broadcast(viewed_alike(b, &viewed, viewed.core->inputs[1]));
    return true;
}

// The scale of which these items are multiples, each a centred byte, exactly as DequantizeLinear
// would give them; or 0. The largest is most often 127 times it.
static float find_scale(const Tensor *w, int64_t first, int64_t step) {
    float largest = 0;
    for (int64_t i = first; i < tensor_count(w); i += step)
        largest = fmaxf(largest, fabsf(tensor_get(w, i).f32));
    for (int attempt = 0; attempt < 3 * 256; attempt++) {
        float scale = largest ? largest / (float)(attempt < 3 ? INT8_MAX : attempt / 3) : 1;
        scale = attempt % 3 ? nextafterf(scale, attempt % 3 == 1 ? 0 : INFINITY) : scale;
        bool exact = isnormal(scale);
        for (int64_t i = first; exact && i < tensor_count(w); i += step) {
            const float item = tensor_get(w, i).f32;
            exact = nearbyintf(item / scale) * scale == item;
        }
        if (exact)
            return scale;
    }
    return 0;
}

// Small weights were dequantised as the graph was built, so only their values can tell.
static bool split_folded_scale(Builder *b, Value operand, Value *centred, Value *scale) {
    const Value w = without_broadcast(operand);
    Tensor weights;
    if (!w->folded || shape_count(w->shape).constant > MAX_EAGER_ITEMS ||
        !value_constant(b, w, &weights))
        return false;
    const int64_t columns = weights.dims[weights.rank - 1];
    Tensor scales = tensor_new(b->arena, TYPE_F32, 1, &columns);
    const float common = find_scale(&weights, 0, 1);
    for (int64_t j = 0; j < columns; j++) {
        const float own = common ? common : find_scale(&weights, j, columns);
        if (!own)
            return false;
        tensor_set_real(&scales, j, own);
    }
    *scale = view_reshaped(b, build_constant(b, scales, NULL),
                           shape_reduced(b->arena, w->shape, ~(1U << (weights.rank - 1))));
    *centred = view_broadcast(b, build_unary(b, MAP_ROUND, build_binary(b, MAP_DIV, w, *scale)),
                              operand->shape);
    return true;
}

static Size depth_of(Value product) {
    const Value w = product->inputs[1];
    const int last = rank_of(w) - 1;
    return shape_span(w->shape, product->primitive == PRIM_CONV ? 0 : last - 1, last);
}

static Value product_rule(Rewriter *rewriter, Value old, const Value *inputs) {
    Builder *b = rewriter->b;
    const bool convolves = old->primitive == PRIM_CONV;
    Value x, w, x_scale, w_scale;
    if ((!convolves && old->primitive != PRIM_MATMUL) || old->type != TYPE_F32 ||
        !(without_broadcast(inputs[1])->known || size_is_fixed(depth_of(old))) ||
        !split_scale(b, inputs[0], &x, &x_scale) ||
        !(split_scale(b, inputs[1], &w, &w_scale) ||
          split_folded_scale(b, inputs[1], &w, &w_scale)))
        return NULL;
    const int last = rank_of(w) - 1;
    if (size_highest(depth_of(old)) > LONGEST_SUM || !size_is(shape_count(x_scale->shape), 1) ||
        !size_is(shape_span(w_scale->shape, 0, last), 1))
        return NULL;
    Node node = *old;
    node.type = TYPE_I32;
    const Value operands[] = {centred_as(b, x, TYPE_I32), centred_as(b, w, TYPE_I32)};
    const Value sums = build_cast(b, build_like(b, &node, operands), TYPE_F32);
    return build_binary(b, MAP_MUL, sums, build_binary(b, MAP_MUL, x_scale, w_scale));
}

// True for float(sums) * scale, where the sums are of an integer product and the scale is constant.
static bool is_scaled_sums(Value x) {
    if (!is_map(x, MAP_MUL) || !is_map(x->inputs[0], MAP_CAST) ||
        !without_broadcast(x->inputs[1])->folded)
        return false;
    Value sums = x->inputs[0]->inputs[0];
    sums = is_map(sums, MAP_ADD) ? sums->inputs[0] : sums;
    return sums->type == TYPE_I32 &&
           (sums->primitive == PRIM_CONV || sums->primitive == PRIM_MATMUL);
}

// A bias that was quantised with the product's scale joins the sums, as the integer that it was.
static Value with_whole_bias(Builder *b, Value scaled, Value bias) {
    const Value product = scaled->inputs[0]->inputs[0], scale = scaled->inputs[1];
    if (is_map(product, MAP_ADD) || !without_broadcast(bias)->folded ||
        !is_centred(b, product->inputs[0]) || !is_centred(b, product->inputs[1]))
        return NULL;
    const Value steps = build_unary(b, MAP_ROUND, build_binary(b, MAP_DIV, bias, scale));
    const Value same = build_binary(b, MAP_EQUAL, build_binary(b, MAP_MUL, steps, scale), bias);
    const double room = INT32_MAX - 255.0 * 255 * (double)size_highest(depth_of(product));
    if (!holds_integers(b, same, 1, 1) || !holds_integers(b, steps, -room, room))
        return NULL;
    const Value sums = build_binary(b, MAP_ADD, product, build_cast(b, steps, TYPE_I32));
    return build_binary(b, MAP_MUL, build_cast(b, sums, TYPE_F32), scale);
}

// (sums * scale) / step = sums * (scale / step), which is how QLinearConv is defined too.
static Value with_output_scale(Builder *b, Value x, Value step) {
    const bool rectified = is_map(x, MAP_RELU);
    const Value scaled = rectified ? x->inputs[0] : x;
    Scalar scalar;
    if (!is_scaled_sums(scaled) || !is_uniform(step, &scalar) || !isnormal(scalar.f32) ||
        scalar.f32 < 0)
        return NULL;
    x = build_binary(b, MAP_MUL, scaled->inputs[0],
                     build_binary(b, MAP_DIV, scaled->inputs[1], step));
    return rectified ? build_unary(b, MAP_RELU, x) : x;
}

static Value requantising_rule(Rewriter *rewriter, Value old, const Value *inputs) {
    if (old->type == TYPE_F32 && is_map(old, MAP_DIV))
        return with_output_scale(rewriter->b, inputs[0], inputs[1]);
    for (int k = 0; k < 2 && old->type == TYPE_F32 && is_map(old, MAP_ADD); k++)
        if (is_scaled_sums(inputs[k]))
            return with_whole_bias(rewriter->b, inputs[k], inputs[!k]);
    return NULL;
}

Module *merge_scales(const Module *module) {
    return rewrite_module(module, requantising_rule, NULL);
}

Module *use_integer_sums(const Module *module) {
    return rewrite_module(module, product_rule, NULL);
}

bool find_stored(Builder *b, Value x, Value *stored, Value *zero) {
    const Viewed viewed = under_views(x);
    const bool shifted = is_map(viewed.core, MAP_SUB);
    const Value wide = shifted ? viewed.core->inputs[0] : viewed.core;
    const Type type = byte_source(wide);
    if (!type || !is_centred(b, x))
        return false;
    *stored = viewed_alike(b, &viewed, centred_as(b, wide, type));
    *zero = shifted ? centred_as(b, viewed.core->inputs[1], type)
                    : build_broadcast(b, build_integer(b, type, 0), wide->shape);
    *zero = without_broadcast(viewed_alike(b, &viewed, *zero));
    return true;
}

// The weights less their offsets. Bytes wrap, so the result is right wherever it fits in one.
static Value narrowed(Builder *b, Value w, Value offsets) {
    w = centred_as(b, w, TYPE_I8);
    if (offsets)
        w = build_binary(b, MAP_SUB, w, build_cast(b, offsets, TYPE_I8));
    // Bytes that are repeated, or computed from a widened constant, would not stay folded.
    const bool stays = w->folded && w->primitive != PRIM_BROADCAST;
    return stays ? w : build_constant(b, evaluate_known(b->arena, w), NULL);
}

typedef struct {
    Tensor offsets, totals;
    int64_t heaviest;
    bool fits, shifted;
} Columns;

static const Columns *measure_columns(Builder *b, Value w) {
    Arena *scratch = arena_child(b->arena);
    const Tensor wide = evaluate_known(scratch, w);
    const int64_t count = tensor_count(&wide), columns = wide.dims[wide.rank - 1];
    struct {
        int64_t lowest, highest, sum, magnitude;
    } *seen = arena_alloc(scratch, (size_t)columns, sizeof *seen);
    for (int64_t i = 0; i < count; i++) {
        const int64_t weight = tensor_get(&wide, i).i, j = i % columns;
        seen[j].lowest = min_int(seen[j].lowest, weight);
        seen[j].highest = max_int(seen[j].highest, weight);
        seen[j].sum += weight;
        seen[j].magnitude += llabs(weight);
    }
    Tensor offsets = tensor_new(b->arena, TYPE_I32, 1, &columns),
           totals = tensor_new(b->arena, TYPE_I32, 1, &columns);
    int64_t heaviest = 0;
    bool fits = true, shifted = false;
    for (int64_t j = 0; j < columns; j++) {
        const int64_t offset =
            max_int(seen[j].highest - INT8_MAX, 0) + min_int(seen[j].lowest - INT8_MIN, 0);
        tensor_set_integer(&offsets, j, offset);
        tensor_set_integer(&totals, j, seen[j].sum - count / columns * offset);
        heaviest = max_int(heaviest, seen[j].magnitude + count / columns * llabs(offset));
        fits &= seen[j].highest - seen[j].lowest <= UINT8_MAX;
        shifted |= offset != 0;
    }
    arena_free(scratch);
    const Columns measured = {offsets, totals, heaviest, fits, shifted};
    return arena_copy(b->arena, &measured, sizeof measured);
}

bool narrow_product(Builder *b, Value x, Value w, NarrowProduct *narrow) {
    if (x->type != TYPE_I32 || !w->known || !is_centred(b, x) || !is_centred(b, w))
        return false;
    Table *measured = &b->module->findings->columns;
    const char *recipe = recipe_of(b->module, w);
    if (!table_get(measured, recipe))
        table_put(measured, recipe, measure_columns(b, w));
    const Columns *columns = table_get(measured, recipe);
    *narrow = (NarrowProduct){
        .x = centred_as(b, x, TYPE_I16),
        .totals = build_constant(b, columns->totals, NULL),
        .heaviest = columns->heaviest,
        .offsets = columns->shifted ? build_constant(b, columns->offsets, NULL) : NULL};
    narrow->w = narrowed(b, w, narrow->offsets);
    find_stored(b, x, &narrow->stored, &narrow->zero);
    return columns->fits;
}
