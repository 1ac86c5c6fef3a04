// The module itself: errors, opening models and options, and compiling.
#include "extension.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

PyObject *text_object(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

bool set_item(PyObject *list, size_t index, PyObject *item) {
    return item && PyList_SetItem(list, (Py_ssize_t)index, item) == 0;
}

PyObject *text_list(const char *const *texts, size_t count) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++)
        if (!set_item(list, i, text_object(texts[i])))
            Py_CLEAR(list);
    return list;
}

bool succeeded(const State *state, tempra_error *error) {
    if (!error)
        return true;
    PyObject *exception =
        PyObject_CallFunction(state->make_error, "iN", (int)tempra_error_kind(error),
                              text_object(tempra_error_message(error)));
    tempra_error_free(error);
    if (exception)
        PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    return false;
}

static bool apply_setting(const State *state, tempra_options *options, PyObject *setting) {
    const char *flag, *text = NULL;
    PyObject *value, *extra = NULL;
    if (!PyArg_ParseTuple(setting, "yO|O", &flag, &value, &extra) ||
        (value != Py_None && !PyArg_Parse(value, "y", &text)))
        return false;
    if (!extra)
        return succeeded(state, tempra_options_set(options, flag, text));
    if (strcmp(flag, "--op") == 0) {
        const char *source;
        return PyArg_Parse(extra, "y", &source) &&
               succeeded(state, tempra_options_add_operator(options, text, source));
    }
    PyObject *held = PyList_New(0);
    tempra_tensor tensor;
    bool done = held && unpack_value(extra, held, &tensor);
    tensor.name = text;
    done = done && succeeded(state, tempra_options_set_const(options, &tensor));
    Py_XDECREF(held);
    return done;
}

// It is called without the GIL.
static void show_progress(void *data, double done, double seconds) {
    const char *terminal = getenv("TERM");
    (void)data;
    if (!isatty(STDERR_FILENO) || (terminal && strcmp(terminal, "dumb") == 0))
        return;
    if (done < 1)
        fprintf(stderr, "\rTempra is building the model: %.0f%%, %.0f s\033[K", 100 * done,
                seconds);
    else
        fputs("\r\033[K", stderr);
}

// Models and sessions are freed with the GIL.
static void release_source(void *source) {
    Py_DECREF((PyObject *)source);
}

bool open_source(const State *state, PyObject *source, PyObject *settings, tempra_model **model,
                 tempra_options **options) {
    const char *data;
    Py_ssize_t length;
    int is_path;
    *model = NULL;
    *options = NULL;
    if (!PyArg_ParseTuple(source, "y#p", &data, &length, &is_path) ||
        !succeeded(state, tempra_options_new(options)))
        return false;
    tempra_options_set_progress(*options, show_progress, NULL);
    for (Py_ssize_t i = 0; i < PyList_Size(settings); i++)
        if (!apply_setting(state, *options, PyList_GetItem(settings, i)))
            return false;
    PyThreadState *thread = PyEval_SaveThread();
    tempra_error *error = is_path ? tempra_model_open(data, model)
                                  : tempra_model_from_bytes(data, (size_t)length, NULL, model);
    PyEval_RestoreThread(thread);
    if (!error && !is_path)
        error = tempra_model_own_bytes(*model, release_source, Py_NewRef(source));
    return succeeded(state, error);
}

typedef tempra_error *Compiling(const tempra_model *model, const tempra_options *options,
                                const char *argument, char **text);

static PyObject *compile_with(PyObject *module, PyObject *arguments, Compiling *function) {
    const State *state = PyModule_GetState(module);
    PyObject *source, *settings, *result = NULL;
    const char *argument;
    tempra_model *model;
    tempra_options *options;
    if (!PyArg_ParseTuple(arguments, "OO!y", &source, &PyList_Type, &settings, &argument))
        return NULL;
    if (open_source(state, source, settings, &model, &options)) {
        char *text;
        PyThreadState *thread = PyEval_SaveThread();
        tempra_error *error = function(model, options, argument, &text);
        PyEval_RestoreThread(thread);
        result = succeeded(state, error) ? text_object(text) : NULL;
        tempra_text_free(text);
    }
    tempra_model_free(model);
    tempra_options_free(options);
    return result;
}

static PyObject *compile(PyObject *module, PyObject *arguments) {
    return compile_with(module, arguments, tempra_compile);
}

static PyObject *dump(PyObject *module, PyObject *arguments) {
    return compile_with(module, arguments, tempra_dump);
}

