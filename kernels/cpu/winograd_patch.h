/* The patches of winograd.h and winograd_integers.h, their products, and the transforms of floats
   along one axis.

   There the larger patch interpolates at 0, +-5/8, +-3/2 and infinity, which rounds less than whole
   numbers do. src/backend/cpu/forms/winograd.c transforms the weights to match. */
#ifndef TEMPRA_KERNELS_CPU_WINOGRAD_PATCH_H
#define TEMPRA_KERNELS_CPU_WINOGRAD_PATCH_H

#include "kernels/cpu/winograd_shared.h"

typedef struct {
    /* Its x, geometry and zeros are the convolution's, and its weights are one set of panels for
       each position. Its tiling is that of each position's product. */
    Product product;
    ptrdiff_t images;
    int patch;       /* 2 or 4. */
    int is_inline;   /* The weights are the filter's own instead: see winograd_inline.h. */
    ptrdiff_t block; /* Patches at a time: a multiple of the tile's rows. */
    /* For each part and position: a block of transformed inputs, one of results, and a float for
       each patch, which the first position uses as a flag. */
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
    return (p->columns + stored_panel(p) - 1) / stored_panel(p) * stored_panel(p);
}

/* Where the columns of this thread's part start, or with `next` those of the one after it. */
INLINE ptrdiff_t column_of_part(const Product *q, int next) {
    return part_start(q->columns, (ptrdiff_t)q->tile_vectors * LANES,
                      (q->split_columns ? q->part : 0) + next, q->split_columns ? q->parts : 1);
}

/* The same for its patches. */
INLINE ptrdiff_t patch_of_part(const Winograd *p, int next) {
    const Product *q = &p->product;
    const ptrdiff_t patches =
        p->images * patches_along(p, &q->geometry.y) * patches_along(p, &q->geometry.x);
    return part_start(patches, q->tile_rows, (q->split_columns ? 0 : q->part) + next,
                      q->split_columns ? 1 : q->parts);
}

/* Each position's product, on weights that were transformed beforehand. */
INLINE void multiply_stored(const Winograd *p, Finish *keep, float *outputs, const float *inputs,
                            ptrdiff_t count) {
    const Product *q = &p->product;
    const ptrdiff_t positions = (ptrdiff_t)(p->patch + 2) * (p->patch + 2),
                    width = padded_columns(q);
    ROLLED
    for (ptrdiff_t position = 0; position < positions; position++) {
        const Results results = {outputs + position * p->position_step, width};
        const Product one = {
            .x = inputs + position * p->position_step,
            .w = (const float *)q->w + position * q->depth * width,
            .rows = count,
            .columns = q->columns,
            .depth = q->depth,
            .row_step = q->depth,
            .format = q->format,
#if USES_SHARED_PANELS
            .panel = q->panel,
#endif
            .tile_rows = q->tile_rows,
            .tile_vectors = q->tile_vectors,
            .last_rows = q->last_rows,
            .last_vectors = q->last_vectors,
            .block_tiles = p->block,
            .prefetch_bytes = q->prefetch_bytes,
            .unrolled = 1,
            .part = q->split_columns ? q->part : 0,
            .parts = q->split_columns ? q->parts : 1,
            .split_columns = 1
        };
        tiled_product(&one, keep, &results);
    }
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

/* The patch + 2 rows of as many pixels that a patch reads. */
INLINE void find_pixels(const Winograd *p, const float **pixels, Patch patch) {
    const Product *q = &p->product;
    const Geometry *g = &q->geometry;
    const ptrdiff_t span = p->patch + 2;
    for (ptrdiff_t dy = 0; dy < span; dy++) {
        UNROLL
        for (ptrdiff_t dx = 0; dx < 6; dx++) {
            const ptrdiff_t y = patch.y + dy - g->y.before, x = patch.x + dx - g->x.before;
            if (dx < span)
                pixels[dy * span + dx] =
                    is_inside(&g->y, y) & is_inside(&g->x, x)
                        ? q->x + patch.image * g->image_step + y * g->y.step + x * g->x.step
                        : q->zeros;
        }
    }
}

#endif
