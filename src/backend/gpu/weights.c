// The weights on the device. They take one buffer, or several if the device has none so large.
#include "backend/gpu/dialect.h"

#include "backend/gpu/device.h"

WeightPiece weight_piece(const Program *program, int64_t offset) {
    const int64_t most = gpu_limits(program->options).buffer_bytes;
    const Bundle *bundle = program->bundle;
    WeightPiece piece = {0, 0, program->weights_bytes};
    for (size_t i = 0; piece.end - piece.start > most && i < bundle->weights.count; i++) {
        const int64_t start = bundle->weights.items[i]->offset,
                      end = i + 1 < bundle->weights.count ? bundle->weights.items[i + 1]->offset
                                                          : program->weights_bytes;
        if (end - piece.start <= most || start == piece.start)
            continue;
        if (start > offset)
            return (WeightPiece){piece.number, piece.start, start};
        piece = (WeightPiece){piece.number + 1, start, piece.end};
    }
    return piece;
}

int weight_piece_count(const Program *program) {
    return weight_piece(program, program->weights_bytes).number + 1;
}
