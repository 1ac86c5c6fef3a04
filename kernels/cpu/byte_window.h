/* Pooling and depthwise convolutions of small integers. Vectors run along the channels, and a tile
   is several pixels of one line, which load each input once. Sums include the zero point, and a tap
   outside the input reads that.

   With x86's dot products, each lane gathers its channel from four lines of taps, and one
   instruction multiplies all four. */
#ifndef TEMPRA_KERNELS_CPU_BYTE_WINDOW_H
#define TEMPRA_KERNELS_CPU_BYTE_WINDOW_H

#include "kernels/cpu/byte_sizes.h"
#include "kernels/cpu/window.h"

/* Everything but the pointers and the sizes that a run decides must be a literal. */
typedef struct {
    const void *x, *w; /* The weights are [taps][channels]. */
    int mode;
    int bytes, is_signed, zero; /* Of the input. The `zero` of a maximum is the lowest value. */
    int weight_bytes;
#if USES_QUADS_OF_LINES
    int quads; /* Each weight is four int8, for as many lines; with zeros after the last. */
#endif
    ptrdiff_t images, channels;
    Geometry geometry;
    int tile_pixels;
    /* A line's first and last tile, where the places of the borders are literals. With `checked`,
       any tile may reach outside, and the last pixels go one by one. */
    int first_pixels, last_pixels, checked;
    int part, parts;
} ByteWindows;

/* The lines of input that are taken at once: one, or up to four as quads. */
typedef struct {
    const char *starts[4];
    int count, inside[4];
} InputLines;

INLINE int lines_at_once(const ByteWindows *p) {
#if USES_QUADS_OF_LINES
    if (p->quads)
        return 4;
#endif
    return (void)p, 1;
}

INLINE vint outside_input(const ByteWindows *p) {
    return vsplat_integer(lines_at_once(p) > 1 ? (int32_t)((uint32_t)p->zero * 0x01010101U)
                                               : p->zero);
}

INLINE vint window_input(const ByteWindows *p, const InputLines *lines, ptrdiff_t x, int lanes) {
    const ptrdiff_t offset = x * p->geometry.x.step * p->bytes;
#if USES_QUADS_OF_LINES
    if (p->quads) {
        vint quads = outside_input(p);
        EACH(i, lines->count)
            quads =
                vinsert_bytes(quads, lines->starts[i] + offset, (int)i, lines->inside[i], lanes);
        return quads;
    }
#endif
    return vload_integers(lines->starts[0] + offset, p->bytes, p->is_signed, lanes);
}

INLINE vint window_weight(const ByteWindows *p, const char *w, ptrdiff_t tap, int lanes) {
    return p->mode == WINDOW_WEIGHTED
               ? vload_integers(w + tap * p->channels * p->weight_bytes, p->weight_bytes, 1, lanes)
               : vsplat_integer(1);
}

INLINE vint window_combine(const ByteWindows *p, vint sum, vint input, vint weight) {
#if USES_QUADS_OF_LINES
    if (p->quads)
        return vdot_quads(sum, input, weight);
#endif
    return p->mode == WINDOW_WEIGHTED ? vmultiply_shorts(sum, input, weight)
           : p->mode == WINDOW_SUM    ? vadd_integer(sum, input)
                                      : vmax_integer(sum, input);
}

/* `taps` neighbouring taps of a line, the first of which reads pixel x. */
INLINE void byte_taps(const ByteWindows *p, vint *sums, const InputLines *lines, const char *w,
                      ptrdiff_t x, ptrdiff_t taps, int pixels, int lanes, int checked) {
    const Axis *axis = &p->geometry.x;
    vint weights[7];
    EACH(tap, taps)
        weights[tap] = window_weight(p, w, tap, lanes);
    const ptrdiff_t inputs = taps > 1 ? (pixels - 1) * axis->stride + taps : pixels;
    EACH(n, inputs) {
        const ptrdiff_t at = taps > 1 ? n : n * axis->stride;
        const vint input = checked && !is_inside(axis, x + at)
                               ? outside_input(p)
                               : window_input(p, lines, x + at, lanes);
        EACH(tap, taps) {
            const ptrdiff_t pixel = taps > 1 ? (n - tap) / axis->stride : n;
            if (taps == 1 || (n >= tap && (n - tap) % axis->stride == 0 && pixel < pixels)) {
                sums[pixel] = window_combine(p, sums[pixel], input, weights[tap]);
            }
        }
    }
}

INLINE void byte_line(const ByteWindows *p, vint *sums, const InputLines *lines, const char *w,
                      ptrdiff_t x, int pixels, int lanes, int checked) {
    const Axis *axis = &p->geometry.x;
    if (shares_inputs(axis->taps, axis->stride, axis->dilation)) {
        byte_taps(p, sums, lines, w, x, axis->taps, pixels, lanes, checked);
        return;
    }
    ROLLED
    for (ptrdiff_t tap = 0; tap < axis->taps; tap++)
        byte_taps(p, sums, lines, p->w ? w + tap * p->channels * p->weight_bytes : NULL,
                  x + tap * axis->dilation, 1, pixels, lanes, checked);
}

