// Where the logits of an output cannot be found, it may still hold probabilities: the mean of
// several softmaxes, a clipped sigmoid, or (tanh(z) + 1) / 2.
//
// What a layer gives is free. An activation, an exponential, or anything else that confines a value
// to [0, 1], squashes it. A value with a free operand is free again, as z * sigmoid(z) is, and as
// attention's weighted values are. One that has only squashed and plain operands stays squashed.
#include "pipeline/train/ending.h"

#include "ops/standard/logits.h"

#include <math.h>

// In the order in which they prevail. Plain values are made of constants and the model's inputs.
typedef enum { PLAIN, SQUASHED, FREE } Spread;

typedef struct {
    double low, high;
} Range;

typedef struct {
    Spread spread;
    Range range;
} Facts;

typedef struct {
    Builder *b;
    Facts *facts; // By a node's id.
} Survey;

static const Range unbounded = {-INFINITY, INFINITY};

static Range range_of(const Survey *survey, Value value) {
    return survey->facts[value->id].range;
}

static Range either(Range x, Range y) {
    return (Range){fmin(x.low, y.low), fmax(x.high, y.high)};
}

// fmin() and fmax() pass over the NaN of 0 times infinity.
static Range product_range(Range x, Range y) {
    const double a = x.low * y.low, b = x.low * y.high, c = x.high * y.low, d = x.high * y.high;
    return either((Range){fmin(a, b), fmax(a, b)}, (Range){fmin(c, d), fmax(c, d)});
}

static Range extreme_range(bool is_maximum, Range x, Range y) {
    return is_maximum ? (Range){fmax(x.low, y.low), fmax(x.high, y.high)}
                      : (Range){fmin(x.low, y.low), fmin(x.high, y.high)};
}

// For gradients, a clip is spelt as a choice between the operands of a comparison.
static Range select_range(const Survey *survey, Value select) {
    const Value test = select->inputs[0];
    const Range x = range_of(survey, select->inputs[1]), y = range_of(survey, select->inputs[2]);
    for (int k = 0; k < 2 && (is_map(test, MAP_LESS) || is_map(test, MAP_AT_MOST)); k++)
        if (test->inputs[k] == select->inputs[1] && test->inputs[!k] == select->inputs[2])
            return extreme_range(k, x, y);
    return either(x, y);
}

static Range map_range(const Survey *survey, Value map) {
    const Range x = range_of(survey, map->inputs[0]),
                y = range_of(survey, map->inputs[map->input_count - 1]);
    switch (map->as.op) {
    case MAP_CAST:
    case MAP_DETACH: return x;
    case MAP_TANH:
    case MAP_ERF: return (Range){x.low >= 0 ? 0 : -1, 1};
    case MAP_NORMAL: return (Range){0, 1};
    case MAP_SIN:
    case MAP_COS: return (Range){-1, 1};
    case MAP_NEG: return (Range){-x.high, -x.low};
    case MAP_ABS: return (Range){0, fmax(-x.low, x.high)};
    case MAP_SOFTPLUS: return (Range){0, INFINITY};
    case MAP_RELU: return extreme_range(true, x, (Range){0, 0});
    case MAP_MAX:
    case MAP_MIN: return extreme_range(map->as.op == MAP_MAX, x, y);
    case MAP_ADD: return (Range){x.low + y.low, x.high + y.high};
    case MAP_SUB: return (Range){x.low - y.high, x.high - y.low};
    case MAP_MUL: {
        const Range range = product_range(x, y);
        return (Range){map->inputs[0] == map->inputs[1] ? 0 : range.low, range.high};
    }
    case MAP_DIV: return y.low > 0 ? product_range(x, (Range){1 / y.high, 1 / y.low}) : unbounded;
    case MAP_SELECT: return select_range(survey, map);
    default: return unbounded;
    }
}

static bool has_negative(Builder *b, Value value) {
    Tensor tensor;
    if (!value_constant(b, without_broadcast(value), &tensor))
        return false;
    for (int64_t i = tensor_count(&tensor); i-- > 0;)
        if (tensor_real(&tensor, i) < 0)
            return true;
    return false;
}

