/* Austin Appleby's MurmurHash3, in its form of 32 bits. Parameters: the count and the seed. */
#ifndef TEMPRA_KERNELS_LIBRARY_MURMUR_H
#define TEMPRA_KERNELS_LIBRARY_MURMUR_H

#include "kernels/library/text.h"

static inline uint32_t murmur_rotated(uint32_t x, int bits) {
    return x << bits | x >> (32 - bits);
}

static inline uint32_t murmur_hash(const uint8_t *bytes, size_t length, uint32_t hash) {
    for (size_t at = 0; at < length; at += 4) {
        uint32_t word = 0;
        for (size_t i = 0; i < 4 && at + i < length; i++)
            word |= (uint32_t)bytes[at + i] << 8 * i;
        hash ^= murmur_rotated(word * 0xcc9e2d51U, 15) * 0x1b873593U;
        if (length - at >= 4)
            hash = murmur_rotated(hash, 13) * 5 + 0xe6546b64U;
    }
    hash ^= (uint32_t)length;
    hash = (hash ^ hash >> 16) * 0x85ebca6bU;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35U;
    return hash ^ hash >> 16;
}

/* spans[count], pool -> uint32[count] */
static inline int murmur_strings(void *const *tensors, const int64_t *parameters) {
    const int64_t *spans = tensors[0];
    uint32_t *hashes = tensors[2];
    for (int64_t i = 0; i < parameters[0]; i++)
        hashes[i] = murmur_hash(span_bytes(tensors[1], spans[i]), span_length(spans[i]),
                                (uint32_t)parameters[1]);
    return STATUS_OK;
}

/* uint64[count] -> uint32[count]. A third parameter says how many of each number's bytes count. */
static inline int murmur_numbers(void *const *tensors, const int64_t *parameters) {
    const uint64_t *numbers = tensors[0];
    uint32_t *hashes = tensors[1];
    for (int64_t i = 0; i < parameters[0]; i++) {
        uint8_t bytes[8];
        for (int k = 0; k < 8; k++)
            bytes[k] = (uint8_t)(numbers[i] >> 8 * k);
        hashes[i] = murmur_hash(bytes, parameters[2] == 4 ? 4 : 8, (uint32_t)parameters[1]);
    }
    return STATUS_OK;
}

#endif
