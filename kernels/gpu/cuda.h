/* The driver calls of generated CUDA. opencl.h has the same functions. Each that can fail
   returns a status, and leaves the driver's own code in *device->error and its meaning in
   device->log. */
#ifndef TEMPRA_KERNELS_GPU_CUDA_H
#define TEMPRA_KERNELS_GPU_CUDA_H

#include "kernels/common/status.h"

#include <cuda_runtime_api.h>
#include <stdint.h>
#include <stdio.h>

typedef void *DeviceMemory;

typedef cudaStream_t DeviceQueue;

typedef struct {
    DeviceQueue queue;
    const void *const *kernels;
    int *error;
    char *log;
} Device;

enum { DEVICE_LOG_BYTES = 1024 };

/* The offset counts elements. */
typedef struct {
    DeviceMemory memory;
    int64_t offset;
} Place;

static inline int device_result(const Device *device, cudaError_t code) {
    if (code == cudaSuccess)
        return STATUS_OK;
    *device->error = (int)code;
    snprintf(device->log, DEVICE_LOG_BYTES, "%s", cudaGetErrorString(code));
    return STATUS_DRIVER;
}

static inline int device_exists(void) {
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

static inline int device_open(Device *device) {
    return device_result(device, cudaStreamCreateWithFlags(&device->queue, cudaStreamNonBlocking));
}

static inline void device_close(const Device *device) {
    cudaStreamDestroy(device->queue);
}

/* CUDA may put off loading a kernel until its first launch, which would then have to wait. */
static inline int device_load(const Device *device) {
    int status = STATUS_OK;
    struct cudaFuncAttributes attributes;
    for (int i = 0; device->kernels[i] && status == STATUS_OK; i++)
        status = device_result(device, cudaFuncGetAttributes(&attributes, device->kernels[i]));
    return status;
}

static inline int device_allocate(const Device *device, DeviceMemory *memory, size_t bytes,
                                  const char *what) {
    const cudaError_t code = cudaMalloc(memory, bytes);
    const int status = device_result(device, code);
    if (status) {
        *memory = NULL;
        snprintf(device->log, DEVICE_LOG_BYTES, "cannot allocate %zu bytes for %s: %s", bytes, what,
                 cudaGetErrorString(code));
    }
    return status;
}

static inline void device_free(DeviceMemory *memory) {
    if (*memory)
        cudaFree(*memory);
    *memory = NULL;
}

/* Kernels load their widest elements from it. */
static inline int device_can_use(DeviceMemory workspace, size_t bytes) {
    (void)bytes;
    return workspace && (uintptr_t)workspace % 8 == 0;
}

static inline int device_wait(const Device *device) {
    return device_result(device, cudaStreamSynchronize(device->queue));
}

/* This and the next wait until the copy is done. */
static inline int device_write(const Device *device, DeviceMemory to, const void *from,
                               size_t bytes) {
    const int status = device_result(
        device, cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, device->queue));
    return status ? status : device_wait(device);
}

static inline int device_read(const Device *device, void *to, DeviceMemory from, size_t offset,
                              size_t bytes) {
    const int status =
        device_result(device, cudaMemcpyAsync(to, (const char *)from + offset, bytes,
                                              cudaMemcpyDeviceToHost, device->queue));
    return status ? status : device_wait(device);
}

static inline int device_clear(const Device *device, DeviceMemory memory, size_t bytes) {
    return device_result(device, cudaMemsetAsync(memory, 0, bytes, device->queue));
}

static inline int device_begin(const Device *device, DeviceMemory workspace) {
    return device_clear(device, workspace, 8);
}

static inline int device_launch(const Device *device, int kernel, int64_t groups, int threads,
                                const Place *places, int place_count, const int64_t *numbers,
                                int number_count) {
    void *arguments[129];
    int count = 0;
    if (groups <= 0)
        return STATUS_OK;
    for (int i = 0; i < place_count; i++) {
        arguments[count++] = (void *)&places[i].memory;
        arguments[count++] = (void *)&places[i].offset;
    }
    for (int i = 0; i < number_count; i++)
        arguments[count++] = (void *)&numbers[i];
    arguments[count] = NULL;
    const dim3 grid = {(unsigned)groups, 1, 1}, block = {(unsigned)threads, 1, 1};
    return device_result(device, cudaLaunchKernel(device->kernels[kernel], grid, block, arguments,
                                                  0, device->queue));
}

#endif
