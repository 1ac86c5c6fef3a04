/* Winograd's method for 3x3 convolutions of 8-bit integers, with exactly the sums of the direct
   method. It interpolates at 0, +-1, +-2 and infinity, so that every factor is whole.

   Each 32-bit word of x is two int16 from -255 to 255. Their transforms are at most 100 times as
   large, and so still fit. The weights' transforms are scaled to be whole, which makes each result
   4 times too large for the small patch, and 576 times for the large one. Sums may wrap on the way.
   The odd part of the scale is undone by its inverse modulo 2^32, and the rest by a shift, for
   which src/backend/cpu/forms/winograd_integers.c has checked that there is room. */
#ifndef TEMPRA_KERNELS_CPU_WINOGRAD_INTEGERS_H
#define TEMPRA_KERNELS_CPU_WINOGRAD_INTEGERS_H

#include "kernels/cpu/winograd_patch.h"

#include <string.h>

enum { INVERSE_OF_NINE = 0x38e38e39 };

INLINE vint times_whole(vint x, int32_t factor) {
    return vmul_integer(x, vsplat_integer(factor));
}

/* Two int16 as the one integer low + 65536 * high, in which both are transformed at once. */
INLINE vint load_joined(const float *from, int lanes) {
    const vint sign = vsplat_integer(0x8000);
    vint pairs = vsplat_integer(0);
    if (lanes == LANES)
        pairs = vload_words(from);
    else
        memcpy(&pairs, from, 4 * (size_t)lanes);
    return vsub_integer(pairs ^ sign, sign);
}

INLINE void store_parted(float *to, vint joined, int lanes) {
    const vint sign = vsplat_integer(0x8000), pairs = vadd_integer(joined, sign) ^ sign;
    memcpy(to, &pairs, 4 * (size_t)lanes);
}

INLINE void transform_whole_inputs(int patch, vint *r, const vint *d) {
    if (patch == 2) {
        r[0] = vsub_integer(d[0], d[2]);
        r[1] = vadd_integer(d[1], d[2]);
        r[2] = vsub_integer(d[2], d[1]);
        r[3] = vsub_integer(d[3], d[1]);
        return;
    }
    const vint even_one = vsub_integer(d[4], times_whole(d[2], 4)),
               odd_one = vsub_integer(d[3], times_whole(d[1], 4));
    const vint even_two = vsub_integer(d[4], d[2]), odd_two = vsub_integer(d[3], d[1]);
    r[0] = vadd_integer(times_whole(vsub_integer(d[0], d[2]), 4), even_two);
    r[1] = vadd_integer(even_one, odd_one);
    r[2] = vsub_integer(even_one, odd_one);
    r[3] = vadd_integer(even_two, times_whole(odd_two, 2));
    r[4] = vsub_integer(even_two, times_whole(odd_two, 2));
    r[5] = vsub_integer(vsub_integer(d[5], d[3]), times_whole(odd_two, 4));
}

INLINE void transform_whole_results(int patch, vint *y, const vint *m) {
    const vint even_one = vadd_integer(m[1], m[2]), odd_one = vsub_integer(m[1], m[2]);
    if (patch == 2) {
        y[0] = vadd_integer(m[0], even_one);
        y[1] = vadd_integer(m[3], odd_one);
        return;
    }
    const vint even_two = vadd_integer(m[3], m[4]), odd_two = vsub_integer(m[3], m[4]);
    y[0] = vadd_integer(vadd_integer(m[0], even_one), even_two);
    y[1] = vadd_integer(odd_one, times_whole(odd_two, 2));
    y[2] = vadd_integer(even_one, times_whole(even_two, 4));
    /* The weights at infinity are an eighth of their share, or they would not fit in int16. */
    y[3] = vadd_integer(odd_one, times_whole(vadd_integer(odd_two, m[5]), 8));
}

