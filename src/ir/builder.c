// Adding nodes to a graph: limits, merging of equal nodes, leaves and requirements.
#include "ir/builder.h"

#include "base/digest.h"
#include "ir/evaluate.h"
#include "ir/form.h"
#include "ir/recipe.h"

#include <string.h>

static Builder *builder_of(Module *module, bool for_gradients) {
    Builder *b = NEW(module->arena, Builder);
    *b = (Builder){.module = module,
                   .arena = module->arena,
                   .errors = arena_errors(module->arena),
                   .graph = module->graph,
                   .existing = {.arena = module->arena},
                   .contents = {.arena = module->arena},
                   .for_gradients = for_gradients};
    return b;
}

Builder *builder_for_copy(const Module *module) {
    Module *copy = arena_copy(module->arena, module, sizeof *module);
    copy->graph = NEW(module->arena, Graph);
    copy->node_count = 0;
    return builder_of(copy, false);
}

Builder *builder_new(Arena *arena) {
    Findings *findings = NEW(arena, Findings);
    findings->recipes.arena = findings->columns.arena = arena;
    return builder_for_copy(
        &(Module){.arena = arena, .sizes = size_table_new(arena), .findings = findings});
}

Builder *builder_resume(Module *module) {
    return builder_of(module, true);
}

static void check_tensor(Builder *b, Type type, Shape shape) {
    if (!type_info(type)->c_name)
        fail(b->errors, ERROR_UNSUPPORTED, "tensors of type %s are not supported here",
             type_name(type));
    int64_t least[MAX_RANK];
    for (int i = 0; i < shape.rank && i < MAX_RANK; i++) {
        if (size_overflowed(shape.dims[i]))
            fail(b->errors, ERROR_UNSUPPORTED, "dimension %d of a tensor overflows", i);
        least[i] = size_is_fixed(shape.dims[i]) ? shape.dims[i].constant : 1;
    }
    checked_count(b->errors, type, shape.rank, least);
    if (size_overflowed(shape_count(shape)))
        fail(b->errors, ERROR_UNSUPPORTED, "the size of a tensor is too intricate to work out");
}

static void check_limits(Builder *b, const Node *node) {
    if (b->module->node_count >= MAX_NODES)
        fail(b->errors, ERROR_UNSUPPORTED, "the model is past the limit of %d primitive operations",
             MAX_NODES);
    if (node->type)
        check_tensor(b, node->type, node->shape);
    for (int i = 0; i < node->output_count; i++)
        check_tensor(b, node->outputs[i].type, node->outputs[i].shape);
    for (int i = 0; i < node->size_count; i++)
        if (size_overflowed(node->sizes[i]))
            fail(b->errors, ERROR_UNSUPPORTED, "a size or offset overflows");
}

static bool can_merge(const Node *node) {
    return node->primitive != PRIM_INPUT && node->primitive != PRIM_PAUSE &&
           !is_map(node, MAP_VARIABLE) && !node->symbol_count && !node->graphs[0];
}

// Small constants are equal by content. Large ones are equal by address, as are a form's details.
static Text identity_of(Arena *arena, const Node *node) {
    Text key = {.arena = arena};
    const int32_t head[] = {node->primitive, node->type, node->shape.rank, node->input_count,
                            node->size_count};
    text_append(&key, (const char *)head, sizeof head);
    text_append(&key, (const char *)&node->as, sizeof node->as);
    text_append(&key, (const char *)node->shape.dims, (size_t)node->shape.rank * sizeof(Size));
    text_append(&key, (const char *)node->inputs, (size_t)node->input_count * sizeof(Value));
    text_append(&key, (const char *)node->sizes, (size_t)node->size_count * sizeof(Size));
    if (node->form)
        text_printf(&key, "%s %d %p", node->form->name, node->tiling.panel, node->tiling.details);
    if (node->callee)
        text_put(&key, node->callee->name);
    for (int i = 0; i < node->output_count; i++) {
        const TensorType output = node->outputs[i];
        text_printf(&key, " %d %d", (int)output.type, output.shape.rank);
        text_append(&key, (const char *)output.shape.dims,
                    (size_t)output.shape.rank * sizeof(Size));
    }
    if (node->primitive == PRIM_CONSTANT) {
        const Tensor tensor = constant_tensor(node);
        if (tensor_count(&tensor) <= MAX_EAGER_ITEMS)
            text_append(&key, node->data, tensor_bytes(&tensor));
        else
            text_append(&key, (const char *)&node->data, sizeof node->data);
    }
    return key;
}

