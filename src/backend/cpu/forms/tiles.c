// Register tiles on packed weights: the usual form of a product or a convolution in float32. A tile
// of a few rows by a few vectors keeps its sums in registers. At each step along the depth it loads
// one row of a panel, and multiplies that by one input of each of its rows.
#include "backend/cpu/product.h"

// From this many rows on, widening a live operand once beats widening it in every tile.
enum { MANY_ROWS = 32 };

static double cost(const Site *site, Tiling *tiling) {
    if (!is_float(site, PRIM_MATMUL) && !is_float(site, PRIM_CONV))
        return INFINITY;
    const Target *target = site->target;
    const int vectors = site->candidate ? site->candidate
                                        : tile_vectors(target, likely_rows(site), site->work.depth,
                                                       site->work.columns);
    if (!suits_tiles(target, vectors, site->work.columns))
        return INFINITY;
    tiling->panel = vectors * target->lanes;
    return tiled_cycles(site) + packing_cycles(site);
}

// Weights of 16 bits stay narrow: the kernel widens them as it loads them.
static Value with_panels(Builder *b, Node node, Value x, Value w) {
    node.tiling.format = float_format(w->type);
    return build_like(b, &node, (Value[]){x, w});
}

static Value build_matrices(const Site *site, Node node) {
    Builder *b = site->b;
    const int rank = rank_of(&node);
    const Value stored = stored_operand(site);
    const bool widened = !stored->known && likely_rows(site) >= MANY_ROWS;
    const Value panels =
        packed(b, widened ? stored : before_widening(b, stored), stored_panel_of(&node.tiling));
    Size dims[MAX_RANK + 1];
    for (int i = 0; i <= rank; i++)
        dims[i] = dim_of(i < rank - 2 ? site->w : panels, i);
    return with_panels(b, node, site->x, view_broadcast(b, panels, (Shape){rank + 1, dims}));
}

static Value build(const Site *site, Node node) {
    // A wide vector can load just a part, which saves padding a few columns of floats.
    if (node.tiling.shared_panel && site->work.columns <= 8 && size_is_fixed(dim_of(site->w, -1)) &&
        before_widening(site->b, without_broadcast(site->w))->type == TYPE_F32)
        node.tiling.shared_panel = site->work.columns <= 4 ? 4 : 8;
    if (node.primitive == PRIM_MATMUL)
        return build_matrices(site, node);
    Builder *b = site->b;
    Value x = site->x, w = site->w;
    Window windows[MAX_RANK];
    if (dim_of(w, -2).constant < FEW_CHANNELS) {
        x = pad_for(b, site->old, x, NULL, windows);
        node.windows = windows;
    }
    const Size groups = fixed(node.as.groups), features = size_div(dim_of(w, -1), groups);
    w = view_reshaped(b, before_widening(b, w),
                      SHAPE(shape_span(w->shape, 0, rank_of(w) - 1), groups, features));
    return with_panels(b, node, x,
                       packed(b, build_move_axis(b, w, 1, 0), stored_panel_of(&node.tiling)));
}

const CpuForm tiles_form = {{"tiles", "%s", {1, 3}, verify_packed},
                            {"direct"},
                            .cost = cost,
                            .build = build,
                            .write = write_product};
