// Finding the table in a CSV file as people save them. What cannot be told from the file is an
// error that names the key which settles it.
#include "pipeline/readers/sheet.h"

#include "base/text_file.h"
#include "formats/number.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

enum { TRIAL_ROWS = 50, FORGET_BYTES = 1 << 21 };
enum { POINT, COMMA };

typedef struct {
    int64_t integers, reals, texts, truths;
} Census;

typedef struct {
    const Settings *settings;
    Arena *arena;
    Sheet *sheet;
    CsvScanner scanner;
    Census *columns;
} Survey;

#define REFUSE(survey, ...) fail(arena_errors((survey)->arena), ERROR_INPUT, __VA_ARGS__)

static char mark_setting(const Settings *settings, const char *key, const char *allowed) {
    const char *text = setting_text(settings, key, "");
    if (*text && (text[1] || !strchr(allowed, *text)))
        setting_refuse(settings, key,
                       arena_printf(settings->arena, "one character of %s",
                                    json_quote(settings->arena, allowed)));
    return *text;
}

static size_t used_cells(const CsvScanner *row) {
    size_t used = row->cells.count;
    while (used && !row->cells.items[used - 1].length)
        used--;
    return used;
}

// Among the rows, a # is a part of the first cell.
static String cell_of(const CsvScanner *row, size_t column) {
    const String cell = column < row->cells.count ? row->cells.items[column] : (String){"", 0};
    if (column || !row->is_comment)
        return cell;
    return (String){arena_printf(row->arena, "#%.*s", (int)cell.length, cell.data),
                    cell.length + 1};
}

// The width that most of the first rows have, without columns at the end that are always empty.
static size_t find_width(CsvScanner scanner) {
    size_t widths[TRIAL_ROWS], used[TRIAL_ROWS], width = 0, last = 0;
    int rows = 0, best = 0;
    for (; rows < TRIAL_ROWS && csv_next(&scanner); rows++) {
        widths[rows] = scanner.cells.count;
        used[rows] = used_cells(&scanner);
    }
    for (int i = 0; i < rows; i++) {
        int alike = 0;
        for (int k = 0; k < rows; k++)
            alike += widths[k] == widths[i];
        width = alike >= best ? widths[i] : width;
        best = alike > best ? alike : best;
    }
    for (int i = 0; i < rows; i++)
        last = widths[i] == width && used[i] > last ? used[i] : last;
    return last;
}

// In one column, only a # or a gap tells a title above the header from a header above a bad cell.
static bool may_be_title_of_column(const Survey *survey) {
    const CsvScanner *row = &survey->scanner;
    CsvScanner next = *row;
    next.cells = (Cells){0};
    if (!csv_next(&next) || !is_word(cell_of(&next, 0), survey->sheet->thousands))
        return false;
    if (row->is_comment || next.line == row->lines + 1)
        return row->is_comment;
    for (int i = 0; i < 3 && csv_next(&next); i++)
        if (!is_word(cell_of(&next, 0), survey->sheet->thousands))
            return true;
    return false;
}

// A title is words that do not fit the table's width. A header may lack only its first name.
static bool may_be_title(const Survey *survey) {
    const CsvScanner *row = &survey->scanner;
    const size_t width = survey->sheet->column_count;
    size_t words = 0;
    for (size_t i = 0; i < row->cells.count; i++)
        words += is_word(cell_of(row, i), survey->sheet->thousands);
    if (!row->filled || (words && (row->cells.count < width || used_cells(row) > width)))
        return true;
    if (width == 1)
        return words && may_be_title_of_column(survey);
    return words == row->filled && 2 * words <= width && row->cells.items[0].length &&
           used_cells(row) < width;
}

// A cell that had doubled quotes is a copy, and does not show what lay around it.
static bool is_padded(const CsvScanner *row, String cell) {
    const size_t start = (uintptr_t)cell.data - (uintptr_t)row->text.data,
                 end = start + cell.length;
    return row->delimiter != ' ' && cell.length && start < row->text.length &&
           ((start && row->text.data[start - 1] == ' ') ||
            (end < row->text.length && row->text.data[end] == ' '));
}

