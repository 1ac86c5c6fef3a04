/* The arguments of a product, and the steps that one register tile takes along its depth, for each
   format of weights. product.h walks the tiles. */
#ifndef TEMPRA_KERNELS_CPU_PRODUCT_STEPS_H
#define TEMPRA_KERNELS_CPU_PRODUCT_STEPS_H

#include "kernels/cpu/geometry.h"

enum {
    WEIGHTS_FLOAT32,
#if USES_UNPACKED
    WEIGHTS_UNPACKED, /* Floats, with `weight_step` between their rows. */
#endif
#if USES_HALVES
    WEIGHTS_FLOAT16,
    WEIGHTS_BFLOAT16,
#endif
#if USES_FLOAT_PAIRS
    WEIGHTS_FLOAT_PAIRS, /* Two rows interleaved, so that half a vector of columns fills one. */
#endif
#if USES_NARROW
    /* From here on, each float of x is really several narrow elements, and each weight is as many.
       Sums of integers are exact int32. */
    WEIGHTS_PAIRS,          /* Two int16 by two int8. */
    WEIGHTS_SHORTS,         /* Two int16 by two int16. */
    WEIGHTS_QUADS,          /* Four bytes by four int8. */
    WEIGHTS_BFLOAT16_PAIRS, /* Two by two. */
    /* These take two floats of x at a step, and their tiles keep twice the sums until the end. */
    WEIGHTS_SPLIT_QUADS, /* Four int16 by four int8, as two pairs. */
    WEIGHTS_OCTETS       /* Eight bytes by eight int8, for two rows at once. */
#endif
};

/* Everything but the pointers and the sizes that a run decides must be a literal. */
typedef struct {
    const float *x;
    const void *w;
    ptrdiff_t rows, columns, depth; /* For a convolution, `depth` is that of one tap. */
    ptrdiff_t row_step;             /* Between rows of x, in a matrix product. */
#if USES_IMAGES
    int convolves;
    Geometry geometry;
    const float *zeros; /* `depth` of them, or of a zero point, if a tap can lie outside. */
    int by_lines; /* Tiles stay within a line of pixels, which makes them cheaper to set up. */
#endif
    int format; /* Packed weights are panels [taps * depth][tile_vectors * LANES], padded with 0. */
#if USES_UNPACKED
    ptrdiff_t weight_step;
#endif
#if USES_SHARED_PANELS
    int panel; /* If set, their width instead. A tile then spans whole panels, or lies within one.
                */
#endif
#if USES_QUANTISED
    ptrdiff_t first_column; /* That of the first panel at `w`. */
#endif
    int tile_rows, tile_vectors;
    int last_rows;    /* Those after the last whole tile, of all or of a line; -1 if not fixed. */
    int last_vectors; /* Enough for the columns after the last whole panel; 0 if there are none. */
    ptrdiff_t block_tiles; /* Tiles whose inputs stay in cache while the panels go by. */
    int prefetch_bytes;    /* How much of the next panel to fetch for each row of this one. */
    /* If set, the size of the weights. The tiles then fetch what follows: the next layer's. */
    ptrdiff_t prefetch_after;
    int unrolled;    /* As for finish_tile(). */
    int short_depth; /* Its steps are unrolled. */
#if USES_TURNING
    /* A loop's iterations take the panels in both directions by turns, so that each starts with
       those that are still in the cache. */
    int backward;
#endif
#if USES_NARROW
    int step_depth; /* For amx.h: at most AMX_SIDE, and a divisor of the depth. */
#endif
    int part, parts, split_columns;
} Product;

/* Where a tile is in its weights, and how far it has fetched ahead. */
typedef struct {
    const char *weights;
    uintptr_t ahead;
} Cursor;

INLINE ptrdiff_t weight_size(const Product *p) {
#if USES_HALVES
    if (p->format == WEIGHTS_FLOAT16 || p->format == WEIGHTS_BFLOAT16)
        return 2;
#endif
#if USES_PAIRS
    if (p->format == WEIGHTS_PAIRS)
        return 2;
#endif
#if USES_SPLIT_QUADS
    if (p->format == WEIGHTS_SPLIT_QUADS)
        return 2;
#endif
    return (void)p, 4;
}

