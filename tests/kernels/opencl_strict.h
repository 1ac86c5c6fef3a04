// Holds OpenCL's host code to rules that PoCL does not enforce, when it is given with -include.
// Using a context that the program has released ends the process, and so does never releasing it.
// With $STRICT_NO_FP64, the device has no doubles. $STRICT_LOG names a file for the size of each
// copy between host and device.
#ifndef TEMPRA_TESTS_OPENCL_STRICT_H
#define TEMPRA_TESTS_OPENCL_STRICT_H

#define CL_TARGET_OPENCL_VERSION 120
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int strict_contexts;

static inline cl_context strict_use(cl_context context, int change) {
    if (strict_contexts <= 0 && change <= 0) {
        fputs("a context is used after its release\n", stderr);
        abort();
    }
    strict_contexts += change;
    return context;
}

__attribute__((destructor)) static void strict_end(void) {
    if (strict_contexts)
        fputs("a context is never released\n", stderr);
}

static inline size_t strict_copy(size_t bytes) {
    const char *path = getenv("STRICT_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (log) {
        fprintf(log, "%zu\n", bytes);
        fclose(log);
    }
    return bytes;
}

static inline cl_int strict_info(cl_device_id id, cl_device_info name, size_t bytes, void *value,
                                 size_t *length) {
    const cl_int code = clGetDeviceInfo(id, name, bytes, value, length);
    if (name == CL_DEVICE_DOUBLE_FP_CONFIG && getenv("STRICT_NO_FP64"))
        memset(value, 0, bytes);
    return code;
}

static inline cl_program strict_program(cl_context context, cl_uint count, const char **lines,
                                        const size_t *lengths, cl_int *code) {
    const char **all = (const char **)calloc(count + 1, sizeof *all);
    all[0] = getenv("STRICT_NO_FP64") ? "#undef cl_khr_fp64\n#define double no_such_type\n" : "\n";
    memcpy(all + 1, lines, count * sizeof *all);
    cl_program program =
        clCreateProgramWithSource(strict_use(context, 0), count + 1, all, lengths, code);
    free(all);
    return program;
}

#define clCreateContext(...) strict_use(clCreateContext(__VA_ARGS__), 1)
#define clReleaseContext(context) clReleaseContext(strict_use(context, -1))
#define clCreateBuffer(context, ...) clCreateBuffer(strict_use(context, 0), __VA_ARGS__)
#define clCreateProgramWithSource strict_program
#define clGetDeviceInfo strict_info
#define clEnqueueReadBuffer(queue, memory, waits, offset, bytes, ...) \
    clEnqueueReadBuffer(queue, memory, waits, offset, strict_copy(bytes), __VA_ARGS__)
#define clEnqueueWriteBuffer(queue, memory, waits, offset, bytes, ...) \
    clEnqueueWriteBuffer(queue, memory, waits, offset, strict_copy(bytes), __VA_ARGS__)

#endif
