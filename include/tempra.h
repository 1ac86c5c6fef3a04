/* Tempra: compiles ONNX models to standalone C, and builds and runs the result.

   A function that can fail returns NULL on success, or an error that the caller frees. After a
   failure, its output pointers are set to NULL. Every tempra_*_free() accepts NULL. The library
   never prints or exits. A handle that a function takes as const may be shared between threads.
   `options` may always be NULL, for the defaults.

   Structs that the library allocates may gain fields at their end, so lists of them are arrays of
   pointers. tempra_tensor and tempra_buffer, which callers allocate, will not change. */
#ifndef TEMPRA_H
#define TEMPRA_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define TEMPRA_API __attribute__((visibility("default")))
#else
#define TEMPRA_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Such as "0.1.0". */
TEMPRA_API const char *tempra_version(void);

/* Frees text that a function below returned as `char *`. */
TEMPRA_API void tempra_text_free(char *text);

/* Errors */

typedef struct tempra_error tempra_error;

typedef enum {
    TEMPRA_OK = 0,
    TEMPRA_ERROR_INPUT = 1,       /* A model, tensor or file is invalid. */
    TEMPRA_ERROR_UNSUPPORTED = 2, /* Valid, but not implemented or past a stated limit. */
    TEMPRA_ERROR_USAGE = 3,       /* An option or argument is wrong. */
    TEMPRA_ERROR_SYSTEM = 4,      /* Memory, the disk or another program failed. */
    TEMPRA_ERROR_BUILD = 5,       /* The C compiler rejected emitted code. */
    TEMPRA_ERROR_RUN = 6,         /* The model stopped with a status, or its process died. */
    TEMPRA_ERROR_INTERNAL = 7     /* A bug in Tempra. */
} tempra_status;

/* TEMPRA_OK for NULL. */
TEMPRA_API tempra_status tempra_error_kind(const tempra_error *error);
/* Names the cause and what to do. It may have several lines, and is safe to show in a terminal. */
TEMPRA_API const char *tempra_error_message(const tempra_error *error);
TEMPRA_API void tempra_error_free(tempra_error *error);

/* Operators */

/* Every supported operator with its opsets and limits, as a Markdown page. */
TEMPRA_API tempra_error *tempra_operators_describe(char **text);

/* Tensors */

/* Element types, numbered as in ONNX. A type of fewer than 8 bits takes one byte per element,
   sign-extended if it is signed. */
enum {
    TEMPRA_FLOAT32 = 1,
    TEMPRA_UINT8 = 2,
    TEMPRA_INT8 = 3,
    TEMPRA_UINT16 = 4,
    TEMPRA_INT16 = 5,
    TEMPRA_INT32 = 6,
    TEMPRA_INT64 = 7,
    TEMPRA_STRING = 8, /* Each element is a tempra_string. */
    TEMPRA_BOOL = 9,
    TEMPRA_FLOAT16 = 10,
    TEMPRA_FLOAT64 = 11,
    TEMPRA_UINT32 = 12,
    TEMPRA_UINT64 = 13,
    TEMPRA_BFLOAT16 = 16,
    TEMPRA_FLOAT8_E4M3FN = 17,
    TEMPRA_FLOAT8_E4M3FNUZ = 18,
    TEMPRA_FLOAT8_E5M2 = 19,
    TEMPRA_FLOAT8_E5M2FNUZ = 20,
    TEMPRA_UINT4 = 21,
    TEMPRA_INT4 = 22,
    TEMPRA_FLOAT4_E2M1FN = 23,
    TEMPRA_FLOAT8_E8M0FNU = 24,
    TEMPRA_UINT2 = 25,
    TEMPRA_INT2 = 26,
    TEMPRA_FLOAT6_E2M3FN = 27,
    TEMPRA_FLOAT6_E3M2FN = 28
};

/* Bytes, usually UTF-8. They have no terminator, and may hold NULs. */
typedef struct {
    const char *data;
    size_t length;
} tempra_string;

/* A container is a tempra_tensor of rank 1 whose elements are tempra_tensors without names. */
enum {
    TEMPRA_SEQUENCE = 256, /* Any number of tensors of one element type. */
    TEMPRA_OPTIONAL = 257, /* Zero or one. An input may also be the value itself, or absent. */
    TEMPRA_MAP = 258       /* Two, of rank 1: the keys (int64 or strings), then the values. */
};

/* A type's name as NumPy spells it, such as "float32", and the size of one element. An unknown
   type gives "undefined" and 0. */
TEMPRA_API const char *tempra_type_name(int32_t type);
TEMPRA_API size_t tempra_type_bytes(int32_t type);

