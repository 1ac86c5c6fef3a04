// The kernels in a model's source: as CUDA in a namespace, or as the text of an OpenCL program.
#include "backend/gpu/dialect.h"

#include "backend/gpu/function.h"
#include "base/embedded.h"
#include "emit/tokens.h"

#include <inttypes.h>

enum { LONGEST_PIECE = 400 };

const Dialect *dialect_of(const Program *program) {
    static const Dialect dialects[] = {
        {"kernels/gpu/dialect_cuda.h", "Build it with nvcc, and this folder on the include path",
         "cudaStream_t", "stream", "void *"},
        {"kernels/gpu/dialect_opencl.h",
         "Build it with this folder on the include path, and link it with -lOpenCL",
         "cl_command_queue", "queue", "cl_mem "}};
    return &dialects[is_opencl(program)];
}

static const char *advice(const Program *program) {
    return dialect_of(program)->advice;
}

static void write_preamble(const Program *program, Writer *w) {
    if (is_opencl(program))
        line(w, "#define CL_USE_DEPRECATED_OPENCL_1_2_APIS");
    line(w, "#include \"%s.h\"", program->options->name);
    text_printf(
        &w->text,
        "\n#include <math.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n%s\n",
        program->options->host ? "#include <pthread.h>\n#include <unistd.h>\n" : "");
}

static const char *supported(const Program *program) {
    (void)program;
    return "device_exists()";
}

// The device gets its own copy of the scalar functions that the host may use too.
static const char *kernel_text(const Program *program, const KernelSet *kernels) {
    static const char host_form[] = "static inline";
    Arena *arena = program->arena;
    Text needs = {.arena = arena}, text = needs;
    library_paste(library_open(arena,
                               "kernels/common/scalar.h kernels/common/words.h "
                               "kernels/common/status.h kernels/common/convert.h "
                               "kernels/gpu/floats.h kernels/gpu/doubles.h",
                               NULL),
                  &needs, text_string(&kernels->text));
    const char *rest = text_string(&needs);
    for (const char *found; (found = strstr(rest, host_form)); rest = found + strlen(host_form))
        text_printf(&text, "%.*sDEVICE", (int)(found - rest), rest);
    text_printf(&text, "%s%s%s", rest, kernels->failures.count ? failure_function() : "",
                text_string(&kernels->text));
    return text_string(&text);
}

static void put_as_strings(Text *source, const char *text) {
    text_put(source, "static const char *const kernel_source[] = {\n    \"");
    for (size_t length = 0; *text; text++) {
        const unsigned char c = (unsigned char)*text;
        if (c == '\n')
            text_put(source, "\\n");
        else if (c < ' ' || c > '~' || c == '"' || c == '\\' || (c == '?' && text[1] == '?'))
            text_printf(source, "\\%03o", c);
        else
            text_append(source, text, 1);
        length = c == '\n' ? 0 : (length + 1) % LONGEST_PIECE;
        if (!length && text[1])
            text_put(source, "\",\n    \"");
    }
    text_put(source, "\"};\n\n");
}

// What lets OpenCL C have doubles, if the text has any.
static const char *doubles_for(const char *text) {
    for (Token token = next_token(text); token.length; token = token_after(token))
        if (token_is(token, "double"))
            return "#ifndef cl_khr_fp64\n"
                   "#error The model computes in float64, and this device lacks cl_khr_fp64. "
                   "Compile it with --device-limit fp64=0.\n"
                   "#endif\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n";
    return "";
}

static const char *device_source(const Program *program, const KernelSet *kernels) {
    Arena *arena = program->arena;
    const char *macros = embedded_text(dialect_of(program)->macros),
               *text = kernel_text(program, kernels);
    Writer w = {.text = {.arena = arena}};
    if (is_opencl(program)) {
        put_as_strings(&w.text, arena_printf(arena, "%s%s\n%s", macros, doubles_for(text), text));
        return w.text.data;
    }
    text_printf(&w.text, "%s\nnamespace on_device {\n\n%s}\n\n", macros, text);
    line(&w, "static const void *const kernel_list[] = {");
    for (size_t i = 0; i < kernels->by_text.count; i++)
        line(&w, "(const void *)on_device::kernel_%zu,", i);
    line(&w, "NULL,");
    line(&w, "};");
    return w.text.data;
}

