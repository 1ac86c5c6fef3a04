// What a job's result depends on beside its data, and so what a checkpoint may be continued with.
#include "pipeline/job/job.h"

#include "api/identity.h"
#include "formats/onnx/edit.h"

#include <inttypes.h>

#define SECTION "identity"

static void add_part(Job *job, const char *name, const char *subject, const char *value,
                     bool training_adapts) {
    PUSH(job->arena, &job->identity,
         (IdentityPart){name, subject, arena_printf(job->arena, "%s", value), training_adapts});
}

void job_depends_on(Job *job, const char *flag, const char *value) {
    add_part(job, flag, flag, value, false);
}

void job_identify_model(Job *job) {
    const OptionsIdentity options = options_identity(job->arena, job->options);
    add_part(job, "model", "the model", model_identity(job->arena, job->model).hex, false);
    add_part(job, "constants", "a --const", options.constants.hex, false);
    add_part(job, "custom operators", "an --op, its source or a file that it includes",
             options.operators.hex, false);
    // Weights mean the same at another batch size or precision, as at another learning rate.
    add_part(job, "sizes", "a --shape or --dim", options.sizes.hex, true);
    add_part(job, "rounding", "--precision, --target, --variant or -O0", options.rounding.hex,
             true);
    if (job->kind != JOB_TRAIN)
        return;
    job_depends_on(job, "--output-kind", arena_printf(job->arena, "%d", job->settings.output_kind));
    job_depends_on(job, "--class-axis",
                   arena_printf(job->arena, "%" PRId64, job->settings.class_axis));
}

void job_identify_pipeline(Job *job) {
    Arena *arena = job->arena;
    const Pipeline *pipeline = job->pipeline;
    const bool is_spec = is_spec_file(job->settings.data);
    // The whole includes the operators, which come first so that a message can name one.
    for (size_t i = 0; i < pipeline->steps.count; i++) {
        const Instance *step = pipeline->steps.items[i];
        add_part(job, arena_printf(arena, "operator %s", step->name),
                 is_spec ? arena_printf(arena, "the spec's operator '%s'%s",
                                        printable(arena, step->name),
                                        step->kind == &model_kind ? ", or its model," : "")
                         : "--mean, --std, --key or the kind of --data",
                 instance_identity(step, arena).hex, false);
    }
    add_part(job, "pipeline", "the spec's list of operators or of \"outputs\"",
             pipeline_identity(pipeline, arena).hex, false);
    if (job->kind == JOB_TRAIN)
        add_part(job, "last batch", "the spec's \"last_batch\"",
                 arena_printf(arena, "%d", (int)pipeline->last_batch), true);
}

void job_save_identity(const Job *job, Arena *arena, Records *records) {
    for (size_t i = 0; i < job->identity.count; i++)
        PUSH(arena, records,
             (Record){SECTION, job->identity.items[i].name, "",
                      string_bytes(job->identity.items[i].value)});
}

static bool says(const Record *record, const char *string) {
    return record && bytes_spell(record->data, string);
}

bool is_version_1(Records records) {
    return !records_find(records, SECTION, "model");
}

// It knows less of the model, and nothing of the options.
static void check_version_1(const Job *job, Arena *arena, Records records) {
    const Bytes library = job->onnx ? (Bytes){0} : file_map(arena, job->library);
    const Digest model =
        job->onnx ? onnx_identity(arena, job->onnx) : digest_of(library.data, library.length);
    if (!says(records_find(records, "job", "model"), model.hex))
        fail(arena_errors(arena), ERROR_INPUT, "the model has changed");
    if (!says(records_find(records, "job", "pipeline"),
              pipeline_recipe_1(job->pipeline, arena).hex))
        fail(arena_errors(arena), ERROR_INPUT,
             "the spec's operators, --mean or --std have changed");
}

Strings job_check_identity(const Job *job, Arena *arena, Records records) {
    Strings adapted = {0};
    if (is_version_1(records)) {
        check_version_1(job, arena, records);
        return adapted;
    }
    for (size_t i = 0; i < job->identity.count; i++) {
        const IdentityPart *part = &job->identity.items[i];
        if (says(records_find(records, SECTION, part->name), part->value))
            continue;
        if (!part->training_adapts || job->kind != JOB_TRAIN)
            fail(arena_errors(arena), ERROR_INPUT, "%s has changed", part->subject);
        PUSH(arena, &adapted, part->subject);
    }
    return adapted;
}