/* A view of dense, row-major data, which may have any alignment if it holds numbers. */
typedef struct {
    const char *name; /* If an input's name is NULL, it is matched by position. */
    int32_t type;
    int32_t rank;
    const int64_t *dims;
    const void *data;
    size_t bytes;
} tempra_tensor;

/* Memory for an output, aligned as its type requires. */
typedef struct {
    void *data;
    size_t bytes;
} tempra_buffer;

/* A list that owns its tensors. It may outlive the session that made it. */
typedef struct tempra_tensors tempra_tensors;

TEMPRA_API size_t tempra_tensors_count(const tempra_tensors *tensors);
TEMPRA_API const tempra_tensor *tempra_tensors_items(const tempra_tensors *tensors);
TEMPRA_API void tempra_tensors_free(tempra_tensors *tensors);

/* Reads .npy or TensorProto files, recognised by their content. The tensors have no names. */
TEMPRA_API tempra_error *tempra_tensors_read(const char *const *paths, size_t count,
                                             tempra_tensors **tensors);
/* Writes .npy files, creating folders if need be. None appears until all are complete. */
TEMPRA_API tempra_error *tempra_tensors_write(const char *const *paths, size_t count,
                                              const tempra_tensor *tensors);
/* A few lines for people: name, type, shape, range and the first values. */
TEMPRA_API tempra_error *tempra_tensor_describe(const tempra_tensor *tensor, char **text);

/* Options */

typedef struct tempra_options tempra_options;

TEMPRA_API tempra_error *tempra_options_new(tempra_options **options);
TEMPRA_API void tempra_options_free(tempra_options *options);

/* Sets an option by its command-line spelling, as in ("--dim", "batch=4") or ("-O0", NULL).
   With a value: --target --cc --runner --dim --shape --const --state --weights --threads
   --precision --name --seed --time-limit --variant --op --op-source --grad --grad-outputs
   --derivative --device-limit. With NULL: -O0 --shared --profile --isolate --verify. */
TEMPRA_API tempra_error *tempra_options_set(tempra_options *options, const char *name,
                                            const char *value);
/* Like --const, but from memory. The tensor's name selects the input. The data is copied. */
TEMPRA_API tempra_error *tempra_options_set_const(tempra_options *options,
                                                  const tempra_tensor *tensor);
/* Like --op, with the function's C source as text. `source` may be NULL. Both are copied. */
TEMPRA_API tempra_error *tempra_options_add_operator(tempra_options *options,
                                                     const char *declaration, const char *source);

/* Has report(data, done, seconds) called while the C compiler works on a model, on the thread that
   waits for it: several times a second once it has taken a second, and then last with `done` at 1.
   A session may build at any run, so `data` must outlive it. */
typedef void tempra_build_progress(void *data, double done, double seconds);
TEMPRA_API void tempra_options_set_progress(tempra_options *options, tempra_build_progress *report,
                                            void *data);

/* Models */

typedef struct tempra_model tempra_model;

/* Opens an ONNX file, or a library saved with --shared; they are told apart by content. A library
   is native code, which sessions and tempra_inspect() execute: open only one that you trust. */
TEMPRA_API tempra_error *tempra_model_open(const char *path, tempra_model **model);
/* Reads ONNX from memory, which must outlive the model. `folder` is where its external data is.
   If `folder` is NULL, the model must have no external data. */
TEMPRA_API tempra_error *tempra_model_from_bytes(const void *data, size_t bytes, const char *folder,
                                                 tempra_model **model);
/* Hands that memory over, so that a session which may build again need not copy it. release(data)
   is called once, when the model and the last such session have been freed, or if this fails. */
TEMPRA_API tempra_error *tempra_model_own_bytes(tempra_model *model, void (*release)(void *data),
                                                void *data);
TEMPRA_API void tempra_model_free(tempra_model *model);

/* A model's metadata. Text that is absent is "". For a saved library, all text is absent. */
typedef struct {
    const char *producer_name, *producer_version, *domain, *description;
    const char *graph_name, *graph_description;
    int64_t version;
    size_t property_count, external_file_count;
    const char *const *property_keys, *const *property_values;
    const char *const *external_files; /* The absolute paths of its external data. */
    /* Opening the model again gives the same stamp, unless one of its files was written or
       replaced in between. */
    const char *stamp;
} tempra_model_info;

/* Valid as long as the model. */
TEMPRA_API const tempra_model_info *tempra_model_describe(const tempra_model *model);

