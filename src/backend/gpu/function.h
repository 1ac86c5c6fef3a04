// Kernels for a GPU. Their text is the same for CUDA and OpenCL, over the few macros of
// kernels/gpu/dialect_*.h. A kernel takes each operand as a buffer and an offset, and counts in
// int.
#ifndef TEMPRA_BACKEND_GPU_FUNCTION_H
#define TEMPRA_BACKEND_GPU_FUNCTION_H

#include "backend/gpu/device.h"
#include "emit/kernel.h"

// The groups to launch: the product of each count, divided by `each` and rounded up.
typedef struct {
    Size counts[4];
    int each[4];
} Grid;

// The launches that one kernel of a plan may take, in order. Only products have the last two.
typedef enum { PASS_MAIN, PASS_TOTALS, PASS_FEW_ROWS, PASS_COUNT } GpuPass;

typedef struct {
    Arena *arena;
    const CompileOptions *options;
    const Kernel *kernel;
    SizeScope sizes;
    Writer shared, code; // Its shared memory, and its statements.
    int64_t shared_bytes;
    int threads; // At first, the most that a group may have.
    Grid grid;
    DeviceLimits limits;
    GpuPass pass;
    bool emulates_doubles;
} GpuFunction;

typedef struct {
    Form form;
    void (*write)(GpuFunction *f);
} GpuForm;

typedef struct {
    int number, threads;
    Grid grid;
    VECTOR(const Atom *) atoms;
} GpuSignature;

// function.c

// Its arguments are the operands in memory, and the status word if it can fail; and then the first
// numbers of counters, the atoms, and the number of the place that would have failed.
// Its number is -1 if no run needs this pass.
GpuSignature define_gpu_kernel(KernelSet *set, Arena *arena, const Kernel *kernel, GpuPass pass);
// Kernels of one thread. One stores its numbers, and one fails as its two say unless a flag is set.
int define_fill_kernel(KernelSet *set, Arena *arena, Type type, int count);
int define_check_kernel(KernelSet *set, Arena *arena);
// In each of some runs of `pitch` elements, it moves `count` of them down by `shift`. Its numbers
// are the threads in all, those for each run, and these three.
int define_rewind_kernel(KernelSet *set, Arena *arena, Type type);
const char *failure_function(void);

void declare_shared(GpuFunction *f, const char *type, size_t bytes, const char *name, int count);
const char *size_of(GpuFunction *f, Size size);
// `count` over `each`, rounded up.
const char *part_count(GpuFunction *f, Size count, int each);
// Defines `batch`, and the first row and column of tile number `group`: `row0` and `column0`.
void open_tiles(GpuFunction *f, const char *group, Size batch, Size rows, int tile_rows,
                Size columns, int tile_columns);

// Some axes of a shape, counted by one variable.
typedef struct {
    const char *index;
    int first, end;
} Span;

const char *offset_at(GpuFunction *f, Access access, Shape shape, const Span *spans, int count);
// A body whose operands, from `first` on, are addressed by these spans of the kernel's shape.
Body body_at(GpuFunction *f, const Kernel *kernel, size_t first, const Span *spans, int count);
// Any term but a reduction, a scan or a scatter. An anchor's value is the variable `value`.
void write_gpu_term(GpuFunction *f, Body *body, int term);
void write_gpu_terms(GpuFunction *f, Body *body);
// Defines at_vN, the term's checked index, which is negative after a failure. Returns that name.
const char *write_gpu_index(GpuFunction *f, const Body *body, int term);
// The element of a gather's or a scatter's operand at that index.
const char *indexed_element(GpuFunction *f, const Body *body, int term, const char *index);

// doubles.c
bool emulates_doubles(const Module *module, const CompileOptions *options, const Kernel *kernel);
// One that only a device with doubles can compute, or NULL.
const Term *term_without_emulation(const Kernel *kernel);
// The term's value, if its usual spelling would have a double that it should not; or NULL.
const char *term_without_doubles(const GpuFunction *f, const Body *body, int term);
// As c_literal() and scalar_operation().
const char *gpu_literal(const GpuFunction *f, Type type, Scalar value);
const char *gpu_operation(const GpuFunction *f, MapOp op, Type type, const char *a, const char *b);
const char *multiply_add(const GpuFunction *f, Type sum, const char *a, const char *b,
                         const char *c);

// Each is in the file of its name, or in loops.c.
void write_gpu_loops(GpuFunction *f);
void write_gpu_product(GpuFunction *f);
void write_gpu_window(GpuFunction *f);
void write_gpu_attention(GpuFunction *f);
// What that needs, for a head with this many values.
int64_t attention_shared_bytes(DeviceLimits limits, int64_t values);

// rows.c: the kernel's axes from `kept` on make a row. With `across`, neighbouring threads take
// neighbouring rows.
void write_gpu_rows(GpuFunction *f, const Kernel *kernel, int kept, bool across);

#endif
