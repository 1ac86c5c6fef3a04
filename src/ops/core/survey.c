// A first walk over the model, which builds nothing: it finds what each node refers to, lists
// every operator that is missing, and refuses functions that could not be expanded.
#include "ops/core/lowering.h"

#include "ops/core/custom.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_LISTED = 100 };

typedef struct {
    const char *domain, *op_type;
    const char *reason; // Such as "it is not part of opset 9"; or "".
    int64_t count;      // Nodes in the file: one in a function counts once.
} UnsupportedOperator;

static Text key_of(Arena *arena, const char *first, const char *second, const char *third) {
    Text key = {.arena = arena};
    text_append(&key, first, strlen(first) + 1);
    text_append(&key, second, strlen(second) + 1);
    text_put(&key, third);
    return key;
}

Catalog catalog_new(Arena *arena, const OnnxModel *model, const Bindings *bindings) {
    Catalog catalog = {
        model, operator_index(arena), {.arena = arena}, bindings ? bindings : NEW(arena, Bindings)};
    for (size_t i = 0; i < model->function_count; i++) {
        const OnnxFunction *function = &model->functions[i];
        const Text key = key_of(arena, function->domain, function->name, function->overload);
        table_store(&catalog.functions, key.data, key.length, function);
    }
    return catalog;
}

// 0 if there is none.
static int64_t opset_in_force(const OnnxModel *model, const OnnxFunction *within,
                              const OnnxNode *node) {
    int64_t opset =
        within ? onnx_opset_version(within->opsets, within->opset_count, node->domain) : 0;
    if (!opset)
        opset = onnx_opset_version(model->opsets, model->opset_count, node->domain);
    // Exporters forget to import other domains, and ONNX Runtime then takes the newest. In the
    // default domain, the opset decides too much of an operator's meaning to be assumed.
    if (!opset && *node->domain)
        opset = newest_opset(node->domain);
    return opset;
}

Definition catalog_find(const Catalog *catalog, const OnnxFunction *within, const OnnxNode *node) {
    const OnnxModel *model = catalog->model;
    const int64_t opset = opset_in_force(model, within, node);
    Definition found = {.row = custom_row(catalog->operators.arena, catalog->bindings, node)};
    if (found.row)
        return found;
    found.row =
        operator_find(&catalog->operators, node->domain, node->op_type, opset, &found.reason);
    found.opset = found.row ? (int)opset : 0;
    // A model cannot redefine a standard operator, but in other domains its own word counts.
    if (model->function_count && (!found.row || *node->domain)) {
        const Text key =
            key_of(catalog->functions.arena, node->domain, node->op_type, node->overload);
        found.function = table_find(&catalog->functions, key.data, key.length);
        if (found.function)
            found.row = NULL;
    }
    return found;
}

// What lowering a graph will take.
typedef struct {
    int64_t nodes;
    int depth;
} Extent;

typedef struct {
    Arena *arena;
    Catalog catalog;
    struct Visit {
        bool begun, finished;
        Extent extent;
    } * visits;
    Table listed; // The same entries as `missing`, by key.
    VECTOR(UnsupportedOperator *) missing;
} Survey;

// Such an opset may have changed any operator, so naming them all would mislead.
static void refuse_newer_opset(const Survey *survey, const OnnxFunction *within,
                               const OnnxNode *node) {
    const int64_t opset = opset_in_force(survey->catalog.model, within, node);
    const int newest = newest_opset(node->domain);
    if (newest && opset > newest)
        fail(arena_errors(survey->arena), ERROR_UNSUPPORTED,
             "opset %" PRId64 "%s%s is newer than %d, the last that this version of Tempra knows; "
             "export the model at opset %d or lower",
             opset, *node->domain ? " of " : "", node->domain, newest, newest);
}

static void note_missing(Survey *survey, const OnnxFunction *within, const OnnxNode *node,
                         const char *reason) {
    refuse_newer_opset(survey, within, node);
    const Text key = key_of(survey->arena, node->domain, node->op_type, reason);
    UnsupportedOperator *entry = table_find(&survey->listed, key.data, key.length);
    if (!entry) {
        entry = NEW(survey->arena, UnsupportedOperator);
        *entry = (UnsupportedOperator){node->domain, node->op_type, reason, 0};
        table_store(&survey->listed, key.data, key.length, entry);
        PUSH(survey->arena, &survey->missing, entry);
    }
    entry->count++;
}

