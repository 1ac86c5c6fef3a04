// Filling a batch's rows, and closing the gaps that skipped samples leave.
#include "pipeline/engine/assembly.h"

#include "pipeline/engine/ledger.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { SPARE_COUNT = 8, BLOCK_ALIGNMENT = 64, SMALLEST_SPARE = 1 << 16 };

// One output of all the rows.
typedef struct {
    Spares *spares;
    size_t capacity, row_bytes;
    _Alignas(BLOCK_ALIGNMENT) char data[];
} Block;

// It lasts until the pipeline and every block that is in use have let go.
struct Spares {
    _Atomic int holders;
    _Atomic(Block *) idle[SPARE_COUNT];
};

typedef struct {
    ErrorKind kind; // ERROR_NONE unless it has failed.
    bool is_corrupt;
    char *message;
} Failure;

typedef struct {
    int64_t index;
    Failure failure;
    Datum *held;         // By slot: what later stages need, text, and the shapes of outputs.
    uint64_t *checksums; // For each reader, in the first epoch.
} Row;

struct Assembly {
    const Pipeline *pipeline;
    Spares *spares;
    Position start;
    int64_t count, size; // Samples, and rows with padding.
    Row *rows;
    _Atomic(Block *) *blocks;
    Datum *snapshots;
    Failure failure; // Of a snapshot.
};

static void spares_release(void *resource) {
    Spares *spares = resource;
    if (--spares->holders)
        return;
    for (int i = 0; i < SPARE_COUNT; i++)
        free(spares->idle[i]);
    free(spares);
}

Spares *spares_new(Arena *arena) {
    Spares *spares = calloc(1, sizeof *spares);
    if (!spares)
        fail(arena_errors(arena), ERROR_SYSTEM, "out of memory");
    spares->holders = 1;
    arena_defer(arena, spares_release, spares);
    return spares;
}

static void keep_spare(Spares *spares, Block *block) {
    for (int i = 0; block && block->capacity >= SMALLEST_SPARE && i < SPARE_COUNT; i++)
        block = atomic_exchange(&spares->idle[i], block);
    free(block);
}

static void block_release(void *resource) {
    Block *block = resource;
    if (!block)
        return;
    Spares *spares = block->spares;
    keep_spare(spares, block);
    spares_release(spares);
}

static Block *block_new(Arena *arena, Spares *spares, int64_t rows, size_t row_bytes) {
    const size_t bytes = (size_t)rows * row_bytes;
    Block *block = NULL;
    for (int i = 0; !block && bytes >= SMALLEST_SPARE && i < SPARE_COUNT; i++) {
        block = atomic_exchange(&spares->idle[i], NULL);
        if (block && (block->capacity < bytes || block->capacity / 2 > bytes)) {
            free(atomic_exchange(&spares->idle[i], block));
            block = NULL;
        }
    }
    if (!block) {
        void *memory = NULL;
        if (posix_memalign(&memory, BLOCK_ALIGNMENT, sizeof *block + bytes) || !memory)
            fail(arena_errors(arena), ERROR_SYSTEM,
                 "out of memory: a batch needs %zu bytes; lower \"batch_size\"", bytes);
        block = memory;
        block->capacity = bytes;
    }
    block->spares = spares;
    block->row_bytes = row_bytes;
    spares->holders++;
    return block;
}

static void bench_release(void *bench) {
    arena_free(((Bench *)bench)->arena);
}

Bench *bench_new(const Pipeline *pipeline) {
    Bench *bench = NEW(pipeline->arena, Bench);
    bench->values = datums_new(pipeline->arena, (size_t)pipeline->slot_count);
    bench->scratch = datums_new(pipeline->arena, SCRATCH_COUNT);
    arena_defer(pipeline->arena, bench_release, bench);
    bench->arena = arena_new(&bench->errors);
    if (!bench->arena)
        fail(arena_errors(pipeline->arena), ERROR_SYSTEM, "out of memory");
    return bench;
}

static void forget(Failure *failure) {
    free(failure->message);
    *failure = (Failure){0};
}

static void clear(void *resource) {
    Assembly *assembly = resource;
    for (int64_t i = 0; i < assembly->count; i++)
        forget(&assembly->rows[i].failure);
    forget(&assembly->failure);
    for (size_t i = 0; i < assembly->pipeline->outputs.count; i++)
        block_release(atomic_exchange(&assembly->blocks[i], NULL));
}

