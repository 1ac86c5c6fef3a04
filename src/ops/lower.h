// From an ONNX model to primitives. Nothing after this stage knows an operator's name.
#ifndef TEMPRA_OPS_LOWER_H
#define TEMPRA_OPS_LOWER_H

#include "ir/bindings.h"
#include "ir/graph.h"

struct OnnxModel;

// The module lives in `arena`, and refers to the model's weights.
Module *lower_model(Arena *arena, const struct OnnxModel *model, const Bindings *bindings);

#endif
