/* Strings. A tensor of them is a pool of bytes and, for each string, a span of that pool. */
#ifndef TEMPRA_KERNELS_TEXT_H
#define TEMPRA_KERNELS_TEXT_H

#include "status.h"

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline int64_t span_of(int64_t start, int64_t length) {
    return start << 32 | length;
}

static inline size_t span_length(int64_t span) {
    return (size_t)(span & 0xffffffff);
}

static inline const uint8_t *span_bytes(const void *pool, int64_t span) {
    return (const uint8_t *)pool + (span >> 32);
}

/* Returns the end of the copy. */
static inline uint8_t *span_copy(uint8_t *to, const void *pool, int64_t span) {
    if (!span_length(span))
        return to;
    memcpy(to, span_bytes(pool, span), span_length(span));
    return to + span_length(span);
}

/* spans[count], pool -> the strings, one after another. */
static inline int text_pack(void *const *tensors, const int64_t *parameters) {
    const int64_t *spans = tensors[0];
    uint8_t *to = tensors[2];
    for (int64_t i = 0; i < parameters[0]; i++)
        to = span_copy(to, tensors[1], spans[i]);
    return STATUS_OK;
}

#endif
