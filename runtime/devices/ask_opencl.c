/* Prints the limits of the OpenCL device that a session would use, for src/session/device.c. */
#define CL_TARGET_OPENCL_VERSION 120
#include "kernels/gpu/opencl.h"

static void print_limit(const char *name, cl_ulong value) {
    printf("device: %s=%llu\n", name, (unsigned long long)value);
}

int main(void) {
    cl_device_id id = device_choose();
    size_t arguments = 0;
    cl_device_fp_config doubles = 0;
    if (!id)
        return 0;
    clGetDeviceInfo(id, CL_DEVICE_MAX_PARAMETER_SIZE, sizeof arguments, &arguments, NULL);
    /* Before OpenCL 1.2, a device without doubles does not know the question. */
    clGetDeviceInfo(id, CL_DEVICE_DOUBLE_FP_CONFIG, sizeof doubles, &doubles, NULL);
    print_limit("threads", device_threads(id));
    print_limit("shared", device_bytes(id, CL_DEVICE_LOCAL_MEM_SIZE));
    print_limit("buffer", device_bytes(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE));
    print_limit("arguments", arguments);
    print_limit("fp64", doubles != 0);
    return 0;
}
