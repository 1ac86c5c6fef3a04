// One run of a session: check the inputs, size the buffers, call the model, hand over the outputs.
// Each run borrows a slot with a workspace. The pool of slots has no lock for a fork to freeze.
#include "session/slot.h"

#include "base/text.h"
#include "session/signature.h"
#include "session/stream.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

static void slot_free(Slot *slot) {
    if (!slot)
        return;
    for (size_t i = 0; i < slot->copy_count; i++)
        free(slot->copies[i].data);
    free(slot->workspace.data);
    arena_free(slot->arena);
    free(slot);
}

static void release_pool(void *resource) {
    struct RunPool *pool = resource;
    for (int i = 0; i < POOL_SLOTS; i++)
        slot_free(pool->idle[i]);
}

struct RunPool *run_pool_new(Arena *arena) {
    struct RunPool *pool = NEW(arena, struct RunPool);
    arena_defer(arena, release_pool, pool);
    return pool;
}

static Slot *take_slot(struct RunPool *pool) {
    for (int i = 0; i < POOL_SLOTS; i++) {
        Slot *slot = pool->idle[i] ? atomic_exchange(&pool->idle[i], NULL) : NULL;
        if (slot)
            return slot;
    }
    return calloc(1, sizeof(Slot));
}

static void return_slot(struct RunPool *pool, Slot *slot) {
    for (int i = 0; slot && i < POOL_SLOTS; i++)
        slot = atomic_exchange(&pool->idle[i], slot);
    slot_free(slot);
}

static void furnish(Slot *slot) {
    const HostModel *model = &slot->session->model;
    Arena *arena = slot->arena = arena_new(&slot->errors);
    if (!arena)
        fail(&slot->errors, ERROR_SYSTEM, "out of memory");
    slot->ordered = NEW_ARRAY(arena, const tempra_tensor *, model->input_count);
    slot->inputs = NEW_ARRAY(arena, const void *, model->input_count);
    slot->copies = NEW_ARRAY(arena, tempra_buffer, model->input_count);
    slot->copy_count = (size_t)model->input_count;
    slot->dims = NEW_ARRAY(arena, int64_t, model->dim_count);
    slot->measured_dims = NEW_ARRAY(arena, int64_t, model->dim_count);
    int64_t **shapes = NEW_ARRAY(arena, int64_t *, model->output_count);
    for (int i = 0; i < model->output_count; i++)
        shapes[i] = NEW_ARRAY(arena, int64_t, model->outputs[i].rank);
    slot->call = (HostCall){.dims = slot->dims,
                            .weights = slot->session->weights,
                            .inputs = slot->inputs,
                            .outputs = NEW_ARRAY(arena, void *, model->output_count),
                            .shapes = shapes,
                            .phase = slot->call.phase};
}

// Makes the buffer at least `bytes` long, without keeping its contents.
static void *reserve(Slot *slot, tempra_buffer *buffer, size_t bytes) {
    if (buffer->data && buffer->bytes >= bytes)
        return buffer->data;
    free(buffer->data);
    *buffer = (tempra_buffer){0};
    const size_t alignment = bytes >= HUGE_PAGE ? HUGE_PAGE : CACHE_LINE;
    if (bytes > (uint64_t)MAX_TENSOR_BYTES || posix_memalign(&buffer->data, alignment, bytes + 1))
        fail(&slot->errors, ERROR_SYSTEM, "out of memory: the run needs a buffer of %zu bytes",
             bytes);
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE)
        madvise(buffer->data, bytes, MADV_HUGEPAGE);
#endif
    buffer->bytes = bytes;
    return buffer->data;
}

static const char *status_meaning(int status) {
    switch (status) {
    case STATUS_INDEX: return "an index is out of range";
    case STATUS_DIMENSION: return "a dimension is out of bounds, or sizes do not fit each other";
    case STATUS_WORKSPACE: return "the workspace is too small";
    case STATUS_WEIGHTS: return "the weights file is not the one written with this build";
    case STATUS_VALUE: return "an input has a value that an operator does not allow";
    case STATUS_ORDER: return "the backward pass has no forward pass with these sizes before it";
    case STATUS_DRIVER: return "the GPU's driver failed";
    case STATUS_SYSTEM: return "the system refused the use of AMX";
    case STATUS_STATE: return "the stream's state is lost";
    case STATUS_FULL: return "the stream's state is full";
    default: return "it returned an unknown status";
    }
}