static void count_cell(Survey *survey, size_t index, String cell) {
    const Sheet *sheet = survey->sheet;
    Census *census = &survey->columns[index];
    SheetColumn *column = &sheet->columns[index];
    column->has_padding |= is_padded(&survey->scanner, cell);
    Number number;
    for (int mark = POINT; mark <= COMMA; mark++) {
        const char decimal = mark == POINT ? '.' : ',';
        if ((sheet->decimal && sheet->decimal != decimal) ||
            !parse_number(cell, decimal, sheet->thousands, &number))
            continue;
        (*(number.is_integer ? &census->integers : &census->reals))++;
        SheetMarks *marks = &column->marks[mark];
        if (number.has_mark && !marks->count++) {
            marks->line = survey->scanner.line;
            marks->text = arena_string(survey->settings->arena, cell.data, cell.length);
        }
        marks->is_certain |= number.has_mark && !number.may_group;
        return;
    }
    (*(is_missing(cell) ? &column->missing : &census->texts))++;
    census->truths += truth_of(cell) >= 0;
}

static void add_row(Survey *survey) {
    Sheet *sheet = survey->sheet;
    const CsvScanner *row = &survey->scanner;
    if (row->is_unclosed)
        REFUSE(survey, "line %" PRId64 " opens a quote that is not closed", row->line);
    if (row->is_comment && row->cells.count != sheet->column_count &&
        !setting(survey->settings, "comments"))
        REFUSE(survey,
               "line %" PRId64 " starts with #, so it could be a comment or a sample; remove it, "
               "or in a spec set \"comments\" to true or false",
               row->line);
    PUSH(survey->settings->arena, &sheet->rows, (SheetRow){row->start, row->line});
    for (size_t i = 0; row->filled && i < sheet->column_count && i < row->cells.count; i++)
        count_cell(survey, i, cell_of(row, i));
}

// Over the chosen columns, or without a choice over all.
static SheetMarks marks_in(const Sheet *sheet, const bool *is_chosen, int mark) {
    SheetMarks all = {0};
    for (size_t i = 0; i < sheet->column_count; i++) {
        const SheetMarks *own = &sheet->columns[i].marks[mark];
        if (!own->count || (is_chosen && !is_chosen[i]))
            continue;
        const SheetMarks first = all.count && all.line <= own->line ? all : *own;
        all = (SheetMarks){all.count + own->count, first.line, first.text,
                           all.is_certain || own->is_certain};
    }
    return all;
}

void sheet_choose_decimal(Sheet *sheet, Arena *arena, const bool *is_read) {
    if (sheet->decimal)
        return;
    const char *path = printable(arena, sheet->source.path);
    const SheetMarks marks[] = {marks_in(sheet, is_read, POINT), marks_in(sheet, is_read, COMMA)};
    const int mark = marks[COMMA].count > marks[POINT].count ? COMMA : POINT;
    if (marks[!mark].count * 100 > marks[mark].count)
        fail(arena_errors(arena), ERROR_INPUT,
             "%s: line %" PRId64 " has the number %s and line %" PRId64 " has %s; say which "
             "mark is the \"decimal\" one, and which parts \"thousands\"",
             path, marks[POINT].line, marks[POINT].text, marks[COMMA].line, marks[COMMA].text);
    // The other columns have a say only where these leave a doubt, as 1,234 does.
    const SheetMarks same = marks_in(sheet, NULL, mark), other = marks_in(sheet, NULL, !mark);
    const bool is_usual = mark == (sheet->delimiter == ';' ? COMMA : POINT),
               is_disputed = other.is_certain && other.count * 100 > same.count;
    if (marks[mark].count && !marks[mark].is_certain &&
        (is_disputed || (!same.is_certain && !is_usual)))
        fail(arena_errors(arena), ERROR_INPUT,
             "%s: line %" PRId64 " has %s, whose mark could be a decimal one or part "
             "thousands; set \"decimal\" or \"thousands\"",
             path, marks[mark].line, marks[mark].text);
    sheet->decimal = mark == COMMA ? ',' : '.';
}

static Type type_of(const Census *census) {
    return census->texts > census->integers + census->reals ? TYPE_STRING
           : census->reals                                  ? TYPE_F64
                                                            : TYPE_I64;
}

void sheet_refuse_header(Arena *arena, const char *prefix, int64_t line) {
    fail(arena_errors(arena), ERROR_INPUT,
         "%sline %" PRId64 " could be a header or a sample; in a spec, set \"header\" to true or "
         "false, and \"skip_rows\" to the number of any lines above the table",
         prefix, line);
}

static bool names_cell(const Json *name, const CsvScanner *row) {
    for (size_t i = 0; name && name->kind == IS_LIST && i < name->count; i++)
        if (names_cell(&name->items[i], row))
            return true;
    for (size_t i = 0; name && name->kind == IS_OBJECT && i < name->count; i++)
        if (names_cell(&(Json){.kind = IS_TEXT, .text = name->items[i].key}, row))
            return true;
    for (size_t i = 0; name && name->kind == IS_TEXT && i < row->cells.count; i++)
        if (bytes_spell((Bytes){(const unsigned char *)row->cells.items[i].data,
                                row->cells.items[i].length},
                        name->text))
            return true;
    return false;
}

