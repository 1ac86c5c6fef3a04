// Asking the GPU at hand what to build for.
#ifndef TEMPRA_SESSION_DEVICE_H
#define TEMPRA_SESSION_DEVICE_H

#include "session/session.h"

// Fills in `target->device`, in `arena`, unless that has been done or the target is a CPU. Without
// a device or the tools to reach it nothing is learnt, and building or loading then says why.
void ask_device(Arena *arena, Target *target, const SessionOptions *options);

#endif
