// Reading a node's inputs and attributes, with the checks that definitions leave out.
#include "ops/core/op.h"

#include <inttypes.h>
#include <string.h>

const char *item_kind_name(ItemKind kind) {
    static const char *const names[] = {[ITEM_ABSENT] = "missing",
                                        [ITEM_TENSOR] = "a tensor",
                                        [ITEM_STRINGS] = "a tensor of strings",
                                        [ITEM_SEQUENCE] = "a sequence",
                                        [ITEM_OPTIONAL] = "an optional",
                                        [ITEM_MAP] = "a map"};
    return names[kind];
}

bool has_input(const Op *op, int index) {
    return index < op->input_count && op->inputs[index].kind != ITEM_ABSENT;
}

Item input_item(Op *op, int index) {
    if (!has_input(op, index))
        INVALID(op, "input %d is missing", index);
    return op->inputs[index];
}

Value stored_input(Op *op, int index) {
    const Item item = input_item(op, index);
    if (item.kind != ITEM_TENSOR)
        UNSUPPORTED(op, "input %d is %s, where a tensor of numbers is needed", index,
                    item_kind_name(item.kind));
    return item.tensor;
}

Value optional_input(Op *op, int index) {
    if (!has_input(op, index) || size_is(shape_count(stored_input(op, index)->shape), 0))
        return NULL;
    return input(op, index);
}

Value ranked_input(Op *op, int index, int least, int most) {
    const Value x = input(op, index);
    if (rank_of(x) < least || rank_of(x) > most)
        INVALID(op, "input %d must have rank %s%d, but its shape is %s", index,
                least == most        ? ""
                : rank_of(x) < least ? "at least "
                                     : "at most ",
                rank_of(x) < least ? least : most, shape_text(op->arena, x->shape));
    return x;
}

Value scalar_input(Op *op, int index) {
    const Value x = input(op, index);
    if (rank_of(x))
        require_equal(op->b, shape_count(x->shape), fixed(1),
                      arena_printf(op->arena, "input %d must have one element, but its shape is %s",
                                   index, shape_text(op->arena, x->shape)));
    return view_reshaped(op->b, x, SCALAR_SHAPE);
}

bool wants_output(const Op *op, int index) {
    return index < op->output_count && *op->node->outputs[index];
}

void set_output_item(Op *op, int index, Item item) {
    if (index < op->output_count)
        op->outputs[index] = item;
}

void set_output(Op *op, int index, Value value) {
    set_output_item(op, index, tensor_item(value));
}

Value give(Op *op, Item item) {
    set_output_item(op, 0, item);
    return NULL;
}

Value give_all(Op *op, const Item *items) {
    for (int k = 0; k < op->output_count; k++)
        op->outputs[k] = items[k];
    return NULL;
}

// Lists of sizes and axes have an item for each axis or each output.
static int list_length(Op *op, int index, Value list) {
    if (!type_is_integer(list->type) && op->opset >= 6)
        INVALID(op, "input %d must hold integers, not %s", index, type_name(list->type));
    const int64_t count = need_length(op, shape_count(list->shape),
                                      arena_printf(op->arena, "the length of input %d", index));
    if (count > max_int(MAX_EAGER_ITEMS, op->output_count))
        INVALID(op, "input %d has %" PRId64 " items, far more than expected", index, count);
    return (int)count;
}

void expect_length(Op *op, int index, int length) {
    if (!has_input(op, index) || shape_is_fixed(stored_input(op, index)->shape))
        return;
    Item *inputs = arena_copy(op->arena, op->inputs, (size_t)op->input_count * sizeof *inputs);
    inputs[index].tensor = build_reshape(op->b, inputs[index].tensor, SHAPE(fixed(length)));
    op->inputs = inputs;
}

