// Dot products in Intel's AMX, on the same operands as dots.c. One instruction multiplies two tile
// registers of up to 16 rows by 16 words, and kernels/cpu/amx.h keeps two by two tiles of sums. Its
// steps wait for their loads and not for arithmetic. Depths are in words of 32 bits.
#include "backend/cpu/narrow.h"

#include "kernels/cpu/amx_sizes.h"

#include <inttypes.h>

enum {
    START_CYCLES = 600, // Asking the system, and shaping the registers.
    PAIR_CYCLES = 40,   // What the epilogue does not hide of storing the sums of two tiles.
    LEAST_STEP_CYCLES = 64,
    ROW_CYCLES = 2, // Loading one row of a tile.
};

// The words that one instruction takes: a divisor of the depth.
static int amx_step_depth(int64_t depth) {
    int step = AMX_SIDE;
    while (depth % step)
        step--;
    return step;
}

// The least depth that holds a tap's and takes the fewest instructions.
static int64_t padded_words(const Site *site) {
    const int64_t words = site->narrow->steps;
    return site->old->as.groups > 1 ? words : round_up(words, ceil_div(words, AMX_SIDE));
}

// No tile crosses the end of a run of rows.
static int64_t amx_pairs(int64_t rows, int64_t run) {
    return ceil_div(ceil_div(rows, run) * ceil_div(run, AMX_SIDE), 2);
}

static double cost(const Site *site, Tiling *tiling) {
    const Value old = site->old;
    const Work work = site->work;
    if (!(site->target->features & FEATURE_AMX) || !site->narrow ||
        site->narrow->format == &int8_pairs || size_is(shape_count(site->w->shape), 0))
        return INFINITY;
    const int64_t words = padded_words(site), depth = narrow_depth(site, words);
    int64_t run = work.rows, merged = 1;
    if (old->primitive == PRIM_CONV) {
        // Its input will be padded and dense, so the taps along a line will be one run of words.
        const Window across = old->windows[rank_of(old) - 3];
        merged = work.groups == 1 && size_is(across.dilation, 1) ? across.taps.constant : 1;
        run = depth > words || !size_is(across.stride, 1)
                  ? likely_size(dim_of(old, -2), LIKELY_SIDE)
                  : run;
    }
    const int step = amx_step_depth(merged * words);
    const int64_t step_cycles =
                      max_int((amx_tile_height(run) + step) * 2 * ROW_CYCLES, LEAST_STEP_CYCLES),
                  pair_cycles = PAIR_CYCLES + depth / step * step_cycles;
    const double pairs =
        (double)amx_pairs(work.rows, run) * (double)ceil_div(work.columns, AMX_PANEL);
    tiling->panel = AMX_PANEL;
    return site_cycles(site, (double)work.groups * (START_CYCLES + pairs * (double)pair_cycles),
                       narrow_bytes(site));
}

static Value build(const Site *site, Node node) {
    return build_narrow(site, node, padded_words(site), true);
}

// As write_tiling(), for tiles that go in pairs.
static void write(Anchored *a) {
    const Product p = open_product(a, true);
    const Target *target = a->function->target;
    const int64_t run = max_int(typical_size(p.run), 1),
                  pairs = max_int(amx_pairs(typical_size(p.rows), run), 1);
    const int64_t weight_bytes = 4 * dim_of(a->anchor->inputs[1], -2).constant * p.columns.constant;
    const bool resident = weight_bytes <= target->machine.l2_bytes / 4;
    const int64_t fitting =
        target->machine.l2_bytes / 2 / (p.row_floats * 4 * 2 * amx_tile_height(run));
    const int64_t block = resident ? 1 : ceil_div(pairs, ceil_div(pairs, max_int(fitting, 2)));
    write_format(a);
    line(a->code, ".tile_rows = AMX_SIDE, .tile_vectors = AMX_PANEL / LANES,");
    line(a->code, ".block_tiles = %" PRId64 ", .prefetch_bytes = %d,", 2 * block,
         resident ? 0 : (int)ceil_div((int64_t)4 * AMX_PANEL, block));
    line(a->code, ".step_depth = %d,", amx_step_depth(p.depth.constant));
    write_split(a, &p, AMX_SIDE, weight_bytes, AMX_PANEL);
    close_product(a, "amx_product");
    static const Permission permission = {
        "!amx_is_granted()",
        "a thread's signal stack may be too small; the target x86-64-v4+vnni does without AMX"};
    a->function->set->permission = &permission;
}

const CpuForm amx_form = {{"amx", "amx %s", {1, 3}, verify_packed},
                          {"amx"},
                          .cost = cost,
                          .build = build,
                          .write = write};
