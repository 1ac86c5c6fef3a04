// A GPU's limits, and the cost model of tiles. That is reasoned from the hardware, and not fitted
// to timings.
#include "backend/gpu/device.h"

#include "base/arena.h"

#include <math.h>

// In multiply-adds of one processor. A launch takes about 3 microseconds.
enum { LOAD_COST = 8, LATENCY = 512, LAUNCH = 300000 };
enum { MOST_SUMS = 64 }; // In the registers of a thread.

DeviceLimits gpu_limits(const CompileOptions *options) {
    const DeviceLimits most = {256, 32768, 1024, INT64_MAX, 0};
    DeviceLimits limits =
        lesser_limits(most, lesser_limits(options->limits, options->target.device.limits));
    while (limits.threads > GPU_FEWEST_THREADS && limits.threads & (limits.threads - 1))
        limits.threads &= limits.threads - 1;
    return limits;
}

int stage_length(GpuTile tile) {
    return GPU_TILE_DEPTH * (tile.rows + tile.columns + 2 * GPU_TILE_PADDING);
}

// With fewer threads, each holds more sums.
static GpuTile fitted(GpuTile tile, int64_t threads) {
    while (tile_threads(tile) > threads)
        *(tile.thread_rows <= tile.thread_columns ? &tile.thread_rows : &tile.thread_columns) *= 2;
    return tile;
}

static double tile_cost(GpuTile t, TileRequest r, int64_t parts) {
    const double groups = (double)parts * (double)r.batch * (double)ceil_div(r.rows, t.rows) *
                          (double)ceil_div(r.columns, t.columns);
    // For one step of the depth: multiply-adds, reads of shared memory, and loads.
    const double area = t.rows * t.columns;
    const double work = area + 2 * (area / t.thread_rows + area / t.thread_columns) +
                        LOAD_COST * (t.rows + t.columns);
    const double rounds = r.large ? groups : ceil(groups / GPU_PROCESSORS);
    return rounds * (work + LATENCY) * (double)ceil_div(max_int(r.depth, 1), parts) +
           (parts > 1 ? LAUNCH + 2 * LOAD_COST * area : 0);
}

static int64_t most_parts(GpuTile t, TileRequest r) {
    const int64_t spare = GPU_PROCESSORS / max_int(r.batch, 1) /
                          max_int(ceil_div(r.rows, t.rows), 1) /
                          max_int(ceil_div(r.columns, t.columns), 1);
    return r.may_split ? max_int(min_int(spare, r.depth / GPU_SHORTEST_PART), 1) : 1;
}

GpuTile gpu_tile(DeviceLimits limits, TileRequest request, int64_t *parts) {
    static const GpuTile tiles[] = {{128, 64, 8, 8}, {64, 64, 4, 4}, {64, 32, 4, 4},
                                    {128, 16, 4, 4}, {16, 64, 2, 4}, {32, 32, 2, 2},
                                    {16, 16, 1, 1}};
    GpuTile best = fitted(tiles[COUNT_OF(tiles) - 1], limits.threads);
    double least = INFINITY;
    for (size_t i = 0; i < COUNT_OF(tiles); i++) {
        const GpuTile t = fitted(tiles[i], limits.threads);
        const int64_t staged = max_int(stage_length(t), (int64_t)t.rows * t.columns);
        const double cost = fmin(tile_cost(t, request, 1),
                                 tile_cost(t, request, request.large ? 1 : most_parts(t, request)));
        if (staged * request.element_bytes <= limits.shared_bytes &&
            t.thread_rows * t.thread_columns <= MOST_SUMS && cost < least) {
            least = cost;
            best = t;
        }
    }
    request.large = false;
    *parts = most_parts(best, request);
    *parts = tile_cost(best, request, *parts) < tile_cost(best, request, 1) ? *parts : 1;
    return best;
}