Integers constant_integers(Op *op, int index, const char *what) {
    const Value list = stored_input(op, index);
    if (size_is(shape_count(list->shape), 0))
        return (Integers){0};
    const Tensor tensor = need_constant(op, list, what);
    const int count = list_length(op, index, list);
    int64_t *items = NEW_ARRAY(op->arena, int64_t, count);
    for (int i = 0; i < count; i++)
        items[i] = tensor_integer(&tensor, i);
    return (Integers){count, items};
}

static Sizes fixed_sizes(Op *op, Integers integers) {
    Size *items = NEW_ARRAY(op->arena, Size, integers.count);
    for (int i = 0; i < integers.count; i++)
        items[i] = fixed(integers.items[i]);
    return (Sizes){integers.count, items};
}

Sizes input_sizes(Op *op, int index) {
    Value list = stored_input(op, index);
    const int count = list_length(op, index, list);
    if (list->known)
        return fixed_sizes(op, constant_integers(op, index, "a list of sizes"));
    if (!shape_is_fixed(list->shape))
        list = build_reshape(op->b, list, SHAPE(fixed(count)));
    Size *items = NEW_ARRAY(op->arena, Size, count);
    if (!value_contents(build_cast(op->b, list, TYPE_I64), items))
        for (int i = 0; i < count; i++)
            items[i] = value_size(op->b, list, i);
    return (Sizes){count, items};
}

Size input_size(Op *op, int index) {
    const Value scalar = scalar_input(op, index);
    return scalar->known ? fixed(tensor_integer((Tensor[]){need_constant(op, scalar, "a size")}, 0))
                         : value_size(op->b, scalar, 0);
}

Integers integers_from(Op *op, const char *name, int index) {
    return has_input(op, index)
               ? constant_integers(op, index, arena_printf(op->arena, "the %s", name))
               : attr_ints(op, name);
}

Sizes sizes_from(Op *op, const char *name, int index) {
    return has_input(op, index) ? input_sizes(op, index) : fixed_sizes(op, attr_ints(op, name));
}

