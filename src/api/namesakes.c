// Each build has a grouping of the axes that share names, in which one group has one size. A new
// build only ever splits the groups of the one before, so there are fewer builds than axes.
#include "api/namesakes.h"

#include "api/owned.h"
#include "base/text.h"
#include "ops/core/lower.h"

#include <inttypes.h>
#include <stdatomic.h>

typedef struct {
    size_t input; // Among the graph's.
    int axis;
} Axis;

// For each axis, the first in its group.
typedef const size_t *Grouping;

typedef struct Parting {
    Grouping groups;
    tempra_session *session;
    struct Parting *next; // The one before.
} Parting;

// The list only grows, and has no lock for a fork to freeze.
struct Namesakes {
    Arena *arena;
    Blueprint blueprint;
    VECTOR(Axis) axes;
    Grouping as_named;
    _Atomic(Parting *) latest;
};

static void release_partings(void *resource) {
    for (Parting *parting = ((Namesakes *)resource)->latest, *next; parting; parting = next) {
        next = parting->next;
        tempra_session_free(parting->session);
    }
}

static void enter_dims(Table *names, const OnnxValueInfo *input) {
    for (int axis = 0; input && axis < input->type.rank; axis++)
        table_put(names, input->type.dims[axis].name, input);
}

static Table fixed_names(Arena *arena, const Blueprint *blueprint) {
    const OnnxGraph *graph = &blueprint->onnx->graph;
    const Bindings *bindings = &blueprint->compile.bindings;
    Table names = {.arena = arena}, inputs = names;
    for (size_t i = 0; i < graph->input_count; i++)
        table_put(&inputs, graph->inputs[i].name, &graph->inputs[i]);
    for (size_t i = 0; i < bindings->dims.count; i++)
        if (!bindings->dims.items[i].is_bound)
            table_put(&names, bindings->dims.items[i].name, bindings);
    for (size_t i = 0; i < bindings->shapes.count; i++)
        enter_dims(&names, table_get(&inputs, bindings->shapes.items[i].input));
    for (size_t i = 0; i < bindings->constants.count; i++)
        enter_dims(&names, table_get(&inputs, bindings->constants.items[i].input));
    return names;
}

Namesakes *namesakes_find(Arena *arena, const Blueprint *blueprint) {
    if (blueprint->compile.bindings.states.count)
        return NULL;
    const OnnxGraph *graph = &blueprint->onnx->graph;
    Arena *scratch = arena_child(arena);
    const Table fixed = fixed_names(scratch, blueprint), stored = onnx_initializers(scratch, graph);
    Table firsts = {.arena = scratch};
    Namesakes *namesakes = NEW(arena, Namesakes);
    namesakes->arena = arena;
    VECTOR(size_t) groups = {0};
    for (size_t i = 0; i < graph->input_count; i++) {
        const OnnxValueInfo *input = &graph->inputs[i];
        for (int axis = 0; axis < input->type.rank && !table_get(&stored, input->name); axis++) {
            const char *name = input->type.dims[axis].name;
            if (is_placeholder_name(name) || table_get(&fixed, name))
                continue;
            if (!table_get(&firsts, name))
                table_put(&firsts, name, arena_copy(scratch, &groups.count, sizeof groups.count));
            PUSH(arena, &groups, *(const size_t *)table_get(&firsts, name));
            PUSH(arena, &namesakes->axes, (Axis){i, axis});
        }
    }
    namesakes->as_named = groups.items;
    const bool shares = firsts.count < groups.count;
    arena_free(scratch);
    return shares ? namesakes : NULL;
}

void namesakes_keep(Namesakes *namesakes, const Blueprint *blueprint) {
    namesakes->blueprint = *blueprint;
    arena_defer(namesakes->arena, release_partings, namesakes);
}

bool namesakes_have_parted(const Namesakes *namesakes) {
    return atomic_load_explicit(&namesakes->latest, memory_order_relaxed);
}

