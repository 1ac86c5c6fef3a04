/* Convolutions of 3 to 7 taps by Winograd's minimal filtering along one axis. A patch of four
   outputs of five taps takes 8 multiplications instead of 20. Along the other axis the taps are
   summed directly, so each position is one matrix product whose depth has several lines.

   The weights are the filter's own. A panel of them is transformed for two positions at a time,
   just before the block of strips that uses it.

   Outliers are found as in winograd_outliers.h. Two inputs of each line are the witnesses, and
   every output's window holds one of them. */
#ifndef TEMPRA_KERNELS_CPU_WINOGRAD_STRIPS_H
#define TEMPRA_KERNELS_CPU_WINOGRAD_STRIPS_H

#include "kernels/cpu/winograd_strip.h"

#include <string.h>

INLINE ptrdiff_t strip_depth(const Strips *p) {
    return p->across.taps * p->product.depth;
}

INLINE ptrdiff_t strips_in_tile(const Strips *p) {
    return p->lines > 1 ? 1 : p->product.tile_rows;
}

INLINE ptrdiff_t strip_floats(const Strips *p) {
    return inputs_for(&p->across, p->lines) * p->product.depth;
}

/* Adds to `margins` the energy of each witness, less its least share of the line's. The witnesses
   avoid the last tap, and the padding at the image's edge. */
INLINE void transform_strip_channels(const Strips *p, float *to, vfloat *margins,
                                     const Strip *strip, ptrdiff_t line, ptrdiff_t channel,
                                     int lanes) {
    const ptrdiff_t taps = p->along.taps, last = strip->outputs - 1,
                    first = smaller(taps - 2, last + (taps - 1) / 2);
    const ptrdiff_t witnesses[2] = {first, last > first ? last : first - 1};
    vfloat d[8], r[8], energy = vsplat(0);
    EACH(i, p->span) {
        d[i] = i < taps || !RARELY(i >= last + taps)
                   ? vload_part(strip_input(p, strip, line, i) + channel, lanes)
                   : vsplat(0);
        energy = i ? vfma(d[i], d[i], energy) : vmul(d[i], d[i]);
    }
    energy = vmul(energy, vsplat(-1.0F / WINOGRAD_SPREAD / WINOGRAD_SPREAD));
    EACH(i, 2) {
        const vfloat x = vload_part(strip_input(p, strip, line, witnesses[i]) + channel, lanes);
        margins[i] = vadd(margins[i], vfma(x, x, energy));
    }
    transform_line(p->span, r, d);
    EACH(i, p->span)
        vstore_part(to + i * p->position_step + channel, r[i], lanes);
}

/* MENDED_DIRECTLY if a patch has an outlier, and otherwise a bit for each output whose window is
   all zeros. */
COLD int32_t measure_strip(const Strips *p, const Strip *strip, ptrdiff_t line) {
    const ptrdiff_t taps = p->along.taps;
    float sizes[8] = {0}, as_last[8] = {0}, largest = 0;
    ROLLED
    for (ptrdiff_t i = 0; i < strip->outputs + taps - 1; i++) {
        ROLLED
        for (ptrdiff_t tap = 0; tap < p->across.taps; tap++) {
            const float *x = strip_input(p, strip, line * p->across.stride + tap, i);
            const float size = largest_magnitude(x, p->product.depth),
                        part = p->last_depth < p->product.depth
                                   ? largest_magnitude(x, p->last_depth)
                                   : size;
            if (!(size < WINOGRAD_SPREAD * WINOGRAD_SPREAD))
                return MENDED_DIRECTLY;
            sizes[i] = size > sizes[i] ? size : sizes[i];
            as_last[i] = part > as_last[i] ? part : as_last[i];
        }
        largest = sizes[i] > largest ? sizes[i] : largest;
    }
    int32_t empty = 0;
    for (ptrdiff_t i = 0; i < strip->outputs; i++) {
        float own = as_last[i + taps - 1];
        for (ptrdiff_t tap = 0; tap < taps - 1; tap++)
            own = sizes[i + tap] > own ? sizes[i + tap] : own;
        if (own > 0 && own * WINOGRAD_SPREAD < largest)
            return MENDED_DIRECTLY;
        empty |= (int32_t)(own == 0) << i;
    }
    return empty;
}

