/* 3x3 convolutions by Winograd's minimal filtering. A patch of 2x2 or 4x4 outputs takes 16 or 36
   multiplications for each pair of channels, instead of 36 or 144. For a block of patches, the
   inputs are transformed, each position is one matrix product, and the results are transformed
   back.

   The larger patch interpolates at 0, +-5/8, +-3/2 and infinity, which rounds less than whole
   numbers do. src/opt/winograd.c transforms the weights to match. */
#ifndef TEMPRA_KERNELS_WINOGRAD_H
#define TEMPRA_KERNELS_WINOGRAD_H

#include "product.h"

typedef struct {
    /* Its x, geometry and zeros are the convolution's, and its weights are one set of panels for
       each position. Its tiling is that of each position's product. */
    Product product;
    ptrdiff_t images;
    int patch;       /* 2 or 4. */
    ptrdiff_t block; /* Patches at a time: a multiple of the tile's rows. */
    /* For each part and position: a block of transformed inputs, and then one of results. */
    float *scratch;
    ptrdiff_t position_step;
} Winograd;

/* A patch: its image and its first output. */
typedef struct {
    ptrdiff_t image, y, x;
} Patch;

INLINE ptrdiff_t patches_along(const Winograd *p, const Axis *axis) {
    return (axis->count + p->patch - 1) / p->patch;
}

INLINE Patch patch_at(const Winograd *p, ptrdiff_t index) {
    const Geometry *g = &p->product.geometry;
    const ptrdiff_t across = patches_along(p, &g->x), down = patches_along(p, &g->y);
    const Patch patch = {index / across / down, index / across % down * p->patch,
                         index % across * p->patch};
    return patch;
}

INLINE ptrdiff_t padded_columns(const Product *p) {
    const ptrdiff_t panel = (ptrdiff_t)p->tile_vectors * LANES;
    return (p->columns + panel - 1) / panel * panel;
}

INLINE void transform_inputs(int patch, vfloat *r, const vfloat *d) {
    if (patch == 2) {
        r[0] = vsub(d[0], d[2]);
        r[1] = vadd(d[1], d[2]);
        r[2] = vsub(d[2], d[1]);
        r[3] = vsub(d[3], d[1]);
        return;
    }
    const float a = 0.625F, b = 1.5F;
    const vfloat both = vsplat(a * a * b * b), either = vsplat(-(a * a + b * b));
    const vfloat even_a = vfma(d[2], vsplat(-b * b), d[4]),
                 odd_a = vfma(d[1], vsplat(-b * b), d[3]);
    const vfloat even_b = vfma(d[2], vsplat(-a * a), d[4]),
                 odd_b = vfma(d[1], vsplat(-a * a), d[3]);
    r[0] = vfma(d[0], both, vfma(d[2], either, d[4]));
    r[1] = vfma(odd_a, vsplat(a), even_a);
    r[2] = vfma(odd_a, vsplat(-a), even_a);
    r[3] = vfma(odd_b, vsplat(b), even_b);
    r[4] = vfma(odd_b, vsplat(-b), even_b);
    r[5] = vfma(d[1], both, vfma(d[3], either, d[5]));
}

INLINE void transform_results(int patch, vfloat *y, const vfloat *m) {
    const vfloat even_a = vadd(m[1], m[2]), odd_a = vsub(m[1], m[2]);
    if (patch == 2) {
        y[0] = vadd(m[0], even_a);
        y[1] = vadd(m[3], odd_a);
        return;
    }
    const float a = 0.625F, b = 1.5F;
    const vfloat even_b = vadd(m[3], m[4]), odd_b = vsub(m[3], m[4]);
    y[0] = vadd(vadd(m[0], even_a), even_b);
    y[1] = vfma(odd_b, vsplat(b), vmul(odd_a, vsplat(a)));
    y[2] = vfma(even_b, vsplat(b * b), vmul(even_a, vsplat(a * a)));
    y[3] = vfma(odd_b, vsplat(b * b * b), vfma(odd_a, vsplat(a * a * a), m[5]));
}

