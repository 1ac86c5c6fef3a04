/* The vector layer for AVX-512. gnu.h describes the functions. */
#ifndef TEMPRA_KERNELS_VECTOR_AVX512_H
#define TEMPRA_KERNELS_VECTOR_AVX512_H

#include "kernels/common/compiler.h"

#include <stddef.h>
#include <stdint.h>

enum { LANES = 16 };

#include "kernels/vector/types.h"

#include "kernels/vector/operators.h"

#define ROUND_INSTRUCTION "vrndscaleps"

INLINE vint vlanes(void) {
    return (vint){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
}

INLINE void vfree_registers(void) {
    __asm__ volatile("" ::
                         : "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8",
                           "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "xmm16",
                           "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24",
                           "xmm25", "xmm26", "xmm27", "xmm28", "xmm29", "xmm30", "xmm31");
}

INLINE vfloat vfma(vfloat a, vfloat b, vfloat c) {
#ifdef __clang__
#pragma clang fp contract(fast)
    return a * b + c;
#else
    return __builtin_ia32_vfmaddps512_mask(a, b, c, (uint16_t)-1, 4);
#endif
}

INLINE vfloat vload_some(const float *p, int lanes) {
    return __builtin_ia32_loadups512_mask(p, (vfloat){0}, (uint16_t)((1U << lanes) - 1));
}

INLINE void vstore_some(float *p, vfloat x, int lanes) {
    __builtin_ia32_storeups512_mask(p, x, (uint16_t)((1U << lanes) - 1));
}

INLINE vshort vnarrow_to_shorts(vint x) {
    vshort y;
    __asm__("vpmovdw %1, %0" : "=v"(y) : "v"(x));
    return y;
}

INLINE vbyte vnarrow_to_bytes(vint x) {
    vbyte y;
    __asm__("vpmovdb %1, %0" : "=v"(y) : "v"(x));
    return y;
}

INLINE vint vdot_quads(vint sum, vint a, vint b) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

/* Around assembly, gcc spills these sums. */
INLINE vfloat vdot_bfloat16(vfloat sum, vint a, vint b) {
#if defined(__clang__) || !defined(__AVX512BF16__)
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else
#if __GNUC__ >= 13
    typedef __bf16 Halves __attribute__((vector_size(64)));
#else
    typedef short Halves __attribute__((vector_size(64)));
#endif
    return __builtin_ia32_dpbf16ps_v16sf(sum, (Halves)a, (Halves)b);
#endif
}

INLINE void vstore_every(float *p, vfloat x, int step) {
    UNROLL
    for (int first = 0; first < step * LANES; first += LANES) {
        const vint at = vlanes() + first;
        unsigned mask = 0;
        UNROLL
        for (int l = 0; l < LANES; l++)
            mask |= (unsigned)((first + l) % step == 0) << l;
        __builtin_ia32_storeups512_mask(p + first, vpick(x, at / step), (uint16_t)mask);
    }
}

INLINE vfloat vscale(vfloat x, vfloat n) {
    __asm__("vscalefps %1, %0, %0" : "+v"(x) : "v"(n));
    return x;
}

enum { POWER_STEPS = 16 };

/* Adding 1.5 * 2^19 rounds to sixteenths, and leaves their number in the low bits. That picks
   2^(i / 16), and vscale() goes by the whole part alone. */
INLINE vfloat vsplit_power(vfloat x, float factor, vfloat *power) {
    const vfloat table = {0x1.000000p+0F, 0x1.0b5586p+0F, 0x1.172b84p+0F, 0x1.2387a6p+0F,
                          0x1.306fe0p+0F, 0x1.3dea64p+0F, 0x1.4bfdaep+0F, 0x1.5ab07ep+0F,
                          0x1.6a09e6p+0F, 0x1.7a1148p+0F, 0x1.8ace54p+0F, 0x1.9c4918p+0F,
                          0x1.ae89fap+0F, 0x1.c199bep+0F, 0x1.d5818ep+0F, 0x1.ea4afap+0F};
    const vfloat offset = vsplat(0x1.8p19F), sum = vfma(x, vsplat(factor), offset);
    const vfloat n = vsub(sum, offset);
    vfloat fraction;
    __asm__("vpermps %2, %1, %0" : "=v"(fraction) : "v"(sum), "v"(table));
    *power = vscale(fraction, n);
    return n;
}

/* The floor of a * b + c, without any rounding before it, for a result that an int32 holds. */
INLINE vint vfloor_line(vfloat a, vfloat b, vfloat c) {
    vint y;
    __asm__("vfmadd231ps %{rd-sae%}, %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    __asm__("vcvtps2dq %{rd-sae%}, %1, %0" : "=v"(y) : "v"(c));
    return y;
}

INLINE vbyte vsaturate_to_bytes(vint x, int is_signed) {
    vbyte y;
    if (is_signed)
        __asm__("vpmovsdb %1, %0" : "=v"(y) : "v"(x));
    else
        __asm__("vpmaxsd %2, %1, %g0\n\tvpmovusdb %g0, %0" : "=v"(y) : "v"(x), "v"((vint){0}));
    return y;
}

/* The low byte of each of the first lanes, to every fourth byte. */
INLINE void vstore_fourth_bytes(void *p, vint x, int lanes) {
    typedef char Bytes __attribute__((vector_size(64)));
    __builtin_ia32_storedquqi512_mask(p, (Bytes)x, 0x1111111111111111U >> 4 * (LANES - lanes));
}

/* Replaces byte `position` of each lane with one of the `lanes` bytes at p, if `is_wanted`. */
INLINE vint vinsert_bytes(vint quads, const void *p, int position, int is_wanted, int lanes) {
    typedef char Bytes __attribute__((vector_size(64)));
    typedef char Sixteen __attribute__((vector_size(16)));
    const Bytes order = (Bytes)(vlanes() * 0x01010101);
    const uint64_t mask = is_wanted ? (uint64_t)0x1111111111111111U << position : 0;
    Bytes copies;
    if (lanes == LANES)
        __asm__("vbroadcasti32x4 %1, %0" : "=v"(copies) : "m"(*(const char(*)[LANES])p));
    else
        __asm__("vshufi32x4 $0, %g1, %g1, %0"
                : "=v"(copies)
                : "v"(__builtin_ia32_loaddquqi128_mask(p, (Sixteen){0},
                                                       (uint16_t)((1U << lanes) - 1))));
    __asm__("vpshufb %2, %1, %0%{%3%}" : "+v"(quads) : "v"(copies), "v"(order), "Yk"(mask));
    return quads;
}

#include "kernels/vector/x86.h"

#include "kernels/vector/derived.h"

#include "kernels/vector/gnu.h"

#include "kernels/vector/generic.h"

#include "kernels/vector/integer.h"

#endif
