// Timing runs, and the machine's peak to hold them against.
#ifndef TEMPRA_CHECK_PEAK_H
#define TEMPRA_CHECK_PEAK_H

#include "session/session.h"

// For a Run. The model must not be profiled.
Timing *timing_new(Arena *arena);
// Other work on the machine only ever adds time, so the fastest sample is the most repeatable.
double timing_fastest(const Timing *timing);

// Float32 operations per second on one core, from a multiply-add loop built for the target.
double measure_peak(Arena *arena, const Target *target, const SessionOptions *options);

#endif
