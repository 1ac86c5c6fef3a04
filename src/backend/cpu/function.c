// Wrapping a kernel's statements in a function, and in a task for threads.
#include "backend/cpu/function.h"

#include "emit/tokens.h"

// OpenMP takes about as long to hand over a part as this many operations do.
enum { LEAST_PART_WORK = 200000 };

static Size work_of(const CompileOptions *options, const Kernel *kernel) {
    // Moving an element costs about what ten operations in registers do.
    const Size work = size_add(kernel->operations, size_times(shape_count(kernel->shape), 10));
    return size_overflowed(work) || wants_variant(options, "threaded") ? fixed(INT32_MAX) : work;
}

void write_team(Writer *w, const CompileOptions *options, const char *host) {
    const char *own = "NULL";
    if (options->threads > 1) {
        line(w, "Team own_team = {%d, %d, share_in_parallel_for};", options->threads,
             LEAST_PART_WORK);
        own = "&own_team";
    }
    if (host && options->hosts_team)
        line(w, "Team *const team = %s ? %s->team : %s;", host, host, own);
    else
        line(w, "Team *const team = %s;", own);
    line(w, "(void)team;");
}

static bool takes_scratch(const Kernel *kernel, size_t k) {
    return k < kernel->operands.count && is_scratch(&kernel->operands.items[k]);
}

static const char *entry_keyword(const KernelFunction *function) {
    return function->set->in_units ? "KERNEL_ENTRY" : "NOINLINE";
}

// A kernel's parameters: its operands, its sizes, and for blocks the team.
typedef struct {
    size_t count;
    const char **types, **names;
} Parameters;

static void write_task(Writer *w, const Kernel *kernel, Parameters p) {
    Text arguments = {.arena = w->text.arena};
    line(w, "typedef struct {");
    for (size_t i = 0; i < p.count; i++) {
        line(w, "%s%s;", p.types[i], p.names[i]);
        if (takes_scratch(kernel, i))
            list_add(&arguments, "scratch_at(scratch, (void *)a->p%zu, a->bytes%zu, a->offset%zu)",
                     i, i, i);
        else
            list_add(&arguments, "a->%s", p.names[i]);
    }
    for (size_t i = 0; i < p.count; i++)
        if (takes_scratch(kernel, i))
            line(w, "ptrdiff_t bytes%zu, offset%zu;", i, i);
    line(w, "} @_arguments;");
    line(w, "static void @_task(const void *data, int part, int parts, Scratch scratch) {");
    line(w, "const @_arguments *a = data;");
    line(w, "(void)scratch;");
    line(w, "@(%s, part, parts);", arguments.data);
    line(w, "}");
}

// Adds where each operand that is scratch lies in a thread's own memory, and returns the size of
// that.
static Size add_scratch_places(SizeScope *sizes, const Kernel *kernel, Text *arguments) {
    const Operand *operands = kernel->operands.items;
    Size *starts = NEW_ARRAY(sizes->arena, Size, kernel->operands.count), end = fixed(0);
    for (size_t k = 0; k < kernel->operands.count; k++) {
        if (!takes_scratch(kernel, k))
            continue;
        const Access access = operands[k].access;
        size_t first = 0;
        while (operands[first].access.buffer != access.buffer)
            first++;
        starts[k] = first < k ? starts[first] : end;
        end = first < k ? end : size_add(end, operands[k].part_bytes);
        const Size offset = size_times(access.offset, (int64_t)type_bytes(access.buffer->type));
        list_add(arguments, "(ptrdiff_t)%s", c_size(sizes, operands[k].part_bytes));
        list_add(arguments, "(ptrdiff_t)%s", c_size(sizes, size_add(starts[k], offset)));
    }
    return end;
}

// The function that hands the task to a team; returns its heading. If its callers did all this
// themselves, a compiler would take seconds over a long run.
static const char *write_sharing(KernelFunction *function, Parameters p) {
    const Kernel *kernel = function->kernel;
    SizeScope *sizes = &function->sizes;
    Writer *w = &function->helpers;
    Text fields = {.arena = sizes->arena}, parameters = fields;
    const size_t operands = kernel->operands.count;
    for (size_t i = 0; i < p.count; i++)
        list_add(&fields, "%s%s", strcmp(p.types[i], "ptrdiff_t ") ? "" : "(ptrdiff_t)",
                 p.names[i]);
    const char *scratch = c_size(sizes, add_scratch_places(sizes, kernel, &fields));
    const char *work = c_checked_size(sizes, work_of(function->set->options, kernel));
    // Threads share out the blocks if there are enough for all, and otherwise each kernel of each.
    const Blocks *blocks = kernel->blocks;
    const char *team =
        blocks
            ? arena_printf(sizes->arena, "team_for_pieces(team, (ptrdiff_t)%s)",
                           c_size(sizes, shape_count((Shape){blocks->level_count, blocks->trips})))
            : "team";
    for (size_t i = 0; i < operands; i++)
        list_add(&parameters, "%s%s", p.types[i], p.names[i]);
    for (size_t i = 0; i < sizes->atoms.count; i++)
        list_add(&parameters, "int64_t %s", c_atom(sizes, sizes->atoms.items[i]));
    const char *heading = arena_printf(sizes->arena, "%s void @_shared(Team *team, %s)",
                                       entry_keyword(function), parameters.data);
    line(w, "%s {", heading);
    line(w, "const @_arguments arguments = {%s};", fields.data);
    line(w, "share_work(%s, @_task, &arguments, %s, %s);", team, work, scratch);
    line(w, "}");
    return heading;
}