static void write_load_function(const Program *program, size_t count, Writer *w) {
    const char *prefix = program->prefix;
    line(w, "int %s_load(%s_context *context) {", prefix, prefix);
    const char *wrong = write_weights_prologue(program, w);
    if (wrong) {
        line(w, "if (%s) {", wrong);
        line(w, "return STATUS_WEIGHTS;");
        line(w, "}");
    }
    line(w, "memset(&context->loaded, 0, sizeof context->loaded);");
    line(w, "const Device device = device_of(context);");
    if (is_opencl(program))
        line(w,
             "int status = device_load(&device, %zu, kernel_source, sizeof kernel_source / sizeof "
             "*kernel_source);",
             count);
    else
        line(w, "int status = device_load(&device);");
    WeightPiece piece = {0};
    do {
        piece = weight_piece(program, piece.end);
        const int64_t bytes = piece.end - piece.start;
        line(w,
             "status = status ? status : device_allocate(&device, &context->loaded.weights[%d], "
             "%" PRId64 ", \"the weights\");",
             piece.number, max_int(bytes, 1));
        if (bytes)
            line(w,
                 "status = status ? status : device_write(&device, context->loaded.weights[%d], "
                 "weights + %" PRId64 ", %" PRId64 ");",
                 piece.number, piece.start, bytes);
    } while (piece.end < program->weights_bytes);
    line(w, "if (status) {");
    line(w, "%s_unload(context);", prefix);
    line(w, "}");
    line(w, "return status;");
    line(w, "}");
}

static void write_loading(const Program *program, const KernelSet *kernels, Writer *w) {
    const char *prefix = program->prefix;
    line(w, "static Device device_of(%s_context *context) {", prefix);
    line(w, "const Device device = {context->%s, %s, &context->driver_error, context->loaded.log};",
         dialect_of(program)->queue,
         is_opencl(program) ? "context->loaded.kernels" : "kernel_list");
    line(w, "return device;");
    line(w, "}");
    write_load_function(program, kernels->by_text.count, w);
    line(w, "void %s_unload(%s_context *context) {", prefix, prefix);
    if (is_opencl(program))
        line(w, "device_unload(context->loaded.kernels, %zu);", kernels->by_text.count);
    for (int i = 0; i < weight_piece_count(program); i++)
        line(w, "device_free(&context->loaded.weights[%d]);", i);
    line(w, "}");
    line(w, "int %s_wait(%s_context *context) {", prefix, prefix);
    line(w, "const Device device = device_of(context);");
    line(w, "int32_t *words = context->loaded.failure;");
    line(w, "const int status = device_read(&device, words, context->workspace, 0, 2 * sizeof "
            "*words);");
    line(w, "return status ? status : words[0];");
    line(w, "}");
    if (program->has_state)
        write_gpu_reset(program, w);
}

static void write_kernels(const Program *program, const KernelSet *kernels, const char *runs,
                          Source *source) {
    Writer loading = {.text = {.arena = program->arena}};
    write_loading(program, kernels, &loading);
    begin_section(source, "The model's kernels");
    text_put(&source->text, device_source(program, kernels));
    begin_section(source, "Loading the model onto the device");
    put_with_needs(program, source, loading.text.data);
    library_paste(program->library, &source->text, runs);
    begin_section(source, "The model");
    text_put(&source->text, runs);
}

// clang-format off
#define SHARED_FIELDS \
    .loads = true, .advice = advice, \
    .workspace_note = "The workspace may have any contents.", \
    .run_note = "Queues a run. It never allocates, and without state never waits. Tensors are " \
                "on the device, dense and row-major, and outputs must overlap nothing.", \
    .supported_note = "Whether there is a device.", \
    .write_statuses = write_gpu_statuses, .open_context = open_gpu_context, \
    .close_context = close_gpu_context, .write_preamble = write_preamble, .supported = supported, \
    .write_kernels = write_kernels, .write_hosting = write_mirrored_hosting, \
    .start_run = start_gpu_run, .write_work = write_gpu_work, .write_fill = write_gpu_fill, \
    .write_check = write_gpu_check, .condition = gpu_condition, .fetch = fetch_from_gpu, \
    .declare_state = declare_gpu_state, .write_rewind = write_gpu_rewind, \
    .most_elements = GPU_MOST_ELEMENTS
// clang-format on

const Emitter cuda_emitter = {.extension = "cu",
                              .library = "kernels/common/ kernels/gpu/cuda.h runtime/host/",
                              .linkage = "\"C\" ",
                              .include = "#include <cuda_runtime_api.h>\n",
                              SHARED_FIELDS};

const Emitter opencl_emitter = {.extension = "c",
                                .library = "kernels/common/ kernels/gpu/opencl.h runtime/host/",
                                .linkage = "",
                                .include =
                                    "#ifndef CL_TARGET_OPENCL_VERSION\n#define "
                                    "CL_TARGET_OPENCL_VERSION 120\n#endif\n#include <CL/cl.h>\n",
                                .memory = "cl_mem ",
                                SHARED_FIELDS};