void slot_check(Slot *slot, int status) {
    if (status == STATUS_OK)
        return;
    const HostModel *model = &slot->session->model;
    Text text = {.arena = slot->arena};
    text_printf(&text, "the model stopped: %s", status_meaning(status));
    if (slot->call.failure)
        text_printf(&text, ": %s", printable(slot->arena, slot->call.failure));
    for (int i = 0; (status == STATUS_DIMENSION || status == STATUS_FULL) && i < model->dim_count;
         i++)
        text_printf(&text, "%s%s=%" PRId64 "%s", i ? ", " : " (with ",
                    printable(slot->arena, model->dims[i].name), slot->dims[i],
                    i + 1 == model->dim_count ? ")" : "");
    slot->run->fault = FAULT_STATUS;
    slot->run->status = status;
    fail(&slot->errors, ERROR_RUN, "%s", text_string(&text));
}

static bool is_aligned(const void *data, int32_t type) {
    return !((uintptr_t)data & (type_bytes((Type)type) - 1));
}

static bool overlaps(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return a_bytes && b_bytes && (uintptr_t)a < (uintptr_t)b + b_bytes &&
           (uintptr_t)b < (uintptr_t)a + a_bytes;
}

static void *checked_buffer(Slot *slot, int index, const tempra_tensor *output) {
    const Run *run = slot->run;
    const tempra_buffer *buffer = &run->buffers[index];
    const char *problem = NULL;
    if (!output->bytes)
        return slot->dims; // Any pointer will do, but not NULL.
    if (!buffer->data || buffer->bytes < output->bytes)
        problem = arena_printf(slot->arena, "has %zu bytes, but needs %zu",
                               buffer->data ? buffer->bytes : 0, output->bytes);
    else if (!is_aligned(buffer->data, output->type))
        problem = "is not aligned for its type";
    for (size_t i = 0; !problem && i < run->input_count; i++)
        if (overlaps(buffer->data, output->bytes, run->inputs[i].data, run->inputs[i].bytes))
            problem = "overlaps an input";
    if (problem)
        fail(&slot->errors, ERROR_USAGE, "the buffer for output '%s' %s",
             printable(slot->arena, output->name), problem);
    return buffer->data;
}

// Returns where an output of known shape belongs, after copying `data` there unless that is NULL.
static void *place_output(Slot *slot, int index, const void *data) {
    const HostTensor *output = &slot->session->model.outputs[index];
    const Type type = (Type)output->type;
    const int64_t *dims = slot->call.shapes[index];
    const size_t bytes =
        (size_t)checked_count(&slot->errors, type, output->rank, dims) * type_bytes(type);
    const tempra_tensor shape = {output->name, output->type, output->rank, dims, NULL, bytes};
    const Run *run = slot->run;
    void *place = run->into_buffers ? checked_buffer(slot, index, &shape)
                                    : tensors_set(&slot->errors, run->outputs, (size_t)index,
                                                  &shape, !run->measure_only);
    return place && data && bytes ? memcpy(place, data, bytes) : place;
}

void slot_measure(Slot *slot) {
    const HostModel *model = &slot->session->model;
    const size_t dims_bytes = (size_t)model->dim_count * sizeof(int64_t);
    if (slot->measured && memcmp(slot->dims, slot->measured_dims, dims_bytes) == 0)
        return;
    slot_check(slot, model->measure(&slot->call));
    memcpy(slot->measured_dims, slot->dims, dims_bytes);
    slot->measured = true;
}

static void align_inputs(Slot *slot) {
    for (int i = 0; i < slot->session->model.input_count; i++) {
        const tempra_tensor *input = slot->ordered[i];
        if (!input->bytes)
            slot->inputs[i] = slot->dims;
        else if (is_aligned(input->data, input->type))
            slot->inputs[i] = input->data;
        else
            slot->inputs[i] =
                memcpy(reserve(slot, &slot->copies[i], input->bytes), input->data, input->bytes);
    }
}

