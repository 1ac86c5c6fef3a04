// The test runner's suites: their options, the list of cases on targets, and running one.
#include "api/api.h"

#include "base/table.h"
#include "base/text.h"
#include "check/expectations.h"
#include "check/problem.h"
#include "check/trial.h"
#include "tempra_test.h"

#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_TIME_LIMIT = 120, USUAL_SLOWDOWN_PERCENT = 10 };

typedef struct {
    tempra_case described;
    const Case *test;
    Platform *platform;
    const Expectation *expectation;
} Entry;

struct tempra_suite {
    Arena *arena;
    const tempra_options *options;
    TrialOptions trial;
    VECTOR(Platform *) platforms;
    Platform *host; // For what needs no C compiler: saved libraries and the evaluator.
    Words filters;
    double sample, slowdown;
    bool perf;
    Expectations expectations;
    Table baseline; // TimingRecords by name.
    VECTOR(Entry) entries;
    FileUses *files; // Those that its settings and tables were read from.
    Arena *reading;  // While it lives, files that are read are added to them.
};

typedef struct {
    tempra_suite *suite;
    const char *name, *value;
    const char *const *paths;
    size_t count;
    const tempra_case *const **cases;
} Change;

static tempra_error *change(void (*body)(void *data), Change *call) {
    tempra_error *error = api_attempt(call->suite->arena, body, call);
    arena_free(call->suite->reading);
    call->suite->reading = NULL;
    return error;
}

static void note_files(tempra_suite *suite) {
    suite->reading = arena_child(suite->arena);
    uses_open(suite->reading, suite->files);
}

static void guard_files(Arena *arena, const tempra_suite *suite) {
    api_guard_files(arena, NULL, suite->options);
    uses_include(arena, suite->files);
}

static Platform *platform_new(Arena *arena, const char *name) {
    Platform *platform = NEW(arena, Platform);
    *platform = (Platform){.name = name, .target = target_find(arena, name)};
    return platform;
}

static void *create(Arena *arena, void *data) {
    const tempra_options *options = data;
    tempra_suite *suite = NEW(arena, tempra_suite);
    *suite = (tempra_suite){.arena = arena,
                            .options = options,
                            .trial = {.tolerance = {-1, -1}, .shared = options->shared},
                            .host = platform_new(arena, "native"),
                            .sample = 1,
                            .slowdown = USUAL_SLOWDOWN_PERCENT,
                            .baseline = {.arena = arena},
                            .files = uses_new(arena)};
    return suite;
}

tempra_error *tempra_suite_new(const tempra_options *options, tempra_suite **suite) {
    return api_make(create, (void *)api_options(options), (void *)suite);
}

void tempra_suite_free(tempra_suite *suite) {
    if (suite)
        arena_free(suite->arena);
}

// `list` has semicolons between its names.
static void add_targets(tempra_suite *suite, const char *list) {
    static const char separators[] = "; \t\n";
    for (const char *at = list; *(at += strspn(at, separators)); at += strcspn(at, separators)) {
        const char *name = arena_string(suite->arena, at, strcspn(at, separators));
        bool is_new = true;
        for (size_t i = 0; i < suite->platforms.count; i++)
            is_new &= strcmp(suite->platforms.items[i]->name, name) != 0;
        if (is_new)
            PUSH(suite->arena, &suite->platforms, platform_new(suite->arena, name));
    }
}

static double read_number(const Change *call, double lowest) {
    Arena *arena = call->suite->arena;
    // In the host's locale, strtod() may want a comma.
    char *text = arena_printf(arena, "%s", call->value), *point = strchr(text, '.'), *end;
    if (point)
        *point = *localeconv()->decimal_point;
    const double number = strtod(text, &end);
    if (end == text || *end || !isfinite(number) || number < lowest)
        fail(arena_errors(arena), ERROR_USAGE, "%s takes a number of at least %g, not '%s'",
             call->name, lowest, printable(arena, call->value));
    return number;
}

