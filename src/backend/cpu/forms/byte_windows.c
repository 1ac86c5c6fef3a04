// Pooling and depthwise convolutions of small integers: see kernels/cpu/byte_window.h.
#include "backend/cpu/narrow.h"

#include "emit/body.h"
#include "ir/evaluate.h"
#include "kernels/cpu/byte_sizes.h"

enum { MOST_PIXELS = 8, MOST_LINES_AS_QUADS = 12 };

typedef struct {
    Value stored, w, totals;
    int64_t zero;
    bool quads;
} Details;

static bool find_pooled(const Site *site, Details *d) {
    const Value x = site->x;
    if (site->old->as.op == MAP_MAX) {
        d->stored = x;
        d->zero = map_identity(MAP_MAX, x->type).i;
        return fits_a_lane(x->type);
    }
    Value zero;
    Scalar scalar;
    if (x->type != TYPE_I32 || !find_stored(site->b, x, &d->stored, &zero) ||
        !is_uniform(zero, &scalar))
        return false;
    d->zero = scalar.i;
    d->totals = build_integer(site->b, TYPE_I32, site->work.depth);
    return true;
}

// Weights that do not fit in a byte once their zero point is gone become int16.
static bool find_depthwise(const Site *site, Details *d) {
    Builder *b = site->b;
    NarrowProduct operands;
    if (site->old->primitive != PRIM_CONV || site->work.columns != 1 ||
        !size_is(dim_of(site->w, -2), 1) || !byte_operands(site, &operands, &d->zero))
        return false;
    d->stored = operands.stored;
    d->w = operands.w;
    d->totals = operands.totals;
    if (operands.offsets) {
        d->w = build_constant(b, evaluate_known(b->arena, centred_as(b, site->w, TYPE_I16)), NULL);
        d->totals = build_binary(b, MAP_ADD, d->totals,
                                 build_binary(b, MAP_MUL, operands.offsets,
                                              build_integer(b, TYPE_I32, site->work.depth)));
    }
    return true;
}

// It takes a vector's bytes of each line apart and into place, which only x86 does in one step.
static bool suits_quads(const Site *site, const Details *d) {
    if (!d->w || d->w->type != TYPE_I8 || type_bytes(d->stored->type) != 1 ||
        !(site->target->features & FEATURE_VNNI) || rank_of(site->old) != 4)
        return false;
    const int64_t lines = site->old->windows[0].taps.constant;
    return lines > 1 && lines <= MOST_LINES_AS_QUADS && size_lowest(dim_of(site->x, 1)) > 0 &&
           affords_copy(site->b, site->target, shape_count(d->w->shape).constant);
}

// [lines, taps, 1, channels] as [quads, taps, channels, 4].
static Value as_quads(Builder *b, Value w) {
    const Size quads = size_ceil_div(dim_of(w, 0), fixed(4));
    w = build_pad_axis(b, w, build_integer(b, TYPE_I8, 0), 0, fixed(0),
                       size_sub(size_times(quads, 4), dim_of(w, 0)));
    return build_move_axis(
        b, view_reshaped(b, w, SHAPE(quads, fixed(4), dim_of(w, 1), dim_of(w, 3))), 1, 3);
}

static double cost(const Site *site, Tiling *tiling) {
    Details d = {0};
    if (!site->tuned || !site->work.depth || !type_is_integer(site->old->type) ||
        !(site->old->primitive == PRIM_WINDOW ? find_pooled : find_depthwise)(site, &d))
        return INFINITY;
    d.quads = suits_quads(site, &d);
    tiling->details = arena_copy(site->b->arena, &d, sizeof d);
    Site joined = *site;
    joined.work =
        (Work){1, site->work.rows, site->work.depth, site->work.groups * site->work.columns};
    const Machine *machine = &site->target->machine;
    const double each = has_cache(machine)
                            ? 1 / machine->multiply_adds
                            : machine->in_order.multiply_add + machine->in_order.load / 2;
    return site_cycles(&joined,
                       each * (double)joined.work.rows * (double)joined.work.depth *
                           (double)ceil_div(joined.work.columns, site->target->lanes),
                       0);
}

static void verify(const Verifier *verifier, Value node) {
    const Value x = node->inputs[0];
    EXPECT(fits_a_lane(x->type) && fits_a_lane(node->type) && rank_of(x) == rank_of(node));
    EXPECT(size_equal(dim_of(x, -1), dim_of(node, -1)));
    if (node->primitive != PRIM_CONV)
        return;
    const Details *d = node->tiling.details;
    const Value w = node->inputs[1];
    const Size lines = node->windows[0].taps;
    EXPECT(!d->quads ||
           (x->type == TYPE_U8 && size_equal(dim_of(w, 0), size_ceil_div(lines, fixed(4)))));
    const Shape shape = d->quads ? SHAPE(lines, dim_of(w, 1), fixed(1), dim_of(w, 2)) : w->shape;
    verify_with_weights(verifier, node, (TensorType){node->type, shape});
}

