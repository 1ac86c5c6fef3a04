// Everything that decides what code is emitted for a model.
#ifndef TEMPRA_TARGET_OPTIONS_H
#define TEMPRA_TARGET_OPTIONS_H

#include "ir/bindings.h"
#include "ir/derivative.h"
#include "target/target.h"

#include <string.h>

typedef enum { WEIGHTS_AUTO, WEIGHTS_SOURCE, WEIGHTS_FILE } WeightsForm;

typedef struct CompileOptions {
    const char *name; // Of the files. Made into an identifier, it starts every external name.
    Target target;
    Bindings bindings;
    WeightsForm weights;
    // With --grad. For a host it takes the model's place; otherwise it is the only one added.
    Derivative derivative;
    int threads;      // At least 1.
    bool unoptimised; // -O0: no fusion, and no form that skips multiplications.
    bool bfloat16;    // Products with weights may round their operands to it.
    bool verify;      // Run the verifier after every pass, as test builds always do.
    bool host;        // Also emit tempra_host_model(), of runtime/host/host.h.
    bool hosts_team;  // With `host`: it may bring any number of threads to a run.
    bool profile;     // With `host`: time every kernel.
    // A form of kernel to use wherever it applies, whatever it costs; or NULL. It is for tests.
    const char *variant;
    DeviceLimits limits; // --device-limit
} CompileOptions;

static inline bool wants_variant(const CompileOptions *options, const char *variant) {
    return options->variant && strcmp(options->variant, variant) == 0;
}

#endif
