// 3x3 convolutions by Winograd's method. A patch of 4x4 outputs takes 36 multiplications for each
// channel and feature, where the direct method takes 144. Inputs and weights are first transformed
// to the patch's 6x6 positions, and each position is then one matrix product. But the weights grow
// four times, and for a small image reading them is most of the work, so there is a 2x2 patch too.
#include "backend/cpu/forms/winograd.h"

#include <inttypes.h>

// Weights that are not constant are transformed on every run, which takes this many patches to
// repay.
enum { LEAST_PATCHES_FOR_LIVE = 100 };

bool winograd_sizes(Value conv, ConvSizes *sizes) {
    bool fits = rank_of(conv) == 4 && conv->as.groups == 1;
    for (int i = 0; fits && i < 2; i++)
        fits = size_is(conv->windows[i].taps, 3) && size_is(conv->windows[i].stride, 1) &&
               size_is(conv->windows[i].dilation, 1);
    if (fits)
        *sizes = (ConvSizes){tuned_for(dim_of(conv, 0), LIKELY_IMAGES),
                             tuned_for(dim_of(conv, 1), LIKELY_SIDE),
                             tuned_for(dim_of(conv, 2), LIKELY_SIDE),
                             dim_of(conv->inputs[0], 3).constant, dim_of(conv, 3).constant};
    return fits;
}

WinogradTiling winograd_patches(ConvSizes sizes, int patch) {
    const int64_t patches =
        sizes.images * ceil_div(sizes.height, patch) * ceil_div(sizes.width, patch);
    return (WinogradTiling){.sizes = sizes, .patch = patch, .patches = max_int(patches, 1)};
}

int64_t winograd_blocks(const Target *target, WinogradTiling *t, int64_t weight_bytes) {
    const int panel = target->shared_panel ? target->shared_panel : t->tile_vectors * target->lanes;
    const int64_t patch_floats = t->sizes.channels + round_up(t->sizes.features, panel);
    // Every block reads all the weights, so the larger they are, the more cache a block may take.
    const int64_t room =
        max_int(target->machine.l2_bytes / 2, min_int(weight_bytes, 4 * target->machine.l2_bytes));
    const int64_t tiles = ceil_div(t->patches, t->tile_rows);
    const int64_t blocks =
        ceil_div(tiles, max_int(room / (position_count(t) * patch_floats * 4 * t->tile_rows), 2));
    t->block = ceil_div(tiles, blocks) * t->tile_rows;
    t->position_step = odd_lines(t->block * (patch_floats + 1));
    t->scratch_floats = position_count(t) * t->position_step;
    return blocks;
}

double transform_cycles(const Target *target, const WinogradTiling *t) {
    const int64_t vectors =
        ceil_div(t->sizes.channels, target->lanes) + ceil_div(t->sizes.features, target->lanes);
    return CYCLES_PER_TRANSFORMED_VECTOR * (double)(t->patches * position_count(t)) *
           (double)vectors;
}

WinogradTiling stored_tiling(const Site *site, ConvSizes sizes, int patch,
                             const WeightFormat *format) {
    const Target *target = site->target;
    WinogradTiling t = winograd_patches(sizes, patch);
    t.tile_vectors = vectors_for_format(
        target, format, tile_vectors(target, t.patches, sizes.channels, sizes.features));
    t.tile_rows = tile_rows(target, t.tile_vectors, t.patches);
    const int64_t weight_bytes = position_count(&t) * sizes.channels * sizes.features * 4,
                  blocks = winograd_blocks(target, &t, weight_bytes);
    const double products = (double)position_count(&t) *
                            product_cycles(target, t.patches, sizes.channels, sizes.features),
                 again =
                     (double)(blocks - 1) *
                     reading_cycles(&target->machine, (double)weight_bytes, (double)weight_bytes);
    t.cycles = site_cycles(site, overlapped(products, again), (double)weight_bytes) +
               transform_cycles(target, &t);
    return t;
}

static double cost(const Site *site, Tiling *tiling) {
    ConvSizes sizes;
    if (!is_float(site, PRIM_CONV) || !winograd_sizes(site->old, &sizes) ||
        (site->w->known && !site->w->folded))
        return INFINITY;
    const WinogradTiling small = stored_tiling(site, sizes, 2, &packed_floats),
                         large = stored_tiling(site, sizes, 4, &packed_floats),
                         *agreed = site->agreed ? site->agreed->details : NULL;
    const int patch = agreed ? agreed->patch : site->candidate;
    const WinogradTiling best = (patch ? patch == 2 : small.cycles < large.cycles) ? small : large;
    *tiling = (Tiling){&packed_floats, best.tile_vectors * site->target->lanes,
                       .growth = 100 * (best.patch + 2) * (best.patch + 2) / 9 - 100,
                       .scratch = best.scratch_floats,
                       .details = arena_copy(site->b->arena, &best, sizeof best)};
    // On a microcontroller, which a target without vectors may be, larger weights cost flash.
    const bool suits = site->target->lanes > 1 && !target_is_bare_metal(site->target) &&
                       (site->w->known || best.patches >= LEAST_PATCHES_FOR_LIVE);
    return (suits || agreed || wants_variant(site->options, "winograd")) &&
                   tiling->scratch <= INT32_MAX
               ? MARGIN * best.cycles
               : INFINITY;
}

