// Fused attention. A group takes some queries through the keys a tile at a time, with an online
// softmax: when a row's greatest score rises, what it has summed so far is scaled down to match.
// The weights are also scaled by a power of two that keeps their total so far between 1/2 and 1, so
// that sums of values neither overflow nor underflow where their weighted mean would not.
#include "backend/gpu/tiles.h"

// LANES threads share each query.
enum { KEYS = 64, PITCH = KEYS + 1, LANES = 4, MOST_QUERIES = 32 };

typedef struct {
    int queries, stage; // The second counts floats.
    GpuTile scoring, mixing;
} Layout;

static int64_t shared_bytes(Layout l) {
    return (int64_t)sizeof(float) * (l.stage + l.queries * (PITCH + 2 * LANES + 1));
}

static Layout layout_with(int queries, int64_t values) {
    Layout l = {queries, 0, {queries, KEYS, 4, 4}, {queries, 16, 4, 1}};
    while (l.mixing.columns < values)
        l.mixing = (GpuTile){queries, 2 * l.mixing.columns, 4, 2 * l.mixing.thread_columns};
    l.stage = (int)max_int(max_int(stage_length(l.scoring), stage_length(l.mixing)),
                           (int64_t)queries * l.mixing.columns);
    return l;
}

static Layout choose_layout(DeviceLimits limits, int64_t values) {
    const Layout large = layout_with(MOST_QUERIES, values);
    return limits.threads >= (int64_t)MOST_QUERIES * LANES &&
                   shared_bytes(large) <= limits.shared_bytes
               ? large
               : layout_with(GPU_FEWEST_THREADS / LANES, values);
}

int64_t attention_shared_bytes(DeviceLimits limits, int64_t values) {
    return shared_bytes(choose_layout(limits, values));
}

static const char *const prefixes[] = {"scores_", "softmax_", "mix_"};

static void name_operands(GpuFunction *f, int part) {
    const Kernel *kernel = f->kernel->attention->parts[part];
    for (size_t k = 0; k < kernel->operands.count; k++) {
        const Operand *operand = &kernel->operands.items[k];
        if (operand->outer >= 0)
            line(&f->code, "%s%s%sp%zu = p%d;",
                 operand->access.buffer->kind == BUFFER_COUNTER ? "" : "GLOBAL ",
                 operand_type(f->arena, operand), prefixes[part], k, operand->outer);
    }
}

static Body body_of(GpuFunction *f, int part) {
    const Kernel *kernel = f->kernel->attention->parts[part];
    const int rank = kernel->shape.rank;
    Body body = body_at(
        f, kernel, 0,
        (Span[]){{"batch", 0, rank - 2}, {"row", rank - 2, rank - 1}, {"column", rank - 1, rank}},
        3);
    body.prefix = prefixes[part];
    return body;
}

// Takes `value` through the terms of a part that lead to `last`.
static void write_terms_up_to(GpuFunction *f, int part, int last) {
    Body body = body_of(f, part);
    const Term *terms = body.kernel->terms.items;
    bool *needed = NEW_ARRAY(f->arena, bool, last + 1);
    needed[last] = true;
    for (int t = last; t >= 0; t--)
        for (int k = 0; needed[t] && k < terms[t].arg_count; k++)
            needed[terms[t].args[k]] = true;
    line(&f->code, "{");
    for (int t = 0; t <= last; t++) {
        if (needed[t] && terms[t].kind == TERM_LOAD &&
            body.kernel->operands.items[terms[t].operand].outer < 0)
            line(&f->code, "const float v%d = value;", t);
        else if (needed[t])
            write_gpu_term(f, &body, t);
    }
    line(&f->code, "value = v%d;", last);
    line(&f->code, "}");
}

