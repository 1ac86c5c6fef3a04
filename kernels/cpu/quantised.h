/* Products whose weights are (code - zero) * scale, with codes of 2, 4 or 8 bits, and a scale and a
   zero for each block of rows of each column. A few rows decode the weights in registers, so they
   read no more than is stored. More rows share a panel that is decoded once, into the cache.

   The codes are panels [depth / codes in a word][panel] of 32-bit words, each from one column. The
   bytes of a word belong to four neighbouring rows in their low bits, to the next four rows in the
   bits above, and so on. Scales and zeros are panels [blocks][panel]. */
#ifndef TEMPRA_KERNELS_CPU_QUANTISED_H
#define TEMPRA_KERNELS_CPU_QUANTISED_H

#include "kernels/cpu/product.h"

enum { SCALES_FLOAT32, SCALES_FLOAT16, SCALES_BFLOAT16 };

/* With the last, a code has no zero, and stands for one of the 16 floats at `zeros`. */
enum { ZEROS_SAME, ZEROS_BYTES, ZEROS_FLOAT32, ZEROS_TABLE };

enum { MOST_PANEL_VECTORS = 4 };

/* Everything but the pointers, `rows` and `row_step` must be a literal. */
typedef struct {
    const float *x;
    const int32_t *codes;
    const void *scales, *zeros;
    float *scratch;
    ptrdiff_t rows, columns, row_step;
    ptrdiff_t depth, block; /* Both fill whole words. The last block may be shorter. */
    int bits, scale_format, zero_format, zero;
    int in_float16; /* The model rounds each weight to that type. */
    int tile_rows, tile_vectors, last_rows, last_vectors;
#if USES_SHARED_PANELS
    int panel; /* As for a Product. */
#endif
    int group; /* For quantised_bytes.h: the inputs that share a scale. */
    int unrolled, part, parts;
} Quantised;

INLINE ptrdiff_t panel_width(const Quantised *p) {
    return (ptrdiff_t)p->tile_vectors * LANES;
}

/* Between two rows of codes, or of scales. */
INLINE ptrdiff_t stored_width(const Quantised *p) {
#if USES_SHARED_PANELS
    if (p->panel)
        return p->panel;
#endif
    return panel_width(p);
}

/* Among panels of this many rows: where a tile starts, or without `starts` one of its columns. */
INLINE ptrdiff_t stored_place(const Quantised *p, ptrdiff_t column, ptrdiff_t rows, int starts) {
#if USES_SHARED_PANELS
    if (p->panel)
        return place_in_panels(column, rows, p->panel);
#endif
    return (void)p, starts ? column * rows : column;
}

INLINE const int32_t *panel_codes(const Quantised *p, ptrdiff_t column) {
    return p->codes + stored_place(p, column, p->depth / (32 / p->bits), 1);
}

/* From a tile's first code of a row to that of one of its columns. */
INLINE ptrdiff_t code_place(const Quantised *p, ptrdiff_t lane) {
    return stored_place(p, lane, p->depth / (32 / p->bits), 0);
}

/* Where the scales and zeros of the panel at `column` are for row k. */
INLINE ptrdiff_t block_offset(const Quantised *p, ptrdiff_t column, ptrdiff_t k) {
    return stored_place(p, column, (p->depth + p->block - 1) / p->block, 1) +
           (ptrdiff_t)((size_t)k / (size_t)p->block) * stored_width(p);
}

INLINE ptrdiff_t scale_place(const Quantised *p, ptrdiff_t lane) {
    return stored_place(p, lane, (p->depth + p->block - 1) / p->block, 0);
}

INLINE vfloat load_scales(const Quantised *p, ptrdiff_t at) {
    return p->scale_format == SCALES_FLOAT16    ? vload_float16((const uint16_t *)p->scales + at)
           : p->scale_format == SCALES_BFLOAT16 ? vload_bfloat16((const uint16_t *)p->scales + at)
                                                : vload((const float *)p->scales + at);
}

INLINE vfloat load_zeros(const Quantised *p, ptrdiff_t at) {
    if (p->zero_format == ZEROS_BYTES)
        return vfrom_integer(vload_integers((const uint8_t *)p->zeros + at, 1, 0, LANES));
    return p->zero_format == ZEROS_FLOAT32 ? vload((const float *)p->zeros + at)
                                           : vsplat((float)p->zero);
}

/* code - zero, for row k of a word. Under the right exponent, the bits of a code are the float
   `bias + code` where they lie, which saves shifting and converting them. */
