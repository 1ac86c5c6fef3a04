/* The strips of winograd_strips.h, and their transforms.

   Six points are 0, +-5/8, +-3/2 and infinity, and eight are 0, +-1/2, +-1, +-2 and infinity.
   src/backend/cpu/forms/winograd_strips.c works out the weights' factors to match. */
#ifndef TEMPRA_KERNELS_CPU_WINOGRAD_STRIP_H
#define TEMPRA_KERNELS_CPU_WINOGRAD_STRIP_H

#include "kernels/cpu/winograd_shared.h"

typedef struct {
    /* Its x is the convolution's. Its weights are panels of [taps along][taps across][depth], and
       its tiling is that of each position's product. */
    Product product;
    /* No tap lies outside. A patch lies along the first axis, which has a stride of 1. */
    Axis along, across;
    int is_along_y;
    ptrdiff_t images, image_step;
    int span; /* The points, and so the inputs of a patch: 6 or 8. */
    /* The channels of the last tap along. Any after them are padding, with weights of zero. */
    ptrdiff_t last_depth;
    ptrdiff_t lines; /* Of outputs, in a strip. */
    ptrdiff_t block; /* Strips at a time. */
    const float
        *factors; /* [span / 2][taps along]: what each tap adds at 0 and at each positive point. */
    /* For each part: a block of transformed inputs and one panel of results, for each position;
       then two panels of weights; then a flag for each patch, and two floats for each line of a
       strip. */
    float *scratch;
    ptrdiff_t position_step;
} Strips;

INLINE ptrdiff_t patch_outputs(const Strips *p) {
    return p->span + 1 - p->along.taps;
}

INLINE ptrdiff_t inputs_for(const Axis *axis, ptrdiff_t outputs) {
    return outputs ? (outputs - 1) * axis->stride + axis->taps : 0;
}

/* The outputs of a run lie a dilation apart, so that their taps coincide. */
INLINE ptrdiff_t runs_along(const Axis *axis, ptrdiff_t length) {
    const ptrdiff_t group = length * axis->dilation;
    return axis->count / group * axis->dilation + smaller(axis->count % group, axis->dilation);
}

typedef struct {
    ptrdiff_t first, count;
} OutputRun;

INLINE OutputRun output_run(const Axis *axis, ptrdiff_t length, ptrdiff_t index) {
    const ptrdiff_t gap = axis->dilation, first = index / gap * length * gap + index % gap;
    const OutputRun run = {first, smaller((axis->count - first + gap - 1) / gap, length)};
    return run;
}

/* The patches of a few lines, one above the other. */
typedef struct {
    const float *x;           /* Its first input. */
    ptrdiff_t row;            /* Its first output. */
    ptrdiff_t outputs, lines; /* Those that lie within the image. */
} Strip;

INLINE ptrdiff_t strip_count(const Strips *p) {
    return p->images * runs_along(&p->across, p->lines) * runs_along(&p->along, patch_outputs(p));
}

/* The rows of the result that lie between two outputs of an image. */
INLINE ptrdiff_t rows_apart(const Strips *p, ptrdiff_t across, ptrdiff_t along) {
    return p->is_along_y ? along * p->across.count + across : across * p->along.count + along;
}

INLINE Strip strip_at(const Strips *p, ptrdiff_t index) {
    const ptrdiff_t patches = runs_along(&p->along, patch_outputs(p)),
                    bands = runs_along(&p->across, p->lines), image = index / patches / bands;
    const OutputRun patch = output_run(&p->along, patch_outputs(p), index % patches),
                    band = output_run(&p->across, p->lines, index / patches % bands);
    const Strip strip = {
        p->product.x + image * p->image_step + band.first * p->across.stride * p->across.step +
            patch.first * p->along.step,
        image * p->along.count * p->across.count + rows_apart(p, band.first, patch.first),
        patch.count, band.count};
    return strip;
}

INLINE const float *strip_input(const Strips *p, const Strip *strip, ptrdiff_t line, ptrdiff_t i) {
    return strip->x + line * p->across.dilation * p->across.step +
           i * p->along.dilation * p->along.step;
}

INLINE ptrdiff_t strip_row(const Strips *p, const Strip *strip, ptrdiff_t line, ptrdiff_t i) {
    return strip->row + rows_apart(p, line * p->across.dilation, i * p->along.dilation);
}

/* The weights of the first tap along, for the vector at `column`. */
INLINE const char *strip_weights(const Strips *p, ptrdiff_t column) {
    const Product *q = &p->product;
    const ptrdiff_t rows = p->along.taps * p->across.taps * q->depth;
    return (const char *)q->w + place_in_panels(column, rows, stored_panel(q)) * weight_size(q);
}

INLINE float paired_point(int span, ptrdiff_t pair) {
    if (span == 6)
        return pair ? 1.5F : 0.625F;
    return pair == 2 ? 2 : pair ? 1 : 0.5F;
}

INLINE float squared_point(int span, ptrdiff_t pair) {
    return paired_point(span, pair) * paired_point(span, pair);
}

/* Every other one of `d`, by the coefficients of the product of (t - a * a) over the pairs of
   points a other than one. */
INLINE vfloat sum_by_other_roots(int span, const vfloat *d, ptrdiff_t pair) {
    if (span == 6)
        return vfma(d[0], vsplat(-squared_point(span, 1 - pair)), d[2]);
    const float a = squared_point(span, (pair + 1) % 3), b = squared_point(span, (pair + 2) % 3);
    return vfma(d[0], vsplat(a * b), vfma(d[2], vsplat(-a - b), d[4]));
}

/* The same over all the pairs. */
INLINE vfloat sum_by_roots(int span, const vfloat *d) {
    const float a = squared_point(span, 0), b = squared_point(span, 1);
    if (span == 6)
        return vfma(d[0], vsplat(a * b), vfma(d[2], vsplat(-a - b), d[4]));
    return vfma(vsub(d[2], d[4]), vsplat(5.25F), vsub(d[6], d[0]));
}

INLINE void transform_line(int span, vfloat *r, const vfloat *d) {
    r[0] = sum_by_roots(span, d);
    EACH(pair, span / 2 - 1) {
        const vfloat even = sum_by_other_roots(span, d + 2, pair),
                     odd = sum_by_other_roots(span, d + 1, pair);
        r[2 * pair + 1] = vfma(odd, vsplat(paired_point(span, pair)), even);
        r[2 * pair + 2] = vfma(vneg(odd), vsplat(paired_point(span, pair)), even);
    }
    r[span - 1] = sum_by_roots(span, d + 1);
}

/* Output j is the sum of each position's product times its point to the power j. */
INLINE void transform_line_back(int span, ptrdiff_t outputs, vfloat *y, const vfloat *m) {
    y[0] = m[0];
    y[outputs - 1] = m[span - 1];
    EACH(pair, span / 2 - 1) {
        const vfloat even = vadd(m[2 * pair + 1], m[2 * pair + 2]),
                     odd = vsub(m[2 * pair + 1], m[2 * pair + 2]);
        float power = 1;
        EACH(j, outputs) {
            const vfloat term = j % 2 ? odd : even;
            y[j] = pair || !j || j == outputs - 1 ? vfma(term, vsplat(power), y[j])
                                                  : vmul(term, vsplat(power));
            power *= paired_point(span, pair);
        }
    }
}

#endif
