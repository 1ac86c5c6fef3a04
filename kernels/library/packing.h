/* Rows of small codes as streams of bits, lowest bit first. The codes are taken in groups, and a
   group is stored as the number whose digits they are. */
#ifndef TEMPRA_KERNELS_LIBRARY_PACKING_H
#define TEMPRA_KERNELS_LIBRARY_PACKING_H

#include "kernels/common/status.h"

#include <stdint.h>

enum {
    PACKING_ROWS,
    PACKING_CODES, /* In a row. */
    PACKING_WORD_BITS,
    PACKING_RADIX,
    PACKING_GROUP_CODES,
    PACKING_GROUP_BITS,
    PACKING_PARAMETER_COUNT
};

/* Words have 8 or 32 bits. */
static inline uint64_t packed_word(const void *words, int64_t word_bits, int64_t index) {
    return word_bits == 8 ? ((const uint8_t *)words)[index] : ((const uint32_t *)words)[index];
}

static inline void set_packed_word(void *words, int64_t word_bits, int64_t index, uint64_t word) {
    if (word_bits == 8)
        ((uint8_t *)words)[index] = (uint8_t)word;
    else
        ((uint32_t *)words)[index] = (uint32_t)word;
}

/* codes[rows, codes] -> words[rows, words] */
static inline int pack_codes(void *const *tensors, const int64_t *parameters) {
    const int64_t count = parameters[PACKING_CODES], word_bits = parameters[PACKING_WORD_BITS];
    const int64_t group = parameters[PACKING_GROUP_CODES], radix = parameters[PACKING_RADIX];
    for (int64_t row = 0, next = 0; row < parameters[PACKING_ROWS]; row++) {
        const uint8_t *codes = (const uint8_t *)tensors[0] + row * count;
        uint64_t word = 0;
        int64_t used = 0;
        for (int64_t first = 0; first < count; first += group) {
            uint64_t number = 0;
            for (int64_t i = first + group < count ? first + group : count; i-- > first;) {
                if (codes[i] >= radix)
                    return STATUS_VALUE;
                number = number * (uint64_t)radix + codes[i];
            }
            word |= number << used;
            /* The number's bits that are not yet stored start at `stored`. */
            int64_t stored = word_bits - used;
            for (used += parameters[PACKING_GROUP_BITS]; used >= word_bits; used -= word_bits) {
                set_packed_word(tensors[1], word_bits, next++, word);
                word = number >> stored;
                stored += word_bits;
            }
        }
        if (used)
            set_packed_word(tensors[1], word_bits, next++, word);
    }
    return STATUS_OK;
}

/* words[rows, words] -> codes[rows, codes] */
static inline int unpack_codes(void *const *tensors, const int64_t *parameters) {
    const int64_t count = parameters[PACKING_CODES], word_bits = parameters[PACKING_WORD_BITS];
    const int64_t group = parameters[PACKING_GROUP_CODES], bits = parameters[PACKING_GROUP_BITS];
    const uint64_t radix = (uint64_t)parameters[PACKING_RADIX];
    for (int64_t row = 0, next = 0; row < parameters[PACKING_ROWS]; row++) {
        uint8_t *codes = (uint8_t *)tensors[1] + row * count;
        uint64_t word = 0;
        int64_t left = 0; /* The bits of `word` that are not yet read, which are its highest. */
        for (int64_t first = 0; first < count; first += group) {
            uint64_t number = word >> (word_bits - left);
            for (; left < bits; left += word_bits) {
                word = packed_word(tensors[0], word_bits, next++);
                number |= word << left;
            }
            left -= bits;
            number &= ((uint64_t)1 << bits) - 1;
            int64_t i = first;
            for (; i < first + group - 1; i++, number /= radix)
                if (i < count)
                    codes[i] = (uint8_t)(number % radix);
            if (number >= radix)
                return STATUS_VALUE;
            if (i < count)
                codes[i] = (uint8_t)number;
        }
    }
    return STATUS_OK;
}

#endif
