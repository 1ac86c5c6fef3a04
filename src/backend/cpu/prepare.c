// Chooses the form of each anchor: the cheapest of those that apply.
#include "backend/cpu/cpu.h"

#include "backend/codes.h"
#include "backend/cpu/narrow.h"
#include "kernels/common/scalar.h"
#include "opt/passes.h"
#include "target/paths.h"

#include <string.h>

enum { TUNED_SPATIAL_AXES = 3, FINISHING_CYCLES = 2, MOST_COUNTED = 1 << 30 };
enum { FEW_WEIGHTS = 32 }; // A layer has few if the model has this many times more.

#define FORM(name) extern const CpuForm name##_form;
#include "backend/cpu/forms/forms.def"
#undef FORM

static const CpuForm *const forms[] = {
#define FORM(name) &name##_form,
#include "backend/cpu/forms/forms.def"
#undef FORM
};

const char *form_variant(size_t index) {
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        for (size_t v = 0; v < COUNT_OF(forms[i]->variants); v++)
            if (forms[i]->variants[v] && !index--)
                return forms[i]->variants[v];
    return NULL;
}

// The N of a variant FORM:N that names this form, or -1.
static int candidate_of(const char *variant, const char *name) {
    const size_t length = strlen(name);
    const bool names = variant && starts_with(variant, name) && variant[length] == ':' &&
                       variant[length + 1] >= '0' && variant[length + 1] <= '9' &&
                       !variant[length + 2];
    return names ? variant[length + 1] - '0' : -1;
}

bool is_candidate(const char *variant) {
    bool found = candidate_of(variant, "cheapest") == 0;
    for (size_t i = 0; i < COUNT_OF(forms); i++)
        found |= candidate_of(variant, forms[i]->form.name) >= 0;
    return found;
}

static bool is_forced(const CpuForm *form, const CompileOptions *options) {
    for (size_t v = 0; v < COUNT_OF(form->variants); v++)
        if (form->variants[v] && wants_variant(options, form->variants[v]))
            return true;
    return false;
}

static bool is_tuned(Value old) {
    if (old->primitive == PRIM_MATMUL)
        return true;
    bool tuned = rank_of(old) - 2 <= TUNED_SPATIAL_AXES;
    for (int i = 0; i < rank_of(old) - 2; i++)
        tuned &= size_is_fixed(old->windows[i].taps);
    const Value w = old->primitive == PRIM_CONV ? old->inputs[1] : old;
    return tuned && (old->primitive == PRIM_WINDOW || shape_is_fixed(w->shape));
}

Value shared_weights(Value old, Value w) {
    const Value stored = old->primitive == PRIM_CONV ? w : without_broadcast(w);
    const bool shared =
        old->primitive == PRIM_CONV || size_is(shape_span(stored->shape, 0, rank_of(w) - 2), 1);
    const bool whole = size_equal(dim_of(stored, -1), dim_of(w, -1)) &&
                       size_equal(dim_of(stored, -2), dim_of(w, -2));
    return shared && whole && stored->known ? stored : NULL;
}

static Work work_of(const Site *site) {
    const Value old = site->old;
    const int last = rank_of(old) - 1;
    const int64_t groups = max_int(old->as.groups, 1),
                  columns = typical_size(dim_of(old, -1)) / groups;
    if (old->primitive == PRIM_MATMUL)
        return (Work){1, likely_rows(site), typical_size(dim_of(site->x, -1)), columns};
    const Value images = old->primitive == PRIM_CORRELATE ? old->inputs[1] : old;
    Work work = {groups, likely_size(dim_of(images, 0), LIKELY_IMAGES),
                 site->w ? typical_size(dim_of(site->x, -1)) / groups : 1, columns};
    for (int i = 1; i < last; i++) {
        work.rows = saturating_multiply(work.rows, likely_size(dim_of(images, i), LIKELY_SIDE));
        work.depth = saturating_multiply(work.depth, typical_size(old->windows[i - 1].taps));
    }
    work.rows = max_int(min_int(work.rows, MOST_COUNTED), 1);
    work.depth = min_int(work.depth, MOST_COUNTED);
    return work;
}

