// What the user has fixed about a model's inputs: --dim, --shape and --const.
#ifndef TEMPRA_IR_BINDINGS_H
#define TEMPRA_IR_BINDINGS_H

#include "ir/tensor.h"

typedef struct {
    const char *name;
    int64_t size;
    bool is_bound; // NAME=..N: the dimension stays free, up to `size`.
} DimBinding;

typedef struct {
    const char *input;
    Tensor tensor; // For --shape, only the rank and dims count.
} InputBinding;

// A binding that names nothing in the model, or contradicts it, is an error.
typedef struct {
    VECTOR(DimBinding) dims;
    VECTOR(InputBinding) shapes, constants;
} Bindings;

#endif