static bool stores_bytes(const Kernel *kernel) {
    for (size_t t = 0; t < kernel->terms.count; t++)
        if (kernel->terms.items[t].kind == TERM_STORE &&
            type_bytes(kernel->terms.items[t].type) == 1)
            return true;
    return false;
}

static const char *function_text(Arena *arena, KernelFunction *function) {
    const Kernel *kernel = function->kernel;
    const size_t operands = kernel->operands.count, sizes = function->sizes.atoms.count,
                 count = operands + sizes + (kernel->blocks && function->shared);
    const char **types = NEW_ARRAY(arena, const char *, count),
               **names = NEW_ARRAY(arena, const char *, count);
    Text parameters = {.arena = arena};
    for (size_t i = 0; i < count; i++) {
        if (i < operands) {
            types[i] = operand_type(arena, &kernel->operands.items[i]);
            names[i] = arena_printf(arena, "p%zu", i);
            // A byte may alias anything, so each one stored would make the kernel load these again.
            const bool is_weight = kernel->operands.items[i].access.buffer->kind == BUFFER_WEIGHT;
            if (is_weight && stores_bytes(kernel))
                types[i] = arena_printf(arena, "%sRESTRICT ", types[i]);
        } else if (i < operands + sizes) {
            types[i] = "ptrdiff_t ";
            names[i] = c_atom(&function->sizes, function->sizes.atoms.items[i - operands]);
        } else {
            types[i] = "Team *";
            names[i] = "team";
        }
        list_add(&parameters, "%s%s", types[i], names[i]);
    }
    if (function->shared)
        list_add(&parameters, "int part, int parts");
    Writer *w = &function->helpers;
    const char *heading =
        arena_printf(arena, "%s %s @(%s)", function->shared ? "NOINLINE" : entry_keyword(function),
                     kernel_can_fail(kernel) ? "int" : "void", parameters.data);
    line(w, "%s {", heading);
    text_put(&w->text, text_string(&function->code.text));
    if (kernel_can_fail(kernel))
        line(w, "return STATUS_OK;");
    line(w, "}");
    if (function->shared) {
        write_task(w, kernel, (Parameters){count, types, names});
        heading = write_sharing(function, (Parameters){count, types, names});
    }
    if (!function->set->in_units)
        return text_string(&w->text);
    return arena_printf(arena, "#if IN_UNIT(@#)\n%s#else\n%s;\n#endif\n\n", w->text.data, heading);
}

// Kernels that differ only in which sizes they are given then have the same text.
static const char *with_sizes_renumbered(Arena *arena, const char *code) {
    Text text = {.arena = arena};
    Table numbers = {.arena = arena};
    for (Token token = next_token(code); token.length; token = token_after(token)) {
        if (!starts_with(token.start, "size") || token.length == 4 ||
            strspn(token.start + 4, "0123456789") != token.length - 4)
            continue;
        if (!table_find(&numbers, token.start, token.length))
            table_store(&numbers, token.start, token.length,
                        arena_printf(arena, "size%zu", numbers.count));
        text_append(&text, code, (size_t)(token.start - code));
        text_put(&text, table_find(&numbers, token.start, token.length));
        code = token.start + token.length;
    }
    text_put(&text, code);
    return text_string(&text);
}

const KernelSignature *define_kernel(KernelSet *set, const Kernel *kernel) {
    const Size work = work_of(set->options, kernel);
    Arena *scratch = arena_child(set->arena);
    KernelFunction function = {
        .set = set,
        .kernel = kernel,
        .target = &set->options->target,
        .sizes = size_scope(scratch, set->module, set->fields),
        .helpers = {.text = {.arena = scratch}},
        .code = {{.arena = scratch}, 1},
        .shared = has_team(set->options) && !kernel_can_fail(kernel) &&
                  (kernel->blocks || size_highest(work) >= LEAST_PART_WORK),
    };
    if (kernel->blocks)
        write_block_kernel(&function);
    else if (kernel->anchor)
        write_anchor_kernel(&function);
    else
        write_loop_kernel(&function);
    const char *text = with_sizes_renumbered(scratch, function_text(scratch, &function));
    const int number = add_kernel_text(set, scratch, text, kernel_title(scratch, kernel));
    const char *name = arena_printf(set->arena, "kernel_%d", number);
    // Equal text does not make equal atoms, if the kernels are those of two plans.
    KernelSignature *signature = NEW(set->arena, KernelSignature);
    *signature = (KernelSignature){name, kernel_can_fail(kernel), function.shared, {0}};
    for (size_t i = 0; i < function.sizes.atoms.count; i++)
        PUSH(set->arena, &signature->atoms, function.sizes.atoms.items[i]);
    arena_free(scratch);
    return signature;
}

const char *kernel_call(SizeScope *sizes, const KernelSignature *signature, const char *pointers) {
    Text arguments = {.arena = sizes->arena};
    text_put(&arguments, pointers);
    for (size_t i = 0; i < signature->atoms.count; i++)
        list_add(&arguments, "%s%s", signature->shared ? "" : "(ptrdiff_t)",
                 c_atom(sizes, signature->atoms.items[i]));
    return arena_printf(sizes->arena, signature->shared ? "%s_shared(team, %s)" : "%s(%s)",
                        signature->name, arguments.data);
}