/* Like tempra_tensors_read(), for files that hold the model's inputs. Only this function reads a
   SequenceProto, OptionalProto or MapProto, since the input's type is needed to tell them apart.
   Files are matched to inputs as in tempra_session_run(). `names`, or any name, may be NULL. */
TEMPRA_API tempra_error *tempra_model_read_inputs(const tempra_model *model,
                                                  const char *const *paths,
                                                  const char *const *names, size_t count,
                                                  tempra_tensors **tensors);

/* Copies the stored weights that --grad selects for these names or globs. They come in the order
   in which the generated functions take them as arguments. */
TEMPRA_API tempra_error *tempra_model_read_weights(const tempra_model *model,
                                                   const char *const *patterns, size_t count,
                                                   tempra_tensors **weights);

/* Writes NAME.c, NAME.h, any weights file and, with --shared, NAME.so. Unless `paths` is NULL, it
   receives their paths, one to a line. */
TEMPRA_API tempra_error *tempra_compile(const tempra_model *model, const tempra_options *options,
                                        const char *directory, char **paths);
/* The intermediate program as text, after one stage of the compiler. If `stage` is unknown, the
   error lists the stages. */
TEMPRA_API tempra_error *tempra_dump(const tempra_model *model, const tempra_options *options,
                                     const char *stage, char **text);

typedef struct {
    const char *name;
    const char *type; /* With the shape: "float32[batch, 3, 224, 224]". */
    int64_t bytes;    /* 0 if the size depends on the data, or is not known. */
} tempra_value_summary;

typedef struct {
    const char *name; /* "Conv", or with a domain "com.microsoft.Gelu". */
    size_t count;
} tempra_operator_count;

typedef struct {
    const char *kind;     /* Such as "conv 3x3". */
    const char *nodes;    /* The ONNX nodes that it computes. */
    double operations;    /* A multiply-add counts as two. */
    double seconds;       /* In one run; 0 unless it was measured. */
    int64_t instructions; /* In one run on bare metal; 0 unless they were counted. */
} tempra_kernel;

/* A buffer within the workspace. It is in use from `first_kernel` to `last_kernel`. */
typedef struct {
    int64_t offset, bytes;
    size_t first_kernel, last_kernel;
} tempra_allocation;

/* Work and memory count every free dimension as 1. A saved library has no operators or kernels. */
typedef struct {
    const char *target;
    int is_library;
    /* Why the model cannot be compiled, or NULL. If set, there are no kernels and no sizes. */
    const char *unsupported;
    size_t input_count, output_count, free_dim_count, operator_count, kernel_count;
    const tempra_value_summary *const *inputs, *const *outputs;
    const char *const *free_dims;
    const tempra_operator_count *const *operators; /* The commonest first. */
    const tempra_kernel *const *kernels;
    double operations;
    int64_t weights_bytes, workspace_bytes;
    /* This list omits buffers whose size depends on the data. They lie beyond `workspace_bytes`. */
    size_t allocation_count;
    const tempra_allocation *const *allocations;
    int workspace_grows; /* Whether the model has any such buffers. */
} tempra_summary;

TEMPRA_API tempra_error *tempra_inspect(const tempra_model *model, const tempra_options *options,
                                        tempra_summary **summary);
TEMPRA_API void tempra_summary_free(tempra_summary *summary);

/* Sessions */

typedef struct tempra_session tempra_session;

/* Compiles, builds and loads the model, or takes it from the cache. Building needs a C compiler.
   The model and the options may be freed afterwards.

   If an input's value decides a rank or an axis, or its rank is not declared, building is deferred
   to the runs. There is then one build for each distinct value or rank, up to 1024 of them. */
TEMPRA_API tempra_error *tempra_session_new(const tempra_model *model,
                                            const tempra_options *options,
                                            tempra_session **session);
TEMPRA_API void tempra_session_free(tempra_session *session);

typedef struct tempra_value_info {
    const char *name;
    int32_t type;
    int32_t rank;                 /* -1 if it is not known. */
    const int64_t *dims;          /* -1 unless fixed. */
    const char *const *dim_names; /* "3", "batch", "2*batch", or "?" if it depends on the data. */
    int data_dependent;           /* An output whose size is known only after the run. */
    /* What a container holds, and a map's keys. Otherwise NULL. */
    const struct tempra_value_info *item, *keys;
    /* For a ZipMap's [rows, classes] tensor, the key of each column. Otherwise NULL. */
    const tempra_tensor *labels;
} tempra_value_info;

/* Inputs and outputs as the file declares them, with "?" for a dimension that has no name. An input
   that also has an initializer is in `initialized` instead. A saved library declares nothing. */
