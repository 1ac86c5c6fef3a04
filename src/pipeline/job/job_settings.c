// A job's options, by their command-line spellings.
#include "pipeline/job/job.h"

#include "formats/number.h"

#include <math.h>
#include <string.h>

typedef enum { SWITCH, TEXT, TEXTS, WHOLE, REAL, CHOICE, PERIOD, NUMBERS } Form;

typedef struct {
    const char *name;
    size_t offset;
    Form form;
    JobKind only_for;
    double lowest, highest;
    const char *choices;
} Option;

#define AT(field) offsetof(JobSettings, field)
#define OPTION(...) \
    { .name = __VA_ARGS__ }

static const Option options[] = {
    OPTION("--data", AT(data), TEXT),
    OPTION("-o", AT(output), TEXT),
    OPTION("--output", AT(output), TEXT),
    OPTION("--checkpoint", AT(checkpoint), TEXT),
    OPTION("--checkpoint-every", 0, PERIOD),
    OPTION("--restart", AT(restart), SWITCH),
    OPTION("--keep-checkpoints", AT(keep_checkpoints), SWITCH),
    OPTION("--workers", AT(workers), WHOLE, 0, 1, MAX_WORKERS),
    OPTION("--prefetch", AT(prefetch), WHOLE, 0, 1, MAX_PREFETCH),
    OPTION("--batch-size", AT(batch_size), WHOLE, 0, 1, MAX_BATCH_SIZE),
    OPTION("--mean", AT(mean), NUMBERS),
    OPTION("--std", AT(deviation), NUMBERS),
    OPTION("--on-corrupt", AT(on_corrupt), CHOICE, .choices = CORRUPT_CHOICES),
    OPTION("--select", AT(select), TEXTS),
    OPTION("--top-k", AT(top_k), WHOLE, JOB_SCORE, 1, 1000),
    OPTION("--labels", AT(labels), TEXT, JOB_SCORE),
    OPTION("--key", AT(key), TEXT, JOB_SCORE),
    OPTION("--validate", AT(validate), TEXT, JOB_TRAIN),
    OPTION("--log", AT(log), TEXT, JOB_TRAIN),
    OPTION("--loss", AT(loss), CHOICE, JOB_TRAIN, .choices = "cross-entropy mse"),
    OPTION("--output-kind", AT(output_kind), CHOICE, JOB_TRAIN,
           .choices = "logits softmax sigmoid"),
    OPTION("--optimizer", AT(optimizer), CHOICE, JOB_TRAIN, .choices = "adamw sgd"),
    OPTION("--schedule", AT(schedule), CHOICE, JOB_TRAIN, .choices = "constant cosine linear"),
    OPTION("--epochs", AT(epochs), WHOLE, JOB_TRAIN, 1, INT32_MAX),
    OPTION("--warmup", AT(warmup), WHOLE, JOB_TRAIN, 0, INT32_MAX),
    OPTION("--class-axis", AT(class_axis), WHOLE, JOB_TRAIN, -MAX_RANK, MAX_RANK),
    OPTION("--lr", AT(rate), REAL, JOB_TRAIN, 0, 1e38),
    OPTION("--momentum", AT(momentum), REAL, JOB_TRAIN, 0, 0.9999),
    OPTION("--weight-decay", AT(weight_decay), REAL, JOB_TRAIN, 0, 1e6),
    OPTION("--clip", AT(clip), REAL, JOB_TRAIN, 1e-30, 1e30),
    OPTION("--train", AT(train), TEXTS, JOB_TRAIN),
    OPTION("--freeze", AT(freeze), TEXTS, JOB_TRAIN),
    OPTION("--keep-tied", AT(keep_tied), SWITCH, JOB_TRAIN),
    OPTION("--keep-training-mode", AT(keep_training_mode), SWITCH, JOB_TRAIN),
};

JobSettings job_default_settings(void) {
    return (JobSettings){
        .checkpoint_seconds = 10, .rate = NAN, .momentum = NAN, .weight_decay = NAN, .clip = NAN};
}

static _Noreturn void refuse(Arena *arena, const Option *option, const char *value,
                             const char *expected) {
    fail(arena_errors(arena), ERROR_USAGE, "%s takes %s, not '%s'", option->name, expected,
         printable(arena, value));
}

static bool read_number(const char *text, size_t length, Number *number) {
    return parse_number((String){text, length}, '.', 0, number) && isfinite(number->real);
}

static void set_period(Arena *arena, JobSettings *settings, const Option *option,
                       const char *value) {
    const size_t length = strlen(value);
    const bool is_time = value[length - 1] == 's';
    Number number;
    if (!read_number(value, length - is_time, &number) || number.real <= 0 ||
        (!is_time && !number.is_integer))
        refuse(arena, option, value, "a number of batches, or of seconds as in 30s");
    settings->checkpoint_seconds = is_time ? number.real : INFINITY;
    settings->checkpoint_batches = is_time ? 0 : number.integer;
}

// As a JSON list.
static const char *number_list(Arena *arena, const Option *option, const char *value) {
    Text text = {.arena = arena};
    for (const char *at = value;; at++) {
        const size_t length = strcspn(at, ",");
        Number number;
        if (!read_number(at, length, &number))
            refuse(arena, option, value, "numbers with commas between them");
        text_put(&text, text.length ? "," : "[");
        put_real(&text, number.real, false);
        at += length;
        if (!*at)
            return arena_printf(arena, "%s]", text_string(&text));
    }
}

static void store(Arena *arena, JobSettings *settings, const Option *option, const char *value) {
    void *field = (char *)settings + option->offset;
    Number number;
    switch (option->form) {
    case SWITCH: *(bool *)field = true; break;
    case TEXT: *(const char **)field = value; break;
    case NUMBERS: *(const char **)field = number_list(arena, option, value); break;
    case TEXTS: PUSH(arena, (Strings *)field, value); break;
    case PERIOD: set_period(arena, settings, option, value); break;
    case CHOICE:
        if (word_index(option->choices, value) < 0)
            refuse(arena, option, value, arena_printf(arena, "one of: %s", option->choices));
        *(int *)field = 1 + word_index(option->choices, value);
        break;
    case WHOLE:
    case REAL:
        if (!read_number(value, strlen(value), &number) || number.real < option->lowest ||
            number.real > option->highest || (option->form == WHOLE && !number.is_integer))
            refuse(arena, option, value,
                   arena_printf(arena, "a %snumber from %.10g to %.10g",
                                option->form == WHOLE ? "whole " : "", option->lowest,
                                option->highest));
        if (option->form == WHOLE)
            *(int64_t *)field = number.integer;
        else
            *(double *)field = number.real;
    }
}

void job_set(Arena *arena, JobSettings *settings, const char *name, const char *value) {
    const Option *option = options;
    while (option < options + COUNT_OF(options) && strcmp(option->name, name) != 0)
        option++;
    if (option == options + COUNT_OF(options))
        fail(arena_errors(arena), ERROR_USAGE, "unknown option '%s'", printable(arena, name));
    if (option->form == SWITCH ? value != NULL : !value || !*value)
        fail(arena_errors(arena), ERROR_USAGE, "%s %s", name,
             option->form == SWITCH ? "takes no value" : "needs a value");
    store(arena, settings, option, arena_printf(arena, "%s", value ? value : ""));
    settings->only_for[option->only_for] = option->name;
}
