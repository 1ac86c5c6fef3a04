// The kernels of a source, whatever language they are written in.
#ifndef TEMPRA_EMIT_KERNEL_H
#define TEMPRA_EMIT_KERNEL_H

#include "emit/body.h"
#include "emit/library.h"
#include "target/options.h"

// What a run must ask the system for before a kernel may use it.
typedef struct {
    const char *refused, *why; // A condition in C, and the advice if it holds.
} Permission;

// The functions written so far. Kernels whose text is the same share one.
typedef struct {
    Arena *arena;
    const Module *module;
    const char *const *fields;
    const CompileOptions *options;
    Library *library;
    bool in_units; // As for the Program.
    Text text;
    Table by_text;
    Table adapted;                 // The user's functions that have been declared.
    int64_t zeros;                 // How many floats of the array `zeros` they read.
    const Permission *permission;  // Or NULL.
    VECTOR(const char *) failures; // On a GPU: what each place that can fail would mean.
} KernelSet;

// Adds a function, in whose text @ stands for its name, unless it is there. That name is kernel_N,
// and N is returned. @# stands for N alone.
int add_kernel_text(KernelSet *set, Arena *scratch, const char *text, const char *title);
const char *kernel_title(Arena *arena, const Kernel *kernel);

// The type of the pointer to an operand, with its star; or of the first number of a counter.
const char *operand_type(Arena *arena, const Operand *operand);

#endif
