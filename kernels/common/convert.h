/* Conversions between element types, in ISO C99. The evaluator and emitted code both use these.
   Narrow floats are held as their bits, and are rounded to nearest even in any rounding mode. */
#ifndef TEMPRA_KERNELS_COMMON_CONVERT_H
#define TEMPRA_KERNELS_COMMON_CONVERT_H

#include <math.h>
#include <stdint.h>
#include <string.h>

/* Unions, since OpenCL has no memcpy(). */
typedef union {
    float real;
    uint32_t bits;
} FloatBits;

typedef union {
    double real;
    uint64_t bits;
} DoubleBits;

static inline uint32_t bits_of_float(float x) {
    FloatBits both;
    both.real = x;
    return both.bits;
}

static inline float float_of_bits(uint32_t bits) {
    FloatBits both;
    both.bits = bits;
    return both.real;
}

static inline uint64_t bits_of_double(double x) {
    DoubleBits both;
    both.real = x;
    return both.bits;
}

static inline double double_of_bits(uint64_t bits) {
    DoubleBits both;
    both.bits = bits;
    return both.real;
}

static inline int is_little_endian(void) {
    const uint32_t one = 1;
    return *(const unsigned char *)&one;
}

static inline uint64_t wrap_unsigned(uint64_t x, int bits) {
    return bits < 64 ? x & (((uint64_t)1 << bits) - 1) : x;
}

static inline int64_t wrap_signed(uint64_t x, int bits) {
    const uint64_t sign = (uint64_t)1 << (bits - 1);
    return (int64_t)((wrap_unsigned(x, bits) ^ sign) - sign);
}

/* ONNX leaves floats outside an integer's range undefined. Here NaN gives 0 and the rest saturate
   at 64 bits, so that every target agrees. */
static inline int64_t truncate_signed(double x) {
    if (x >= 0x1p63)
        return INT64_MAX;
    if (x >= -0x1p63)
        return (int64_t)x;
    return isnan(x) ? 0 : INT64_MIN;
}

static inline uint64_t truncate_unsigned(double x) {
    if (x >= 0x1p64)
        return UINT64_MAX;
    return x >= 0 ? (uint64_t)x : (uint64_t)truncate_signed(x);
}

/* The value of a finite narrow float, given its bits without the sign. */
static inline float widen_magnitude(uint32_t code, int mantissa_bits, int bias) {
    if (code >> mantissa_bits)
        return float_of_bits((code << (23 - mantissa_bits)) + ((uint32_t)(127 - bias) << 23));
    return (float)code * float_of_bits((uint32_t)(128 - bias - mantissa_bits) << 23);
}

