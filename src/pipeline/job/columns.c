// A model from scikit-learn often has an input for each column of its table, under that column's
// name. The file may then have them in any order, and others too. Each column is read as its
// input's type, so 01234 stays text for an input of strings.
#include "pipeline/job/job.h"

#include "base/suggestion.h"
#include "base/table.h"
#include "base/text.h"
#include "pipeline/readers/sheet.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

// Such as [n] or [n, 1]. A [3] or [3, 1] may be meant for a row of three.
static bool takes_one_value(const tempra_value_info *input) {
    bool is_single = input->rank <= 0 || input->dims[0] <= 1;
    for (int axis = 1; axis < input->rank; axis++)
        is_single &= input->dims[axis] == 1;
    return is_single;
}

// Whether that column holds the row's only number, after any key, so that its name adds nothing.
static bool is_whole_row(const Sheet *sheet, const SheetColumn *column,
                         const tempra_value_info *input) {
    const SheetColumn *first = sheet->columns;
    const size_t keys = first != column && (first->type == TYPE_STRING || !*first->name);
    return input->type != TEMPRA_STRING && column->type != TYPE_STRING && !column->missing &&
           sheet->column_count == keys + 1;
}

// The first column of text, or without a name, that feeds no input. Without one, rows are numbered.
static const char *key_column(Arena *arena, const Sheet *sheet, const bool *is_fed) {
    for (size_t i = 0; i < sheet->column_count; i++)
        if (!is_fed[i] &&
            ((sheet->columns[i].type == TYPE_STRING && !sheet->columns[i].has_truths) ||
             (!i && !*sheet->columns[i].name)))
            return arena_printf(arena, "%zu", i);
    return "false";
}

