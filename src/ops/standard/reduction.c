// Reductions, running totals and the softmax family.
#include "ops/core/formula.h"

#include <float.h>
#include <math.h>

typedef enum {
    SUM,
    MEAN,
    PRODUCT,
    MAXIMUM,
    MINIMUM,
    L1,
    L2,
    SUM_SQUARE,
    LOG_SUM,
    LOG_SUM_EXP
} Reduction;

static Value log_sum_exp(Op *op, Value x, uint32_t axes) {
    // An infinite maximum cannot be taken out, and need not be.
    const Value largest = detached(op, max_over(op, x, axes));
    const Value finite = less(op, apply(op, MAP_ABS, largest), scalar_like(op, x, INFINITY));
    const Value shift = choose(op, finite, largest, scalar_like(op, x, 0));
    return add(op, apply(op, MAP_LOG, sum_over(op, apply(op, MAP_EXP, sub(op, x, shift)), axes)),
               shift);
}

static Value reduced(Op *op, Value x, uint32_t axes) {
    switch ((Reduction)op->row->argument) {
    case SUM: return sum_over(op, x, axes);
    case MEAN:
        return mean_over(op, x->type == TYPE_I32 || x->type == TYPE_U32 ? cast(op, x, TYPE_I64) : x,
                         axes);
    case PRODUCT: return build_reduce(op->b, MAP_MUL, x, axes);
    case MAXIMUM: return max_over(op, x, axes);
    case MINIMUM: return build_reduce(op->b, MAP_MIN, x, axes);
    case L1: return sum_over(op, apply(op, MAP_ABS, x), axes);
    case L2: return root_of_squares(op, sum_over(op, square(op, as_real(op, x)), axes));
    case SUM_SQUARE: return sum_over(op, square(op, x), axes);
    case LOG_SUM: return apply(op, MAP_LOG, sum_over(op, as_real(op, x), axes));
    case LOG_SUM_EXP: break;
    }
    return log_sum_exp(op, as_real(op, x), axes);
}

static Value kept_if_asked(Op *op, Value result, uint32_t axes) {
    return attr_flag(op, "keepdims", true) ? result : drop_axes(op, result, axes);
}

static Value reduce(Op *op) {
    const Value x = input(op, 0);
    const Integers listed = integers_from(op, "axes", 1);
    uint32_t axes = 0;
    for (int i = 0; i < listed.count; i++)
        axes |= 1U << checked_axis(op, listed.items[i], rank_of(x));
    if (!axes && !attr_flag(op, "noop_with_empty_axes", false))
        axes = axis_range(0, rank_of(x));
    return kept_if_asked(op, cast(op, reduced(op, x, axes), x->type), axes);
}

static Value arg_extreme(Op *op) {
    const Value x = input(op, 0);
    const int axis = attr_axis(op, "axis", 0, rank_of(x));
    const Size others = shape_count(shape_reduced(op->arena, x->shape, 1U << axis));
    if (size_lowest(dim_of(x, axis)) < 1)
        require_at_most(op->b, size_min(others, fixed(1)), dim_of(x, axis),
                        "an empty axis has no extreme");
    const bool last = attr_flag(op, "select_last_index", false);
    return kept_if_asked(op, extreme_position(op, (MapOp)op->row->argument, x, 1U << axis, last),
                         1U << axis);
}

static Value cumulative(Op *op) {
    Value x = input(op, 0);
    const MapOp map = (MapOp)op->row->argument;
    const Integers listed = constant_integers(op, 1, "the axis");
    if (listed.count != 1)
        INVALID(op, "expected one axis, but found %d", listed.count);
    const int axis = checked_axis(op, listed.items[0], rank_of(x));
    const bool reverse = attr_flag(op, "reverse", false);
    if (reverse)
        x = build_reverse(op->b, x, axis);
    if (attr_flag(op, "exclusive", false))
        x = build_pad_axis(op->b, x, scalar_like(op, x, map == MAP_MUL), axis, fixed(1), fixed(-1));
    x = build_scan(op->b, map, x, axis);
    return reverse ? build_reverse(op->b, x, axis) : x;
}