/* What a whole line outside the input adds. */
INLINE void line_outside(const ByteWindows *p, vint *sums, const char *w, int pixels, int lanes) {
    vint total = vsplat_integer(0);
    if (p->mode == WINDOW_MAX || !p->zero)
        return;
    for (ptrdiff_t tap = 0; tap < p->geometry.x.taps; tap++)
        total = vadd_integer(total, window_weight(p, w, tap, lanes));
    total = vmul_integer(total, vsplat_integer(p->zero));
    EACH(i, pixels)
        sums[i] = vadd_integer(sums[i], total);
}

/* All the lines of a plane, whose first is y. A line outside points at one inside, and is not used.
 */
INLINE void quads_of_lines(const ByteWindows *p, vint *sums, const char *plane, const char *w,
                           ptrdiff_t y, ptrdiff_t x, int pixels, int lanes, int checked) {
    const Geometry *g = &p->geometry;
    EACH(quad, (g->y.taps + 3) / 4) {
        InputLines lines = {{0}, (int)smaller(g->y.taps - 4 * quad, 4), {0}};
        EACH(i, lines.count) {
            const ptrdiff_t at = y + (4 * quad + i) * g->y.dilation;
            lines.inside[i] = is_inside(&g->y, at);
            lines.starts[i] = plane + (lines.inside[i] ? at * g->y.step : 0) + x * g->x.step;
            OPAQUE(lines.starts[i]);
            lines.starts[i] -= x * g->x.step;
        }
        byte_line(p, sums, &lines, w + quad * g->x.taps * p->channels * 4, x, pixels, lanes,
                  checked);
    }
}

INLINE void window_of_bytes(const ByteWindows *p, Finish *finish, const void *context,
                            const Line *line, ptrdiff_t pixel, int pixels, ptrdiff_t channel,
                            int lanes, int checked) {
    const Geometry *g = &p->geometry;
    const char *x = (const char *)p->x + (line->image * g->image_step + channel) * p->bytes;
    const char *w = p->w ? (const char *)p->w + channel * p->weight_bytes : NULL;
    vint sums[8];
    EACH(i, pixels)
        sums[i] = vsplat_integer(p->mode == WINDOW_MAX ? p->zero : 0);
#if USES_QUADS_OF_LINES
    if (p->quads)
        quads_of_lines(p, sums, x, w, line->y, first_tap(&g->x, pixel), pixels, lanes, checked);
#endif
    for (ptrdiff_t kz = 0; kz < g->z.taps && lines_at_once(p) == 1; kz++) {
        const ptrdiff_t z = line->z + kz * g->z.dilation, end = line->y + g->y.taps * g->y.dilation;
        ptrdiff_t y = line->y;
        ROLLED
        do {
            if (RARELY(!is_inside(&g->z, z) || !is_inside(&g->y, y))) {
                line_outside(p, sums, w, pixels, lanes);
            } else {
                const InputLines one = {{x + (z * g->z.step + y * g->y.step) * p->bytes}, 1, {1}};
                byte_line(p, sums, &one, w, first_tap(&g->x, pixel), pixels, lanes, checked);
            }
            if (p->w)
                w += g->x.taps * p->channels * p->weight_bytes;
            y += g->y.dilation;
        } while (y != end);
    }
    ptrdiff_t row = line->row + pixel;
    OPAQUE(channel);
    if (LANES > 1)
        OPAQUE(row);
    EACH(i, pixels)
        finish(context, row + i, channel, vsplat(0), sums[i], lanes);
}

INLINE void byte_pixels(const ByteWindows *p, Finish *finish, const void *context, const Line *line,
                        ptrdiff_t pixel, int pixels, int checked) {
    ptrdiff_t channel = 0;
    if (!pixels)
        return;
    ROLLED
    for (; channel + LANES <= p->channels; channel += LANES)
        window_of_bytes(p, finish, context, line, pixel, pixels, channel, LANES, checked);
    if (p->channels % LANES)
        window_of_bytes(p, finish, context, line, pixel, pixels, channel,
                        (int)(p->channels % LANES), checked);
}

/* Computes one part of the result. */
INLINE void byte_windows(const ByteWindows *p, Finish *finish, const void *context) {
    const Geometry *g = &p->geometry;
    const ptrdiff_t lines = p->images * g->z.count * g->y.count,
                    inner = g->x.count - p->last_pixels;
    const ptrdiff_t end = part_start(lines, 1, p->part + 1, p->parts);
    for (ptrdiff_t index = part_start(lines, 1, p->part, p->parts); index < end; index++) {
        const ptrdiff_t plane = p->images * g->z.count > 1 ? index / g->y.count : 0;
        const Line line = {index * g->x.count, plane / g->z.count,
                           first_tap(&g->z, plane % g->z.count),
                           first_tap(&g->y, index - plane * g->y.count)};
        ptrdiff_t pixel = p->first_pixels;
        byte_pixels(p, finish, context, &line, 0, p->first_pixels, 1);
        ROLLED
        for (; pixel + p->tile_pixels <= inner; pixel += p->tile_pixels)
            byte_pixels(p, finish, context, &line, pixel, p->tile_pixels, p->checked);
        const ptrdiff_t singles = p->checked ? inner - pixel : 0;
        ROLLED
        for (ptrdiff_t i = 0; i < singles; i++)
            byte_pixels(p, finish, context, &line, pixel + i, 1, 1);
        byte_pixels(p, finish, context, &line, inner, p->last_pixels, 1);
    }
}

#endif
