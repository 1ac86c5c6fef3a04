// Matrix products and convolutions on a GPU. A convolution is an implicit product of pixels by taps
// and channels, and the gradient of its weights is the same with the two exchanged.
#include "backend/gpu/product.h"

Extent product_extent(const Kernel *kernel) {
    const Value anchor = kernel->anchor;
    const Shape shape = kernel->shape;
    const int last = shape.rank - 1;
    if (anchor->primitive != PRIM_MATMUL) {
        const Size groups = fixed(anchor->as.groups);
        return (Extent){groups, shape_span(anchor->shape, 0, last),
                        size_div(dim_of(anchor, -1), groups),
                        shape_span(anchor->inputs[1]->shape, 0, last), 0};
    }
    // Axes along which the second operand does not change are more rows.
    int batch_axes = is_quantised(kernel) ? 0 : last - 1;
    while (batch_axes && size_is(kernel->operands.items[1].access.strides[batch_axes - 1], 0))
        batch_axes--;
    return (Extent){shape_span(shape, 0, batch_axes), shape_span(shape, batch_axes, last),
                    shape.dims[last], dim_of(anchor->inputs[0], -1), batch_axes};
}

typedef struct {
    Factor left, right;
    Span result[3];
} Product;

static Product matrix_product(GpuFunction *f, int batch_axes) {
    const Kernel *kernel = f->kernel;
    const int last = kernel->shape.rank - 1;
    return (Product){
        matrix_factor(f, kernel, 0, "", batch_axes, "k"),
        is_quantised(kernel) ? quantised_factor(f)
                             : matrix_factor(f, kernel, 1, "", batch_axes, "k"),
        {{"batch", 0, batch_axes}, {"row", batch_axes, last}, {"column", last, last + 1}}};
}

// `pixels` is the shape of the convolution's result, and `taps` that of its weights.
static Factor image_factor(GpuFunction *f, const char *pixel, Shape pixels, const char *tap,
                           Shape taps, Size rows) {
    const Value anchor = f->kernel->anchor, x = anchor->inputs[0];
    const Access access = f->kernel->operands.items[0].access;
    const int last = rank_of(x) - 1;
    Text setup = {.arena = f->arena}, inside = setup, offset = setup;
    list_add(&setup, "const int channel = batch * %s + %s", size_of(f, taps.dims[last - 1]),
             flat_position(&f->sizes, tap, taps, 0, last - 1, last, last));
    text_printf(&inside, "row < %s", size_of(f, rows));
    add_product(&f->sizes, &offset, flat_position(&f->sizes, pixel, pixels, 0, 0, 1, last),
                access.strides[0]);
    for (int i = 1; i < last; i++) {
        const Window window = anchor->windows[i - 1];
        list_add(&setup, "at%d = %s * %s + %s * %s - %s", i,
                 flat_position(&f->sizes, pixel, pixels, 0, i, i + 1, last),
                 size_of(f, window.stride), flat_position(&f->sizes, tap, taps, 0, i - 1, i, last),
                 size_of(f, window.dilation), size_of(f, window.before));
        text_printf(&inside, " && (uint32_t)at%d < (uint32_t)%s", i, size_of(f, dim_of(x, i)));
        add_product(&f->sizes, &offset, arena_printf(f->arena, "at%d", i), access.strides[i]);
    }
    add_product(&f->sizes, &offset, "channel", access.strides[last]);
    const bool dense_channels = size_is(access.strides[last], 1);
    return (Factor){"row0", arena_printf(f->arena, "%s;", setup.data), inside.data,
                    widened(f->arena, sum_type(anchor->type), x->type,
                            arena_printf(f->arena, "p0[%s]", offset.length ? offset.data : "0")),
                    dense_channels == (anchor->primitive == PRIM_CONV)};
}

static Product convolution(GpuFunction *f, Size rows, Size features) {
    const Value anchor = f->kernel->anchor, other = anchor->inputs[1];
    const Access access = f->kernel->operands.items[1].access;
    const int last = rank_of(anchor) - 1;
    const Span feature = {arena_printf(f->arena, "(batch * %s + column)", size_of(f, features)),
                          last, last + 1};
    const char *element =
        arena_printf(f->arena, "p1[%s]",
                     offset_at(f, access, other->shape, (Span[]){{"k", 0, last}, feature}, 2));
    return (Product){anchor->primitive == PRIM_CONV
                         ? image_factor(f, "row", anchor->shape, "k", other->shape, rows)
                         : image_factor(f, "k", other->shape, "row", anchor->shape, rows),
                     {"column0", NULL, arena_printf(f->arena, "column < %s", size_of(f, features)),
                      widened(f->arena, sum_type(anchor->type), other->type, element),
                      !size_is(access.strides[last], 1)},
                     {{"row", 0, last}, feature, {"0", 0, 0}}};
}

