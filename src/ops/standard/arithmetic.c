// Elementwise arithmetic, comparisons, logic and bitwise operators.
#include "ops/core/formula.h"
#include "ops/text/text.h"

#include <math.h>

static Value unary(Op *op) {
    return apply(op, (MapOp)op->row->argument, input(op, 0));
}

// Erf also takes integers.
static Value error_function(Op *op) {
    const Value x = input(op, 0);
    return cast(op, apply(op, MAP_ERF, as_real(op, x)), x->type);
}

static Value reciprocal_operator(Op *op) {
    return reciprocal(op, input(op, 0));
}

static Value sign(Op *op) {
    const Value x = input(op, 0), zero = scalar_like(op, x, 0);
    return choose(op, less(op, zero, x), scalar_like(op, x, 1),
                  choose(op, less(op, x, zero), scalar_like(op, x, -1), detached(op, x)));
}

// Before opset 7, `axis` says where the second operand's axes lie among the first's.
static Value second_operand(Op *op) {
    const Value y = input(op, 1);
    if (!attr_flag(op, "broadcast", false) || !has_attr(op, "axis") ||
        size_is(shape_count(y->shape), 1))
        return y;
    const int rank = rank_of(input(op, 0)), axis = attr_axis(op, "axis", 0, rank);
    if (axis + rank_of(y) > rank)
        INVALID(op, "shape %s does not fit at axis %d of rank %d", shape_text(op->arena, y->shape),
                axis, rank);
    return insert_axes(op, y, axis_range(rank_of(y), rank - axis));
}

static Value binary(Op *op) {
    return build_binary(op->b, (MapOp)op->row->argument, input(op, 0), second_operand(op));
}

static Value equal_operator(Op *op) {
    const Item x = input_item(op, 0);
    return x.kind == ITEM_STRINGS ? strings_equal(op, x, input_item(op, 1)) : binary(op);
}

static Value swapped(Op *op) {
    return build_binary(op->b, (MapOp)op->row->argument, second_operand(op), input(op, 0));
}

static Value power_operator(Op *op) {
    const Value x = input(op, 0), y = second_operand(op);
    const Type type = type_is_float(x->type) || x->type == y->type ? x->type
                      : type_is_float(y->type)                     ? TYPE_F64
                                                                   : TYPE_I64;
    return cast(op, build_binary(op->b, MAP_POW, cast(op, x, type), cast(op, y, type)), x->type);
}

static Value modulo(Op *op) {
    return build_binary(op->b, attr_flag(op, "fmod", false) ? MAP_REMAINDER : MAP_MODULO,
                        input(op, 0), input(op, 1));
}

static Value variadic(Op *op) {
    Value result = input(op, 0);
    for (int i = 1; i < op->input_count; i++)
        result = build_binary(op->b, (MapOp)op->row->argument, result, input(op, i));
    return result;
}

static Value mean(Op *op) {
    const Value sum = variadic(op);
    return divide(op, sum, scalar_like(op, sum, op->input_count));
}

static Value logical_not(Op *op) {
    const Value x = input(op, 0);
    if (x->type != TYPE_BOOL)
        INVALID(op, "expected bool, but found %s", type_name(x->type));
    return is_false(op, x);
}

static Value bitwise_not(Op *op) {
    const Value x = input(op, 0);
    return build_binary(op->b, MAP_XOR, x, build_integer(op->b, x->type, -1));
}

static Value bit_shift(Op *op) {
    require_attr(op, "direction");
    const bool right = attr_choice(op, "direction", "LEFT RIGHT");
    return build_binary(op->b, right ? MAP_SHIFT_RIGHT : MAP_SHIFT_LEFT, input(op, 0),
                        input(op, 1));
}

static Value is_nan_operator(Op *op) {
    return is_nan(op, input(op, 0));
}

static Value is_infinite(Op *op) {
    const Value x = as_real(op, input(op, 0));
    const bool positive = attr_flag(op, "detect_positive", true);
    const bool negative = attr_flag(op, "detect_negative", true);
    if (!positive && !negative)
        return filled(op, TYPE_BOOL, x->shape, 0);
    return equal(op, positive && negative ? apply(op, MAP_ABS, x) : x,
                 scalar_like(op, x, positive ? INFINITY : -INFINITY));
}

static Value where(Op *op) {
    return choose(op, input(op, 0), input(op, 1), input(op, 2));
}

