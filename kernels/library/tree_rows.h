/* Decision trees for a few rows: a row goes down a group of trees side by side, without a branch.
 */
#ifndef TEMPRA_KERNELS_LIBRARY_TREE_ROWS_H
#define TEMPRA_KERNELS_LIBRARY_TREE_ROWS_H

#include "kernels/common/status.h"
#include "kernels/library/tree_tables.h"

/* Takes the steps of the outline of the group that starts with tree `first`. */
INLINE void tree_walk_group(void *const *tensors, const int64_t *parameters, const uint64_t *keys,
                            size_t first, size_t at[TREE_LANES]) {
    const uint32_t outline = ((const uint32_t *)tensors[TREE_GROUPS])[first / TREE_LANES];
    EACH(lane, TREE_LANES)
        at[lane] = first + (size_t)lane;
    tree_walk(tensors[TREE_NODES], keys, 0, (int)parameters[TREE_COLUMN_BITS],
              outline & TREE_STEPS_MASK, at);
}

INLINE void tree_vote_at(void *const *tensors, const int64_t *parameters, int64_t row, size_t tree,
                         size_t at) {
    const int bits = (int)parameters[TREE_COLUMN_BITS];
    tree_vote(tensors, parameters, row, ((const uint32_t *)tensors[TREE_OUTLINES])[tree],
              tree_middle(tree_node(tensors[TREE_NODES], at, bits), bits));
}

/* Adds the rows of weights at those leaves to at most four scores, which stay in registers. */
INLINE void tree_add_rows(void *const *tensors, const int64_t *parameters, int64_t row,
                          const size_t at[TREE_LANES]) {
    const int bits = (int)parameters[TREE_COLUMN_BITS];
    const int64_t targets = parameters[TREE_TARGET_COUNT];
    float *scores = (float *)tensors[TREE_SCORES] + row * targets, sums[4];
    EACH(k, 4)
        sums[k] = k < targets ? scores[k] : 0;
    EACH(lane, TREE_LANES) {
        const float *weights = (const float *)tensors[TREE_WEIGHTS] +
                               tree_middle(tree_node(tensors[TREE_NODES], at[lane], bits), bits);
        EACH(k, 4)
            sums[k] += k < targets ? weights[k] : 0;
    }
    EACH(k, 4) {
        if (k < targets)
            scores[k] = sums[k];
    }
}

/* A group whose steps take every tree to a leaf. */
INLINE void tree_one_group(void *const *tensors, const int64_t *parameters, int64_t row,
                           const uint64_t *keys, size_t first) {
    size_t at[TREE_LANES];
    tree_walk_group(tensors, parameters, keys, first, at);
    if (parameters[TREE_AGGREGATE] == TREE_SUM_OF_ALL && parameters[TREE_TARGET_COUNT] <= 4) {
        tree_add_rows(tensors, parameters, row, at);
        return;
    }
    /* What fills up the last group has no votes. A lone score adds its zeros faster than it tests.
     */
    const int64_t trees = parameters[TREE_COUNT], last = trees % TREE_LANES;
    const int skips = last && parameters[TREE_TARGET_COUNT] > 1 && (int64_t)first == trees - last;
    EACH(lane, TREE_LANES) {
        if (lane == last && skips)
            return;
        tree_vote_at(tensors, parameters, row, first + (size_t)lane, at[lane]);
    }
}

/* A processor that runs ahead overlaps the lanes of several groups, if it passes over them all, a
   few steps at a time. That pays for keeping the walks in memory once they are seven steps long.
   Only one of 64 bits is taken to run ahead. */
INLINE int tree_passes_pay(const int64_t *parameters) {
    return sizeof(size_t) >= 8 && parameters[TREE_USUAL_STEPS] >= 7 &&
           parameters[TREE_COUNT] > (int64_t)2 * TREE_LANES;
}

/* Takes the steps of the outlines of `count` trees from `first` on, two in each pass. */
INLINE void tree_walk_in_passes(void *const *tensors, const int64_t *parameters,
                                const uint64_t *keys, size_t first, size_t count, uint32_t *walks) {
    const uint64_t *nodes = tensors[TREE_NODES];
    const uint32_t *outlines = (const uint32_t *)tensors[TREE_GROUPS] + first / TREE_LANES;
    const int bits = (int)parameters[TREE_COLUMN_BITS];
    size_t at[TREE_LANES];
    uint32_t most = 0;
    for (size_t i = 0; i < count; i += TREE_LANES) {
        const uint32_t steps = outlines[i / TREE_LANES] & TREE_STEPS_MASK;
        most = steps > most ? steps : most;
        EACH(lane, TREE_LANES)
            at[lane] = tree_step(nodes, keys, first + i + (size_t)lane, bits);
        if (steps % 2 == 0)
            tree_step_lanes(nodes, keys, 0, bits, at);
        tree_keep(at, walks + i);
    }
    for (uint32_t taken = 2; taken < most; taken += 2) {
        const uint32_t *outline = outlines;
        for (uint32_t *own = walks; own < walks + count; own += TREE_LANES) {
            if ((*outline++ & TREE_STEPS_MASK) <= taken)
                continue;
            EACH(lane, TREE_LANES)
                at[lane] = own[lane];
            EACH(step, 2)
                tree_step_lanes(nodes, keys, 0, bits, at);
            tree_keep(at, own);
        }
    }
}

