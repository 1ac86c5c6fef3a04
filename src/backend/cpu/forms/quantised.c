// Products that read weights of 2, 4 or 8 bits as they are stored: see kernels/cpu/quantised.h. The
// kernel chooses at run time between its code for a few rows and for many. The operands are x, the
// codes, the scales, and the zeros unless those are all the same.
#include "backend/cpu/product.h"

#include "backend/codes.h"
#include "kernels/cpu/quantised_sizes.h"

#include <inttypes.h>

typedef struct {
    Dequantised from;
    Coded coded;
    int group; // If set, inputs are rounded to bytes in groups of this many.
} Layout;

// Any other form would dequantise and pack the weights in each run, which takes longer than
// decoding them does here. So neither is counted.
static double cost(const Site *site, Tiling *tiling) {
    Layout layout = {0};
    if (!is_float(site, PRIM_MATMUL) || !find_dequantised(site->b->arena, site->w, &layout.from))
        return INFINITY;
    const Target *target = site->target;
    const Work work = site->work;
    const int64_t needed = ceil_div(work.columns, target->lanes);
    int vectors = (int)min_int(target->registers > 16 || target->lanes == 1 ? 4 : 2, needed);
    // The kernel reads whole tiles, and shared panels have no padding for that.
    while (vectors > 1 && target->shared_panel == target->lanes && needed % vectors)
        vectors--;
    tiling->panel = vectors * target->lanes;
    tiling->details = arena_copy(site->b->arena, &layout, sizeof layout);
    return site_cycles(site, product_cycles(target, work.rows, work.depth, work.columns),
                       (double)work.depth * (double)work.columns);
}

static bool has_quads(const Target *target) {
    return target->features & (FEATURE_VNNI | FEATURE_DOTPROD);
}

// The group must lie within a block.
static int byte_group(const Site *site, const Dequantised *from) {
    if (!site->old->as.coarse || from->in_float16 || site->options->unoptimised ||
        !(has_quads(site->target) || site->target->instructions->byte_pairs ||
          site->target->shared_panel))
        return 0;
    return from->block == from->depth || from->block % MOST_GROUP == 0 ? MOST_GROUP
           : from->block % (MOST_GROUP / 2)                            ? 0
                                                                       : MOST_GROUP / 2;
}

static Value build(const Site *site, Node node) {
    Builder *b = site->b;
    Layout layout = *(const Layout *)node.tiling.details;
    const Coded *coded = &layout.coded;
    const int group = byte_group(site, &layout.from);
    if (!pack_codes(b, &layout.from, stored_panel_of(&node.tiling), group, &layout.coded))
        return NULL;
    // Without quads, products of two whole bytes are no faster than those of floats.
    const bool in_pairs = coded->bits <= 4 && site->target->instructions->byte_pairs;
    layout.group = (in_pairs || has_quads(site->target)) && !coded->tabled ? group : 0;
    const int64_t rows =
        min_int(size_highest(shape_span(node.shape, 0, rank_of(&node) - 1)), BYTE_BATCH_ROWS);
    // A tile has up to two entries for each group.
    node.tiling.scratch =
        layout.group ? ceil_div(max_int(rows, 1), BYTE_TILE_ROWS) *
                           (2 * (coded->depth / group) * (1 + BYTE_TILE_ROWS * (group / 4 + 2)) + 1)
                     : coded->depth * node.tiling.panel;
    node.tiling.details = arena_copy(b->arena, &layout, sizeof layout);
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    after[rank_of(&node) - 1] = fixed(coded->depth - layout.from.depth);
    const Value x = build_pad(b, site->x, build_real(b, TYPE_F32, 0), before, after);
    node.input_count = coded->zeros ? 4 : 3;
    return build_like(b, &node, (Value[]){x, coded->codes, coded->scales, coded->zeros});
}

static void verify(const Verifier *verifier, Value node) {
    const Coded *coded = &((const Layout *)node->tiling.details)->coded;
    const Value x = node->inputs[0];
    const Size panel = fixed(stored_panel_of(&node->tiling)),
               panels = size_ceil_div(dim_of(node, -1), panel);
    const int last = rank_of(node) - 1;
    EXPECT(x->type == TYPE_F32 && rank_of(x) == last + 1 && size_is(dim_of(x, -1), coded->depth));
    EXPECT(shape_equal((Shape){last, x->shape.dims}, (Shape){last, node->shape.dims}));
    EXPECT(shape_equal(node->inputs[1]->shape,
                       SHAPE(panels, fixed(coded->depth * coded->bits / 32), panel)));
    EXPECT(!coded->tabled || size_is(shape_count(node->inputs[3]->shape), 16));
    for (int k = 2; k < node->input_count - coded->tabled; k++)
        EXPECT(shape_equal(node->inputs[k]->shape,
                           SHAPE(panels, fixed(ceil_div(coded->depth, coded->block)), panel)));
}

static void write(Anchored *a) {
    const Value anchor = a->anchor;
    const Layout *layout = anchor->tiling.details;
    const Coded *coded = &layout->coded;
    const Target *target = a->function->target;
    Size row_step;
    a->batch_axes = count_batch_axes(a, &row_step);
    const Size rows = shape_span(anchor->shape, a->batch_axes, rank_of(anchor) - 1),
               columns = dim_of(anchor, -1);
    const int vectors = anchor->tiling.panel / target->lanes;
    const Type scales = anchor->inputs[2]->type;
    open_batch_loops(a, true);
    write_epilogue(a);
    line(a->code, "const Quantised p = {");
    line(a->code, ".x = %s, .codes = p1, .scales = p2, .scratch = p%d,", batch_pointer(a, 0),
         anchor->input_count);
    line(a->code, ".rows = %s, .columns = %" PRId64 ", .row_step = %s,", c_size(a->sizes, rows),
         columns.constant, c_size(a->sizes, row_step));
    line(a->code,
         ".depth = %" PRId64 ", .block = %" PRId64 ", .bits = %d, .scale_format = SCALES_%s,",
         coded->depth, coded->block, coded->bits,
         scales == TYPE_F16    ? "FLOAT16"
         : scales == TYPE_BF16 ? "BFLOAT16"
                               : "FLOAT32");
    if (coded->zeros)
        line(a->code, ".zeros = p3, .zero_format = ZEROS_%s,",
             coded->tabled                        ? "TABLE"
             : anchor->inputs[3]->type == TYPE_U8 ? "BYTES"
                                                  : "FLOAT32");
    else
        line(a->code, ".zero = %d, .zero_format = ZEROS_SAME,", coded->zero);
    line(a->code, ".in_float16 = %d, .group = %d,", layout->from.in_float16, layout->group);
    write_tiles(a, rows, tile_rows(target, vectors, typical_size(rows)), vectors, columns);
    write_shared_panel(a);
    write_parts(a);
    use_part(a, "USES_QUADS_OF_CODES", layout->group && has_quads(target));
    use_part(a, "USES_MATRICES", !layout->group);
    use_part(a, "USES_QUANTISED", !layout->group);
    close_product(a, layout->group ? "quantised_bytes_product" : "quantised_product");
}

const CpuForm quantised_form = {{"quantised", "quantised %s", {1, 3}, verify},
                                {"quantised"},
                                .is_compressed = true,
                                .cost = cost,
                                .build = build,
                                .write = write};
