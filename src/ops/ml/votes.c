// Lays out the votes of a forest's leaves. Leaves that vote alike share their votes, so a forest
// that was grown until its leaves are pure has one list for each class.
#include "ops/ml/votes.h"

#include "kernels/library/tree_tables.h"
#include "ops/core/formula.h"

#include <inttypes.h>

// Adding a row of weights costs about as much as one listed vote for each this many targets.
enum { TARGETS_PER_VOTE = 8 };

static bool counts(const Forest *forest, const Vote *vote) {
    return forest->aggregate != MAP_ADD || vote->weight != 0;
}

const int32_t *leaf_targets(Op *op, Arena *arena, const Forest *forest) {
    int32_t *targets = NEW_ARRAY(arena, int32_t, forest->leaf_count);
    for (int64_t leaf = 0; leaf < forest->leaf_count; leaf++)
        targets[leaf] = NO_TARGET;
    for (size_t i = 0; i < forest->votes.count; i++) {
        const Vote *vote = &forest->votes.items[i];
        if (vote->target < 0 || vote->target >= forest->target_count)
            INVALID(op, "a leaf votes for output %" PRId64 ", but there are %" PRId64, vote->target,
                    forest->target_count);
        if (counts(forest, vote))
            targets[vote->leaf] = joint_target(targets[vote->leaf], (int32_t)vote->target);
    }
    return targets;
}

// The distinct lists of votes. List 0 is empty.
typedef struct {
    VECTOR(Vote) votes; // In order of their list, whose number is in the place of the leaf's.
    VECTOR(uint32_t) starts;
    uint32_t *of_leaf;
    int64_t unshared_votes;
} Lists;

static Lists distinct_lists(Arena *arena, const Forest *forest) {
    Lists lists = {.of_leaf = NEW_ARRAY(arena, uint32_t, forest->leaf_count)};
    const Vote *votes = forest->votes.items;
    size_t *ends = NEW_ARRAY(arena, size_t, forest->leaf_count + 1);
    for (size_t i = 0; i < forest->votes.count; i++)
        ends[votes[i].leaf + 1] += counts(forest, &votes[i]);
    for (int64_t leaf = 0; leaf < forest->leaf_count; leaf++)
        ends[leaf + 1] += ends[leaf];
    lists.unshared_votes = (int64_t)ends[forest->leaf_count];
    Vote *sorted = NEW_ARRAY(arena, Vote, lists.unshared_votes);
    for (size_t i = 0; i < forest->votes.count; i++)
        if (counts(forest, &votes[i]))
            sorted[ends[votes[i].leaf]++] = (Vote){0, votes[i].target, votes[i].weight};
    Table seen = {.arena = arena};
    PUSH(arena, &lists.starts, UINT32_MAX);
    for (int64_t leaf = 0; leaf < forest->leaf_count; leaf++) {
        const size_t first = leaf ? ends[leaf - 1] : 0, count = ends[leaf] - first;
        if (!count)
            continue;
        const uint32_t *earlier = table_find(&seen, sorted + first, count * sizeof *sorted);
        lists.of_leaf[leaf] = earlier ? *earlier : (uint32_t)lists.starts.count;
        if (earlier)
            continue;
        table_store(&seen, sorted + first, count * sizeof *sorted, &lists.of_leaf[leaf]);
        PUSH(arena, &lists.starts, (uint32_t)lists.votes.count);
        for (const Vote *vote = sorted + first; vote != sorted + first + count; vote++)
            PUSH(arena, &lists.votes, (Vote){lists.of_leaf[leaf], vote->target, vote->weight});
    }
    return lists;
}

static VoteTables weights_in_leaves(Op *op, Arena *arena, const Forest *forest) {
    float *sums = NEW_ARRAY(arena, float, forest->leaf_count);
    for (size_t i = 0; i < forest->votes.count; i++)
        sums[forest->votes.items[i].leaf] += (float)forest->votes.items[i].weight;
    return (VoteTables){TREE_SUM_OF_ONE,
                        arena_copy(arena, sums, (size_t)forest->leaf_count * sizeof *sums), 0,
                        list_constant(op, TYPE_I32, NULL, 0), list_constant(op, TYPE_F32, NULL, 0)};
}

static VoteTables rows_of_weights(Op *op, const Forest *forest, const Lists *lists) {
    const size_t count = lists->starts.count * (size_t)forest->target_count;
    float *weights = NEW_ARRAY(op->arena, float, count);
    for (size_t i = 0; i < lists->votes.count; i++) {
        const Vote *vote = &lists->votes.items[i];
        weights[vote->leaf * forest->target_count + vote->target] += (float)vote->weight;
    }
    for (int64_t leaf = 0; leaf < forest->leaf_count; leaf++)
        lists->of_leaf[leaf] *= (uint32_t)forest->target_count;
    return (VoteTables){TREE_SUM_OF_ALL, lists->of_leaf, 0, list_constant(op, TYPE_I32, NULL, 0),
                        list_constant(op, TYPE_F32, weights, count)};
}

static VoteTables listed_votes(Op *op, const Forest *forest, const Lists *lists, Type type) {
    const Vote *votes = lists->votes.items;
    const int64_t count = (int64_t)lists->votes.count;
    int32_t *targets = NEW_ARRAY(op->arena, int32_t, count);
    Tensor weights = tensor_new(op->arena, type, 1, &count);
    for (int64_t i = 0; i < count; i++) {
        const bool is_last = i + 1 == count || votes[i + 1].leaf != votes[i].leaf;
        targets[i] = (int32_t)(is_last ? ~votes[i].target : votes[i].target);
        tensor_set_real(&weights, i, votes[i].weight);
    }
    for (int64_t leaf = 0; leaf < forest->leaf_count; leaf++)
        lists->of_leaf[leaf] = lists->starts.items[lists->of_leaf[leaf]];
    const int aggregate = forest->aggregate == MAP_ADD   ? TREE_SUM
                          : forest->aggregate == MAP_MIN ? TREE_MINIMUM
                                                         : TREE_MAXIMUM;
    return (VoteTables){aggregate, lists->of_leaf, UINT32_MAX,
                        list_constant(op, TYPE_I32, targets, (size_t)count),
                        build_constant(op->b, weights, NULL)};
}

VoteTables vote_tables(Op *op, Arena *arena, const Forest *forest, Type type,
                       bool one_target_each) {
    const bool sums_floats = forest->aggregate == MAP_ADD && type == TYPE_F32;
    const int64_t targets = forest->target_count;
    if (sums_floats && one_target_each && targets <= UINT32_MAX >> TREE_TARGET_SHIFT)
        return weights_in_leaves(op, arena, forest);
    // Rows have no branch to mispredict. They may take as much room as a list for each leaf would.
    const Lists lists = distinct_lists(arena, forest);
    const bool rows_pay = targets * forest->leaf_count <= TARGETS_PER_VOTE * lists.unshared_votes &&
                          targets * (int64_t)lists.starts.count <= 2 * lists.unshared_votes;
    return sums_floats && rows_pay ? rows_of_weights(op, forest, &lists)
                                   : listed_votes(op, forest, &lists, type);
}
