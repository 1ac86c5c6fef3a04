// Finding the codes, scales and zero points from which a matrix of weights is dequantised.
#ifndef TEMPRA_BACKEND_CODES_H
#define TEMPRA_BACKEND_CODES_H

#include "ir/builder.h"

// Weight [k, n] is (code - zero) * scale, from element k * steps[0] + n * steps[1] of `product`.
typedef struct {
    Value product;       // That multiplication.
    Value codes;         // Of its shape.
    Value scales, zeros; // Not broadcast. There may be no zeros.
    Value offsets;       // In place of zeros, what is added to the product; or NULL.
    int64_t depth, columns, steps[2];
    int64_t block;   // The rows that share a scale and a zero.
    bool in_float16; // Each weight is then rounded to that type.
} Dequantised;

// False unless all the matrices of w are one, which is made from constants in that way.
bool find_dequantised(Arena *arena, Value w, Dequantised *found);

// The same in the layout of kernels/cpu/quantised.h.
typedef struct {
    Value codes, scales, zeros; // The last is NULL if they are all `zero`.
    int64_t depth, block;
    int bits, zero;
    bool tabled; // `zeros` is instead a table of the values that the codes stand for.
} Coded;

// False if the codes are neither integers that fit a byte nor 16 values, or the blocks do not fill
// whole words. The depth is padded to whole words, and to a multiple of `unit`.
bool pack_codes(Builder *b, const Dequantised *from, int panel, int64_t unit, Coded *coded);

// True if it depends only on constants, whether or not it would be folded.
bool is_constant_weight(Value w);

#endif
