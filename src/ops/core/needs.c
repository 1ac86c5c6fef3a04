// Tracing a value back to the inputs and free dimensions that decide it, so that an error can say
// what to bind and a caller can bind it.
#include "ops/core/lowering.h"

typedef struct {
    Builder *b;
    Arena *scratch;
    bool *nodes, *atoms; // Those reached, by id.
    bool from_binds;     // Every size found mid-run is a starting point.
    bool varies;         // It reached something that no binding could fix.
} Trace;

static Trace trace_new(Builder *b) {
    Arena *scratch = arena_child(b->arena);
    return (Trace){.b = b,
                   .scratch = scratch,
                   .nodes = NEW_ARRAY(scratch, bool, b->module->node_count),
                   .atoms = NEW_ARRAY(scratch, bool, size_atom_count(b->module->sizes))};
}

static void reach_atom(void *data, const Atom *atom) {
    Trace *trace = data;
    if (trace->atoms[atom->id])
        return;
    trace->atoms[atom->id] = true;
    if (atom->kind != ATOM_FREE && atom->kind != ATOM_FOUND) {
        size_visit(atom->a, reach_atom, trace);
        size_visit(atom->b, reach_atom, trace);
    }
}

static void trace_graph(Trace *trace, const Graph *graph) {
    for (size_t i = graph->nodes.count; i-- > 0;) {
        const Value node = graph->nodes.items[i];
        bool reached =
            trace->nodes[node->id] || (trace->from_binds && node->primitive == PRIM_BIND);
        for (int k = 0; k < node->symbol_count; k++)
            reached |= trace->atoms[size_as_atom(node->symbols[k])->id];
        for (size_t k = 0; k < COUNT_OF(node->graphs) && node->graphs[k]; k++) {
            const Graph *inner = node->graphs[k];
            for (size_t r = 0; r < inner->results.count && reached; r++)
                trace->nodes[inner->results.items[r]->id] = true;
            trace_graph(trace, inner);
            for (size_t p = 0; p < inner->parameters.count; p++)
                reached |= trace->nodes[inner->parameters.items[p]->id];
        }
        if (!reached)
            continue;
        trace->varies |= node->primitive == PRIM_SEED ||
                         (node->primitive == PRIM_INPUT && graph->parent && !graph->closed);
        for (int k = 0; k < node->input_count; k++)
            trace->nodes[node->inputs[k]->id] = true;
        node_visit_atoms(node, reach_atom, trace);
    }
}

// Either list may be NULL.
static void trace_finish(Trace *trace, Strings *inputs, Strings *dims) {
    const Module *module = trace->b->module;
    for (const Graph *graph = trace->b->graph; graph; graph = graph->parent)
        trace_graph(trace, graph);
    for (size_t i = 0; inputs && i < module->graph->parameters.count; i++)
        if (trace->nodes[module->graph->parameters.items[i]->id] &&
            (!inputs->count || inputs->items[inputs->count - 1] != module->input_names.items[i]))
            PUSH(module->arena, inputs, module->input_names.items[i]);
    for (size_t i = 0; dims && i < module->free_dims.count; i++) {
        const Atom *atom = size_as_atom(module->free_dims.items[i]);
        if (trace->atoms[atom->id])
            PUSH(module->arena, dims, atom->name);
    }
    arena_free(trace->scratch);
}

static _Noreturn void ask(Op *op, Trace *trace, const char *what) {
    Strings inputs = {0}, dims = {0};
    trace_finish(trace, &inputs, &dims);
    if (trace->varies || (!inputs.count && !dims.count))
        UNSUPPORTED(op, "%s must be known when compiling, but only a run can tell", what);
    // Binding an input fixes its dimensions too, so ask for those only when no input is left.
    InputNeeds *needs = op->lowering->needs;
    const Strings names = inputs.count ? inputs : dims;
    *(inputs.count ? &needs->constants : &needs->dims) = names;
    op->lowering->asked = true;
    Text flags = {.arena = op->arena};
    for (size_t i = 0; i < names.count; i++)
        text_printf(&flags, inputs.count ? " --const %s=FILE" : " --dim %s=N",
                    printable(op->arena, names.items[i]));
    UNSUPPORTED(op, "%s must be known when compiling; pass%s", what, text_string(&flags));
}

Tensor need_constant(Op *op, Value value, const char *what) {
    Tensor tensor;
    if (value_constant(op->b, value, &tensor))
        return tensor;
    Trace trace = trace_new(op->b);
    trace.nodes[value->id] = true;
    ask(op, &trace, what);
}

int64_t need_fixed(Op *op, Size size, const char *what) {
    if (size_is_fixed(size))
        return size.constant;
    Trace trace = trace_new(op->b);
    size_visit(size, reach_atom, &trace);
    ask(op, &trace, what);
}

static bool inputs_decide(Op *op, Size size) {
    Trace trace = trace_new(op->b);
    Strings inputs = {0};
    size_visit(size, reach_atom, &trace);
    trace_finish(&trace, &inputs, NULL);
    return inputs.count && !trace.varies;
}

int64_t need_length(Op *op, Size length, const char *what) {
    const int64_t most = size_highest(length);
    if (!op->b->graph->parent || !size_is_found(length) || most > (int64_t)2 * MAX_RANK ||
        inputs_decide(op, length))
        return need_fixed(op, length, what);
    require_equal(op->b, length, fixed(most),
                  arena_printf(op->arena, "%s must be %d in every iteration", what, (int)most));
    return most;
}

static bool is_flag_or_shape(Value given) {
    const Size count = shape_count(given->shape);
    if (given->type == TYPE_I64 && rank_of(given) == 1)
        return size_is_fixed(count) && count.constant <= MAX_RANK;
    return !type_is_float(given->type) && size_is(count, 1);
}

void ask_if_flags_decide(Op *op, Value value, const char *what) {
    Trace trace = trace_new(op->b);
    trace.nodes[value->id] = true;
    for (const Graph *graph = op->b->graph; graph; graph = graph->parent)
        trace_graph(&trace, graph);
    const Graph *main_graph = op->b->module->graph;
    bool flags = !trace.varies;
    for (size_t i = 0; i < main_graph->parameters.count; i++) {
        const Value given = main_graph->parameters.items[i];
        if (trace.nodes[given->id])
            flags &= is_flag_or_shape(given);
    }
    if (flags)
        ask(op, &trace, what);
    arena_free(trace.scratch);
}

void assume_not_one(Op *op, Size size, const char *what) {
    if (size_lowest(size) > 1)
        return;
    require_equal(op->b, size_if_equal(size, fixed(1)), fixed(0), what);
    PUSH(op->arena, &op->lowering->needs->not_one, size);
    op->b->module->assumes_not_one = true;
}

void find_size_inputs(Lowering *lowering) {
    Trace trace = trace_new(lowering->b);
    trace.from_binds = true;
    trace_finish(&trace, &lowering->needs->sizes, NULL);
    trace = trace_new(lowering->b);
    for (size_t i = 0; i < lowering->needs->not_one.count; i++)
        size_visit(lowering->needs->not_one.items[i], reach_atom, &trace);
    trace_finish(&trace, NULL, &lowering->needs->dims);
}
