/* Winograd's method mixes all the inputs of a patch, and counts on their cancelling outside each
   output's window. A NaN, an infinity or a fill value such as 1e20 does not cancel, so a patch that
   holds one is computed directly.

   Every patch gets a quick test. The windows of each 2x2 outputs share a pixel, their witness. If
   no witness is WINOGRAD_SPREAD times fainter than the whole patch, no window is, and the rounding
   errors are small beside every one. Only the other patches are measured pixel by pixel. */
#ifndef TEMPRA_KERNELS_CPU_WINOGRAD_OUTLIERS_H
#define TEMPRA_KERNELS_CPU_WINOGRAD_OUTLIERS_H

#include "kernels/cpu/winograd_inline.h"

/* Sums of squares, over the channels so far. */
typedef struct {
    const float *witnesses[4];
    vfloat of_witnesses[4], of_patch;
} Energies;

/* The small patch has a second, in case the first is itself the outlier. */
INLINE int witness_count(const Winograd *p) {
    return p->patch == 2 ? 2 : 4;
}

INLINE void start_energies(const Winograd *p, Energies *energies, const float *const *pixels,
                           Patch patch) {
    const Geometry *g = &p->product.geometry;
    /* Outputs beyond the image's edge need none. */
    const ptrdiff_t far = p->patch / 2, down = patch.y + far < g->y.count ? far : 0,
                    across = patch.x + far < g->x.count ? far : 0;
    energies->of_patch = vsplat(0);
    EACH(i, witness_count(p)) {
        const ptrdiff_t y = 1 + i % 2 * down, x = 1 + (i + 1) / 2 % 2 * across;
        energies->witnesses[i] = pixels[y * (p->patch + 2) + x];
        energies->of_witnesses[i] = vsplat(0);
    }
}

INLINE void add_line_energy(const Winograd *p, Energies *energies, const vfloat *line) {
    vfloat sum = vmul(line[0], line[0]);
    UNROLL
    for (int x = 1; x < p->patch + 2; x++)
        sum = vfma(line[x], line[x], sum);
    energies->of_patch = vadd(energies->of_patch, sum);
}

INLINE void add_witness_energies(const Winograd *p, Energies *energies, ptrdiff_t channel,
                                 int lanes) {
    EACH(i, witness_count(p)) {
        const vfloat x = vload_part(energies->witnesses[i] + channel, lanes);
        energies->of_witnesses[i] = vfma(x, x, energies->of_witnesses[i]);
    }
}

/* A NaN fails the comparison, and so does a square that overflowed. */
INLINE int is_suspect(const Winograd *p, const Energies *energies) {
    const vfloat share = vsplat(-1.0F / WINOGRAD_SPREAD / WINOGRAD_SPREAD);
    vfloat margins[4];
    EACH(i, 4)
        margins[i] = vfma(energies->of_patch, share, energies->of_witnesses[i % witness_count(p)]);
    return !(vleast_of_four_sums(margins) >= 0);
}

/* A filter's own weight, from the transformed ones of a channel and a vector of features. Along
   each axis the first and last positions are multiples of the first and last taps, and the middle
   tap is a multiple of the difference between positions 1 and 2. What is left of a zero is
   rounding, which an outlier would magnify. */
INLINE vfloat recover_weight(const Winograd *p, const float *w, ptrdiff_t tap_y, ptrdiff_t tap_x) {
    const float a = 0.625F, b = 1.5F;
    const float factors[2][3] = {{1, 1, 1}, {a * a * b * b, a * (a * a - b * b), 1}};
    const ptrdiff_t span = p->patch + 2, step = p->product.depth * padded_columns(&p->product);
    const ptrdiff_t firsts[3] = {0, 1, span - 1};
    vfloat sum = vsplat(0), size = vsplat(0);
    ROLLED
    for (ptrdiff_t y = 0; y <= tap_y % 2; y++) {
        ROLLED
        for (ptrdiff_t x = 0; x <= tap_x % 2; x++) {
            const vfloat term = vload(w + ((firsts[tap_y] + y) * span + firsts[tap_x] + x) * step);
            sum = y == x ? vadd(sum, term) : vsub(sum, term);
            size = vadd(size, vabs(term));
        }
    }
    sum = vselect(vless(vabs(sum), vmul(size, vsplat(1.0F / (1 << 22)))), vsplat(0), sum);
    return vmul(sum, vsplat(factors[p->patch == 4][tap_y] * factors[p->patch == 4][tap_x]));
}

