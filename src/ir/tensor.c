// Element access and conversion, on the same scalar functions that emitted code uses.
#include "ir/tensor.h"

#include "base/text.h"
#include "kernels/common/convert.h"

#include <inttypes.h>

int64_t checked_count(Errors *errors, Type type, int rank, const int64_t *dims) {
    if (rank > MAX_RANK)
        fail(errors, ERROR_UNSUPPORTED, "rank %d is past the limit of %d", rank, MAX_RANK);
    // An empty tensor must be as modest as a full one, or its strides would overflow.
    int64_t extent = 1, count = 1;
    for (int i = 0; i < rank; i++) {
        if (dims[i] < 0)
            fail(errors, ERROR_INPUT, "dimension %d is negative (%" PRId64 ")", i, dims[i]);
        if (__builtin_mul_overflow(extent, max_int(dims[i], 1), &extent) ||
            extent > MAX_TENSOR_BYTES / max_int((int64_t)type_bytes(type), 1))
            fail(errors, ERROR_UNSUPPORTED, "a tensor would be past the limit of 1 TiB");
        count *= dims[i];
    }
    return count;
}

Tensor tensor_new(Arena *arena, Type type, int rank, const int64_t *dims) {
    const int64_t count = checked_count(arena_errors(arena), type, rank, dims);
    Tensor tensor = {.type = type, .rank = rank};
    for (int i = 0; i < rank; i++)
        tensor.dims[i] = dims[i];
    tensor.data = arena_alloc(arena, (size_t)count, type_bytes(type));
    return tensor;
}

Tensor tensor_duplicate(Arena *arena, const Tensor *tensor) {
    Tensor copy = *tensor;
    copy.data = arena_copy(arena, tensor->data, tensor_bytes(tensor));
    String *strings = copy.data;
    for (int64_t i = 0, count = copy.type == TYPE_STRING ? tensor_count(&copy) : 0; i < count; i++)
        strings[i].data = arena_copy(arena, strings[i].data, strings[i].length);
    return copy;
}

int64_t tensor_count(const Tensor *tensor) {
    int64_t count = 1;
    for (int i = 0; i < tensor->rank; i++)
        count *= tensor->dims[i];
    return count;
}

size_t tensor_bytes(const Tensor *tensor) {
    return (size_t)tensor_count(tensor) * type_bytes(tensor->type);
}

bool same_dims(const Tensor *a, const Tensor *b) {
    return a->rank == b->rank && !memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims);
}

bool same_text(String a, String b) {
    return a.length == b.length && (!a.length || !memcmp(a.data, b.data, a.length));
}

static float widen(Type type, uint16_t bits) {
    switch (type) {
    case TYPE_F16: return from_float16(bits);
    case TYPE_BF16: return from_bfloat16(bits);
    case TYPE_F8E4M3FN: return from_float8_e4m3fn((uint8_t)bits);
    case TYPE_F8E4M3FNUZ: return from_float8_e4m3fnuz((uint8_t)bits);
    case TYPE_F8E5M2: return from_float8_e5m2((uint8_t)bits);
    case TYPE_F8E5M2FNUZ: return from_float8_e5m2fnuz((uint8_t)bits);
    case TYPE_F8E8M0: return from_float8_e8m0fnu((uint8_t)bits);
    case TYPE_F6E2M3: return from_float6_e2m3fn((uint8_t)bits);
    case TYPE_F6E3M2: return from_float6_e3m2fn((uint8_t)bits);
    default: return from_float4_e2m1fn((uint8_t)bits);
    }
}

static uint16_t narrow(Type type, float x) {
    switch (type) {
    case TYPE_F16: return to_float16(x);
    case TYPE_BF16: return to_bfloat16(x);
    case TYPE_F8E4M3FN: return to_float8_e4m3fn(x);
    case TYPE_F8E4M3FNUZ: return to_float8_e4m3fnuz(x);
    case TYPE_F8E5M2: return to_float8_e5m2(x);
    case TYPE_F8E5M2FNUZ: return to_float8_e5m2fnuz(x);
    case TYPE_F8E8M0: return to_float8_e8m0fnu(x);
    case TYPE_F6E2M3: return to_float6_e2m3fn(x);
    case TYPE_F6E3M2: return to_float6_e3m2fn(x);
    default: return to_float4_e2m1fn(x);
    }
}

static Scalar wrap_integer(const TypeInfo *info, uint64_t bits) {
    if (info->class == CLASS_SIGNED)
        return (Scalar){.i = wrap_signed(bits, info->bits)};
    return (Scalar){.u = wrap_unsigned(bits, info->bits)};
}

