/* What the kernels of Winograd's method share, whether they work along two axes or along one. */
#ifndef TEMPRA_KERNELS_CPU_WINOGRAD_SHARED_H
#define TEMPRA_KERNELS_CPU_WINOGRAD_SHARED_H

#include "kernels/cpu/product.h"

/* How much larger than an output's window another input of its patch may be. It then leaks about
   1e-5 of the window's own size into a sum that should not have it. */
enum { WINOGRAD_SPREAD = 256 };

enum { MENDED_DIRECTLY = -1 };

INLINE float largest_magnitude(const float *x, ptrdiff_t count) {
    vfloat largest = vabs(vload_part(x + count - count % LANES, (int)(count % LANES)));
    ROLLED
    for (ptrdiff_t i = 0; i + LANES <= count; i += LANES)
        largest = vmax(largest, vabs(vload(x + i)));
    return vmax_lanes(largest);
}

typedef struct {
    float *items;
    ptrdiff_t row_step;
} Results;

/* The epilogue of each position's product. */
INLINE void keep_result(const void *context, ptrdiff_t row, ptrdiff_t column, vfloat value,
                        vint integer, int lanes) {
    const Results *results = context;
    (void)integer, (void)lanes;
    vstore(results->items + row * results->row_step + column, value);
}

#endif