INLINE vfloat centred_code(const Quantised *p, vint word, int k, vfloat zero) {
    const int position = k % 4 * 8 + k / 4 * p->bits, low = position % 16;
    if (p->zero_format == ZEROS_TABLE)
        return vlook_up((const float *)p->zeros, word >> position & 15);
    const vint bits = (word >> (position - low) & ((1 << p->bits) - 1) << low) | (150 - low) << 23;
    const vfloat bias = vsplat((float)((int32_t)1 << (23 - low)));
    vfloat biased;
    memcpy(&biased, &bits, sizeof biased);
    return p->zero_format == ZEROS_FLOAT32 ? vsub(vsub(biased, bias), zero)
                                           : vsub(biased, vadd(bias, zero));
}

INLINE vfloat scaled_code(const Quantised *p, vfloat centred, vfloat scale) {
    uint16_t halves[LANES];
    if (!p->in_float16)
        return vmul(centred, scale);
    vstore_float16(halves, vmul(centred, scale));
    return vload_float16(halves);
}

/* Hardware stops fetching ahead at the end of each page. */
INLINE void fetch_codes(const Quantised *p, const int32_t *codes) {
    EACH(line, (panel_width(p) + 15) / 16)
        PREFETCH((uintptr_t)codes + 2048 + 4 * (uintptr_t)code_place(p, 16 * line));
}

/* One row by one panel. Unless `each` is set, a block is scaled after it has been summed. */
INLINE void quantised_row(const Quantised *p, const float *x, ptrdiff_t column, int each,
                          vfloat *totals) {
    const int vectors = p->tile_vectors, sets = MOST_PANEL_VECTORS / vectors;
    const int32_t *codes = panel_codes(p, column);
    EACH(v, vectors)
        totals[v] = vsplat(0);
    ROLLED
    for (ptrdiff_t first = 0; first < p->depth; first += p->block) {
        const ptrdiff_t at = block_offset(p, column, first),
                        end = p->depth % p->block ? smaller(first + p->block, p->depth)
                                                  : first + p->block;
        vfloat sums[MOST_PANEL_VECTORS], zeros[MOST_PANEL_VECTORS], scales[MOST_PANEL_VECTORS];
        EACH(i, (ptrdiff_t)sets * vectors)
            sums[i] = vsplat(0);
        EACH(v, vectors) {
            zeros[v] = load_zeros(p, at + scale_place(p, v * LANES));
            scales[v] = load_scales(p, at + scale_place(p, v * LANES));
        }
        ROLLED
        for (ptrdiff_t k = first; k < end; k += 32 / p->bits, codes += stored_width(p)) {
            fetch_codes(p, codes);
            EACH(j, 32 / p->bits) {
                EACH(v, vectors) {
                    const vfloat w = centred_code(p, vload_words(codes + code_place(p, v * LANES)),
                                                  (int)j, zeros[v]);
                    vfloat *sum = &sums[j % sets * vectors + v];
                    *sum = vfma(vsplat(x[k + j]), each ? scaled_code(p, w, scales[v]) : w, *sum);
                }
            }
        }
        EACH(i, (ptrdiff_t)sets * vectors)
            totals[i % vectors] =
                vfma(sums[i], each ? vsplat(1) : scales[i % vectors], totals[i % vectors]);
    }
}

/* The same exactly as the model has it, for rare rows. Each of its loops is a plain one. */
COLD void quantised_rare_row(Quantised p, const float *x, ptrdiff_t column, float *totals) {
    const int count = 32 / p.bits;
    for (ptrdiff_t lane = 0; lane < panel_width(&p); lane += LANES) {
        vfloat total = vsplat(0);
        for (ptrdiff_t k = 0; k < p.depth; k++) {
            const ptrdiff_t at = block_offset(&p, column, k) + scale_place(&p, lane);
            const vint word = vload_words(panel_codes(&p, column) + k / count * stored_width(&p) +
                                          code_place(&p, lane));
            const vfloat w = centred_code(&p, word, (int)(k % count), load_zeros(&p, at));
            total = vfma(vsplat(x[k]), scaled_code(&p, w, load_scales(&p, at)), total);
        }
        vstore(totals + lane, total);
    }
}

/* Finishes one row of a panel. A sum that is not finite may have overflowed before it was scaled.
 */
