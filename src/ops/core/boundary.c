// The main graph's inputs and outputs: free dimensions, and what the user has bound.
#include "ops/core/lowering.h"

#include "ops/core/items.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

// What is known of the dimensions that share a name.
typedef struct {
    int64_t size;    // -1 while it is free.
    int64_t highest; // From --dim NAME=..N.
    bool from_dim;   // --dim gave the size.
    bool disputed;   // Bound inputs give it different sizes.
    Size symbol;
} NamedDim;

typedef struct {
    Lowering *lowering;
    Arena *arena;
    Errors *errors;
    Table written; // The names that the file gives to dimensions.
    Table inputs, types, dims, shapes, constants;
    Strings input_names, dim_names;
} Boundary;

bool is_placeholder_name(const char *name) {
    static const char *const placeholders[] = {"",     "?",       "*",   "_",       "-1",
                                               "none", "unknown", "unk", "dynamic", "null"};
    for (size_t i = 0; i < COUNT_OF(placeholders); i++)
        if (strcasecmp(name, placeholders[i]) == 0)
            return true;
    return false;
}

static Table written_dim_names(Arena *arena, const OnnxGraph *graph) {
    Table names = {.arena = arena};
    for (size_t i = 0; i < graph->input_count; i++)
        for (int axis = 0; axis < graph->inputs[i].type.rank; axis++)
            table_put(&names, graph->inputs[i].type.dims[axis].name, graph);
    return names;
}

static const char *dim_name(const Table *written, const OnnxValueInfo *info, int axis) {
    const OnnxDim *dim = &info->type.dims[axis];
    if (dim->size >= 0)
        return NULL;
    if (!is_placeholder_name(dim->name))
        return dim->name;
    const char *name = arena_printf(written->arena, "%s_%d", info->name, axis);
    while (table_get(written, name))
        name = arena_printf(written->arena, "%s_", name);
    return name;
}

const char *input_dim_name(Arena *arena, const OnnxModel *model, size_t input, int axis) {
    const Table written = written_dim_names(arena, &model->graph);
    return dim_name(&written, &model->graph.inputs[input], axis);
}

const char *listed_names(Arena *arena, Strings names) {
    Text text = {.arena = arena};
    for (size_t i = 0; i < names.count && i < 20; i++)
        text_printf(&text, "%s'%s'", i ? ", " : "", printable(arena, names.items[i]));
    text_put(&text, names.count > 20 ? " ..." : names.count ? "" : "none");
    return text_string(&text);
}

// An input that may hold a tensor is bound as that tensor is. Its free dimensions are its own,
// since they mean nothing when it is empty.
static const OnnxValueInfo *unwrapped(Arena *arena, const OnnxValueInfo *info) {
    if (info->type.kind != ONNX_KIND_OPTIONAL || !info->type.inner)
        return info;
    OnnxValueInfo inner = {info->name, info->doc, .type = *info->type.inner};
    OnnxDim *dims = NEW_ARRAY(arena, OnnxDim, max_int(inner.type.rank, 0));
    for (int axis = 0; axis < inner.type.rank; axis++)
        dims[axis] = (OnnxDim){.size = inner.type.dims[axis].size, .name = ""};
    inner.type.dims = dims;
    return arena_copy(arena, &inner, sizeof inner);
}

static void list_input(Boundary *boundary, const OnnxValueInfo *info) {
    table_put(&boundary->types, info->name, &info->type);
    info = unwrapped(boundary->arena, info);
    table_put(&boundary->inputs, info->name, info);
    PUSH(boundary->arena, &boundary->input_names, info->name);
    for (int axis = 0; axis < info->type.rank; axis++) {
        const char *name = dim_name(&boundary->written, info, axis);
        if (name && !table_get(&boundary->dims, name)) {
            const NamedDim dim = {.size = -1, .highest = MAX_FREE_DIM};
            table_put(&boundary->dims, name, arena_copy(boundary->arena, &dim, sizeof dim));
            PUSH(boundary->arena, &boundary->dim_names, name);
        }
    }
}

