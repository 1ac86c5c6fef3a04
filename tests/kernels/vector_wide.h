/* A vector layer with the sixteen lanes of AVX-512, in plain loops, so that code tiled for that
   target can be run on any machine. */
#ifndef TEMPRA_TESTS_VECTOR_WIDE_H
#define TEMPRA_TESTS_VECTOR_WIDE_H

#include "kernels/common/compiler.h"
#include "kernels/common/convert.h"
#include "kernels/common/scalar.h"

#include <stddef.h>

enum { LANES = 16 };

#include "kernels/vector/types.h"

#include "kernels/vector/operators.h"

#define EACH_LANE(type, value)                        \
    type result;                                      \
    for (int l = 0; l < (int)(sizeof(type) / 4); l++) \
        result[l] = (value);                          \
    return result

static inline vint vlanes(void) {
    return (vint){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
}

static inline void vfree_registers(void) {}

static inline vfloat vfma(vfloat a, vfloat b, vfloat c) {
    return a * b + c;
}

static inline vfloat vload_some(const float *p, int lanes) {
    EACH_LANE(vfloat, l < lanes ? p[l] : 0);
}

static inline void vstore_some(float *p, vfloat x, int lanes) {
    memcpy(p, &x, (size_t)lanes * sizeof *p);
}

static inline vfloat vmax(vfloat a, vfloat b) {
    EACH_LANE(vfloat, max_float(a[l], b[l]));
}

static inline vfloat vmin(vfloat a, vfloat b) {
    EACH_LANE(vfloat, min_float(a[l], b[l]));
}

static inline vfloat vat_least(vfloat x, vfloat bound) {
    EACH_LANE(vfloat, max_float(x[l], bound[l]));
}

static inline vfloat vno_more(vfloat x, vfloat bound) {
    EACH_LANE(vfloat, min_float(x[l], bound[l]));
}

static inline vfloat vsqrt(vfloat x) {
    EACH_LANE(vfloat, sqrtf(x[l]));
}

static inline vfloat vround(vfloat x) {
    EACH_LANE(vfloat, nearbyintf(x[l]));
}

static inline vfloat vfloor(vfloat x) {
    EACH_LANE(vfloat, floorf(x[l]));
}

static inline vfloat vceil(vfloat x) {
    EACH_LANE(vfloat, ceilf(x[l]));
}

static inline void vstore_every(float *p, vfloat x, int step) {
    for (ptrdiff_t l = 0; l < LANES; l++)
        p[l * step] = x[l];
}

static inline vfloat vscale(vfloat x, vfloat n) {
    EACH_LANE(vfloat, isnan(n[l]) ? n[l] : ldexpf(x[l], (int)n[l]));
}

static inline vfloat vload_float16(const uint16_t *p) {
    EACH_LANE(vfloat, from_float16(p[l]));
}

static inline void vstore_float16(uint16_t *p, vfloat x) {
    for (int l = 0; l < LANES; l++)
        p[l] = to_float16(x[l]);
}

static inline vint varrange_pairs(vint x) {
    return x;
}

static inline vint vload_pairs(const int8_t *p) {
    EACH_LANE(vint, (int32_t)((uint16_t)p[(size_t)l * 2] | (uint32_t)(uint16_t)p[(size_t)l * 2 + 1]
                                                               << 16));
}

static inline vint vdot_pairs(vint sum, vint a, vint b) {
    EACH_LANE(vint, sum[l] + (int16_t)a[l] * (int16_t)b[l] + (a[l] >> 16) * (b[l] >> 16));
}

static inline vint vmax_integer(vint a, vint b) {
    EACH_LANE(vint, a[l] > b[l] ? a[l] : b[l]);
}

static inline vint vmin_integer(vint a, vint b) {
    EACH_LANE(vint, a[l] < b[l] ? a[l] : b[l]);
}

static inline vint vmultiply_high(vint a, vint b) {
    EACH_LANE(vint, (int32_t)multiply_high(a[l], b[l]));
}

static inline vint vmultiply_shorts(vint sum, vint a, vint b) {
    return vdot_pairs(sum, a, b & 0xffff);
}

static inline vint vdot_byte_pairs(vint sum, vint a, vint b) {
    uint8_t left[4 * LANES];
    int8_t right[4 * LANES];
    int16_t sums[2 * LANES];
    memcpy(left, &a, sizeof a);
    memcpy(right, &b, sizeof b);
    memcpy(sums, &sum, sizeof sum);
    for (ptrdiff_t i = 0; i < (ptrdiff_t)2 * LANES; i++)
        sums[i] =
            (int16_t)(sums[i] + left[2 * i] * right[2 * i] + left[2 * i + 1] * right[2 * i + 1]);
    memcpy(&sum, sums, sizeof sum);
    return sum;
}

static inline vint vadd_pairs(vint x) {
    for (int l = 0; l < LANES; l++)
        x[l] = (int16_t)x[l] + (x[l] >> 16);
    return x;
}

static inline vint vdot_quads(vint sum, vint a, vint b) {
    for (int l = 0; l < LANES; l++)
        for (int shift = 0; shift < 32; shift += 8)
            sum[l] += (uint8_t)(a[l] >> shift) * (int8_t)(b[l] >> shift);
    return sum;
}

static inline vfloat vdot_bfloat16(vfloat sum, vint a, vint b) {
    for (int l = 0; l < LANES; l++)
        for (int shift = 0; shift < 32; shift += 16)
            sum[l] +=
                from_bfloat16((uint16_t)(a[l] >> shift)) * from_bfloat16((uint16_t)(b[l] >> shift));
    return sum;
}

static inline vint vwiden_shorts(vshort x, int is_signed) {
    EACH_LANE(vint, is_signed ? x[l] : (uint16_t)x[l]);
}

static inline vint vwiden_bytes(vbyte x, int is_signed) {
    EACH_LANE(vint, is_signed ? x[l] : (uint8_t)x[l]);
}

static inline vshort vnarrow_to_shorts(vint x) {
    return __builtin_convertvector(x, vshort);
}

static inline vbyte vnarrow_to_bytes(vint x) {
    return __builtin_convertvector(x, vbyte);
}

static inline vbyte vsaturate_to_bytes(vint x, int is_signed) {
    const int32_t lowest = is_signed ? INT8_MIN : 0, highest = lowest + UINT8_MAX;
    for (int l = 0; l < LANES; l++)
        x[l] = x[l] < lowest ? lowest : x[l] > highest ? highest : x[l];
    return __builtin_convertvector(x, vbyte);
}

static inline void vstore_fourth_bytes(void *p, vint x, int lanes) {
    for (ptrdiff_t l = 0; l < lanes; l++)
        ((uint8_t *)p)[4 * l] = (uint8_t)x[l];
}

static inline vint vinsert_bytes(vint quads, const void *p, int position, int is_wanted,
                                 int lanes) {
    for (ptrdiff_t l = 0; l < lanes && is_wanted; l++)
        ((uint8_t *)&quads)[4 * l + position] = ((const uint8_t *)p)[l];
    return quads;
}

static inline vint vfloor_line(vfloat a, vfloat b, vfloat c) {
    EACH_LANE(vint, (int32_t)floor((double)a[l] * b[l] + c[l]));
}

static inline vfloat vsplat_pair(const float *p, int count) {
    EACH_LANE(vfloat, l % 2 < count ? p[l % 2] : 0);
}

enum { POWER_STEPS = 16 };

static inline vfloat vsplit_power(vfloat x, float factor, vfloat *power) {
    vfloat powers = x;
    for (int l = 0; l < LANES; l++) {
        x[l] = (float)(rint((double)x[l] * factor * 16) / 16);
        powers[l] = (float)exp2((double)x[l]);
    }
    *power = powers;
    return x;
}

#include "kernels/vector/gnu.h"

#include "kernels/vector/generic.h"

#include "kernels/vector/integer.h"

INLINE vint vchoose(vint mask, vint if_clear, vint if_set) {
    return (if_clear & ~mask) | (if_set & mask);
}

INLINE vint vchoose_among(const void *table, vint index) {
    const vint items = vload_words(table);
    for (int l = 0; l < LANES; l++)
        index[l] = items[index[l] % LANES];
    return index;
}

#endif
