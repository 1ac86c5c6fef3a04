/* Prints the compute capability of each visible CUDA device, for src/session/device.c. Any of them
   may be the current one when a model runs. */
#include <cuda_runtime_api.h>
#include <stdio.h>

int main(void) {
    int count = 0, major = 0, minor = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess)
        return 0;
    for (int i = 0; i < count; i++)
        if (cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, i) == cudaSuccess &&
            cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, i) == cudaSuccess)
            printf("device: %d\n", 10 * major + minor);
    return 0;
}
