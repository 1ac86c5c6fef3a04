// What a GPU offers, and the tiles of its products. Kernels keep to what OpenCL 1.2's full profile
// and CUDA have in common, or to less if the device or the user says so.
#ifndef TEMPRA_BACKEND_GPU_DEVICE_H
#define TEMPRA_BACKEND_GPU_DEVICE_H

#include "target/options.h"

enum {
    GPU_FEWEST_THREADS = 64, // In a group.
    GPU_TILE_DEPTH = 16,
    GPU_TILE_PADDING = 4,    // Spreads the stores of a turned tile over the banks of shared memory.
    GPU_WIDEST_VALUES = 128, // Of fused attention.
    GPU_PROCESSORS = 108,    // So many groups fill a device. An A100 has that many.
    GPU_SHORTEST_PART = 128, // Of a sum that is split. A shorter one saves less than a launch.
};

// Kernels count in 32 bits, with room for a last group that overhangs.
#define GPU_MOST_ELEMENTS (((int64_t)1 << 31) - (1 << 20))

// All but `doubles` are set. `threads` is a power of two, unless it is too few.
DeviceLimits gpu_limits(const CompileOptions *options);

// What one group computes, and one thread of it in registers.
typedef struct {
    int rows, columns, thread_rows, thread_columns;
} GpuTile;

static inline int tile_threads(GpuTile tile) {
    return tile.rows / tile.thread_rows * (tile.columns / tile.thread_columns);
}

// The elements of shared memory through which a tile's operands pass.
int stage_length(GpuTile tile);

typedef struct {
    int64_t batch, rows, columns, depth;
    int element_bytes;
    bool may_split;
    bool large; // Take the tile that would suit a product with enough of them to fill the GPU.
} TileRequest;

// Sets `parts` to the number of groups that should share the sums of each tile.
GpuTile gpu_tile(DeviceLimits limits, TileRequest request, int64_t *parts);

#endif
