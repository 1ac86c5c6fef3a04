// Turning groups, copies, packs and scatters into kernels: operands and a list of terms.
#include "schedule/scheduler.h"

void kernel_note_origin(Arena *arena, Kernel *kernel, const Origin *origin) {
    for (size_t i = 0; i < kernel->origins.count; i++)
        if (kernel->origins.items[i] == origin)
            return;
    if (origin)
        PUSH(arena, &kernel->origins, origin);
}

static Kernel *new_kernel(Scheduler *s, Shape shape, Value cause) {
    Kernel *kernel = NEW(s->arena, Kernel);
    kernel->shape = shape_copy(s->arena, shape);
    kernel_note_origin(s->arena, kernel, cause->origin);
    return kernel;
}

static int add_operand(Scheduler *s, Kernel *kernel, Access access, bool written) {
    PUSH(s->arena, &kernel->operands, ((Operand){.access = access, .written = written}));
    return (int)kernel->operands.count - 1;
}

static int add_term(Scheduler *s, Kernel *kernel, Term term) {
    PUSH(s->arena, &kernel->terms, term);
    return (int)kernel->terms.count - 1;
}

static int add_load(Scheduler *s, Kernel *kernel, Access access) {
    Term term = {.kind = TERM_LITERAL, .type = access.buffer->type};
    const Value constant = access.buffer->constant;
    if (constant && !type_is_narrow_float(term.type) && is_uniform(constant, &term.literal))
        return add_term(s, kernel, term);
    for (size_t i = 0; i < kernel->terms.count; i++) {
        const Term *other = &kernel->terms.items[i];
        if (other->kind == TERM_LOAD &&
            access_equal(kernel->operands.items[other->operand].access, access, kernel->shape.rank))
            return (int)i;
    }
    term.kind = TERM_LOAD;
    term.operand = add_operand(s, kernel, access, false);
    return add_term(s, kernel, term);
}

void add_store(Scheduler *s, Kernel *kernel, int value, Access access, bool per_row) {
    const int operand = add_operand(s, kernel, access, true);
    add_term(s, kernel,
             (Term){.kind = TERM_STORE,
                    .type = access.buffer->type,
                    .args = {value},
                    .arg_count = 1,
                    .operand = operand,
                    .per_row = per_row});
}

// Makes the term address `access` with an index in place of the position along the node's axis.
static void index_axis(Scheduler *s, Kernel *kernel, Term *term, Access access, Value node) {
    const Shape shape = node->inputs[0]->shape;
    const int axis = node->as.axis;
    term->in_range = is_lookup(node);
    if (!kernel->indexer && !term->in_range)
        kernel->indexer = node->origin;
    Size *strides = arena_copy(s->arena, access.strides, (size_t)shape.rank * sizeof(Size));
    term->length = shape.dims[axis];
    term->stride = strides[axis];
    strides[axis] = fixed(0);
    access.strides = strides;
    term->operand = add_operand(s, kernel, access, term->kind == TERM_SCATTER);
}

bool kernel_can_fail(const Kernel *kernel) {
    for (size_t t = 0; t < kernel->terms.count; t++)
        if ((kernel->terms.items[t].kind == TERM_GATHER && !kernel->terms.items[t].in_range) ||
            kernel->terms.items[t].kind == TERM_SCATTER)
            return true;
    return false;
}

static void finish(Scheduler *s, Kernel *kernel) {
    add_step(s, STEP_KERNEL, NULL)->kernel = kernel;
}

void add_copy(Scheduler *s, Access from, Access to, Shape shape, Value cause) {
    if (access_equal(from, to, shape.rank) || size_is(shape_count(shape), 0))
        return;
    Kernel *kernel = new_kernel(s, shape, cause);
    add_store(s, kernel, add_load(s, kernel, from), to, false);
    finish(s, kernel);
}

