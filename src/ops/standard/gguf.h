// The codebooks of GGUF's formats.
#ifndef TEMPRA_OPS_STANDARD_GGUF_H
#define TEMPRA_OPS_STANDARD_GGUF_H

#include <stdint.h>

// A row is `width` fields of 16 / `width` bits, lowest first, each of which picks a level.
typedef struct {
    int row_count, width;
    const uint16_t *rows;
    int8_t levels[16];
} Codebook;

extern const Codebook iq1s_codebook, iq2xxs_codebook, iq2xs_codebook, iq2s_codebook,
    iq3xxs_codebook, iq3s_codebook;

#endif
