// tempra score and tempra train: their flags, progress, and stopping on a signal.
#include "cli/cli.h"

#include "base/process.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>

#define SECONDS_BETWEEN_DRAWS 0.1
#define UNSUITED_FLAGS "--state --grad --grad-outputs --derivative"

static const Flag job_flags[] = {
    {"--data", "FILE", "a pipeline's spec, a folder of images, or a .npy, .csv, .tar or .txt file",
     true, NULL},
    {"-o", "FILE", "where the result goes", true, "--output"},
    {"--select", "OUTPUT", "use only this output of the model", true, NULL},
    {"--batch-size", "N", "instead of the spec's", true, NULL},
    {"--mean", "A,B,C", "for bare images: subtract this, after dividing by 255", true, NULL},
    {"--std", "A,B,C", "for bare images: then divide by this", true, NULL},
    {"--on-corrupt", "stop|skip", "what to do with a damaged sample (default: the spec's, or stop)",
     true, NULL},
    {"--workers", "N", "threads of the pipeline (default: one for each core, up to 16)", true,
     NULL},
    {"--prefetch", "N", "batches that are made ahead (default 2)", true, NULL},
    {"--checkpoint", "DIR", "where checkpoints go (default: the result's name and .checkpoints)",
     true, NULL},
    {"--checkpoint-every", "N|Ns", "batches or seconds between checkpoints (default 10s)", true,
     NULL},
    {"--restart", NULL, "discard the checkpoints, and start afresh", true, NULL},
    {"--keep-checkpoints", NULL, "keep them after the job has finished", true, NULL},
    {"--cc", "CMD", "the C compiler, with flags (default: CC, or the target's)", false, NULL},
    {0}};

static const Flag score_flags[] = {
    {"--top-k", "K", "write the K best classes of each sample, with their scores", true, NULL},
    {"--labels", "FILE", "the names of the classes, one on each line", true, NULL},
    {"--key", "COLUMN", "for a bare .csv: the column that names each row in the result", true,
     NULL},
    {0}};

static const Flag train_flags[] = {
    {"--loss", "KIND", "cross-entropy (the default for labels) or mse (for floats)", true, NULL},
    {"--output-kind", "KIND", "logits, softmax or sigmoid, where the graph leaves it open", true,
     NULL},
    {"--optimizer", "KIND", "adamw (the default) or sgd", true, NULL},
    {"--lr", "X", "the learning rate (default 0.001, and 0.01 for sgd)", true, NULL},
    {"--momentum", "X", "the momentum of sgd, or adamw's first beta (default 0.9)", true, NULL},
    {"--weight-decay", "X", "default 0.01, and 0 for sgd", true, NULL},
    {"--clip", "X", "scale the gradient down to this norm", true, NULL},
    {"--schedule", "KIND", "constant (the default), cosine or linear, which end at 0", true, NULL},
    {"--warmup", "STEPS", "raise the rate from 0 over these first steps", true, NULL},
    {"--epochs", "N", "instead of the spec's", true, NULL},
    {"--train", "NAMES", "train only these: names or globs, with commas; * is the known weights",
     true, NULL},
    {"--freeze", "NAMES", "leave these weights as they are", true, NULL},
    {"--keep-tied", NULL, "train weights that the exporter merged as one", true, NULL},
    {"--keep-training-mode", NULL, "leave BatchNorm and Dropout in the result as they were", true,
     NULL},
    {"--class-axis", "N", "the output's axis of classes, where the shapes leave it open", true,
     NULL},
    {"--validate", "FILE", "data to measure the loss on, after each epoch", true, NULL},
    {"--log", "FILE", "write a row of CSV for each step", true, NULL},
    {0}};

static volatile sig_atomic_t caught;

static void catch_signal(int number) {
    caught = number;
}

typedef struct {
    const tempra_job_host *host;
    double start, drawn;
    int64_t first; // What was done before this run.
} Watch;

// Until there is something to save, a signal just ends the program. So does a second Ctrl-C.
static void listen_for_signals(void) {
    struct sigaction action = {.sa_handler = catch_signal, .sa_flags = SA_RESTART};
    sigaction(SIGTERM, &action, NULL);
    action.sa_flags |= (int)SA_RESETHAND;
    sigaction(SIGINT, &action, NULL);
}

