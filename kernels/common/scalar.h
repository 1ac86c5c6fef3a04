/* Scalar arithmetic in ISO C99, free of undefined behaviour for every operand. The evaluator and
   emitted code both use these, so folding agrees with running. */
#ifndef TEMPRA_KERNELS_COMMON_SCALAR_H
#define TEMPRA_KERNELS_COMMON_SCALAR_H

#include <math.h>
#include <stdint.h>

static inline int64_t add_signed(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

static inline int64_t subtract_signed(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a - (uint64_t)b);
}

static inline int64_t multiply_signed(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

/* Rounds toward zero. Division by zero gives 0, as in ONNX's reference. */
static inline int64_t divide_signed(int64_t a, int64_t b) {
    return b == 0 ? 0 : b == -1 ? subtract_signed(0, a) : a / b;
}

/* Has the sign of the dividend. */
static inline int64_t remainder_signed(int64_t a, int64_t b) {
    return b == 0 || b == -1 ? 0 : a % b;
}

/* Has the sign of the divisor. */
static inline int64_t modulo_signed(int64_t a, int64_t b) {
    const int64_t rest = remainder_signed(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline int64_t floor_divide(int64_t a, int64_t b) {
    const int64_t rest = remainder_signed(a, b);
    return divide_signed(a, b) - (rest != 0 && (rest < 0) != (b < 0));
}

static inline int64_t min_signed(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max_signed(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline uint64_t power_unsigned(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1)
            result *= base;
    return result;
}

static inline int64_t power_signed(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    return (int64_t)power_unsigned((uint64_t)base, (uint64_t)exponent);
}

static inline uint64_t shift_left(uint64_t a, uint64_t bits) {
    return bits < 64 ? a << bits : 0;
}

static inline int64_t shift_right_signed(int64_t a, int64_t bits) {
    const int count = bits >= 0 && bits < 63 ? (int)bits : 63;
    return a < 0 ? ~(~a >> count) : a >> count;
}

static inline int64_t multiply_high(int64_t a, int64_t b) {
    return shift_right_signed(add_signed(multiply_signed(a, b), (int64_t)1 << 31), 32);
}

static inline int64_t saturating_add(int64_t a, int64_t b) {
    if (b > 0 ? a > INT64_MAX - b : a < INT64_MIN - b)
        return b > 0 ? INT64_MAX : INT64_MIN;
    return a + b;
}

/* From 2^62 on. */
static inline int64_t saturating_multiply(int64_t a, int64_t b) {
    const uint64_t x = a < 0 ? 0 - (uint64_t)a : (uint64_t)a,
                   y = b < 0 ? 0 - (uint64_t)b : (uint64_t)b;
    if ((x | y) >> 31 && x && y > (((uint64_t)1 << 62) - 1) / x)
        return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
    return a * b;
}

static inline int64_t broadcast_size(int64_t a, int64_t b) {
    return a == 1 ? b : a;
}

/* An index may count from the end. One that is out of range gives a negative number. */
static inline int64_t index_from_start(int64_t index, int64_t length) {
    return index < 0 ? index + length : index < length ? index : -1;
}

/* NaN wins, whichever operand it is. */
static inline float max_float(float a, float b) {
    return a > b || isnan(a) ? a : b;
}

static inline float min_float(float a, float b) {
    return a < b || isnan(a) ? a : b;
}

static inline double max_double(double a, double b) {
    return a > b || isnan(a) ? a : b;
}

static inline double min_double(double a, double b) {
    return a < b || isnan(a) ? a : b;
}

/* Has the sign of the divisor, even if it is zero. */
static inline double modulo_double(double a, double b) {
    const double rest = fmod(a, b);
    return rest == 0 ? copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline float sigmoid_float(float x) {
    const float small = expf(-fabsf(x));
    return (x < 0 ? small : 1) / (1 + small);
}

static inline double sigmoid_double(double x) {
    const double small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

static inline float normal_float(float x) {
    return erfcf(x * -0.707106781F) / 2;
}

static inline double normal_double(double x) {
    return erfc(x * -0.70710678118654752) / 2;
}

static inline float softplus_float(float x) {
    return max_float(x, 0) + log1pf(expf(-fabsf(x)));
}

static inline double softplus_double(double x) {
    return max_double(x, 0) + log1p(exp(-fabs(x)));
}

#endif
