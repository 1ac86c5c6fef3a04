// The function of one plan while it is being written.
#ifndef TEMPRA_EMIT_RUN_H
#define TEMPRA_EMIT_RUN_H

#include "emit/program.h"

typedef struct {
    const Entry *entry;
    KernelSet *kernels;
    Arena *arena;
    Writer *w;        // For the step being written.
    SizeScope sizes;  // Those that it mentions,
    SizeScope all;    // and those that any step does.
    Writer externals; // What calls the user's own functions.

    bool *inputs_used, *outputs_used;
    int kernel_count;
} Run;

// The argument for an input or an output, which is thereby used.
const char *argument_name(Run *run, const Buffer *buffer);

// The address of an access's first element in the CPU's memory.
const char *address(Run *run, Access access);

// `origin` may be NULL.
void fail_if(Run *run, const char *condition, const char *status, const Origin *origin,
             const char *why);
// Ends the run unless the call returns STATUS_OK.
void write_checked_call(Run *run, const char *call, const Origin *origin, const char *why);
// Lays out the workspace, and ends the run if it is too small or the expression `usable` is false.
void write_workspace_check(Run *run, const char *usable);

// state.c. With free dimensions, the prologue defines `dims`, in which the state has set its own.
void write_state_prologue(Run *run);
void write_state_step(Run *run, const Step *step);
const char *state_address(const Run *run, const Buffer *buffer);
// In bytes, from the start of the state.
const char *state_offset(const Run *run, const Buffer *buffer);

// A sliding tensor has `runs` rooms of `rows`. In each, `kept` rows move from `head` to the start.
typedef struct {
    Size runs, rows, kept, row_items;
    const char *head; // The word that holds it, which then becomes 0.
} Rewind;

static inline bool is_profiled(const Run *run) {
    return run->entry->hosted && run->entry->program->options->profile;
}

#endif
