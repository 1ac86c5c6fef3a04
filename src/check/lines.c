// Splits a file into lines, and says in which one a failure arose.
#include "check/lines.h"

#include "base/file.h"
#include "base/text.h"

#include <string.h>

typedef struct {
    Arena *arena;
    Bytes rest;
    size_t number;
    void (*read_line)(void *data, const char *line);
    void *data;
} Reading;

static void read_all(void *data) {
    static const char blanks[] = " \t\r\n";
    Reading *reading = data;
    for (Bytes *rest = &reading->rest; rest->length;) {
        const unsigned char *end = memchr(rest->data, '\n', rest->length);
        size_t length = end ? (size_t)(end - rest->data) + 1 : rest->length;
        char *line = arena_string(reading->arena, (const char *)rest->data, length);
        *rest = (Bytes){rest->data + length, rest->length - length};
        reading->number++;
        if (strlen(line) != length)
            fail(arena_errors(reading->arena), ERROR_INPUT, "this is not a text file");
        while (length && strchr(blanks, line[length - 1]))
            line[--length] = '\0';
        line += strspn(line, blanks);
        if (*line && *line != '#')
            reading->read_line(reading->data, line);
    }
}

void read_lines(Arena *arena, const char *path, void (*read_line)(void *data, const char *line),
                void *data) {
    static const char byte_order_mark[3] = {'\xef', '\xbb', '\xbf'};
    Errors *errors = arena_errors(arena);
    Reading reading = {arena, file_map(arena, path), 0, read_line, data};
    if (reading.rest.length >= 3 && memcmp(reading.rest.data, byte_order_mark, 3) == 0)
        reading.rest = (Bytes){reading.rest.data + 3, reading.rest.length - 3};
    if (!attempt(errors, read_all, &reading))
        fail(errors, ERROR_INPUT, "%s:%zu: %s", printable(arena, path), reading.number,
             errors->message);
}
