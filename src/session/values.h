// A built model takes and gives plain tensors. Its callers see each string tensor, sequence,
// optional or map as one value.
#ifndef TEMPRA_SESSION_VALUES_H
#define TEMPRA_SESSION_VALUES_H

#include "ir/bindings.h"
#include "ir/graph.h"
#include "runtime/host/host.h"
#include "session/tensors.h"

typedef struct {
    size_t input_count, output_count;
    const tempra_value_info *const *inputs, *const *outputs;
    bool plain; // Each value is one tensor of numbers.
} ModelValues;

// The inputs, outputs and dimensions that a build of the module would have, less its labels.
HostModel module_host_model(Arena *arena, const Module *module);

ModelValues values_describe(Arena *arena, const HostModel *model);

struct OnnxModel;
struct OnnxType;

// As the file declares them, less constants and state. An unknown element type is 0.
ModelValues values_declared(Arena *arena, const struct OnnxModel *model, const Bindings *bindings);
// One value, with the type that the file gives it. It points to `name` and into `type`.
const tempra_value_info *declared_info(Arena *arena, const char *name, const struct OnnxType *type);

// "float32[batch, 3]", "sequence(string)"
const char *value_info_text(Arena *arena, const tempra_value_info *info);

// Returns the model's tensors for the caller's values, in order.
const tempra_tensor *values_take_apart(Arena *arena, const ModelValues *values,
                                       const HostModel *model, const tempra_tensor *given,
                                       size_t given_count);
// Fills `outputs` from the model's tensors, into which they point.
void values_put_together(Arena *arena, const ModelValues *values, const tempra_tensor *parts,
                         tempra_tensor *outputs);

// The items of a container, after checking that its fields agree.
const tempra_tensor *container_items(Arena *arena, const tempra_tensor *container, size_t *count);
// `items` is not copied.
tempra_tensor container_of(Arena *arena, int32_t type, const tempra_tensor *items, size_t count);

struct OnnxValue;

// A view of a value that was read from a file.
tempra_tensor value_view(Arena *arena, const struct OnnxValue *value, const char *name);
struct OnnxValue value_from_view(Arena *arena, const tempra_tensor *view);

#endif
