// What the writers of kernels with an anchor share. Those kernels call kernels/cpu/product.h and
// its like with literal arguments, and their terms become the function that finishes each vector.
#ifndef TEMPRA_BACKEND_CPU_ANCHOR_H
#define TEMPRA_BACKEND_CPU_ANCHOR_H

#include "backend/cpu/function.h"
#include "backend/cpu/tile.h"
#include "schedule/access.h"

typedef struct {
    KernelFunction *function;
    const Kernel *kernel;
    Value anchor;
    Arena *arena;
    SizeScope *sizes;
    Writer *code;
    int batch_axes; // Those that loops here walk. The rest, but for the last, make the rows.
    int groups;
} Anchored;

// The strides of a narrow first operand are given in words of 32 bits, as the kernel counts them.
Access operand_access(const Anchored *a, int operand);

// The operand's pointer within the loops over the batch.
const char *batch_pointer(const Anchored *a, int operand);
// Opens those loops, and shares them among threads. With `kernel_splits`, they leave that to the
// kernel within if they would keep the threads unevenly busy. That reads `part` and `parts`.
void open_batch_loops(const Anchored *a, bool kernel_splits);
void close_loops(const Anchored *a);

// Writes the epilogue and the type of what it needs, and defines `context` in the function.
void write_epilogue(const Anchored *a);
// True if a tap can lie outside the input along a spatial axis.
bool reaches_outside(const Anchored *a, int axis);

// If the condition holds, the source gets that part of kernels/cpu/parts.h.
void use_part(const Anchored *a, const char *part, bool condition);
// The kernel reads this many floats of the array `zeros`.
void use_zeros(const Anchored *a, int64_t count);

// Fields of a kernel's arguments. With `merged`, the taps along x are one long run of channels.
void write_geometry(const Anchored *a, bool merged);
// One Axis, for a spatial axis of the anchor; or for one that it lacks, if that is negative.
void write_axis(const Anchored *a, const char *field, int axis, bool merged);
void write_parts(const Anchored *a);

#endif
