// Where values live. A view is strides over its operand's memory, and a value that a concat, a
// pad or the caller wants somewhere is computed there, so a copy is made only when neither works.
#include "schedule/scheduler.h"

// Past this, memory for the worst case is not set aside: the buffer grows as a run needs it.
#define LARGEST_BOUND_BYTES ((int64_t)1 << 26)

Step *add_step(Scheduler *s, StepKind kind, Value node) {
    PUSH(s->arena, &s->plan->steps, (Step){.kind = kind, .node = node});
    return &s->plan->steps.items[s->plan->steps.count - 1];
}

Access new_buffer(Scheduler *s, Type type, Shape shape) {
    Buffer *buffer = NEW(s->arena, Buffer);
    *buffer = (Buffer){.kind = BUFFER_GROWING, .type = type, .first = -1};
    Size bytes = fixed((int64_t)type_bytes(type));
    bool bounded = true;
    for (int i = 0; i < shape.rank && bounded; i++) {
        Size bound;
        bounded = size_bound(shape.dims[i], &bound);
        bytes = size_mul(bytes, size_is_found(shape.dims[i]) ? size_max(bound, fixed(0)) : bound);
    }
    if (bounded && shape_is_found(shape) && !size_overflowed(bytes)) {
        Arena *scratch = arena_child(s->arena);
        bounded = size_evaluate(size_values_new(scratch, s->plan->module->sizes, 1), bytes) <=
                  LARGEST_BOUND_BYTES;
        arena_free(scratch);
    }
    if (bounded && !size_overflowed(bytes)) {
        buffer->kind = size_is_fixed(bytes) ? BUFFER_FIXED : BUFFER_SIZED;
        buffer->bytes = bytes;
    }
    PUSH(s->arena, &s->plan->buffers, buffer);
    return access_dense(s->arena, buffer, shape);
}

void reserve(Scheduler *s, Access access, Size count, Size kept) {
    if (access.buffer->kind != BUFFER_GROWING)
        return;
    const int64_t bytes = (int64_t)type_bytes(access.buffer->type);
    Step *step = add_step(s, STEP_RESERVE, NULL);
    PUSH(s->arena, &step->accesses, ((Access){.buffer = access.buffer}));
    PUSH(s->arena, &step->sizes, size_times(count, bytes));
    PUSH(s->arena, &step->sizes, size_times(kept, bytes));
}

static bool ends_densely(Access access, Shape shape) {
    int last = shape.rank - 1;
    while (last > 0 && size_is(shape.dims[last], 1))
        last--;
    return last < 0 || access_is_dense(access, shape, last);
}

void place(Scheduler *s, Value value, Access where) {
    bool shared = s->grouping.readers[value->id] > 1;
    while (is_view(value)) {
        if (!access_unview(s->arena, &where, value))
            return;
        value = value->inputs[0];
        shared |= s->grouping.readers[value->id] > 1;
    }
    const bool computed =
        value->primitive >= PRIM_PAD && value->primitive <= PRIM_SCATTER &&
        value->primitive != PRIM_PACK &&
        (value->primitive != PRIM_CORRELATE || access_is_dense(where, value->shape, 0));
    if (value->id < s->pause && where.buffer->kind == BUFFER_OUTPUT)
        return;
    if (!computed || value->folded || value->graph != s->graph || s->accesses[value->id].buffer)
        return;
    // Scattered elements cost no more than a copy would, unless others have to read them too.
    const bool joins = value->primitive == PRIM_CONCAT || value->primitive == PRIM_PAD;
    if (ends_densely(where, value->shape) || (!shared && !joins))
        s->accesses[value->id] = where;
}

Access storage_of(Scheduler *s, Value node) {
    Access *access = &s->accesses[node->id];
    if (!access->buffer) {
        *access = new_buffer(s, node->type, node->shape);
        reserve(s, *access, shape_count(node->shape), fixed(0));
    }
    return *access;
}

Access operand_place(Scheduler *s, Value node, int k, Size *corner) {
    const Shape shape = node->inputs[k]->shape;
    const Access whole = s->accesses[node->id];
    if (node->primitive == PRIM_PAD)
        return access_part(s->arena, whole, node->sizes, shape);
    const Access part = access_part(s->arena, whole, corner, shape);
    corner[node->as.axis] = size_add(corner[node->as.axis], shape.dims[node->as.axis]);
    return part;
}

