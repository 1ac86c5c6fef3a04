// Winograd's method for 8-bit convolutions that would otherwise be multiplied as pairs of int16:
// see kernels/cpu/winograd_integers.h. The sums are exact. The weights become int16, so they grow
// 3.6 times for the small patch, and 8 times for the large one.
#include "backend/cpu/forms/winograd.h"

#include "backend/cpu/narrow.h"
#include "ir/evaluate.h"

enum { LARGEST_INPUT = 255 };

// The large patch has to repay its weights clearly.
#define GROWTH_MARGIN 1.25

// The kernel's last shift takes 2 or 6 bits from each sum, so no input may be able to need them.
static bool sums_have_room(const Site *site, int patch) {
    return site->narrow->integers.heaviest <= (INT32_MAX >> (patch == 2 ? 2 : 6)) / LARGEST_INPUT;
}

static double cost(const Site *site, Tiling *tiling) {
    ConvSizes sizes;
    if (!site->narrow || site->old->type != TYPE_I32 || site->old->primitive != PRIM_CONV ||
        !winograd_sizes(site->old, &sizes) || !sizes.channels || !sizes.features ||
        site->target->shared_panel || !sums_have_room(site, 2))
        return INFINITY;
    if (!wants_variant(site->options, "winograd") &&
        !(suits_winograd(site) && site->narrow->format == &int8_pairs))
        return INFINITY;
    sizes.channels = ceil_div(sizes.channels, 2);
    const WinogradTiling small = stored_tiling(site, sizes, 2, &int16_pairs),
                         large = stored_tiling(site, sizes, 4, &int16_pairs);
    const bool is_small =
        !sums_have_room(site, 4) ||
        (site->candidate ? site->candidate == 2 : small.cycles < GROWTH_MARGIN * large.cycles);
    const WinogradTiling best = is_small ? small : large;
    *tiling = (Tiling){&int16_pairs, best.tile_vectors * site->target->lanes, .reads_words = true,
                       .scratch = best.scratch_floats,
                       .details = arena_copy(site->b->arena, &best, sizeof best)};
    return tiling->scratch <= INT32_MAX ? MARGIN * best.cycles : INFINITY;
}

// [positions, channels, features], with zeros after an odd number of channels.
static Tensor transformed(Arena *arena, const Tensor *w, int patch) {
    static const int8_t factors[2][6][3] = {
        {{2, 0, 0}, {1, 1, 1}, {1, -1, 1}, {0, 0, 2}},
        {{6, 0, 0}, {-4, -4, -4}, {-4, 4, -4}, {1, 2, 4}, {1, -2, 4}, {0, 0, 3}}};
    const int64_t span = patch + 2, count = w->dims[2] * w->dims[3];
    const Tensor result = tensor_new(arena, TYPE_I16, 3,
                                     (int64_t[]){span * span, round_up(w->dims[2], 2), w->dims[3]});
    for (int64_t position = 0; position < span * span; position++) {
        int16_t *to = (int16_t *)result.data + position * result.dims[1] * result.dims[2];
        for (int tap = 0; tap < 9; tap++) {
            const int8_t *from = (const int8_t *)w->data + tap * count;
            const int factor = factors[patch == 4][position / span][tap / 3] *
                               factors[patch == 4][position % span][tap % 3];
            for (int64_t i = 0; factor && i < count; i++)
                to[i] = (int16_t)(to[i] + factor * from[i]);
        }
    }
    return result;
}

static Value build(const Site *site, Node node) {
    Builder *b = site->b;
    const NarrowProduct *integers = &site->narrow->integers;
    const int patch = ((const WinogradTiling *)node.tiling.details)->patch;
    Arena *scratch = arena_child(b->arena);
    const Tensor w = evaluate_known(scratch, integers->w);
    const Value matrices = build_shared_constant(b, transformed(scratch, &w, patch));
    arena_free(scratch);
    const Value inputs[] = {
        with_zeros_after(b, integers->x, 3, dim_of(integers->x, 3).constant % 2),
        pack_interleaved(b, matrices, 2, node.tiling.panel)};
    const Value sums = build_like(b, &node, inputs);
    return integers->offsets ? build_binary(b, MAP_ADD, sums, offset_share(b, site->old, integers))
                             : sums;
}

static void verify(const Verifier *verifier, Value node) {
    const WinogradTiling *t = node->tiling.details;
    const Size features = fixed(t->sizes.features), panel = fixed(node->tiling.panel);
    const int64_t positions = position_count(t);
    verify_with_weights(
        verifier, node,
        (TensorType){TYPE_I32, SHAPE(fixed(3), fixed(3), fixed(2 * t->sizes.channels), features)});
    EXPECT(
        shape_equal(node->inputs[1]->shape, SHAPE(fixed(positions), size_ceil_div(features, panel),
                                                  fixed(t->sizes.channels), size_times(panel, 2))));
    EXPECT(node->inputs[0]->type == TYPE_I16 && node->inputs[1]->type == TYPE_I16 &&
           node->tiling.scratch >= positions * t->position_step);
}

static void write(Anchored *a) {
    open_winograd(a);
    close_product(a, "winograd_integers");
}

const CpuForm winograd_integers_form = {{"winograd_integers", "winograd", {1, 3}, verify},
                                        {"winograd"},
                                        .is_optimisation = true,
                                        .is_indivisible = true,
                                        .cost = cost,
                                        .build = build,
                                        .write = write};
