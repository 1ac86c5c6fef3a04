// ModelProto and the messages within it, down to types and attributes.
#include "formats/onnx/reader.h"

#include "formats/tflite/tflite.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static ReadItem read_graph;

// "ai.onnx" is another name for the default domain.
static const char *read_domain(Reader *reader, Bytes message, uint32_t number) {
    const char *domain = read_name(reader, message, number);
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

static void read_dim(Reader *reader, Bytes message, void *item) {
    enum { VALUE = 1, PARAM = 2 };
    OnnxDim *dim = item;
    *dim = (OnnxDim){.size = -1, .name = ""};
    const uint32_t member = wire_oneof(reader->arena, &message, 1U << VALUE | 1U << PARAM);
    if (member == PARAM) {
        dim->name = read_name(reader, message, PARAM);
    } else if (member == VALUE) {
        const int64_t size = wire_integer(reader->arena, message, VALUE);
        dim->size = max_int(size, -1);
        dim->negative = size < 0;
    }
}

static void read_tensor_type(Reader *reader, Bytes message, OnnxType *type) {
    enum { ELEM_TYPE = 1, SHAPE = 2, SHAPE_DIM = 1 };
    type->element = read_element_type(reader, message, ELEM_TYPE);
    if (!wire_count(reader->arena, message, SHAPE))
        return;
    const Bytes shape = wire_message(reader->arena, message, SHAPE);
    size_t rank = wire_count(reader->arena, shape, SHAPE_DIM);
    if (rank > MAX_RANK)
        UNSUPPORTED(reader, "rank %zu is past the limit of %d", rank, MAX_RANK);
    type->dims = read_list(reader, shape, SHAPE_DIM, read_dim, sizeof(OnnxDim), &rank);
    type->rank = (int)rank;
}

static void read_type(Reader *reader, Bytes message, void *item) {
    enum { TENSOR = 1, SEQUENCE = 4, MAP = 5, OPAQUE = 7, SPARSE = 8, OPTIONAL = 9 };
    enum { ELEM_TYPE = 1, KEY_TYPE = 1, VALUE_TYPE = 2 };
    static const OnnxKind kinds[] = {
        [TENSOR] = ONNX_KIND_TENSOR, [SEQUENCE] = ONNX_KIND_SEQUENCE,
        [MAP] = ONNX_KIND_MAP,       [SPARSE] = ONNX_KIND_SPARSE_TENSOR,
        [OPAQUE] = ONNX_KIND_OPAQUE, [OPTIONAL] = ONNX_KIND_OPTIONAL,
    };
    static const OnnxDim no_dims[] = {{.size = -1, .name = ""}};
    Arena *arena = reader->arena;
    const uint32_t member = wire_oneof(arena, &message,
                                       1U << TENSOR | 1U << SEQUENCE | 1U << MAP | 1U << OPAQUE |
                                           1U << SPARSE | 1U << OPTIONAL);
    const Bytes body = wire_message(arena, message, member);
    OnnxType *type = item;
    *type = (OnnxType){.kind = kinds[member], .rank = -1, .dims = no_dims};
    if (member == TENSOR || member == SPARSE) {
        read_tensor_type(reader, body, type);
    } else if (member && member != OPAQUE) {
        if (member == MAP)
            type->element = read_element_type(reader, body, KEY_TYPE);
        OnnxType *inner = NEW(arena, OnnxType);
        reader_descend(reader);
        read_type(reader, wire_message(arena, body, member == MAP ? VALUE_TYPE : ELEM_TYPE), inner);
        reader->depth--;
        type->inner = inner;
    }
}

static void read_value_info(Reader *reader, Bytes message, void *item) {
    enum { NAME = 1, TYPE = 2, DOC = 3 };
    OnnxValueInfo *info = item;
    const Subject outer = reader->subject;
    info->message = message;
    info->name = read_name(reader, message, NAME);
    reader->subject = (Subject){"value", info->name};
    info->doc = read_text(reader, message, DOC);
    read_type(reader, wire_message(reader->arena, message, TYPE), &info->type);
    reader->subject = outer;
}

// Where each kind of attribute keeps its value, and how to read it if it is a message.
static const struct {
    uint32_t number;
    bool single;
    ReadItem *read;
    size_t item_bytes;
} attribute_fields[] = {
    [ONNX_ATTRIBUTE_FLOAT] = {2, true, NULL, 0},
    [ONNX_ATTRIBUTE_INT] = {3, true, NULL, 0},
    [ONNX_ATTRIBUTE_STRING] = {4, true, NULL, 0},
    [ONNX_ATTRIBUTE_TENSOR] = {5, true, read_tensor, sizeof(OnnxTensor)},
    [ONNX_ATTRIBUTE_GRAPH] = {6, true, read_graph, sizeof(OnnxGraph)},
    [ONNX_ATTRIBUTE_FLOATS] = {7, false, NULL, 0},
    [ONNX_ATTRIBUTE_INTS] = {8, false, NULL, 0},
    [ONNX_ATTRIBUTE_STRINGS] = {9, false, NULL, 0},
    [ONNX_ATTRIBUTE_TENSORS] = {10, false, read_tensor, sizeof(OnnxTensor)},
    [ONNX_ATTRIBUTE_GRAPHS] = {11, false, read_graph, sizeof(OnnxGraph)},
    [ONNX_ATTRIBUTE_SPARSE_TENSOR] = {22, true, read_sparse_tensor, sizeof(OnnxTensor)},
    [ONNX_ATTRIBUTE_SPARSE_TENSORS] = {23, false, read_sparse_tensor, sizeof(OnnxTensor)},
    [ONNX_ATTRIBUTE_TYPE] = {14, true, read_type, sizeof(OnnxType)},
    [ONNX_ATTRIBUTE_TYPES] = {15, false, read_type, sizeof(OnnxType)},
};

// Old files state no kind, and some writers leave out a value that is zero or empty. A value in
// another kind's field must not be taken for such a zero.
static OnnxAttributeKind attribute_kind(Reader *reader, Bytes message, const char *name) {
    enum { TYPE = 20 };
    const int64_t stated = wire_integer(reader->arena, message, TYPE);
    if (stated < 0 || stated >= (int64_t)COUNT_OF(attribute_fields))
        UNSUPPORTED(reader, "attribute '%s' has the unknown type %" PRId64,
                    printable(reader->arena, name), stated);
    OnnxAttributeKind kind = (OnnxAttributeKind)stated;
    if (kind && wire_count(reader->arena, message, attribute_fields[kind].number))
        return kind;
    for (WireField field; wire_next(reader->arena, &message, &field);) {
        for (size_t found = 1; found < COUNT_OF(attribute_fields); found++) {
            if (attribute_fields[found].number != field.number || found == kind ||
                (stated && !field.value))
                continue;
            if (kind)
                REFUSE(reader, "attribute '%s' should be %s, but holds %s",
                       printable(reader->arena, name), onnx_attribute_kind_name(kind),
                       onnx_attribute_kind_name((OnnxAttributeKind)found));
            kind = (OnnxAttributeKind)found;
        }
    }
    return kind;
}

static const void *read_message_values(Reader *reader, Bytes message, OnnxAttribute *attribute) {
    const uint32_t number = attribute_fields[attribute->kind].number;
    ReadItem *read = attribute_fields[attribute->kind].read;
    const size_t item_bytes = attribute_fields[attribute->kind].item_bytes;
    if (!attribute_fields[attribute->kind].single)
        return read_list(reader, message, number, read, item_bytes, &attribute->count);
    if (!wire_count(reader->arena, message, number))
        REFUSE(reader, "attribute '%s' has no value", printable(reader->arena, attribute->name));
    void *value = arena_alloc(reader->arena, 1, item_bytes);
    read(reader, wire_message(reader->arena, message, number), value);
    return value;
}

static const void *read_values(Reader *reader, Bytes message, OnnxAttribute *attribute) {
    Arena *arena = reader->arena;
    const uint32_t number = attribute_fields[attribute->kind].number;
    attribute->count = attribute_fields[attribute->kind].single;
    switch (attribute->kind) {
    case ONNX_ATTRIBUTE_UNDEFINED: return arena_alloc(arena, 0, 1);
    case ONNX_ATTRIBUTE_FLOAT:
        return arena_copy(arena, &(uint64_t){wire_scalar(arena, message, number, WIRE_FIXED32)},
                          sizeof(float));
    case ONNX_ATTRIBUTE_INT:
        return arena_copy(arena, &(int64_t){wire_integer(arena, message, number)}, sizeof(int64_t));
    case ONNX_ATTRIBUTE_STRING: {
        String *string = NEW(arena, String);
        *string =
            (String){read_text(reader, message, number), wire_bytes(arena, message, number).length};
        return string;
    }
    case ONNX_ATTRIBUTE_FLOATS: {
        const Bytes floats = wire_numbers(arena, message, number, WIRE_FIXED32, sizeof(float));
        attribute->count = floats.length / sizeof(float);
        const bool aligned = (uintptr_t)floats.data % _Alignof(float) == 0;
        return aligned ? floats.data : arena_copy(arena, floats.data, floats.length);
    }
    case ONNX_ATTRIBUTE_INTS: {
        const Bytes ints = wire_numbers(arena, message, number, WIRE_VARINT, sizeof(int64_t));
        attribute->count = ints.length / sizeof(int64_t);
        return ints.data;
    }
    case ONNX_ATTRIBUTE_STRINGS: return read_strings(reader, message, number, &attribute->count);
    default: return read_message_values(reader, message, attribute);
    }
}

static void read_attribute(Reader *reader, Bytes message, void *item) {
    enum { REF_ATTR_NAME = 21 };
    OnnxAttribute *attribute = item;
    attribute->name = read_name(reader, message, ATTRIBUTE_NAME);
    attribute->kind = attribute_kind(reader, message, attribute->name);
    const char *reference = read_name(reader, message, REF_ATTR_NAME);
    if (*reference && !reader->in_function)
        REFUSE(reader, "attribute '%s' refers to '%s', but is not in a function's body",
               printable(reader->arena, attribute->name), printable(reader->arena, reference));
    attribute->reference = *reference ? reference : NULL;
    // This sets every member of the union, since all are pointers.
    attribute->floats =
        *reference ? arena_alloc(reader->arena, 0, 1) : read_values(reader, message, attribute);
}

static const OnnxAttribute *read_attributes(Reader *reader, Bytes message, uint32_t number,
                                            size_t *count) {
    const OnnxAttribute *attributes =
        read_list(reader, message, number, read_attribute, sizeof *attributes, count);
    const char **names = NEW_ARRAY(reader->arena, const char *, *count);
    for (size_t i = 0; i < *count; i++)
        names[i] = attributes[i].name;
    sort_strings(&(Strings){names, *count, *count});
    for (size_t i = 1; i < *count; i++)
        if (strcmp(names[i - 1], names[i]) == 0)
            REFUSE(reader, "attribute '%s' is given twice", printable(reader->arena, names[i]));
    return attributes;
}

static void read_node(Reader *reader, Bytes message, void *item) {
    enum { NAME = 3, OVERLOAD = 8 };
    OnnxNode *node = item;
    const Subject outer = reader->subject;
    node->message = message;
    node->name = read_name(reader, message, NAME);
    node->op_type = read_name(reader, message, NODE_OP_TYPE);
    node->outputs = read_names(reader, message, NODE_OUTPUT, &node->output_count);
    reader->subject = (Subject){"node", onnx_node_label(node)};
    if (!*node->op_type)
        REFUSE(reader, "it names no operator; export the model again");
    node->inputs = read_names(reader, message, NODE_INPUT, &node->input_count);
    node->domain = read_domain(reader, message, NODE_DOMAIN);
    node->overload = read_name(reader, message, OVERLOAD);
    node->attributes = read_attributes(reader, message, NODE_ATTRIBUTE, &node->attribute_count);
    reader->subject = outer;
}

static void read_nodes(Reader *reader, Bytes message, uint32_t number, OnnxGraph *graph) {
    if (wire_count(reader->arena, message, number) > MAX_NODES)
        UNSUPPORTED(reader, "a graph is past the limit of %d nodes", MAX_NODES);
    reader_descend(reader);
    graph->nodes =
        read_list(reader, message, number, read_node, sizeof(OnnxNode), &graph->node_count);
    reader->depth--;
}

static const OnnxValueInfo *read_value_infos(Reader *reader, Bytes message, uint32_t number,
                                             size_t *count) {
    return read_list(reader, message, number, read_value_info, sizeof(OnnxValueInfo), count);
}

static void read_graph(Reader *reader, Bytes message, void *item) {
    enum { NAME = 2, DOC = 10, VALUE_INFO = 13 };
    OnnxGraph *graph = item;
    graph->name = read_text(reader, message, NAME);
    graph->doc = read_text(reader, message, DOC);
    graph->inputs = read_value_infos(reader, message, GRAPH_INPUT, &graph->input_count);
    graph->outputs = read_value_infos(reader, message, GRAPH_OUTPUT, &graph->output_count);
    graph->value_infos = read_value_infos(reader, message, VALUE_INFO, &graph->value_info_count);
    const size_t dense = wire_count(reader->arena, message, GRAPH_INITIALIZER);
    graph->initializer_count = dense + wire_count(reader->arena, message, GRAPH_SPARSE);
    OnnxTensor *tensors = NEW_ARRAY(reader->arena, OnnxTensor, graph->initializer_count);
    read_into(reader, message, GRAPH_INITIALIZER, read_tensor, tensors, sizeof *tensors);
    read_into(reader, message, GRAPH_SPARSE, read_sparse_tensor, tensors + dense, sizeof *tensors);
    graph->initializers = tensors;
    read_nodes(reader, message, GRAPH_NODE, graph);
}

// Of several imports of one domain, the specification binds the highest.
static const OnnxOpset *read_opsets(Reader *reader, Bytes message, uint32_t number, size_t *count) {
    Arena *arena = reader->arena, *scratch = arena_child(arena);
    OnnxOpset *opsets = NEW_ARRAY(arena, OnnxOpset, wire_count(arena, message, number));
    Table domains = {.arena = scratch};
    *count = 0;
    for (Bytes entry; wire_next_bytes(arena, &message, number, &entry);) {
        const char *domain = read_domain(reader, entry, OPSET_DOMAIN);
        OnnxOpset *opset = table_get(&domains, domain);
        if (!opset) {
            opset = &opsets[(*count)++];
            opset->domain = domain;
            table_put(&domains, domain, opset);
        }
        opset->version = max_int(opset->version, wire_integer(arena, entry, OPSET_VERSION));
    }
    arena_free(scratch);
    return opsets;
}

static const OnnxValueInfo *read_parameters(Reader *reader, Bytes message, uint32_t number,
                                            size_t *count) {
    const char *const *names = read_names(reader, message, number, count);
    OnnxValueInfo *parameters = NEW_ARRAY(reader->arena, OnnxValueInfo, *count);
    for (size_t i = 0; i < *count; i++) {
        read_value_info(reader, (Bytes){0}, &parameters[i]);
        parameters[i].name = names[i];
    }
    return parameters;
}

static void read_function(Reader *reader, Bytes message, void *item) {
    enum { NAME = 1, INPUT = 4, OUTPUT = 5, ATTRIBUTE = 6, NODE = 7, DOC = 8, OPSET_IMPORT = 9 };
    enum { DOMAIN_NAME = 10, ATTRIBUTE_PROTO = 11, VALUE_INFO = 12, OVERLOAD = 13 };
    OnnxFunction *function = item;
    OnnxGraph *body = &function->body;
    function->name = body->name = read_name(reader, message, NAME);
    const char *label = reader->label;
    reader->label = arena_printf(reader->arena, "%s: function '%s'", label,
                                 printable(reader->arena, function->name));
    function->domain = read_domain(reader, message, DOMAIN_NAME);
    function->overload = read_name(reader, message, OVERLOAD);
    function->opsets = read_opsets(reader, message, OPSET_IMPORT, &function->opset_count);
    function->attribute_names =
        read_names(reader, message, ATTRIBUTE, &function->attribute_name_count);
    function->defaults =
        read_attributes(reader, message, ATTRIBUTE_PROTO, &function->default_count);
    for (size_t i = 0; i < function->default_count; i++)
        for (size_t j = 0; j < onnx_subgraph_count(&function->defaults[i]); j++)
            sort_graph(reader, (OnnxGraph *)&function->defaults[i].graphs[j]);
    body->doc = read_text(reader, message, DOC);
    body->inputs = read_parameters(reader, message, INPUT, &body->input_count);
    body->outputs = read_parameters(reader, message, OUTPUT, &body->output_count);
    body->value_infos = read_value_infos(reader, message, VALUE_INFO, &body->value_info_count);
    body->initializers = NEW_ARRAY(reader->arena, OnnxTensor, 0);
    reader->in_function = true;
    read_nodes(reader, message, NODE, body);
    reader->in_function = false;
    sort_graph(reader, body);
    reader->label = label;
}

static void check_functions_differ(Reader *reader, const OnnxModel *model) {
    Arena *scratch = arena_child(reader->arena);
    Table seen = {.arena = scratch};
    for (size_t i = 0; i < model->function_count; i++) {
        const OnnxFunction *function = &model->functions[i];
        const char *key = arena_printf(scratch, "%zu %zu %s%s%s", strlen(function->domain),
                                       strlen(function->name), function->domain, function->name,
                                       function->overload);
        if (table_get(&seen, key))
            REFUSE(reader, "function '%s' is defined twice", printable(scratch, function->name));
        table_put(&seen, key, function);
    }
    arena_free(scratch);
}

static void read_property(Reader *reader, Bytes message, void *item) {
    *(OnnxProperty *)item = (OnnxProperty){read_text(reader, message, ENTRY_KEY),
                                           read_text(reader, message, ENTRY_VALUE)};
}

static const char *find_property(Arena *arena, Bytes message, uint32_t number, const char *key) {
    for (Bytes entry; wire_next_bytes(arena, &message, number, &entry);) {
        const Bytes value = wire_bytes(arena, entry, ENTRY_VALUE);
        if (bytes_spell(wire_bytes(arena, entry, ENTRY_KEY), key))
            return value.length ? arena_string(arena, (const char *)value.data, value.length) : "";
    }
    return NULL;
}

const char *onnx_node_property(Arena *arena, const OnnxNode *node, const char *key) {
    enum { METADATA = 9 };
    return find_property(arena, node->message, METADATA, key);
}

const char *onnx_value_property(Arena *arena, const OnnxValueInfo *value, const char *key) {
    enum { METADATA = 4 };
    return find_property(arena, value->message, METADATA, key);
}

const char *onnx_graph_property(Arena *arena, const OnnxModel *model, const char *key) {
    enum { METADATA = 16 };
    if (model->is_tflite)
        return NULL;
    return find_property(arena, wire_message(arena, model->bytes, MODEL_GRAPH), METADATA, key);
}

static void read_model(Reader *reader, Bytes message, void *item) {
    enum { IR_VERSION = 1, PRODUCER_NAME = 2, PRODUCER_VERSION = 3, DOMAIN_NAME = 4 };
    enum { MODEL_VERSION = 5, DOC = 6 };
    enum { FIRST_IR_WITH_OPSETS = 3 };
    static const OnnxOpset first_opset = {"", 1};
    OnnxModel *model = item;
    expect_model(reader);
    model->label = reader->label;
    model->bytes = message;
    model->ir_version = wire_integer(reader->arena, message, IR_VERSION);
    model->model_version = wire_integer(reader->arena, message, MODEL_VERSION);
    model->producer_name = read_text(reader, message, PRODUCER_NAME);
    model->producer_version = read_text(reader, message, PRODUCER_VERSION);
    model->domain = read_text(reader, message, DOMAIN_NAME);
    model->doc = read_text(reader, message, DOC);
    model->metadata = read_list(reader, message, MODEL_METADATA, read_property,
                                sizeof(OnnxProperty), &model->metadata_count);
    model->opsets = read_opsets(reader, message, MODEL_OPSET, &model->opset_count);
    if (!model->opset_count) {
        if (model->ir_version < 1 || model->ir_version >= FIRST_IR_WITH_OPSETS)
            REFUSE(reader, "the model imports no opset, so it may be truncated; download or "
                           "export it again");
        model->opsets = &first_opset;
        model->opset_count = 1;
    }
    read_graph(reader, wire_message(reader->arena, message, MODEL_GRAPH), &model->graph);
    sort_graph(reader, &model->graph);
    model->functions = read_list(reader, message, MODEL_FUNCTION, read_function,
                                 sizeof(OnnxFunction), &model->function_count);
    check_functions_differ(reader, model);
    model->external = external_used(reader, &model->external_count);
    model->external_paths = reader->external_paths.items;
    model->external_path_count = reader->external_paths.count;
}

static OnnxModel *read_whole(Reader reader) {
    OnnxModel *model = NEW(reader.arena, OnnxModel);
    reader_run(&reader, is_tflite(reader.bytes) ? read_tflite : read_model, model);
    model->stamps = reader.stamps.items;
    model->stamp_count = reader.stamps.count;
    return model;
}

OnnxModel *onnx_read_file(Arena *arena, const char *path) {
    return read_whole(reader_of_file(arena, path));
}

OnnxModel *onnx_read_bytes(Arena *arena, Bytes bytes, const char *label, const char *folder) {
    return read_whole(reader_of_bytes(arena, bytes, label, folder));
}