static void add_anchor_operands(Scheduler *s, Kernel *kernel, Value anchor) {
    for (int k = 0; k < anchor->input_count; k++) {
        const Value input = anchor->inputs[k];
        const int first = (int)max_int(rank_of(input) - anchor->form->dense_axes[k > 0], 0);
        const bool in_words = !k && anchor->tiling.reads_words;
        add_operand(s, kernel, (in_words ? words_of : memory_of)(s, input, first), false);
    }
    if (!anchor->tiling.scratch)
        return;
    const Size bytes =
        aligned_bytes(s->plan, fixed(anchor->tiling.scratch * (int64_t)sizeof(float)));
    const Size floats = fixed(bytes.constant / (int64_t)sizeof(float) * s->threads);
    const int k = add_operand(s, kernel, new_buffer(s, TYPE_F32, SHAPE(floats)), true);
    kernel->operands.items[k].part_bytes = bytes;
}

void add_lone_anchor(Scheduler *s, Value node) {
    const bool packs = node->primitive == PRIM_PACK;
    Kernel *kernel = new_kernel(s, packs ? node->inputs[0]->shape : node->shape, node);
    kernel->anchor = node;
    kernel->operations = packs ? fixed(0) : size_times(node_work(node), 2);
    add_anchor_operands(s, kernel, node);
    add_operand(s, kernel, storage_of(s, node), true);
    finish(s, kernel);
}

void add_scatter(Scheduler *s, Value node) {
    const Access data = access_of(s, node->inputs[0]), result = storage_of(s, node);
    add_copy(s, data, result, node->shape, node);
    Kernel *kernel = new_kernel(s, node->inputs[1]->shape, node);
    Term term = {.kind = TERM_SCATTER, .type = node->type, .op = node->as.op, .arg_count = 2};
    for (int k = 0; k < 2; k++)
        term.args[k] = add_load(s, kernel, access_of(s, node->inputs[k + 1]));
    index_axis(s, kernel, &term, result, node);
    add_term(s, kernel, term);
    finish(s, kernel);
}

static int term_for_input(Scheduler *s, Kernel *kernel, const Group *group, const int *terms,
                          Value input) {
    const Value source = without_broadcast(input);
    for (size_t i = 0; i < group->nodes.count; i++)
        if (group->nodes.items[i] == source)
            return terms[i];
    return add_load(s, kernel, access_of(s, input));
}

static Term term_for(Scheduler *s, Kernel *kernel, const Group *group, const int *terms,
                     Value node) {
    Term term = {.kind = TERM_ANCHOR, .type = node->type, .op = node->as.op, .node = node};
    if (node == group->anchor)
        return term;
    const bool gathers = node->primitive == PRIM_GATHER;
    term.kind = gathers                        ? TERM_GATHER
                : node->primitive == PRIM_MAP  ? TERM_MAP
                : node->primitive == PRIM_SCAN ? TERM_SCAN
                                               : TERM_REDUCE;
    for (int k = gathers; k < node->input_count; k++)
        term.args[term.arg_count++] = term_for_input(s, kernel, group, terms, node->inputs[k]);
    if (gathers) {
        const Value data = node->inputs[0];
        index_axis(s, kernel, &term, memory_of(s, data, rank_of(data)), node);
    }
    return term;
}

void add_group(Scheduler *s, const Group *group) {
    Kernel *kernel = new_kernel(s, group->shape, group->nodes.items[0]);
    kernel->anchor = group->anchor;
    kernel->reduced = group->reduced;
    if (group->anchor)
        add_anchor_operands(s, kernel, group->anchor);
    int *terms = NEW_ARRAY(s->arena, int, group->nodes.count);
    for (size_t i = 0; i < group->nodes.count; i++) {
        const Value node = group->nodes.items[i];
        terms[i] = add_term(s, kernel, term_for(s, kernel, group, terms, node));
        kernel_note_origin(s->arena, kernel, node->origin);
        const bool multiplies = node->primitive == PRIM_MATMUL || node->primitive == PRIM_CONV;
        if (node->primitive != PRIM_GATHER)
            kernel->operations =
                size_add(kernel->operations, size_times(node_work(node), multiplies ? 2 : 1));
    }
    // Stores come last, so that one may overwrite what the kernel has just loaded.
    for (size_t i = 0; i < group->nodes.count; i++) {
        const Value node = group->nodes.items[i];
        if (s->grouping.escapes[node->id])
            add_store(s, kernel, terms[i], storage_of(s, node),
                      !shape_equal(node->shape, group->shape));
    }
    finish(s, kernel);
}