int checked_axis(Op *op, int64_t axis, int rank) {
    if (rank > MAX_RANK)
        UNSUPPORTED(op, "rank %d is past the limit of %d", rank, MAX_RANK);
    if (axis < -rank || axis >= rank)
        INVALID(op, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

uint32_t axis_set(Op *op, Integers axes, int rank) {
    uint32_t set = 0;
    for (int i = 0; i < axes.count; i++) {
        const int axis = checked_axis(op, axes.items[i], rank);
        if (set >> axis & 1)
            INVALID(op, "axis %d is given twice", axis);
        set |= 1U << axis;
    }
    return set;
}

static const OnnxAttribute *find_attribute(const Op *op, const char *name) {
    for (int i = 0; i < op->argument_count; i++)
        if (strcmp(op->arguments[i].attribute.name, name) == 0)
            return &op->arguments[i].attribute;
    return NULL;
}

bool has_attr(const Op *op, const char *name) {
    return find_attribute(op, name) != NULL;
}

void require_attr(Op *op, const char *name) {
    if (!has_attr(op, name))
        INVALID(op, "the attribute '%s' is missing", name);
}

const OnnxAttribute *attr_of_kind(Op *op, const char *name, OnnxAttributeKind kind) {
    const OnnxAttribute *attribute = find_attribute(op, name);
    if (!attribute)
        return NULL;
    const bool is_list = kind >= ONNX_ATTRIBUTE_FLOATS && kind <= ONNX_ATTRIBUTE_GRAPHS;
    if (attribute->kind != kind && !(is_list && attribute->kind == ONNX_ATTRIBUTE_UNDEFINED))
        INVALID(op, "the attribute '%s' must be %s, not %s", name, onnx_attribute_kind_name(kind),
                onnx_attribute_kind_name(attribute->kind));
    if (is_list ? attribute->count > INT32_MAX : attribute->count != 1)
        INVALID(op, "the attribute '%s' has %zu values", name, attribute->count);
    return attribute;
}

int64_t attr_int(Op *op, const char *name, int64_t otherwise) {
    const OnnxAttribute *attribute = attr_of_kind(op, name, ONNX_ATTRIBUTE_INT);
    return attribute ? attribute->ints[0] : otherwise;
}

bool attr_flag(Op *op, const char *name, bool otherwise) {
    return attr_int(op, name, otherwise) != 0;
}

Size attr_count(Op *op, const char *name, int64_t otherwise) {
    if (!otherwise)
        require_attr(op, name);
    const int64_t value = attr_int(op, name, otherwise);
    if (value < 1 || value > INT32_MAX)
        INVALID(op, "'%s' is %" PRId64 ", which is out of range", name, value);
    return fixed(value);
}

double attr_float(Op *op, const char *name, double otherwise) {
    const OnnxAttribute *attribute = attr_of_kind(op, name, ONNX_ATTRIBUTE_FLOAT);
    return attribute ? attribute->floats[0] : (float)otherwise;
}

const char *attr_string(Op *op, const char *name, const char *otherwise) {
    const OnnxAttribute *attribute = attr_of_kind(op, name, ONNX_ATTRIBUTE_STRING);
    return attribute ? attribute->strings[0].data : otherwise;
}

int attr_choice(Op *op, const char *name, const char *choices) {
    const char *value = attr_string(op, name, "");
    if (!*value)
        return 0;
    int position = 0;
    for (const char *word = choices; *word; word += strspn(word, " "), position++) {
        const size_t length = strcspn(word, " ");
        if (strncmp(word, value, length) == 0 && !value[length])
            return position;
        word += length;
    }
    INVALID(op, "the attribute '%s' is '%s', but must be one of: %s", name,
            printable(op->arena, value), choices);
}

int attr_axis(Op *op, const char *name, int64_t otherwise, int rank) {
    return checked_axis(op, attr_int(op, name, otherwise), rank);
}

Type attr_type(Op *op, const char *name, Type otherwise) {
    const int64_t number = attr_int(op, name, otherwise);
    if (has_attr(op, name) && (number <= TYPE_NONE || number >= TYPE_COUNT))
        INVALID(op, "the attribute '%s' is %" PRId64 ", which is no known type", name, number);
    return (Type)number;
}

Integers attr_ints(Op *op, const char *name) {
    const OnnxAttribute *attribute = attr_of_kind(op, name, ONNX_ATTRIBUTE_INTS);
    return attribute ? (Integers){(int)attribute->count, attribute->ints} : (Integers){0};
}

Tensor attr_list(Op *op, const char *name, OnnxAttributeKind kind) {
    const OnnxAttribute *attribute = attr_of_kind(op, name, kind);
    const Type type = kind == ONNX_ATTRIBUTE_FLOATS ? TYPE_F32
                      : kind == ONNX_ATTRIBUTE_INTS ? TYPE_I64
                                                    : TYPE_STRING;
    if (!attribute || !attribute->count)
        return tensor_new(op->arena, type, 1, (int64_t[]){0});
    return (Tensor){type, 1, {(int64_t)attribute->count}, (void *)attribute->ints};
}

Value attr_floats(Op *op, const char *name) {
    return build_constant(op->b, attr_list(op, name, ONNX_ATTRIBUTE_FLOATS), NULL);
}

Tensor attr_tensor(Op *op, const char *name) {
    require_attr(op, name);
    const bool sparse = find_attribute(op, name)->kind == ONNX_ATTRIBUTE_SPARSE_TENSOR;
    return onnx_tensor_dense(
        op->arena,
        attr_of_kind(op, name, sparse ? ONNX_ATTRIBUTE_SPARSE_TENSOR : ONNX_ATTRIBUTE_TENSOR)
            ->tensors);
}

const OnnxGraph *attr_graph(Op *op, const char *name) {
    require_attr(op, name);
    return attr_of_kind(op, name, ONNX_ATTRIBUTE_GRAPH)->graphs;
}
