// Options, set by their command-line spellings. A value that is refused changes nothing.
#include "api/api.h"

#include "backend/variants.h"
#include "base/text.h"
#include "formats/tensor_file.h"
#include "grad/grad.h"
#include "ir/state.h"
#include "ops/core/custom.h"
#include "session/pool.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_NAME = 200 };

typedef struct {
    Arena *arena;
    tempra_options *options;
    const char *name, *value;
    const tempra_tensor *tensor;
    const char *source;
    Arena *reading; // While it lives, files that are read count as those of the options.
    void *field;    // Of the options: the one that the table names.
} Setting;

static _Noreturn void refuse(const Setting *setting, const char *expected) {
    fail(arena_errors(setting->arena), ERROR_USAGE, "%s takes %s, not '%s'", setting->name,
         expected, printable(setting->arena, setting->value));
}

// Reads digits up to `highest`, and moves `*text` past them.
static bool read_number(const char **text, uint64_t highest, uint64_t *number) {
    if (**text < '0' || **text > '9')
        return false;
    char *end;
    errno = 0;
    *number = strtoull(*text, &end, 10);
    *text = end;
    return errno == 0 && *number <= highest;
}

static uint64_t whole_number(const Setting *setting, const char *text, uint64_t highest,
                             const char *expected) {
    uint64_t number;
    if (!read_number(&text, highest, &number) || *text)
        refuse(setting, expected);
    return number;
}

// The text before `equals`.
static const char *bound_name(const Setting *setting, const char *equals, const char *expected) {
    if (!equals || equals == setting->value)
        refuse(setting, expected);
    return arena_string(setting->arena, setting->value, (size_t)(equals - setting->value));
}

static void set_target(const Setting *setting) {
    setting->options->compile.target = target_find(setting->arena, setting->value);
}

static void set_command(const Setting *setting) {
    Words words = {0};
    words_split(setting->arena, &words, setting->value);
    if (!words.count)
        refuse(setting, "a command");
    *(const char **)setting->field = setting->value;
}

static void set_switch(const Setting *setting) {
    *(bool *)setting->field = true;
}

static void add_pattern(const Setting *setting) {
    PUSH(setting->arena, (Patterns *)setting->field, setting->value);
}

static void set_dim(const Setting *setting) {
    const char *expected = "NAME=N or NAME=..N, with N up to 2147483647";
    const char *equals = strrchr(setting->value, '=');
    DimBinding binding = {.name = bound_name(setting, equals, expected)};
    binding.is_bound = strncmp(equals + 1, "..", 2) == 0;
    binding.size =
        (int64_t)whole_number(setting, equals + (binding.is_bound ? 3 : 1), MAX_FREE_DIM, expected);
    PUSH(setting->arena, &setting->options->compile.bindings.dims, binding);
}

static void set_shape(const Setting *setting) {
    const char *expected = "an input and its sizes, such as image=1x3x224x224";
    const char *at = strrchr(setting->value, '=');
    InputBinding binding = {.input = bound_name(setting, at, expected)};
    // "x=" is a scalar.
    for (at += !at[1]; *at;) {
        uint64_t size;
        const bool separated = !binding.tensor.rank || *at == 'x';
        at++;
        if (!separated || binding.tensor.rank == MAX_RANK || !read_number(&at, MAX_FREE_DIM, &size))
            refuse(setting, expected);
        binding.tensor.dims[binding.tensor.rank++] = (int64_t)size;
    }
    PUSH(setting->arena, &setting->options->compile.bindings.shapes, binding);
}

static void set_const(const Setting *setting) {
    const char *equals = strchr(setting->value, '=');
    InputBinding binding = {.input = bound_name(setting, equals, "INPUT=FILE")};
    binding.tensor = tensor_file_read(setting->arena, equals + 1);
    PUSH(setting->arena, &setting->options->compile.bindings.constants, binding);
}

static size_t count_stars(const char *text) {
    size_t count = 0;
    for (; *text; text++)
        count += *text == '*';
    return count;
}

static void add_state(const Setting *setting) {
    const char *expected = "INPUT=OUTPUT, with the same number of stars on both sides, up to 4";
    const char *equals = strchr(setting->value, '=');
    const char *input = bound_name(setting, equals, expected);
    const StateBinding binding = {input, equals + 1};
    const size_t stars = count_stars(binding.input);
    if (!*binding.output || stars != count_stars(binding.output) || stars > MOST_STATE_STARS)
        refuse(setting, expected);
    PUSH(setting->arena, &setting->options->compile.bindings.states, binding);
}

static void add_operator(const Setting *setting) {
    const CustomOperator *declared = custom_parse(setting->arena, setting->value);
    PUSH(setting->arena, &setting->options->compile.bindings.operators, declared);
}

