// Scoring. Each rank turns its part of a batch into bytes for the result's files, and rank 0 adds
// them to journals beside the checkpoints. The files appear, with their headers, only at the end.
#include "formats/npy/npy.h"
#include "pipeline/job/classes.h"
#include "pipeline/job/journal.h"
#include "pipeline/job/predictions.h"
#include "pipeline/readers/csv.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SECTION "score"

// The journals. One for each selected output follows, if numbers go to .npy files.
enum { ROWS, SKIPPED, FIRST_ARRAY };

typedef struct {
    Job *job;
    const tempra_session *session;
    const tempra_session_info *info;
    const size_t *match;
    size_t *selected;
    Predictions predictions;
    Strings paths; // Of the journals.
    Journal **journals;
    Tensor *shapes; // Of the results, with 0 rows; NULL until a sample has had any.
    int64_t rows, skipped;
    bool has_said_singly;
} Scoring;

static void select_outputs(Scoring *s) {
    Arena *arena = s->job->arena;
    const Strings wanted = s->job->settings.select;
    const size_t count = s->predictions.count = wanted.count ? wanted.count : s->info->output_count;
    s->selected = NEW_ARRAY(arena, size_t, count);
    s->predictions.outputs = NEW_ARRAY(arena, const tempra_value_info *, count);
    for (size_t i = 0; i < count; i++) {
        size_t k = wanted.count ? 0 : i;
        while (wanted.count && k < s->info->output_count &&
               strcmp(s->info->outputs[k]->name, wanted.items[i]) != 0)
            k++;
        if (k == s->info->output_count)
            fail(arena_errors(arena), ERROR_USAGE, "--select: the model has no output '%s'",
                 printable(arena, wanted.items[i]));
        s->predictions.outputs[i] = s->info->outputs[s->selected[i] = k];
    }
}

static Bytes encode_shapes(Arena *arena, const Tensor *shapes, size_t count) {
    Text text = {.arena = arena};
    for (size_t i = 0; shapes && i < count; i++) {
        put_word(&text, shapes[i].type);
        put_word(&text, (uint64_t)shapes[i].rank);
        for (int axis = 1; axis < shapes[i].rank; axis++)
            put_word(&text, (uint64_t)shapes[i].dims[axis]);
    }
    return text_bytes(&text);
}

// Rows of a table or an array must all be alike. `key` names one of these.
static void agree_on_shapes(Scoring *s, Arena *arena, Bytes rest, const char *key) {
    const size_t count = s->predictions.count;
    Tensor *shapes = NEW_ARRAY(s->shapes ? arena : s->job->arena, Tensor, count);
    for (size_t i = 0; i < count; i++) {
        shapes[i].type = (Type)(take_word(arena, &rest) % TYPE_COUNT);
        shapes[i].rank = (int)(take_word(arena, &rest) % (MAX_RANK + 1));
        for (int axis = 1; axis < shapes[i].rank; axis++)
            shapes[i].dims[axis] = (int64_t)take_word(arena, &rest);
        const Tensor *before = s->shapes ? &s->shapes[i] : &shapes[i];
        if (before->type != shapes[i].type || before->rank != shapes[i].rank ||
            memcmp(before->dims, shapes[i].dims, sizeof before->dims) != 0)
            fail(arena_errors(arena), ERROR_INPUT,
                 "the output '%s' has another shape for %s than for the samples before it, so they "
                 "cannot share a file; --select can leave it out",
                 printable(arena, s->predictions.outputs[i]->name), printable(arena, key));
    }
    s->shapes = s->shapes ? s->shapes : shapes;
}

static void add_part(Arena *arena, Records *parts, size_t journal, int64_t rows, Bytes bytes) {
    PUSH(arena, parts,
         (Record){"part", arena_printf(arena, "%zu", journal),
                  arena_printf(arena, "%" PRId64, rows), bytes});
}

