/* Matrix products and convolutions, on one register tile. A convolution is a product whose rows
   are output pixels: for each tap the tile points its rows at input pixels, or at zeros beyond
   the border, so nothing is ever copied. */
#ifndef TEMPRA_KERNELS_CPU_PRODUCT_H
#define TEMPRA_KERNELS_CPU_PRODUCT_H

#include "kernels/cpu/product_steps.h"

#if USES_LANES
#include "kernels/cpu/product_lanes.h"
#endif

INLINE void multiply_rows(const Product *p, Sums sums, const float *const *inputs, Cursor *cursor,
                          int rows, int vectors, ptrdiff_t width) {
    const int sets = step_floats(p) == 1 ? sets_of_sums(rows * vectors) : 1;
    const ptrdiff_t stride = sets * step_floats(p), depth = p->depth;
    OPAQUE(cursor->weights);
    OPAQUE(cursor->ahead);
    ptrdiff_t first = 0;
#if USES_FLOAT_PAIRS
    if (p->format == WEIGHTS_FLOAT_PAIRS) {
        multiply_by_pairs(p, sums.real, inputs, cursor, rows);
        return;
    }
#endif
#if USES_SHORT_DEPTHS
    /* A loop of a few steps would spend more on itself than on its sums. */
    if (p->short_depth) {
        EACH(k, depth / step_floats(p))
            multiply_once(p, sums, k % sets, inputs, k * step_floats(p), cursor, rows, vectors,
                          width);
        return;
    }
#endif
#if USES_LANES
    if (takes_lanes(p) && sets == 1) {
        ROLLED
        for (ptrdiff_t k = 0; k <= depth - 4; k += 4)
            multiply_by_lanes(p, sums, inputs, k, cursor, rows, vectors, width);
        first = depth - depth % 4;
    }
#endif
    UNROLL_TWICE
    for (ptrdiff_t k = first; k <= depth - stride; k += stride) {
        EACH(s, sets) {
#if USES_PREFETCHING
            if (p->prefetch_bytes)
                PREFETCH(cursor->ahead);
            cursor->ahead += (uintptr_t)p->prefetch_bytes;
#endif
            multiply_once(p, sums, s, inputs, k + s, cursor, rows, vectors, width);
        }
    }
    ROLLED
    for (ptrdiff_t rest = depth - depth % stride; rest < depth; rest++)
        multiply_once(p, sums, 0, inputs, rest, cursor, rows, vectors, width);
}

/* Where the taps of an output pixel start, as positions and as an offset into x. */
typedef struct {
    ptrdiff_t z, y, x, offset;
} Corner;

INLINE Corner corner_of(const Geometry *g, size_t pixel) {
    const size_t line = pixel / (size_t)g->x.count, plane = line / (size_t)g->y.count;
    Corner corner = {first_tap(&g->z, (ptrdiff_t)(plane % (size_t)g->z.count)),
                     first_tap(&g->y, (ptrdiff_t)(line % (size_t)g->y.count)),
                     first_tap(&g->x, (ptrdiff_t)(pixel % (size_t)g->x.count)),
                     (ptrdiff_t)(plane / (size_t)g->z.count) * g->image_step};
    corner.offset += corner.z * g->z.step + corner.y * g->y.step + corner.x * g->x.step;
    return corner;
}

INLINE void multiply_taps(const Product *p, Sums sums, ptrdiff_t row, Cursor *cursor, int rows,
                          int vectors, ptrdiff_t width) {
    const Geometry *g = &p->geometry;
    Corner corners[8];
    EACH(r, rows) {
        corners[r] = corner_of(g, (size_t)(p->by_lines ? row : row + r));
        corners[r].x += p->by_lines ? r * g->x.stride : 0;
        corners[r].offset += p->by_lines ? r * g->x.stride * g->x.step : 0;
    }
    for (ptrdiff_t dz = 0; dz < g->z.taps * g->z.dilation; dz += g->z.dilation) {
        ROLLED
        for (ptrdiff_t dy = 0; dy < g->y.taps * g->y.dilation; dy += g->y.dilation) {
            ROLLED
            for (ptrdiff_t dx = 0; dx < g->x.taps * g->x.dilation; dx += g->x.dilation) {
                const ptrdiff_t tap = dz * g->z.step + dy * g->y.step + dx * g->x.step;
                const float *inputs[8];
                EACH(r, rows) {
                    const Corner *c = &corners[r];
                    if (r && p->by_lines && !p->zeros) {
                        inputs[r] = inputs[r - 1] + g->x.stride * g->x.step;
                        /* Overlapping rows would share loads, and overfill AVX2's registers. */
                        if (p->short_depth && LANES == 8)
                            OPAQUE(inputs[r]);
                        continue;
                    }
                    const int inside =
                        !p->zeros || (is_inside(&g->z, c->z + dz) & is_inside(&g->y, c->y + dy) &
                                      is_inside(&g->x, c->x + dx));
                    inputs[r] = inside ? p->x + (c->offset + tap) : p->zeros;
                    OPAQUE(inputs[r]);
                }
                multiply_rows(p, sums, inputs, cursor, rows, vectors, width);
            }
        }
    }
}

