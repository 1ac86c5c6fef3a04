// The arguments of kernels/cpu/product.h. The width of a tile was fixed when its weights were
// packed. Its height and its blocks are worked out here, since they depend on the rows that a
// kernel is left with by its strides and by the blocks that it has joined.
#include "backend/cpu/product.h"

enum { PIXEL_SETUP_CYCLES = 12 }; // Finding where a pixel's taps start.
enum { MOST_UNROLLED_STEPS = 16, MOST_UNROLLED_PRODUCTS = 128 };

bool is_pointwise(const Anchored *a, Size *row_step) {
    const Value x = a->anchor->inputs[0];
    for (int i = 0; i < rank_of(x) - 2; i++) {
        const Window window = a->anchor->windows[i];
        if (!size_is(window.taps, 1) || !size_is(window.before, 0) || !size_is(window.stride, 1) ||
            !size_equal(dim_of(x, i + 1), dim_of(a->anchor, i + 1)))
            return false;
    }
    return access_collapses(operand_access(a, 0), x->shape, 0, rank_of(x) - 1, row_step);
}

// The vectors that each row of a tile sums in.
static int sums_in_row(const Target *target, const Tiling *tiling) {
    if (tiling->format == &float_pairs)
        return 2 * tiling->shared_panel / target->lanes;
    return tiling->panel / target->lanes * (tiling->format == &int8_split_quads ? 2 : 1);
}

static void write_convolution(const Anchored *a, Product *p, bool in_lines) {
    Size depth = p->depth;
    const int last = rank_of(a->anchor) - 3;
    const Window across = a->anchor->windows[last];
    bool bordered = false;
    int64_t reach = depth.constant;
    for (int i = 0; i <= last; i++) {
        // The sizes of a block may not show that its input is padded.
        bordered |= !in_lines && reaches_outside(a, i);
        reach *= min_int(typical_size(a->anchor->windows[i].stride),
                         a->anchor->windows[i].taps.constant);
    }
    // Pairs of an odd number of channels run across a line's taps, if it has several. The input was
    // then made dense and padded.
    const bool must_merge =
        a->anchor->tiling.format == &float_pairs && depth.constant % 2 && across.taps.constant > 1;
    const bool merged =
        must_merge ||
        (!reaches_outside(a, last) &&
         size_equal(size_mul(operand_access(a, 0).strides[last + 1], across.dilation), depth));
    bordered &= !must_merge;
    if (merged)
        depth = size_mul(depth, across.taps);
    const bool own_border = a->anchor->input_count > 2;
    line(a->code, ".depth = %s, .convolves = 1,", c_size(a->sizes, depth));
    if (bordered)
        line(a->code, ".zeros = %s,", own_border ? "(const float *)p2" : "zeros");
    use_part(a, "USES_TAPS", true);
    use_zeros(a, bordered && !own_border ? depth.constant : 0);
    write_geometry(a, merged);
    p->row_floats = reach;
    p->has_taps = true;
    // A tile that crosses lines needs the position of each of its pixels worked out.
    const Target *target = a->function->target;
    const Size width = dim_of(a->anchor, -2);
    const int vectors = sums_in_row(target, &a->anchor->tiling);
    const double steps = (double)typical_size(dim_of(a->anchor->inputs[1], -2));
    const double by_lines = row_step_cycles(target, vectors, typical_size(width)) * steps;
    if (in_lines || by_lines < row_step_cycles(target, vectors, typical_size(p->run)) * steps +
                                   PIXEL_SETUP_CYCLES) {
        line(a->code, ".by_lines = 1,");
        p->run = width;
    }
    p->depth = depth;
}

void write_tiles(const Anchored *a, Size run, int height, int vectors, Size columns) {
    const int lanes = a->function->target->lanes;
    const int last_rows = size_is_fixed(run) ? (int)(run.constant % height) : height > 1 ? -1 : 0;
    const int last_vectors =
        size_is_fixed(columns) ? (int)ceil_div(columns.constant % ((int64_t)vectors * lanes), lanes)
                               : vectors;
    // A product without columns still needs a part that calls its tiles.
    use_part(a, "USES_WHOLE_PANELS",
             size_highest(columns) >= (int64_t)vectors * lanes || !last_vectors);
    use_part(a, "USES_LANES", a->function->target->instructions->by_lanes);
    use_part(a, "USES_LAST_PANEL", last_vectors);
    use_part(a, last_rows > 0 ? "USES_LAST_ROWS" : "USES_FREE_ROWS", last_rows);
    line(a->code, ".tile_rows = %d, .tile_vectors = %d, .last_rows = %d, .last_vectors = %d,",
         height, vectors, last_rows, last_vectors);
}

void write_splitting(const Anchored *a, Size rows, int height, int64_t few, Size columns,
                     int panel) {
    if (a->function->shared)
        line(a->code, ".split_columns = splits_columns(%s, %d, %s, %s, %d, parts),",
             c_size(a->sizes, rows), height, c_integer(a->arena, min_int(few, INT32_MAX)),
             c_size(a->sizes, columns), panel);
    write_parts(a);
}