static void read_baseline(tempra_suite *suite, const char *path) {
    const TimingRecords records = read_timings(suite->arena, path);
    for (size_t i = 0; i < records.count; i++)
        table_put(&suite->baseline, records.items[i].name, &records.items[i]);
}

static bool is_option(const Change *call, const char *name, bool has_value) {
    if (strcmp(call->name, name) != 0)
        return false;
    if (has_value != (call->value != NULL))
        fail(arena_errors(call->suite->arena), ERROR_USAGE, "%s %s", name,
             has_value ? "needs a value" : "takes no value");
    return true;
}

static void set_option(void *data) {
    const Change *call = data;
    tempra_suite *suite = call->suite;
    Arena *arena = suite->arena;
    const char *value = arena_printf(arena, "%s", call->value ? call->value : "");
    note_files(suite);
    if (is_option(call, "--target", true)) {
        add_targets(suite, value);
    } else if (is_option(call, "-k", true)) {
        filter_matches(arena, value, "");
        PUSH(arena, &suite->filters, value);
    } else if (is_option(call, "--sample", true)) {
        suite->sample = read_number(call, 1);
    } else if (is_option(call, "--rtol", true)) {
        suite->trial.tolerance.relative = read_number(call, 0);
    } else if (is_option(call, "--atol", true)) {
        suite->trial.tolerance.absolute = read_number(call, 0);
    } else if (is_option(call, "--expectations", true)) {
        expectations_read(arena, &suite->expectations, value);
    } else if (is_option(call, "--baseline", true)) {
        read_baseline(suite, value);
    } else if (is_option(call, "--slowdown", true)) {
        suite->slowdown = read_number(call, 0);
    } else if (is_option(call, "-o", true)) {
        suite->trial.output_folder = value;
    } else if (is_option(call, "--perf", false)) {
        suite->perf = true;
    } else if (is_option(call, "--evaluate", false)) {
        suite->trial.evaluate = true;
    } else if (is_option(call, "--grad", false)) {
        suite->trial.gradients = true;
    } else if (is_option(call, "--const-inputs", false)) {
        suite->trial.constant_inputs = true;
    } else {
        fail(arena_errors(arena), ERROR_USAGE, "unknown option '%s'", printable(arena, call->name));
    }
}

tempra_error *tempra_suite_set(tempra_suite *suite, const char *name, const char *value) {
    return change(set_option, &(Change){.suite = suite, .name = name, .value = value});
}

static void choose_targets(tempra_suite *suite) {
    Errors *errors = arena_errors(suite->arena);
    if (suite->trial.evaluate && (suite->platforms.count || suite->trial.shared))
        fail(errors, ERROR_USAGE, "--evaluate builds nothing, so leave out --target and --shared");
    const char *listed = getenv("TEMPRA_TEST_TARGETS");
    if (!suite->platforms.count && suite->options->compile.target.name)
        add_targets(suite, suite->options->compile.target.name);
    if (!suite->platforms.count && listed && !suite->trial.evaluate)
        add_targets(suite, listed);
    if (!suite->platforms.count)
        add_targets(suite, "native");
}

// By name alone, so that a case stays in the sample as others come and go.
static bool is_sampled(const tempra_suite *suite, const char *name) {
    const Digest digest = digest_of(name, strlen(name) + 1);
    return (digest.bytes[0] << 16 | digest.bytes[1] << 8 | digest.bytes[2]) * suite->sample <
           1 << 24;
}

static double time_limit(const tempra_suite *suite) {
    const double given = suite->options->session.time_limit;
    return given > 0 ? given : USUAL_TIME_LIMIT;
}

static bool is_timed_case(const Case *test) {
    return test->problem && test->problem->is_timed;
}

