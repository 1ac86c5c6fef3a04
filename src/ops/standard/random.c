// Random operators. A number is a hash of the run's seed, the node, the iterations of the loops
// around it and the element's position, so there is no state, and no order in which threads must
// work.
#include "ops/core/formula.h"
#include "ops/core/lowering.h"

#include "kernels/common/convert.h"

static Value word(Op *op, uint64_t value) {
    return build_scalar(op->b, TYPE_U64, (Scalar){.u = value});
}

static Value shifted(Op *op, Value x, int bits) {
    return build_binary(op->b, MAP_SHIFT_RIGHT, x, word(op, (uint64_t)bits));
}

static Value folded_down(Op *op, Value x, int bits) {
    return build_binary(op->b, MAP_XOR, x, shifted(op, x, bits));
}

// Number `position` of the SplitMix64 generator (Steele, Lea and Flood, 2014) that starts at `key`.
static Value drawn(Op *op, Value key, Value position) {
    const Value steps = add(op, cast(op, position, TYPE_U64), word(op, 1));
    Value x = add(op, key, mul(op, steps, word(op, 0x9e3779b97f4a7c15)));
    x = mul(op, folded_down(op, x, 30), word(op, 0xbf58476d1ce4e5b9));
    x = mul(op, folded_down(op, x, 27), word(op, 0x94d049bb133111eb));
    return folded_down(op, x, 31);
}

// How often this node has been lowered before, as in a function or an unrolled loop.
static uint64_t count_appearance(Op *op) {
    Table *table = &op->lowering->appearances;
    table->arena = op->arena;
    const uint64_t *earlier = table_find(table, &op->node, sizeof(OnnxNode *));
    const uint64_t count = earlier ? *earlier + 1 : 0;
    table_store(table, &op->node, sizeof(OnnxNode *), arena_copy(op->arena, &count, sizeof count));
    return count;
}

// A node with a seed draws the same numbers wherever it stands in the graph.
static Value node_key(Op *op) {
    Value key = drawn(op, build_seed(op->b), word(op, has_attr(op, "seed")));
    if (has_attr(op, "seed")) {
        const uint64_t seed = op->row->argument == ONNX_ATTRIBUTE_INT
                                  ? (uint64_t)attr_int(op, "seed", 0)
                                  : bits_of_double(attr_float(op, "seed", 0));
        key = drawn(op, drawn(op, key, word(op, seed)), word(op, count_appearance(op)));
    } else {
        key = drawn(op, key, word(op, (uint64_t)op->lowering->node_count));
    }
    for (const Graph *graph = op->b->graph; graph; graph = graph->parent)
        if (!size_is_fixed(graph->iteration))
            key = drawn(op, key, build_size(op->b, TYPE_I64, graph->iteration));
    return key;
}

static Value random_words(Op *op, Shape shape) {
    for (int i = 0; i < shape.rank; i++)
        require_at_most(op->b, fixed(0), shape.dims[i], "the shape has a negative dimension");
    return drawn(op, node_key(op), positions_within(op, shape, ~0U));
}

static Type arithmetic_type(Type type) {
    return type == TYPE_F64 ? TYPE_F64 : TYPE_F32;
}

// In [0, 1), with no more bits than `type` holds, so that rounding to it cannot reach 1.
static Value fractions(Op *op, Value words, Type type) {
    const int bits = type == TYPE_F64 ? 53 : type == TYPE_F16 ? 11 : type == TYPE_BF16 ? 8 : 24;
    const Value top = cast(op, shifted(op, words, 64 - bits), TYPE_I64);
    return times(op, cast(op, top, arithmetic_type(type)), ldexp(1, -bits));
}

// Of the attribute `shape`, or like the input.
static TensorType requested(Op *op) {
    TensorType result = {TYPE_F32, SCALAR_SHAPE};
    if (op->row->inputs.least) {
        result = (TensorType){input(op, 0)->type, input(op, 0)->shape};
    } else {
        require_attr(op, "shape");
        const Sizes dims = sizes_from(op, "shape", 0);
        if (dims.count > MAX_RANK)
            UNSUPPORTED(op, "rank %d is past the limit of %d", dims.count, MAX_RANK);
        result.shape = (Shape){dims.count, dims.items};
    }
    result.type = attr_type(op, "dtype", result.type);
    if (!type_is_float(result.type))
        INVALID(op, "'dtype' must be a floating-point type, not %s", type_name(result.type));
    return result;
}

static Value random_uniform(Op *op) {
    const TensorType y = requested(op);
    const double low = attr_float(op, "low", 0), high = attr_float(op, "high", 1);
    const Value unit = fractions(op, random_words(op, y.shape), y.type);
    return cast(op, plus(op, times(op, unit, high - low), low), y.type);
}

