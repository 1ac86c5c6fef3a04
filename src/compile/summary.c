// What `inspect` shows of a plan.
#include "compile/compile.h"

#include "schedule/plan.h"

static TensorSummary summarise(Arena *arena, const char *name, ValuePart part, Value value) {
    if (part.type)
        return (TensorSummary){name, part.type, ""};
    return (TensorSummary){name, type_name(value->type), port_shape_text(arena, value->shape)};
}

static bool starts_value(ValuePart part) {
    return part.form || !part.suffix;
}

PlanSummary compile_summary(Arena *arena, const Plan *plan) {
    const Module *module = plan->module;
    SizeValues *least = size_values_new(arena, module->sizes, 1);
    PlanSummary summary = {.workspace_bytes = plan_workspace_bytes(plan, least)};
    for (size_t k = 0; k < module->input_names.count; k++)
        if (starts_value(module->input_parts.items[k]))
            PUSH(arena, &summary.inputs,
                 summarise(arena, module->input_names.items[k], module->input_parts.items[k],
                           module->graph->parameters.items[k]));
    for (size_t k = 0; k < module->output_names.count; k++)
        if (starts_value(module->output_parts.items[k]))
            PUSH(arena, &summary.outputs,
                 summarise(arena, module->output_names.items[k], module->output_parts.items[k],
                           module->graph->results.items[k]));
    for (size_t i = 0; i < module->free_dims.count; i++)
        PUSH(arena, &summary.free_dims, size_as_atom(module->free_dims.items[i])->name);
    for (size_t i = 0; i < plan->weights.count; i++)
        summary.weights_bytes += plan->weights.items[i]->bytes.constant;
    // A kernel within loops counts once for each trip that they are sure to make.
    double trips[MAX_NESTING + 1] = {1};
    int depth = 0;
    for (size_t i = 0; i < plan->steps.count; i++) {
        const Step *step = &plan->steps.items[i];
        if (step->kind == STEP_IF || step->kind == STEP_LOOP) {
            const bool counted = step->kind == STEP_LOOP && !step->node->as.conditional;
            trips[depth + 1] =
                trips[depth] * (counted ? (double)size_evaluate(least, step->node->sizes[0]) : 1);
            depth++;
        }
        depth -= step->kind == STEP_END;
        const double operations =
            step->kernel ? (double)size_evaluate(least, step->kernel->operations) : 0;
        if (step_does_work(step))
            PUSH(arena, &summary.kernels,
                 ((KernelSummary){step_kind(arena, step), step_nodes(arena, step),
                                  operations * trips[depth]}));
    }
    return summary;
}