/* Sets a flag for each patch, as measure_strip() would. A NaN fails the quick test, and so does a
   square that overflowed. */
INLINE void transform_strip(const Strips *p, float *to, float *flags, float *margins,
                            const Strip *strip) {
    const ptrdiff_t depth = p->product.depth, count = inputs_for(&p->across, strip->lines);
    int is_clear = 1;
    ROLLED
    for (ptrdiff_t line = 0; line < count; line++) {
        vfloat sums[2] = {vsplat(0), vsplat(0)};
        ptrdiff_t channel = 0;
        ROLLED
        for (; channel + LANES <= depth; channel += LANES)
            transform_strip_channels(p, to + line * depth, sums, strip, line, channel, LANES);
        if (depth % LANES)
            transform_strip_channels(p, to + line * depth, sums, strip, line, channel,
                                     (int)(depth % LANES));
        EACH(i, 2) {
            margins[2 * line + i] = vadd_lanes(sums[i]);
            is_clear &= margins[2 * line + i] >= 0;
        }
    }
    const ptrdiff_t unfilled = count * depth < strip_floats(p) ? p->span : 0;
    ROLLED
    for (ptrdiff_t i = 0; i < unfilled; i++)
        memset(to + i * p->position_step + count * depth, 0,
               (size_t)(strip_floats(p) - count * depth) * sizeof *to);
    ROLLED
    for (ptrdiff_t line = 0; line < strip->lines; line++) {
        float sums[2] = {0, 0};
        for (ptrdiff_t i = 0; !is_clear && i < 2 * p->across.taps; i += 2) {
            sums[0] += margins[2 * line * p->across.stride + i];
            sums[1] += margins[2 * line * p->across.stride + i + 1];
        }
        flags[line] = 0;
        if (RARELY(!(sums[0] >= 0 && sums[1] >= 0))) {
            /* Copies, so that the compiler still knows the literals in the originals. */
            const Strips copy = *p;
            const Strip suspect = *strip;
            flags[line] = (float)measure_strip(&copy, &suspect, line);
        }
    }
}

/* Replaces a patch's first products, for one vector of features, with its outputs. */
COLD void sum_strip_directly(const Strips *p, float *sums, const Strip *strip, ptrdiff_t line,
                             ptrdiff_t column) {
    const Product *q = &p->product;
    const ptrdiff_t taps = p->along.taps, step = stored_panel(q) * weight_size(q);
    ROLLED
    for (ptrdiff_t i = 0; i < strip->outputs; i++) {
        vfloat sum = vsplat(0);
        ROLLED
        for (ptrdiff_t tap = 0; tap < taps * p->across.taps; tap++) {
            const ptrdiff_t ahead = tap / p->across.taps;
            const float *x =
                strip_input(p, strip, line * p->across.stride + tap % p->across.taps, i + ahead);
            const char *w = strip_weights(p, column) + tap * q->depth * step;
            const ptrdiff_t depth = ahead == taps - 1 ? p->last_depth : q->depth;
            ROLLED
            for (ptrdiff_t k = 0; k < depth; k++)
                sum = vfma_splat(x[k], load_weights(q, w + k * step, LANES), sum);
        }
        vstore(sums + i * p->position_step, sum);
    }
}

/* The weights of two positions, for the panel at `column`: of a pair of points, or with `pair` 0 of
   zero and infinity. */