static Value append(Builder *b, Node node) {
    Arena *arena = b->arena;
    const bool same_shape = node.input_count && shape_equal(node.shape, node.inputs[0]->shape);
    node.shape = same_shape ? node.inputs[0]->shape : shape_copy(arena, node.shape);
    node.inputs = arena_copy(arena, node.inputs, (size_t)node.input_count * sizeof(Value));
    node.sizes = arena_copy(arena, node.sizes, (size_t)node.size_count * sizeof(Size));
    node.symbols = arena_copy(arena, node.symbols, (size_t)node.symbol_count * sizeof(Size));
    TensorType *outputs = NEW_ARRAY(arena, TensorType, node.output_count);
    for (int i = 0; i < node.output_count; i++)
        outputs[i] = (TensorType){node.outputs[i].type, shape_copy(arena, node.outputs[i].shape)};
    node.outputs = outputs;
    node.id = b->module->node_count++;
    node.graph = b->graph;
    node.origin = b->origin;
    const Value value = arena_copy(arena, &node, sizeof node);
    PUSH(arena, &b->graph->nodes, value);
    if (node.primitive == PRIM_INPUT)
        PUSH(arena, &b->graph->parameters, value);
    return value;
}

Value add_node(Builder *b, Node node) {
    check_limits(b, &node);
    node.known = node.folded = false;
    // What is computed again after a pause was meant to be, to save memory.
    if (node.primitive == PRIM_PAUSE)
        b->fence = b->module->node_count;
    if (!can_merge(&node))
        return append(b, node);
    Arena *scratch = arena_child(b->arena);
    const Text key = identity_of(scratch, &node);
    Value value = table_find(&b->existing, key.data, key.length);
    if (!value || value->graph->closed || (value->id < b->fence && !value->known)) {
        value = fold_node(b, &node);
        if (!value)
            value = append(b, node);
        table_store(&b->existing, key.data, key.length, value);
    }
    arena_free(scratch);
    return value;
}

Size build_free_dim(Builder *b, const char *name, int64_t highest) {
    const Size dim = size_free(b->module->sizes, name, 0, highest);
    PUSH(b->arena, &b->module->free_dims, dim);
    return dim;
}

Value build_input(Builder *b, const char *name, Type type, Shape shape) {
    PUSH(b->arena, &b->module->input_names, name);
    PUSH(b->arena, &b->module->input_parts, (ValuePart){0});
    return add_node(b, (Node){.primitive = PRIM_INPUT, .type = type, .shape = shape});
}

void build_output(Builder *b, const char *name, Value value) {
    PUSH(b->arena, &b->module->output_names, name);
    PUSH(b->arena, &b->module->output_parts, (ValuePart){0});
    PUSH(b->arena, &b->module->graph->results, value);
}

Value build_constant(Builder *b, Tensor tensor, const char *name) {
    Size dims[MAX_RANK];
    for (int i = 0; i < tensor.rank; i++)
        dims[i] = fixed(tensor.dims[i]);
    return add_node(b, (Node){.primitive = PRIM_CONSTANT,
                              .type = tensor.type,
                              .shape = {tensor.rank, dims},
                              .data = tensor.data,
                              .text = name});
}

Value build_shared_constant(Builder *b, Tensor tensor) {
    const size_t bytes = tensor_bytes(&tensor);
    const uint64_t key[] = {checksum_of(0, tensor.data, bytes), bytes};
    void *kept = table_find(&b->contents, key, sizeof key);
    if (!kept || memcmp(kept, tensor.data, bytes) != 0) {
        kept = arena_copy(b->arena, tensor.data, bytes);
        table_store(&b->contents, key, sizeof key, kept);
    }
    tensor.data = kept;
    Graph *const graph = b->graph;
    b->graph = b->module->graph;
    const Value constant = build_constant(b, tensor, NULL);
    b->graph = graph;
    return constant;
}