INLINE void transform_channels(const Winograd *p, float *to, const float *const *pixels,
                               ptrdiff_t channel, int lanes) {
    const ptrdiff_t span = p->patch + 2;
    vfloat half[6][6], line[6];
    ROLLED
    for (ptrdiff_t y = 0; y < span; y++) {
        UNROLL
        for (ptrdiff_t x = 0; x < span; x++)
            line[x] = vload_part(pixels[y * span + x] + channel, lanes);
        transform_inputs(p->patch, half[y], line);
    }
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

INLINE void transform_patch(const Winograd *p, float *to, Patch patch) {
    const Product *q = &p->product;
    const Geometry *g = &q->geometry;
    const ptrdiff_t span = p->patch + 2;
    const float *pixels[36];
    for (ptrdiff_t dy = 0; dy < span; dy++) {
        UNROLL
        for (ptrdiff_t dx = 0; dx < span; dx++) {
            const ptrdiff_t y = patch.y + dy - g->y.before, x = patch.x + dx - g->x.before;
            pixels[dy * span + dx] =
                is_inside(&g->y, y) & is_inside(&g->x, x)
                    ? q->x + patch.image * g->image_step + y * g->y.step + x * g->x.step
                    : q->zeros;
        }
    }
    ptrdiff_t channel = 0;
    ROLLED
    for (; channel + LANES <= q->depth; channel += LANES)
        transform_channels(p, to, pixels, channel, LANES);
    if (q->depth % LANES)
        transform_channels(p, to, pixels, channel, (int)(q->depth % LANES));
}

INLINE void finish_patch(const Winograd *p, Finish *finish, const void *context, const float *from,
                         Patch patch, ptrdiff_t column, int lanes) {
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
        UNROLL
        for (ptrdiff_t x = 0; x < p->patch; x++)
            if (g->x.count % p->patch == 0 || patch.x + x < g->x.count)
                finish(context, row + x, column, results[x], vsplat_integer(0), lanes);
    }
}

typedef struct {
    float *items;
    ptrdiff_t row_step;
} Results;

INLINE void keep_result(const void *context, ptrdiff_t row, ptrdiff_t column, vfloat value,
                        vint whole, int lanes) {
    const Results *results = context;
    (void)whole, (void)lanes;
    vstore(results->items + row * results->row_step + column, value);
}

INLINE void winograd_block(const Winograd *p, Finish *finish, const void *context, ptrdiff_t first,
                           ptrdiff_t count) {
    const Product *q = &p->product;
    const ptrdiff_t positions = (ptrdiff_t)(p->patch + 2) * (p->patch + 2),
                    width = padded_columns(q);
    float *const inputs = p->scratch + q->part * positions * p->position_step, *const outputs =
                                                                                   inputs +
                                                                                   p->block *
                                                                                       q->depth;
    const int part = q->split_columns ? q->part : 0, parts = q->split_columns ? q->parts : 1;
    for (ptrdiff_t i = 0; i < count; i++)
        transform_patch(p, inputs + i * q->depth, patch_at(p, first + i));
    ROLLED
    for (ptrdiff_t position = 0; position < positions; position++) {
        const Results results = {outputs + position * p->position_step, width};
        const Product one = {.x = inputs + position * p->position_step,
                             .w = (const float *)q->w + position * q->depth * width,
                             .rows = count,
                             .columns = q->columns,
                             .depth = q->depth,
                             .row_step = q->depth,
                             .tile_rows = q->tile_rows,
                             .tile_vectors = q->tile_vectors,
                             .last_rows = q->last_rows,
                             .last_vectors = q->last_vectors,
                             .block_tiles = p->block,
                             .prefetch_bytes = q->prefetch_bytes,
                             .unrolled = 1,
                             .part = part,
                             .parts = parts,
                             .split_columns = 1};
        product(&one, keep_result, &results);
    }
    const ptrdiff_t panel = (ptrdiff_t)q->tile_vectors * LANES,
                    end = part_start(q->columns, panel, part + 1, parts);
    for (ptrdiff_t i = 0; i < count; i++) {
        const Patch patch = patch_at(p, first + i);
        ptrdiff_t column = part_start(q->columns, panel, part, parts);
        ROLLED
        for (; column + LANES <= end; column += LANES)
            finish_patch(p, finish, context, outputs + i * width, patch, column, LANES);
        if (q->columns % LANES && column < end)
            finish_patch(p, finish, context, outputs + i * width, patch, column,
                         (int)(q->columns % LANES));
    }
}

/* Computes one part of the result. */
INLINE void winograd(const Winograd *p, Finish *finish, const void *context) {
    const Product *q = &p->product;
    const ptrdiff_t patches =
        p->images * patches_along(p, &q->geometry.y) * patches_along(p, &q->geometry.x);
    const int part = q->split_columns ? 0 : q->part, parts = q->split_columns ? 1 : q->parts;
    const ptrdiff_t end = part_start(patches, q->tile_rows, part + 1, parts);
    for (ptrdiff_t first = part_start(patches, q->tile_rows, part, parts); first < end;
         first += p->block)
        winograd_block(p, finish, context, first, smaller(p->block, end - first));
}

#endif
