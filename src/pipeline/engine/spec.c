// From a spec to a pipeline. Instances are taken in the order of their names throughout, so the
// order in which the spec lists them cannot reach a result or even a message.
#include "pipeline/engine/pipeline.h"

#include "base/cores.h"
#include "base/suggestion.h"
#include "base/text_file.h"
#include "pipeline/engine/ledger.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

enum { USUAL_BATCH_SIZE = 32, USUAL_PREFETCH = 2, MAX_OPERATORS = 1024, USUAL_MOST_THREADS = 16 };

static const OperatorKind *const built_in[] = {
    &image_folder_kind, &image_tar_kind,   &file_list_kind,    &webdataset_kind,
    &npy_kind,          &csv_kind,         &decode_image_kind, &resize_kind,
    &crop_kind,         &center_crop_kind, &random_crop_kind,  &random_resized_crop_kind,
    &flip_kind,         &random_flip_kind, &color_jitter_kind, &normalize_kind,
    &layout_kind,       &cast_kind,        &reshape_kind,      &model_kind,
    &running_stats_kind};

typedef struct {
    Pipeline *pipeline;
    Arena *arena;
    Bytes text;
    Settings settings;
    const char *subject; // What a failure is about.
    Table visited;       // An instance's name gives itself once it is placed, and before that this.
} Opening;

static void attend_to(Opening *opening, const Instance *instance) {
    Arena *arena = opening->arena;
    opening->subject =
        instance ? arena_printf(arena, "operator '%s': ", printable(arena, instance->name)) : "";
}

static const OperatorKind *find_kind(const Opening *opening, const Instance *instance) {
    const PipelineOptions *options = &opening->pipeline->options;
    Suggestion suggestion = {.typed = setting_text(&instance->settings, "op", NULL)};
    // The user's come first, so that a later release may add any name.
    for (size_t i = 0; i < options->kind_count + COUNT_OF(built_in); i++) {
        const OperatorKind *kind =
            i < options->kind_count ? &options->kinds[i] : built_in[i - options->kind_count];
        if (strcmp(kind->name, suggestion.typed) == 0)
            return kind;
        suggestion_consider(&suggestion, kind->name);
    }
    REFUSE_SPEC(instance, "\"op\" is '%s', which is no kind of operator%s",
                printable(opening->arena, suggestion.typed),
                suggestion_text(opening->arena, &suggestion));
}

static void list_instances(Opening *opening) {
    Arena *arena = opening->arena;
    Pipeline *pipeline = opening->pipeline;
    const Json *list = setting_required(&opening->settings, "operators");
    if (list->kind != IS_LIST || !list->count || list->count > MAX_OPERATORS)
        setting_refuse(&opening->settings, "operators", "a list of 1 to 1024 objects");
    Strings names = {0};
    for (size_t i = 0; i < list->count; i++) {
        opening->subject = arena_printf(arena, "item %zu of \"operators\": ", i + 1);
        Instance *instance = NEW(arena, Instance);
        instance->settings = (Settings){arena, &list->items[i], opening->settings.folder};
        instance->stamps = hasher_start();
        if (list->items[i].kind != IS_OBJECT)
            REFUSE_SPEC(instance, "expected an object with a \"name\" and an \"op\"");
        instance->name = setting_text(&instance->settings, "name", NULL);
        attend_to(opening, instance);
        if (strchr(instance->name, '.'))
            setting_refuse(&instance->settings, "name", "without dots");
        if (table_get(&pipeline->by_name, instance->name))
            REFUSE_SPEC(instance, "duplicate \"name\": another operator has it too");
        table_put(&pipeline->by_name, instance->name, instance);
        PUSH(arena, &names, instance->name);
    }
    sort_strings(&names);
    for (size_t i = 0; i < names.count; i++)
        PUSH(arena, &pipeline->instances, table_get(&pipeline->by_name, names.items[i]));
}

static void check_instance(Opening *opening, Instance *instance) {
    const OperatorKind *kind = instance->kind = find_kind(opening, instance);
    if (kind->keys)
        settings_allow(&instance->settings,
                       arena_printf(opening->arena, "name op %s %s",
                                    kind->input_count ? "inputs" : "shuffle", kind->keys));
    const size_t count = setting_texts(&instance->settings, "inputs").count;
    if (kind->input_count < 0 ? !count : count != (size_t)kind->input_count)
        REFUSE_SPEC(instance, "\"inputs\" must list %s, but lists %zu",
                    kind->input_count < 0 ? "at least one"
                    : kind->input_count   ? "one"
                                          : "none",
                    count);
    instance->seed = opening->pipeline->seed;
    for (const char *c = instance->name; *c; c++)
        instance->seed = seed_with(instance->seed, (unsigned char)*c);
}

