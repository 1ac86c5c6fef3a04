// Operators that read a shape, or arrange the same elements in another.
#include "ops/core/formula.h"

#include <inttypes.h>

static Value identity(Op *op) {
    return give(op, input_item(op, 0));
}

static int clamped_axis(int64_t axis, int rank) {
    return (int)min_int(max_int(axis < 0 ? axis + rank : axis, 0), rank);
}

static Value shape_operator(Op *op) {
    const Shape shape = input(op, 0)->shape;
    const int start = clamped_axis(attr_int(op, "start", 0), shape.rank);
    const int end = clamped_axis(attr_int(op, "end", shape.rank), shape.rank);
    return build_sizes(op->b, TYPE_I64, SHAPE(fixed(max_int(end - start, 0))), shape.dims + start);
}

static Value size_operator(Op *op) {
    return build_size(op->b, TYPE_I64, shape_count(input(op, 0)->shape));
}

// Whether an item of a target shape could be 0 or -1 in their special senses. One that is computed
// from dimensions is taken at its word, which keeps the result a plain polynomial.
static bool is_undecided(Size item) {
    return size_is_found(item) && size_lowest(item) < 0;
}

static Value reshape(Op *op) {
    const Value x = input(op, 0);
    const Sizes target = sizes_from(op, "shape", 1);
    if (!has_input(op, 1))
        require_attr(op, "shape");
    if (target.count > MAX_RANK)
        UNSUPPORTED(op, "rank %d is past the limit of %d", target.count, MAX_RANK);
    const bool zero_copies = !attr_flag(op, "allowzero", false);
    Size dims[MAX_RANK], others = fixed(1);
    int inferred = -1;
    for (int i = 0; i < target.count; i++) {
        const Size item = target.items[i];
        dims[i] = item;
        if (size_is(item, -1) && inferred >= 0)
            INVALID(op, "the target shape has more than one -1");
        if (size_is(item, -1)) {
            inferred = i;
            continue;
        }
        if (zero_copies && size_is(item, 0) && i >= rank_of(x))
            INVALID(op, "a 0 in the target copies axis %d, but the shape is %s", i,
                    shape_text(op->arena, x->shape));
        if (zero_copies && i < rank_of(x) && (size_is(item, 0) || is_undecided(item)))
            dims[i] = size_max(item, size_mul(size_if_equal(item, fixed(0)), dim_of(x, i)));
        others = size_mul(others,
                          is_undecided(item) ? size_max(dims[i], size_times(item, -1)) : dims[i]);
    }
    const Size rest = size_div(shape_count(x->shape), others);
    for (int i = 0; i < target.count; i++) {
        const Size item = target.items[i];
        if (!is_undecided(item))
            continue;
        require_at_most(op->b, fixed(inferred < 0 ? -1 : 0), item,
                        "the target shape has a negative dimension");
        if (inferred < 0)
            dims[i] = size_max(dims[i], size_mul(size_if_less(item, fixed(0)), rest));
    }
    if (inferred >= 0) {
        if (size_is(others, 0) || (size_is_fixed(others) && size_is_fixed(rest) &&
                                   !size_equal(size_mul(rest, others), shape_count(x->shape))))
            INVALID(op, "cannot reshape shape %s to %s", shape_text(op->arena, x->shape),
                    shape_text(op->arena, (Shape){target.count, dims}));
        dims[inferred] = rest;
    }
    return build_reshape(op->b, x, (Shape){target.count, dims});
}

static Value flatten(Op *op) {
    const Value x = input(op, 0);
    const int rank = rank_of(x);
    const int axis = attr_int(op, "axis", 1) == rank ? rank : attr_axis(op, "axis", 1, rank);
    return view_reshaped(op->b, x,
                         SHAPE(shape_span(x->shape, 0, axis), shape_span(x->shape, axis, rank)));
}

static Value squeeze(Op *op) {
    const Value x = input(op, 0);
    const Integers axes = integers_from(op, "axes", 1);
    uint32_t set = axis_set(op, axes, rank_of(x));
    for (int i = 0; i < rank_of(x) && !axes.count; i++) {
        if (size_is(dim_of(x, i), 1))
            set |= 1U << i;
        else if (!size_is_fixed(dim_of(x, i)))
            assume_not_one(op, dim_of(x, i),
                           "Squeeze without axes meets a free dimension of 1; fix it with --dim");
    }
    return drop_axes(op, x, set);
}

static Value unsqueeze(Op *op) {
    const Value x = input(op, 0);
    if (!has_input(op, 1))
        require_attr(op, "axes");
    const Integers axes = integers_from(op, "axes", 1);
    return insert_axes(op, x, axis_set(op, axes, rank_of(x) + (int)min_int(axes.count, MANY)));
}

static Value transpose(Op *op) {
    const Value x = input(op, 0);
    const Integers given = attr_ints(op, "perm");
    const int rank = rank_of(x);
    if (has_attr(op, "perm") && given.count != rank)
        INVALID(op, "'perm' has %d axes, but the shape is %s", given.count,
                shape_text(op->arena, x->shape));
    int order[MAX_RANK] = {0};
    for (int i = 0; i < rank; i++)
        order[i] = given.count ? checked_axis(op, given.items[i], rank) : rank - 1 - i;
    return build_permute(op->b, x, order);
}