// Threads that split the columns each read all the input, and leave half of the next layer's in
// another core's cache.
void write_split(const Anchored *a, const Product *p, int height, int64_t weight_bytes, int panel) {
    const int64_t result_bytes = typical_size(p->columns) * (a->anchor->type == TYPE_F32 ? 4 : 1);
    write_splitting(a, p->rows, height, weight_bytes / max_int(4 * p->row_floats + result_bytes, 1),
                    p->columns, panel);
}

void write_format(const Anchored *a) {
    const WeightFormat *format = a->anchor->tiling.format;
    line(a->code, ".format = WEIGHTS_%s,", format->name);
    for (size_t i = 0; i < COUNT_OF(format->parts); i++)
        use_part(a, format->parts[i], format->parts[i]);
}

void write_shared_panel(const Anchored *a) {
    const Tiling *tiling = &a->anchor->tiling;
    if (stored_panel_of(tiling) == tiling->panel)
        return;
    use_part(a, "USES_SHARED_PANELS", true);
    line(a->code, ".panel = %d,", tiling->shared_panel);
}

// A tile of octets takes its rows in pairs.
static int tile_height(const Target *target, const Tiling *tiling, int64_t rows) {
    if (tiling->format == &int8_octets)
        return (int)min_int(sums_in_row(target, tiling) > 3 ? 4 : 8, max_int(rows, 1));
    return tile_rows(target, sums_in_row(target, tiling), rows);
}

// In a loop, weights that are a few times as large as a level of the cache would otherwise never be
// found there.
static void write_direction(const Anchored *a, int64_t weight_bytes) {
    const Machine *machine = &a->function->target->machine;
    const Size iteration = a->anchor->graph->iteration;
    if (size_is_fixed(iteration) || !has_cache(machine) || weight_bytes <= machine->l1_bytes)
        return;
    use_part(a, "USES_TURNING", true);
    line(a->code, ".backward = (int)(%s %% 2),", c_size(a->sizes, iteration));
}

void write_tiling(const Anchored *a, const Product *p) {
    const Size rows = p->rows, columns = p->columns;
    const WeightFormat *format = a->anchor->tiling.format;
    const Target *target = a->function->target;
    const Value w = a->anchor->inputs[1];
    const int panel = a->anchor->tiling.panel;
    const int vectors = panel / target->lanes,
              height = tile_height(target, &a->anchor->tiling, typical_size(p->run));
    const int64_t item_bytes = (int64_t)type_bytes(w->type) * format->width,
                  tiles = ceil_div(typical_size(rows), height);
    const int64_t weight_bytes = typical_size(dim_of(w, -2)) * typical_size(columns) * item_bytes;
    const bool resident = weight_bytes <= near_bytes(&target->machine) / 4;
    const int64_t room = resident && has_cache(&target->machine) ? target->machine.l1_bytes / 4
                                                                 : near_bytes(&target->machine) / 2;
    int64_t block = max_int(room / (max_int(p->row_floats, 1) * height * 4), resident ? 1 : 4);
    block = ceil_div(tiles, ceil_div(tiles, resident ? min_int(block, 4) : block));
    // Weights that stay in the cache during a kernel are still far away at its start, if the model
    // is large.
    const bool fetches_next = resident && has_cache(&target->machine) && w->known &&
                              weight_bytes > target->machine.l1_bytes &&
                              size_is_fixed(a->anchor->graph->iteration) &&
                              a->sizes->module->constant_bytes > target->machine.l2_bytes;
    const int64_t pace = fetches_next ? ceil_div(panel * item_bytes * 3 / 2, tiles)
                                      : ceil_div(panel * item_bytes, block);
    write_format(a);
    write_shared_panel(a);
    write_tiles(a, p->run, height, vectors, columns);
    const bool prefetches =
        (!resident || fetches_next) && pace <= CACHE_LINE && format != &unpacked_floats;
    use_part(a, "USES_PREFETCHING", prefetches);
    line(a->code, ".block_tiles = %s, .prefetch_bytes = %d,", c_integer(a->arena, block),
         prefetches ? (int)pace : 0);
    if (prefetches && fetches_next)
        line(a->code, ".prefetch_after = %s,", c_integer(a->arena, weight_bytes));
    if (!prefetches)
        write_direction(a, weight_bytes);
    const int64_t steps = ceil_div(size_highest(p->depth), format->words);
    // Only the taps of a convolution repeat such a loop often enough to repay the larger code.
    const bool is_short =
        !prefetches && has_cache(&target->machine) && target->lanes > 1 &&
        !target->instructions->by_lanes && steps <= MOST_UNROLLED_STEPS &&
        steps * height * sums_in_row(target, &a->anchor->tiling) <= MOST_UNROLLED_PRODUCTS &&
        size_is_fixed(p->depth) && size_is_fixed(p->run) && p->has_taps && format != &float_pairs;
    use_part(a, "USES_SHORT_DEPTHS", is_short);
    if (is_short)
        line(a->code, ".short_depth = 1,");
    write_split(a, p, height, weight_bytes, panel);
}

