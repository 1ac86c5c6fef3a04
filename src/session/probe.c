// Takes a tiny model through the same steps as a real one, so that a compiler without its C
// library, or an emulator without the board or the instructions, is found out too.
#include "session/session.h"

#include "base/text.h"
#include "formats/onnx/model.h"
#include "session/device.h"

enum { PROBE_SECONDS = 30 };

typedef struct {
    Arena *arena;
    Toolchain toolchain;
    Recipe recipe;
    SessionOptions options;
} Probe;

// One square root.
static Recipe probe_recipe(Arena *arena, const Target *target) {
    static const unsigned char model[] =
        "\x08\x08\x42\x02\x10\x0d"                          // Its versions,
        "\x3a\x20"                                          // and a graph:
        "\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Sqrt"            // the node,
        "\x5a\x0b\x0a\x01x\x12\x06\x0a\x04\x08\x01\x12\x00" // a float scalar,
        "\x62\x03\x0a\x01y";                                // and the output.
    return model_recipe(arena,
                        onnx_read_bytes(arena, (Bytes){model, sizeof model - 1}, "the probe", NULL),
                        &(CompileOptions){.name = "model", .target = *target, .threads = 1});
}

static void try_building(void *data) {
    const Probe *probe = data;
    build_cached(probe->arena, cache_open(probe->arena), &probe->toolchain, &probe->recipe,
                 PRODUCT_PROGRAM);
}

static void try_running(void *data) {
    const Probe *probe = data;
    Errors *errors = arena_errors(probe->arena);
    const Session *session =
        session_build(probe->arena, &probe->toolchain.target, &probe->recipe, &probe->options);
    const float square = 2.25f;
    float root = 0;
    Run run = {.inputs =
                   &(tempra_tensor){.type = TYPE_F32, .data = &square, .bytes = sizeof square},
               .input_count = 1,
               .into_buffers = true,
               .buffers = &(tempra_buffer){&root, sizeof root},
               .buffer_count = 1};
    if (!session_run(session, &run, errors))
        fail_again(errors);
    if (root != 1.5f)
        fail(errors, ERROR_RUN, "a test program gave %g as the square root of 2.25", (double)root);
}

static const char *explain(Arena *arena, const Toolchain *toolchain) {
    const Errors *errors = arena_errors(arena);
    if (errors->kind == ERROR_BUILD && toolchain->compiler_package)
        return arena_printf(arena,
                            "a test program does not build (Debian and Ubuntu: apt install %s): %s",
                            toolchain->compiler_package, errors->message);
    return arena_printf(arena, "%s", errors->message);
}

tempra_target_info probe_target(Arena *arena, const Target *named, const SessionOptions *options) {
    Target *target = arena_copy(arena, named, sizeof *named);
    ask_device(arena, target, options);
    Probe probe = {.arena = arena_child(arena),
                   .toolchain = toolchain_choose(arena, target, options->compiler, options->runner),
                   .options = *options};
    probe.recipe = probe_recipe(probe.arena, target);
    probe.options.time_limit = PROBE_SECONDS;
    const Toolchain *toolchain = &probe.toolchain;
    tempra_target_info info = {
        .name = toolchain->target.name,
        .summary = target->summary,
        .compiler = words_join(arena, &toolchain->compiler),
        .runner = toolchain->runner.count ? words_join(arena, &toolchain->runner) : NULL};
    info.can_build = attempt(arena_errors(arena), try_building, &probe);
    info.can_run = info.can_build && attempt(arena_errors(arena), try_running, &probe);
    if (!info.can_run)
        info.problem = explain(arena, toolchain);
    arena_free(probe.arena);
    return info;
}
