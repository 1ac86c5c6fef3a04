/* Matrix products and convolutions, on one register tile. A convolution is a product whose rows
   are output pixels: for each tap the tile points its rows at input pixels, or at zeros beyond
   the border, so nothing is ever copied. */
#ifndef TEMPRA_KERNELS_PRODUCT_H
#define TEMPRA_KERNELS_PRODUCT_H

#include "geometry.h"

enum { WEIGHTS_FLOAT32, WEIGHTS_FLOAT16, WEIGHTS_BFLOAT16, WEIGHTS_UNPACKED };

/* Everything but the pointers and the sizes that a run decides must be a literal. */
typedef struct {
    const float *x;
    const void *w;
    ptrdiff_t rows, columns, depth; /* For a convolution, `depth` is that of one tap. */
    ptrdiff_t row_step;             /* Between rows of x, in a matrix product. */
    int convolves;
    Geometry geometry;
    const float *zeros; /* `depth` of them, if a tap can lie outside. */
    /* Packed weights are panels [taps * depth][tile_vectors * LANES], padded with zeros. Unpacked
       ones are floats with `weight_step` between their rows. */
    int format;
    ptrdiff_t weight_step;
    int tile_rows, tile_vectors;
    int last_rows;    /* rows % tile_rows, or -1 if the run decides. */
    int last_vectors; /* Enough for the columns after the last whole panel; 0 if there are none. */
    ptrdiff_t block_rows; /* Rows that stay in cache while the panels go by. */
    int prefetch_bytes;   /* How much of the next panel to fetch for each row of this one. */
    int unrolled;         /* As for finish_tile(). */
    int part, parts, split_columns;
} Product;

/* Where a tile is in its weights, and how far it has fetched ahead. */
typedef struct {
    ptrdiff_t weights;
    uintptr_t ahead;
} Cursor;

INLINE ptrdiff_t total_depth(const Product *p) {
    const Geometry *g = &p->geometry;
    return p->convolves ? g->z.taps * g->y.taps * g->x.taps * p->depth : p->depth;
}

INLINE vfloat load_weights(const Product *p, ptrdiff_t at, ptrdiff_t lanes) {
    if (p->format == WEIGHTS_FLOAT16)
        return vload_float16((const uint16_t *)p->w + at);
    if (p->format == WEIGHTS_BFLOAT16)
        return vload_bfloat16((const uint16_t *)p->w + at);
    return vload_part((const float *)p->w + at, p->format == WEIGHTS_UNPACKED ? (int)lanes : LANES);
}

INLINE void multiply_once(const Product *p, vfloat *sums, const float *const *inputs, ptrdiff_t k,
                          Cursor *cursor, int rows, int vectors, ptrdiff_t width) {
    vfloat weights[8];
    UNROLL
    for (ptrdiff_t v = 0; v < vectors; v++)
        weights[v] = load_weights(p, cursor->weights + v * LANES, width - v * LANES);
    UNROLL
    for (int r = 0; r < rows; r++) {
        const vfloat input = vsplat(inputs[r][k]);
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[r * vectors + v] = vfma(input, weights[v], sums[r * vectors + v]);
    }
    cursor->weights +=
        p->format == WEIGHTS_UNPACKED ? p->weight_step : (ptrdiff_t)p->tile_vectors * LANES;
    if (p->prefetch_bytes) {
        PREFETCH(cursor->ahead);
        cursor->ahead += (uintptr_t)p->prefetch_bytes;
    }
}

/* A small tile keeps several sets of sums, since eight multiply-adds can be under way at once. */
INLINE int sets_of_sums(int rows, int vectors) {
    return rows * vectors > 4 ? 1 : rows * vectors > 2 ? 2 : 4;
}

INLINE void multiply_rows(const Product *p, vfloat *sums, const float *const *inputs,
                          Cursor *cursor, int rows, int vectors, ptrdiff_t width) {
    const int sets = sets_of_sums(rows, vectors);
    ptrdiff_t k = 0;
    ROLLED
    for (; k + sets <= p->depth; k += sets) {
        UNROLL
        for (ptrdiff_t s = 0; s < sets; s++)
            multiply_once(p, sums + s * rows * vectors, inputs, k + s, cursor, rows, vectors,
                          width);
    }
    for (; sets > 1 && k < p->depth; k++)
        multiply_once(p, sums, inputs, k, cursor, rows, vectors, width);
}

INLINE void multiply_taps(const Product *p, vfloat *sums, ptrdiff_t row, Cursor *cursor, int rows,
                          int vectors, ptrdiff_t width) {
    const Geometry *g = &p->geometry;
    ptrdiff_t corner[8], z[8], y[8], x[8];
    UNROLL
    for (int r = 0; r < rows; r++) {
        const size_t pixel = (size_t)(row + r), line = pixel / (size_t)g->x.count,
                     plane = line / (size_t)g->y.count;
        x[r] = first_tap(&g->x, (ptrdiff_t)(pixel % (size_t)g->x.count));
        y[r] = first_tap(&g->y, (ptrdiff_t)(line % (size_t)g->y.count));
        z[r] = first_tap(&g->z, (ptrdiff_t)(plane % (size_t)g->z.count));
        corner[r] = (ptrdiff_t)(plane / (size_t)g->z.count) * g->image_step + z[r] * g->z.step +
                    y[r] * g->y.step + x[r] * g->x.step;
    }
    for (ptrdiff_t dz = 0; dz < g->z.taps * g->z.dilation; dz += g->z.dilation) {
        ROLLED
        for (ptrdiff_t dy = 0; dy < g->y.taps * g->y.dilation; dy += g->y.dilation) {
            ROLLED
            for (ptrdiff_t dx = 0; dx < g->x.taps * g->x.dilation; dx += g->x.dilation) {
                const float *inputs[8];
                UNROLL
                for (int r = 0; r < rows; r++) {
                    const int inside =
                        !p->zeros || (is_inside(&g->z, z[r] + dz) & is_inside(&g->y, y[r] + dy) &
                                      is_inside(&g->x, x[r] + dx));
                    inputs[r] =
                        inside
                            ? p->x + (corner[r] + dz * g->z.step + dy * g->y.step + dx * g->x.step)
                            : p->zeros;
                }
                multiply_rows(p, sums, inputs, cursor, rows, vectors, width);
            }
        }
    }
}

