// TensorProto and SparseTensorProto. Data that is already in memory layout is left where it lies.
#include "formats/onnx/reader.h"

#include "kernels/common/convert.h"

#include <inttypes.h>
#include <string.h>

enum {
    TENSOR_SEGMENT = 3,
    TENSOR_FLOAT_DATA = 4,
    TENSOR_INT32_DATA = 5,
    TENSOR_STRING_DATA = 6,
    TENSOR_INT64_DATA = 7,
    TENSOR_DOUBLE_DATA = 10,
    TENSOR_UINT64_DATA = 11,
};
enum { SPARSE_VALUES = 1, SPARSE_INDICES = 2, SPARSE_DIMS = 3 };

#define MAX_DENSIFIED_BYTES ((int64_t)1 << 31)

static bool is_packed(Type type) {
    return type != TYPE_STRING && type_info(type)->bits < 8;
}

static void read_dims(Reader *reader, Bytes message, uint32_t number, Tensor *tensor) {
    const Bytes dims = wire_numbers(reader->arena, message, number, WIRE_VARINT, sizeof(int64_t));
    tensor->rank = (int)min_int((int64_t)(dims.length / sizeof(int64_t)), INT32_MAX);
    if (tensor->rank <= MAX_RANK)
        memcpy(tensor->dims, dims.data, dims.length);
    checked_count(arena_errors(reader->arena), tensor->type, tensor->rank, tensor->dims);
}

// Each boolean takes a whole int32, any bit of which makes it true.
static Bytes read_booleans(Arena *arena, Bytes message) {
    const Bytes wide = wire_numbers(arena, message, TENSOR_INT32_DATA, WIRE_VARINT, 4);
    unsigned char *flags = NEW_ARRAY(arena, unsigned char, wide.length / 4);
    for (size_t i = 0; i < wide.length; i++)
        flags[i / 4] |= wide.data[i] != 0;
    return (Bytes){flags, wide.length / 4};
}

// Elements of 6 bits take an int32 each, where narrower ones share it.
static Bytes read_six_bit_codes(Arena *arena, Bytes message) {
    const Bytes codes = wire_numbers(arena, message, TENSOR_INT32_DATA, WIRE_VARINT, 1);
    unsigned char *packed = NEW_ARRAY(arena, unsigned char, codes.length + 1);
    for (size_t i = 0; i < codes.length; i++) {
        const unsigned placed = (codes.data[i] & 63U) << i * 6 % 8;
        packed[i * 6 / 8] |= (unsigned char)placed;
        packed[i * 6 / 8 + 1] |= (unsigned char)(placed >> 8);
    }
    return (Bytes){packed, (codes.length * 6 + 7) / 8};
}

// Gives the type's own field in the layout of raw_data.
static Bytes read_typed_data(Arena *arena, Bytes message, Type type) {
    const size_t bytes = type_bytes(type);
    switch (type) {
    case TYPE_F32:
    case TYPE_COMPLEX64: return wire_numbers(arena, message, TENSOR_FLOAT_DATA, WIRE_FIXED32, 4);
    case TYPE_F64:
    case TYPE_COMPLEX128: return wire_numbers(arena, message, TENSOR_DOUBLE_DATA, WIRE_FIXED64, 8);
    case TYPE_I64: return wire_numbers(arena, message, TENSOR_INT64_DATA, WIRE_VARINT, bytes);
    case TYPE_U32:
    case TYPE_U64: return wire_numbers(arena, message, TENSOR_UINT64_DATA, WIRE_VARINT, bytes);
    case TYPE_F6E2M3:
    case TYPE_F6E3M2: return read_six_bit_codes(arena, message);
    case TYPE_BOOL: return read_booleans(arena, message);
    default: return wire_numbers(arena, message, TENSOR_INT32_DATA, WIRE_VARINT, bytes);
    }
}

static void read_numeric_data(Reader *reader, Bytes message, OnnxTensor *stored) {
    Arena *arena = reader->arena;
    Tensor *tensor = &stored->tensor;
    const size_t length = (size_t)ceil_div(tensor_count(tensor) * type_info(tensor->type)->bits, 8);
    Bytes data = wire_bytes(arena, message, TENSOR_RAW_DATA);
    if (wire_integer(arena, message, TENSOR_DATA_LOCATION))
        data = external_bytes(reader, message, length);
    else if (!data.length)
        data = read_typed_data(arena, message, tensor->type);
    if (data.length != length)
        REFUSE(reader, "%s takes %zu bytes, but the file holds %zu; export it again",
               tensor_describe(arena, tensor), length, data.length);
    if (is_packed(tensor->type))
        stored->packed = data;
    else
        tensor->data = (void *)data.data;
}

static void read_string_data(Reader *reader, Bytes message, Tensor *tensor) {
    size_t count;
    tensor->data = (void *)read_strings(reader, message, TENSOR_STRING_DATA, &count);
    if (count != (size_t)tensor_count(tensor))
        REFUSE(reader, "%s takes %" PRId64 " strings, but the file holds %zu; export it again",
               tensor_describe(reader->arena, tensor), tensor_count(tensor), count);
}

static void name_subject(Reader *reader, const char *name) {
    if (*name)
        reader->subject = (Subject){"tensor", name};
}

