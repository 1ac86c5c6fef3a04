/* The gradient of a 3x3 convolution's weights, by the transpose of winograd.h. For a block of
   patches, the inputs and the 4x4 gradients are transformed. At each of the 36 positions their
   outer products are summed over the block, and those sums are transformed back into nine taps.

   A patch with an outlier among its inputs, or a gradient that is not finite, is added directly. */
#ifndef TEMPRA_KERNELS_CPU_WINOGRAD_CORRELATE_H
#define TEMPRA_KERNELS_CPU_WINOGRAD_CORRELATE_H

#include "kernels/cpu/winograd.h"

/* Everything but the pointers and the sizes that a run decides must be a literal. */
typedef struct {
    /* The convolution, without weights. For each position its scratch has `block` rows of
       transformed inputs, as many of one panel's gradients, the sums of `chunk` channels by that
       panel, and a float for each patch, which the first position uses as a flag. */
    Winograd conv;
    const float *g; /* Dense. */
    float *y;       /* [9][depth][columns] */
    ptrdiff_t row_step, chunk;
} WinogradCorrelation;

/* The transpose of transform_results(). */
INLINE void transform_gradients(vfloat *m, const vfloat *g) {
    const float a = 0.625F, b = 1.5F;
    const vfloat even_a = vfma(g[2], vsplat(a * a), g[0]), odd_a = vfma(g[3], vsplat(a * a), g[1]);
    const vfloat even_b = vfma(g[2], vsplat(b * b), g[0]), odd_b = vfma(g[3], vsplat(b * b), g[1]);
    m[0] = g[0];
    m[1] = vfma(odd_a, vsplat(a), even_a);
    m[2] = vfma(odd_a, vsplat(-a), even_a);
    m[3] = vfma(odd_b, vsplat(b), even_b);
    m[4] = vfma(odd_b, vsplat(-b), even_b);
    m[5] = g[3];
}

/* The transpose of the weights' transform for winograd(). */
INLINE void transform_sums(vfloat *taps, const vfloat *m) {
    const float a = 0.625F, b = 1.5F;
    const float at_a = 0.5F / (a * a * (a * a - b * b)), at_b = 0.5F / (b * b * (b * b - a * a));
    const vfloat even_a = vadd(m[1], m[2]), even_b = vadd(m[3], m[4]);
    taps[0] = vfma(even_a, vsplat(at_a),
                   vfma(even_b, vsplat(at_b), vmul(m[0], vsplat(1 / (a * a * b * b)))));
    taps[1] = vfma(vsub(m[1], m[2]), vsplat(a * at_a), vmul(vsub(m[3], m[4]), vsplat(b * at_b)));
    taps[2] = vfma(even_a, vsplat(a * a * at_a), vfma(even_b, vsplat(b * b * at_b), m[5]));
}

/* Where the gradient of one of a patch's outputs is, or NULL beyond the image's edge. */
INLINE const float *gradient_at(const WinogradCorrelation *p, Patch patch, ptrdiff_t dy,
                                ptrdiff_t dx) {
    const Geometry *g = &p->conv.product.geometry;
    const ptrdiff_t y = patch.y + dy, x = patch.x + dx;
    return ((y < g->y.count) & (x < g->x.count))
               ? p->g + ((patch.image * g->y.count + y) * g->x.count + x) * p->conv.product.columns
               : NULL;
}

/* Returns a vector that is NaN wherever one of the gradients is not finite, and otherwise zero. */
INLINE vfloat spread_gradients(const WinogradCorrelation *p, float *to, Patch patch,
                               ptrdiff_t column, int lanes) {
    vfloat half[4][6], line[4], spread[6];
    ROLLED
    for (ptrdiff_t y = 0; y < 4; y++) {
        EACH(x, 4) {
            const float *given = gradient_at(p, patch, y, x);
            line[x] = given ? vload_part(given + column, lanes) : vsplat(0);
        }
        transform_gradients(half[y], line);
    }
    vfloat check = vsplat(0);
    ROLLED
    for (ptrdiff_t x = 0; x < 6; x++) {
        EACH(y, 4)
            line[y] = half[y][x];
        transform_gradients(spread, line);
        EACH(y, 6)
            vstore(to + (y * 6 + x) * p->conv.position_step, spread[y]);
        check = vfma(spread[3], vsplat(0), check);
    }
    return check;
}

