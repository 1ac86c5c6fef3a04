/* The vector layer for Helium, the vectors of Armv8.1-M. gnu.h describes the functions, and this
   also replaces those of operators.h and generic.h, which gcc would take a lane at a time.

   Helium takes a subnormal float as zero, whatever FPSCR says. It has no division or square root,
   so those use the scalar unit. A load must be aligned to the size of its elements. */
#ifndef TEMPRA_KERNELS_VECTOR_HELIUM_H
#define TEMPRA_KERNELS_VECTOR_HELIUM_H

#include "kernels/common/compiler.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { LANES = 4 };

#include "kernels/vector/types.h"

#include "kernels/vector/arithmetic.h"

#include "kernels/vector/arm32.h"

/* Assembly that sets the predicate register, and what it therefore spoils. clang has no name for
   that register, so there it is put back. */
#ifdef __clang__
#define PREDICATED(code) "vmrs r12, p0\n\t" code "\n\tvmsr p0, r12"
#define PREDICATE "r12"
#else
#define PREDICATED(code) code
#define PREDICATE "p0"
#endif

/* Tells the compiler which bytes an instruction may touch. */
#define BYTES_AT(p, count) (*(char(*)[count])(p))

/* Loads the first lanes of x from elements of `bytes` each, and clears the rest. */
#define LOAD_LANES(instruction, type, x, p, bytes, lanes)                               \
    if (__builtin_constant_p(lanes) && (lanes) == LANES)                                \
        __asm__(#instruction type " %q0, [%1]"                                          \
                : "=w"(x)                                                               \
                : "l"(p), "m"(BYTES_AT(p, (bytes)*LANES)));                             \
    else                                                                                \
        __asm__(PREDICATED("vctp.32 %2\n\tvpst\n\t" #instruction "t" type " %q0, [%1]") \
                : "=w"(x)                                                               \
                : "l"(p), "r"(lanes), "m"(BYTES_AT(p, (bytes)*LANES))                   \
                : PREDICATE)

#define STORE_LANES(instruction, x, p, bytes, lanes)                                               \
    if (__builtin_constant_p(lanes) && (lanes) == LANES)                                           \
        __asm__(#instruction ".32 %q1, [%2]" : "=m"(BYTES_AT(p, (bytes)*LANES)) : "w"(x), "l"(p)); \
    else                                                                                           \
        __asm__(PREDICATED("vctp.32 %3\n\tvpst\n\t" #instruction "t.32 %q1, [%2]")                 \
                : "+m"(BYTES_AT(p, (bytes)*LANES))                                                 \
                : "w"(x), "l"(p), "r"(lanes)                                                       \
                : PREDICATE)

#define COMPARE(condition, mask, a, b)                                            \
    __asm__(PREDICATED("vcmp.f32 " condition ", %q1, %q2\n\tvpsel %q0, %q3, %q4") \
            : "=w"(mask)                                                          \
            : "w"(a), "w"(b), "w"((vint){0} - 1), "w"((vint){0})                  \
            : PREDICATE)

/* Where the condition holds between a and b, x becomes y. "lt" and "le" would hold for NaN. */
#define REPLACE_WHERE(a, condition, b, x, y)                                \
    __asm__(PREDICATED("vpt.f32 " condition ", %q1, %q2\n\tvmovt %q0, %q3") \
            : "+w"(x)                                                       \
            : "w"(a), "w"(b), "w"(y)                                        \
            : PREDICATE)

INLINE vint vlanes(void) {
    return (vint){0, 1, 2, 3};
}

INLINE void vfree_registers(void) {
    __asm__ volatile("" ::: "q0", "q1", "q2", "q3", "q4", "q5", "q6", "q7");
}

INLINE vfloat vfma(vfloat a, vfloat b, vfloat c) {
    __asm__("vfma.f32 %q0, %q1, %q2" : "+w"(c) : "w"(a), "w"(b));
    return c;
}

INLINE vfloat vfma_splat(float a, vfloat b, vfloat c) {
    __asm__("vfma.f32 %q0, %q2, %1" : "+w"(c) : "r"(a), "w"(b));
    return c;
}

INLINE vint vload_integers(const void *p, int bytes, int is_signed, int lanes) {
    vint x;
    if (bytes == 4) {
        LOAD_LANES(vldrw, ".u32", x, p, 4, lanes);
    } else if (bytes == 2 && is_signed) {
        LOAD_LANES(vldrh, ".s32", x, p, 2, lanes);
    } else if (bytes == 2) {
        LOAD_LANES(vldrh, ".u32", x, p, 2, lanes);
    } else if (is_signed) {
        LOAD_LANES(vldrb, ".s32", x, p, 1, lanes);
    } else {
        LOAD_LANES(vldrb, ".u32", x, p, 1, lanes);
    }
    return x;
}

INLINE void vstore_integers(void *p, vint words, int bytes, int lanes) {
    if (bytes == 4) {
        STORE_LANES(vstrw, words, p, 4, lanes);
    } else if (bytes == 2) {
        STORE_LANES(vstrh, words, p, 2, lanes);
    } else {
        STORE_LANES(vstrb, words, p, 1, lanes);
    }
}

INLINE vint vload_words(const void *p) {
    typedef uint8_t Bytes __attribute__((vector_size(16), aligned(1), may_alias));
    vint words;
    __asm__("vldrb.u8 %q0, [%1]" : "=w"(words) : "r"(p), "m"(*(const Bytes *)p));
    return words;
}

INLINE vfloat vload_some(const float *p, int lanes) {
    return (vfloat)vload_integers(p, 4, 0, lanes);
}

INLINE void vstore_some(float *p, vfloat x, int lanes) {
    vstore_integers(p, (vint)x, 4, lanes);
}

INLINE void vstore_every(float *p, vfloat x, int step) {
    UNROLL
    for (ptrdiff_t l = 0; l < LANES; l++)
        p[l * step] = x[l];
}

INLINE vfloat vlook_up(const float *table, vint index) {
    vfloat items;
    __asm__("vldrw.u32 %q0, [%1, %q2, uxtw #2]"
            : "=&w"(items)
            : "r"(table), "w"(index), "m"(*(const float(*)[16])table));
    return items;
}

INLINE vint vequal(vfloat a, vfloat b) {
    vint mask;
    COMPARE("eq", mask, a, b);
    return mask;
}

INLINE vint vless(vfloat a, vfloat b) {
    vint mask;
    COMPARE("gt", mask, b, a);
    return mask;
}

INLINE vint vat_most(vfloat a, vfloat b) {
    vint mask;
    COMPARE("ge", mask, b, a);
    return mask;
}

INLINE vfloat vselect(vint mask, vfloat a, vfloat b) {
    __asm__(PREDICATED("vpt.i32 ne, %q1, zr\n\tvmovt %q0, %q2")
            : "+w"(b)
            : "w"(mask), "w"(a)
            : PREDICATE);
    return b;
}

INLINE vint vfirst(int lanes) {
    return (vlanes() - lanes) >> 31;
}

INLINE vfloat vat_least(vfloat x, vfloat bound) {
    REPLACE_WHERE(bound, "gt", x, x, bound);
    return x;
}

INLINE vfloat vno_more(vfloat x, vfloat bound) {
    REPLACE_WHERE(x, "gt", bound, x, bound);
    return x;
}

INLINE vfloat vmax(vfloat a, vfloat b) {
    a = vat_least(a, b);
    REPLACE_WHERE(b, "ne", b, a, b);
    return a;
}

INLINE vfloat vmin(vfloat a, vfloat b) {
    a = vno_more(a, b);
    REPLACE_WHERE(b, "ne", b, a, b);
    return a;
}

INLINE vfloat vround(vfloat x) {
    __asm__("vrintn.f32 %q0, %q0" : "+w"(x));
    return x;
}

INLINE vfloat vfloor(vfloat x) {
    __asm__("vrintm.f32 %q0, %q0" : "+w"(x));
    return x;
}

INLINE vfloat vceil(vfloat x) {
    __asm__("vrintp.f32 %q0, %q0" : "+w"(x));
    return x;
}

INLINE vint vmultiply_high(vint a, vint b) {
    vint y;
    __asm__("vrmulh.s32 %q0, %q1, %q2" : "=w"(y) : "w"(a), "w"(b));
    return y;
}

INLINE vint vmultiply_shorts(vint sum, vint a, vint b) {
    vint products;
    __asm__ volatile("vmul.i32 %q1, %q2, %q3\n\tvadd.i32 %q0, %q0, %q1"
                     : "+w"(sum), "=&w"(products)
                     : "w"(a), "w"(b));
    return sum;
}

/* These four are for kernels/cpu/byte_helium.h, and take a vector as 16 bytes. */
INLINE vint vload_bytes(const void *p, int count) {
    vint x;
    if (count == 16)
        return vload_words(p);
    __asm__(PREDICATED("vctp.8 %2\n\tvpst\n\tvldrbt.u8 %q0, [%1]")
            : "=w"(x)
            : "r"(p), "r"(count), "m"(BYTES_AT(p, 16))
            : PREDICATE);
    return x;
}

INLINE void vstore_bytes(void *p, vint x) {
    __asm__("vstrb.8 %q1, [%2]" : "=m"(BYTES_AT(p, 16)) : "w"(x), "r"(p));
}

/* Loads, and moves on. */
INLINE vint vtake_bytes(const int8_t **p) {
    vint x;
    __asm__ volatile("vldrb.u8 %q0, [%1], #16" : "=w"(x), "+r"(*p) : : "memory");
    return x;
}

/* Adds all the products of signed bytes. A sum that `starts` is zero. It needs an even register. */
INLINE int32_t vdot_across(int32_t sum, vint a, vint b, int starts) {
    if (starts)
        __asm__ volatile("vmladav.s8 %0, %q1, %q2" : "=Te"(sum) : "w"(a), "w"(b));
    else
        __asm__ volatile("vmladava.s8 %0, %q1, %q2" : "+Te"(sum) : "w"(a), "w"(b));
    return sum;
}

INLINE vint varrange_pairs(vint x) {
    return x;
}

INLINE vint vload_pairs(const int8_t *p) {
    vint pairs;
    __asm__("vldrb.s16 %q0, [%1]" : "=w"(pairs) : "l"(p), "m"(BYTES_AT(p, 2 * LANES)));
    return pairs;
}

INLINE vint vdot_pairs(vint sum, vint a, vint b) {
    vint products;
    __asm__("vmullb.s16 %q1, %q2, %q3\n\tvadd.i32 %q0, %q0, %q1\n\t"
            "vmullt.s16 %q1, %q2, %q3\n\tvadd.i32 %q0, %q0, %q1"
            : "+&w"(sum), "=&w"(products)
            : "w"(a), "w"(b));
    return sum;
}

/* binutils 2.40 encodes these two conversions wrongly for any register but q0. */
INLINE vfloat vload_float16(const uint16_t *p) {
    register vfloat x __asm__("q0") = (vfloat)vload_integers(p, 2, 0, LANES);
    __asm__("vcvtb.f32.f16 %q0, %q0" : "+w"(x));
    return x;
}

INLINE void vstore_float16(uint16_t *p, vfloat x) {
    register vfloat halves __asm__("q0") = x;
    __asm__("vcvtb.f16.f32 %q0, %q0" : "+w"(halves));
    vstore_integers(p, (vint)halves, 2, LANES);
}

#include "kernels/vector/powers.h"
#include "kernels/vector/scale.h"

#include "kernels/vector/gnu.h"

#include "kernels/vector/integer.h"

#endif
