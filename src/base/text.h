// Text that grows in an arena.
#ifndef TEMPRA_BASE_TEXT_H
#define TEMPRA_BASE_TEXT_H

#include "base/arena.h"

#include <stdarg.h>

// Start one as  Text text = {.arena = arena};
typedef struct {
    Arena *arena;
    char *data;
    size_t length, capacity;
} Text;

void text_append(Text *text, const char *data, size_t length);
void text_put(Text *text, const char *string);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2);
void text_vprintf(Text *text, const char *format, va_list arguments);

// The text so far, terminated. It is valid until the next change.
const char *text_string(const Text *text);

char *arena_printf(Arena *arena, const char *format, ...) PRINTF_LIKE(2);
char *arena_string(Arena *arena, const char *data, size_t length);

bool starts_with(const char *text, const char *start);
// The index of a word among words with spaces between them, ignoring case, or -1.
int word_index(const char *words, const char *word);

static inline bool is_character(int64_t point) {
    return point >= 0 && point <= 0x10ffff && (point < 0xd800 || point > 0xdfff);
}

// Decodes the UTF-8 character at text[*at], and moves past it. A byte that starts none gives -1.
int32_t take_character(const char *text, size_t length, size_t *at);
// The length of the visible UTF-8 character that starts at `s`, or 0.
size_t visible_length(const unsigned char *s);

// A name from a user's file, made safe for a terminal: control characters and invalid UTF-8 become
// \xNN, and a very long name is cut short with "...".
const char *printable(Arena *arena, const char *name);

// The text with each `old` in it replaced.
const char *replace_all(Arena *arena, const char *text, const char *old, const char *replacement);

#endif
