// What differs between CUDA and OpenCL outside kernels/, and the hooks of their emitters.
#ifndef TEMPRA_BACKEND_GPU_DIALECT_H
#define TEMPRA_BACKEND_GPU_DIALECT_H

#include "backend/gpu/gpu.h"

typedef struct {
    const char *macros, *advice;
    const char *queue_type, *queue; // The context's field.
    const char *memory;             // The type of a buffer, ready for a name.
} Dialect;

const Dialect *dialect_of(const Program *program);

static inline bool is_opencl(const Program *program) {
    return program->options->target.backend == BACKEND_OPENCL;
}

// header.c
void write_gpu_statuses(const Program *program, Writer *w);
void open_gpu_context(const Program *program, Writer *w);
void close_gpu_context(const Program *program, Writer *w);

// host.c
const char *write_mirrored_hosting(const Entry *entry, const KernelSet *kernels, Writer *w);

// weights.c: the bytes of the weights from `start` up to `end`, which share a buffer.
typedef struct {
    int number;
    int64_t start, end;
} WeightPiece;

WeightPiece weight_piece(const Program *program, int64_t offset);
int weight_piece_count(const Program *program);

// state.c
void declare_gpu_state(const Program *program, Writer *w);
void write_gpu_reset(const Program *program, Writer *w);
// True if a run that fails leaves the old contents whole.
bool only_appends_to_state(const Plan *plan);

// steps.c
const char *fetch_from_gpu(Run *run, const Step *step);
void write_gpu_rewind(Run *run, const Buffer *buffer, Rewind rewind);
void start_gpu_run(Run *run);
void write_gpu_work(Run *run, const Step *step);
void write_gpu_fill(Run *run, const Step *step);
void write_gpu_check(Run *run, const Step *step);
const char *gpu_condition(Run *run, const Step *step);

#endif