/* The floats of each row of x that one step takes. */
INLINE ptrdiff_t step_floats(const Product *p) {
#if USES_FLOAT_PAIRS
    if (p->format == WEIGHTS_FLOAT_PAIRS)
        return 2;
#endif
#if USES_SPLIT_QUADS || USES_OCTETS
    if (p->format >= WEIGHTS_SPLIT_QUADS)
        return 2;
#endif
    return (void)p, 1;
}

INLINE ptrdiff_t stored_panel(const Product *p) {
#if USES_SHARED_PANELS
    if (p->panel)
        return p->panel;
#endif
    return (ptrdiff_t)p->tile_vectors * LANES;
}

/* From the weights of one step to those of the next. */
INLINE ptrdiff_t step_bytes(const Product *p) {
#if USES_UNPACKED
    if (p->format == WEIGHTS_UNPACKED)
        return weight_size(p) * p->weight_step;
#endif
    return weight_size(p) * step_floats(p) * stored_panel(p);
}

INLINE ptrdiff_t tap_count(const Product *p) {
#if USES_TAPS
    if (p->convolves)
        return p->geometry.z.taps * p->geometry.y.taps * p->geometry.x.taps;
#endif
    return (void)p, 1;
}

/* The bytes from the first weight to the panel that starts at `column`. */
INLINE ptrdiff_t panel_offset(const Product *p, ptrdiff_t column) {
#if USES_QUANTISED
    column -= p->first_column;
#endif
#if USES_UNPACKED
    if (p->format == WEIGHTS_UNPACKED)
        return column * weight_size(p);
#endif
#if USES_SHARED_PANELS
    if (p->panel)
        return place_in_panels(column, tap_count(p) * p->depth / step_floats(p), p->panel) *
               step_floats(p) * weight_size(p);
#endif
    return column * (tap_count(p) * p->depth) * weight_size(p);
}

/* The bytes from a tile's first weight of a step to those of its vector v. */
INLINE ptrdiff_t vector_offset(const Product *p, ptrdiff_t v) {
#if USES_SHARED_PANELS
    if (p->panel)
        return panel_offset(p, v * LANES);
#endif
    return v * LANES * step_floats(p) * weight_size(p);
}

INLINE vfloat load_weights(const Product *p, const void *weights, ptrdiff_t lanes) {
#if USES_HALVES
    if (p->format == WEIGHTS_FLOAT16)
        return vload_float16((const uint16_t *)weights);
    if (p->format == WEIGHTS_BFLOAT16)
        return vload_bfloat16((const uint16_t *)weights);
#endif
#if USES_UNPACKED
    if (p->format == WEIGHTS_UNPACKED)
        return vload_part((const float *)weights, (int)lanes);
#endif
#if USES_SHARED_PANELS
    if (p->panel && p->panel < LANES)
        return vload_part((const float *)weights, p->panel);
#endif
    return (void)p, (void)lanes, vload((const float *)weights);
}

/* A tile's sums, which are all of one type. */
typedef struct {
    vfloat *real;
#if USES_INTEGER_SUMS
    vint *integer;
#endif
} Sums;

