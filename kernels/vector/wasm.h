/* The vector layer for WebAssembly's 128-bit vectors. gnu.h describes the functions. */
#ifndef TEMPRA_KERNELS_VECTOR_WASM_H
#define TEMPRA_KERNELS_VECTOR_WASM_H

#include "kernels/vector/four.h"

#include "kernels/vector/operators.h"

INLINE void vfree_registers(void) {}

INLINE vfloat vfma(vfloat a, vfloat b, vfloat c) {
    return a * b + c;
}

INLINE vfloat vat_least(vfloat x, vfloat bound) {
    return __builtin_wasm_pmax_f32x4(x, bound);
}

INLINE vfloat vno_more(vfloat x, vfloat bound) {
    return __builtin_wasm_pmin_f32x4(x, bound);
}

INLINE vfloat vsqrt(vfloat x) {
    return __builtin_wasm_sqrt_f32x4(x);
}

INLINE vfloat vround(vfloat x) {
    return __builtin_wasm_nearest_f32x4(x);
}

INLINE vfloat vfloor(vfloat x) {
    return __builtin_wasm_floor_f32x4(x);
}

INLINE vfloat vceil(vfloat x) {
    return __builtin_wasm_ceil_f32x4(x);
}

INLINE vint vmax_integer(vint a, vint b) {
    return (a & (a > b)) | (b & ~(a > b));
}

INLINE vint vmin_integer(vint a, vint b) {
    return (a & (a < b)) | (b & ~(a < b));
}

INLINE vint vmultiply_high(vint a, vint b) {
    typedef int64_t Longs __attribute__((vector_size(16)));
    const Longs low = __builtin_convertvector(__builtin_shufflevector(a, a, 0, 1), Longs) *
                      __builtin_convertvector(__builtin_shufflevector(b, b, 0, 1), Longs),
                high = __builtin_convertvector(__builtin_shufflevector(a, a, 2, 3), Longs) *
                       __builtin_convertvector(__builtin_shufflevector(b, b, 2, 3), Longs);
    return __builtin_shufflevector((vint)(low + 0x80000000LL), (vint)(high + 0x80000000LL), 1, 3, 5,
                                   7);
}

typedef int16_t vpairs __attribute__((vector_size(16)));

INLINE vint varrange_pairs(vint x) {
    return x;
}

INLINE vint vload_pairs(const int8_t *p) {
    typedef int8_t Bytes __attribute__((vector_size(8), aligned(1), may_alias));
    return (vint) __builtin_convertvector(*(const Bytes *)p, vpairs);
}

INLINE vint vdot_pairs(vint sum, vint a, vint b) {
    return (vint)((vword)sum + (vword)__builtin_wasm_dot_s_i32x4_i16x8((vpairs)a, (vpairs)b));
}

INLINE vint vwiden_shorts(vshort x, int is_signed) {
    return __builtin_convertvector(x, vint) & (is_signed ? -1 : 0xffff);
}

INLINE vint vwiden_bytes(vbyte x, int is_signed) {
    return __builtin_convertvector(x, vint) & (is_signed ? -1 : 0xff);
}

INLINE vshort vnarrow_to_shorts(vint x) {
    return __builtin_convertvector(x, vshort);
}

INLINE vbyte vnarrow_to_bytes(vint x) {
    return __builtin_convertvector(x, vbyte);
}

#include "kernels/vector/derived.h"

#include "kernels/vector/powers.h"
#include "kernels/vector/scale.h"

#include "kernels/vector/gnu.h"

#include "kernels/vector/generic.h"

#include "kernels/vector/halves.h"

#include "kernels/vector/integer.h"

#endif
