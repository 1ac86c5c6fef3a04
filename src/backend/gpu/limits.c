// What a plan must keep to on a GPU. The host queues all its work without waiting, so it must know
// every size and every branch. Only a run with state may wait for a size: its launches change with
// the state anyway, so no graph could capture it.
#include "backend/gpu/gpu.h"

#include "backend/gpu/function.h"
#include "base/table.h"
#include "ir/builder.h"

#include <inttypes.h>

static _Noreturn void refuse(Arena *arena, const Origin *origin, const char *why) {
    Errors *errors = arena_errors(arena);
    const char *reason =
        arena_printf(arena, "%s has no GPU form: %s",
                     origin ? printable(arena, origin->op_type) : "the model", why);
    errors->reason_bytes = (int)strlen(reason);
    if (!origin)
        fail(errors, ERROR_REFUSED, "%s", reason);
    fail(errors, ERROR_REFUSED, "node '%s': %s", printable(arena, origin->name), reason);
}

bool host_condition(Value branch, Size *condition) {
    Size items[MAX_SYMBOLIC_ITEMS];
    const bool known = value_contents(branch->inputs[0], items);
    *condition = known ? items[0] : fixed(0);
    return known;
}

static void check_step(const Plan *plan, DeviceLimits limits, const Step *step) {
    Arena *arena = plan->module->arena;
    const Value node = step->node;
    const Term *hard = step->kernel ? term_without_emulation(step->kernel) : NULL;
    if (hard && limits.doubles == DOUBLES_ABSENT)
        refuse(arena, hard->node->origin,
               "it needs a function of float64, and the device lacks that type (cl_khr_fp64)");
    if (step->kind == STEP_CALL)
        refuse(arena, node->origin, "it calls a function that runs only on a CPU");
    if (step->kind == STEP_BIND && !plan->states.count)
        refuse(arena, node->origin,
               "a size depends on data on the device; if an input gives it, fix that with --const");
    if (step->kind == STEP_IF ? !host_condition(node, &(Size){0})
                              : step->kind == STEP_LOOP && node->as.conditional)
        refuse(arena, node->origin, "its control flow depends on data on the device");
}

static void limit_count(Plan *plan, Table *seen, Size count) {
    Arena *arena = plan->module->arena;
    Size bound;
    if (!size_bound(count, &bound) || size_overflowed(bound))
        refuse(arena, NULL, "a loop gives a tensor a size without a bound");
    if (size_lowest(bound) > GPU_MOST_ELEMENTS)
        fail(arena_errors(arena), ERROR_UNSUPPORTED,
             "a tensor of %s elements is past the limit of %" PRId64 " on a GPU",
             size_text(arena, bound), GPU_MOST_ELEMENTS);
    if (size_highest(bound) <= GPU_MOST_ELEMENTS || table_find(seen, &bound, sizeof bound))
        return;
    table_store(seen, &bound, sizeof bound, plan);
    PUSH(arena, &plan->limits,
         ((Limit){bound, GPU_MOST_ELEMENTS, "a tensor would have too many elements for a GPU"}));
}

static void limit_buffer(Plan *plan, Table *seen, const Buffer *buffer) {
    limit_count(plan, seen, size_div(buffer->bytes, fixed((int64_t)type_bytes(buffer->type))));
}

static void limit_kernel(Plan *plan, Table *seen, const Kernel *kernel) {
    Size spans[] = {fixed(1), fixed(1)};
    for (int i = 0; i < kernel->shape.rank; i++)
        spans[kernel->reduced >> i & 1] =
            size_mul(spans[kernel->reduced >> i & 1], kernel->shape.dims[i]);
    limit_count(plan, seen, spans[0]);
    limit_count(plan, seen, spans[1]);
    if (kernel->anchor && kernel->anchor->primitive == PRIM_MATMUL)
        limit_count(plan, seen, dim_of(kernel->anchor->inputs[0], -1));
}

static void require_buffer(Arena *arena, DeviceLimits limits, const char *what, int64_t bytes) {
    if (bytes > limits.buffer_bytes)
        fail(arena_errors(arena), ERROR_UNSUPPORTED,
             "%s needs %" PRId64 " bytes, but the largest buffer of the device has %" PRId64, what,
             bytes, limits.buffer_bytes);
}

static void require_ports(Arena *arena, DeviceLimits limits, const ValueList *ports,
                          const char *const *names) {
    for (size_t i = 0; i < ports->count; i++) {
        const Value port = ports->items[i];
        require_buffer(
            arena, limits, arena_printf(arena, "the tensor '%s'", printable(arena, names[i])),
            size_lowest(size_times(shape_count(port->shape), (int64_t)type_bytes(port->type))));
    }
}

// Whatever depends on free dimensions is left for the allocation to report.
static void check_memory(const Plan *plan, DeviceLimits limits) {
    const Module *module = plan->module;
    Arena *arena = module->arena;
    require_buffer(arena, limits, "the workspace", plan->fixed_bytes + plan->alignment);
    require_ports(arena, limits, &module->graph->parameters, module->input_names.items);
    require_ports(arena, limits, &module->graph->results, module->output_names.items);
    for (size_t i = 0; i < plan->weights.count; i++)
        require_buffer(arena, limits, "a tensor of weights",
                       fixed_room(plan, plan->weights.items[i]));
}

void check_for_gpu(Plan *plan, const CompileOptions *options) {
    const Module *module = plan->module;
    Arena *arena = module->arena;
    const DeviceLimits limits = gpu_limits(options);
    if (limits.threads < GPU_FEWEST_THREADS)
        fail(arena_errors(arena), ERROR_UNSUPPORTED,
             "the device allows %" PRId64 " threads in a group, and the kernels need at least %d",
             limits.threads, GPU_FEWEST_THREADS);
    for (size_t i = 0; i < plan->steps.count; i++)
        check_step(plan, limits, &plan->steps.items[i]);
    Value cause = NULL;
    for (size_t i = 0; i < plan->steps.count; i++) {
        const Step *step = &plan->steps.items[i];
        if (step->kind == STEP_LOOP || step->kind == STEP_IF || step->kind == STEP_BIND)
            cause = step->node;
        if (step->kind == STEP_RESERVE)
            refuse(arena, cause ? cause->origin : NULL,
                   cause && cause->primitive == PRIM_BIND
                       ? "a size comes from the data, and the inputs' shapes do not bound it"
                       : "a tensor grows during the run");
    }
    Table seen = {.arena = arena};
    for (size_t i = 0; i < module->graph->results.count; i++) {
        const Value result = module->graph->results.items[i];
        if (shape_is_found(result->shape))
            refuse(arena, result->origin, "an output's shape is known only after the run");
        limit_count(plan, &seen, shape_count(result->shape));
    }
    for (size_t i = 0; i < module->graph->parameters.count; i++)
        limit_count(plan, &seen, shape_count(module->graph->parameters.items[i]->shape));
    for (size_t i = 0; i < plan->buffers.count; i++)
        if (plan->buffers.items[i]->first >= 0)
            limit_buffer(plan, &seen, plan->buffers.items[i]);
    for (size_t i = 0; i < plan->weights.count; i++)
        limit_buffer(plan, &seen, plan->weights.items[i]);
    for (size_t i = 0; i < plan->steps.count; i++)
        if (plan->steps.items[i].kernel)
            limit_kernel(plan, &seen, plan->steps.items[i].kernel);
    check_memory(plan, limits);
}
