// Reads a regular expression into a program with choices, by Thompson's construction.
#include "base/text.h"
#include "kernels/library/text_unicode.h"
#include "ops/text/regex.h"
#include "ops/text/text.h"

#include <stdlib.h>

enum { LAST_POINT = 0x10ffff, MOST_REPEATS = 1000 };
enum { ANY_CASE = 1, MANY_LINES = 2, DOT_TAKES_NEWLINE = 4 };

typedef struct {
    Arena *arena;
    String pattern;
    size_t at;
    unsigned flags;
    int depth;
    bool quoting; // Between \Q and \E.
    RegexProgram program;
} Parser;

static _Noreturn void refuse(const Parser *parser, ErrorKind kind, const char *why) {
    fail(arena_errors(parser->arena), kind, "the pattern '%s', at byte %zu: %s",
         printable(parser->arena, parser->pattern.data), parser->at, why);
}

// 0 at the end.
static char peek(const Parser *parser) {
    return (char)(parser->at < parser->pattern.length ? parser->pattern.data[parser->at] : '\0');
}

static bool take(Parser *parser, const char *text) {
    const size_t length = strlen(text);
    const bool found = length <= parser->pattern.length - parser->at &&
                       memcmp(parser->pattern.data + parser->at, text, length) == 0;
    parser->at += found ? length : 0;
    return found;
}

static int32_t take_point(Parser *parser) {
    if (parser->at == parser->pattern.length)
        refuse(parser, ERROR_INPUT, "it ends too soon");
    const int32_t point =
        utf8_next((const uint8_t *)parser->pattern.data, parser->pattern.length, &parser->at);
    if (point < 0)
        refuse(parser, ERROR_INPUT, "it is not UTF-8");
    return point;
}

// Up to `most` digits, or -1 if there are none.
static int32_t take_number(Parser *parser, int base, int most) {
    int32_t number = -1;
    for (; most; most--, parser->at++) {
        const char c = peek(parser), letter = (char)(c | 0x20);
        const int digit = c >= '0' && c <= '9'             ? c - '0'
                          : letter >= 'a' && letter <= 'f' ? letter - 'a' + 10
                                                           : base;
        if (digit >= base)
            break;
        number = (int32_t)max_int(number, 0) * base + digit;
    }
    return number;
}

// Sets of code points.

static int by_first(const void *left, const void *right) {
    return ((const PointRange *)left)->first - ((const PointRange *)right)->first;
}

static void tidy(PointSet *set) {
    size_t kept = 0;
    if (set->count)
        qsort(set->items, set->count, sizeof *set->items, by_first);
    for (size_t i = 0; i < set->count; i++) {
        if (kept && set->items[i].first <= set->items[kept - 1].last + 1)
            set->items[kept - 1].last =
                (int32_t)max_int(set->items[kept - 1].last, set->items[i].last);
        else
            set->items[kept++] = set->items[i];
    }
    set->count = kept;
}

