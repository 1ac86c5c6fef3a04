// Growing text, and names made safe to show.
#include "base/text.h"

#include <stdio.h>
#include <string.h>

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

size_t visible_length(const unsigned char *s) {
    if (s[0] < 0x80)
        return s[0] >= ' ' && s[0] != 0x7f;
    if (s[0] < 0xc2 || s[0] > 0xf4 || (s[0] == 0xc2 && s[1] < 0xa0))
        return 0;
    const size_t length = s[0] < 0xe0 ? 2 : s[0] < 0xf0 ? 3 : 4;
    for (size_t i = 1; i < length; i++)
        if ((s[i] & 0xc0) != 0x80)
            return 0;
    // Overlong forms, surrogates, and codes past U+10FFFF.
    if ((s[0] == 0xe0 && s[1] < 0xa0) || (s[0] == 0xf0 && s[1] < 0x90) ||
        (s[0] == 0xed && s[1] >= 0xa0) || (s[0] == 0xf4 && s[1] >= 0x90))
        return 0;
    return length;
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