PyObject *named_arrays(const State *state, tempra_tensors *tensors) {
    const size_t count = tempra_tensors_count(tensors);
    PyObject *names = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; names && i < count; i++)
        if (!set_item(names, i, text_object(tempra_tensors_items(tensors)[i].name)))
            Py_CLEAR(names);
    if (names)
        return Py_BuildValue("NN", names, output_list(state, tensors));
    tempra_tensors_free(tensors);
    return NULL;
}

static PyObject *weights(PyObject *module, PyObject *arguments) {
    const State *state = PyModule_GetState(module);
    PyObject *source, *settings, *result = NULL;
    const char *patterns;
    tempra_model *model;
    tempra_options *options;
    tempra_tensors *tensors;
    if (!PyArg_ParseTuple(arguments, "OO!y", &source, &PyList_Type, &settings, &patterns))
        return NULL;
    if (open_source(state, source, settings, &model, &options) &&
        succeeded(state, tempra_model_read_weights(model, &patterns, 1, &tensors)))
        result = named_arrays(state, tensors);
    tempra_model_free(model);
    tempra_options_free(options);
    return result;
}

static PyObject *about(PyObject *module, PyObject *arguments) {
    PyObject *source, *settings, *result = NULL;
    tempra_model *model;
    tempra_options *options;
    if (!PyArg_ParseTuple(arguments, "OO!", &source, &PyList_Type, &settings))
        return NULL;
    if (open_source(PyModule_GetState(module), source, settings, &model, &options))
        result = describe_model(PyModule_GetState(module), model);
    tempra_model_free(model);
    tempra_options_free(options);
    return result;
}

static PyObject *bind(PyObject *module, PyObject *arguments) {
    State *state = PyModule_GetState(module);
    PyObject *ndarray, *dtypes, *make_error;
    if (!PyArg_ParseTuple(arguments, "O!OO", &PyType_Type, &ndarray, &dtypes, &make_error))
        return NULL;
    PyObject **const fields[] = {&state->ndarray, &state->dtypes, &state->make_error};
    PyObject *const values[] = {ndarray, dtypes, make_error};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        Py_XDECREF(*fields[i]);
        *fields[i] = Py_NewRef(values[i]);
    }
    return Py_NewRef(Py_None);
}

static bool add_type(PyObject *module, const char *name, PyType_Spec *spec) {
    PyObject *type = PyType_FromModuleAndSpec(module, spec, NULL);
    const bool added = type && !PyModule_AddObjectRef(module, name, type);
    Py_XDECREF(type);
    return added;
}

static int execute(PyObject *module) {
    State *state = PyModule_GetState(module);
    state->memory_type = PyType_FromModuleAndSpec(module, &memory_spec, NULL);
    state->session_type = PyType_FromModuleAndSpec(module, &session_spec, NULL);
    if (!add_type(module, "Pipeline", &pipeline_spec) ||
        !add_type(module, "Stream", &stream_spec) || !state->memory_type || !state->session_type ||
        PyModule_AddObjectRef(module, "Session", state->session_type))
        return -1;
    return PyModule_AddStringConstant(module, "version", tempra_version());
}

// The names are those that Py_VISIT expects.
static int traverse(PyObject *module, visitproc visit, void *arg) {
    const State *state = PyModule_GetState(module);
    Py_VISIT(state->memory_type);
    Py_VISIT(state->session_type);
    Py_VISIT(state->ndarray);
    Py_VISIT(state->dtypes);
    Py_VISIT(state->make_error);
    return 0;
}

static int clear(PyObject *module) {
    State *state = PyModule_GetState(module);
    Py_CLEAR(state->memory_type);
    Py_CLEAR(state->session_type);
    Py_CLEAR(state->ndarray);
    Py_CLEAR(state->dtypes);
    Py_CLEAR(state->make_error);
    return 0;
}

static PyMethodDef functions[] = {
    {"bind", bind, METH_VARARGS, NULL},       {"compile", compile, METH_VARARGS, NULL},
    {"dump", dump, METH_VARARGS, NULL},       {"about", about, METH_VARARGS, NULL},
    {"weights", weights, METH_VARARGS, NULL}, {0}};

static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)execute},
#ifdef Py_GIL_DISABLED
                                   {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
                                   {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT,   .m_name = "tempra._core",
                                 .m_size = sizeof(State), .m_methods = functions,
                                 .m_slots = slots,        .m_traverse = traverse,
                                 .m_clear = clear};

PyMODINIT_FUNC PyInit__core(void) {
    return PyModuleDef_Init(&definition);
}