// Between two runs of this layer, all the model's weights go by. They are taken to grow or shrink
// as this layer's do.
double site_cycles(const Site *site, double arithmetic, double weight_bytes) {
    const Work work = site->work;
    const double groups = (double)work.groups,
                 stored = groups * (double)work.depth * (double)work.columns *
                          (site->old->type == TYPE_I32 ? 1 : 4),
                 model = site->w && site->w->known ? (double)site->b->module->constant_bytes : 0,
                 held = weight_bytes * fmax(model / fmax(stored, 1), 1);
    return overlapped(arithmetic, reading_cycles(&site->target->machine, weight_bytes, held)) +
           FINISHING_CYCLES * groups * (double)work.rows *
               (double)ceil_div(work.columns, site->target->lanes);
}

double tiled_cycles(const Site *site) {
    const Work work = site->work;
    const double groups = (double)work.groups;
    return site_cycles(site,
                       groups * product_cycles(site->target, work.rows, work.depth, work.columns),
                       4 * groups * (double)work.depth * (double)work.columns);
}

bool affords_copy(const Builder *b, const Target *target, int64_t bytes) {
    return !target->shared_panel || bytes <= b->module->constant_bytes / FEW_WEIGHTS;
}

enum { FORM_COUNT = COUNT_OF(forms) };

// The cycles and the tiling of each form.
typedef struct {
    double cycles[FORM_COUNT];
    Tiling tilings[FORM_COUNT];
} Offers;

// From the forms that are forced, or from the rest.
static Offers offers_for(const Site *site, bool forced) {
    Offers offers = {0};
    for (size_t i = 0; i < FORM_COUNT; i++) {
        const bool allowed = is_forced(forms[i], site->options) == forced &&
                             !(site->exact && forms[i]->rounds_more) &&
                             (forced || !site->options->unoptimised || !forms[i]->is_optimisation);
        offers.cycles[i] = allowed ? forms[i]->cost(site, &offers.tilings[i]) : INFINITY;
    }
    return offers;
}

static size_t cheapest(const Offers *offers) {
    size_t best = 0;
    for (size_t i = 1; i < FORM_COUNT; i++)
        best = offers->cycles[i] < offers->cycles[best] ? i : best;
    return best;
}

// Makes the candidate that a variant names the cheapest, unless it is so slow that timing it would
// only waste time.
static Offers with_candidate(const Site *site, Offers offers) {
    enum { SLOWEST = 3 };
    const double least = offers.cycles[cheapest(&offers)];
    for (size_t i = 0; i < FORM_COUNT; i++) {
        Site asked = *site;
        Tiling tiling = {0};
        asked.candidate = candidate_of(site->options->variant, forms[i]->form.name);
        if (asked.candidate >= 0 && offers.cycles[i] < INFINITY &&
            forms[i]->cost(&asked, &tiling) <= SLOWEST * least)
            offers.cycles[i] = -1, offers.tilings[i] = tiling;
    }
    return offers;
}

// NULL if no form applies.
static Value build_cheapest(const Site *site, Offers offers) {
    for (;;) {
        const size_t best = cheapest(&offers);
        if (offers.cycles[best] == INFINITY)
            return NULL;
        offers.cycles[best] = INFINITY;
        // Mixing an infinite weight with the others would turn every result that it reaches to NaN.
        if (forms[best]->rounds_more && site->w->known && !has_finite_items(site->b, site->w))
            continue;
        Node node = *site->old;
        node.form = &forms[best]->form;
        node.tiling = offers.tilings[best];
        node.tiling.shared_panel = site->target->shared_panel;
        const Value result = forms[best]->build(site, node);
        if (result)
            return result;
    }
}

static double cost_as_agreed(Site site, size_t form, const Tiling *agreed, Tiling *tiling) {
    site.agreed = agreed;
    return forms[form]->cost(&site, tiling);
}

