// Opens sessions.
#include "session/session.h"

#include "base/cores.h"
#include "base/file.h"
#include "base/text.h"
#include "base/uses.h"
#include "session/library.h"
#include "session/pool.h"

#include <inttypes.h>

static void map_weights(Arena *arena, Session *session, const char *path) {
    if (!session->model.weights_bytes)
        return;
    ASSERT(arena_errors(arena), path);
    const Bytes weights = file_map(arena, path);
    if (weights.length != session->model.weights_bytes)
        fail(arena_errors(arena), ERROR_INPUT,
             "%s has %zu bytes, but the model needs %" PRIu64 "; use the file written with it",
             printable(arena, path), weights.length, session->model.weights_bytes);
    session->weights = weights.data;
}

static void let_go(void *session) {
    ((Session *)session)->model.hold(-1);
}

// Libraries of earlier formats keep the threads that they were built with.
static void choose_threads(Arena *arena, Session *session) {
    HostModel *model = &session->model;
    const int wanted = session->options.threads;
    if (!model->takes_team)
        return;
    if (wanted)
        model->threads = wanted > 0 ? wanted : (int)min_int(usable_cores(), MOST_THREADS);
    if (model->threads > 1)
        pool_hold(arena);
}

static void load(Arena *arena, Session *session, const Built *built, const char *label) {
    const HostModel *model = library_load(arena, built->product, label);
    memcpy(&session->model, model,
           model->version < 3   ? offsetof(HostModel, hold)
           : model->version < 4 ? offsetof(HostModel, batchings)
                                : sizeof *model);
    if (!model->supported()) {
        if (session->model.hold)
            fail(arena_errors(arena), ERROR_UNSUPPORTED, "%s cannot run: %s", label,
                 target_find(arena, model->target).tools->no_device);
        fail(arena_errors(arena), ERROR_UNSUPPORTED,
             "%s needs the instructions of target %s, which this CPU lacks; compile it with "
             "--target native",
             label, printable(arena, model->target));
    }
    if (session->model.hold) {
        model->hold(1);
        arena_defer(arena, let_go, session);
    }
    map_weights(arena, session, built->weights);
    choose_threads(arena, session);
}

static Session *session_new(Arena *arena, const SessionOptions *options) {
    Session *session = NEW(arena, Session);
    session->options = *options;
    session->options.compiler = session->options.runner = NULL;
    session->pool = run_pool_new(arena);
    return session;
}

Session *session_build(Arena *arena, const Target *target, const Recipe *recipe,
                       const SessionOptions *options) {
    Session *session = session_new(arena, options);
    session->toolchain = toolchain_choose(arena, target, options->compiler, options->runner);
    session->toolchain.progress = options->progress;
    const Toolchain *toolchain = &session->toolchain;
    session->only_benchmarks =
        needs_harness(toolchain, options) && recipe->bindings && recipe->bindings->states.count;
    if (session->only_benchmarks && !recipe->firmware)
        fail_for_state(arena);
    toolchain_require_compiler(arena, toolchain);
    toolchain_require_runner(arena, toolchain);
    Arena *building = arena_child(arena);
    Cache *cache = cache_open(building);
    if (needs_harness(toolchain, options)) {
        const Built built = build_cached(building, cache, toolchain, recipe, PRODUCT_PROGRAM);
        session->program = built.product;
        session->weights_path = built.weights;
        session->model = harness_describe(arena, session);
        if (recipe->firmware)
            session->flash_bytes =
                build_for_flash(building, toolchain, recipe->firmware, session->model.name) +
                (int64_t)session->model.weights_bytes;
    } else {
        const Built built = build_cached(building, cache, toolchain, recipe, PRODUCT_LIBRARY);
        load(arena, session, &built, "the model's library");
        arena_free(building);
    }
    session->values = values_describe(arena, &session->model);
    return session;
}

const char *weights_beside(Arena *arena, const char *library) {
    return path_join(arena, path_directory(arena, library),
                     arena_printf(arena, "%s.weights", path_stem(arena, library)));
}

void enter_library_files(Arena *arena, const char *path) {
    uses_read(arena, path);
    uses_read(arena, weights_beside(arena, path));
}

Session *session_load(Arena *arena, const char *path, const SessionOptions *options) {
    Session *session = session_new(arena, options);
    load(arena, session, &(Built){path, weights_beside(arena, path)}, printable(arena, path));
    session->values = values_describe(arena, &session->model);
    return session;
}
