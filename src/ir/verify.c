// The rules of the graph, checked node by node.
#include "ir/verify.h"

#include "ir/form.h"

struct Verifier {
    Errors *errors;
    const char *stage;
    Value node;
    bool *defined;    // By node id.
    bool *in_scope;   // By atom id, for symbols found mid-run.
    int *checked_for; // By atom id: one more than the id of the node it was last checked for.
};

void verify_that(const Verifier *verifier, bool holds, const char *condition) {
    if (!holds)
        fail(verifier->errors, ERROR_INTERNAL,
             "internal error: after %s, node %%%d (%s) breaks the rule %s; please report it with "
             "the model",
             verifier->stage, verifier->node->id, primitive_name(verifier->node->primitive),
             condition);
}

static void verify_atom(void *data, const Atom *atom) {
    Verifier *verifier = data;
    if (!atom->found || verifier->checked_for[atom->id] == verifier->node->id + 1)
        return;
    verifier->checked_for[atom->id] = verifier->node->id + 1;
    if (atom->kind == ATOM_FOUND) {
        EXPECT(verifier->in_scope[atom->id]);
        return;
    }
    size_visit(atom->a, verify_atom, data);
    size_visit(atom->b, verify_atom, data);
}

static bool equal_except(Shape a, Shape b, uint32_t axes) {
    for (int i = 0; i < a.rank && a.rank == b.rank; i++)
        if (!(axes >> i & 1) && !size_equal(a.dims[i], b.dims[i]))
            return false;
    return a.rank == b.rank;
}

static void verify_map(const Verifier *verifier, Value node) {
    const MapOp op = node->as.op;
    const Type operand = node->inputs[node->input_count - 1]->type;
    EXPECT(node->input_count == map_info(op)->operands);
    for (int k = 0; k < node->input_count; k++) {
        EXPECT(shape_equal(node->inputs[k]->shape, node->shape));
        EXPECT(node->inputs[k]->type == (op == MAP_SELECT && !k ? TYPE_BOOL : operand));
    }
    if (op == MAP_FLOOR_LINE)
        EXPECT(node->type == TYPE_I32 && operand == TYPE_F32 && !node->known);
    else if (op != MAP_CAST && op != MAP_BITCAST)
        EXPECT(node->type == (map_has(op, MAP_IS_TEST) ? TYPE_BOOL : operand));
    EXPECT(!map_info(op)->float_form || op == MAP_VARIABLE || map_expression(op, operand));
}

void verify_with_weights(const Verifier *verifier, Value node, TensorType w) {
    const Value x = node->inputs[0];
    const int last = rank_of(node) - 1;
    ASSERT(verifier->errors, last >= 1 && last < MAX_RANK);
    EXPECT(w.type == node->type && w.shape.rank == last + 1);
    EXPECT(size_equal(w.shape.dims[last], dim_of(node, -1)));
    if (node->primitive == PRIM_MATMUL) {
        EXPECT(equal_except(x->shape, node->shape, 1U << last));
        EXPECT(equal_except(w.shape, node->shape, 1U << (last - 1)));
        EXPECT(size_equal(dim_of(x, -1), w.shape.dims[last - 1]));
        return;
    }
    EXPECT(rank_of(x) == last + 1 && node->size_count == 4 * (last - 1) && node->as.groups > 0);
    if (node->primitive == PRIM_CORRELATE) {
        EXPECT(size_equal(dim_of(x, 0), w.shape.dims[0]));
        w.shape = node->shape;
    } else {
        EXPECT(size_equal(dim_of(x, 0), dim_of(node, 0)));
    }
    EXPECT(size_equal(size_times(w.shape.dims[last - 1], node->as.groups), dim_of(x, -1)));
    for (int i = 0; i < last - 1; i++)
        EXPECT(size_equal(w.shape.dims[i], node->windows[i].taps));
}

void verify_plain(const Verifier *verifier, Value node) {
    const Value x = node->inputs[0];
    EXPECT(x->type == node->type);
    if (node->primitive == PRIM_PACK)
        EXPECT(rank_of(x) + 1 == rank_of(node) && size_is(dim_of(node, -1), node->as.panel));
    else if (node->primitive == PRIM_WINDOW)
        EXPECT(equal_except(x->shape, node->shape, (1U << (rank_of(x) - 1)) - 2));
    else
        verify_with_weights(verifier, node,
                            (TensorType){node->inputs[1]->type, node->inputs[1]->shape});
}

static void verify_results(const Verifier *verifier, Value node, const Graph *graph) {
    EXPECT(graph->results.count == (size_t)node->output_count);
    for (int k = 0; k < node->output_count; k++) {
        const Value result = graph->results.items[k];
        const Shape shape = node->outputs[k].shape;
        const int stacked = node->primitive == PRIM_LOOP && k >= node->input_count;
        EXPECT(result->type == node->outputs[k].type && rank_of(result) + stacked == shape.rank);
        for (int i = stacked; i < shape.rank; i++)
            EXPECT(node_defines(node, shape.dims[i]) ||
                   size_equal(shape.dims[i], dim_of(result, i - stacked)));
    }
}

