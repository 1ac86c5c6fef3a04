// Describes a model's values, and converts between them and the plain tensors of
// runtime/host/host.h.
#include "session/values.h"

#include "base/table.h"
#include "base/text.h"
#include "formats/tensor_file.h"
#include "ir/state.h"
#include "session/signature.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(tempra_string) == sizeof(String), "callers' strings are used in place");

typedef struct {
    Arena *arena;
    const char *name, *form;
    const HostTensor *next, *end;
    bool is_input;
} Reading;

static const HostTensor *next_tensor(Reading *reading) {
    if (reading->next == reading->end)
        fail(arena_errors(reading->arena), ERROR_INPUT, "the built model's description is damaged");
    return reading->next++;
}

static void set_axes(Arena *arena, tempra_value_info *info, int32_t rank, const HostAxis *axes) {
    int64_t *dims = NEW_ARRAY(arena, int64_t, max_int(rank, 0));
    const char **names = NEW_ARRAY(arena, const char *, max_int(rank, 0));
    for (int32_t axis = 0; axis < rank; axis++) {
        dims[axis] = axes ? axes[axis].size : -1;
        names[axis] = axes ? axes[axis].text : "?";
    }
    info->rank = rank;
    info->dims = dims;
    info->dim_names = names;
}

static const tempra_tensor *labels_of(Arena *arena, const HostTensor *tensor) {
    if (!tensor->label_type)
        return NULL;
    Tensor *labels = NEW(arena, Tensor);
    *labels = tensor_new(arena, (Type)tensor->label_type, 1, (int64_t[]){tensor->label_count});
    for (int32_t i = 0; i < tensor->label_count; i++) {
        if (labels->type == TYPE_STRING)
            ((String *)labels->data)[i] = (String){tensor->labels[i], strlen(tensor->labels[i])};
        else
            tensor_set_integer(labels, i, strtoll(tensor->labels[i], NULL, 10));
    }
    const tempra_tensor view = tensor_view(labels, tensor->name);
    return arena_copy(arena, &view, sizeof view);
}

static tempra_value_info *read_info(Reading *reading) {
    Arena *arena = reading->arena;
    tempra_value_info *info = NEW(arena, tempra_value_info);
    const int form = *reading->form ? *reading->form++ : HOST_FORM_TENSOR;
    *info = (tempra_value_info){.name = reading->name, .data_dependent = !reading->is_input};
    if (form == HOST_FORM_SEQUENCE) {
        tempra_value_info *item = read_info(reading);
        const HostTensor *shapes = next_tensor(reading);
        set_axes(arena, item, reading->is_input ? (int32_t)shapes->axes[1].size : -1, NULL);
        set_axes(arena, info, 1, shapes->axes);
        info->type = TEMPRA_SEQUENCE;
        info->item = item;
    } else if (form == HOST_FORM_OPTIONAL || form == HOST_FORM_MAP) {
        info->type = form == HOST_FORM_MAP ? TEMPRA_MAP : TEMPRA_OPTIONAL;
        info->keys = form == HOST_FORM_MAP ? read_info(reading) : NULL;
        info->item = read_info(reading);
        set_axes(arena, info, 1, NULL);
        if (form == HOST_FORM_OPTIONAL)
            next_tensor(reading);
    } else {
        const HostTensor *tensor = next_tensor(reading);
        set_axes(arena, info, tensor->rank, tensor->axes);
        info->type = form == HOST_FORM_STRINGS ? TEMPRA_STRING : tensor->type;
        info->labels = labels_of(arena, tensor);
        if (form == HOST_FORM_STRINGS)
            next_tensor(reading);
        else
            info->data_dependent = tensor->data_dependent;
    }
    return info;
}