static void check_depth(const Survey *survey, int depth) {
    if (depth > MAX_NESTING)
        fail(arena_errors(survey->arena), ERROR_UNSUPPORTED,
             "functions and subgraphs are nested past the limit of %d", MAX_NESTING);
}

static void include(const Survey *survey, Extent *extent, Extent inner) {
    extent->nodes += inner.nodes;
    extent->depth = (int)max_int(extent->depth, inner.depth + 1);
    check_depth(survey, extent->depth);
    if (extent->nodes > MAX_NODES)
        fail(arena_errors(survey->arena), ERROR_UNSUPPORTED,
             "with its functions expanded, the model is past the limit of %d nodes", MAX_NODES);
}

static Extent survey_graph(Survey *survey, const OnnxGraph *graph, const OnnxFunction *within,
                           int depth);

static void survey_attributes(Survey *survey, const OnnxAttribute *attributes, size_t count,
                              const OnnxFunction *within, int depth, Extent *extent) {
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < onnx_subgraph_count(&attributes[i]); k++)
            include(survey, extent,
                    survey_graph(survey, &attributes[i].graphs[k], within, depth + 1));
}

static Extent survey_function(Survey *survey, const OnnxFunction *function, int depth) {
    struct Visit *visit = &survey->visits[function - survey->catalog.model->functions];
    if (visit->begun && !visit->finished)
        fail(arena_errors(survey->arena), ERROR_INPUT,
             "the function '%s' calls itself, which ONNX does not allow",
             printable(survey->arena, function->name));
    if (!visit->begun) {
        visit->begun = true;
        visit->extent = survey_graph(survey, &function->body, function, depth);
        survey_attributes(survey, function->defaults, function->default_count, function, depth,
                          &visit->extent);
        visit->finished = true;
    }
    return visit->extent;
}

static Extent survey_graph(Survey *survey, const OnnxGraph *graph, const OnnxFunction *within,
                           int depth) {
    check_depth(survey, depth);
    Extent extent = {(int64_t)graph->node_count, 0};
    for (size_t i = 0; i < graph->node_count; i++) {
        const OnnxNode *node = &graph->nodes[i];
        const Definition found = catalog_find(&survey->catalog, within, node);
        if (found.function)
            include(survey, &extent, survey_function(survey, found.function, depth + 1));
        else if (!found.row)
            note_missing(survey, within, node, found.reason);
        survey_attributes(survey, node->attributes, node->attribute_count, within, depth, &extent);
    }
    return extent;
}

void require_supported(Arena *arena, const Catalog *catalog) {
    Arena *scratch = arena_child(arena);
    Survey survey = {.arena = scratch,
                     .catalog = *catalog,
                     .visits = NEW_ARRAY(scratch, struct Visit, catalog->model->function_count),
                     .listed = {.arena = scratch}};
    survey_graph(&survey, &catalog->model->graph, NULL, 0);
    const size_t count = survey.missing.count;
    Text list = {.arena = scratch};
    for (size_t i = 0; i < count && i < MOST_LISTED; i++) {
        const UnsupportedOperator *entry = survey.missing.items[i];
        text_printf(&list, "\n  %s%s%s (%" PRId64 " node%s)%s%s", printable(scratch, entry->domain),
                    *entry->domain ? "." : "", printable(scratch, entry->op_type), entry->count,
                    entry->count == 1 ? "" : "s", *entry->reason ? ": " : "", entry->reason);
    }
    if (count > MOST_LISTED)
        text_printf(&list, "\n  and %zu more", count - MOST_LISTED);
    if (count)
        fail(arena_errors(arena), ERROR_UNSUPPORTED,
             "%zu unsupported operator%s; export the model without %s, or supply your own with "
             "--op:%s",
             count, count == 1 ? "" : "s", count == 1 ? "it" : "them", text_string(&list));
    arena_free(scratch);
}
