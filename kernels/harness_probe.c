/* A model of one square root. If it builds and runs, a target has its C library, its maths library
   and working floating point. */
#include "host.h"

#include <math.h>

static int supported(void) {
    return 1;
}

static int measure(HostCall *call) {
    call->workspace_needed = 0;
    return 0;
}

static int run(HostCall *call) {
    *(float *)call->outputs[0] = sqrtf(*(const float *)call->inputs[0]);
    return 0;
}

const HostModel *tempra_host_model(void) {
    static const HostTensor square = {.name = "square", .type = 1};
    static const HostTensor root = {.name = "root", .type = 1};
    static const HostModel model = {.version = HOST_VERSION,
                                    .input_count = 1,
                                    .output_count = 1,
                                    .threads = 1,
                                    .name = "probe",
                                    .target = "c",
                                    .inputs = &square,
                                    .outputs = &root,
                                    .supported = supported,
                                    .measure = measure,
                                    .run = run};
    return &model;
}