// A product by fixed weights is a layer too, unless it may only add up probabilities.
static bool is_fixed_layer(const Survey *survey, Value node, Spread spread) {
    if (node->primitive != PRIM_MATMUL && node->primitive != PRIM_CONV)
        return false;
    return spread == PLAIN || (spread == SQUASHED && (has_negative(survey->b, node->inputs[0]) ||
                                                      has_negative(survey->b, node->inputs[1])));
}

static Spread prevailing(const Survey *survey, Spread spread, Value value) {
    const Spread other = survey->facts[value->id].spread;
    return other > spread ? other : spread;
}

static Facts facts_of(const Survey *survey, Value node) {
    Scalar scalar;
    Facts facts = {PLAIN, unbounded};
    if (node->type && !type_is_float(node->type))
        return facts;
    if (node->known) {
        if (node->type && is_uniform(node, &scalar))
            facts.range.low = facts.range.high = scalar_cast(TYPE_F64, node->type, scalar).f64;
        return facts;
    }
    if (node->primitive == PRIM_RESULT && node->inputs[0]->graphs[0]) {
        const Value control = node->inputs[0];
        for (int g = 0; g < 2 && control->graphs[g]; g++) {
            // Whichever arm runs, it must not give probabilities.
            const Spread arm =
                prevailing(survey, PLAIN, control->graphs[g]->results.items[node->as.axis]);
            facts.spread = facts.spread == SQUASHED || arm == PLAIN ? facts.spread : arm;
        }
        return facts;
    }
    for (int k = 0; k < node->input_count; k++)
        facts.spread = prevailing(survey, facts.spread, node->inputs[k]);
    if (node->primitive == PRIM_MAP)
        facts.range = map_range(survey, node);
    else if (is_view(node) || node->primitive == PRIM_GATHER)
        facts.range = range_of(survey, node->inputs[0]);
    const bool squashes = (facts.range.low >= 0 && facts.range.high <= 1) ||
                          is_map(node, MAP_EXP) || is_activation(node);
    if (is_fixed_layer(survey, node, facts.spread))
        facts.spread = FREE;
    else if (squashes && facts.spread)
        facts.spread = SQUASHED;
    return facts;
}

// A loop's body is seen once, with the values of its first iteration.
static void survey_graph(const Survey *survey, const Graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const Value node = graph->nodes.items[i];
        for (int k = 0; node->primitive == PRIM_LOOP && k < node->input_count; k++)
            survey->facts[node->graphs[0]->parameters.items[k]->id] =
                (Facts){prevailing(survey, PLAIN, node->inputs[k]), unbounded};
        for (int g = 0; g < 2 && node->graphs[g]; g++)
            survey_graph(survey, node->graphs[g]);
        if (node->primitive != PRIM_INPUT)
            survey->facts[node->id] = facts_of(survey, node);
    }
}

// True if the model's layers reach the output only through what could make probabilities.
static bool is_squashed(Builder *b, Value output, const Table *weights) {
    const Module *module = b->module;
    const Survey survey = {b, NEW_ARRAY(b->arena, Facts, module->node_count)};
    for (size_t i = 0; i < module->graph->parameters.count; i++)
        survey.facts[module->graph->parameters.items[i]->id] =
            (Facts){table_get(weights, module->input_names.items[i]) ? FREE : PLAIN, unbounded};
    survey_graph(&survey, module->graph);
    return survey.facts[output->id].spread == SQUASHED;
}

// Axes of length 1 may lie between those of the classes. Returns 0 if another does.
static uint32_t side_by_side(Value value, uint32_t axes) {
    uint32_t run = 0;
    for (int axis = 0; axes >> axis; axis++) {
        if (run && !(axes >> axis & 1) && !size_is(dim_of(value, axis), 1))
            return 0;
        run |= (uint32_t)(run || axes >> axis & 1) << axis;
    }
    return run;
}

Ending find_ending(Module *module, Value output, const Table *weights) {
    Builder *b = builder_resume(module);
    const Traced found = trace_logits(b, output);
    if (!found.logits)
        return (Ending){.kind = is_squashed(b, output, weights) ? ENDING_UNCLEAR : ENDING_LOGITS};
    const uint32_t axes = side_by_side(output, found.axes);
    return (Ending){!found.axes ? ENDING_SIGMOID : axes ? ENDING_SOFTMAX : ENDING_UNCLEAR, axes};
}