// Of the row that the scanner has just read.
static Heading judge_row(const Survey *survey) {
    const Settings *settings = survey->settings;
    CsvScanner row = survey->scanner;
    if (names_cell(setting(settings, "columns"), &row) ||
        names_cell(setting(settings, "types"), &row) ||
        names_cell(setting(settings, "label"), &row) || names_cell(setting(settings, "key"), &row))
        return HEADING_NAMES;
    const size_t width = survey->sheet->column_count;
    const String *rows[TRIAL_ROWS];
    size_t count = 0;
    do {
        String *cells = NEW_ARRAY(survey->arena, String, width);
        for (size_t i = 0; i < width; i++)
            cells[i] = cell_of(&row, i);
        row.cells = count ? row.cells : (Cells){0};
        rows[count++] = cells;
    } while (count < TRIAL_ROWS && csv_next(&row));
    return judge_heading(rows, count, width, survey->sheet->thousands);
}

// Reads the header, if there is one, and leaves the scanner before the first sample. Only above a
// header is a row known to be a title: "p1,," is one there, and otherwise may be a sample.
static void find_top(Survey *survey) {
    const Settings *settings = survey->settings;
    Sheet *sheet = survey->sheet;
    CsvScanner *scanner = &survey->scanner, top = *scanner;
    const bool is_placed = setting(settings, "skip_rows"), is_told = setting(settings, "header");
    int64_t title = 0;
    for (bool has_passed_row = false;;) {
        if (!csv_next_row(scanner))
            REFUSE(survey, "the file has no rows");
        if (is_placed ? scanner->filled : !may_be_title(survey))
            break;
        if (!scanner->is_comment) {
            has_passed_row = true;
            title = title || !scanner->filled ? title : scanner->line;
        } else if (!has_passed_row) {
            top = *scanner;
        } else {
            title = title ? title : scanner->line;
        }
    }
    const Heading heading = judge_row(survey);
    sheet->has_header = setting_flag(settings, "header", heading != HEADING_SAMPLE);
    if (title && (!sheet->has_header || heading == HEADING_SAMPLE || heading == HEADING_UNCLEAR))
        REFUSE(survey,
               "line %" PRId64 " could be a title, a header or a sample; in a spec, set "
               "\"skip_rows\" to the number of lines above the table, or set the \"delimiter\"",
               title);
    if (!is_told && heading == HEADING_UNCLEAR)
        sheet_refuse_header(survey->arena, "", scanner->line);
    if (!is_told && heading == HEADING_ONLY_TEXT)
        sheet->unproven_header = scanner->line;
    for (size_t i = 0; i < sheet->column_count; i++) {
        const String name = sheet->has_header && i < scanner->cells.count ? scanner->cells.items[i]
                                                                          : (String){"", 0};
        sheet->columns[i].name = arena_string(settings->arena, name.data, name.length);
    }
    if (!sheet->has_header)
        *scanner = top;
}

static void skip_lines(CsvScanner *scanner, int64_t count) {
    for (Bytes rest = scanner->text; scanner->lines < count && rest.length; scanner->lines++) {
        take_line(&rest);
        scanner->next = scanner->text.length - rest.length;
    }
}

// Ends the text before that many rows.
static void drop_last_rows(CsvScanner *scanner, int64_t count) {
    CsvScanner ahead = *scanner, behind = *scanner;
    ahead.cells = behind.cells = (Cells){0};
    for (int64_t i = 0; csv_next(&ahead); i++)
        if (i >= count)
            csv_next(&behind);
    scanner->text.length = behind.next;
}

// A spreadsheet's row of totals would pass for a sample, but a sample may have such a name too.
static void refuse_totals(const Survey *survey) {
    static const char *const words[] = {"total", "totals", "grand total", "sum", "average", "mean"};
    const Sheet *sheet = survey->sheet;
    const SheetRow last = sheet->rows.items[sheet->rows.count - 1];
    CsvScanner row = {survey->arena, survey->scanner.text, sheet->delimiter, .next = last.start};
    if (!csv_next(&row))
        return;
    const String *cell = row.cells.items;
    while (!cell->length)
        cell++;
    const size_t length = cell->length - (cell->data[cell->length - 1] == ':');
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strlen(words[i]) == length && !strncasecmp(words[i], cell->data, length))
            REFUSE(survey,
                   "line %" PRId64 " starts with '%.*s', so it could be a summary or a sample; "
                   "remove it, or in a spec set \"skip_last_rows\" to 1 or 0",
                   last.line, (int)cell->length, cell->data);
}