int count_batch_axes(const Anchored *a, Size *row_step) {
    const Value x = a->anchor->inputs[0];
    int first = rank_of(x) - 2;
    while (first &&
           (form_of(a->anchor)->is_compressed ||
            size_is(operand_access(a, 1).strides[first - 1], 0)) &&
           access_collapses(operand_access(a, 0), x->shape, first - 1, rank_of(x) - 1, row_step))
        first--;
    access_collapses(operand_access(a, 0), x->shape, first, rank_of(x) - 1, row_step);
    return first;
}

Product open_product(Anchored *a, bool in_lines) {
    const Value anchor = a->anchor;
    const int last = rank_of(anchor) - 1;
    Size row_step = fixed(0);
    if (anchor->primitive == PRIM_MATMUL)
        a->batch_axes = count_batch_axes(a, &row_step);
    else
        a->groups = anchor->as.groups;
    const Size rows = shape_span(anchor->shape, a->batch_axes, last),
               columns = size_div(dim_of(anchor, last), fixed(a->groups));
    const int64_t width = elements_in_word(anchor->tiling.format);
    const Size depth = size_div(dim_of(anchor->inputs[0], last), fixed(a->groups * width));
    if (anchor->input_count > 2)
        line(a->code, "(void)p2;");
    open_batch_loops(a, true);
    if (a->groups > 1)
        line(a->code, "for (ptrdiff_t group = 0; group < %d; group++) {", a->groups);
    write_epilogue(a);
    line(a->code, "const Product p = {");
    if (a->groups > 1)
        line(a->code, ".x = %s + group * %s, .w = p1 + group * %s,", batch_pointer(a, 0),
             c_size(a->sizes, depth), c_size(a->sizes, operand_access(a, 1).strides[0]));
    else
        line(a->code, ".x = %s, .w = %s,", batch_pointer(a, 0),
             form_of(anchor)->is_compressed ? "p1" : batch_pointer(a, 1));
    line(a->code, ".rows = %s, .columns = %s,", c_size(a->sizes, rows), c_size(a->sizes, columns));
    Product p = {rows, columns, depth, rows, typical_size(depth), false};
    const bool is_matrix = anchor->primitive == PRIM_MATMUL || is_pointwise(a, &row_step);
    use_part(a, "USES_MATRICES", is_matrix);
    if (is_matrix)
        line(a->code, ".depth = %s, .row_step = %s,", c_size(a->sizes, depth),
             c_size(a->sizes, row_step));
    else
        write_convolution(a, &p, in_lines);
    return p;
}

void close_product(const Anchored *a, const char *function) {
    line(a->code, "};");
    line(a->code, "%s(&p, @_finish, &context);", function);
    close_loops(a);
}

void write_product(Anchored *a) {
    const Product p = open_product(a, false);
    write_tiling(a, &p);
    close_product(a, "tiled_product");
}

void verify_packed(const Verifier *verifier, Value node) {
    const Value x = node->inputs[0], w = node->inputs[1];
    const WeightFormat *format = node->tiling.format;
    const int last = rank_of(node) - 1, groups = (int)max_int(node->as.groups, 1);
    const bool convolves = node->primitive == PRIM_CONV;
    EXPECT(w->type == format->weights && node->type == format->sums);
    EXPECT(type_bytes(x->type) * (size_t)elements_in_word(format) == 4 &&
           rank_of(w) == (convolves ? 4 : last + 2));
    Size unpacked[MAX_RANK], depth = dim_of(x, -1);
    for (int i = 0; i < last - 1; i++) {
        unpacked[i] = convolves ? node->windows[i].taps : dim_of(w, i);
        depth = convolves ? size_mul(depth, unpacked[i]) : depth;
    }
    unpacked[last - 1] = size_div(dim_of(x, -1), fixed(groups));
    unpacked[last] = dim_of(node, -1);
    verify_with_weights(verifier, node, (TensorType){node->type, {last + 1, unpacked}});
    EXPECT(!convolves || size_is(dim_of(w, 0), groups));
    EXPECT(size_equal(
        dim_of(w, -3),
        size_ceil_div(unpacked[last], fixed((int64_t)groups * stored_panel_of(&node->tiling)))));
    EXPECT(size_equal(size_times(dim_of(w, -2), (int64_t)groups * format->width), depth));
    EXPECT(size_is(size_mod(unpacked[last - 1], fixed(format->width)), 0));
    EXPECT(size_is(dim_of(w, -1), (int64_t)format->width * stored_panel_of(&node->tiling)));
}
