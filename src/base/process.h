// Starting other programs: without a shell, and safely from any thread.
#ifndef TEMPRA_BASE_PROCESS_H
#define TEMPRA_BASE_PROCESS_H

#include "base/arena.h"

// A program and its arguments.
typedef Strings Words;

// Appends the words of `line`. Quotes and backslashes group as in a shell; nothing is expanded.
void words_split(Arena *arena, Words *words, const char *line);
void words_append(Arena *arena, Words *words, const Words *more);
// A line that words_split(), or a shell, would turn back into the same words.
const char *words_join(Arena *arena, const Words *words);

// The absolute path of an executable file, looked up in PATH unless `name` has a slash; or NULL.
const char *program_find(Arena *arena, const char *name);
const char *path_absolute(Arena *arena, const char *path);

typedef struct {
    int exit_status, signal; // At most one is not 0.
    bool timed_out;
    const char *output; // The start of its standard output and error, safe for a terminal.
} ProcessResult;

// Runs a command to its end, in `directory` unless that is NULL. It is killed after `time_limit`
// seconds unless that is 0. It stays in our process group, so that Ctrl-C reaches it. Fails only
// if it cannot be started.
ProcessResult process_run(Arena *arena, const Words *command, const char *directory,
                          double time_limit);
// Runs commands in their order, `width` at a time, and starts none after one has failed. Meanwhile
// waiting(data, ended) is called again and again, and must not fail. Returns the result of the
// first that failed, if any did.
ProcessResult process_run_all(Arena *arena, const Words *commands, size_t count, int width,
                              void (*waiting)(void *data, size_t ended), void *data);
bool process_succeeded(const ProcessResult *result);
// "exited with status 1", "was killed by signal 11 (SIGSEGV)"
const char *process_ending(Arena *arena, const ProcessResult *result);

// Seconds on a clock that never steps.
double monotonic_seconds(void);

#endif
