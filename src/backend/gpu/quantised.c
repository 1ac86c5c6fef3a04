// Products that read weights of 2, 4 or 8 bits as they are stored. The operands are x, the codes,
// the scales, and the zeros unless those are all the same; backend/codes.h gives their layout.
//
// With many rows, the tiles decode each weight on its way into shared memory. With a few, as when a
// language model takes one token, a tile would be nearly empty. A group then takes one row and one
// panel: its threads read neighbouring words, and add up their sums at the end. If the number of
// rows is free, each run launches the one that suits it.
#include "backend/gpu/product.h"

#include "backend/codes.h"

#include <inttypes.h>

enum {
    PANEL = 8, // One word of each column fills the 32 bytes that a GPU reads at least.
    FEW_ROWS = 4,
    WORDS_IN_LANE = 4, // Those that make one more lane worth its barrier.
};

typedef struct {
    Coded coded;
    bool in_float16;
} Layout;

static void verify(const Verifier *verifier, Value node) {
    const Coded *coded = &((const Layout *)node->tiling.details)->coded;
    const Value x = node->inputs[0];
    const Size panels = size_ceil_div(dim_of(node, -1), fixed(PANEL));
    const int last = rank_of(node) - 1;
    EXPECT(x->type == TYPE_F32 && rank_of(x) == last + 1);
    EXPECT(size_at_most(dim_of(x, -1), fixed(coded->depth)));
    EXPECT(shape_equal((Shape){last, x->shape.dims}, (Shape){last, node->shape.dims}));
    EXPECT(shape_equal(node->inputs[1]->shape,
                       SHAPE(panels, fixed(coded->depth * coded->bits / 32), fixed(PANEL))));
    for (int k = 2; k < node->input_count - coded->tabled; k++)
        EXPECT(
            shape_equal(node->inputs[k]->shape,
                        SHAPE(panels, fixed(ceil_div(coded->depth, coded->block)), fixed(PANEL))));
}

static const GpuForm form = {{"quantised", "quantised %s", {0, 3}, verify}, write_gpu_product};

Value quantised_product(Builder *b, Value old, const Value *inputs) {
    Dequantised from;
    Layout layout = {0};
    const Coded *coded = &layout.coded;
    if (old->primitive != PRIM_MATMUL || old->type != TYPE_F32 ||
        !find_dequantised(b->arena, inputs[1], &from) ||
        !pack_codes(b, &from, PANEL, 1, &layout.coded))
        return NULL;
    layout.in_float16 = from.in_float16;
    Node node = *old;
    node.form = &form.form;
    node.tiling.panel = PANEL;
    node.tiling.details = arena_copy(b->arena, &layout, sizeof layout);
    node.input_count = coded->zeros ? 4 : 3;
    return build_like(b, &node, (Value[]){inputs[0], coded->codes, coded->scales, coded->zeros});
}

bool is_quantised(const Kernel *kernel) {
    return kernel->anchor && kernel->anchor->form == &form.form;
}

Size runs_in_tiles(const Kernel *kernel) {
    return is_quantised(kernel) ? size_if_less(fixed(FEW_ROWS), product_extent(kernel).rows)
                                : fixed(1);
}

static const Layout *layout_of(const GpuFunction *f) {
    return f->kernel->anchor->tiling.details;
}

// Item `along` of `column`, in an operand of panels.
static const char *panel_item(GpuFunction *f, int operand, const char *along) {
    return arena_printf(f->arena, "p%d[(column / %d * %s + %s) * %d + column %% %d]", operand,
                        PANEL, size_of(f, dim_of(f->kernel->anchor->inputs[operand], 1)), along,
                        PANEL, PANEL);
}

// The scale (operand 2) or the zero (3) for row `k` of the weights.
static const char *block_item(GpuFunction *f, int operand, const char *k) {
    const Coded *coded = &layout_of(f)->coded;
    if (operand == 3 && (!coded->zeros || coded->tabled))
        return c_integer(f->arena, coded->zero);
    return widened(
        f->arena, TYPE_F32, f->kernel->anchor->inputs[operand]->type,
        panel_item(f, operand, arena_printf(f->arena, "%s / %" PRId64, k, coded->block)));
}