COLD void clear_positions(float *from, ptrdiff_t position_step, ptrdiff_t count) {
    for (ptrdiff_t position = 0; position < 36; position++)
        memset(from + position * position_step, 0, (size_t)count * sizeof(float));
}

/* Adds one patch to the channels from `first` up to `end`, in `width` columns. */
COLD void correlate_directly(const WinogradCorrelation *p, Patch patch, ptrdiff_t first,
                             ptrdiff_t end, ptrdiff_t column, ptrdiff_t width) {
    const Product *q = &p->conv.product;
    const float *pixels[36];
    find_pixels(&p->conv, pixels, patch);
    for (ptrdiff_t i = 0; i < (ptrdiff_t)16 * 9; i++) {
        const ptrdiff_t y = i / 9 / 4, x = i / 9 % 4, tap = i % 9;
        const float *g = gradient_at(p, patch, y, x);
        /* NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): the patch is the larger. */
        const float *inputs = pixels[(y + tap / 3) * 6 + x + tap % 3];
        for (ptrdiff_t c = first; g && inputs != q->zeros && c < end; c++)
            for (ptrdiff_t k = column; k < column + width; k++)
                p->y[(tap * q->depth + c) * q->columns + k] += inputs[c] * g[k];
    }
}

/* Returns whether the patch has to be added directly. */
INLINE int prepare_inputs(const WinogradCorrelation *p, float *to, Patch patch) {
    if (!RARELY(transform_patch(&p->conv, to, patch)))
        return 0;
    /* A copy, so that the compiler still knows the literals in the original. */
    const Winograd copy = p->conv;
    if (!has_outlier(&copy, patch))
        return 0;
    clear_positions(to, copy.position_step, copy.product.depth);
    return 1;
}

INLINE void sum_over_patches(const WinogradCorrelation *p, float *to, const float *x,
                             const float *g, ptrdiff_t count, int rows, int vectors) {
    const ptrdiff_t panel = (ptrdiff_t)p->conv.product.tile_vectors * LANES;
    vfloat sums[MOST_SUMS];
    OPAQUE(x);
    OPAQUE(g);
    EACH(i, (ptrdiff_t)rows * vectors)
        sums[i] = vsplat(0);
    ROLLED
    for (ptrdiff_t i = 0; i < count; i++) {
        vfloat factors[8];
        EACH(v, vectors)
            factors[v] = vload(g + i * panel + v * LANES);
        EACH(r, rows) {
            EACH(v, vectors)
                sums[r * vectors + v] =
                    vfma(vsplat(x[i * p->row_step + r]), factors[v], sums[r * vectors + v]);
        }
    }
    EACH(i, (ptrdiff_t)rows * vectors)
        vstore(to + i / vectors * panel + i % vectors * LANES, sums[i]);
}

INLINE void add_taps(const WinogradCorrelation *p, float *to, const float *sums, int lanes,
                     int is_first) {
    const ptrdiff_t tap_step = p->conv.product.depth * p->conv.product.columns;
    vfloat half[6][3], line[6], taps[3];
    EACH(y, 6) {
        EACH(x, 6)
            line[x] = vload(sums + (y * 6 + x) * p->conv.position_step);
        transform_sums(half[y], line);
    }
    EACH(x, 3) {
        EACH(y, 6)
            line[y] = half[y][x];
        transform_sums(taps, line);
        EACH(y, 3) {
            float *tap = to + (y * 3 + x) * tap_step;
            vstore_part(tap, is_first ? taps[y] : vadd(vload_part(tap, lanes), taps[y]), lanes);
        }
    }
}

/* The patches of a block, and the places in the scratch. */
typedef struct {
    ptrdiff_t first, count;
    float *inputs, *gradients, *sums, *outliers;
} PatchBlock;

