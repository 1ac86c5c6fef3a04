/* Cutting strings into tokens with a regular expression, whose match is the leftmost and then the
   longest. The automaton is started at every character, and all those attempts advance together.
   Two that reach one state would end alike, so the later is dropped, and a search reads each
   character once. */
#ifndef TEMPRA_KERNELS_LIBRARY_TEXT_TOKENS_H
#define TEMPRA_KERNELS_LIBRARY_TEXT_TOKENS_H

#include "kernels/library/text_unicode.h"

/* Beside its next state, a move says whether a match ends before its character, and whether none
   can end after it. */
enum { MOVE_STATE = 0x3fff, MOVE_FAILS = 0x4000, MOVE_AFTER_MATCH = 0x8000 };

typedef struct {
    int64_t states, classes;
    const int32_t *firsts;
    const uint16_t *moves;
    const uint8_t *accepts;
    /* Scratch memory. An attempt is its start * 2^16 + its state. `reached` is, for each state, the
       last `step` in which an attempt came to it. */
    int64_t *attempts, *reached, step;
} TokenSearch;

/* The column of the moves for the character at *at, which it moves past. */
static inline const uint16_t *token_moves(const TokenSearch *s, const uint8_t *text, size_t length,
                                          size_t *at) {
    return s->moves +
           (unicode_row(s->firsts, s->classes, 1, utf8_next(text, length, at)) - s->firsts);
}

/* The span within the text of the first match from `at` on, or -1. */
static inline int64_t token_search(TokenSearch *s, const uint8_t *text, size_t length, size_t at) {
    int64_t match = -1, count = 0, fresh = 0;
    if (at) {
        size_t before = at - 1;
        while ((text[before] & 0xc0) == 0x80)
            before--;
        fresh = token_moves(s, text, length, &before)[s->states * s->classes];
    }
    do {
        const int64_t here = (int64_t)at;
        const uint16_t *moves = at < length ? token_moves(s, text, length, &at) : NULL;
        int64_t kept = 0;
        if (match < 0)
            s->attempts[count++] = here << 16 | fresh;
        s->step++;
        for (int64_t i = 0; i < count; i++) {
            const int64_t start = s->attempts[i] >> 16, state = s->attempts[i] & MOVE_STATE;
            const int move = moves ? moves[state * s->classes]
                                   : MOVE_FAILS | s->accepts[state] * MOVE_AFTER_MATCH;
            if (!(move & MOVE_FAILS) && s->reached[move & MOVE_STATE] != s->step) {
                s->reached[move & MOVE_STATE] = s->step;
                s->attempts[kept++] = start << 16 | (move & MOVE_STATE);
            }
            if (move & MOVE_AFTER_MATCH) {
                match = span_of(start, here - start);
                break;
            }
        }
        if (!moves)
            break;
        count = kept;
        fresh = moves[s->states * s->classes];
    } while (count || match < 0);
    return match;
}

/* The number of characters, or -1 if the text is not UTF-8. */
static inline int64_t utf8_count(const uint8_t *text, size_t length) {
    int64_t count = 0;
    for (size_t at = 0; at < length; count++) {
        const int32_t point = utf8_next(text, length, &at);
        if (point < 0 || (point >= 0xd800 && point < 0xe000))
            return -1;
    }
    return count;
}

enum {
    TOKENS_ROWS,
    TOKENS_STRINGS, /* In a row. */
    TOKENS_STATES,
    TOKENS_CLASSES,
    TOKENS_BETWEEN,  /* The tokens lie between the matches, instead of being them. */
    TOKENS_SHORTEST, /* In characters. Shorter tokens are dropped. */
    TOKENS_ROOM,
    TOKENS_PARAMETER_COUNT
};

/* Adds a string's tokens to the `count` of its row, as far as there is room. Returns the new count.
 */
static inline int64_t span_tokens(TokenSearch *s, const void *pool, int64_t span,
                                  const int64_t *parameters, int64_t *tokens, int64_t count) {
    const uint8_t *text = span_bytes(pool, span);
    const size_t length = span_length(span);
    const int between = (int)parameters[TOKENS_BETWEEN];
    for (size_t at = 0; at < length;) {
        int64_t match = token_search(s, text, length, at);
        match = match < 0 ? span_of((int64_t)length, 0) : match;
        const int64_t token = between ? span_of((int64_t)at, (match >> 32) - (int64_t)at) : match;
        const int is_kept =
            utf8_count(span_bytes(text, token), span_length(token)) >= parameters[TOKENS_SHORTEST];
        if (is_kept && count < parameters[TOKENS_ROOM])
            tokens[count] = token + span_of(span >> 32, 0);
        count += is_kept;
        /* After an empty separator or a token that is too short, one character is passed over. */
        at = (size_t)(match >> 32);
        if (between ? span_length(match) > 0 : is_kept)
            at += span_length(match);
        else if (at < length)
            utf8_next(text, length, &at);
    }
    return count;
}

/* spans[rows, strings], pool, and an automaton as for text_match() -> tokens[rows, room] padded
   with zeros, how many each row has, and scratch memory of 2 * states + 1. */
static inline int text_tokens(void *const *tensors, const int64_t *parameters) {
    const int64_t *spans = tensors[0], states = parameters[TOKENS_STATES],
                  room = parameters[TOKENS_ROOM];
    int64_t *counts = tensors[6], *scratch = tensors[7];
    TokenSearch search = {states,     parameters[TOKENS_CLASSES], tensors[2], tensors[3],
                          tensors[4], scratch + states,           scratch,    0};
    memset(scratch, 0, (size_t)(2 * states + 1) * sizeof *scratch);
    for (int64_t row = 0; row < parameters[TOKENS_ROWS]; row++) {
        int64_t *tokens = room ? (int64_t *)tensors[5] + row * room : NULL, count = 0;
        for (int64_t i = 0; i < parameters[TOKENS_STRINGS]; i++, spans++) {
            if (utf8_count(span_bytes(tensors[1], *spans), span_length(*spans)) < 0)
                return STATUS_VALUE;
            count = span_tokens(&search, tensors[1], *spans, parameters, tokens, count);
        }
        for (counts[row] = count; count < room; count++)
            tokens[count] = 0;
    }
    return STATUS_OK;
}

#endif
