// Pooling, and convolutions with too few features in a group for a tile. Neighbouring threads take
// neighbouring channels, and each takes several pixels of a line, which share every weight.
#include "backend/gpu/tiles.h"

#include "target/hints.h"

enum { PIXELS = 4, ENOUGH_THREADS = 16384 };

// Opens the loops over the taps, and returns the offset in the input of all but the last axis.
static const char *open_taps(GpuFunction *f, Text *weight) {
    const Value anchor = f->kernel->anchor;
    const Access x = f->kernel->operands.items[0].access;
    const int across = rank_of(anchor) - 2;
    Text offset = {.arena = f->arena};
    text_put(&offset, "0");
    add_product(&f->sizes, &offset,
                flat_position(&f->sizes, "line", anchor->shape, 0, 0, 1, across), x.strides[0]);
    for (int i = 1; i <= across; i++) {
        const Window window = anchor->windows[i - 1];
        line(&f->code, "for (int tap%d = 0; tap%d < %s; tap%d++) {", i, i, size_of(f, window.taps),
             i);
        if (anchor->primitive == PRIM_CONV)
            add_product(&f->sizes, weight, arena_printf(f->arena, "tap%d", i),
                        f->kernel->operands.items[1].access.strides[i - 1]);
        if (i == across)
            break;
        line(&f->code, "const int at%d = %s * %s + tap%d * %s - %s;", i,
             flat_position(&f->sizes, "line", anchor->shape, 0, i, i + 1, across),
             size_of(f, window.stride), i, size_of(f, window.dilation), size_of(f, window.before));
        line(&f->code, "if ((uint32_t)at%d < (uint32_t)%s) {", i,
             size_of(f, dim_of(anchor->inputs[0], i)));
        add_product(&f->sizes, &offset, arena_printf(f->arena, "at%d", i), x.strides[i]);
    }
    return offset.data;
}

// Opens the loop over a group's channels, and defines `weight`. Returns the channel of the input.
static const char *open_channels(GpuFunction *f, Type sum, Text *offset) {
    const Value anchor = f->kernel->anchor, w = anchor->inputs[1];
    const Size *strides = f->kernel->operands.items[1].access.strides;
    line(&f->code, "for (int k = 0; k < %s; k++) {", size_of(f, dim_of(w, -2)));
    add_product(&f->sizes, offset, "k", strides[rank_of(w) - 2]);
    add_product(&f->sizes, offset, "feature", strides[rank_of(w) - 1]);
    line(&f->code, "const %s weight = %s;", c_type(sum),
         widened(f->arena, sum, w->type,
                 arena_printf(f->arena, "p1[%s]", offset->length ? offset->data : "0")));
    return arena_printf(f->arena, "(feature / %s * %s + k)",
                        size_of(f, size_div(dim_of(w, -1), fixed(anchor->as.groups))),
                        size_of(f, dim_of(w, -2)));
}

void write_gpu_window(GpuFunction *f) {
    Writer *w = &f->code;
    const Kernel *kernel = f->kernel;
    const Value anchor = kernel->anchor, x = anchor->inputs[0];
    const int across = rank_of(anchor) - 2;
    const bool weighted = anchor->primitive == PRIM_CONV;
    const Type sum = weighted ? sum_type(anchor->type) : anchor->type;
    const Size lines = shape_span(anchor->shape, 0, across), width = dim_of(anchor, across),
               features = dim_of(anchor, -1);
    const bool is_large =
        size_highest(shape_count(anchor->shape)) >= (int64_t)PIXELS * ENOUGH_THREADS ||
        wants_variant(f->options, "large_tiles");
    const int pixels = is_large && typical_size(width) >= PIXELS ? PIXELS : 1;
    const Size pieces = size_ceil_div(width, fixed(pixels)),
               count = size_mul(size_mul(lines, pieces), features);
    f->grid = (Grid){{count}, {f->threads}};
    line(w, "const int i = GROUP * %d + THREAD;", f->threads);
    line(w, "if (i < %s) {", size_of(f, count));
    line(w, "const int feature = i %% %s, first = i / %s %% %s * %d, line = i / %s / %s;",
         size_of(f, features), size_of(f, features), size_of(f, pieces), pixels,
         size_of(f, features), size_of(f, pieces));
    line(w, "%s sums[%d];", c_type(sum), pixels);
    line(w, "UNROLL for (int p = 0; p < %d; p++) {", pixels);
    line(w, "sums[p] = %s;",
         gpu_literal(f, sum, map_identity(weighted ? MAP_ADD : anchor->as.op, sum)));
    line(w, "}");
    const int depth = w->depth;
    Text weight = {.arena = f->arena}, offset = weight;
    text_put(&offset, open_taps(f, &weight));
    const Size *strides = kernel->operands.items[0].access.strides;
    add_product(&f->sizes, &offset, weighted ? open_channels(f, sum, &weight) : "feature",
                strides[across + 1]);
    add_product(&f->sizes, &offset, "at", strides[across]);
    const Window window = anchor->windows[across - 1];
    line(w, "UNROLL for (int p = 0; p < %d; p++) {", pixels);
    line(w, "const int at = (first + p) * %s + tap%d * %s - %s;", size_of(f, window.stride), across,
         size_of(f, window.dilation), size_of(f, window.before));
    line(w, "if ((uint32_t)at < (uint32_t)%s) {", size_of(f, dim_of(x, across)));
    line(w, "const %s item = %s;", c_type(sum),
         widened(f->arena, sum, x->type, arena_printf(f->arena, "p0[%s]", offset.data)));
    line(w, "sums[p] = %s;",
         weighted ? multiply_add(f, sum, "item", "weight", "sums[p]")
                  : gpu_operation(f, anchor->as.op, sum, "sums[p]", "item"));
    while (w->depth > depth)
        line(w, "}");
    line(w, "UNROLL for (int p = 0; p < %d; p++) {", pixels);
    line(w, "const int column = first + p;");
    line(w, "if (column < %s) {", size_of(f, width));
    line(w, "const %s value = sums[p];", c_type(sum));
    Body body = body_at(f, kernel, (size_t)anchor->input_count,
                        (Span[]){{"line", 0, across},
                                 {"column", across, across + 1},
                                 {"feature", across + 1, across + 2}},
                        3);
    write_gpu_terms(f, &body);
}