INLINE void multiply_narrow(const Product *p, Sums sums, ptrdiff_t set, const float *const *inputs,
                            ptrdiff_t k, const char *from, int rows, int vectors) {
    vint weights[8];
    /* If the set were part of each index, clang 14 would leave the sums in memory. */
    sums.real += set * rows * vectors;
#if USES_INTEGER_SUMS
    sums.integer += set * rows * vectors;
#endif
    EACH(v, vectors)
        weights[v] = p->format == WEIGHTS_PAIRS
                         ? vload_pairs((const int8_t *)from + vector_offset(p, v))
                         : vload_words(from + vector_offset(p, v));
    EACH(r, rows) {
        EACH(v, vectors) {
            const ptrdiff_t i = r * vectors + v;
#if USES_PAIRS
            if (p->format == WEIGHTS_PAIRS)
                sums.integer[i] = vdot_pairs(
                    sums.integer[i], varrange_pairs(vsplat_word(inputs[r] + k)), weights[v]);
#endif
#if USES_SHORTS
            if (p->format == WEIGHTS_SHORTS)
                sums.integer[i] =
                    vdot_pairs(sums.integer[i], varrange_pairs(vsplat_word(inputs[r] + k)),
                               varrange_pairs(weights[v]));
#endif
#if USES_QUADS
            if (p->format == WEIGHTS_QUADS)
                sums.integer[i] = vdot_input_quads(sums.integer[i], inputs[r] + k, weights[v]);
#endif
#if USES_BFLOAT16_PAIRS
            if (p->format == WEIGHTS_BFLOAT16_PAIRS)
                sums.real[i] = vdot_bfloat16(sums.real[i], vsplat_word(inputs[r] + k), weights[v]);
#endif
        }
    }
}

/* Each vector of sums is two, for its first columns and its last. In those, a column has a lane for
   each of its two pairs. */
INLINE void multiply_split_quads(const Product *p, vint *sums, const float *const *inputs,
                                 ptrdiff_t k, const char *from, int rows, int vectors) {
    vint weights[8];
    EACH(i, (ptrdiff_t)2 * vectors)
        weights[i] =
            vload_pairs((const int8_t *)from + vector_offset(p, i / 2) + i % 2 * 2 * LANES);
    EACH(r, rows) {
        EACH(i, (ptrdiff_t)2 * vectors) {
            vint *sum = &sums[r * 2 * vectors + i];
            *sum =
                vdot_pairs(*sum, varrange_pairs(vsplat_shorts(inputs[r] + k, i % 2)), weights[i]);
        }
    }
}

/* Each vector of sums has two rows by two columns. An odd last row is taken twice. */
INLINE void multiply_octets(const Product *p, vint *sums, const float *const *inputs, ptrdiff_t k,
                            const char *from, int rows, int vectors) {
#if USES_OCTETS
    vint weights[8];
    EACH(i, (ptrdiff_t)2 * vectors)
        weights[i] = vload_words(from + vector_offset(p, i / 2) + i % 2 * 4 * LANES);
    EACH(pair, (rows + 1) / 2) {
        const vint x =
            vload_octets(inputs[2 * pair] + k, inputs[smaller(2 * pair + 1, rows - 1)] + k);
        EACH(i, (ptrdiff_t)2 * vectors)
            sums[pair * 2 * vectors + i] = vdot_octets(sums[pair * 2 * vectors + i], x, weights[i]);
    }
#else
    (void)p, (void)sums, (void)inputs, (void)k, (void)from, (void)rows, (void)vectors;
#endif
}

/* Pairs have one panel, of this many half vectors. Each column has a lane for each float. */
INLINE ptrdiff_t half_vectors(const Product *p) {
    return 2 * stored_panel(p) / LANES;
}

/* With `count` 1, the second float is zero. */
INLINE void multiply_pair(const Product *p, vfloat *sums, const float *const *inputs, ptrdiff_t k,
                          int count, Cursor *cursor, int rows) {
#if USES_FLOAT_PAIRS
    vfloat weights[8];
    EACH(i, half_vectors(p))
        weights[i] = vload((const float *)cursor->weights + i * LANES);
    cursor->weights += step_bytes(p);
    EACH(r, rows) {
        const vfloat pair = vsplat_pair(inputs[r] + k, count);
        EACH(i, half_vectors(p))
            sums[r * half_vectors(p) + i] = vfma(pair, weights[i], sums[r * half_vectors(p) + i]);
    }
#else
    (void)p, (void)sums, (void)inputs, (void)k, (void)count, (void)cursor, (void)rows;
#endif
}

INLINE void multiply_by_pairs(const Product *p, vfloat *sums, const float *const *inputs,
                              Cursor *cursor, int rows) {
    UNROLL_TWICE
    for (ptrdiff_t k = 0; k < p->depth - 1; k += 2)
        multiply_pair(p, sums, inputs, k, 2, cursor, rows);
    if (p->depth % 2)
        multiply_pair(p, sums, inputs, p->depth - 1, 1, cursor, rows);
}

