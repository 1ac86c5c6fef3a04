// Steps as launches.
#include "backend/gpu/dialect.h"

#include "backend/gpu/function.h"

#include <inttypes.h>

typedef struct {
    Run *run;
    Text places, numbers;
    int place_count, number_count;
} Launch;

static Launch launch_new(Run *run) {
    return (Launch){run, {.arena = run->arena}, .numbers = {.arena = run->arena}};
}

static void add_number(Launch *launch, const char *number) {
    list_add(&launch->numbers, "%s", number);
    launch->number_count++;
}

typedef struct {
    const char *memory, *offset; // The second counts elements.
} Location;

// The status word has the bytes at the start of the workspace which a CPU spends on aligning it.
static Location locate(Run *run, Access access) {
    const Buffer *buffer = access.buffer;
    const int64_t bytes = (int64_t)type_bytes(buffer->type);
    const char *memory = "context->workspace", *start = "";
    switch (buffer->kind) {
    case BUFFER_COUNTER: memory = NULL; break;
    case BUFFER_INPUT:
    case BUFFER_OUTPUT:
        memory = arena_printf(run->arena, "(DeviceMemory)%s", argument_name(run, buffer));
        break;
    case BUFFER_STATE:
        memory = "state->memory";
        start = arena_printf(run->arena, "%s / %" PRId64 " + ", state_offset(run, buffer), bytes);
        break;
    case BUFFER_WEIGHT: {
        const int64_t offset = (buffer->owner ? buffer->owner : buffer)->offset;
        const WeightPiece piece = weight_piece(run->entry->program, offset);
        memory = arena_printf(run->arena, "context->loaded.weights[%d]", piece.number);
        access.offset = size_plus(access.offset, (offset - piece.start) / bytes);
        break;
    }
    case BUFFER_FIXED:
        access.offset = size_plus(access.offset, (BUFFER_ALIGNMENT + buffer->offset) / bytes);
        break;
    case BUFFER_SIZED:
    case BUFFER_GROWING: // Refused.
        start = arena_printf(run->arena, "offsets[%d] / %" PRId64 " + ", buffer->index, bytes);
        access.offset = size_plus(access.offset, BUFFER_ALIGNMENT / bytes);
    }
    return (Location){memory,
                      arena_printf(run->arena, "%s%s", start, c_size(&run->sizes, access.offset))};
}

static void add_access(Launch *launch, Access access) {
    const Location location = locate(launch->run, access);
    if (!location.memory) {
        add_number(launch, location.offset);
        return;
    }
    list_add(&launch->places, "{%s, %s}", location.memory, location.offset);
    launch->place_count++;
}

static void add_status_word(Launch *launch, const Origin *origin, const char *why) {
    KernelSet *kernels = launch->run->kernels;
    list_add(&launch->places, "{context->workspace, 0}");
    launch->place_count++;
    add_number(launch, c_integer(launch->run->arena, (int64_t)kernels->failures.count));
    PUSH(kernels->arena, &kernels->failures, failure_text(kernels->arena, origin, why));
}

static void write_call(const Launch *launch, int kernel, const char *groups, int threads) {
    Writer *w = launch->run->w;
    line(w, "{");
    line(w, "const Place places[] = {%s};", launch->places.data);
    if (launch->number_count)
        line(w, "const int64_t numbers[] = {%s};", launch->numbers.data);
    line(w, "if ((status = device_launch(&device, %d, %s, %d, places, %d, %s, %d)) != STATUS_OK) {",
         kernel, groups, threads, launch->place_count, launch->number_count ? "numbers" : "NULL",
         launch->number_count);
    line(w, "return status;");
    line(w, "}");
    line(w, "}");
}

// The factors are kept apart, since their product as a polynomial may have many terms.
static const char *group_count(Run *run, const Grid *grid) {
    Text factors = {.arena = run->arena};
    int64_t known = 1;
    for (size_t i = 0; i < COUNT_OF(grid->counts) && grid->each[i]; i++) {
        const Size count = size_ceil_div(size_max(grid->counts[i], fixed(0)), fixed(grid->each[i]));
        if (size_is_fixed(count))
            known *= count.constant;
        else
            text_printf(&factors, "%s%s", factors.length ? " * " : "", c_size(&run->sizes, count));
    }
    if (known != 1 || !factors.length)
        text_printf(&factors, "%s%" PRId64, factors.length ? " * " : "", known);
    return factors.data;
}

static void write_launch(Run *run, const Kernel *kernel, GpuPass pass) {
    for (int i = 0; i < kernel->shape.rank; i++)
        if (size_is(kernel->shape.dims[i], 0) && !(kernel->reduced >> i & 1))
            return;
    const GpuSignature signature = define_gpu_kernel(run->kernels, run->arena, kernel, pass);
    if (signature.number < 0)
        return;
    Launch launch = launch_new(run);
    for (size_t k = 0; k < kernel->operands.count; k++)
        add_access(&launch, kernel->operands.items[k].access);
    for (size_t i = 0; i < signature.atoms.count; i++)
        add_number(&launch, c_atom(&run->sizes, signature.atoms.items[i]));
    if (kernel_can_fail(kernel))
        add_status_word(&launch, kernel->indexer, "an index is out of range");
    write_call(&launch, signature.number, group_count(run, &signature.grid), signature.threads);
}

