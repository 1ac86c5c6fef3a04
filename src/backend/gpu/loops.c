// GPU kernels without an anchor: maps, gathers, copies and scatters. Axes are put in the order in
// which neighbouring threads touch neighbouring memory.
#include "backend/gpu/function.h"

#include "target/hints.h"

#include <stdlib.h>

enum { TURN = 32, FEWEST_TURNED = 8, SHORTEST_SHARED_SCATTER = 32 };

// The operand that has the most elements, whose accesses matter most. Stores win a tie.
static Access main_operand(const Kernel *kernel) {
    const Operand *best = kernel->operands.items;
    double most = 0;
    for (const Operand *o = kernel->operands.items;
         o < kernel->operands.items + kernel->operands.count; o++) {
        double count = o->access.buffer->kind == BUFFER_COUNTER ? 0 : o->written ? 1.5 : 1;
        for (int i = 0; i < kernel->shape.rank; i++)
            count *=
                size_is(o->access.strides[i], 0) ? 1 : (double)typical_size(kernel->shape.dims[i]);
        best = count > most ? o : best;
        most = count > most ? count : most;
    }
    return best->access;
}

// The axis with the operand's shortest fixed stride, or -1.
static int nearest_axis(Access access, Shape shape) {
    int best = -1;
    for (int i = 0; i < shape.rank; i++)
        if (size_is_fixed(access.strides[i]) && access.strides[i].constant &&
            (best < 0 || llabs(access.strides[i].constant) <= llabs(access.strides[best].constant)))
            best = i;
    return best;
}

// A copy with the axes sorted by their places, and otherwise in their order.
static Kernel *arranged(Arena *arena, const Kernel *kernel, const int *places) {
    const int rank = kernel->shape.rank;
    int order[MAX_RANK] = {0};
    for (int place = 0, count = 0; count < rank; place++)
        for (int i = 0; i < rank; i++)
            if (places[i] == place)
                order[count++] = i;
    Kernel *copy = arena_copy(arena, kernel, sizeof *kernel);
    Size *dims = NEW_ARRAY(arena, Size, rank);
    copy->shape.dims = dims;
    copy->reduced = 0;
    for (int i = 0; i < rank; i++) {
        dims[i] = kernel->shape.dims[order[i]];
        copy->reduced |= (kernel->reduced >> order[i] & 1) << i;
    }
    copy->operands.items =
        arena_copy(arena, kernel->operands.items, kernel->operands.count * sizeof(Operand));
    for (size_t k = 0; k < kernel->operands.count; k++) {
        Size *strides = NEW_ARRAY(arena, Size, rank);
        for (int i = 0; i < rank; i++)
            strides[i] = kernel->operands.items[k].access.strides[order[i]];
        copy->operands.items[k].access.strides = strides;
    }
    return copy;
}

static void open_elements(GpuFunction *f, Size count) {
    f->grid = (Grid){{count}, {f->threads}};
    line(&f->code, "const int i = GROUP * %d + THREAD;", f->threads);
    line(&f->code, "if (i < %s) {", size_of(f, count));
}

// The source is dense along the rows, and the copy along the columns. A tile turns in shared
// memory.
static void write_turn(GpuFunction *f, const Kernel *kernel) {
    Writer *w = &f->code;
    const int rank = kernel->shape.rank;
    const Size rows = kernel->shape.dims[rank - 2], columns = kernel->shape.dims[rank - 1];
    const Type type = kernel->terms.items[0].type;
    declare_shared(f, c_type(type), type_bytes(type), "tile", TURN * (TURN + 1));
    open_tiles(f, "GROUP", shape_span(kernel->shape, 0, rank - 2), rows, TURN, columns, TURN);
    Body body = body_at(
        f, kernel, 0,
        (Span[]){{"batch", 0, rank - 2}, {"row", rank - 2, rank - 1}, {"column", rank - 1, rank}},
        3);
    const char *slot =
        arena_printf(f->arena, "tile[(row - row0) * %d + column - column0]", TURN + 1);
    for (int stores = 0; stores < 2; stores++) {
        line(w, "for (int e = THREAD; e < %d; e += %d) {", TURN * TURN, f->threads);
        line(w, "const int row = row0 + e %c %d, column = column0 + e %c %d;", "%/"[stores], TURN,
             "/%"[stores], TURN);
        line(w, "if (row < %s && column < %s) {", size_of(f, rows), size_of(f, columns));
        if (stores)
            line(w, "const %s v0 = %s;", c_type(type), slot);
        write_gpu_term(f, &body, stores);
        if (!stores)
            line(w, "%s = v0;", slot);
        line(w, "}");
        line(w, "}");
        if (!stores)
            line(w, "BARRIER();");
    }
}

static const char *combined(GpuFunction *f, const Term *scatter, const char *old,
                            const char *update) {
    return scatter->op == MAP_SELECT ? update
                                     : gpu_operation(f, scatter->op, scatter->type, old, update);
}