// The first `count` ranges of the set are tidy.
static bool holds(const PointSet *set, size_t count, int32_t point) {
    size_t low = 0;
    for (size_t high = count; low < high;) {
        const size_t middle = (low + high) / 2;
        if (set->items[middle].last < point)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && set->items[low].first <= point;
}

// Adds either of two letters if the set has the other.
static void join_cases(const Parser *parser, PointSet *set, size_t count, int32_t a, int32_t b) {
    const bool has_a = holds(set, count, a);
    if (has_a != holds(set, count, b))
        PUSH(parser->arena, set, (PointRange){has_a ? b : a, has_a ? b : a});
}

// Unicode's simple case folding. A change of case joins two letters in both directions: the final
// sigma becomes a capital, but no letter becomes it. Turkish's two other i's fold to nothing else.
static void add_other_cases(const Parser *parser, PointSet *set) {
    enum { DOTTED_CAPITAL_I = 0x130, DOTLESS_I = 0x131 };
    // These share only a capital form of several letters.
    static const int32_t twins[][2] = {{0x390, 0x1fd3}, {0x3b0, 0x1fe3}, {0xfb05, 0xfb06}};
    const size_t count = set->count;
    for (int upper = 0; upper < 2; upper++) {
        const Tensor table = case_table(upper);
        for (int64_t k = 0; k < table.dims[0]; k++) {
            const int32_t *row = (const int32_t *)table.data + k * CASE_ROW_WIDTH;
            for (int32_t point = row[0]; point <= row[1]; point += row[2])
                if (point != DOTTED_CAPITAL_I && point != DOTLESS_I)
                    join_cases(parser, set, count, point, point + row[3]);
        }
    }
    for (size_t i = 0; i < COUNT_OF(twins); i++)
        join_cases(parser, set, count, twins[i][0], twins[i][1]);
    tidy(set);
}

static PointSet finished(const Parser *parser, PointSet set, bool negated) {
    tidy(&set);
    // The longest chain has three links, as from the theta symbol to the capital one.
    for (int pass = 0; parser->flags & ANY_CASE && pass < 3; pass++)
        add_other_cases(parser, &set);
    if (!negated)
        return set;
    PointSet others = {0};
    for (size_t i = 0; i <= set.count; i++) {
        const PointRange gap = {i ? set.items[i - 1].last + 1 : 0,
                                i < set.count ? set.items[i].first - 1 : LAST_POINT};
        if (gap.first <= gap.last)
            PUSH(parser->arena, &others, gap);
    }
    return others;
}

// With `by_initial`, a name of one letter stands for all that start with it.
static void add_property(const Parser *parser, PointSet *set, const UnicodeProperty *property,
                         String name, bool by_initial) {
    for (size_t i = 0; i < property->run_count; i++) {
        const char *own = property->names[property->runs[i] & 0xff];
        const size_t length = by_initial && name.length == 1 ? 1 : strlen(own);
        const int32_t end =
            i + 1 < property->run_count ? (int32_t)(property->runs[i + 1] >> 8) : LAST_POINT + 1;
        if (*own && same_text((String){own, length}, name))
            PUSH(parser->arena, set, (PointRange){(int32_t)(property->runs[i] >> 8), end - 1});
    }
}

// After \p or \P: a general category such as L or {Lu}, or a script such as {Greek} or {^Han}.
static PointSet take_property(Parser *parser, bool negated) {
    const bool braced = take(parser, "{");
    negated ^= braced && take(parser, "^");
    const size_t start = parser->at;
    do
        take_point(parser);
    while (braced && peek(parser) != '}');
    const String name = {parser->pattern.data + start, parser->at - start};
    parser->at += braced;
    PointSet set = {0};
    if (same_text(name, (String){"Any", 3}))
        PUSH(parser->arena, &set, (PointRange){0, LAST_POINT});
    add_property(parser, &set, &unicode_categories, name, true);
    add_property(parser, &set, &unicode_scripts, name, false);
    if (!set.count)
        refuse(parser, ERROR_INPUT, "Unicode has no such category or script");
    return finished(parser, set, negated);
}

static void add_all(const Parser *parser, PointSet *set, PointSet more) {
    for (size_t i = 0; i < more.count; i++)
        PUSH(parser->arena, set, more.items[i]);
}

// Adds a class such as \d, \pL or, within brackets, [:digit:]. Returns false if none comes next.
static bool take_named_class(Parser *parser, PointSet *set, bool in_brackets) {
    static const struct {
        const char *name, *negated, *ranges;
    } classes[] = {
        {"\\d", "\\D", "09"},
        {"\\s", "\\S", "\t\n\f\r  "},
        {"\\w", "\\W", "09AZ__az"},
#define POSIX(name, ranges) {"[:" name ":]", "[:^" name ":]", ranges}
        POSIX("alnum", "09AZaz"),
        POSIX("alpha", "AZaz"),
        POSIX("ascii", "\0\x7f"),
        POSIX("blank", "\t\t  "),
        POSIX("cntrl", "\0\x1f\x7f\x7f"),
        POSIX("digit", "09"),
        POSIX("graph", "!~"),
        POSIX("lower", "az"),
        POSIX("print", " ~"),
        POSIX("punct", "!/:@[`{~"),
        POSIX("space", "\t\r  "),
        POSIX("upper", "AZ"),
        POSIX("word", "09AZ__az"),
        POSIX("xdigit", "09AFaf"),
#undef POSIX
    };
    if (take(parser, "\\p") || take(parser, "\\P")) {
        add_all(parser, set, take_property(parser, parser->pattern.data[parser->at - 1] == 'P'));
        return true;
    }
    for (size_t i = 0; i < COUNT_OF(classes) && (in_brackets || *classes[i].name == '\\'); i++) {
        const bool negated = take(parser, classes[i].negated);
        if (!negated && !take(parser, classes[i].name))
            continue;
        PointSet named = {0};
        for (const char *pair = classes[i].ranges; pair == classes[i].ranges || *pair; pair += 2)
            PUSH(parser->arena, &named, (PointRange){pair[0], pair[1]});
        add_all(parser, set, finished(parser, named, negated));
        return true;
    }
    return false;
}

static int32_t take_literal(Parser *parser) {
    static const char letters[] = "afnrtv", controls[] = "\a\f\n\r\t\v";
    if (!take(parser, "\\"))
        return take_point(parser);
    const size_t start = parser->at;
    if (peek(parser) >= '0' && peek(parser) <= '7') {
        const int32_t point = take_number(parser, 8, 3);
        if (point && parser->at == start + 1)
            refuse(parser, ERROR_INPUT, "there are no backreferences");
        return point;
    }
    if (take(parser, "x")) {
        const bool braced = take(parser, "{");
        const int32_t point = take_number(parser, 16, braced ? 7 : 2);
        if (point < 0 || point > LAST_POINT ||
            (braced ? !take(parser, "}") : parser->at != start + 3))
            refuse(parser, ERROR_INPUT,
                   "\\x takes two hexadecimal digits, or a code point in braces");
        return point;
    }
    const int32_t point = take_point(parser);
    const char *letter = point && point < 0x80 ? strchr(letters, point) : NULL;
    if (point == 'C')
        refuse(parser, ERROR_UNSUPPORTED, "\\C is not supported; match whole characters");
    if (!letter && (point >= 0x80 || point == '8' || point == '9' ||
                    ((point | 0x20) >= 'a' && (point | 0x20) <= 'z')))
        refuse(parser, ERROR_INPUT, "the escape is unknown");
    return letter ? controls[letter - letters] : point;
}

static PointSet take_brackets(Parser *parser) {
    const bool negated = take(parser, "^");
    PointSet set = {0};
    for (bool first = true; first || !take(parser, "]"); first = false) {
        if (take_named_class(parser, &set, true))
            continue;
        PointRange range = {.first = take_literal(parser)};
        range.last = range.first;
        if (take(parser, "-]"))
            parser->at -= 2;
        else if (take(parser, "-"))
            range.last = take_literal(parser);
        if (range.last < range.first)
            refuse(parser, ERROR_INPUT, "a range runs backwards");
        PUSH(parser->arena, &set, range);
    }
    return finished(parser, set, negated);
}

static PointSet take_set(Parser *parser) {
    PointSet set = {0};
    if (!parser->quoting && take(parser, "["))
        return take_brackets(parser);
    if (!parser->quoting && take(parser, ".")) {
        if (!(parser->flags & DOT_TAKES_NEWLINE))
            PUSH(parser->arena, &set, (PointRange){'\n', '\n'});
        return finished(parser, set, true);
    }
    if (parser->quoting || !take_named_class(parser, &set, false)) {
        const int32_t point = parser->quoting ? take_point(parser) : take_literal(parser);
        PUSH(parser->arena, &set, (PointRange){point, point});
    }
    return finished(parser, set, false);
}

// Steps.

static int here(const Parser *parser) {
    return (int)parser->program.count;
}

static int add_step(Parser *parser, RegexStep step) {
    if (here(parser) == MAX_REGEX_STEPS)
        refuse(parser, ERROR_UNSUPPORTED,
               arena_printf(parser->arena, "it is past the limit of %d steps", MAX_REGEX_STEPS));
    PUSH(parser->arena, &parser->program, step);
    return here(parser) - 1;
}

// Reads *, +, ? or {least,most}. `most` is -1 for no limit.
static bool take_repeats(Parser *parser, int *least, int *most) {
    const size_t start = parser->at;
    if (peek(parser) && strchr("*+?", peek(parser))) {
        *least = peek(parser) == '+';
        *most = peek(parser) == '?' ? 1 : -1;
        parser->at++;
        return true;
    }
    if (take(parser, "{") && (*least = take_number(parser, 10, 8)) >= 0) {
        *most = take(parser, ",") ? take_number(parser, 10, 8) : *least;
        if (take(parser, "}"))
            return true;
    }
    parser->at = start;
    return false;
}

// Repeats the steps from `start` on.
static void repeat(Parser *parser, int start, int least, int most) {
    if (max_int(least, most) > MOST_REPEATS || (most >= 0 && most < least))
        refuse(parser, ERROR_INPUT, "the counts of a repetition must rise, and be at most 1000");
    const int length = here(parser) - start, copies = most < 0 ? least + 1 : most;
    const RegexStep *body =
        arena_copy(parser->arena, parser->program.items + start, (size_t)length * sizeof *body);
    parser->program.count = (size_t)start;
    for (int copy = 0; copy < copies; copy++) {
        if (copy >= least)
            add_step(
                parser,
                (RegexStep){REGEX_CHOICE, 1, (copies - copy) * (length + 1) + (most < 0), {0}});
        for (int i = 0; i < length; i++)
            add_step(parser, body[i]);
    }
    if (most < 0)
        add_step(parser, (RegexStep){REGEX_PASS, .next = -length - 1});
}

// After "(?". Returns true if a group follows, and false if the flags stand alone.
static bool take_group_options(Parser *parser) {
    static const char letters[] = "imsU";
    if (take(parser, "P<") || take(parser, "<")) {
        if (peek(parser) == '=' || peek(parser) == '!')
            refuse(parser, ERROR_INPUT, "there is no lookbehind");
        while (!take(parser, ">"))
            take_point(parser);
        return true;
    }
    for (bool clearing = false; !take(parser, ")"); parser->at++) {
        if (take(parser, ":"))
            return true;
        const char *letter = peek(parser) ? strchr(letters, peek(parser)) : NULL;
        if (!letter && peek(parser) != '-')
            refuse(parser, ERROR_INPUT, "the flags are i, m, s and U, and there is no lookahead");
        clearing |= !letter;
        const unsigned flag = letter ? 1U << (letter - letters) : 0;
        parser->flags = clearing ? parser->flags & ~flag : parser->flags | flag;
    }
    return false;
}

static void take_alternatives(Parser *parser);

static void take_group(Parser *parser) {
    const unsigned flags = parser->flags;
    if (take(parser, "?") && !take_group_options(parser))
        return;
    if (++parser->depth > MAX_NESTING)
        refuse(parser, ERROR_UNSUPPORTED,
               arena_printf(parser->arena, "groups are nested past the limit of %d", MAX_NESTING));
    take_alternatives(parser);
    if (!take(parser, ")"))
        refuse(parser, ERROR_INPUT, "a group is not closed");
    parser->depth--;
    parser->flags = flags;
}

static bool take_place(Parser *parser) {
    const bool lines = parser->flags & MANY_LINES;
    const struct {
        const char *text;
        RegexAction action;
    } places[] = {{"^", lines ? REGEX_LINE_START : REGEX_TEXT_START},
                  {"$", lines ? REGEX_LINE_END : REGEX_TEXT_END},
                  {"\\A", REGEX_TEXT_START},
                  {"\\z", REGEX_TEXT_END},
                  {"\\b", REGEX_WORD_EDGE},
                  {"\\B", REGEX_NO_WORD_EDGE}};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (take(parser, places[i].text)) {
            add_step(parser, (RegexStep){places[i].action, .next = 1});
            return true;
        }
    }
    return false;
}

