// Register tiles of dot products, where one instruction multiplies and adds two or four narrow
// elements in each lane.
#include "backend/cpu/narrow.h"

// Bfloat16 loses accuracy, and its inputs must first be converted.
#define ROUNDING_MARGIN 1.25

// Without an instruction for pairs, each takes two products and the work of parting them.
#define UNPACKING_COST 4

static int panel_vectors(const Site *site, const Target *target) {
    const WeightFormat *format = site->narrow->format;
    const int64_t rows = likely_rows(site), columns = site->work.columns;
    // Each vector of weights is two registers.
    if (format == &int8_octets)
        return (int)min_int(rows > 4 ? 3 : 4, max_int(ceil_div(columns, target->lanes), 1));
    if (format == &int8_split_quads) {
        const int most = rows == 1 ? 4 : target->registers > 16 || target->lanes == 1 ? 2 : 1;
        return columns > (int64_t)most / 2 * target->lanes ? most : columns > target->lanes ? 2 : 1;
    }
    if (site->candidate && suits_tiles(target, site->candidate, columns))
        return site->candidate;
    const int64_t depth = narrow_depth(site, site->narrow->steps);
    return vectors_for_format(target, format, tile_vectors(target, rows, depth, columns));
}

static double cost(const Site *site, Tiling *tiling) {
    if (!site->narrow)
        return INFINITY;
    // On a microcontroller, whatever floats cost, a step is two multiply-adds and their unpacking.
    Target own = *site->target;
    if (!has_cache(&own.machine))
        own.machine.multiply_adds = 1 / (2 * own.machine.in_order.multiply_add + 1);
    const Target *target = &own;
    const Work work = site->work;
    tiling->panel = panel_vectors(site, target) * target->lanes;
    const int64_t steps = narrow_depth(site, site->narrow->steps) *
                          (site->narrow->format == &int8_split_quads ? 2 : 1);
    const bool unpacks = target->lanes == 1 || target->instructions->helium;
    const double each = site->narrow->format == &bfloat16_pairs
                            ? ROUNDING_MARGIN * target->machine.bfloat16_cost
                        : unpacks ? UNPACKING_COST
                                  : 1;
    return site_cycles(
        site, (double)work.groups * each * product_cycles(target, work.rows, steps, work.columns),
        narrow_bytes(site));
}

static Value build(const Site *site, Node node) {
    return build_narrow(site, node, site->narrow->steps, false);
}

const CpuForm dots_form = {{"dots", "%s", {1, 3}, verify_packed},
                           {"direct"},
                           .cost = cost,
                           .build = build,
                           .write = write_product};