static const char *name_of(const OnnxGraph *graph, Axis axis) {
    return graph->inputs[axis.input].type.dims[axis.axis].name;
}

// "length of mask_1", which keeps any bound that "length" has.
static const char *new_name(Arena *arena, Table *taken, Blueprint *blueprint, Axis axis) {
    const OnnxGraph *graph = &blueprint->onnx->graph;
    const char *old = name_of(graph, axis),
               *name = arena_printf(arena, "%s of %s_%d", old, graph->inputs[axis.input].name,
                                    axis.axis);
    while (table_get(taken, name))
        name = arena_printf(arena, "%s_", name);
    table_put(taken, name, name);
    Bindings *bindings = &blueprint->compile.bindings;
    for (size_t i = 0; i < bindings->dims.count; i++) {
        const DimBinding bound = {name, bindings->dims.items[i].size, true};
        if (strcmp(bindings->dims.items[i].name, old) == 0)
            PUSH(arena, &bindings->dims, bound);
    }
    return name;
}

// Without `groups`, each axis is alone.
static Blueprint renamed(Arena *arena, const Namesakes *namesakes, Blueprint blueprint,
                         Grouping groups) {
    OnnxModel *model = arena_copy(arena, blueprint.onnx, sizeof *model);
    const size_t count = model->graph.input_count;
    OnnxValueInfo *inputs = arena_copy(arena, model->graph.inputs, count * sizeof *inputs);
    OnnxDim **dims = NEW_ARRAY(arena, OnnxDim *, count);
    Table taken = {.arena = arena};
    for (size_t i = 0; i < count; i++) {
        OnnxType *type = &inputs[i].type;
        enter_dims(&taken, &inputs[i]);
        if (type->rank > 0)
            type->dims = dims[i] =
                arena_copy(arena, type->dims, (size_t)type->rank * sizeof **dims);
    }
    model->graph.inputs = inputs;
    blueprint.onnx = model;
    // With no spare room, the list is copied before it grows.
    blueprint.compile.bindings.dims.capacity = blueprint.compile.bindings.dims.count;
    for (size_t i = 0; i < namesakes->axes.count; i++) {
        const size_t first = groups ? groups[i] : i;
        const Axis axis = namesakes->axes.items[i];
        if (first != namesakes->as_named[i])
            dims[axis.input][axis.axis].name =
                first == i ? new_name(arena, &taken, &blueprint, axis)
                           : name_of(&model->graph, namesakes->axes.items[first]);
    }
    return blueprint;
}

Blueprint namesakes_all_apart(Arena *arena, const Namesakes *namesakes,
                              const Blueprint *blueprint) {
    return renamed(arena, namesakes, *blueprint, NULL);
}

// Each of the run's inputs by its name. Those without one take the places that are left, in order.
static Table given_inputs(Arena *arena, const tempra_session_info *info, const Run *run) {
    Table given = {.arena = arena};
    for (size_t i = 0; i < run->input_count; i++)
        if (run->inputs[i].name)
            table_put(&given, run->inputs[i].name, &run->inputs[i]);
    for (size_t i = 0, place = 0; i < run->input_count; i++) {
        while (place < info->input_count && table_get(&given, info->inputs[place]->name))
            place++;
        if (!run->inputs[i].name && place < info->input_count)
            table_put(&given, info->inputs[place]->name, &run->inputs[i]);
    }
    return given;
}

static bool has_type(const tempra_tensor *tensor, const OnnxType *type) {
    bool fits =
        tensor->rank == type->rank && tensor->dims && tensor->type == (int32_t)type->element;
    for (int axis = 0; fits && axis < type->rank; axis++)
        fits = type->dims[axis].size < 0 || type->dims[axis].size == tensor->dims[axis];
    return fits;
}

