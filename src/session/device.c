// A small program asks the driver, in a process of its own. So Tempra needs no driver's library,
// a driver's threads do not start here before a fork, and a --runner such as Oclgrind is heard.
#include "session/device.h"

#include "base/text.h"

#include <stdlib.h>
#include <string.h>

// Capabilities are numbers such as 86, for 8.6.
enum { ASKING_SECONDS = 60, CAPABILITIES = 1000 };

typedef struct {
    Arena *arena;
    Toolchain toolchain;
    Words answers;
} Question;

// What follows `mark`, on each line that starts with it.
static Words lines_after(Arena *arena, const char *text, const char *mark) {
    Words found = {0};
    for (; *text; text += strspn(text, "\n")) {
        const size_t length = strcspn(text, "\n");
        if (starts_with(text, mark))
            PUSH(arena, &found, arena_string(arena, text + strlen(mark), length - strlen(mark)));
        text += length;
    }
    return found;
}

static void ask(void *data) {
    Question *q = data;
    const bool is_cuda = q->toolchain.target.backend == BACKEND_CUDA;
    const char *program =
        build_helper(q->arena, cache_open(q->arena), &q->toolchain,
                     is_cuda ? "runtime/devices/ask_cuda.cu" : "runtime/devices/ask_opencl.c");
    const Words command = toolchain_run_command(q->arena, &q->toolchain, program);
    const ProcessResult result = process_run(q->arena, &command, NULL, ASKING_SECONDS);
    q->answers = lines_after(q->arena, result.output, "device: ");
}

static bool names_architecture(const Toolchain *toolchain) {
    static const char *const flags[] = {"-arch", "--gpu-architecture", "-gencode",
                                        "--generate-code"};
    static const char *const variables[] = {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"};
    bool named = false;
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        named |= toolchain_has_flag(toolchain, flags[i]);
        for (size_t v = 0; v < COUNT_OF(variables); v++) {
            const char *more = getenv(variables[v]);
            named |= more && strstr(more, flags[i]);
        }
    }
    return named;
}

static void mark_capabilities(const Words *numbers, bool *marks) {
    for (size_t i = 0; i < numbers->count; i++) {
        const long number = strtol(numbers->items[i], NULL, 10);
        if (number > 0 && number < CAPABILITIES)
            marks[number] = true;
    }
}

// A device that is newer than the toolkit gets the newest code that this knows. It runs that as it
// is within a major version, and otherwise its driver, which is newer too, translates the PTX.
static const char *architecture_flags(Arena *arena, const Question *q) {
    bool present[CAPABILITIES] = {0}, known[CAPABILITIES] = {0}, chosen[CAPABILITIES] = {0};
    Words command = {0};
    words_append(q->arena, &command, &q->toolchain.compiler);
    PUSH(q->arena, &command, "--list-gpu-code");
    const Words listed =
        lines_after(q->arena, process_run(q->arena, &command, NULL, ASKING_SECONDS).output, "sm_");
    mark_capabilities(&q->answers, present);
    mark_capabilities(listed.count ? &listed : &q->answers, known);
    for (int device = 1, nearest = 0; device < CAPABILITIES; device++) {
        nearest = known[device] ? device : nearest;
        chosen[nearest] |= present[device];
    }
    Text each = {.arena = arena};
    int count = 0, last = 0;
    for (int n = 1; n < CAPABILITIES; n++) {
        if (!chosen[n])
            continue;
        text_printf(&each, " -gencode=arch=compute_%d,code=[sm_%d,compute_%d]", n, n, n);
        count++;
        last = n;
    }
    // For devices that are all older than the toolkit, nvcc's own refusal names the cause.
    if (!count)
        return arena_printf(arena, "-arch=sm_%s", q->answers.items[0]);
    return count == 1 ? arena_printf(arena, "-arch=sm_%d", last) : each.data;
}

void ask_device(Arena *arena, Target *target, const SessionOptions *options) {
    if (!target_is_gpu(target) || target->device.was_asked)
        return;
    target->device.was_asked = true;
    Question q = {.arena = arena_child(arena)};
    q.toolchain = toolchain_choose(q.arena, target, options->compiler, options->runner);
    const bool is_cuda = target->backend == BACKEND_CUDA;
    Errors *errors = arena_errors(arena);
    if (!(is_cuda && names_architecture(&q.toolchain)) && !attempt(errors, ask, &q) &&
        errors->kind != ERROR_BUILD && errors->kind != ERROR_SYSTEM)
        fail_again(errors);
    for (size_t i = 0; !is_cuda && i < q.answers.count; i++)
        read_device_limit(&target->device.limits, q.answers.items[i]);
    if (is_cuda && q.answers.count)
        target->device.flags = architecture_flags(arena, &q);
    arena_free(q.arena);
}
