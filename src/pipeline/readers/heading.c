// A first row with words above every column of numbers is a header, and one that is like the rows
// below it is a sample. Between them lies "sample,400,410", whose numbers name wavelengths. Such
// names rise or fall along the row or differ from the numbers below, but a sample's may too, so
// those signs never make a header: they make the row unclear, and the user is asked.
#include "pipeline/readers/sheet.h"

#include "formats/number.h"
#include "ir/tensor.h"

#include <math.h>
#include <string.h>
#include <strings.h>

// Of rows of six random numbers, one in 360 is in order.
enum { LONG_SERIES = 6, FAR = 10 };

typedef struct {
    const String *const *rows;
    size_t count, width;
    char thousands;
} Trial;

bool is_missing(String cell) {
    static const char *const words[] = {"",     "NA",   "N/A",  "n/a", "#N/A",
                                        "null", "NULL", "None", "?"};
    for (size_t i = 0; cell.length < 5 && i < COUNT_OF(words); i++)
        if (strlen(words[i]) == cell.length && !memcmp(words[i], cell.data, cell.length))
            return true;
    return false;
}

int truth_of(String cell) {
    return cell.length == 4 && !strncasecmp(cell.data, "true", 4)    ? 1
           : cell.length == 5 && !strncasecmp(cell.data, "false", 5) ? 0
                                                                     : -1;
}

static bool read_number(String cell, char thousands, Number *number) {
    return parse_number(cell, '.', thousands, number) || parse_number(cell, ',', thousands, number);
}

bool is_word(String cell, char thousands) {
    return !is_missing(cell) && !read_number(cell, thousands, &(Number){0});
}

static bool has_between(String cell, int first, int last) {
    for (size_t i = 0; i < cell.length; i++)
        if ((unsigned char)cell.data[i] >= first && (unsigned char)cell.data[i] <= last)
            return true;
    return false;
}

// The letters of other scripts start with these bytes in UTF-8. Signs and wide digits do not.
static bool has_letter(String cell) {
    return has_between(cell, 'a', 'z') || has_between(cell, 'A', 'Z') ||
           has_between(cell, 0xc3, 0xe1) || has_between(cell, 0xe3, 0xed);
}

// "x1" is a name, but "12kg" and "about 1.5" could be a sample's.
static bool is_plain_name(String cell, char thousands) {
    size_t last = cell.length;
    while (last && cell.data[last - 1] != ' ')
        last--;
    return has_letter(cell) && !has_between((String){cell.data, 1}, '0', '9') &&
           is_word((String){cell.data + last, cell.length - last}, thousands);
}

// Such as #DIV/0! and #NAME?.
static bool is_spreadsheet_error(String cell) {
    return cell.length > 2 && cell.data[0] == '#' && strchr("!?", cell.data[cell.length - 1]);
}

static bool holds_text(const Trial *trial, size_t column) {
    size_t words = 0, filled = 0;
    for (size_t row = 1; row < trial->count; row++) {
        words += is_word(trial->rows[row][column], trial->thousands);
        filled += !is_missing(trial->rows[row][column]);
    }
    return 2 * words > filled;
}

// What the first row's cells have shown.
typedef struct {
    size_t numeric_columns;
    // Above numbers.
    size_t words, numbers, outliers;
    String word;
    bool has_different_words;
    // Above text, as p1 and as "sample" are above p2 and p3.
    bool has_like_text, has_unlike_text;
    bool starts_alike; // As p1 does above p2, and iso3 does not above A1.
} Signs;

static void weigh_text(const Trial *trial, size_t column, Signs *signs) {
    const String cell = trial->rows[0][column];
    size_t filled = 0, numbered = 0;
    for (size_t row = 1; row < trial->count; row++) {
        const String below = trial->rows[row][column];
        signs->has_like_text |= cell.length && same_text(cell, below);
        signs->starts_alike |= cell.length && below.length && *cell.data == *below.data;
        filled += below.length != 0;
        numbered += has_between(below, '0', '9');
    }
    if (has_between(cell, '0', '9'))
        signs->has_like_text |= numbered != 0;
    else
        signs->has_unlike_text |= cell.length && numbered == filled;
}

// It is the only one written as an integer, or far larger or smaller than all the others.
static bool is_outlier(const Trial *trial, size_t column, Number number) {
    double least = INFINITY, most = 0;
    size_t count = 0, integers = 0;
    for (size_t row = 1; row < trial->count; row++) {
        Number below;
        if (!read_number(trial->rows[row][column], trial->thousands, &below))
            continue;
        count++;
        integers += below.is_integer;
        least = fmin(least, fabs(below.real));
        most = fmax(most, fabs(below.real));
    }
    const double size = fabs(number.real);
    return count && ((number.is_integer && !integers) || size > FAR * fmax(most, 1) ||
                     FAR * fmax(size, 1) < least);
}