static void survey_file(void *data) {
    Survey *survey = data;
    const Settings *settings = survey->settings;
    Sheet *sheet = survey->sheet;
    CsvScanner *scanner = &survey->scanner;
    const char *encoding = setting_text(settings, "encoding", "");
    source_narrow(&sheet->source,
                  as_utf8(settings->arena, sheet->source.bytes, *encoding ? encoding : NULL));
    *scanner = (CsvScanner){.arena = survey->arena,
                            .text = sheet->source.bytes,
                            .skips_comments = setting_flag(settings, "comments", false)};
    skip_lines(scanner, setting_integer(settings, "skip_rows", 0, 0, INT32_MAX));
    const char found = csv_find_delimiter(scanner);
    scanner->delimiter = sheet->delimiter = (char)(sheet->delimiter ? sheet->delimiter : found);
    const int64_t dropped = setting_integer(settings, "skip_last_rows", 0, 0, INT32_MAX);
    if (dropped)
        drop_last_rows(scanner, dropped);
    const size_t width = sheet->column_count = find_width(*scanner);
    if (!width)
        REFUSE(survey, "the file has no rows");
    survey->columns = NEW_ARRAY(survey->arena, Census, width);
    sheet->columns = NEW_ARRAY(settings->arena, SheetColumn, width);
    find_top(survey);
    size_t last_filled = 0, filled = 0;
    for (size_t forgotten = 0; csv_next_row(scanner);) {
        add_row(survey);
        filled += scanner->filled != 0;
        last_filled = scanner->filled ? sheet->rows.count : last_filled;
        if (scanner->next - forgotten > FORGET_BYTES) {
            source_forget(&sheet->source);
            forgotten = scanner->next;
        }
    }
    // Spreadsheets write empty rows below a table.
    sheet->rows.count = last_filled;
    for (size_t i = 0; i < width; i++) {
        const Census *census = &survey->columns[i];
        sheet->columns[i].type = type_of(census);
        sheet->columns[i].missing += (int64_t)(last_filled - filled);
        sheet->columns[i].has_truths = census->truths && census->truths == census->texts;
    }
    if (sheet->rows.count > 1 && !setting(settings, "skip_last_rows"))
        refuse_totals(survey);
    source_forget(&sheet->source);
}

Sheet *sheet_open(const Settings *settings, const char *path) {
    Arena *arena = settings->arena;
    Errors *errors = arena_errors(arena);
    Sheet *sheet = NEW(arena, Sheet);
    *sheet = (Sheet){source_open(arena, path), mark_setting(settings, "delimiter", ",;\t| :"),
                     mark_setting(settings, "decimal", ".,"),
                     .thousands = mark_setting(settings, "thousands", ".,' ")};
    if (sheet->thousands && !sheet->decimal && strchr(".,", sheet->thousands))
        sheet->decimal = sheet->thousands == '.' ? ',' : '.';
    if (sheet->thousands && sheet->thousands == sheet->decimal)
        setting_refuse(settings, "thousands", "another mark than \"decimal\"");
    Survey survey = {.settings = settings, .arena = arena_child(arena), .sheet = sheet};
    if (!attempt(errors, survey_file, &survey))
        fail(errors, errors->kind, "%s: %s", printable(arena, path), errors->message);
    arena_free(survey.arena);
    return sheet;
}

const String *sheet_row(const Sheet *sheet, Arena *arena, int64_t row) {
    const size_t start = sheet->rows.items[row].start;
    const size_t end = (size_t)row + 1 < sheet->rows.count ? sheet->rows.items[row + 1].start
                                                           : sheet->source.bytes.length;
    unsigned char *text = arena_alloc(arena, end - start, 1);
    source_read(&sheet->source, arena, start, end - start, text);
    CsvScanner scanner = {
        .arena = arena, .text = {text, end - start}, .delimiter = sheet->delimiter};
    size_t count = csv_next_row(&scanner) ? scanner.cells.count : 0;
    while (count > sheet->column_count && !scanner.cells.items[count - 1].length)
        count--;
    if (count != sheet->column_count || !count)
        fail(arena_errors(arena), ERROR_INPUT,
             "the row has %zu cells, but the table has %zu columns; mend it, or in a spec set "
             "\"delimiter\", \"skip_rows\" or \"skip_last_rows\"",
             count, sheet->column_count);
    scanner.cells.items[0] = cell_of(&scanner, 0);
    return scanner.cells.items;
}
