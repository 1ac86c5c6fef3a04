// Decides which of a case's inputs the compiler may see: only those that decide a rank or an axis.
// The rest arrive at run time, or the suite would test the constant folder.
#include "check/subject.h"

#include "session/specialise.h"

size_t binding_count(const Bindings *bindings) {
    return bindings->dims.count + bindings->shapes.count + bindings->constants.count;
}

Bindings bindings_for(Trial *trial, const OnnxModel *model, Values inputs) {
    Arena *arena = trial->arena;
    trial_step(trial, "lowering", TEMPRA_OUTCOME_REFUSED);
    // With no spare room, the list is copied before it grows.
    Bindings bindings = trial->compile.bindings;
    bindings.constants.capacity = bindings.constants.count;
    for (size_t i = 0; trial->options.constant_inputs && i < inputs.count; i++) {
        const OnnxValue *input = &inputs.items[i];
        if (input->kind == ONNX_KIND_TENSOR && !find_constant(&bindings, input->name))
            PUSH(arena, &bindings.constants, (InputBinding){input->name, input->tensor});
    }
    return specialise(arena, model, bindings, inputs.items, inputs.count).bindings;
}