static const tempra_value_info *const *read_infos(Arena *arena, const HostTensor *tensors,
                                                  int32_t count, bool is_input, size_t *found) {
    const tempra_value_info **list = NEW_ARRAY(arena, const tempra_value_info *, count);
    Reading reading = {arena, NULL, NULL, tensors, count ? tensors + count : tensors, is_input};
    for (*found = 0; reading.next != reading.end; ++*found) {
        reading.name = reading.next->name;
        reading.form = reading.next->form ? reading.next->form : "";
        list[*found] = read_info(&reading);
    }
    return list;
}

static const HostTensor *host_tensors(Arena *arena, const Module *module, const char *const *names,
                                      const ValuePart *parts, const Value *values, size_t count) {
    HostTensor *tensors = NEW_ARRAY(arena, HostTensor, count);
    for (size_t k = 0; k < count; k++) {
        const Shape shape = values[k]->shape;
        HostAxis *axes = NEW_ARRAY(arena, HostAxis, shape.rank);
        for (int i = 0; i < shape.rank; i++) {
            const Size size = shape.dims[i];
            int32_t dim = (int32_t)module->free_dims.count - 1;
            while (dim >= 0 && !size_equal(size, module->free_dims.items[dim]))
                dim--;
            axes[i] =
                (HostAxis){size_is_fixed(size) ? size.constant : -1, dim, size_text(arena, size)};
        }
        tensors[k] =
            (HostTensor){names[k], (int32_t)values[k]->type, shape.rank, shape_is_found(shape),
                         axes,     .form = parts[k].form};
    }
    return tensors;
}

HostModel module_host_model(Arena *arena, const Module *module) {
    const Graph *graph = module->graph;
    HostDim *dims = NEW_ARRAY(arena, HostDim, module->free_dims.count);
    for (size_t i = 0; i < module->free_dims.count; i++) {
        const Atom *atom = size_as_atom(module->free_dims.items[i]);
        dims[i] = (HostDim){atom->name, atom->lowest, atom->highest};
    }
    return (HostModel){.dim_count = (int32_t)module->free_dims.count,
                       .input_count = (int32_t)graph->parameters.count,
                       .output_count = (int32_t)graph->results.count,
                       .dims = dims,
                       .inputs = host_tensors(arena, module, module->input_names.items,
                                              module->input_parts.items, graph->parameters.items,
                                              graph->parameters.count),
                       .outputs = host_tensors(arena, module, module->output_names.items,
                                               module->output_parts.items, graph->results.items,
                                               graph->results.count)};
}

ModelValues values_describe(Arena *arena, const HostModel *model) {
    ModelValues values;
    values.inputs = read_infos(arena, model->inputs, model->input_count, true, &values.input_count);
    values.outputs =
        read_infos(arena, model->outputs, model->output_count, false, &values.output_count);
    values.plain = values.input_count == (size_t)model->input_count &&
                   values.output_count == (size_t)model->output_count;
    return values;
}

const tempra_value_info *declared_info(Arena *arena, const char *name, const OnnxType *type) {
    tempra_value_info *info = NEW(arena, tempra_value_info);
    *info = (tempra_value_info){.name = name, .type = (int32_t)type->element, .data_dependent = 1};
    if (type->inner) {
        const OnnxType keys = {.kind = ONNX_KIND_TENSOR, .element = type->element, .rank = -1};
        info->type = type->kind == ONNX_KIND_MAP        ? TEMPRA_MAP
                     : type->kind == ONNX_KIND_SEQUENCE ? TEMPRA_SEQUENCE
                                                        : TEMPRA_OPTIONAL;
        info->item = declared_info(arena, name, type->inner);
        info->keys = type->kind == ONNX_KIND_MAP ? declared_info(arena, name, &keys) : NULL;
        set_axes(arena, info, 1, NULL);
        return info;
    }
    HostAxis axes[MAX_RANK];
    for (int i = 0; i < type->rank; i++) {
        const OnnxDim *dim = &type->dims[i];
        const char *text = dim->size >= 0 ? size_text(arena, fixed(dim->size)) : dim->name;
        axes[i] = (HostAxis){dim->size, -1, *text ? text : "?"};
    }
    set_axes(arena, info, type->rank, axes);
    return info;
}