void write_gpu_work(Run *run, const Step *step) {
    for (GpuPass pass = PASS_MAIN; pass < PASS_COUNT; pass++)
        write_launch(run, step->kernel, pass);
    if (is_profiled(run))
        line(run->w, "status = host && host->clock ? device_wait(&device) : status;");
}

static const char *item_to_fill(Run *run, Value node, int i) {
    if (node->primitive == PRIM_SEED)
        return "(int64_t)seed";
    const char *size = c_checked_size(&run->sizes, node->sizes[i]);
    return node->type == TYPE_F64
               ? arena_printf(run->arena, "(int64_t)bits_of_double((double)%s)", size)
               : size;
}

void write_gpu_fill(Run *run, const Step *step) {
    const int at_once =
        (int)max_int(gpu_limits(run->entry->program->options).argument_bytes / 16, 1);
    const Value node = step->node;
    const int count = node->primitive == PRIM_SEED ? 1 : node->size_count;
    for (int first = 0; first < count; first += at_once) {
        Launch launch = launch_new(run);
        Access access = step->accesses.items[0];
        access.offset = size_plus(access.offset, first);
        add_access(&launch, access);
        for (int i = first; i < min_int(count, first + at_once); i++)
            add_number(&launch, item_to_fill(run, node, i));
        write_call(&launch,
                   define_fill_kernel(run->kernels, run->arena, node->type, launch.number_count),
                   "1", 1);
    }
}

static void return_unless_ok(Run *run, const char *call) {
    line(run->w, "if ((status = %s) != STATUS_OK) {", call);
    line(run->w, "return status;");
    line(run->w, "}");
}

// Sizes from the data can be trusted only if every check before their use has passed.
static void write_wait(Run *run) {
    return_unless_ok(run,
                     arena_printf(run->arena, "%s_wait(context)", run->entry->program->prefix));
}

void write_gpu_check(Run *run, const Step *step) {
    Launch launch = launch_new(run);
    add_access(&launch, step->accesses.items[0]);
    add_number(&launch, status_name(step->node->as.status));
    add_status_word(&launch, step->node->origin, step->node->text);
    write_call(&launch, define_check_kernel(run->kernels, run->arena), "1", 1);
    const Step *earlier = run->entry->plan->steps.items;
    while (earlier < step && earlier->kind != STEP_BIND)
        earlier++;
    if (earlier < step)
        write_wait(run);
}

const char *fetch_from_gpu(Run *run, const Step *step) {
    const Access access = step->accesses.items[0];
    const Location location = locate(run, access);
    const char *name = arena_printf(run->arena, "fetched%d", step->node->id);
    write_wait(run);
    line(run->w, "%s %s = 0;", c_type(access.buffer->type), name);
    return_unless_ok(
        run, arena_printf(run->arena,
                          "device_read(&device, &%s, %s, (size_t)(%s) * sizeof %s, sizeof %s)",
                          name, location.memory, location.offset, name, name));
    return name;
}

void write_gpu_rewind(Run *run, const Buffer *buffer, Rewind rewind) {
    Launch launch = launch_new(run);
    const char *row = c_size(&run->sizes, rewind.row_items);
    line(run->w, "const int64_t pitch = %s * %s, count = %s * %s, shift = %s * %s;",
         c_size(&run->sizes, rewind.rows), row, c_size(&run->sizes, rewind.kept), row, rewind.head,
         row);
    line(run->w, "const int64_t each = min_signed(count, shift), all = each * %s;",
         c_size(&run->sizes, rewind.runs));
    add_access(&launch, (Access){.buffer = (Buffer *)buffer});
    static const char *const numbers[] = {"all", "each", "pitch", "count", "shift"};
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        add_number(&launch, numbers[i]);
    write_call(
        &launch, define_rewind_kernel(run->kernels, run->arena, buffer->type),
        arena_printf(run->arena, "(all + %d) / %d", GPU_FEWEST_THREADS - 1, GPU_FEWEST_THREADS),
        GPU_FEWEST_THREADS);
    line(run->w, "%s = 0;", rewind.head);
}

const char *gpu_condition(Run *run, const Step *step) {
    Size condition;
    host_condition(step->node, &condition);
    return arena_printf(run->arena, "%s != 0", c_checked_size(&run->sizes, condition));
}

void start_gpu_run(Run *run) {
    Writer *w = run->w;
    write_workspace_check(run, "device_can_use(context->workspace, context->workspace_bytes)");
    fail_if(run, "!context->loaded.weights[0]", "STATUS_WEIGHTS", NULL,
            "the model has not been loaded");
    line(w, "const Device device = device_of(context);");
    comment(w, "What a forward pass leaves for the host.");
    line(w, "char *const memory = (char *)context->loaded.paused;");
    // A backward pass keeps any failure of its forward pass.
    line(w, "if (%s(status = device_begin(&device, context->workspace)) != STATUS_OK) {",
         run->entry->plan->module->pauses
             ? arena_printf(run->arena, "phase != %d && ", PHASE_BACKWARD)
             : "");
    line(w, "return status;");
    line(w, "}");
}
