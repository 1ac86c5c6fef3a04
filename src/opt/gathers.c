// Products whose rows are picked from elsewhere, as in graph networks and embeddings:
//
//     take(x, i) * w = take(x * w, i), if x has fewer rows than are taken
//     one_hot(i) * w = take(w, i)
//
// The first also holds for some of the parts of a concat, each with its own rows of w.
#include "opt/passes.h"

#include "ir/evaluate.h"
#include "ir/rewrite.h"
#include "opt/spellings.h"

// A gathered result costs about what this many steps along the depth do.
enum { LEAST_DEPTH = 16 };

static bool repeats_rows(Value x) {
    if (x->primitive != PRIM_GATHER || x->as.axis == rank_of(x) - 1 || x->inputs[0]->known)
        return false;
    const Size stored = dim_of(x->inputs[0], x->as.axis), taken = dim_of(x, x->as.axis);
    return size_is(dim_of(without_broadcast(x->inputs[1]), -1), 1) &&
           size_lowest(dim_of(x, -1)) >= LEAST_DEPTH &&
           size_at_most(size_times(stored, 3), size_times(taken, 2));
}

static Value times(Builder *b, Value x, Value w) {
    if (!repeats_rows(x))
        return build_matmul(b, x, w);
    const Value all = build_matmul(b, x->inputs[0], w);
    const Shape shape = shape_with(b->arena, x->shape, rank_of(x) - 1, dim_of(w, -1));
    return build_gather(b, all, view_broadcast(b, without_broadcast(x->inputs[1]), shape),
                        x->as.axis);
}

static Value by_parts(Builder *b, Value x, Value w) {
    bool gains = false;
    for (int k = 0; k < x->input_count; k++)
        gains |= repeats_rows(x->inputs[k]);
    if (!gains || x->as.axis != rank_of(x) - 1)
        return NULL;
    Value sum = NULL;
    Size start = fixed(0);
    for (int k = 0; k < x->input_count; k++) {
        const Size depth = dim_of(x->inputs[k], -1);
        const Value term = times(b, x->inputs[k], build_part(b, w, 0, start, depth));
        sum = sum ? build_binary(b, MAP_ADD, sum, term) : term;
        start = size_add(start, depth);
    }
    return sum;
}

static bool counts_from_zero(Arena *scratch, Value x, Size count) {
    if (!x->folded || !size_equal(shape_count(x->shape), count) ||
        !size_equal(dim_of(x, -1), count))
        return false;
    const Tensor items = evaluate_known(scratch, x);
    for (int64_t i = 0; i < count.constant; i++)
        if (tensor_integer(&items, i) != i)
            return false;
    return true;
}

// The integers, with a last axis of 1, of which x is the one-hot encoding; or NULL.
static Value hot_positions(Arena *scratch, Value x) {
    const bool selects = is_map(x, MAP_SELECT) && is_uniform_real(x->inputs[1], 1) &&
                         is_uniform_real(x->inputs[2], 0);
    const Value test = selects || is_map(x, MAP_CAST) ? x->inputs[0] : x;
    for (int k = 0; k < 2 && is_map(test, MAP_EQUAL); k++) {
        const Value positions = without_broadcast(test->inputs[k]);
        if ((positions->type == TYPE_I32 || positions->type == TYPE_I64) &&
            size_is(dim_of(positions, -1), 1) &&
            counts_from_zero(scratch, without_broadcast(test->inputs[!k]), dim_of(x, -1)))
            return positions;
    }
    return NULL;
}

// A position that is out of range takes a row of zeros. Zero times a weight that is not finite
// would reach every row.
static Value looked_up(Builder *b, Value x, Value w, Shape shape) {
    Arena *scratch = arena_child(b->arena);
    const Value positions = dim_of(w, 0).constant >= LEAST_DEPTH ? hot_positions(scratch, x) : NULL;
    const bool applies = positions && has_finite_items(b, w);
    arena_free(scratch);
    if (!applies)
        return NULL;
    const Value end = build_size(b, positions->type, dim_of(w, 0)),
                below = build_binary(b, MAP_LESS, positions, build_integer(b, positions->type, 0)),
                rows = build_select(b, below, end, build_binary(b, MAP_MIN, positions, end)),
                table = build_pad_axis(b, w, build_real(b, w->type, 0), 0, fixed(0), fixed(1));
    const Value indices = view_reshaped(b, build_cast(b, rows, TYPE_I64),
                                        (Shape){rank_of(rows) - 1, rows->shape.dims});
    return view_broadcast(b, build_take(b, table, indices, 0), shape);
}

static Value rule(Rewriter *rewriter, Value old, const Value *inputs) {
    Builder *b = rewriter->b;
    if (old->primitive != PRIM_MATMUL || old->type != TYPE_F32 || old->known ||
        inputs[0]->graph != b->graph)
        return NULL;
    const Value x = inputs[0], stored = without_broadcast(inputs[1]);
    const Shape matrix = SHAPE(dim_of(inputs[1], -2), dim_of(inputs[1], -1));
    const bool picks = x->primitive == PRIM_CONCAT || x->primitive == PRIM_MAP || repeats_rows(x);
    if (!picks || !stored->folded || !size_equal(shape_count(stored->shape), shape_count(matrix)) ||
        !size_equal(dim_of(stored, -1), matrix.dims[1]) ||
        !size_equal(dim_of(stored, -2), matrix.dims[0]))
        return NULL;
    const Value w = view_reshaped(b, stored, matrix);
    return x->primitive == PRIM_CONCAT ? by_parts(b, x, w)
           : x->primitive == PRIM_MAP  ? looked_up(b, x, w, old->shape)
                                       : times(b, x, w);
}

Module *multiply_before_gathers(const Module *module) {
    return rewrite_module(module, rule, NULL);
}
