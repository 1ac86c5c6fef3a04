// Chooses, finds and identifies a target's compiler and runner.
#include "session/toolchain.h"

#include "base/text.h"
#include "session/build_id.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static Words split_option(Arena *arena, const char *option, const char *line) {
    Words words = {0};
    words_split(arena, &words, line);
    if (!words.count)
        fail(arena_errors(arena), ERROR_USAGE, "%s needs a command", option);
    return words;
}

bool toolchain_has_flag(const Toolchain *toolchain, const char *prefix) {
    for (size_t i = 1; i < toolchain->compiler.count; i++)
        if (strncmp(toolchain->compiler.items[i], prefix, strlen(prefix)) == 0)
            return true;
    return false;
}

static void choose_compiler(Arena *arena, Toolchain *toolchain, const char *command) {
    const CrossTools *cross = &toolchain->target.cross;
    const Tools *tools = toolchain->target.tools;
    const bool for_host = target_is_host_machine(&toolchain->target);
    const char *environment = getenv(tools->variable);
    if (!command && for_host && environment && environment[strspn(environment, " \t\n")])
        command = environment;
    if (!command) {
        command = for_host ? tools->compiler : cross->compiler;
        toolchain->compiler_package = for_host ? tools->package : cross->compiler_package;
    }
    toolchain->compiler = split_option(arena, "--cc", command);
    // Ours come last, since the command may start with a wrapper. So they yield to the user's.
    const char *flags = cross->machine_flags;
    if (flags && !toolchain_has_flag(toolchain, arena_string(arena, flags, strcspn(flags, "="))))
        words_split(arena, &toolchain->compiler, flags);
    if (toolchain->target.device.flags)
        words_split(arena, &toolchain->compiler, toolchain->target.device.flags);
    if (!toolchain_has_flag(toolchain, "-O"))
        PUSH(arena, &toolchain->compiler, "-O2");
}

Toolchain toolchain_choose(Arena *arena, const Target *target, const char *compiler,
                           const char *runner) {
    Toolchain toolchain = {.target = *target};
    toolchain.target.name = arena_printf(arena, "%s", target->name);
    choose_compiler(arena, &toolchain, compiler);
    if (!runner && !target_runs_on_host(target)) {
        runner = target->cross.runner;
        toolchain.runner_package = target->cross.runner_package;
    }
    if (runner)
        toolchain.runner = split_option(arena, "--runner", runner);
    return toolchain;
}

static void require_program(Arena *arena, const Toolchain *toolchain, const char *role,
                            const char *program, const char *package, const char *option) {
    if (program_find(arena, program))
        return;
    const char *advice =
        package ? arena_printf(arena,
                               "install it (Debian and Ubuntu: apt install %s) or name "
                               "another with %s",
                               package, option)
                : arena_printf(arena, "check %s", option);
    fail(arena_errors(arena), ERROR_SYSTEM, "the %s '%s' for target %s was not found; %s", role,
         printable(arena, program), toolchain->target.name, advice);
}

void toolchain_require_compiler(Arena *arena, const Toolchain *toolchain) {
    require_program(arena, toolchain, "C compiler", toolchain->compiler.items[0],
                    toolchain->compiler_package,
                    target_is_host_machine(&toolchain->target)
                        ? arena_printf(arena, "--cc or %s", toolchain->target.tools->variable)
                        : "--cc");
}

void toolchain_require_runner(Arena *arena, const Toolchain *toolchain) {
    if (toolchain->runner.count)
        require_program(arena, toolchain, "runner", toolchain->runner.items[0],
                        toolchain->runner_package, "--runner");
    else if (!target_runs_on_host(&toolchain->target))
        fail(arena_errors(arena), ERROR_UNSUPPORTED,
             "this CPU lacks the instructions of target %s, and Debian packages no emulator for "
             "them; name one with --runner, or choose --target native",
             toolchain->target.name);
}

// Whether a word that the user wrote looks like, and is, a path.
static bool names_a_file(const char *word) {
    struct stat status;
    return stat(word, &status) == 0 &&
           (strchr(word, '/') || (strchr(word, '.') && S_ISREG(status.st_mode)));
}

Words toolchain_run_command(Arena *arena, const Toolchain *toolchain, const char *program) {
    Words command = {0};
    for (size_t i = 0; i < toolchain->runner.count; i++) {
        const char *word = toolchain->runner.items[i];
        const char *path = i == 0               ? program_find(arena, word)
                           : names_a_file(word) ? path_absolute(arena, word)
                                                : NULL;
        PUSH(arena, &command, path ? path : word);
    }
    PUSH(arena, &command, program);
    return command;
}

void toolchain_digest(Arena *arena, const Toolchain *toolchain, Hasher *hasher) {
    hasher_add_string(hasher, build_version);
    hasher_add_string(hasher, build_sources);
    hasher_add_string(hasher, toolchain->target.name);
    hasher_add_string(hasher, target_find(arena, "native").name);
    hasher_add_string(hasher, words_join(arena, &toolchain->compiler));
    for (size_t i = 0; i < toolchain->compiler.count; i++) {
        const char *word = toolchain->compiler.items[i];
        const char *path = *word == '-' ? NULL : program_find(arena, word);
        path = !path && names_a_file(word) ? path_absolute(arena, word) : path;
        struct stat status;
        if (!path || stat(path, &status) != 0 || !S_ISREG(status.st_mode))
            continue;
        const int64_t identity[] = {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
        hasher_add_string(hasher, path);
        hasher_add(hasher, identity, sizeof identity);
    }
}