static int show_progress(void *context, const tempra_progress *progress) {
    Watch *watch = context;
    const double now = monotonic_seconds();
    if (watch->start == 0) {
        *watch = (Watch){watch->host, now, 0, progress->done};
        listen_for_signals();
    }
    if (watch->host->rank || progress->done == watch->first ||
        now - watch->drawn < SECONDS_BETWEEN_DRAWS)
        return caught;
    watch->drawn = now;
    const double rate = (double)(progress->done - watch->first) / (now - watch->start);
    const int64_t left =
        (int64_t)fmin(ceil((double)(progress->total - progress->done) / rate), INT32_MAX);
    char loss[32] = "";
    if (!isnan(progress->loss))
        snprintf(loss, sizeof loss, ", loss %.3g", progress->loss);
    progress_show((double)progress->done / (double)progress->total,
                  "%" PRId64 "/%" PRId64 ", %.*f/s, %" PRId64 ":%02d:%02d left%s", progress->done,
                  progress->total, rate < 10, rate, left / 3600, (int)(left / 60 % 60),
                  (int)(left % 60), loss);
    return caught;
}

static void show_note(void *context, const char *text) {
    ((Watch *)context)->drawn = 0;
    progress_clear();
    fprintf(stderr, "tempra: %s\n", text);
}

static void free_job(void *job) {
    tempra_job_free(job);
}

typedef tempra_error *Perform(const tempra_model *model, const tempra_options *options,
                              const tempra_job *job, const tempra_job_host *host, int *finished);

static int run_job(const Invocation *invocation, Perform *perform) {
    Arena *arena = invocation->arena;
    tempra_job *job;
    rethrow(arena, tempra_job_new(&job));
    arena_defer(arena, free_job, job);
    for (size_t i = 0; i < invocation->flags.count; i++) {
        const GivenFlag *given = &invocation->flags.items[i];
        if (given->flag->is_own)
            rethrow(arena, tempra_job_set(job, given->flag->name,
                                          given->flag->value ? given->value : NULL));
    }
    const tempra_model *model = open_model(invocation);
    tempra_job_host host = {sizeof host, .progress = show_progress, .note = show_note};
    Watch watch = {.host = &host};
    host.context = &watch;
    ranks_join(arena, &host);
    int finished;
    tempra_error *error = perform(model, invocation->options, job, &host, &finished);
    progress_clear();
    if (error && host.rank_count > 1)
        fprintf(stderr, "tempra: rank %d: %s\n", host.rank, tempra_error_message(error));
    ranks_leave(&host, error ? 1 + (tempra_error_kind(error) == TEMPRA_ERROR_USAGE) : 0);
    rethrow(arena, error);
    if (!finished && !host.rank)
        fputs("tempra: stopped at a checkpoint; the same command continues from there\n", stderr);
    return finished ? 0 : 128 + (caught ? caught : SIGTERM);
}

static int run_score(const Invocation *invocation) {
    return run_job(invocation, tempra_score);
}

static int run_train(const Invocation *invocation) {
    return run_job(invocation, tempra_train);
}

const Command score_command = {
    .name = "score",
    .summary = "run a model over a data set, and write its predictions",
    .usage = "MODEL --data SPEC|FOLDER|FILE -o OUT.csv|OUT.npy [OPTIONS]",
    .description =
        "Writes a row for each sample, in the data set's order. If it is stopped, even by a kill, "
        "the\n"
        "same command continues from the last checkpoint. Under mpirun, the ranks share the work.",
    .example =
        "tempra score resnet.onnx --data photos -o labels.csv --top-k 3 --labels classes.txt",
    .flags = {job_flags, score_flags, model_flags},
    .unlisted = UNSUITED_FLAGS,
    .fewest_operands = 1,
    .most_operands = 1,
    .run = run_score};

const Command train_command = {
    .name = "train",
    .summary = "train a model's weights on a data set",
    .usage = "MODEL --data SPEC|FOLDER -o TRAINED.onnx [OPTIONS]",
    .description = "The spec's outputs are the model's inputs and a target. If it is stopped, even "
                   "by a kill, the\n"
                   "same command continues from the last checkpoint. Under mpirun, the ranks share "
                   "each batch.",
    .example = "tempra train net.onnx --data train.json --validate test.json -o trained.onnx",
    .flags = {job_flags, train_flags, model_flags},
    .unlisted = UNSUITED_FLAGS,
    .fewest_operands = 1,
    .most_operands = 1,
    .run = run_train};
