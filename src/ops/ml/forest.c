// Turns decision trees into the tables that kernels/library/trees.h walks.
#include "ops/ml/forest.h"

#include "kernels/library/tree_rows.h"
#include "ops/core/formula.h"
#include "ops/ml/votes.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_FORKS = 1 << 28 };

// Sorting out the walks that have ended costs about as much as this many steps. Between the trees
// of one row it costs more, since its branches are shared by fewer walks.
enum { SORTING_STEPS = 3, ROW_SORTING_STEPS = 5 };

// Vectors save as much at the top of one tree as it costs to store this many keys by column.
enum { COLUMNS_PER_TOP = 4 };

// A block's keys should stay in the second level of cache, and a band's nodes in the first.
enum { BLOCK_BYTES = 512 << 10, MOST_BLOCK_ROWS = 2048, BAND_BYTES = 32 << 10 };

// Goes to links[key > threshold], where a link is as in a Split. Fork i stands for split i, and one
// that takes several comparisons has more forks after all of those.
typedef struct {
    int32_t threshold, column;
    int64_t links[2];
} Fork;

typedef VECTOR(int32_t) Words;

typedef struct {
    Op *op;
    Arena *scratch;
    const Forest *forest;
    bool is_double;
    VECTOR(double) thresholds; // For doubles: all, in order.
    VECTOR(Fork) forks;
    Table column_numbers;
    Words columns;
    int64_t feature_count;
} Planting;

// Sorts, and drops repeats and NaNs. Returns how many are left.
static size_t make_set(double *values, size_t count) {
    size_t numbers = 0, kept = 0;
    for (size_t i = 0; i < count; i++)
        if (!isnan(values[i]))
            values[numbers++] = values[i];
    sort_reals(values, numbers);
    for (size_t i = 0; i < numbers; i++)
        if (!kept || values[i] != values[kept - 1])
            values[kept++] = values[i];
    return kept;
}

// The highest key of any feature that is below the value, or with `inclusive` at most the value.
static int32_t last_key(const Planting *planting, double value, bool inclusive) {
    if (planting->is_double)
        return tree_double_key(value, planting->thresholds.items,
                               (int64_t)planting->thresholds.count) -
               !inclusive;
    const float nearest = (float)value;
    return tree_float_key(nearest, 0) - (inclusive ? nearest > value : nearest >= value);
}

static int32_t column_for(Planting *planting, int64_t feature, int32_t missing_key) {
    if (feature < 0 || feature >= MAX_FREE_DIM)
        INVALID(planting->op, "a tree reads feature %" PRId64, feature);
    const int32_t key[] = {(int32_t)feature, missing_key};
    const int32_t *number = table_find(&planting->column_numbers, key, sizeof key);
    if (number)
        return *number;
    PUSH(planting->op->arena, &planting->columns, key[0]);
    PUSH(planting->op->arena, &planting->columns, key[1]);
    const int32_t fresh = (int32_t)(planting->columns.count / 2);
    table_store(&planting->column_numbers, key, sizeof key,
                arena_copy(planting->scratch, &fresh, sizeof fresh));
    planting->feature_count = max_int(planting->feature_count, feature + 1);
    return fresh;
}

// A condition on a key: it is `first` up to the first cut, and flips after each.
typedef struct {
    Words cuts;
    bool first;
    int32_t column;
    const int64_t *links;
} Condition;

static Condition condition_of(Planting *planting, const Split *split) {
    Arena *arena = planting->scratch;
    const SplitKind kind = split->kind;
    double *values = arena_copy(arena, split->values, (size_t)split->value_count * sizeof *values);
    const size_t count = make_set(values, (size_t)split->value_count);
    Condition condition = {.first = kind == SPLIT_UNEQUAL || (count && kind <= SPLIT_BELOW),
                           .links = split->links};
    for (size_t i = 0; i < count; i++) {
        if (kind != SPLIT_AT_MOST && kind != SPLIT_ABOVE)
            PUSH(arena, &condition.cuts, last_key(planting, values[i], false));
        if (kind != SPLIT_BELOW && kind != SPLIT_AT_LEAST)
            PUSH(arena, &condition.cuts, last_key(planting, values[i], true));
    }
    // NaN gets a key at the end that goes its way, or else one beyond a cut of its own.
    const bool low = split->missing_is_true == condition.first;
    if (!condition.cuts.count || (!low && condition.cuts.count % 2 == 0))
        PUSH(arena, &condition.cuts, INT32_MAX - 1);
    condition.column = column_for(planting, split->feature, low ? INT32_MIN : INT32_MAX);
    return condition;
}

