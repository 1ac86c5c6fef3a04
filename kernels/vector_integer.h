/* Integers of up to 32 bits in vectors, each lane holding its value sign- or zero-extended. */
#ifndef TEMPRA_KERNELS_VECTOR_INTEGER_H
#define TEMPRA_KERNELS_VECTOR_INTEGER_H

#include <string.h>

typedef uint32_t vword __attribute__((vector_size(4 * LANES)));

typedef int16_t vshort __attribute__((vector_size(2 * LANES)));

typedef int8_t vbyte __attribute__((vector_size(LANES)));

INLINE vint vsplat_integer(int32_t x) {
    return (vint){0} + x;
}

INLINE vint vadd_integer(vint a, vint b) {
    return (vint)((vword)a + (vword)b);
}

INLINE vint vsub_integer(vint a, vint b) {
    return (vint)((vword)a - (vword)b);
}

INLINE vint vmul_integer(vint a, vint b) {
    return (vint)((vword)a * (vword)b);
}

INLINE vfloat vfrom_integer(vint x) {
    return __builtin_convertvector(x, vfloat);
}

INLINE vint vwrap(vint x, int bits, int is_signed) {
    const vword shifted = (vword)x << (32 - bits);
    return is_signed ? (vint)shifted >> (32 - bits) : x & (int32_t)(~0U >> (32 - bits));
}

/* Of `bytes` each. */
INLINE vint vload_integers(const void *p, int bytes, int is_signed, int lanes) {
    vint words = {0};
    vshort shorts = {0};
    vbyte narrow = {0};
    memcpy(bytes == 4   ? (void *)&words
           : bytes == 2 ? (void *)&shorts
                        : (void *)&narrow,
           p, (size_t)bytes * (size_t)lanes);
    if (bytes == 1)
        shorts = __builtin_convertvector(narrow, vshort);
    if (bytes <= 2)
        words = __builtin_convertvector(shorts, vint);
    return is_signed ? words : vwrap(words, 8 * bytes, 0);
}

INLINE void vstore_integers(void *p, vint words, int bytes, int lanes) {
    const vshort shorts = __builtin_convertvector(words, vshort);
    const vbyte narrow = __builtin_convertvector(shorts, vbyte);
    memcpy(p,
           bytes == 4   ? (const void *)&words
           : bytes == 2 ? (const void *)&shorts
                        : (const void *)&narrow,
           (size_t)bytes * (size_t)lanes);
}

#endif
