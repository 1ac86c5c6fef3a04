/* Transcendental functions on vectors. NaN gives NaN, and the limits at infinity are exact.
   tools/fit_approximations.py prints the coefficients, and tests/kernels checks the errors. */
#ifndef TEMPRA_KERNELS_VECTOR_TRANSCENDENTAL_H
#define TEMPRA_KERNELS_VECTOR_TRANSCENDENTAL_H

#include "kernels/vector/vector.h"

INLINE vfloat vclamp(vfloat x, float low, float high) {
    return vno_more(vat_least(x, vsplat(low)), vsplat(high));
}

/* Returns r and sets the whole n, so that exp(x) = 2^n exp(r). ln 2 is split to keep r exact. */
INLINE vfloat vexp_remainder(vfloat x, vfloat *n) {
    *n = vnearest(vmul(x, vsplat(1.442695041F)));
    return vfma(*n, vsplat(2.121944401e-4F), vfma(*n, vsplat(-0.693359375F), x));
}

/* (exp(r) - 1 - r) / r^2 */
INLINE vfloat vexp_curve(vfloat r) {
    vfloat p = vfma(r, vsplat(1.388252161e-3F), vsplat(8.366519009e-3F));
    p = vfma(p, r, vsplat(4.166719981e-2F));
    p = vfma(p, r, vsplat(1.666654363e-1F));
    return vfma(p, r, vsplat(4.999999815e-1F));
}

INLINE vfloat vexp_near_zero(vfloat r) {
    return vfma(vfma(vexp_curve(r), r, vsplat(1)), r, vsplat(1));
}

/* vexp() for an x of at most 89. */
INLINE vfloat vexp_bounded(vfloat x) {
    vfloat n;
    const vfloat near = vexp_near_zero(vexp_remainder(vat_least(x, vsplat(-104)), &n));
    /* An exact zero, because masks ask for it and underflow is slow on some cores. */
    return vscale(vselect(vless(x, vsplat(-104)), vsplat(0), near), n);
}

/* Within 2 ULP, subnormal results included. */
INLINE vfloat vexp(vfloat x) {
    return vexp_bounded(vno_more(x, vsplat(89)));
}

/* Within 3 ULP. */
INLINE vfloat vexpm1(vfloat x) {
    vfloat n;
    const vfloat r = vexp_remainder(vclamp(x, -20, 89), &n), q = vfma(vexp_curve(r), vmul(r, r), r);
    const vfloat scale = vpower_of_two(vtruncate(n) - 1);
    const vfloat half = vfma(q, scale, vsub(scale, vsplat(0.5F)));
    return vadd(half, half);
}

/* Within 3 ULP. A result that would be subnormal may be zero. It is 1 / (1 + 2^n exp(-r)), and
   with small steps of n three terms of the series are enough. Each step waits for the one before,
   so their number counts even where the processor could do more at once. */
INLINE vfloat vsigmoid(vfloat x) {
    vfloat power, near;
    x = vclamp(x, -89, 20);
    const vfloat n = vsplit_power(x, -1.442695041F, &power);
    const vfloat r = vfma(n, vsplat(-2.121944401e-4F), vfma(n, vsplat(0.693359375F), x));
    if (POWER_STEPS > 1) {
        near = vfma(r, vsplat(-1.666672150e-1F), vsplat(5.000162164e-1F));
    } else {
        near = vfma(r, vsplat(1.388252161e-3F), vsplat(-8.366519009e-3F));
        near = vfma(near, r, vsplat(4.166719981e-2F));
        near = vfma(near, r, vsplat(-1.666654363e-1F));
        near = vfma(near, r, vsplat(4.999999815e-1F));
    }
    near = vfma(vfma(near, r, vsplat(-1)), r, vsplat(1));
    return vdiv(vsplat(1), vfma(near, power, vsplat(1)));
}

/* Within 7 ULP. The fit holds up to 9, and beyond it the quotient rises past 1 and is clamped. */
INLINE vfloat vtanh(vfloat x) {
    x = vclamp(x, -12, 12);
    const vfloat t = vmul(x, x);
    vfloat p = vfma(t, vsplat(1.341979153e-8F), vsplat(2.066123760e-5F));
    vfloat q = vfma(t, vsplat(7.804716032e-7F), vsplat(3.291035773e-4F));
    p = vfma(p, t, vsplat(3.498994434e-3F));
    q = vfma(q, t, vsplat(2.589020001e-2F));
    p = vfma(p, t, vsplat(1.338397885e-1F));
    q = vfma(q, t, vsplat(4.671730034e-1F));
    p = vfma(p, t, vsplat(1));
    q = vfma(q, t, vsplat(1));
    return vclamp(vdiv(vmul(x, p), q), -1, 1);
}

/* Within 8 ULP. The fit holds up to 3.92, and is clamped like that of vtanh. */
INLINE vfloat verf(vfloat x) {
    x = vclamp(x, -4.5F, 4.5F);
    const vfloat t = vmul(x, x);
    vfloat p = vfma(t, vsplat(2.053908078e-6F), vsplat(2.843388003e-4F));
    vfloat q = vfma(t, vsplat(3.810251072e-5F), vsplat(1.156918987e-3F));
    p = vfma(p, t, vsplat(3.742778494e-3F));
    q = vfma(q, t, vsplat(1.492388222e-2F));
    p = vfma(p, t, vsplat(5.267912110e-2F));
    q = vfma(q, t, vsplat(1.138907577e-1F));
    p = vfma(p, t, vsplat(1.898779769e-1F));
    q = vfma(q, t, vsplat(5.016079185e-1F));
    p = vfma(p, t, vsplat(1.128379167F));
    q = vfma(q, t, vsplat(1));
    return vclamp(vdiv(vmul(x, p), q), -1, 1);
}

/* The normal distribution function, as the sigmoid of its logit. It is within 4e-7, and from -4.5
   up also within 0.1%, where 1 + erf() has cancelled most of its digits. */
INLINE vfloat vnormal(vfloat x) {
    const vfloat t = vmul(x, x);
    vfloat p = vfma(t, vsplat(2.703350189e-9F), vsplat(-2.230829203e-7F));
    p = vfma(p, t, vsplat(7.214836203e-6F));
    p = vfma(p, t, vsplat(-1.056058832e-4F));
    p = vfma(p, t, vsplat(-7.900702713e-5F));
    p = vfma(p, t, vsplat(7.267805994e-2F));
    return vsigmoid(vmul(x, vfma(p, t, vsplat(1.595769122F))));
}

#endif
