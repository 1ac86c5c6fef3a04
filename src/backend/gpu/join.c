// Joining a product, a softmax along its rows and a second product into one kernel, which never
// stores the scores. It goes by terms and strides, so masks and scales may be spelt in any way.
#include "backend/gpu/gpu.h"

#include "backend/gpu/product.h"
#include "opt/softmax.h"
#include "schedule/access.h"

#include <float.h>

// An operand takes 16 bytes of the arguments. The rest leaves room for sizes.
enum { STEPS_SEARCHED = 32, BYTES_FOR_OPERAND = 42 };

static bool is_whole(Access access, Shape shape) {
    return in_workspace(access.buffer) && size_is(access.offset, 0) &&
           access_is_dense(access, shape, 0);
}

// The step that makes this tensor for one reader alone, and stores nothing else; or NULL.
static Step *sole_source(const Plan *plan, Table *table, Access access, Shape shape) {
    const Usage *uses = usage_of(table, access.buffer);
    Step *step = &plan->steps.items[uses->first];
    const Kernel *kernel = step->kernel;
    if (uses->readers + uses->writers != 2 || !kernel || kernel->attention ||
        kernel_can_fail(kernel) || !is_whole(access, shape) || kernel->shape.rank < 2 ||
        !size_equal(shape_count(kernel->shape), shape_count(shape)))
        return NULL;
    for (int i = 1; i <= 2; i++)
        if (!size_equal(kernel->shape.dims[kernel->shape.rank - i], shape.dims[shape.rank - i]))
            return NULL;
    int stores = 0;
    for (const Operand *o = kernel->operands.items;
         o < kernel->operands.items + kernel->operands.count; o++) {
        if (o->written != (o->access.buffer == access.buffer) ||
            (o->written && !is_whole(o->access, kernel->shape)))
            return NULL;
        stores += o->written;
    }
    return stores == 1 ? step : NULL;
}

static bool is_product(const Kernel *kernel) {
    return kernel && kernel->anchor && kernel->anchor->primitive == PRIM_MATMUL &&
           kernel->anchor->type == TYPE_F32 && !is_quantised(kernel);
}

// True if all that the kernel stores is a softmax along its rows. Describes that in `attention`.
static bool is_softmax(const Kernel *kernel, Attention *attention) {
    const Term *terms = kernel->terms.items;
    const Value result = terms[terms[kernel->terms.count - 1].args[0]].node;
    Softmax s;
    if (kernel->reduced != 1U << (kernel->shape.rank - 1) || !result || !match_softmax(result, &s))
        return false;
    int own = 0, others = 0;
    for (const Term *term = terms; term < terms + kernel->terms.count; term++) {
        *(term->node == s.greatest || term->node == s.total ? &own : &others) +=
            term->kind == TERM_REDUCE;
        attention->logit = term->node == s.greatest ? term->args[0] : attention->logit;
    }
    // Bounds this low matter only in a row of -infinity, which needs both to come out as zeros.
    attention->masked_rows_are_zero = s.least_shift == -FLT_MAX && s.least_sum > 0;
    return s.least_shift <= -FLT_MAX && s.least_sum <= 1 && own == 2 && !others;
}

static bool reads(const Kernel *kernel, const Buffer *buffer) {
    for (size_t k = 0; k < kernel->operands.count; k++)
        if (!kernel->operands.items[k].written && kernel->operands.items[k].access.buffer == buffer)
            return true;
    return false;
}

// Whether a kernel would find its operands unchanged at a later step.
static bool can_wait(const Step *step, const Step *until) {
    for (const Step *between = step + 1; between <= until; between++) {
        if (between->kind != STEP_KERNEL && between->kind != STEP_FILL &&
            between->kind != STEP_REQUIRE && between->kind != STEP_CHECK)
            return false;
        for (size_t k = 0; between->kernel && k < between->kernel->operands.count; k++)
            if (between->kernel->operands.items[k].written &&
                reads(step->kernel, between->kernel->operands.items[k].access.buffer))
                return false;
    }
    return until - step <= STEPS_SEARCHED;
}

static void absorb(Arena *arena, Kernel *whole, Kernel *part, const Buffer *scores,
                   const Buffer *weights) {
    for (Operand *o = part->operands.items; o < part->operands.items + part->operands.count; o++) {
        o->outer = o->access.buffer == scores || o->access.buffer == weights
                       ? -1
                       : (int)whole->operands.count;
        if (o->outer >= 0)
            PUSH(arena, &whole->operands, *o);
    }
    for (size_t i = 0; i < part->origins.count; i++)
        kernel_note_origin(arena, whole, part->origins.items[i]);
    whole->operations = size_add(whole->operations, part->operations);
}

static void try_joining(Plan *plan, DeviceLimits limits, Table *uses, Step *last) {
    Arena *arena = plan->module->arena;
    Kernel *mix = last->kernel;
    if (!is_product(mix) || !size_is_fixed(dim_of(mix->anchor, -1)) ||
        dim_of(mix->anchor, -1).constant > GPU_WIDEST_VALUES ||
        attention_shared_bytes(limits, dim_of(mix->anchor, -1).constant) > limits.shared_bytes)
        return;
    const Access weights = mix->operands.items[0].access;
    Step *middle = sole_source(plan, uses, weights, mix->anchor->inputs[0]->shape);
    Kernel *softmax = middle ? middle->kernel : NULL;
    Attention attention = {.parts = {NULL, softmax, mix}};
    if (!softmax || !is_softmax(softmax, &attention))
        return;
    for (size_t k = 0; k < softmax->operands.count; k++) {
        const Operand scores = softmax->operands.items[k];
        Step *first =
            scores.written ? NULL : sole_source(plan, uses, scores.access, softmax->shape);
        if (!first || !is_product(first->kernel) || scores.access.buffer->type != TYPE_F32 ||
            !can_wait(first, last) || !can_wait(middle, last) ||
            first->kernel->operands.count + softmax->operands.count + mix->operands.count >
                (size_t)limits.argument_bytes / BYTES_FOR_OPERAND)
            continue;
        Kernel *whole = last->kernel = NEW(arena, Kernel);
        whole->shape = mix->shape;
        attention.parts[0] = first->kernel;
        whole->attention = arena_copy(arena, &attention, sizeof attention);
        absorb(arena, whole, first->kernel, scores.access.buffer, weights.buffer);
        absorb(arena, whole, softmax, scores.access.buffer, weights.buffer);
        absorb(arena, whole, mix, scores.access.buffer, weights.buffer);
        first->kernel = middle->kernel = NULL;
        return;
    }
}

void join_for_gpu(Plan *plan, const CompileOptions *options) {
    const DeviceLimits limits = gpu_limits(options);
    if (limits.threads < GPU_FEWEST_THREADS) // It will be refused.
        return;
    Arena *scratch = arena_child(plan->module->arena);
    Table uses = find_usages(scratch, plan);
    for (size_t i = 0; i < plan->steps.count; i++)
        try_joining(plan, limits, &uses, &plan->steps.items[i]);
    size_t kept = 0;
    for (size_t i = 0; i < plan->steps.count; i++)
        if (plan->steps.items[i].kind != STEP_KERNEL || plan->steps.items[i].kernel)
            plan->steps.items[kept++] = plan->steps.items[i];
    plan->steps.count = kept;
    arena_free(scratch);
    split_sums(plan, options);
}
