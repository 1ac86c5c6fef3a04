// A pipeline: a graph of operators over a data set, and a position in it.
//
// All readers read the same sample, and which one that is follows from the position alone. So the
// position and the snapshots of operators with state are all there is to save.
#ifndef TEMPRA_PIPELINE_ENGINE_PIPELINE_H
#define TEMPRA_PIPELINE_ENGINE_PIPELINE_H

#include "base/table.h"
#include "pipeline/engine/checkpoint.h"
#include "pipeline/engine/operator.h"

enum { MAX_BATCH_SIZE = 1 << 20, MAX_WORKERS = 256, MAX_PREFETCH = 256 };

#define CORRUPT_CHOICES "stop skip"

typedef struct {
    int threads, prefetch;  // 0 for the defaults.
    int shard, shard_count; // Likewise.
    const char *folder;     // Where relative paths start, or NULL.
    const char *label;      // What messages call the spec, or NULL.
    const OperatorKind *kinds;
    size_t kind_count;
    int64_t epochs, batch_size; // Unless 0, these replace the spec's.
    // Every sample once, in the data set's order. Shards then take whole batches in turn, so that a
    // model sees the same ones for any number of them, and rounds alike.
    bool one_pass;
    bool shows_keys; // The consumer's results hold sample_key(), so keys count as data.
    int on_corrupt;  // Unless 0, it replaces the spec's: a place in CORRUPT_CHOICES, from 1.
    const char *how_to_skip; // What the error for a corrupt sample recommends, or NULL.
} PipelineOptions;

// `offset` samples of the epoch have been taken, by all shards together.
typedef struct {
    int64_t epoch, offset;
} Position;

typedef enum { LAST_PARTIAL, LAST_DROP, LAST_PAD } LastBatch;

typedef struct {
    Arena *arena;
    PipelineOptions options;
    uint64_t seed;
    int64_t batch_size, epochs, sample_count;
    LastBatch last_batch;
    bool skips;
    const Instance *shuffler; // The reader whose name decides the order, or NULL.

    Table by_name;
    VECTOR(Instance *) instances; // By name.
    VECTOR(Instance *) steps;     // Those that run, each after its inputs.
    VECTOR(Instance *) readers, stateful;
    VECTOR(Port *) outputs;
    Strings output_names;
    int slot_count, stage_count;

    Position position;        // The consumer's, as are the snapshots.
    Datum *snapshots;         // For each of `stateful`.
    struct Account *accounts; // For each reader, as ledger.h describes.
    int64_t settled;          // The samples of the first epoch that the accounts' sums cover.
    struct Workers *workers;
} Pipeline;

typedef struct {
    int64_t index;
    const char *message;
} Skipped;

typedef struct {
    Position start; // Of the whole batch, of which this is one shard's part.
    int64_t rows;   // Real samples. Any further rows of the outputs are padding.
    int64_t *indices;
    Tensor *outputs; // With the rows first. A file is a String, as text is.
    VECTOR(Skipped) skipped;
} Batch;

// spec.c

// The pipeline lives until the arena is freed. Other functions here report through the arena that
// they are given, and never allocate in this one.
Pipeline *pipeline_open(Arena *arena, Bytes spec, const PipelineOptions *options);
Pipeline *pipeline_open_file(Arena *arena, const char *path, const PipelineOptions *options);
// Of everything but the data that decides a sample's outputs, whatever the order of the operators.
Digest instance_identity(const Instance *instance, Arena *arena);
Digest pipeline_identity(const Pipeline *pipeline, Arena *arena);
// What a job's checkpoint of version 1 knows of the operators.
Digest pipeline_recipe_1(const Pipeline *pipeline, Arena *arena);

// order.c

// The sample at a position.
int64_t sample_at(const Pipeline *pipeline, Position position);
// Where the next batch starts. An epoch that has no more becomes the next one.
Position batch_start(const Pipeline *pipeline, Position position);
// The samples in the batch that starts there.
int64_t batch_length(const Pipeline *pipeline, Position start);
int64_t batches_per_epoch(const Pipeline *pipeline);

typedef struct {
    int64_t first, count; // Of its samples, within the batch.
    int64_t size;         // Its rows, with padding.
} ShardPart;

// This shard's part of the batch that starts there.
ShardPart shard_part(const Pipeline *pipeline, Position start);

// workers.c

struct Workers *workers_new(Pipeline *pipeline);
// Discards what was prefetched. Operators with state are then as their snapshots say.
void pipeline_rewind(Pipeline *pipeline, Arena *arena);
// Returns false after the last epoch. The batch lives in `arena`, which may outlive the pipeline.
// A failure leaves the position as it was.
bool pipeline_next(Pipeline *pipeline, Arena *arena, Batch *batch);
// The outputs' types and shapes for one sample, without data.
const Tensor *pipeline_shapes(Pipeline *pipeline, Arena *arena);

// state.c

void pipeline_save(Pipeline *pipeline, Arena *arena, Records *records);
// Takes the records of operators, among which may be those of other shards. A failure leaves the
// pipeline as it was.
void pipeline_restore(Pipeline *pipeline, Arena *arena, Records records);

// sample.c

// For results, and for messages.
const char *sample_key(const Pipeline *pipeline, Arena *arena, int64_t index);
const char *sample_origin(const Pipeline *pipeline, Arena *arena, int64_t index);
bool pipeline_keys_are_files(const Pipeline *pipeline);
// What labels stand for, from the first reader that knows.
Strings pipeline_classes(const Pipeline *pipeline);
// Runs one stage's operators. Unless that works, the failure names the operator and the sample.
bool sample_run_stage(const Pipeline *pipeline, Sample *sample, int stage);

#endif
