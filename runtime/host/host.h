/* How a program drives a model that it was not compiled with. A build for a session or a shared
   library exports  const HostModel *tempra_host_model(void)  beside the model's own functions.
   Saved libraries depend on this layout: only append fields, and raise the version when you do. */
#ifndef TEMPRA_RUNTIME_HOST_HOST_H
#define TEMPRA_RUNTIME_HOST_HOST_H

#include <stddef.h>
#include <stdint.h>

enum { HOST_VERSION = 4 };

typedef struct {
    const char *name;
    int64_t lowest, highest;
} HostDim;

typedef struct {
    int64_t size; /* -1 unless it is fixed. */
    int32_t dim;  /* Which free dimension it equals, or -1. An input's axis is one or the other. */
    const char *text; /* For people: "3", "batch", "2*batch" or, if the data decides, "?". */
} HostAxis;

/* A value of the model may take several tensors in a row, which share its name. The first has the
   value's form, in which a letter is followed by the forms that it holds: "oqt" is an optional
   sequence of tensors. */
enum {
    HOST_FORM_TENSOR = 't',
    HOST_FORM_STRINGS = 's', /* Where each ends, as int64 in their shape; then all their bytes. */
    HOST_FORM_SEQUENCE =
        'q', /* All the items' elements; then int64[length, rank], padded with -1. */
    HOST_FORM_OPTIONAL = 'o', /* The value; then a bool scalar that says whether it counts. */
    HOST_FORM_MAP = 'm'       /* The keys; then the values. */
};

typedef struct {
    const char *name; /* As in the ONNX file. */
    int32_t type;     /* ONNX's number for the element type. */
    int32_t rank;
    int32_t data_dependent; /* An output whose shape is known only after the run. */
    const HostAxis *axes;
    const char *form; /* NULL or "" for a plain tensor, and for all but the first of a value. */
    /* The key of each column of a ZipMap: strings, or int64 in decimal. Otherwise the type is 0. */
    int32_t label_type, label_count;
    const char *const *labels;
} HostTensor;

typedef struct {
    const char *kind;  /* Such as "conv 3x3". */
    const char *nodes; /* The ONNX nodes that it computes. */
} HostKernel;

/* A free dimension belongs to each run alone, or to the state, where it stays or grows. */
enum { HOST_DIM_OF_RUN = '-', HOST_DIM_STAYS = 's', HOST_DIM_GROWS = 'g' };

typedef struct {
    int32_t axis;         /* The one that has room for more rows, or -1. */
    const int32_t *order; /* The axes in memory. */
} HostStateLayout;

/* The memory is as kernels/common/state.h describes it. */
typedef struct {
    int32_t count;
    const HostTensor *tensors;
    const HostStateLayout *layouts;
    const char *roles; /* A letter for each free dimension. */
    size_t (*bytes)(const int64_t *most);
    int (*reset)(void *state, const int64_t *most);
    /* NULL but for a GPU. Its first run copies the state to the device, and later ones keep only
       the host's words up to date. These bring the tensors back, and free the copy. */
    int (*fetch)(void *state, void *copy);
    void (*release)(void *copy);
} HostState;

enum { HOST_BOTH, HOST_FORWARD, HOST_BACKWARD };

/* Why a model pauses. A backward pass of its own does not read the forward one's inputs. */
enum { HOST_VJP = 1, HOST_OWN_BACKWARD };

typedef struct {
    const int64_t *dims; /* A size for each free dimension. */
    void *workspace;
    size_t workspace_bytes;
    size_t workspace_needed; /* Set by measure(), and by a run that returns STATUS_WORKSPACE. */
    const void *weights;     /* The weights file, aligned to 64 bytes, if the model has one. */
    uint64_t seed;           /* A run advances it. */
    const void *const *inputs;
    void **outputs; /* The run points a data-dependent one into the workspace. */
    int64_t *const
        *shapes; /* For each output. The run fills data-dependent ones, measure() the rest. */
    const char *failure; /* After a status other than success: where and why, or NULL. */
    /* If the build is profiled and `clock` is set, each kernel adds to its element of both arrays.
     */
    double (*clock)(void);
    double *seconds, *operations;
    int32_t phase;      /* For a model that pauses: which of its passes to run. */
    size_t guard_bytes; /* That follow each buffer. A GPU mirrors them, and all that the buffers
                           hold. */
    struct Team *team;  /* For a model that takes one: see kernels/common/team.h. Or NULL. */
    void *state;
    size_t state_bytes;
    void **state_copy; /* Where a GPU notes its copy of the state. That starts as NULL. */
} HostCall;

typedef struct {
    int32_t version;
    int32_t dim_count, input_count, output_count;
    int32_t kernel_count; /* 0 unless the build is profiled. */
    int32_t threads;
    int32_t assumes_not_one; /* A dimension of 1 may need a build of its own. */
    int32_t pauses;          /* If not 0, these many tensors are those of its forward pass: */
    int32_t forward_inputs, forward_outputs;
    uint64_t weights_bytes; /* The size of the file that `weights` must map, or 0. */
    const char *name, *target;
    const HostDim *dims;
    const HostTensor *inputs, *outputs;
    const HostKernel *kernels;
    int (*supported)(void);
    int (*measure)(HostCall *call); /* From `dims`, sets `workspace_needed` and `shapes`. */
    int (*run)(HostCall *call);
    /* From version 3. If set, it takes 1 before a use and -1 after, and frees a GPU's memory. */
    void (*hold)(int change);
    /* From version 4. The ways to run several samples at once, each followed by a space. "1:0-" has
       a hexadecimal digit for the axis that counts them in each input value, and then in each
       output value, or '-' for none. '*' in place of ':' says that BatchNorm pools them. */
    const char *batchings;
    int32_t takes_team;     /* A call's `team` replaces its own threads. */
    const HostState *state; /* Or NULL. */
} HostModel;

#endif
