// GroupedMatMul, the product of a mixture of experts: each row selects the matrices that multiply
// it. Copying a matrix for each selection would cost as much as the product, so the rows move
// instead. They are sorted into blocks of one height, each for one matrix, and a loop multiplies
// the blocks. With a height of 2, the selections 1 0 1 1 become the blocks (0 -) (1 1) (1 -).
#include "ops/core/formula.h"

// Taller blocks would use the matrix little better, and waste more rows.
enum { MOST_BLOCK_ROWS = 96 };

typedef struct {
    Size count, height;
    Value slots; // For each selection, its row among those of all the blocks.
} Blocks;

static Blocks sort_into_blocks(Op *op, Value selections, Size groups) {
    const Size count = dim_of(selections, 0), mean = size_ceil_div(count, groups);
    const Size height = size_max(size_min(mean, fixed(MOST_BLOCK_ROWS)), fixed(1));
    const Value column = insert_axes(op, selections, 2);
    const Value hits = cast(op, equal(op, column, build_iota(op->b, groups)), TYPE_I64);
    const Value earlier = sub(op, build_scan(op->b, MAP_ADD, hits, 0), hits);
    const Value places = flattened(op, build_gather(op->b, earlier, column, 1));
    const Value rows = flattened(op, sum_over(op, hits, 1)), step = size_like(op, rows, height);
    const Value blocks = divide(op, add(op, rows, plus(op, step, -1)), step);
    const Value firsts = mul(op, sub(op, build_scan(op->b, MAP_ADD, blocks, 0), blocks), step);
    // Only the last block of each group may have rows to spare.
    const Size most = size_add(size_div(count, height), size_min(groups, count));
    return (Blocks){value_count(op->b, sum_over(op, blocks, 1), most), height,
                    add(op, build_take(op->b, firsts, selections, 0), places)};
}

// A list of this length, with zeros wherever no value goes.
static Value placed(Op *op, Value values, Value positions, Size length) {
    return build_scatter(op->b, MAP_SELECT, filled(op, TYPE_I64, SHAPE(length), 0), positions,
                         values, 0);
}

// x is [blocks, height, depth], and `groups` has the matrix of each block.
static Value block_products(Op *op, Value x, Value groups, Value weights) {
    const Size last = size_max(size_plus(dim_of(weights, 0), -1), fixed(0));
    Loop loop = {.trips = dim_of(x, 0)};
    loop_begin(op->b, &loop);
    const Size group = value_count(op->b, pick_along(op, groups, 0, loop.iteration), last);
    const Value matrix = build_widen(op->b, pick_along(op, weights, 0, group));
    const Value y = build_matmul(op->b, pick_along(op, x, 0, loop.iteration), matrix);
    return build_result(op->b, loop_end(op->b, &loop, NULL, &y, 1), 0);
}

static Value grouped_matmul(Op *op) {
    const Value x = ranked_input(op, 0, 2, 2), given = ranked_input(op, 2, 2, 2);
    ranked_input(op, 1, 3, 3);
    Value weights = stored_input(op, 1);
    if (attr_flag(op, "transB", false))
        weights = build_transpose(op->b, weights);
    if (!type_is_integer(given->type))
        INVALID(op, "the groups must be integers, not %s", type_name(given->type));
    require_equal(op->b, dim_of(given, 0), dim_of(x, 0), "the input and the groups differ in rows");
    const Size groups = dim_of(weights, 0), width = dim_of(weights, 2);
    const Shape shape = SHAPE(dim_of(x, 0), dim_of(given, 1), width);
    if (size_is(shape_count(given->shape), 0))
        return filled(op, x->type, shape, 0);
    const Value selections = flattened(op, cast(op, given, TYPE_I64));
    check_not_negative(op, selections, STATUS_INDEX, "a group is negative");

    const Blocks blocks = sort_into_blocks(op, selections, groups);
    const Value own_rows =
        build_broadcast(op->b, positions_along(op, dim_of(given, 0), 0, 2), given->shape);
    const Value rows =
        placed(op, flattened(op, own_rows), blocks.slots, size_mul(blocks.count, blocks.height));
    const Value sorted =
        build_take(op->b, x, view_reshaped(op->b, rows, SHAPE(blocks.count, blocks.height)), 0);
    const Value own_blocks = divide(op, blocks.slots, size_like(op, blocks.slots, blocks.height));
    const Value products =
        block_products(op, sorted, placed(op, selections, own_blocks, blocks.count), weights);

    Value y = build_take(op->b, merge_axes(op, products, 0, 2), blocks.slots, 0);
    if (has_input(op, 3))
        y = add(op, y,
                build_take(op->b, build_coerce(op->b, input(op, 3), SHAPE(groups, width)),
                           selections, 0));
    return build_reshape(op->b, y, shape);
}

static const Operator rows[] = {
    OPERATOR("GroupedMatMul", 29, grouped_matmul, {3, 4}, "transB", WIDEN),
};
DEFINE_FAMILY(grouped_product, rows);