static void bind_dim(Boundary *boundary, const DimBinding *binding) {
    const char *name = printable(boundary->arena, binding->name);
    NamedDim *dim = table_get(&boundary->dims, binding->name);
    if (!dim)
        fail(boundary->errors, ERROR_USAGE,
             "--dim names '%s', but the model's free dimensions are: %s", name,
             listed_names(boundary->arena, boundary->dim_names));
    if (binding->size < 0 || binding->size > MAX_FREE_DIM)
        fail(boundary->errors, ERROR_USAGE, "--dim %s must be from 0 to %" PRId64 ", not %" PRId64,
             name, MAX_FREE_DIM, binding->size);
    const bool differs = !binding->is_bound && dim->from_dim && dim->size != binding->size;
    if (binding->is_bound) {
        dim->highest = min_int(dim->highest, binding->size);
    } else {
        dim->size = binding->size;
        dim->from_dim = true;
    }
    if (differs || dim->size > dim->highest)
        fail(boundary->errors, ERROR_USAGE, "--dim gives '%s' sizes that contradict each other",
             name);
}

// A bound input fixes the dimensions that it shares with the others.
static void bind_input(Boundary *boundary, const InputBinding *binding, bool constant) {
    Arena *arena = boundary->arena;
    const char *flag = constant ? "--const" : "--shape", *name = printable(arena, binding->input);
    const OnnxValueInfo *info = table_get(&boundary->inputs, binding->input);
    if (!info)
        fail(boundary->errors, ERROR_USAGE, "%s names '%s', but the model's inputs are: %s", flag,
             name, listed_names(arena, boundary->input_names));
    const OnnxType *type = &info->type;
    Tensor given = binding->tensor;
    if (type->kind == ONNX_KIND_SEQUENCE && !constant) {
        table_put(&boundary->shapes, binding->input, &binding->tensor);
        return;
    }
    if (!constant)
        given.type = type->element;
    bool fits = type->kind <= ONNX_KIND_SPARSE_TENSOR &&
                (type->rank < 0 || type->rank == given.rank) &&
                (!type->element || type->element == given.type);
    for (int axis = 0; fits && axis < type->rank; axis++)
        fits = type->dims[axis].size < 0 || type->dims[axis].size == given.dims[axis];
    if (!fits)
        fail(boundary->errors, ERROR_INPUT, "the input '%s' is %s, but %s gives %s", name,
             onnx_type_describe(arena, type), flag, tensor_describe(arena, &given));
    const Tensor *earlier = table_get(&boundary->shapes, binding->input);
    if (earlier && !same_dims(earlier, &given))
        fail(boundary->errors, ERROR_USAGE, "the input '%s' is given two different shapes", name);
    for (int axis = 0; axis < type->rank; axis++) {
        const char *shared = dim_name(&boundary->written, info, axis);
        NamedDim *dim = shared ? table_get(&boundary->dims, shared) : NULL;
        if (!dim)
            continue;
        if (given.dims[axis] > dim->highest || (dim->from_dim && dim->size != given.dims[axis]))
            fail(boundary->errors, ERROR_INPUT,
                 "%s makes '%s' %" PRId64 " in the input '%s', which contradicts --dim", flag,
                 printable(arena, shared), given.dims[axis], name);
        dim->disputed |= dim->size >= 0 && dim->size != given.dims[axis];
        dim->size = given.dims[axis];
    }
    table_put(&boundary->shapes, binding->input, &binding->tensor);
    if (constant)
        table_put(&boundary->constants, binding->input, &binding->tensor);
}

static Size named_dim(Boundary *boundary, const char *name) {
    NamedDim *dim = table_get(&boundary->dims, name);
    if (dim->disputed)
        fail(boundary->errors, ERROR_INPUT,
             "other inputs give '%s' different sizes, so this one needs a --shape too",
             printable(boundary->arena, name));
    if (dim->size >= 0)
        return fixed(dim->size);
    if (size_is_fixed(dim->symbol))
        dim->symbol = build_free_dim(boundary->lowering->b, name, dim->highest);
    return dim->symbol;
}

static Size declared_dim(Boundary *boundary, const OnnxValueInfo *info, int axis) {
    const char *name = dim_name(&boundary->written, info, axis);
    if (!name)
        return fixed(info->type.dims[axis].size);
    const Tie *tie = table_get(&boundary->lowering->ties, name);
    if (tie && !tie->dim)
        return fixed(tie->size);
    return named_dim(boundary, tie && table_get(&boundary->dims, tie->dim) ? tie->dim : name);
}

typedef struct {
    Boundary *boundary;
    const OnnxValueInfo *info;
    Item item;
} Declaration;

