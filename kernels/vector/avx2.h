/* The vector layer for AVX2 with FMA and F16C. gnu.h describes the functions. */
#ifndef TEMPRA_KERNELS_VECTOR_AVX2_H
#define TEMPRA_KERNELS_VECTOR_AVX2_H

#include "kernels/common/compiler.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { LANES = 8 };

#include "kernels/vector/types.h"

#include "kernels/vector/operators.h"

#define ROUND_INSTRUCTION "vroundps"

INLINE vint vlanes(void) {
    return (vint){0, 1, 2, 3, 4, 5, 6, 7};
}

INLINE void vfree_registers(void) {
    __asm__ volatile("" ::
                         : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
                           "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
}

INLINE vfloat vfma(vfloat a, vfloat b, vfloat c) {
#ifdef __clang__
#pragma clang fp contract(fast)
    return a * b + c;
#else
    return __builtin_ia32_vfmaddps256(a, b, c);
#endif
}

/* In pieces, because a masked load cannot take data from a recent store, and a masked store is
   slow on AMD's cores. */
INLINE vfloat vload_some(const float *p, int lanes) {
    typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));
    const float *rest = p + (lanes & 4);
    const int count = lanes & 3;
    const Four last = {count > 0 ? rest[0] : 0, count > 1 ? rest[1] : 0, count > 2 ? rest[2] : 0,
                       0};
    const Four low = lanes & 4 ? *(const Four *)p : last, high = lanes & 4 ? last : (Four){0};
    return (vfloat){low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
}

INLINE void vstore_some(float *p, vfloat x, int lanes) {
    typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));
    Four rest = {x[0], x[1], x[2], x[3]};
    if (lanes & 4) {
        *(Four *)p = rest;
        rest = (Four){x[4], x[5], x[6], x[7]};
        p += 4;
    }
    UNROLL
    for (int l = 0; l < 3; l++)
        if (l < (lanes & 3))
            p[l] = rest[l];
}

INLINE void vstore_every(float *p, vfloat x, int step) {
    UNROLL
    for (ptrdiff_t l = 0; l < LANES; l++)
        p[l * step] = x[l];
}

INLINE vshort vnarrow_to_shorts(vint x) {
    vshort y;
    __asm__("vextracti128 $1, %1, %0\n\tvpackusdw %0, %x1, %0" : "=&x"(y) : "x"(x & 0xffff));
    return y;
}

INLINE vbyte vnarrow_to_bytes(vint x) {
    vshort packed;
    vbyte y;
    __asm__("vextracti128 $1, %1, %0\n\tvpackusdw %0, %x1, %0\n\tvpackuswb %0, %0, %0"
            : "=&x"(packed)
            : "x"(x & 0xff));
    memcpy(&y, &packed, sizeof y);
    return y;
}

INLINE vbyte vsaturate_to_bytes(vint x, int is_signed) {
    vshort packed;
    vbyte y;
    __asm__("vextracti128 $1, %1, %0\n\tvpackssdw %0, %x1, %0" : "=&x"(packed) : "x"(x));
    if (is_signed)
        __asm__("vpacksswb %0, %0, %0" : "+x"(packed));
    else
        __asm__("vpackuswb %0, %0, %0" : "+x"(packed));
    memcpy(&y, &packed, sizeof y);
    return y;
}

/* As in avx512.h. The shuffle gives zero for an index with its top bit set. */
INLINE vint vinsert_bytes(vint quads, const void *p, int position, int is_wanted, int lanes) {
    typedef int64_t Longs __attribute__((vector_size(32)));
    const vint place = (vint){0} + (int32_t)(is_wanted ? 0xffU << 8 * position : 0);
    int64_t bytes = 0;
    vint moved;
    memcpy(&bytes, p, (size_t)lanes);
    __asm__("vpshufb %2, %1, %0"
            : "=x"(moved)
            : "x"((Longs){0} + bytes), "x"(vlanes() * 0x01010101 | ~place));
    return (quads & ~place) | moved;
}

/* Without the prefix it would be AVX-512's instruction. */
INLINE vint vdot_quads(vint sum, vint a, vint b) {
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

#include "kernels/vector/powers.h"
#include "kernels/vector/scale.h"

#include "kernels/vector/x86.h"

#include "kernels/vector/derived.h"

#include "kernels/vector/gnu.h"

#include "kernels/vector/generic.h"

#include "kernels/vector/integer.h"

#endif