static void write_epilogue(GpuFunction *f, const Product *p) {
    Body body = body_at(f, f->kernel, (size_t)f->kernel->anchor->input_count, p->result, 3);
    write_gpu_terms(f, &body);
    if (!f->kernel->terms.count)
        line(&f->code, "p2[%s] = value;", body.offsets[2]);
}

static const char *partial_sum(GpuFunction *f, Extent e) {
    return arena_printf(f->arena, "p%zu[((part * %s + batch) * %s + row) * %s + column]",
                        f->kernel->operands.count - 1, size_of(f, e.batch), size_of(f, e.rows),
                        size_of(f, e.columns));
}

static void write_totals(GpuFunction *f, Extent e, const Product *p, Size parts) {
    Writer *w = &f->code;
    const Type sum = sum_type(f->kernel->anchor->type);
    const Shape shape = SHAPE(e.batch, e.rows, e.columns);
    f->grid = (Grid){{shape_count(shape), size_if_less(fixed(1), parts), runs_in_tiles(f->kernel)},
                     {f->threads, 1, 1}};
    line(w, "const int i = GROUP * %d + THREAD;", f->threads);
    line(w, "if (i < %s) {", size_of(f, shape_count(shape)));
    line(w, "const int batch = %s, row = %s, column = %s;",
         flat_position(&f->sizes, "i", shape, 0, 0, 1, 3),
         flat_position(&f->sizes, "i", shape, 0, 1, 2, 3),
         flat_position(&f->sizes, "i", shape, 0, 2, 3, 3));
    line(w, "%s value = 0;", c_type(sum));
    line(w, "for (int part = 0; part < %s; part++) {", size_of(f, parts));
    line(w, "value = %s;", gpu_operation(f, MAP_ADD, sum, "value", partial_sum(f, e)));
    line(w, "}");
    write_epilogue(f, p);
}

// Defines `part`, and the range of the depth that it sums: `from` and `to`.
static void open_part(GpuFunction *f, Size depth, Size parts) {
    line(&f->code, "const int parts = %s, depth = %s, part = GROUP %% parts;", size_of(f, parts),
         size_of(f, depth));
    line(&f->code, "const int share = (depth + parts * %d - 1) / (parts * %d) * %d;",
         GPU_TILE_DEPTH, GPU_TILE_DEPTH, GPU_TILE_DEPTH);
    line(&f->code,
         "const int from = part * share, to = depth - from < share ? depth : from + share;");
}

static void write_tiles(GpuFunction *f, Extent e, const Product *p, Tiles t) {
    const Kernel *kernel = f->kernel;
    const GpuTile tile = t.tile;
    const Type sum = sum_type(kernel->anchor->type);
    const int bytes = (int)type_bytes(sum), last = kernel->shape.rank - 1;
    const bool splits = is_split(kernel), always_splits = splits && size_is_fixed(t.parts);
    const Size *stored = kernel->operands.items[kernel->operands.count - 1 - splits].access.strides;
    const bool down_columns =
        size_is(stored[last - 1], 1) && !always_splits &&
        (int64_t)tile.rows * (tile.columns + 1) * bytes <= f->limits.shared_bytes;
    const int pitch = tile.columns + down_columns;
    f->threads = tile_threads(tile);
    declare_shared(f, c_type(sum), (size_t)bytes, "stage",
                   (int)max_int(stage_length(tile), (int64_t)tile.rows * pitch));
    if (splits)
        open_part(f, e.depth, t.parts);
    open_tiles(f, splits ? "GROUP / parts" : "GROUP", e.batch, e.rows, tile.rows, e.columns,
               tile.columns);
    f->grid.counts[3] = size_mul(t.parts, runs_in_tiles(kernel));
    f->grid.each[3] = 1;
    declare_sums(f, tile, sum, "sums");
    write_tile_product(f, tile, sum, "sums", splits ? "from" : "0",
                       splits ? "to" : size_of(f, e.depth), p->left, p->right);
    open_results(f, tile, sum, "sums", pitch, down_columns, e.rows, e.columns);
    if (splits && !always_splits)
        line(&f->code, "if (parts > 1) {");
    if (splits)
        line(&f->code, "%s = value;", partial_sum(f, e));
    if (splits && !always_splits)
        line(&f->code, "} else {");
    if (!always_splits)
        write_epilogue(f, p);
}

void write_gpu_product(GpuFunction *f) {
    const Kernel *kernel = f->kernel;
    if (f->pass == PASS_FEW_ROWS) {
        write_few_rows(f);
        return;
    }
    const Extent e = product_extent(kernel);
    const Product p = kernel->anchor->primitive == PRIM_MATMUL ? matrix_product(f, e.batch_axes)
                                                               : convolution(f, e.rows, e.columns);
    const Tiles t = choose_tiles(f->arena, f->sizes.module, f->options, kernel, is_split(kernel));
    if (f->pass == PASS_TOTALS)
        write_totals(f, e, &p, t.parts);
    else
        write_tiles(f, e, &p, t);
}
