// The table of element types.
#include "ir/type.h"

static const TypeInfo types[TYPE_COUNT] = {
    [TYPE_NONE] = {"undefined", NULL, CLASS_OTHER, 0, 0},
    [TYPE_F32] = {"float32", "float", CLASS_FLOAT, 32, 4},
    [TYPE_F64] = {"float64", "double", CLASS_FLOAT, 64, 8},
    [TYPE_F16] = {"float16", "uint16_t", CLASS_FLOAT, 16, 2},
    [TYPE_BF16] = {"bfloat16", "uint16_t", CLASS_FLOAT, 16, 2},
    [TYPE_F8E4M3FN] = {"float8_e4m3fn", "uint8_t", CLASS_FLOAT, 8, 1},
    [TYPE_F8E4M3FNUZ] = {"float8_e4m3fnuz", "uint8_t", CLASS_FLOAT, 8, 1},
    [TYPE_F8E5M2] = {"float8_e5m2", "uint8_t", CLASS_FLOAT, 8, 1},
    [TYPE_F8E5M2FNUZ] = {"float8_e5m2fnuz", "uint8_t", CLASS_FLOAT, 8, 1},
    [TYPE_F8E8M0] = {"float8_e8m0fnu", "uint8_t", CLASS_FLOAT, 8, 1},
    [TYPE_F6E2M3] = {"float6_e2m3fn", "uint8_t", CLASS_FLOAT, 6, 1},
    [TYPE_F6E3M2] = {"float6_e3m2fn", "uint8_t", CLASS_FLOAT, 6, 1},
    [TYPE_F4E2M1] = {"float4_e2m1fn", "uint8_t", CLASS_FLOAT, 4, 1},
    [TYPE_I64] = {"int64", "int64_t", CLASS_SIGNED, 64, 8},
    [TYPE_I32] = {"int32", "int32_t", CLASS_SIGNED, 32, 4},
    [TYPE_I16] = {"int16", "int16_t", CLASS_SIGNED, 16, 2},
    [TYPE_I8] = {"int8", "int8_t", CLASS_SIGNED, 8, 1},
    [TYPE_I4] = {"int4", "int8_t", CLASS_SIGNED, 4, 1},
    [TYPE_I2] = {"int2", "int8_t", CLASS_SIGNED, 2, 1},
    [TYPE_U64] = {"uint64", "uint64_t", CLASS_UNSIGNED, 64, 8},
    [TYPE_U32] = {"uint32", "uint32_t", CLASS_UNSIGNED, 32, 4},
    [TYPE_U16] = {"uint16", "uint16_t", CLASS_UNSIGNED, 16, 2},
    [TYPE_U8] = {"uint8", "uint8_t", CLASS_UNSIGNED, 8, 1},
    [TYPE_U4] = {"uint4", "uint8_t", CLASS_UNSIGNED, 4, 1},
    [TYPE_U2] = {"uint2", "uint8_t", CLASS_UNSIGNED, 2, 1},
    [TYPE_BOOL] = {"bool", "uint8_t", CLASS_BOOL, 8, 1},
    [TYPE_STRING] = {"string", NULL, CLASS_OTHER, 0, sizeof(String)},
    [TYPE_COMPLEX64] = {"complex64", NULL, CLASS_OTHER, 64, 8},
    [TYPE_COMPLEX128] = {"complex128", NULL, CLASS_OTHER, 128, 16},
};

const TypeInfo *type_info(Type type) {
    return &types[(unsigned)type < TYPE_COUNT ? type : TYPE_NONE];
}
