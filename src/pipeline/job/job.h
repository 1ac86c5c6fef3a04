// What scoring and training share: settings, a pipeline, checkpoints, and the other ranks. A job's
// loop is  while (job_continues(job)) { take a batch; ... }  and its state is a list of records.
#ifndef TEMPRA_PIPELINE_JOB_JOB_H
#define TEMPRA_PIPELINE_JOB_JOB_H

#include "formats/onnx/model.h"
#include "ir/bindings.h"
#include "pipeline/engine/feed.h"
#include "pipeline/engine/pipeline.h"
#include "tempra_data.h"

typedef enum { JOB_SCORE = 1, JOB_TRAIN = 2 } JobKind;

// What was not given is NULL, 0 or, for a real number, NAN. Choices count from 1.
typedef struct {
    const char *data, *output, *checkpoint, *mean, *deviation;
    int64_t workers, prefetch, batch_size, checkpoint_batches;
    double checkpoint_seconds;
    int on_corrupt;
    bool restart, keep_checkpoints;
    Strings select;

    int64_t top_k;
    const char *labels, *key;

    const char *validate, *log;
    int loss, output_kind, optimizer, schedule;
    int64_t epochs, warmup, class_axis;
    double rate, momentum, weight_decay, clip;
    Strings train, freeze;
    bool keep_tied, keep_training_mode;

    const char *only_for[JOB_TRAIN + 1]; // A flag that was given, and that only this kind takes.
} JobSettings;

// Something that the result depends on.
typedef struct {
    const char *name;    // In a checkpoint.
    const char *subject; // In a message.
    const char *value;
    bool training_adapts; // Training goes on with another value, after a warning.
} IdentityPart;

typedef struct Job {
    Arena *arena;
    JobKind kind;
    JobSettings settings;
    tempra_job_host host;
    const tempra_model *model;
    const OnnxModel *onnx; // NULL for a saved library.
    const char *library;
    tempra_options *options, *validation_options; // Copies, which may be changed.
    const Bindings *bindings;                     // Those of the options.

    Pipeline *pipeline, *validation; // The second may be NULL.
    const char *recipe; // The settings of the optimiser, which may change after a warning.
    double loss;
    bool finished, resumes_version_1;

    // Adds the command's own records. It is called on rank 0 alone.
    void (*save)(struct Job *job, Arena *arena, Records *records);
    void *state;

    VECTOR(IdentityPart) identity;
    int64_t batches_since;
    double last_checkpoint;
    Arena *pending_arena;
    Bytes pending;
    Digest written; // For checkpoint_write().
} Job;

// job_settings.c

JobSettings job_default_settings(void);
void job_set(Arena *arena, JobSettings *settings, const char *name, const char *value);

// job.c

// Checks the settings, and takes the folder of checkpoints for this process.
void job_begin(Job *job);
void job_note(const Job *job, const char *format, ...) PRINTF_LIKE(2);
// Restores the pipeline and returns all the records, or none if there is no checkpoint.
Records job_resume(Job *job, Arena *arena);
_Noreturn void job_refuse_checkpoint(const Job *job, const char *reason);
// Reports progress, and prepares a checkpoint if one is due. Returns false at the end, and when it
// was asked to stop: then it has written one.
bool job_continues(Job *job);
// Writes the checkpoint that was prepared, once a batch has shown it to be good.
void job_confirm(Job *job);
// After the results are in place. The scraps are files to remove with the checkpoints.
void job_end(Job *job, Strings scraps);

// identity.c

// These come before job_resume(), which refuses a checkpoint that was made with anything else.
void job_identify_model(Job *job);
void job_identify_pipeline(Job *job);
void job_depends_on(Job *job, const char *flag, const char *value);
void job_save_identity(const Job *job, Arena *arena, Records *records);
bool is_version_1(Records records);
// Fails if the job may not go on. Otherwise returns the subjects that have changed.
Strings job_check_identity(const Job *job, Arena *arena, Records records);

// ranks.c

void ranks_sum(const Job *job, void *values, size_t count, Type type);
// Every rank gets the records of all, in the order of the ranks.
Records ranks_gather(const Job *job, Arena *arena, Records own);

// inputs.c

bool is_spec_file(const char *path);
// A spec, or data for which the session's first `input_count` inputs imply one. `info` may be NULL
// for a spec.
Pipeline *job_open_data(const Job *job, const char *path, const tempra_session_info *info,
                        size_t input_count, bool one_pass);
// For each of those inputs, the pipeline's output that feeds it. Training gets one more: the
// target.
const size_t *job_match(const Job *job, const Pipeline *pipeline, const tempra_session_info *info,
                        size_t input_count);
Feed job_feed(Arena *arena, const Batch *batch, const size_t *match,
              const tempra_session_info *info, const FeedUse *use);

// score.c

void score(Job *job);

// columns.c: matching the columns of a bare CSV file with a model's inputs, by name.

// A spec that gives each input the column of its name. Returns NULL if there is one input and it
// takes the whole row. With several, fails unless each has a column.
const char *spec_by_columns(const Job *job, const char *path,
                            const tempra_value_info *const *inputs, size_t count);

// destinations.c: the files that a job writes. None may be a file that it reads, nor another that
// it writes.

// Claims -o, --log and the folder of checkpoints.
void job_check_destinations(const Job *job);
// Claims one more result. Returns true if there is a file of that name already.
bool job_claim_result(const Job *job, const char *writer, const char *path);
// Compares the claims with the files that a pipeline has read, and those that it is yet to read.
void job_spare_data(const Job *job, const Pipeline *pipeline);

// lock.c: keeps two jobs, on one machine or several, from sharing a folder of checkpoints.

// Makes the folder, and holds it until the arena is freed. It is then removed if it is empty.
void lock_folder(Arena *arena, const char *folder);

// old_tar.c: continuing a `score` job on a bare tar that has begun under a checkpoint of version 1.

// The reader for such a job. It has the name that the checkpoint knows.
extern const OperatorKind old_tar_kind;

// Whether the job's checkpoint needs it. Every rank must ask.
bool continues_old_tar(const Job *job);
// If the pipeline has that reader, brings its record of version 1 up to date. Fails if the job has
// left out an image.
void old_tar_migrate(const Pipeline *pipeline, Arena *arena, Records records);

#endif