static void add_entry(tempra_suite *suite, const Case *test, Platform *platform,
                      const char *label) {
    Arena *arena = suite->arena;
    const char *name = arena_printf(arena, "%s@%s", test->name, label);
    for (size_t i = 0; i < suite->filters.count; i++)
        if (!filter_matches(arena, suite->filters.items[i], name))
            return;
    if (!is_sampled(suite, name))
        return;
    const bool is_built = platform != suite->host;
    const Expectation *expectation = expectations_find(&suite->expectations, name);
    if (!expectation && is_built)
        expectation = expectations_find(
            &suite->expectations, arena_printf(arena, "%s@%s", test->name, platform->target.name));
    const bool is_timed = is_timed_case(test);
    const tempra_case described = {.name = name,
                                   .path = test->path,
                                   .target = is_built ? label : NULL,
                                   .known_failure = expectation ? expectation->reason : NULL,
                                   .is_timed = is_timed,
                                   .operations = is_timed ? problem_operations(test->problem) : 0,
                                   .time_limit = time_limit(suite)};
    PUSH(arena, &suite->entries, (Entry){described, test, platform, expectation});
}

static void add_case(tempra_suite *suite, const Case *test) {
    if (test->library || suite->trial.evaluate) {
        add_entry(suite, test, suite->host, test->library ? "library" : "evaluator");
        return;
    }
    for (size_t i = 0; i < suite->platforms.count; i++)
        add_entry(suite, test, suite->platforms.items[i], suite->platforms.items[i]->name);
}

static void collect(void *data) {
    const Change *call = data;
    tempra_suite *suite = call->suite;
    choose_targets(suite);
    note_files(suite);
    const Cases cases = find_cases(suite->arena, call->paths, call->count);
    for (size_t i = 0; uses_has_stakes() && i < cases.count; i++)
        enter_case_files(suite->arena, &cases.items[i]);
    suite->entries.count = 0;
    for (size_t i = 0; i < cases.count; i++)
        if (!is_timed_case(&cases.items[i]))
            add_case(suite, &cases.items[i]);
    for (size_t i = 0; suite->perf && i < cases.count; i++)
        if (is_timed_case(&cases.items[i]))
            add_case(suite, &cases.items[i]);
    const tempra_case **list = NEW_ARRAY(suite->arena, const tempra_case *, suite->entries.count);
    for (size_t i = 0; i < suite->entries.count; i++)
        list[i] = &suite->entries.items[i].described;
    *call->cases = list;
}

tempra_error *tempra_suite_collect(tempra_suite *suite, const char *const *paths, size_t path_count,
                                   const tempra_case *const **cases, size_t *case_count) {
    *cases = NULL;
    tempra_error *error = change(
        collect, &(Change){.suite = suite, .paths = paths, .count = path_count, .cases = cases});
    *case_count = error ? 0 : suite->entries.count;
    return error;
}

static void prepare_platform(const tempra_suite *suite, Platform *platform) {
    bool is_used = false, is_timed = false;
    for (size_t i = 0; i < suite->entries.count; i++) {
        const Entry *entry = &suite->entries.items[i];
        is_used |= entry->platform == platform;
        is_timed |= entry->platform == platform && entry->described.is_timed;
    }
    if (!is_used)
        return;
    platform_probe(suite->arena, platform, &suite->options->session);
    if (!platform->problem && platform->emulated && suite->trial.shared)
        platform->problem = "saved libraries run only on this machine, not under a runner";
    if (is_timed && !platform->problem && !platform->emulated && !target_is_gpu(&platform->target))
        platform->peak = measure_peak(suite->arena, &platform->target, &suite->options->session);
}

static void prepare(void *data) {
    const tempra_suite *suite = ((const Change *)data)->suite;
    for (size_t i = 0; i < suite->platforms.count; i++)
        prepare_platform(suite, suite->platforms.items[i]);
}

tempra_error *tempra_suite_prepare(tempra_suite *suite) {
    return change(prepare, &(Change){.suite = suite});
}

typedef struct {
    const tempra_suite *suite;
    size_t index;
    tempra_step_function *on_step;
    void *step_data;
} RunCall;