// Weight number `place` of a word, rounded as the model's own arithmetic would.
static const char *decoded(GpuFunction *f, const char *word, const char *place, const char *scale,
                           const char *zero) {
    const Layout *layout = layout_of(f);
    const int bits = layout->coded.bits;
    const char *code = arena_printf(f->arena, "(uint32_t)%s >> (%s %% 4 * 8 + %s / 4 * %d) & %dU",
                                    word, place, place, bits, (1 << bits) - 1);
    const char *weight =
        layout->coded.tabled
            ? arena_printf(f->arena, "TIMES_float(p3[%s], %s)", code, scale)
            : arena_printf(f->arena, "TIMES_float((float)(%s) - %s, %s)", code, zero, scale);
    return layout->in_float16 ? arena_printf(f->arena, "from_float16(to_float16(%s))", weight)
                              : weight;
}

Factor quantised_factor(GpuFunction *f) {
    const int count = 32 / layout_of(f)->coded.bits;
    return (Factor){
        "column0", NULL,
        arena_printf(f->arena, "column < %s", size_of(f, dim_of(f->kernel->anchor, -1))),
        decoded(f, panel_item(f, 1, arena_printf(f->arena, "k / %d", count)),
                arena_printf(f->arena, "k %% %d", count), block_item(f, 2, "k"),
                block_item(f, 3, "k")),
        false};
}

void write_few_rows(GpuFunction *f) {
    Writer *w = &f->code;
    const Kernel *kernel = f->kernel;
    const Coded *coded = &layout_of(f)->coded;
    const Extent e = product_extent(kernel);
    const int count = 32 / coded->bits, last = kernel->shape.rank - 1;
    const int64_t words = coded->depth / count;
    while (f->threads > GPU_FEWEST_THREADS &&
           (int64_t)f->threads / PANEL * WORDS_IN_LANE >= 2 * words)
        f->threads /= 2;
    f->grid = (Grid){{e.rows, e.columns, size_sub(fixed(1), runs_in_tiles(kernel))}, {1, PANEL, 1}};
    declare_shared(f, "float", sizeof(float), "totals", f->threads);
    const char *panels = part_count(f, e.columns, PANEL);
    line(w, "const int row = GROUP / %s, column = GROUP %% %s * %d + THREAD %% %d;", panels, panels,
         PANEL, PANEL);
    line(w, "float total = 0;");
    line(w, "for (int at = THREAD / %d; at < %" PRId64 "; at += %d) {", PANEL, words,
         f->threads / PANEL);
    line(w, "const int codes = %s, first = at * %d;", panel_item(f, 1, "at"), count);
    line(w, "const float scale = %s, zero = %s;", block_item(f, 2, "first"),
         block_item(f, 3, "first"));
    line(w, "UNROLL for (int j = 0; j < %d; j++) {", count);
    line(w, "const int k = first + j;");
    line(w, "if (%s) {",
         size_is(e.depth, coded->depth) ? "1"
                                        : arena_printf(f->arena, "k < %s", size_of(f, e.depth)));
    line(w, "total = fmaf(%s, %s, total);", matrix_factor(f, kernel, 0, "", 0, "k").value,
         decoded(f, "codes", "j", "scale", "zero"));
    line(w, "}");
    line(w, "}");
    line(w, "}");
    line(w, "totals[THREAD] = total;");
    line(w, "BARRIER();");
    line(w, "for (int reach = %d; reach >= %d; reach /= 2) {", f->threads / 2, PANEL);
    line(w, "if (THREAD < reach) {");
    line(w, "totals[THREAD] += totals[THREAD + reach];");
    line(w, "}");
    line(w, "BARRIER();");
    line(w, "}");
    line(w, "if (THREAD < %d && column < %s) {", PANEL, size_of(f, e.columns));
    line(w, "const float value = totals[THREAD];");
    Body body = body_at(f, kernel, (size_t)kernel->anchor->input_count,
                        (Span[]){{"row", 0, last}, {"column", last, last + 1}}, 2);
    write_gpu_terms(f, &body);
}