static void take_term(Parser *parser) {
    const int start = here(parser);
    int least, most;
    parser->quoting = parser->quoting || take(parser, "\\Q");
    if (!parser->quoting && take_repeats(parser, &least, &most))
        refuse(parser, ERROR_INPUT, "there is nothing to repeat");
    if (!parser->quoting && take(parser, "("))
        take_group(parser);
    else if (parser->quoting ? strncmp(parser->pattern.data + parser->at, "\\E", 2) != 0
                             : !take_place(parser))
        add_step(parser, (RegexStep){REGEX_READ, 1, 0, take_set(parser)});
    parser->quoting = parser->quoting && !take(parser, "\\E");
    if (!parser->quoting && take_repeats(parser, &least, &most)) {
        repeat(parser, start, least, most);
        take(parser, "?"); // Neither a full match nor the longest depends on greed.
    }
}

static void take_alternatives(Parser *parser) {
    VECTOR(int) exits = {0};
    for (;;) {
        const int entry = add_step(parser, (RegexStep){REGEX_PASS, .next = 1});
        while (parser->at < parser->pattern.length &&
               (parser->quoting || (peek(parser) != '|' && peek(parser) != ')')))
            take_term(parser);
        if (!take(parser, "|"))
            break;
        PUSH(parser->arena, &exits, add_step(parser, (RegexStep){REGEX_PASS, .next = 1}));
        parser->program.items[entry] = (RegexStep){REGEX_CHOICE, 1, here(parser) - entry, {0}};
    }
    for (size_t i = 0; i < exits.count; i++)
        parser->program.items[exits.items[i]].next = here(parser) - exits.items[i];
}

RegexProgram regex_parse(Arena *arena, String pattern) {
    Parser parser = {.arena = arena, .pattern = pattern};
    take_alternatives(&parser);
    if (parser.at < pattern.length)
        refuse(&parser, ERROR_INPUT, "a group is closed that was not opened");
    add_step(&parser, (RegexStep){REGEX_ACCEPT, .next = 0});
    return parser.program;
}
