// Guards for a model that is loaded into this process, where the harness cannot watch it.
#ifndef TEMPRA_CHECK_GUARD_H
#define TEMPRA_CHECK_GUARD_H

#include "session/session.h"

typedef struct {
    Session session;     // Runs the model on dirty buffers between guards, on one thread at a time.
    const char *overrun; // After a run: what the model wrote to that it must not; or NULL.
    const Session *inner;
    Arena *arena;
} Guarded;

Guarded *guard_session(Arena *arena, const Session *session);

#endif