static Size own_dim(void *data, const char *suffix) {
    const Declaration *declaration = data;
    Boundary *boundary = declaration->boundary;
    const char *name = arena_printf(boundary->arena, "%s_%s", declaration->info->name, suffix);
    while (table_get(&boundary->dims, name) || table_get(&boundary->written, name))
        name = arena_printf(boundary->arena, "%s_", name);
    table_put(&boundary->written, name, name);
    return build_free_dim(boundary->lowering->b, name, MAX_FREE_DIM);
}

static void declare_input(void *data) {
    Declaration *declaration = data;
    Boundary *boundary = declaration->boundary;
    const OnnxValueInfo *info = declaration->info;
    Builder *b = boundary->lowering->b;
    const OnnxType *type = table_get(&boundary->types, info->name);
    const Tensor *constant = table_get(&boundary->constants, info->name);
    const Tensor *given = table_get(&boundary->shapes, info->name);
    if (constant) {
        declaration->item = constant_item(b, *constant, info->name);
        if (type->kind == ONNX_KIND_OPTIONAL)
            declaration->item = optional_item(&(Op){.b = b, .arena = b->arena},
                                              build_integer(b, TYPE_BOOL, 1), declaration->item);
        return;
    }
    const bool is_sequence = info->type.kind == ONNX_KIND_SEQUENCE && info->type.inner;
    Size dims[MAX_RANK];
    const int rank = given ? given->rank : is_sequence ? info->type.inner->rank : info->type.rank;
    for (int axis = 0; axis < rank && !is_sequence; axis++)
        dims[axis] = !given ? declared_dim(boundary, info, axis)
                     : given->dims[axis] < 0
                         ? own_dim(declaration, arena_printf(b->arena, "%d", axis))
                         : fixed(given->dims[axis]);
    if (is_sequence && rank < 0)
        PUSH(b->arena, &boundary->lowering->unranked, info->name);
    const InputRequest request = {info->name, {rank, dims}, own_dim, declaration};
    declaration->item = declare_input_parts(boundary->lowering, type, &request);
}

static void ask_for_ranks(Boundary *boundary) {
    Strings *unknown = &boundary->lowering->needs->shapes;
    for (size_t i = 0; i < boundary->input_names.count; i++) {
        const OnnxValueInfo *info = table_get(&boundary->inputs, boundary->input_names.items[i]);
        if (info->type.kind <= ONNX_KIND_SPARSE_TENSOR && info->type.element &&
            info->type.rank < 0 && !table_get(&boundary->shapes, info->name))
            PUSH(boundary->arena, unknown, info->name);
    }
    boundary->lowering->asked = unknown->count > 0;
    if (unknown->count)
        fail(
            boundary->errors, ERROR_UNSUPPORTED,
            "the file gives no rank for the input%s %s; give a shape, as in --shape %s=1x3x224x224",
            unknown->count == 1 ? "" : "s", listed_names(boundary->arena, *unknown),
            printable(boundary->arena, unknown->items[0]));
}

void declare_inputs(Lowering *lowering, Scope *scope, const Bindings *bindings) {
    Arena *arena = lowering->b->arena;
    const OnnxModel *model = lowering->catalog.model;
    const Table empty = {.arena = arena};
    Boundary boundary = {.lowering = lowering,
                         .arena = arena,
                         .errors = lowering->b->errors,
                         .written = written_dim_names(arena, &model->graph),
                         .inputs = empty,
                         .types = empty,
                         .dims = empty,
                         .shapes = empty,
                         .constants = empty};
    for (size_t i = 0; i < model->graph.input_count; i++)
        if (!table_get(&scope->items, model->graph.inputs[i].name))
            list_input(&boundary, &model->graph.inputs[i]);
    for (size_t i = 0; i < bindings->dims.count; i++)
        bind_dim(&boundary, &bindings->dims.items[i]);
    for (size_t i = 0; i < bindings->shapes.count; i++)
        bind_input(&boundary, &bindings->shapes.items[i], false);
    for (size_t i = 0; i < bindings->constants.count; i++)
        bind_input(&boundary, &bindings->constants.items[i], true);
    ask_for_ranks(&boundary);
    for (size_t i = 0; i < boundary.input_names.count; i++) {
        const char *name = boundary.input_names.items[i];
        Declaration declaration = {.boundary = &boundary,
                                   .info = table_get(&boundary.inputs, name)};
        if (!attempt(boundary.errors, declare_input, &declaration))
            fail(boundary.errors, boundary.errors->kind, "input '%s': %s", printable(arena, name),
                 boundary.errors->message);
        scope_define(scope, name, declaration.item);
    }
}
