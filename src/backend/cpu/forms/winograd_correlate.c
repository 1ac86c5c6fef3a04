// The gradient of a 3x3 convolution's weights, by the transpose of Winograd's method for 4x4
// patches. For each of the 36 positions, a product of channels by features sums over a block of
// patches.
#include "backend/cpu/forms/winograd.h"

#include <inttypes.h>

enum {
    // A correlation sums over this many patches, for which the kernel has a bit each, and then
    // takes about this long to turn a vector's 36 sums into taps.
    MOST_SUMMED_PATCHES = 64,
    CYCLES_PER_VECTOR_OF_TAPS = 70,
    // Its inputs for one position then fill about half of the first-level cache.
    CHUNK_CHANNELS = 48,
};

// The fields are those of kernels/cpu/winograd_correlate.h.
typedef struct {
    ConvSizes sizes;
    int tile_vectors, tile_rows;
    int64_t block, row_step, chunk, position_step;
} CorrelationTiling;

static double cost(const Site *site, Tiling *tiling) {
    const Target *target = site->target;
    if (!is_float(site, PRIM_CORRELATE) || size_is(shape_count(site->old->shape), 0))
        return INFINITY;
    const Node conv = correlated_conv(site->old);
    ConvSizes sizes;
    if (!winograd_sizes(&conv, &sizes))
        return INFINITY;
    const int64_t patches =
        max_int(sizes.images * ceil_div(sizes.height, 4) * ceil_div(sizes.width, 4), 1);
    const int64_t blocks = ceil_div(patches, MOST_SUMMED_PATCHES);
    CorrelationTiling t = {.sizes = sizes,
                           .tile_vectors = tile_vectors(target, sizes.channels, 0, sizes.features),
                           .block = MOST_SUMMED_PATCHES,
                           .row_step = odd_lines(sizes.channels)};
    t.tile_rows = tile_rows(target, t.tile_vectors, sizes.channels);
    const int64_t chunks = max_int((sizes.channels + CHUNK_CHANNELS / 2) / CHUNK_CHANNELS, 1);
    t.chunk = round_up(ceil_div(sizes.channels, chunks), t.tile_rows);
    const int64_t panel = (int64_t)t.tile_vectors * target->lanes;
    t.position_step = odd_lines(t.block * (t.row_step + panel + 1) + t.chunk * panel);
    const int64_t vectors = ceil_div(sizes.features, target->lanes);
    const double cycles = 36 * product_cycles(target, sizes.channels, patches, sizes.features) +
                          36.0 * CYCLES_PER_TRANSFORMED_VECTOR * (double)patches *
                              (double)(ceil_div(sizes.channels, target->lanes) + vectors) +
                          (double)(blocks * sizes.channels * vectors) * CYCLES_PER_VECTOR_OF_TAPS;
    tiling->scratch = 36 * t.position_step;
    tiling->details = arena_copy(site->b->arena, &t, sizeof t);
    const bool suits = (target->lanes > 1 && !target_is_bare_metal(target)) ||
                       wants_variant(site->options, "winograd");
    return suits && tiling->scratch <= INT32_MAX ? MARGIN * cycles : INFINITY;
}

static Value build(const Site *site, Node node) {
    return build_like(site->b, &node, (Value[]){site->x, site->w});
}

static void write(Anchored *a) {
    const Node node = correlated_conv(a->anchor);
    Anchored conv = *a;
    conv.anchor = &node;
    KernelFunction *function = conv.function;
    const CorrelationTiling tiling = *(const CorrelationTiling *)node.tiling.details;
    const ConvSizes sizes = tiling.sizes;
    Writer *w = conv.code;
    use_zeros(a, sizes.channels);
    line(w, "const WinogradCorrelation p = {");
    line(w, ".conv = {");
    line(w, ".product = {");
    line(w, ".x = p0, .zeros = zeros, .depth = %" PRId64 ", .columns = %" PRId64 ",",
         sizes.channels, sizes.features);
    write_geometry(&conv, false);
    line(w, ".tile_rows = %d, .tile_vectors = %d, %s,", tiling.tile_rows, tiling.tile_vectors,
         part_fields(function));
    line(w, "},");
    line(w, ".images = %s, .patch = 4, .block = %" PRId64 ",",
         c_size(conv.sizes, dim_of(conv.anchor, 0)), tiling.block);
    line(w, ".scratch = p2, .position_step = %" PRId64 ",", tiling.position_step);
    line(w, "},");
    line(w, ".g = p1, .y = p3, .row_step = %" PRId64 ", .chunk = %" PRId64 ",", tiling.row_step,
         tiling.chunk);
    line(w, "};");
    line(w, "winograd_correlate(&p);");
}

const CpuForm winograd_correlate_form = {{"winograd", "winograd %s", {1, MAX_RANK}, verify_plain},
                                         {"winograd"},
                                         .is_optimisation = true,
                                         .rounds_more = true,
                                         .cost = cost,
                                         .build = build,
                                         .write = write};
