// A model's inputs and outputs as its file declares them.
#include "api/api.h"

#include "ops/core/lower.h"
#include "session/values.h"

#include <string.h>

static void list_constants(Arena *arena, const OnnxGraph *graph, Strings *names) {
    for (size_t i = 0; i < graph->initializer_count; i++)
        PUSH(arena, names, graph->initializers[i].name);
    for (const OnnxNode *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        if (node->output_count && strcmp(node->op_type, "Constant") == 0)
            PUSH(arena, names, node->outputs[0]);
        for (size_t i = 0; i < node->attribute_count; i++)
            for (size_t k = 0; k < onnx_subgraph_count(&node->attributes[i]); k++)
                list_constants(arena, &node->attributes[i].graphs[k], names);
    }
}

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
    Strings dims = {0}, written = {0}, constants = {0};
    for (size_t i = 0; i < graph->input_count; i++) {
        const OnnxValueInfo *input = &graph->inputs[i];
        if (table_get(&initializers, input->name)) {
            PUSH(arena, &initialized, declared_info(arena, input->name, &input->type));
            continue;
        }
        for (int axis = 0; axis < input->type.rank; axis++) {
            const OnnxDim *dim = &input->type.dims[axis];
            if (dim->size >= 0)
                continue;
            PUSH(arena, &written, dim->name);
            PUSH(arena, &dims,
                 is_placeholder_name(dim->name) ? input_dim_name(arena, model, i, axis)
                                                : dim->name);
        }
    }
    list_constants(arena, graph, &constants);
    *result = (tempra_declarations){model->ir_version, values.input_count, values.output_count,
                                    initialized.count, values.inputs,      values.outputs,
                                    initialized.items, dims.count,         dims.items,
                                    written.items,     constants.count,    constants.items};
    return result;
}

tempra_error *tempra_model_declarations(const tempra_model *model,
                                        tempra_declarations **declarations) {
    return api_make(declare, (void *)model, (void *)declarations);
}

void tempra_declarations_free(tempra_declarations *declarations) {
    api_result_free(declarations);
}
