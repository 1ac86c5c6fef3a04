// Kernels that are plain loops: maps, copies, gathers, scatters, scans and reductions, whose sweeps
// go over a row that stays in cache. The vector axis may be reduced (vectors
// run along a row) or kept (they run across several rows).
#include "backend/cpu/function.h"
#include "backend/cpu/loop_axes.h"

#include "backend/cpu/tile.h"

enum {
    COPIES = 4, // Vectors side by side, which hides the latency of a running sum.
    MOST_COPIED_TERMS = 24,
    SUM_BLOCK = 256, // A long sum is added up in blocks, which keeps its rounding error small.
    THREAD_UNIT = 64,
    MOST_UNROLLED = 7,
    // Short rows take each sweep together, so that one need not wait for its own sum.
    ROWS_TOGETHER = 8,
    LONGEST_SHORT_ROW = 512,
};

typedef struct {
    KernelFunction *function;
    const Kernel *kernel;
    const Term *terms;
    int term_count;
    Arena *arena;
    Writer *w;
    Body body;
    LoopAxes loops;
    int copies; // In the innermost loop being written.
    bool blocked;
    bool together; // The last kept axis is walked ROWS_TOGETHER at a time.
    // For each term.
    Sweeps sweeps;
    int *stash; // An operand that holds it between sweeps, or -1.
    int sweep, accumulators;
} Nest;

typedef void Writing(Nest *nest);

// The sweep in which a term is computed.
static int sweep_of(const Nest *nest, int t) {
    return nest->sweeps.level[t] - (nest->terms[t].kind == TERM_REDUCE);
}

// Later sweeps compute again what they need, except that a costly value waits in an output.
static void choose_stashes(Nest *nest) {
    bool *taken = NEW_ARRAY(nest->arena, bool, nest->term_count);
    for (int t = 0; t < nest->term_count; t++) {
        const Term *term = &nest->terms[t];
        nest->stash[t] = -1;
        const bool costly = term->kind == TERM_MAP && map_has(term->op, MAP_IS_SLOW);
        if (!costly || !nest->sweeps.inner[t] || nest->body.varies[t] != (nest->loops.vector >= 0))
            continue;
        for (int s = nest->term_count - 1; s > t && nest->stash[t] < 0; s--) {
            const Term *store = &nest->terms[s];
            bool last_sweep = true;
            for (int other = 0; other < nest->term_count; other++)
                last_sweep &= sweep_of(nest, other) <= nest->sweeps.level[s];
            if (store->kind == TERM_STORE && nest->sweeps.inner[s] && !taken[s] &&
                store->type == term->type && last_sweep &&
                nest->sweeps.level[s] > nest->sweeps.level[t]) {
                nest->stash[t] = store->operand;
                taken[s] = true;
            }
        }
    }
}

static void set_offsets(Nest *nest, int axes) {
    for (size_t k = 0; k < nest->kernel->operands.count; k++) {
        Text sum = {.arena = nest->arena};
        for (int i = 0; i < axes; i++)
            add_product(nest->body.sizes, &sum, arena_printf(nest->arena, "i%d", i),
                        loop_stride(&nest->loops, (int)k, i));
        nest->body.offsets[k] = text_string(&sum);
    }
}

static void write_loops(Nest *nest, int axis, int end, Writing *write_inside);

static void write_vector_loops(Nest *nest, int axis, int end, Writing *write_inside,
                               const char *first, const char *limit) {
    const int lanes = nest->function->target->lanes;
    const Size count = nest->loops.items[axis].count;
    const bool known = size_is_fixed(count) && first[0] == '0';
    int64_t left = known ? count.constant : INT64_MAX;
    line(nest->w, "{");
    line(nest->w, "ptrdiff_t i%d = %s;", axis, first);
    for (int copies = nest->accumulators; copies; copies = copies > 1) {
        if (left < (int64_t)copies * lanes)
            continue;
        left = known ? left % ((int64_t)copies * lanes) : left;
        nest->copies = copies;
        line(nest->w, "for (; i%d + %d <= %s; i%d += %d) {", axis, copies * lanes, limit, axis,
             copies * lanes);
        write_loops(nest, axis + 1, end, write_inside);
        line(nest->w, "}");
    }
    nest->copies = 1;
    if (left) {
        if (known && left == count.constant)
            line(nest->w, "(void)i%d;", axis);
        nest->body.lanes = known ? c_integer(nest->arena, left) : "lanes";
        if (!known) {
            line(nest->w, "if (i%d < %s) {", axis, limit);
            line(nest->w, "const int lanes = (int)((%s - i%d) %% LANES);", limit, axis);
        }
        write_loops(nest, axis + 1, end, write_inside);
        if (!known)
            line(nest->w, "}");
        nest->body.lanes = NULL;
    }
    line(nest->w, "}");
}

