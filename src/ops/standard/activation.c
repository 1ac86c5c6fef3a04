// Activations that are formulas of several maps. Each passes NaN on unless ONNX says otherwise.
#include "ops/core/formula.h"

#include <math.h>

static Value if_negative(Op *op, Value x, Value then) {
    // The two meet at zero, where PyTorch takes the gradient of the negative side.
    const MapOp below = op->b->for_gradients ? MAP_AT_MOST : MAP_LESS;
    return choose(op, build_binary(op->b, below, x, scalar_like(op, x, 0)), then, x);
}

// The larger or the smaller. Where x is on the bound, its gradient passes whole or not at all.
static Value bounded(Op *op, MapOp map, Value x, Value bound, bool passes) {
    if (!op->b->for_gradients || !type_is_float(x->type))
        return build_binary(op->b, map, x, bound);
    const Value sides[] = {x, bound};
    const Value beyond = build_binary(op->b, passes ? MAP_LESS : MAP_AT_MOST, sides[map == MAP_MIN],
                                      sides[map == MAP_MAX]);
    return choose(op, beyond, bound, x);
}

static Value within_unit(Op *op, Value x) {
    return bounded(op, MAP_MIN, bounded(op, MAP_MAX, x, scalar_like(op, x, 0), false),
                   scalar_like(op, x, 1), false);
}

static Value leaky_relu(Op *op) {
    const Value x = input(op, 0);
    return if_negative(op, x, times(op, x, attr_float(op, "alpha", 0.01)));
}

static Value parametric_relu(Op *op) {
    const Value x = input(op, 0);
    Value slope = input(op, 1);
    // Before opset 7, a vector holds a slope for each channel.
    if (op->opset < 7 && rank_of(slope) == 1 && rank_of(x) > 2)
        slope = along_axis(op, slope, 1, rank_of(x));
    return if_negative(op, x, mul(op, x, slope));
}

static Value exponential_unit(Op *op, Value x, double alpha) {
    return if_negative(op, x, times(op, apply(op, MAP_EXPM1, x), alpha));
}

static Value elu(Op *op) {
    return exponential_unit(op, input(op, 0), attr_float(op, "alpha", 1));
}

static Value selu(Op *op) {
    const double alpha =
        attr_float(op, "alpha", op->opset < 6 ? 1.6732 : 1.67326319217681884765625);
    const double gamma =
        attr_float(op, "gamma", op->opset < 6 ? 1.0507 : 1.05070102214813232421875);
    return times(op, exponential_unit(op, input(op, 0), alpha), gamma);
}

static Value celu(Op *op) {
    const Value x = input(op, 0), alpha = scalar_like(op, x, attr_float(op, "alpha", 1));
    return if_negative(op, x, mul(op, apply(op, MAP_EXPM1, divide(op, x, alpha)), alpha));
}

static Value thresholded_relu(Op *op) {
    const Value x = input(op, 0), alpha = scalar_like(op, x, attr_float(op, "alpha", 1));
    return choose(op, less(op, alpha, x), x, scalar_like(op, x, 0));
}

static Value affine_map(Op *op, double alpha, double beta) {
    return plus(op, times(op, input(op, 0), attr_float(op, "alpha", alpha)),
                attr_float(op, "beta", beta));
}

static Value affine(Op *op) {
    return affine_map(op, 1, 0);
}

static Value hard_sigmoid(Op *op) {
    return within_unit(op, affine_map(op, 0.2, 0.5));
}

static Value hard_swish(Op *op) {
    return mul(op, input(op, 0), within_unit(op, affine_map(op, 1.0 / 6, 0.5)));
}

static Value swish(Op *op) {
    const Value x = input(op, 0);
    return mul(op, x, apply(op, MAP_SIGMOID, times(op, x, attr_float(op, "alpha", 1))));
}

static Value mish(Op *op) {
    const Value x = input(op, 0);
    return mul(op, x, apply(op, MAP_TANH, apply(op, MAP_SOFTPLUS, x)));
}

static Value softsign(Op *op) {
    const Value x = input(op, 0);
    return divide(op, x, plus(op, apply(op, MAP_ABS, x), 1));
}

Value gelu_exact(Op *op, Value x) {
    return mul(op, x, apply(op, MAP_NORMAL, x));
}

