// tempra run: runs a model once on tensor files.
#include "cli/cli.h"

#include "base/file.h"

#include <stdio.h>

static const Flag flags[] = {
    {"-o", "DIR", "write DIR/output_0.npy and so on, instead of a summary", true, "--output"}, {0}};

static void save(Arena *arena, const tempra_tensors *outputs, const char *directory) {
    const size_t count = tempra_tensors_count(outputs);
    const char **paths = NEW_ARRAY(arena, const char *, count);
    for (size_t i = 0; i < count; i++)
        paths[i] = path_join(arena, directory, arena_printf(arena, "output_%zu.npy", i));
    check(arena, tempra_tensors_write(paths, count, tempra_tensors_items(outputs)));
    for (size_t i = 0; i < count; i++)
        puts(printable(arena, paths[i]));
}

static void summarise(Arena *arena, const tempra_tensors *outputs) {
    for (size_t i = 0; i < tempra_tensors_count(outputs); i++) {
        char *text;
        check(arena, tempra_tensor_describe(&tempra_tensors_items(outputs)[i], &text));
        fputs(text, stdout);
        tempra_text_free(text);
    }
}

static int run(const Invocation *invocation) {
    Arena *arena = invocation->arena;
    // A mistyped input file is reported before the build, which may be long.
    const Inputs inputs = read_inputs(invocation);
    tempra_tensors *outputs;
    check(arena,
          tempra_session_run(open_session(invocation), inputs.items, inputs.count, &outputs));
    free_with_arena(arena, outputs);
    const char *directory = flag_value(invocation, "-o");
    if (directory)
        save(arena, outputs, directory);
    else
        summarise(arena, outputs);
    return 0;
}

const Command run_command = {
    .name = "run",
    .summary = "compile, build and run a model on tensor files",
    .usage = "MODEL [INPUT...] [-o DIR] [OPTIONS]",
    .description =
        "Runs the model once. Inputs are .npy or TensorProto .pb files, in the graph's order or\n"
        "named with -i. The first run needs a C compiler, and the build is cached. MODEL may also\n"
        "be a library from 'tempra compile --shared', which needs no compiler.",
    .example = "tempra run mnist.onnx digit.npy -o results",
    .flags = {flags, session_flags, model_flags},
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .run = run};
