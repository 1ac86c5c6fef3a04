// The gradient of a convolution's weights, on register tiles of channels by features that sum over
// the pixels: see kernels/cpu/correlate.h.
#include "backend/cpu/forms/form.h"

#include <inttypes.h>

static double cost(const Site *site, Tiling *tiling) {
    (void)tiling;
    const bool depthwise = site->old->as.groups > 1 && size_is(dim_of(site->old, -2), 1);
    if (!is_float(site, PRIM_CORRELATE) || depthwise)
        return INFINITY;
    const Work work = site->work;
    const int64_t channels = max_int(dim_of(site->old, -2).constant, 1),
                  taps = work.depth / channels;
    return (double)(work.groups * taps) *
           product_cycles(site->target, channels, work.rows, work.columns);
}

static Value build(const Site *site, Node node) {
    const Node conv = correlated_conv(site->old);
    Value x = site->x;
    Window windows[MAX_RANK];
    if (dim_of(&node, -2).constant < FEW_CHANNELS && node.as.groups == 1) {
        x = pad_for(site->b, &conv, x, NULL, windows);
        node.windows = windows;
    }
    return build_like(site->b, &node, (Value[]){x, site->w});
}

// Its geometry is that of the convolution, whose result has the second operand's shape.
static void write(Anchored *given) {
    const Value node = given->anchor, g = node->inputs[1];
    const Target *target = given->function->target;
    const Node conv = correlated_conv(node);
    Anchored a = *given;
    a.anchor = &conv;
    const int last = rank_of(node) - 3;
    const Window across = node->windows[last];
    int64_t depth = dim_of(node, -2).constant;
    const int64_t features = dim_of(node, -1).constant / node->as.groups;
    const bool merged =
        node->as.groups == 1 && !reaches_outside(&a, last) &&
        size_is(size_mul(operand_access(&a, 0).strides[last + 1], across.dilation), depth);
    depth *= merged ? across.taps.constant : 1;
    const int vectors = tile_vectors(target, depth, 0, features);
    const int64_t line_bytes =
        4 * typical_size(dim_of(g, -2)) *
        ((int64_t)vectors * target->lanes + dim_of(node->inputs[0], -1).constant);
    line(a.code, "const Correlation p = {");
    line(a.code, ".x = p0, .g = p1, .y = p2, .images = %s,", c_size(a.sizes, dim_of(g, 0)));
    line(a.code, ".groups = %d, .depth = %" PRId64 ", .features = %" PRId64 ",", node->as.groups,
         depth, features);
    write_geometry(&a, merged);
    line(a.code, ".tile_rows = %d, .tile_vectors = %d, .block_lines = %" PRId64 ",",
         tile_rows(target, vectors, depth), vectors,
         max_int(near_bytes(&target->machine) / 3 / line_bytes, 1));
    line(a.code, "%s,", part_fields(a.function));
    line(a.code, "};");
    line(a.code, "correlate(&p);");
}

const CpuForm correlate_form = {{"correlate", "%s", {1, MAX_RANK}, verify_plain},
                                {"direct"},
                                .cost = cost,
                                .build = build,
                                .write = write};
