/* More of what GNU C expresses for any instruction set, but gcc compiles badly for some. A layer
   includes this after gnu.h, or defines the same functions itself. */
#ifndef TEMPRA_KERNELS_VECTOR_GENERIC_H
#define TEMPRA_KERNELS_VECTOR_GENERIC_H

#include <string.h>

INLINE vfloat vfma_splat(float a, vfloat b, vfloat c) {
    return vfma(vsplat(a), b, c);
}

INLINE vfloat vselect(vint mask, vfloat a, vfloat b) {
    return (vfloat)(((vint)a & mask) | ((vint)b & ~mask));
}

/* True in the first `lanes` lanes. */
INLINE vint vfirst(int lanes) {
    return vlanes() < lanes;
}

/* The items of a table of 16 floats. */
INLINE vfloat vlook_up(const float *table, vint index) {
    vfloat items = vpick(vload(table), index);
    UNROLL
    for (int first = LANES; first < 16; first += LANES)
        items = vselect(index >= first, vpick(vload(table + first), index), items);
    return items;
}

INLINE vint vload_words(const void *p) {
    typedef vint Unaligned __attribute__((aligned(1), may_alias));
    return *(const Unaligned *)p;
}

/* Of `bytes` each. */
INLINE vint vload_integers(const void *p, int bytes, int is_signed, int lanes) {
    vint words = {0};
    vshort shorts = {0};
    vbyte narrow = {0};
    /* A copy through the stack would wait for its own store. Sixteen lanes have masked loads. */
    if (LANES == 16 && bytes == 4 && lanes < LANES)
        return (vint)vload_some((const float *)p, lanes);
    memcpy(bytes == 4   ? (void *)&words
           : bytes == 2 ? (void *)&shorts
                        : (void *)&narrow,
           p, (size_t)bytes * (size_t)lanes);
    return bytes == 4   ? words
           : bytes == 2 ? vwiden_shorts(shorts, is_signed)
                        : vwiden_bytes(narrow, is_signed);
}

INLINE void vstore_integers(void *p, vint words, int bytes, int lanes) {
    const vshort shorts = vnarrow_to_shorts(words);
    const vbyte narrow = vnarrow_to_bytes(words);
    memcpy(p,
           bytes == 4   ? (const void *)&words
           : bytes == 2 ? (const void *)&shorts
                        : (const void *)&narrow,
           (size_t)bytes * (size_t)lanes);
}

#endif