#define UNARY(name, first, map) OPERATOR(name, first, unary, {1, 1}, .argument = (map))
#define BINARY(name, first, define, map) \
    OPERATOR(name, first, define, {2, 2}, "axis<7 broadcast<7", .argument = (map))

static const Operator rows[] = {
    UNARY("Abs", 1, MAP_ABS),
    UNARY("Acos", 7, MAP_ACOS),
    UNARY("Acosh", 9, MAP_ACOSH),
    UNARY("Asin", 7, MAP_ASIN),
    UNARY("Asinh", 9, MAP_ASINH),
    UNARY("Atan", 7, MAP_ATAN),
    UNARY("Atanh", 9, MAP_ATANH),
    UNARY("Ceil", 1, MAP_CEIL),
    UNARY("Cos", 7, MAP_COS),
    UNARY("Cosh", 9, MAP_COSH),
    UNARY("Exp", 1, MAP_EXP),
    UNARY("Expm1", 29, MAP_EXPM1),
    UNARY("Floor", 1, MAP_FLOOR),
    UNARY("Log", 1, MAP_LOG),
    UNARY("Log1p", 29, MAP_LOG1P),
    UNARY("Neg", 1, MAP_NEG),
    UNARY("Relu", 1, MAP_RELU),
    UNARY("Round", 11, MAP_ROUND),
    UNARY("Sigmoid", 1, MAP_SIGMOID),
    UNARY("Sin", 7, MAP_SIN),
    UNARY("Sinh", 9, MAP_SINH),
    UNARY("Softplus", 1, MAP_SOFTPLUS),
    UNARY("Sqrt", 1, MAP_SQRT),
    UNARY("Tan", 7, MAP_TAN),
    UNARY("Tanh", 1, MAP_TANH),
    BINARY("Add", 1, binary, MAP_ADD),
    BINARY("And", 1, binary, MAP_AND),
    BINARY("BitwiseAnd", 18, binary, MAP_AND),
    BINARY("BitwiseOr", 18, binary, MAP_OR),
    BINARY("BitwiseXor", 18, binary, MAP_XOR),
    BINARY("Div", 1, binary, MAP_DIV),
    BINARY("Equal", 1, equal_operator, MAP_EQUAL),
    BINARY("Greater", 1, swapped, MAP_LESS),
    BINARY("GreaterOrEqual", 12, swapped, MAP_AT_MOST),
    BINARY("Less", 1, binary, MAP_LESS),
    BINARY("LessOrEqual", 12, binary, MAP_AT_MOST),
    BINARY("Mul", 1, binary, MAP_MUL),
    BINARY("Or", 1, binary, MAP_OR),
    BINARY("Sub", 1, binary, MAP_SUB),
    BINARY("Xor", 1, binary, MAP_XOR),
    OPERATOR("BitShift", 11, bit_shift, {2, 2}, "direction"),
    OPERATOR("BitwiseNot", 18, bitwise_not, {1, 1}),
    OPERATOR("Erf", 9, error_function, {1, 1}),
    OPERATOR("IsInf", 10, is_infinite, {1, 1}, "detect_negative detect_positive", WIDEN),
    OPERATOR("IsNaN", 9, is_nan_operator, {1, 1}, "", WIDEN),
    OPERATOR("Max", 1, variadic, {1, MANY}, "", WIDEN, .argument = MAP_MAX),
    OPERATOR("Mean", 1, mean, {1, MANY}, "", WIDEN, .argument = MAP_ADD),
    OPERATOR("Min", 1, variadic, {1, MANY}, "", WIDEN, .argument = MAP_MIN),
    OPERATOR("Mod", 10, modulo, {2, 2}, "fmod"),
    OPERATOR("Not", 1, logical_not, {1, 1}),
    OPERATOR("Pow", 1, power_operator, {2, 2}, "axis<7 broadcast<7", WIDEN),
    OPERATOR("Reciprocal", 1, reciprocal_operator, {1, 1}),
    OPERATOR("Sign", 9, sign, {1, 1}, "", WIDEN),
    OPERATOR("Sum", 1, variadic, {1, MANY}, "", WIDEN, .argument = MAP_ADD),
    OPERATOR("Where", 9, where, {3, 3}, "", MOVES_SECOND | MOVES_THIRD),
};
DEFINE_FAMILY(arithmetic, rows);
