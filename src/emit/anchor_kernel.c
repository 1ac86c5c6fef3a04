// Kernels that call kernels/product.h or kernels/window.h with literal arguments. The terms become
// the function that finishes each vector of results.
#include "emit/kernel.h"

#include "schedule/access.h"
#include "target/tile.h"

enum { CACHE_LINE = 64, TYPICAL_SIZE = 240, LONGEST_UNROLLED_EPILOGUE = 8, PIXEL_SETUP_COST = 24 };

typedef struct {
    KernelFunction *function;
    const Kernel *kernel;
    Value anchor;
    Arena *arena;
    SizeScope *sizes;
    Writer *code;
    int batch_axes; // Those that loops here walk. The rest, but for the last, make the rows.
    int groups;
    // For a product.
    Size run;           // The rows that tiles divide: all, or one line of pixels.
    Size depth;         // Of the innermost loop.
    int64_t row_floats; // The elements of input that a row adds to the cache.
} Anchored;

static Access operand_access(const Anchored *a, int operand) {
    return a->kernel->operands.items[operand].access;
}

static int64_t typical(Size size) {
    return size_is_fixed(size) ? size.constant : TYPICAL_SIZE;
}

static const char *batch_offset(const Anchored *a, SizeScope *sizes, Access access) {
    Text sum = {.arena = a->arena};
    for (int i = 0; i < a->batch_axes; i++)
        add_product(sizes, &sum, arena_printf(a->arena, "i%d", i), access.strides[i]);
    return text_string(&sum);
}

static const char *batch_pointer(const Anchored *a, int operand) {
    const char *offset = batch_offset(a, a->sizes, operand_access(a, operand));
    return arena_printf(a->arena, "p%d%s%s", operand, *offset ? " + " : "", offset);
}

// The offset at `row` and `column`. A row is taken apart only as far as the strides require.
static const char *epilogue_offset(const Anchored *a, SizeScope *sizes, Access access) {
    const Shape shape = a->kernel->shape;
    const int last = shape.rank - 1;
    Text sum = {.arena = a->arena};
    for (int first = a->batch_axes, end; first < last; first = end) {
        Size stride;
        for (end = last; !access_collapses(access, shape, first, end, &stride);)
            end--;
        if (size_is(stride, 0))
            continue;
        const Size inner = shape_span(shape, end, last);
        const char *index =
            size_is(inner, 1) ? "row" : arena_printf(a->arena, "row / %s", c_size(sizes, inner));
        if (!size_is(shape_span(shape, a->batch_axes, first), 1))
            index = arena_printf(a->arena, "%s %% %s", index,
                                 c_size(sizes, shape_span(shape, first, end)));
        add_product(sizes, &sum, index, stride);
    }
    add_product(sizes, &sum, "column", access.strides[last]);
    return text_string(&sum);
}

