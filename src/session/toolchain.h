// The compiler and runner for a target on this host, from its row and the user's overrides.
#ifndef TEMPRA_SESSION_TOOLCHAIN_H
#define TEMPRA_SESSION_TOOLCHAIN_H

#include "base/digest.h"
#include "base/process.h"
#include "target/target.h"

// Who hears how a long build is going: see tempra_options_set_progress().
typedef struct {
    void (*report)(void *data, double done, double seconds); // Or NULL.
    void *data;
} Progress;

typedef struct {
    Target target;
    Progress progress;
    Words compiler; // With the flags for every file.
    Words runner;   // Empty if programs run directly.
    // What to install if the program is missing; NULL for a command that the user gave.
    const char *compiler_package, *runner_package;
} Toolchain;

// `compiler` and `runner` are --cc and --runner, or NULL. Nothing is looked for yet.
Toolchain toolchain_choose(Arena *arena, const Target *target, const char *compiler,
                           const char *runner);

// Each fails, saying what to install, unless this host has the means.
void toolchain_require_compiler(Arena *arena, const Toolchain *toolchain);
void toolchain_require_runner(Arena *arena, const Toolchain *toolchain);

// The command that runs `program`, which works from any folder.
Words toolchain_run_command(Arena *arena, const Toolchain *toolchain, const char *program);

// Whether one of the compiler's words starts with `prefix`.
bool toolchain_has_flag(const Toolchain *toolchain, const char *prefix);

// Adds all that decides a build besides its source: Tempra itself, the target, the CPU, the
// command, and the size and date of each program and other file in it.
void toolchain_digest(Arena *arena, const Toolchain *toolchain, Hasher *hasher);

#endif
