// From an ONNX model to primitives. Nothing after this stage knows an operator's name.
#ifndef TEMPRA_OPS_CORE_LOWER_H
#define TEMPRA_OPS_CORE_LOWER_H

#include "ir/bindings.h"
#include "ir/derivative.h"

struct OnnxModel;

// The module lives in `arena`, and refers to the model's weights. Its inputs are the graph's, in
// order, less those that are initializers or bound to constants. `bindings` may be NULL.
// `pull_back` is that of grad/grad.h, for the operators that take gradients within a model.
Module *lower_model(Arena *arena, const struct OnnxModel *model, const Bindings *bindings,
                    PullBack *pull_back);

// What lowering found out about the inputs.
typedef struct {
    // Without a module, at least one of these three names what to bind before trying again.
    Strings constants; // Inputs whose values decide a rank or an axis.
    Strings shapes;    // Inputs of unknown rank.
    // Free dimensions that decide a rank or an axis. With a module, these are the ones that
    // `not_one` mentions.
    Strings dims;
    // With a module: sizes that it assumes are not 1. A run in which one is ends with
    // STATUS_DIMENSION, and needs a build with `dims` fixed.
    VECTOR(Size) not_one;
    // With a module: inputs whose values reach a size. They work as they are, at run time.
    Strings sizes;
} InputNeeds;

// As lower_model(), but returns NULL where that would fail by asking for a binding. Lowering stops
// at the first node that asks, so a caller binds what `needs` names and repeats.
Module *lower_or_ask(Arena *arena, const struct OnnxModel *model, const Bindings *bindings,
                     PullBack *pull_back, InputNeeds *needs);

// The ways in which a module, as lowering left it, takes several samples at once, in the form of
// HostModel's `batchings` (runtime/host/host.h). Differentiated inputs are taken for weights.
const char *find_batchings(Arena *arena, const Module *module, const Bindings *bindings);

// Exporters write such a name where a dimension has none, so two of them need not be equal.
bool is_placeholder_name(const char *name);
// The name under which an axis of a graph input is a free dimension, or NULL if it is fixed.
const char *input_dim_name(Arena *arena, const struct OnnxModel *model, size_t input, int axis);

#endif
