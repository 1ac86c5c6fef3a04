/* 3x3 convolutions by Winograd's minimal filtering. A patch of 2x2 or 4x4 outputs takes 16 or 36
   multiplications for each pair of channels, instead of 36 or 144. For a block of patches, the
   inputs are transformed, each position is one matrix product, and the results are transformed
   back. */
#ifndef TEMPRA_KERNELS_CPU_WINOGRAD_H
#define TEMPRA_KERNELS_CPU_WINOGRAD_H

#include "kernels/cpu/winograd_outliers.h"

INLINE void transform_channels(const Winograd *p, float *to, const float *const *pixels,
                               Energies *energies, ptrdiff_t channel, int lanes) {
    const ptrdiff_t span = p->patch + 2;
    vfloat half[6][6], line[6];
    ROLLED
    for (ptrdiff_t y = 0; y < span; y++) {
        UNROLL
        for (ptrdiff_t x = 0; x < span; x++)
            line[x] = vload_part(pixels[y * span + x] + channel, lanes);
        add_line_energy(p, energies, line);
        transform_inputs(p->patch, half[y], line);
    }
    add_witness_energies(p, energies, channel, lanes);
    ROLLED
    for (ptrdiff_t x = 0; x < span; x++) {
        vfloat column[6];
        UNROLL
        for (ptrdiff_t y = 0; y < span; y++)
            line[y] = half[y][x];
        transform_inputs(p->patch, column, line);
        UNROLL
        for (ptrdiff_t y = 0; y < span; y++)
            vstore_part(to + (y * span + x) * p->position_step + channel, column[y], lanes);
    }
}

/* Returns whether the patch may hold an outlier. */
INLINE int transform_patch(const Winograd *p, float *to, Patch patch) {
    const Product *q = &p->product;
    const float *pixels[36];
    Energies energies;
    find_pixels(p, pixels, patch);
    start_energies(p, &energies, pixels, patch);
    ptrdiff_t channel = 0;
    ROLLED
    for (; channel + LANES <= q->depth; channel += LANES)
        transform_channels(p, to, pixels, &energies, channel, LANES);
    if (q->depth % LANES)
        transform_channels(p, to, pixels, &energies, channel, (int)(q->depth % LANES));
    return is_suspect(p, &energies);
}

INLINE void finish_patch(const Winograd *p, Finish *finish, const void *context, const float *from,
                         Patch patch, int32_t mended, ptrdiff_t column, int lanes) {
    const Geometry *g = &p->product.geometry;
    const ptrdiff_t span = p->patch + 2;
    vfloat half[6][4], line[6];
    ROLLED
    for (ptrdiff_t x = 0; x < span; x++) {
        UNROLL
        for (ptrdiff_t y = 0; y < span; y++)
            line[y] = vload(from + (y * span + x) * p->position_step + column);
        transform_results(p->patch, half[x], line);
    }
    ROLLED
    for (ptrdiff_t y = 0; y < smaller(p->patch, g->y.count - patch.y); y++) {
        const ptrdiff_t row = (patch.image * g->y.count + patch.y + y) * g->x.count + patch.x;
        vfloat results[4];
        UNROLL
        for (ptrdiff_t x = 0; x < span; x++)
            line[x] = half[x][y];
        transform_results(p->patch, results, line);
        if (RARELY(mended)) {
            UNROLL
            for (ptrdiff_t x = 0; x < p->patch; x++)
                results[x] = mended_result(p, from + column, mended, y * p->patch + x, results[x]);
        }
        UNROLL
        for (ptrdiff_t x = 0; x < p->patch; x++)
            if (g->x.count % p->patch == 0 || patch.x + x < g->x.count)
                finish(context, row + x, column, results[x], vsplat_integer(0), lanes);
    }
}

INLINE void winograd_block(const Winograd *p, Finish *finish, const void *context, ptrdiff_t first,
                           ptrdiff_t count) {
    const Product *q = &p->product;
    const ptrdiff_t width = padded_columns(q), start = column_of_part(q, 0),
                    end = column_of_part(q, 1);
    float *const inputs = p->scratch;
    float *const outputs = inputs + p->block * q->depth;
    float *const suspects = outputs + p->block * width;
    /* Inline tiles are always whole, so the last patch is repeated to fill one. */
    const ptrdiff_t rows =
        p->is_inline ? (count + q->tile_rows - 1) / q->tile_rows * q->tile_rows : count;
    for (ptrdiff_t i = 0; i < rows; i++)
        suspects[i] = (float)transform_patch(p, inputs + i * q->depth,
                                             patch_at(p, first + smaller(i, count - 1)));
#if USES_INLINE_TRANSFORMS
    if (p->is_inline)
        multiply_inline(p, outputs, inputs, rows, start, end);
#endif
#if USES_STORED_TRANSFORMS
    if (!p->is_inline)
        multiply_stored(p, keep_result, outputs, inputs, count);
#endif
    for (ptrdiff_t i = 0; i < count; i++) {
        const Patch patch = patch_at(p, first + i);
        ptrdiff_t column = start;
        int32_t mended = 0;
        if (RARELY(suspects[i] != 0)) {
            /* A copy, so that the compiler still knows the literals in the original. */
            const Winograd copy = *p;
            mended = mend_patch(&copy, outputs + i * width, patch, column, end);
        }
        ROLLED
        for (; column + LANES <= end; column += LANES)
            finish_patch(p, finish, context, outputs + i * width, patch, mended, column, LANES);
        if (q->columns % LANES && column < end)
            finish_patch(p, finish, context, outputs + i * width, patch, mended, column,
                         (int)(q->columns % LANES));
    }
}

/* Computes one part of the result. */
INLINE void winograd(const Winograd *p, Finish *finish, const void *context) {
    const ptrdiff_t end = patch_of_part(p, 1);
    for (ptrdiff_t first = patch_of_part(p, 0); first < end; first += p->block)
        winograd_block(p, finish, context, first, smaller(p->block, end - first));
}

#endif