// Of the updates that a group holds for one place, the first thread applies all.
static void write_shared_scatter(GpuFunction *f, Body *body, int t, Size length) {
    Writer *w = &f->code;
    const Term *scatter = &body->kernel->terms.items[t];
    declare_shared(f, "int", sizeof(int32_t), "places", f->threads);
    declare_shared(f, c_type(scatter->type), type_bytes(scatter->type), "updates", f->threads);
    line(w, "const int i = GROUP;");
    line(w, "for (int start = 0; start < %s; start += %d) {", size_of(f, length), f->threads);
    line(w, "const int j = start + THREAD;");
    line(w, "places[THREAD] = -1;");
    line(w, "if (j < %s) {", size_of(f, length));
    for (int k = 0; k < t; k++)
        write_gpu_term(f, body, k);
    line(w, "places[THREAD] = %s;", write_gpu_index(f, body, t));
    line(w, "updates[THREAD] = v%d;", scatter->args[1]);
    line(w, "}");
    line(w, "BARRIER();");
    line(w, "const int at = places[THREAD];");
    line(w, "int is_first = at >= 0;");
    line(w, "for (int other = 0; other < THREAD; other++) {");
    line(w, "is_first &= places[other] != at;");
    line(w, "}");
    line(w, "if (is_first) {");
    const char *element = indexed_element(f, body, t, "at");
    line(w, "%s total = %s;", c_type(scatter->type), element);
    line(w, "for (int other = THREAD; other < %d; other++) {", f->threads);
    line(w, "total = places[other] == at ? %s : total;",
         combined(f, scatter, "total", "updates[other]"));
    line(w, "}");
    line(w, "%s = total;", element);
    line(w, "}");
    line(w, "BARRIER();");
}

// Updates meet only along the indexed axis. Taking that in order needs no atomics, and makes sums
// the same in every run.
static void write_scatter(GpuFunction *f, int t) {
    const Term *scatter = &f->kernel->terms.items[t];
    const Size *strides = f->kernel->operands.items[scatter->operand].access.strides;
    const int rank = f->kernel->shape.rank;
    int places[MAX_RANK] = {0}, kept = rank;
    for (int i = 0; i < rank; i++) {
        places[i] = size_is(strides[i], 0);
        kept -= places[i];
    }
    const Kernel *kernel = arranged(f->arena, f->kernel, places);
    const Size lines = shape_span(kernel->shape, 0, kept),
               length = shape_span(kernel->shape, kept, rank);
    Body body = body_at(f, kernel, 0, (Span[]){{"i", 0, kept}, {"j", kept, rank}}, 2);
    if (size_highest(lines) < f->threads && typical_size(length) >= SHORTEST_SHARED_SCATTER) {
        f->grid = (Grid){{lines}, {1}};
        write_shared_scatter(f, &body, t, length);
        return;
    }
    open_elements(f, lines);
    line(&f->code, "for (int j = 0; j < %s; j++) {", size_of(f, length));
    for (int k = 0; k < t; k++)
        write_gpu_term(f, &body, k);
    const char *index = write_gpu_index(f, &body, t),
               *element = indexed_element(f, &body, t, index);
    line(&f->code, "if (%s >= 0) {", index);
    line(&f->code, "%s = %s;", element,
         combined(f, scatter, element, term_name(&body, scatter->args[1])));
}

void write_gpu_loops(GpuFunction *f) {
    const Kernel *kernel = f->kernel;
    const int rank = kernel->shape.rank, last = (int)kernel->terms.count - 1;
    if (kernel->terms.items[last].kind == TERM_SCATTER) {
        write_scatter(f, last);
        return;
    }
    const int nearest = nearest_axis(main_operand(kernel), kernel->shape);
    int places[MAX_RANK] = {0}, kept = rank;
    for (int i = 0; i < rank; i++) {
        places[i] = (kernel->reduced >> i & 1 ? 4 : 0) + 2 * (i == nearest);
        kept -= places[i] >= 4;
    }
    if (kernel->reduced) {
        write_gpu_rows(f, arranged(f->arena, kernel, places), kept,
                       nearest >= 0 && places[nearest] < 4);
        return;
    }
    const bool copies = last == 1 && kernel->terms.items[0].kind == TERM_LOAD;
    const int source = copies ? nearest_axis(kernel->operands.items[0].access, kernel->shape) : -1;
    if (source >= 0 && nearest >= 0 && source != nearest &&
        (int64_t)type_bytes(kernel->terms.items[0].type) * TURN * (TURN + 1) <
            f->limits.shared_bytes &&
        typical_size(kernel->shape.dims[source]) >= FEWEST_TURNED &&
        typical_size(kernel->shape.dims[nearest]) >= FEWEST_TURNED) {
        places[source] = 1;
        write_turn(f, arranged(f->arena, kernel, places));
        return;
    }
    Body body = body_at(f, arranged(f->arena, kernel, places), 0, &(Span){"i", 0, rank}, 1);
    open_elements(f, shape_count(kernel->shape));
    write_gpu_terms(f, &body);
}