// Writes the epilogue and the type of what it needs, and defines `context` in the function.
static void write_epilogue(const Anchored *a) {
    const Kernel *kernel = a->kernel;
    const int last = kernel->shape.rank - 1, first_own = a->anchor->input_count;
    Writer statements = {{.arena = a->arena}, 1}, *w = &a->function->helpers;
    SizeScope sizes = size_scope(a->arena, a->sizes->module, a->sizes->fields);
    Body body = body_new(&statements, &sizes, kernel, a->function->target);
    body.prefix = "c->";
    body.lanes = "lanes";
    const bool vectorised = a->function->target->lanes > 1;
    for (int k = first_own; k < (int)kernel->operands.count; k++) {
        body.offsets[k] = epilogue_offset(a, &sizes, operand_access(a, k));
        if (vectorised)
            body.lane_strides[k] = size_is(kernel->shape.dims[last], 1)
                                       ? fixed(0)
                                       : operand_access(a, k).strides[last];
    }
    if (vectorised)
        body_vectorise(&body, false);
    for (size_t t = 0; t < kernel->terms.count; t++)
        write_term(&body, (int)t);

    Text values = {.arena = a->arena};
    line(w, "typedef struct {");
    for (int k = first_own; k < (int)kernel->operands.count; k++) {
        line(w, "%sp%d;", operand_type(a->arena, &kernel->operands.items[k]), k);
        Text pointer = {.arena = a->arena};
        text_put(&pointer, batch_pointer(a, k));
        if (a->groups > 1)
            add_product(a->sizes, &pointer, "group",
                        size_mul(size_div(kernel->shape.dims[last], fixed(a->groups)),
                                 operand_access(a, k).strides[last]));
        list_add(&values, "%s", pointer.data);
    }
    for (size_t i = 0; i < sizes.atoms.count; i++) {
        line(w, "ptrdiff_t %s;", c_atom(&sizes, sizes.atoms.items[i]));
        list_add(&values, "%s", c_atom(a->sizes, sizes.atoms.items[i]));
    }
    line(w, "} @_context;");
    blank_line(w);
    line(w, "INLINE void @_finish(const void *context, ptrdiff_t row, ptrdiff_t column, vfloat "
            "value, int lanes) {");
    line(w, "const @_context *c = context;");
    for (size_t i = 0; i < sizes.atoms.count; i++)
        line(w, "const ptrdiff_t %s = c->%s;", c_atom(&sizes, sizes.atoms.items[i]),
             c_atom(&sizes, sizes.atoms.items[i]));
    line(w, "(void)row, (void)column, (void)lanes;");
    text_put(&w->text, statements.text.data);
    line(w, "}");
    blank_line(w);
    line(a->code, "const @_context context = {%s};", values.data);
}

static bool has_short_epilogue(const Anchored *a) {
    const Kernel *kernel = a->kernel;
    int length = 0;
    for (size_t t = 0; t < kernel->terms.count; t++) {
        const Term *term = &kernel->terms.items[t];
        const bool moves = term->kind == TERM_LOAD || term->kind == TERM_STORE;
        const Size stride =
            moves ? operand_access(a, term->operand).strides[kernel->shape.rank - 1] : fixed(1);
        const bool plain = term->kind != TERM_MAP || term->op <= MAP_SQRT ||
                           (term->op >= MAP_ADD && term->op <= MAP_DIV) || term->op >= MAP_MAX;
        if (!plain || (term->type != TYPE_F32 && term->kind != TERM_MAP) ||
            (term->kind == TERM_MAP && term->op == MAP_CAST) ||
            !(size_is(stride, 0) || size_is(stride, 1)))
            return false;
        length += term->kind != TERM_LITERAL && term->kind != TERM_ANCHOR;
    }
    return length <= LONGEST_UNROLLED_EPILOGUE;
}

// Opens the loops over the batch. If those have work for every thread they take the parts, and
// the result is false; otherwise the kernel within must.
static bool open_batch_loops(const Anchored *a) {
    const int parts = a->function->parts;
    bool shared = parts == 1;
    for (int i = 0; i < a->batch_axes; i++) {
        const Size dim = a->kernel->shape.dims[i];
        const char *count = c_size(a->sizes, dim);
        if (!shared && size_is_fixed(dim) &&
            (dim.constant % parts == 0 || dim.constant >= 8 * (int64_t)parts)) {
            line(a->code,
                 "for (ptrdiff_t i%d = part_start(%s, 1, part, %d); i%d < part_start(%s, 1, part + "
                 "1, %d); i%d++) {",
                 i, count, parts, i, count, parts, i);
            shared = true;
        } else {
            line(a->code, "for (ptrdiff_t i%d = 0; i%d < %s; i%d++) {", i, i, count, i);
        }
    }
    return !shared;
}

static void close_loops(const Anchored *a) {
    while (a->code->depth > 1)
        line(a->code, "}");
}

static void write_parts(const Anchored *a, bool split) {
    line(a->code, ".unrolled = %d, .part = %s, .parts = %d,", has_short_epilogue(a),
         split ? "part" : "0", split ? a->function->parts : 1);
}

