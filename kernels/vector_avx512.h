/* The vector layer for AVX-512. vector_gnu.h describes the functions. */
#ifndef TEMPRA_KERNELS_VECTOR_AVX512_H
#define TEMPRA_KERNELS_VECTOR_AVX512_H

#include "compiler.h"

#include <stdint.h>

enum { LANES = 16 };

typedef float vfloat __attribute__((vector_size(64)));

typedef int32_t vint __attribute__((vector_size(64)));

#define ROUND_INSTRUCTION "vrndscaleps"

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

#include "vector_x86.h"

#include "vector_gnu.h"

#include "vector_integer.h"

#endif
