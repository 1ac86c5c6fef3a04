// Making, moving and reading the memory of a stream.
#include "session/stream.h"

#include "kernels/common/state.h"
#include "session/signature.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { FIRST_CACHE_ROWS = 64, ALIGNMENT = 64 };

void stream_clear(Stream *stream) {
    if (stream->copy)
        stream->release(stream->copy);
    free(stream->words);
    free(stream->most);
    *stream = (Stream){0};
}

static bool grows(const HostModel *model, int dim) {
    return model->state->roles[dim] == HOST_DIM_GROWS;
}

// A state that has been reset. It takes `most`, which was allocated.
static Stream laid_out(Errors *errors, const Session *session, int64_t *most) {
    const HostState *state = session->model.state;
    const size_t bytes = most ? state->bytes(most) : 0;
    Stream stream = {session, bytes ? aligned_alloc(ALIGNMENT, bytes) : NULL, most, bytes,
                     NULL,    session->model.hold ? state->release : NULL};
    if (!stream.words) {
        free(most);
        fail(errors, ERROR_SYSTEM, "out of memory: the stream's state is too large");
    }
    state->reset(stream.words, most);
    return stream;
}

// Makes the tensors in the host's memory the present ones.
static void fetch(Errors *errors, const Stream *stream) {
    if (stream->copy && stream->session->model.state->fetch(stream->words, stream->copy))
        fail(errors, ERROR_RUN, "the stream's state cannot be read back from the GPU");
}

static int64_t *copy_of_dims(const HostModel *model, const int64_t *dims) {
    int64_t *copy = calloc((size_t)model->dim_count + 1, sizeof *copy);
    for (int i = 0; copy && i < model->dim_count; i++)
        copy[i] = dims[i];
    return copy;
}

// A tensor in memory, with its strides in bytes.
typedef struct {
    char *data;
    int64_t dims[MAX_RANK], strides[MAX_RANK];
} View;

static View view_of(const Stream *stream, int index) {
    const HostModel *model = &stream->session->model;
    const HostTensor *tensor = &model->state->tensors[index];
    const HostStateLayout *layout = &model->state->layouts[index];
    const int64_t *own =
        stream->words + STATE_DIMS + model->dim_count + (ptrdiff_t)STATE_TENSOR_WORDS * index;
    View view = {.data = (char *)stream->words + own[STATE_OFFSET]};
    int64_t stride = (int64_t)type_bytes((Type)tensor->type);
    for (int i = tensor->rank - 1; i >= 0; i--) {
        const int axis = layout->order[i], dim = tensor->axes[axis].dim;
        view.dims[axis] = dim < 0 ? tensor->axes[axis].size : stream->words[STATE_DIMS + dim];
        view.strides[axis] = stride;
        view.data += axis == layout->axis ? own[STATE_HEAD] * stride : 0;
        stride *= axis == layout->axis ? own[STATE_ROWS] : view.dims[axis];
    }
    return view;
}

static View dense_view(const tempra_tensor *tensor) {
    View view = {.data = (char *)tensor->data};
    int64_t stride = (int64_t)type_bytes((Type)tensor->type);
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        view.dims[axis] = tensor->dims[axis];
        view.strides[axis] = stride;
        stride *= tensor->dims[axis];
    }
    return view;
}

static void copy_runs(char *target, const char *source, const View *to, const View *from, int axis,
                      int outer, size_t bytes) {
    if (axis == outer && bytes)
        memcpy(target, source, bytes);
    for (int64_t i = 0; axis < outer && i < from->dims[axis]; i++)
        copy_runs(target + i * to->strides[axis], source + i * from->strides[axis], to, from,
                  axis + 1, outer, bytes);
}

static void copy_view(View to, View from, const HostTensor *tensor) {
    int64_t run = (int64_t)type_bytes((Type)tensor->type);
    int outer = tensor->rank;
    while (outer && to.strides[outer - 1] == run && from.strides[outer - 1] == run)
        run *= from.dims[--outer];
    copy_runs(to.data, from.data, &to, &from, 0, outer, (size_t)run);
}

// Gives the system back the whole pages between two places, whose contents are then lost.
static void discard(char *start, const char *end) {
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    start += -(uintptr_t)start % page;
    if (start < end)
        madvise(start, (uintptr_t)(end - start) / page * page, MADV_DONTNEED);
}

// With `consumes`, the old memory is given up as it is read, so a cache is never held twice.
static void move_contents(const Stream *to, const Stream *from, bool consumes) {
    const HostModel *model = &from->session->model;
    memcpy(to->words, from->words, (size_t)(STATE_DIMS + model->dim_count) * sizeof(int64_t));
    char *read = NULL;
    for (int i = 0; i < model->state->count; i++) {
        const View source = view_of(from, i);
        if (consumes && read)
            discard(read, source.data);
        copy_view(view_of(to, i), source, &model->state->tensors[i]);
        read = source.data;
    }
}

void stream_copy(Errors *errors, Stream *to, const Stream *from) {
    if (!from->words)
        return;
    fetch(errors, from);
    *to = laid_out(errors, from->session, copy_of_dims(&from->session->model, from->most));
    move_contents(to, from, false);
}

