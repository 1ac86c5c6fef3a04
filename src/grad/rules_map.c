// The derivatives of elementwise operations. At kinks and ties they are PyTorch's.
#include "grad/rules.h"

#include <math.h>

#define TWO_OVER_ROOT_PI 1.1283791670955126
#define ONE_OVER_ROOT_TWO_PI 0.3989422804014327

static Value plus(Builder *b, Value x, double number) {
    return build_binary(b, MAP_ADD, x, number_like(b, x, number));
}

static Value from(Builder *b, double number, Value x) {
    return build_binary(b, MAP_SUB, number_like(b, x, number), x);
}

static Value over(Builder *b, double number, Value x) {
    return build_binary(b, MAP_DIV, number_like(b, x, number), x);
}

static Value is_zero(Builder *b, Value x) {
    return build_binary(b, MAP_EQUAL, x, number_like(b, x, 0));
}

static Value is_positive(Builder *b, Value x) {
    return build_binary(b, MAP_LESS, number_like(b, x, 0), x);
}

static Value is_finite(Builder *b, Value x) {
    return build_binary(b, MAP_LESS, build_unary(b, MAP_ABS, x), number_like(b, x, INFINITY));
}

static Value inverse_root(Builder *b, double sign, Value x) {
    return over(b, sign, build_unary(b, MAP_SQRT, x));
}

// 1 - x^2, without cancellation near 1.
static Value below_one(Builder *b, Value x) {
    return product_of(b, from(b, 1, x), plus(b, x, 1));
}

static Value power_slope(const Site *site, int k) {
    Builder *b = site->b;
    const Value x = operand_at(site, 0), y = operand_at(site, 1), zero = number_like(b, x, 0);
    if (!k) {
        // At y = 0 the derivative is 0, but still changes with y wherever 1 / x is finite.
        const Value power = build_binary(b, MAP_POW, x, plus(b, y, -1)),
                    slope = product_of(b, y, power);
        return build_select(b, is_zero(b, y),
                            known_zero(b, where_true(b, is_finite(b, power), slope)), slope);
    }
    const Value flat =
        build_binary(b, MAP_AND, is_zero(b, x), build_binary(b, MAP_AT_MOST, zero, y));
    return build_select(b, flat, zero, product_of(b, result_at(site), build_unary(b, MAP_LOG, x)));
}

// The derivatives that can be infinite or NaN where the operand is finite.
static Value steep_slope(const Site *site, int k) {
    Builder *b = site->b;
    switch (site->node->as.op) {
    case MAP_SQRT: return over(b, 0.5, result_at(site));
    case MAP_EXP: return result_at(site);
    case MAP_TAN: return plus(b, product_of(b, result_at(site), result_at(site)), 1);
    case MAP_POW: return power_slope(site, k);
    case MAP_DIV:
        if (k)
            return build_unary(b, MAP_NEG,
                               build_binary(b, MAP_DIV, result_at(site), operand_at(site, 1)));
        return over(b, 1, operand_at(site, 1));
    default: break;
    }
    const Value x = operand_at(site, 0);
    switch (site->node->as.op) {
    case MAP_EXPM1: return build_unary(b, MAP_EXP, x);
    case MAP_LOG: return over(b, 1, x);
    case MAP_LOG1P: return over(b, 1, plus(b, x, 1));
    case MAP_ASIN: return inverse_root(b, 1, below_one(b, x));
    case MAP_ACOS: return inverse_root(b, -1, below_one(b, x));
    case MAP_SINH: return build_unary(b, MAP_COSH, x);
    case MAP_COSH: return build_unary(b, MAP_SINH, x);
    case MAP_ACOSH: return inverse_root(b, 1, build_unary(b, MAP_NEG, below_one(b, x)));
    case MAP_ATANH: return over(b, 1, below_one(b, x));
    default: refuse_gradient(b, site->node, map_info(site->node->as.op)->name);
    }
}

// Nothing times infinity is nothing here, or the arm that a select did not take would spoil the one
// that it did. Finite derivatives are left alone, so that this can be differentiated again.
static Value guarded(Builder *b, Value change, Value slope) {
    if (without_broadcast(slope)->known)
        return product_of(b, change, slope);
    return product_of(
        b, change,
        build_select(b, is_zero(b, change), where_true(b, is_finite(b, slope), slope), slope));
}

