/* The driver calls of generated OpenCL. cuda.h has the same functions. Each that can fail
   returns a status, and leaves the driver's own code in *device->error and its meaning in
   device->log. */
#ifndef TEMPRA_KERNELS_GPU_OPENCL_H
#define TEMPRA_KERNELS_GPU_OPENCL_H

#include "kernels/common/status.h"

#include <CL/cl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef cl_mem DeviceMemory;

typedef cl_command_queue DeviceQueue;

typedef struct {
    DeviceQueue queue;
    cl_kernel *kernels;
    int *error;
    char *log;
} Device;

enum { DEVICE_LOG_BYTES = 1024 };

/* The offset counts elements. */
typedef struct {
    DeviceMemory memory;
    int64_t offset;
} Place;

static inline const char *device_meaning(cl_int code) {
    switch (code) {
    case CL_DEVICE_NOT_FOUND: return "there is no such device; check TEMPRA_OPENCL_DEVICE";
    case CL_DEVICE_NOT_AVAILABLE: return "the device is not available";
    case CL_COMPILER_NOT_AVAILABLE: return "the driver has no compiler";
    case CL_MEM_OBJECT_ALLOCATION_FAILURE: return "the device is out of memory";
    case CL_OUT_OF_RESOURCES: return "the device is out of memory, registers or time";
    case CL_OUT_OF_HOST_MEMORY: return "the host is out of memory";
    case CL_BUILD_PROGRAM_FAILURE: return "the device's compiler rejected the kernels";
    case CL_INVALID_COMMAND_QUEUE: return "the queue is not valid";
    case CL_INVALID_QUEUE_PROPERTIES: return "the queue must keep its commands in order";
    case CL_INVALID_CONTEXT: return "the queue and the buffers must belong to one context";
    case CL_INVALID_MEM_OBJECT: return "a buffer is not valid";
    case CL_INVALID_WORK_GROUP_SIZE:
    case CL_INVALID_WORK_ITEM_SIZE:
        return "a group has too many threads for the device; see --device-limit";
    default: return "an OpenCL call failed";
    }
}

static inline int device_result(const Device *device, cl_int code) {
    if (code == CL_SUCCESS)
        return STATUS_OK;
    *device->error = code;
    snprintf(device->log, DEVICE_LOG_BYTES, "%s", device_meaning(code));
    return STATUS_DRIVER;
}

/* The first GPU whose name has this text in it, or else the first such device of any kind. */
static inline cl_device_id device_find(const char *wanted) {
    cl_platform_id platforms[16];
    cl_device_id devices[16];
    cl_uint platform_count = 0, count = 0;
    if (clGetPlatformIDs(16, platforms, &platform_count) != CL_SUCCESS)
        return NULL;
    for (int any = 0; any < 2; any++) {
        for (cl_uint p = 0; p < platform_count && p < 16; p++) {
            if (clGetDeviceIDs(platforms[p], any ? CL_DEVICE_TYPE_ALL : CL_DEVICE_TYPE_GPU, 16,
                               devices, &count) != CL_SUCCESS)
                continue;
            for (cl_uint d = 0; d < count && d < 16; d++) {
                char name[256] = "";
                clGetDeviceInfo(devices[d], CL_DEVICE_NAME, sizeof name - 1, name, NULL);
                if (!wanted || strstr(name, wanted))
                    return devices[d];
            }
        }
    }
    return NULL;
}

static inline int device_exists(void) {
    return device_find(NULL) != NULL;
}

static inline cl_device_id device_choose(void) {
    return device_find(getenv("TEMPRA_OPENCL_DEVICE"));
}

/* The most threads in a group of one dimension. */
static inline size_t device_threads(cl_device_id id) {
    size_t most = 0, along[16] = {0};
    clGetDeviceInfo(id, CL_DEVICE_MAX_WORK_GROUP_SIZE, sizeof most, &most, NULL);
    clGetDeviceInfo(id, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof along, along, NULL);
    return along[0] && along[0] < most ? along[0] : most;
}

static inline cl_ulong device_bytes(cl_device_id id, cl_device_info limit) {
    cl_ulong bytes = 0;
    clGetDeviceInfo(id, limit, sizeof bytes, &bytes, NULL);
    return bytes;
}

