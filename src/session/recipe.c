// The recipe for an ONNX model: its cache key, and the call of the compiler on a miss.
#include "ops/core/custom.h"
#include "session/device.h"
#include "session/fingerprint.h"
#include "session/session.h"

// Past this, weights would take longer to assemble and link than to map from a file of their own.
enum { LARGEST_LINKED_MODEL = 4 << 20 };

typedef struct {
    const OnnxModel *model;
    CompileOptions options;
} Source;

static EmittedFiles emit_model(Arena *arena, const void *data, const char *directory) {
    const Source *source = data;
    struct Bundle *bundle = compile_plans(arena, source->model, &source->options);
    const EmittedFiles files = compile_emit(arena, bundle, &source->options, directory);
    // Or the cache would keep the new weights under the key of the old ones.
    onnx_require_unchanged(arena, source->model);
    return files;
}

static void add_elements(Hasher *hasher, const Tensor *tensor) {
    hasher_add_integer(hasher, tensor->type);
    if (tensor->type != TYPE_STRING) {
        hasher_add(hasher, tensor->data, tensor_bytes(tensor));
        return;
    }
    const String *strings = tensor->data;
    for (int64_t i = 0, count = tensor_count(tensor); i < count; i++) {
        hasher_add_integer(hasher, (int64_t)strings[i].length);
        hasher_add(hasher, strings[i].data, strings[i].length);
    }
}

static void add_shape(Hasher *hasher, const InputBinding *binding) {
    hasher_add_string(hasher, binding->input);
    hasher_add_integer(hasher, binding->tensor.rank);
    hasher_add(hasher, binding->tensor.dims, (size_t)binding->tensor.rank * sizeof(int64_t));
}

static void add_strings(Hasher *hasher, Strings strings) {
    hasher_add_integer(hasher, (int64_t)strings.count);
    for (size_t i = 0; i < strings.count; i++)
        hasher_add_string(hasher, strings.items[i]);
}

static void add_bindings(Hasher *hasher, const Bindings *bindings) {
    add_strings(hasher, bindings->gradients);
    add_strings(hasher, bindings->gradient_outputs);
    hasher_add_integer(hasher, (int64_t)bindings->operators.count);
    for (size_t i = 0; i < bindings->operators.count; i++)
        hasher_add_string(hasher, bindings->operators.items[i]->text);
    add_strings(hasher, bindings->sources);
    hasher_add_integer(hasher, (int64_t)bindings->states.count);
    for (size_t i = 0; i < bindings->states.count; i++) {
        hasher_add_string(hasher, bindings->states.items[i].input);
        hasher_add_string(hasher, bindings->states.items[i].output);
    }
    hasher_add_integer(hasher, (int64_t)bindings->dims.count);
    for (size_t i = 0; i < bindings->dims.count; i++) {
        hasher_add_string(hasher, bindings->dims.items[i].name);
        hasher_add_integer(hasher, bindings->dims.items[i].size);
        hasher_add_integer(hasher, bindings->dims.items[i].is_bound);
    }
    hasher_add_integer(hasher, (int64_t)bindings->shapes.count);
    for (size_t i = 0; i < bindings->shapes.count; i++)
        add_shape(hasher, &bindings->shapes.items[i]);
    hasher_add_integer(hasher, (int64_t)bindings->constants.count);
    for (size_t i = 0; i < bindings->constants.count; i++) {
        add_shape(hasher, &bindings->constants.items[i]);
        add_elements(hasher, &bindings->constants.items[i].tensor);
    }
}

// Every field of CompileOptions belongs here, or the cache would answer with another build.
static void add_options(Hasher *hasher, const CompileOptions *options) {
    hasher_add_string(hasher, options->name);
    hasher_add_string(hasher, options->target.name);
    hasher_add_string(hasher, options->variant ? options->variant : "");
    add_bindings(hasher, &options->bindings);
    const int64_t choices[] = {options->weights,  options->threads,    options->unoptimised,
                               options->verify,   options->host,       options->profile,
                               options->bfloat16, options->derivative, options->hosts_team};
    hasher_add(hasher, choices, sizeof choices);
    const DeviceLimits limits = lesser_limits(options->limits, options->target.device.limits);
    hasher_add(hasher, &limits, sizeof limits);
}

static Recipe recipe_for(Arena *arena, const OnnxModel *model, const CompileOptions *options,
                         bool host) {
    Source *source = NEW(arena, Source);
    *source = (Source){model, *options};
    source->options.host = host;
    source->options.profile &= host;
    Hasher hasher = hasher_start();
    add_options(&hasher, &source->options);
    hasher_add_string(&hasher, model_fingerprint(arena, model).hex);
    // A session may have changed these since the model was read.
    for (size_t i = 0; i < model->graph.input_count; i++)
        for (int axis = 0; axis < model->graph.inputs[i].type.rank; axis++)
            hasher_add_string(&hasher, model->graph.inputs[i].type.dims[axis].name);
    return (Recipe){.key = hasher_finish(&hasher),
                    .emit = emit_model,
                    .data = source,
                    .bindings = &source->options.bindings,
                    .threaded = options->threads > 1,
                    .weights_file = options->weights == WEIGHTS_FILE};
}

Recipe model_recipe(Arena *arena, const OnnxModel *model, const CompileOptions *options) {
    onnx_require_unchanged(arena, model);
    Recipe recipe = recipe_for(arena, model, options, true);
    if (options->profile && target_is_bare_metal(&options->target)) {
        const Recipe firmware = recipe_for(arena, model, options, false);
        recipe.firmware = arena_copy(arena, &firmware, sizeof firmware);
    }
    return recipe;
}

Session *session_for_model(Arena *arena, const OnnxModel *model, const CompileOptions *compile,
                           const SessionOptions *options) {
    CompileOptions own = *compile;
    ask_device(arena, &own.target, options);
    const Toolchain toolchain =
        toolchain_choose(arena, &own.target, options->compiler, options->runner);
    if (!needs_harness(&toolchain, options)) {
        own.hosts_team = true;
        own.threads = 1;
        if (own.weights == WEIGHTS_AUTO && onnx_total_bytes(model) > LARGEST_LINKED_MODEL)
            own.weights = WEIGHTS_FILE;
    }
    const Recipe recipe = model_recipe(arena, model, &own);
    return session_build(arena, &own.target, &recipe, options);
}