/* One chunk of channels by one panel. */
INLINE void correlate_chunk(const WinogradCorrelation *p, const PatchBlock *b, ptrdiff_t channel,
                            ptrdiff_t channels, ptrdiff_t column, ptrdiff_t width) {
    const Product *q = &p->conv.product;
    const ptrdiff_t panel = (ptrdiff_t)q->tile_vectors * LANES, rest = q->depth % q->tile_rows;
    const int vectors = (int)((width + LANES - 1) / LANES);
    ROLLED
    for (ptrdiff_t position = 0; position < 36; position++) {
        const ptrdiff_t at = position * p->conv.position_step;
        ptrdiff_t row = 0;
        ROLLED
        for (; row + q->tile_rows <= channels; row += q->tile_rows)
            sum_over_patches(p, b->sums + at + row * panel, b->inputs + at + channel + row,
                             b->gradients + at, b->count, q->tile_rows, vectors);
        if (rest && row < channels)
            sum_over_patches(p, b->sums + at + row * panel, b->inputs + at + channel + row,
                             b->gradients + at, b->count, (int)rest, vectors);
    }
    ROLLED
    for (ptrdiff_t row = 0; row < channels; row++) {
        float *to = p->y + (channel + row) * q->columns + column;
        ptrdiff_t k = 0;
        ROLLED
        for (; k + LANES <= width; k += LANES)
            add_taps(p, to + k, b->sums + row * panel + k, LANES, !b->first);
        if (width % LANES)
            add_taps(p, to + k, b->sums + row * panel + k, (int)(width % LANES), !b->first);
    }
}

/* The channels from `first` up to `end` by one panel. */
INLINE void correlate_panel(const WinogradCorrelation *p, const PatchBlock *b, ptrdiff_t first,
                            ptrdiff_t end, ptrdiff_t column, ptrdiff_t width) {
    const ptrdiff_t panel = (ptrdiff_t)p->conv.product.tile_vectors * LANES;
    uint64_t direct = 0;
    ROLLED
    for (ptrdiff_t i = 0; i < b->count; i++) {
        const Patch patch = patch_at(&p->conv, b->first + i);
        float *to = b->gradients + i * panel;
        vfloat check = vsplat(b->outliers[i]);
        ptrdiff_t k = 0;
        ROLLED
        for (; k + LANES <= width; k += LANES)
            check = vadd(check, spread_gradients(p, to + k, patch, column + k, LANES));
        if (width % LANES)
            check =
                vadd(check, spread_gradients(p, to + k, patch, column + k, (int)(width % LANES)));
        if (RARELY(vadd_lanes(check) != 0)) {
            clear_positions(to, p->conv.position_step, panel);
            direct |= (uint64_t)1 << i;
        }
    }
    ROLLED
    for (ptrdiff_t channel = first; channel < end; channel += p->chunk)
        correlate_chunk(p, b, channel, smaller(p->chunk, end - channel), column, width);
    if (RARELY(direct)) {
        const WinogradCorrelation copy = *p;
        for (ptrdiff_t i = 0; i < b->count; i++)
            if (direct >> i & 1)
                correlate_directly(&copy, patch_at(&copy.conv, b->first + i), first, end, column,
                                   width);
    }
}

/* Computes one part of the result: some chunks of some panels. A block has at most 64 patches. */
INLINE void winograd_correlate(const WinogradCorrelation *p) {
    const Winograd *conv = &p->conv;
    const Product *q = &conv->product;
    const ptrdiff_t panel = (ptrdiff_t)q->tile_vectors * LANES;
    const ptrdiff_t patches =
        conv->images * patches_along(conv, &q->geometry.y) * patches_along(conv, &q->geometry.x);
    const ptrdiff_t chunks = (q->depth + p->chunk - 1) / p->chunk,
                    pieces = chunks * ((q->columns + panel - 1) / panel);
    const ptrdiff_t start = part_start(pieces, 1, q->part, q->parts),
                    stop = part_start(pieces, 1, q->part + 1, q->parts);
    PatchBlock b;
    b.inputs = conv->scratch;
    b.gradients = b.inputs + conv->block * p->row_step;
    b.sums = b.gradients + conv->block * panel;
    b.outliers = b.sums + p->chunk * panel;
    for (b.first = 0; start < stop && (!b.first || b.first < patches); b.first += conv->block) {
        b.count = smaller(conv->block, patches - b.first);
        ROLLED
        for (ptrdiff_t i = 0; i < b.count; i++)
            b.outliers[i] =
                (float)prepare_inputs(p, b.inputs + i * p->row_step, patch_at(conv, b.first + i));
        ROLLED
        for (ptrdiff_t piece = start; piece < stop; piece += chunks - piece % chunks) {
            const ptrdiff_t column = piece / chunks * panel, first = piece % chunks * p->chunk;
            const ptrdiff_t end = smaller(first + (stop - piece) * p->chunk, q->depth);
            if (q->columns % panel && column + panel > q->columns)
                correlate_panel(p, &b, first, end, column, q->columns % panel);
            else
                correlate_panel(p, &b, first, end, column, panel);
        }
    }
}

#endif
