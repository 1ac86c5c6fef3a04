/* What kernels/common computes for a float by way of a double, with the same results. */
#ifndef TEMPRA_KERNELS_GPU_FLOATS_H
#define TEMPRA_KERNELS_GPU_FLOATS_H

#include <math.h>
#include <stdint.h>

/* A GPU converts to 32 bits much faster than to 64. */
static inline int64_t float_to_signed(float x) {
    if (fabsf(x) < 0x1p31F)
        return (int32_t)x;
    if (fabsf(x) < 0x1p63F)
        return (int64_t)x;
    return isnan(x) ? 0 : x < 0 ? INT64_MIN : INT64_MAX;
}

static inline uint64_t float_to_unsigned(float x) {
    if (x >= 0x1p64F)
        return UINT64_MAX;
    return x >= 0 ? (uint64_t)x : (uint64_t)float_to_signed(x);
}

static inline float modulo_float(float a, float b) {
    const float rest = fmodf(a, b);
    return rest == 0 ? copysignf(0.0F, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

#endif
