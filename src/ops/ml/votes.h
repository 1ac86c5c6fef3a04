// The votes of a forest's leaves, as the tables of kernels/library/tree_tables.h hold them.
#ifndef TEMPRA_OPS_ML_VOTES_H
#define TEMPRA_OPS_ML_VOTES_H

#include "ops/ml/forest.h"

// What a leaf or a tree votes for, if it is not one target.
enum { NO_TARGET = -1, SEVERAL_TARGETS = -2 };

static inline int32_t joint_target(int32_t a, int32_t b) {
    return a == NO_TARGET || a == b ? b : b == NO_TARGET ? a : SEVERAL_TARGETS;
}

// For each leaf. It also checks the targets.
const int32_t *leaf_targets(Op *op, Arena *arena, const Forest *forest);

typedef struct {
    int aggregate;          // TREE_AGGREGATE.
    const uint32_t *leaves; // The middle field of each, in the caller's arena.
    uint32_t filler;        // That of a leaf without votes.
    Value targets, weights;
} VoteTables;

// `type` is that of the scores. `one_target_each` says that no tree votes for several targets.
VoteTables vote_tables(Op *op, Arena *arena, const Forest *forest, Type type, bool one_target_each);

#endif
