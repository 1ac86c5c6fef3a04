/* The vector layer for AArch64. gnu.h describes the functions. */
#ifndef TEMPRA_KERNELS_VECTOR_NEON_H
#define TEMPRA_KERNELS_VECTOR_NEON_H

#include "kernels/vector/four.h"

#include "kernels/vector/operators.h"

/* An instruction whose last operand is one lane of x. */
#define BY_LANE(instruction, sum, b, x, lane)                             \
    if ((lane) == 0)                                                      \
        __asm__ volatile(instruction "[0]" : "+w"(sum) : "w"(b), "w"(x)); \
    else if ((lane) == 1)                                                 \
        __asm__ volatile(instruction "[1]" : "+w"(sum) : "w"(b), "w"(x)); \
    else if ((lane) == 2)                                                 \
        __asm__ volatile(instruction "[2]" : "+w"(sum) : "w"(b), "w"(x)); \
    else                                                                  \
        __asm__ volatile(instruction "[3]" : "+w"(sum) : "w"(b), "w"(x))

INLINE void vfree_registers(void) {
    __asm__ volatile("" ::
                         : "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11",
                           "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21",
                           "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31");
}

INLINE vfloat vfma(vfloat a, vfloat b, vfloat c) {
#ifdef __clang__
#pragma clang fp contract(fast)
    return a * b + c;
#else
    return __builtin_aarch64_fmav4sf(a, b, c);
#endif
}

INLINE vfloat vfma_lane(vfloat a, ptrdiff_t lane, vfloat b, vfloat c) {
    BY_LANE("fmla %0.4s, %1.4s, %2.s", c, b, a, lane);
    return c;
}

INLINE vfloat vmax(vfloat a, vfloat b) {
    vfloat y;
    __asm__("fmax %0.4s, %1.4s, %2.4s" : "=w"(y) : "w"(a), "w"(b));
    return y;
}

INLINE vfloat vmin(vfloat a, vfloat b) {
    vfloat y;
    __asm__("fmin %0.4s, %1.4s, %2.4s" : "=w"(y) : "w"(a), "w"(b));
    return y;
}

INLINE vfloat vat_least(vfloat x, vfloat bound) {
    return vmax(x, bound);
}

INLINE vfloat vno_more(vfloat x, vfloat bound) {
    return vmin(x, bound);
}

INLINE vfloat vsqrt(vfloat x) {
    __asm__("fsqrt %0.4s, %0.4s" : "+w"(x));
    return x;
}

INLINE vfloat vround(vfloat x) {
    __asm__("frintn %0.4s, %0.4s" : "+w"(x));
    return x;
}

INLINE vfloat vfloor(vfloat x) {
    __asm__("frintm %0.4s, %0.4s" : "+w"(x));
    return x;
}

INLINE vfloat vceil(vfloat x) {
    __asm__("frintp %0.4s, %0.4s" : "+w"(x));
    return x;
}

INLINE vint vmax_integer(vint a, vint b) {
    vint y;
    __asm__("smax %0.4s, %1.4s, %2.4s" : "=w"(y) : "w"(a), "w"(b));
    return y;
}

INLINE vint vmin_integer(vint a, vint b) {
    vint y;
    __asm__("smin %0.4s, %1.4s, %2.4s" : "=w"(y) : "w"(a), "w"(b));
    return y;
}

INLINE vint vmultiply_high(vint a, vint b) {
    vint low, high;
    __asm__("smull %0.2d, %2.2s, %3.2s\n\tsmull2 %1.2d, %2.4s, %3.4s\n\t"
            "rshrn %0.2s, %0.2d, #32\n\trshrn2 %0.4s, %1.2d, #32"
            : "=&w"(low), "=&w"(high)
            : "w"(a), "w"(b));
    return low;
}

INLINE vint vmultiply_shorts(vint sum, vint a, vint b) {
    return (vint)((vword)sum + (vword)a * (vword)b);
}

/* The first of each pair, and then the seconds. */
INLINE vint varrange_pairs(vint x) {
    const vint order = {0x05040100, 0x0d0c0908, 0x07060302, 0x0f0e0b0a};
    __asm__("tbl %0.16b, {%0.16b}, %1.16b" : "+w"(x) : "w"(order));
    return x;
}

INLINE vint vload_pairs(const int8_t *p) {
    typedef int8_t Bytes __attribute__((vector_size(8)));
    Bytes bytes;
    vint pairs;
    memcpy(&bytes, p, sizeof bytes);
    __asm__("sxtl %0.8h, %1.8b" : "=w"(pairs) : "w"(bytes));
    return varrange_pairs(pairs);
}

INLINE vint vdot_pairs(vint sum, vint a, vint b) {
    __asm__("smlal %0.4s, %1.4h, %2.4h" : "+w"(sum) : "w"(a), "w"(b));
    __asm__("smlal2 %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

/* As a float, the word is loaded straight into a lane, which takes none of the vector units' time.
 */
INLINE vint vdot_input_quads(vint sum, const void *p, vint b) {
    float word;
    memcpy(&word, p, sizeof word);
    __asm__("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum) : "w"(b), "w"(word));
    return sum;
}

INLINE vint vdot_lane_quads(vint sum, vfloat x, ptrdiff_t lane, vint b) {
    BY_LANE("sdot %0.4s, %1.16b, %2.4b", sum, b, x, lane);
    return sum;
}

INLINE vint vdot_code_quads(vint sum, vint a, const void *p) {
    return vdot_input_quads(sum, p, a);
}

/* With +i8mm. Each operand is two runs of eight bytes, and lane 2 * i + j gets the products of run
   i of a and run j of b. */
INLINE vint vdot_octets(vint sum, vint a, vint b) {
    __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

INLINE vint vload_octets(const void *first, const void *second) {
    typedef int64_t Longs __attribute__((vector_size(16)));
    int64_t low, high;
    memcpy(&low, first, sizeof low);
    memcpy(&high, second, sizeof high);
    return (vint)(Longs){low, high};
}

INLINE vfloat vdot_bfloat16(vfloat sum, vint a, vint b) {
    __asm__("bfdot %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

INLINE vint vwiden_shorts(vshort x, int is_signed) {
    return __builtin_convertvector(x, vint) & (is_signed ? -1 : 0xffff);
}

INLINE vint vwiden_bytes(vbyte x, int is_signed) {
    return vwiden_shorts(__builtin_convertvector(x, vshort), 1) & (is_signed ? -1 : 0xff);
}

INLINE vshort vnarrow_to_shorts(vint x) {
    return __builtin_convertvector(x, vshort);
}

INLINE vbyte vnarrow_to_bytes(vint x) {
    return __builtin_convertvector(vnarrow_to_shorts(x), vbyte);
}

INLINE vfloat vload_float16(const uint16_t *p) {
    vshort halves;
    vfloat x;
    memcpy(&halves, p, sizeof halves);
    __asm__("fcvtl %0.4s, %1.4h" : "=w"(x) : "w"(halves));
    return x;
}

INLINE void vstore_float16(uint16_t *p, vfloat x) {
    vshort halves;
    __asm__("fcvtn %0.4h, %1.4s" : "=w"(halves) : "w"(x));
    memcpy(p, &halves, sizeof halves);
}

#include "kernels/vector/powers.h"
#include "kernels/vector/scale.h"

#include "kernels/vector/gnu.h"

#include "kernels/vector/generic.h"

#include "kernels/vector/integer.h"

#endif
