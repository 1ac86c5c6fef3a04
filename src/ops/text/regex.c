// Removes a pattern's choices: a state of the automaton is the set of steps that a text may have
// led to, together with the kind of character that came last.
#include "ops/text/regex.h"

#include "base/table.h"
#include "kernels/library/text_tokens.h"

#include <stdlib.h>
#include <string.h>

#define MAX_REGEX_WORK ((int64_t)1 << 28)

typedef enum { NO_CHARACTER, NEWLINE, WORD_CHARACTER, OTHER_CHARACTER } Neighbour;

typedef VECTOR(int32_t) Numbers;

typedef struct {
    Arena *arena;
    RegexProgram program;
    bool searches, looks_around;
    Numbers firsts;
    VECTOR(Numbers) states; // A Neighbour, and then steps in order.
    Table numbers;
    Numbers reached;
    int64_t *marks, mark, work;
} Subsets;

static int ascending(const void *left, const void *right) {
    return *(const int32_t *)left - *(const int32_t *)right;
}

static void sort_distinct(Numbers *numbers, size_t first) {
    size_t kept = first;
    qsort(numbers->items + first, numbers->count - first, sizeof(int32_t), ascending);
    for (size_t i = first; i < numbers->count; i++)
        if (kept == first || numbers->items[i] != numbers->items[kept - 1])
            numbers->items[kept++] = numbers->items[i];
    numbers->count = kept;
}

static void spend(Subsets *subsets, size_t work) {
    subsets->work += (int64_t)work;
    if (subsets->work > MAX_REGEX_WORK || subsets->states.count > MAX_REGEX_STATES ||
        subsets->states.count * subsets->firsts.count > MAX_REGEX_MOVES)
        fail(arena_errors(subsets->arena), ERROR_UNSUPPORTED,
             "the pattern needs a table past the limit of %d states or %d entries; simplify it",
             MAX_REGEX_STATES, MAX_REGEX_MOVES);
}

static Neighbour neighbour_of(int32_t point) {
    const bool is_word = (point >= '0' && point <= '9') || point == '_' ||
                         ((point | 0x20) >= 'a' && (point | 0x20) <= 'z');
    return point == '\n' ? NEWLINE : is_word ? WORD_CHARACTER : OTHER_CHARACTER;
}

static void find_classes(Subsets *subsets) {
    Table seen = {.arena = subsets->arena};
    PUSH(subsets->arena, &subsets->firsts, 0);
    for (size_t i = 0; i < subsets->program.count; i++) {
        const RegexStep *step = &subsets->program.items[i];
        subsets->looks_around |= step->action >= REGEX_TEXT_START;
        // Copies of a step share their set.
        if (table_find(&seen, &step->points.items, sizeof(void *)))
            continue;
        table_store(&seen, &step->points.items, sizeof(void *), step);
        for (size_t k = 0; k < step->points.count; k++) {
            PUSH(subsets->arena, &subsets->firsts, step->points.items[k].first);
            PUSH(subsets->arena, &subsets->firsts, step->points.items[k].last + 1);
        }
    }
    for (int32_t point = 1; subsets->looks_around && point < 0x80; point++)
        if (neighbour_of(point) != neighbour_of(point - 1))
            PUSH(subsets->arena, &subsets->firsts, point);
    sort_distinct(&subsets->firsts, 0);
}

static bool goes_on(RegexAction action, Neighbour before, Neighbour after) {
    switch (action) {
    case REGEX_PASS:
    case REGEX_CHOICE: return true;
    case REGEX_READ:
    case REGEX_ACCEPT: break;
    case REGEX_TEXT_START: return before == NO_CHARACTER;
    case REGEX_TEXT_END: return after == NO_CHARACTER;
    case REGEX_LINE_START: return before <= NEWLINE;
    case REGEX_LINE_END: return after <= NEWLINE;
    case REGEX_WORD_EDGE: return (before == WORD_CHARACTER) != (after == WORD_CHARACTER);
    case REGEX_NO_WORD_EDGE: return (before == WORD_CHARACTER) == (after == WORD_CHARACTER);
    }
    return false;
}

static void reach(Subsets *subsets, int32_t step) {
    if (subsets->marks[step] != subsets->mark)
        PUSH(subsets->arena, &subsets->reached, step);
    subsets->marks[step] = subsets->mark;
}

