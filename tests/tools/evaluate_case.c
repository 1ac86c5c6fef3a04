// Runs folders in the layout of ONNX's backend tests through lowering, the verifier and the
// evaluator, with no optimiser and no C compiler. It tells a fault in an operator's definition
// from one in the later stages.
//
//     evaluate_case [--const] [--print] [--rtol X] [--atol X] PATH...
//
// --const makes every input a constant. --print shows the module. A PATH that ends in .onnx is only
// lowered and verified.
#include "ir/evaluate.h"
#include "ir/print.h"
#include "ir/verify.h"
#include "onnx/tensor_file.h"
#include "ops/lower.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    Arena *arena;
    const char *path;
    bool all_constant, print;
    double relative, absolute;
} Case;

typedef VECTOR(InputBinding) Feeds;

static Feeds read_feeds(Arena *arena, const OnnxGraph *graph, const char *folder) {
    Feeds feeds = {0};
    for (size_t i = 0; i < graph->input_count; i++) {
        bool stored = false;
        for (size_t k = 0; k < graph->initializer_count; k++)
            stored |= strcmp(graph->initializers[k].name, graph->inputs[i].name) == 0;
        if (stored)
            continue;
        const char *path = arena_printf(arena, "%s/input_%zu.pb", folder, feeds.count);
        const InputBinding feed = {graph->inputs[i].name, tensor_file_read(arena, path, NULL)};
        PUSH(arena, &feeds, feed);
    }
    return feeds;
}

static bool has_name(Names names, const char *name) {
    for (size_t i = 0; i < names.count; i++)
        if (strcmp(names.items[i], name) == 0)
            return true;
    return false;
}

// Binds only what lowering asks for.
static const Module *lower_for(const Case *test, const OnnxModel *model, Feeds feeds) {
    Bindings bindings = {0};
    for (size_t i = 0; test->all_constant && i < feeds.count; i++)
        PUSH(test->arena, &bindings.constants, feeds.items[i]);
    for (;;) {
        InputNeeds needs;
        const Module *module = lower_or_ask(test->arena, model, &bindings, &needs);
        if (module && !needs.dims.count)
            return module;
        for (size_t i = 0; i < feeds.count; i++) {
            if (has_name(needs.constants, feeds.items[i].input))
                PUSH(test->arena, &bindings.constants, feeds.items[i]);
            if (needs.dims.count || has_name(needs.shapes, feeds.items[i].input))
                PUSH(test->arena, &bindings.shapes, feeds.items[i]);
        }
    }
}

static void compare(const Case *test, size_t output, const Tensor *found, const Tensor *expected) {
    Errors *errors = arena_errors(test->arena);
    const char *have = tensor_describe(test->arena, found),
               *want = tensor_describe(test->arena, expected);
    if (strcmp(have, want) != 0)
        fail(errors, ERROR_RUN, "output %zu is %s, not %s", output, have, want);
    for (int64_t i = 0; i < tensor_count(found); i++) {
        const double x = tensor_real(found, i), y = tensor_real(expected, i);
        const bool close = isfinite(y) && fabs(x - y) <= test->absolute + test->relative * fabs(y);
        if (type_is_float(found->type) ? !(x == y || close || (isnan(x) && isnan(y)))
                                       : tensor_get(found, i).u != tensor_get(expected, i).u)
            fail(errors, ERROR_RUN, "element %" PRId64 " of output %zu is %.9g, not %.9g", i,
                 output, x, y);
    }
}

static void inspect(const Case *test, const Module *module) {
    if (test->print)
        fputs(module_text(test->arena, module), stdout);
    verify_module(module, "lowering");
}

static void run_data_set(const Case *test, const OnnxModel *model, const char *folder) {
    Arena *arena = test->arena;
    const Feeds feeds = read_feeds(arena, &model->graph, folder);
    const Module *module = lower_for(test, model, feeds);
    inspect(test, module);
    Tensor *inputs = NEW_ARRAY(arena, Tensor, feeds.count);
    for (size_t i = 0, used = 0; i < feeds.count && used < module->input_names.count; i++)
        if (strcmp(feeds.items[i].input, module->input_names.items[used]) == 0)
            inputs[used++] = feeds.items[i].tensor;
    const Tensor *outputs = evaluate_module(arena, module, inputs, 1);
    for (size_t i = 0; i < module->output_names.count; i++) {
        const Tensor expected =
            tensor_file_read(arena, arena_printf(arena, "%s/output_%zu.pb", folder, i), NULL);
        compare(test, i, &outputs[i], &expected);
    }
}

static void run_case(void *data) {
    const Case *test = data;
    Arena *arena = test->arena;
    const char *extension = strrchr(test->path, '.');
    if (extension && strcmp(extension, ".onnx") == 0) {
        inspect(test, lower_model(arena, onnx_read_file(arena, test->path), NULL));
        return;
    }
    const OnnxModel *model =
        onnx_read_file(arena, arena_printf(arena, "%s/model.onnx", test->path));
    for (int set = 0;; set++) {
        const char *folder = arena_printf(arena, "%s/test_data_set_%d", test->path, set);
        if (set && access(folder, F_OK) != 0)
            return;
        run_data_set(test, model, folder);
    }
}

int main(int count, char **arguments) {
    static Errors errors;
    Case test = {.relative = 1e-3, .absolute = 1e-7};
    int passed = 0, failed = 0;
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 1; i < count; i++) {
        if (strcmp(arguments[i], "--const") == 0) {
            test.all_constant = true;
        } else if (strcmp(arguments[i], "--print") == 0) {
            test.print = true;
        } else if (strcmp(arguments[i], "--rtol") == 0 && i + 1 < count) {
            test.relative = strtod(arguments[++i], NULL);
        } else if (strcmp(arguments[i], "--atol") == 0 && i + 1 < count) {
            test.absolute = strtod(arguments[++i], NULL);
        } else {
            test.path = arguments[i];
            test.arena = arena_new(&errors);
            const bool succeeded = test.arena && attempt(&errors, run_case, &test);
            if (!succeeded)
                printf("FAIL %s: %s\n", test.path, errors.message);
            *(succeeded ? &passed : &failed) += 1;
            if (test.arena)
                arena_free(test.arena);
        }
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed != 0;
}
