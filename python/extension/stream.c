// The type Stream: a state, and runs on it without the GIL.
#include "extension.h"

#include <stdatomic.h>

typedef struct {
    PyObject_HEAD tempra_stream *stream;
    PyObject *session;
    atomic_bool busy; // A thread is using it.
} Stream;

static const State *state_of(PyObject *self) {
    return PyType_GetModuleState(Py_TYPE(self));
}

static bool take(Stream *self) {
    if (!atomic_exchange(&self->busy, true))
        return true;
    PyErr_SetString(PyExc_RuntimeError, "another thread is using this stream; give each its own");
    return false;
}

// Takes the stream, or else the error.
static PyObject *wrap(PyTypeObject *type, PyObject *session, tempra_stream *stream,
                      tempra_error *error) {
    Stream *self = succeeded(PyType_GetModuleState(type), error)
                       ? (Stream *)PyType_GenericAlloc(type, 0)
                       : NULL;
    if (!self) {
        tempra_stream_free(stream);
        return NULL;
    }
    self->stream = stream;
    self->session = Py_NewRef(session);
    return (PyObject *)self;
}

static PyObject *stream_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    const State *state = PyType_GetModuleState(type);
    PyObject *session;
    if (!PyArg_ParseTuple(arguments, "O!", state->session_type, &session))
        return NULL;
    tempra_stream *stream;
    tempra_error *error = tempra_stream_new(((Session *)session)->session, &stream);
    return wrap(type, session, stream, error);
}

static void stream_free(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    tempra_stream_free(((Stream *)self)->stream);
    Py_XDECREF(((Stream *)self)->session);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *stream_copy(PyObject *object, PyObject *unused) {
    (void)unused;
    Stream *self = (Stream *)object;
    if (!take(self))
        return NULL;
    tempra_stream *stream;
    tempra_error *error = tempra_stream_copy(self->stream, &stream);
    self->busy = false;
    return wrap(Py_TYPE(object), self->session, stream, error);
}

static PyObject *stream_get_state(PyObject *object, PyObject *unused) {
    (void)unused;
    Stream *self = (Stream *)object;
    if (!take(self))
        return NULL;
    tempra_tensors *tensors;
    tempra_error *error = tempra_stream_get_state(self->stream, &tensors);
    self->busy = false;
    return succeeded(state_of(object), error) ? named_arrays(state_of(object), tensors) : NULL;
}

static PyObject *with_feed(PyObject *object, PyObject *const *arguments, Py_ssize_t count,
                           bool runs) {
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "it takes the tensors and a function");
    Stream *self = (Stream *)object;
    const State *state = state_of(object);
    Feed feed = {0};
    PyObject *result = NULL;
    if (read_feed(state, &feed, arguments[0], arguments[1]) && take(self)) {
        tempra_tensors *outputs = NULL;
        PyThreadState *thread = PyEval_SaveThread();
        tempra_error *error =
            runs ? tempra_stream_run(self->stream, feed.tensors, (size_t)feed.count, &outputs)
                 : tempra_stream_set_state(self->stream, feed.tensors, (size_t)feed.count);
        PyEval_RestoreThread(thread);
        self->busy = false;
        if (succeeded(state, error))
            result = runs ? output_list(state, outputs) : Py_NewRef(Py_None);
    }
    release_feed(&feed);
    return result;
}

static PyObject *stream_run(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    return with_feed(self, arguments, count, true);
}

static PyObject *stream_set_state(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    return with_feed(self, arguments, count, false);
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)(void (*)(void))stream_run, METH_FASTCALL, NULL},
    {"set_state", (PyCFunction)(void (*)(void))stream_set_state, METH_FASTCALL, NULL},
    {"get_state", stream_get_state, METH_NOARGS, NULL},
    {"copy", stream_copy, METH_NOARGS, NULL},
    {0}};

static PyType_Slot slots[] = {{Py_tp_new, (void *)stream_new},
                              {Py_tp_dealloc, (void *)stream_free},
                              {Py_tp_methods, methods},
                              {0}};

PyType_Spec stream_spec = {"tempra._core.Stream", sizeof(Stream), 0, Py_TPFLAGS_DEFAULT, slots};