// A binary search among the cuts in [first, end), which is not empty.
static Fork search_cuts(Planting *planting, const Condition *condition, size_t first, size_t end) {
    const size_t middle = first + (end - first) / 2;
    const size_t sides[2][2] = {{first, middle}, {middle + 1, end}};
    Fork fork = {condition->cuts.items[middle], condition->column, {0}};
    for (int side = 0; side < 2; side++) {
        fork.links[side] = condition->links[condition->first ^ (sides[side][0] % 2)];
        if (sides[side][0] == sides[side][1])
            continue;
        const Fork next = search_cuts(planting, condition, sides[side][0], sides[side][1]);
        fork.links[side] = (int64_t)planting->forks.count;
        PUSH(planting->scratch, &planting->forks, next);
    }
    return fork;
}

static void make_forks(Planting *planting) {
    const Forest *forest = planting->forest;
    for (size_t i = 0; i < forest->splits.count; i++) {
        const Split *split = &forest->splits.items[i];
        PUSH(planting->scratch, &planting->forks, (Fork){0});
        for (int64_t k = 0; planting->is_double && k < split->value_count; k++)
            PUSH(planting->op->arena, &planting->thresholds, split->values[k]);
    }
    planting->thresholds.count = make_set(planting->thresholds.items, planting->thresholds.count);
    for (size_t i = 0; i < forest->splits.count; i++) {
        const Condition condition = condition_of(planting, &forest->splits.items[i]);
        const Fork fork = search_cuts(planting, &condition, 0, condition.cuts.count);
        planting->forks.items[i] = fork;
    }
    if (planting->forks.count + forest->roots.count + forest->votes.count > MOST_FORKS)
        UNSUPPORTED(planting->op, "the trees are past the limit of %d nodes", MOST_FORKS);
}

// What lies below a link.
typedef struct {
    int32_t height, target;
    float leaves, mean_depth;
} Subtree;

typedef struct {
    Subtree *of_fork;
    const int32_t *leaf_targets;
} Subtrees;

static Subtree subtree_at(const Subtrees *all, int64_t link) {
    return link < 0 ? (Subtree){0, all->leaf_targets[~link], 1, 0} : all->of_fork[link];
}

static Subtree joined(Subtree a, Subtree b) {
    const float leaves = a.leaves + b.leaves;
    return (Subtree){1 + (int32_t)max_int(a.height, b.height), joint_target(a.target, b.target),
                     fminf(leaves, (float)MOST_FORKS),
                     1 + (a.leaves * a.mean_depth + b.leaves * b.mean_depth) / leaves};
}

// Forks may be shared, but must not form a cycle.
static Subtrees measure_subtrees(const Planting *planting) {
    const Fork *forks = planting->forks.items;
    const size_t count = planting->forks.count;
    int32_t *parents = NEW_ARRAY(planting->scratch, int32_t, count);
    size_t *order = NEW_ARRAY(planting->scratch, size_t, count), ordered = 0;
    for (size_t i = 0; i < 2 * count; i++)
        if (forks[i / 2].links[i % 2] >= 0)
            parents[forks[i / 2].links[i % 2]]++;
    for (size_t i = 0; i < count; i++)
        if (!parents[i])
            order[ordered++] = i;
    for (size_t i = 0; i < 2 * ordered; i++) {
        const int64_t child = forks[order[i / 2]].links[i % 2];
        if (child >= 0 && !--parents[child])
            order[ordered++] = (size_t)child;
    }
    if (ordered != count)
        INVALID(planting->op, "the nodes of a tree form a cycle");
    const Subtrees all = {NEW_ARRAY(planting->scratch, Subtree, count),
                          leaf_targets(planting->op, planting->scratch, planting->forest)};
    for (size_t i = count; i--;) {
        const int64_t *links = forks[order[i]].links;
        all.of_fork[order[i]] = joined(subtree_at(&all, links[0]), subtree_at(&all, links[1]));
    }
    return all;
}

// Training leaves about as many samples in each leaf, so a row is expected to go the mean depth.
static uint32_t outline_of(int64_t height, double mean_depth, int64_t sorting_steps) {
    const int64_t mean = (int64_t)mean_depth;
    const int64_t steps = min_int(height > mean + sorting_steps ? mean : height, TREE_STEPS_MASK);
    return (uint32_t)steps | (height > steps ? TREE_IS_DEEPER : 0);
}

typedef struct {
    int64_t height, usual_steps;
    bool is_uneven, one_target_each;
} Survey;

