// Elementwise operations, each defined once. A row's expressions are compiled into the evaluator
// and printed into emitted code, with the operands named a and b.
#ifndef TEMPRA_IR_MAP_H
#define TEMPRA_IR_MAP_H

#include "ir/tensor.h"

enum {
    MAP_IS_LONG = 1, // Its code is a polynomial or a call, so an epilogue with it is not unrolled.
    MAP_IS_SLOW = 2, // Storing its result costs less than computing it again.
    MAP_IS_LOGICAL = 4, // It takes booleans too.
    MAP_IS_TEST = 8,    // It gives a boolean.
};

// The columns: name, operands, traits, float, double, signed (as int64_t), unsigned and bool (as
// uint64_t), and the function of kernels/vector for floats. NONE marks what an operation lacks.
// Three exist only while differentiating: DETACH has no derivative, VARIABLE is never folded, and
// STORED is its second operand with the derivative of its first, which equals it.
// NORMAL is the standard normal distribution function.
// MULTIPLY_HIGH is for int32: the product over 2^32, rounded with ties upward.
// clang-format off
#define MAP_TABLE(X) \
    X(NEG,        1, 0,              -a,                 -a,                  subtract_signed(0, a),    0 - a,                vneg) \
    X(ABS,        1, 0,              fabsf(a),           fabs(a),             a < 0 ? subtract_signed(0, a) : a, a,           vabs) \
    X(RELU,       1, 0,              a < 0 ? 0 : a,      a < 0 ? 0 : a,       a < 0 ? 0 : a,            a,                    vrelu) \
    X(FLOOR,      1, 0,              floorf(a),          floor(a),            a,                        a,                    vfloor) \
    X(CEIL,       1, 0,              ceilf(a),           ceil(a),             a,                        a,                    vceil) \
    X(ROUND,      1, 0,              nearbyintf(a),      nearbyint(a),        a,                        a,                    vround) \
    X(DETACH,     1, 0,              a,                  a,                   a,                        a,                    NONE) \
    X(VARIABLE,   1, 0,              a,                  a,                   a,                        a,                    NONE) \
    X(SQRT,       1, SLOW,           sqrtf(a),           sqrt(a),             NONE,                     NONE,                 vsqrt) \
    X(EXP,        1, LONG | SLOW,    expf(a),            exp(a),              NONE,                     NONE,                 vexp) \
    X(EXPM1,      1, LONG | SLOW,    expm1f(a),          expm1(a),            NONE,                     NONE,                 vexpm1) \
    X(LOG,        1, LONG | SLOW,    logf(a),            log(a),              NONE,                     NONE,                 vlog) \
    X(LOG1P,      1, LONG | SLOW,    log1pf(a),          log1p(a),            NONE,                     NONE,                 vlog1p) \
    X(SIN,        1, LONG | SLOW,    sinf(a),            sin(a),              NONE,                     NONE,                 vsin) \
    X(COS,        1, LONG | SLOW,    cosf(a),            cos(a),              NONE,                     NONE,                 vcos) \
    X(TAN,        1, LONG | SLOW,    tanf(a),            tan(a),              NONE,                     NONE,                 NONE) \
    X(ASIN,       1, LONG | SLOW,    asinf(a),           asin(a),             NONE,                     NONE,                 NONE) \
    X(ACOS,       1, LONG | SLOW,    acosf(a),           acos(a),             NONE,                     NONE,                 NONE) \
    X(ATAN,       1, LONG | SLOW,    atanf(a),           atan(a),             NONE,                     NONE,                 NONE) \
    X(SINH,       1, LONG | SLOW,    sinhf(a),           sinh(a),             NONE,                     NONE,                 NONE) \
    X(COSH,       1, LONG | SLOW,    coshf(a),           cosh(a),             NONE,                     NONE,                 NONE) \
    X(TANH,       1, LONG | SLOW,    tanhf(a),           tanh(a),             NONE,                     NONE,                 vtanh) \
    X(ASINH,      1, LONG | SLOW,    asinhf(a),          asinh(a),            NONE,                     NONE,                 NONE) \
    X(ACOSH,      1, LONG | SLOW,    acoshf(a),          acosh(a),            NONE,                     NONE,                 NONE) \
    X(ATANH,      1, LONG | SLOW,    atanhf(a),          atanh(a),            NONE,                     NONE,                 NONE) \
    X(ERF,        1, LONG | SLOW,    erff(a),            erf(a),              NONE,                     NONE,                 verf) \
    X(NORMAL,     1, LONG | SLOW,    normal_float(a),    normal_double(a),    NONE,                     NONE,                 vnormal) \
    X(SIGMOID,    1, LONG | SLOW,    sigmoid_float(a),   sigmoid_double(a),   NONE,                     NONE,                 vsigmoid) \
    X(SOFTPLUS,   1, LONG | SLOW,    softplus_float(a),  softplus_double(a),  NONE,                     NONE,                 vsoftplus) \
    X(STORED,     2, LONG,           b,                  b,                   NONE,                     NONE,                 NONE) \
    X(ADD,        2, 0,              a + b,              a + b,               add_signed(a, b),         a + b,                vadd) \
    X(SUB,        2, 0,              a - b,              a - b,               subtract_signed(a, b),    a - b,                vsub) \
    X(MUL,        2, 0,              a * b,              a * b,               multiply_signed(a, b),    a * b,                vmul) \
    X(MULTIPLY_HIGH, 2, 0,           NONE,               NONE,                multiply_high(a, b),      NONE,                 NONE) \
    X(DIV,        2, 0,              a / b,              a / b,               divide_signed(a, b),      b ? a / b : 0,        vdiv) \
    X(REMAINDER,  2, LONG,           fmodf(a, b),        fmod(a, b),          remainder_signed(a, b),   b ? a % b : 0,        NONE) \
    X(MODULO,     2, LONG,           (float)modulo_double(a, b), modulo_double(a, b), modulo_signed(a, b), b ? a % b : 0,     NONE) \
    X(POW,        2, LONG,           powf(a, b),         pow(a, b),           power_signed(a, b),       power_unsigned(a, b), NONE) \
    X(MAX,        2, LOGICAL,        max_float(a, b),    max_double(a, b),    max_signed(a, b),         a > b ? a : b,        vmax) \
    X(MIN,        2, LOGICAL,        min_float(a, b),    min_double(a, b),    min_signed(a, b),         a < b ? a : b,        vmin) \
    X(AND,        2, LOGICAL,        NONE,               NONE,                a & b,                    a & b,                NONE) \
    X(OR,         2, LOGICAL,        NONE,               NONE,                a | b,                    a | b,                NONE) \
    X(XOR,        2, LOGICAL,        NONE,               NONE,                a ^ b,                    a ^ b,                NONE) \
    X(SHIFT_LEFT, 2, 0,              NONE,               NONE,                (int64_t)shift_left(a, b), shift_left(a, b),    NONE) \
    X(SHIFT_RIGHT, 2, 0,              NONE,              NONE,                shift_right_signed(a, b), b < 64 ? a >> b : 0,  NONE) \
    X(EQUAL,      2, LOGICAL | TEST, a == b,             a == b,              a == b,                   a == b,               vequal) \
    X(LESS,       2, LOGICAL | TEST, a < b,              a < b,               a < b,                    a < b,                vless) \
    X(AT_MOST,    2, LOGICAL | TEST, a <= b,             a <= b,              a <= b,                   a <= b,               vat_most)
