// JSON strings and numbers (RFC 8259).
#include "cli/json.h"

#include <math.h>
#include <stdint.h>
#include <stdio.h>

enum { REPLACEMENT = 0xfffd };

// Reads one character. Anything but the shortest form of a scalar value costs one byte.
static uint32_t next_character(const unsigned char **text) {
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    const unsigned char *s = (*text)++;
    if (s[0] < 0x80)
        return s[0];
    if (s[0] < 0xc0 || s[0] > 0xf4)
        return REPLACEMENT;
    const int more = s[0] < 0xe0 ? 1 : s[0] < 0xf0 ? 2 : 3;
    uint32_t code = s[0] & (0x3fu >> more);
    for (int i = 1; i <= more; i++) {
        if ((s[i] & 0xc0) != 0x80)
            return REPLACEMENT;
        code = code << 6 | (s[i] & 0x3fu);
    }
    if (code < smallest[more] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
        return REPLACEMENT;
    *text += more;
    return code;
}

void json_print_string(const char *before, const char *text) {
    printf("%s\"", before);
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        const unsigned code = next_character(&at);
        if (code == '"' || code == '\\')
            printf("\\%c", (int)code);
        else if (code >= ' ' && code < 0x7f)
            putchar((int)code);
        else if (code < 0x10000)
            printf("\\u%04x", code);
        else
            printf("\\u%04x\\u%04x", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
    }
    putchar('"');
}

void json_print_number(const char *before, double number) {
    if (isfinite(number))
        printf("%s%.12g", before, number);
    else
        printf("%snull", before);
}
