// Running and timing sessions.
#include "api/api.h"

#include "api/namesakes.h"
#include "base/text.h"
#include "session/signature.h"
#include "session/stream.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_BENCHMARK_SECONDS = 86400 };

static const Session *session_for(Arena *arena, const tempra_session *handle, Run *run) {
    return handle->specialiser ? specialiser_choose(arena, handle->specialiser, run)
                               : handle->session;
}

typedef struct {
    const tempra_session *handle;
    Run *run;
} RunCall;

static void run_specialised(Arena *arena, void *data) {
    const RunCall *call = data;
    if (!session_run(session_for(arena, call->handle, call->run), call->run, arena_errors(arena)))
        fail_again(arena_errors(arena));
}

// This is the hot path, so with one build it makes no arena and does not clear the Errors.
static tempra_error *run_as_named(const tempra_session *session, Run *run) {
    Errors errors;
    if (session->specialiser)
        return api_call(run_specialised, &(RunCall){session, run});
    return session_run(session->session, run, &errors) ? NULL : api_error(&errors);
}

static void run_with_namesakes(Arena *arena, void *data) {
    const RunCall *call = data;
    Errors *errors = arena_errors(arena);
    Run *run = call->run;
    const char *dispute;
    const tempra_session *handle = namesakes_choose(arena, call->handle, run, &dispute);
    if (session_run(session_for(arena, handle, run), run, errors))
        return;
    if (dispute && run->status == STATUS_DIMENSION)
        fail(errors, ERROR_INPUT, "%s, and %s", dispute, errors->message);
    fail_again(errors);
}

// Until inputs have disagreed about a name, they are examined only after they were refused.
tempra_error *api_perform(const tempra_session *session, Run *run, tempra_tensors **outputs) {
    tempra_error *error = NULL;
    bool examines =
        session->namesakes && (session->specialiser || namesakes_have_parted(session->namesakes));
    if (!examines) {
        error = run_as_named(session, run);
        examines = error && session->namesakes && !run->has_run &&
                   tempra_error_kind(error) == TEMPRA_ERROR_INPUT;
    }
    if (examines) {
        tempra_error_free(error);
        error = api_call(run_with_namesakes, &(RunCall){session, run});
    }
    if (outputs)
        *outputs = run->outputs;
    return error;
}

tempra_error *tempra_session_run(const tempra_session *session, const tempra_tensor *inputs,
                                 size_t input_count, tempra_tensors **outputs) {
    return api_perform(session, &(Run){.inputs = inputs, .input_count = input_count}, outputs);
}

tempra_error *tempra_session_measure(const tempra_session *session, const tempra_tensor *inputs,
                                     size_t input_count, tempra_tensors **outputs) {
    Run run = {.inputs = inputs, .input_count = input_count, .measure_only = true};
    return api_perform(session, &run, outputs);
}

tempra_error *tempra_session_run_into(const tempra_session *session, const tempra_tensor *inputs,
                                      size_t input_count, const tempra_buffer *outputs,
                                      size_t output_count) {
    Run run = {.inputs = inputs,
               .input_count = input_count,
               .into_buffers = true,
               .buffers = outputs,
               .buffer_count = output_count};
    return api_perform(session, &run, NULL);
}

static tempra_error *perform_call(const tempra_session *session, Run *run) {
    Errors errors;
    if (!session->session)
        return api_error(&(Errors){.kind = ERROR_USAGE,
                                   .message = "such a call needs a session that is not deferred"});
    return session_run(session->session, run, &errors) ? NULL : api_error(&errors);
}

tempra_error *tempra_session_call(const tempra_session *session, const tempra_arguments *call) {
    return perform_call(session, &(Run){.call = call});
}

tempra_error *tempra_session_workspace_bytes(const tempra_session *session, const int64_t *dims,
                                             size_t *bytes) {
    Run run = {.call = &(tempra_arguments){.dims = dims}, .measure_only = true};
    tempra_error *error = perform_call(session, &run);
    *bytes = run.workspace_bytes;
    return error;
}

struct tempra_tape {
    const tempra_session *session;
    Tape tape;
};

tempra_error *tempra_session_forward(const tempra_session *session, const tempra_tensor *inputs,
                                     size_t input_count, uint64_t seed, tempra_tensors **outputs,
                                     tempra_tape **tape) {
    *outputs = NULL;
    *tape = malloc(sizeof **tape);
    if (!*tape)
        return api_error(&(Errors){.kind = ERROR_SYSTEM, .message = "out of memory"});
    **tape = (tempra_tape){session, {.seed = seed}};
    Run run = {.inputs = inputs, .input_count = input_count, .tape = &(*tape)->tape};
    tempra_error *error = api_perform(session, &run, outputs);
    if (error) {
        free(*tape);
        *tape = NULL;
    }
    return error;
}