Value build_scalar(Builder *b, Type type, Scalar value) {
    Tensor tensor = tensor_new(b->arena, type, 0, NULL);
    if (type_info(type)->c_name)
        tensor_set(&tensor, 0, value);
    return build_constant(b, tensor, NULL);
}

Value build_real(Builder *b, Type type, double value) {
    return build_scalar(b, type, scalar_cast(type, TYPE_F64, (Scalar){.f64 = value}));
}

Value build_integer(Builder *b, Type type, int64_t value) {
    return build_scalar(b, type, scalar_cast(type, TYPE_I64, (Scalar){.i = value}));
}

Value build_sizes(Builder *b, Type type, Shape shape, const Size *items) {
    if (type != TYPE_I64 && type != TYPE_I32 && type != TYPE_BOOL && type != TYPE_F32 &&
        type != TYPE_F64)
        return build_cast(b, build_sizes(b, TYPE_I64, shape, items), type);
    const int count = (int)shape_count(shape).constant;
    return add_node(b, (Node){.primitive = PRIM_SIZES,
                              .type = type,
                              .shape = shape,
                              .sizes = items,
                              .size_count = count});
}

Value build_size(Builder *b, Type type, Size size) {
    if (type == TYPE_BOOL && (size_lowest(size) < 0 || size_highest(size) > 1))
        size = size_sub(fixed(1), size_if_equal(size, fixed(0)));
    return build_sizes(b, type, SCALAR_SHAPE, &size);
}

Value build_iota(Builder *b, Size count) {
    require_at_most(b, fixed(0), count, "a length is negative");
    return build_positions(b, count, 0, 1);
}

Value build_positions(Builder *b, Size count, int axis, int rank) {
    Size dims[MAX_RANK];
    for (int i = 0; i < rank; i++)
        dims[i] = i == axis ? count : fixed(1);
    const Value numbers =
        add_node(b, (Node){.primitive = PRIM_IOTA, .type = TYPE_I64, .shape = {1, &count}});
    return view_reshaped(b, numbers, (Shape){rank, dims});
}

Value build_zeros(Builder *b, Type type, Shape shape) {
    const Value zero =
        view_reshaped(b, build_integer(b, type, 0), shape_reduced(b->arena, shape, ~0U));
    return view_broadcast(b, zero, shape);
}

Value build_seed(Builder *b) {
    return add_node(b, (Node){.primitive = PRIM_SEED, .type = TYPE_U64});
}

bool value_constant(Builder *b, Value value, Tensor *tensor) {
    const int64_t stored = shape_count(without_broadcast(value)->shape).constant;
    if (!value->known ||
        shape_count(value->shape).constant > max_int(stored, MAX_FOLDED_GROWTH_BYTES))
        return false;
    *tensor = evaluate_known(b->arena, value);
    return true;
}

static Size bind_symbol(Builder *b, Value scalar, int64_t lowest, const Size *bound) {
    scalar = build_cast(b, build_reshape(b, scalar, SCALAR_SHAPE), TYPE_I64);
    Size contents[MAX_SYMBOLIC_ITEMS];
    if (value_contents(scalar, contents))
        return contents[0];
    Tensor known;
    if (value_constant(b, scalar, &known))
        return fixed(tensor_integer(&known, 0));
    const Size key[] = {fixed(scalar->id), fixed(lowest), bound ? *bound : fixed(-1)};
    Value node = table_find(&b->existing, key, sizeof key);
    if (!node || node->graph->closed) {
        const Size symbol = size_found(b->module->sizes, lowest, bound);
        node = add_node(b, (Node){.primitive = PRIM_BIND,
                                  .inputs = &scalar,
                                  .input_count = 1,
                                  .symbols = &symbol,
                                  .symbol_count = 1});
        table_store(&b->existing, key, sizeof key, node);
    }
    return node->symbols[0];
}

// Whether the value is its first operand plus a small constant.
static bool adds_little(Value value, int64_t *amount) {
    Scalar given;
    if (value->type != TYPE_I64 || (!is_map(value, MAP_ADD) && !is_map(value, MAP_SUB)) ||
        !is_uniform(value->inputs[1], &given) || given.i < -MAX_SYMBOLIC_ITEMS ||
        given.i > MAX_SYMBOLIC_ITEMS)
        return false;
    *amount = is_map(value, MAP_ADD) ? given.i : -given.i;
    return true;
}

