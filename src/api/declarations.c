// A model's inputs and outputs as its file declares them.
#include "api/api.h"

#include "session/values.h"

static void *declare(Arena *arena, void *data) {
    const OnnxModel *model = ((const tempra_model *)data)->onnx;
    tempra_declarations *result = api_result(arena, sizeof *result);
    *result = (tempra_declarations){0};
    if (!model)
        return result;
    const OnnxGraph *graph = &model->graph;
    const ModelValues values = values_declared(arena, model, &(Bindings){0});
    Table initializers = onnx_initializers(arena, graph);
    VECTOR(const tempra_value_info *) initialized = {0};
    for (const OnnxValueInfo *at = graph->inputs; at < graph->inputs + graph->input_count; at++)
        if (table_get(&initializers, at->name))
            PUSH(arena, &initialized, declared_info(arena, at->name, &at->type));
    *result = (tempra_declarations){model->ir_version, values.input_count, values.output_count,
                                    initialized.count, values.inputs,      values.outputs,
                                    initialized.items};
    return result;
}

tempra_error *tempra_model_declarations(const tempra_model *model,
                                        tempra_declarations **declarations) {
    return api_make(declare, (void *)model, (void *)declarations);
}

void tempra_declarations_free(tempra_declarations *declarations) {
    api_result_free(declarations);
}