static bool reaches_outside(const Anchored *a, int axis) {
    const Window window = a->anchor->windows[axis];
    const Size last_start = size_mul(size_plus(dim_of(a->anchor, axis + 1), -1), window.stride);
    const Size last = size_sub(
        size_add(last_start, size_mul(size_plus(window.taps, -1), window.dilation)), window.before);
    return size_highest(window.before) > 0 ||
           !size_at_most(size_plus(last, 1), dim_of(a->anchor->inputs[0], axis + 1));
}

// With `merged`, the taps along x are read as one long run of channels.
static void write_geometry(const Anchored *a, bool merged) {
    const Value anchor = a->anchor;
    const Access x = operand_access(a, 0);
    const int spatial = rank_of(anchor) - 2;
    line(a->code, ".geometry = {");
    line(a->code, ".image_step = %s,", c_size(a->sizes, x.strides[0]));
    for (int i = spatial - 3; i < spatial; i++) {
        Size fields[] = {fixed(1), fixed(0), fixed(1), fixed(1), fixed(1), fixed(1), fixed(0)};
        if (i >= 0) {
            const Window window = anchor->windows[i];
            const Size given[] = {dim_of(anchor->inputs[0], i + 1),
                                  x.strides[i + 1],
                                  dim_of(anchor, i + 1),
                                  merged && i == spatial - 1 ? fixed(1) : window.taps,
                                  window.stride,
                                  window.dilation,
                                  window.before};
            for (size_t k = 0; k < COUNT_OF(fields); k++)
                fields[k] = given[k];
        }
        static const char *const names[] = {"size",   "step",     "count", "taps",
                                            "stride", "dilation", "before"};
        Text list = {.arena = a->arena};
        for (size_t k = 0; k < COUNT_OF(fields); k++)
            list_add(&list, ".%s = %s", names[k], c_size(a->sizes, fields[k]));
        line(a->code, ".%c = {%s},", "zyx"[i + 3 - spatial], list.data);
    }
    line(a->code, "},");
}

// True if a convolution reads each pixel once, at even steps, as a matrix product reads its rows.
static bool is_pointwise(const Anchored *a, Size *row_step) {
    const Value x = a->anchor->inputs[0];
    for (int i = 0; i < rank_of(x) - 2; i++) {
        const Window window = a->anchor->windows[i];
        if (!size_is(window.taps, 1) || !size_is(window.before, 0) || !size_is(window.stride, 1) ||
            !size_equal(dim_of(x, i + 1), dim_of(a->anchor, i + 1)))
            return false;
    }
    return access_collapses(operand_access(a, 0), x->shape, 0, rank_of(x) - 1, row_step);
}

static void write_convolution(Anchored *a) {
    Size depth = a->depth;
    const int last = rank_of(a->anchor) - 3;
    const Window across = a->anchor->windows[last];
    bool bordered = false;
    int64_t reach = depth.constant;
    for (int i = 0; i <= last; i++) {
        bordered |= reaches_outside(a, i);
        reach *=
            min_int(typical(a->anchor->windows[i].stride), a->anchor->windows[i].taps.constant);
    }
    const bool merged =
        !reaches_outside(a, last) &&
        size_equal(size_mul(operand_access(a, 0).strides[last + 1], across.dilation), depth);
    if (merged)
        depth = size_mul(depth, across.taps);
    line(a->code, ".depth = %s, .convolves = 1,%s", c_size(a->sizes, depth),
         bordered ? " .zeros = zeros," : "");
    a->function->zeros = bordered ? depth.constant : 0;
    write_geometry(a, merged);
    a->row_floats = reach;
    // A tile that crosses lines needs the position of each of its pixels worked out.
    const Target *target = a->function->target;
    const Size width = dim_of(a->anchor, -2);
    const int vectors = a->anchor->as.panel / target->lanes;
    const double steps = (double)typical(dim_of(a->anchor->inputs[1], -2));
    const double in_lines = tile_cost_per_row(target, vectors, typical(width)) * steps;
    if (in_lines < tile_cost_per_row(target, vectors, typical(a->run)) * steps + PIXEL_SETUP_COST) {
        line(a->code, ".by_lines = 1,");
        a->run = width;
    }
}