/* The vectors that a tile sums in. */
INLINE int count_sums(const Product *p, int rows, int vectors) {
#if USES_FLOAT_PAIRS
    if (p->format == WEIGHTS_FLOAT_PAIRS)
        return rows * (int)half_vectors(p);
#endif
#if USES_SPLIT_QUADS || USES_OCTETS
    if (step_floats(p) == 2)
        return (p->format == WEIGHTS_OCTETS ? (rows + 1) / 2 : rows) * 2 * vectors;
#endif
    return (void)p, rows * vectors * sets_of_sums(rows * vectors);
}

/* Leaves one vector for each of the tile's, in row-major order. */
INLINE void gather_sums(const Product *p, Sums sums, int rows, int vectors) {
    const int count = rows * vectors;
#if USES_FLOAT_PAIRS
    if (p->format == WEIGHTS_FLOAT_PAIRS) {
        EACH(i, count) {
            const vfloat *row = sums.real + i / vectors * half_vectors(p);
            const ptrdiff_t half = i % vectors * 2;
            sums.real[i] =
                vadd_float_neighbours(row[half], row[smaller(half + 1, half_vectors(p) - 1)]);
        }
        return;
    }
#endif
#if USES_SPLIT_QUADS
    if (p->format == WEIGHTS_SPLIT_QUADS) {
        EACH(i, count)
            sums.integer[i] = vadd_neighbours(sums.integer[2 * i], sums.integer[2 * i + 1]);
        return;
    }
#endif
#if USES_OCTETS
    if (p->format == WEIGHTS_OCTETS) {
        vfloat squares[MOST_SUMS];
        EACH(i, count_sums(p, rows, vectors))
            squares[i] = (vfloat)sums.integer[i];
        EACH(i, count) {
            const vfloat *two = &squares[(i / vectors / 2 * vectors + i % vectors) * 2];
            sums.integer[i] = (vint)vweave(two[0], two[1], 2, (int)(i / vectors % 2));
        }
        return;
    }
#endif
    UNROLL
    for (int i = count; i < count * sets_of_sums(count); i++) {
        sums.real[i % count] = vadd(sums.real[i % count], sums.real[i]);
#if USES_INTEGER_SUMS
        sums.integer[i % count] = vadd_integer(sums.integer[i % count], sums.integer[i]);
#endif
    }
    (void)p;
}

INLINE void multiply_floats(const Product *p, vfloat *sums, const float *const *inputs, ptrdiff_t k,
                            const char *from, int rows, int vectors, ptrdiff_t width) {
    vfloat weights[8];
    EACH(v, vectors)
        weights[v] = load_weights(p, from + vector_offset(p, v), width - v * LANES);
    EACH(r, rows) {
        EACH(v, vectors)
            sums[r * vectors + v] = vfma_splat(inputs[r][k], weights[v], sums[r * vectors + v]);
    }
}

INLINE void multiply_once(const Product *p, Sums sums, ptrdiff_t set, const float *const *inputs,
                          ptrdiff_t k, Cursor *cursor, int rows, int vectors, ptrdiff_t width) {
    const char *from = cursor->weights;
    cursor->weights += step_bytes(p);
#if USES_SPLIT_QUADS
    if (p->format == WEIGHTS_SPLIT_QUADS) {
        multiply_split_quads(p, sums.integer, inputs, k, from, rows, vectors);
        return;
    }
#endif
#if USES_OCTETS
    if (p->format == WEIGHTS_OCTETS) {
        multiply_octets(p, sums.integer, inputs, k, from, rows, vectors);
        return;
    }
#endif
#if USES_PAIRS || USES_SHORTS || USES_QUADS || USES_BFLOAT16_PAIRS
    if (p->format >= WEIGHTS_PAIRS) {
        multiply_narrow(p, sums, set, inputs, k, from, rows, vectors);
        return;
    }
#endif
    multiply_floats(p, sums.real + set * rows * vectors, inputs, k, from, rows, vectors, width);
}

#endif