static void score_rows(const Scoring *s, Arena *arena, const Batch *batch, const Feed *feed,
                       int64_t first, int64_t rows, Records *parts) {
    const Pipeline *pipeline = s->job->pipeline;
    Arena *scratch = arena_child(arena);
    tempra_tensor *inputs = NEW_ARRAY(scratch, tempra_tensor, feed->count);
    feed_inputs(scratch, feed, first, rows, inputs);
    tempra_tensors *outputs;
    tempra_tape *tape;
    rethrow(arena,
            tempra_session_forward(s->session, inputs, feed->count,
                                   seed_with(pipeline->seed, (uint64_t)batch->indices[first]),
                                   &outputs, &tape));
    tempra_tape_free(tape);
    const tempra_tensor *items = tensors_in(scratch, outputs);
    const size_t count = s->predictions.count;
    Tensor *results = NEW_ARRAY(scratch, Tensor, count);
    for (size_t i = 0; i < count; i++)
        results[i] = feed_result(scratch, feed, s->selected[i], &items[s->selected[i]], rows);
    PUSH(arena, parts,
         (Record){"shapes", sample_key(pipeline, arena, batch->indices[first]), "",
                  encode_shapes(arena, results, count)});
    Text text = {.arena = arena};
    for (int64_t row = 0; row < rows; row++)
        put_row(&text, &s->predictions, results, row,
                sample_key(pipeline, scratch, batch->indices[first + row]));
    add_part(arena, parts, ROWS, rows, text_bytes(&text));
    for (size_t i = 0; s->predictions.has_arrays && i < count; i++)
        if (results[i].type != TYPE_STRING)
            add_part(arena, parts, FIRST_ARRAY + i, 0, npy_elements(arena, &results[i]));
    arena_free(scratch);
}

static void keep_parts(Scoring *s, Arena *arena, Records parts) {
    Text *joined = NEW_ARRAY(arena, Text, s->paths.count);
    for (size_t i = 0; i < parts.count; i++) {
        const Record *part = &parts.items[i];
        if (!strcmp(part->section, "shapes")) {
            agree_on_shapes(s, arena, part->data, part->name);
        } else if (!strcmp(part->section, "note")) {
            job_note(s->job, "skipped %s", part->name);
        } else {
            const size_t journal = strtoul(part->name, NULL, 10);
            *(journal == SKIPPED ? &s->skipped : &s->rows) += strtoll(part->kind, NULL, 10);
            joined[journal].arena = arena;
            text_append(&joined[journal], (const char *)part->data.data, part->data.length);
        }
    }
    for (size_t i = 0; i < s->paths.count; i++)
        if (joined[i].length)
            journal_append(s->journals[i], text_bytes(&joined[i]));
}

static void score_batch(Scoring *s) {
    Job *job = s->job;
    Arena *arena = arena_child(job->arena);
    Batch batch;
    pipeline_next(job->pipeline, arena, &batch);
    Records parts = {0};
    for (size_t i = 0; i < batch.skipped.count; i++) {
        const char *key = sample_key(job->pipeline, arena, batch.skipped.items[i].index),
                   *message = batch.skipped.items[i].message;
        Text text = {.arena = arena};
        csv_put_text(&text, (String){key, strlen(key)}, s->predictions.keys_are_names);
        text_put(&text, ",");
        csv_put_text(&text, (String){message, strlen(message)}, false);
        text_put(&text, "\n");
        add_part(arena, &parts, SKIPPED, 1, text_bytes(&text));
        PUSH(arena, &parts, (Record){"note", message, "", {0}});
    }
    const FeedUse use = {s->info->input_count, s->selected, s->predictions.count, false};
    const Feed feed = batch.rows ? job_feed(arena, &batch, s->match, s->info, &use) : (Feed){0};
    if (job->resumes_version_1 && feed.count && feed.placements[0].axis > 0 && feed.most_rows > 1)
        job_refuse_checkpoint(job,
                              "its rows so far are wrong, as an earlier Tempra put the samples "
                              "on the first axis, and this model takes them on another");
    if (feed.is_held_back && batch.rows > 1 && !s->has_said_singly) {
        job_note(job, "the model cannot be shown to keep samples apart, so they go one at a time");
        s->has_said_singly = true;
    }
    for (int64_t first = 0, rows; first < batch.rows; first += rows) {
        rows = min_int(feed.most_rows, batch.rows - first);
        score_rows(s, arena, &batch, &feed, first, rows, &parts);
    }
    parts = ranks_gather(job, arena, parts);
    if (!job->host.rank)
        keep_parts(s, arena, parts);
    arena_free(arena);
}

// What decides the columns. Rows written under another would not match the header.
static const char *layout_of(const Scoring *s, Arena *arena, Strings labels) {
    Hasher hasher = hasher_start();
    for (size_t i = 0; i < s->predictions.count; i++)
        hasher_add_string(&hasher, s->predictions.outputs[i]->name);
    for (size_t i = 0; i < labels.count; i++)
        hasher_add_string(&hasher, labels.items[i]);
    const Digest digest = hasher_finish(&hasher);
    return arena_printf(arena, "%s %" PRId64 " %s", s->predictions.has_arrays ? "npy" : "csv",
                        s->predictions.top_k, digest.hex);
}