int slot_run(Slot *slot) {
    HostCall *call = &slot->call;
    Stream *stream = slot->run->stream;
    const uint64_t seed = call->seed;
    for (size_t bytes = call->workspace_needed;;) {
        if (call->phase == HOST_BACKWARD && bytes > slot->workspace.bytes)
            call->phase = HOST_BOTH;
        call->workspace = reserve(slot, &slot->workspace, bytes);
        call->workspace_bytes = slot->workspace.bytes;
        call->failure = NULL;
        call->state = stream ? stream->words : NULL;
        call->state_bytes = stream ? stream->bytes : 0;
        call->state_copy = stream ? &stream->copy : NULL;
        const int status = slot->session->model.run(call);
        call->seed = seed;
        if (status == STATUS_FULL && stream && stream_enlarge(&slot->errors, stream, slot->dims))
            continue;
        if (status != STATUS_WORKSPACE)
            return status;
        bytes = grown_workspace(call);
        call->phase = call->phase == HOST_BACKWARD ? HOST_BOTH : call->phase;
    }
}

// Every run that is timed has the same inputs, which may only suit empty caches.
static int run_with_empty_caches(HostCall *call) {
    const Slot *slot = (const Slot *)((char *)call - offsetof(Slot, call));
    stream_empty_caches(slot->run->stream);
    return slot->session->model.run(call);
}

static void time_runs(Slot *slot) {
    HostModel model = slot->session->model;
    model.run = model.state ? run_with_empty_caches : model.run;
    slot_check(slot, time_model(&model, &slot->call, monotonic_seconds, 0, slot->run->timing));
}

static void run_here(Slot *slot) {
    const HostModel *model = &slot->session->model;
    HostCall *call = &slot->call;
    slot_measure(slot);
    for (int i = 0; i < model->output_count; i++)
        if (!model->outputs[i].data_dependent)
            call->outputs[i] = place_output(slot, i, NULL);
    if (slot->run->measure_only)
        return;
    align_inputs(slot);
    slot_check(slot, slot_run(slot));
    slot->run->has_run = true;
    if (slot->run->timing)
        time_runs(slot);
    for (int i = 0; i < model->output_count; i++)
        if (model->outputs[i].data_dependent &&
            !(slot->run->backward && i < model->forward_outputs))
            place_output(slot, i, call->outputs[i]);
}

static void run_in_harness(Slot *slot) {
    Arena *arena = arena_child(slot->arena);
    slot_check(slot, harness_run(arena, slot->session, slot->ordered, &slot->call, slot->run));
    for (int i = 0; i < slot->session->model.output_count; i++)
        place_output(slot, i, slot->call.outputs[i]);
    arena_free(arena);
}

static void check_request(Slot *slot) {
    const ModelValues *values = &slot->session->values;
    const Run *run = slot->run;
    if (run->tape && (slot->session->model.pauses ? slot->session->program != NULL : run->backward))
        fail(&slot->errors, ERROR_USAGE,
             "separate passes need a session that was made with --derivative vjp, and that runs in "
             "this process");
    if (run->into_buffers && run->buffer_count != values->output_count)
        fail(&slot->errors, ERROR_USAGE, "the model has %zu outputs, but there are %zu buffers",
             values->output_count, run->buffer_count);
    for (size_t i = 0; (run->into_buffers || run->measure_only) && i < values->output_count; i++)
        if (values->outputs[i]->data_dependent)
            fail(&slot->errors, ERROR_USAGE,
                 "the size of output '%s' depends on the data; use tempra_session_run()",
                 printable(slot->arena, values->outputs[i]->name));
}

uint64_t next_seed(const Session *session) {
    return session->options.seed ^ mix_bits(session->pool->runs++);
}

// Runs on the tensors in `ordered`.
static void run_ordered(Slot *slot) {
    const Session *session = slot->session;
    Run *run = slot->run;
    signature_match(slot->arena, &session->model, slot->ordered, slot->dims);
    if (run->stream && !session->program)
        stream_start_run(slot->arena, run->stream, session, slot->dims);
    if (!run->into_buffers)
        run->outputs = tensors_new(&slot->errors, (size_t)session->model.output_count);
    if (run->tape)
        slot->call.seed = run->tape->seed;
    else if (!run->measure_only)
        slot->call.seed = next_seed(session);
    if (session->program)
        run_in_harness(slot);
    else
        run_here(slot);
}