// A block of rows stays in the second-level cache while every panel of weights goes by once. If
// all the weights fit there instead, blocks are short, and results are written in order.
static void write_tiling(const Anchored *a, Size rows, Size columns, bool split) {
    const int64_t row_floats = a->row_floats;
    const Target *target = a->function->target;
    const Value w = a->anchor->inputs[1];
    const int panel = a->anchor->as.panel
                          ? a->anchor->as.panel
                          : tile_vectors(target, typical(rows), typical(columns)) * target->lanes;
    const int vectors = panel / target->lanes, height = tile_rows(target, vectors, typical(a->run));
    const int64_t item_bytes = (int64_t)type_bytes(w->type),
                  tiles = ceil_div(typical(rows), height);
    const int64_t weight_bytes = typical(dim_of(w, -2)) * typical(columns) * item_bytes;
    const bool resident = weight_bytes <= target->l2_bytes / 4;
    const int64_t room = resident ? target->l1_bytes / 4 : target->l2_bytes / 2;
    int64_t block = max_int(room / (max_int(row_floats, 1) * height * 4), resident ? 1 : 4);
    block = ceil_div(tiles, ceil_div(tiles, resident ? min_int(block, 4) : block));
    const int64_t pace = ceil_div(panel * item_bytes, block);
    const char *format = !a->anchor->as.panel   ? "UNPACKED"
                         : w->type == TYPE_F16  ? "FLOAT16"
                         : w->type == TYPE_BF16 ? "BFLOAT16"
                                                : "FLOAT32";
    line(a->code, ".format = WEIGHTS_%s, .tile_rows = %d, .tile_vectors = %d,", format, height,
         vectors);
    line(a->code, ".last_rows = %d, .last_vectors = %d,",
         size_is_fixed(a->run) ? (int)(a->run.constant % height)
         : height > 1          ? -1
                               : 0,
         size_is_fixed(columns) ? (int)ceil_div(columns.constant % panel, target->lanes) : vectors);
    line(a->code, ".block_tiles = %s, .prefetch_bytes = %d,", c_integer(a->arena, block),
         resident || pace > CACHE_LINE || !a->anchor->as.panel ? 0 : (int)pace);
    // Each thread should read as little as it can of the larger operand.
    if (split && weight_bytes > typical(rows) * row_floats * 4 &&
        typical(columns) >= 2 * (int64_t)panel * a->function->parts)
        line(a->code, ".split_columns = 1,");
    write_parts(a, split);
}

// The batch axes that cannot join the rows, because the weights differ or the input is uneven.
static int count_batch_axes(const Anchored *a, Size *row_step) {
    const Value x = a->anchor->inputs[0];
    int first = rank_of(x) - 2;
    while (first && size_is(operand_access(a, 1).strides[first - 1], 0) &&
           access_collapses(operand_access(a, 0), x->shape, first - 1, rank_of(x) - 1, row_step))
        first--;
    access_collapses(operand_access(a, 0), x->shape, first, rank_of(x) - 1, row_step);
    return first;
}