static void write_loops(Nest *nest, int axis, int end, Writing *write_inside) {
    if (axis == end) {
        set_offsets(nest, end);
        write_inside(nest);
        return;
    }
    const bool shared = !axis && nest->function->shared;
    const char *first = shared ? "first" : "0",
               *limit = shared ? "end" : c_size(nest->body.sizes, nest->loops.items[axis].count);
    if (axis == nest->loops.vector) {
        write_vector_loops(nest, axis, end, write_inside, first, limit);
        return;
    }
    const LoopAxis loop = nest->loops.items[axis];
    if (loop.reduced && axis == end - 1 && nest->loops.vector >= 0 && size_is_fixed(loop.count) &&
        loop.count.constant <= MOST_UNROLLED)
        line(nest->w, "UNROLL");
    line(nest->w, "for (ptrdiff_t i%d = %s; i%d < %s; i%d++) {", axis, first, axis, limit, axis);
    write_loops(nest, axis + 1, end, write_inside);
    line(nest->w, "}");
}

static bool along_rows(const Nest *nest) {
    return nest->loops.vector >= nest->loops.kept;
}

// A sum of products takes them as multiply-adds.
static bool fuses_product(const Nest *nest, int t) {
    const Term *term = &nest->terms[t], *product = &nest->terms[term->args[0]];
    return nest->loops.vector >= 0 && term->kind == TERM_REDUCE && term->op == MAP_ADD &&
           product->kind == TERM_MAP && product->op == MAP_MUL &&
           nest->sweeps.uses[term->args[0]] == 1 && nest->sweeps.inner[term->args[0]];
}

// True if a NaN that the maximum `t` drops would still reach everything that the maximum does. In a
// softmax it spoils the sum, and so the row. Such a maximum takes a third of the instructions.
static bool may_drop_nan(const Nest *nest, int t) {
    typedef enum { NOWHERE, IN_ITS_PLACE, WHOLE_ROW } Spread;
    if (nest->terms[t].kind != TERM_REDUCE || nest->terms[t].op != MAP_MAX)
        return false;
    Spread *spread = NEW_ARRAY(nest->arena, Spread, nest->term_count);
    bool *depends = NEW_ARRAY(nest->arena, bool, nest->term_count);
    spread[nest->terms[t].args[0]] = IN_ITS_PLACE;
    depends[t] = true;
    for (int later = t + 1; later < nest->term_count; later++) {
        const Term *term = &nest->terms[later];
        const MapOp op = term->op;
        Spread widest = NOWHERE;
        for (int k = 0; k < term->arg_count; k++) {
            depends[later] |= depends[term->args[k]];
            widest = spread[term->args[k]] > widest ? spread[term->args[k]] : widest;
        }
        if (term->kind == TERM_MAP) {
            const bool passes = op == MAP_ADD || op == MAP_SUB || op == MAP_MUL || op == MAP_DIV ||
                                op == MAP_MAX || op == MAP_EXP || op == MAP_LOG ||
                                op == MAP_LOG1P || op == MAP_FLOOR ||
                                (op == MAP_CAST && is_half(term->type));
            spread[later] = passes ? widest : NOWHERE;
        } else if (term->kind == TERM_REDUCE) {
            spread[later] = op == MAP_ADD && widest != NOWHERE ? WHOLE_ROW : NOWHERE;
        } else if (depends[later] && (term->kind != TERM_STORE || widest != WHOLE_ROW)) {
            return false;
        }
    }
    return true;
}

static const char *combining_function(const Nest *nest, int t) {
    return may_drop_nan(nest, t) ? "vat_least" : map_vector_function(nest->terms[t].op);
}