Value awkward_operand(Scheduler *s, Value reader) {
    if (!reader->input_count || reader->inputs[0]->primitive != PRIM_PERMUTE)
        return NULL;
    const Value permute = reader->inputs[0];
    // Where it would be if its operand were stored densely.
    Access access = access_dense(s->arena, NULL, permute->inputs[0]->shape);
    access_view(s->arena, &access, permute);
    if (reader->primitive == PRIM_RESHAPE)
        return access_view(s->arena, &access, reader) ? NULL : permute;
    const bool fuses = reader->primitive >= PRIM_WINDOW && reader->primitive <= PRIM_CONV;
    return fuses && !access_is_dense(access, permute->shape,
                                     rank_of(permute) - reader->form->dense_axes[0])
               ? permute
               : NULL;
}

void place_operands(Scheduler *s) {
    for (size_t i = s->graph->nodes.count; i--;) {
        const Value node = s->graph->nodes.items[i];
        // A size found mid-run may not be known yet when the first operand is computed.
        if (node->folded || shape_is_found(node->shape))
            continue;
        const Value awkward = awkward_operand(s, node);
        if (awkward && !shape_is_found(awkward->shape))
            place(s, awkward, new_buffer(s, awkward->type, awkward->shape));
        if ((node->primitive != PRIM_CONCAT && node->primitive != PRIM_PAD) ||
            s->overwrites[node->id])
            continue;
        storage_of(s, node);
        Size corner[MAX_RANK] = {0};
        for (int k = 0; k < (node->primitive == PRIM_PAD ? 1 : node->input_count); k++)
            place(s, node->inputs[k], operand_place(s, node, k, corner));
    }
}

Access copy_aside(Scheduler *s, Value value, Access from, Value cause) {
    const Access copy = new_buffer(s, value->type, value->shape);
    reserve(s, copy, shape_count(value->shape), fixed(0));
    add_copy(s, from, copy, value->shape, cause);
    return copy;
}

static Access dense_copy(Scheduler *s, Value value, Access from, Value cause) {
    if (s->copied_in[value->id] != s->graph) {
        s->copies[value->id] = copy_aside(s, value, from, cause);
        s->copied_in[value->id] = s->graph;
    }
    return s->copies[value->id];
}

// A view of a constant is a constant of its own, unless that would repeat the data.
static bool reads_through(Value value) {
    return is_view(value) && (!value->folded || value->primitive == PRIM_BROADCAST ||
                              value->primitive == PRIM_RESHAPE);
}

static Access access_of_leaf(Scheduler *s, Value value) {
    if (value->primitive == PRIM_IOTA)
        return access_dense(s->arena, s->counter, value->shape);
    ASSERT(arena_errors(s->arena), value->folded);
    Buffer *buffer = NEW(s->arena, Buffer);
    const Size bytes = size_times(shape_count(value->shape), (int64_t)type_bytes(value->type));
    *buffer = (Buffer){
        .kind = BUFFER_WEIGHT, .type = value->type, .index = -1, .bytes = bytes, .constant = value};
    return access_dense(s->arena, buffer, value->shape);
}

Access access_of(Scheduler *s, Value value) {
    VECTOR(Value) views = {0};
    for (; !s->accesses[value->id].buffer && reads_through(value); value = value->inputs[0])
        PUSH(s->arena, &views, value);
    if (!s->accesses[value->id].buffer)
        s->accesses[value->id] = access_of_leaf(s, value);
    Access access = s->accesses[value->id];
    while (views.count) {
        const Value view = views.items[--views.count];
        if (!access_view(s->arena, &access, view)) {
            access = dense_copy(s, view->inputs[0], access, view);
            access = access_dense(s->arena, access.buffer, view->shape);
        }
        s->accesses[view->id] = access;
    }
    return access;
}

Access memory_of(Scheduler *s, Value value, int first) {
    const Access access = access_of(s, value);
    if (access.buffer->kind != BUFFER_COUNTER && access_is_dense(access, value->shape, first))
        return access;
    return dense_copy(s, value, access, value);
}

Access words_of(Scheduler *s, Value value, int first) {
    const Access access = memory_of(s, value, first);
    const Size word = fixed(4 / (int64_t)type_bytes(value->type));
    bool whole = true;
    for (int i = 0; i < first; i++)
        whole &= size_is(size_mod(access.strides[i], word), 0);
    return whole ? access : dense_copy(s, value, access, value);
}
