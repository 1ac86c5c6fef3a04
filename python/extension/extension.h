// The module tempra._core, on Python's stable ABI. It holds what must be fast or must touch C
// structs, and python/tempra makes that pleasant to use. Functions that return NULL or false have
// set an exception.
#ifndef TEMPRA_PYTHON_EXTENSION_H
#define TEMPRA_PYTHON_EXTENSION_H

#include <Python.h>

#include "tempra.h"

#include <stdbool.h>

// The headers of Python 3.12 and 3.13 can define these without a new reference even for the stable
// ABI of 3.11, where None, True and False are still counted.
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#pragma GCC poison Py_RETURN_NONE Py_RETURN_TRUE Py_RETURN_FALSE Py_RETURN_NOTIMPLEMENTED

typedef struct {
    PyObject *memory_type, *session_type;
    // What python/tempra provides: see bind() in _core.pyi.
    PyObject *ndarray, *dtypes, *make_error;
} State;

// module.c

// Raises and frees the error. True if there is none.
bool succeeded(const State *state, tempra_error *error);
// Bytes that are not UTF-8 survive the round trip.
PyObject *text_object(const char *text);
// Takes the reference, which may be NULL.
bool set_item(PyObject *list, size_t index, PyObject *item);
PyObject *text_list(const char *const *texts, size_t count);
// (names, what _core.pyi calls Output). It takes the tensors.
PyObject *named_arrays(const State *state, tempra_tensors *tensors);
// From the arguments that _core.pyi calls `model` and `options`.
bool open_source(const State *state, PyObject *source, PyObject *settings, tempra_model **model,
                 tempra_options **options);

// values.c

extern PyType_Spec memory_spec;

// True if the value is an array of a plain type that can be read where it lies. The view must then
// be released. No exception is set either way.
bool view_array(const State *state, PyObject *value, Py_buffer *view, tempra_tensor *tensor);
// From what _core.pyi calls Packed. Whatever the tensor points to is added to the list `held`.
bool unpack_value(PyObject *packed, PyObject *held, tempra_tensor *tensor);
// The UTF-8 of a name, valid as long as the name and `held` are.
const char *name_text(PyObject *name, PyObject **held);
// A list of what _core.pyi calls Output. It takes the tensors, and its arrays share their memory.
PyObject *output_list(const State *state, tempra_tensors *tensors);
PyObject *shape_of(const tempra_tensor *tensor);
// A flat list of the integers or strings in a tensor.
PyObject *label_list(const tempra_tensor *labels);

// describe.c

// A list of what _core.pyi calls Described, and what it calls About.
PyObject *describe_values(const tempra_value_info *const *values, size_t count);
PyObject *describe_model(const State *state, const tempra_model *model);

// feed.c

// The inputs of one run. `items` is a snapshot of the feed, which other threads may change.
typedef struct {
    PyObject *items, *held;
    tempra_tensor *tensors;
    Py_buffer *views;
    Py_ssize_t count, view_count;
} Feed;

// It must be released, even after a failure.
bool read_feed(const State *state, Feed *feed, PyObject *inputs, PyObject *pack);
void release_feed(Feed *feed);

// session.c, stream.c and pipeline.c

typedef struct {
    PyObject_HEAD tempra_session *session;
    PyObject *about; // What the file says about itself.
} Session;

extern PyType_Spec session_spec, stream_spec, pipeline_spec;

#endif
