/* GGUF's blocks of quantised weights, as ONNX's DequantizePacked defines them. In every format, a
   weight is a small integer, its code, times a scale and perhaps plus an offset. A run of
   neighbours shares those two. The formats differ in where a block keeps their bits. */
#ifndef TEMPRA_KERNELS_LIBRARY_GGUF_H
#define TEMPRA_KERNELS_LIBRARY_GGUF_H

#include "kernels/common/convert.h"
#include "kernels/common/status.h"

enum {
    GGUF_Q1_0,
    GGUF_Q2_0,
    GGUF_Q4_0,
    GGUF_Q4_1,
    GGUF_Q5_0,
    GGUF_Q5_1,
    GGUF_Q8_0,
    GGUF_Q8_1,
    GGUF_Q2_K,
    GGUF_Q3_K,
    GGUF_Q4_K,
    GGUF_Q5_K,
    GGUF_Q6_K,
    GGUF_Q8_K,
    GGUF_IQ1_S,
    GGUF_IQ1_M,
    GGUF_IQ2_XXS,
    GGUF_IQ2_XS,
    GGUF_IQ2_S,
    GGUF_IQ3_XXS,
    GGUF_IQ3_S,
    GGUF_IQ4_NL,
    GGUF_IQ4_XS,
    GGUF_TQ1_0,
    GGUF_TQ2_0,
    GGUF_MXFP4,
    GGUF_NVFP4
};

enum { GGUF_FORMAT, GGUF_BLOCKS, GGUF_BLOCK_BYTES, GGUF_BLOCK_RESULTS, GGUF_PARAMETER_COUNT };

/* Field i, where each `width` bytes hold that many fields in their lowest bits, as many more in the
   bits above those, and so on. */
static inline int gguf_field(const uint8_t *bytes, unsigned i, unsigned bits, unsigned width) {
    const unsigned fields = width * 8 / bits;
    return bytes[i / fields * width + i % width] >> i % fields / width * bits & ((1 << bits) - 1);
}

/* Up to 9 bits of a little-endian number, from bit `first`. */
static inline int gguf_bits(const uint8_t *bytes, unsigned first, unsigned count) {
    return (bytes[first / 8] | bytes[(first + count - 1) / 8] << 8) >> first % 8 &
           ((1 << count) - 1);
}

static inline float gguf_half(const uint8_t *bytes) {
    return from_float16((uint16_t)(bytes[0] | bytes[1] << 8));
}

static inline int gguf_signed(int magnitude, int negative) {
    return negative ? -magnitude : magnitude;
}

/* Of eight signs, seven are stored. The last makes the number of negative ones even. */
static inline int gguf_even_sign(int seven, unsigned i) {
    int parity = seven ^ seven >> 4;
    parity ^= parity >> 2;
    return (i % 8 == 7 ? parity ^ parity >> 1 : seven >> i % 8) & 1;
}

/* A byte is a fraction of 256, whose digits in base 3 are the codes. */
static inline int gguf_ternary(const uint8_t *block, unsigned i) {
    const unsigned first = i < 160   ? 0
                           : i < 240 ? 160
                                     : 240,
                   width = i < 160   ? 32
                           : i < 240 ? 16
                                     : 4;
    int fraction = block[first / 5 + i % width];
    for (unsigned digit = (i - first) / width; digit; digit--)
        fraction = fraction * 3 & 255;
    return (fraction * 3 >> 8) - 1;
}

/* The formats in which an index picks a row of 4 or 8 magnitudes from a codebook. The codes of
   IQ1 count in eighths, since those formats move each row by an eighth. */
