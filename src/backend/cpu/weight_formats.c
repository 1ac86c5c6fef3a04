// The table of weight formats.
#include "backend/cpu/weight_formats.h"

#define INTEGERS(name) \
#name, {"USES_" #name, "USES_NARROW", "USES_INTEGER_SUMS" }, TYPE_I8, TYPE_I32

const WeightFormat unpacked_floats = {"UNPACKED", {"USES_UNPACKED"}, TYPE_F32, TYPE_F32, 1, 1};
const WeightFormat packed_floats = {"FLOAT32", {0}, TYPE_F32, TYPE_F32, 1, 1};
const WeightFormat packed_float16 = {"FLOAT16", {"USES_HALVES"}, TYPE_F16, TYPE_F32, 1, 1};
const WeightFormat packed_bfloat16 = {"BFLOAT16", {"USES_HALVES"}, TYPE_BF16, TYPE_F32, 1, 1};
const WeightFormat float_pairs = {"FLOAT_PAIRS", {"USES_FLOAT_PAIRS"}, TYPE_F32, TYPE_F32, 2, 2};
const WeightFormat bfloat16_pairs = {
    "BFLOAT16_PAIRS", {"USES_BFLOAT16_PAIRS", "USES_NARROW"}, TYPE_BF16, TYPE_F32, 2, 1};
const WeightFormat int8_pairs = {INTEGERS(PAIRS), 2, 1};
const WeightFormat int16_pairs = {
    "SHORTS", {"USES_SHORTS", "USES_NARROW", "USES_INTEGER_SUMS"}, TYPE_I16, TYPE_I32, 2, 1};
const WeightFormat int8_quads = {INTEGERS(QUADS), 4, 1};
const WeightFormat int8_split_quads = {INTEGERS(SPLIT_QUADS), 4, 2};
const WeightFormat int8_octets = {INTEGERS(OCTETS), 8, 2};