static void compare_with_baseline(Arena *arena, const tempra_suite *suite, const Entry *entry,
                                  tempra_result *result) {
    const TimingRecord *earlier = table_get(&suite->baseline, entry->described.name);
    if (!earlier || result->seconds == 0)
        return;
    result->baseline = earlier->seconds;
    const double percent = (result->seconds / earlier->seconds - 1) * 100;
    if (percent <= suite->slowdown)
        return;
    result->outcome = TEMPRA_OUTCOME_REGRESSION;
    result->message =
        arena_printf(arena, "it takes %.0f%% longer than the baseline, and --slowdown allows %g%%",
                     percent, suite->slowdown);
}

static void *run_entry(Arena *arena, void *data) {
    const RunCall *call = data;
    const tempra_suite *suite = call->suite;
    if (call->index >= suite->entries.count)
        fail(arena_errors(arena), ERROR_USAGE, "the suite has no case %zu", call->index);
    const Entry *entry = &suite->entries.items[call->index];
    Arena *working = arena_child(arena);
    guard_files(working, suite);
    Trial trial = {.arena = working,
                   .test = entry->test,
                   .platform = entry->platform,
                   .options = suite->trial,
                   .compile = api_compile_options(arena, suite->options, "model"),
                   .session = suite->options->session,
                   .on_step = call->on_step,
                   .step_data = call->step_data};
    trial.compile.target = entry->platform->target;
    trial.session.isolated = trial.session.twice = true;
    trial.session.progress = (Progress){0}; // A suite reports by cases.
    trial.session.time_limit = entry->described.time_limit;
    if (suite->trial.output_folder)
        trial.options.output_folder =
            path_join(arena, suite->trial.output_folder, entry->described.name);
    trial_run(&trial);
    tempra_result *result = api_result(arena, sizeof *result);
    *result = trial.result;
    result->message = arena_printf(arena, "%s", result->message);
    arena_free(working);
    compare_with_baseline(arena, suite, entry, result);
    return result;
}

tempra_error *tempra_suite_run(const tempra_suite *suite, size_t index,
                               tempra_step_function *on_step, void *data, tempra_result **result) {
    return api_make(run_entry, &(RunCall){suite, index, on_step, data}, (void *)result);
}

void tempra_result_free(tempra_result *result) {
    api_result_free(result);
}

static void clean_up(Arena *arena, void *process) {
    cache_clean_up_after(arena, *(const long *)process);
}

void tempra_suite_clean_up(long process) {
    // Whatever stays is swept by a later build.
    tempra_error_free(api_call(clean_up, &process));
}

tempra_outcome tempra_suite_judge(const tempra_suite *suite, size_t index, tempra_outcome outcome) {
    return index < suite->entries.count
               ? expectation_judge(suite->entries.items[index].expectation, outcome)
               : outcome;
}

typedef struct {
    const tempra_suite *suite;
    const double *seconds;
    const char *path;
} SaveCall;

static void save_timings(Arena *arena, void *data) {
    const SaveCall *call = data;
    TimingRecords records = {0};
    for (size_t i = 0; i < call->suite->entries.count; i++) {
        const Entry *entry = &call->suite->entries.items[i];
        const TimingRecord record = {entry->described.name, call->seconds[i],
                                     entry->described.operations, entry->platform->peak};
        if (record.seconds > 0)
            PUSH(arena, &records, record);
    }
    guard_files(arena, call->suite);
    uses_claim(arena, "--save", call->path);
    for (size_t i = 0; uses_has_stakes() && i < call->suite->entries.count; i++)
        enter_case_files(arena, call->suite->entries.items[i].test);
    write_timings(arena, call->path, records);
}

tempra_error *tempra_suite_save_timings(const tempra_suite *suite, const double *seconds,
                                        const char *path) {
    return api_call(save_timings, &(SaveCall){suite, seconds, path});
}
