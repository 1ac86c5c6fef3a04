// What all GPU kernels share: their arguments, their limits, offsets and terms.
#include "backend/gpu/product.h"

#include <inttypes.h>

const char *failure_function(void) {
    return "/* The first failure of a run stays in the status word, and the next word says where "
           "it was. */\n"
           "DEVICE void report_failure(GLOBAL int32_t *word, int status, int64_t site) {\n"
           "    if (COMPARE_AND_SWAP(word, 0, status) == 0)\n"
           "        word[1] = (int32_t)site;\n"
           "}\n\n";
}

void declare_shared(GpuFunction *f, const char *type, size_t bytes, const char *name, int count) {
    line(&f->shared, "SHARED %s %s[%d];", type, name, count);
    f->shared_bytes += round_up((int64_t)bytes * count, 16);
}

const char *size_of(GpuFunction *f, Size size) {
    return c_size(&f->sizes, size);
}

const char *part_count(GpuFunction *f, Size count, int each) {
    if (size_is_fixed(count))
        return c_integer(f->arena, max_int(ceil_div(count.constant, each), 1));
    return each == 1
               ? size_of(f, count)
               : arena_printf(f->arena, "((%s + %d) / %d)", size_of(f, count), each - 1, each);
}

// Neighbouring groups share their rows, which the cache then holds.
void open_tiles(GpuFunction *f, const char *group, Size batch, Size rows, int tile_rows,
                Size columns, int tile_columns) {
    const char *down = part_count(f, rows, tile_rows),
               *across = part_count(f, columns, tile_columns);
    f->grid = (Grid){{batch, rows, columns}, {1, tile_rows, tile_columns}};
    line(&f->code,
         "const int batch = %s / %s / %s, row0 = %s / %s %% %s * %d, column0 = %s %% %s * %d;",
         group, across, down, group, across, down, tile_rows, group, across, tile_columns);
}

const char *offset_at(GpuFunction *f, Access access, Shape shape, const Span *spans, int count) {
    Text sum = {.arena = f->arena};
    for (int i = 0; i < count; i++)
        add_flat_offset(&f->sizes, &sum, spans[i].index, access, shape, spans[i].first,
                        spans[i].end);
    return sum.length ? sum.data : "0";
}

Body body_at(GpuFunction *f, const Kernel *kernel, size_t first, const Span *spans, int count) {
    const Body body = body_new(&f->code, &f->sizes, kernel, &f->options->target);
    for (size_t k = first; k < kernel->operands.count; k++)
        body.offsets[k] =
            offset_at(f, kernel->operands.items[k].access, kernel->shape, spans, count);
    return body;
}

// A thread cannot return early, since others may wait for it.
const char *write_gpu_index(GpuFunction *f, const Body *body, int t) {
    const Term *term = &body->kernel->terms.items[t];
    const char *name = arena_printf(f->arena, "at_v%d", t);
    line(&f->code, "const int %s = (int)max_signed(index_from_start((int64_t)v%d, %s), -1);", name,
         term->args[0], size_of(f, term->length));
    line(&f->code, "if (%s < 0) {", name);
    line(&f->code, "report_failure(word + word_offset, STATUS_INDEX, site);");
    line(&f->code, "}");
    return name;
}

const char *indexed_element(GpuFunction *f, const Body *body, int t, const char *index) {
    const Term *term = &body->kernel->terms.items[t];
    Text offset = {.arena = f->arena};
    text_put(&offset, body->offsets[term->operand]);
    add_product(&f->sizes, &offset, index, term->stride);
    return arena_printf(f->arena, "p%d[%s]", term->operand, offset.data);
}

void write_gpu_term(GpuFunction *f, Body *body, int t) {
    const Term *term = &body->kernel->terms.items[t];
    const char *type = c_type(term->type), *respelt = term_without_doubles(f, body, t);
    if (respelt) {
        line(&f->code, "const %s v%d = %s;", type, t, respelt);
    } else if (term->kind == TERM_ANCHOR) {
        line(&f->code, "const %s v%d = (%s)value;", type, t, type);
    } else if (term->kind == TERM_GATHER && !term->in_range) {
        const char *index = write_gpu_index(f, body, t);
        line(&f->code, "const %s v%d = %s < 0 ? 0 : %s%s;", type, t, index,
             indexed_element(f, body, t, index), term->type == TYPE_BOOL ? " != 0" : "");
    } else if (term->kind == TERM_MAP && term->op == MAP_MUL && type_is_float(term->type)) {
        line(&f->code, "const %s v%d = TIMES_%s(v%d, v%d);", type, t, type, term->args[0],
             term->args[1]);
    } else {
        write_term(body, t);
    }
}

void write_gpu_terms(GpuFunction *f, Body *body) {
    for (int t = 0; t < (int)body->kernel->terms.count; t++)
        write_gpu_term(f, body, t);
}

static void require_fit(const GpuFunction *f, const char *what, int64_t bytes, int64_t most) {
    if (bytes > most)
        fail(arena_errors(f->arena), ERROR_UNSUPPORTED,
             "the kernel for %s needs %" PRId64 " bytes of %s, past the GPU's limit of %" PRId64
             "%s",
             printable(f->arena, step_nodes(f->arena, &(Step){.kernel = (Kernel *)f->kernel})),
             bytes, what, most, f->options->unoptimised ? "" : "; -O0 turns fusion off");
}