// The offers of a path, ranked so that every path stores the same weights: by what each form loses
// on the advisers. Of their tilings, the one that loses least is agreed on, if its weights are no
// larger than either would choose.
static Offers agreed_offers(const Site *site) {
    Site sites[ADVISER_COUNT];
    Offers theirs[ADVISER_COUNT], own = offers_for(site, false), agreed = {0};
    bool is_common = true;
    int64_t most_growth = INT32_MAX;
    for (int a = 0; a < ADVISER_COUNT; a++) {
        sites[a] = *site;
        sites[a].target = &site->target->advisers[a];
        sites[a].narrow = narrow_like(&sites[a], site->narrow);
        theirs[a] = offers_for(&sites[a], false);
        most_growth = min_int(most_growth, theirs[a].tilings[cheapest(&theirs[a])].growth);
        is_common &= theirs[a].cycles[cheapest(&own)] < INFINITY;
    }
    // A form for one width of vector is worth a second copy of a few weights.
    const int64_t bytes = shape_count(without_broadcast(site->w)->shape).constant * 4;
    if (!is_common && site->target->lanes > 1 && affords_copy(site->b, site->target, bytes))
        return own;
    for (size_t i = 0; i < FORM_COUNT; i++) {
        agreed.cycles[i] = INFINITY;
        for (int leader = 0; leader < ADVISER_COUNT; leader++) {
            const Tiling *proposed = &theirs[leader].tilings[i];
            Tiling tiling = {0};
            double loss = theirs[leader].cycles[i] < INFINITY && proposed->growth <= most_growth
                              ? 0
                              : INFINITY;
            for (int a = 0; a < ADVISER_COUNT && loss < INFINITY; a++)
                loss += (a == leader ? theirs[a].cycles[i]
                                     : cost_as_agreed(sites[a], i, proposed, &(Tiling){0})) /
                        fmax(theirs[a].cycles[cheapest(&theirs[a])], 1);
            if (loss < agreed.cycles[i] && cost_as_agreed(*site, i, proposed, &tiling) < INFINITY)
                agreed.cycles[i] = loss, agreed.tilings[i] = tiling;
        }
    }
    return agreed;
}

Value choose_form(Builder *b, const CompileOptions *options, Value old, const Value *inputs,
                  bool exact) {
    Target target = options->target;
    Site site = {b,
                 options,
                 &target,
                 old,
                 inputs[0],
                 old->primitive == PRIM_WINDOW ? NULL : inputs[1],
                 .exact = exact,
                 .tuned = is_tuned(old)};
    // Only what is stored needs to suit other paths.
    if (!site.w || !is_constant_weight(without_broadcast(site.w)))
        target.shared_panel = 0;
    site.work = work_of(&site);
    site.narrow = narrow_operands(&site);
    const Value forced = build_cheapest(&site, offers_for(&site, true));
    return forced ? forced
                  : build_cheapest(&site, target.shared_panel
                                              ? agreed_offers(&site)
                                              : with_candidate(&site, offers_for(&site, false)));
}

Module *simplify_for_cpu(const Module *module, const CompileOptions *options) {
    module = multiply_before_gathers(fuse_attention(module, options));
    return use_float_lines(cheapen_activations(module), &options->target);
}

void join_for_cpu(Plan *plan, const CompileOptions *options) {
    plan->is_tight = target_is_bare_metal(&options->target) || wants_variant(options, "turns");
    plan->has_threads = has_team(options);
    if (plan->is_tight) {
        order_for_memory(plan);
        loop_over_samples(plan);
    }
    if (!is_candidate(options->variant))
        join_blocks(plan, options);
    if (plan->is_tight)
        take_turns(plan, options);
}

Value prepare_for_cpu(Rewriter *rewriter, Value old, const Value *inputs) {
    if (old->folded || old->form)
        return NULL;
    if (is_anchor(old))
        return choose_form(rewriter->b, rewriter->data, old, inputs, false);
    const CompileOptions *options = rewriter->data;
    if (old->primitive == PRIM_REDUCE && has_cache(&options->target.machine) &&
        !rewriter->b->module->has_gradients)
        return sum_by_lines(rewriter->b, old, inputs[0]);
    if (old->primitive != PRIM_MAP)
        return NULL;
    const Value merged = with_one_constant(rewriter->b, old, inputs);
    return merged ? merged : map_before_views(rewriter->b, old, inputs);
}