Assembly *assembly_new(const Pipeline *pipeline, Spares *spares) {
    Arena *arena = pipeline->arena;
    Assembly *assembly = NEW(arena, Assembly);
    const int64_t capacity = min_int(ceil_div(pipeline->batch_size, pipeline->options.shard_count),
                                     pipeline->sample_count);
    *assembly = (Assembly){pipeline, spares, .rows = NEW_ARRAY(arena, Row, capacity),
                           .blocks = NEW_ARRAY(arena, _Atomic(Block *), pipeline->outputs.count),
                           .snapshots = datums_new(arena, pipeline->stateful.count)};
    for (int64_t i = 0; i < capacity; i++) {
        assembly->rows[i].held = datums_new(arena, (size_t)pipeline->slot_count);
        assembly->rows[i].checksums = NEW_ARRAY(arena, uint64_t, pipeline->readers.count);
    }
    arena_defer(arena, clear, assembly);
    return assembly;
}

int64_t assembly_begin(Assembly *assembly, Position start) {
    const Pipeline *pipeline = assembly->pipeline;
    const ShardPart part = shard_part(pipeline, start);
    clear(assembly);
    assembly->start = start;
    assembly->size = part.size;
    assembly->count = part.count;
    for (int64_t i = 0; i < part.count; i++)
        assembly->rows[i].index =
            sample_at(pipeline, (Position){start.epoch, start.offset + part.first + i});
    return assembly->count;
}

static bool is_text(const Port *port, const Tensor *tensor) {
    return port->is_file || tensor->type == TYPE_STRING;
}

static void move_value(Arena *arena, Datum *to, const Datum *from) {
    datum_copy(arena, to, &from->tensor);
    to->layout = from->layout;
    to->has_alpha = from->has_alpha;
}

typedef struct {
    Assembly *assembly;
    Bench *bench;
    int stage;
    int64_t row;
    Sample sample;
} Task;

static void write_output(const Task *task, size_t output) {
    Assembly *assembly = task->assembly;
    Arena *arena = task->sample.arena;
    const Port *port = assembly->pipeline->outputs.items[output];
    const Datum *value = &task->bench->values[port->slot];
    Datum *held = &assembly->rows[task->row].held[port->slot];
    if (is_text(port, &value->tensor)) {
        move_value(arena, held, value);
        return;
    }
    held->tensor = value->tensor;
    const size_t bytes = tensor_bytes(&value->tensor);
    if (!assembly->blocks[output]) {
        Block *none = NULL, *block = block_new(arena, assembly->spares, assembly->size, bytes);
        if (!atomic_compare_exchange_strong(&assembly->blocks[output], &none, block))
            block_release(block);
    }
    // Rows of different shapes are reported later, in an order that threads cannot change.
    Block *block = assembly->blocks[output];
    if (block->row_bytes == bytes)
        memcpy(block->data + (size_t)task->row * bytes, value->tensor.data, bytes);
}

static void work_on_row(void *data) {
    Task *task = data;
    const Pipeline *pipeline = task->assembly->pipeline;
    Datum *held = task->assembly->rows[task->row].held, *values = task->bench->values;
    Arena *arena = task->sample.arena = arena_child(task->bench->arena);
    for (size_t i = 0; i < pipeline->steps.count; i++) {
        const Instance *step = pipeline->steps.items[i];
        for (size_t k = 0; step->stage == task->stage && k < step->inputs.count; k++) {
            const Port *port = step->inputs.items[k];
            if (port->owner->stage < task->stage)
                move_value(arena, &values[port->slot], &held[port->slot]);
        }
    }
    if (!sample_run_stage(pipeline, &task->sample, task->stage))
        fail_again(arena_errors(arena));
    for (size_t i = 0; i < pipeline->outputs.count; i++)
        if (pipeline->outputs.items[i]->owner->stage == task->stage)
            write_output(task, i);
    for (size_t i = 0; task->stage + 1 < pipeline->stage_count && i < pipeline->steps.count; i++) {
        const Instance *step = pipeline->steps.items[i];
        for (size_t k = 0; step->stage == task->stage && k < step->outputs.count; k++) {
            const Port *port = step->outputs.items[k];
            if (port->last_stage > task->stage)
                move_value(arena, &held[port->slot], &values[port->slot]);
        }
    }
}

