/* The tables of an ensemble of decision trees, and the steps that every way of walking them shares.

   A row's features first become unsigned keys in the same order, so every kind of split is one
   comparison. A node is one word. From the top, it holds the first of its two children, which are
   neighbours; 32 bits with the complement of its threshold; and its key's column. Adding the key to
   the middle field carries into the child exactly when the key is above the threshold. If the
   column does not fit, it has a second word. A leaf is its own child and reads column 0, whose key
   is 0, so its middle field is free to hold its votes, and steps beyond it do no harm.

   Every walk counts a row's votes in the order of the trees, so all give the same bits. */
#ifndef TEMPRA_KERNELS_LIBRARY_TREE_TABLES_H
#define TEMPRA_KERNELS_LIBRARY_TREE_TABLES_H

#include "kernels/common/compiler.h"

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum {
    TREE_LANES = 8,        /* The walks that go side by side, and hide each other's latency. */
    TREE_TILE = 128,       /* The walks that are under way at once. */
    TREE_STRIP = 32,       /* Rows that go down a tree together come in multiples of this. */
    TREE_ROUND_STEPS = 3,  /* See tree_finish(). */
    TREE_LEAST_BLOCK = 64, /* Of rows. */
    TREE_MOST_IN_BAND = 8, /* See trees.h. */
    TREE_TOP_LEVELS = 6    /* See tree_tops.h. */
};

/* The top of a tree, spread out. Node n of level l is at 2^l + n, where bit k of n is the turn
   taken on level k. */
typedef struct {
    int32_t thresholds[1 << TREE_TOP_LEVELS];
    uint32_t places[1 << TREE_TOP_LEVELS]; /* Of each node's keys in a strip's, in bytes. */
    uint32_t ends[1 << TREE_TOP_LEVELS];   /* What lies below the last level, from 0. */
} TreeTop;

/* The tensors. Node i is the root of tree i. A group is TREE_LANES trees, and leaves without votes
   fill up the last. */
enum {
    TREE_FEATURES, /* [rows, features] */
    TREE_COLUMNS,  /* [columns, 2]: the feature, and the key for NaN. Column 0 is not listed. */
    TREE_SPLITS,   /* For double features: every threshold, in order. */
    TREE_NODES,
    TREE_GROUPS,      /* An outline for each group, without a target. */
    TREE_OUTLINES,    /* One for each tree. */
    TREE_TARGETS,     /* For each vote. The last of a leaf's is complemented. */
    TREE_WEIGHTS,     /* For each vote. */
    TREE_SCORES,      /* Output: [rows, targets]. A minimum or maximum of nothing is NaN. */
    TREE_SCRATCH,     /* The last that is given. The rest lie in it, in this order. */
    TREE_WALKS,       /* [2, up to TREE_TILE]: where each is, and which are unfinished. */
    TREE_TOPS,        /* A TreeTop for each tree of a band. */
    TREE_COLUMN_KEYS, /* [strips of a block, 1 + columns, TREE_STRIP] */
    TREE_KEYS,        /* [rows of a block, 1 + columns] */
    TREE_TENSOR_COUNT
};

enum {
    TREE_ROW_COUNT,
    TREE_FEATURE_COUNT,
    TREE_COLUMN_COUNT,
    TREE_SPLIT_COUNT,
    TREE_COUNT,
    TREE_TARGET_COUNT,
    TREE_COLUMN_BITS, /* The width of a node's last field, or 0 for a second word. */
    TREE_IS_DOUBLE,   /* Features, weights and scores. */
    TREE_AGGREGATE,
    TREE_HEIGHT,      /* That of the highest tree. */
    TREE_USUAL_STEPS, /* The mean of those in the trees' outlines. */
    TREE_IS_UNEVEN,   /* Whether the outline of any group has TREE_IS_DEEPER. */
    TREE_TOPS_PAY,    /* Whether tops save more than storing keys by column costs. */
    TREE_BLOCK_ROWS,  /* The rows whose keys are kept at once. */
    TREE_BAND,        /* The trees that a block goes through at once. */
    TREE_PARAMETER_COUNT
};

/* An outline is a word with the steps that are worth taking before looking for leaves, whether more
   may be needed, and for TREE_SUM_OF_ONE the target. */
enum { TREE_STEPS_MASK = 0x7f, TREE_IS_DEEPER = 0x80, TREE_TARGET_SHIFT = 8 };

/* In a leaf is the place of its first vote, or -1. With TREE_SUM_OF_ONE each tree votes for one
   target, and a leaf holds the weight. With TREE_SUM_OF_ALL a leaf has the place of a weight for
   each target. */
enum { TREE_SUM, TREE_MINIMUM, TREE_MAXIMUM, TREE_SUM_OF_ONE, TREE_SUM_OF_ALL };

