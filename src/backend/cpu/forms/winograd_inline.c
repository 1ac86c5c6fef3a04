// Winograd's method with the filter's own weights, which the kernel transforms in registers: see
// kernels/cpu/winograd_inline.h. That adds half as much arithmetic again, but the weights do not
// grow.
#include "backend/cpu/forms/winograd.h"

enum {
    POSITIONS = 6,        // Along one axis.
    SPARE_REGISTERS = 8,  // For three taps, their combinations and the points.
    TRANSFORM_STEPS = 21, // Fitted: twelve are arithmetic, and each multiply-add loads its input.
};

static double cost(const Site *site, Tiling *tiling) {
    const Target *target = site->target;
    ConvSizes sizes;
    if (!is_float(site, PRIM_CONV) || !winograd_sizes(site->old, &sizes) || !sizes.channels ||
        !(suits_winograd(site) || wants_variant(site->options, "winograd_inline")))
        return INFINITY;
    const WeightFormat *format = float_format(before_widening(site->b, site->w)->type);
    WinogradTiling t = winograd_patches(sizes, 4);
    t.is_inline = true;
    t.tile_vectors = 1;
    t.tile_rows = (int)min_int(max_int((target->registers - SPARE_REGISTERS) / POSITIONS, 1), 4);
    t.tile_rows = (int)ceil_div(t.patches, ceil_div(t.patches, t.tile_rows));
    const int64_t weight_bytes =
                      9 * sizes.channels * sizes.features * (int64_t)type_bytes(format->weights),
                  blocks = winograd_blocks(target, &t, weight_bytes);
    const double tiles = (double)ceil_div(t.patches, t.tile_rows) * POSITIONS *
                         (double)ceil_div(sizes.features, target->lanes),
                 step =
                     POSITIONS * t.tile_rows + TRANSFORM_STEPS + (format == &packed_floats ? 0 : 9);
    const double products =
                     tiles * ((double)sizes.channels + 2) * step / target->machine.multiply_adds,
                 again =
                     (double)(blocks - 1) *
                     reading_cycles(&target->machine, (double)weight_bytes, (double)weight_bytes);
    *tiling = (Tiling){format, target->lanes, .scratch = t.scratch_floats,
                       .details = arena_copy(site->b->arena, &t, sizeof t)};
    if (t.scratch_floats > INT32_MAX)
        return INFINITY;
    return MARGIN * (site_cycles(site, overlapped(products, again), (double)weight_bytes) +
                     transform_cycles(target, &t));
}

static Value build(const Site *site, Node node) {
    Builder *b = site->b;
    const Value w = build_move_axis(b, before_widening(b, site->w), 2, 0),
                rows = view_reshaped(b, w, SHAPE(shape_span(w->shape, 0, 3), dim_of(w, 3)));
    return build_like(b, &node, (Value[]){site->x, packed(b, rows, stored_panel_of(&node.tiling))});
}

static void verify(const Verifier *verifier, Value node) {
    const WinogradTiling *t = node->tiling.details;
    const Size channels = fixed(t->sizes.channels), features = fixed(t->sizes.features),
               panel = fixed(stored_panel_of(&node->tiling));
    verify_with_weights(verifier, node,
                        (TensorType){TYPE_F32, SHAPE(fixed(3), fixed(3), channels, features)});
    EXPECT(shape_equal(node->inputs[1]->shape,
                       SHAPE(size_ceil_div(features, panel), size_times(channels, 9), panel)));
    EXPECT(node->inputs[0]->type == TYPE_F32 &&
           node->inputs[1]->type == node->tiling.format->weights);
}

const CpuForm winograd_inline_form = {{"winograd_inline", "inline winograd", {1, 3}, verify},
                                      {"winograd_inline"},
                                      .is_optimisation = true,
                                      .rounds_more = true,
                                      .is_indivisible = true,
                                      .cost = cost,
                                      .build = build,
                                      .write = write_winograd};
