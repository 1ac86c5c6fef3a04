// A table in a CSV file: its dialect, its columns and where each row lies. One pass finds them all.
#ifndef TEMPRA_PIPELINE_READERS_SHEET_H
#define TEMPRA_PIPELINE_READERS_SHEET_H

#include "pipeline/engine/settings.h"
#include "pipeline/engine/source.h"
#include "pipeline/readers/csv.h"

// The numbers that have one of the two decimal marks.
typedef struct {
    int64_t count, line; // The line and the text are those of the first.
    const char *text;
    bool is_certain; // In some, it could not part thousands.
} SheetMarks;

typedef struct {
    const char *name;    // "" if the header gives none, or there is no header.
    Type type;           // TYPE_I64, TYPE_F64 or TYPE_STRING, after most of its cells.
    int64_t missing;     // How many cells are.
    bool has_truths;     // All its text is True or False.
    bool has_padding;    // Spaces were taken from around some cell.
    SheetMarks marks[2]; // The point and the comma.
} SheetColumn;

typedef struct {
    size_t start;
    int64_t line;
} SheetRow;

typedef struct {
    Source source;
    char delimiter, decimal, thousands;
    bool has_header;
    // In a table of text alone the first row is a header only if the spec uses one of its names.
    // Until the reader has seen that, this is the row's line, and otherwise it is 0.
    int64_t unproven_header;
    SheetColumn *columns;
    size_t column_count;
    VECTOR(SheetRow) rows;
} Sheet;

#define SHEET_KEYS "encoding delimiter decimal thousands header comments skip_rows skip_last_rows"

Sheet *sheet_open(const Settings *settings, const char *path);
// Sets the decimal mark, unless the settings gave it. `is_read` has a flag for each column: whether
// it will be read as numbers.
void sheet_choose_decimal(Sheet *sheet, Arena *arena, const bool *is_read);
_Noreturn void sheet_refuse_header(Arena *arena, const char *prefix, int64_t line);
// As many cells as there are columns, or a failure.
const String *sheet_row(const Sheet *sheet, Arena *arena, int64_t row);

// heading.c: telling a table's header from its first sample.

typedef enum {
    HEADING_NAMES,
    HEADING_SAMPLE,
    HEADING_UNCLEAR,
    HEADING_ONLY_TEXT // Unclear because no column holds numbers.
} Heading;

// Judges rows[0] by the others. Each has `width` cells.
Heading judge_heading(const String *const *rows, size_t count, size_t width, char thousands);

// An empty cell, or a word such as NA.
bool is_missing(String cell);
// 1 for True and 0 for False, in any case, and otherwise -1.
int truth_of(String cell);
// Text that is neither missing nor a number, with either decimal mark.
bool is_word(String cell, char thousands);

#endif