// Turns a tile of products into weights, and leaves in `factors` how the older ones change.
static void write_softmax_step(GpuFunction *f, Size queries, Size keys) {
    Writer *w = &f->code;
    const Attention *attention = f->kernel->attention;
    const Kernel *first = attention->parts[0];
    line(w, "float greatest = most;");
    line(w, "for (int c = lane; c < %d; c += %d) {", KEYS, LANES);
    line(w, "const int row = row0 + query, column = key0 + c;");
    line(w, "float value = column < %s ? scores[query * %d + c] : -INFINITY;", size_of(f, keys),
         PITCH);
    line(w, "if (row < %s && column < %s) {", size_of(f, queries), size_of(f, keys));
    write_terms_up_to(f, 0, first->terms.items[first->terms.count - 1].args[0]);
    write_terms_up_to(f, 1, attention->logit);
    line(w, "}");
    line(w, "scores[query * %d + c] = value;", PITCH);
    line(w, "greatest = max_float(greatest, value);");
    line(w, "}");
    line(w, "partial[THREAD] = greatest;");
    line(w, "BARRIER();");
    line(w, "UNROLL for (int other = 0; other < %d; other++) {", LANES);
    line(w, "greatest = max_float(greatest, partial[query * %d + other]);", LANES);
    line(w, "}");
    comment(w, "A row that is all masked so far has weights of 0.");
    line(w,
         "const float shift = greatest == -INFINITY ? 0 : greatest, factor = expf(most - shift);");
    line(w, "most = greatest;");
    line(w, "float added = 0;");
    line(w, "for (int c = lane; c < %d; c += %d) {", KEYS, LANES);
    line(w, "added += scores[query * %d + c] = expf(scores[query * %d + c] - shift);", PITCH,
         PITCH);
    line(w, "}");
    line(w, "additions[THREAD] = added;");
    line(w, "BARRIER();");
    line(w, "total *= factor;");
    line(w, "UNROLL for (int other = 0; other < %d; other++) {", LANES);
    line(w, "total += additions[query * %d + other];", LANES);
    line(w, "}");
    line(w, "const float last_unit = unit;");
    comment(w, "The first power of two above the total.");
    line(w, "unit = 2 * float_of_bits(bits_of_float(max_float(total, 1)) & 0x7f800000U);");
    line(w, "const float scale = 1 / unit;");
    line(w, "for (int c = lane; c < %d; c += %d) {", KEYS, LANES);
    line(w, "scores[query * %d + c] *= scale;", PITCH);
    line(w, "}");
    line(w, "if (lane == 0) {");
    line(w, "factors[query] = factor * (last_unit * scale);");
    line(w, "}");
    line(w, "BARRIER();");
}

static void write_scaling(GpuFunction *f, GpuTile tile) {
    open_sums(f, tile);
    line(&f->code, "sums[i][j] *= factors[r];");
    close_sums(f);
}

void write_gpu_attention(GpuFunction *f) {
    Writer *w = &f->code;
    const Kernel *first = f->kernel->attention->parts[0], *mix = f->kernel->attention->parts[2];
    const Size queries = dim_of(mix->anchor, -2), keys = dim_of(first->anchor, -1),
               values = dim_of(mix->anchor, -1);
    const Layout layout = choose_layout(f->limits, values.constant);
    const GpuTile scoring = layout.scoring, mixing = layout.mixing;
    f->threads = layout.queries * LANES;
    declare_shared(f, "float", sizeof(float), "stage", layout.stage);
    declare_shared(f, "float", sizeof(float), "scores", layout.queries * PITCH);
    declare_shared(f, "float", sizeof(float), "partial", f->threads);
    declare_shared(f, "float", sizeof(float), "additions", f->threads);
    declare_shared(f, "float", sizeof(float), "factors", layout.queries);
    for (int part = 0; part < 3; part++)
        name_operands(f, part);
    open_tiles(f, "GROUP", shape_span(mix->shape, 0, mix->shape.rank - 2), queries, layout.queries,
               values, mixing.columns);
    line(w, "const int query = THREAD / %d, lane = THREAD %% %d;", LANES, LANES);
    line(w, "float most = -INFINITY, total = 0, unit = 1;");
    declare_sums(f, mixing, TYPE_F32, "sums");

    line(w, "for (int key0 = 0; key0 < %s; key0 += %d) {", size_of(f, keys), KEYS);
    Factor key = matrix_factor(f, first, 1, prefixes[0], first->shape.rank - 2, "k");
    key.first = "key0";
    declare_sums(f, scoring, TYPE_F32, "products");
    write_tile_product(f, scoring, TYPE_F32, "products", "0",
                       size_of(f, dim_of(first->anchor->inputs[0], -1)),
                       matrix_factor(f, first, 0, prefixes[0], first->shape.rank - 2, "k"), key);
    open_sums(f, scoring);
    line(w, "scores[r * %d + c] = products[i][j];", PITCH);
    close_sums(f);
    line(w, "BARRIER();");
    write_softmax_step(f, queries, keys);
    write_scaling(f, mixing);
    Factor value = matrix_factor(f, mix, 1, prefixes[2], mix->shape.rank - 2, "(key0 + k)");
    value.inside = arena_printf(f->arena, "%s && key0 + k < %s", value.inside, size_of(f, keys));
    write_tile_product(
        f, mixing, TYPE_F32, "sums", "0", c_integer(f->arena, KEYS),
        (Factor){"0", NULL, "1", arena_printf(f->arena, "scores[row * %d + k]", PITCH), false},
        value);
    line(w, "}");

    line(w, "if (lane == 0) {");
    if (f->kernel->attention->masked_rows_are_zero)
        line(w, "factors[query] = total == 0 ? 0 : unit / total;");
    else
        line(w, "factors[query] = %s > 0 ? unit / total : 0;", size_of(f, keys));
    line(w, "}");
    line(w, "BARRIER();");
    write_scaling(f, mixing);
    open_results(f, mixing, TYPE_F32, "sums", mixing.columns, false, queries, values);
    Body body = body_of(f, 2);
    write_gpu_terms(f, &body);
}