/* Whoever made the queue must still hold its context: OpenCL keeps a released one alive for the
   queue, but a program may no longer use it. */
static inline cl_int device_identify(const Device *device, cl_context *context, cl_device_id *id) {
    const cl_int code = clGetCommandQueueInfo(device->queue, CL_QUEUE_CONTEXT, sizeof(cl_context),
                                              (void *)context, NULL);
    return code ? code
                : clGetCommandQueueInfo(device->queue, CL_QUEUE_DEVICE, sizeof(cl_device_id),
                                        (void *)id, NULL);
}

/* The context is held until device_close(). */
static inline int device_open(Device *device) {
    cl_device_id chosen = device_choose();
    cl_int code = CL_DEVICE_NOT_FOUND;
    cl_context context = chosen ? clCreateContext(NULL, 1, &chosen, NULL, NULL, &code) : NULL;
    device->queue = context ? clCreateCommandQueue(context, chosen, 0, &code) : NULL;
    if (context && !device->queue)
        clReleaseContext(context);
    return device_result(device, code);
}

static inline void device_close(const Device *device) {
    cl_context context = NULL;
    cl_device_id id = NULL;
    device_identify(device, &context, &id);
    clReleaseCommandQueue(device->queue);
    if (context)
        clReleaseContext(context);
}

static inline void device_build_log(const Device *device, cl_program program, cl_device_id id) {
    size_t bytes = 0;
    clGetProgramBuildInfo(program, id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *whole = (char *)calloc(bytes + 1, 1);
    if (whole &&
        clGetProgramBuildInfo(program, id, CL_PROGRAM_BUILD_LOG, bytes, whole, NULL) == CL_SUCCESS)
        snprintf(device->log, DEVICE_LOG_BYTES, "%s: %.900s", device_meaning(*device->error),
                 whole);
    free(whole);
}

static inline int device_require(const Device *device, cl_int code, const char *what,
                                 const char *limit, cl_ulong needed, cl_ulong most) {
    if (needed <= most)
        return STATUS_OK;
    *device->error = code;
    snprintf(device->log, DEVICE_LOG_BYTES,
             "a kernel needs %llu %s, but the device allows it %llu; compile the model with "
             "--device-limit %s=%llu",
             (unsigned long long)needed, what, (unsigned long long)most, limit,
             (unsigned long long)most);
    return STATUS_DRIVER;
}

/* A kernel with many registers may be allowed fewer threads than the device's limit. */
static inline int device_check_kernel(const Device *device, cl_kernel kernel, cl_device_id id) {
    const size_t along = device_threads(id);
    size_t threads[3] = {0, 0, 0}, most = along;
    cl_ulong shared = 0;
    clGetKernelWorkGroupInfo(kernel, id, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof threads, threads,
                             NULL);
    clGetKernelWorkGroupInfo(kernel, id, CL_KERNEL_WORK_GROUP_SIZE, sizeof most, &most, NULL);
    clGetKernelWorkGroupInfo(kernel, id, CL_KERNEL_LOCAL_MEM_SIZE, sizeof shared, &shared, NULL);
    const int status = device_require(device, CL_INVALID_WORK_GROUP_SIZE, "threads in a group",
                                      "threads", threads[0], most < along ? most : along);
    return status ? status
                  : device_require(device, CL_OUT_OF_RESOURCES, "bytes of local memory", "shared",
                                   shared, device_bytes(id, CL_DEVICE_LOCAL_MEM_SIZE));
}

/* Builds kernel_0 and so on. They keep their program alive. */
static inline int device_load(const Device *device, int count, const char *const *lines,
                              size_t line_count) {
    cl_context context = NULL;
    cl_device_id id = NULL;
    cl_device_fp_config floats = 0;
    cl_int code = device_identify(device, &context, &id);
    if (!code)
        code = clGetDeviceInfo(id, CL_DEVICE_SINGLE_FP_CONFIG, sizeof floats, &floats, NULL);
    cl_program program = code || !count
                             ? NULL
                             : clCreateProgramWithSource(context, (cl_uint)line_count,
                                                         (const char **)lines, NULL, &code);
    if (!program)
        return device_result(device, code);
    code = clBuildProgram(program, 1, &id,
                          floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
                              ? "-w -cl-fp32-correctly-rounded-divide-sqrt"
                              : "-w",
                          NULL, NULL);
    int status = device_result(device, code);
    if (status)
        device_build_log(device, program, id);
    for (int i = 0; i < count && !status; i++) {
        char name[32];
        snprintf(name, sizeof name, "kernel_%d", i);
        device->kernels[i] = clCreateKernel(program, name, &code);
        status = code ? device_result(device, code)
                      : device_check_kernel(device, device->kernels[i], id);
    }
    clReleaseProgram(program);
    return status;
}

static inline void device_unload(cl_kernel *kernels, int count) {
    for (int i = 0; i < count; i++) {
        if (kernels[i])
            clReleaseKernel(kernels[i]);
        kernels[i] = NULL;
    }
}

static inline int device_allocate(const Device *device, DeviceMemory *memory, size_t bytes,
                                  const char *what) {
    cl_context context = NULL;
    cl_device_id id = NULL;
    cl_int code = device_identify(device, &context, &id);
    *memory = code ? NULL : clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, &code);
    const int status = device_result(device, code);
    if (code == CL_INVALID_BUFFER_SIZE)
        snprintf(device->log, DEVICE_LOG_BYTES,
                 "%llu bytes are needed for %.200s, but the largest buffer of the device has %llu",
                 (unsigned long long)bytes, what,
                 (unsigned long long)device_bytes(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE));
    return status;
}

