// Following an output back to its last activation. Each view on the way is applied to the logits
// too, and moves the axes of the classes. So Transpose(Softmax(z, axis = 2)) with the order 0, 2, 1
// has the logits Transpose(z), and its classes on axis 1.
#include "ops/standard/logits.h"

#include "ops/core/formula.h"

#include <math.h>

// The builder merges views, so real endings take a few steps, or a few for each of their heads.
enum { MOST_STEPS = 1000 };

// The operand of a sum that has kept its axes.
static Value summed(Value sum) {
    return sum->primitive == PRIM_REDUCE && sum->as.op == MAP_ADD ? sum->inputs[0] : NULL;
}

// If the value is x / sum(x), returns that sum.
static Value normaliser_of(Value value) {
    if (is_map(value, MAP_DIV) && summed(without_broadcast(value->inputs[1])) == value->inputs[0])
        return without_broadcast(value->inputs[1]);
    for (int k = 0; k < 2 && is_map(value, MAP_MUL); k++) {
        const Value factor = without_broadcast(value->inputs[k]);
        if (is_map(factor, MAP_DIV) && is_uniform_real(factor->inputs[0], 1) &&
            summed(factor->inputs[1]) == value->inputs[!k])
            return factor->inputs[1];
    }
    return NULL;
}

// A shift that all classes share, as by their maximum, changes no probability.
static Value unshifted(Value x, uint32_t axes) {
    if (!is_map(x, MAP_SUB))
        return x;
    for (int axis = 0; axis < rank_of(x); axis++)
        if (axes >> axis & 1 && !size_is(dim_of(without_broadcast(x->inputs[1]), axis), 1))
            return x;
    return x->inputs[0];
}

// The powers in log(sum(powers)), or in log_softmax_over()'s spelling of that, which is
// log1p(sum(powers - ones) + (sum(ones) - 1)) where ones = floor(powers).
static Value powers_within(Value logarithm, uint32_t *axes) {
    const bool splits = is_map(logarithm, MAP_LOG1P) && is_map(logarithm->inputs[0], MAP_ADD);
    if (!splits && !is_map(logarithm, MAP_LOG))
        return NULL;
    const Value sum = splits ? logarithm->inputs[0]->inputs[0] : logarithm->inputs[0];
    const Value terms = summed(sum);
    *axes = sum->as.axes;
    if (!splits || !terms)
        return terms;
    const Value count = logarithm->inputs[0]->inputs[1];
    if (!is_map(terms, MAP_SUB) || !is_map(terms->inputs[1], MAP_FLOOR) ||
        !is_map(count, MAP_ADD) || !is_uniform_real(count->inputs[1], -1) ||
        summed(count->inputs[0]) != terms->inputs[1] || count->inputs[0]->as.axes != *axes)
        return NULL;
    return terms->inputs[0];
}

// x - log(sum(exp(x))), or x - (log(sum(exp(x - m))) + m).
static Traced as_log_softmax(Value value) {
    const Value x = value->inputs[0], total = without_broadcast(value->inputs[1]);
    const Value logarithm = is_map(total, MAP_ADD) ? total->inputs[0] : total;
    uint32_t axes = 0;
    const Value powers = powers_within(logarithm, &axes);
    if (!powers || !is_map(powers, MAP_EXP))
        return (Traced){0};
    const Value exponent = powers->inputs[0];
    const bool matches = logarithm == total
                             ? exponent == x
                             : is_map(exponent, MAP_SUB) && exponent->inputs[0] == x &&
                                   without_broadcast(exponent->inputs[1]) == total->inputs[1];
    return (Traced){matches ? unshifted(x, axes) : NULL, axes, .is_logarithm = true};
}

static Traced as_activation(Value value) {
    if (is_map(value, MAP_SIGMOID))
        return (Traced){.logits = value->inputs[0]};
    if (is_map(value, MAP_NEG) && is_map(value->inputs[0], MAP_SOFTPLUS))
        return (Traced){value->inputs[0]->inputs[0], 0, true, true};
    if (is_map(value, MAP_SUB))
        return as_log_softmax(value);
    const Value sum = normaliser_of(value);
    if (sum && is_map(summed(sum), MAP_EXP))
        return (Traced){unshifted(summed(sum)->inputs[0], sum->as.axes), .axes = sum->as.axes};
    if (!is_map(value, MAP_DIV) || !is_uniform_real(value->inputs[0], 1))
        return (Traced){0};
    // 1 / (1 + exp(-x))
    const Value below = value->inputs[1];
    for (int k = 0; k < 2 && is_map(below, MAP_ADD); k++)
        if (is_uniform_real(below->inputs[k], 1) && is_map(below->inputs[!k], MAP_EXP))
            return (Traced){below->inputs[!k]->inputs[0], .is_negated = true};
    return (Traced){0};
}