static const char *function_text(GpuFunction *f) {
    const Kernel *kernel = f->kernel;
    Text places = {.arena = f->arena}, numbers = places;
    Writer w = {.text = places}, start = {places, 1};
    size_t bytes = 8 * f->sizes.atoms.count;
    for (size_t k = 0; k < kernel->operands.count; k++) {
        const char *type = operand_type(f->arena, &kernel->operands.items[k]);
        if (kernel->operands.items[k].access.buffer->kind == BUFFER_COUNTER) {
            list_add(&numbers, "%sp%zu", type, k);
            bytes += 8;
        } else {
            list_add(&places, "GLOBAL %sp%zu, int64_t offset%zu", type, k, k);
            line(&start, "p%zu += offset%zu;", k, k);
            bytes += 16;
        }
    }
    for (size_t i = 0; i < f->sizes.atoms.count; i++) {
        const char *name = c_atom(&f->sizes, f->sizes.atoms.items[i]);
        list_add(&numbers, "int64_t wide_%s", name);
        line(&start, "const int %s = (int)wide_%s;", name, name);
    }
    if (kernel_can_fail(kernel)) {
        list_add(&places, "GLOBAL int32_t *word, int64_t word_offset");
        list_add(&numbers, "int64_t site");
        bytes += 24;
    }
    require_fit(f, "arguments", (int64_t)bytes, f->limits.argument_bytes);
    require_fit(f, "shared memory", f->shared_bytes, f->limits.shared_bytes);
    ASSERT(arena_errors(f->arena), f->threads <= f->limits.threads);
    line(&w, "KERNEL(%d) @(%s%s%s) {", f->threads, text_string(&places), numbers.length ? ", " : "",
         text_string(&numbers));
    text_printf(&w.text, "%s%s%s}\n\n", text_string(&f->shared.text), text_string(&start.text),
                text_string(&f->code.text));
    // A free dimension with the word in its name is renamed too, which does no harm.
    return f->emulates_doubles ? replace_all(f->arena, w.text.data, "double", "uint64_t")
                               : w.text.data;
}

static bool has_pass(const Kernel *kernel, GpuPass pass) {
    if (pass == PASS_TOTALS)
        return is_split(kernel);
    return !size_is(runs_in_tiles(kernel), pass == PASS_FEW_ROWS);
}

GpuSignature define_gpu_kernel(KernelSet *set, Arena *arena, const Kernel *kernel, GpuPass pass) {
    static const char *const titles[] = {"", ": the totals of its parts", ": for a few rows"};
    if (!has_pass(kernel, pass))
        return (GpuSignature){.number = -1};
    const DeviceLimits limits = gpu_limits(set->options);
    GpuFunction f = {arena,
                     set->options,
                     kernel,
                     size_scope(arena, set->module, set->fields),
                     {{.arena = arena}, 1},
                     {{.arena = arena}, 1},
                     .threads = (int)limits.threads,
                     .limits = limits,
                     .pass = pass,
                     .emulates_doubles = emulates_doubles(set->module, set->options, kernel)};
    const Value anchor = kernel->anchor;
    if (kernel->attention)
        write_gpu_attention(&f);
    else if (anchor)
        ((const GpuForm *)anchor->form)->write(&f);
    else
        write_gpu_loops(&f);
    while (f.code.depth > 1)
        line(&f.code, "}");
    GpuSignature signature = {
        add_kernel_text(set, arena, function_text(&f),
                        arena_printf(arena, "%s%s", kernel_title(arena, kernel), titles[pass])),
        f.threads,
        f.grid,
        {0}};
    for (size_t i = 0; i < f.sizes.atoms.count; i++)
        PUSH(arena, &signature.atoms, f.sizes.atoms.items[i]);
    return signature;
}

// A double comes as its bits, so that the device need not know the type.
static const char *stored_type(Type type) {
    return c_type(type == TYPE_F64 ? TYPE_U64 : type);
}

int define_fill_kernel(KernelSet *set, Arena *arena, Type type, int count) {
    Writer w = {.text = {.arena = arena}};
    Text numbers = {.arena = arena};
    for (int i = 0; i < count; i++)
        list_add(&numbers, "int64_t item%d", i);
    line(&w, "KERNEL(1) @(GLOBAL %s *p0, int64_t offset0, %s) {", stored_type(type),
         text_string(&numbers));
    for (int i = 0; i < count; i++)
        line(&w, "p0[offset0 + %d] = (%s)item%d;", i, stored_type(type), i);
    line(&w, "}");
    return add_kernel_text(set, arena, w.text.data, "numbers from the host");
}

// One thread takes all the elements that are `shift` apart, so source and target may overlap.
int define_rewind_kernel(KernelSet *set, Arena *arena, Type type) {
    Writer w = {.text = {.arena = arena}};
    line(&w,
         "KERNEL(%d) @(GLOBAL %s *p0, int64_t offset0, int64_t all, int64_t each, int64_t pitch, "
         "int64_t count, int64_t shift) {",
         GPU_FEWEST_THREADS, stored_type(type));
    line(&w, "const int i = GROUP * %d + THREAD;", GPU_FEWEST_THREADS);
    line(&w, "p0 += offset0 + i / (int)each * pitch;");
    line(&w, "for (int64_t at = i %% (int)each; i < all && at < count; at += shift) {");
    line(&w, "p0[at] = p0[at + shift];");
    line(&w, "}");
    line(&w, "}");
    return add_kernel_text(set, arena, w.text.data, "moving a state back to the start of its room");
}

int define_check_kernel(KernelSet *set, Arena *arena) {
    return add_kernel_text(
        set, arena,
        "KERNEL(1) @(GLOBAL const uint8_t *p0, int64_t offset0, GLOBAL int32_t *word,\n"
        "        int64_t word_offset, int64_t status, int64_t site) {\n"
        "    if (!p0[offset0])\n"
        "        report_failure(word + word_offset, (int)status, site);\n"
        "}\n\n",
        "check");
}
