// Gathers and scatters.
#include "ops/core/formula.h"

#include <inttypes.h>

static Value gather(Op *op) {
    const Value data = input(op, 0);
    return build_take(op->b, data, input(op, 1), attr_axis(op, "axis", 0, rank_of(data)));
}

static Value gather_elements(Op *op) {
    Value data = input(op, 0);
    const int rank = rank_of(data), axis = attr_axis(op, "axis", 0, rank);
    const Value indices = ranked_input(op, 1, rank, rank);
    for (int i = 0; i < rank; i++) {
        if (i == axis)
            continue;
        require_at_most(op->b, dim_of(indices, i), dim_of(data, i),
                        "the indices are longer than the data");
        data = build_part(op->b, data, i, fixed(0), dim_of(indices, i));
    }
    return build_gather(op->b, data, indices, axis);
}

// How many of data's axes, from `first` on, each tuple of indices names.
static int tuple_length(Op *op, Value data, Value indices, int first) {
    const int64_t length = need_fixed(op, dim_of(indices, -1), "the last dimension of the indices");
    if (!type_is_integer(indices->type))
        INVALID(op, "indices must be integers, not %s", type_name(indices->type));
    if (length > rank_of(data) - first)
        INVALID(op, "each index has %" PRId64 " components, but the data's shape is %s", length,
                shape_text(op->arena, data->shape));
    return (int)length;
}

// Each tuple as one position among the axes that it names. Components are checked one by one,
// since a sum can be in range when its terms are not.
static Value flat_positions(Op *op, Value data, Value indices, int first, int length) {
    const int last = rank_of(indices) - 1;
    if (length == 1)
        return drop_axes(op, indices, 1U << last);
    Value flat = filled(op, TYPE_I64, (Shape){last, indices->shape.dims}, 0);
    for (int i = 0; i < length; i++) {
        Value index = cast(op, pick_along(op, indices, last, fixed(i)), TYPE_I64);
        const Value extent = size_like(op, index, dim_of(data, first + i)),
                    zero = scalar_like(op, index, 0);
        index = choose(op, less(op, index, zero), add(op, index, extent), index);
        build_check(op->b, both(op, at_most(op, zero, index), less(op, index, extent)),
                    STATUS_INDEX, "an index is out of range");
        flat = i ? add(op, mul(op, flat, extent), index) : index;
    }
    return flat;
}

// The shape of the slices that tuples pick out: the tuples' own axes, then the data's remaining
// ones.
static Shape picked_shape(Op *op, Value data, Value indices, int end) {
    const Shape tuples = {rank_of(indices) - 1, indices->shape.dims};
    return shape_spliced(op->arena, data->shape, 0, end, tuples);
}

static Value gather_nd(Op *op) {
    const Value data = ranked_input(op, 0, 1, MAX_RANK), indices = ranked_input(op, 1, 1, MAX_RANK);
    const int64_t given = attr_int(op, "batch_dims", 0);
    if (given < 0 || given >= min_int(rank_of(data), rank_of(indices)))
        INVALID(op, "'batch_dims' is %" PRId64 ", but must be below the rank of both inputs",
                given);
    const int first = (int)given, end = first + tuple_length(op, data, indices, first);
    Value flat = flat_positions(op, data, indices, first, end - first);
    const Value table = merge_axes(op, data, first, end);
    flat = merge_axes(op, flat, first, rank_of(flat));
    flat = insert_axes(op, flat, axis_range(first + 1, rank_of(table)));
    Size dims[MAX_RANK];
    for (int i = 0; i < rank_of(table); i++)
        dims[i] = dim_of(i <= first ? flat : table, i);
    const Value picked = build_gather(
        op->b, table, view_broadcast(op->b, flat, (Shape){rank_of(table), dims}), first);
    return view_reshaped(op->b, picked, picked_shape(op, data, indices, end));
}