static inline uint32_t tree_unsigned(int32_t key) {
    return (uint32_t)key ^ UINT32_C(0x80000000);
}

/* The two zeros share a key. Hiding the bits keeps gcc from putting a vector together in memory. */
static inline int32_t tree_float_key(float x, int32_t missing) {
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    OPAQUE(bits);
    const int32_t size = bits & INT32_MAX;
    return size > 0x7f800000 ? missing : bits < 0 ? -size : size;
}

/* Twice the number of splits below x, plus one if it is a split. */
static inline int32_t tree_double_key(double x, const double *splits, int64_t count) {
    int64_t low = 0, high = count;
    while (low < high) {
        const int64_t middle = low + (high - low) / 2;
        low = splits[middle] < x ? middle + 1 : low;
        high = splits[middle] < x ? high : middle;
    }
    return (int32_t)(2 * low + (low < count && splits[low] == x));
}

/* Column i + 1 of a row. */
INLINE int32_t tree_key(void *const *tensors, const int64_t *parameters, int64_t row, int64_t i) {
    const int32_t *column = (const int32_t *)tensors[TREE_COLUMNS] + 2 * i;
    const int64_t at = row * parameters[TREE_FEATURE_COUNT] + column[0];
    if (parameters[TREE_IS_DOUBLE]) {
        const double x = ((const double *)tensors[TREE_FEATURES])[at];
        return isnan(x) ? column[1]
                        : tree_double_key(x, tensors[TREE_SPLITS], parameters[TREE_SPLIT_COUNT]);
    }
    return tree_float_key(((const float *)tensors[TREE_FEATURES])[at], column[1]);
}

/* A key in the place of a node's middle field. */
INLINE uint64_t tree_addend(int32_t key, int bits) {
    return (uint64_t)tree_unsigned(key) << bits;
}

INLINE const uint64_t *tree_node(const uint64_t *nodes, size_t at, int bits) {
    return nodes + at * (bits ? 1 : 2);
}

INLINE size_t tree_column(const uint64_t *node, int bits) {
    return (size_t)(bits ? node[0] & ((UINT64_C(1) << bits) - 1) : node[1]);
}

INLINE uint32_t tree_middle(const uint64_t *node, int bits) {
    return (uint32_t)(node[0] >> bits);
}

/* What a leaf's middle field holds under TREE_SUM_OF_ONE. */
INLINE float tree_weight(uint32_t leaf) {
    float weight;
    memcpy(&weight, &leaf, sizeof weight);
    return weight;
}

/* Hiding the result keeps compilers from turning the lanes into slow vector gathers. */
INLINE size_t tree_step(const uint64_t *nodes, const uint64_t *keys, size_t at, int bits) {
    const uint64_t *node = tree_node(nodes, at, bits);
    size_t next = (size_t)((node[0] + keys[tree_column(node, bits)]) >> (32 + bits));
    OPAQUE(next);
    return next;
}

/* Takes walks to their leaves. Walk i is at node at[i], and its keys start at keys + i * stride.
   Each round lists those that are unfinished, without a branch, and moves only those on. */
INLINE void tree_finish(const uint64_t *nodes, const uint64_t *keys, size_t stride, int bits,
                        size_t count, uint32_t *at, uint32_t *unfinished) {
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        unfinished[left] = (uint32_t)i;
        left += tree_column(tree_node(nodes, at[i], bits), bits) != 0;
    }
    while (left) {
        const size_t listed = left;
        for (size_t k = 0; k < listed; k++) {
            const uint64_t *own = keys + unfinished[k] * stride;
            size_t node = at[unfinished[k]];
            OPAQUE(own);
            EACH(step, TREE_ROUND_STEPS)
                node = tree_step(nodes, own, node, bits);
            at[unfinished[k]] = (uint32_t)node;
        }
        left = 0;
        for (size_t k = 0; k < listed; k++) {
            const uint32_t i = unfinished[k];
            unfinished[left] = i;
            left += tree_column(tree_node(nodes, at[i], bits), bits) != 0;
        }
    }
}

/* Lane l has its keys at keys + l * stride. */
INLINE void tree_step_lanes(const uint64_t *nodes, const uint64_t *keys, size_t stride, int bits,
                            size_t at[TREE_LANES]) {
    EACH(lane, TREE_LANES)
        at[lane] = tree_step(nodes, keys + (size_t)lane * stride, at[lane], bits);
}

INLINE void tree_walk(const uint64_t *nodes, const uint64_t *keys, size_t stride, int bits,
                      uint32_t steps, size_t at[TREE_LANES]) {
    ROLLED for (; steps > 0; steps--) {
        if (stride) /* Or each lane would get a register for its keys. */
            OPAQUE(keys);
        tree_step_lanes(nodes, keys, stride, bits, at);
    }
}

