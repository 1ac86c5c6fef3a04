// Growing text, and names made safe to show.
#include "base/text.h"

#include "kernels/library/text_unicode.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { LONGEST_SHOWN_NAME = 200 };

static void reserve(Text *text, size_t extra) {
    if (text->length + extra < text->capacity)
        return;
    text->capacity = 2 * (text->length + extra) + 32;
    char *data = arena_alloc(text->arena, text->capacity, 1);
    text->data = text->length ? memcpy(data, text->data, text->length) : data;
}

void text_append(Text *text, const char *data, size_t length) {
    reserve(text, length);
    if (length)
        memcpy(text->data + text->length, data, length);
    text->length += length;
    text->data[text->length] = '\0';
}

void text_put(Text *text, const char *string) {
    text_append(text, string, strlen(string));
}

void text_vprintf(Text *text, const char *format, va_list arguments) {
    va_list measured;
    va_copy(measured, arguments);
    const int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    if (length < 0)
        fail(arena_errors(text->arena), ERROR_SYSTEM, "text is too long to format");
    reserve(text, (size_t)length);
    vsnprintf(text->data + text->length, (size_t)length + 1, format, arguments);
    text->length += (size_t)length;
}

void text_printf(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(text, format, arguments);
    va_end(arguments);
}

const char *text_string(const Text *text) {
    return text->data ? text->data : "";
}

char *arena_printf(Arena *arena, const char *format, ...) {
    Text text = {.arena = arena};
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&text, format, arguments);
    va_end(arguments);
    return text.data;
}

char *arena_string(Arena *arena, const char *data, size_t length) {
    char *string = arena_alloc(arena, length + 1, 1);
    return length ? memcpy(string, data, length) : string;
}

bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

int word_index(const char *words, const char *word) {
    for (int index = 0; *words; index++) {
        const size_t length = strcspn(words, " ");
        if (strlen(word) == length && !strncasecmp(words, word, length))
            return index;
        words += length + (words[length] == ' ');
    }
    return -1;
}

// The decoder is that of generated code, which lets surrogates through.
int32_t take_character(const char *text, size_t length, size_t *at) {
    const size_t start = *at;
    const int32_t point = utf8_next((const uint8_t *)text, length, at);
    if (is_character(point))
        return point;
    *at = start + 1;
    return -1;
}

size_t visible_length(const unsigned char *s) {
    size_t length = 0;
    const int32_t point = take_character((const char *)s, strnlen((const char *)s, 3) + 1, &length);
    return point < ' ' || (point >= 0x7f && point < 0xa0) ? 0 : length;
}

const char *printable(Arena *arena, const char *name) {
    Text text = {.arena = arena};
    while (*name && text.length < LONGEST_SHOWN_NAME) {
        const size_t length = visible_length((const unsigned char *)name);
        if (length)
            text_append(&text, name, length);
        else
            text_printf(&text, "\\x%02x", (unsigned char)*name);
        name += length ? length : 1;
    }
    if (*name)
        text_put(&text, "...");
    return text_string(&text);
}

const char *replace_all(Arena *arena, const char *text, const char *old, const char *replacement) {
    Text result = {.arena = arena};
    for (const char *found; (found = strstr(text, old)); text = found + strlen(old))
        text_printf(&result, "%.*s%s", (int)(found - text), text, replacement);
    text_put(&result, text);
    return text_string(&result);
}
