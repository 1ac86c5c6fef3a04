// Parses a command's arguments, and prints its help, from one table of flags.
#include "cli/cli.h"

#include <stdio.h>
#include <string.h>

const Flag model_flags[] = {
    {"--target", "T", "native (the default), or another from 'tempra targets'", false, NULL},
    {"--dim", "NAME=N", "fix a free dimension; NAME=..N bounds it", false, NULL},
    {"--shape", "INPUT=1x3x8", "fix an input's shape", false, NULL},
    {"--const", "INPUT=FILE", "turn an input into a constant", false, NULL},
    {"--state", "INPUT=OUTPUT", "feed an output to an input of the next run; * matches any text",
     false, NULL},
    {"--op", "DECLARATION", "your own operator: 'my.Op = f(float32[n]) -> float32[n]'", false,
     NULL},
    {"--op-source", "FILE", "the C that defines the functions of --op", false, NULL},
    {"--weights", "FORM", "auto (the default), source (in the .c) or file (NAME.weights)", false,
     NULL},
    {"--threads", "N|auto", "default: 1, but for score and train every core that is allowed", false,
     NULL},
    {"--precision", "f32|bf16", "bf16: faster products, where the target has +bf16", false, NULL},
    {"--device-limit", "NAME=N", "what a GPU offers: threads, shared, arguments, buffer or fp64",
     false, NULL},
    {"--grad", "NAMES", "differentiate by these inputs and weights: names or globs, with commas",
     false, NULL},
    {"--grad-outputs", "NAMES", "differentiate only these outputs (default: all floats)", false,
     NULL},
    {"--derivative", "KIND",
     "vjp, jvp, jacobian or hvp: the only one to compile, or the one to run", false, NULL},
    {"-O0", NULL, "turn off fusion, and kernels that skip multiplications", false, NULL},
    {"--variant", "NAME", "force a form of kernel, such as direct or planar, to test it", false,
     NULL},
    {"--verify", NULL, "check the compiler's own work after every pass", false, NULL},
    {0}};

const Flag session_flags[] = {
    {"-i", "NAME=FILE", "give an input by name", true, "--input"},
    {"--cc", "CMD", "the C compiler, with flags (default: CC, or the target's)", false, NULL},
    {"--runner", "CMD", "the emulator that runs the program", false, NULL},
    {"--seed", "N", "the seed of random numbers (default 0)", false, NULL},
    {"--isolate", NULL, "run twice in a separate process, with guards around every buffer", false,
     NULL},
    {"--time-limit", "SECONDS", "run in a separate process, and stop it after this long", false,
     NULL},
    {0}};

static const Flag *find_flag(Arena *arena, const Command *command, const char *name) {
    Suggestion suggestion = {.typed = name};
    suggestion_consider(&suggestion, "--help");
    for (size_t list = 0; command->flags[list]; list++) {
        for (const Flag *flag = command->flags[list]; flag->name; flag++) {
            if (strcmp(flag->name, name) == 0 || (flag->alias && strcmp(flag->alias, name) == 0))
                return flag;
            suggestion_consider(&suggestion, flag->name);
            if (flag->alias)
                suggestion_consider(&suggestion, flag->alias);
        }
    }
    fail(arena_errors(arena), ERROR_USAGE, "%s has no option '%s'%s", command->name,
         printable(arena, name), suggestion_text(arena, &suggestion));
}

// Reads the flag at `arguments[0]`, and returns how many more arguments it took.
static int read_flag(Invocation *invocation, const Command *command, char **arguments) {
    Arena *arena = invocation->arena;
    const char *argument = arguments[0];
    // As with make, "-j2" means "-j 2".
    const bool is_joined = argument[1] == 'j' && argument[2] >= '0' && argument[2] <= '9';
    const size_t length = is_joined ? 2 : strcspn(argument, "=");
    const Flag *flag = find_flag(arena, command, arena_string(arena, argument, length));
    const bool attached = is_joined || argument[length] == '=';
    if (!flag->value && attached)
        fail(arena_errors(arena), ERROR_USAGE, "%s takes no value", flag->name);
    const char *value = !flag->value ? ""
                        : attached   ? argument + length + !is_joined
                                     : arguments[1];
    if (flag->value && (!value || !*value || (!attached && strncmp(value, "--", 2) == 0)))
        fail(arena_errors(arena), ERROR_USAGE, "%s needs a value: %s %s", flag->name, flag->name,
             flag->value);
    PUSH(arena, &invocation->flags, (GivenFlag){flag, value});
    return flag->value && !attached;
}

static void set_options(Invocation *invocation) {
    invocation->options = options_in(invocation->arena);
    tempra_options_set_progress(invocation->options, progress_of_build, NULL);
    for (size_t i = 0; i < invocation->flags.count; i++) {
        const GivenFlag *given = &invocation->flags.items[i];
        if (!given->flag->is_own)
            rethrow(invocation->arena,
                    tempra_options_set(invocation->options, given->flag->name,
                                       given->flag->value ? given->value : NULL));
    }
}

Invocation parse_arguments(Arena *arena, const Command *command, int count, char **arguments) {
    Invocation invocation = {.arena = arena};
    bool flags_ended = false;
    for (int i = 0; i < count; i++) {
        const char *argument = arguments[i];
        if (flags_ended || argument[0] != '-' || !argument[1])
            PUSH(arena, &invocation.operands, argument);
        else if (strcmp(argument, "--") == 0)
            flags_ended = true;
        else if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0)
            return (Invocation){.wants_help = true};
        else
            i += read_flag(&invocation, command, arguments + i);
    }
    if (invocation.operands.count < command->fewest_operands)
        fail(arena_errors(arena), ERROR_USAGE, "%s needs a model: tempra %s %s", command->name,
             command->name, command->usage);
    if (invocation.operands.count > command->most_operands)
        fail(arena_errors(arena), ERROR_USAGE, "unexpected argument '%s': tempra %s %s",
             printable(arena, invocation.operands.items[command->most_operands]), command->name,
             command->usage);
    set_options(&invocation);
    return invocation;
}

const char *flag_value(const Invocation *invocation, const char *name) {
    for (size_t i = invocation->flags.count; i-- > 0;)
        if (strcmp(invocation->flags.items[i].flag->name, name) == 0)
            return invocation->flags.items[i].value;
    return NULL;
}

const Flag **command_flags(Arena *arena, const Command *command) {
    VECTOR(const Flag *) flags = {0};
    for (size_t list = 0; command->flags[list]; list++)
        for (const Flag *flag = command->flags[list]; flag->name; flag++)
            if (find_flag(arena, command, flag->name) == flag &&
                !(command->unlisted && word_index(command->unlisted, flag->name) >= 0))
                PUSH(arena, &flags, flag);
    PUSH(arena, &flags, NULL);
    return flags.items;
}

void print_command_help(Arena *arena, const Command *command) {
    printf("Usage: tempra %s%s%s\n\n%s\n%s", command->name, *command->usage ? " " : "",
           command->usage, command->description, command->flags[0] ? "\nOptions:\n" : "");
    for (const Flag **next = command_flags(arena, command); *next; next++) {
        const Flag *flag = *next;
        const int width = printf("  %s%s%s %s", flag->name, flag->alias ? ", " : "",
                                 flag->alias ? flag->alias : "", flag->value ? flag->value : "");
        printf("%*s %s\n", 24 - width, "", flag->help);
    }
    printf("\nExample:\n  %s\n", command->example);
}
