// The csv reader: a row is a sample.
#include "base/suggestion.h"
#include "formats/number.h"
#include "pipeline/readers/folder.h"
#include "pipeline/readers/sheet.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define NO_COLUMN SIZE_MAX

typedef struct {
    Sheet *sheet;
    Type type;
    const Type **declared; // For each column: what "types" says, or NULL.
    bool allows_missing;
    VECTOR(size_t) features;
    size_t label, key;
    size_t first_named; // The output of column 0.
    Table classes;      // From a label's text to its place in the instance's list.
} CsvReader;

static const char *column_label(Arena *arena, const Sheet *sheet, size_t column) {
    const char *name = sheet->columns[column].name;
    return *name ? arena_printf(arena, "column '%s'", printable(arena, name))
                 : arena_printf(arena, "column %zu", column);
}

static size_t find_column(const Instance *instance, const char *key, const Json *wanted) {
    Arena *arena = instance->settings.arena;
    const Sheet *sheet = ((const CsvReader *)instance->self)->sheet;
    const int64_t count = (int64_t)sheet->column_count;
    if (!wanted)
        return NO_COLUMN;
    if (wanted->is_whole && wanted->integer >= -count && wanted->integer < count)
        return (size_t)((wanted->integer + count) % count);
    Suggestion suggestion = {.typed = wanted->kind == IS_TEXT ? wanted->text : ""};
    size_t found = NO_COLUMN;
    for (size_t i = 0; *suggestion.typed && i < sheet->column_count; i++) {
        const bool matches = strcmp(sheet->columns[i].name, suggestion.typed) == 0;
        if (matches && found != NO_COLUMN)
            REFUSE_SPEC(instance, "\"%s\": two columns are named '%s'; give a position, from 0",
                        key, printable(arena, suggestion.typed));
        found = matches ? i : found;
    }
    for (size_t i = 0; found == NO_COLUMN && i < sheet->column_count; i++)
        suggestion_consider(&suggestion, printable(arena, sheet->columns[i].name));
    if (found == NO_COLUMN)
        REFUSE_SPEC(instance, "\"%s\": %s is none of the %zu columns of %s%s%s", key,
                    printable(arena, json_print(arena, wanted)), sheet->column_count,
                    printable(arena, sheet->source.path),
                    sheet->has_header ? "" : ", which has no header",
                    suggestion_text(arena, &suggestion));
    return found;
}

static void choose_columns(Instance *instance) {
    const Settings *settings = &instance->settings;
    CsvReader *reader = instance->self;
    const Sheet *sheet = reader->sheet;
    const Json *columns = setting(settings, "columns");
    if (columns && (columns->kind != IS_LIST || !columns->count))
        setting_refuse(settings, "columns", "a list of names or positions");
    reader->label = find_column(instance, "label", setting(settings, "label"));
    const Json *key = setting(settings, "key");
    const bool numbers_rows = key && key->kind == IS_FLAG && !key->integer;
    reader->key = find_column(instance, "key", numbers_rows ? NULL : key);
    // pandas and R write their row names first, under no name.
    const bool names_rows =
        sheet->columns[0].type == TYPE_STRING || (sheet->has_header && !*sheet->columns[0].name);
    if (!key && reader->label != 0 && sheet->column_count > 1 && names_rows)
        reader->key = 0;
    for (size_t i = 0; columns && i < columns->count; i++)
        PUSH(settings->arena, &reader->features,
             find_column(instance, "columns", &columns->items[i]));
    for (size_t i = 0; !columns && i < sheet->column_count; i++)
        if (i != reader->label && i != reader->key)
            PUSH(settings->arena, &reader->features, i);
}

