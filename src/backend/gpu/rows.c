// Reductions and scans on a GPU. Some lanes of a group share each row, and combine their totals in
// shared memory, in an order that never changes. Later sweeps compute again what they need.
#include "backend/gpu/function.h"

#include "emit/sweeps.h"
#include "target/hints.h"

enum {
    WARP = 32,
    EACH_LANE = 4,       // Elements that make one more lane worth its barrier.
    ENOUGH_ROWS = 32768, // To fill a GPU with one thread each.
    SUM_BLOCK = 256,     // A long sum is added up in blocks, which keeps its rounding error small.
};

typedef struct {
    GpuFunction *f;
    Writer *w;
    const Term *terms;
    int count;
    Body body;
    Sweeps sweeps;
    int lanes, step; // `step` is between the threads of neighbouring lanes.
    bool blocked;
} Rows;

static int power_above(int64_t count, int most) {
    int power = 1;
    while (power < most && power < count)
        power *= 2;
    return power;
}

static int choose_lanes(int threads, int64_t rows, int64_t length, bool across) {
    const int useful = power_above(length / EACH_LANE, threads);
    if (!across)
        return length <= EACH_LANE ? 1 : (int)max_int(useful, power_above(length, WARP));
    return rows >= ENOUGH_ROWS ? 1 : (int)min_int(useful, threads / power_above(rows, WARP));
}

static const char *operation(const Rows *r, int t, const char *a, const char *b) {
    return gpu_operation(r->f, r->terms[t].op, r->terms[t].type, a, b);
}

static const char *named(const Rows *r, const char *stem, int t) {
    return arena_printf(r->f->arena, "%s%d", stem, t);
}

static void declare_total(const Rows *r, const char *stem, int t) {
    const Term *term = &r->terms[t];
    line(r->w, "%s %s%d = %s;", c_type(term->type), stem, t,
         gpu_literal(r->f, term->type, map_identity(term->op, term->type)));
}

static bool reduces_in(const Rows *r, int t, int sweep) {
    return r->terms[t].kind == TERM_REDUCE && r->sweeps.level[t] == sweep + 1;
}

static bool sums_in_blocks(const Rows *r, int t) {
    return r->blocked && r->terms[t].op == MAP_ADD && r->terms[t].type == TYPE_F32;
}

static void write_step(Rows *r, int t) {
    const Term *term = &r->terms[t];
    if (term->kind != TERM_REDUCE) {
        write_gpu_term(r->f, &r->body, t);
        return;
    }
    line(r->w, "total%d = %s;", t,
         operation(r, t, named(r, "total", t), named(r, "v", term->args[0])));
    if (sums_in_blocks(r, t)) {
        line(r->w, "if (j / %d %% %d == 0) {", r->lanes, SUM_BLOCK);
        line(r->w, "blocks%d += total%d;", t, t);
        line(r->w, "total%d = 0;", t);
        line(r->w, "}");
    }
}

// All the reductions of a sweep go down one tree together.
static void write_trees(const Rows *r, int sweep) {
    for (int t = 0; t < r->count; t++) {
        if (!reduces_in(r, t, sweep))
            continue;
        declare_shared(r->f, c_type(r->terms[t].type), type_bytes(r->terms[t].type),
                       named(r, "totals", t), r->f->threads);
        line(r->w, "totals%d[THREAD] = total%d;", t, t);
    }
    line(r->w, "BARRIER();");
    line(r->w, "for (int reach = %d; reach > 0; reach /= 2) {", r->lanes / 2);
    line(r->w, "if (lane < reach) {");
    for (int t = 0; t < r->count; t++)
        if (reduces_in(r, t, sweep))
            line(r->w, "totals%d[THREAD] = %s;", t,
                 operation(r, t, arena_printf(r->f->arena, "totals%d[THREAD]", t),
                           arena_printf(r->f->arena, "totals%d[THREAD + reach * %d]", t, r->step)));
    line(r->w, "}");
    line(r->w, "BARRIER();");
    line(r->w, "}");
}

static void write_sweep(Rows *r, int sweep) {
    bool *needed = NEW_ARRAY(r->f->arena, bool, r->count), any = false, reduces = false;
    for (int t = r->count; t-- > 0;) {
        const Term *term = &r->terms[t];
        needed[t] |= reduces_in(r, t, sweep) || (term->kind == TERM_STORE && r->sweeps.inner[t] &&
                                                 r->sweeps.level[t] == sweep);
        for (int k = 0; needed[t] && k < term->arg_count; k++)
            needed[term->args[k]] |= r->sweeps.inner[term->args[k]];
        any |= needed[t];
        reduces |= reduces_in(r, t, sweep);
        if (reduces_in(r, t, sweep))
            declare_total(r, "total", t);
        if (reduces_in(r, t, sweep) && sums_in_blocks(r, t))
            declare_total(r, "blocks", t);
    }
    if (!any)
        return;
    line(r->w, "for (int j = lane; j < length; j += %d) {", r->lanes);
    for (int t = 0; t < r->count; t++)
        if (needed[t])
            write_step(r, t);
    line(r->w, "}");
    for (int t = 0; t < r->count; t++)
        if (reduces_in(r, t, sweep) && sums_in_blocks(r, t))
            line(r->w, "total%d += blocks%d;", t, t);
    if (reduces && r->lanes > 1)
        write_trees(r, sweep);
    for (int t = 0; t < r->count; t++) {
        if (reduces_in(r, t, sweep) && r->lanes > 1)
            line(r->w, "const %s v%d = totals%d[THREAD - lane * %d];", c_type(r->terms[t].type), t,
                 t, r->step);
        else if (reduces_in(r, t, sweep))
            line(r->w, "const %s v%d = total%d;", c_type(r->terms[t].type), t, t);
    }
}