static Value expand(Op *op) {
    const Value x = input(op, 0);
    const Sizes target = input_sizes(op, 1);
    const Shape given = {target.count, target.items},
                shape = broadcast_shapes(op->b, x->shape, given);
    // The target must broadcast to the result too, which only a run may be able to tell.
    for (int i = 1; i <= given.rank; i++) {
        const Size wanted = given.dims[given.rank - i], length = shape.dims[shape.rank - i];
        if (!size_is(wanted, 1) && !size_equal(wanted, length))
            require_at_most(
                op->b, fixed(1),
                size_max(size_if_equal(wanted, fixed(1)), size_if_equal(wanted, length)),
                "the input does not broadcast with the target shape");
    }
    return build_broadcast(op->b, x, shape);
}

static Value tile_axis(Op *op, Value x, int axis, Size repeats) {
    if (size_is(repeats, 1))
        return x;
    const Size length = dim_of(x, axis);
    if (size_is(length, 1))
        return build_broadcast(op->b, x, shape_with(op->arena, x->shape, axis, repeats));
    x = insert_axes(op, x, 1U << axis);
    x = build_broadcast(op->b, x, shape_with(op->arena, x->shape, axis, repeats));
    return merge_axes(op, x, axis, axis + 2);
}

static Value tile(Op *op) {
    Value x = input(op, 0);
    expect_length(op, 1, rank_of(x));
    const Sizes repeats = input_sizes(op, 1);
    if (repeats.count != rank_of(x))
        INVALID(op, "there are %d repeats, but the shape is %s", repeats.count,
                shape_text(op->arena, x->shape));
    for (int axis = repeats.count - 1; axis >= 0; axis--)
        x = tile_axis(op, x, axis, repeats.items[axis]);
    return x;
}

static Value tile_one_axis(Op *op) {
    const Value x = input(op, 0);
    const int axis = checked_axis(op, need_fixed(op, input_size(op, 2), "the axis"), rank_of(x));
    return tile_axis(op, x, axis, input_size(op, 1));
}

static Value depth_to_space(Op *op) {
    const Value x = ranked_input(op, 0, 4, 4);
    const Size block = attr_count(op, "blocksize", 0),
               depth = size_div(dim_of(x, 1), size_mul(block, block));
    const bool depth_outermost = attr_choice(op, "mode", "DCR CRD");
    const Value blocks =
        depth_outermost
            ? build_permute(op->b, replace_axes(op, x, 1, 2, SHAPE(depth, block, block)),
                            (int[]){0, 1, 4, 2, 5, 3})
            : build_permute(op->b, replace_axes(op, x, 1, 2, SHAPE(block, block, depth)),
                            (int[]){0, 3, 4, 1, 5, 2});
    return replace_axes(op, blocks, 2, 6,
                        SHAPE(size_mul(dim_of(x, 2), block), size_mul(dim_of(x, 3), block)));
}

static Value space_to_depth(Op *op) {
    const Value x = ranked_input(op, 0, 4, 4);
    const Size block = attr_count(op, "blocksize", 0);
    const Value blocks = replace_axes(
        op, x, 2, 4,
        SHAPE(size_div(dim_of(x, 2), block), block, size_div(dim_of(x, 3), block), block));
    static const int orders[][6] = {{0, 3, 5, 1, 2, 4}, {0, 1, 3, 5, 2, 4}};
    const int *order = orders[attr_choice(op, "mode", "DCR CRD")];
    return replace_axes(op, build_permute(op->b, blocks, order), 1, 4,
                        SHAPE(size_mul(dim_of(x, 1), size_mul(block, block))));
}

static const Operator rows[] = {
    OPERATOR("DepthToSpace", 1, depth_to_space, {1, 1}, "blocksize mode", MOVES_FIRST),
    OPERATOR("Expand", 8, expand, {2, 2}, "", MOVES_FIRST),
    OPERATOR("Flatten", 1, flatten, {1, 1}, "axis", MOVES_FIRST),
    OPERATOR("Identity", 1, identity, {1, 1}),
    OPERATOR("Reshape", 1, reshape, {1, 2}, "shape<5 allowzero", MOVES_FIRST),
    OPERATOR("Shape", 1, shape_operator, {1, 1}, "start end", MEASURES),
    OPERATOR("Size", 1, size_operator, {1, 1}, "", MEASURES),
    OPERATOR("SpaceToDepth", 1, space_to_depth, {1, 1}, "blocksize mode", MOVES_FIRST),
    OPERATOR("Squeeze", 1, squeeze, {1, 2}, "axes<13", MOVES_FIRST),
    OPERATOR("Tile", 1, tile_one_axis, {3, 3}, "", MOVES_FIRST, .last = 5),
    OPERATOR("Tile", 6, tile, {2, 2}, "", MOVES_FIRST),
    OPERATOR("Transpose", 1, transpose, {1, 1}, "perm", MOVES_FIRST),
    OPERATOR("Unsqueeze", 1, unsqueeze, {1, 2}, "axes<13", MOVES_FIRST),
};
DEFINE_FAMILY(shape, rows);