static void declare_types(Instance *instance) {
    const Settings *settings = &instance->settings;
    Arena *arena = settings->arena;
    CsvReader *reader = instance->self;
    const Sheet *sheet = reader->sheet;
    reader->declared = NEW_ARRAY(arena, const Type *, sheet->column_count);
    const Json *types = setting(settings, "types");
    if (!types)
        return;
    if (types->kind != IS_OBJECT)
        setting_refuse(settings, "types", "an object that gives columns' names a type each");
    Table by_name = {.arena = arena}, names = {.arena = arena};
    for (size_t i = 0; i < sheet->column_count; i++)
        table_put(&names, sheet->columns[i].name, sheet);
    for (const Json *item = types->items; item < types->items + types->count; item++) {
        if (!table_get(&names, item->key))
            find_column(instance, "types", &(Json){.kind = IS_TEXT, .text = item->key});
        const Settings one = {arena,
                              .object = &(Json){.kind = IS_OBJECT, .items = item, .count = 1}};
        const Type type = item->kind == IS_TEXT && !strcmp(item->text, "string")
                              ? TYPE_STRING
                              : setting_type(&one, item->key, TYPE_F32);
        table_put(&by_name, item->key, arena_copy(arena, &type, sizeof type));
    }
    for (size_t i = 0; i < sheet->column_count; i++)
        reader->declared[i] = table_get(&by_name, sheet->columns[i].name);
}

static Type column_type(const CsvReader *reader, size_t column) {
    return reader->declared[column] ? *reader->declared[column]
                                    : reader->sheet->columns[column].type;
}

static void create(Instance *instance) {
    const Settings *settings = &instance->settings;
    CsvReader *reader = instance->self = NEW(settings->arena, CsvReader);
    reader->type = setting_type(settings, "type", TYPE_F32);
    reader->allows_missing = setting_choice(settings, "missing", "error nan");
    const char *path = settings_path(settings, setting_text(settings, "path", NULL));
    watch_file(instance, path);
    const Sheet *sheet = reader->sheet = sheet_open(settings, path);
    instance->sample_count = (int64_t)sheet->rows.count;
    declare_types(instance);
    choose_columns(instance);
    add_output(instance, "data");
    if (reader->label != NO_COLUMN)
        add_output(instance, "label");
    reader->first_named = instance->outputs.count;
    for (size_t i = 0; i < sheet->column_count; i++) {
        const char *name = sheet->columns[i].name;
        // The reader's own output keeps its name.
        add_output(instance, !*name                  ? arena_printf(settings->arena, "%zu", i)
                             : !strcmp(name, "data") ? "data_"
                                                     : name);
    }
}

typedef struct {
    const Sheet *sheet;
    Arena *arena;
    int64_t row;
    const String *cells;
} Reading;

static void read_row(void *data) {
    Reading *reading = data;
    reading->cells = sheet_row(reading->sheet, reading->arena, reading->row);
}

// Returns NULL for a bad row, which is reported when it is read as a sample.
static const String *row_if_sound(const Sheet *sheet, Arena *arena, int64_t row) {
    Errors *errors = arena_errors(arena);
    Reading reading = {sheet, arena, row, NULL};
    if (!attempt(errors, read_row, &reading) && errors->kind != ERROR_INPUT)
        fail_again(errors);
    return reading.cells;
}

static void number_classes(Instance *instance) {
    Arena *arena = instance->settings.arena;
    CsvReader *reader = instance->self;
    const bool are_listed = setting_texts(&instance->settings, "classes").count;
    Table seen = {.arena = arena};
    Strings words = {0};
    for (int64_t row = 0; !are_listed && row < instance->sample_count; row++) {
        Arena *scratch = arena_child(arena);
        const String *cells = row_if_sound(reader->sheet, scratch, row);
        const String cell = cells ? cells[reader->label] : (String){0};
        if (cell.length && !table_find(&seen, cell.data, cell.length)) {
            table_store(&seen, cell.data, cell.length, reader);
            PUSH(arena, &words, arena_string(arena, cell.data, cell.length));
        }
        arena_free(scratch);
    }
    reader->classes = order_classes(instance, words);
}