typedef struct {
    int64_t ir_version;
    size_t input_count, output_count, initialized_count;
    const tempra_value_info *const *inputs, *const *outputs, *const *initialized;
    /* Each free axis of the input tensors: its name for --dim, and its name in the file or "". */
    size_t free_axis_count;
    const char *const *dim_names, *const *written_names;
    /* The initializers and the results of Constant nodes, in subgraphs too. */
    size_t constant_count;
    const char *const *constant_names;
} tempra_declarations;

/* Their text is valid as long as the model. */
TEMPRA_API tempra_error *tempra_model_declarations(const tempra_model *model,
                                                   tempra_declarations **declarations);
TEMPRA_API void tempra_declarations_free(tempra_declarations *declarations);

typedef struct {
    const char *name;
    int64_t lowest, highest;
} tempra_dim_info;

/* A way to run several samples at once, which Tempra has proved safe for this graph. If the inputs
   hold the samples along `input_axes`, then slice n of each output along its axis in `output_axes`
   depends only on sample n. */
typedef struct {
    /* One axis for each input and output. -1 marks an input that all samples would have to share,
       or an output for which nothing was proved. */
    const int32_t *input_axes, *output_axes;
    int pools; /* Set if samples do meet in one place: BatchNorm's statistics in training mode. */
} tempra_batching;

typedef struct {
    const char *target; /* Never "native", but what that resolved to. */
    int threads;
    int emulated; /* Whether it runs under an emulator (--runner). */
    size_t input_count, output_count, free_dim_count;
    const tempra_value_info *const *inputs, *const *outputs;
    const tempra_dim_info *const *free_dims;
    /* Set if building is deferred to the runs. Inputs and outputs are then as the file declares
       them, with type 0 where it declares none, and no free dimensions are listed. */
    int deferred;
    size_t batching_count;
    /* NULL if no graph was examined: a deferred session, or a library of a format before 4. */
    const tempra_batching *const *batchings;
    int has_state; /* It then runs only through streams, and those pairs are not listed above. */
} tempra_session_info;

/* Valid as long as the session. */
TEMPRA_API const tempra_session_info *tempra_session_describe(const tempra_session *session);

/* Runs the model. Inputs with names go to those inputs, and the others fill the rest in order.
   Outputs are in the graph's order, aligned to 64 bytes, and the caller may write to their data. */
TEMPRA_API tempra_error *tempra_session_run(const tempra_session *session,
                                            const tempra_tensor *inputs, size_t input_count,
                                            tempra_tensors **outputs);
/* Gives the outputs' shapes and sizes for these inputs, without running the model. The tensors
   have no data. This function and the next refuse a model if the size of an output depends on the
   data, which is always so for strings and containers. */
TEMPRA_API tempra_error *tempra_session_measure(const tempra_session *session,
                                                const tempra_tensor *inputs, size_t input_count,
                                                tempra_tensors **outputs);
/* Runs into the caller's memory, one buffer for each output, which must not overlap an input.
   After the first call with the same shapes it allocates nothing, unless an input is not a tensor
   of numbers or the session has to choose among builds. */
TEMPRA_API tempra_error *tempra_session_run_into(const tempra_session *session,
                                                 const tempra_tensor *inputs, size_t input_count,
                                                 const tempra_buffer *outputs, size_t output_count);

/* A session that was made with --state runs through streams. Each has a state of its own, which
   starts as zeros, or empty along an axis that grows. Only one thread may use a stream at a time,
   and it must be freed before its session. */
typedef struct tempra_stream tempra_stream;

TEMPRA_API tempra_error *tempra_stream_new(const tempra_session *session, tempra_stream **stream);
TEMPRA_API tempra_error *tempra_stream_copy(const tempra_stream *original, tempra_stream **stream);
TEMPRA_API void tempra_stream_reset(tempra_stream *stream);
TEMPRA_API void tempra_stream_free(tempra_stream *stream);

/* As the session's functions. The state's memory grows as needed, up to the bounds of --dim. After
   a failure the state is as it was, or else every later run fails until it is reset or set. */
TEMPRA_API tempra_error *tempra_stream_run(tempra_stream *stream, const tempra_tensor *inputs,
                                           size_t input_count, tempra_tensors **outputs);
TEMPRA_API tempra_error *tempra_stream_run_into(tempra_stream *stream, const tempra_tensor *inputs,
                                                size_t input_count, const tempra_buffer *outputs,
                                                size_t output_count);

/* The state as the tensors that the model's inputs would be given, under their names. Before the
   first run there are none, and setting none is a reset. */
TEMPRA_API tempra_error *tempra_stream_get_state(const tempra_stream *stream,
                                                 tempra_tensors **state);
