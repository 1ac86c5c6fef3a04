/* vsplit_power(), for the layers that cannot look a table up in one instruction. */
#ifndef TEMPRA_KERNELS_VECTOR_POWERS_H
#define TEMPRA_KERNELS_VECTOR_POWERS_H

enum { POWER_STEPS = 1 };

/* Adding 1.5 * 2^23 rounds, and leaves the whole number in the low bits. 127 more is its exponent.
 */
INLINE vfloat vsplit_power(vfloat x, float factor, vfloat *power) {
    const vfloat offset = vsplat(0x1.8p23F + 127), sum = vfma(x, vsplat(factor), offset);
    *power = (vfloat)((vword)sum << 23);
    return vsub(sum, offset);
}

#endif
