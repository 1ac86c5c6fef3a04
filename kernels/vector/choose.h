/* Choosing among integers, for the layers that do it in one instruction: AVX2 and AVX-512. Kernels
   ask for these functions with `#ifdef HAS_VCHOOSE`. */
#ifndef TEMPRA_KERNELS_VECTOR_CHOOSE_H
#define TEMPRA_KERNELS_VECTOR_CHOOSE_H

#include "kernels/vector/vector.h"

#define HAS_VCHOOSE 1

INLINE vint vabove_integer(vint a, vint b) {
    return a > b;
}

/* Left to itself, gcc has the instruction overwrite the mask, which it then copies each time. */
INLINE vint vchoose(vint mask, vint if_clear, vint if_set) {
    if (LANES == 16)
        __asm__("vpternlogd $0xb8, %2, %1, %0" : "+v"(if_clear) : "v"(mask), "v"(if_set));
    else
        __asm__("vblendvps %1, %2, %0, %0" : "+x"(if_clear) : "x"(mask), "x"(if_set));
    return if_clear;
}

/* Lane l is table[index[l] % LANES]. */
INLINE vint vchoose_among(const void *table, vint index) {
    vint items;
    __asm__("vpermd %2, %1, %0" : "=v"(items) : "v"(index), "v"(vload_words(table)));
    return items;
}

#endif
