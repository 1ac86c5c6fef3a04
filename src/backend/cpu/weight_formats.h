// The ways in which kernels/cpu/product.h can find its weights stored.
#ifndef TEMPRA_BACKEND_CPU_WEIGHT_FORMATS_H
#define TEMPRA_BACKEND_CPU_WEIGHT_FORMATS_H

#include "ir/type.h"

typedef struct WeightFormat {
    const char *name;     // After WEIGHTS_ in the kernel.
    const char *parts[3]; // What it needs of kernels/cpu/parts.h.
    Type weights, sums;
    // How many elements of x, which fill `words` of 32 bits, are multiplied at a step. As many rows
    // of weights are interleaved: [panels, depth / width, width * panel].
    int width, words;
} WeightFormat;

static inline int elements_in_word(const WeightFormat *format) {
    return format->width / format->words;
}

extern const WeightFormat unpacked_floats, packed_floats, packed_float16, packed_bfloat16,
    float_pairs, int8_pairs, int16_pairs, int8_quads, int8_split_quads, int8_octets, bfloat16_pairs;

// Panels of floats as they are stored.
static inline const WeightFormat *float_format(Type type) {
    return type == TYPE_F16    ? &packed_float16
           : type == TYPE_BF16 ? &packed_bfloat16
                               : &packed_floats;
}

#endif
