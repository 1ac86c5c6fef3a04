// A stand-in for the little of CUDA that generated code uses, so that a C++ compiler can run it
// under sanitizers. It is no evidence of how a GPU behaves. The threads of a group are coroutines,
// which go from barrier to barrier in the opposite order to PoCL's, so a missing barrier shows in
// one or the other.
#ifndef TEMPRA_TESTS_CUDA_RUNTIME_API_H
#define TEMPRA_TESTS_CUDA_RUNTIME_API_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

// NOLINTBEGIN(bugprone-reserved-identifier, misc-definitions-in-headers): these are CUDA's names.
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(...)

enum cudaError_t { cudaSuccess, cudaErrorInvalidValue, cudaErrorMemoryAllocation };
enum { cudaStreamNonBlocking, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaDeviceAttr { cudaDevAttrComputeCapabilityMajor, cudaDevAttrComputeCapabilityMinor };
typedef struct Stream *cudaStream_t;
struct dim3 {
    unsigned x, y, z;
};
struct cudaFuncAttributes {};

// What tests look at and set.
inline int mock_waits, mock_allocations, mock_launches, mock_failing_launch = -1;

inline dim3 threadIdx, blockIdx;

struct MockGroup {
    enum { MOST_THREADS = 256, STACK_BYTES = 32768, MOST_ARGUMENTS = 128 };
    struct Arguments {
        int64_t first[6];
        struct Rest {
            int64_t items[MOST_ARGUMENTS];
        } rest;
    } arguments;
    const void *kernel;
    ucontext_t scheduler, threads[MOST_THREADS];
    bool has_ended[MOST_THREADS];
    char stacks[MOST_THREADS][STACK_BYTES];
};
inline MockGroup mock_group;

inline void __syncthreads() {
    swapcontext(&mock_group.threads[threadIdx.x], &mock_group.scheduler);
}

// Every argument is a word. On x86-64, those past the sixth lie on the stack as a struct would.
inline void mock_thread() {
    using Kernel =
        void (*)(int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, MockGroup::Arguments::Rest);
    const int64_t *a = mock_group.arguments.first;
    ((Kernel)mock_group.kernel)(a[0], a[1], a[2], a[3], a[4], a[5], mock_group.arguments.rest);
    mock_group.has_ended[threadIdx.x] = true;
}

inline void mock_run_group(unsigned threads) {
    for (unsigned t = 0; t < threads; t++) {
        ucontext_t *thread = &mock_group.threads[t];
        getcontext(thread);
        thread->uc_stack.ss_sp = mock_group.stacks[t];
        thread->uc_stack.ss_size = MockGroup::STACK_BYTES;
        thread->uc_link = &mock_group.scheduler;
        makecontext(thread, mock_thread, 0);
        mock_group.has_ended[t] = false;
    }
    for (unsigned ended = 0; !ended;) {
        for (threadIdx.x = threads; threadIdx.x-- > 0; ended += mock_group.has_ended[threadIdx.x])
            swapcontext(&mock_group.scheduler, &mock_group.threads[threadIdx.x]);
        // Otherwise some wait at a barrier that the others never reach.
        if (ended && ended != threads)
            abort();
    }
}

// The list has no length, but generated code ends it with NULL.
inline cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                                    size_t, cudaStream_t) {
    if (mock_launches++ == mock_failing_launch || !grid.x || block.x > MockGroup::MOST_THREADS)
        return cudaErrorInvalidValue;
    mock_group.kernel = kernel;
    for (size_t i = 0; arguments[i]; i++)
        memcpy((char *)&mock_group.arguments + 8 * i, arguments[i], 8);
    for (blockIdx.x = grid.x; blockIdx.x-- > 0;)
        mock_run_group(block.x);
    return cudaSuccess;
}

inline int atomicCAS(int *word, int expected, int value) {
    const int old = *word;
    *word = old == expected ? value : old;
    return old;
}

inline float __fmul_rn(float a, float b) {
    return a * b;
}

inline double __dmul_rn(double a, double b) {
    return a * b;
}

// $MOCK_DEVICES lists compute capabilities, as in "86 90". Returns 0 past the last.
inline int mock_capability(int device) {
    const char *given = getenv("MOCK_DEVICES");
    char *rest = (char *)(given ? given : "80");
    long capability = 0;
    for (int i = 0; i <= device; i++)
        capability = strtol(rest, &rest, 10);
    return (int)capability;
}

inline cudaError_t cudaGetDeviceCount(int *count) {
    for (*count = 0; mock_capability(*count);)
        ++*count;
    return cudaSuccess;
}

inline cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device) {
    const int capability = mock_capability(device);
    *value = attribute == cudaDevAttrComputeCapabilityMajor ? capability / 10 : capability % 10;
    return cudaSuccess;
}

inline const char *cudaGetErrorString(cudaError_t code) {
    return code == cudaErrorMemoryAllocation ? "out of memory" : "invalid argument";
}

inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, int) {
    *stream = nullptr;
    return cudaSuccess;
}

inline void cudaStreamDestroy(cudaStream_t) {}

inline cudaError_t cudaStreamSynchronize(cudaStream_t) {
    mock_waits++;
    return cudaSuccess;
}

inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *, const void *) {
    return cudaSuccess;
}

inline cudaError_t cudaMalloc(void **memory, size_t bytes) {
    mock_allocations++;
    *memory = malloc(bytes);
    return *memory ? cudaSuccess : cudaErrorMemoryAllocation;
}

inline void cudaFree(void *memory) {
    free(memory);
}

inline cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, int, cudaStream_t) {
    memcpy(to, from, bytes);
    return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t) {
    memset(to, value, bytes);
    return cudaSuccess;
}
// NOLINTEND(bugprone-reserved-identifier, misc-definitions-in-headers)

#endif
