// The type Session: building a model, describing it, and running it without the GIL.
#include "extension.h"

static PyObject *session_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    const State *state = PyType_GetModuleState(type);
    PyObject *source, *settings;
    tempra_model *model;
    tempra_options *options;
    if (!PyArg_ParseTuple(arguments, "OO!", &source, &PyList_Type, &settings))
        return NULL;
    Session *self = open_source(state, source, settings, &model, &options)
                        ? (Session *)PyType_GenericAlloc(type, 0)
                        : NULL;
    if (self) {
        PyThreadState *thread = PyEval_SaveThread();
        tempra_error *error = tempra_session_new(model, options, &self->session);
        PyEval_RestoreThread(thread);
        self->about = succeeded(state, error) ? describe_model(state, model) : NULL;
        if (!self->about)
            Py_CLEAR(self);
    }
    tempra_model_free(model);
    tempra_options_free(options);
    return (PyObject *)self;
}

static void session_free(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    tempra_session_free(((Session *)self)->session);
    Py_XDECREF(((Session *)self)->about);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *session_describe(PyObject *self, PyObject *unused) {
    (void)unused;
    const tempra_session_info *info = tempra_session_describe(((Session *)self)->session);
    return Py_BuildValue("sNNO", info->target, describe_values(info->inputs, info->input_count),
                         describe_values(info->outputs, info->output_count),
                         ((Session *)self)->about);
}

static PyObject *session_sample(PyObject *self, PyObject *unused) {
    (void)unused;
    const State *state = PyType_GetModuleState(Py_TYPE(self));
    tempra_tensors *inputs;
    if (!succeeded(state, tempra_session_sample_inputs(((Session *)self)->session, &inputs)))
        return NULL;
    return output_list(state, inputs);
}

static PyObject *session_run(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "run() takes the inputs and a function");
    const State *state = PyType_GetModuleState(Py_TYPE(self));
    Feed feed = {0};
    PyObject *result = NULL;
    if (read_feed(state, &feed, arguments[0], arguments[1])) {
        tempra_tensors *outputs;
        PyThreadState *thread = PyEval_SaveThread();
        tempra_error *error = tempra_session_run(((Session *)self)->session, feed.tensors,
                                                 (size_t)feed.count, &outputs);
        PyEval_RestoreThread(thread);
        result = succeeded(state, error) ? output_list(state, outputs) : NULL;
    }
    release_feed(&feed);
    return result;
}

static bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return a_bytes && b_bytes && (uintptr_t)a < (uintptr_t)b + b_bytes &&
           (uintptr_t)b < (uintptr_t)a + a_bytes;
}

// Whether each place has its output's type and shape, is aligned, and has its memory to itself.
static bool places_fit(const Feed *feed, const Feed *places, const tempra_tensors *outputs) {
    bool fit = places->view_count == places->count &&
               (size_t)places->count == tempra_tensors_count(outputs);
    for (Py_ssize_t i = 0; fit && i < places->count; i++) {
        const tempra_tensor *place = &places->tensors[i],
                            *output = &tempra_tensors_items(outputs)[i];
        fit = !places->views[i].readonly && place->type == output->type &&
              place->rank == output->rank &&
              (uintptr_t)place->data % tempra_type_bytes(place->type) == 0;
        for (int32_t axis = 0; fit && axis < place->rank; axis++)
            fit = place->dims[axis] == output->dims[axis];
        for (Py_ssize_t k = 0; fit && k < i + feed->count; k++) {
            const tempra_tensor *other = k < i ? &places->tensors[k] : &feed->tensors[k - i];
            fit = other->type < TEMPRA_SEQUENCE &&
                  !overlap(place->data, place->bytes, other->data, other->bytes);
        }
    }
    return fit;
}

static tempra_error *run_if_fitting(const tempra_session *session, const Feed *feed,
                                    const Feed *places, tempra_buffer *buffers, bool *ran) {
    tempra_tensors *outputs;
    // What keeps it from being measured either does not bear on a plain run, or stops that too.
    tempra_error_free(
        tempra_session_measure(session, feed->tensors, (size_t)feed->count, &outputs));
    *ran = outputs && places_fit(feed, places, outputs);
    tempra_tensors_free(outputs);
    if (!*ran)
        return NULL;
    for (Py_ssize_t i = 0; i < places->count; i++)
        buffers[i] = (tempra_buffer){(void *)places->tensors[i].data, places->tensors[i].bytes};
    return tempra_session_run_into(session, feed->tensors, (size_t)feed->count, buffers,
                                   (size_t)places->count);
}