static inline int gguf_vector_code(int format, const uint8_t *b, unsigned i, const int8_t *book) {
    const unsigned eight = i / 8, part = eight % 4, run = i / 32;
    switch (format) {
    case GGUF_IQ1_S: {
        const int row = b[2 + eight] | gguf_bits(b + 34, 16 * run + 3 * part, 3) << 8;
        return 8 * book[8 * row + i % 8] + gguf_signed(1, b[35 + 2 * run] >> 7);
    }
    case GGUF_IQ1_M: {
        const int high = gguf_field(b + 32, eight, 4, 1), row = b[eight] | (high & 7) << 8;
        return 8 * book[8 * row + i % 8] + gguf_signed(1, high >> 3);
    }
    case GGUF_IQ2_XXS:
        return gguf_signed(book[8 * b[2 + 8 * run + part] + i % 8],
                           gguf_even_sign(gguf_bits(b + 6, 64 * run + 7 * part, 7), i));
    case GGUF_IQ2_XS:
        return gguf_signed(book[8 * gguf_bits(b + 2, 16 * eight, 9) + i % 8],
                           gguf_even_sign(b[3 + 2 * eight] >> 1, i));
    case GGUF_IQ2_S:
        return gguf_signed(book[8 * (b[2 + eight] | gguf_field(b + 66, eight, 2, 1) << 8) + i % 8],
                           gguf_field(b + 34, i, 1, 1));
    case GGUF_IQ3_XXS:
        return gguf_signed(book[4 * b[2 + i / 4] + i % 4],
                           gguf_even_sign(gguf_bits(b + 66, 32 * run + 7 * part, 7), i));
    default:
        return gguf_signed(book[4 * (b[2 + i / 4] | gguf_field(b + 66, i / 4, 1, 1) << 8) + i % 4],
                           gguf_field(b + 74, i, 1, 1));
    }
}

static inline int gguf_code(int format, const uint8_t *b, unsigned i, const int8_t *book) {
    switch (format) {
    case GGUF_Q1_0: return 2 * gguf_field(b + 2, i, 1, 1) - 1;
    case GGUF_Q2_0: return gguf_field(b + 2, i, 2, 1) - 1;
    case GGUF_Q4_0: return gguf_field(b + 2, i, 4, 16) - 8;
    case GGUF_Q4_1: return gguf_field(b + 4, i, 4, 16);
    case GGUF_Q5_0: return gguf_field(b + 6, i, 4, 16) + 16 * gguf_field(b + 2, i, 1, 1) - 16;
    case GGUF_Q5_1: return gguf_field(b + 8, i, 4, 16) + 16 * gguf_field(b + 4, i, 1, 1);
    case GGUF_Q8_0: return (int)wrap_signed(b[2 + i], 8);
    case GGUF_Q8_1:
    case GGUF_Q8_K: return (int)wrap_signed(b[4 + i], 8);
    case GGUF_Q2_K: return gguf_field(b + 16, i, 2, 32);
    case GGUF_Q3_K: return gguf_field(b + 32, i, 2, 32) + 4 * gguf_field(b, i, 1, 32) - 4;
    case GGUF_Q4_K: return gguf_field(b + 16, i, 4, 32);
    case GGUF_Q5_K: return gguf_field(b + 48, i, 4, 32) + 16 * gguf_field(b + 16, i, 1, 32);
    case GGUF_Q6_K: return gguf_field(b, i, 4, 64) + 16 * gguf_field(b + 128, i, 2, 32) - 32;
    case GGUF_IQ4_NL: return book[gguf_field(b + 2, i, 4, 16)];
    case GGUF_IQ4_XS: return book[gguf_field(b + 8, i, 4, 16)];
    case GGUF_TQ1_0: return gguf_ternary(b, i);
    case GGUF_TQ2_0: return gguf_field(b, i, 2, 32) - 1;
    case GGUF_MXFP4: return book[gguf_field(b + 1, i, 4, 16)];
    case GGUF_NVFP4: return book[gguf_field(b + 4, i, 4, 8)];
    default: return gguf_vector_code(format, b, i, book);
    }
}

/* Q4_K and Q5_K keep eight scales (side 0) and eight minima (side 1), of 6 bits, in 12 bytes. */
static inline float gguf_six_bits(const uint8_t *b, unsigned run, unsigned side) {
    const int own = b[4 + 4 * side + run % 4];
    return (float)(run < 4 ? own & 63 : (b[8 + run] >> 4 * side & 15) | own >> 6 << 4);
}

static inline float gguf_odd(int number) {
    return (float)(2 * number + 1);
}

