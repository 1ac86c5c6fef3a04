// What the kernels of products share.
#ifndef TEMPRA_BACKEND_GPU_PRODUCT_H
#define TEMPRA_BACKEND_GPU_PRODUCT_H

#include "backend/gpu/tiles.h"
#include "ir/builder.h"

// A product or a convolution, as `batch` products of matrices.
typedef struct {
    Size batch, rows, columns, depth;
    int batch_axes; // Of a matmul: the axes before its rows.
} Extent;

// product.c
Extent product_extent(const Kernel *kernel);

// split.c
typedef struct {
    GpuTile tile;
    Size parts; // The groups that share the sums of each tile.
} Tiles;

Tiles choose_tiles(Arena *arena, const Module *module, const CompileOptions *options,
                   const Kernel *kernel, bool may_split);
// True if its last operand is the memory for partial sums.
bool is_split(const Kernel *kernel);

// quantised.c
// The product with its weights as codes, or NULL if they are not of that kind.
Value quantised_product(Builder *b, Value old, const Value *inputs);
bool is_quantised(const Kernel *kernel);
// 1 for a run in which the tiles compute the product, and 0 if the kernel for few rows does.
Size runs_in_tiles(const Kernel *kernel);
Factor quantised_factor(GpuFunction *f);
void write_few_rows(GpuFunction *f);

#endif
