/* The dot products of product.h on Intel's AMX. A tile's rows must be evenly spaced, so the input
   of a convolution is padded beforehand and its tiles stay within a line. All tiles have one
   height: the last of a run reaches back over rows that are done, and does not finish them.
   Panels are AMX_PANEL wide, and `tile_rows` is AMX_SIDE.

   The tile unit and the vector units can work at once. So the sums of a pair of tiles wait in
   memory, and a few of their rows are finished after each step of the next pair. */
#ifndef TEMPRA_KERNELS_CPU_AMX_H
#define TEMPRA_KERNELS_CPU_AMX_H

#include "kernels/cpu/amx_registers.h"
#include "kernels/cpu/product.h"

typedef struct {
    const float *x;
    ptrdiff_t row, done; /* Its first row, and how many belong to the tile before. */
} AmxTile;

INLINE ptrdiff_t amx_height(const Product *p) {
    return amx_tile_height(rows_in_run(p));
}

INLINE AmxTile amx_tile(const Product *p, ptrdiff_t index) {
    const ptrdiff_t run = run_of_tile(p, index);
    const ptrdiff_t own = (index - run * tiles_in_run(p)) * amx_height(p),
                    first = smaller(own, rows_in_run(p) - amx_height(p)),
                    row = run * rows_in_run(p) + first;
    AmxTile tile = {p->x + row * p->row_step, row, own - first};
#if USES_TAPS
    if (p->convolves)
        tile.x = p->x + corner_of(&p->geometry, (size_t)row).offset;
#endif
    return tile;
}

/* Sums that wait for the epilogue: those from `next` up to `end`, where sum 0 is that of `row`. */
typedef struct {
    ptrdiff_t row, column, next, end;
} AmxWaiting;

typedef union {
    vfloat real[2 * AMX_SIDE * AMX_PANEL / LANES];
    vint integer[2 * AMX_SIDE * AMX_PANEL / LANES];
} AmxSums;

INLINE void amx_finish(const Product *p, Finish *finish, const void *context, const AmxSums *sums,
                       AmxWaiting *waiting, ptrdiff_t count) {
    const ptrdiff_t first = waiting->next, end = smaller(first + count, waiting->end),
                    column = waiting->column, rest = p->columns % AMX_PANEL;
    const vint *integers = p->format == WEIGHTS_QUADS ? sums->integer : NULL;
    waiting->next = end;
    EACH(is_last, 2) {
        const ptrdiff_t width = is_last ? rest : AMX_PANEL;
        if (!width || p->columns < width || (rest && is_last != (column + AMX_PANEL > p->columns)))
            continue;
        ROLLED
        for (ptrdiff_t r = first; r < end; r++) {
            EACH(v, (width + LANES - 1) / LANES)
                finish_one(finish, context, sums->real, integers, r * (AMX_PANEL / LANES) + v,
                           waiting->row + r, column + v * LANES, smaller(width - v * LANES, LANES));
        }
    }
}

/* The lower tile's new rows follow those of the upper, which overwrites any that it repeats. */
INLINE AmxWaiting amx_set_aside(const Product *p, AmxSums *sums, const AmxTile *tiles, int count,
                                ptrdiff_t column) {
    const ptrdiff_t lower = tiles[1].row - tiles[0].row;
    const AmxWaiting waiting = {tiles[0].row, column, tiles[0].done, lower + amx_height(p)};
    if (count > 1)
        amx_store(1, sums->real + lower * (AMX_PANEL / LANES));
    amx_store(0, sums->real);
    return waiting;
}

/* The words from a row's first input to that of a tap, by its number; and from row to row. */
INLINE ptrdiff_t amx_tap_offset(const Product *p, ptrdiff_t tap, ptrdiff_t *row_step) {
    *row_step = p->row_step;
#if USES_TAPS
    if (p->convolves) {
        const Geometry *g = &p->geometry;
        *row_step = g->x.stride * g->x.step;
        return tap / (g->y.taps * g->x.taps) * g->z.dilation * g->z.step +
               tap / g->x.taps % g->y.taps * g->y.dilation * g->y.step +
               tap % g->x.taps * g->x.dilation * g->x.step;
    }
#endif
    return tap;
}

INLINE void amx_step(const Product *p, const AmxTile *tiles, int count, ptrdiff_t offset,
                     ptrdiff_t row_step, Cursor *cursor) {
    amx_load_weights(cursor->weights);
    amx_multiply(0, p->format == WEIGHTS_QUADS, tiles[0].x + offset, row_step);
    if (count > 1)
        amx_multiply(1, p->format == WEIGHTS_QUADS, tiles[1].x + offset, row_step);
    cursor->weights += (ptrdiff_t)4 * AMX_PANEL * p->step_depth;
    EACH(line, (p->prefetch_bytes * p->step_depth + 63) / 64)
        PREFETCH(cursor->ahead + 64 * (uintptr_t)line);
    cursor->ahead += (uintptr_t)p->prefetch_bytes * (uintptr_t)p->step_depth;
}

/* The tiles numbered from `tile` up to `end`, two at a time, in one panel. */
INLINE void amx_panel(const Product *p, Finish *finish, const void *context, AmxSums *sums,
                      AmxWaiting *waiting, ptrdiff_t tile, ptrdiff_t end, ptrdiff_t column) {
    const ptrdiff_t steps = tap_count(p) * (p->depth / p->step_depth),
                    rows_at_a_step = (2 * amx_height(p) + steps - 1) / steps;
    Cursor cursor = {NULL, (uintptr_t)p->w + (uintptr_t)panel_offset(p, column + AMX_PANEL)};
    ROLLED
    for (; tile < end; tile += 2) {
        const int count = (int)smaller(end - tile, 2);
        const AmxTile tiles[2] = {amx_tile(p, tile), amx_tile(p, tile + count - 1)};
        cursor.weights = (const char *)p->w + panel_offset(p, column);
        amx_clear();
        ROLLED
        for (ptrdiff_t tap = 0; tap < tap_count(p); tap++) {
            ptrdiff_t row_step;
            const ptrdiff_t offset = amx_tap_offset(p, tap, &row_step);
            ROLLED
            for (ptrdiff_t k = 0; k < p->depth; k += p->step_depth) {
                amx_step(p, tiles, count, offset + k, row_step, &cursor);
                amx_finish(p, finish, context, sums, waiting, rows_at_a_step);
            }
        }
        *waiting = amx_set_aside(p, sums, tiles, count, column);
    }
}

/* Computes one part of the result. No sum depends on where its tile lies. */
INLINE void amx_product(const Product *p, Finish *finish, const void *context) {
    const Portion own = portion_of(p);
    AmxSums sums;
    AmxWaiting waiting = {0, 0, 0, 0};
    if (own.tile == own.last_tile)
        return;
    amx_begin((int)amx_height(p), p->step_depth);
    ROLLED
    for (ptrdiff_t tile = own.tile; tile < own.last_tile; tile += p->block_tiles) {
        ROLLED
        for (ptrdiff_t column = own.column; column < own.last_column; column += AMX_PANEL)
            amx_panel(p, finish, context, &sums, &waiting, tile,
                      smaller(tile + p->block_tiles, own.last_tile), column);
    }
    amx_end();
    amx_finish(p, finish, context, &sums, &waiting, (ptrdiff_t)2 * AMX_SIDE);
}

#endif
