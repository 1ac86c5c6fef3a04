// The GPUs' back end. CUDA and OpenCL share all but the last details of the text.
#ifndef TEMPRA_BACKEND_GPU_GPU_H
#define TEMPRA_BACKEND_GPU_GPU_H

#include "emit/emitter.h"
#include "ir/rewrite.h"

Rule prepare_for_gpu;

// Joins the kernels of attention, and then calls the next.
void join_for_gpu(Plan *plan, const CompileOptions *options);
// Gives memory for partial sums to the products that should be split.
void split_sums(Plan *plan, const CompileOptions *options);

// Fails with ERROR_REFUSED for a plan that the host could not queue, or the device not hold.
void check_for_gpu(Plan *plan, const CompileOptions *options);
// True if the host knows the condition of an if, as a size.
bool host_condition(Value branch, Size *condition);

extern const Emitter cuda_emitter, opencl_emitter;

#endif