// clang-format on

typedef enum {
#define X(name, ...) MAP_##name,
    MAP_TABLE(X)
#undef X
    // These work on any type, so they have no expressions.
    MAP_CAST,    // By value. Floats truncate to integers, integers wrap, and non-zero is true.
    MAP_BITCAST, // Between types of the same width.
    MAP_SELECT,  // a ? b : c
    // floor(a * b + c) of floats, in exact arithmetic, as an int32 that must hold it. Only a back
    // end builds it, for values that are not known. If c is a product plus a constant, it may be
    // fused.
    MAP_FLOOR_LINE,
    MAP_COUNT,
} MapOp;

typedef struct {
    const char *name;
    int operands, traits;
    const char *float_form, *double_form, *signed_form, *unsigned_form, *vector_form;
} MapInfo;

const MapInfo *map_info(MapOp op);

// The C expression for operands of this type, or NULL if the operation does not apply to it.
const char *map_expression(MapOp op, Type operand);
// The vector function for float32 operands, or NULL.
const char *map_vector_function(MapOp op);

static inline bool map_has(MapOp op, int traits) {
    return (map_info(op)->traits & traits) == traits;
}

// Applies an operation of the table. A comparison gives `u`.
Scalar map_apply(MapOp op, Type operand, Scalar left, Scalar right);

// What reducing nothing gives, for MAP_ADD, MAP_MUL, MAP_MAX and MAP_MIN.
Scalar map_identity(MapOp op, Type type);

#endif