// NULL if an input is wrong in another way, which no new build would mend.
static const int64_t *given_sizes(Arena *arena, const tempra_session *session, const Run *run) {
    const Namesakes *namesakes = session->namesakes;
    const Table given = given_inputs(arena, &session->info, run);
    int64_t *sizes = NEW_ARRAY(arena, int64_t, namesakes->axes.count);
    for (size_t i = 0; i < namesakes->axes.count; i++) {
        const Axis axis = namesakes->axes.items[i];
        const OnnxValueInfo *input = &namesakes->blueprint.onnx->graph.inputs[axis.input];
        const tempra_tensor *tensor = table_get(&given, input->name);
        if (!tensor || !has_type(tensor, &input->type))
            return NULL;
        sizes[i] = tensor->dims[axis.axis];
    }
    return sizes;
}

// The first axis whose size is not that of its group, or else their count.
static size_t first_misfit(const Namesakes *namesakes, Grouping groups, const int64_t *sizes) {
    size_t i = 0;
    while (i < namesakes->axes.count && sizes[i] == sizes[groups[i]])
        i++;
    return i;
}

static Grouping split_by_size(Arena *arena, size_t count, Grouping groups, const int64_t *sizes) {
    size_t *finer = NEW_ARRAY(arena, size_t, count);
    Table firsts = {.arena = arena};
    for (size_t i = 0; i < count; i++) {
        const int64_t key[] = {(int64_t)groups[i], sizes[i]};
        const size_t *first = table_find(&firsts, key, sizeof key);
        finer[i] = first ? *first : i;
        table_store(&firsts, key, sizeof key, &finer[i]);
    }
    return finer;
}

typedef struct {
    Namesakes *namesakes;
    const int64_t *sizes;
} PartCall;

static void *part(Arena *arena, void *data) {
    const PartCall *call = data;
    Namesakes *namesakes = call->namesakes;
    Parting *parting = NEW(arena, Parting);
    parting->next = namesakes->latest;
    parting->groups =
        split_by_size(arena, namesakes->axes.count,
                      parting->next ? parting->next->groups : namesakes->as_named, call->sizes);
    const Blueprint blueprint = renamed(arena, namesakes, namesakes->blueprint, parting->groups);
    parting->session = api_open_blueprint(arena, &blueprint);
    while (!atomic_compare_exchange_weak(&namesakes->latest, &parting->next, parting))
        continue;
    return parting;
}

static const char *describe_dispute(Arena *arena, const Namesakes *namesakes, size_t misfit,
                                    const int64_t *sizes) {
    const OnnxGraph *graph = &namesakes->blueprint.onnx->graph;
    const size_t first = namesakes->as_named[misfit];
    const Axis axis = namesakes->axes.items[misfit];
    return arena_printf(
        arena, "axis %d of input '%s' is %" PRId64 ", but %s is already %" PRId64 " in input '%s'",
        axis.axis, printable(arena, graph->inputs[axis.input].name), sizes[misfit],
        printable(arena, name_of(graph, axis)), sizes[first],
        printable(arena, graph->inputs[namesakes->axes.items[first].input].name));
}

const tempra_session *namesakes_choose(Arena *arena, const tempra_session *session, const Run *run,
                                       const char **dispute) {
    Namesakes *namesakes = session->namesakes;
    const int64_t *sizes = namesakes ? given_sizes(arena, session, run) : NULL;
    *dispute = NULL;
    const size_t misfit = sizes ? first_misfit(namesakes, namesakes->as_named, sizes) : 0;
    if (!sizes || misfit == namesakes->axes.count)
        return session;
    *dispute = describe_dispute(arena, namesakes, misfit, sizes);
    // The earliest that fits knows of the most equal sizes.
    const Parting *found = NULL;
    for (const Parting *parting = namesakes->latest; parting; parting = parting->next)
        if (first_misfit(namesakes, parting->groups, sizes) == namesakes->axes.count)
            found = parting;
    if (!found)
        rethrow(arena, api_make(part, &(PartCall){namesakes, sizes}, (void *)&found));
    return found->session;
}