// It makes room for a longer block if that needs any, and otherwise for longer caches.
bool stream_enlarge(Errors *errors, Stream *stream, const int64_t *dims) {
    const HostModel *model = &stream->session->model;
    const size_t bytes = stream->bytes;
    fetch(errors, stream);
    int64_t *most = copy_of_dims(model, stream->most);
    for (int i = 0; most && i < model->dim_count; i++)
        if (!grows(model, i) && dims[i] > most[i])
            most[i] = min_int(max_int(2 * most[i], dims[i]), model->dims[i].highest);
    const bool for_block = most && model->state->bytes(most) != bytes;
    for (int i = 0; most && !for_block && i < model->dim_count; i++)
        if (grows(model, i))
            most[i] = min_int(max_int(2 * most[i], FIRST_CACHE_ROWS), model->dims[i].highest);
    if (most && memcmp(most, stream->most, (size_t)model->dim_count * sizeof *most) == 0) {
        free(most);
        return false;
    }
    const Stream larger = laid_out(errors, stream->session, most);
    move_contents(&larger, stream, true);
    stream_clear(stream);
    *stream = larger;
    return true;
}

const tempra_tensor *stream_read(Arena *arena, const Stream *stream, size_t *count) {
    const HostState *state = stream->words ? stream->session->model.state : NULL;
    if (state && !stream->words[STATE_MARK])
        fail(arena_errors(arena), ERROR_RUN,
             "the state is lost, since a run has failed in the middle of changing it");
    if (state)
        fetch(arena_errors(arena), stream);
    *count = state ? (size_t)state->count : 0;
    tempra_tensor *tensors = NEW_ARRAY(arena, tempra_tensor, *count);
    for (int i = 0; i < (int)*count; i++) {
        const HostTensor *about = &state->tensors[i];
        const View view = view_of(stream, i);
        Tensor *tensor = NEW(arena, Tensor);
        *tensor = tensor_new(arena, (Type)about->type, about->rank, view.dims);
        tensors[i] = tensor_view(tensor, arena_printf(arena, "%s", about->name));
        copy_view(dense_view(&tensors[i]), view, about);
    }
    return tensors;
}

void stream_write(Arena *arena, Stream *stream, const Session *session,
                  const tempra_tensor *tensors, size_t count) {
    HostModel model = session->model;
    model.inputs = model.state->tensors;
    model.input_count = model.state->count;
    const ModelValues values = values_describe(arena, &model);
    const tempra_tensor **ordered = NEW_ARRAY(arena, const tempra_tensor *, model.input_count);
    int64_t *dims = NEW_ARRAY(arena, int64_t, model.dim_count);
    signature_order(arena, &values, tensors, count, ordered);
    signature_match(arena, &model, ordered, dims);
    const Stream fresh = laid_out(arena_errors(arena), session, copy_of_dims(&model, dims));
    for (int i = 0; i < model.dim_count; i++)
        fresh.words[STATE_DIMS + i] = dims[i];
    for (int i = 0; i < model.input_count; i++)
        copy_view(view_of(&fresh, i), dense_view(ordered[i]), &model.inputs[i]);
    Stream old = *stream;
    *stream = fresh;
    stream_clear(&old);
}

// A session that builds as it runs may pick another build, whose layout is its own.
void stream_start_run(Arena *arena, Stream *stream, const Session *session, int64_t *dims) {
    const HostModel *model = &session->model;
    if (stream->words && stream->session != session) {
        Arena *scratch = arena_child(arena);
        size_t count;
        const tempra_tensor *tensors = stream_read(scratch, stream, &count);
        stream_write(scratch, stream, session, tensors, count);
        arena_free(scratch);
    }
    if (!stream->words) {
        int64_t *most = copy_of_dims(model, dims);
        for (int i = 0; most && i < model->dim_count; i++)
            most[i] = grows(model, i) ? min_int(FIRST_CACHE_ROWS, model->dims[i].highest) : most[i];
        *stream = laid_out(arena_errors(arena), session, most);
    }
    ASSERT(arena_errors(arena), stream->words);
    for (int i = 0; i < model->dim_count; i++) {
        const HostDim *dim = &model->dims[i];
        const int64_t own = stream->words[STATE_DIMS + i];
        if (model->state->roles[i] == HOST_DIM_OF_RUN || dims[i] == own)
            continue;
        if (is_dim_of_input(model, i))
            fail(arena_errors(arena), ERROR_INPUT,
                 "%s is %lld in the inputs, but %lld in the stream's state; reset that, or start "
                 "another",
                 printable(arena, dim->name), (long long)dims[i], (long long)own);
        dims[i] = own;
    }
}

void stream_spoil(const Stream *stream) {
    stream->words[STATE_MARK] = 0;
}

void stream_empty_caches(const Stream *stream) {
    for (int i = 0; i < stream->session->model.dim_count; i++)
        if (grows(&stream->session->model, i))
            stream->words[STATE_DIMS + i] = 0;
}