static inline float gguf_scale(int format, const uint8_t *b, unsigned run) {
    switch (format) {
    case GGUF_Q2_K: return gguf_half(b + 80) * (float)(b[run] & 15);
    case GGUF_Q3_K:
        return gguf_half(b + 108) *
               (float)(gguf_field(b + 96, run, 4, 8) + 16 * gguf_field(b + 104, run, 2, 4) - 32);
    case GGUF_Q4_K:
    case GGUF_Q5_K: return gguf_half(b) * gguf_six_bits(b, run, 0);
    case GGUF_Q6_K: return gguf_half(b + 208) * (float)wrap_signed(b[192 + run], 8);
    case GGUF_Q8_K:
        return float_of_bits(b[0] | (uint32_t)b[1] << 8 | (uint32_t)b[2] << 16 |
                             (uint32_t)b[3] << 24);
    case GGUF_IQ1_S: return gguf_half(b) * gguf_odd(b[35 + 2 * run] >> 4 & 7) / 8;
    case GGUF_IQ1_M: {
        const int half = b[49] >> 4 | (b[51] & 0xf0) | b[53] >> 4 << 8 | b[55] >> 4 << 12;
        return from_float16((uint16_t)half) *
               gguf_odd(gguf_bits(b + 48, run / 4 * 16 + run % 4 * 3, 3)) / 8;
    }
    case GGUF_IQ2_XXS: return gguf_half(b) * gguf_odd(b[9 + 8 * run] >> 4) / 8;
    case GGUF_IQ2_XS: return gguf_half(b) * gguf_odd(gguf_field(b + 66, run, 4, 1)) / 8;
    case GGUF_IQ2_S: return gguf_half(b) * gguf_odd(gguf_field(b + 74, run, 4, 1)) / 8;
    case GGUF_IQ3_XXS: return gguf_half(b) * gguf_odd(b[69 + 4 * run] >> 4) / 4;
    case GGUF_IQ3_S: return gguf_half(b) * gguf_odd(gguf_field(b + 106, run, 4, 1));
    case GGUF_IQ4_XS:
        return gguf_half(b) *
               (float)(gguf_field(b + 4, run, 4, 1) + 16 * gguf_field(b + 2, run, 2, 1) - 32);
    case GGUF_TQ1_0: return gguf_half(b + 52);
    case GGUF_TQ2_0: return gguf_half(b + 64);
    /* The codes of these two count in halves. */
    case GGUF_MXFP4: return ldexpf(1, b[0] - 128);
    case GGUF_NVFP4: return b[run] == 127 ? 0 : widen_magnitude(b[run] & 127U, 3, 8);
    default: return gguf_half(b);
    }
}

static inline float gguf_offset(int format, const uint8_t *b, unsigned run) {
    switch (format) {
    case GGUF_Q2_K: return -gguf_half(b + 82) * (float)(b[run] >> 4);
    case GGUF_Q4_K:
    case GGUF_Q5_K: return -gguf_half(b + 2) * gguf_six_bits(b, run, 1);
    default: return gguf_half(b + 2);
    }
}

/* blocks, a codebook -> int8 codes */
static inline int gguf_codes(void *const *tensors, const int64_t *parameters) {
    const int format = (int)parameters[GGUF_FORMAT];
    const unsigned count = (unsigned)parameters[GGUF_BLOCK_RESULTS];
    const uint8_t *block = tensors[0];
    const int8_t *book = tensors[1];
    int8_t *codes = tensors[2];
    for (int64_t k = 0; k < parameters[GGUF_BLOCKS]; k++, block += parameters[GGUF_BLOCK_BYTES])
        for (unsigned i = 0; i < count; i++)
            *codes++ = (int8_t)gguf_code(format, block, i, book);
    return STATUS_OK;
}

/* blocks -> a float32 for each run */
static inline int gguf_each_run(void *const *tensors, const int64_t *parameters,
                                float (*read)(int format, const uint8_t *b, unsigned run)) {
    const uint8_t *block = tensors[0];
    float *results = tensors[1];
    for (int64_t k = 0; k < parameters[GGUF_BLOCKS]; k++, block += parameters[GGUF_BLOCK_BYTES])
        for (unsigned run = 0; run < parameters[GGUF_BLOCK_RESULTS]; run++)
            *results++ = read((int)parameters[GGUF_FORMAT], block, run);
    return STATUS_OK;
}

static inline int gguf_scales(void *const *tensors, const int64_t *parameters) {
    return gguf_each_run(tensors, parameters, gguf_scale);
}

static inline int gguf_offsets(void *const *tensors, const int64_t *parameters) {
    return gguf_each_run(tensors, parameters, gguf_offset);
}

#endif