static void save(Job *job, Arena *arena, Records *records) {
    const Scoring *s = job->state;
    Text counts = {.arena = arena};
    put_word(&counts, (uint64_t)s->rows);
    put_word(&counts, (uint64_t)s->skipped);
    const Bytes shapes = encode_shapes(arena, s->shapes, s->predictions.count);
    text_append(&counts, (const char *)shapes.data, shapes.length);
    PUSH(
        arena, records,
        (Record){SECTION, "rows", layout_of(s, arena, s->predictions.labels), text_bytes(&counts)});
    for (size_t i = 0; i < s->paths.count; i++)
        PUSH(arena, records,
             (Record){"journal", path_name(s->paths.items[i]), "",
                      journal_mark(s->journals[i], arena)});
}

static size_t journal_count(const Scoring *s) {
    return FIRST_ARRAY + (s->predictions.has_arrays ? s->predictions.count : 0);
}

static void open_journals(Scoring *s, Records records) {
    const Job *job = s->job;
    Arena *arena = job->arena;
    const Record *saved = records_find(records, SECTION, "rows");
    // Without --labels, the rows of version 1 took the names that the reader had found.
    const bool has_found_names =
        job->resumes_version_1 && saved && !strcmp(saved->kind, layout_of(s, arena, (Strings){0}));
    if (records.count && !has_found_names &&
        (!saved || strcmp(saved->kind, layout_of(s, arena, s->predictions.labels)) != 0))
        job_refuse_checkpoint(job, "the kind of -o, --select, --top-k or --labels has changed");
    if (saved) {
        Bytes rest = saved->data;
        s->rows = (int64_t)take_word(arena, &rest);
        s->skipped = (int64_t)take_word(arena, &rest);
        if (rest.length)
            agree_on_shapes(s, arena, rest, "");
    }
    if (has_found_names && s->shapes && s->predictions.top_k &&
        !names_classes_as(arena, &s->predictions, s->shapes, pipeline_classes(job->pipeline)))
        job_refuse_checkpoint(job, "its rows so far call the classes by the data's subfolders or "
                                   "labels, or by number, and further rows would not. If those "
                                   "names are right, list them in a file for --labels");
    const size_t count = journal_count(s);
    s->journals = NEW_ARRAY(arena, Journal *, count);
    for (size_t i = 0; i < count; i++) {
        const char *name = arena_printf(arena, "%zu.partial", i);
        const Record *record = records_find(records, "journal", name);
        PUSH(arena, &s->paths, path_join(arena, job->settings.checkpoint, name));
        s->journals[i] = saved && !record ? NULL : journal_open(arena, s->paths.items[i], record);
        if (!s->journals[i])
            job_refuse_checkpoint(
                job,
                arena_printf(arena, "%s, which holds the results so far, is missing or has changed",
                             name));
    }
}

// Where a journal goes in the end, or NULL for an output of text, which has no array.
static const char *result_path(const Scoring *s, size_t journal) {
    Arena *arena = s->job->arena;
    const char *output = s->job->settings.output,
               *stem = arena_string(arena, output, strlen(output) - strlen(".csv"));
    if (journal == SKIPPED)
        return arena_printf(arena, "%s.skipped.csv", stem);
    if (journal == ROWS)
        return s->predictions.has_arrays ? arena_printf(arena, "%s.keys.csv", stem) : output;
    bool is_first = true, is_text = false;
    for (size_t i = 0; i <= journal - FIRST_ARRAY; i++) {
        is_first &= !i || is_text;
        is_text = (s->shapes ? (int32_t)s->shapes[i].type : s->predictions.outputs[i]->type) ==
                  TEMPRA_STRING;
    }
    return is_text    ? NULL
           : is_first ? output
                      : arena_printf(arena, "%s.%zu.npy", stem, journal - FIRST_ARRAY);
}

// The list of skipped samples counts even if there will be none, since an old one is removed.
static void claim_results(const Scoring *s) {
    bool any_exists = false;
    for (size_t i = 0; i < journal_count(s); i++) {
        const char *path = result_path(s, i);
        if (path && path != s->job->settings.output)
            any_exists |= job_claim_result(s->job, "a file that comes with -o", path);
    }
    if (any_exists)
        job_spare_data(s->job, s->job->pipeline);
}