tempra_error *tempra_tape_backward(tempra_tape *tape, const tempra_tensor *inputs,
                                   size_t input_count, tempra_tensors **gradients) {
    Run run = {.inputs = inputs, .input_count = input_count, .tape = &tape->tape, .backward = true};
    return api_perform(tape->session, &run, gradients);
}

void tempra_tape_free(tempra_tape *tape) {
    if (tape)
        tape_release(&tape->tape);
    free(tape);
}

static void *sample(Arena *arena, void *data) {
    const tempra_session *handle = data;
    const Session *session = handle->session;
    if (!session)
        fail(arena_errors(arena), ERROR_UNSUPPORTED, "inputs cannot be made up, so give them: %s",
             handle->reason);
    const tempra_tensor *inputs =
        signature_sample(arena, &session->values, &session->model, session->options.seed);
    return tensors_owning(arena, inputs, session->values.input_count);
}

tempra_error *tempra_session_sample_inputs(const tempra_session *session, tempra_tensors **inputs) {
    return api_make(sample, (void *)session, (void *)inputs);
}

typedef struct {
    const tempra_session *handle;
    Run run;
    double seconds;
    Stream stream;
} BenchmarkCall;

static tempra_benchmark summarise(Arena *arena, const Session *session, Timing *timing) {
    const HostModel *model = &session->model;
    const Counts *counts = &timing->counts;
    const int count = timing->sample_count;
    double *samples = timing->samples, total = 0;
    sort_reals(samples, (size_t)count);
    for (int i = 0; i < count; i++)
        total += samples[i];
    const tempra_kernel **kernels = NEW_ARRAY(arena, const tempra_kernel *, model->kernel_count);
    for (int32_t i = 0; i < model->kernel_count; i++) {
        const tempra_kernel kernel = {arena_printf(arena, "%s", model->kernels[i].kind),
                                      arena_printf(arena, "%s", model->kernels[i].nodes),
                                      timing->operations[i], timing->seconds[i],
                                      (int64_t)counts->kernels[i]};
        kernels[i] = arena_copy(arena, &kernel, sizeof kernel);
    }
    return (tempra_benchmark){.runs = timing->runs,
                              .median = (samples[(count - 1) / 2] + samples[count / 2]) / 2,
                              .mean = total / count,
                              .fastest = samples[0],
                              .slowest = samples[count - 1],
                              .kernel_count = (size_t)model->kernel_count,
                              .kernels = kernels,
                              .instructions = counts->instructions,
                              .flash_bytes = session->flash_bytes,
                              .ram_bytes = counts->buffer_bytes + counts->stack_bytes,
                              .stack_bytes = counts->stack_bytes};
}

static void *time_session(Arena *arena, void *data) {
    BenchmarkCall *call = data;
    const char *dispute;
    const tempra_session *handle = namesakes_choose(arena, call->handle, &call->run, &dispute);
    const Session *session = session_for(arena, handle, &call->run);
    const HostModel *model = &session->model;
    if (!(call->seconds >= 0 && call->seconds <= LONGEST_BENCHMARK_SECONDS))
        fail(arena_errors(arena), ERROR_USAGE, "a benchmark takes from 0 to %d seconds, not %g",
             LONGEST_BENCHMARK_SECONDS, call->seconds);
    Timing *timing = call->run.timing = NEW(arena, Timing);
    timing->budget = call->seconds;
    timing->seconds = NEW_ARRAY(arena, double, model->kernel_count);
    timing->operations = NEW_ARRAY(arena, double, model->kernel_count);
    timing->counts.kernels = NEW_ARRAY(arena, double, model->kernel_count);
    if (!session_run(session, &call->run, arena_errors(arena)))
        fail_again(arena_errors(arena));
    tempra_tensors_free(call->run.outputs);
    tempra_benchmark *result = api_result(arena, sizeof *result);
    *result = summarise(arena, session, timing);
    return result;
}

tempra_error *tempra_session_benchmark(const tempra_session *session, const tempra_tensor *inputs,
                                       size_t input_count, double seconds,
                                       tempra_benchmark **benchmark) {
    BenchmarkCall call = {
        session, {.inputs = inputs, .input_count = input_count}, .seconds = seconds};
    call.run.stream = session->info.has_state ? &call.stream : NULL;
    tempra_error *error = api_make(time_session, &call, (void *)benchmark);
    stream_clear(&call.stream);
    return error;
}

void tempra_benchmark_free(tempra_benchmark *benchmark) {
    api_result_free(benchmark);
}