// Each prefix's sum is kept relative to its largest element, and is scaled down when that rises.
static Value log_cumulative_sum_exp(Op *op) {
    const int axis = attr_axis(op, "axis", 0, rank_of(input(op, 0)));
    const Value x = build_move_axis(op->b, input(op, 0), axis, 0);
    const double most = x->type == TYPE_F64 ? DBL_MAX : FLT_MAX;
    const Value shifts = clamp(op, build_scan(op->b, MAP_MAX, detached(op, x), 0), -most, most);
    const Value earlier =
        build_pad_axis(op->b, shifts, scalar_like(op, x, -most), 0, fixed(1), fixed(-1));
    const Value kept = apply(op, MAP_EXP, sub(op, earlier, shifts));
    const Value terms = apply(op, MAP_EXP, sub(op, x, shifts));
    const Value zeros = filled(op, x->type, (Shape){rank_of(x) - 1, x->shape.dims + 1}, 0);

    Loop loop = {.trips = dim_of(x, 0), .carried_count = 1, .initial = &zeros};
    loop_begin(op->b, &loop);
    const Value scaled = mul(op, loop.carried[0], pick_along(op, kept, 0, loop.iteration));
    const Value sum = add(op, scaled, pick_along(op, terms, 0, loop.iteration));
    const Value sums = build_result(op->b, loop_end(op->b, &loop, &sum, &sum, 1), 1);
    return build_move_axis(op->b, add(op, apply(op, MAP_LOG, sums), shifts), 0, axis);
}

Value softmax_over(Op *op, Value x, uint32_t axes) {
    const Value weights = apply(op, MAP_EXP, sub(op, x, detached(op, max_over(op, x, axes))));
    return mul(op, weights, reciprocal(op, sum_over(op, weights, axes)));
}

// The largest power is 1, and adding the others to it would round away a confident class's small
// logarithm. So the ones are counted apart, and the first is left to log1p.
Value log_softmax_over(Op *op, Value x, uint32_t axes) {
    const Value shifted = sub(op, x, detached(op, max_over(op, x, axes)));
    const Value powers = apply(op, MAP_EXP, shifted),
                ones = apply(op, MAP_FLOOR, detached(op, powers));
    const Value rest = sum_over(op, sub(op, powers, ones), axes);
    const Value others = add(op, rest, plus(op, sum_over(op, ones, axes), -1));
    return sub(op, shifted, apply(op, MAP_LOG1P, others));
}

// Before opset 13, every axis from `axis` on belongs to the row.
static uint32_t row_axes(Op *op) {
    const int rank = rank_of(input(op, 0));
    if (op->opset >= 13)
        return 1U << attr_axis(op, "axis", -1, rank);
    return axis_range(attr_axis(op, "axis", 1, rank), rank);
}

static Value softmax(Op *op) {
    return softmax_over(op, input(op, 0), row_axes(op));
}

static Value log_softmax(Op *op) {
    return log_softmax_over(op, input(op, 0), row_axes(op));
}

static Value hardmax(Op *op) {
    const Value x = input(op, 0);
    const uint32_t axes = row_axes(op);
    const Value first = extreme_position(op, MAP_MAX, x, axes, false);
    return cast(op, equal(op, positions_within(op, x->shape, axes), first), x->type);
}

#define REDUCTION(name, kind, attribute)                                                 \
    OPERATOR(name, 1, reduce, {1, 2}, attribute " keepdims noop_with_empty_axes", WIDEN, \
             .argument = (kind))

static const Operator rows[] = {
    REDUCTION("ReduceL1", L1, "axes<18"),
    REDUCTION("ReduceL2", L2, "axes<18"),
    REDUCTION("ReduceLogSum", LOG_SUM, "axes<18"),
    REDUCTION("ReduceLogSumExp", LOG_SUM_EXP, "axes<18"),
    REDUCTION("ReduceMax", MAXIMUM, "axes<18"),
    OPERATOR("ReduceMean", 1, reduce, {1, 2}, "axes<18 keepdims noop_with_empty_axes", WIDEN,
             .argument = MEAN, .note = "The mean of no floats is NaN, where ONNX Runtime gives 0."),
    REDUCTION("ReduceMin", MINIMUM, "axes<18"),
    REDUCTION("ReduceProd", PRODUCT, "axes<18"),
    REDUCTION("ReduceSum", SUM, "axes<13"),
    REDUCTION("ReduceSumSquare", SUM_SQUARE, "axes<18"),
    OPERATOR("ArgMax", 1, arg_extreme, {1, 1}, "axis keepdims select_last_index", WIDEN,
             .argument = MAP_MAX),
    OPERATOR("ArgMin", 1, arg_extreme, {1, 1}, "axis keepdims select_last_index", WIDEN,
             .argument = MAP_MIN),
    OPERATOR("CumProd", 26, cumulative, {2, 2}, "exclusive reverse", .argument = MAP_MUL),
    OPERATOR("CumSum", 11, cumulative, {2, 2}, "exclusive reverse", .argument = MAP_ADD),
    OPERATOR("Hardmax", 1, hardmax, {1, 1}, "axis", WIDEN),
    OPERATOR("LogCumSumExp", 29, log_cumulative_sum_exp, {1, 1}, "axis", WIDEN),
    OPERATOR("LogSoftmax", 1, log_softmax, {1, 1}, "axis", WIDEN),
    OPERATOR("Softmax", 1, softmax, {1, 1}, "axis", WIDEN),
};
DEFINE_FAMILY(reduction, rows);
