// A group's product of two matrices: tiles of both pass through shared memory, while the next ones
// wait in registers, and each thread sums a small tile of the result in registers too.
#ifndef TEMPRA_BACKEND_GPU_TILES_H
#define TEMPRA_BACKEND_GPU_TILES_H

#include "backend/gpu/function.h"

// An operand, as expressions of `k` and of `row` or `column`.
typedef struct {
    const char *first; // The tile's first row or column.
    const char *setup; // A declaration that the next two need, or NULL.
    const char *inside, *value;
    bool along_depth; // Its memory is denser along k.
} Factor;

// What sums of this type are held in. Integers are unsigned, so that they wrap.
Type sum_type(Type type);
// An element of a kernel's operand, as that type.
const char *widened(Arena *arena, Type sum, Type stored, const char *element);

// Declares a thread's sums as zeros.
void declare_sums(GpuFunction *f, GpuTile tile, Type sum, const char *name);
// Sums from `first` up to `depth`, through the shared array `stage`.
void write_tile_product(GpuFunction *f, GpuTile tile, Type sum, const char *name, const char *first,
                        const char *depth, Factor left, Factor right);
// Opens loops over the thread's sums [i][j], and defines their place in the tile as `r` and `c`.
void open_sums(GpuFunction *f, GpuTile tile);
void close_sums(GpuFunction *f);
// Puts the sums into `stage`, and opens a rolled loop in which `value` is that of `row` and
// `column`. So an epilogue is written once, and its stores are coalesced.
void open_results(GpuFunction *f, GpuTile tile, Type sum, const char *name, int pitch,
                  bool down_columns, Size rows, Size columns);

// The operand of a matmul. `prefix` goes before its pointer, and `depth` names the index of k.
Factor matrix_factor(GpuFunction *f, const Kernel *kernel, int operand, const char *prefix,
                     int batch_axes, const char *depth);

#endif
