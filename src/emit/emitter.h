// What a back end tells the shared writers of a header and a source. They write the interface, the
// weights and the control flow, and it writes the kernels and the steps that run them.
#ifndef TEMPRA_EMIT_EMITTER_H
#define TEMPRA_EMIT_EMITTER_H

#include "emit/run.h"

typedef struct Emitter {
    const char *extension; // Of the source.
    const char *library;   // The embedded files to paste from, as library_open() takes them.
    const char *linkage;   // What follows `extern` for a name of C's.
    // A model must be loaded before it runs. It then always has a context, and its weights are
    // one block of bytes.
    bool loads;
    bool has_units; // It can write a source for kernels/cpu/units.h.

    // The header.
    const char *include;
    const char *memory; // The type of every tensor, or NULL for pointers to their elements.
    const char *workspace_note, *run_note, *supported_note;
    void (*write_statuses)(const Program *program, Writer *w); // Beyond those of every model.
    void (*open_context)(const Program *program, Writer *w);   // Its fields up to `workspace`.
    void (*close_context)(const Program *program, Writer *w);  // The last, and the functions on it.

    // The source.
    const char *(*advice)(const Program *program); // How to build it.
    void (*write_preamble)(const Program *program, Writer *w);
    const char *(*supported)(const Program *program); // What NAME_supported() returns.
    // The sections of the kernels and of `runs`, the functions that call them.
    void (*write_kernels)(const Program *program, const KernelSet *kernels, const char *runs,
                          Source *source);
    // Defines execute_for_call(), and returns the value of HostModel's `hold`.
    const char *(*write_hosting)(const Entry *entry, const KernelSet *kernels, Writer *w);

    // A run. Starting one calls write_workspace_check(), and defines `memory`.
    void (*start_run)(Run *run);
    void (*write_work)(Run *run, const Step *step); // A kernel or a call.
    void (*write_fill)(Run *run, const Step *step);
    void (*write_check)(Run *run, const Step *step);
    const char *(*condition)(Run *run, const Step *step); // Of an if.

    // Only for a back end whose memory is not the host's.
    // Writes what brings over the operand of a bind, and returns its value.
    const char *(*fetch)(Run *run, const Step *step);
    void (*declare_state)(const Program *program, Writer *w); // NAME_state and NAME_reset().
    void (*write_rewind)(Run *run, const Buffer *buffer, Rewind rewind);
    int64_t most_elements; // Of a tensor of the state.
} Emitter;

// Its type is then NAME_state, and the back end defines NAME_reset() by way of start_state().
static inline bool has_state_on_device(const Program *program) {
    return program->has_state && program->emitter->declare_state;
}

#endif