INLINE void multiply_matrix(const Product *p, Sums sums, ptrdiff_t row, Cursor *cursor, int rows,
                            int vectors, ptrdiff_t width) {
#if USES_TAPS
    if (p->convolves)
        return;
#endif
    const float *first = p->x + row * p->row_step, *inputs[8];
    OPAQUE(first);
    EACH(r, rows)
        inputs[r] = first + r * p->row_step;
    multiply_rows(p, sums, inputs, cursor, rows, vectors, width);
}

INLINE void product_tile(const Product *p, Finish *finish, const void *context, ptrdiff_t row,
                         int rows, ptrdiff_t column, int vectors, ptrdiff_t width,
                         uintptr_t *ahead) {
    const int count = count_sums(p, rows, vectors);
    Cursor cursor = {(const char *)p->w + panel_offset(p, column), *ahead};
    vfloat real[MOST_SUMS];
#if USES_INTEGER_SUMS
    vint integer[MOST_SUMS];
    const Sums sums = {real, integer};
#else
    const Sums sums = {real};
#endif
    /* Or the compiler would keep the epilogue's constants in registers, and spill the sums. */
    vfree_registers();
    EACH(i, count) {
        real[i] = vsplat(0);
#if USES_INTEGER_SUMS
        integer[i] = vsplat_integer(0);
#endif
    }
#if USES_TAPS
    if (p->convolves)
        multiply_taps(p, sums, row, &cursor, rows, vectors, width);
#endif
#if USES_MATRICES
    multiply_matrix(p, sums, row, &cursor, rows, vectors, width);
#endif
    gather_sums(p, sums, rows, vectors);
    *ahead = cursor.ahead;
#if USES_INTEGER_SUMS
    const vint *integers =
        p->format >= WEIGHTS_PAIRS && p->format != WEIGHTS_BFLOAT16_PAIRS ? integer : NULL;
    finish_tile(finish, context, p->unrolled, real, integers, row, rows, column, vectors, width);
#else
    finish_tile(finish, context, p->unrolled, real, NULL, row, rows, column, vectors, width);
#endif
}

/* The rows that tiles may not cross the end of. */
INLINE ptrdiff_t rows_in_run(const Product *p) {
#if USES_TAPS
    if (p->by_lines)
        return p->geometry.x.count;
#endif
    return p->rows;
}

INLINE ptrdiff_t tiles_in_run(const Product *p) {
    return (rows_in_run(p) + p->tile_rows - 1) / p->tile_rows;
}

INLINE ptrdiff_t run_of_tile(const Product *p, ptrdiff_t tile) {
#if USES_TAPS
    if (p->by_lines)
        return (ptrdiff_t)((size_t)tile / (size_t)tiles_in_run(p));
#endif
    return (void)p, (void)tile, 0;
}

/* What the tiles of the panel at `column` fetch ahead. */
INLINE uintptr_t next_panel(const Product *p, ptrdiff_t column) {
#if USES_SHARED_PANELS
    /* The tiles within a panel each fetch their share of the next. */
    if (p->panel > p->tile_vectors * LANES)
        return (uintptr_t)p->w +
               (uintptr_t)((column + p->panel) * tap_count(p) * p->depth * weight_size(p));
#endif
    return (uintptr_t)p->w +
           (uintptr_t)panel_offset(p, column + (ptrdiff_t)p->tile_vectors * LANES);
}