static void add_reader(Pipeline *pipeline, Instance *reader) {
    Arena *arena = pipeline->arena;
    const Instance *first = pipeline->readers.count ? pipeline->readers.items[0] : reader;
    if (reader->sample_count <= 0)
        REFUSE_SPEC(reader, "the data set has no samples");
    if (reader->sample_count != first->sample_count)
        REFUSE_SPEC(reader,
                    "it has %" PRId64 " samples, but '%s' has %" PRId64 ", and readers go in step",
                    reader->sample_count, printable(arena, first->name), first->sample_count);
    pipeline->sample_count = reader->sample_count;
    // These two take their names from any field of the data.
    for (size_t i = 0; i < reader->outputs.count; i++) {
        Port *port = reader->outputs.items[i];
        if (!strcmp(port->name, "index") || !strcmp(port->name, "key"))
            port->name = arena_printf(arena, "%s_", port->name);
    }
    reader->index = add_output(reader, "index");
    reader->key = add_output(reader, "key");
    reader->index->is_annotation = reader->key->is_annotation = true;
    if (setting_flag(&reader->settings, "shuffle", false) && !pipeline->shuffler)
        pipeline->shuffler = reader;
    reader->place = pipeline->readers.count;
    PUSH(arena, &pipeline->readers, reader);
}

static Port *find_port(const Opening *opening, const char *key, const char *reference) {
    Arena *arena = opening->arena;
    const Pipeline *pipeline = opening->pipeline;
    const char *dot = strchr(reference, '.');
    Suggestion suggestion = {.typed = arena_string(arena, reference, strcspn(reference, "."))};
    const Instance *owner = table_get(&pipeline->by_name, suggestion.typed);
    if (!owner) {
        for (size_t i = 0; i < pipeline->instances.count; i++)
            suggestion_consider(&suggestion, printable(arena, pipeline->instances.items[i]->name));
        fail(arena_errors(arena), ERROR_INPUT, "\"%s\" has '%s', which names no operator%s", key,
             printable(arena, reference), suggestion_text(arena, &suggestion));
    }
    if (!dot)
        return owner->outputs.items[0];
    Port *port = find_output(owner, dot + 1);
    if (port)
        return port;
    Text known = {.arena = arena};
    for (size_t i = 0; i < owner->outputs.count && i < 20; i++)
        text_printf(&known, "%s%s", i ? ", " : "", printable(arena, owner->outputs.items[i]->name));
    fail(arena_errors(arena), ERROR_INPUT, "\"%s\" has '%s', but '%s' offers only %s%s", key,
         printable(arena, reference), printable(arena, owner->name), text_string(&known),
         owner->outputs.count > 20 ? " and so on" : "");
}

static void use(Pipeline *pipeline, Port *port, const Instance *user) {
    if (port->slot < 0)
        port->slot = pipeline->slot_count++;
    port->use_count++;
    port->user = user;
    port->last_stage = (int)max_int(port->last_stage, user ? user->stage : 0);
}

// Stages alternate: any thread may take a sample through an even one, and an odd one holds the
// operators with state. The depth is within MAX_OPERATORS.
static void place(Opening *opening, Instance *instance, bool runs) {
    Pipeline *pipeline = opening->pipeline;
    const void *seen = table_get(&opening->visited, instance->name);
    if (seen == opening) {
        attend_to(opening, instance);
        REFUSE_SPEC(instance, "its \"inputs\" lead back to itself, in a cycle");
    }
    if (seen)
        return;
    table_put(&opening->visited, instance->name, opening);
    int stage = 0;
    for (size_t i = 0; i < instance->inputs.count; i++) {
        place(opening, instance->inputs.items[i]->owner, runs);
        stage = (int)max_int(stage, instance->inputs.items[i]->owner->stage);
    }
    instance->stage = instance->kind->save ? stage | 1 : stage + stage % 2;
    table_put(&opening->visited, instance->name, instance);
    instance->runs = runs;
    if (!runs)
        return;
    for (size_t i = 0; i < instance->inputs.count; i++)
        use(pipeline, instance->inputs.items[i], instance);
    pipeline->stage_count = (int)max_int(pipeline->stage_count, instance->stage + 1);
    PUSH(opening->arena, &pipeline->steps, instance);
}

