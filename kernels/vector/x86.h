/* What AVX2 and AVX-512 spell alike. The width of the operands picks the registers. */
#ifndef TEMPRA_KERNELS_VECTOR_X86_H
#define TEMPRA_KERNELS_VECTOR_X86_H

#include <string.h>

/* When either operand is NaN, these instructions return the one that is written first here. */
INLINE vfloat vat_least(vfloat x, vfloat bound) {
    vfloat y;
    __asm__("vmaxps %1, %2, %0" : "=v"(y) : "v"(x), "v"(bound));
    return y;
}

INLINE vfloat vno_more(vfloat x, vfloat bound) {
    vfloat y;
    __asm__("vminps %1, %2, %0" : "=v"(y) : "v"(x), "v"(bound));
    return y;
}

INLINE vfloat vsqrt(vfloat x) {
    __asm__("vsqrtps %0, %0" : "+v"(x));
    return x;
}

/* AVX2's form cannot name the upper registers, which -march=native may have made available. */
INLINE vfloat vround(vfloat x) {
    __asm__(ROUND_INSTRUCTION " $8, %0, %0" : "+x"(x));
    return x;
}

INLINE vfloat vfloor(vfloat x) {
    __asm__(ROUND_INSTRUCTION " $9, %0, %0" : "+x"(x));
    return x;
}

INLINE vfloat vceil(vfloat x) {
    __asm__(ROUND_INSTRUCTION " $10, %0, %0" : "+x"(x));
    return x;
}

INLINE vint vmax_integer(vint a, vint b) {
    vint y;
    __asm__("vpmaxsd %2, %1, %0" : "=v"(y) : "v"(a), "v"(b));
    return y;
}

INLINE vint vmin_integer(vint a, vint b) {
    vint y;
    __asm__("vpminsd %2, %1, %0" : "=v"(y) : "v"(a), "v"(b));
    return y;
}

/* The instruction multiplies only the even lanes. */
INLINE vint vmultiply_high(vint a, vint b) {
    typedef uint64_t Longs __attribute__((vector_size(4 * LANES)));
    Longs even, odd;
    __asm__("vpmuldq %2, %1, %0" : "=v"(even) : "v"(a), "v"(b));
    __asm__("vpmuldq %2, %1, %0" : "=v"(odd) : "v"((Longs)a >> 32), "v"((Longs)b >> 32));
    return (vint)vpick_from_two((vfloat)(even + 0x80000000U), (vfloat)(odd + 0x80000000U),
                                (vlanes() | 1) + (vlanes() & 1) * (int32_t)LANES);
}

/* Clamps to the range of a byte, and stores. */
INLINE void vstore_saturated(void *p, vint x, int is_signed, int lanes) {
    const vbyte narrow = vsaturate_to_bytes(x, is_signed);
    memcpy(p, &narrow, (size_t)lanes);
}

/* The two floats at p in every two lanes; or with `count` 1, one float and zero. */
INLINE vfloat vsplat_pair(const float *p, int count) {
    typedef int64_t Longs __attribute__((vector_size(4 * LANES)));
    vfloat x;
    if (count == 1) {
        __asm__("vbroadcastss %1, %0" : "=v"(x) : "m"(*p));
        return (vfloat)((Longs)x & 0xffffffff);
    }
    __asm__("vbroadcastsd %1, %0" : "=v"(x) : "m"(*(const float(*)[2])p));
    return x;
}

/* The sums of neighbouring lanes: those of a, and then those of b. */
INLINE vfloat vadd_float_neighbours(vfloat a, vfloat b) {
    return vpick_from_two(a, b, vlanes() * 2) + vpick_from_two(a, b, vlanes() * 2 + 1);
}

INLINE vint varrange_pairs(vint x) {
    return x;
}

INLINE vint vload_pairs(const int8_t *p) {
    vint pairs;
    __asm__("vpmovsxbw %1, %0" : "=v"(pairs) : "m"(*(const int8_t(*)[2 * LANES]) p));
    return pairs;
}

INLINE vint vdot_pairs(vint sum, vint a, vint b) {
    vint products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+v"(sum), "=&v"(products)
            : "v"(a), "v"(b));
    return sum;
}

INLINE vint vdot_input_quads(vint sum, const void *p, vint b) {
    int32_t word;
    memcpy(&word, p, sizeof word);
    return vdot_quads(sum, (vint){0} + word, b);
}

INLINE vint vdot_code_quads(vint sum, vint a, const void *p) {
    int32_t word;
    memcpy(&word, p, sizeof word);
    return vdot_quads(sum, a, (vint){0} + word);
}

/* Adds to each int16 the products of two unsigned bytes of a and two signed bytes of b. */
INLINE vint vdot_byte_pairs(vint sum, vint a, vint b) {
    vint products;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
            : "+v"(sum), "=&v"(products)
            : "v"(a), "v"(b));
    return sum;
}

/* The sum of the two int16 in each lane. */
INLINE vint vadd_pairs(vint x) {
    __asm__("vpmaddwd %1, %0, %0" : "+v"(x) : "v"((vint){0} + 0x00010001));
    return x;
}

INLINE vint vwiden_shorts(vshort x, int is_signed) {
    vint y;
    if (is_signed)
        __asm__("vpmovsxwd %1, %0" : "=v"(y) : "v"(x));
    else
        __asm__("vpmovzxwd %1, %0" : "=v"(y) : "v"(x));
    return y;
}

INLINE vint vwiden_bytes(vbyte x, int is_signed) {
    typedef int64_t Low __attribute__((vector_size(16)));
    int64_t parts[2] = {0, 0};
    memcpy(parts, &x, sizeof x);
    Low low = {parts[0], 0};
    if (sizeof x == sizeof low)
        memcpy(&low, &x, sizeof x);
    vint y;
    if (is_signed)
        __asm__("vpmovsxbd %1, %0" : "=v"(y) : "v"(low));
    else
        __asm__("vpmovzxbd %1, %0" : "=v"(y) : "v"(low));
    return y;
}

INLINE vfloat vload_float16(const uint16_t *p) {
    vshort halves;
    vfloat x;
    memcpy(&halves, p, sizeof halves);
    __asm__("vcvtph2ps %1, %0" : "=v"(x) : "v"(halves));
    return x;
}

INLINE void vstore_float16(uint16_t *p, vfloat x) {
    vshort halves;
    __asm__("vcvtps2ph $0, %1, %0" : "=v"(halves) : "v"(x));
    memcpy(p, &halves, sizeof halves);
}

#endif