static void take_snapshots(void *data) {
    Task *task = data;
    const Pipeline *pipeline = task->assembly->pipeline;
    task->sample.arena = arena_child(task->bench->arena);
    for (size_t i = 0; i < pipeline->stateful.count; i++)
        if (pipeline->stateful.items[i]->stage == task->stage)
            snapshot_take(pipeline->stateful.items[i], task->sample.arena,
                          &task->assembly->snapshots[i]);
}

// A sample that is skipped still counts, with what the readers that it never reached would read.
static void complete_checksums(void *data) {
    Task *task = data;
    const Pipeline *pipeline = task->assembly->pipeline;
    task->sample.arena = arena_child(task->bench->arena);
    for (size_t i = 0; i < pipeline->readers.count; i++)
        if (!task->sample.checksums[i] && is_checked(pipeline->readers.items[i]))
            task->sample.checksums[i] =
                read_for_checksum(pipeline, pipeline->readers.items[i], task->sample);
}

static void perform(Task task, void (*body)(void *data), Failure *failure) {
    Errors *errors = &task.bench->errors;
    if (!attempt(errors, body, &task)) {
        forget(failure);
        *failure = (Failure){errors->kind, task.sample.is_corrupt, strdup(errors->message)};
    }
    arena_free(task.sample.arena);
}

void assembly_work(Assembly *assembly, Bench *bench, int stage, int64_t first, int64_t count) {
    const Pipeline *pipeline = assembly->pipeline;
    const bool sums = !assembly->start.epoch && !stage;
    for (int64_t i = first; i < first + count; i++) {
        Row *row = &assembly->rows[i];
        const Sample sample = {.epoch = assembly->start.epoch,
                               .index = row->index,
                               .values = bench->values,
                               .scratch = bench->scratch,
                               .checksums = sums ? row->checksums : NULL};
        if (sums)
            memset(row->checksums, 0, pipeline->readers.count * sizeof *row->checksums);
        const Task task = {assembly, bench, stage, i, sample};
        if (!row->failure.kind)
            perform(task, work_on_row, &row->failure);
        // A failure of the system here is no reason to skip, so it takes the first one's place.
        if (sums && row->failure.is_corrupt && pipeline->skips)
            perform(task, complete_checksums, &row->failure);
    }
    if (stage % 2 && !assembly->failure.kind)
        perform((Task){assembly, bench, .stage = stage}, take_snapshots, &assembly->failure);
}

static const char *message_of(const Failure *failure) {
    return failure->message ? failure->message : "out of memory";
}

static void check_alike(const Assembly *assembly, Arena *arena, const Row *first, const Row *row) {
    const Pipeline *pipeline = assembly->pipeline;
    for (size_t i = 0; i < pipeline->outputs.count; i++) {
        const Port *port = pipeline->outputs.items[i];
        const Tensor *a = &first->held[port->slot].tensor, *b = &row->held[port->slot].tensor;
        if (!port->is_file && (a->type != b->type || !same_dims(a, b)))
            fail(arena_errors(arena), ERROR_INPUT,
                 "the output '%s' is %s for %s, but %s for %s; a batch needs one shape, so resize "
                 "or crop them, or make \"batch_size\" 1",
                 printable(arena, pipeline->output_names.items[i]), tensor_describe(arena, a),
                 sample_origin(pipeline, arena, first->index), tensor_describe(arena, b),
                 sample_origin(pipeline, arena, row->index));
    }
}

const Tensor *assembly_check(const Assembly *assembly, Arena *arena) {
    const Pipeline *pipeline = assembly->pipeline;
    const Row *first = NULL;
    for (const Row *row = assembly->rows; row < assembly->rows + assembly->count; row++) {
        const Failure *failure = &row->failure;
        const char *how_to_skip = pipeline->options.how_to_skip;
        if (failure->kind && failure->is_corrupt && !pipeline->skips && how_to_skip)
            fail(arena_errors(arena), failure->kind, "%s. %s leaves out such samples",
                 message_of(failure), how_to_skip);
        if (failure->kind && !(failure->is_corrupt && pipeline->skips))
            fail(arena_errors(arena), failure->kind, "%s", message_of(failure));
        if (!failure->kind)
            check_alike(assembly, arena, first = first ? first : row, row);
    }
    if (assembly->failure.kind)
        fail(arena_errors(arena), assembly->failure.kind, "%s", message_of(&assembly->failure));
    Tensor *shapes = first ? NEW_ARRAY(arena, Tensor, pipeline->outputs.count) : NULL;
    for (size_t i = 0; first && i < pipeline->outputs.count; i++)
        shapes[i] = first->held[pipeline->outputs.items[i]->slot].tensor;
    return shapes;
}