static void write_results(Scoring *s) {
    Job *job = s->job;
    Arena *arena = job->arena;
    if (!s->shapes)
        fail(arena_errors(arena), ERROR_INPUT,
             "every sample was skipped, so there is nothing to write");
    OutputFile **files = NEW_ARRAY(arena, OutputFile *, s->paths.count);
    for (size_t i = 0; i < s->paths.count; i++) {
        const char *path = result_path(s, i);
        if (!path || (i == SKIPPED && !s->skipped))
            continue;
        files[i] = output_open_lasting(arena, path_directory(arena, path), path_name(path));
        Text header = {.arena = arena};
        if (i == ROWS) {
            put_header(&header, &s->predictions, s->shapes);
        } else if (i == SKIPPED) {
            text_put(&header, "key,error\n");
        } else {
            Tensor whole = s->shapes[i - FIRST_ARRAY];
            whole.dims[0] = s->rows;
            npy_write_header(arena, files[i], &whole);
        }
        output_write(files[i], header.data, header.length);
        journal_copy(s->journals[i], files[i]);
        output_finish(files[i]);
    }
    if (!s->skipped)
        unlink(result_path(s, SKIPPED));
    Text names = {.arena = arena};
    for (size_t i = 0; i < s->paths.count; i++) {
        if (!files[i])
            continue;
        const char *path = result_path(s, i);
        output_commit(files[i], path_name(path));
        text_printf(&names, "%s%s", names.length ? ", " : "", printable(arena, path));
    }
    job_note(job, "scored %" PRId64 " samples%s; wrote %s", s->rows,
             s->skipped ? arena_printf(arena, " and skipped %" PRId64, s->skipped) : "",
             text_string(&names));
}

// The subfolders or labels that a reader finds need not be the model's classes, nor in its order.
static Strings listed_classes(const Pipeline *pipeline) {
    for (size_t i = 0; i < pipeline->readers.count; i++)
        if (setting(&pipeline->readers.items[i]->settings, "classes"))
            return pipeline->readers.items[i]->classes;
    return (Strings){0};
}

static bool turns_images(const Pipeline *pipeline) {
    for (size_t i = 0; i < pipeline->steps.count; i++) {
        const Instance *step = pipeline->steps.items[i];
        if (step->kind == &decode_image_kind && setting_flag(&step->settings, "orient", true))
            return true;
    }
    return false;
}

// Few images are affected, so refusing the checkpoint would mostly throw sound rows away.
static void warn_of_old_rows(const Scoring *s) {
    if (s->job->resumes_version_1 && s->rows && turns_images(s->job->pipeline))
        job_note(s->job,
                 "warning: the first %" PRId64 " rows are from an earlier Tempra, which did not "
                 "turn images by XMP or by a PNG's text chunks%s; --restart scores all again",
                 s->rows, s->skipped ? ", and skipped WebP files" : "");
}

void score(Job *job) {
    Arena *arena = job->arena;
    const JobSettings *settings = &job->settings;
    if (settings->output && !has_extension(settings->output, "npy csv"))
        fail(arena_errors(arena), ERROR_USAGE,
             "-o takes a file that ends in .csv or .npy, not '%s'",
             printable(arena, settings->output));
    job_begin(job);
    Scoring *s = job->state = NEW(arena, Scoring);
    *s = (Scoring){job, .predictions = {.has_arrays = has_extension(settings->output, "npy"),
                                        .top_k = settings->top_k ? settings->top_k
                                                                 : settings->labels != NULL}};
    if (settings->labels)
        s->predictions.labels = read_labels(arena, settings->labels);
    // A slip in a spec is reported before the build, which may be long.
    if (is_spec_file(settings->data))
        job->pipeline = job_open_data(job, settings->data, NULL, 0, true);
    s->session = session_in(arena, job->model, job->options);
    s->info = tempra_session_describe(s->session);
    if (!job->pipeline)
        job->pipeline = job_open_data(job, settings->data, s->info, s->info->input_count, true);
    s->match = job_match(job, job->pipeline, s->info, s->info->input_count);
    select_outputs(s);
    claim_results(s);
    s->predictions.stored_classes = stored_classes(arena, job->onnx);
    s->predictions.spec_classes = listed_classes(job->pipeline);
    s->predictions.keys_are_names = pipeline_keys_are_files(job->pipeline);
    job->save = save;
    job->recipe = "";
    const Records records = job_resume(job, arena);
    if (!job->host.rank) {
        open_journals(s, records);
        warn_of_old_rows(s);
    }
    while (job_continues(job)) {
        job_confirm(job);
        score_batch(s);
    }
    if (!job->finished || job->host.rank)
        return;
    write_results(s);
    job_end(job, s->paths);
}