// Equal operands share.
static Value through_extreme(const Site *site, int k, Value change) {
    Builder *b = site->b;
    const Value own = operand_at(site, k), other = operand_at(site, !k);
    const Value loses = site->node->as.op == MAP_MAX ? build_binary(b, MAP_LESS, own, other)
                                                     : build_binary(b, MAP_LESS, other, own);
    const Value half = product_of(b, change, number_like(b, change, 0.5));
    return build_select(b, loses, number_like(b, change, 0),
                        build_select(b, build_binary(b, MAP_EQUAL, own, other), half, change));
}

static Value through_remainder(const Site *site, Value change) {
    Builder *b = site->b;
    const Value whole = build_binary(b, MAP_SUB, result_at(site), operand_at(site, 0));
    return product_of(
        b, change, build_unary(b, MAP_ROUND, build_binary(b, MAP_DIV, whole, operand_at(site, 1))));
}

static Value gentle_slope(const Site *site) {
    Builder *b = site->b;
    const MapOp op = site->node->as.op;
    const Value x = op == MAP_TANH || op == MAP_SIGMOID ? result_at(site) : operand_at(site, 0);
    switch (op) {
    case MAP_TANH: return below_one(b, x);
    case MAP_SIGMOID: return product_of(b, x, from(b, 1, x));
    case MAP_SOFTPLUS: return build_unary(b, MAP_SIGMOID, x);
    case MAP_SIN: return build_unary(b, MAP_COS, x);
    case MAP_COS: return build_unary(b, MAP_NEG, build_unary(b, MAP_SIN, x));
    case MAP_ATAN: return over(b, 1, plus(b, product_of(b, x, x), 1));
    case MAP_ASINH: return inverse_root(b, 1, plus(b, product_of(b, x, x), 1));
    case MAP_NORMAL: {
        const Value exponent = product_of(b, product_of(b, x, x), number_like(b, x, -0.5));
        return product_of(b, build_unary(b, MAP_EXP, exponent),
                          number_like(b, x, ONE_OVER_ROOT_TWO_PI));
    }
    case MAP_ERF:
        return product_of(b, build_unary(b, MAP_EXP, build_unary(b, MAP_NEG, product_of(b, x, x))),
                          number_like(b, x, TWO_OVER_ROOT_PI));
    default:
        return build_select(
            b, is_positive(b, x), number_like(b, x, 1),
            build_select(b, is_zero(b, x), number_like(b, x, 0), number_like(b, x, -1)));
    }
}

Value through_map(const Site *site, int k, Value change) {
    Builder *b = site->b;
    const Value node = site->node;
    switch (node->as.op) {
    case MAP_VARIABLE:
    case MAP_STORED:
    case MAP_ADD: return change;
    case MAP_NEG: return build_unary(b, MAP_NEG, change);
    case MAP_SUB: return k ? build_unary(b, MAP_NEG, change) : change;
    case MAP_MUL: return product_of(b, change, operand_at(site, !k));
    case MAP_CAST:
        return build_cast(b, change,
                          change->type == node->type ? node->inputs[0]->type : node->type);
    case MAP_RELU: return where_true(b, is_positive(b, result_at(site)), change);
    case MAP_SELECT: {
        const Value zero = number_like(b, change, 0);
        return build_select(b, operand_at(site, 0), k == 1 ? change : zero, k == 1 ? zero : change);
    }
    case MAP_MAX:
    case MAP_MIN: return through_extreme(site, k, change);
    case MAP_REMAINDER:
    case MAP_MODULO: return k ? through_remainder(site, change) : change;
    case MAP_ABS:
    case MAP_TANH:
    case MAP_SIGMOID:
    case MAP_SOFTPLUS:
    case MAP_SIN:
    case MAP_COS:
    case MAP_ATAN:
    case MAP_ASINH:
    case MAP_NORMAL:
    case MAP_ERF: return product_of(b, change, gentle_slope(site));
    default: return guarded(b, change, steep_slope(site, k));
    }
}
