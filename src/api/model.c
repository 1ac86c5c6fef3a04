// Opening models, and compiling them to files.
#include "api/api.h"

#include "base/process.h"
#include "base/text.h"
#include "session/device.h"
#include "session/library.h"

typedef struct {
    const char *path, *folder;
    Bytes bytes;
} OpenCall;

static tempra_model_info describe(Arena *arena, const OnnxModel *onnx) {
    if (!onnx)
        return (tempra_model_info){"", "", "", "", "", "", 0, 0, 0, NULL, NULL, NULL, ""};
    const char **keys = NEW_ARRAY(arena, const char *, onnx->metadata_count),
               **values = NEW_ARRAY(arena, const char *, onnx->metadata_count);
    for (size_t i = 0; i < onnx->metadata_count; i++) {
        keys[i] = onnx->metadata[i].key;
        values[i] = onnx->metadata[i].value;
    }
    const Digest stamp = onnx_stamp(onnx);
    return (tempra_model_info){.producer_name = onnx->producer_name,
                               .producer_version = onnx->producer_version,
                               .domain = onnx->domain,
                               .description = onnx->doc,
                               .graph_name = onnx->graph.name,
                               .graph_description = onnx->graph.doc,
                               .version = onnx->model_version,
                               .property_count = onnx->metadata_count,
                               .external_file_count = onnx->external_path_count,
                               .property_keys = keys,
                               .property_values = values,
                               .external_files = onnx->external_paths,
                               .stamp = arena_copy(arena, stamp.hex, sizeof stamp.hex)};
}

static void *open_model(Arena *arena, void *data) {
    const OpenCall *call = data;
    tempra_model *model = NEW(arena, tempra_model);
    const char *path = call->path ? arena_printf(arena, "%s", call->path) : NULL;
    *model = (tempra_model){.holders = 1,
                            .arena = arena,
                            .borrowed = !path,
                            .name = path ? path_stem(arena, path) : "model"};
    model->folder = call->folder ? path_absolute(arena, call->folder) : NULL;
    Arena *reading = arena_child(arena);
    uses_open(reading, model->files = uses_new(arena));
    if (!path)
        model->onnx = onnx_read_bytes(arena, call->bytes, "the model", call->folder);
    else if (is_native_code(path))
        model->library = path;
    else
        model->onnx = onnx_read_file(arena, path);
    if (model->library)
        enter_library_files(arena, path);
    arena_free(reading);
    model->info = describe(arena, model->onnx);
    return model;
}

tempra_error *tempra_model_open(const char *path, tempra_model **model) {
    return api_make(open_model, &(OpenCall){.path = path}, (void *)model);
}

tempra_error *tempra_model_from_bytes(const void *data, size_t bytes, const char *folder,
                                      tempra_model **model) {
    return api_make(open_model, &(OpenCall){NULL, folder, {data, bytes}}, (void *)model);
}

typedef struct {
    tempra_model *model;
    void (*release)(void *data);
    void *data;
} HandOver;

static void hand_over(void *data) {
    const HandOver *call = data;
    arena_defer(call->model->arena, call->release, call->data);
    call->model->borrowed = false;
}

tempra_error *tempra_model_own_bytes(tempra_model *model, void (*release)(void *data), void *data) {
    return api_attempt(model->arena, hand_over, &(HandOver){model, release, data});
}

const tempra_model_info *tempra_model_describe(const tempra_model *model) {
    return &model->info;
}

void tempra_model_free(tempra_model *model) {
    if (model && !--model->holders)
        arena_free(model->arena);
}

typedef struct {
    const tempra_model *model;
    const tempra_options *options;
    const char *argument; // The folder, or the stage.
    char **text;
} CompileCall;

static CompileOptions prepare(Arena *arena, const CompileCall *call) {
    if (!call->model->onnx)
        fail(arena_errors(arena), ERROR_INPUT,
             "%s is native code, not an ONNX model; compile the .onnx file",
             printable(arena, call->model->library));
    return api_model_options(arena, call->options, call->model->onnx, call->model->name);
}

static Words write_source(Arena *arena, const CompileCall *call, const CompileOptions *options) {
    if (options->profile)
        fail(arena_errors(arena), ERROR_USAGE, "--profile needs --shared when compiling to files");
    struct Bundle *bundle = compile_plans(arena, call->model->onnx, options);
    const EmittedFiles files = compile_emit(arena, bundle, options, call->argument);
    const char *names[] = {files.source, files.header, files.weights};
    Words paths = {0};
    for (size_t i = 0; i < COUNT_OF(names) && names[i]; i++)
        PUSH(arena, &paths, path_join(arena, call->argument, names[i]));
    return paths;
}

static Words write_library(Arena *arena, const CompileCall *call, const CompileOptions *options) {
    CompileOptions own = *options;
    ask_device(arena, &own.target, &call->options->session);
    Toolchain toolchain =
        toolchain_choose(arena, &own.target, call->options->session.compiler, NULL);
    toolchain.progress = call->options->session.progress;
    own.hosts_team = !own.target.cross.startup;
    const Recipe recipe = model_recipe(arena, call->model->onnx, &own);
    return build_saved_library(arena, &toolchain, &recipe, call->argument);
}

void api_guard_files(Arena *arena, const tempra_model *model, const tempra_options *options) {
    uses_open(arena, uses_new(arena));
    uses_include(arena, model ? model->files : NULL);
    uses_include(arena, options->files);
}

static void compile(Arena *arena, void *data) {
    const CompileCall *call = data;
    if (!*call->argument)
        fail(arena_errors(arena), ERROR_USAGE, "the output folder's name is empty");
    if (call->options->session.threads == ALL_USABLE_CORES)
        fail(arena_errors(arena), ERROR_USAGE,
             "--threads auto is for running a model; to compile one, give a number");
    api_guard_files(arena, call->model, call->options);
    const CompileOptions options = prepare(arena, call);
    const Words paths =
        (call->options->shared ? write_library : write_source)(arena, call, &options);
    Text text = {.arena = arena};
    for (size_t i = 0; i < paths.count; i++)
        text_printf(&text, "%s\n", paths.items[i]);
    if (call->text)
        *call->text = api_text(arena, text_string(&text));
}

tempra_error *tempra_compile(const tempra_model *model, const tempra_options *options,
                             const char *directory, char **paths) {
    if (paths)
        *paths = NULL;
    return api_call(compile, &(CompileCall){model, api_options(options), directory, paths});
}

static void dump(Arena *arena, void *data) {
    const CompileCall *call = data;
    const CompileOptions options = prepare(arena, call);
    *call->text = api_text(arena, compile_dump(arena, call->model->onnx, &options, call->argument));
}

tempra_error *tempra_dump(const tempra_model *model, const tempra_options *options,
                          const char *stage, char **text) {
    *text = NULL;
    return api_call(dump, &(CompileCall){model, api_options(options), stage, text});
}