/* The tiles numbered from `tile` up to `end`, in one panel. Returns how far they have fetched. */
INLINE uintptr_t product_panel(const Product *p, Finish *finish, const void *context,
                               ptrdiff_t tile, ptrdiff_t end, ptrdiff_t column, int vectors,
                               ptrdiff_t width, uintptr_t ahead) {
    ROLLED
    for (; tile < end; tile++) {
        const ptrdiff_t run = run_of_tile(p, tile), run_end = (run + 1) * rows_in_run(p);
        ptrdiff_t row = run * rows_in_run(p) + (tile - run * tiles_in_run(p)) * p->tile_rows;
        if (!p->last_rows || row + p->tile_rows <= run_end) {
            product_tile(p, finish, context, row, p->tile_rows, column, vectors, width, &ahead);
#if USES_LAST_ROWS
        } else if (p->last_rows > 0) {
            product_tile(p, finish, context, row, p->last_rows, column, vectors, width, &ahead);
#endif
#if USES_FREE_ROWS
        } else {
            for (; p->tile_rows > 2 && row + 2 <= run_end; row += 2)
                product_tile(p, finish, context, row, 2, column, vectors, width, &ahead);
            if (row < run_end)
                product_tile(p, finish, context, row, 1, column, vectors, width, &ahead);
#endif
        }
    }
    return ahead;
}

/* The share of the busiest part, in 1/64, when `total` is cut at multiples of `unit`. */
INLINE ptrdiff_t largest_share(ptrdiff_t total, ptrdiff_t unit, int parts) {
    const int64_t most = (int64_t)(((total + unit - 1) / unit + parts - 1) / parts) * unit;
    return most < total ? (ptrdiff_t)(64 * most / total) : 64;
}

/* Whether threads share out the columns or the rows. With up to `few` rows, the weights are most of
   what they read, and each should read only its own. That is worth parts that are a sixth less
   even. */
INLINE int splits_columns(ptrdiff_t rows, ptrdiff_t height, ptrdiff_t few, ptrdiff_t columns,
                          ptrdiff_t panel, int parts) {
    const ptrdiff_t by_rows = largest_share(rows, height, parts),
                    by_columns = largest_share(columns, panel, parts);
    return rows <= few ? 6 * by_columns <= 7 * by_rows : 7 * by_columns < 6 * by_rows;
}

/* The tiles and columns of one part. Tiles lie where they do whatever the number of parts. */
typedef struct {
    ptrdiff_t tile, last_tile, column, last_column;
} Portion;

INLINE Portion portion_of(const Product *p) {
    const ptrdiff_t tiles = p->rows ? p->rows / rows_in_run(p) * tiles_in_run(p) : 0;
#if USES_THREADS
    const ptrdiff_t panel = (ptrdiff_t)p->tile_vectors * LANES;
    const int row_parts = p->split_columns ? 1 : p->parts,
              row_part = p->split_columns ? 0 : p->part;
    const int column_parts = p->split_columns ? p->parts : 1, column_part = p->part - row_part;
    const Portion portion = {part_start(tiles, 1, row_part, row_parts),
                             part_start(tiles, 1, row_part + 1, row_parts),
                             part_start(p->columns, panel, column_part, column_parts),
                             part_start(p->columns, panel, column_part + 1, column_parts)};
#else
    const Portion portion = {0, tiles, 0, p->columns};
#endif
    return portion;
}

/* Which whole panel to take in place of the one at `column`. */
INLINE ptrdiff_t turned_column(const Product *p, Portion own, ptrdiff_t column) {
#if USES_TURNING
    const ptrdiff_t panel = (ptrdiff_t)p->tile_vectors * LANES;
    if (p->backward)
        return own.column + (own.last_column / panel - 1) * panel - column;
#endif
    return (void)p, (void)own, column;
}

/* Computes one part of the result. */
INLINE void tiled_product(const Product *p, Finish *finish, const void *context) {
    const ptrdiff_t panel = (ptrdiff_t)p->tile_vectors * LANES;
    const Portion own = portion_of(p);
    uintptr_t ahead = (uintptr_t)p->w + (uintptr_t)p->prefetch_after;
    for (ptrdiff_t tile = own.tile; tile < own.last_tile; tile += p->block_tiles) {
        const ptrdiff_t end = smaller(tile + p->block_tiles, own.last_tile);
        ptrdiff_t column = own.column;
#if USES_WHOLE_PANELS
        ROLLED
        for (; column + panel <= own.last_column; column += panel) {
            const ptrdiff_t at = turned_column(p, own, column);
            ahead = product_panel(p, finish, context, tile, end, at, p->tile_vectors, panel,
                                  p->prefetch_after ? ahead : next_panel(p, at));
        }
#endif
#if USES_LAST_PANEL
        if (p->last_vectors && column < own.last_column)
            ahead = product_panel(p, finish, context, tile, end, column, p->last_vectors,
                                  p->columns % panel,
                                  p->prefetch_after ? ahead : next_panel(p, column));
#endif
    }
}

#endif
