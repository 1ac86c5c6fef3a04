/* The vector layer for SSE2. gnu.h describes the functions. */
#ifndef TEMPRA_KERNELS_VECTOR_SSE2_H
#define TEMPRA_KERNELS_VECTOR_SSE2_H

#include "kernels/vector/four.h"

#include "kernels/vector/operators.h"

INLINE void vfree_registers(void) {
    __asm__ volatile("" ::
                         : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
                           "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
}

INLINE vfloat vfma(vfloat a, vfloat b, vfloat c) {
    return a * b + c;
}

/* When either operand is NaN, these instructions return the second. */
INLINE vfloat vat_least(vfloat x, vfloat bound) {
    return __builtin_ia32_maxps(bound, x);
}

INLINE vfloat vno_more(vfloat x, vfloat bound) {
    return __builtin_ia32_minps(bound, x);
}

INLINE vfloat vsqrt(vfloat x) {
    __asm__("sqrtps %0, %0" : "+x"(x));
    return x;
}

INLINE vint vmax_integer(vint a, vint b) {
    return a ^ ((a ^ b) & (b > a));
}

INLINE vint vmin_integer(vint a, vint b) {
    return a ^ ((a ^ b) & (a > b));
}

/* The instruction multiplies only the even lanes, and takes them as unsigned. */
INLINE vint vmultiply_high(vint a, vint b) {
    typedef uint64_t Longs __attribute__((vector_size(16)));
    const Longs even = (Longs)__builtin_ia32_pmuludq128(a, b),
                odd = (Longs)__builtin_ia32_pmuludq128((vint)((Longs)a >> 32),
                                                       (vint)((Longs)b >> 32));
    const vword high = (vword)((even + 0x80000000U) >> 32 | (odd + 0x80000000U) >> 32 << 32);
    return (vint)(high - (vword)(a >> 31 & b) - (vword)(b >> 31 & a));
}

INLINE vint varrange_pairs(vint x) {
    return x;
}

INLINE vint vload_pairs(const int8_t *p) {
    vint pairs = vload_low(p, 8);
    __asm__("punpcklbw %0, %0\n\tpsraw $8, %0" : "+x"(pairs));
    return pairs;
}

INLINE vint vdot_pairs(vint sum, vint a, vint b) {
    __asm__("pmaddwd %2, %1\n\tpaddd %1, %0" : "+x"(sum), "+x"(a) : "x"(b));
    return sum;
}

INLINE vint vwiden_shorts(vshort x, int is_signed) {
    vint y = vload_low(&x, sizeof x);
    __asm__("punpcklwd %0, %0" : "+x"(y));
    return is_signed ? y >> 16 : (vint)((vword)y >> 16);
}

INLINE vint vwiden_bytes(vbyte x, int is_signed) {
    vint y = vload_low(&x, sizeof x);
    __asm__("punpcklbw %0, %0\n\tpunpcklwd %0, %0" : "+x"(y));
    return is_signed ? y >> 24 : (vint)((vword)y >> 24);
}

INLINE vshort vnarrow_to_shorts(vint x) {
    x = (vint)((vword)x << 16) >> 16;
    __asm__("packssdw %0, %0" : "+x"(x));
    return vlow_shorts(x);
}

INLINE vbyte vnarrow_to_bytes(vint x) {
    x &= 0xff;
    __asm__("packssdw %0, %0\n\tpackuswb %0, %0" : "+x"(x));
    return vlow_bytes(x);
}

#include "kernels/vector/rounding.h"

#include "kernels/vector/derived.h"

#include "kernels/vector/powers.h"
#include "kernels/vector/scale.h"

#include "kernels/vector/gnu.h"

#include "kernels/vector/generic.h"

#include "kernels/vector/halves.h"

#include "kernels/vector/integer.h"

#endif