/* The bits of |x| in a narrow format, as though its exponent had no upper limit. */
static inline uint32_t narrow_magnitude(float x, int mantissa_bits, int bias) {
    uint32_t bits = bits_of_float(x) & 0x7fffffff;
    const int exponent = (int)(bits >> 23) - 127 + bias;
    int shift = 23 - mantissa_bits;
    if (exponent > 0) {
        bits -= (uint32_t)(127 - bias) << 23;
    } else {
        bits = (bits & 0x7fffff) | 0x800000;
        shift += 1 - exponent;
        if (shift > 24)
            return 0;
    }
    return (bits + ((uint32_t)1 << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

static inline float from_float16(uint16_t h) {
    const uint32_t code = h & 0x7fffU;
    const float magnitude =
        code >= 0x7c00 ? float_of_bits(0x7f800000 | code << 13) : widen_magnitude(code, 10, 15);
    return float_of_bits(bits_of_float(magnitude) | (uint32_t)(h & 0x8000U) << 16);
}

static inline uint16_t to_float16(float x) {
    const uint32_t code = narrow_magnitude(x, 10, 15), sign = bits_of_float(x) >> 16 & 0x8000;
    return (uint16_t)(sign | (isnan(x) ? 0x7e00 : code > 0x7c00 ? 0x7c00 : code));
}

static inline float from_bfloat16(uint16_t h) {
    return float_of_bits((uint32_t)h << 16);
}

static inline uint16_t to_bfloat16(float x) {
    const uint32_t bits = bits_of_float(x);
    return (uint16_t)(isnan(x) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float from_float8_e4m3fn(uint8_t b) {
    const float magnitude = (b & 0x7f) == 0x7f ? NAN : widen_magnitude(b & 0x7fU, 3, 7);
    return b & 0x80 ? -magnitude : magnitude;
}

/* The 8-bit formats overflow to infinity or NaN. Clamp first to saturate. */
static inline uint8_t to_float8_e4m3fn(float x) {
    const uint32_t code = narrow_magnitude(x, 3, 7);
    return (uint8_t)((bits_of_float(x) >> 24 & 0x80) | (code > 0x7f ? 0x7f : code));
}

static inline float from_float8_e5m2(uint8_t b) {
    return from_float16((uint16_t)(b << 8));
}

static inline uint8_t to_float8_e5m2(float x) {
    const uint32_t code = narrow_magnitude(x, 2, 15), sign = bits_of_float(x) >> 24 & 0x80;
    return (uint8_t)(sign | (isnan(x) ? 0x7e : code > 0x7c ? 0x7c : code));
}

/* In the "uz" formats, the bits of negative zero stand for NaN. */
static inline float from_unsigned_zero(uint8_t b, int mantissa_bits, int bias) {
    const float magnitude = widen_magnitude(b & 0x7fU, mantissa_bits, bias);
    return b == 0x80 ? NAN : b & 0x80 ? -magnitude : magnitude;
}

static inline uint8_t to_unsigned_zero(float x, int mantissa_bits, int bias) {
    const uint32_t code = narrow_magnitude(x, mantissa_bits, bias);
    return (uint8_t)(code > 0x7f ? 0x80 : code && x < 0 ? code | 0x80 : code);
}

static inline float from_float8_e4m3fnuz(uint8_t b) {
    return from_unsigned_zero(b, 3, 8);
}

static inline uint8_t to_float8_e4m3fnuz(float x) {
    return to_unsigned_zero(x, 3, 8);
}

static inline float from_float8_e5m2fnuz(uint8_t b) {
    return from_unsigned_zero(b, 2, 16);
}

static inline uint8_t to_float8_e5m2fnuz(float x) {
    return to_unsigned_zero(x, 2, 16);
}

static inline float from_float8_e8m0fnu(uint8_t b) {
    return b == 0xff ? NAN : b ? float_of_bits((uint32_t)b << 23) : 0x1p-127F;
}

/* Powers of two only. A tie rounds up. */
static inline uint8_t to_float8_e8m0fnu(float x) {
    const uint32_t bits = bits_of_float(x);
    if (!(x > 0) || bits >= 0x7f400000)
        return 0xff;
    return (uint8_t)(bits < 0x600000 ? 0 : (bits + 0x400000) >> 23);
}

/* Formats below 8 bits have neither infinity nor NaN. `sign` is their highest bit. */
static inline float from_finite(uint8_t b, uint32_t sign, int mantissa_bits, int bias) {
    const float magnitude = widen_magnitude(b & (sign - 1), mantissa_bits, bias);
    return b & sign ? -magnitude : magnitude;
}

/* It saturates, and NaN gives negative zero. */
static inline uint8_t to_finite(float x, uint32_t sign, int mantissa_bits, int bias) {
    const uint32_t code = narrow_magnitude(x, mantissa_bits, bias);
    return (uint8_t)(isnan(x) ? sign
                              : (bits_of_float(x) >> 31) * sign | (code < sign ? code : sign - 1));
}

static inline float from_float6_e2m3fn(uint8_t b) {
    return from_finite(b, 32, 3, 1);
}

static inline uint8_t to_float6_e2m3fn(float x) {
    return to_finite(x, 32, 3, 1);
}

static inline float from_float6_e3m2fn(uint8_t b) {
    return from_finite(b, 32, 2, 3);
}

static inline uint8_t to_float6_e3m2fn(float x) {
    return to_finite(x, 32, 2, 3);
}

static inline float from_float4_e2m1fn(uint8_t b) {
    return from_finite(b, 8, 1, 1);
}

static inline uint8_t to_float4_e2m1fn(float x) {
    return to_finite(x, 8, 1, 1);
}

#endif
