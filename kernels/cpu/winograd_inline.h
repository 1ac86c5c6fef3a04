/* The products of winograd.h, on weights that are transformed in registers as they are loaded. They
   stay as small as the model's, and may have 16 bits. That suits a small image, for which reading
   weights four times as large would be most of the work.

   A tile is one row of six positions, by a few patches, by one vector of features. For each
   channel it combines the filter's three lines into one, and takes that at the six points. The
   weights are panels of [depth][3][3], and the patch is 4. */
#ifndef TEMPRA_KERNELS_CPU_WINOGRAD_INLINE_H
#define TEMPRA_KERNELS_CPU_WINOGRAD_INLINE_H

#include "kernels/cpu/winograd_patch.h"

/* The channels whose weights stay in the first cache while all the tiles go by. */
enum { INLINE_CHANNELS = 32 };

/* The weight of tap 0 of channel 0, for the vector at `column`. */
INLINE const char *own_weights(const Product *q, ptrdiff_t column) {
    return (const char *)q->w +
           place_in_panels(column, 9 * q->depth, stored_panel(q)) * weight_size(q);
}

/* The point of a position, and one over the product of its distances to the others. */
INLINE const float *point_of(ptrdiff_t position) {
    static const float points[6][2] = {
        {0, 1 / 0.87890625F},   {0.625F, -1 / 1.45263671875F}, {-0.625F, -1 / 1.45263671875F},
        {1.5F, 1 / 8.3671875F}, {-1.5F, 1 / 8.3671875F},       {0, 1}};
    return points[position];
}

INLINE void multiply_position(const Winograd *p, vfloat *sums, const float *inputs,
                              ptrdiff_t position, vfloat weight) {
    const int rows = p->product.tile_rows;
    EACH(r, rows)
        sums[position * rows + r] =
            vfma_splat(inputs[position * p->position_step + r * p->product.depth], weight,
                       sums[position * rows + r]);
}

/* `count` channels from `inputs` and `w` on. The first of all set the results, and the rest add. */
INLINE void inline_tile(const Winograd *p, float *results, const float *inputs, const char *w,
                        ptrdiff_t line, ptrdiff_t count, int is_first, uintptr_t *ahead) {
    const Product *q = &p->product;
    const ptrdiff_t tap = stored_panel(q) * weight_size(q);
    /* At infinity the filter's value is its last line: the first of the reversed filter at 0. */
    const char *low = w + (line == 5 ? 6 * tap : 0), *middle = w + 3 * tap,
               *high = w + (line == 5 ? 0 : 6 * tap);
    const vfloat point = vsplat(point_of(line)[0]);
    vfloat sums[MOST_SUMS];
    vfree_registers();
    EACH(i, (ptrdiff_t)6 * q->tile_rows)
        sums[i] = vsplat(0);
    OPAQUE(inputs);
    ROLLED
    for (ptrdiff_t k = 0; k < count; k++, low += 9 * tap, middle += 9 * tap, high += 9 * tap) {
        vfloat g[3];
        EACH(i, (q->prefetch_bytes + 63) / 64)
            PREFETCH(*ahead + 64 * (uintptr_t)i);
        *ahead += (uintptr_t)q->prefetch_bytes;
        EACH(x, 3)
            g[x] = vfma(vfma(load_weights(q, high + x * tap, LANES), point,
                             load_weights(q, middle + x * tap, LANES)),
                        point, load_weights(q, low + x * tap, LANES));
        multiply_position(p, sums, inputs + k, 0, g[0]);
        multiply_position(p, sums, inputs + k, 5, g[2]);
        EACH(pair, 2) {
            const float a = pair ? 1.5F : 0.625F;
            const vfloat above = vfma(vfma(g[2], vsplat(a), g[1]), vsplat(a), g[0]);
            multiply_position(p, sums, inputs + k, 2 * pair + 1, above);
            multiply_position(p, sums, inputs + k, 2 * pair + 2, vfma(g[1], vsplat(-2 * a), above));
        }
    }
    OPAQUE(results);
    EACH(x, 6) {
        const vfloat scale = vsplat(point_of(line)[1] * point_of(x)[1]);
        EACH(r, q->tile_rows) {
            float *to = results + x * p->position_step + r * padded_columns(q);
            vstore(to, vfma(sums[x * q->tile_rows + r], scale, is_first ? vsplat(0) : vload(to)));
        }
    }
}

/* For `count` patches, which are whole tiles, and the columns from `column` up to `end`. */
INLINE void multiply_inline(const Winograd *p, float *outputs, const float *inputs, ptrdiff_t count,
                            ptrdiff_t column, ptrdiff_t end) {
    const Product *q = &p->product;
    const ptrdiff_t channel_bytes = 9 * stored_panel(q) * weight_size(q);
    ROLLED
    for (; column < end; column += LANES) {
        ROLLED
        for (ptrdiff_t k = 0; k < q->depth; k += INLINE_CHANNELS) {
            const ptrdiff_t channels = smaller(INLINE_CHANNELS, q->depth - k);
            const char *w = own_weights(q, column) + k * channel_bytes;
            uintptr_t ahead = (uintptr_t)w + (uintptr_t)(channels * channel_bytes);
            ROLLED
            for (ptrdiff_t line = 0; line < 6; line++) {
                const ptrdiff_t position = 6 * line * p->position_step;
                ROLLED
                for (ptrdiff_t i = 0; i < count; i += q->tile_rows)
                    inline_tile(p, outputs + position + i * padded_columns(q) + column,
                                inputs + position + i * q->depth + k, w, line, channels, !k,
                                &ahead);
            }
        }
    }
}

#endif