static void keep_source(const Setting *setting, const char *text, size_t length) {
    Bindings *bindings = &setting->options->compile.bindings;
    const char *copy = arena_string(setting->arena, text, length);
    for (size_t i = 0; i < bindings->sources.count; i++)
        if (strcmp(bindings->sources.items[i], copy) == 0)
            return;
    PUSH(setting->arena, &bindings->sources, copy);
}

static void add_source(const Setting *setting) {
    const Bytes file = file_map(setting->arena, setting->value);
    if (file.length && memchr(file.data, 0, file.length))
        refuse(setting, "a file of C source");
    keep_source(setting, (const char *)file.data, file.length);
}

static void set_weights(const Setting *setting) {
    static const char *const forms[] = {
        [WEIGHTS_AUTO] = "auto", [WEIGHTS_SOURCE] = "source", [WEIGHTS_FILE] = "file"};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (strcmp(forms[i], setting->value) == 0) {
            setting->options->compile.weights = (WeightsForm)i;
            return;
        }
    }
    refuse(setting, "auto, source or file");
}

static void set_threads(const Setting *setting) {
    const char *expected = "auto, or a number from 1 to 1024";
    const bool all = strcmp(setting->value, "auto") == 0;
    const int threads =
        all ? 0 : (int)whole_number(setting, setting->value, MOST_THREADS, expected);
    if (!threads && !all)
        refuse(setting, expected);
    setting->options->compile.threads = threads;
    setting->options->session.threads = all ? ALL_USABLE_CORES : threads;
}

static void set_precision(const Setting *setting) {
    const bool bfloat16 = strcmp(setting->value, "bf16") == 0;
    if (!bfloat16 && strcmp(setting->value, "f32") != 0)
        refuse(setting, "f32 or bf16");
    setting->options->compile.bfloat16 = bfloat16;
}

static void set_device_limit(const Setting *setting) {
    if (!read_device_limit(&setting->options->compile.limits, setting->value))
        refuse(setting, "threads=N, shared=BYTES, arguments=BYTES, buffer=BYTES, or fp64=0 or 1");
}

static void set_derivative(const Setting *setting) {
    for (Derivative derivative = DERIVATIVE_VJP; derivative < DERIVATIVE_COUNT; derivative++) {
        if (strcmp(derivative_name(derivative), setting->value) == 0) {
            setting->options->compile.derivative = derivative;
            return;
        }
    }
    refuse(setting, "vjp, jvp, jacobian or hvp");
}

static void set_name(const Setting *setting) {
    const char *name = setting->value;
    if (!*name || strchr(name, '/') || strlen(name) > LONGEST_NAME)
        refuse(setting, "a short file name without a folder");
    setting->options->compile.name = name;
}

static void set_variant(const Setting *setting) {
    if (!is_variant(setting->value))
        refuse(setting, arena_printf(setting->arena, "one of %s", variant_names(setting->arena)));
    setting->options->compile.variant = setting->value;
}

static void set_seed(const Setting *setting) {
    setting->options->session.seed =
        whole_number(setting, setting->value, UINT64_MAX, "a whole number");
}

// Not strtod(), which in the host's locale may want a comma.
static void set_time_limit(const Setting *setting) {
    const char *at = setting->value;
    uint64_t whole;
    if (!read_number(&at, INT32_MAX, &whole))
        refuse(setting, "seconds");
    double seconds = (double)whole, place = 1;
    for (at += *at == '.'; *at >= '0' && *at <= '9'; at++)
        seconds += (*at - '0') * (place /= 10);
    if (*at || seconds == 0)
        refuse(setting, "seconds above 0");
    setting->options->session.time_limit = seconds;
}

static void set_isolate(const Setting *setting) {
    setting->options->session.isolated = setting->options->session.twice = true;
}

#define AT(field) offsetof(tempra_options, field)

static const struct {
    const char *name;
    void (*set)(const Setting *setting);
    bool has_value, needs_onnx;
    size_t field; // For a function that serves several options.
} known[] = {
    {"--target", set_target, true, false, 0},
    {"--cc", set_command, true, false, AT(session.compiler)},
    {"--runner", set_command, true, true, AT(session.runner)},
    {"--dim", set_dim, true, false, 0},
    {"--shape", set_shape, true, false, 0},
    {"--const", set_const, true, true, 0},
    {"--state", add_state, true, true, 0},
    {"--weights", set_weights, true, true, 0},
    {"--threads", set_threads, true, false, 0},
    {"--precision", set_precision, true, false, 0},
    {"--device-limit", set_device_limit, true, true, 0},
    {"--name", set_name, true, false, 0},
    {"--seed", set_seed, true, false, 0},
    {"--time-limit", set_time_limit, true, true, 0},
    {"-O0", set_switch, false, true, AT(compile.unoptimised)},
    {"--verify", set_switch, false, false, AT(compile.verify)},
    {"--profile", set_switch, false, false, AT(compile.profile)},
    {"--shared", set_switch, false, false, AT(shared)},
    {"--op", add_operator, true, true, 0},
    {"--op-source", add_source, true, true, 0},
    {"--isolate", set_isolate, false, true, 0},
    {"--variant", set_variant, true, true, 0},
    {"--grad", add_pattern, true, true, AT(compile.bindings.gradients)},
    {"--grad-outputs", add_pattern, true, true, AT(compile.bindings.gradient_outputs)},
    {"--derivative", set_derivative, true, true, 0},
};