INLINE void combine_taps(const Strips *p, float *to, ptrdiff_t pair, ptrdiff_t column) {
    const Product *q = &p->product;
    const ptrdiff_t taps = p->along.taps, step = stored_panel(q) * weight_size(q),
                    tap_step = strip_depth(p) * step, panel = (ptrdiff_t)q->tile_vectors * LANES;
    const char *starts[8];
    vfloat factors[7];
    EACH(v, q->tile_vectors)
        starts[v] = strip_weights(p, column + v * LANES < q->columns ? column + v * LANES : column);
    EACH(tap, taps)
        factors[tap] = vsplat(p->factors[pair * taps + tap]);
    ROLLED
    for (ptrdiff_t k = 0; k < strip_depth(p); k++, to += panel) {
        EACH(v, q->tile_vectors) {
            const char *w = starts[v] + k * step;
            vfloat even = vmul(load_weights(q, w, LANES), factors[0]), odd = even;
            if (pair) {
                odd = vmul(load_weights(q, w + tap_step, LANES), factors[1]);
                EACH(i, taps - 2) {
                    const vfloat weight = load_weights(q, w + (i + 2) * tap_step, LANES);
                    if (i % 2)
                        odd = vfma(weight, factors[i + 2], odd);
                    else
                        even = vfma(weight, factors[i + 2], even);
                }
            }
            vstore(to + v * LANES, pair ? vadd(even, odd) : even);
            vstore(to + strip_depth(p) * panel + v * LANES,
                   pair ? vsub(even, odd) : load_weights(q, w + (taps - 1) * tap_step, LANES));
        }
    }
}

/* A strip's lines are the rows of a product. If it has only one, the strips are. Meanwhile the
   tiles fetch their share of the weights at `ahead`. */
INLINE void multiply_strips(const Strips *p, float *results, const float *inputs,
                            const float *weights, ptrdiff_t count, uintptr_t ahead) {
    const Product *q = &p->product;
    const ptrdiff_t panel = (ptrdiff_t)q->tile_vectors * LANES;
    const ptrdiff_t products = p->lines > 1 ? count : 1;
    ROLLED
    for (ptrdiff_t i = 0; i < products; i++) {
        const Results kept = {results + i * p->lines * panel, panel};
        const Product one = {.x = inputs + i * strip_floats(p),
                             .w = weights,
                             .rows = p->lines > 1 ? p->lines : count,
                             .columns = panel,
                             .depth = strip_depth(p),
                             .row_step =
                                 p->lines > 1 ? p->across.stride * q->depth : strip_floats(p),
                             .tile_rows = q->tile_rows,
                             .tile_vectors = q->tile_vectors,
                             .last_rows = q->last_rows,
                             .prefetch_bytes = q->prefetch_bytes,
                             .unrolled = 1};
        ahead = product_panel(&one, keep_result, &kept, 0, tiles_in_run(&one), 0, q->tile_vectors,
                              panel, ahead);
    }
}

INLINE void finish_strip_patch(const Strips *p, Finish *finish, const void *context, float *from,
                               const Strip *strip, ptrdiff_t line, int32_t mended, ptrdiff_t column,
                               int lanes) {
    vfloat m[8], y[6];
    EACH(i, p->span)
        m[i] = vload(from + i * p->position_step);
    transform_line_back(p->span, patch_outputs(p), y, m);
    if (RARELY(mended)) {
        const Strips copy = *p;
        const Strip suspect = *strip;
        if (mended == MENDED_DIRECTLY)
            sum_strip_directly(&copy, from, &suspect, line, column);
        /* Clearing is a multiplication, so that a NaN among the weights stays. */
        EACH(i, patch_outputs(p))
            y[i] = mended == MENDED_DIRECTLY ? vload(from + i * p->position_step)
                                             : vmul(y[i], vsplat((float)(~mended >> i & 1)));
    }
    if (p->product.unrolled) {
        EACH(i, patch_outputs(p)) {
            if (!i || !RARELY(i >= strip->outputs))
                finish(context, strip_row(p, strip, line, i), column, y[i], vsplat_integer(0),
                       lanes);
        }
        return;
    }
    ROLLED
    for (ptrdiff_t i = 0; i < strip->outputs; i++)
        finish(context, strip_row(p, strip, line, i), column, y[i], vsplat_integer(0), lanes);
}

