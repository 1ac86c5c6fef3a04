// Kernels as C functions. Each takes a pointer for every operand, and the sizes that it mentions.
#ifndef TEMPRA_BACKEND_CPU_FUNCTION_H
#define TEMPRA_BACKEND_CPU_FUNCTION_H

#include "emit/kernel.h"

// One function while it is being written. In its text, @ stands for its name.
typedef struct {
    KernelSet *set;
    const Kernel *kernel;
    const Target *target;
    SizeScope sizes;
    Writer helpers; // Definitions that go before it.
    Writer code;    // Its statements.
    bool shared;    // It does only the share of the work that its `part` and `parts` name.
} KernelFunction;

// Each is in the file of its name, and may turn `shared` off.
void write_block_kernel(KernelFunction *function);
void write_loop_kernel(KernelFunction *function);
void write_anchor_kernel(KernelFunction *function);

// Those two as the fields of a kernel's arguments.
static inline const char *part_fields(const KernelFunction *function) {
    return function->shared ? ".part = part, .parts = parts" : ".part = 0, .parts = 1";
}

static inline bool has_team(const CompileOptions *options) {
    return options->threads > 1 || options->hosts_team;
}

// Defines the variable `team` of a run. `host` is NULL or its HostCall.
void write_team(Writer *w, const CompileOptions *options, const char *host);

typedef struct {
    const char *name;
    bool can_fail; // It returns a status.
    bool shared;   // It takes a team, and shares out its work.
    VECTOR(const Atom *) atoms;
} KernelSignature;

const KernelSignature *define_kernel(KernelSet *set, const Kernel *kernel);
// A call of it, as an expression. `pointers` is a list of its operands. A shared one needs the
// variable `team`.
const char *kernel_call(SizeScope *sizes, const KernelSignature *signature, const char *pointers);

#endif