static void connect_instances(Opening *opening) {
    Arena *arena = opening->arena;
    Pipeline *pipeline = opening->pipeline;
    for (size_t i = 0; i < pipeline->instances.count; i++) {
        Instance *instance = pipeline->instances.items[i];
        attend_to(opening, instance);
        const Strings inputs = setting_texts(&instance->settings, "inputs");
        for (size_t k = 0; k < inputs.count; k++)
            PUSH(arena, &instance->inputs, find_port(opening, "inputs", inputs.items[k]));
        if (instance->kind->save)
            PUSH(arena, &pipeline->stateful, instance);
        if (instance->index && pipeline->shuffler &&
            !setting_flag(&instance->settings, "shuffle", true))
            REFUSE_SPEC(instance, "\"shuffle\" is false, but true for '%s', and readers go in step",
                        printable(arena, pipeline->shuffler->name));
    }
    attend_to(opening, NULL);
    pipeline->output_names = setting_texts(&opening->settings, "outputs");
    if (!pipeline->output_names.count)
        setting_refuse(&opening->settings, "outputs", "a list of at least one name");
    for (size_t i = 0; i < pipeline->output_names.count; i++) {
        Port *port = find_port(opening, "outputs", pipeline->output_names.items[i]);
        PUSH(arena, &pipeline->outputs, port);
        place(opening, port->owner, true);
        use(pipeline, port, NULL);
    }
    for (size_t i = 0; i < pipeline->stateful.count; i++)
        place(opening, pipeline->stateful.items[i], true);
    for (size_t i = 0; i < pipeline->instances.count; i++)
        place(opening, pipeline->instances.items[i], false);
}

static void read_top_level(Opening *opening) {
    Pipeline *pipeline = opening->pipeline;
    const PipelineOptions *options = &pipeline->options;
    const Json *root = json_parse(opening->arena, as_utf8(opening->arena, opening->text, NULL));
    if (root->kind != IS_OBJECT)
        fail(arena_errors(opening->arena), ERROR_INPUT,
             "a spec is a JSON object, with \"operators\" and \"outputs\"");
    const Settings *settings = &opening->settings;
    opening->settings = (Settings){opening->arena, root, options->folder};
    settings_allow(settings, "seed batch_size epochs last_batch on_corrupt outputs operators");
    pipeline->seed = (uint64_t)setting_integer(settings, "seed", 0, INT64_MIN, INT64_MAX);
    const int64_t size =
                      setting_integer(settings, "batch_size", USUAL_BATCH_SIZE, 1, MAX_BATCH_SIZE),
                  epochs = setting_integer(settings, "epochs", 1, 1, INT32_MAX);
    const int last = setting_choice(settings, "last_batch", "partial drop pad");
    pipeline->batch_size = options->batch_size ? options->batch_size : size;
    pipeline->epochs = options->one_pass ? 1 : options->epochs ? options->epochs : epochs;
    pipeline->last_batch = (LastBatch)last;
    if (options->one_pass) {
        pipeline->batch_size *= options->shard_count;
        pipeline->last_batch = options->shard_count > 1 ? LAST_PAD : LAST_PARTIAL;
    }
    const int on_corrupt = setting_choice(settings, "on_corrupt", CORRUPT_CHOICES);
    pipeline->skips = options->on_corrupt ? options->on_corrupt - 1 : on_corrupt;
}

static void open_spec(void *data) {
    Opening *opening = data;
    Pipeline *pipeline = opening->pipeline;
    read_top_level(opening);
    list_instances(opening);
    // A slip in any entry is reported before a large folder is listed.
    for (size_t i = 0; i < pipeline->instances.count; i++) {
        attend_to(opening, pipeline->instances.items[i]);
        check_instance(opening, pipeline->instances.items[i]);
    }
    for (int readers = 0; readers < 2; readers++) {
        for (size_t i = 0; i < pipeline->instances.count; i++) {
            Instance *instance = pipeline->instances.items[i];
            if ((instance->kind->input_count == 0) != readers)
                continue;
            attend_to(opening, instance);
            instance->kind->create(instance);
            if (!instance->outputs.count)
                add_output(instance, "data");
            if (readers)
                add_reader(pipeline, instance);
        }
    }
    connect_instances(opening);
    for (size_t i = 0; i < pipeline->steps.count; i++) {
        Instance *instance = pipeline->steps.items[i];
        attend_to(opening, instance);
        if (instance->kind->prepare)
            instance->kind->prepare(instance);
    }
    attend_to(opening, NULL);
    if (!batches_per_epoch(pipeline))
        fail(arena_errors(opening->arena), ERROR_INPUT,
             "\"last_batch\" is \"drop\" and \"batch_size\" exceeds the %" PRId64
             " samples, so there would be no batch",
             pipeline->sample_count);
    pipeline->shuffler = pipeline->options.one_pass ? NULL : pipeline->shuffler;
    ledger_open(pipeline);
    pipeline->workers = workers_new(pipeline);
}