// A spec reaches only the first output of a name.
static void refuse_used_twins(const Instance *instance) {
    const CsvReader *reader = instance->self;
    Table used = {.arena = instance->settings.arena};
    for (size_t i = 0; i < reader->sheet->column_count; i++) {
        Port *port = instance->outputs.items[reader->first_named + i];
        if (table_get(&used, port->name))
            REFUSE_SPEC(instance, "%s: two columns are named '%s'; rename one",
                        printable(used.arena, reader->sheet->source.path),
                        printable(used.arena, port->name));
        if (port->slot >= 0)
            table_put(&used, port->name, port);
    }
}

static void choose_decimal(const Instance *instance) {
    Arena *arena = instance->settings.arena;
    const CsvReader *reader = instance->self;
    Port *const *outputs = instance->outputs.items;
    bool *is_read = NEW_ARRAY(arena, bool, reader->sheet->column_count);
    for (size_t i = 0; i < reader->sheet->column_count; i++)
        is_read[i] = column_type(reader, i) != TYPE_STRING &&
                     (outputs[reader->first_named + i]->slot >= 0 ||
                      (i == reader->label && outputs[1]->slot >= 0));
    for (size_t i = 0; outputs[0]->slot >= 0 && i < reader->features.count; i++)
        is_read[reader->features.items[i]] = true;
    sheet_choose_decimal(reader->sheet, arena, is_read);
}

static void prepare(Instance *instance) {
    Arena *arena = instance->settings.arena;
    const CsvReader *reader = instance->self;
    const Sheet *sheet = reader->sheet;
    refuse_used_twins(instance);
    choose_decimal(instance);
    bool uses_name = false;
    for (size_t i = 0; i < sheet->column_count; i++)
        uses_name |=
            *sheet->columns[i].name && instance->outputs.items[reader->first_named + i]->slot >= 0;
    for (size_t i = 0; instance->outputs.items[0]->slot >= 0 && i < reader->features.count; i++) {
        const size_t column = reader->features.items[i];
        if (column_type(reader, column) != TYPE_STRING)
            continue;
        const String cell = sheet_row(sheet, arena, 0)[column];
        REFUSE_SPEC(instance,
                    "%s: %s holds text, such as '%s' on line %" PRId64
                    "; in a spec, make it the \"label\" or the "
                    "\"key\", leave it out of \"columns\", or set \"decimal\" and \"thousands\"",
                    printable(arena, sheet->source.path), column_label(arena, sheet, column),
                    printable(arena, arena_string(arena, cell.data, cell.length)),
                    sheet->rows.items[0].line);
    }
    if (sheet->unproven_header && !uses_name)
        sheet_refuse_header(arena,
                            arena_printf(arena, "%s: ", printable(arena, sheet->source.path)),
                            sheet->unproven_header);
    if (reader->label != NO_COLUMN && (column_type(reader, reader->label) == TYPE_STRING ||
                                       setting(&instance->settings, "classes")))
        number_classes(instance);
}

static _Noreturn void refuse_cell(const Sample *sample, size_t column, String cell,
                                  const char *problem) {
    Arena *arena = sample->arena;
    REFUSE_SAMPLE(sample, "%s has '%s', %s",
                  column_label(arena, ((const CsvReader *)sample->instance->self)->sheet, column),
                  printable(arena, arena_string(arena, cell.data, cell.length)), problem);
}

