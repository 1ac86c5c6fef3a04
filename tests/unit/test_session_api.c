// The public API, on a library saved from the fixture, so that no test here depends on an operator.
#include "session_support.h"

static void assert_ok(tempra_error *error) {
    assert_string_equal(tempra_error_message(error), "");
    assert_int_equal(tempra_error_kind(error), TEMPRA_OK);
}

static void assert_error(tempra_error *error, tempra_status kind, const char *words) {
    if (!strstr(tempra_error_message(error), words))
        assert_string_equal(tempra_error_message(error), words);
    assert_int_equal(tempra_error_kind(error), kind);
    tempra_error_free(error);
}

// The model and the options are gone by the time that the session is used.
static tempra_error *open_saved(const char *option, const char *value, tempra_session **session) {
    if (access("out/fixture.so", F_OK) != 0)
        save_library("");
    tempra_model *model;
    tempra_options *options;
    assert_ok(tempra_model_open("out/fixture.so", &model));
    assert_ok(tempra_options_new(&options));
    assert_error(tempra_options_set(options, "--runner", "'"), TEMPRA_ERROR_USAGE, "closing");
    assert_ok(tempra_options_set(options, option, value));
    tempra_error *error = tempra_session_new(model, options, session);
    tempra_options_free(options);
    tempra_model_free(model);
    return error;
}

static void results_outlive_their_session(void) {
    tempra_session *session;
    assert_ok(open_saved("--dim", "rows=..5", &session));
    const tempra_session_info *info = tempra_session_describe(session);
    assert_string_equal(info->inputs[0]->dim_names[0], "rows");
    assert_memory_equal(info->inputs[0]->dims, ((int64_t[]){-1, 2}), 16);
    assert_int_equal(info->free_dims[0]->highest, 5);

    const Case *c = make_case(3, MODE_GOOD);
    tempra_tensors *outputs;
    tempra_benchmark *benchmark;
    assert_error(tempra_session_run(session, make_case(6, MODE_GOOD)->inputs, 3, &outputs),
                 TEMPRA_ERROR_INPUT, "rows must be at most 5");
    assert_null(outputs);
    assert_ok(tempra_session_run(session, c->inputs, 3, &outputs));
    assert_ok(tempra_session_benchmark(session, c->inputs, 3, 0, &benchmark));
    tempra_session_free(session);

    const tempra_tensor *y = tempra_tensors_items(outputs);
    assert_int_equal(tempra_tensors_count(outputs), 2);
    assert_int_equal((uintptr_t)y->data % 64, 0);
    assert_true(is_right(c, y->data, 2));
    assert_string_equal(y->name, "y");
    assert_string_equal(benchmark->kernels[0]->nodes, "scale, shift");
    assert_true(benchmark->kernels[0]->operations == 12);
    tempra_benchmark_free(benchmark);
    tempra_tensors_free(outputs);
}

static void measuring_sizes_the_callers_buffers(void) {
    tempra_session *session;
    assert_ok(open_saved("--seed", "18446744073709551615", &session));
    const Case *c = make_case(9, MODE_GOOD);
    tempra_tensors *shapes;
    assert_ok(tempra_session_measure(session, c->inputs, 3, &shapes));
    const size_t bytes = tempra_tensors_items(shapes)->bytes;
    uint64_t seed;
    const tempra_buffer buffers[] = {{arena_alloc(arena, bytes, 1), bytes}, {&seed, sizeof seed}};
    assert_ok(tempra_session_run_into(session, c->inputs, 3, buffers, 2));
    assert_true(is_right(c, buffers[0].data, 2));
    assert_int_equal(seed, UINT64_MAX);
    tempra_tensors_free(shapes);
    tempra_session_free(session);
}

static void a_library_refuses_what_it_cannot_honour(void) {
    tempra_session *session;
    assert_error(open_saved("-O0", NULL, &session), TEMPRA_ERROR_USAGE, "-O0 cannot apply");
    assert_error(open_saved("--threads", "2", &session), TEMPRA_ERROR_USAGE, "already built");
    assert_error(open_saved("--dim", "rows=101", &session), TEMPRA_ERROR_INPUT, "for 0 to 100");
    assert_error(open_saved("--dim", "batch=1", &session), TEMPRA_ERROR_INPUT, "named 'batch'");
    assert_error(open_saved("--shape", "x=4x3", &session), TEMPRA_ERROR_INPUT, "contradicts");
    assert_error(open_saved("--shape", "x=", &session), TEMPRA_ERROR_INPUT, "contradicts");
    assert_null(session);
}

static void options_check_their_spelling_and_their_tensors(void) {
    tempra_options *options;
    assert_ok(tempra_options_new(&options));
    assert_error(tempra_options_set(options, "dim", "n=1"), TEMPRA_ERROR_USAGE, "unknown option");
    assert_error(tempra_options_set(options, "--dim", NULL), TEMPRA_ERROR_USAGE, "needs a value");
    assert_error(tempra_options_set(options, "-O0", "1"), TEMPRA_ERROR_USAGE, "takes no value");
    tempra_tensor tensor = make_case(2, MODE_GOOD)->inputs[0];
    assert_error(tempra_options_set_const(options, &tensor), TEMPRA_ERROR_USAGE, "name");
    tensor.name = "x";
    assert_ok(tempra_options_set_const(options, &tensor));
    tensor.bytes--;
    assert_error(tempra_options_set_const(options, &tensor), TEMPRA_ERROR_INPUT, "takes 16 bytes");
    tempra_options_free(options);
}

static void tensor_files_are_written_all_or_none(void) {
    const int64_t values[] = {INT64_MAX - 1, INT64_MAX, -3}, count = 3;
    const tempra_tensor tensor = {"big", TEMPRA_INT64, 1, &count, values, sizeof values};
    const tempra_tensor both[] = {tensor, tensor};
    const char *paths[] = {"out/a.npy", "out/b.npy"};
    make_directories(arena, paths[1], 0700);
    assert_error(tempra_tensors_write(paths, 2, both), TEMPRA_ERROR_SYSTEM, "is a folder");
    assert_int_not_equal(access(paths[0], F_OK), 0);
    assert_ok(tempra_tensors_write(paths, 1, both));

    tempra_tensors *read;
    char *text;
    assert_ok(tempra_tensors_read(paths, 1, &read));
    assert_ok(tempra_tensor_describe(tempra_tensors_items(read), &text));
    assert_non_null(strstr(text, "min -3, max 9223372036854775807 at index 1"));
    tempra_text_free(text);
    tempra_tensors_free(read);
}

static void bytes_that_are_no_model_are_an_error(void) {
    tempra_model *model;
    assert_error(tempra_model_from_bytes("<html>", 6, NULL, &model), TEMPRA_ERROR_INPUT,
                 "the model");
    assert_null(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED(results_outlive_their_session),
        SANDBOXED(measuring_sizes_the_callers_buffers),
        SANDBOXED(a_library_refuses_what_it_cannot_honour),
        SANDBOXED(options_check_their_spelling_and_their_tensors),
        SANDBOXED(tensor_files_are_written_all_or_none),
        SANDBOXED(bytes_that_are_no_model_are_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