INLINE void product_tile(const Product *p, Finish *finish, const void *context, ptrdiff_t row,
                         int rows, ptrdiff_t column, int vectors, ptrdiff_t width,
                         uintptr_t *ahead) {
    const int count = rows * vectors, sets = sets_of_sums(rows, vectors);
    Cursor cursor = {p->format == WEIGHTS_UNPACKED ? column : column * total_depth(p), *ahead};
    vfloat sums[32];
    UNROLL
    for (int i = 0; i < sets * count; i++)
        sums[i] = vsplat(0);
    if (p->convolves) {
        multiply_taps(p, sums, row, &cursor, rows, vectors, width);
    } else {
        const float *inputs[8];
        UNROLL
        for (int r = 0; r < rows; r++)
            inputs[r] = p->x + (row + r) * p->row_step;
        multiply_rows(p, sums, inputs, &cursor, rows, vectors, width);
    }
    UNROLL
    for (int i = count; i < sets * count; i++)
        sums[i % count] = vadd(sums[i % count], sums[i]);
    *ahead = cursor.ahead;
    finish_tile(finish, context, p->unrolled, sums, row, rows, column, vectors, width);
}

INLINE void product_panel(const Product *p, Finish *finish, const void *context, ptrdiff_t row,
                          ptrdiff_t end, ptrdiff_t column, int vectors, ptrdiff_t width) {
    const ptrdiff_t next = (column + (ptrdiff_t)p->tile_vectors * LANES) * total_depth(p);
    uintptr_t ahead = (uintptr_t)p->w + (uintptr_t)next * (p->format == WEIGHTS_FLOAT32 ? 4 : 2);
    ROLLED
    for (; row + p->tile_rows <= end; row += p->tile_rows)
        product_tile(p, finish, context, row, p->tile_rows, column, vectors, width, &ahead);
    if (p->last_rows > 0 && row < end)
        product_tile(p, finish, context, row, p->last_rows, column, vectors, width, &ahead);
    if (p->last_rows < 0) {
        ROLLED
        for (; p->tile_rows > 2 && row + 2 <= end; row += 2)
            product_tile(p, finish, context, row, 2, column, vectors, width, &ahead);
        if (row < end)
            product_tile(p, finish, context, row, 1, column, vectors, width, &ahead);
    }
}

/* Computes one part of the result. Tiles lie where they do whatever the number of parts. */
INLINE void product(const Product *p, Finish *finish, const void *context) {
    const ptrdiff_t panel = (ptrdiff_t)p->tile_vectors * LANES;
    const int row_parts = p->split_columns ? 1 : p->parts,
              row_part = p->split_columns ? 0 : p->part;
    const int column_parts = p->parts / row_parts, column_part = p->part - row_part;
    const ptrdiff_t last_row = part_start(p->rows, p->tile_rows, row_part + 1, row_parts);
    const ptrdiff_t last_column = part_start(p->columns, panel, column_part + 1, column_parts);
    for (ptrdiff_t row = part_start(p->rows, p->tile_rows, row_part, row_parts); row < last_row;
         row += p->block_rows) {
        const ptrdiff_t end = smaller(row + p->block_rows, last_row);
        ptrdiff_t column = part_start(p->columns, panel, column_part, column_parts);
        ROLLED
        for (; column + panel <= last_column; column += panel)
            product_panel(p, finish, context, row, end, column, p->tile_vectors, panel);
        if (p->last_vectors && column < last_column)
            product_panel(p, finish, context, row, end, column, p->last_vectors,
                          p->columns % panel);
    }
}

/* Lays out a matrix [depth][columns] of elements of `bytes` each as Product wants it. */
INLINE void pack_panels(void *packed, const void *matrix, ptrdiff_t depth, ptrdiff_t columns,
                        ptrdiff_t row_step, ptrdiff_t column_step, ptrdiff_t panel,
                        ptrdiff_t bytes) {
    for (ptrdiff_t first = 0; first < columns; first += panel) {
        const char *from = (const char *)matrix + first * column_step * bytes;
        char *to = (char *)packed + first * depth * bytes;
        const ptrdiff_t width = smaller(panel, columns - first);
        for (ptrdiff_t k = 0; k < depth; k++, to += panel * bytes) {
            if (width == panel && column_step == 1) {
                memcpy(to, from + k * row_step * bytes, (size_t)(panel * bytes));
                continue;
            }
            if (width < panel)
                memset(to, 0, (size_t)(panel * bytes));
            for (ptrdiff_t j = 0; j < width; j++)
                memcpy(to + j * bytes, from + (k * row_step + j * column_step) * bytes,
                       (size_t)bytes);
        }
    }
}

#endif
