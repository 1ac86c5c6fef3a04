// What a GPU offers, as a user has told it or as the device has answered.
#ifndef TEMPRA_TARGET_DEVICE_LIMITS_H
#define TEMPRA_TARGET_DEVICE_LIMITS_H

#include <stdbool.h>
#include <stdint.h>

enum { DOUBLES_ABSENT = 1, DOUBLES_PRESENT };

// Each is 0 if it is not known.
typedef struct {
    int64_t threads, shared_bytes; // Of a group.
    int64_t argument_bytes;        // Of a kernel.
    int64_t buffer_bytes;
    int64_t doubles;
} DeviceLimits;

// Reads "threads=128" or the like. False if that names no limit, or has no number for it.
bool read_device_limit(DeviceLimits *limits, const char *text);
// The lower of each pair.
DeviceLimits lesser_limits(DeviceLimits a, DeviceLimits b);

#endif
