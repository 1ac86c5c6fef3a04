// What the commands share. They reach models only through tempra.h, and take arenas, text and
// unwinding from base/.
#ifndef TEMPRA_CLI_CLI_H
#define TEMPRA_CLI_CLI_H

#include "api/owned.h"
#include "base/suggestion.h"
#include "tempra_data.h"

typedef struct {
    const char *name;  // "--dim"
    const char *value; // What help calls its value, or NULL if it takes none.
    const char *help;
    bool is_own;       // The command reads it; otherwise it goes to tempra_options_set().
    const char *alias; // Another spelling, or NULL.
} Flag;

typedef struct {
    const Flag *flag;
    const char *value; // "" if it takes none.
} GivenFlag;

// One parsed command line. What the functions below open is freed with its arena.
typedef struct {
    Arena *arena;
    Strings operands;
    VECTOR(GivenFlag) flags;
    tempra_options *options;
    bool wants_help;
} Invocation;

typedef struct {
    const char *name, *summary, *usage, *description, *example;
    const Flag *flags[4]; // Lists, each ended by a zeroed flag.
    const char
        *unlisted; // Flags of those lists that it refuses, with spaces between them; or NULL.
    size_t fewest_operands, most_operands;
    int (*run)(const Invocation *invocation); // Returns the exit status, or fails.
} Command;

extern const Command compile_command, run_command, inspect_command, bench_command, targets_command,
    operators_command;
extern const Command test_command, score_command, train_command, completion_command;
extern const Command *const commands[]; // Ended by NULL.
extern const Flag model_flags[], session_flags[];

// arguments.c

Invocation parse_arguments(Arena *arena, const Command *command, int count, char **arguments);
// The flags that help lists, in order: not those that an earlier list redefines. Ended by NULL.
const Flag **command_flags(Arena *arena, const Command *command);
void print_command_help(Arena *arena, const Command *command);
// The last value given for a flag, or NULL.
const char *flag_value(const Invocation *invocation, const char *name);

// common.c

// The first operand.
tempra_model *open_model(const Invocation *invocation);
tempra_session *open_session(const Invocation *invocation);

typedef struct {
    const tempra_tensor *items;
    size_t count;
} Inputs;

// The files given as the remaining operands and with -i.
Inputs read_inputs(const Invocation *invocation);

// The same, or inputs drawn from the session's seed if none are given.
Inputs given_or_sample_inputs(Arena *arena, Inputs given, const tempra_session *session);
// It is freed with the arena. Without `shows_times`, the caller shows instructions if there are
// any.
const tempra_benchmark *run_benchmark(Arena *arena, const tempra_session *session, Inputs inputs,
                                      double seconds, bool shows_times);

// Fails, now or later, if the command also reads or writes the file that this flag names.
void claim_flag_file(const Invocation *invocation, const char *flag);
// The file appears whole or not at all. "-" is standard output.
void write_text_file(Arena *arena, const char *path, const Text *text);

// Quantities with three figures and a unit: "1.25 ms", "3.64 GFLOP", "20.1 KiB".
const char *format_seconds(Arena *arena, double seconds);
const char *format_operations(Arena *arena, double operations);
const char *format_bytes(Arena *arena, int64_t bytes);
// Every digit, in groups: "1,757,400".
const char *format_count(Arena *arena, int64_t count);

// Any text, for an element or a quoted attribute of HTML or XML.
const char *escaped(Arena *arena, const char *raw);
// Prints each line of `text` after `indent` spaces.
void print_indented(int indent, const char *text);

// progress.c

bool is_terminal(int descriptor);
// A bar that is filled to `part` of 1, and then the text.
void progress_show(double part, const char *format, ...) PRINTF_LIKE(2);
void progress_clear(void);
tempra_build_progress progress_of_build;

// mpi.c

// Sets the host's rank, their number and sum(), if a launcher started several.
void ranks_join(Arena *arena, tempra_job_host *host);
// An exit status other than 0 ends every rank with it.
void ranks_leave(const tempra_job_host *host, int failure);

// manual.c

void print_manual(Arena *arena);

// report.c

// One page of HTML. `timing` may be NULL.
Text html_report(Arena *arena, const char *title, const tempra_summary *summary,
                 const tempra_benchmark *timing);

#endif
