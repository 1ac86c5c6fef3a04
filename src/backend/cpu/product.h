// What the forms share whose kernels take the arguments of kernels/cpu/product.h.
#ifndef TEMPRA_BACKEND_CPU_PRODUCT_H
#define TEMPRA_BACKEND_CPU_PRODUCT_H

#include "backend/cpu/forms/form.h"
#include "backend/cpu/weight_formats.h"

enum { CACHE_LINE = 64 };

// A product as its kernel sees it, once strides and blocks are known.
typedef struct {
    Size rows, columns;
    Size depth;         // Of one tap, which may be several of a convolution's own.
    Size run;           // The rows that tiles divide: all, or one line of pixels.
    int64_t row_floats; // The elements of input that a row adds to the cache.
    bool has_taps;
} Product;

// Multiplying int16 needs a register of its own, which a tile of three vectors may lack.
static inline int vectors_for_format(const Target *target, const WeightFormat *format,
                                     int vectors) {
    const bool has_pairs = format == &int8_pairs || format == &int16_pairs;
    return has_pairs && vectors == 3 && target->registers <= 16 ? 2 : vectors;
}

// The batch axes that cannot join the rows, because the weights differ or the input is uneven.
int count_batch_axes(const Anchored *a, Size *row_step);

// True if a convolution reads each pixel once, at even steps, as a matrix product reads its rows.
bool is_pointwise(const Anchored *a, Size *row_step);

// Writes the loops, the epilogue, and the arguments up to the tiling. With `in_lines`, the input
// of a convolution has been padded, and tiles must stay within a line of pixels.
Product open_product(Anchored *a, bool in_lines);
// The rest for register tiles.
void write_tiling(const Anchored *a, const Product *p);
// Calls the function with those arguments, and closes the loops.
void close_product(const Anchored *a, const char *function);
// All three.
void write_product(Anchored *a);

// Parts of a tiling.
void write_format(const Anchored *a);
void write_shared_panel(const Anchored *a);
void write_tiles(const Anchored *a, Size run, int height, int vectors, Size columns);
void write_split(const Anchored *a, const Product *p, int height, int64_t weight_bytes, int panel);
// The same from the arguments of splits_columns().
void write_splitting(const Anchored *a, Size rows, int height, int64_t few, Size columns,
                     int panel);

// For a product whose weights are panels: [batch or groups, panels, depth, panel].
void verify_packed(const Verifier *verifier, Value node);

#endif