static void store_cell(const Sample *sample, const String *cells, size_t column, Tensor *tensor,
                       int64_t index) {
    const CsvReader *reader = sample->instance->self;
    const String cell = cells[column];
    Number number = {.real = NAN};
    const int truth = reader->declared[column] ? truth_of(cell) : -1;
    if (is_missing(cell) && !type_is_float(tensor->type) && reader->allows_missing)
        refuse_cell(sample, column, cell,
                    arena_printf(sample->arena, "a missing value, which %s cannot hold",
                                 type_name(tensor->type)));
    if (is_missing(cell) && !reader->allows_missing)
        refuse_cell(sample, column, cell, "a missing value; \"missing\": \"nan\" reads it as NaN");
    if (truth >= 0)
        number = (Number){truth, truth, .is_integer = true};
    else if (!is_missing(cell) &&
             !parse_number(cell, reader->sheet->decimal, reader->sheet->thousands, &number))
        refuse_cell(
            sample, column, cell,
            arena_printf(
                sample->arena,
                "which is not a number with the \"decimal\" mark '%c' and %s \"thousands\" mark%s",
                reader->sheet->decimal, reader->sheet->thousands ? "the" : "no",
                sample->index
                    ? ""
                    : "; if the samples start further down, set \"skip_rows\" and \"header\""));
    if (number.is_integer && !type_is_float(tensor->type))
        tensor_set_integer(tensor, index, number.integer);
    else
        tensor_set_real(tensor, index, number.real);
    const double stored = tensor_real(tensor, index);
    if (type_is_float(tensor->type) ? isinf(stored) && !isinf(number.real) : stored != number.real)
        refuse_cell(sample, column, cell,
                    arena_printf(sample->arena, "which does not fit %s", type_name(tensor->type)));
}

static void put_column(const Sample *sample, const String *cells, size_t column, size_t output) {
    const CsvReader *reader = sample->instance->self;
    const Type found = column_type(reader, column);
    Datum *datum = sample_output(sample, output);
    if (found == TYPE_STRING) {
        put_string(sample, output, cells[column]);
    } else if (datum) {
        const Type real = type_is_float(reader->type) ? reader->type : TYPE_F32;
        const bool whole =
            found == TYPE_I64 && (!reader->allows_missing || column == reader->label);
        datum_shape(sample->arena, datum,
                    reader->declared[column] ? found
                    : whole                  ? TYPE_I64
                                             : real,
                    0, NULL);
        store_cell(sample, cells, column, &datum->tensor, 0);
    }
}

static void run(Sample *sample) {
    const CsvReader *reader = sample->instance->self;
    const String *cells = sheet_row(reader->sheet, sample->arena, sample->index);
    Datum *data = sample_output(sample, 0);
    if (data)
        datum_shape(sample->arena, data, reader->type, 1,
                    &(int64_t){(int64_t)reader->features.count});
    for (size_t i = 0; data && i < reader->features.count; i++)
        store_cell(sample, cells, reader->features.items[i], &data->tensor, (int64_t)i);
    if (reader->classes.arena && sample_output(sample, 1)) {
        const String cell = cells[reader->label];
        const char **class = table_find(&reader->classes, cell.data, cell.length);
        if (!class)
            refuse_cell(sample, reader->label, cell, "which is none of the \"classes\"");
        put_integer(sample, 1, class - sample->instance->classes.items);
    } else if (reader->label != NO_COLUMN) {
        put_column(sample, cells, reader->label, 1);
    }
    for (size_t i = 0; i < reader->sheet->column_count; i++)
        put_column(sample, cells, i, reader->first_named + i);
}

// A row that is too bad to have a key goes by its number.
static const char *key(const Instance *instance, Arena *arena, int64_t index) {
    const CsvReader *reader = instance->self;
    const String *cells =
        reader->key == NO_COLUMN ? NULL : row_if_sound(reader->sheet, arena, index);
    return cells ? arena_string(arena, cells[reader->key].data, cells[reader->key].length)
                 : arena_printf(arena, "%" PRId64, index);
}

static const char *origin(const Instance *instance, Arena *arena, int64_t index) {
    const Sheet *sheet = ((const CsvReader *)instance->self)->sheet;
    return arena_printf(arena, "%s, line %" PRId64, printable(arena, sheet->source.path),
                        sheet->rows.items[index].line);
}

static void identify(const Instance *instance, Arena *arena, Hasher *hasher) {
    source_digest(&((const CsvReader *)instance->self)->sheet->source, arena, hasher);
}

const OperatorKind csv_kind = {"csv",
                               "path columns label classes key type types missing " SHEET_KEYS,
                               0,
                               create,
                               run,
                               .parses = true,
                               .prepare = prepare,
                               .key = key,
                               .origin = origin,
                               .identify = identify};
