// Recognising 8-bit operands, for use_integer_sums() and prepare_for_cpu().
#ifndef TEMPRA_OPT_QUANTIZED_H
#define TEMPRA_OPT_QUANTIZED_H

#include "ir/builder.h"

// An int32 product of 8-bit operands less their zero points, with constant weights, taken apart:
// it equals the product of `x` and `w`, plus `offsets` times the product of `x` and ones.
typedef struct {
    Value x;            // int16
    Value stored, zero; // The bytes whose difference it is, the second not broadcast; or NULL.
    Value w;            // int8, folded
    Value totals;       // int32: the sum of each of its columns.
    Value offsets;      // int32, one for each column; or NULL if all are zero.
    int64_t heaviest;   // No column of `w` has magnitudes that add up to more.
} NarrowProduct;

bool narrow_product(Builder *b, Value x, Value w, NarrowProduct *narrow);

// True if every element is an 8-bit integer, or the difference of two of one type.
bool is_centred(Builder *b, Value x);
// A centred value, computed in another type from the start.
Value centred_as(Builder *b, Value x, Type type);
// The bytes and the zero point whose difference a centred value is, the second not broadcast. False
// if it is no such difference.
bool find_stored(Builder *b, Value x, Value *stored, Value *zero);
// Splits (x - zero) * scale. The scale keeps a length of 1 wherever it repeats.
bool split_scale(Builder *b, Value operand, Value *centred, Value *scale);

#endif
