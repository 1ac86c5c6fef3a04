// Register tiles that read their second operand where it lies. That suits a few rows by a matrix
// which changes from run to run, such as one query by a cache of values.
#include "backend/cpu/product.h"

// Each tile of up to this many rows strides through the whole matrix, as packing it would once.
enum { FEW_ROWS = 8 };

static double cost(const Site *site, Tiling *tiling) {
    if (!is_float(site, PRIM_MATMUL) || !is_repacked(site) || is_transposed(site->w))
        return INFINITY;
    tiling->format = &unpacked_floats;
    tiling->panel =
        tile_vectors(site->target, site->work.rows, site->work.depth, site->work.columns) *
        site->target->lanes;
    // A small matrix stays in the first cache after the first of them.
    const bool stays =
        size_is_fixed(shape_span(site->w->shape, rank_of(site->w) - 2, rank_of(site->w))) &&
        8 * (double)site->work.depth * (double)site->work.columns <=
            (double)site->target->machine.l1_bytes;
    const double passes = (double)site->work.rows / FEW_ROWS;
    return tiled_cycles(site) + packing_cycles(site) * (stays ? fmin(passes, 0.5) : passes);
}

static Value build(const Site *site, Node node) {
    return build_like(site->b, &node, (Value[]){site->x, site->w});
}

static void write(Anchored *a) {
    const Product p = open_product(a, false);
    line(a->code, ".weight_step = %s,",
         c_size(a->sizes, operand_access(a, 1).strides[rank_of(a->anchor) - 2]));
    write_tiling(a, &p);
    close_product(a, "tiled_product");
}

const CpuForm unpacked_form = {{"unpacked", "%s", {1, 1}, verify_plain},
                               {"direct"},
                               .cost = cost,
                               .build = build,
                               .write = write};
