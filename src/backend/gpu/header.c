// What a GPU model's header has beyond a CPU model's.
#include "backend/gpu/dialect.h"

#include "kernels/common/status.h"

#include <inttypes.h>

void write_gpu_statuses(const Program *program, Writer *w) {
    line(w, "#define %s_ERROR_DRIVER %d /* The driver returned an error. */", program->macro_prefix,
         STATUS_DRIVER);
}

void open_gpu_context(const Program *program, Writer *w) {
    const Dialect *dialect = dialect_of(program);
    line(w, "%s %s;", dialect->queue_type, dialect->queue);
    line(w, "%sworkspace; /* On the device, aligned to 8 bytes, and with any contents. */",
         dialect->memory);
}

static void write_fields(const Program *program, Writer *w) {
    int64_t paused = 0;
    for (int e = 0; e < program->entry_count; e++)
        paused = max_int(paused, program->entries[e].plan->paused_bytes);
    line(w, "int driver_error; /* The driver's own code, after %s_ERROR_DRIVER. */",
         program->macro_prefix);
    comment(w, "Filled in by loading.");
    line(w, "struct {");
    line(w, "%sweights[%d];", dialect_of(program)->memory, weight_piece_count(program));
    line(w, "int32_t failure[2];");
    line(w, "int64_t paused[%" PRId64 "];", max_int(paused / 8, 1));
    if (is_opencl(program))
        line(w, "cl_kernel kernels[%zu];", program->kernel_count + 1);
    line(w, "char log[1024]; /* After %s_ERROR_DRIVER: what went wrong, in words. */",
         program->macro_prefix);
    line(w, "} loaded;");
}

void close_gpu_context(const Program *program, Writer *w) {
    const char *prefix = program->prefix, *queue = dialect_of(program)->queue;
    write_fields(program, w);
    line(w, "} %s_context;", prefix);
    comment(w, arena_printf(program->arena,
                            "Once, before any run: readies the kernels, and puts the weights on "
                            "the device, where they stay. "
                            "It needs the context's %s%s, and returns a status.",
                            queue, program->storage == STORED_BY_CALLER ? " and weights" : ""));
    line(w, "int %s_load(%s_context *context);", prefix, prefix);
    line(w, "void %s_unload(%s_context *context);", prefix, prefix);
    blank_line(w);
    comment(w, arena_printf(program->arena,
                            "A run only queues its work. What goes wrong on the device is left in "
                            "the status word, which is "
                            "the int32_t at the start of the workspace. This waits for the %s, and "
                            "returns that word.",
                            queue));
    line(w, "int %s_wait(%s_context *context);", prefix, prefix);
    blank_line(w);
}
