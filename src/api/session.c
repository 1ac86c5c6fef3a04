// Sessions: opening, describing, running and timing.
#include "api/api.h"

#include "base/text.h"
#include "session/signature.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_BENCHMARK_SECONDS = 86400 };

Session *api_load_library(Arena *arena, const tempra_model *model, const tempra_options *options) {
    const CompileOptions *wanted = &options->compile;
    const char *conflict = options->needs_onnx, *label = printable(arena, model->library);
    Session *session = session_load(arena, model->library, options->session.seed);
    const HostModel *built = &session->model;
    if (wanted->target.name && strcmp(wanted->target.name, built->target) != 0)
        conflict = "--target";
    if (wanted->threads && wanted->threads != built->threads)
        conflict = "--threads";
    if (conflict)
        fail(arena_errors(arena), ERROR_USAGE,
             "%s is already built (for %s, with --threads %d), so %s cannot apply; give the ONNX "
             "file instead",
             label, printable(arena, built->target), (int)built->threads, conflict);
    if (wanted->profile && !built->kernel_count)
        fail(arena_errors(arena), ERROR_USAGE,
             "%s cannot be profiled; save it with --shared --profile, or give the ONNX file",
             label);
    signature_narrow(arena, &session->model, &wanted->bindings);
    return session;
}

static tempra_session_info describe(Arena *arena, const Session *session) {
    const HostModel *model = &session->model;
    const tempra_dim_info **dims = NEW_ARRAY(arena, const tempra_dim_info *, model->dim_count);
    for (int32_t i = 0; i < model->dim_count; i++) {
        const HostDim *dim = &model->dims[i];
        const tempra_dim_info info = {dim->name, dim->lowest, dim->highest};
        dims[i] = arena_copy(arena, &info, sizeof info);
    }
    return (tempra_session_info){.target = model->target,
                                 .threads = model->threads,
                                 .emulated = session->toolchain.runner.count != 0,
                                 .input_count = session->values.input_count,
                                 .output_count = session->values.output_count,
                                 .free_dim_count = (size_t)model->dim_count,
                                 .inputs = session->values.inputs,
                                 .outputs = session->values.outputs,
                                 .free_dims = dims};
}

typedef struct {
    const tempra_model *model;
    const tempra_options *options;
    tempra_session **session;
} OpenCall;

static Session *build(Arena *arena, const OpenCall *call) {
    // Not the file's name, so that a copy of the model finds the same entry in the cache.
    const CompileOptions options = api_compile_options(arena, call->options, "model");
    const Recipe recipe = model_recipe(arena, call->model->onnx, &options);
    return session_build(arena, &options.target, &recipe, &call->options->session);
}

static void open_session(Arena *arena, void *data) {
    const OpenCall *call = data;
    tempra_session *handle = NEW(arena, tempra_session);
    handle->arena = arena;
    handle->session = call->model->onnx ? build(arena, call)
                                        : api_load_library(arena, call->model, call->options);
    handle->info = describe(arena, handle->session);
    *call->session = handle;
}

tempra_error *tempra_session_new(const tempra_model *model, const tempra_options *options,
                                 tempra_session **session) {
    *session = NULL;
    return api_call(open_session, &(OpenCall){model, api_options(options), session}, true);
}

void tempra_session_free(tempra_session *session) {
    if (session)
        arena_free(session->arena);
}

const tempra_session_info *tempra_session_describe(const tempra_session *session) {
    return &session->info;
}

// This is the hot path, so it makes no arena and does not clear the Errors.
static tempra_error *perform(const tempra_session *session, Run *run, tempra_tensors **outputs) {
    Errors errors;
    const bool succeeded = session_run(session->session, run, &errors);
    if (outputs)
        *outputs = run->outputs;
    return succeeded ? NULL : api_error(&errors);
}

tempra_error *tempra_session_run(const tempra_session *session, const tempra_tensor *inputs,
                                 size_t input_count, tempra_tensors **outputs) {
    return perform(session, &(Run){.inputs = inputs, .input_count = input_count}, outputs);
}

