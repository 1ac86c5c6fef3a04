/* The vector layer for 32-bit Arm with NEON. gnu.h describes the functions.

   These vectors take a subnormal float as zero, whatever FPSCR says, which is why gcc leaves them
   out of its operators. They have no division or square root, so those use the scalar unit. */
#ifndef TEMPRA_KERNELS_VECTOR_ARMV7_H
#define TEMPRA_KERNELS_VECTOR_ARMV7_H

#include "kernels/vector/four.h"

#include "kernels/vector/arm32.h"

INLINE void vfree_registers(void) {
    __asm__ volatile("" ::
                         : "q0", "q1", "q2", "q3", "q4", "q5", "q6", "q7", "q8", "q9", "q10", "q11",
                           "q12", "q13", "q14", "q15");
}

INLINE vfloat vsplat(float x) {
    return (vfloat){x, x, x, x};
}

INLINE vfloat vadd(vfloat a, vfloat b) {
    vfloat y;
    __asm__("vadd.f32 %q0, %q1, %q2" : "=w"(y) : "w"(a), "w"(b));
    return y;
}

INLINE vfloat vsub(vfloat a, vfloat b) {
    vfloat y;
    __asm__("vsub.f32 %q0, %q1, %q2" : "=w"(y) : "w"(a), "w"(b));
    return y;
}

INLINE vfloat vmul(vfloat a, vfloat b) {
    vfloat y;
    __asm__("vmul.f32 %q0, %q1, %q2" : "=w"(y) : "w"(a), "w"(b));
    return y;
}

INLINE vint vequal(vfloat a, vfloat b) {
    vint y;
    __asm__("vceq.f32 %q0, %q1, %q2" : "=w"(y) : "w"(a), "w"(b));
    return y;
}

INLINE vint vless(vfloat a, vfloat b) {
    vint y;
    __asm__("vcgt.f32 %q0, %q1, %q2" : "=w"(y) : "w"(b), "w"(a));
    return y;
}

INLINE vint vat_most(vfloat a, vfloat b) {
    vint y;
    __asm__("vcge.f32 %q0, %q1, %q2" : "=w"(y) : "w"(b), "w"(a));
    return y;
}

INLINE vfloat vmax(vfloat a, vfloat b) {
    vfloat y;
    __asm__("vmax.f32 %q0, %q1, %q2" : "=w"(y) : "w"(a), "w"(b));
    return y;
}

INLINE vfloat vmin(vfloat a, vfloat b) {
    vfloat y;
    __asm__("vmin.f32 %q0, %q1, %q2" : "=w"(y) : "w"(a), "w"(b));
    return y;
}

/* The Cortex-A8 and A9 have no fused form. */
INLINE vfloat vfma(vfloat a, vfloat b, vfloat c) {
    __asm__("vmla.f32 %q0, %q1, %q2" : "+w"(c) : "w"(a), "w"(b));
    return c;
}

INLINE vfloat vat_least(vfloat x, vfloat bound) {
    return vmax(x, bound);
}

INLINE vfloat vno_more(vfloat x, vfloat bound) {
    return vmin(x, bound);
}

INLINE vint vmultiply_high(vint a, vint b) {
    vint low, high;
    __asm__("vmull.s32 %q0, %e2, %e3\n\tvmull.s32 %q1, %f2, %f3\n\t"
            "vrshrn.i64 %e0, %q0, #32\n\tvrshrn.i64 %f0, %q1, #32"
            : "=&w"(low), "=&w"(high)
            : "w"(a), "w"(b));
    return low;
}

INLINE vint vmultiply_shorts(vint sum, vint a, vint b) {
    __asm__("vmla.i32 %q0, %q1, %q2" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

/* The first of each pair, and then the seconds. */
INLINE vint varrange_pairs(vint x) {
    __asm__("vuzp.16 %e0, %f0" : "+w"(x));
    return x;
}

INLINE vint vload_pairs(const int8_t *p) {
    vint pairs;
    __asm__("vld1.8 {%e0}, [%1]\n\tvmovl.s8 %q0, %e0"
            : "=w"(pairs)
            : "r"(p), "m"(*(const int8_t(*)[2 * LANES]) p));
    return varrange_pairs(pairs);
}

INLINE vint vdot_pairs(vint sum, vint a, vint b) {
    __asm__("vmlal.s16 %q0, %e1, %e2\n\tvmlal.s16 %q0, %f1, %f2" : "+&w"(sum) : "w"(a), "w"(b));
    return sum;
}

INLINE vint vwiden_shorts(vshort x, int is_signed) {
    vint y;
    if (is_signed)
        __asm__("vmovl.s16 %q0, %P1" : "=w"(y) : "w"(x));
    else
        __asm__("vmovl.u16 %q0, %P1" : "=w"(y) : "w"(x));
    return y;
}

INLINE vint vwiden_bytes(vbyte x, int is_signed) {
    int32_t word;
    memcpy(&word, &x, sizeof word);
    vint y = (vint){0} + word;
    if (is_signed)
        __asm__("vmovl.s8 %q0, %e0\n\tvmovl.s16 %q0, %e0" : "+w"(y));
    else
        __asm__("vmovl.u8 %q0, %e0\n\tvmovl.u16 %q0, %e0" : "+w"(y));
    return y;
}

INLINE vshort vnarrow_to_shorts(vint x) {
    vshort y;
    __asm__("vmovn.i32 %P0, %q1" : "=w"(y) : "w"(x));
    return y;
}

INLINE vbyte vnarrow_to_bytes(vint x) {
    __asm__("vmovn.i32 %e0, %q0\n\tvmovn.i16 %e0, %q0" : "+w"(x));
    const int32_t word = x[0];
    vbyte y;
    memcpy(&y, &word, sizeof y);
    return y;
}

#include "kernels/vector/rounding.h"

#include "kernels/vector/powers.h"
#include "kernels/vector/scale.h"

#include "kernels/vector/gnu.h"

#include "kernels/vector/generic.h"

#include "kernels/vector/halves.h"

#include "kernels/vector/integer.h"

#endif