// Sets the outlines of trees and groups.
static Survey outline_trees(const Planting *planting, size_t groups, Value *tables) {
    const size_t trees = planting->forest->roots.count;
    const Subtrees all = measure_subtrees(planting);
    uint32_t *of_tree = NEW_ARRAY(planting->op->arena, uint32_t, groups * TREE_LANES);
    uint32_t *of_group = NEW_ARRAY(planting->op->arena, uint32_t, groups);
    Survey survey = {.one_target_each = true};
    int64_t steps = 0;
    for (size_t group = 0; group < groups; group++) {
        int64_t height = 0;
        double depths = 0;
        size_t i = group * TREE_LANES, count = 0;
        for (; i < trees && count < TREE_LANES; i++, count++) {
            const Subtree tree = subtree_at(&all, planting->forest->roots.items[i]);
            of_tree[i] = outline_of(tree.height, tree.mean_depth, SORTING_STEPS) |
                         (uint32_t)max_int(tree.target, 0) << TREE_TARGET_SHIFT;
            steps += of_tree[i] & TREE_STEPS_MASK;
            survey.one_target_each &= tree.target != SEVERAL_TARGETS;
            height = max_int(height, tree.height);
            depths += tree.mean_depth;
        }
        of_group[group] = outline_of(height, depths / (double)count, ROW_SORTING_STEPS);
        survey.is_uneven |= (of_group[group] & TREE_IS_DEEPER) != 0;
        survey.height = max_int(survey.height, height);
    }
    survey.usual_steps = ceil_div(steps, max_int((int64_t)trees, 1));
    tables[TREE_OUTLINES] = list_constant(planting->op, TYPE_U32, of_tree, groups * TREE_LANES);
    tables[TREE_GROUPS] = list_constant(planting->op, TYPE_U32, of_group, groups);
    return survey;
}

// Sets the table of nodes, and returns TREE_COLUMN_BITS. The roots come first, and then the two
// children of each fork.
static int lay_out_nodes(const Planting *planting, size_t roots, const VoteTables *votes,
                         Value *tables) {
    const Forest *forest = planting->forest;
    const Fork *forks = planting->forks.items;
    const size_t count = roots + 2 * planting->forks.count;
    int bits = 8;
    while (planting->columns.count / 2 >> bits)
        bits++;
    bits = (uint64_t)count >> (32 - bits) ? 0 : bits;
    const size_t words = bits ? 1 : 2;
    uint64_t *nodes = NEW_ARRAY(planting->op->arena, uint64_t, count * words);
    for (size_t i = 0; i < count; i++) {
        const bool is_filler = i >= forest->roots.count && i < roots;
        const int64_t link = is_filler   ? -1
                             : i < roots ? forest->roots.items[i]
                                         : forks[(i - roots) / 2].links[(i - roots) % 2];
        ASSERT(planting->op->b->errors,
               link < 0 || (forks && (size_t)link < planting->forks.count));
        const uint64_t child = link < 0 ? i : roots + 2 * (uint64_t)link;
        const uint32_t middle = is_filler  ? votes->filler
                                : link < 0 ? votes->leaves[~link]
                                           : ~tree_unsigned(forks[link].threshold);
        nodes[i * words] = (child << 32 | middle) << bits;
        nodes[i * words + words - 1] |= link < 0 ? 0 : (uint64_t)forks[link].column;
    }
    tables[TREE_NODES] = list_constant(planting->op, TYPE_U64, nodes, count * words);
    return bits;
}

static int64_t block_rows_for(int64_t width) {
    const int64_t fitting = BLOCK_BYTES / (width * (int64_t)sizeof(uint64_t));
    return min_int(max_int(fitting / TREE_STRIP * TREE_STRIP, TREE_LEAST_BLOCK), MOST_BLOCK_ROWS);
}

static int64_t band_for(const Planting *planting) {
    const int64_t bytes = 2 * (int64_t)(planting->forks.count * sizeof(uint64_t));
    const int64_t fitting = BAND_BYTES * (int64_t)planting->forest->roots.count / max_int(bytes, 1);
    return min_int(max_int(fitting, 1), TREE_MOST_IN_BAND);
}