void read_tensor(Reader *reader, Bytes message, void *item) {
    OnnxTensor *stored = item;
    const Subject outer = reader->subject;
    stored->name = read_name(reader, message, TENSOR_NAME);
    name_subject(reader, stored->name);
    if (wire_count(reader->arena, message, TENSOR_SEGMENT))
        UNSUPPORTED(reader, "this is a segment of a tensor, or a sequence or optional; store one "
                            "whole tensor instead");
    stored->tensor.type = read_element_type(reader, message, TENSOR_DATA_TYPE);
    if (stored->tensor.type == TYPE_NONE)
        REFUSE(reader, "a tensor has no element type; export it again");
    read_dims(reader, message, TENSOR_DIMS, &stored->tensor);
    if (stored->tensor.type == TYPE_STRING)
        read_string_data(reader, message, &stored->tensor);
    else
        read_numeric_data(reader, message, stored);
    reader->subject = outer;
}

// Indices are [count] positions, or [count, rank] coordinates.
static const int64_t *sparse_positions(Reader *reader, const Tensor *whole, const Tensor *indices,
                                       int64_t count) {
    const bool flat = indices->rank == 1;
    if (!type_is_signed(indices->type) || is_packed(indices->type) || indices->dims[0] != count ||
        !(flat || (indices->rank == 2 && indices->dims[1] == whole->rank)))
        REFUSE(reader, "sparse indices are %s, not int64[%" PRId64 "] or int64[%" PRId64 ", %d]",
               tensor_describe(reader->arena, indices), count, count, whole->rank);
    const int axes = flat ? 1 : whole->rank;
    int64_t *positions = NEW_ARRAY(reader->arena, int64_t, count);
    for (int64_t i = 0; i < count; i++) {
        for (int axis = 0; axis < axes; axis++) {
            const int64_t index = tensor_integer(indices, i * axes + axis);
            const int64_t size = flat ? tensor_count(whole) : whole->dims[axis];
            if (index < 0 || index >= size)
                REFUSE(reader, "sparse index %" PRId64 " is out of range for %s", index,
                       tensor_describe(reader->arena, whole));
            positions[i] = positions[i] * size + index;
        }
        if (i && positions[i] <= positions[i - 1])
            REFUSE(reader,
                   "sparse indices must ascend without repeats, but entry %" PRId64 " does not", i);
    }
    return positions;
}

void read_sparse_tensor(Reader *reader, Bytes message, void *item) {
    Arena *arena = reader->arena;
    OnnxTensor *stored = item, values = {0}, indices = {0};
    const Subject outer = reader->subject;
    read_tensor(reader, wire_message(arena, message, SPARSE_VALUES), &values);
    stored->name = values.name;
    name_subject(reader, stored->name);
    stored->tensor.type = values.tensor.type;
    read_dims(reader, message, SPARSE_DIMS, &stored->tensor);
    if (values.tensor.rank != 1)
        REFUSE(reader, "sparse values are %s, but must have rank 1",
               tensor_describe(arena, &values.tensor));
    const int64_t count = values.tensor.dims[0];
    if (count)
        read_tensor(reader, wire_message(arena, message, SPARSE_INDICES), &indices);
    else
        indices.tensor = (Tensor){.type = TYPE_I64, .rank = 1};
    OnnxSparse *sparse = NEW(arena, OnnxSparse);
    sparse->positions = sparse_positions(reader, &stored->tensor, &indices.tensor, count);
    sparse->values = onnx_tensor_dense(arena, &values);
    stored->sparse = sparse;
    reader->subject = outer;
}

static Tensor unpack(Arena *arena, const OnnxTensor *stored) {
    const Tensor *shape = &stored->tensor;
    const Tensor tensor = tensor_new(arena, shape->type, shape->rank, shape->dims);
    const int bits = type_info(tensor.type)->bits;
    const bool is_signed = type_is_signed(tensor.type);
    unsigned char *items = tensor.data;
    for (int64_t i = 0, count = tensor_count(&tensor); i < count; i++) {
        // An element of 6 bits may end in the next byte.
        const uint64_t first = stored->packed.data[i * bits / 8],
                       last = stored->packed.data[((i + 1) * bits - 1) / 8];
        const uint64_t code = (first | last << 8) >> (i * bits % 8);
        items[i] = is_signed ? (unsigned char)wrap_signed(code, bits)
                             : (unsigned char)wrap_unsigned(code, bits);
    }
    return tensor;
}

static Tensor densify(Arena *arena, const OnnxTensor *stored) {
    const Tensor *shape = &stored->tensor, *values = &stored->sparse->values;
    if ((int64_t)tensor_bytes(shape) > MAX_DENSIFIED_BYTES)
        fail(arena_errors(arena), ERROR_UNSUPPORTED,
             "the sparse tensor '%s' is %s, which is past the limit of 2 GiB when made dense",
             printable(arena, stored->name), tensor_describe(arena, shape));
    const Tensor tensor = tensor_new(arena, shape->type, shape->rank, shape->dims);
    if (tensor.type == TYPE_STRING)
        for (int64_t i = 0, count = tensor_count(&tensor); i < count; i++)
            ((String *)tensor.data)[i].data = "";
    const size_t bytes = type_bytes(tensor.type);
    for (int64_t i = 0; i < values->dims[0]; i++)
        memcpy((char *)tensor.data + (size_t)stored->sparse->positions[i] * bytes,
               (const char *)values->data + (size_t)i * bytes, bytes);
    return tensor;
}

Tensor onnx_tensor_dense(Arena *arena, const OnnxTensor *tensor) {
    if (tensor->sparse)
        return densify(arena, tensor);
    return is_packed(tensor->tensor.type) ? unpack(arena, tensor) : tensor->tensor;
}
