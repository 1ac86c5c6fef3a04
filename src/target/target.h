// Targets. A target is data: the numbers that kernels are tuned by, and how to build and run.
#ifndef TEMPRA_TARGET_TARGET_H
#define TEMPRA_TARGET_TARGET_H

#include "base/arena.h"
#include "target/device_limits.h"
#include "target/instruction_set.h"
#include "target/machine.h"

// The rows of backend/backends.c.
typedef enum { BACKEND_CPU, BACKEND_CUDA, BACKEND_OPENCL } BackendKind;

// How to build for a target on a host of its own architecture.
typedef struct {
    const char *compiler, *package; // Packages are Debian's.
    const char *variable;           // Of the environment, which names another compiler.
    const char *library_flags;      // For linking a shared library.
    const char *libraries, *thread_flags;
    const char *no_device; // What NAME_supported() means by 0, if not that the CPU is too old.
} Tools;

// How to build for a target, and run it, on a host that is another machine.
typedef struct {
    const char *compiler, *compiler_package;
    const char *machine_flags;           // For every file, unless --cc sets the first; or NULL.
    const char *program_flags;           // For linking a program.
    const char *runner, *runner_package; // NULL if there is no emulator.
    bool is_standalone;                  // Its programs have neither threads nor shared libraries.
    const char *startup, *linker_script; // Embedded files, for bare metal; otherwise NULL.
} CrossTools;

typedef struct Target {
    const char *name; // With its features, and never "native": that resolves to another row.
    BackendKind backend;
    const InstructionSet *instructions;
    unsigned features;
    int lanes, registers; // Those of the instruction set.
    Machine machine;
    bool weights_in_source; // What `--weights auto` means, whatever their size.
    const char *summary;
    const Tools *tools;
    CrossTools cross;
    // Of a GPU: what session/device.h has learnt from the one at hand.
    struct {
        bool was_asked;
        DeviceLimits limits;
        const char *flags; // For the compiler, or NULL.
    } device;

    // See paths.h. The first is set for a target that has paths, and the rest for each of those.
    const struct Path *paths;
    int shared_panel; // The columns in each panel of stored weights, whatever its tiles are.
    const struct Target *advisers;
} Target;

// Resolves a name as `--target` takes it. Fails with ERROR_USAGE, listing the choices.
Target target_find(Arena *arena, const char *name);

// The names that target_find() takes, "native" first. NULL past the last.
const char *target_name(size_t index);

static inline bool target_is_gpu(const Target *target) {
    return target->backend != BACKEND_CPU;
}

// A microcontroller: it has no operating system, and little RAM.
static inline bool target_is_bare_metal(const Target *target) {
    return target->cross.startup != NULL;
}

bool names_bare_metal(const char *name);

// Whether the host's own C compiler builds for the target.
bool target_is_host_machine(const Target *target);
// Whether this CPU and its operating system can also execute it.
bool target_runs_on_host(const Target *target);

#endif
