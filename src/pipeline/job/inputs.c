// From --data to a model's inputs: the spec that bare data implies, and which output feeds what.
#include "pipeline/job/job.h"

#include "pipeline/engine/foreign.h"
#include "pipeline/readers/tar.h"

#include <inttypes.h>
#include <string.h>

static const char *reader_for(const char *path) {
    if (is_folder(path) || has_extension(path, "jpg jpeg png webp"))
        return "image_folder";
    return has_extension(path, "npy")                                   ? "npy"
           : has_extension(path, "csv tsv")                             ? "csv"
           : has_extension(path, "tar tgz gz tbz2 bz2 txz xz tzst zst") ? "image_tar"
           : has_extension(path, "txt lst list")                        ? "file_list"
                                                                        : NULL;
}

bool is_spec_file(const char *path) {
    return !reader_for(path);
}

static bool counts_channels(int64_t size) {
    return size == 1 || size == 3 || size == 4;
}

// Whether the last three axes are channels, height and width, or have the channels last. Both ends
// can be channels only in a tiny image, which is taken if it is square in just one of the layouts.
static bool is_planar(const Job *job, const tempra_value_info *input, const int64_t *dims) {
    if (!counts_channels(dims[0]) || !counts_channels(dims[2]))
        return counts_channels(dims[0]);
    if (dims[0] == 1 && dims[1] == 1 && dims[2] == 1)
        return true;
    if ((dims[1] == dims[2]) == (dims[1] == dims[0]))
        fail(arena_errors(job->arena), ERROR_INPUT,
             "the model's input '%s' could have its channels first or last, so give --data a spec "
             "that says which",
             printable(job->arena, input->name));
    return dims[1] == dims[2];
}

// Appends the operators from a file's bytes to an output named "input".
static void put_image_steps(const Job *job, Text *spec, const tempra_value_info *input) {
    Arena *arena = job->arena;
    const JobSettings *settings = &job->settings;
    const int64_t *dims =
        input->rank == 3 || input->rank == 4 ? input->dims + input->rank - 3 : NULL;
    if (!dims || (!counts_channels(dims[0]) && !counts_channels(dims[2])))
        fail(arena_errors(arena), ERROR_INPUT,
             "the model's input '%s' does not have the shape of an image, so give --data a spec "
             "that says how to make it",
             printable(arena, input->name));
    const bool planar = is_planar(job, input, dims), is_real = type_is_float((Type)input->type);
    const int64_t channels = dims[planar ? 0 : 2], height = dims[planar], width = dims[planar + 1];
    const char *mode = channels == 1   ? "grey"
                       : channels == 3 ? "rgb"
                                       : "rgba",
               *layout = planar ? "CHW" : "HWC";
    const bool resizes = height > 0 && width > 0;
    if (!is_real && (settings->mean || settings->deviation))
        fail(arena_errors(arena), ERROR_USAGE, "--mean and --std need a model that takes floats");
    const char *mean = settings->mean ? settings->mean : "0",
               *deviation = settings->deviation ? settings->deviation : "1";
    text_printf(
        spec,
        ",{\"name\":\"decode\",\"op\":\"decode_image\",\"inputs\":[\"data\"],\"mode\":\"%s\"}",
        mode);
    if (resizes)
        text_printf(
            spec,
            ",{\"name\":\"resize\",\"op\":\"resize\",\"inputs\":[\"decode\"],\"size\":[%" PRId64
            ",%" PRId64 "]}",
            height, width);
    text_printf(spec, ",{\"name\":\"input\",\"inputs\":[\"%s\"],", resizes ? "resize" : "decode");
    if (is_real)
        text_printf(spec, "\"op\":\"normalize\",\"mean\":%s,\"std\":%s,\"layout\":\"%s\"}]", mean,
                    deviation, layout);
    else
        text_printf(spec, "\"op\":\"layout\",\"to\":\"%s\"}]", layout);
    // Images of different sizes cannot share a batch.
    text_put(spec, resizes ? "" : ",\"batch_size\":1");
    job_note(job, "images become %s, %s%s; a spec can say otherwise", mode,
             resizes ? arena_printf(arena, "resized to %" PRId64 " x %" PRId64, width, height)
                     : "at their own size",
             is_real ? arena_printf(arena, ", as (value / 255 - %s) / %s", mean, deviation) : "");
}

static const char *implied_spec(const Job *job, const char *path, const char *reader,
                                const tempra_value_info *const *inputs, size_t input_count) {
    Arena *arena = job->arena;
    const bool is_table = !strcmp(reader, "npy") || !strcmp(reader, "csv"),
               trains = job->kind == JOB_TRAIN;
    if (is_table && trains)
        fail(arena_errors(arena), ERROR_USAGE,
             "%s does not say what the target is; give a spec whose \"outputs\" are the model's "
             "inputs and then the target",
             printable(arena, path));
    const char *by_columns =
        !strcmp(reader, "csv") ? spec_by_columns(job, path, inputs, input_count) : NULL;
    if (by_columns)
        return by_columns;
    if (input_count != 1)
        fail(arena_errors(arena), ERROR_INPUT,
             "the model has %zu inputs, so give --data a spec with an output for each",
             input_count);
    const tempra_value_info *input = inputs[0];
    // A WebDataset has its labels in members, where a folder has subfolders.
    if (trains && !strcmp(reader, "image_tar") &&
        tar_has_extension(arena, settings_path(&(Settings){.arena = arena}, path), "cls"))
        reader = "webdataset";
    Text spec = {.arena = arena};
    text_printf(
        &spec,
        "{\"outputs\":[\"%s\"%s],\"operators\":[{\"name\":\"data\",\"op\":\"%s\",\"path\":%s%s",
        is_table ? "data" : "input", trains ? ",\"data.label\"" : "", reader,
        json_quote(arena, path), trains ? ",\"shuffle\":true" : "");
    if (!strcmp(reader, "csv") && input->type && input->type != TEMPRA_STRING)
        text_printf(&spec, ",\"type\":\"%s\"", tempra_type_name(input->type));
    if (job->settings.key)
        text_printf(&spec, ",\"key\":%s", json_quote(arena, job->settings.key));
    text_put(&spec, "}");
    if (is_table)
        text_put(&spec, "],\"batch_size\":256");
    else
        put_image_steps(job, &spec, input);
    text_put(&spec, "}");
    return text_string(&spec);
}

