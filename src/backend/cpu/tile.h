// Register tiles for matrix products and convolutions on a CPU.
#ifndef TEMPRA_BACKEND_CPU_TILE_H
#define TEMPRA_BACKEND_CPU_TILE_H

#include "target/hints.h"
#include "target/target.h"

// How many vectors wide the tile of a product of this size should be.
int tile_vectors(const Target *target, int64_t rows, int64_t depth, int64_t columns);
// True if it can be this wide.
bool suits_tiles(const Target *target, int vectors, int64_t columns);

// How many rows a tile of that width should have.
int tile_rows(const Target *target, int vectors, int64_t rows);

// What one step along the inner dimension then costs for each row.
double row_step_cycles(const Target *target, int vectors, int64_t rows);

// A whole product in its best tile, with all its operands at hand.
double product_cycles(const Target *target, int64_t rows, int64_t depth, int64_t columns);

#endif
