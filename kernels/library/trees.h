/* Ensembles of decision trees. tree_tables.h describes the nodes, and tree_rows.h takes a few rows.

   Many rows go down one tree together instead, so that its nodes stay in the first level of cache.
   The keys of a block of rows are made once, and stay in the second. The block goes through a band
   of trees that fit in the first level together, a tile of rows at a time. For one tile and one
   tree:

     1. vectors take the top levels, where the target has them (tree_tops.h);
     2. eight rows at a time take the steps that most rows need;
     3. only the rows that are not yet at a leaf go on;
     4. the leaves vote. */
#ifndef TEMPRA_KERNELS_LIBRARY_TREES_H
#define TEMPRA_KERNELS_LIBRARY_TREES_H

#include "kernels/library/tree_rows.h"
#include "kernels/library/tree_tops.h"

INLINE int tree_uses_tops(const int64_t *parameters) {
    return TREE_WHOLE_LEVELS != 0 && parameters[TREE_TOPS_PAY];
}

INLINE int tree_all_end_in_top(const int64_t *parameters) {
    return tree_uses_tops(parameters) && parameters[TREE_HEIGHT] <= TREE_WHOLE_LEVELS;
}

INLINE int tree_top_levels(const int64_t *parameters) {
    const int64_t usual = parameters[TREE_USUAL_STEPS];
    if (tree_all_end_in_top(parameters))
        return (int)parameters[TREE_HEIGHT];
    return !tree_uses_tops(parameters) ? 0
           : usual < TREE_FIRST_LEVELS ? (int)usual
                                       : TREE_FIRST_LEVELS;
}

INLINE int tree_ends_in_top(const int64_t *parameters, uint32_t outline) {
    const uint32_t steps = outline & (TREE_STEPS_MASK | TREE_IS_DEEPER);
    return tree_all_end_in_top(parameters) ||
           (tree_uses_tops(parameters) && steps <= (uint32_t)tree_top_levels(parameters));
}

/* Stores columns [from, to) of a block's row i: by column for the tops, and by row for what is
 * below them. */
INLINE void tree_store_keys(void *const *tensors, const int64_t *parameters, int64_t block,
                            int64_t i, int64_t from, int64_t to) {
    const int64_t width = 1 + parameters[TREE_COLUMN_COUNT], lane = i % TREE_STRIP;
    uint64_t *by_row = tensors[TREE_KEYS];
    int32_t *by_column = tensors[TREE_COLUMN_KEYS];
    for (int64_t k = from; k < to; k++) {
        const int32_t key = k ? tree_key(tensors, parameters, block + i, k - 1) : INT32_MIN;
        if (tree_uses_tops(parameters))
            by_column[(i - lane) * width + k * TREE_STRIP + lane] = key;
        if (!tree_all_end_in_top(parameters))
            by_row[i * width + k] = tree_addend(key, (int)parameters[TREE_COLUMN_BITS]);
    }
}

/* The keys of a strip go to a few columns at a time, which stay in cache. */
INLINE void tree_block_keys(void *const *tensors, const int64_t *parameters, int64_t block,
                            int64_t count) {
    const int64_t width = 1 + parameters[TREE_COLUMN_COUNT];
    const int64_t columns = tree_uses_tops(parameters) && width > 128 ? 128 : width;
    for (int64_t first = 0; first < count; first += TREE_STRIP) {
        for (int64_t i = first; i < first + TREE_STRIP; i++)
            tree_store_keys(tensors, parameters, block, i, 0, 1);
        for (int64_t k = 1; k < width; k += columns)
            for (int64_t i = first; i < first + TREE_STRIP; i++)
                tree_store_keys(tensors, parameters, block, i, k,
                                k + columns < width ? k + columns : width);
    }
}

/* Moves walks on from the nodes where they are, and leaves the middle fields of their leaves. */
INLINE void tree_walk_rows(void *const *tensors, const int64_t *parameters, const uint64_t *keys,
                           uint32_t outline, size_t count, uint32_t *walks) {
    const uint64_t *nodes = tensors[TREE_NODES];
    const size_t width = 1 + (size_t)parameters[TREE_COLUMN_COUNT];
    const int bits = (int)parameters[TREE_COLUMN_BITS];
    const int steps = (int)(outline & TREE_STEPS_MASK) - tree_top_levels(parameters);
    for (size_t first = 0; first < count; first += TREE_LANES) {
        uint32_t *own = walks + first;
        size_t at[TREE_LANES];
        OPAQUE(own);
        EACH(lane, TREE_LANES)
            at[lane] = own[lane];
        tree_walk(nodes, keys + first * width, width, bits, steps > 0 ? (uint32_t)steps : 0, at);
        if (!(outline & TREE_IS_DEEPER)) {
            EACH(lane, TREE_LANES)
                at[lane] = tree_middle(tree_node(nodes, at[lane], bits), bits);
        }
        tree_keep(at, own);
    }
    if (!(outline & TREE_IS_DEEPER))
        return;
    tree_finish(nodes, keys, width, bits, count, walks, walks + TREE_TILE);
    for (size_t i = 0; i < count; i++) {
        uint32_t leaf = tree_middle(tree_node(nodes, walks[i], bits), bits);
        OPAQUE(leaf);
        walks[i] = leaf;
    }
}

