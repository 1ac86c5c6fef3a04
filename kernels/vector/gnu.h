/* The part of the vector layer that GNU C's vector types express for any instruction set. The
   header of one, which includes this, adds:

     LANES, and types.h             a mask is a vint with all bits set where it is true
     operators.h                    or the same functions
     vlanes()                       0, 1, 2 ...
     vfree_registers()              makes the compiler give up every vector register
     vfma(a, b, c)                  a * b + c, rounded once where the processor can
     vload_some, vstore_some        the first 0 < lanes < LANES, touching nothing beyond
     vstore_every(p, x, step)       to every step-th float, for a small literal step
     vat_least, vno_more            clamp to a bound that is not NaN; NaN stays NaN
     vmax, vmin                     NaN in either operand gives NaN
     vsqrt, vfloor, vceil, vround   vround takes ties to even
     vscale(x, n)                   x * 2^n, rounded once, for x near 1 and a whole n up to 250
     vsplit_power(x, factor, &p)    the multiple n of 1 / POWER_STEPS nearest to x * factor, from
                                    -126 to 128; p becomes 2^n
     vload_float16, vstore_float16
     vwiden_bytes, vwiden_shorts    to a vint, for generic.h
     vnarrow_to_bytes, _to_shorts   the low bits of each lane, for generic.h
     vmax_integer, vmin_integer
     vmultiply_high(a, b)           (a * b + 2^31) >> 32, in exact arithmetic
     vmultiply_shorts(sum, a, b)    adds a * b, for lanes whose values fit in an int16
     varrange_pairs(x)              two int16 in each lane, in the order that vdot_pairs wants
     vload_pairs(p)                 2 * LANES int8 weights, as such pairs
     vdot_pairs(sum, a, b)          adds to each lane the products of its two int16, exactly
     vdot_input_quads(sum, p, b)    the same for the four bytes at p, by four signed ones in each
                                    lane of b; those at p are signed on Arm only
     vdot_code_quads(sum, a, p)     the same, but it is a that is signed on Arm only
     vdot_bfloat16(sum, a, b)       the same for two bfloat16, with subnormals taken as zero

   Kernels compare vectors with functions and never with operators, which gcc 12 miscompiles for
   Helium.

   The last three functions need a feature of the target. They avoid the intrinsics headers, which
   take longer to compile than a small model does. */
#ifndef TEMPRA_KERNELS_VECTOR_GNU_H
#define TEMPRA_KERNELS_VECTOR_GNU_H

#include "kernels/common/scalar.h"

#include <string.h>

INLINE vint vsplat_mask(int condition) {
    return (vint){0} - (condition != 0);
}

INLINE vfloat vload(const float *p) {
    typedef vfloat Unaligned __attribute__((aligned(4), may_alias));
    return *(const Unaligned *)p;
}

INLINE void vstore(float *p, vfloat x) {
    typedef vfloat Unaligned __attribute__((aligned(4), may_alias));
    *(Unaligned *)p = x;
}

/* The other lanes are zero. */
INLINE vfloat vload_part(const float *p, int lanes) {
    return lanes >= LANES ? vload(p) : lanes > 0 ? vload_some(p, lanes) : (vfloat){0};
}

INLINE void vstore_part(float *p, vfloat x, int lanes) {
    if (lanes >= LANES)
        vstore(p, x);
    else if (lanes > 0)
        vstore_some(p, x, lanes);
}

INLINE vfloat vdiv(vfloat a, vfloat b) {
    return a / b;
}

INLINE vfloat vneg(vfloat a) {
    return -a;
}

INLINE vfloat vabs(vfloat a) {
    return (vfloat)((vint)a & 0x7fffffff);
}

INLINE vfloat vrelu(vfloat a) {
    return vat_least(a, vsplat(0));
}

/* True where first <= x < first + count, for small numbers. */
INLINE vint vwithin(vint x, int first, int count) {
    return ~(((x - first) | (first + count - 1 - x)) >> 31);
}