TEMPRA_API tempra_error *tempra_stream_set_state(tempra_stream *stream, const tempra_tensor *state,
                                                 size_t count);

/* With --grad and --derivative, a session runs that derivative in place of the model. The forward
   and backward passes of a vjp (reverse mode) can also run separately. A tape holds what the
   forward pass saves for the backward pass. Only one thread may use a tape at a time, and it must
   be freed before its session. */
typedef struct tempra_tape tempra_tape;

/* Takes the model's inputs and the weights that --grad names, and gives the model's outputs. */
TEMPRA_API tempra_error *tempra_session_forward(const tempra_session *session,
                                                const tempra_tensor *inputs, size_t input_count,
                                                uint64_t seed, tempra_tensors **outputs,
                                                tempra_tape **tape);
/* Takes the forward pass's inputs, unchanged, followed by the gradients of its outputs. A second
   call with the same tape first repeats the forward pass, with the same seed. */
TEMPRA_API tempra_error *tempra_tape_backward(tempra_tape *tape, const tempra_tensor *inputs,
                                              size_t input_count, tempra_tensors **gradients);
TEMPRA_API void tempra_tape_free(tempra_tape *tape);

/* A low-level call with plain pointers, for a framework that knows its tensors' shapes and owns
   their memory. Only the free dimensions are checked. Every input and output must be a dense,
   aligned tensor of numbers, whose size follows from the free dimensions. */
enum { TEMPRA_BOTH_PASSES, TEMPRA_FORWARD_PASS, TEMPRA_BACKWARD_PASS };
typedef struct {
    int32_t pass;         /* A single pass needs a model with ai.tempra.Pause, run on this CPU. */
    const int64_t *dims;  /* A size for each free dimension. */
    void *const *tensors; /* The inputs of that pass, and then its outputs. */
    size_t tensor_count;
    /* Needed for a single pass, and aligned to 64 bytes. The backward pass needs the contents that
       the forward pass left, or a copy of them, and may overwrite them. */
    tempra_buffer workspace;
} tempra_arguments;

TEMPRA_API tempra_error *tempra_session_call(const tempra_session *session,
                                             const tempra_arguments *call);
TEMPRA_API tempra_error *tempra_session_workspace_bytes(const tempra_session *session,
                                                        const int64_t *dims, size_t *bytes);

/* Random inputs from the session's seed: floats in [-1, 1), any value for 8-bit integers, and 0 or
   1 for other types, since those may be indices. Each free dimension is 1, or as near to 1 as its
   bounds allow. */
TEMPRA_API tempra_error *tempra_session_sample_inputs(const tempra_session *session,
                                                      tempra_tensors **inputs);

/* Times are in seconds per run. Very short runs are timed in groups, and each group's mean counts
   as one timing. */
typedef struct {
    int64_t runs;
    double median, mean, fastest, slowest;
    size_t kernel_count; /* 0 unless the session was made with --profile. */
    const tempra_kernel *const *kernels;
    /* For one run on a bare-metal target, and otherwise 0. */
    int64_t instructions; /* These are not cycles. 0 with a runner that cannot count them. */
    int64_t flash_bytes;  /* Code, weights and library routines. 0 without --profile. */
    int64_t ram_bytes;    /* The workspace, inputs, outputs, state and stack. */
    int64_t stack_bytes;
} tempra_benchmark;

/* Warms up, then runs for about `seconds`. */
TEMPRA_API tempra_error *tempra_session_benchmark(const tempra_session *session,
                                                  const tempra_tensor *inputs, size_t input_count,
                                                  double seconds, tempra_benchmark **benchmark);
TEMPRA_API void tempra_benchmark_free(tempra_benchmark *benchmark);

/* Targets */

/* The names that --target takes. NULL past the last. */
TEMPRA_API const char *tempra_target_name(size_t index);
/* Whether the name is that of a microcontroller. */
TEMPRA_API int32_t tempra_target_is_bare_metal(const char *name);

typedef struct {
    const char *name; /* With its features, and never "native". */
    const char *summary;
    const char *compiler, *runner; /* Commands; `runner` is NULL if it needs none. */
    int can_build, can_run;
    const char *problem; /* Why not, and what to install; otherwise NULL. */
} tempra_target_info;

/* Builds and runs a small program with the options' --target, --cc and --runner. */
TEMPRA_API tempra_error *tempra_target_probe(const tempra_options *options,
                                             tempra_target_info **info);
TEMPRA_API void tempra_target_info_free(tempra_target_info *info);

#ifdef __cplusplus
}
#endif

#endif
