// Questions about a model that has been read.
#include "formats/onnx/model.h"

#include "base/text.h"

#include <inttypes.h>
#include <string.h>

static void add_counted(Hasher *hasher, Bytes bytes) {
    const uint64_t length = bytes.length;
    hasher_add(hasher, &length, sizeof length);
    hasher_add(hasher, bytes.data, bytes.length);
}

size_t onnx_total_bytes(const OnnxModel *model) {
    size_t bytes = model->bytes.length;
    for (size_t i = 0; i < model->external_count; i++)
        bytes += model->external[i].length;
    return bytes;
}

void onnx_digest(const OnnxModel *model, Hasher *hasher) {
    add_counted(hasher, model->bytes);
    for (size_t i = 0; i < model->external_count; i++)
        add_counted(hasher, model->external[i]);
}

const OnnxModel *onnx_first_run(Arena *arena, const OnnxModel *model) {
    if (!model->state_count)
        return model;
    OnnxModel *first = arena_copy(arena, model, sizeof *model);
    OnnxGraph *graph = &first->graph;
    OnnxTensor *tensors =
        NEW_ARRAY(arena, OnnxTensor, graph->initializer_count + model->state_count);
    memcpy(tensors, graph->initializers, graph->initializer_count * sizeof *tensors);
    graph->initializers = tensors;
    graph->input_count -= model->state_count;
    graph->output_count -= model->state_count;
    for (size_t i = 0; i < model->state_count; i++) {
        const OnnxValueInfo *port = &graph->inputs[graph->input_count + i];
        int64_t dims[MAX_RANK] = {0};
        for (int axis = 0; axis < port->type.rank; axis++)
            dims[axis] = port->type.dims[axis].size;
        tensors[graph->initializer_count++] = (OnnxTensor){
            port->name, .tensor = tensor_new(arena, port->type.element, port->type.rank, dims)};
    }
    first->state_count = 0;
    return first;
}

const char *onnx_node_label(const OnnxNode *node) {
    if (*node->name)
        return node->name;
    for (size_t i = 0; i < node->output_count; i++)
        if (*node->outputs[i])
            return node->outputs[i];
    return node->op_type;
}

const OnnxAttribute *onnx_find_attribute(const OnnxNode *node, const char *name) {
    for (size_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, name) == 0)
            return &node->attributes[i];
    return NULL;
}

Table onnx_initializers(Arena *arena, const OnnxGraph *graph) {
    Table table = {.arena = arena};
    for (size_t i = 0; i < graph->initializer_count; i++)
        table_put(&table, graph->initializers[i].name, &graph->initializers[i]);
    return table;
}

void onnx_note_reads(Table *read, const OnnxNode *node) {
    for (size_t i = 0; i < node->input_count; i++)
        table_put(read, node->inputs[i], node);
    for (size_t i = 0; i < node->attribute_count; i++) {
        for (size_t k = 0; k < onnx_subgraph_count(&node->attributes[i]); k++) {
            const OnnxGraph *inner = &node->attributes[i].graphs[k];
            for (size_t c = 0; c < inner->capture_count; c++)
                table_put(read, inner->captures[c], node);
        }
    }
}

size_t onnx_subgraph_count(const OnnxAttribute *attribute) {
    const OnnxAttributeKind kind = attribute->kind;
    return kind == ONNX_ATTRIBUTE_GRAPH || kind == ONNX_ATTRIBUTE_GRAPHS ? attribute->count : 0;
}

int64_t onnx_opset_version(const OnnxOpset *opsets, size_t count, const char *domain) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(opsets[i].domain, domain) == 0)
            return opsets[i].version;
    return 0;
}

const char *onnx_attribute_kind_name(OnnxAttributeKind kind) {
    switch (kind) {
    case ONNX_ATTRIBUTE_UNDEFINED: break;
    case ONNX_ATTRIBUTE_FLOAT: return "a float";
    case ONNX_ATTRIBUTE_INT: return "an integer";
    case ONNX_ATTRIBUTE_STRING: return "a string";
    case ONNX_ATTRIBUTE_TENSOR: return "a tensor";
    case ONNX_ATTRIBUTE_GRAPH: return "a graph";
    case ONNX_ATTRIBUTE_SPARSE_TENSOR: return "a sparse tensor";
    case ONNX_ATTRIBUTE_TYPE: return "a type";
    case ONNX_ATTRIBUTE_FLOATS: return "a list of floats";
    case ONNX_ATTRIBUTE_INTS: return "a list of integers";
    case ONNX_ATTRIBUTE_STRINGS: return "a list of strings";
    case ONNX_ATTRIBUTE_TENSORS: return "a list of tensors";
    case ONNX_ATTRIBUTE_GRAPHS: return "a list of graphs";
    case ONNX_ATTRIBUTE_SPARSE_TENSORS: return "a list of sparse tensors";
    case ONNX_ATTRIBUTE_TYPES: return "a list of types";
    }
    return "an empty list";
}

static const char *describe_tensor_type(Arena *arena, const OnnxType *type) {
    Text text = {.arena = arena};
    text_printf(&text, "%s[%s", type_name(type->element), type->rank < 0 ? "..." : "");
    for (int i = 0; i < type->rank; i++) {
        const OnnxDim *dim = &type->dims[i];
        text_put(&text, i ? ", " : "");
        if (dim->size >= 0)
            text_printf(&text, "%" PRId64, dim->size);
        else
            text_put(&text, *dim->name ? printable(arena, dim->name) : "?");
    }
    text_put(&text, "]");
    return text_string(&text);
}

const char *onnx_type_describe(Arena *arena, const OnnxType *type) {
    const char *inner = type->inner ? onnx_type_describe(arena, type->inner) : "";
    switch (type->kind) {
    case ONNX_KIND_UNKNOWN: break;
    case ONNX_KIND_TENSOR: return describe_tensor_type(arena, type);
    case ONNX_KIND_SPARSE_TENSOR:
        return arena_printf(arena, "sparse(%s)", describe_tensor_type(arena, type));
    case ONNX_KIND_SEQUENCE: return arena_printf(arena, "sequence(%s)", inner);
    case ONNX_KIND_MAP: return arena_printf(arena, "map(%s, %s)", type_name(type->element), inner);
    case ONNX_KIND_OPTIONAL: return arena_printf(arena, "optional(%s)", inner);
    case ONNX_KIND_OPAQUE: return "opaque";
    }
    return "unknown";
}