/* Up to TREE_TILE trees from `first` on. */
INLINE void tree_several_groups(void *const *tensors, const int64_t *parameters, int64_t row,
                                const uint64_t *keys, size_t first) {
    const size_t left = (size_t)parameters[TREE_COUNT] - first,
                 count = left < TREE_TILE ? left : TREE_TILE;
    const size_t padded = (count + TREE_LANES - 1) / TREE_LANES * TREE_LANES;
    const int bits = (int)parameters[TREE_COLUMN_BITS];
    uint32_t local[TREE_TILE], *walks = parameters[TREE_IS_UNEVEN] ? tensors[TREE_WALKS] : local;
    if (tree_passes_pay(parameters)) {
        tree_walk_in_passes(tensors, parameters, keys, first, count, walks);
    } else {
        for (size_t i = 0; i < count; i += TREE_LANES) {
            size_t at[TREE_LANES];
            tree_walk_group(tensors, parameters, keys, first + i, at);
            tree_keep(at, walks + i);
        }
    }
    if (parameters[TREE_IS_UNEVEN])
        tree_finish(tensors[TREE_NODES], keys, 0, bits, count, walks, walks + padded);
    /* A lone score stays in a register this way. */
    const int is_lone =
        parameters[TREE_AGGREGATE] == TREE_SUM_OF_ONE && parameters[TREE_TARGET_COUNT] == 1;
    float sum = is_lone ? ((float *)tensors[TREE_SCORES])[row] : 0;
    for (size_t i = 0; i < count; i++) {
        size_t at = walks[i];
        OPAQUE(at);
        if (is_lone)
            sum += tree_weight(tree_middle(tree_node(tensors[TREE_NODES], at, bits), bits));
        else
            tree_vote_at(tensors, parameters, row, first + i, at);
    }
    if (is_lone)
        ((float *)tensors[TREE_SCORES])[row] = sum;
}

INLINE void tree_row_keys(void *const *tensors, const int64_t *parameters, int64_t row,
                          uint64_t *keys) {
    keys[0] = 0;
    for (int64_t i = 0; i < parameters[TREE_COLUMN_COUNT]; i++)
        keys[1 + i] =
            tree_addend(tree_key(tensors, parameters, row, i), (int)parameters[TREE_COLUMN_BITS]);
}

/* Counts the votes of the rows from `first` on. Several go through each group of trees while that
 * is in cache. */
INLINE void tree_rows_from(void *const *given, const int64_t *parameters, int64_t first) {
    const int64_t rows = parameters[TREE_ROW_COUNT], width = 1 + parameters[TREE_COLUMN_COUNT];
    const int several = parameters[TREE_IS_UNEVEN] || tree_passes_pay(parameters);
    const size_t together = several ? TREE_TILE : TREE_LANES;
    void *tensors[TREE_TENSOR_COUNT];
    tree_divide_scratch(given,
                        tree_walks_of_row(parameters[TREE_COUNT], parameters[TREE_IS_UNEVEN]), 0, 0,
                        tensors);
    uint64_t *keys = tensors[TREE_KEYS];
    for (; first < rows; first += TREE_LEAST_BLOCK) {
        const int64_t count = rows - first < TREE_LEAST_BLOCK ? rows - first : TREE_LEAST_BLOCK;
        for (int64_t i = 0; i < count; i++)
            tree_row_keys(tensors, parameters, first + i, keys + i * width);
        for (size_t tree = 0; tree < (size_t)parameters[TREE_COUNT]; tree += together) {
            for (int64_t i = 0; i < count; i++) {
                if (several)
                    tree_several_groups(tensors, parameters, first + i, keys + i * width, tree);
                else
                    tree_one_group(tensors, parameters, first + i, keys + i * width, tree);
            }
        }
    }
}

/* The evaluator's, which has no vectors. */
INLINE int tree_ensemble_by_rows(void *const *tensors, const int64_t *parameters) {
    tree_clear_scores(tensors, parameters);
    tree_rows_from(tensors, parameters, 0);
    return STATUS_OK;
}

#endif
