// Normalisations. A variance is taken about the mean, since E[x^2] - E[x]^2 loses every digit when
// the mean is large.
#include "ops/core/formula.h"

#include <inttypes.h>

static Value inverse_root(Op *op, Value x, double epsilon) {
    return reciprocal(op, apply(op, MAP_SQRT, plus(op, x, epsilon)));
}

Standardized standardize(Op *op, Value x, uint32_t axes, double epsilon) {
    const Value mean = mean_over(op, x, axes), centered = sub(op, x, mean);
    const Value variance = mean_over(op, square(op, centered), axes);
    const Value inverse_deviation = inverse_root(op, variance, epsilon);
    return (Standardized){mean, variance, inverse_deviation, mul(op, centered, inverse_deviation)};
}

Value inverse_rms(Op *op, Value x, uint32_t axes, double epsilon) {
    return inverse_root(op, mean_over(op, square(op, x), axes), epsilon);
}

static double epsilon(Op *op) {
    return attr_float(op, "epsilon", 1e-5);
}

// `stash_type` may ask for more precision than the input has. Less is never used.
static Value stashed(Op *op, Value x) {
    return attr_type(op, "stash_type", TYPE_F32) == TYPE_F64 ? cast(op, x, TYPE_F64) : x;
}

static Value channel_input(Op *op, int index, Value x) {
    return per_channel(op, cast(op, input(op, index), x->type), x, 1);
}

// With `spatial` off, each position of each channel has its own statistics.
static Value batch_parameter(Op *op, int index, Value x) {
    if (attr_flag(op, "spatial", true) || rank_of(input(op, index)) == 1)
        return channel_input(op, index, x);
    return build_reshape(op->b, input(op, index), shape_reduced(op->arena, x->shape, 1));
}

static void set_statistic(Op *op, int output, int like, Value value) {
    const Value model = stored_input(op, like);
    set_output(op, output, cast(op, build_reshape(op->b, value, model->shape), model->type));
}

static Value batch_normalization_in_training(Op *op, Value x) {
    const uint32_t axes = attr_flag(op, "spatial", true) ? axis_range(0, rank_of(x)) & ~2U : 1;
    const Standardized batch = standardize(op, x, axes, epsilon(op));
    const double momentum = attr_float(op, "momentum", 0.9);
    const Value statistics[] = {batch.mean, batch.variance};
    for (int i = 0; i < 2; i++) {
        const Value kept = times(op, batch_parameter(op, 3 + i, x), momentum);
        set_statistic(op, 1 + i, 3 + i, add(op, kept, times(op, statistics[i], 1 - momentum)));
        set_statistic(op, 3 + i, 3 + i, statistics[i]);
    }
    return add(op, mul(op, batch.result, batch_parameter(op, 1, x)), batch_parameter(op, 2, x));
}

static Value batch_normalization(Op *op) {
    const Value given = ranked_input(op, 0, 1, MAX_RANK);
    const Value x = rank_of(given) == 1 ? insert_axes(op, given, 2) : given;
    const bool training = op->opset >= 14 ? attr_flag(op, "training_mode", false)
                                          : wants_output(op, 1) && !attr_flag(op, "is_test", false);
    if (training)
        return view_reshaped(op->b, batch_normalization_in_training(op, x), given->shape);
    const Value scale =
        divide(op, batch_parameter(op, 1, x),
               apply(op, MAP_SQRT, plus(op, batch_parameter(op, 4, x), epsilon(op))));
    const Value shift =
        sub(op, batch_parameter(op, 2, x), mul(op, batch_parameter(op, 3, x), scale));
    const Value y = add(op, mul(op, x, scale), shift);
    return rank_of(given) == 1 ? drop_axes(op, y, 2) : y;
}

static Value instance_normalization(Op *op) {
    const Value x = ranked_input(op, 0, 2, MAX_RANK);
    const Value y = standardize(op, x, axis_range(2, rank_of(x)), epsilon(op)).result;
    return add(op, mul(op, y, channel_input(op, 1, x)), channel_input(op, 2, x));
}

// Before opset 21, the scale and bias have a value for each group instead of each channel.
static Value group_normalization(Op *op) {
    const Value x = ranked_input(op, 0, 2, MAX_RANK);
    const Size groups = attr_count(op, "num_groups", 0);
    Value y = replace_axes(op, x, 1, 2, SHAPE(groups, size_div(dim_of(x, 1), groups)));
    y = cast(op, standardize(op, stashed(op, y), axis_range(2, rank_of(y)), epsilon(op)).result,
             x->type);
    if (op->opset >= 21)
        y = view_reshaped(op->b, y, x->shape);
    y = add(op, mul(op, y, channel_input(op, 1, y)), channel_input(op, 2, y));
    return op->opset >= 21 ? y : view_reshaped(op->b, y, x->shape);
}

static uint32_t layer_axes(Op *op, Value x) {
    return axis_range(attr_axis(op, "axis", -1, rank_of(x)), rank_of(x));
}