// In words of 8 bytes. It is one buffer, since a run with a free batch must place each.
static Size scratch_words(const Size *parameters) {
    const int64_t width = 1 + parameters[TREE_COLUMN_COUNT].constant;
    const int64_t walks =
        tree_walks_of_row(parameters[TREE_COUNT].constant, parameters[TREE_IS_UNEVEN].constant);
    const int64_t tops =
        parameters[TREE_BAND].constant * (int64_t)(sizeof(TreeTop) / sizeof(uint64_t));
    const int64_t by_column = parameters[TREE_TOPS_PAY].constant * width * (TREE_STRIP / 2);
    const Size rows = size_min(parameters[TREE_ROW_COUNT], parameters[TREE_BLOCK_ROWS]);
    const Size strips = size_div(rows, fixed(TREE_STRIP));
    const Size for_any_strip = size_times(size_min(strips, fixed(1)), TREE_TILE - walks + tops);
    return size_add(size_plus(size_times(rows, width), walks),
                    size_add(for_any_strip, size_times(strips, by_column)));
}

static Value call_kernel(Op *op, const Value *tables, const Size *parameters) {
    static const Callee walk = {.name = "tree_ensemble",
                                .function = tree_ensemble_by_rows,
                                .row_operands = 1U << TREE_FEATURES,
                                .row_rank = 1};
    const TensorType outputs[] = {
        {tables[TREE_FEATURES]->type,
         SHAPE(parameters[TREE_ROW_COUNT], parameters[TREE_TARGET_COUNT])},
        {TYPE_U64, SHAPE(scratch_words(parameters))}};
    const Value call = build_call(op->b, &walk, tables, TREE_SCORES, outputs, COUNT_OF(outputs),
                                  parameters, TREE_PARAMETER_COUNT);
    return build_result(op->b, call, 0);
}

Value forest_scores(Op *op, const Forest *forest, Value x) {
    Arena *scratch = arena_child(op->arena);
    Planting planting = {op, scratch, forest, x->type == TYPE_F64,
                         .column_numbers = {.arena = scratch}};
    if (forest->target_count < 1 || forest->target_count > MAX_FREE_DIM)
        INVALID(op, "the trees have %" PRId64 " outputs", forest->target_count);
    make_forks(&planting);
    require_at_most(op->b, fixed(planting.feature_count), dim_of(x, 1),
                    arena_printf(op->arena,
                                 "the trees read %" PRId64 " features, but the input is %s",
                                 planting.feature_count, shape_text(op->arena, x->shape)));
    const int64_t groups = ceil_div((int64_t)forest->roots.count, TREE_LANES);
    const int64_t columns = (int64_t)planting.columns.count / 2;
    Value tables[TREE_SCORES] = {[TREE_FEATURES] = x};
    tables[TREE_COLUMNS] =
        list_constant(op, TYPE_I32, planting.columns.items, planting.columns.count);
    tables[TREE_SPLITS] =
        list_constant(op, TYPE_F64, planting.thresholds.items, planting.thresholds.count);
    const Survey survey = outline_trees(&planting, (size_t)groups, tables);
    const VoteTables votes = vote_tables(op, scratch, forest, x->type, survey.one_target_each);
    tables[TREE_TARGETS] = votes.targets;
    tables[TREE_WEIGHTS] = votes.weights;
    const int bits = lay_out_nodes(&planting, (size_t)groups * TREE_LANES, &votes, tables);
    const int64_t block_rows = block_rows_for(1 + columns), band = band_for(&planting);
    arena_free(scratch);
    const Size rows = dim_of(x, 0), targets = fixed(forest->target_count);
    const Size parameters[TREE_PARAMETER_COUNT] = {
        [TREE_ROW_COUNT] = rows,
        [TREE_FEATURE_COUNT] = dim_of(x, 1),
        [TREE_COLUMN_COUNT] = fixed(columns),
        [TREE_SPLIT_COUNT] = fixed((int64_t)planting.thresholds.count),
        [TREE_COUNT] = fixed((int64_t)forest->roots.count),
        [TREE_TARGET_COUNT] = targets,
        [TREE_COLUMN_BITS] = fixed(bits),
        [TREE_IS_DOUBLE] = fixed(planting.is_double),
        [TREE_AGGREGATE] = fixed(votes.aggregate),
        [TREE_HEIGHT] = fixed(survey.height),
        [TREE_USUAL_STEPS] = fixed(survey.usual_steps),
        [TREE_IS_UNEVEN] = fixed(survey.is_uneven),
        [TREE_TOPS_PAY] = fixed(columns <= COLUMNS_PER_TOP * (int64_t)forest->roots.count),
        [TREE_BLOCK_ROWS] = fixed(block_rows),
        [TREE_BAND] = fixed(band)};
    const Value scores = call_kernel(op, tables, parameters);
    return forest->aggregate == MAP_ADD
               ? scores
               : choose(op, is_nan(op, scores), scalar_like(op, scores, 0), scores);
}
