/* The top levels of a decision tree, for a vector of rows and without a gather.

   The top is first spread out as a complete tree, in which a leaf stands for both its children.
   Keys are stored by column, so one load gives a node's key for all the rows. Each level loads the
   keys of all its nodes, and the turns taken so far select each row's own: on the third level,

       key = first ? (second ? d : b) : (second ? c : a)

   Thresholds come from a vector that the turns index. A level costs twice as much as the one above,
   so only wide vectors gain, and only near the root. */
#ifndef TEMPRA_KERNELS_LIBRARY_TREE_TOPS_H
#define TEMPRA_KERNELS_LIBRARY_TREE_TOPS_H

#include "kernels/library/tree_tables.h"

#if defined(__AVX2__) && !defined(VECTOR_LAYER)
#include "kernels/vector/choose.h"
#endif

/* The most levels that are faster this way, if the trees end there and if they go on. */
#ifdef HAS_VCHOOSE
#define TREE_WHOLE_LEVELS (LANES == 16 ? TREE_TOP_LEVELS : 4)
#define TREE_FIRST_LEVELS (LANES == 16 ? 5 : 4)
#else
#define TREE_WHOLE_LEVELS 0
#define TREE_FIRST_LEVELS 0
#endif

/* Two vectors of rows go together, and share the loads that find a node's keys. */
#ifdef HAS_VCHOOSE
typedef struct {
    vint low, high;
} TreePair;
INLINE TreePair tree_choose(TreePair turn, TreePair left, TreePair right) {
    return (TreePair){vchoose(turn.low, left.low, right.low),
                      vchoose(turn.high, left.high, right.high)};
}
INLINE TreePair tree_among(const vint *items, TreePair index) {
    return (TreePair){vchoose_among(items, index.low), vchoose_among(items, index.high)};
}
#endif

/* Each row's key at a level of 1, 2, 4 ... nodes, whose places are given. They are written out
   because clang would keep the arrays of a loop in memory. */
#ifdef HAS_VCHOOSE
INLINE TreePair tree_key_of_1(const char *keys, const uint32_t *places) {
    return (TreePair){vload_words(keys + *places), vload_words(keys + *places + sizeof(vint))};
}
INLINE TreePair tree_key_of_2(const char *keys, const uint32_t *places, const TreePair *turns) {
    return tree_choose(turns[0], tree_key_of_1(keys, places), tree_key_of_1(keys, places + 1));
}
INLINE TreePair tree_key_of_4(const char *keys, const uint32_t *places, const TreePair *turns) {
    return tree_choose(turns[1], tree_key_of_2(keys, places, turns),
                       tree_key_of_2(keys, places + 2, turns));
}
INLINE TreePair tree_key_of_8(const char *keys, const uint32_t *places, const TreePair *turns) {
    return tree_choose(turns[2], tree_key_of_4(keys, places, turns),
                       tree_key_of_4(keys, places + 4, turns));
}
INLINE TreePair tree_key_of_16(const char *keys, const uint32_t *places, const TreePair *turns) {
    return tree_choose(turns[3], tree_key_of_8(keys, places, turns),
                       tree_key_of_8(keys, places + 8, turns));
}
INLINE TreePair tree_key_of_32(const char *keys, const uint32_t *places, const TreePair *turns) {
    return tree_choose(turns[4], tree_key_of_16(keys, places, turns),
                       tree_key_of_16(keys, places + 16, turns));
}
#endif

/* Each row's item of a level's table, which is up to four vectors long. The index has a bit for
   each turn that chooses within a vector. */
#ifdef HAS_VCHOOSE
INLINE TreePair tree_look_up(const void *table, int level, TreePair index, const TreePair *turns) {
    const int within = LANES == 16 ? 4 : 3;
    const vint *parts = table;
    const TreePair first = tree_among(parts, index);
    if (level <= within)
        return first;
    const TreePair left = tree_choose(turns[within], first, tree_among(parts + 1, index));
    if (level == within + 1)
        return left;
    const TreePair right =
        tree_choose(turns[within], tree_among(parts + 2, index), tree_among(parts + 3, index));
    return tree_choose(turns[within + 1], left, right);
}
#endif

/* Finds the end that each row of a strip comes to. */
INLINE void tree_descend_top(const TreeTop *top, int levels, const int32_t *strip, uint32_t *ends) {
#ifdef HAS_VCHOOSE
    ROLLED for (int first = 0; first < TREE_STRIP; first += 2 * LANES) {
        const char *keys = (const char *)(strip + first);
        TreePair turns[TREE_TOP_LEVELS], index = {{0}, {0}};
        OPAQUE(keys);
        OPAQUE(top);
        EACH(level, TREE_TOP_LEVELS) {
            if (level >= levels)
                continue;
            const uint32_t *places = top->places + (1 << level);
            const TreePair key = level == 0   ? tree_key_of_1(keys, places)
                                 : level == 1 ? tree_key_of_2(keys, places, turns)
                                 : level == 2 ? tree_key_of_4(keys, places, turns)
                                 : level == 3 ? tree_key_of_8(keys, places, turns)
                                 : level == 4 ? tree_key_of_16(keys, places, turns)
                                              : tree_key_of_32(keys, places, turns);
            const TreePair threshold =
                tree_look_up(top->thresholds + (1 << level), (int)level, index, turns);
            turns[level] = (TreePair){vabove_integer(key.low, threshold.low),
                                      vabove_integer(key.high, threshold.high)};
            if (1 << level < LANES) {
                index.low |= turns[level].low & (1 << level);
                index.high |= turns[level].high & (1 << level);
            }
        }
        const TreePair end = tree_look_up(top->ends, levels, index, turns);
        memcpy(ends + first, &end.low, sizeof end.low);
        memcpy(ends + first + LANES, &end.high, sizeof end.high);
    }
#else
    (void)top, (void)levels, (void)strip, (void)ends;
#endif
}

/* The ends are nodes, or with `to_leaves` their middle fields. */
NOINLINE void tree_spread_top(const uint64_t *nodes, uint32_t root, int levels, int bits,
                              int to_leaves, TreeTop *RESTRICT top) {
    top->ends[0] = root;
    for (size_t count = 1; count < (size_t)1 << levels; count *= 2) {
        for (size_t n = 0; n < count; n++) {
            const uint64_t *node = tree_node(nodes, top->ends[n], bits);
            const uint32_t column = (uint32_t)tree_column(node, bits);
            const uint32_t child = (uint32_t)(node[0] >> (32 + bits));
            const uint32_t threshold = tree_middle(node, bits) ^ INT32_MAX;
            memcpy(&top->thresholds[count + n], &threshold, sizeof threshold);
            top->places[count + n] = column * TREE_STRIP * (uint32_t)sizeof(int32_t);
            top->ends[n] = child;
            top->ends[count + n] = child + (column != 0);
        }
    }
    for (size_t n = 0; to_leaves && n < (size_t)1 << levels; n++)
        top->ends[n] = tree_middle(tree_node(nodes, top->ends[n], bits), bits);
}

#endif