double tap_factor(const double *points, int span, int position, int taps, int tap) {
    if (position == span - 1)
        return tap == taps - 1;
    double factor = 1;
    for (int i = 0; i < tap; i++)
        factor *= points[position];
    for (int other = 0; other < span - 1; other++)
        factor /= other == position ? 1 : points[position] - points[other];
    return factor;
}

static double tap_weight(int patch, int position, int tap) {
    static const double points[][5] = {{0, 1, -1}, {0, 0.625, -0.625, 1.5, -1.5}};
    const double weight = tap_factor(points[patch == 4], patch + 2, position, 3, tap);
    // The small patch's first input is d0 - d2, which is minus its Lagrange polynomial.
    return patch == 2 && !position ? -weight : weight;
}

static Value weight_transform(Builder *b, int patch) {
    const int span = patch + 2;
    Tensor matrix = tensor_new(b->arena, TYPE_F32, 2, (int64_t[]){(int64_t)span * span, 9});
    for (int i = 0; i < span * span * 9; i++)
        tensor_set_real(&matrix, i,
                        tap_weight(patch, i / 9 / span, i % 9 / 3) *
                            tap_weight(patch, i / 9 % span, i % 3));
    return build_constant(b, matrix, NULL);
}

// Transforming the weights is a matrix product like any other, so folding does it for constants.
static Value build(const Site *site, Node node) {
    Builder *b = site->b;
    const Value w = site->w,
                taps = view_reshaped(b, w, SHAPE(fixed(9), shape_span(w->shape, 2, 4)));
    const WinogradTiling *tiling = node.tiling.details;
    Value transformed = build_matmul(b, weight_transform(b, tiling->patch), taps);
    if (w->known && !transformed->folded)
        return NULL;
    if (!w->known)
        transformed = choose_form(b, site->options, transformed, transformed->inputs, false);
    const Value matrices =
        view_reshaped(b, transformed, SHAPE(dim_of(transformed, 0), dim_of(w, 2), dim_of(w, 3)));
    return build_like(b, &node,
                      (Value[]){site->x, packed(b, matrices, stored_panel_of(&node.tiling))});
}

static void verify(const Verifier *verifier, Value node) {
    const WinogradTiling *t = node->tiling.details;
    const Size channels = fixed(t->sizes.channels), features = fixed(t->sizes.features),
               panel = fixed(stored_panel_of(&node->tiling));
    const int64_t positions = position_count(t);
    verify_with_weights(
        verifier, node,
        (TensorType){node->inputs[1]->type, SHAPE(fixed(3), fixed(3), channels, features)});
    EXPECT(shape_equal(node->inputs[1]->shape,
                       SHAPE(fixed(positions), size_ceil_div(features, panel), channels, panel)));
    EXPECT(node->inputs[0]->type == TYPE_F32 &&
           node->tiling.scratch >= positions * t->position_step);
}

void open_winograd(Anchored *a) {
    const Value conv = a->anchor;
    const WinogradTiling tiling = *(const WinogradTiling *)conv->tiling.details;
    const ConvSizes sizes = tiling.sizes;
    const Size patch = fixed(tiling.patch);
    const Size run = size_mul(dim_of(conv, 0), size_mul(size_ceil_div(dim_of(conv, 1), patch),
                                                        size_ceil_div(dim_of(conv, 2), patch)));
    use_part(a, tiling.is_inline ? "USES_INLINE_TRANSFORMS" : "USES_STORED_TRANSFORMS", true);
    use_part(a, "USES_MATRICES", true);
    use_zeros(a, sizes.channels);
    write_epilogue(a);
    line(a->code, "const Winograd p = {");
    line(a->code, ".product = {");
    line(a->code, ".x = %s, .w = p1, .zeros = zeros, .depth = %" PRId64 ", .columns = %" PRId64 ",",
         batch_pointer(a, 0), sizes.channels, sizes.features);
    write_geometry(a, false);
    write_format(a);
    write_shared_panel(a);
    write_tiles(a, run, tiling.tile_rows, tiling.tile_vectors, fixed(sizes.features));
    // An inline tile loads nine rows of weights at a step, and shares them with five more lines.
    const int64_t row_bytes = conv->tiling.panel * (int64_t)type_bytes(conv->inputs[1]->type) *
                              conv->tiling.format->width,
                  pace = ceil_div(tiling.is_inline ? row_bytes * 9 / 6 : row_bytes,
                                  tiling.block / tiling.tile_rows);
    const bool prefetches = tiling.is_inline || pace <= CACHE_LINE;
    use_part(a, "USES_PREFETCHING", prefetches);
    line(a->code, ".prefetch_bytes = %d,", prefetches ? (int)pace : 0);
    // Threads that split the columns each transform all the inputs.
    const int64_t few = sizes.features / (tiling.is_inline ? 32 : 8);
    write_splitting(a, run, tiling.tile_rows, few, fixed(sizes.features), conv->tiling.panel);
    line(a->code, "},");
    line(a->code, ".images = %s, .patch = %d, .is_inline = %d, .block = %" PRId64 ",",
         c_size(a->sizes, dim_of(conv, 0)), tiling.patch, tiling.is_inline, tiling.block);
    line(a->code, ".scratch = p2, .position_step = %" PRId64 ",", tiling.position_step);
}

void write_winograd(Anchored *a) {
    open_winograd(a);
    close_product(a, "winograd");
}

const CpuForm winograd_form = {{"winograd", "winograd", {1, 3}, verify},
                               {"winograd"},
                               .is_optimisation = true,
                               .rounds_more = true,
                               .is_indivisible = true,
                               .cost = cost,
                               .build = build,
                               .write = write_winograd};