// If the input is state, adds its output to the table.
static bool note_state(Arena *arena, const Bindings *bindings, const char *input, Table *outputs) {
    const char *output = NULL;
    for (size_t i = 0; i < bindings->states.count && !output; i++)
        output = paired_output(arena, bindings->states.items[i], input);
    if (output)
        table_put(outputs, output, input);
    return output;
}

ModelValues values_declared(Arena *arena, const OnnxModel *model, const Bindings *bindings) {
    const OnnxGraph *graph = &model->graph;
    Table constants = onnx_initializers(arena, graph), fed_back = {.arena = arena};
    for (size_t i = 0; i < bindings->constants.count; i++)
        table_put(&constants, bindings->constants.items[i].input, graph);
    VECTOR(const tempra_value_info *) inputs = {0}, outputs = {0};
    for (const OnnxValueInfo *at = graph->inputs; at < graph->inputs + graph->input_count; at++)
        if (!table_get(&constants, at->name) && !note_state(arena, bindings, at->name, &fed_back))
            PUSH(arena, &inputs, declared_info(arena, at->name, &at->type));
    for (const OnnxValueInfo *at = graph->outputs; at < graph->outputs + graph->output_count; at++)
        if (!table_get(&fed_back, at->name))
            PUSH(arena, &outputs, declared_info(arena, at->name, &at->type));
    return (ModelValues){inputs.count, outputs.count, inputs.items, outputs.items, false};
}

const char *value_info_text(Arena *arena, const tempra_value_info *info) {
    if (info->type == TEMPRA_OPTIONAL)
        return arena_printf(arena, "optional(%s)", value_info_text(arena, info->item));
    if (info->type == TEMPRA_SEQUENCE)
        return arena_printf(arena, "sequence(%s)", type_name((Type)info->item->type));
    if (info->type == TEMPRA_MAP)
        return arena_printf(arena, "map(%s, %s)", type_name((Type)info->keys->type),
                            type_name((Type)info->item->type));
    Text text = {.arena = arena};
    text_printf(&text, "%s[%s", type_name((Type)info->type), info->rank < 0 ? "..." : "");
    for (int i = 0; i < info->rank; i++)
        text_printf(&text, "%s%s", i ? ", " : "", printable(arena, info->dim_names[i]));
    text_put(&text, "]");
    return text_string(&text);
}

const tempra_tensor *container_items(Arena *arena, const tempra_tensor *container, size_t *count) {
    *count = container->bytes / sizeof(tempra_tensor);
    const bool counted =
        container->rank == 1 && container->dims && container->dims[0] == (int64_t)*count &&
        container->bytes % sizeof(tempra_tensor) == 0 && (container->data || !*count);
    if (!counted || (container->type == TEMPRA_OPTIONAL && *count > 1) ||
        (container->type == TEMPRA_MAP && *count != 2))
        fail(arena_errors(arena), ERROR_INPUT,
             "the rank, dims and bytes of a %s do not describe its items",
             value_type_name(container->type));
    return container->data;
}

tempra_tensor container_of(Arena *arena, int32_t type, const tempra_tensor *items, size_t count) {
    const int64_t *dims = arena_copy(arena, &(int64_t){(int64_t)count}, sizeof(int64_t));
    return (tempra_tensor){NULL, type, 1, dims, items, count * sizeof *items};
}

static tempra_tensor kept_view(Arena *arena, Tensor tensor) {
    return tensor_view(arena_copy(arena, &tensor, sizeof tensor), NULL);
}

// The elements of several tensors as one of rank 1.
static Tensor joined(Arena *arena, Type type, const Tensor *tensors, size_t count) {
    int64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        if (tensors[i].type != type)
            fail(arena_errors(arena), ERROR_INPUT, "item %zu is %s", i,
                 tensor_describe(arena, &tensors[i]));
        total = min_int(total + tensor_count(&tensors[i]), MAX_TENSOR_BYTES + 1);
    }
    const Tensor all = tensor_new(arena, type, 1, &total);
    char *to = all.data;
    for (size_t i = 0; i < count; to += tensor_bytes(&tensors[i++]))
        if (tensor_bytes(&tensors[i]))
            memcpy(to, tensors[i].data, tensor_bytes(&tensors[i]));
    return all;
}

