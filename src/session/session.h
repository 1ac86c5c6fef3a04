// A model that is built and ready to run: in this process, or in a harness program of its own.
#ifndef TEMPRA_SESSION_SESSION_H
#define TEMPRA_SESSION_SESSION_H

#include "runtime/harness/harness_drive.h"
#include "session/build.h"
#include "session/values.h"

struct OnnxModel;

typedef struct {
    const char *compiler, *runner; // --cc and --runner, or NULL.
    bool isolated;     // Use the harness, with its guards, even where the model could be loaded.
    bool twice;        // In the harness: run twice over different dirt, and compare.
    double time_limit; // In the harness: seconds for each run, or 0.
    int threads;       // For a model in this process. 0 is as it was built.
    uint64_t seed;
    Progress progress;
} SessionOptions;

enum { ALL_USABLE_CORES = -1 };

static inline bool needs_harness(const Toolchain *toolchain, const SessionOptions *options) {
    return toolchain->runner.count || options->isolated || options->time_limit > 0;
}

// Read-only once it is made, and alive until its arena is freed.
typedef struct {
    HostModel model; // Without its functions if the harness runs it.
    ModelValues values;
    SessionOptions options;
    Toolchain toolchain;
    const char *program; // The harness; NULL if the model is loaded here.
    const char *weights_path;
    const void *weights;
    struct RunPool *pool;
    bool only_benchmarks; // It has state, which the harness does not keep from run to run.
    int64_t flash_bytes;  // On bare metal, if it is profiled: what the model adds to a program.
} Session;

// The recipe refers to `model` and `options`.
Recipe model_recipe(Arena *arena, const struct OnnxModel *model, const CompileOptions *options);

Session *session_build(Arena *arena, const Target *target, const Recipe *recipe,
                       const SessionOptions *options);
// Both steps. One build serves any number of threads, unless it needs the harness.
Session *session_for_model(Arena *arena, const struct OnnxModel *model,
                           const CompileOptions *compile, const SessionOptions *options);
// From a saved library, whose weights file, if it has one, lies beside it.
Session *session_load(Arena *arena, const char *path, const SessionOptions *options);
const char *weights_beside(Arena *arena, const char *library);
// Enters both as read, in the open lists of base/uses.h.
void enter_library_files(Arena *arena, const char *path);

// What went wrong in a run. Most can be seen only by the harness.
typedef enum {
    FAULT_NONE,          // It succeeded, or the model is not at fault.
    FAULT_STATUS,        // The model returned a status other than success.
    FAULT_CRASH,         // Its process died.
    FAULT_HANG,          // It passed the time limit.
    FAULT_OVERRUN,       // It wrote outside a buffer, or pointed an output outside the workspace.
    FAULT_INPUT_CHANGED, // It wrote to an input.
    FAULT_UNSTABLE,      // A second run gave other outputs.
} Fault;

// What the forward pass of a vjp leaves for the backward one.
typedef struct {
    uint64_t seed;
    const Session *session;
    struct Slot *slot; // NULL once it is used up. The forward pass then has to run again.
} Tape;

typedef struct {
    const tempra_tensor *inputs;
    size_t input_count;
    struct Stream *stream; // For a model with state.
    Tape *tape;            // If set, only the forward pass runs, or with `backward` only the other.
    bool backward;
    bool measure_only; // Find the outputs' shapes, and do not run.
    bool into_buffers; // Write to `buffers`, and leave `outputs` NULL.
    const tempra_buffer *buffers;
    size_t buffer_count;
    const tempra_arguments *call; // If set, it replaces all the above but `measure_only`.
    Timing *timing;               // If not NULL, the run is then repeated and timed.

    tempra_tensors *outputs; // For the caller to free.
    size_t workspace_bytes;  // After a call that only measures.
    bool has_run;            // The model has, though handing over its outputs may have failed.
    Fault fault;
    int status; // The model's, with FAULT_STATUS.
} Run;

// Safe from several threads at once, and across a fork. It does not unwind: after a failure it
// returns false, with the kind and message in `errors`, whose other fields it ignores.
bool session_run(const Session *session, Run *run, Errors *errors);

void tape_release(Tape *tape);

// The memory that runs reuse. It is freed with the arena.
struct RunPool *run_pool_new(Arena *arena);

// probe.c: whether a target can be built and run here, found by trying.

// The result lives in `arena`. Only wrong options fail. A second probe comes from the cache.
tempra_target_info probe_target(Arena *arena, const Target *target, const SessionOptions *options);

// harness.c: driving a model in its harness program, by the exchange that runtime/harness/harness.h
// describes.

// The refusal of a model with state.
_Noreturn void fail_for_state(Arena *arena);

// The model's descriptor, without its functions. Fails if the machine lacks its instructions.
HostModel harness_describe(Arena *arena, const Session *session);

// Measures, and unless `run` says otherwise runs, with the dims and seed of `call`. Returns the
// model's status, and sets the call's shapes, outputs (unaligned, in `arena`) and failure. Any
// other fault fails, after setting `run->fault`.
int harness_run(Arena *arena, const Session *session, const tempra_tensor *const *inputs,
                HostCall *call, Run *run);

#endif
