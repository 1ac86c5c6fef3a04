// Whether a target can be built and run here, found by trying.
#ifndef TEMPRA_SESSION_PROBE_H
#define TEMPRA_SESSION_PROBE_H

#include "session/session.h"

// The result lives in `arena`. Only wrong options fail. A second probe comes from the cache.
tempra_target_info probe_target(Arena *arena, const Target *target, const SessionOptions *options);

#endif
