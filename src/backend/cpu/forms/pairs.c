// Register tiles that take two steps along the depth at once, in neighbouring lanes. Columns then
// come in halves of a vector: with 16 lanes, 8 features fill one and 24 fill three. No weight that
// is padding meets an input, so a NaN goes only where it should.
#include "backend/cpu/product.h"

enum { MOST_HALVES = 5, GATHERING_CYCLES = 4 };

// An odd number of channels is paired across the taps of a line.
static int64_t run_of_floats(Value anchor, Value x) {
    const int64_t channels = dim_of(x, -1).constant;
    const bool merges = anchor->primitive == PRIM_CONV && channels % 2;
    return merges ? channels * anchor->windows[rank_of(anchor) - 3].taps.constant : channels;
}

// Weights that each run decodes or widens have forms of their own.
static bool has_stored_floats(const Site *site) {
    const Value w = shared_weights(site->old, site->w);
    return w && w->folded && before_widening(site->b, w)->type == TYPE_F32;
}

static double cost(const Site *site, Tiling *tiling) {
    const Target *target = site->target;
    const Value old = site->old;
    const Work work = site->work;
    if (!target->instructions->float_pairs ||
        !(is_float(site, PRIM_CONV) || is_float(site, PRIM_MATMUL)) || work.groups > 1 ||
        !size_is_fixed(dim_of(site->x, -1)) || !work.depth || !work.columns ||
        !has_stored_floats(site))
        return INFINITY;
    const int64_t halves = ceil_div(2 * work.columns, target->lanes),
                  run = run_of_floats(site->old, site->x);
    if (halves > MOST_HALVES || halves % 2 == 0 ||
        (run > dim_of(site->w, -2).constant &&
         !size_is(old->windows[rank_of(old) - 3].dilation, 1)))
        return INFINITY;
    const int64_t vectors = ceil_div(halves, 2), steps = work.depth / run * ceil_div(run, 2);
    *tiling = (Tiling){&float_pairs, .panel = (int32_t)vectors * target->lanes};
    const double row = (double)steps * row_step_cycles(target, (int)halves, work.rows) +
                       (double)(GATHERING_CYCLES * vectors);
    return site_cycles(site, row * (double)work.rows,
                       4 * (double)work.depth * (double)work.columns);
}

static Value build(const Site *site, Node node) {
    Builder *b = site->b;
    const int64_t run = run_of_floats(site->old, site->x), columns = site->work.columns,
                  panel = round_up(columns, site->target->lanes / 2);
    const Size runs = fixed(site->work.depth / run), steps = size_times(runs, ceil_div(run, 2));
    Value x = site->x, w = shared_weights(site->old, site->w);
    w = view_reshaped(b, w, SHAPE(runs, fixed(run), fixed(columns)));
    w = build_pad(b, w, build_real(b, TYPE_F32, 0), (Size[3]){{0}},
                  (Size[]){fixed(0), fixed(run % 2), fixed(panel - columns)});
    w = build_transpose(b, view_reshaped(b, w, SHAPE(steps, fixed(2), fixed(panel))));
    w = view_reshaped(b, w, SHAPE(steps, fixed(2 * panel)));
    node.tiling.shared_panel = (int32_t)panel;
    Window windows[MAX_RANK];
    if (node.primitive == PRIM_CONV &&
        (dim_of(x, -1).constant < FEW_CHANNELS || run > dim_of(x, -1).constant)) {
        x = pad_for(b, site->old, x, NULL, windows);
        node.windows = windows;
    }
    return build_like(b, &node, (Value[]){x, w});
}

static void verify(const Verifier *verifier, Value node) {
    const Value x = node->inputs[0], w = node->inputs[1];
    const int spatial = node->primitive == PRIM_CONV ? rank_of(node) - 2 : 0;
    const int64_t run = run_of_floats(node, x);
    Size depth = dim_of(x, -1);
    for (int i = 0; i < spatial; i++)
        depth = size_mul(depth, node->windows[i].taps);
    EXPECT(w->type == TYPE_F32 && x->type == TYPE_F32 && rank_of(w) == 2);
    EXPECT(size_is(dim_of(w, 0), depth.constant / run * ceil_div(run, 2)));
    EXPECT(size_is(dim_of(w, 1), 2 * (int64_t)node->tiling.shared_panel) &&
           size_at_most(dim_of(node, -1), fixed(node->tiling.shared_panel)));
}

const CpuForm pairs_form = {
    {"pairs", "%s", {2, 2}, verify}, {"pairs"}, .is_compressed = true, .cost = cost, .build = build,
    .write = write_product};
