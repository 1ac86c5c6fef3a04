// Winograd's method along one axis, for 3 to 7 taps: see kernels/cpu/winograd_strips.h. A stride
// along that axis is first folded into the channels, so 7 taps of stride 2 become 4 taps of twice
// as many channels. The last of those is half padding.
#include "backend/cpu/forms/winograd.h"

#include <inttypes.h>

enum { LEAST_TAPS = 3, MOST_TAPS = 7, MOST_LINES = 32, FREE_LINES = 8, MOST_VECTORS = 6 };

// The fields are those of kernels/cpu/winograd_strip.h.
typedef struct {
    int axis, span; // `axis` counts among the windows.
    int64_t taps, taps_across, depth, last_depth, features;
    int64_t lines, lines_in, strips, block, position_step, scratch_floats;
    int tile_vectors, tile_rows;
} StripTiling;

static const Window no_window = {
    .taps = {.constant = 1}, .stride = {.constant = 1}, .dilation = {.constant = 1}};

static Window window_across(Value conv, int axis) {
    return rank_of(conv) == 4 ? conv->windows[1 - axis] : no_window;
}

static Size count_across(Value conv, int axis) {
    return rank_of(conv) == 4 ? dim_of(conv, 2 - axis) : fixed(1);
}

static Size runs_of(Size count, Window window, int64_t length) {
    const Size group = size_times(window.dilation, length);
    return size_add(size_mul(size_div(count, group), window.dilation),
                    size_min(size_mod(count, group), window.dilation));
}

static bool find_axis(const Site *site, StripTiling *t) {
    const Value old = site->old;
    const int spatial = rank_of(old) - 2;
    if (spatial < 1 || spatial > 2 || old->as.groups != 1 || !site->work.depth ||
        !site->work.columns)
        return false;
    for (int i = 0; i < spatial; i++) {
        const Window window = old->windows[i];
        if (!shape_is_fixed(SHAPE(window.stride, window.dilation)) ||
            (window.stride.constant > 1 && window.dilation.constant > 1) ||
            window.dilation.constant > INT16_MAX || window.stride.constant > window.taps.constant)
            return false;
    }
    t->axis = spatial - 1 - (spatial == 2 && old->windows[1].taps.constant < LEAST_TAPS);
    const Window along = old->windows[t->axis];
    const int64_t stride = along.stride.constant, channels = dim_of(site->w, -2).constant;
    t->taps = ceil_div(along.taps.constant, stride);
    t->taps_across = window_across(old, t->axis).taps.constant;
    t->depth = stride * channels;
    t->last_depth = (along.taps.constant - (t->taps - 1) * stride) * channels;
    t->features = site->work.columns;
    t->span = t->taps == LEAST_TAPS ? 6 : 8;
    return t->taps >= LEAST_TAPS && t->taps <= MOST_TAPS && (stride == 1 || t->axis == spatial - 1);
}

// Strips of equal height, that waste few lines.
static void choose_lines(const Site *site, StripTiling *t) {
    const Value old = site->old;
    const Window across = window_across(old, t->axis);
    const Size count = count_across(old, t->axis);
    const int64_t height = ceil_div(tuned_for(count, LIKELY_SIDE), across.dilation.constant);
    t->lines = t->taps_across == 1 ? 1
               : size_is_fixed(count)
                   ? ceil_div(max_int(height, 1), ceil_div(max_int(height, 1), MOST_LINES))
                   : FREE_LINES;
    t->lines_in = (t->lines - 1) * across.stride.constant + t->taps_across;
    const Size length = fixed(likely_size(dim_of(old, t->axis + 1), LIKELY_SIDE));
    const double strips =
        (double)tuned_for(dim_of(old, 0), LIKELY_IMAGES) *
        (double)runs_of(fixed(tuned_for(count, LIKELY_SIDE)), across, t->lines).constant *
        (double)runs_of(length, old->windows[t->axis], t->span + 1 - t->taps).constant;
    t->strips = (int64_t)fmin(fmax(strips, 1), INT32_MAX);
}

