// The loops of a tiled product.
#include "backend/gpu/tiles.h"

// A thread's rows and columns come in runs of this many, which it reads with one instruction. The
// padding keeps those aligned.
enum { RUN = 4, PADDING = GPU_TILE_PADDING };

Type sum_type(Type type) {
    return type_is_float(type) ? type : type_bytes(type) == 8 ? TYPE_U64 : TYPE_U32;
}

const char *widened(Arena *arena, Type sum, Type stored, const char *element) {
    return type_is_narrow_float(stored)
               ? arena_printf(arena, "from_%s(%s)", type_name(stored), element)
           : stored == sum ? element
                           : arena_printf(arena, "(%s)%s", c_type(sum), element);
}

static void open_unrolled(Writer *w, const char *index, int count) {
    line(w, "UNROLL for (int %s = 0; %s < %d; %s++) {", index, index, count, index);
}

// The row of a thread's sums [i], or the column of its sums [.][j], within the tile.
static const char *own_place(Arena *arena, GpuTile tile, bool column) {
    const int across = tile.columns / tile.thread_columns,
              own = column ? tile.thread_columns : tile.thread_rows;
    const int run = (int)min_int(own, RUN), threads = (column ? tile.columns : tile.rows) / own;
    const char index = column ? 'j' : 'i';
    return arena_printf(arena, "THREAD %c %d * %d + %c / %d * %d + %c %% %d", column ? '%' : '/',
                        across, run, index, run, threads * run, index, run);
}

void open_sums(GpuFunction *f, GpuTile tile) {
    open_unrolled(&f->code, "i", tile.thread_rows);
    open_unrolled(&f->code, "j", tile.thread_columns);
    line(&f->code, "const int r = %s, c = %s;", own_place(f->arena, tile, false),
         own_place(f->arena, tile, true));
}

void close_sums(GpuFunction *f) {
    line(&f->code, "}");
    line(&f->code, "}");
}

void declare_sums(GpuFunction *f, GpuTile tile, Type sum, const char *name) {
    line(&f->code, "%s %s[%d][%d] = {{0}};", c_type(sum), name, tile.thread_rows,
         tile.thread_columns);
}

typedef struct {
    Factor factor;
    const char *name, *index;
    int width, start, count; // `count` elements for each thread.
} Side;

// Element i of a thread's share is at `along` of the tile's width, and at `deep` of its depth.
static void open_share(GpuFunction *f, const Side *side, int threads) {
    const int fast = side->factor.along_depth ? GPU_TILE_DEPTH : side->width;
    open_unrolled(&f->code, "i", side->count);
    if (fast > threads)
        line(&f->code, "const int along = THREAD + i %% %d * %d, deep = i / %d;", fast / threads,
             threads, fast / threads);
    else
        line(&f->code, "const int %s = THREAD %% %d, %s = THREAD / %d + i * %d;",
             side->factor.along_depth ? "deep" : "along", fast,
             side->factor.along_depth ? "along" : "deep", fast, threads / fast);
}

void write_tile_product(GpuFunction *f, GpuTile tile, Type sum, const char *name, const char *first,
                        const char *depth, Factor left, Factor right) {
    Writer *w = &f->code;
    const int threads = tile_threads(tile);
    const Side sides[] = {{left, "left", "row", tile.rows, 0, tile.rows * GPU_TILE_DEPTH / threads},
                          {right, "right", "column", tile.columns,
                           GPU_TILE_DEPTH * (tile.rows + PADDING),
                           tile.columns * GPU_TILE_DEPTH / threads}};
    line(w, "for (int next = %s; next < %s + %d; next += %d) {", first, depth, GPU_TILE_DEPTH,
         GPU_TILE_DEPTH);
    line(w, "%s left[%d], right[%d];", c_type(sum), sides[0].count, sides[1].count);
    for (const Side *side = sides; side < sides + 2; side++) {
        open_share(f, side, threads);
        line(w, "const int %s = %s + along, k = next + deep;", side->index, side->factor.first);
        if (side->factor.setup)
            line(w, "%s", side->factor.setup);
        line(w, "const int inside = k < %s && %s;", depth, side->factor.inside);
        line(w, "%s[i] = inside ? %s : 0;", side->name, side->factor.value);
        line(w, "}");
    }
    line(w, "UNROLL_SOME for (int k = 0; k < (next > %s ? %d : 0); k++) {", first, GPU_TILE_DEPTH);
    open_sums(f, tile);
    const char *own = arena_printf(f->arena, "%s[i][j]", name);
    line(w, "%s = %s;", own,
         multiply_add(f, sum, arena_printf(f->arena, "stage[k * %d + r]", tile.rows + PADDING),
                      arena_printf(f->arena, "stage[%d + k * %d + c]", sides[1].start,
                                   tile.columns + PADDING),
                      own));
    close_sums(f);
    line(w, "}");
    line(w, "BARRIER();");
    for (const Side *side = sides; side < sides + 2; side++) {
        open_share(f, side, threads);
        line(w, "stage[%d + deep * %d + along] = %s[i];", side->start, side->width + PADDING,
             side->name);
        line(w, "}");
    }
    line(w, "BARRIER();");
    line(w, "}");
}

void open_results(GpuFunction *f, GpuTile tile, Type sum, const char *name, int pitch,
                  bool down_columns, Size rows, Size columns) {
    Writer *w = &f->code;
    open_sums(f, tile);
    line(w, "stage[r * %d + c] = %s[i][j];", pitch, name);
    close_sums(f);
    line(w, "BARRIER();");
    line(w, "for (int e = THREAD; e < %d; e += %d) {", tile.rows * tile.columns,
         tile_threads(tile));
    const int fast = down_columns ? tile.rows : tile.columns;
    line(w, "const int r = e %c %d, c = e %c %d, row = row0 + r, column = column0 + c;",
         "/%"[down_columns], fast, "%/"[down_columns], fast);
    line(w, "if (row < %s && column < %s) {", size_of(f, rows), size_of(f, columns));
    line(w, "const %s value = stage[r * %d + c];", c_type(sum), pitch);
}

Factor matrix_factor(GpuFunction *f, const Kernel *kernel, int operand, const char *prefix,
                     int batch_axes, const char *depth) {
    const Shape shape = kernel->anchor->inputs[operand]->shape;
    const Access access = kernel->operands.items[operand].access;
    const int last = shape.rank - 1;
    const Span left[] = {{"batch", 0, batch_axes},
                         {"row", batch_axes, last},
                         {depth, last, last + 1}},
               right[] = {
                   {"batch", 0, batch_axes}, {depth, last - 1, last}, {"column", last, last + 1}};
    const char *element = arena_printf(f->arena, "%sp%d[%s]", prefix, operand,
                                       offset_at(f, access, shape, operand ? right : left, 3));
    return (Factor){
        operand ? "column0" : "row0", NULL,
        arena_printf(f->arena, "%s < %s", operand ? "column" : "row",
                     size_of(f, operand ? shape.dims[last] : shape_span(shape, batch_axes, last))),
        widened(f->arena, sum_type(kernel->anchor->type), access.buffer->type, element),
        operand ? size_is(access.strides[last - 1], 1)
                : !size_is(access.strides[last - 1], 1) || size_is(access.strides[last], 1)};
}