static inline void device_free(DeviceMemory *memory) {
    if (*memory)
        clReleaseMemObject(*memory);
    *memory = NULL;
}

static inline int device_can_use(DeviceMemory workspace, size_t bytes) {
    size_t size = 0;
    return workspace &&
           clGetMemObjectInfo(workspace, CL_MEM_SIZE, sizeof size, &size, NULL) == CL_SUCCESS &&
           size >= bytes;
}

static inline int device_wait(const Device *device) {
    return device_result(device, clFinish(device->queue));
}

/* This and the next wait until the copy is done. */
static inline int device_write(const Device *device, DeviceMemory to, const void *from,
                               size_t bytes) {
    return device_result(
        device, clEnqueueWriteBuffer(device->queue, to, CL_TRUE, 0, bytes, from, 0, NULL, NULL));
}

static inline int device_read(const Device *device, void *to, DeviceMemory from, size_t offset,
                              size_t bytes) {
    return device_result(device, clEnqueueReadBuffer(device->queue, from, CL_TRUE, offset, bytes,
                                                     to, 0, NULL, NULL));
}

/* `bytes` is a multiple of 4. */
static inline int device_clear(const Device *device, DeviceMemory memory, size_t bytes) {
    const cl_int zero = 0;
    return device_result(device, clEnqueueFillBuffer(device->queue, memory, &zero, sizeof zero, 0,
                                                     bytes, 0, NULL, NULL));
}

/* Each kernel relies on those before it having finished, so the queue must keep their order. */
static inline int device_begin(const Device *device, DeviceMemory workspace) {
    cl_command_queue_properties properties = 0;
    cl_int code = clGetCommandQueueInfo(device->queue, CL_QUEUE_PROPERTIES, sizeof properties,
                                        &properties, NULL);
    if (!code && properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
        code = CL_INVALID_QUEUE_PROPERTIES;
    return code ? device_result(device, code) : device_clear(device, workspace, 8);
}

static inline int device_launch(const Device *device, int kernel, int64_t groups, int threads,
                                const Place *places, int place_count, const int64_t *numbers,
                                int number_count) {
    const size_t each = (size_t)threads, all = (size_t)groups * each;
    cl_kernel function = device->kernels[kernel];
    cl_uint count = 0;
    cl_int code = CL_SUCCESS;
    if (groups <= 0)
        return STATUS_OK;
    for (int i = 0; i < place_count && !code; i++) {
        code = clSetKernelArg(function, count++, sizeof(cl_mem), (const void *)&places[i].memory);
        code = code ? code : clSetKernelArg(function, count++, sizeof(int64_t), &places[i].offset);
    }
    for (int i = 0; i < number_count && !code; i++)
        code = clSetKernelArg(function, count++, sizeof(int64_t), &numbers[i]);
    return device_result(device, code ? code
                                      : clEnqueueNDRangeKernel(device->queue, function, 1, NULL,
                                                               &all, &each, 0, NULL, NULL));
}

#endif
