// What the forms of Winograd's method share.
#ifndef TEMPRA_BACKEND_CPU_FORMS_WINOGRAD_H
#define TEMPRA_BACKEND_CPU_FORMS_WINOGRAD_H

#include "backend/cpu/product.h"

enum { CYCLES_PER_TRANSFORMED_VECTOR = 3 };
#define MARGIN 1.18

// The sizes that a convolution is tuned for. The first three are those of its result.
typedef struct {
    int64_t images, height, width, channels, features;
} ConvSizes;

// False unless it is a 3x3 convolution of stride 1 without groups.
bool winograd_sizes(Value conv, ConvSizes *sizes);

// The fields are those of kernels/cpu/winograd.h.
typedef struct {
    ConvSizes sizes;
    int patch, tile_vectors, tile_rows;
    bool is_inline;
    int64_t patches, block, position_step;
    int64_t scratch_floats; // For each thread.
    double cycles;
} WinogradTiling;

static inline int64_t position_count(const WinogradTiling *t) {
    return (int64_t)(t->patch + 2) * (t->patch + 2);
}

// Sets `patches`.
WinogradTiling winograd_patches(ConvSizes sizes, int patch);
// Once the tile is set: chooses the blocks for weights of this size, and returns their number.
int64_t winograd_blocks(const Target *target, WinogradTiling *t, int64_t weight_bytes);
// What transforming the inputs and the results takes.
double transform_cycles(const Target *target, const WinogradTiling *t);
// The whole tiling for weights that are stored transformed. `sizes.channels` counts words of 32
// bits.
WinogradTiling stored_tiling(const Site *site, ConvSizes sizes, int patch,
                             const WeightFormat *format);
// The arguments of a node whose details are a WinogradTiling, for close_product().
void open_winograd(Anchored *a);
// Those, and the call for floats.
void write_winograd(Anchored *a);

// What a tap adds to the value of the filter's polynomial at one of `span` points, divided by the
// product of that point's distances to the others. The last is infinity, and is not listed.
double tap_factor(const double *points, int span, int position, int taps, int tap);

// A microcontroller, which a target without vectors may be, has little room for its scratch memory.
static inline bool suits_winograd(const Site *site) {
    return site->agreed ||
           (site->target->lanes > 1 && !target_is_bare_metal(site->target) && site->w->known);
}

// A size as the forms tune for it.
static inline int64_t tuned_for(Size size, int64_t guess) {
    return min_int(likely_size(size, guess), 4096);
}

// An odd number of cache lines, so that rows which lie that far apart fall into different sets.
static inline int64_t odd_lines(int64_t floats) {
    return (ceil_div(floats, CACHE_LINE / 4) | 1) * (CACHE_LINE / 4);
}

#endif
