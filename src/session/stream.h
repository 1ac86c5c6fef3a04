// The state of one stream of runs. Its memory is made by the first run, which tells the batch, and
// is enlarged whenever a run finds it full.
#ifndef TEMPRA_SESSION_STREAM_H
#define TEMPRA_SESSION_STREAM_H

#include "session/session.h"

// All zeros is a fresh one.
typedef struct Stream {
    const Session *session; // The one that laid it out.
    int64_t *words;         // As in kernels/common/state.h; or NULL.
    int64_t *most;          // The dimensions that it was laid out for.
    size_t bytes;
    void *copy; // On a GPU, from the first run on: where the tensors really are. Or NULL.
    void (*release)(void *copy); // It outlasts the session.
} Stream;

// Frees its memory, and so makes it fresh.
void stream_clear(Stream *stream);
// `to` must be fresh.
void stream_copy(Errors *errors, Stream *to, const Stream *from);

// The state's tensors, dense and under their inputs' names. A fresh stream has none.
const tempra_tensor *stream_read(Arena *arena, const Stream *stream, size_t *count);
// Replaces the state by such tensors, for `session`. After a failure it is as it was.
void stream_write(Arena *arena, Stream *stream, const Session *session,
                  const tempra_tensor *tensors, size_t count);

// For a run. This sets the dimensions that the state has and no input does.
void stream_start_run(Arena *arena, Stream *stream, const Session *session, int64_t *dims);
// False if it is as large as the model allows.
bool stream_enlarge(Errors *errors, Stream *stream, const int64_t *dims);
// Refuses later runs, until it is cleared or written.
void stream_spoil(const Stream *stream);
// Makes caches empty, and leaves the rest.
void stream_empty_caches(const Stream *stream);

#endif