INLINE void finish_quantised(const Quantised *p, Finish *finish, const void *context, ptrdiff_t row,
                             ptrdiff_t column, const vfloat *sums) {
    float totals[MOST_PANEL_VECTORS * LANES];
    vfloat probe = vsplat(0);
    EACH(v, p->tile_vectors) {
        vstore(totals + v * LANES, sums[v]);
        probe = vfma(sums[v], vsplat(0), probe);
    }
    if (RARELY(vadd_lanes(probe) != 0))
        quantised_rare_row(*p, p->x + row * p->row_step, column, totals);
    const ptrdiff_t width =
        p->columns % panel_width(p) ? smaller(p->columns - column, panel_width(p)) : panel_width(p);
    ROLLED
    for (ptrdiff_t at = 0; at < width; at += LANES) {
        if (p->columns % LANES == 0 || at + LANES <= width)
            finish(context, row, column + at, vload(totals + at), vsplat_integer(0), LANES);
        else
            finish(context, row, column + at, vload(totals + at), vsplat_integer(0),
                   (int)(p->columns % LANES));
    }
}

INLINE void decode_panel(const Quantised *p, ptrdiff_t column, float *weights) {
    const int32_t *codes = panel_codes(p, column);
    ROLLED
    for (ptrdiff_t k = 0; k < p->depth; k += 32 / p->bits, codes += stored_width(p)) {
        const ptrdiff_t at = block_offset(p, column, k);
        fetch_codes(p, codes);
        ROLLED
        for (ptrdiff_t lane = 0; lane < panel_width(p); lane += LANES) {
            const vint word = vload_words(codes + code_place(p, lane));
            const vfloat zero = load_zeros(p, at + scale_place(p, lane)),
                         scale = load_scales(p, at + scale_place(p, lane));
            EACH(j, 32 / p->bits)
                vstore(weights + (k + j) * panel_width(p) + lane,
                       scaled_code(p, centred_code(p, word, (int)j, zero), scale));
        }
    }
}

/* Decoding a panel into memory takes about as long as this many rows do without it. A panel is
   decoded again for each batch of rows, which stays in the cache while the panels go by. */
enum { FEW_QUANTISED_ROWS = 2, QUANTISED_BATCH_TILES = 32 };

INLINE void quantised_tiles(const Quantised *p, Finish *finish, const void *context,
                            ptrdiff_t first, ptrdiff_t end) {
    float *const weights = p->scratch;
    const ptrdiff_t tiles = (p->rows + p->tile_rows - 1) / p->tile_rows;
    ROLLED
    for (ptrdiff_t tile = 0; tile < tiles; tile += QUANTISED_BATCH_TILES) {
        ROLLED
        for (ptrdiff_t column = first; column < end; column += panel_width(p)) {
            const Product q = {.x = p->x,
                               .w = weights,
                               .rows = p->rows,
                               .columns = p->columns,
                               .depth = p->depth,
                               .row_step = p->row_step,
                               .first_column = column,
                               .tile_rows = p->tile_rows,
                               .tile_vectors = p->tile_vectors,
                               .last_rows = p->last_rows,
                               .unrolled = p->unrolled};
            const ptrdiff_t last = smaller(tile + QUANTISED_BATCH_TILES, tiles);
            decode_panel(p, column, weights);
            if (!p->last_vectors || column + panel_width(p) <= end)
                product_panel(&q, finish, context, tile, last, column, p->tile_vectors,
                              panel_width(p), next_panel(&q, column));
            else
                product_panel(&q, finish, context, tile, last, column, p->last_vectors,
                              p->columns % panel_width(p), next_panel(&q, column));
        }
    }
}

/* Computes one part of the result. */
INLINE void quantised_product(const Quantised *p, Finish *finish, const void *context) {
    const ptrdiff_t first = part_start(p->columns, panel_width(p), p->part, p->parts),
                    end = part_start(p->columns, panel_width(p), p->part + 1, p->parts);
    if (p->rows > FEW_QUANTISED_ROWS) {
        quantised_tiles(p, finish, context, first, end);
        return;
    }
    ROLLED
    for (ptrdiff_t column = first; column < end; column += panel_width(p)) {
        ROLLED
        for (ptrdiff_t row = 0; row < p->rows; row++) {
            vfloat totals[MOST_PANEL_VECTORS];
            quantised_row(p, p->x + row * p->row_step, column, p->in_float16, totals);
            finish_quantised(p, finish, context, row, column, totals);
        }
    }
}

#endif