static void write_accumulation(Nest *nest, int t) {
    const Term *term = &nest->terms[t];
    Body *body = &nest->body;
    const char *total = arena_printf(nest->arena, "total%d_%d", t, body->copy), *next;
    const int *factors = nest->terms[term->args[0]].args;
    if (nest->loops.vector < 0)
        next = scalar_operation(nest->arena, term->op, term->type, total,
                                term_name(body, term->args[0]));
    else if (fuses_product(nest, t))
        next = arena_printf(nest->arena, "vfma(%s, %s, %s)", term_vector(body, factors[0]),
                            term_vector(body, factors[1]), total);
    else
        next = arena_printf(nest->arena, "%s(%s, %s)", combining_function(nest, t), total,
                            term_vector(body, term->args[0]));
    if (body->lanes && along_rows(nest))
        next = arena_printf(nest->arena, "vselect(vfirst(%s), %s, %s)", body->lanes, next, total);
    line(nest->w, "%s = %s;", total, next);
    if (term->kind == TERM_SCAN)
        line(nest->w, "const %s %s = %s;", nest->loops.vector < 0 ? c_type(term->type) : "vfloat",
             term_name(body, t), total);
}

// Writes a term once, or once for each vector side by side if it differs between them.
static void write_copies(Nest *nest, int t, bool reload) {
    const bool each = nest->body.varies[t] || is_accumulated(&nest->terms[t]);
    for (int copy = 0; copy < (each ? nest->copies : 1); copy++) {
        nest->body.copy = copy;
        if (reload)
            write_load(&nest->body, t, nest->stash[t]);
        else if (is_accumulated(&nest->terms[t]))
            write_accumulation(nest, t);
        else
            write_term(&nest->body, t);
        if (!reload && nest->stash[t] >= 0)
            write_store(&nest->body, t, nest->stash[t]);
    }
    nest->body.copy = 0;
}

static bool accumulates_now(const Nest *nest, int t) {
    return is_accumulated(&nest->terms[t]) && sweep_of(nest, t) == nest->sweep;
}

static bool sums_in_blocks(const Nest *nest, int t) {
    const Term *term = &nest->terms[t];
    return nest->blocked && accumulates_now(nest, t) && term->kind == TERM_REDUCE &&
           term->op == MAP_ADD && term->type == TYPE_F32;
}

static int totals_for_each(const Nest *nest) {
    return along_rows(nest) ? nest->accumulators : nest->copies;
}

static void write_block_end(Nest *nest) {
    bool opened = false;
    for (int t = 0; t < nest->term_count; t++) {
        for (int copy = 0; sums_in_blocks(nest, t) && copy < totals_for_each(nest); copy++) {
            if (!opened)
                line(nest->w, "if (++added%d %% %d == 0) {", nest->sweep, SUM_BLOCK);
            opened = true;
            line(nest->w, "blocks%d_%d += total%d_%d;", t, copy, t, copy);
            line(nest->w, "total%d_%d = %s;", t, copy, nest->loops.vector < 0 ? "0" : "vsplat(0)");
        }
    }
    if (opened)
        line(nest->w, "}");
}

// The terms that the current sweep computes or loads again: those that change within a row, and
// with `outer_too` the others as well.
static bool *needed_in_sweep(const Nest *nest, bool outer_too) {
    bool *needed = NEW_ARRAY(nest->arena, bool, nest->term_count);
    for (int t = nest->term_count - 1; t >= 0; t--) {
        const Term *term = &nest->terms[t];
        const bool ends_here = (nest->sweeps.inner[t] || outer_too) &&
                               nest->sweeps.level[t] == nest->sweep &&
                               (term->kind == TERM_STORE || nest->stash[t] >= 0);
        needed[t] |= ends_here || accumulates_now(nest, t);
        const bool kept = nest->stash[t] >= 0
                              ? !ends_here
                              : term->kind == TERM_REDUCE && !accumulates_now(nest, t);
        if (!needed[t] || kept)
            continue;
        const Term *reader = fuses_product(nest, t) ? &nest->terms[term->args[0]] : term;
        for (int k = 0; k < reader->arg_count; k++)
            needed[reader->args[k]] |= nest->sweeps.inner[reader->args[k]] || outer_too;
    }
    return needed;
}

static void write_sweep_step(Nest *nest) {
    const bool *needed = needed_in_sweep(nest, false);
    for (int t = 0; t < nest->term_count; t++)
        if (needed[t])
            write_copies(nest, t, nest->stash[t] >= 0 && nest->sweeps.level[t] < nest->sweep);
    write_block_end(nest);
}

