/* Whether an x86-64 processor, and the system running on it, support a target's instructions. */
#ifndef TEMPRA_KERNELS_CPU_H
#define TEMPRA_KERNELS_CPU_H

#include <stdint.h>

typedef struct {
    uint32_t a, b, c, d;
} CpuLeaf;

static inline CpuLeaf cpu_leaf(uint32_t leaf, uint32_t subleaf) {
    CpuLeaf r;
    __asm__("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "a"(leaf), "c"(subleaf));
    return r;
}

static inline int has_bits(uint32_t value, uint32_t bits) {
    return (value & bits) == bits;
}

/* The register files that the system saves. Ask only if cpuid reports OSXSAVE. */
static inline uint32_t saved_state(void) {
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

/* FMA, OSXSAVE, AVX and F16C; the XMM and YMM state; AVX2. */
static inline int cpu_has_avx2(void) {
    return cpu_leaf(0, 0).a >= 7 &&
           has_bits(cpu_leaf(1, 0).c, 1U << 12 | 1U << 27 | 1U << 28 | 1U << 29) &&
           has_bits(saved_state(), 0x6) && has_bits(cpu_leaf(7, 0).b, 1U << 5);
}

/* The mask and ZMM state; AVX-512 F, DQ, BW and VL. */
static inline int cpu_has_avx512(void) {
    return cpu_has_avx2() && has_bits(saved_state(), 0xe0) &&
           has_bits(cpu_leaf(7, 0).b, 1U << 16 | 1U << 17 | 1U << 30 | 1U << 31);
}

#endif
