// Builds and runs a trial's model. Only inputs ever reach it, never expected outputs.
#include "check/subject.h"

#include "base/text.h"
#include "ir/evaluate.h"
#include "ir/verify.h"
#include "ops/lower.h"
#include "session/cache_folder.h"

#include <string.h>

const InputBinding *find_constant(const Bindings *bindings, const char *name) {
    for (size_t i = 0; name && i < bindings->constants.count; i++)
        if (strcmp(bindings->constants.items[i].input, name) == 0)
            return &bindings->constants.items[i];
    return NULL;
}

Subject subject_reference(Trial *trial, const OnnxModel *model, Bindings bindings) {
    trial_step(trial, "lowering", TEMPRA_OUTCOME_REFUSED);
    const Module *module = lower_model(trial->arena, model, &bindings);
    verify_module(module, "lowering");
    return (Subject){.module = module, .bindings = bindings};
}

static const Session *load_library(Trial *trial, const char *path, tempra_outcome blame) {
    trial_step(trial, "loading the library", blame);
    return session_load(trial->arena, path, trial->session.seed);
}

static const Session *build_through_library(Trial *trial, const Recipe *recipe) {
    Arena *arena = trial->arena;
    const Toolchain toolchain =
        toolchain_choose(arena, &trial->platform->target, trial->session.compiler, NULL);
    const char *folder = scratch_folder(arena, cache_scratch(cache_open(arena)));
    const Words paths = build_saved_library(arena, &toolchain, recipe, folder);
    return load_library(trial, paths.items[paths.count - 1], TEMPRA_OUTCOME_BUILD_ERROR);
}

Subject subject_build(Trial *trial, const OnnxModel *model, Bindings bindings) {
    Arena *arena = trial->arena;
    const Case *test = trial->test;
    if (test->library)
        return (Subject){.session = load_library(trial, test->library, TEMPRA_OUTCOME_INVALID_CASE),
                         .bindings = bindings};
    if (trial->options.evaluate)
        return subject_reference(trial, model, bindings);
    trial_step(trial, "building", TEMPRA_OUTCOME_REFUSED);
    CompileOptions options = trial->compile;
    options.bindings = bindings;
    const Recipe recipe = model_recipe(arena, model, &options);
    if (trial->options.output_folder)
        recipe.emit(arena, recipe.data, trial->options.output_folder);
    const Session *session = trial->options.shared
                                 ? build_through_library(trial, &recipe)
                                 : session_build(arena, &options.target, &recipe, &trial->session);
    return (Subject){.session = session, .bindings = bindings};
}

static tempra_outcome outcome_of_fault(Fault fault) {
    switch (fault) {
    case FAULT_NONE: break;
    case FAULT_STATUS: return TEMPRA_OUTCOME_RUN_ERROR;
    case FAULT_CRASH: return TEMPRA_OUTCOME_CRASH;
    case FAULT_HANG: return TEMPRA_OUTCOME_HANG;
    case FAULT_OVERRUN:
    case FAULT_INPUT_CHANGED: return TEMPRA_OUTCOME_OVERRUN;
    case FAULT_UNSTABLE: return TEMPRA_OUTCOME_UNSTABLE;
    }
    return TEMPRA_OUTCOME_PASSED;
}

static void release_tensors(void *tensors) {
    tensors_free(tensors);
}

static Values run_session(Trial *trial, const Session *session, Values inputs, Timing *timing) {
    Arena *arena = trial->arena;
    tempra_tensor *views = NEW_ARRAY(arena, tempra_tensor, inputs.count);
    for (size_t i = 0; i < inputs.count; i++)
        views[i] = tensor_view(&inputs.items[i].tensor, inputs.items[i].name);
    Run run = {.inputs = views, .input_count = inputs.count, .timing = timing};
    if (!session_run(session, &run, arena_errors(arena))) {
        trial->result.outcome = outcome_of_fault(run.fault);
        fail_again(arena_errors(arena));
    }
    arena_defer(arena, release_tensors, run.outputs);
    Values outputs = {0};
    for (size_t i = 0; i < run.outputs->count; i++) {
        const tempra_tensor *view = &run.outputs->items[i];
        PUSH(arena, &outputs, tensor_value(view->name, tensor_from_view(arena, view)));
    }
    return outputs;
}

typedef struct {
    const Trial *trial;
    const Module *module;
    const Tensor *inputs, *outputs;
} Evaluation;

static void evaluate(void *data) {
    Evaluation *job = data;
    job->outputs =
        evaluate_module(job->trial->arena, job->module, job->inputs, job->trial->session.seed);
}

static Values run_evaluator(Trial *trial, const Module *module, Values inputs) {
    Arena *arena = trial->arena;
    Errors *errors = arena_errors(arena);
    ASSERT(errors, inputs.count == module->input_names.count);
    Tensor *tensors = NEW_ARRAY(arena, Tensor, inputs.count);
    for (size_t i = 0; i < inputs.count; i++)
        tensors[i] = inputs.items[i].tensor;
    Evaluation job = {trial, module, tensors, NULL};
    if (!attempt(errors, evaluate, &job)) {
        if (errors->kind == ERROR_RUN)
            trial->result.outcome = TEMPRA_OUTCOME_RUN_ERROR;
        fail_again(errors);
    }
    Values outputs = {0};
    for (size_t i = 0; i < module->output_names.count; i++)
        PUSH(arena, &outputs, tensor_value(module->output_names.items[i], job.outputs[i]));
    return outputs;
}

Values subject_run(Trial *trial, const Subject *subject, Values inputs, Timing *timing) {
    trial_step(trial, subject->module ? "evaluating" : "running", TEMPRA_OUTCOME_INVALID_CASE);
    Values live = {0};
    for (size_t i = 0; i < inputs.count; i++) {
        if (find_constant(&subject->bindings, inputs.items[i].name))
            continue;
        if (inputs.items[i].kind != ONNX_KIND_TENSOR)
            trial_end(trial, TEMPRA_OUTCOME_REFUSED, "only tensors can be passed to a model");
        PUSH(trial->arena, &live, inputs.items[i]);
    }
    return subject->module ? run_evaluator(trial, subject->module, live)
                           : run_session(trial, subject->session, live, timing);
}