tempra_error *tempra_session_measure(const tempra_session *session, const tempra_tensor *inputs,
                                     size_t input_count, tempra_tensors **outputs) {
    Run run = {.inputs = inputs, .input_count = input_count, .measure_only = true};
    return perform(session, &run, outputs);
}

tempra_error *tempra_session_run_into(const tempra_session *session, const tempra_tensor *inputs,
                                      size_t input_count, const tempra_buffer *outputs,
                                      size_t output_count) {
    Run run = {.inputs = inputs,
               .input_count = input_count,
               .into_buffers = true,
               .buffers = outputs,
               .buffer_count = output_count};
    return perform(session, &run, NULL);
}

typedef struct {
    const Session *session;
    tempra_tensors **inputs;
} SampleCall;

static void sample(Arena *arena, void *data) {
    const SampleCall *call = data;
    const Session *session = call->session;
    const tempra_tensor *inputs =
        signature_sample(arena, &session->values, &session->model, session->options.seed);
    *call->inputs = tensors_owning(arena, inputs, session->values.input_count);
}

tempra_error *tempra_session_sample_inputs(const tempra_session *session, tempra_tensors **inputs) {
    *inputs = NULL;
    return api_call(sample, &(SampleCall){session->session, inputs}, true);
}

typedef struct {
    const Session *session;
    Run run;
    double seconds;
    tempra_benchmark **result;
} BenchmarkCall;

static int ascending(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static tempra_benchmark summarise(Arena *arena, const HostModel *model, Timing *timing) {
    const int count = timing->sample_count;
    double *samples = timing->samples, total = 0;
    qsort(samples, (size_t)count, sizeof *samples, ascending);
    for (int i = 0; i < count; i++)
        total += samples[i];
    const tempra_kernel **kernels = NEW_ARRAY(arena, const tempra_kernel *, model->kernel_count);
    for (int32_t i = 0; i < model->kernel_count; i++) {
        const tempra_kernel kernel = {arena_printf(arena, "%s", model->kernels[i].kind),
                                      arena_printf(arena, "%s", model->kernels[i].nodes),
                                      timing->operations[i], timing->seconds[i]};
        kernels[i] = arena_copy(arena, &kernel, sizeof kernel);
    }
    return (tempra_benchmark){.runs = timing->runs,
                              .median = (samples[(count - 1) / 2] + samples[count / 2]) / 2,
                              .mean = total / count,
                              .fastest = samples[0],
                              .slowest = samples[count - 1],
                              .kernel_count = (size_t)model->kernel_count,
                              .kernels = kernels};
}

static void time_session(Arena *arena, void *data) {
    BenchmarkCall *call = data;
    const HostModel *model = &call->session->model;
    if (!(call->seconds >= 0 && call->seconds <= LONGEST_BENCHMARK_SECONDS))
        fail(arena_errors(arena), ERROR_USAGE, "a benchmark takes from 0 to %d seconds, not %g",
             LONGEST_BENCHMARK_SECONDS, call->seconds);
    Timing *timing = call->run.timing = NEW(arena, Timing);
    timing->budget = call->seconds;
    timing->seconds = NEW_ARRAY(arena, double, model->kernel_count);
    timing->operations = NEW_ARRAY(arena, double, model->kernel_count);
    if (!session_run(call->session, &call->run, arena_errors(arena)))
        fail_again(arena_errors(arena));
    tensors_free(call->run.outputs);
    tempra_benchmark *result = api_result(arena, sizeof *result);
    *result = summarise(arena, model, timing);
    *call->result = result;
}

tempra_error *tempra_session_benchmark(const tempra_session *session, const tempra_tensor *inputs,
                                       size_t input_count, double seconds,
                                       tempra_benchmark **benchmark) {
    *benchmark = NULL;
    BenchmarkCall call = {
        session->session, {.inputs = inputs, .input_count = input_count}, seconds, benchmark};
    return api_call(time_session, &call, true);
}

void tempra_benchmark_free(tempra_benchmark *benchmark) {
    api_result_free(benchmark);
}