static void write_row_values(Rows *r, int sweep) {
    for (int t = 0; t < r->count; t++) {
        if (r->sweeps.inner[t] || r->sweeps.level[t] != sweep || r->terms[t].kind == TERM_REDUCE)
            continue;
        const bool stores = r->terms[t].kind == TERM_STORE;
        if (stores)
            line(r->w, "if (is_real && lane == 0) {");
        write_gpu_term(r->f, &r->body, t);
        if (stores)
            line(r->w, "}");
    }
}

// Each lane takes a piece of the row. It goes over that once for its total, and again from the
// totals of the lanes before it.
static void write_scan(Rows *r, int scan) {
    const Term *term = &r->terms[scan];
    const char *total = named(r, "total", scan), *type = c_type(term->type);
    line(r->w, "const int piece = (length + %d) / %d;", r->lanes - 1, r->lanes);
    for (int last = r->lanes == 1; last < 2; last++) {
        line(r->w, "{");
        declare_total(r, "total", scan);
        if (last && r->lanes > 1) {
            line(r->w, "for (int before = lane; before > 0; before--) {");
            line(r->w, "%s = %s;", total,
                 operation(r, scan, total,
                           arena_printf(r->f->arena, "totals[THREAD - before * %d]", r->step)));
            line(r->w, "}");
        }
        line(r->w, "for (int j = lane * piece; j < (lane + 1) * piece && j < length; j++) {");
        for (int t = 0; t < (last ? r->count : scan + 1); t++) {
            if (t == scan)
                line(r->w, "const %s v%d = %s = %s;", type, t, total,
                     operation(r, t, total, named(r, "v", term->args[0])));
            else
                write_gpu_term(r->f, &r->body, t);
        }
        line(r->w, "}");
        if (!last) {
            declare_shared(r->f, type, type_bytes(term->type), "totals", r->f->threads);
            line(r->w, "totals[THREAD] = %s;", total);
            line(r->w, "BARRIER();");
        }
        line(r->w, "}");
    }
}

void write_gpu_rows(GpuFunction *f, const Kernel *kernel, int kept, bool across) {
    const int rank = kernel->shape.rank;
    const Size rows = shape_span(kernel->shape, 0, kept),
               length = shape_span(kernel->shape, kept, rank);
    Rows r = {f,
              &f->code,
              kernel->terms.items,
              (int)kernel->terms.count,
              body_at(f, kernel, 0, (Span[]){{"row", 0, kept}, {"j", kept, rank}}, 2),
              find_sweeps(f->arena, kernel),
              .lanes = choose_lanes(f->threads, typical_size(rows), typical_size(length), across)};
    int scan = -1, levels = 0;
    int64_t shared_bytes = 0;
    for (int t = 0; t < r.count; t++) {
        scan = r.terms[t].kind == TERM_SCAN ? t : scan;
        levels = (int)max_int(levels, r.sweeps.level[t]);
        shared_bytes +=
            is_accumulated(&r.terms[t]) ? f->threads * (int64_t)type_bytes(r.terms[t].type) : 0;
    }
    r.lanes = shared_bytes > f->limits.shared_bytes ? 1 : r.lanes;
    const int each = f->threads / r.lanes;
    r.step = across ? each : 1;
    r.blocked = size_highest(length) > (int64_t)4 * SUM_BLOCK * r.lanes;
    f->grid = (Grid){{rows}, {each}};
    line(r.w, "const int lane = THREAD / %d %% %d, place = GROUP * %d + THREAD %c %d;", r.step,
         r.lanes, each, across ? '%' : '/', across ? each : r.lanes);
    // Threads past the last row keep to the barriers, and do nothing else.
    line(r.w,
         "const int is_real = place < %s, row = is_real ? place : 0, length = is_real ? %s : 0;",
         size_of(f, rows), size_of(f, length));
    if (scan >= 0)
        write_scan(&r, scan);
    for (int sweep = 0; scan < 0 && sweep <= levels; sweep++) {
        write_row_values(&r, sweep);
        write_sweep(&r, sweep);
    }
}