static PyObject *session_run_into(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "run_into() takes the inputs, a function and arrays");
    const State *state = PyType_GetModuleState(Py_TYPE(self));
    Feed feed = {0}, places = {0};
    PyObject *result = NULL;
    if (read_feed(state, &feed, arguments[0], arguments[1]) &&
        read_feed(state, &places, arguments[2], arguments[1])) {
        tempra_buffer *buffers = PyMem_Malloc((size_t)places.count * sizeof *buffers);
        if (buffers) {
            bool ran;
            PyThreadState *thread = PyEval_SaveThread();
            tempra_error *error =
                run_if_fitting(((Session *)self)->session, &feed, &places, buffers, &ran);
            PyEval_RestoreThread(thread);
            result = succeeded(state, error) ? PyBool_FromLong(ran) : NULL;
        } else {
            PyErr_NoMemory();
        }
        PyMem_Free(buffers);
    }
    release_feed(&places);
    release_feed(&feed);
    return result;
}

// Fills `dims` from a tuple with a size for each free dimension.
static bool read_dims(const tempra_session *session, PyObject *sizes, int64_t *dims) {
    const size_t count = tempra_session_describe(session)->free_dim_count;
    if ((size_t)PyTuple_Size(sizes) != count)
        return PyErr_Format(PyExc_TypeError, "the model has %zu free dimensions", count);
    for (size_t i = 0; i < count; i++)
        dims[i] = PyLong_AsLongLong(PyTuple_GetItem(sizes, (Py_ssize_t)i));
    return !PyErr_Occurred();
}

static PyObject *session_call(PyObject *self, PyObject *arguments) {
    const tempra_session *session = ((Session *)self)->session;
    PyObject *sizes, *addresses, *workspace = NULL;
    tempra_arguments call = {0};
    Py_ssize_t bytes = 0;
    if (!PyArg_ParseTuple(arguments, "O!O!|iOn", &PyTuple_Type, &sizes, &PyList_Type, &addresses,
                          &call.pass, &workspace, &bytes))
        return NULL;
    call.tensor_count = (size_t)PyList_Size(addresses);
    const size_t dim_count = (size_t)PyTuple_Size(sizes);
    int64_t *dims = PyMem_Malloc(dim_count * sizeof *dims + call.tensor_count * sizeof(void *));
    if (!dims)
        return PyErr_NoMemory();
    void **tensors = (void **)(dims + dim_count);
    for (size_t i = 0; i < call.tensor_count; i++)
        tensors[i] = PyLong_AsVoidPtr(PyList_GetItem(addresses, (Py_ssize_t)i));
    call.workspace = (tempra_buffer){workspace ? PyLong_AsVoidPtr(workspace) : NULL, (size_t)bytes};
    call.dims = dims;
    call.tensors = tensors;
    bool done = read_dims(session, sizes, dims);
    if (done) {
        PyThreadState *thread = PyEval_SaveThread();
        tempra_error *error = tempra_session_call(session, &call);
        PyEval_RestoreThread(thread);
        done = succeeded(PyType_GetModuleState(Py_TYPE(self)), error);
    }
    PyMem_Free(dims);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *session_workspace_bytes(PyObject *self, PyObject *arguments) {
    const tempra_session *session = ((Session *)self)->session;
    PyObject *sizes;
    if (!PyArg_ParseTuple(arguments, "O!", &PyTuple_Type, &sizes))
        return NULL;
    int64_t *dims = PyMem_Malloc((size_t)PyTuple_Size(sizes) * sizeof *dims);
    if (!dims)
        return PyErr_NoMemory();
    size_t bytes = 0;
    const bool done = read_dims(session, sizes, dims) &&
                      succeeded(PyType_GetModuleState(Py_TYPE(self)),
                                tempra_session_workspace_bytes(session, dims, &bytes));
    PyMem_Free(dims);
    return done ? PyLong_FromSize_t(bytes) : NULL;
}

static PyObject *session_free_dims(PyObject *self, PyObject *unused) {
    (void)unused;
    const tempra_session_info *info = tempra_session_describe(((Session *)self)->session);
    PyObject *names = PyList_New((Py_ssize_t)info->free_dim_count);
    for (size_t i = 0; names && i < info->free_dim_count; i++)
        if (!set_item(names, i, text_object(info->free_dims[i]->name)))
            Py_CLEAR(names);
    return names;
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)(void (*)(void))session_run, METH_FASTCALL, NULL},
    {"run_into", (PyCFunction)(void (*)(void))session_run_into, METH_FASTCALL, NULL},
    {"call", session_call, METH_VARARGS, NULL},
    {"workspace_bytes", session_workspace_bytes, METH_VARARGS, NULL},
    {"free_dims", session_free_dims, METH_NOARGS, NULL},
    {"describe", session_describe, METH_NOARGS, NULL},
    {"sample", session_sample, METH_NOARGS, NULL},
    {0}};

static PyType_Slot slots[] = {{Py_tp_new, (void *)session_new},
                              {Py_tp_dealloc, (void *)session_free},
                              {Py_tp_methods, methods},
                              {0}};

PyType_Spec session_spec = {"tempra._core.Session", sizeof(Session), 0, Py_TPFLAGS_DEFAULT, slots};
