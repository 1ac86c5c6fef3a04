// The C compiler's commands, its progress and its messages.
#include "session/compiler.h"

#include "base/cores.h"
#include "base/text.h"
#include "base/text_file.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CONTEXT_LINES = 4, SHOWN_MESSAGE_BYTES = 4000 };
// A unit repeats the work on the functions that its kernels share, which is about that of one
// kernel. Several units to a core keep all cores busy to the end.
enum { LEAST_KERNELS_IN_UNIT = 8, UNITS_TO_A_CORE = 4, MOST_UNITS = 64 };

const char *in_scratch(const Build *build, const char *name) {
    return path_join(build->arena, build->folder, name);
}

// The line of the first message about `path` that is an error, or else of the first; or 0.
static long blamed_line(const char *output, const char *path) {
    long first = 0;
    for (const char *at = output; (at = strstr(at, path));) {
        at += strlen(path);
        const long line = *at == ':' ? strtol(at + 1, NULL, 10) : 0;
        const char *error = strstr(at, "error");
        if (line > 0 && error && error < at + strcspn(at, "\n"))
            return line;
        first = first > 0 ? first : line;
    }
    return first;
}

static void show_lines(Text *message, const char *path, long blamed) {
    Arena *arena = message->arena;
    Bytes rest = file_map(arena, path);
    text_printf(message, "\nAround line %ld:", blamed);
    for (long line = 1; rest.length && line - CONTEXT_LINES <= blamed; line++) {
        const Bytes text = take_line(&rest);
        if (line + CONTEXT_LINES >= blamed)
            text_printf(
                message, "\n%c %5ld | %s", line == blamed ? '>' : ' ', line,
                printable(arena, arena_string(arena, (const char *)text.data, text.length)));
    }
}

static _Noreturn void fail_build(const Build *build, const Digest *key, const Words *command,
                                 const ProcessResult *result, const char *source) {
    Arena *arena = build->arena;
    const char *kept = cache_keep_scratch(build->cache, key);
    const char *path = path_join(arena, kept, source);
    const char *output = replace_all(arena, result->output, build->folder, kept);
    Text message = {.arena = arena};
    text_printf(&message, "the C compiler %s on %s",
                process_succeeded(result) ? "wrote nothing" : process_ending(arena, result),
                printable(arena, source));
    if (*output)
        text_printf(&message, ":\n%.*s%s", SHOWN_MESSAGE_BYTES, output,
                    strlen(output) > SHOWN_MESSAGE_BYTES ? "\n..." : "");
    const long line = blamed_line(output, path);
    if (line > 0)
        show_lines(&message, path, line);
    fail(arena_errors(arena), ERROR_BUILD, "%s\nThe file is kept at %s\nThe command was: %s",
         text_string(&message), printable(arena, path),
         replace_all(arena, words_join(arena, command), build->folder, kept));
}

static const char *const fast_math_flags[] = {"-Ofast",     "-ffast-math", "-ffinite-math-only",
                                              "-ffp-model", "-fno-honor-", "-funsafe-math"};

static Words command_for(const Build *build, const Words *inputs, const Words *flags,
                         const char *output) {
    Words command = {0};
    words_append(build->arena, &command, &build->toolchain->compiler);
    // Link-time optimisation loses the folder in which .incbin finds the weights.
    if (toolchain_has_flag(build->toolchain, "-flto"))
        PUSH(build->arena, &command, "-fno-lto");
    // Emitted code refuses clang's fast-math.
    for (size_t i = 0; i < COUNT_OF(fast_math_flags); i++)
        if (toolchain_has_flag(build->toolchain, fast_math_flags[i]))
            PUSH(build->arena, &command, "-fno-fast-math");
    const char *paths[] = {"-I", build->folder, "-o", in_scratch(build, output)};
    words_append(build->arena, &command, &(Words){paths, COUNT_OF(paths), 0});
    for (size_t i = 0; i < inputs->count; i++)
        PUSH(build->arena, &command, in_scratch(build, inputs->items[i]));
    words_append(build->arena, &command, flags);
    return command;
}

typedef struct {
    Progress progress;
    size_t count;
    double started, due;
    bool has_reported;
} Watch;

static Watch start_watch(const Build *build, size_t count) {
    const double now = monotonic_seconds();
    return (Watch){build->toolchain->progress, count, now, now + 1, false};
}

static void report_if_due(void *data, size_t ended) {
    Watch *watch = data;
    const double now = monotonic_seconds();
    if (!watch->progress.report || now < watch->due)
        return;
    watch->progress.report(watch->progress.data, (double)ended / (double)watch->count,
                           now - watch->started);
    watch->due = now + 0.2;
    watch->has_reported = true;
}

static ProcessResult run_watched(const Build *build, const Words *commands, size_t count) {
    Watch watch = start_watch(build, count);
    const ProcessResult result = process_run_all(
        build->arena, commands, count, count > 1 ? usable_cores() : 1, report_if_due, &watch);
    if (watch.has_reported)
        watch.progress.report(watch.progress.data, 1, monotonic_seconds() - watch.started);
    return result;
}

static bool has_made(const Build *build, const ProcessResult *result, const char *output) {
    return process_succeeded(result) && access(in_scratch(build, output), F_OK) == 0;
}

void run_compiler(const Build *build, const Digest *key, const char *source, const Words *flags,
                  const char *output) {
    const Words command = command_for(build, &(Words){&source, 1, 0}, flags, output);
    const ProcessResult result = run_watched(build, &command, 1);
    if (!has_made(build, &result, output))
        fail_build(build, key, &command, &result, source);
}

static bool was_interrupted(const ProcessResult *result) {
    return result->signal == SIGINT || result->signal == SIGTERM;
}

static bool build_units(const Build *build, const Digest *key, const char *source, size_t count,
                        bool threaded, const Words *flags, const char *output) {
    Arena *arena = build->arena;
    Words *commands = NEW_ARRAY(arena, Words, count), objects = {0};
    for (size_t i = 0; i < count; i++) {
        Words own = {0};
        words_split(arena, &own,
                    arena_printf(arena, "-c -fPIC -DTEMPRA_UNITS=%zu -DTEMPRA_UNIT=%zu", count, i));
        words_split(arena, &own, threaded ? build->toolchain->target.tools->thread_flags : "");
        PUSH(arena, &objects, arena_printf(arena, "unit-%zu.o", i));
        commands[i] = command_for(build, &(Words){&source, 1, 0}, &own, objects.items[i]);
    }
    ProcessResult result = run_watched(build, commands, count);
    if (was_interrupted(&result))
        fail_build(build, key, commands, &result, source);
    if (!process_succeeded(&result))
        return false;
    const Words link = command_for(build, &objects, flags, output);
    result = process_run(arena, &link, NULL, 0);
    if (was_interrupted(&result))
        fail_build(build, key, &link, &result, source);
    return has_made(build, &result, output);
}

// If units fail, the whole source is built. That gives the plainer message, or succeeds if the
// user's command suits only a compiler that also links.
void run_compiler_in_units(const Build *build, const Digest *key, const EmittedFiles *files,
                           bool threaded, const Words *flags, const char *output) {
    const int64_t count =
        min_int(min_int((int64_t)files->unit_kernels / LEAST_KERNELS_IN_UNIT, MOST_UNITS),
                (int64_t)usable_cores() * UNITS_TO_A_CORE);
    if (count < 2 ||
        !build_units(build, key, files->source, (size_t)count, threaded, flags, output))
        run_compiler(build, key, files->source, flags, output);
}