static void weigh_numeric(const Trial *trial, size_t column, Signs *signs) {
    const String cell = trial->rows[0][column];
    Number number;
    signs->numeric_columns++;
    if (read_number(cell, trial->thousands, &number)) {
        signs->numbers++;
        signs->outliers += is_outlier(trial, column, number);
    } else if (!is_missing(cell) && !is_spreadsheet_error(cell)) {
        signs->has_different_words |= signs->words++ && !same_text(cell, signs->word);
        signs->word = cell;
    }
}

typedef struct {
    size_t length;
    bool is_ordered, is_even; // It only rises or only falls; and in equal steps.
    bool counts;              // It is 0, 1, 2 and so on.
} Series;

static Series series_in(const Trial *trial, size_t row) {
    Series series = {0, true, true, true};
    double last = 0, first_step = 0;
    for (size_t column = 0; column < trial->width; column++) {
        Number number;
        if (!read_number(trial->rows[row][column], trial->thousands, &number))
            continue;
        const double step = number.real - last;
        first_step = series.length == 1 ? step : first_step;
        series.is_ordered &= isfinite(number.real) && (!series.length || step * first_step > 0);
        series.is_even &= !series.length || fabs(step - first_step) < 1e-6 * fabs(first_step);
        series.counts &= number.is_integer && number.integer == (int64_t)series.length;
        series.length++;
        last = number.real;
    }
    return series;
}

static bool is_axis(Series series) {
    return series.is_ordered && series.length >= (series.is_even ? 3 : LONG_SERIES);
}

static bool is_lone_axis(const Trial *trial) {
    size_t others = 0;
    for (size_t row = 1; row < trial->count; row++)
        others += is_axis(series_in(trial, row));
    return is_axis(series_in(trial, 0)) && 2 * others < trial->count - 1;
}

// Names differ from each other, unlike the zeros that many series start with.
static bool has_repeated_cell(const Trial *trial) {
    const String *cells = trial->rows[0];
    for (size_t column = 1; column < trial->width; column++)
        if (same_text(cells[column - 1], cells[column]))
            return true;
    return false;
}

static Heading judge_numbers(const Trial *trial, const Signs *signs) {
    const Series series = series_in(trial, 0);
    const bool has_text = signs->numeric_columns < trial->width;
    // pandas leaves the corner empty, and numbers the columns of a table that has no names.
    if (!trial->rows[0][0].length && series.length == trial->width - 1 && trial->count > 1)
        return series.counts ? HEADING_NAMES
               : series.is_ordered || signs->has_unlike_text || holds_text(trial, 0)
                   ? HEADING_UNCLEAR
                   : HEADING_SAMPLE;
    if (signs->numbers > 1 && signs->outliers == signs->numbers && !has_repeated_cell(trial) &&
        !(signs->has_like_text && signs->starts_alike))
        return HEADING_UNCLEAR;
    if (signs->has_like_text || trial->count == 1)
        return HEADING_SAMPLE;
    const bool may_be_names =
        signs->has_unlike_text || is_lone_axis(trial) || (series.counts && series.length > 1) ||
        (series.is_ordered && (has_text || signs->outliers == signs->numbers));
    return may_be_names ? HEADING_UNCLEAR : HEADING_SAMPLE;
}

Heading judge_heading(const String *const *rows, size_t count, size_t width, char thousands) {
    const Trial trial = {rows, count, width, thousands};
    Signs signs = {0};
    for (size_t column = 0; column < width; column++)
        (holds_text(&trial, column) ? weigh_text : weigh_numeric)(&trial, column, &signs);
    if (!signs.numeric_columns)
        return HEADING_ONLY_TEXT;
    // "-,-" and "(2)" are more likely a sample's bad cells than names.
    if (signs.words)
        return !signs.numbers && (signs.has_different_words ||
                                  (signs.words == 1 && is_plain_name(signs.word, thousands)))
                   ? HEADING_NAMES
                   : HEADING_UNCLEAR;
    if (signs.numbers)
        return judge_numbers(&trial, &signs);
    for (size_t column = 0; !signs.has_like_text && column < width; column++)
        if (is_word(rows[0][column], thousands) && holds_text(&trial, column))
            return HEADING_UNCLEAR;
    return HEADING_SAMPLE;
}
