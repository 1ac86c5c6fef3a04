/* The vector layer in ISO C99, with one float to a vector. gnu.h describes the functions. */
#ifndef TEMPRA_KERNELS_VECTOR_SCALAR_H
#define TEMPRA_KERNELS_VECTOR_SCALAR_H

#include "kernels/common/compiler.h"
#include "kernels/common/convert.h"
#include "kernels/common/scalar.h"

#include <stddef.h>

enum { LANES = 1 };

typedef float vfloat;

typedef int32_t vint;

INLINE void vfree_registers(void) {}

INLINE vfloat vsplat(float x) {
    return x;
}

INLINE vfloat vload(const float *p) {
    return *p;
}

INLINE vfloat vload_part(const float *p, int lanes) {
    return lanes > 0 ? *p : 0;
}

INLINE void vstore(float *p, vfloat x) {
    *p = x;
}

INLINE void vstore_part(float *p, vfloat x, int lanes) {
    if (lanes > 0)
        *p = x;
}

INLINE vfloat vload_float16(const uint16_t *p) {
    return from_float16(*p);
}

INLINE void vstore_float16(uint16_t *p, vfloat x) {
    *p = to_float16(x);
}

INLINE vfloat vload_bfloat16(const uint16_t *p) {
    return from_bfloat16(*p);
}

INLINE vfloat vadd(vfloat a, vfloat b) {
    return a + b;
}

INLINE vfloat vsub(vfloat a, vfloat b) {
    return a - b;
}

INLINE vfloat vmul(vfloat a, vfloat b) {
    return a * b;
}

INLINE vfloat vdiv(vfloat a, vfloat b) {
    return a / b;
}

INLINE vfloat vneg(vfloat a) {
    return -a;
}

INLINE vfloat vabs(vfloat a) {
    return fabsf(a);
}

INLINE vfloat vfma(vfloat a, vfloat b, vfloat c) {
#if defined(__GNUC__) && defined(__FP_FAST_FMAF)
    return __builtin_fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

INLINE vfloat vfma_splat(float a, vfloat b, vfloat c) {
    return vfma(a, b, c);
}

INLINE vfloat vmax(vfloat a, vfloat b) {
    return max_float(a, b);
}

INLINE vfloat vat_least(vfloat x, vfloat bound) {
    return x < bound ? bound : x;
}

INLINE vfloat vno_more(vfloat x, vfloat bound) {
    return x > bound ? bound : x;
}

INLINE vint vless(vfloat a, vfloat b) {
    return a < b;
}

INLINE vfloat vselect(vint mask, vfloat a, vfloat b) {
    return mask ? a : b;
}

/* For |x| below 2^22. A tie may go either way. */
INLINE vfloat vnearest(vfloat x) {
    return isnan(x) ? 0 : (float)(int32_t)(x + (x < 0 ? -0.5F : 0.5F));
}

INLINE vint vtruncate(vfloat x) {
    return (int32_t)x;
}

INLINE vint vsplat_integer(int32_t x) {
    return x;
}

INLINE vint vadd_integer(vint a, vint b) {
    return (vint)((uint32_t)a + (uint32_t)b);
}

INLINE vint vsub_integer(vint a, vint b) {
    return (vint)((uint32_t)a - (uint32_t)b);
}

INLINE vfloat vlook_up(const float *table, vint index) {
    return table[index];
}

INLINE vfloat vfrom_integer(vint x) {
    return (float)x;
}

INLINE vint vmul_integer(vint a, vint b) {
    return (vint)((uint32_t)a * (uint32_t)b);
}

INLINE vint vmax_integer(vint a, vint b) {
    return a > b ? a : b;
}

INLINE vint vmultiply_shorts(vint sum, vint a, vint b) {
    sum = vadd_integer(sum, a * b);
    IN_ORDER(sum);
    return sum;
}

INLINE vint vload_integers(const void *p, int bytes, int is_signed, int lanes) {
    (void)lanes;
    if (bytes == 4)
        return *(const int32_t *)p;
    if (bytes == 2)
        return is_signed ? *(const int16_t *)p : *(const uint16_t *)p;
    return is_signed ? *(const int8_t *)p : *(const uint8_t *)p;
}

INLINE vint varrange_pairs(vint x) {
    return x;
}

INLINE vint vload_pairs(const int8_t *p) {
    const int16_t pair[2] = {p[0], p[1]};
    vint both;
    memcpy(&both, pair, sizeof both);
    return both;
}

INLINE vint vdot_pairs(vint sum, vint a, vint b) {
    int16_t left[2], right[2];
    memcpy(left, &a, sizeof left);
    memcpy(right, &b, sizeof right);
    return vadd_integer(sum, (int32_t)left[0] * right[0] + (int32_t)left[1] * right[1]);
}

INLINE vint vload_words(const void *p) {
    vint word;
    memcpy(&word, p, sizeof word);
    return word;
}

INLINE vint vsplat_word(const void *p) {
    return vload_words(p);
}

INLINE vint vsplat_shorts(const void *p, ptrdiff_t half) {
    return vload_words((const char *)p + 4 * half);
}

INLINE vint vadd_neighbours(vint a, vint b) {
    return vadd_integer(a, b);
}

INLINE vfloat vpower_of_two(vint n) {
    return float_of_bits((uint32_t)(n + 127) << 23);
}

enum { POWER_STEPS = 1 };

INLINE vfloat vsplit_power(vfloat x, float factor, vfloat *power) {
    const vfloat n = vnearest(x * factor);
    *power = vpower_of_two(vtruncate(n));
    return n;
}

INLINE vfloat vscale(vfloat x, vfloat n) {
    return x * vpower_of_two((vint)n / 2) * vpower_of_two((vint)n - (vint)n / 2);
}

INLINE vfloat vexchange(vfloat x, int distance) {
    (void)distance;
    return x;
}

INLINE float vadd_lanes(vfloat x) {
    return x;
}

INLINE float vleast_of_four_sums(const vfloat *x) {
    return vno_more(vno_more(x[0], x[1]), vno_more(x[2], x[3]));
}

INLINE float vmax_lanes(vfloat x) {
    return x;
}

INLINE void vtranspose(const vfloat *rows) {
    (void)rows;
}

#endif