Scalar scalar_load(Type type, const void *address) {
    Scalar value = {.u = 0};
    const TypeInfo *info = type_info(type);
    switch (info->bytes) {
    case 1: memcpy(&value, address, 1); break;
    case 2: memcpy(&value, address, 2); break;
    case 4: memcpy(&value, address, 4); break;
    default: memcpy(&value, address, 8); break;
    }
    if (info->class == CLASS_FLOAT)
        return info->bits < 32 ? (Scalar){.f32 = widen(type, (uint16_t)value.u)} : value;
    return info->class == CLASS_BOOL ? (Scalar){.u = value.u != 0} : wrap_integer(info, value.u);
}

void scalar_store(Type type, void *address, Scalar value) {
    const TypeInfo *info = type_info(type);
    if (info->class == CLASS_FLOAT && info->bits < 32)
        value.u = narrow(type, value.f32);
    else if (info->bits < 8)
        value = wrap_integer(info, value.u);
    switch (info->bytes) {
    case 1: memcpy(address, &value, 1); break;
    case 2: memcpy(address, &value, 2); break;
    case 4: memcpy(address, &value, 4); break;
    default: memcpy(address, &value, 8); break;
    }
}

Scalar scalar_cast(Type to, Type from, Scalar value) {
    const TypeInfo *target = type_info(to);
    const bool is_float = type_is_float(from), is_signed = type_is_signed(from);
    double real = is_signed ? (double)value.i : (double)value.u;
    if (is_float)
        real = from == TYPE_F64 ? value.f64 : value.f32;
    if (to == TYPE_BOOL)
        return (Scalar){.u = real != 0};
    if (to == TYPE_F64)
        return (Scalar){.f64 = real};
    if (target->class == CLASS_FLOAT) {
        const float x = is_float ? (float)real : is_signed ? (float)value.i : (float)value.u;
        return (Scalar){.f32 = target->bits < 32 ? widen(to, narrow(to, x)) : x};
    }
    if (!is_float)
        return wrap_integer(target, value.u);
    return wrap_integer(target,
                        to == TYPE_U64 ? truncate_unsigned(real) : (uint64_t)truncate_signed(real));
}

Scalar tensor_get(const Tensor *tensor, int64_t index) {
    return scalar_load(tensor->type,
                       (const char *)tensor->data + (size_t)index * type_bytes(tensor->type));
}

void tensor_set(Tensor *tensor, int64_t index, Scalar value) {
    scalar_store(tensor->type, (char *)tensor->data + (size_t)index * type_bytes(tensor->type),
                 value);
}

double tensor_real(const Tensor *tensor, int64_t index) {
    return scalar_cast(TYPE_F64, tensor->type, tensor_get(tensor, index)).f64;
}

int64_t tensor_integer(const Tensor *tensor, int64_t index) {
    return scalar_cast(TYPE_I64, tensor->type, tensor_get(tensor, index)).i;
}

void tensor_set_real(Tensor *tensor, int64_t index, double value) {
    tensor_set(tensor, index, scalar_cast(tensor->type, TYPE_F64, (Scalar){.f64 = value}));
}

void tensor_set_integer(Tensor *tensor, int64_t index, int64_t value) {
    tensor_set(tensor, index, scalar_cast(tensor->type, TYPE_I64, (Scalar){.i = value}));
}

const char *element_text(Arena *arena, const Tensor *tensor, int64_t index, int digits) {
    if (tensor->type == TYPE_STRING) {
        const String string = ((const String *)tensor->data)[index];
        return arena_printf(arena, "'%s'",
                            printable(arena, arena_string(arena, string.data, string.length)));
    }
    if (type_is_float(tensor->type))
        return arena_printf(arena, "%.*g", digits, tensor_real(tensor, index));
    const Scalar value = tensor_get(tensor, index);
    return type_is_signed(tensor->type) ? arena_printf(arena, "%" PRId64, value.i)
                                        : arena_printf(arena, "%" PRIu64, value.u);
}

const char *tensor_describe(Arena *arena, const Tensor *tensor) {
    Text text = {.arena = arena};
    text_printf(&text, "%s[", type_name(tensor->type));
    for (int i = 0; i < tensor->rank; i++)
        text_printf(&text, "%s%" PRId64, i ? ", " : "", tensor->dims[i]);
    text_put(&text, "]");
    return text_string(&text);
}

Tensor with_plain_booleans(Arena *arena, Tensor tensor) {
    const unsigned char *flags = tensor.data;
    const size_t count = tensor.type == TYPE_BOOL ? tensor_bytes(&tensor) : 0;
    size_t plain = 0;
    while (plain < count && flags[plain] <= 1)
        plain++;
    if (plain == count)
        return tensor;
    unsigned char *copy = NEW_ARRAY(arena, unsigned char, count);
    for (size_t i = 0; i < count; i++)
        copy[i] = flags[i] != 0;
    tensor.data = copy;
    return tensor;
}