// Sets `reached` to the steps that the state leads to without reading.
static void close_state(Subsets *subsets, Numbers state, Neighbour after) {
    subsets->mark++;
    subsets->reached.count = 0;
    for (size_t i = 1; i < state.count; i++)
        reach(subsets, state.items[i]);
    for (size_t i = 0; i < subsets->reached.count; i++) {
        const int32_t at = subsets->reached.items[i];
        const RegexStep *step = &subsets->program.items[at];
        if (goes_on(step->action, (Neighbour)state.items[0], after))
            reach(subsets, at + step->next);
        if (step->action == REGEX_CHOICE)
            reach(subsets, at + step->other);
    }
    spend(subsets, subsets->reached.count);
}

static uint16_t state_number(Subsets *subsets, Numbers state) {
    const size_t bytes = state.count * sizeof *state.items;
    const uint16_t *known = table_find(&subsets->numbers, state.items, bytes);
    if (known)
        return *known;
    const uint16_t number = (uint16_t)subsets->states.count;
    table_store(&subsets->numbers, state.items, bytes,
                arena_copy(subsets->arena, &number, sizeof number));
    PUSH(subsets->arena, &subsets->states,
         (Numbers){arena_copy(subsets->arena, state.items, bytes), state.count, 0});
    spend(subsets, 8 * bytes);
    return number;
}

static int within(const void *point, const void *range) {
    const int32_t at = *(const int32_t *)point;
    return (at > ((const PointRange *)range)->last) - (at < ((const PointRange *)range)->first);
}

static Neighbour kind_of(const Subsets *subsets, int32_t point) {
    return subsets->looks_around ? neighbour_of(point) : NO_CHARACTER;
}

static uint16_t start_after(Subsets *subsets, Neighbour before) {
    return state_number(subsets, (Numbers){(int32_t[]){(int32_t)before, 0}, 2, 0});
}

// After close_state().
static bool has_matched(const Subsets *subsets) {
    return subsets->marks[subsets->program.count - 1] == subsets->mark;
}

// `next` is only memory to work in.
static uint16_t move(Subsets *subsets, Numbers state, int32_t point, Numbers *next) {
    const Neighbour kind = kind_of(subsets, point);
    close_state(subsets, state, kind);
    next->count = 0;
    PUSH(subsets->arena, next, (int32_t)kind);
    for (size_t i = 0; i < subsets->reached.count; i++) {
        const PointSet *points = &subsets->program.items[subsets->reached.items[i]].points;
        if (points->count &&
            bsearch(&point, points->items, points->count, sizeof(PointRange), within))
            PUSH(subsets->arena, next, subsets->reached.items[i] + 1);
    }
    sort_distinct(next, 1);
    const int flags =
        (has_matched(subsets) ? MOVE_AFTER_MATCH : 0) | (next->count == 1 ? MOVE_FAILS : 0);
    return (uint16_t)(state_number(subsets, *next) | (subsets->searches ? flags : 0));
}

static Automaton compile(Arena *arena, String pattern, bool searches) {
    Arena *scratch = arena_child(arena);
    Subsets subsets = {scratch, regex_parse(scratch, pattern), searches,
                       .numbers = {.arena = scratch}};
    subsets.marks = NEW_ARRAY(scratch, int64_t, subsets.program.count);
    find_classes(&subsets);
    start_after(&subsets, NO_CHARACTER);
    for (Neighbour kind = NEWLINE; searches && subsets.looks_around && kind <= OTHER_CHARACTER;
         kind++)
        start_after(&subsets, kind);
    VECTOR(uint16_t) moves = {0};
    VECTOR(uint8_t) accepts = {0};
    Numbers next = {0};
    for (size_t i = 0; i < subsets.states.count; i++) {
        const Numbers state = subsets.states.items[i];
        close_state(&subsets, state, NO_CHARACTER);
        PUSH(arena, &accepts, has_matched(&subsets));
        for (size_t k = 0; k < subsets.firsts.count; k++)
            PUSH(arena, &moves, move(&subsets, state, subsets.firsts.items[k], &next));
    }
    for (size_t k = 0; searches && k < subsets.firsts.count; k++)
        PUSH(arena, &moves, start_after(&subsets, kind_of(&subsets, subsets.firsts.items[k])));
    const int64_t states = (int64_t)subsets.states.count, classes = (int64_t)subsets.firsts.count;
    void *firsts = arena_copy(arena, subsets.firsts.items, (size_t)classes * sizeof(int32_t));
    arena_free(scratch);
    return (Automaton){{TYPE_I32, 1, {classes}, firsts},
                       {TYPE_U16, 2, {states + searches, classes}, moves.items},
                       {TYPE_BOOL, 1, {states}, accepts.items}};
}

Automaton regex_compile(Arena *arena, String pattern) {
    return compile(arena, pattern, false);
}

Automaton regex_compile_search(Arena *arena, String pattern) {
    return compile(arena, pattern, true);
}