INLINE void transform_whole_channels(const Winograd *p, float *to, const float *const *pixels,
                                     ptrdiff_t word, int lanes) {
    const ptrdiff_t span = p->patch + 2;
    vint half[6][6], line[6];
    ROLLED
    for (ptrdiff_t y = 0; y < span; y++) {
        EACH(x, span)
            line[x] = load_joined(pixels[y * span + x] + word, lanes);
        transform_whole_inputs(p->patch, half[y], line);
    }
    ROLLED
    for (ptrdiff_t x = 0; x < span; x++) {
        vint column[6];
        EACH(y, span)
            line[y] = half[y][x];
        transform_whole_inputs(p->patch, column, line);
        EACH(y, span)
            store_parted(to + (y * span + x) * p->position_step + word, column[y], lanes);
    }
}

INLINE void transform_whole_patch(const Winograd *p, float *to, Patch patch) {
    const ptrdiff_t depth = p->product.depth;
    const float *pixels[36];
    find_pixels(p, pixels, patch);
    ptrdiff_t word = 0;
    ROLLED
    for (; word + LANES <= depth; word += LANES)
        transform_whole_channels(p, to, pixels, word, LANES);
    if (depth % LANES)
        transform_whole_channels(p, to, pixels, word, (int)(depth % LANES));
}

/* The epilogue of each position's product. */
INLINE void keep_whole_result(const void *context, ptrdiff_t row, ptrdiff_t column, vfloat value,
                              vint integer, int lanes) {
    const Results *results = context;
    (void)value, (void)lanes;
    memcpy(results->items + row * results->row_step + column, &integer, sizeof integer);
}

INLINE void finish_whole_patch(const Winograd *p, Finish *finish, const void *context,
                               const float *from, Patch patch, ptrdiff_t column, int lanes) {
    const Geometry *g = &p->product.geometry;
    const ptrdiff_t span = p->patch + 2;
    vint half[6][4], line[6];
    ROLLED
    for (ptrdiff_t x = 0; x < span; x++) {
        EACH(y, span)
            line[y] = vload_words(from + (y * span + x) * p->position_step + column);
        transform_whole_results(p->patch, half[x], line);
    }
    ROLLED
    for (ptrdiff_t y = 0; y < smaller(p->patch, g->y.count - patch.y); y++) {
        const ptrdiff_t row = (patch.image * g->y.count + patch.y + y) * g->x.count + patch.x;
        vint scaled[4];
        EACH(x, span)
            line[x] = half[x][y];
        transform_whole_results(p->patch, scaled, line);
        EACH(x, p->patch) {
            const vint sum =
                p->patch == 2 ? scaled[x] >> 2 : times_whole(scaled[x], INVERSE_OF_NINE) >> 6;
            if (g->x.count % p->patch == 0 || patch.x + x < g->x.count)
                finish(context, row + x, column, vsplat(0), sum, lanes);
        }
    }
}

INLINE void whole_block(const Winograd *p, Finish *finish, const void *context, ptrdiff_t first,
                        ptrdiff_t count) {
    const Product *q = &p->product;
    const ptrdiff_t width = padded_columns(q), end = column_of_part(q, 1);
    float *const inputs = p->scratch;
    float *const outputs = inputs + p->block * q->depth;
    for (ptrdiff_t i = 0; i < count; i++)
        transform_whole_patch(p, inputs + i * q->depth, patch_at(p, first + i));
    multiply_stored(p, keep_whole_result, outputs, inputs, count);
    for (ptrdiff_t i = 0; i < count; i++) {
        const Patch patch = patch_at(p, first + i);
        ptrdiff_t column = column_of_part(q, 0);
        ROLLED
        for (; column + LANES <= end; column += LANES)
            finish_whole_patch(p, finish, context, outputs + i * width, patch, column, LANES);
        if (q->columns % LANES && column < end)
            finish_whole_patch(p, finish, context, outputs + i * width, patch, column,
                               (int)(q->columns % LANES));
    }
}

/* Computes one part of the result. */
INLINE void winograd_integers(const Winograd *p, Finish *finish, const void *context) {
    const ptrdiff_t end = patch_of_part(p, 1);
    for (ptrdiff_t first = patch_of_part(p, 0); first < end; first += p->block)
        whole_block(p, finish, context, first, smaller(p->block, end - first));
}

#endif