bool is_activation(Value value) {
    return normaliser_of(value) || as_activation(value).logits;
}

// Where a reshape puts the classes, or 0 if it mixes them with other axes.
static uint32_t reshaped_axes(Value reshape, uint32_t axes) {
    const Shape from = reshape->inputs[0]->shape;
    const ReshapeGroups runs = reshape_groups(from, reshape->shape);
    uint32_t moved = 0;
    for (int g = 0; g < runs.count; g++) {
        if (!(axes & axis_range(runs.groups[g].from, runs.groups[g].from_end)))
            continue;
        for (int axis = runs.groups[g].from; axis < runs.groups[g].from_end; axis++)
            if (!(axes >> axis & 1) && !size_is(from.dims[axis], 1))
                return 0;
        for (int axis = runs.groups[g].to; axis < runs.groups[g].to_end; axis++)
            moved |= (uint32_t)!size_is(dim_of(reshape, axis), 1) << axis;
    }
    return moved;
}

// One class of a softmax is a sigmoid of its logit, less the log-sum-exp of all the others.
static Value against_the_rest(Builder *b, Value logits, int axis, Value choice) {
    const Size classes = dim_of(logits, axis);
    const Value numbers =
        view_broadcast(b, build_positions(b, classes, axis, rank_of(logits)), logits->shape);
    Value inputs[] = {numbers, choice->inputs[choice->input_count - 1]};
    const Value is_chosen = build_binary(b, MAP_EQUAL, numbers, build_like(b, choice, inputs));
    const Value others = build_select(b, is_chosen, build_real(b, logits->type, -INFINITY), logits);
    const Value largest = build_unary(b, MAP_DETACH, build_reduce(b, MAP_MAX, others, 1U << axis));
    const Value powers = build_unary(b, MAP_EXP, build_binary(b, MAP_SUB, others, largest));
    inputs[0] = logits;
    return build_binary(b, MAP_SUB,
                        build_binary(b, MAP_SUB, build_like(b, choice, inputs), largest),
                        build_unary(b, MAP_LOG, build_reduce(b, MAP_ADD, powers, 1U << axis)));
}

// The classes' axes along which a slice or a gather may leave some out.
static uint32_t axes_chosen_from(Value choice, uint32_t axes) {
    uint32_t chosen = 0;
    for (int axis = 0; axis < rank_of(choice); axis++) {
        // Indices that differ from class to class would mix the classes of different positions.
        const bool gathers = choice->primitive == PRIM_GATHER &&
                             (axis == choice->as.axis ||
                              !size_is(dim_of(without_broadcast(choice->inputs[1]), axis), 1));
        if (gathers || !size_equal(dim_of(choice, axis), dim_of(choice->inputs[0], axis)))
            chosen |= 1U << axis;
    }
    return chosen & axes;
}

static Traced through_choice(Builder *b, Value choice, Traced from) {
    int axis = 0;
    while (from.axes >> (axis + 1))
        axis++;
    if (from.axes != 1U << axis || !size_is(dim_of(choice, axis), 1))
        return (Traced){0};
    if (choice->primitive == PRIM_SLICE) {
        // The other axes are sliced first, so that each position keeps all its classes.
        Stepping rest[MAX_RANK], own[MAX_RANK];
        for (int i = 0; i < rank_of(choice); i++) {
            const Stepping whole = {fixed(0), fixed(1)};
            rest[i] = i == axis ? whole : choice->steppings[i];
            own[i] = i == axis ? choice->steppings[i] : whole;
        }
        from.logits =
            build_slice(b, from.logits, rest,
                        shape_with(b->arena, choice->shape, axis, dim_of(from.logits, axis)));
        Node column = *choice;
        column.steppings = own;
        return (Traced){against_the_rest(b, from.logits, axis, &column),
                        .is_logarithm = from.is_logarithm};
    }
    return (Traced){choice->as.axis == axis ? against_the_rest(b, from.logits, axis, choice) : NULL,
                    .is_logarithm = from.is_logarithm};
}