tempra_tensor value_view(Arena *arena, const OnnxValue *value, const char *name) {
    tempra_tensor view, *items = NEW_ARRAY(arena, tempra_tensor, value->count + 2);
    if (value->kind == ONNX_KIND_MAP) {
        Tensor *values = NEW_ARRAY(arena, Tensor, value->count);
        for (size_t i = 0; i < value->count; i++)
            values[i] = value->items[i].tensor;
        items[0] = kept_view(arena, value->tensor);
        items[1] = kept_view(
            arena, joined(arena, value->count ? values->type : TYPE_F32, values, value->count));
        view = container_of(arena, TEMPRA_MAP, items, 2);
    } else if (value->kind == ONNX_KIND_SEQUENCE || value->kind == ONNX_KIND_OPTIONAL) {
        for (size_t i = 0; i < value->count; i++)
            items[i] = value_view(arena, &value->items[i], NULL);
        view = container_of(arena,
                            value->kind == ONNX_KIND_SEQUENCE ? TEMPRA_SEQUENCE : TEMPRA_OPTIONAL,
                            items, value->count);
    } else {
        view = kept_view(arena, value->tensor);
    }
    view.name = name;
    return view;
}

OnnxValue value_from_view(Arena *arena, const tempra_tensor *view) {
    OnnxValue value = {.kind = ONNX_KIND_TENSOR, .name = view->name};
    if (!is_container(view->type)) {
        value.tensor = tensor_from_view(arena, view);
        return value;
    }
    const tempra_tensor *views = container_items(arena, view, &value.count);
    value.kind = view->type == TEMPRA_SEQUENCE ? ONNX_KIND_SEQUENCE : ONNX_KIND_OPTIONAL;
    if (view->type == TEMPRA_MAP) {
        value.kind = ONNX_KIND_MAP;
        value.tensor = tensor_from_view(arena, &views[0]);
        value.count = (size_t)tensor_count(&value.tensor);
    }
    OnnxValue *items = NEW_ARRAY(arena, OnnxValue, value.count);
    for (size_t i = 0; i < value.count; i++) {
        const Type type = view->type == TEMPRA_MAP ? (Type)views[1].type : TYPE_NONE;
        const char *entry = type ? (const char *)views[1].data + i * type_bytes(type) : NULL;
        items[i] = type ? (OnnxValue){ONNX_KIND_TENSOR, .tensor = {type, .data = (void *)entry}}
                        : value_from_view(arena, &views[i]);
    }
    value.items = items;
    return value;
}

typedef struct {
    Arena *arena;
    const HostModel *model;
    tempra_tensor *parts;
    size_t count;
    const tempra_value_info *info; // The input at hand,
    const tempra_tensor *given;    // and its value or NULL.
} Taking;

static void add_part(Taking *taking, Tensor tensor) {
    taking->parts[taking->count++] = kept_view(taking->arena, tensor);
}

static void add_elements(Taking *taking, Tensor tensor) {
    Arena *arena = taking->arena;
    if (tensor.type != TYPE_STRING) {
        add_part(taking, tensor);
        return;
    }
    const String *strings = tensor.data;
    const int64_t count = tensor_count(&tensor);
    const Tensor ends = tensor_new(arena, TYPE_I64, tensor.rank, tensor.dims);
    Text bytes = {.arena = arena};
    for (int64_t i = 0; i < count; i++) {
        if (strings[i].length > MAX_FREE_DIM - bytes.length)
            fail(arena_errors(arena), ERROR_UNSUPPORTED, "the strings are past the limit of 2 GiB");
        text_append(&bytes, strings[i].data, strings[i].length);
        ((int64_t *)ends.data)[i] = (int64_t)bytes.length;
    }
    add_part(taking, ends);
    add_part(taking, (Tensor){TYPE_U8, 1, {(int64_t)bytes.length}, bytes.data});
}

