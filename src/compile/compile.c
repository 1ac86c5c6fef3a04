// The stages, in order.
#include "compile/compile.h"

#include "backend/backend.h"
#include "grad/grad.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "ops/core/lower.h"
#include "opt/passes.h"
#include "target/paths.h"

#include <string.h>

#ifdef TEMPRA_ALWAYS_VERIFY
enum { ALWAYS_VERIFY = true };
#else
enum { ALWAYS_VERIFY = false };
#endif

typedef struct {
    Arena *arena;
    const struct OnnxModel *model;
    const CompileOptions *options;
    const char *wanted, *text; // The stage to dump, and its dump.
    Module *module;
    // For each derivative, the module after the stages that do not know the target, or NULL.
    Module *general[DERIVATIVE_COUNT];
} Compilation;

static void end_stage(Compilation *c, const char *stage) {
    if (ALWAYS_VERIFY || c->options->verify)
        verify_module(c->module, stage);
    if (c->wanted && strcmp(c->wanted, stage) == 0)
        c->text = module_text(c->arena, rewrite_module(c->module, NULL, NULL));
}

// Only a vjp has the model's own outputs first.
static const char *batchings_for_host(const Compilation *c, Derivative derivative) {
    const bool takes_samples = c->options->host && !c->module->pauses && !c->module->states.count &&
                               (!derivative || derivative == DERIVATIVE_VJP);
    return takes_samples ? find_batchings(c->arena, c->module, &c->options->bindings) : "";
}

// A host runs one plan, so there a derivative takes the model's place.
static bool replaces_model(const CompileOptions *options) {
    return options->host && options->derivative;
}

static void differentiate(Compilation *c, Derivative derivative) {
    if (c->options->bindings.gradients.count)
        derive(c->module, derivative, &c->options->bindings, replaces_model(c->options));
}

// One pass drops the maps that only differentiating needed, and the next what they kept alive.
static void drop_gradient_maps(Compilation *c) {
    for (int pass = 0; pass < 2 && c->module->has_gradients; pass++)
        c->module = rewrite_module(c->module, NULL, NULL);
}

static void optimise(Compilation *c, Module *(*pass)(const Module *)) {
    if (pass && !c->options->unoptimised)
        c->module = pass(c->module);
}

static bool lacks_forms(const Graph *graph) {
    for (size_t i = 0; graph && i < graph->nodes.count; i++) {
        const Value node = graph->nodes.items[i];
        if ((is_anchor(node) && !node->form && !node->folded) || lacks_forms(node->graphs[0]) ||
            lacks_forms(node->graphs[1]))
            return true;
    }
    return false;
}

// Each copy decides anew what it can afford to fold, so an anchor that was folded may come back.
static void prepare(Compilation *c, const Backend *backend) {
    do {
        c->module = rewrite_module(c->module, backend->prepare, (void *)c->options);
        c->module = rewrite_module(c->module, NULL, NULL);
        optimise(c, backend->share);
    } while (lacks_forms(c->module->graph));
}

static Plan *schedule(const Compilation *c, const Backend *backend) {
    const int64_t alignment =
        target_is_bare_metal(&c->options->target) ? TIGHT_ALIGNMENT : BUFFER_ALIGNMENT;
    Plan *plan =
        schedule_module(c->module, !c->options->unoptimised, c->options->threads, alignment);
    if (!c->options->unoptimised)
        backend->join(plan, c->options);
    plan_memory(plan);
    if (backend->check)
        backend->check(plan, c->options);
    return plan;
}

static Module *run_general_stages(Compilation *c, Derivative derivative) {
    c->module = lower_model(c->arena, c->model, &c->options->bindings, pull_back);
    end_stage(c, "lower");
    const char *batchings = batchings_for_host(c, derivative);
    differentiate(c, derivative);
    end_stage(c, "differentiate");
    drop_gradient_maps(c);
    optimise(c, use_integer_sums);
    optimise(c, sink_views);
    end_stage(c, "layout");
    optimise(c, merge_scales);
    optimise(c, keep_integers);
    optimise(c, absorb_into_weights);
    c->module->batchings = batchings;
    return c->module;
}