// The cycles with panels of this many vectors. All panels are whole.
static double strip_cycles(const Site *site, StripTiling *t, int vectors) {
    const Target *target = site->target;
    const Machine *machine = &target->machine;
    const int64_t panel = (int64_t)vectors * target->lanes, depth = t->taps_across * t->depth,
                  run = t->lines > 1 ? t->lines : t->strips,
                  strip_floats = t->lines * panel + t->lines_in * t->depth;
    t->tile_vectors = vectors;
    t->tile_rows = tile_rows(target, vectors, t->lines > 1 ? run : round_up(run, 24));
    if (t->lines == 1)
        t->tile_rows = (int)ceil_div(run, ceil_div(run, t->tile_rows));
    // A block's inputs and results take half of the cache, or more if each block would otherwise
    // transform the weights for only a few rows.
    const int64_t unit = t->lines > 1 ? 1 : t->tile_rows, units = ceil_div(t->strips, unit),
                  least = ceil_div(16 * t->taps, unit * t->lines),
                  fitting = near_bytes(machine) / 2 / (t->span * strip_floats * 4 * unit),
                  blocks = ceil_div(units, max_int(min_int(fitting, 2 * least), least));
    t->block = ceil_div(units, blocks) * unit;
    t->position_step = odd_lines(t->block * strip_floats);
    t->scratch_floats =
        t->span * t->position_step + 2 * depth * panel + t->block * t->lines + 2 * t->lines_in;
    const double panels = (double)ceil_div(t->features, panel), span = t->span,
                 patches = (double)t->strips * (double)t->lines,
                 weight_bytes = 4 * (double)(t->taps * depth) * (double)t->features;
    // Storing a tile takes about as long as three steps.
    const double products = span * panels * patches * (double)(depth + 3) *
                            row_step_cycles(target, vectors, run),
                 combining = (double)blocks * span * panels * vectors *
                             (double)(depth * (t->taps + 3)) / machine->multiply_adds,
                 again = (double)(blocks - 1) * reading_cycles(machine, weight_bytes, weight_bytes);
    const double inputs = (double)t->strips * (double)t->lines_in *
                          (span * CYCLES_PER_TRANSFORMED_VECTOR *
                               (double)ceil_div(t->depth, target->lanes) +
                           12),
                 outputs = patches * span * 1.5 * (double)ceil_div(t->features, target->lanes);
    return site_cycles(site, overlapped(products + combining, again), weight_bytes) + inputs +
           outputs;
}

static double cost(const Site *site, Tiling *tiling) {
    const Target *target = site->target;
    StripTiling t = {0}, best = {0};
    if (!is_float(site, PRIM_CONV) || !find_axis(site, &t) ||
        !(suits_winograd(site) || wants_variant(site->options, "winograd_strips")))
        return INFINITY;
    // A stream's block may be one sample, for which all the weights would be transformed.
    if (site->b->module->states.count && !shape_is_fixed(site->old->shape))
        return INFINITY;
    choose_lines(site, &t);
    double least = INFINITY;
    for (int vectors = 1; vectors <= min_int(MOST_VECTORS, target->registers / 4); vectors++) {
        const double cycles = strip_cycles(site, &t, vectors);
        if (cycles < least && may_offer(site, vectors) && t.scratch_floats <= INT32_MAX)
            least = cycles, best = t;
    }
    if (least < INFINITY)
        *tiling = (Tiling){float_format(before_widening(site->b, site->w)->type),
                           best.tile_vectors * target->lanes, .scratch = best.scratch_floats,
                           .details = arena_copy(site->b->arena, &best, sizeof best)};
    return MARGIN * least;
}

// Pads an axis to `length` strides, and folds the stride into the next axis.
static Value fold_stride(Builder *b, Value x, int axis, Size length, int64_t stride) {
    x = build_pad_axis(b, x, build_real(b, x->type, 0), axis, fixed(0),
                       size_sub(size_times(length, stride), dim_of(x, axis)));
    return view_spliced(b, x, axis, axis + 2,
                        SHAPE(length, size_times(dim_of(x, axis + 1), stride)));
}

static Value build(const Site *site, Node node) {
    Builder *b = site->b;
    const StripTiling *t = node.tiling.details;
    Window windows[MAX_RANK];
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    find_padding(site->old, site->x, before + 1, after + 1, windows);
    // The kernel's first tap is the first input, so negative padding crops.
    for (int i = 0; i < rank_of(&node) - 2; i++) {
        before[i + 1] = site->old->windows[i].before;
        windows[i].before = fixed(0);
    }
    const int64_t stride = windows[t->axis].stride.constant;
    const int axis = t->axis + 1;
    const Size length = size_plus(dim_of(&node, axis), t->taps - 1);
    if (stride > 1)
        after[axis] =
            size_sub(size_times(length, stride), size_add(before[axis], dim_of(site->x, axis)));
    Value x = build_pad(b, site->x, build_real(b, TYPE_F32, 0), before, after),
          w = before_widening(b, site->w);
    if (stride > 1) {
        x = fold_stride(b, x, axis, length, stride);
        w = fold_stride(b, w, t->axis, fixed(t->taps), stride);
        windows[t->axis].taps = fixed(t->taps);
        windows[t->axis].stride = fixed(1);
    }
    node.windows = windows;
    w = build_move_axis(b, w, t->axis, 0);
    w = view_reshaped(b, w, SHAPE(shape_span(w->shape, 0, rank_of(w) - 1), dim_of(w, -1)));
    return build_like(b, &node, (Value[]){x, packed(b, w, stored_panel_of(&node.tiling))});
}