static void verify_operands(const Verifier *verifier, Value node) {
    const Value x = node->inputs[0];
    const uint32_t axis = 1U << (node->primitive == PRIM_RESULT ? 0 : node->as.axis);
    if (is_anchor(node))
        (node->form ? node->form->verify : verify_plain)(verifier, node);
    else if (node->type && node->primitive != PRIM_MAP && node->primitive != PRIM_RESULT)
        EXPECT(x->type == node->type);
    switch (node->primitive) {
    case PRIM_RESHAPE:
        EXPECT(!shape_is_fixed(x->shape) || !shape_is_fixed(node->shape) ||
               size_equal(shape_count(x->shape), shape_count(node->shape)));
        break;
    case PRIM_PERMUTE:
        for (int i = 0; i < rank_of(node); i++)
            EXPECT(size_equal(dim_of(node, i), dim_of(x, node->as.order[i])));
        break;
    case PRIM_BROADCAST:
        EXPECT(rank_of(x) == rank_of(node) && x->primitive != PRIM_BROADCAST);
        break;
    case PRIM_SLICE:
        EXPECT(rank_of(x) == rank_of(node) && node->size_count == 2 * rank_of(x));
        break;
    case PRIM_UNFOLD: EXPECT(rank_of(x) + 1 == rank_of(node)); break;
    case PRIM_PAD:
        EXPECT(rank_of(x) == rank_of(node) && node->size_count == rank_of(x) &&
               !rank_of(node->inputs[1]));
        break;
    case PRIM_CONCAT: {
        Size total = fixed(0);
        for (int k = 0; k < node->input_count; k++) {
            EXPECT(node->inputs[k]->type == node->type &&
                   equal_except(node->inputs[k]->shape, node->shape, axis));
            total = size_add(total, dim_of(node->inputs[k], node->as.axis));
        }
        EXPECT(size_equal(total, dim_of(node, node->as.axis)));
        break;
    }
    case PRIM_MAP: verify_map(verifier, node); break;
    case PRIM_REDUCE:
        EXPECT(node->as.axes && equal_except(x->shape, node->shape, node->as.axes));
        break;
    case PRIM_SCAN: EXPECT(shape_equal(x->shape, node->shape)); break;
    case PRIM_GATHER:
        EXPECT(shape_equal(node->inputs[1]->shape, node->shape) &&
               equal_except(x->shape, node->shape, axis));
        break;
    case PRIM_SCATTER:
        EXPECT(shape_equal(x->shape, node->shape) &&
               shape_equal(node->inputs[1]->shape, node->inputs[2]->shape));
        break;
    case PRIM_BIND: EXPECT(x->type == TYPE_I64 && !rank_of(x) && node->symbol_count == 1); break;
    case PRIM_CHECK:
    case PRIM_IF: EXPECT(x->type == TYPE_BOOL && !rank_of(x)); break;
    case PRIM_LOOP: EXPECT(node->graphs[0]->parameters.count == (size_t)node->input_count); break;
    case PRIM_RESULT:
        EXPECT(node->as.axis < x->output_count &&
               shape_equal(x->outputs[node->as.axis].shape, node->shape));
        break;
    default: break;
    }
}

static void set_scope(Verifier *verifier, Value node, bool visible) {
    verifier->defined[node->id] = visible;
    for (int i = 0; i < node->symbol_count; i++)
        verifier->in_scope[size_as_atom(node->symbols[i])->id] = visible;
}

static void verify_graph(Verifier *verifier, const Graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const Value node = graph->nodes.items[i];
        verifier->node = node;
        EXPECT(node->graph == graph && !verifier->defined[node->id]);
        for (int k = 0; k < node->input_count; k++)
            EXPECT(verifier->defined[node->inputs[k]->id]);
        set_scope(verifier, node, true);
        node_visit_atoms(node, verify_atom, verifier);
        if (node->input_count)
            verify_operands(verifier, node);
        for (int g = 0; g < 2 && node->graphs[g]; g++) {
            verify_graph(verifier, node->graphs[g]);
            verifier->node = node;
            verify_results(verifier, node, node->graphs[g]);
        }
    }
    for (size_t k = 0; k < graph->results.count; k++) {
        verifier->node = graph->results.items[k];
        EXPECT(verifier->defined[verifier->node->id] && verifier->node->type);
    }
    for (size_t i = 0; i < graph->nodes.count; i++)
        set_scope(verifier, graph->nodes.items[i], false);
}

void verify_module(const Module *module, const char *stage) {
    Arena *scratch = arena_child(module->arena);
    const int atoms = size_atom_count(module->sizes);
    Verifier verifier = {arena_errors(scratch),
                         stage,
                         NULL,
                         NEW_ARRAY(scratch, bool, module->node_count),
                         NEW_ARRAY(scratch, bool, atoms),
                         NEW_ARRAY(scratch, int, atoms)};
    verify_graph(&verifier, module->graph);
    arena_free(scratch);
}
