// The table of elementwise operations, as text and as code.
#include "ir/map.h"

#include "kernels/common/scalar.h"

#include <string.h>

enum { LONG = MAP_IS_LONG, SLOW = MAP_IS_SLOW, LOGICAL = MAP_IS_LOGICAL, TEST = MAP_IS_TEST };

static const MapInfo infos[MAP_COUNT] = {
#define X(name, operands, traits, f, d, s, u, vector) \
    [MAP_##name] = {#name, operands, traits, #f, #d, #s, #u, #vector},
    MAP_TABLE(X)
#undef X
        [MAP_CAST] = {.name = "CAST", .operands = 1},
    [MAP_BITCAST] = {.name = "BITCAST", .operands = 1},
    [MAP_SELECT] = {.name = "SELECT", .operands = 3},
    [MAP_FLOOR_LINE] = {.name = "FLOOR_LINE", .operands = 3},
};

const MapInfo *map_info(MapOp op) {
    return &infos[op];
}

static const char *if_defined(const char *form) {
    return form && strcmp(form, "NONE") != 0 ? form : NULL;
}

const char *map_expression(MapOp op, Type operand) {
    const MapInfo *info = &infos[op];
    if (type_is_float(operand))
        return if_defined(operand == TYPE_F64   ? info->double_form
                          : operand == TYPE_F32 ? info->float_form
                                                : NULL);
    if (type_info(operand)->class == CLASS_OTHER)
        return NULL;
    return if_defined(type_is_signed(operand) ? info->signed_form : info->unsigned_form);
}

const char *map_vector_function(MapOp op) {
    return if_defined(infos[op].vector_form);
}

enum { NONE = 0 };

static float apply_float(MapOp op, float a, float b) {
    switch (op) {
#define X(name, operands, traits, f, d, s, u, vector) \
    case MAP_##name: return (float)(f);
        MAP_TABLE(X)
#undef X
    default: return 0;
    }
}

static double apply_double(MapOp op, double a, double b) {
    switch (op) {
#define X(name, operands, traits, f, d, s, u, vector) \
    case MAP_##name: return (double)(d);
        MAP_TABLE(X)
#undef X
    default: return 0;
    }
}

static int64_t apply_signed(MapOp op, int64_t a, int64_t b) {
    switch (op) {
#define X(name, operands, traits, f, d, s, u, vector) \
    case MAP_##name: return (int64_t)(s);
        MAP_TABLE(X)
#undef X
    default: return 0;
    }
}

static uint64_t apply_unsigned(MapOp op, uint64_t a, uint64_t b) {
    switch (op) {
#define X(name, operands, traits, f, d, s, u, vector) \
    case MAP_##name: return (uint64_t)(u);
        MAP_TABLE(X)
#undef X
    default: return 0;
    }
}

Scalar map_apply(MapOp op, Type operand, Scalar left, Scalar right) {
    if (operand == TYPE_F32) {
        const float result = apply_float(op, left.f32, right.f32);
        return map_has(op, MAP_IS_TEST) ? (Scalar){.u = result != 0} : (Scalar){.f32 = result};
    }
    if (operand == TYPE_F64) {
        const double result = apply_double(op, left.f64, right.f64);
        return map_has(op, MAP_IS_TEST) ? (Scalar){.u = result != 0} : (Scalar){.f64 = result};
    }
    if (type_is_signed(operand))
        return (Scalar){.i = apply_signed(op, left.i, right.i)};
    return (Scalar){.u = apply_unsigned(op, left.u, right.u)};
}

Scalar map_identity(MapOp op, Type type) {
    if (op == MAP_ADD || op == MAP_MUL)
        return scalar_cast(type, TYPE_I64, (Scalar){.i = op == MAP_MUL});
    const bool lowest = op == MAP_MAX;
    if (type_is_float(type))
        return scalar_cast(type, TYPE_F64, (Scalar){.f64 = lowest ? -INFINITY : INFINITY});
    const uint64_t sign = (uint64_t)1 << (type_info(type)->bits - 1);
    const uint64_t bits = type_is_signed(type) ? sign - !lowest : lowest ? 0 : UINT64_MAX;
    return scalar_cast(type, TYPE_U64, (Scalar){.u = bits});
}
