// Decides which of a case's inputs the compiler may see: only those that decide a rank or an axis.
// The rest arrive at run time, or the suite would test the constant folder.
#include "check/subject.h"

#include "base/text.h"
#include "ops/lower.h"

#include <string.h>

static bool has_name(Names names, const char *name) {
    for (size_t i = 0; name && i < names.count; i++)
        if (strcmp(names.items[i], name) == 0)
            return true;
    return false;
}

size_t binding_count(const Bindings *bindings) {
    return bindings->dims.count + bindings->shapes.count + bindings->constants.count;
}

static void bind_constant(Arena *arena, Bindings *bindings, const OnnxValue *input) {
    if (input->kind == ONNX_KIND_TENSOR && !find_constant(bindings, input->name))
        PUSH(arena, &bindings->constants, (InputBinding){input->name, input->tensor});
}

// A container's shape is that of its first tensor.
static void bind_shape(Arena *arena, Bindings *bindings, const OnnxValue *input) {
    for (size_t i = 0; i < bindings->shapes.count; i++)
        if (strcmp(bindings->shapes.items[i].input, input->name) == 0)
            return;
    const OnnxValue *held = input;
    while (held->kind != ONNX_KIND_TENSOR && held->count)
        held = held->items;
    PUSH(arena, &bindings->shapes, (InputBinding){input->name, held->tensor});
}

// The name of the free dimension on one axis of an input, or NULL.
static const char *dim_name(Arena *arena, const OnnxModel *model, const OnnxValue *input,
                            int axis) {
    size_t index = 0;
    while (strcmp(model->graph.inputs[index].name, input->name) != 0)
        index++;
    return axis < model->graph.inputs[index].type.rank ? input_dim_name(arena, model, index, axis)
                                                       : NULL;
}

static void bind_dims(Arena *arena, Bindings *bindings, const OnnxModel *model,
                      const OnnxValue *input, Names dims) {
    for (int axis = 0; axis < input->tensor.rank; axis++) {
        const char *name = dim_name(arena, model, input, axis);
        if (has_name(dims, name))
            PUSH(arena, &bindings->dims, (DimBinding){name, input->tensor.dims[axis], false});
    }
}

// Whether the inputs' sizes agree with what lowering assumed in order to settle ranks.
static bool assumptions_hold(const Module *module, const InputNeeds *needs, const OnnxModel *model,
                             Values inputs) {
    SizeValues *values = size_values_new(module->arena, module->sizes, 2);
    for (size_t i = 0; i < inputs.count && needs->not_one.count; i++) {
        for (int axis = 0; axis < inputs.items[i].tensor.rank; axis++) {
            const char *name = dim_name(module->arena, model, &inputs.items[i], axis);
            for (size_t k = 0; name && k < module->free_dims.count; k++)
                if (strcmp(size_as_atom(module->free_dims.items[k])->name, name) == 0)
                    size_assign(values, module->free_dims.items[k],
                                inputs.items[i].tensor.dims[axis]);
        }
    }
    for (size_t i = 0; i < needs->not_one.count; i++)
        if (size_evaluate(values, needs->not_one.items[i]) == 1)
            return false;
    return true;
}

Bindings bindings_for(Trial *trial, const OnnxModel *model, Values inputs) {
    Arena *arena = trial->arena;
    trial_step(trial, "lowering", TEMPRA_OUTCOME_REFUSED);
    // With no spare room, the lists are copied before they grow.
    Bindings bindings = trial->compile.bindings;
    bindings.dims.capacity = bindings.dims.count;
    bindings.shapes.capacity = bindings.shapes.count;
    bindings.constants.capacity = bindings.constants.count;
    for (size_t i = 0; trial->options.constant_inputs && i < inputs.count; i++)
        bind_constant(arena, &bindings, &inputs.items[i]);
    for (size_t bound = SIZE_MAX; bound != binding_count(&bindings);) {
        bound = binding_count(&bindings);
        Arena *lowering = arena_child(arena);
        InputNeeds needs;
        const Module *lowered = lower_or_ask(lowering, model, &bindings, &needs);
        const bool fixes_dims = !lowered || !assumptions_hold(lowered, &needs, model, inputs);
        for (size_t i = 0; i < inputs.count; i++) {
            const OnnxValue *input = &inputs.items[i];
            if (has_name(needs.constants, input->name))
                bind_constant(arena, &bindings, input);
            if (has_name(needs.shapes, input->name))
                bind_shape(arena, &bindings, input);
            if (needs.dims.count && fixes_dims)
                bind_dims(arena, &bindings, model, input, needs.dims);
        }
        for (size_t i = 0; !inputs.count && i < needs.dims.count; i++)
            PUSH(arena, &bindings.dims,
                 (DimBinding){arena_printf(arena, "%s", needs.dims.items[i]), 1, false});
        arena_free(lowering);
    }
    return bindings;
}
