// Regular expressions in RE2's syntax, as tables that kernels/library/text_unicode.h runs.
#ifndef TEMPRA_OPS_TEXT_REGEX_H
#define TEMPRA_OPS_TEXT_REGEX_H

#include "ir/tensor.h"

enum {
    MAX_REGEX_STEPS = 20000,   // Of the pattern, with its counted repetitions written out.
    MAX_REGEX_STATES = 10000,  // Of the automaton.
    MAX_REGEX_MOVES = 1 << 20, // Its states times its classes of characters.
};

// Code points fall into classes, which are ranges that the pattern does not tell apart.
typedef struct {
    Tensor firsts;  // int32[classes]
    Tensor moves;   // uint16[states, classes]
    Tensor accepts; // bool[states]
} Automaton;

// Accepts what the pattern matches in full.
Automaton regex_compile(Arena *arena, String pattern);
// For matches within a text. Its moves carry the flags of kernels/library/text_tokens.h, and one
// more row gives the state in which a match starts after a character of each class.
Automaton regex_compile_search(Arena *arena, String pattern);

// The stage between: a program with choices, which starts at step 0.

typedef struct {
    int32_t first, last;
} PointRange;

typedef VECTOR(PointRange) PointSet;

typedef enum {
    REGEX_PASS,
    REGEX_CHOICE,
    REGEX_READ,
    REGEX_ACCEPT,
    // These read nothing, and go on only in such a place.
    REGEX_TEXT_START,
    REGEX_TEXT_END,
    REGEX_LINE_START,
    REGEX_LINE_END,
    REGEX_WORD_EDGE,
    REGEX_NO_WORD_EDGE,
} RegexAction;

// Where it leads is counted from the step itself, so a run of steps can be copied or moved.
typedef struct {
    RegexAction action;
    int next, other; // The second is for a choice.
    PointSet points; // In order, and apart.
} RegexStep;

typedef VECTOR(RegexStep) RegexProgram;

RegexProgram regex_parse(Arena *arena, String pattern);

// One of Unicode's properties. Each run is its first code point << 8 | the position of its name.
typedef struct {
    const char *const *names;
    const uint32_t *runs;
    size_t run_count;
} UnicodeProperty;

extern const UnicodeProperty unicode_categories, unicode_scripts;

#endif