/* Every step-th float, for a small literal step. Nothing past the last of them is read. */
INLINE vfloat vload_every(const float *p, int step) {
    const vint at = vlanes() * step;
    vfloat x = vpick(vload(p), at & (LANES - 1));
    UNROLL
    for (int i = 1; i < step; i++) {
        const int first = i < step - 1 ? i * LANES : (LANES - 1) * (step - 1);
        const vint here = vwithin(at, first, LANES);
        x = vpick_from_two(x, vload(p + first), (here & (at - first + LANES)) | (~here & vlanes()));
    }
    return x;
}

INLINE vfloat vnearest(vfloat x) {
    return vround(x);
}

/* For n from -126 to 127; 128 gives infinity. */
INLINE vfloat vpower_of_two(vint n) {
    return (vfloat)(((vword)n + 127) << 23);
}

/* Exchanges each lane with the one whose number differs by the bit `distance`. */
INLINE vfloat vexchange(vfloat x, int distance) {
    return vpick(x, vlanes() ^ distance);
}

/* Runs of `distance` lanes from a and b in turn: the even-numbered runs, or the odd ones. */
INLINE vfloat vweave(vfloat a, vfloat b, int distance, int odd) {
    const vint side = (vlanes() & distance) * (LANES / distance);
    return vpick_from_two(a, b, side + (vlanes() & ~distance) + odd * distance);
}

/* Of a square of LANES vectors. */
INLINE void vtranspose(vfloat *rows) {
    UNROLL
    for (int distance = LANES / 2; distance; distance /= 2) {
        UNROLL
        for (int i = 0; i < LANES; i++) {
            if (i & distance)
                continue;
            const vfloat a = rows[i], b = rows[i + distance];
            rows[i] = vweave(a, b, distance, 0);
            rows[i + distance] = vweave(a, b, distance, 1);
        }
    }
}

INLINE float vadd_lanes(vfloat x) {
    UNROLL
    for (int distance = LANES / 2; distance; distance /= 2)
        x = vadd(x, vexchange(x, distance));
    return x[0];
}

INLINE vfloat vadd_woven(vfloat a, vfloat b, int distance) {
    return vadd(vweave(a, b, distance, 0), vweave(a, b, distance, 1));
}

/* Lane i is vadd_lanes(rows[i]), for LANES rows, which it changes. */
INLINE vfloat vadd_lanes_of_each(vfloat *rows) {
    UNROLL
    for (int distance = LANES / 2; distance; distance /= 2) {
        UNROLL
        for (int i = 0; i < LANES / 2; i++)
            if (i < distance)
                rows[i] = vadd_woven(rows[i], rows[i + distance], distance);
    }
    return rows[0];
}

/* The least vadd_lanes() of four vectors, in half the steps. It is NaN if the first of those is. */
INLINE float vleast_of_four_sums(const vfloat *x) {
    const vfloat low = vadd_woven(x[0], x[1], 1), high = vadd_woven(x[2], x[3], 1);
    vfloat sums = vadd_woven(low, high, 2);
    UNROLL
    for (int distance = LANES / 2; distance > 2; distance /= 2)
        sums = vadd(sums, vexchange(sums, distance));
    sums = vno_more(sums, vexchange(sums, 2));
    return vno_more(sums, vexchange(sums, 1))[0];
}

INLINE float vmul_lanes(vfloat x) {
    UNROLL
    for (int distance = LANES / 2; distance; distance /= 2)
        x = vmul(x, vexchange(x, distance));
    return x[0];
}

INLINE float vmax_lanes(vfloat x) {
    /* NaN goes its own way, which is shorter than testing for it at each step. */
    vint unordered = (0x7f800000 - (vint)vabs(x)) >> 31;
    UNROLL
    for (int distance = LANES / 2; distance; distance /= 2) {
        x = vat_least(x, vexchange(x, distance));
        unordered |= (vint)vexchange((vfloat)unordered, distance);
    }
    return ((vfloat)((vint)x | unordered))[0];
}

/* The same, but it may drop a NaN. */
INLINE float vat_least_lanes(vfloat x) {
    UNROLL
    for (int distance = LANES / 2; distance; distance /= 2)
        x = vat_least(x, vexchange(x, distance));
    return x[0];
}

INLINE float vmin_lanes(vfloat x) {
    return -vmax_lanes(-x);
}

#endif