static bool is_ascii_word(int c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// skl2onnx puts _ for a name's signs and spaces, and before a first digit: "2nd width (cm)" becomes
// "_2nd_width__cm_".
static bool is_exported_as(const char *header, const char *input) {
    input += *header >= '0' && *header <= '9' && *input == '_';
    const size_t length = strlen(header);
    for (size_t at = 0; at < length;) {
        const size_t start = at;
        take_character(header, length, &at);
        if (!strncmp(input, header + start, at - start))
            input += at - start;
        else if (*input == '_' && !is_ascii_word(header[start]))
            input++;
        else
            return false;
    }
    return length && !*input;
}

// What such a renaming leaves as it is.
static const char *skeleton_of(Arena *arena, const char *name) {
    char *skeleton = NEW_ARRAY(arena, char, strlen(name) + 1);
    for (char *end = skeleton; *name; name++)
        if (is_ascii_word(*name))
            *end++ = *name;
    return skeleton;
}

typedef VECTOR(const SheetColumn *) Columns;

typedef struct {
    Arena *arena;
    const Sheet *sheet;
    Table by_name;     // A column.
    Table by_skeleton; // Columns.
} Header;

static Header index_header(Arena *arena, const Sheet *sheet) {
    Header header = {arena, sheet, {.arena = arena}, {.arena = arena}};
    for (size_t i = 0; i < sheet->column_count; i++) {
        const SheetColumn *column = &sheet->columns[i];
        const char *skeleton = skeleton_of(arena, column->name);
        if (!table_get(&header.by_skeleton, skeleton))
            table_put(&header.by_skeleton, skeleton, NEW(arena, Columns));
        Columns *alike = table_get(&header.by_skeleton, skeleton);
        PUSH(arena, alike, column);
        table_put(&header.by_name, column->name, column);
    }
    return header;
}

// Returns NULL if there is none.
static const SheetColumn *column_for(const Header *header, const char *input) {
    Arena *arena = header->arena;
    const SheetColumn *found = table_get(&header->by_name, input);
    const Columns *alike =
        found ? NULL : table_get(&header->by_skeleton, skeleton_of(arena, input));
    for (size_t i = 0; alike && i < alike->count; i++) {
        if (!is_exported_as(alike->items[i]->name, input))
            continue;
        if (found)
            fail(arena_errors(arena), ERROR_INPUT,
                 "%s: the model's input '%s' could be the column '%s' or '%s'; give one the "
                 "input's name",
                 printable(arena, header->sheet->source.path), printable(arena, input),
                 printable(arena, found->name), printable(arena, alike->items[i]->name));
        found = alike->items[i];
    }
    return found;
}

static const char *similar_column(const Header *header, const char *name) {
    for (size_t i = 0; i < header->sheet->column_count; i++)
        if (!strcasecmp(header->sheet->columns[i].name, name))
            return arena_printf(header->arena, "; case matters, and it has '%s'",
                                printable(header->arena, header->sheet->columns[i].name));
    Suggestion suggestion = {.typed = name};
    for (size_t i = 0; i < header->sheet->column_count; i++)
        suggestion_consider(&suggestion, printable(header->arena, header->sheet->columns[i].name));
    return suggestion_text(header->arena, &suggestion);
}

static void check_kind(Arena *arena, const Sheet *sheet, const SheetColumn *column,
                       const tempra_value_info *input) {
    if (!input->type || input->type == TEMPRA_STRING || column->type != TYPE_STRING ||
        column->has_truths)
        return;
    int64_t row = 0;
    String cell;
    do
        cell = sheet_row(sheet, arena, row++)[column - sheet->columns];
    while ((size_t)row < sheet->rows.count && !is_word(cell, 0));
    fail(arena_errors(arena), ERROR_INPUT,
         "the model's input '%s' takes numbers, but that column of %s holds text, such as '%s' on "
         "line %" PRId64 "; a spec can set \"decimal\" and \"thousands\"",
         printable(arena, input->name), printable(arena, sheet->source.path),
         printable(arena, arena_string(arena, cell.data, cell.length)),
         sheet->rows.items[row - 1].line);
}

// A model that was not made for these may give wrong results, and cannot be asked.
static void note_changes(const Job *job, Arena *arena, const SheetColumn *column,
                         const tempra_value_info *input) {
    if (column->missing && type_is_float((Type)input->type))
        job_note(job, "the column '%s' lacks %" PRId64 " of its values, which become NaN",
                 printable(arena, column->name), column->missing);
    if (column->has_padding && input->type == TEMPRA_STRING)
        job_note(job, "warning: the column '%s' has spaces around its text, which are removed",
                 printable(arena, column->name));
}

// The names that the header is expected to have, which tell it from a sample.
static const Json *expected_names(Arena *arena, const char *key,
                                  const tempra_value_info *const *inputs, size_t count) {
    Text text = {.arena = arena};
    text_printf(&text, "{\"columns\":[%s", json_quote(arena, key ? key : inputs[0]->name));
    for (size_t i = 0; i < count; i++)
        text_printf(&text, ",%s", json_quote(arena, inputs[i]->name));
    text_put(&text, "]}");
    return json_parse(arena, string_bytes(text_string(&text)));
}

const char *spec_by_columns(const Job *job, const char *path,
                            const tempra_value_info *const *inputs, size_t count) {
    if (!count || (count == 1 && !takes_one_value(inputs[0])))
        return NULL;
    Arena *arena = arena_child(job->arena);
    const char *key = job->settings.key;
    const Settings settings = {arena, .object = expected_names(arena, key, inputs, count)};
    const Sheet *sheet = sheet_open(&settings, settings_path(&settings, path));
    const Header header = index_header(arena, sheet);
    if (key && !table_get(&header.by_name, key))
        fail(arena_errors(arena), ERROR_INPUT, "--key: %s has no column named '%s'%s",
             printable(arena, path), printable(arena, key), similar_column(&header, key));
    bool *is_fed = NEW_ARRAY(arena, bool, sheet->column_count);
    Text outputs = {.arena = arena}, types = {.arena = arena};
    for (size_t i = 0; i < count; i++) {
        const tempra_value_info *input = inputs[i];
        const SheetColumn *column = column_for(&header, input->name);
        if (count == 1 && (!column || (!key && is_whole_row(sheet, column, input))))
            break;
        if (!column)
            fail(arena_errors(arena), ERROR_INPUT,
                 "the model has %zu inputs, so it needs a header with their names, or a spec with "
                 "an output for each; but %s has no column named '%s'%s",
                 count, printable(arena, path), printable(arena, input->name),
                 similar_column(&header, input->name));
        const char *name = column->name;
        if (is_fed[column - sheet->columns])
            fail(arena_errors(arena), ERROR_INPUT,
                 "%s: the column '%s' fits two of the model's inputs; give each a column of its "
                 "own name",
                 printable(arena, path), printable(arena, name));
        is_fed[column - sheet->columns] = true;
        check_kind(arena, sheet, column, input);
        note_changes(job, arena, column, input);
        const bool is_reserved =
            !strcmp(name, "data") || !strcmp(name, "index") || !strcmp(name, "key");
        text_printf(
            &outputs, "%s%s", i ? "," : "",
            json_quote(arena, arena_printf(arena, "data.%s%s", name, is_reserved ? "_" : "")));
        text_printf(&types, "%s%s:\"%s\"", i ? "," : "", json_quote(arena, name),
                    input->type ? tempra_type_name(input->type) : type_name(column->type));
    }
    const char *spec = NULL;
    if (outputs.length)
        spec = arena_printf(job->arena,
                            "{\"outputs\":[%s],\"operators\":[{\"name\":\"data\",\"op\":\"csv\","
                            "\"path\":%s,\"key\":%s,\"types\":{%s},\"missing\":\"nan\"}],"
                            "\"batch_size\":256}",
                            text_string(&outputs), json_quote(arena, path),
                            key ? json_quote(arena, key) : key_column(arena, sheet, is_fed),
                            text_string(&types));
    arena_free(arena);
    return spec;
}