INLINE void tree_add_leaves(float *RESTRICT scores, int64_t stride,
                            const uint32_t *RESTRICT leaves) {
    UNROLL for (int i = 0; i < TREE_STRIP; i++) {
        scores[i * stride] += tree_weight(leaves[i]);
    }
}

INLINE void tree_tile(void *const *tensors, const int64_t *parameters, int64_t tree,
                      const TreeTop *top, int64_t block, int64_t first, int64_t count) {
    const int64_t width = 1 + parameters[TREE_COLUMN_COUNT];
    const uint32_t outline = ((const uint32_t *)tensors[TREE_OUTLINES])[tree];
    uint32_t *walks = tensors[TREE_WALKS];
    for (int64_t i = 0; i < count; i += TREE_STRIP) {
        if (tree_uses_tops(parameters))
            tree_descend_top(top, tree_top_levels(parameters),
                             (const int32_t *)tensors[TREE_COLUMN_KEYS] + (first + i) * width,
                             walks + i);
        else
            for (int k = 0; k < TREE_STRIP; k++)
                walks[i + k] = (uint32_t)tree;
    }
    if (!tree_ends_in_top(parameters, outline))
        tree_walk_rows(tensors, parameters, (const uint64_t *)tensors[TREE_KEYS] + first * width,
                       outline, (size_t)count, walks);
    const int64_t targets = parameters[TREE_TARGET_COUNT];
    if (parameters[TREE_AGGREGATE] != TREE_SUM_OF_ONE) {
        for (int64_t i = 0; i < count; i++)
            tree_vote(tensors, parameters, block + first + i, outline, walks[i]);
        return;
    }
    for (int64_t i = 0; i < count; i += TREE_STRIP) {
        float *scores = (float *)tensors[TREE_SCORES] + (block + first + i) * targets +
                        (outline >> TREE_TARGET_SHIFT);
        OPAQUE(scores);
        tree_add_leaves(scores, targets, walks + i);
    }
}

INLINE void tree_band(void *const *tensors, const int64_t *parameters, int64_t tree, int64_t trees,
                      int64_t block, int64_t rows) {
    const uint32_t *outlines = (const uint32_t *)tensors[TREE_OUTLINES] + tree;
    TreeTop *tops = tensors[TREE_TOPS];
    for (int64_t k = 0; k < trees && tree_uses_tops(parameters); k++)
        tree_spread_top(tensors[TREE_NODES], (uint32_t)(tree + k), tree_top_levels(parameters),
                        (int)parameters[TREE_COLUMN_BITS],
                        tree_ends_in_top(parameters, outlines[k]), &tops[k]);
    for (int64_t first = 0; first < rows; first += TREE_TILE)
        for (int64_t k = 0; k < trees; k++)
            tree_tile(tensors, parameters, tree + k, tops + k, block, first,
                      rows - first < TREE_TILE ? rows - first : TREE_TILE);
}

INLINE void tree_block(void *const *given, const int64_t *parameters, int64_t block, int64_t rows) {
    const int64_t trees = parameters[TREE_COUNT], band = parameters[TREE_BAND];
    const int64_t by_column =
        tree_uses_tops(parameters) ? rows * (1 + parameters[TREE_COLUMN_COUNT]) : 0;
    void *tensors[TREE_TENSOR_COUNT];
    tree_divide_scratch(given, TREE_TILE, band, by_column, tensors);
    tree_block_keys(tensors, parameters, block, rows);
    for (int64_t tree = 0; tree < trees; tree += band)
        tree_band(tensors, parameters, tree, trees - tree < band ? trees - tree : band, block,
                  rows);
}

INLINE int tree_ensemble(void *const *tensors, const int64_t *parameters) {
    const int64_t rows = parameters[TREE_ROW_COUNT], trees = parameters[TREE_COUNT];
    const int64_t block_rows = parameters[TREE_BLOCK_ROWS];
    /* Without tops, even trees gain nothing here if they fill the lanes of a row. */
    const int gains =
        tree_uses_tops(parameters) || parameters[TREE_IS_UNEVEN] || trees < TREE_LANES;
    /* Spreading out a top costs as much as it saves for about one row for each of its ends. */
    const int64_t ends = (int64_t)1 << tree_top_levels(parameters);
    int64_t block = 0;
    tree_clear_scores(tensors, parameters);
    while (gains && rows - block >= TREE_STRIP && rows - block >= ends) {
        const int64_t strips = (rows - block) / TREE_STRIP * TREE_STRIP;
        const int64_t count = strips < block_rows ? strips : block_rows;
        tree_block(tensors, parameters, block, count);
        block += count;
    }
    tree_rows_from(tensors, parameters, block);
    return STATUS_OK;
}

#endif