// Beside the sums, registers hold a line's weights and one input, and on a scalar core the pointers
// and the counter too.
static int most_pixels(const Anchored *a, Window across) {
    const Target *target = a->function->target;
    const bool shares =
        size_is_fixed(across.stride) && size_is_fixed(across.dilation) &&
        shares_inputs(across.taps.constant, across.stride.constant, across.dilation.constant);
    const int64_t weights = a->anchor->primitive != PRIM_CONV ? 0
                            : shares                          ? across.taps.constant
                                                              : 1,
                  spare = target->lanes > 1 ? target->registers - 2
                                            : target->instructions->general_registers - 5;
    return (int)max_int(min_int(spare - weights, MOST_PIXELS), 2);
}

typedef struct {
    int pixels, first, last;
    bool checked;
} Tiles;

// The fewest tiles of which only the first and the last reach outside; or else all are checked.
static Tiles choose_tiles(const Anchored *a) {
    const Value anchor = a->anchor;
    const Window across = anchor->windows[rank_of(anchor) - 3];
    const Size width = dim_of(anchor->inputs[0], -2);
    const int most = most_pixels(a, across);
    const int64_t count = dim_of(anchor, -2).constant;
    Tiles best = {(int)min_int(most, 4), 0, 0, true};
    if (!shape_is_fixed(
            SHAPE(width, dim_of(anchor, -2), across.stride, across.dilation, across.before)))
        return best;
    if (count <= most)
        return (Tiles){most, (int)count, 0, false};
    const int64_t stride = across.stride.constant, before = across.before.constant,
                  reach = (across.taps.constant - 1) * across.dilation.constant;
    double least = INFINITY;
    for (int pixels = most; pixels >= 2; pixels--) {
        for (int first = 0; first <= most; first++) {
            for (int last = 0; last <= most && first + last <= count; last++) {
                const int64_t inner = count - first - last;
                const bool inside = first * stride >= before &&
                                    (count - last - 1) * stride - before + reach < width.constant;
                // Each kind of tile is more code, and small ones are slow.
                const int kinds = (first > 0) + (last > 0) + (inner > 0);
                const double tiles = (double)inner / pixels + (first > 0) + (last > 0) +
                                     0.1 * kinds + 0.001 * (first * first + last * last);
                if (inner % pixels == 0 && (inside || !inner) && tiles < least)
                    best = (Tiles){pixels, first, last, false}, least = tiles;
            }
        }
    }
    return best;
}

static void write(Anchored *a) {
    const Value anchor = a->anchor, x = anchor->inputs[0];
    const bool weighted = anchor->primitive == PRIM_CONV;
    const Tiles tiles = choose_tiles(a);
    const Details *d = anchor->tiling.details;
    use_part(a, "USES_QUADS_OF_LINES", d->quads);
    write_epilogue(a);
    line(a->code, "const ByteWindows p = {");
    if (d->quads)
        line(a->code, ".w = p1, .weight_bytes = 4, .quads = 1,");
    else if (weighted)
        line(a->code, ".w = p1, .weight_bytes = %zu,", type_bytes(anchor->inputs[1]->type));
    line(a->code, ".x = p0, .mode = WINDOW_%s, .bytes = %zu, .is_signed = %d, .zero = %s,",
         weighted                   ? "WEIGHTED"
         : anchor->as.op == MAP_MAX ? "MAX"
                                    : "SUM",
         type_bytes(x->type), type_is_signed(x->type),
         c_literal(a->arena, TYPE_I32, (Scalar){.i = d->zero}));
    line(a->code, ".images = %s, .channels = %s,", c_size(a->sizes, dim_of(anchor, 0)),
         c_size(a->sizes, dim_of(anchor, -1)));
    write_geometry(a, false);
    line(a->code, ".tile_pixels = %d, .first_pixels = %d, .last_pixels = %d, .checked = %d, %s,",
         tiles.pixels, tiles.first, tiles.last, tiles.checked, part_fields(a->function));
    line(a->code, "};");
    line(a->code, "byte_windows(&p, @_finish, &context);");
}

static Value build(const Site *site, Node node) {
    Builder *b = site->b;
    Details *d = arena_copy(b->arena, node.tiling.details, sizeof *d);
    static const CpuForm pooling = {{"byte_pooling", "pool", {1, 0}, verify}, .write = write};
    node.tiling.details = d;
    if (!d->w) {
        node.form = &pooling.form;
    } else if (d->quads) {
        d->zero += d->stored->type == TYPE_I8 ? 128 : 0;
        d->stored = as_bytes(b, d->stored, TYPE_U8);
        d->w = as_quads(b, d->w);
    }
    const Value result = build_like(b, &node, (Value[]){d->stored, d->w});
    return d->totals ? less_zero_share(b, result, d->zero, d->totals) : result;
}

const CpuForm byte_windows_form = {{"byte_depthwise", "depthwise", {1, MAX_RANK}, verify},
                                   {"byte_windows"},
                                   .cost = cost,
                                   .build = build,
                                   .write = write};