/* Through volatile, or compilers would first put the lanes together as a vector. */
INLINE void tree_keep(const size_t at[TREE_LANES], volatile uint32_t *walks) {
    EACH(lane, TREE_LANES)
        walks[lane] = (uint32_t)at[lane];
}

/* The walks that one row keeps in scratch memory. */
INLINE int64_t tree_walks_of_row(int64_t trees, int64_t is_uneven) {
    const int64_t padded = (trees + TREE_LANES - 1) / TREE_LANES * TREE_LANES;
    return !is_uneven ? 0 : padded < TREE_TILE ? padded : TREE_TILE;
}

/* Sets all the tensors, with room for that many walks, tops and keys by column. */
INLINE void tree_divide_scratch(void *const *given, int64_t walks, int64_t tops,
                                int64_t column_keys, void **tensors) {
    EACH(i, TREE_SCRATCH + 1)
        tensors[i] = given[i];
    tensors[TREE_WALKS] = given[TREE_SCRATCH];
    tensors[TREE_TOPS] = (uint32_t *)tensors[TREE_WALKS] + 2 * walks;
    tensors[TREE_COLUMN_KEYS] = (TreeTop *)tensors[TREE_TOPS] + tops;
    tensors[TREE_KEYS] = (int32_t *)tensors[TREE_COLUMN_KEYS] + column_keys;
}

INLINE void tree_clear_scores(void *const *tensors, const int64_t *parameters) {
    const int64_t aggregate = parameters[TREE_AGGREGATE];
    const float start = aggregate == TREE_MINIMUM || aggregate == TREE_MAXIMUM ? NAN : 0;
    for (int64_t i = 0; i < parameters[TREE_ROW_COUNT] * parameters[TREE_TARGET_COUNT]; i++) {
        if (parameters[TREE_IS_DOUBLE])
            ((double *)tensors[TREE_SCORES])[i] = start;
        else
            ((float *)tensors[TREE_SCORES])[i] = start;
    }
}

INLINE double tree_extreme(int64_t aggregate, double score, double weight) {
    return (aggregate == TREE_MINIMUM ? score <= weight : score >= weight) ? score : weight;
}

INLINE void tree_cast_votes(void *const *tensors, const int64_t *parameters, int64_t row,
                            int32_t vote) {
    const int64_t aggregate = parameters[TREE_AGGREGATE];
    for (int32_t target = vote; target >= 0; vote++) {
        target = ((const int32_t *)tensors[TREE_TARGETS])[vote];
        const int64_t at = row * parameters[TREE_TARGET_COUNT] + (target < 0 ? ~target : target);
        if (parameters[TREE_IS_DOUBLE]) {
            double *score = (double *)tensors[TREE_SCORES] + at;
            const double weight = ((const double *)tensors[TREE_WEIGHTS])[vote];
            *score =
                aggregate == TREE_SUM ? *score + weight : tree_extreme(aggregate, *score, weight);
        } else {
            float *score = (float *)tensors[TREE_SCORES] + at;
            const float weight = ((const float *)tensors[TREE_WEIGHTS])[vote];
            *score = aggregate == TREE_SUM ? *score + weight
                                           : (float)tree_extreme(aggregate, *score, weight);
        }
    }
}

INLINE void tree_add_weights(float *RESTRICT scores, const float *RESTRICT weights, int64_t count) {
    for (int64_t i = 0; i < count / 4 * 4; i++)
        scores[i] += weights[i];
    for (int64_t i = count / 4 * 4; i < count; i++)
        scores[i] += weights[i];
}

/* Counts the votes of the leaf with that middle field, in the tree with that outline. */
INLINE void tree_vote(void *const *tensors, const int64_t *parameters, int64_t row,
                      uint32_t outline, uint32_t leaf) {
    const int64_t targets = parameters[TREE_TARGET_COUNT];
    if (parameters[TREE_AGGREGATE] == TREE_SUM_OF_ONE) {
        const int64_t target = targets > 1 ? outline >> TREE_TARGET_SHIFT : 0;
        ((float *)tensors[TREE_SCORES])[row * targets + target] += tree_weight(leaf);
    } else if (parameters[TREE_AGGREGATE] == TREE_SUM_OF_ALL) {
        tree_add_weights((float *)tensors[TREE_SCORES] + row * targets,
                         (const float *)tensors[TREE_WEIGHTS] + leaf, targets);
    } else {
        tree_cast_votes(tensors, parameters, row, leaf == UINT32_MAX ? -1 : (int32_t)leaf);
    }
}

#endif
