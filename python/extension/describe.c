// What a model says about itself, and its inputs and outputs, as tuples.
#include "extension.h"

static PyObject *describe_shape(const tempra_value_info *value) {
    PyObject *shape = value->rank < 0 ? Py_NewRef(Py_None) : PyList_New(value->rank);
    for (int32_t i = 0; shape && i < value->rank; i++)
        if (!set_item(shape, (size_t)i,
                      value->dims[i] >= 0 ? PyLong_FromLongLong(value->dims[i])
                                          : text_object(value->dim_names[i])))
            Py_CLEAR(shape);
    return shape;
}

static PyObject *describe_value(const tempra_value_info *value) {
    if (!value)
        return Py_NewRef(Py_None);
    return Py_BuildValue("NiNNNN", text_object(value->name ? value->name : ""), (int)value->type,
                         describe_shape(value), describe_value(value->item),
                         describe_value(value->keys),
                         value->labels ? label_list(value->labels) : Py_NewRef(Py_None));
}

PyObject *describe_values(const tempra_value_info *const *values, size_t count) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++)
        if (!set_item(list, i, describe_value(values[i])))
            Py_CLEAR(list);
    return list;
}

PyObject *describe_model(const State *state, const tempra_model *model) {
    const tempra_model_info *info = tempra_model_describe(model);
    tempra_declarations *file;
    if (!succeeded(state, tempra_model_declarations(model, &file)))
        return NULL;
    const char *const texts[] = {info->producer_name, info->graph_name, info->domain,
                                 info->description, info->graph_description};
    PyObject *about = Py_BuildValue(
        "NLNNsnLNNNNNN", text_list(texts, sizeof texts / sizeof *texts), (long long)info->version,
        text_list(info->property_keys, info->property_count),
        text_list(info->property_values, info->property_count), info->stamp,
        (Py_ssize_t)info->external_file_count, (long long)file->ir_version,
        describe_values(file->inputs, file->input_count),
        describe_values(file->outputs, file->output_count),
        describe_values(file->initialized, file->initialized_count),
        text_list(file->dim_names, file->free_axis_count),
        text_list(file->written_names, file->free_axis_count),
        text_list(file->constant_names, file->constant_count));
    tempra_declarations_free(file);
    return about;
}