Pipeline *job_open_data(const Job *job, const char *path, const tempra_session_info *info,
                        size_t input_count, bool one_pass) {
    Arena *arena = job->arena;
    const JobSettings *settings = &job->settings;
    PipelineOptions options = {
        (int)settings->workers,
        (int)settings->prefetch,
        job->host.rank,
        job->host.rank_count,
        .kinds = foreign_kinds(arena, job->host.operators, job->host.operator_count),
        .kind_count = job->host.operator_count,
        .epochs = settings->epochs,
        .batch_size = settings->batch_size,
        .one_pass = one_pass,
        .shows_keys = job->kind == JOB_SCORE,
        .on_corrupt = settings->on_corrupt,
        .how_to_skip = "--on-corrupt skip"};
    if ((settings->mean || settings->deviation) &&
        (is_spec_file(path) || has_extension(path, "npy csv tsv")))
        fail(arena_errors(arena), ERROR_USAGE,
             "--mean and --std are for bare images; in a spec, use the normalize operator");
    if (settings->key && (is_folder(path) || !has_extension(path, "csv tsv")))
        fail(arena_errors(arena), ERROR_USAGE,
             "--key is for a bare .csv file; in a spec, give the csv reader a \"key\"");
    const char *reader = reader_for(path);
    if (reader && !strcmp(reader, "image_tar") && continues_old_tar(job)) {
        options.kinds = &old_tar_kind;
        options.kind_count = 1;
        reader = old_tar_kind.name;
    }
    const char *spec = reader ? implied_spec(job, path, reader, info->inputs, input_count) : NULL;
    Pipeline *pipeline = spec ? pipeline_open(arena, string_bytes(spec), &options)
                              : pipeline_open_file(arena, path, &options);
    job_spare_data(job, pipeline);
    return pipeline;
}

static bool is_label(const Port *port) {
    return port->owner->index && !strcmp(port->name, "label");
}

// "x" is fed by an output listed as "x", "x.data" or "table.x".
static bool is_named(const Port *port, const char *name) {
    return (port == port->owner->outputs.items[0] ? !strcmp(port->owner->name, name)
                                                  : !strcmp(port->name, name));
}

const size_t *job_match(const Job *job, const Pipeline *pipeline, const tempra_session_info *info,
                        size_t input_count) {
    Arena *arena = job->arena;
    const size_t count = pipeline->outputs.count;
    Port *const *ports = pipeline->outputs.items;
    size_t *match = NEW_ARRAY(arena, size_t, input_count + 1);
    bool *taken = NEW_ARRAY(arena, bool, count + 1);
    for (size_t i = 0; i < input_count; i++) {
        while (match[i] < count &&
               (taken[match[i]] || !is_named(ports[match[i]], info->inputs[i]->name)))
            match[i]++;
        taken[match[i]] = true;
        for (size_t k = match[i] + 1; k < count; k++)
            if (ports[k] != ports[match[i]] && is_named(ports[k], info->inputs[i]->name))
                fail(arena_errors(arena), ERROR_INPUT,
                     "both \"%s\" and \"%s\" of the spec's \"outputs\" are named for the model's "
                     "input '%s'; pass one through an operator with another name",
                     printable(arena, pipeline->output_names.items[match[i]]),
                     printable(arena, pipeline->output_names.items[k]),
                     printable(arena, info->inputs[i]->name));
    }
    for (size_t i = 0, next = 0; i < input_count; i++) {
        if (match[i] < count)
            continue;
        while (next < count && (taken[next] || ports[next]->is_annotation || is_label(ports[next])))
            next++;
        if (next == count)
            fail(arena_errors(arena), ERROR_INPUT,
                 "the spec's \"outputs\" have nothing for the model's input '%s'",
                 printable(arena, info->inputs[i]->name));
        taken[match[i] = next] = true;
    }
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        if (!taken[i] && !ports[i]->is_annotation) {
            match[input_count] = i;
            left++;
        }
    }
    if (job->kind == JOB_TRAIN && left != 1)
        fail(arena_errors(arena), ERROR_INPUT,
             "beyond the model's inputs, the spec's \"outputs\" must list one target, but they "
             "list %zu",
             left);
    return match;
}

Feed job_feed(Arena *arena, const Batch *batch, const size_t *match,
              const tempra_session_info *info, const FeedUse *use) {
    const Tensor **data = NEW_ARRAY(arena, const Tensor *, use->input_count);
    for (size_t i = 0; i < use->input_count; i++)
        data[i] = &batch->outputs[match[i]];
    return feed_plan(arena, info, data, use);
}