INLINE void finish_strip(const Strips *p, Finish *finish, const void *context, float *results,
                         const float *flags, const Strip *strip, ptrdiff_t first) {
    const Product *q = &p->product;
    const ptrdiff_t panel = (ptrdiff_t)q->tile_vectors * LANES,
                    end = smaller(first + panel, q->columns);
    ROLLED
    for (ptrdiff_t line = 0; line < strip->lines; line++) {
        float *from = results + line * panel;
        const int32_t mended = (int32_t)flags[line];
        ptrdiff_t column = first;
        ROLLED
        for (; column + LANES <= end; column += LANES)
            finish_strip_patch(p, finish, context, from + (column - first), strip, line, mended,
                               column, LANES);
        if (q->columns % LANES && column < end)
            finish_strip_patch(p, finish, context, from + (column - first), strip, line, mended,
                               column, (int)(q->columns % LANES));
    }
}

INLINE void strips_block(const Strips *p, Finish *finish, const void *context, ptrdiff_t first,
                         ptrdiff_t count, ptrdiff_t column, ptrdiff_t end) {
    const Product *q = &p->product;
    const ptrdiff_t panel = (ptrdiff_t)q->tile_vectors * LANES,
                    position_bytes =
                        p->along.taps * strip_depth(p) * panel * weight_size(q) / p->span;
    float *const results = p->scratch;
    float *const inputs = results + p->block * p->lines * panel;
    float *const weights = p->scratch + p->span * p->position_step;
    float *const flags = weights + 2 * strip_depth(p) * panel;
    /* Tiles of strips are always whole, so empty ones fill the last. */
    const ptrdiff_t filled =
        (count + strips_in_tile(p) - 1) / strips_in_tile(p) * strips_in_tile(p);
    ROLLED
    for (ptrdiff_t i = 0; i < filled; i++) {
        Strip strip = strip_at(p, first + smaller(i, count - 1));
        strip.lines = i < count ? strip.lines : 0;
        transform_strip(p, inputs + i * strip_floats(p), flags + i * p->lines,
                        flags + p->block * p->lines, &strip);
    }
    ROLLED
    for (; column < end; column += panel) {
        const uintptr_t next =
            (uintptr_t)strip_weights(p, column) + (uintptr_t)(p->span * position_bytes);
        ROLLED
        for (ptrdiff_t i = 0; i < p->span; i++) {
            const ptrdiff_t start = (i > 1 ? i - 1 : i * (p->span - 1)) * p->position_step;
            if (i % 2 == 0)
                combine_taps(p, weights, i / 2, column);
            multiply_strips(p, results + start, inputs + start,
                            weights + i % 2 * strip_depth(p) * panel, filled,
                            next + (uintptr_t)(i * position_bytes));
        }
        ROLLED
        for (ptrdiff_t i = 0; i < count; i++) {
            const Strip strip = strip_at(p, first + i);
            finish_strip(p, finish, context, results + i * p->lines * panel, flags + i * p->lines,
                         &strip, column);
        }
    }
}

/* Computes one part of the result. */
INLINE void winograd_strips(const Strips *p, Finish *finish, const void *context) {
    const Product *q = &p->product;
    const ptrdiff_t panel = (ptrdiff_t)q->tile_vectors * LANES, unit = strips_in_tile(p);
    const int part = q->split_columns ? 0 : q->part, parts = q->split_columns ? 1 : q->parts;
    const int column_part = q->part - part, column_parts = q->split_columns ? q->parts : 1;
    const ptrdiff_t end = part_start(strip_count(p), unit, part + 1, parts);
    ROLLED
    for (ptrdiff_t first = part_start(strip_count(p), unit, part, parts); first < end;
         first += p->block)
        strips_block(p, finish, context, first, smaller(p->block, end - first),
                     part_start(q->columns, panel, column_part, column_parts),
                     part_start(q->columns, panel, column_part + 1, column_parts));
}

#endif