static void declare_totals(Nest *nest) {
    bool counts = false;
    for (int t = 0; t < nest->term_count; t++) {
        const Term *term = &nest->terms[t];
        for (int copy = 0; accumulates_now(nest, t) && copy < totals_for_each(nest); copy++) {
            const char *start =
                c_literal(nest->arena, term->type, map_identity(term->op, term->type));
            if (nest->loops.vector >= 0)
                start = arena_printf(nest->arena, "vsplat(%s)", start);
            const char *blocks =
                sums_in_blocks(nest, t)
                    ? arena_printf(nest->arena, ", blocks%d_%d = %s", t, copy, start)
                    : "";
            line(nest->w, "%s total%d_%d = %s%s;",
                 nest->loops.vector < 0 ? c_type(term->type) : "vfloat", t, copy, start, blocks);
            counts |= sums_in_blocks(nest, t);
        }
    }
    if (counts)
        line(nest->w, "unsigned added%d = 0;", nest->sweep);
}

static void write_reduction_result(Nest *nest, int t) {
    const Term *term = &nest->terms[t];
    const char *function = combining_function(nest, t), *all = NULL;
    for (int copy = 0; copy < totals_for_each(nest); copy++) {
        const char *total = arena_printf(nest->arena, "total%d_%d", t, copy);
        if (sums_in_blocks(nest, t))
            total = arena_printf(nest->arena, "blocks%d_%d + %s", t, copy, total);
        all = all ? arena_printf(nest->arena, "%s(%s, %s)", function, all, total) : total;
        nest->body.copy = copy;
        if (!along_rows(nest))
            line(nest->w, "const %s %s = %s;",
                 nest->loops.vector < 0 ? c_type(term->type) : "vfloat", term_name(&nest->body, t),
                 total);
    }
    nest->body.copy = 0;
    if (along_rows(nest))
        line(nest->w, "const float %s = %s_lanes(%s);", term_name(&nest->body, t), function, all);
}

// Writes the terms that are the same all along a row, as far as the sweeps so far decide them.
static void write_row_values(Nest *nest) {
    const bool *needed = nest->together ? needed_in_sweep(nest, true) : NULL;
    set_offsets(nest, nest->loops.kept);
    for (int t = 0; t < nest->term_count; t++) {
        const bool reduces = nest->terms[t].kind == TERM_REDUCE;
        if (nest->sweeps.inner[t] || (needed ? !needed[t] : nest->sweeps.level[t] != nest->sweep))
            continue;
        if (!reduces)
            write_copies(nest, t, false);
        else if (needed && !accumulates_now(nest, t))
            line(nest->w, "const float v%d = rows%d[i%d - row];", t, t, nest->loops.kept - 1);
    }
}

static void write_sweep(Nest *nest) {
    declare_totals(nest);
    write_loops(nest, nest->loops.kept, nest->loops.count, write_sweep_step);
    for (int t = 0; t < nest->term_count; t++) {
        if (!accumulates_now(nest, t) || nest->terms[t].kind != TERM_REDUCE)
            continue;
        write_reduction_result(nest, t);
        if (nest->together)
            line(nest->w, "rows%d[i%d - row] = v%d;", t, nest->loops.kept - 1, t);
    }
}

static void write_row(Nest *nest) {
    const int axis = nest->loops.kept - 1;
    bool more = true;
    for (nest->sweep = 0; more; nest->sweep++) {
        bool sweeps = false;
        more = false;
        for (int t = 0; t < nest->term_count; t++) {
            more |= nest->sweeps.level[t] > nest->sweep;
            sweeps |= accumulates_now(nest, t) ||
                      (nest->sweeps.inner[t] && nest->sweeps.level[t] == nest->sweep &&
                       nest->terms[t].kind == TERM_STORE);
        }
        if (nest->together)
            line(nest->w, "for (ptrdiff_t i%d = row; i%d < stop; i%d++) {", axis, axis, axis);
        write_row_values(nest);
        if (sweeps)
            write_sweep(nest);
        if (nest->together)
            line(nest->w, "}");
    }
}

static void write_rows_together(Nest *nest) {
    const int axis = nest->loops.kept - 1;
    const bool shared = !axis && nest->function->shared;
    const char *limit = shared ? "end" : c_size(nest->body.sizes, nest->loops.items[axis].count);
    line(nest->w, "for (ptrdiff_t row = %s; row < %s; row += %d) {", shared ? "first" : "0", limit,
         ROWS_TOGETHER);
    line(nest->w, "const ptrdiff_t stop = smaller(row + %d, %s);", ROWS_TOGETHER, limit);
    for (int t = 0; t < nest->term_count; t++)
        if (nest->terms[t].kind == TERM_REDUCE)
            line(nest->w, "float rows%d[%d] = {0};", t, ROWS_TOGETHER);
    write_row(nest);
    line(nest->w, "}");
}