Size value_size(Builder *b, Value value, int64_t index) {
    const Size count = shape_count(value->shape);
    require_at_most(b, fixed(index + 1), count, "a tensor of sizes has too few items");
    // One symbol serves both i and i + 1, so that the gap between them is known.
    int64_t offset = 0;
    for (int64_t more; adds_little(value, &more); offset += more)
        value = value->inputs[0];
    const Value flat = build_reshape(b, value, SHAPE(count));
    const Value item = build_slice_at(b, flat, 0, fixed(index));
    return size_plus(bind_symbol(b, item, -MAX_FOUND_SIZE, NULL), offset);
}

Size value_length(Builder *b, Value value, int64_t index) {
    return size_max(value_size(b, value, index), fixed(0));
}

Size value_count(Builder *b, Value scalar, Size bound) {
    return bind_symbol(b, scalar, 0, &bound);
}

static void add_requirement(Builder *b, Size slack, int status, const char *what) {
    add_node(b, (Node){.primitive = PRIM_REQUIRE,
                       .as.status = status,
                       .sizes = &slack,
                       .size_count = 1,
                       .text = arena_string(b->arena, what, strlen(what))});
}

void require_at_most(Builder *b, Size a, Size most, const char *what) {
    if (size_at_most(a, most))
        return;
    if (size_highest(most) < size_lowest(a) || size_at_most(size_plus(most, 1), a))
        fail(b->errors, ERROR_INPUT, "%s", what);
    const Size slack = size_sub(most, a);
    if (b->graph->parent || !size_assume_not_negative(slack))
        add_requirement(b, slack, STATUS_DIMENSION, what);
}

void require_equal(Builder *b, Size a, Size other, const char *what) {
    require_at_most(b, a, other, what);
    require_at_most(b, other, a, what);
}

void build_check(Builder *b, Value condition, int status, const char *what) {
    ASSERT(b->errors, condition->type == TYPE_BOOL);
    if (size_is(shape_count(condition->shape), 0))
        return;
    const Value all = build_reduce(b, MAP_MIN, condition, (1U << rank_of(condition)) - 1);
    const Value scalar = view_reshaped(b, all, SCALAR_SHAPE);
    Size holds[MAX_SYMBOLIC_ITEMS];
    if (!value_contents(scalar, holds))
        add_node(b, (Node){.primitive = PRIM_CHECK,
                           .as.status = status,
                           .inputs = &scalar,
                           .input_count = 1,
                           .text = arena_string(b->arena, what, strlen(what))});
    else if (size_is(holds[0], 0))
        fail(b->errors, ERROR_INPUT, "%s", what);
    else if (!size_is(holds[0], 1))
        add_requirement(b, size_plus(holds[0], -1), status, what);
}

void build_pause(Builder *b) {
    Module *module = b->module;
    module->pauses = true;
    module->forward_dims = (int)module->free_dims.count;
    module->forward_inputs = (int)module->graph->parameters.count;
    module->forward_outputs = (int)module->graph->results.count;
    add_node(b, (Node){.primitive = PRIM_PAUSE,
                       .inputs = module->graph->results.items,
                       .input_count = module->forward_outputs});
}

Value build_like(Builder *b, Value node, const Value *inputs) {
    switch (node->primitive) {
    case PRIM_MAP: return build_map(b, node->as.op, node->type, inputs);
    case PRIM_RESHAPE: return view_reshaped(b, inputs[0], node->shape);
    case PRIM_BROADCAST: return view_broadcast(b, inputs[0], node->shape);
    case PRIM_SLICE: return build_slice(b, inputs[0], node->steppings, node->shape);
    case PRIM_PERMUTE: {
        int order[MAX_RANK];
        for (int i = 0; i < MAX_RANK; i++)
            order[i] = node->as.order[i];
        return build_permute(b, inputs[0], order);
    }
    default: {
        Node copy = *node;
        copy.inputs = inputs;
        return add_node(b, copy);
    }
    }
}