static void add_sequence(Taking *taking, const tempra_value_info *item,
                         const tempra_tensor *given) {
    Arena *arena = taking->arena;
    size_t count;
    const tempra_tensor *views = container_items(arena, given, &count);
    Tensor *items = NEW_ARRAY(arena, Tensor, count);
    int64_t width = max_int(item->rank, 0);
    for (size_t i = 0; i < count; i++) {
        items[i] = tensor_from_view(arena, &views[i]);
        if (item->rank >= 0 && items[i].rank != item->rank)
            fail(arena_errors(arena), ERROR_INPUT, "item %zu is %s, where the rank must be %d", i,
                 tensor_describe(arena, &items[i]), (int)item->rank);
        width = max_int(width, items[i].rank);
    }
    const Tensor shapes = tensor_new(arena, TYPE_I64, 2, (int64_t[]){(int64_t)count, width});
    int64_t *to = shapes.data;
    for (size_t i = 0; i < count; i++)
        for (int axis = 0; axis < width; axis++)
            *to++ = axis < items[i].rank ? items[i].dims[axis] : -1;
    add_elements(taking, joined(arena, (Type)item->type, items, count));
    add_part(taking, shapes);
}

static size_t part_count(const tempra_value_info *info) {
    if (info->type == TEMPRA_MAP)
        return part_count(info->keys) + part_count(info->item);
    return info->item ? part_count(info->item) + 1 : info->type == TEMPRA_STRING ? 2 : 1;
}

// What an empty optional holds: zeros, as few as the model allows.
static void add_placeholder(Taking *taking, const tempra_value_info *info) {
    for (size_t left = part_count(info); left; left--) {
        const HostTensor *part = &taking->model->inputs[taking->count];
        int64_t dims[MAX_RANK];
        for (int i = 0; i < part->rank; i++)
            dims[i] = part->axes[i].dim < 0 ? part->axes[i].size
                                            : taking->model->dims[part->axes[i].dim].lowest;
        add_part(taking, tensor_new(taking->arena, (Type)part->type, part->rank, dims));
    }
}

static void add_value(Taking *taking, const tempra_value_info *info, const tempra_tensor *given) {
    Arena *arena = taking->arena;
    ASSERT(arena_errors(arena), given || info->type == TEMPRA_OPTIONAL);
    size_t count = given != NULL;
    if (info->type == TEMPRA_OPTIONAL) {
        if (given && given->type == TEMPRA_OPTIONAL)
            given = container_items(arena, given, &count);
        if (count)
            add_value(taking, info->item, given);
        else
            add_placeholder(taking, info->item);
        Tensor present = tensor_new(arena, TYPE_BOOL, 0, NULL);
        tensor_set_integer(&present, 0, (int64_t)count);
        add_part(taking, present);
    } else if (given->type != info->type) {
        fail(arena_errors(arena), ERROR_INPUT, "found %s in place of %s",
             value_type_name(given->type), value_type_name(info->type));
    } else if (info->type == TEMPRA_SEQUENCE) {
        add_sequence(taking, info->item, given);
    } else if (info->type == TEMPRA_MAP) {
        const tempra_tensor *items = container_items(arena, given, &count);
        add_value(taking, info->keys, &items[0]);
        // An empty map in a file does not say what its values would be.
        if (!items[1].bytes)
            add_elements(taking, tensor_new(arena, (Type)info->item->type, 1, (int64_t[]){0}));
        else
            add_value(taking, info->item, &items[1]);
    } else {
        add_elements(taking, tensor_from_view(arena, given));
    }
}

static void add_input(void *data) {
    Taking *taking = data;
    add_value(taking, taking->info, taking->given);
}

