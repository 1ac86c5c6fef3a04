// The names of a GPU's limits.
#include "target/device_limits.h"

#include "base/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

bool read_device_limit(DeviceLimits *limits, const char *text) {
    const char *equals = strchr(text, '=');
    if (!equals || equals[1] < '0' || equals[1] > '9')
        return false;
    char *end;
    errno = 0;
    const int64_t number = strtoll(equals + 1, &end, 10);
    if (*end || errno)
        return false;
    if (starts_with(text, "fp64=") && number <= 1) {
        limits->doubles = number ? DOUBLES_PRESENT : DOUBLES_ABSENT;
        return true;
    }
    int64_t *limit = starts_with(text, "threads=")     ? &limits->threads
                     : starts_with(text, "shared=")    ? &limits->shared_bytes
                     : starts_with(text, "arguments=") ? &limits->argument_bytes
                     : starts_with(text, "buffer=")    ? &limits->buffer_bytes
                                                       : NULL;
    if (limit && number)
        *limit = number;
    return limit && number;
}

static int64_t lesser(int64_t a, int64_t b) {
    return a && b ? min_int(a, b) : a + b;
}

DeviceLimits lesser_limits(DeviceLimits a, DeviceLimits b) {
    return (DeviceLimits){lesser(a.threads, b.threads), lesser(a.shared_bytes, b.shared_bytes),
                          lesser(a.argument_bytes, b.argument_bytes),
                          lesser(a.buffer_bytes, b.buffer_bytes), lesser(a.doubles, b.doubles)};
}
