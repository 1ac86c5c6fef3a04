// Arithmetic that does not lean on a device's float64, which OpenCL leaves optional. A kernel
// that emulates it holds each double as its bits, and calls kernels/gpu/doubles.h.
#include "backend/gpu/function.h"

#include <inttypes.h>

static const char *soft_function(MapOp op) {
    static const char *const names[MAP_COUNT] = {
        [MAP_NEG] = "neg",         [MAP_ABS] = "abs",     [MAP_RELU] = "relu",
        [MAP_FLOOR] = "floor",     [MAP_CEIL] = "ceil",   [MAP_ROUND] = "round",
        [MAP_EXP] = "exp",         [MAP_LOG] = "log",     [MAP_ERF] = "erf",
        [MAP_ADD] = "add",         [MAP_SUB] = "sub",     [MAP_MUL] = "mul",
        [MAP_DIV] = "div",         [MAP_POW] = "pow",     [MAP_MAX] = "max",
        [MAP_MIN] = "min",         [MAP_EQUAL] = "equal", [MAP_LESS] = "less",
        [MAP_AT_MOST] = "at_most", [MAP_SQRT] = "sqrt",   [MAP_SIN] = "sin",
        [MAP_COS] = "cos"};
    return names[op];
}

const Term *term_without_emulation(const Kernel *kernel) {
    for (int part = 0; kernel->attention && part < 3; part++) {
        const Term *found = term_without_emulation(kernel->attention->parts[part]);
        if (found)
            return found;
    }
    for (size_t t = 0; t < kernel->terms.count; t++) {
        const Term *term = &kernel->terms.items[t];
        if (term->kind == TERM_MAP && term->type == TYPE_F64 && term->op < MAP_CAST &&
            !soft_function(term->op))
            return term;
    }
    return NULL;
}

static bool has_doubles(const ValueList *ports) {
    for (size_t i = 0; i < ports->count; i++)
        if (ports->items[i]->type == TYPE_F64)
            return true;
    return false;
}

// If nothing is known of the device, only a model with tensors of doubles may ask for them.
bool emulates_doubles(const Module *module, const CompileOptions *options, const Kernel *kernel) {
    const int64_t offered = gpu_limits(options).doubles;
    const bool may_ask = options->target.backend == BACKEND_CUDA ||
                         has_doubles(&module->graph->parameters) ||
                         has_doubles(&module->graph->results);
    return (offered ? offered == DOUBLES_ABSENT : !may_ask) && !term_without_emulation(kernel);
}

static bool is_emulated(const GpuFunction *f, Type type) {
    return f->emulates_doubles && type == TYPE_F64;
}

const char *gpu_literal(const GpuFunction *f, Type type, Scalar value) {
    return is_emulated(f, type) ? arena_printf(f->arena, "0x%" PRIx64 "U", value.u)
                                : c_literal(f->arena, type, value);
}

const char *gpu_operation(const GpuFunction *f, MapOp op, Type type, const char *a, const char *b) {
    if (!is_emulated(f, type))
        return scalar_operation(f->arena, op, type, a, b);
    return map_info(op)->operands == 1
               ? arena_printf(f->arena, "soft_%s(%s)", soft_function(op), a)
               : arena_printf(f->arena, "soft_%s(%s, %s)", soft_function(op), a, b);
}

const char *multiply_add(const GpuFunction *f, Type sum, const char *a, const char *b,
                         const char *c) {
    if (is_emulated(f, sum))
        return gpu_operation(f, MAP_ADD, sum, gpu_operation(f, MAP_MUL, sum, a, b), c);
    return type_is_float(sum)
               ? arena_printf(f->arena, "fma%s(%s, %s, %s)", sum == TYPE_F32 ? "f" : "", a, b, c)
               : arena_printf(f->arena, "%s * %s + %s", a, b, c);
}

static const char *as_float(Arena *arena, Type type, const char *a) {
    return type_is_narrow_float(type) ? arena_printf(arena, "from_%s(%s)", type_name(type), a) : a;
}

// `source` is "float" or "soft". An operation that changes nothing wraps the result into its type.
static const char *truncated(Arena *arena, Type to, const char *source, const char *a) {
    const char *wide =
        arena_printf(arena, "%s_to_%ssigned(%s)", source, to == TYPE_U64 ? "un" : "", a);
    return scalar_operation(arena, MAP_DETACH, to, wide, wide);
}

static const char *soft_conversion(Arena *arena, Type to, Type from, const char *a) {
    if (to == from)
        return a;
    if (to == TYPE_F64)
        return arena_printf(arena, "soft_from_%s(%s)",
                            type_is_float(from)    ? "float"
                            : type_is_signed(from) ? "signed"
                                                   : "unsigned",
                            as_float(arena, from, a));
    if (to == TYPE_BOOL)
        return arena_printf(arena, "soft_abs(%s) != 0", a);
    if (!type_is_float(to))
        return truncated(arena, to, "soft", a);
    return to == TYPE_F32 ? arena_printf(arena, "soft_to_float(%s)", a)
                          : arena_printf(arena, "to_%s(soft_to_float(%s))", type_name(to), a);
}

const char *term_without_doubles(const GpuFunction *f, const Body *body, int t) {
    Arena *arena = f->arena;
    const Term *term = &body->kernel->terms.items[t];
    if (term->kind == TERM_LITERAL && is_emulated(f, term->type))
        return gpu_literal(f, term->type, term->literal);
    if (term->kind != TERM_MAP || term->op == MAP_SELECT)
        return NULL;
    const Type from = body->kernel->terms.items[term->args[0]].type;
    const char *a = term_name(body, term->args[0]),
               *b = term_name(body, term->args[term->arg_count > 1]);
    if (is_emulated(f, from) || is_emulated(f, term->type))
        return term->op == MAP_CAST      ? soft_conversion(arena, term->type, from, a)
               : term->op == MAP_BITCAST ? arena_printf(arena, "(%s)%s", c_type(term->type), a)
                                         : gpu_operation(f, term->op, from, a, b);
    if (term->op == MAP_MODULO && from == TYPE_F32)
        return arena_printf(arena, "modulo_float(%s, %s)", a, b);
    if (term->op == MAP_CAST && type_is_float(from) && from != TYPE_F64 &&
        !type_is_float(term->type) && term->type != TYPE_BOOL)
        return truncated(arena, term->type, "float", as_float(arena, from, a));
    return NULL;
}