static Value layer_normalization(Op *op) {
    const Value x = input(op, 0), bias = optional_input(op, 2);
    const Standardized layer = standardize(op, stashed(op, x), layer_axes(op, x), epsilon(op));
    const Value statistics[] = {layer.mean, layer.inverse_deviation};
    for (int i = 0; i < 2; i++)
        if (wants_output(op, i + 1))
            set_output(op, i + 1, cast(op, statistics[i], attr_type(op, "stash_type", TYPE_F32)));
    const Value y =
        mul(op, cast(op, layer.result, x->type), build_broadcast(op->b, input(op, 1), x->shape));
    return bias ? add(op, y, build_broadcast(op->b, bias, x->shape)) : y;
}

static Value rms_normalization(Op *op) {
    const Value x = input(op, 0), scale = input(op, 1);
    op->result_type = stored_input(op, 1)->type;
    const Value wide = stashed(op, x);
    const Value y = mul(op, wide, inverse_rms(op, wide, layer_axes(op, x), epsilon(op)));
    return mul(op, cast(op, y, scale->type), build_broadcast(op->b, scale, x->shape));
}

// Before opset 9 this was an experimental operator, with flags in place of axes.
static Value mean_variance_normalization(Op *op) {
    const Value x = input(op, 0);
    uint32_t axes = axis_range(0, rank_of(x)) & ~(attr_flag(op, "across_channels", false) ? 0 : 2U);
    if (op->opset >= 9)
        axes = axis_set(
            op, has_attr(op, "axes") ? attr_ints(op, "axes") : (Integers){3, (int64_t[]){0, 2, 3}},
            rank_of(x));
    if (op->opset >= 9 && !axes)
        axes = axis_range(0, rank_of(x));
    const Value centered = sub(op, x, mean_over(op, x, axes));
    if (!attr_flag(op, "normalize_variance", true))
        return centered;
    const Value deviation = apply(op, MAP_SQRT, mean_over(op, square(op, centered), axes));
    return divide(op, centered, plus(op, deviation, attr_float(op, "epsilon", 1e-9)));
}

static Value lp_normalization(Op *op) {
    const Value x = input(op, 0), zero = scalar_like(op, x, 0);
    const uint32_t axes = 1U << attr_axis(op, "axis", -1, rank_of(x));
    const int64_t order = attr_int(op, "p", 2);
    if (order != 1 && order != 2)
        INVALID(op, "'p' must be 1 or 2, not %" PRId64, order);
    const Value norm = order == 1 ? sum_over(op, apply(op, MAP_ABS, x), axes)
                                  : root_of_squares(op, sum_over(op, square(op, x), axes));
    return choose(op, equal(op, norm, zero), zero, divide(op, x, norm));
}

// The sum over neighbouring channels is a reduction of overlapping frames, in any layout.
static Value local_response_normalization(Op *op) {
    const Value x = ranked_input(op, 0, 2, MAX_RANK);
    const int64_t size = attr_count(op, "size", 0).constant;
    const Value padded = build_pad_axis(op->b, square(op, x), scalar_like(op, x, 0), 1,
                                        fixed((size - 1) / 2), fixed(size / 2));
    const Window window = {fixed(size), fixed(1), fixed(1), fixed(0)};
    const Value sum =
        drop_axes(op, sum_over(op, build_unfold(op->b, padded, 1, window, dim_of(x, 1)), 4), 4);
    const Value base = plus(op, times(op, sum, attr_float(op, "alpha", 1e-4) / (double)size),
                            attr_float(op, "bias", 1));
    const double beta = attr_float(op, "beta", 0.75);
    if (beta != 0.75)
        return divide(op, x, power(op, base, beta));
    // The usual exponent needs only square roots, which are vector instructions.
    const Value root = apply(op, MAP_SQRT, base);
    return divide(op, x, mul(op, root, apply(op, MAP_SQRT, root)));
}

static const Operator rows[] = {
    OPERATOR("BatchNormalization", 1, batch_normalization, {5, 5},
             "epsilon is_test<7 momentum spatial<9", WIDEN, .outputs = 5, .last = 13),
    OPERATOR("BatchNormalization", 14, batch_normalization, {5, 5},
             "epsilon momentum training_mode", WIDEN, .outputs = 3),
    OPERATOR("GroupNormalization", 18, group_normalization, {3, 3}, "epsilon num_groups stash_type",
             WIDEN),
    OPERATOR("InstanceNormalization", 1, instance_normalization, {3, 3}, "epsilon", WIDEN),
    OPERATOR("LRN", 1, local_response_normalization, {1, 1}, "alpha beta bias size", WIDEN),
    // ONNX Runtime's optimiser wrote this into the default domain before opset 17 had it.
    OPERATOR("LayerNormalization", 1, layer_normalization, {2, 3}, "axis epsilon stash_type", WIDEN,
             .outputs = 3),
    OPERATOR("LpNormalization", 1, lp_normalization, {1, 1}, "axis p", WIDEN),
    OPERATOR("MeanVarianceNormalization", 1, mean_variance_normalization, {1, 1},
             "across_channels normalize_variance", WIDEN, .last = 8),
    OPERATOR("MeanVarianceNormalization", 9, mean_variance_normalization, {1, 1}, "axes epsilon",
             WIDEN),
    OPERATOR("RMSNormalization", 23, rms_normalization, {2, 2}, "axis epsilon stash_type", WIDEN),
};
DEFINE_FAMILY(normalization, rows);