// By Box and Muller's method. The radius takes 53 bits in any type, for the sake of the tails.
static Value random_normal(Op *op) {
    const TensorType y = requested(op);
    const Type type = arithmetic_type(y.type);
    const Value words = random_words(op, y.shape);
    const Value steps = plus(op, cast(op, shifted(op, words, 11), TYPE_I64), 1);
    const Value unit = times(op, cast(op, steps, type), 0x1p-53);
    const Value radius = apply(op, MAP_SQRT, times(op, apply(op, MAP_LOG, unit), -2));
    const Value angle = times(op, fractions(op, drawn(op, words, word(op, 0)), type), 2 * M_PI);
    const Value normal = mul(op, radius, apply(op, MAP_COS, angle));
    return cast(op,
                plus(op, times(op, normal, attr_float(op, "scale", 1)), attr_float(op, "mean", 0)),
                y.type);
}

// True with the probabilities given, which broadcast to `shape`.
static Value happens(Op *op, Shape shape, Value probability) {
    const Type type = arithmetic_type(probability->type);
    return less(op, fractions(op, random_words(op, shape), type), cast(op, probability, type));
}

static Value bernoulli(Op *op) {
    const Value x = input(op, 0);
    return cast(op, happens(op, x->shape, x), attr_type(op, "dtype", x->type));
}

// A binary search for the first class whose running total is above a random share of the whole.
static Value multinomial(Op *op) {
    const Value x = cast(op, ranked_input(op, 0, 2, 2), TYPE_F64);
    const Type type = attr_type(op, "dtype", TYPE_I32);
    if (type != TYPE_I32 && type != TYPE_I64)
        INVALID(op, "'dtype' must be int32 or int64, not %s", type_name(type));
    require_at_most(op->b, fixed(1), dim_of(x, 1), "there are no classes to draw from");
    const Size last = size_plus(dim_of(x, 1), -1);
    const Shape shape = SHAPE(dim_of(x, 0), attr_count(op, "sample_size", 1));
    const Value totals =
        build_scan(op->b, MAP_ADD, apply(op, MAP_EXP, sub(op, x, max_over(op, x, 2))), 1);
    const Value whole = build_slice_at(op->b, totals, 1, last);
    const Value share = mul(op, fractions(op, random_words(op, shape), TYPE_F64), whole);
    Value found = filled(op, TYPE_I64, shape, 0);
    int64_t step = 1;
    while (step <= min_int(size_highest(last), MAX_FOUND_SIZE) / 2)
        step *= 2;
    for (; step; step /= 2) {
        const Value probe =
            minimum(op, plus(op, found, (double)(step - 1)), size_like(op, found, last));
        found = choose(op, at_most(op, build_gather(op->b, totals, probe, 1), share),
                       plus(op, probe, 1), found);
    }
    return cast(op, found, type);
}

// Before opset 12 nothing in the graph can ask for training.
static Value dropout(Op *op) {
    const Value x = stored_input(op, 0);
    Value ratio = build_real(op->b, TYPE_F64, 0);
    if (optional_input(op, 2))
        ratio = choose(op, scalar_input(op, 2),
                       optional_input(op, 1) ? cast(op, scalar_input(op, 1), TYPE_F64)
                                             : scalar_like(op, ratio, 0.5),
                       ratio);
    if (is_uniform_real(ratio, 0)) {
        set_output(op, 1, filled(op, op->opset < 10 ? x->type : TYPE_BOOL, x->shape, 1));
        return x;
    }
    const Value one = scalar_like(op, ratio, 1);
    build_check(op->b,
                both(op, at_most(op, scalar_like(op, ratio, 0), ratio), less(op, ratio, one)),
                STATUS_VALUE, "the ratio must be at least 0 and below 1");
    const Value wide = build_widen(op->b, x),
                dropped = happens(op, x->shape, cast(op, ratio, wide->type));
    const Value gain = cast(op, reciprocal(op, sub(op, one, ratio)), wide->type);
    set_output(op, 1, is_false(op, dropped));
    return cast(op, choose(op, dropped, scalar_like(op, wide, 0), mul(op, wide, gain)), x->type);
}

#define NOTE \
    .note = "Draws from the run's seed and its own, so the numbers differ from other runtimes'."

// A row's argument is the kind of its seed, if that is not a float.
static const Operator rows[] = {
    OPERATOR("Bernoulli", 15, bernoulli, {1, 1}, "dtype seed", NOTE),
    OPERATOR("Dropout", 1, dropout, {1, 3}, "is_test<7 ratio<12 seed", .outputs = 2,
             .argument = ONNX_ATTRIBUTE_INT, NOTE),
    OPERATOR("Multinomial", 7, multinomial, {1, 1}, "dtype sample_size seed", NOTE),
    OPERATOR("RandomNormal", 1, random_normal, {0, 0}, "dtype mean scale seed shape", NOTE),
    OPERATOR("RandomNormalLike", 1, random_normal, {1, 1}, "dtype mean scale seed", NOTE),
    OPERATOR("RandomUniform", 1, random_uniform, {0, 0}, "dtype high low seed shape", NOTE),
    OPERATOR("RandomUniformLike", 1, random_uniform, {1, 1}, "dtype high low seed", NOTE),
};
DEFINE_FAMILY(random, rows);