// Rounds down. The sum itself may overflow, so each term is divided first, and the remainders are
// added up apart.
static Value integer_mean(Op *op, Value data, Value indices, Value updates, int axis,
                          Value counts) {
    const Shape reached = shape_with(op->arena, indices->shape, axis, dim_of(data, axis));
    const Value terms[] = {data, updates};
    const Value divisors[] = {
        counts, build_gather(op->b, view_corner(op->b, counts, reached), indices, axis)};
    Value quotients[2], remainders[2];
    for (int i = 0; i < 2; i++) {
        const Value x = cast(op, terms[i], counts->type);
        const Value overshot = is_negative(op, build_binary(op->b, MAP_REMAINDER, x, divisors[i]));
        quotients[i] = sub(op, divide(op, x, divisors[i]), cast(op, overshot, x->type));
        remainders[i] = build_binary(op->b, MAP_MODULO, x, divisors[i]);
    }
    const Value whole = build_scatter(op->b, MAP_ADD, quotients[0], indices, quotients[1], axis);
    const Value rest = build_scatter(op->b, MAP_ADD, remainders[0], indices, remainders[1], axis);
    return add(op, whole, divide(op, rest, counts));
}

// The mean of each element and its updates.
static Value scattered_mean(Op *op, Value data, Value indices, Value updates, int axis) {
    const bool is_real = type_is_float(data->type);
    if ((!is_real && !type_is_integer(data->type)) || updates->type != data->type)
        INVALID(op, "a mean needs numbers of one type, not %s and %s", type_name(data->type),
                type_name(updates->type));
    const Type counted = is_real ? TYPE_I32 : data->type == TYPE_U64 ? TYPE_U64 : TYPE_I64;
    const Value counts = build_scatter(op->b, MAP_ADD, filled(op, counted, data->shape, 1), indices,
                                       filled(op, counted, updates->shape, 1), axis);
    if (!is_real)
        return cast(op, integer_mean(op, data, indices, updates, axis, counts), data->type);
    const Value sums = build_scatter(op->b, MAP_ADD, build_widen(op->b, data), indices,
                                     build_widen(op->b, updates), axis);
    return cast(op, divide(op, sums, cast(op, counts, sums->type)), data->type);
}

static Value scattered(Op *op, Value data, Value indices, Value updates, int axis) {
    static const MapOp maps[] = {MAP_SELECT, MAP_ADD, MAP_MUL, MAP_MAX, MAP_MIN};
    const size_t reduction = (size_t)attr_choice(op, "reduction", "none add mul max min mean");
    return reduction < COUNT_OF(maps)
               ? build_scatter(op->b, maps[reduction], data, indices, updates, axis)
               : scattered_mean(op, data, indices, updates, axis);
}

static Value scatter_elements(Op *op) {
    const Value data = input(op, 0);
    return scattered(op, data, input(op, 1), input(op, 2), attr_axis(op, "axis", 0, rank_of(data)));
}

static Value scatter_nd(Op *op) {
    const Value data = ranked_input(op, 0, 1, MAX_RANK), indices = ranked_input(op, 1, 1, MAX_RANK);
    const int end = tuple_length(op, data, indices, 0);
    const Value flat = flat_positions(op, data, indices, 0, end);
    const Value table = merge_axes(op, data, 0, end);
    const Shape shape = shape_with(op->arena, table->shape, 0, shape_count(flat->shape));
    const Value updates = build_coerce(op->b, input(op, 2), picked_shape(op, data, indices, end));
    const Value result =
        scattered(op, table, view_broadcast(op->b, along_axis(op, flat, 0, shape.rank), shape),
                  view_reshaped(op->b, updates, shape), 0);
    return view_reshaped(op->b, result, data->shape);
}

static const Operator rows[] = {
    OPERATOR("Gather", 1, gather, {2, 2}, "axis", MOVES_FIRST),
    OPERATOR("GatherElements", 11, gather_elements, {2, 2}, "axis", MOVES_FIRST),
    OPERATOR("GatherND", 11, gather_nd, {2, 2}, "batch_dims", MOVES_FIRST),
    OPERATOR("Scatter", 9, scatter_elements, {3, 3}, "axis", MOVES_FIRST | MOVES_THIRD),
    OPERATOR("ScatterElements", 11, scatter_elements, {3, 3}, "axis reduction",
             MOVES_FIRST | MOVES_THIRD),
    OPERATOR("ScatterND", 11, scatter_nd, {3, 3}, "reduction", MOVES_FIRST | MOVES_THIRD),
};
DEFINE_FAMILY(indexing, rows);