static void gather_text(const Assembly *assembly, Arena *arena, const Port *port, Tensor *whole) {
    String *next = whole->data = NEW_ARRAY(arena, String, tensor_count(whole));
    for (int64_t i = 0; i < tensor_count(whole); i++)
        next[i].data = "";
    for (const Row *row = assembly->rows; row < assembly->rows + assembly->count; row++) {
        const Tensor *value = &row->held[port->slot].tensor;
        for (int64_t i = 0; !row->failure.kind && i < (port->is_file ? 1 : tensor_count(value));
             i++) {
            const String text = port->is_file ? (String){value->data, tensor_bytes(value)}
                                              : ((const String *)value->data)[i];
            *next++ = (String){arena_string(arena, text.data, text.length), text.length};
        }
    }
}

static void gather_numbers(Assembly *assembly, Arena *arena, size_t output, size_t row_bytes,
                           Tensor *whole) {
    const Port *port = assembly->pipeline->outputs.items[output];
    Block *block = atomic_exchange(&assembly->blocks[output], NULL);
    arena_defer(arena, block_release, block);
    size_t used = 0;
    for (int64_t i = 0; block && i < assembly->count; i++) {
        if (assembly->rows[i].failure.kind)
            continue;
        if (block->row_bytes != row_bytes)
            fail(arena_errors(arena), ERROR_INPUT,
                 "the output '%s' has different shapes within a batch; resize or crop its samples",
                 printable(arena, assembly->pipeline->output_names.items[output]));
        if (used != (size_t)i * row_bytes)
            memcpy(block->data + used, block->data + (size_t)i * row_bytes, row_bytes);
        used += row_bytes;
    }
    whole->data = used ? block->data : arena_alloc(arena, tensor_bytes(whole), 1);
    memset((char *)whole->data + used, port == port->owner->index ? 0xff : 0,
           tensor_bytes(whole) - used);
}

void assembly_finish(Assembly *assembly, Arena *arena, const Tensor *shapes, Batch *batch) {
    const Pipeline *pipeline = assembly->pipeline;
    *batch = (Batch){.start = assembly->start,
                     .indices = NEW_ARRAY(arena, int64_t, assembly->count),
                     .outputs = NEW_ARRAY(arena, Tensor, pipeline->outputs.count)};
    for (const Row *row = assembly->rows; row < assembly->rows + assembly->count; row++) {
        if (row->failure.kind)
            PUSH(arena, &batch->skipped,
                 (Skipped){row->index, arena_printf(arena, "%s", message_of(&row->failure))});
        else
            batch->indices[batch->rows++] = row->index;
    }
    for (size_t i = 0; i < pipeline->outputs.count; i++) {
        const Port *port = pipeline->outputs.items[i];
        const Tensor shape = port->is_file ? (Tensor){.type = TYPE_STRING} : shapes[i];
        Tensor *whole = &batch->outputs[i];
        *whole =
            (Tensor){shape.type, shape.rank + 1,
                     .dims = {pipeline->last_batch == LAST_PAD ? assembly->size : batch->rows}};
        for (int axis = 0; axis < shape.rank && axis + 1 < MAX_RANK; axis++)
            whole->dims[axis + 1] = shape.dims[axis];
        checked_count(arena_errors(arena), whole->type, whole->rank, whole->dims);
        if (is_text(port, &shape))
            gather_text(assembly, arena, port, whole);
        else
            gather_numbers(assembly, arena, i, tensor_bytes(&shape), whole);
    }
    for (int64_t row = 0; !assembly->start.epoch && row < assembly->count; row++)
        for (size_t i = 0; i < pipeline->readers.count; i++)
            pipeline->accounts[i].recent += assembly->rows[row].checksums[i];
    for (size_t i = 0; i < pipeline->stateful.count; i++) {
        const Datum older = pipeline->snapshots[i];
        pipeline->snapshots[i] = assembly->snapshots[i];
        assembly->snapshots[i] = older;
    }
}