static void apply(void *data) {
    Setting *setting = data;
    Errors *errors = arena_errors(setting->arena);
    size_t i = 0;
    while (i < COUNT_OF(known) && strcmp(known[i].name, setting->name) != 0)
        i++;
    if (i == COUNT_OF(known))
        fail(errors, ERROR_USAGE, "unknown option '%s'", printable(setting->arena, setting->name));
    if (known[i].has_value != (setting->value != NULL))
        fail(errors, ERROR_USAGE, "%s %s", setting->name,
             known[i].has_value ? "needs a value" : "takes no value");
    if (setting->value)
        setting->value = arena_printf(setting->arena, "%s", setting->value);
    setting->field = (char *)setting->options + known[i].field;
    setting->reading = arena_child(setting->arena);
    uses_open(setting->reading, setting->options->files);
    known[i].set(setting);
    if (setting->source)
        keep_source(setting, setting->source, strlen(setting->source));
    if (known[i].needs_onnx)
        setting->options->needs_onnx = known[i].name;
}

static void apply_const(void *data) {
    const Setting *setting = data;
    Arena *arena = setting->arena;
    if (!setting->tensor->name)
        fail(arena_errors(arena), ERROR_USAGE, "a constant needs an input's name");
    const Tensor given = tensor_from_view(arena, setting->tensor);
    const InputBinding binding = {arena_printf(arena, "%s", setting->tensor->name),
                                  tensor_duplicate(arena, &given)};
    PUSH(arena, &setting->options->compile.bindings.constants, binding);
    setting->options->needs_onnx = "--const";
}

static tempra_error *change(void (*body)(void *data), Setting setting) {
    tempra_error *error = api_attempt(setting.arena, body, &setting);
    arena_free(setting.reading);
    return error;
}

tempra_error *tempra_options_set(tempra_options *options, const char *name, const char *value) {
    return change(apply, (Setting){options->arena, options, name, .value = value});
}

tempra_error *tempra_options_set_const(tempra_options *options, const tempra_tensor *tensor) {
    return change(apply_const, (Setting){options->arena, options, "--const", .tensor = tensor});
}

tempra_error *tempra_options_add_operator(tempra_options *options, const char *declaration,
                                          const char *source) {
    return change(apply, (Setting){options->arena, options, "--op", declaration, .source = source});
}

static void *create(Arena *arena, void *unused) {
    (void)unused;
    tempra_options *options = NEW(arena, tempra_options);
    *options = (tempra_options){.holders = 1, .arena = arena, .files = uses_new(arena)};
    return options;
}

tempra_error *tempra_options_new(tempra_options **options) {
    return api_make(create, NULL, (void *)options);
}

void tempra_options_set_progress(tempra_options *options, tempra_build_progress *report,
                                 void *data) {
    options->session.progress = (Progress){report, data};
}

void tempra_options_free(tempra_options *options) {
    if (options && !--options->holders)
        arena_free(options->arena);
}

const tempra_options *api_options(const tempra_options *options) {
    static const tempra_options defaults;
    return options ? options : &defaults;
}

CompileOptions api_compile_options(Arena *arena, const tempra_options *options, const char *name) {
    CompileOptions result = options->compile;
    if ((result.derivative || result.bindings.gradient_outputs.count) &&
        !result.bindings.gradients.count)
        fail(arena_errors(arena), ERROR_USAGE, "--derivative and --grad-outputs need --grad NAMES");
    result.name = result.name ? result.name : name;
    result.threads = result.threads ? result.threads : 1;
    if (!result.target.name)
        result.target = target_find(arena, "native");
    return result;
}

CompileOptions api_model_options(Arena *arena, const tempra_options *options,
                                 const OnnxModel *model, const char *name) {
    CompileOptions result = api_compile_options(arena, options, name);
    // The list is shared with `options`, so adding to it must copy it.
    result.bindings.states.capacity = result.bindings.states.count;
    for (size_t i = 0; i < model->state_count; i++)
        PUSH(arena, &result.bindings.states,
             (StateBinding){arena_printf(arena, "%s", model->states[i].input),
                            arena_printf(arena, "%s", model->states[i].output)});
    return result;
}