// Replaces the list's tensors by the fewer values that they make up.
static void assemble_outputs(Slot *slot, tempra_tensors *list) {
    Arena *arena = list->arena = arena_new(&slot->errors);
    if (!arena)
        fail(&slot->errors, ERROR_SYSTEM, "out of memory");
    const tempra_tensor *parts = arena_copy(arena, list->items, list->count * sizeof *parts);
    values_put_together(arena, &slot->session->values, parts, list->items);
    list->count = slot->session->values.output_count;
}

// The session without the tensors of its backward pass.
static const Session *forward_pass(Slot *slot) {
    Session *view = &slot->forward;
    *view = *slot->session;
    HostModel *model = &view->model;
    view->values.input_count -= (size_t)(model->input_count - model->forward_inputs);
    view->values.output_count -= (size_t)(model->output_count - model->forward_outputs);
    model->input_count = model->forward_inputs;
    model->output_count = model->forward_outputs;
    return view;
}

static void run_in_slot(void *data) {
    Slot *slot = data;
    Run *run = slot->run;
    if (!slot->arena)
        furnish(slot);
    slot->call.team = crew_start(&slot->crew, slot->session->model.threads);
    if (slot->session->model.state && !run->stream)
        fail(&slot->errors, ERROR_USAGE, "this session has state, so run it through a stream");
    if (run->call) {
        run_call(slot);
        return;
    }
    check_request(slot);
    if (run->tape && !run->backward && slot->session->model.pauses)
        slot->session = forward_pass(slot);
    const Session *session = slot->session;
    if (session->values.plain) {
        signature_order(slot->arena, &session->values, run->inputs, run->input_count,
                        slot->ordered);
        run_ordered(slot);
        return;
    }
    Arena *arena = arena_child(slot->arena);
    const tempra_tensor *parts =
        values_take_apart(arena, &session->values, &session->model, run->inputs, run->input_count);
    for (int i = 0; i < session->model.input_count; i++)
        slot->ordered[i] = &parts[i];
    run_ordered(slot);
    arena_free(arena);
    if (run->outputs && !run->backward)
        assemble_outputs(slot, run->outputs);
}

void tape_release(Tape *tape) {
    if (tape->slot)
        return_slot(tape->session->pool, tape->slot);
    tape->slot = NULL;
}

static Slot *slot_for(const Session *session, const Run *run, int32_t *phase) {
    Tape *tape = run->tape;
    *phase = tape && !run->backward ? HOST_FORWARD : HOST_BOTH;
    if (tape && tape->session != session)
        tape_release(tape);
    if (!tape || !tape->slot)
        return take_slot(session->pool);
    Slot *slot = tape->slot;
    tape->slot = NULL;
    *phase = HOST_BACKWARD;
    return slot;
}

static void finish(const Session *session, Run *run, Slot *slot) {
    if (run->tape && !run->backward) {
        run->tape->session = session;
        run->tape->slot = slot;
        return;
    }
    if (run->tape)
        tensors_drop_first(run->outputs, (size_t)session->model.forward_outputs);
    return_slot(session->pool, slot);
}

bool session_run(const Session *session, Run *run, Errors *errors) {
    run->outputs = NULL;
    run->fault = FAULT_NONE;
    int32_t phase;
    Slot *slot = slot_for(session, run, &phase);
    const bool was_fresh = run->stream && !run->stream->words;
    run->has_run = false;
    if (slot) {
        slot->call.phase = phase;
        slot->session = session;
        slot->run = run;
        if (attempt(&slot->errors, run_in_slot, slot)) {
            finish(session, run, slot);
            return true;
        }
    }
    if (was_fresh)
        stream_clear(run->stream);
    else if (run->stream && run->has_run)
        stream_spoil(run->stream);
    const char *message = slot ? slot->errors.message : "out of memory";
    errors->kind = slot ? slot->errors.kind : ERROR_SYSTEM;
    memcpy(errors->message, message, strlen(message) + 1);
    tempra_tensors_free(run->outputs);
    run->outputs = NULL;
    // The slot goes too, with the text of the failure and whatever was left half done.
    slot_free(slot);
    return false;
}