static void write_product(Anchored *a) {
    const Value anchor = a->anchor;
    const int last = rank_of(anchor) - 1;
    Size row_step = fixed(0);
    if (anchor->primitive == PRIM_MATMUL)
        a->batch_axes = count_batch_axes(a, &row_step);
    else
        a->groups = anchor->as.groups;
    const Size rows = shape_span(anchor->shape, a->batch_axes, last),
               columns = size_div(dim_of(anchor, last), fixed(a->groups));
    const Size depth = size_div(dim_of(anchor->inputs[0], last), fixed(a->groups));
    const bool split = open_batch_loops(a);
    if (a->groups > 1)
        line(a->code, "for (ptrdiff_t group = 0; group < %d; group++) {", a->groups);
    write_epilogue(a);
    line(a->code, "const Product p = {");
    if (a->groups > 1)
        line(a->code, ".x = p0 + group * %s, .w = p1 + group * %s,", c_size(a->sizes, depth),
             c_size(a->sizes, operand_access(a, 1).strides[0]));
    else
        line(a->code, ".x = %s, .w = %s,", batch_pointer(a, 0), batch_pointer(a, 1));
    line(a->code, ".rows = %s, .columns = %s,", c_size(a->sizes, rows), c_size(a->sizes, columns));
    a->run = rows;
    a->depth = depth;
    a->row_floats = typical(depth);
    if (anchor->primitive == PRIM_MATMUL || is_pointwise(a, &row_step))
        line(a->code, ".depth = %s, .row_step = %s,", c_size(a->sizes, depth),
             c_size(a->sizes, row_step));
    else
        write_convolution(a);
    if (!anchor->as.panel)
        line(a->code, ".weight_step = %s,",
             c_size(a->sizes, operand_access(a, 1).strides[last - 1]));
    write_tiling(a, rows, columns, split);
    line(a->code, "};");
    line(a->code, "product(&p, @_finish, &context);");
    close_loops(a);
}

// The most pixels that fit the registers, preferring a number that leaves no remainder.
static int window_tile_pixels(const Target *target, Size count) {
    const int most = target->registers > 16 ? 8 : 7;
    if (!size_is_fixed(count))
        return 4;
    for (int pixels = most; pixels >= 4; pixels--)
        if (count.constant % pixels == 0)
            return pixels;
    return (int)min_int(most - 1, count.constant);
}

static void write_windows(const Anchored *a) {
    const Value anchor = a->anchor;
    const bool weighted = anchor->primitive == PRIM_CONV;
    const Size count = dim_of(anchor, -2);
    const int pixels = window_tile_pixels(a->function->target, count);
    write_epilogue(a);
    line(a->code, "const Windows p = {");
    line(a->code, ".x = p0,%s .mode = WINDOW_%s,", weighted ? " .w = p1," : "",
         weighted                   ? "WEIGHTED"
         : anchor->as.op == MAP_MAX ? "MAX"
                                    : "SUM");
    line(a->code, ".images = %s, .channels = %s,", c_size(a->sizes, dim_of(anchor, 0)),
         c_size(a->sizes, dim_of(anchor, -1)));
    write_geometry(a, false);
    line(a->code, ".bordered = %d, .tile_pixels = %d, .last_pixels = %d,",
         reaches_outside(a, rank_of(anchor) - 3), pixels,
         size_is_fixed(count) ? (int)(count.constant % pixels) : 1);
    write_parts(a, a->function->parts > 1);
    line(a->code, "};");
    line(a->code, "windows(&p, @_finish, &context);");
}

static void write_pack(Anchored *a) {
    const Shape shape = a->kernel->shape;
    const Size *strides = operand_access(a, 0).strides;
    a->batch_axes = shape.rank - 2;
    if (open_batch_loops(a))
        a->function->parts = 1;
    Text sizes = {.arena = a->arena};
    const Size arguments[] = {shape.dims[shape.rank - 2], shape.dims[shape.rank - 1],
                              strides[shape.rank - 2], strides[shape.rank - 1]};
    for (size_t i = 0; i < COUNT_OF(arguments); i++)
        list_add(&sizes, "%s", c_size(a->sizes, arguments[i]));
    const char *packed = batch_pointer(a, 1);
    line(a->code, "pack_panels(%s, %s, %s, %d, sizeof *p0);", packed, batch_pointer(a, 0),
         sizes.data, a->anchor->as.panel);
    close_loops(a);
}

void write_anchor_kernel(KernelFunction *function) {
    const Value anchor = function->kernel->anchor;
    Anchored a = {.function = function,
                  .kernel = function->kernel,
                  .anchor = anchor,
                  .arena = function->sizes.arena,
                  .sizes = &function->sizes,
                  .code = &function->code,
                  .groups = 1};
    if (anchor->primitive == PRIM_PACK)
        write_pack(&a);
    else if (anchor->primitive == PRIM_WINDOW || is_depthwise(anchor))
        write_windows(&a);
    else
        write_product(&a);
}