static Plan *run_stages(Compilation *c, Derivative derivative) {
    const Backend *backend = backend_of(&c->options->target);
    if (!c->general[derivative])
        c->general[derivative] = run_general_stages(c, derivative);
    c->module = c->general[derivative];
    if (backend->simplify && !c->options->unoptimised)
        c->module = backend->simplify(c->module, c->options);
    end_stage(c, "optimise");
    prepare(c, backend);
    end_stage(c, "prepare");
    return schedule(c, backend);
}

static void add_plan(Compilation *c, Bundle *bundle, Derivative derivative) {
    Plan *plan = run_stages(c, derivative);
    plan->name = bundle->plans.count ? derivative_name(derivative) : "run";
    plan->meaning = derivative_meaning(derivative);
    PUSH(c->arena, &bundle->plans, plan);
}

static Bundle *plans_for(Compilation *c, const CompileOptions *options) {
    c->options = options;
    Bundle *bundle = NEW(c->arena, Bundle);
    add_plan(c, bundle, replaces_model(options) ? options->derivative : DERIVATIVE_NONE);
    for (Derivative d = DERIVATIVE_VJP;
         options->bindings.gradients.count && !replaces_model(options) && d < DERIVATIVE_COUNT;
         d++) {
        const bool usual = d == DERIVATIVE_JACOBIAN
                               ? check_selection(bundle->plans.items[0]->module, &options->bindings)
                               : d != DERIVATIVE_HVP;
        if (options->derivative ? d == options->derivative : usual)
            add_plan(c, bundle, d);
    }
    return bundle;
}

static bool multiplies_bytes(const Graph *graph) {
    for (size_t i = 0; graph && i < graph->nodes.count; i++) {
        const Value node = graph->nodes.items[i];
        const bool multiplies = node->primitive == PRIM_MATMUL || node->primitive == PRIM_CONV;
        if ((multiplies && !node->folded && (node->type == TYPE_I32 || node->as.coarse)) ||
            multiplies_bytes(node->graphs[0]) || multiplies_bytes(node->graphs[1]))
            return true;
    }
    return false;
}

static const CompileOptions *options_of_path(Arena *arena, const CompileOptions *options,
                                             const Path *path) {
    CompileOptions *own = arena_copy(arena, options, sizeof *options);
    own->target = target_of_path(arena, path);
    return own;
}

// The features of paths are all dot products of bytes. The first path shows whether there are any,
// and if not it is the same as the second, which takes its plans.
static Bundle *plans_for_paths(Compilation *c, const CompileOptions *options) {
    Arena *arena = c->arena;
    const Path *paths = options->target.paths;
    Bundle *bundle = NEW(arena, Bundle),
           *first = plans_for(c, options_of_path(arena, options, paths));
    bundle->plans = first->plans;
    const bool needs_features = multiplies_bytes(first->plans.items[0]->module->graph);
    for (const Path *path = paths; path->name; path++) {
        const CompileOptions *own = options_of_path(arena, options, path);
        if (own->target.features && !needs_features)
            continue;
        Bundle *part = bundle->paths.count ? plans_for(c, own) : first;
        part->path = path;
        part->options = own;
        PUSH(arena, &bundle->paths, part);
    }
    return bundle;
}

Bundle *compile_plans(Arena *arena, const struct OnnxModel *model, const CompileOptions *options) {
    Compilation c = {.arena = arena, .model = model};
    Bundle *bundle = (options->target.paths ? plans_for_paths : plans_for)(&c, options);
    share_weights(arena, bundle);
    return bundle;
}

EmittedFiles compile_emit(Arena *arena, Bundle *bundle, const CompileOptions *options,
                          const char *directory) {
    return emit_files(arena, bundle, options, backend_of(&options->target)->emitter, directory);
}

const char *compile_dump(Arena *arena, const struct OnnxModel *model, const CompileOptions *options,
                         const char *stage) {
    static const char *const stages[] = {"lower",    "differentiate", "layout",
                                         "optimise", "prepare",       "schedule"};
    Text choices = {.arena = arena};
    if (options->target.paths)
        options = options_of_path(arena, options, options->target.paths);
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        text_printf(&choices, "%s%s", i ? ", " : "", stages[i]);
        if (strcmp(stages[i], stage) == 0) {
            Compilation c = {arena, model, options, .wanted = stage};
            const Plan *plan = run_stages(&c, options->derivative);
            return c.text ? c.text : plan_text(arena, plan);
        }
    }
    fail(arena_errors(arena), ERROR_USAGE, "there is no stage '%s'; the stages are %s",
         printable(arena, stage), choices.data);
}
