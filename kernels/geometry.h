/* What the kernels of products and windows share: how they walk an image, and hand over results. */
#ifndef TEMPRA_KERNELS_GEOMETRY_H
#define TEMPRA_KERNELS_GEOMETRY_H

#include "vector.h"

#include <stddef.h>

/* Takes `lanes` results that start at a column of a row, applies what is fused, and stores. */
typedef void Finish(const void *context, ptrdiff_t row, ptrdiff_t column, vfloat value, int lanes);

/* Along one axis, tap k of output i reads input i * stride + k * dilation - before. There are
   `size` inputs, `step` floats apart, and `count` outputs. */
typedef struct {
    ptrdiff_t size, step, count, taps, stride, dilation, before;
} Axis;

/* Images with their channels dense and last. An axis that they lack has one of everything. */
typedef struct {
    ptrdiff_t image_step;
    Axis z, y, x;
} Geometry;

INLINE ptrdiff_t first_tap(const Axis *axis, ptrdiff_t output) {
    return output * axis->stride - axis->before;
}

INLINE int is_inside(const Axis *axis, ptrdiff_t input) {
    return (size_t)input < (size_t)axis->size;
}

INLINE ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) {
    return a < b ? a : b;
}

/* Where a part of `total` starts, when it is cut into `parts` at multiples of `unit`. */
INLINE ptrdiff_t part_start(ptrdiff_t total, ptrdiff_t unit, int part, int parts) {
    if (part == parts)
        return total;
    return smaller((ptrdiff_t)((int64_t)((total + unit - 1) / unit) * part / parts) * unit, total);
}

/* Finishes a tile whose sums are in row-major order. A short epilogue is unrolled and works on
   registers. A long one is a loop, or the code would outgrow the instruction cache. */
INLINE void finish_tile(Finish *finish, const void *context, int unrolled, const vfloat *sums,
                        ptrdiff_t row, int rows, ptrdiff_t column, int vectors, ptrdiff_t width) {
    if (unrolled) {
        UNROLL
        for (int i = 0; i < rows * vectors; i++) {
            const ptrdiff_t at = (ptrdiff_t)(i % vectors) * LANES;
            if (at < width)
                finish(context, row + i / vectors, column + at, sums[i],
                       (int)smaller(width - at, LANES));
        }
        return;
    }
    vfloat spilled[32];
    UNROLL
    for (int i = 0; i < rows * vectors; i++)
        spilled[i] = sums[i];
    ROLLED
    for (ptrdiff_t r = 0; r < rows; r++) {
        ptrdiff_t v = 0;
        ROLLED
        for (; v < width / LANES; v++)
            finish(context, row + r, column + v * LANES, spilled[r * vectors + v], LANES);
        if (width % LANES)
            finish(context, row + r, column + v * LANES, spilled[r * vectors + v],
                   (int)(width % LANES));
    }
}

#endif