// (1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel where u is negative.
Value gelu_by_tanh(Op *op, Value x) {
    const double slope = 2 * sqrt(2 / M_PI);
    const Value inner = mul(op, x, plus(op, times(op, square(op, x), 0.044715 * slope), slope));
    return mul(op, x, apply(op, MAP_SIGMOID, inner));
}

static Value gelu(Op *op) {
    return attr_choice(op, "approximate", "none tanh") ? gelu_by_tanh(op, input(op, 0))
                                                       : gelu_exact(op, input(op, 0));
}

// Multiplies the activated gate by the second input, which does not broadcast.
static Value gated(Op *op, Value gate) {
    return mul(op, gate, build_coerce(op->b, input(op, 1), gate->shape));
}

static Value gelu_gated_unit(Op *op) {
    return gated(op, gelu(op));
}

static Value swish_gated_unit(Op *op) {
    return gated(op, swish(op));
}

static Value shrink(Op *op) {
    const Value given = input(op, 0), x = as_real(op, given);
    const double bias = attr_float(op, "bias", 0), limit = attr_float(op, "lambd", 0.5);
    const Value above = choose(op, less(op, scalar_like(op, x, limit), x), plus(op, x, -bias),
                               scalar_like(op, x, 0));
    return cast(op, choose(op, less(op, x, scalar_like(op, x, -limit)), plus(op, x, bias), above),
                given->type);
}

static Value clip_at(Op *op, Value x, MapOp map, const char *name, int index) {
    if (has_attr(op, name))
        return bounded(op, map, x, scalar_like(op, x, attr_float(op, name, 0)), true);
    return optional_input(op, index) ? bounded(op, map, x, scalar_input(op, index), true) : x;
}

static Value clip(Op *op) {
    return clip_at(op, clip_at(op, input(op, 0), MAP_MAX, "min", 1), MAP_MIN, "max", 2);
}

static Value image_scaler(Op *op) {
    const Value x = times(op, ranked_input(op, 0, 2, MAX_RANK), attr_float(op, "scale", 1));
    if (!attr_list(op, "bias", ONNX_ATTRIBUTE_FLOATS).dims[0])
        return x;
    return add(op, x, per_channel(op, cast(op, attr_floats(op, "bias"), x->type), x, 1));
}

static const Operator rows[] = {
    OPERATOR("Affine", 1, affine, {1, 1}, "alpha beta", WIDEN),
    OPERATOR("Celu", 12, celu, {1, 1}, "alpha", WIDEN),
    OPERATOR("Clip", 1, clip, {1, 3}, "min<11 max<11", WIDEN),
    OPERATOR("Elu", 1, elu, {1, 1}, "alpha", WIDEN),
    OPERATOR("GeGLU", 29, gelu_gated_unit, {2, 2}, "approximate", WIDEN),
    OPERATOR("Gelu", 20, gelu, {1, 1}, "approximate", WIDEN),
    OPERATOR("HardSigmoid", 1, hard_sigmoid, {1, 1}, "alpha beta", WIDEN),
    OPERATOR("HardSwish", 14, hard_swish, {1, 1}, "", WIDEN),
    OPERATOR("ImageScaler", 1, image_scaler, {1, 1}, "bias scale", WIDEN),
    OPERATOR("LeakyRelu", 1, leaky_relu, {1, 1}, "alpha", WIDEN),
    OPERATOR("Mish", 18, mish, {1, 1}, "", WIDEN),
    OPERATOR("PRelu", 1, parametric_relu, {2, 2}, "", WIDEN),
    OPERATOR("Selu", 1, selu, {1, 1}, "alpha gamma", WIDEN),
    OPERATOR("Shrink", 9, shrink, {1, 1}, "bias lambd", WIDEN),
    OPERATOR("Softsign", 1, softsign, {1, 1}, "", WIDEN),
    OPERATOR("SwiGLU", 28, swish_gated_unit, {2, 2}, "alpha", WIDEN),
    OPERATOR("Swish", 24, swish, {1, 1}, "alpha", WIDEN),
    OPERATOR("ThresholdedRelu", 1, thresholded_relu, {1, 1}, "alpha", WIDEN),
};
DEFINE_FAMILY(activation, rows);