INLINE vfloat filter_weight(const Winograd *p, ptrdiff_t column, ptrdiff_t channel, ptrdiff_t tap) {
    const Product *q = &p->product;
    const ptrdiff_t panel = stored_panel(q);
#if USES_INLINE_TRANSFORMS
    if (p->is_inline)
        return load_weights(
            q, own_weights(q, column) + (9 * channel + tap) * panel * weight_size(q), LANES);
#endif
    const float *w = (const float *)q->w + place_in_panels(column, q->depth, panel);
    return recover_weight(p, w + channel * panel, tap / 3, tap % 3);
}

INLINE void sum_directly(const Winograd *p, float *sums, const float *const *pixels,
                         ptrdiff_t column) {
    const Product *q = &p->product;
    const ptrdiff_t span = p->patch + 2;
    ROLLED
    for (int i = 0; i < p->patch * p->patch; i++)
        vstore(sums + i * p->position_step, vsplat(0));
    ROLLED
    for (ptrdiff_t k = 0; k < 9 * q->depth; k++) {
        const ptrdiff_t channel = k / 9, tap_y = k % 9 / 3, tap_x = k % 3;
        const vfloat weight = filter_weight(p, column, channel, k % 9);
        ROLLED
        for (ptrdiff_t y = 0; y < p->patch; y++) {
            ROLLED
            for (ptrdiff_t x = 0; x < p->patch; x++) {
                float *sum = sums + (y * p->patch + x) * p->position_step;
                /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a patch is never empty. */
                const float input = pixels[(y + tap_y) * span + x + tap_x][channel];
                vstore(sum, vfma(vsplat(input), weight, vload(sum)));
            }
        }
    }
}

/* Whether a suspect patch has an outlier. `occupied` gets a bit for each pixel that is not zero. */
INLINE int measure_patch(const Winograd *p, const float *const *pixels, uint64_t *occupied) {
    const ptrdiff_t span = p->patch + 2;
    float largest = 0, faintest = INFINITY;
    int huge = 0;
    *occupied = 0;
    ROLLED
    for (ptrdiff_t i = 0; i < span * span; i++) {
        const float size = largest_magnitude(pixels[i], p->product.depth);
        largest = size > largest ? size : largest;
        faintest = size > 0 && size < faintest ? size : faintest;
        *occupied |= (uint64_t)(size != 0) << i;
        /* Among zeros, or among its like, a fill value has nothing to stand out from. */
        huge |= !(size < WINOGRAD_SPREAD * WINOGRAD_SPREAD);
    }
    return huge || faintest * WINOGRAD_SPREAD < largest;
}

COLD int has_outlier(const Winograd *p, Patch patch) {
    const float *pixels[36];
    uint64_t occupied;
    find_pixels(p, pixels, patch);
    return measure_patch(p, pixels, &occupied);
}

/* For a suspect patch. If it has an outlier, this replaces its first products, in the columns up to
   `end`, with its outputs, and returns MENDED_DIRECTLY. Otherwise it returns a bit for each output
   whose window is all zeros, as is common, and which so needs only to be cleared. */
COLD int32_t mend_patch(const Winograd *p, float *products, Patch patch, ptrdiff_t column,
                        ptrdiff_t end) {
    const ptrdiff_t span = p->patch + 2;
    const float *pixels[36];
    uint64_t occupied;
    find_pixels(p, pixels, patch);
    if (measure_patch(p, pixels, &occupied)) {
        ROLLED
        for (; column < end; column += LANES)
            sum_directly(p, products + column, pixels, column);
        return MENDED_DIRECTLY;
    }
    const uint64_t window = 7U | 7U << span | 7U << 2 * span;
    int32_t empty = 0;
    ROLLED
    for (int i = 0; i < p->patch * p->patch; i++)
        empty |= (int32_t) !(occupied >> (i / p->patch * span + i % p->patch) & window) << i;
    return empty;
}

/* Output `index` of a patch for which mend_patch() did not return 0. Clearing is a multiplication,
   so that a NaN among the weights stays. */
INLINE vfloat mended_result(const Winograd *p, const float *products, int32_t mended,
                            ptrdiff_t index, vfloat result) {
    return mended == MENDED_DIRECTLY ? vload(products + index * p->position_step)
                                     : vmul(result, vsplat((float)(~mended >> index & 1)));
}

#endif