// It pays when a sweep over a short row depends on the one before.
static bool takes_rows_together(const Nest *nest, Size row) {
    bool dependent = false;
    for (int t = 0; t < nest->term_count; t++) {
        if (nest->terms[t].kind == TERM_GATHER)
            return false;
        dependent |= nest->sweeps.inner[t] && nest->sweeps.level[t];
    }
    return dependent && nest->loops.kept && along_rows(nest) &&
           typical_size(row) <= LONGEST_SHORT_ROW;
}

static void vectorise(Nest *nest) {
    const int axis = nest->loops.vector;
    for (size_t k = 0; k < nest->kernel->operands.count; k++)
        nest->body.lane_strides[k] = loop_stride(&nest->loops, (int)k, axis);
    body_vectorise(&nest->body, !along_rows(nest));
    const int64_t side_by_side = (int64_t)COPIES * nest->function->target->lanes;
    // A sweep down the columns of a large tensor waits for memory, so it takes whole cache lines
    // even if that spills registers. BatchNorm's statistics are then twice as fast.
    const bool from_memory =
        !along_rows(nest) && typical_size(shape_count(nest->kernel->shape)) >
                                 near_bytes(&nest->function->target->machine) / 4;
    if (nest->kernel->reduced && (nest->term_count <= MOST_COPIED_TERMS || from_memory) &&
        size_highest(nest->loops.items[axis].count) >= side_by_side)
        nest->accumulators = COPIES;
}

static void write_transpose(Nest *nest) {
    const LoopAxes *loops = &nest->loops;
    const int rows = loops->count - 1, columns = rows - 1;
    const Size sizes[] = {loop_stride(loops, 1, columns), loop_stride(loops, 0, rows),
                          loops->items[rows].count, loops->items[columns].count};
    const char *texts[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        texts[i] = c_size(nest->body.sizes, sizes[i]);
    const int lanes = nest->function->target->lanes;
    const char *const *offsets = nest->body.offsets;
    line(nest->w, "transpose_matrix(&p1[%s], %s, &p0[%s], %s, %s, %s, %d, %d);",
         *offsets[1] ? offsets[1] : "0", texts[0], *offsets[0] ? offsets[0] : "0", texts[1],
         texts[2], texts[3], (int)min_int(size_highest(sizes[2]), lanes),
         (int)min_int(size_highest(sizes[3]), lanes));
}

void write_loop_kernel(KernelFunction *function) {
    const Kernel *kernel = function->kernel;
    Arena *arena = function->sizes.arena;
    const int count = (int)kernel->terms.count;
    Nest nest = {
        .function = function,
        .kernel = kernel,
        .terms = kernel->terms.items,
        .term_count = count,
        .arena = arena,
        .w = &function->code,
        .body = body_new(&function->code, &function->sizes, kernel, function->target),
        .loops = loop_axes(kernel, function->target),
        .copies = 1,
        .accumulators = 1,
        .sweeps = find_sweeps(arena, kernel),
        .stash = NEW_ARRAY(arena, int, count),
    };
    if (nest.loops.vector >= 0)
        vectorise(&nest);
    choose_stashes(&nest);
    Size row = fixed(1);
    for (int i = nest.loops.kept; i < nest.loops.count; i++)
        row = size_mul(row, nest.loops.items[i].count);
    nest.blocked = size_highest(row) >
                   (int64_t)4 * SUM_BLOCK * (along_rows(&nest) ? function->target->lanes : 1);
    nest.together = takes_rows_together(&nest, row);
    const int outer = nest.loops.kept - 2 * nest.loops.transposes;
    if (!outer)
        function->shared = false;
    for (int end = 0; end < 2 && function->shared; end++)
        line(nest.w, "const ptrdiff_t %s = part_start(%s, %d, part%s, parts);",
             end ? "end" : "first", c_size(&function->sizes, nest.loops.items[0].count),
             nest.loops.vector ? 1 : THREAD_UNIT, end ? " + 1" : "");
    write_loops(&nest, 0, outer - nest.together,
                nest.loops.transposes ? write_transpose
                : nest.together       ? write_rows_together
                                      : write_row);
}
