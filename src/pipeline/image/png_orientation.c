// Finds a PNG's EXIF and XMP. They may follow the pixels, yet decide where those go, so the chunks
// are walked here before libpng reads and checks them. EXIF is in an eXIf chunk, or in a tEXt chunk
// named "exif", or else in ImageMagick's text, which is three lines and then hexadecimal digits:
//
//     Raw profile type exif\0  \n  exif\n  26\n  4d4d002a...
//
// XMP is text too. Of several chunks of one kind the last counts, as in Pillow.
#include "pipeline/image/image.h"

#include "base/text.h"

#include <ctype.h>
#include <string.h>

#ifdef TEMPRA_HAVE_ZLIB
#define ZLIB_CONST
#include <zlib.h>
#endif

enum { SIGNATURE_BYTES = 8, FRAME_BYTES = 12, LONGEST_TEXT = 1 << 26, PROFILE_HEADER_LINES = 3 };

typedef struct {
    Bytes bytes;
    bool is_packed;
} PngText;

#ifdef TEMPRA_HAVE_ZLIB

static void release(void *stream) {
    inflateEnd(stream);
}

// Text that cannot be unpacked says nothing, and only the start of a huge one is read.
static Bytes unpack(Arena *arena, Bytes packed) {
    z_stream *stream = NEW(arena, z_stream);
    *stream = (z_stream){.next_in = packed.data, .avail_in = (uInt)packed.length};
    int status = inflateInit(stream);
    arena_defer(arena, release, stream);
    Text text = {.arena = arena};
    while (status == Z_OK && text.length < LONGEST_TEXT) {
        unsigned char piece[4096];
        stream->next_out = piece;
        stream->avail_out = sizeof piece;
        status = inflate(stream, Z_NO_FLUSH);
        text_append(&text, (const char *)piece, sizeof piece - stream->avail_out);
    }
    stream->next_out = NULL;
    if (status == Z_MEM_ERROR)
        fail(arena_errors(arena), ERROR_SYSTEM, "out of memory");
    return status == Z_DATA_ERROR ? (Bytes){0} : (Bytes){(unsigned char *)text.data, text.length};
}

#else

static Bytes unpack(Arena *arena, Bytes packed) {
    (void)packed;
    fail(arena_errors(arena), ERROR_SYSTEM,
         "a PNG's compressed orientation needs zlib: install zlib1g-dev and build Tempra again");
}

#endif

static Bytes plain(Arena *arena, PngText text) {
    return text.is_packed ? unpack(arena, text.bytes) : text.bytes;
}

// Takes what precedes the mark, and the mark. Without one, it takes all.
static Bytes take_until(Bytes *rest, char mark) {
    const unsigned char *end = rest->length ? memchr(rest->data, mark, rest->length) : NULL;
    const Bytes taken = {rest->data, end ? (size_t)(end - rest->data) : rest->length};
    *rest = end ? (Bytes){end + 1, rest->length - taken.length - 1} : (Bytes){0};
    return taken;
}

// What follows the keyword in a chunk of type tEXt, zTXt or iTXt.
static PngText text_in(char type, Bytes rest) {
    if (type == 't' || rest.length < 2)
        return (PngText){rest, false};
    if (type == 'z')
        return (PngText){{rest.data + 1, rest.length - 1}, true};
    PngText text = {{rest.data + 2, rest.length - 2}, rest.data[0] != 0};
    take_until(&text.bytes, 0); // The language.
    take_until(&text.bytes, 0); // The keyword in that language.
    return text;
}

static Bytes from_profile(Arena *arena, Bytes text) {
    for (int i = 0; i < PROFILE_HEADER_LINES; i++)
        take_until(&text, '\n');
    unsigned char *bytes = NEW_ARRAY(arena, unsigned char, text.length / 2 + 1);
    size_t digits = 0;
    for (size_t i = 0; i < text.length; i++) {
        const int c = text.data[i];
        if (!isxdigit(c))
            continue;
        bytes[digits / 2] |=
            (unsigned char)((c <= '9' ? c - '0' : (c | ' ') - 'a' + 10) << (digits % 2 ? 0 : 4));
        digits++;
    }
    return (Bytes){bytes, digits / 2};
}

int png_orientation(Arena *arena, Bytes file) {
    Bytes exif = {0};
    PngText profile = {0}, xmp = {0};
    bool has_exif = false, has_pixels = false;
    for (size_t at = SIGNATURE_BYTES, length; at + FRAME_BYTES <= file.length;
         at += length + FRAME_BYTES) {
        const unsigned char *chunk = file.data + at;
        length = (size_t)chunk[0] << 24 | (size_t)chunk[1] << 16 | (size_t)chunk[2] << 8 | chunk[3];
        const Bytes type = {chunk + 4, 4};
        // In an animation, what follows the first frame belongs to the others.
        if (length > file.length - at - FRAME_BYTES || bytes_spell(type, "IEND") ||
            (has_pixels && bytes_spell(type, "fcTL")))
            break;
        has_pixels |= bytes_spell(type, "IDAT");
        Bytes rest = {chunk + 8, length};
        const bool is_text =
            bytes_spell(type, "tEXt") || bytes_spell(type, "zTXt") || bytes_spell(type, "iTXt");
        const Bytes keyword = is_text ? take_until(&rest, 0) : (Bytes){0};
        if (bytes_spell(type, "eXIf") || (*type.data == 't' && bytes_spell(keyword, "exif"))) {
            exif = rest;
            has_exif = true;
        } else if (bytes_spell(keyword, "Raw profile type exif")) {
            profile = text_in((char)*type.data, rest);
        } else if (bytes_spell(keyword, "XML:com.adobe.xmp")) {
            xmp = text_in((char)*type.data, rest);
        }
    }
    return orientation_in(has_exif ? exif : from_profile(arena, plain(arena, profile)),
                          plain(arena, xmp));
}
