// Element types. They carry ONNX's numbers, which the public API and saved models use too.
#ifndef TEMPRA_IR_TYPE_H
#define TEMPRA_IR_TYPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    TYPE_NONE = 0,
    TYPE_F32 = 1,
    TYPE_U8 = 2,
    TYPE_I8 = 3,
    TYPE_U16 = 4,
    TYPE_I16 = 5,
    TYPE_I32 = 6,
    TYPE_I64 = 7,
    TYPE_STRING = 8,
    TYPE_BOOL = 9,
    TYPE_F16 = 10,
    TYPE_F64 = 11,
    TYPE_U32 = 12,
    TYPE_U64 = 13,
    TYPE_COMPLEX64 = 14,
    TYPE_COMPLEX128 = 15,
    TYPE_BF16 = 16,
    TYPE_F8E4M3FN = 17,
    TYPE_F8E4M3FNUZ = 18,
    TYPE_F8E5M2 = 19,
    TYPE_F8E5M2FNUZ = 20,
    TYPE_U4 = 21,
    TYPE_I4 = 22,
    TYPE_F4E2M1 = 23,
    TYPE_F8E8M0 = 24,
    TYPE_U2 = 25,
    TYPE_I2 = 26,
    TYPE_F6E2M3 = 27,
    TYPE_F6E3M2 = 28,
    TYPE_COUNT,
} Type;

typedef enum { CLASS_OTHER, CLASS_BOOL, CLASS_SIGNED, CLASS_UNSIGNED, CLASS_FLOAT } TypeClass;

// An element of a TYPE_STRING tensor. The bytes need no terminator.
typedef struct {
    const char *data;
    size_t length;
} String;

typedef struct {
    const char *name;   // As NumPy spells it: "float32".
    const char *c_name; // How emitted code stores it; NULL if it cannot.
    TypeClass class;
    int bits;  // As packed in an ONNX file.
    int bytes; // In memory, where a type below 8 bits takes a byte (sign-extended if signed).
} TypeInfo;

// A number that is no type gives the row of TYPE_NONE.
const TypeInfo *type_info(Type type);

static inline const char *type_name(Type type) {
    return type_info(type)->name;
}
static inline size_t type_bytes(Type type) {
    return (size_t)type_info(type)->bytes;
}
static inline bool type_is_float(Type type) {
    return type_info(type)->class == CLASS_FLOAT;
}
// Floats of fewer than 16 bits are too coarse to hold one.
static inline bool type_has_gradient(Type type) {
    return type_is_float(type) && type_info(type)->bits >= 16;
}
static inline bool type_is_signed(Type type) {
    return type_info(type)->class == CLASS_SIGNED;
}
static inline bool type_is_integer(Type type) {
    return type_is_signed(type) || type_info(type)->class == CLASS_UNSIGNED;
}

// Floats below 32 bits are for storage: arithmetic on them is done in float32.
static inline bool type_is_narrow_float(Type type) {
    return type_is_float(type) && type_info(type)->bits < 32;
}

#endif