static PipelineOptions with_defaults(Errors *errors, PipelineOptions options) {
    if (!options.threads)
        options.threads = (int)min_int(usable_cores(), USUAL_MOST_THREADS);
    options.prefetch = options.prefetch ? options.prefetch : USUAL_PREFETCH;
    options.shard_count = options.shard_count ? options.shard_count : 1;
    if (options.threads < 1 || options.threads > MAX_WORKERS || options.prefetch < 1 ||
        options.prefetch > MAX_PREFETCH)
        fail(errors, ERROR_USAGE, "threads must be from 1 to %d, and prefetch from 1 to %d",
             MAX_WORKERS, MAX_PREFETCH);
    if (options.shard < 0 || options.shard >= options.shard_count)
        fail(errors, ERROR_USAGE, "there is no shard %d of %d; they count from 0", options.shard,
             options.shard_count);
    return options;
}

Pipeline *pipeline_open(Arena *arena, Bytes spec, const PipelineOptions *options) {
    Errors *errors = arena_errors(arena);
    Pipeline *pipeline = NEW(arena, Pipeline);
    *pipeline = (Pipeline){arena, with_defaults(errors, *options), .by_name = {.arena = arena}};
    Opening opening = {pipeline, arena, spec, .subject = "", .visited = {.arena = arena}};
    if (!attempt(errors, open_spec, &opening))
        fail(errors, errors->kind, "%s%s%s%s", options->label ? options->label : "",
             options->label ? ": " : "", opening.subject, errors->message);
    return pipeline;
}

Pipeline *pipeline_open_file(Arena *arena, const char *path, const PipelineOptions *options) {
    PipelineOptions beside = *options;
    beside.folder = options->folder ? options->folder : path_directory(arena, path);
    beside.label = printable(arena, path);
    return pipeline_open(arena, file_map(arena, path), &beside);
}

static void add_keys(Hasher *hasher, Arena *arena, const Instance *instance, const char *ignored) {
    const Json *keys = instance->settings.object;
    for (const Json *key = keys->items; key < keys->items + keys->count; key++) {
        if (word_index(ignored, key->key) >= 0)
            continue;
        hasher_add_string(hasher, key->key);
        hasher_add_string(hasher, json_print(arena, key));
    }
}

Digest instance_identity(const Instance *instance, Arena *arena) {
    Hasher hasher = hasher_start();
    // Files may move, and are known by what they hold.
    const char *ignored = instance->index                 ? "path root shuffle"
                          : instance->kind == &model_kind ? "path"
                                                          : "";
    add_keys(&hasher, arena, instance, ignored);
    // That of a reader is its data's.
    if (!instance->index)
        hasher_add(&hasher, instance->identity.bytes, DIGEST_BYTES);
    return hasher_finish(&hasher);
}

Digest pipeline_identity(const Pipeline *pipeline, Arena *arena) {
    Hasher hasher = hasher_start();
    for (size_t i = 0; i < pipeline->steps.count; i++)
        hasher_add(&hasher, instance_identity(pipeline->steps.items[i], arena).bytes, DIGEST_BYTES);
    for (size_t i = 0; i < pipeline->output_names.count; i++)
        hasher_add_string(&hasher, pipeline->output_names.items[i]);
    return hasher_finish(&hasher);
}

Digest pipeline_recipe_1(const Pipeline *pipeline, Arena *arena) {
    Hasher hasher = hasher_start();
    for (size_t i = 0; i < pipeline->steps.count; i++) {
        const Instance *step = pipeline->steps.items[i];
        add_keys(&hasher, arena, step, step->index ? "path root" : "");
    }
    for (size_t i = 0; i < pipeline->output_names.count; i++)
        hasher_add_string(&hasher, pipeline->output_names.items[i]);
    return hasher_finish(&hasher);
}
