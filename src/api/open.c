// Opening sessions, and describing them.
#include "api/api.h"

#include "api/namesakes.h"
#include "api/owned.h"
#include "base/cores.h"
#include "base/text.h"
#include "grad/grad.h"
#include "ops/core/lower.h"
#include "session/signature.h"

#include <string.h>

Session *api_load_library(Arena *arena, const tempra_model *model, const tempra_options *options) {
    const CompileOptions *wanted = &options->compile;
    const char *conflict = options->needs_onnx, *label = printable(arena, model->library);
    Session *session = session_load(arena, model->library, &options->session);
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

// Reads up to `count` axes, and leaves the rest at -1. Returns NULL if they do not fit the values.
static const int32_t *read_axes(Arena *arena, const char **text,
                                const tempra_value_info *const *values, size_t count) {
    static const char digits[] = "-0123456789abcdef";
    const size_t given = strspn(*text, digits);
    int32_t *axes = NEW_ARRAY(arena, int32_t, count);
    bool fits = given <= count && strspn(*text, "-") < given;
    for (size_t i = 0; fits && i < count; i++) {
        axes[i] = i < given ? (int32_t)(strchr(digits, (*text)[i]) - digits) - 1 : -1;
        fits = axes[i] < max_int(values[i]->rank, 0);
    }
    *text += given;
    return fits ? axes : NULL;
}

static const tempra_batching *const *read_batchings(Arena *arena, const Session *session,
                                                    size_t *count) {
    const ModelValues *values = &session->values;
    VECTOR(const tempra_batching *) list = {0};
    for (const char *text = session->model.batchings; text && *text; text += *text != '\0') {
        tempra_batching *batching = NEW(arena, tempra_batching);
        batching->input_axes = read_axes(arena, &text, values->inputs, values->input_count);
        batching->pools = *text == '*';
        text += *text != '\0';
        batching->output_axes = read_axes(arena, &text, values->outputs, values->output_count);
        if (!batching->input_axes || !batching->output_axes)
            fail(arena_errors(arena), ERROR_INPUT, "the built model's description is damaged");
        PUSH(arena, &list, batching);
    }
    *count = list.count;
    PUSH(arena, &list, NULL); // So that an empty list has an address.
    return session->model.batchings ? list.items : NULL;
}

static tempra_session_info describe(Arena *arena, const Session *session) {
    const HostModel *model = &session->model;
    const tempra_dim_info **dims = NEW_ARRAY(arena, const tempra_dim_info *, model->dim_count);
    for (int32_t i = 0; i < model->dim_count; i++) {
        const HostDim *dim = &model->dims[i];
        const tempra_dim_info info = {dim->name, dim->lowest, dim->highest};
        dims[i] = arena_copy(arena, &info, sizeof info);
    }
    size_t batching_count;
    const tempra_batching *const *batchings = read_batchings(arena, session, &batching_count);
    return (tempra_session_info){.target = model->target,
                                 .threads = model->threads,
                                 .emulated = session->toolchain.runner.count != 0,
                                 .input_count = session->values.input_count,
                                 .output_count = session->values.output_count,
                                 .free_dim_count = (size_t)model->dim_count,
                                 .inputs = session->values.inputs,
                                 .outputs = session->values.outputs,
                                 .free_dims = dims,
                                 .batching_count = batching_count,
                                 .batchings = batchings,
                                 .has_state = model->state != NULL};
}

typedef struct {
    const tempra_model *model; // NULL if `blueprint` already outlives the session.
    const tempra_options *options;
    Blueprint blueprint;
    tempra_session *handle;
    Arena *building;
} OpenCall;

static void build(void *data) {
    const OpenCall *call = data;
    const Blueprint *blueprint = &call->blueprint;
    call->handle->session = session_for_model(call->building, blueprint->onnx, &blueprint->compile,
                                              &blueprint->session);
}

// For a session that may build again, after the caller has freed the model and the options.
static const Blueprint *lasting_blueprint(OpenCall *call) {
    Arena *arena = call->handle->arena;
    tempra_model *model = (tempra_model *)call->model;
    tempra_options *options = (tempra_options *)call->options;
    if (!model)
        return &call->blueprint;
    call->model = NULL;
    const OnnxModel *onnx = model->onnx;
    if (model->borrowed) {
        const Bytes copy = {arena_copy(arena, onnx->bytes.data, onnx->bytes.length),
                            onnx->bytes.length};
        call->blueprint.onnx =
            onnx_read_bytes(arena, copy, arena_printf(arena, "%s", onnx->label), model->folder);
    } else {
        model->holders++;
        arena_defer(arena, release_model, model);
    }
    if (options->arena) {
        options->holders++;
        arena_defer(arena, release_options, options);
    }
    return &call->blueprint;
}

static Specialiser *new_specialiser(OpenCall *call) {
    const Blueprint *blueprint = lasting_blueprint(call);
    return specialiser_new(call->handle->arena, blueprint->onnx, &blueprint->compile,
                           &blueprint->session);
}

// After a build has failed: passes the failure on, unless knowing the inputs would help.
static void defer(tempra_session *handle, OpenCall *call) {
    const CompileOptions *options = &call->blueprint.compile;
    Arena *arena = handle->arena, *scratch = arena_child(arena);
    Errors *errors = arena_errors(arena);
    if (public_kind(errors->kind) != ERROR_UNSUPPORTED)
        fail_again(errors);
    handle->reason = arena_printf(arena, "%s", errors->message);
    if (lower_or_ask(scratch, call->blueprint.onnx, &options->bindings, pull_back,
                     &(InputNeeds){0}))
        fail(errors, ERROR_UNSUPPORTED, "%s", handle->reason);
    const SessionOptions *tools = &call->blueprint.session;
    const Toolchain toolchain =
        toolchain_choose(scratch, &options->target, tools->compiler, tools->runner);
    handle->specialiser = new_specialiser(call);
    const ModelValues *values = specialiser_values(handle->specialiser);
    handle->info = (tempra_session_info){
        .target = options->target.name,
        .threads = tools->threads == ALL_USABLE_CORES ? usable_cores() : options->threads,
        .emulated = toolchain.runner.count != 0,
        .input_count = values->input_count,
        .output_count = values->output_count,
        .inputs = values->inputs,
        .outputs = values->outputs,
        .deferred = 1,
        .has_state = options->bindings.states.count > 0};
    arena_free(scratch);
}

static void open_onnx(void *data) {
    OpenCall *call = data;
    tempra_session *handle = call->handle;
    Arena *arena = handle->arena;
    call->building = arena_child(arena);
    if (!attempt(arena_errors(arena), build, call)) {
        arena_free(call->building);
        defer(handle, call);
        return;
    }
    handle->info = describe(arena, handle->session);
    if (handle->session->model.assumes_not_one)
        handle->specialiser = new_specialiser(call);
}

tempra_session *api_open_blueprint(Arena *arena, const Blueprint *blueprint) {
    OpenCall call = {.blueprint = *blueprint, .handle = NEW(arena, tempra_session)};
    call.handle->arena = arena;
    open_onnx(&call);
    return call.handle;
}

// A model may be invalid only as long as one name means one size, as with a mask that is named
// like the cache but is one longer.
static void open_with_namesakes(OpenCall *call) {
    Arena *arena = call->handle->arena;
    Errors *errors = arena_errors(arena);
    Namesakes *namesakes = namesakes_find(arena, &call->blueprint);
    if (attempt(errors, open_onnx, call)) {
        if (namesakes)
            namesakes_keep(call->handle->namesakes = namesakes, lasting_blueprint(call));
        return;
    }
    if (!namesakes || errors->kind != ERROR_INPUT)
        fail_again(errors);
    const char *first = arena_printf(arena, "%s", errors->message);
    call->blueprint = namesakes_all_apart(arena, namesakes, lasting_blueprint(call));
    if (!attempt(errors, open_onnx, call))
        fail(errors, ERROR_INPUT, "%s", first);
}

static void *open_session(Arena *arena, void *data) {
    OpenCall *call = data;
    tempra_session *handle = call->handle = NEW(arena, tempra_session);
    const OnnxModel *onnx = call->model->onnx;
    handle->arena = arena;
    if (!onnx) {
        handle->session = api_load_library(arena, call->model, call->options);
        handle->info = describe(arena, handle->session);
        return handle;
    }
    // Not the file's name, so that a copy of the model finds the same entry in the cache.
    call->blueprint = (Blueprint){onnx, api_model_options(arena, call->options, onnx, "model"),
                                  call->options->session};
    open_with_namesakes(call);
    onnx_give_back_pages(onnx);
    return handle;
}

tempra_error *tempra_session_new(const tempra_model *model, const tempra_options *options,
                                 tempra_session **session) {
    return api_make(open_session, &(OpenCall){model, .options = api_options(options)},
                    (void *)session);
}

void tempra_session_free(tempra_session *session) {
    if (session)
        arena_free(session->arena);
}

const tempra_session_info *tempra_session_describe(const tempra_session *session) {
    return &session->info;
}