const tempra_tensor *values_take_apart(Arena *arena, const ModelValues *values,
                                       const HostModel *model, const tempra_tensor *given,
                                       size_t given_count) {
    Errors *errors = arena_errors(arena);
    const tempra_tensor **ordered = NEW_ARRAY(arena, const tempra_tensor *, values->input_count);
    signature_order(arena, values, given, given_count, ordered);
    Taking taking = {arena, model, NEW_ARRAY(arena, tempra_tensor, model->input_count),
                     0,     NULL,  NULL};
    for (size_t i = 0; i < values->input_count; i++) {
        taking.info = values->inputs[i];
        taking.given = ordered[i];
        if (!attempt(errors, add_input, &taking))
            fail(errors, errors->kind, "input '%s' must be %s, but %s",
                 printable(arena, taking.info->name), value_info_text(arena, taking.info),
                 errors->message);
    }
    return taking.parts;
}

// The parts may come from another process, so what they say of each other is checked.
static void require_sound(Arena *arena, bool sound) {
    if (!sound)
        fail(arena_errors(arena), ERROR_RUN, "the parts of an output do not fit each other");
}

static tempra_tensor strings_from(Arena *arena, const tempra_tensor *ends,
                                  const tempra_tensor *bytes) {
    const Tensor tensor = tensor_new(arena, TYPE_STRING, ends->rank, ends->dims);
    String *strings = tensor.data;
    int64_t start = 0;
    for (size_t i = 0; i < ends->bytes / sizeof(int64_t); i++) {
        const int64_t end = ((const int64_t *)ends->data)[i];
        require_sound(arena, start <= end && (uint64_t)end <= bytes->bytes);
        strings[i] = (String){(const char *)bytes->data + start, (size_t)(end - start)};
        start = end;
    }
    return kept_view(arena, tensor);
}

static tempra_tensor sequence_from(Arena *arena, tempra_tensor elements,
                                   const tempra_tensor *shapes) {
    const int64_t count = shapes->dims[0], width = shapes->dims[1];
    tempra_tensor *items = NEW_ARRAY(arena, tempra_tensor, count);
    size_t used = 0;
    for (int64_t i = 0; i < count; i++) {
        const int64_t *dims = (const int64_t *)shapes->data + i * width;
        const Type type = (Type)elements.type;
        int32_t rank = 0;
        while (rank < width && dims[rank] >= 0)
            rank++;
        const size_t bytes =
            (size_t)checked_count(arena_errors(arena), type, rank, dims) * type_bytes(type);
        require_sound(arena, bytes <= elements.bytes - used);
        items[i] = (tempra_tensor){
            NULL, elements.type, rank, dims, (const char *)elements.data + used, bytes};
        used += bytes;
    }
    return container_of(arena, TEMPRA_SEQUENCE, items, (size_t)count);
}

static tempra_tensor value_from(Arena *arena, const tempra_value_info *info,
                                const tempra_tensor **next) {
    if (info->type == TEMPRA_STRING) {
        *next += 2;
        return strings_from(arena, *next - 2, *next - 1);
    }
    if (!is_container(info->type))
        return *(*next)++;
    tempra_tensor *items = NEW_ARRAY(arena, tempra_tensor, 2);
    items[0] = value_from(arena, info->keys ? info->keys : info->item, next);
    if (info->type == TEMPRA_SEQUENCE)
        return sequence_from(arena, items[0], (*next)++);
    items[0].name = NULL;
    if (info->type == TEMPRA_OPTIONAL)
        return container_of(arena, TEMPRA_OPTIONAL, items, *(const uint8_t *)(*next)++->data != 0);
    items[1] = value_from(arena, info->item, next);
    items[1].name = NULL;
    return container_of(arena, TEMPRA_MAP, items, 2);
}

void values_put_together(Arena *arena, const ModelValues *values, const tempra_tensor *parts,
                         tempra_tensor *outputs) {
    for (size_t i = 0; i < values->output_count; i++) {
        const char *name = parts->name;
        outputs[i] = value_from(arena, values->outputs[i], &parts);
        outputs[i].name = name;
    }
}
