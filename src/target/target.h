// Targets. A target is data: the numbers that kernels are tuned by, and how to build and run.
#ifndef TEMPRA_TARGET_TARGET_H
#define TEMPRA_TARGET_TARGET_H

#include "base/arena.h"

// Each has one header, kernels/vector_NAME.h, and one way to test for it in kernels/cpu.h.
typedef enum { VECTORS_SCALAR, VECTORS_AVX2, VECTORS_AVX512, VECTORS_NEON } VectorSet;

// Instructions beyond a target's baseline, spelt after a plus: "aarch64+dotprod".
enum { FEATURE_DOTPROD = 1, FEATURE_VNNI = 2, FEATURE_BF16 = 4 };

typedef struct {
    const char *name; // With its features, and never "native": that resolves to another row.
    VectorSet vectors;
    unsigned features;
    int lanes;     // Floats in a vector.
    int registers; // Vector registers.
    int64_t l1_bytes, l2_bytes;
    bool weights_in_source; // What `--weights auto` means, whatever their size.
} Target;

// Resolves a name as `--target` takes it. Fails with ERROR_USAGE, listing the choices.
Target target_find(Arena *arena, const char *name);

#endif