static void verify(const Verifier *verifier, Value node) {
    const StripTiling *t = node->tiling.details;
    const int spatial = rank_of(node) - 2;
    const Size panel = fixed(stored_panel_of(&node->tiling));
    Size dims[MAX_RANK] = {node->windows[0].taps, node->windows[spatial - 1].taps};
    dims[spatial] = fixed(t->depth);
    dims[spatial + 1] = fixed(t->features);
    verify_with_weights(verifier, node, (TensorType){TYPE_F32, {spatial + 2, dims}});
    EXPECT(shape_equal(node->inputs[1]->shape,
                       SHAPE(size_ceil_div(fixed(t->features), panel),
                             fixed(t->taps * t->taps_across * t->depth), panel)));
    EXPECT(size_is(node->windows[0].before, 0) && size_is(node->windows[spatial - 1].before, 0));
    EXPECT(node->inputs[0]->type == TYPE_F32 &&
           node->inputs[1]->type == node->tiling.format->weights);
}

static void write_factors(const Anchored *a, const StripTiling *t) {
    static const double points[][7] = {{0, 0.625, -0.625, 1.5, -1.5}, {0, 0.5, -0.5, 1, -1, 2, -2}};
    Text list = {.arena = a->arena};
    for (int i = 0; i < t->span / 2 * t->taps; i++) {
        const int position = (int)max_int(i / t->taps * 2 - 1, 0);
        const double factor =
            tap_factor(points[t->span == 8], t->span, position, (int)t->taps, (int)(i % t->taps));
        list_add(&list, "%s", c_literal(a->arena, TYPE_F32, (Scalar){.f32 = (float)factor}));
    }
    line(a->code, "static const float factors[] = {%s};", list.data);
}

static void write(Anchored *a) {
    const Value conv = a->anchor;
    const StripTiling *t = conv->tiling.details;
    const Size strips =
        size_mul(size_mul(dim_of(conv, 0), runs_of(count_across(conv, t->axis),
                                                   window_across(conv, t->axis), t->lines)),
                 runs_of(dim_of(conv, t->axis + 1), conv->windows[t->axis], t->span + 1 - t->taps));
    const int64_t panel = conv->tiling.panel,
                  item_bytes = (int64_t)type_bytes(conv->inputs[1]->type),
                  panel_bytes = t->taps * t->taps_across * t->depth * panel * item_bytes;
    use_part(a, "USES_MATRICES", true);
    write_epilogue(a);
    write_factors(a, t);
    line(a->code, "const Strips p = {");
    line(a->code, ".product = {");
    line(a->code, ".x = p0, .w = p1, .depth = %" PRId64 ", .columns = %" PRId64 ",", t->depth,
         t->features);
    write_format(a);
    write_shared_panel(a);
    write_tiles(a, fixed(t->lines > 1 ? t->lines : t->tile_rows), t->tile_rows, t->tile_vectors,
                fixed(panel));
    const int64_t tiles = t->lines > 1 ? t->block * ceil_div(t->lines, t->tile_rows)
                                       : t->block / t->tile_rows,
                  pace = ceil_div(t->taps * panel * item_bytes, t->span * tiles);
    const bool prefetches = pace <= CACHE_LINE && panel_bytes * ceil_div(t->features, panel) >
                                                      near_bytes(&a->function->target->machine) / 4;
    use_part(a, "USES_PREFETCHING", prefetches);
    line(a->code, ".prefetch_bytes = %d,", prefetches ? (int)pace : 0);
    // Threads that split the strips each transform all the weights, and the others all the inputs.
    write_splitting(a, strips, t->lines > 1 ? 1 : t->tile_rows,
                    t->features * t->taps_across / t->lines_in / a->function->target->lanes *
                        t->taps,
                    fixed(t->features), (int)panel);
    line(a->code, "},");
    write_axis(a, "along", t->axis, false);
    write_axis(a, "across", rank_of(conv) == 4 ? 1 - t->axis : -1, false);
    line(a->code, ".image_step = %s,", c_size(a->sizes, operand_access(a, 0).strides[0]));
    line(a->code, ".images = %s, .span = %d, .is_along_y = %d, .last_depth = %" PRId64 ",",
         c_size(a->sizes, dim_of(conv, 0)), t->span, t->axis < rank_of(conv) - 3, t->last_depth);
    line(a->code, ".lines = %" PRId64 ", .block = %" PRId64 ", .factors = factors,", t->lines,
         t->block);
    line(a->code, ".scratch = p2, .position_step = %" PRId64 ",", t->position_step);
    close_product(a, "winograd_strips");
}

const CpuForm winograd_strips_form = {{"winograd_strips", "winograd strips", {1, 3}, verify},
                                      {"winograd_strips"},
                                      .is_optimisation = true,
                                      .rounds_more = true,
                                      .is_indivisible = true,
                                      .cost = cost,
                                      .build = build,
                                      .write = write};