static Traced through_move(Builder *b, Value move, Traced from) {
    uint32_t axes = from.axes;
    if (move->primitive == PRIM_RESHAPE) {
        axes = reshaped_axes(move, axes);
    } else if (move->primitive == PRIM_PERMUTE) {
        axes = 0;
        for (int axis = 0; axis < rank_of(move); axis++)
            axes |= (from.axes >> move->as.order[axis] & 1) << axis;
    } else if (axes_chosen_from(move, axes)) {
        return through_choice(b, move, from);
    }
    if (from.axes && !axes)
        return (Traced){0};
    const Value inputs[] = {from.logits, move->inputs[move->input_count - 1]};
    return (Traced){build_like(b, move, inputs), axes, .is_logarithm = from.is_logarithm};
}

static bool is_complement(Value value) {
    return is_map(value, MAP_SUB) && is_uniform_real(value->inputs[0], 1);
}

static Traced trace(Builder *b, Value value, int *steps);

static Traced through_concat(Builder *b, Value concat, int *steps) {
    const int axis = concat->as.axis;
    Value *parts = NEW_ARRAY(b->arena, Value, concat->input_count);
    Traced first = {0};
    for (int k = 0; k < concat->input_count; k++) {
        const Traced part = trace(b, concat->inputs[k], steps);
        first = k ? first : part;
        if (!part.logits || part.axes != first.axes || part.is_logarithm != first.is_logarithm ||
            part.axes >> axis & 1)
            return (Traced){0};
        parts[k] = part.logits;
    }
    // 1 - p beside p is the softmax of 0 and p's logit.
    for (int k = 0; k < 2 && concat->input_count == 2 && size_is(dim_of(concat, axis), 2); k++) {
        if (is_complement(concat->inputs[k]) &&
            concat->inputs[k]->inputs[1] == concat->inputs[!k]) {
            parts[k] = build_zeros(b, parts[k]->type, parts[k]->shape);
            first.axes = 1U << axis;
        }
    }
    first.logits = build_concat(b, parts, concat->input_count, axis);
    return first;
}

static Traced through_map_of_one(Builder *b, Value map, Traced from) {
    if (is_map(map, MAP_CAST) && type_is_float(map->type))
        return from;
    if (is_map(map, from.is_logarithm ? MAP_EXP : MAP_LOG))
        return (Traced){from.logits, from.axes, .is_logarithm = !from.is_logarithm};
    if (is_complement(map) && !from.axes && !from.is_logarithm)
        return (Traced){.logits = build_unary(b, MAP_NEG, from.logits)};
    return (Traced){0};
}

// The logits are float32, whatever the casts.
static Traced trace(Builder *b, Value value, int *steps) {
    if (++*steps > MOST_STEPS)
        return (Traced){0};
    Traced found = as_activation(value);
    if (found.logits) {
        const Value logits = build_cast(b, found.logits, TYPE_F32);
        return (Traced){found.is_negated ? build_unary(b, MAP_NEG, logits) : logits, found.axes,
                        .is_logarithm = found.is_logarithm};
    }
    if (value->primitive == PRIM_CONCAT)
        return through_concat(b, value, steps);
    const bool moves = (is_view(value) && value->primitive != PRIM_UNFOLD) ||
                       value->primitive == PRIM_GATHER,
               maps = value->primitive == PRIM_MAP &&
                      (value->input_count == 1 || is_complement(value));
    if (!moves && !maps)
        return (Traced){0};
    found = trace(b, value->inputs[is_complement(value)], steps);
    if (!found.logits)
        return found;
    return moves ? through_move(b, value, found) : through_map_of_one(b, value, found);
}

Traced trace_logits(Builder *b, Value value) {
    return trace(b, value, &(int){0});
}

static Value logits(Op *op) {
    const Traced found = trace_logits(op->b, input(op, 0));
    if (!found.logits)
        INVALID(op,
                "its input does not come from a softmax or a sigmoid, by views and casts alone");
    return found.logits;
}

static const Operator rows[] = {
    OPERATOR("Logits", 1, logits, {1, 1}, "", .domain = "ai.tempra",
             .note = "The float32 logits of the softmax or sigmoid that made its input, in the "
                     "input's layout. `train` uses it."),
};
DEFINE_FAMILY(logits, rows);
