// PNG, through libpng. Its errors unwind as ours do, and the arena frees its state.
#include "pipeline/image/image.h"

#ifdef TEMPRA_HAVE_PNG

#include <png.h>
#include <string.h>

typedef struct {
    png_structp png;
    png_infop info;
    const Sample *sample;
    Bytes rest;
} Png;

static void on_error(png_structp png, png_const_charp message) {
    const Sample *sample = ((const Png *)png_get_error_ptr(png))->sample;
    REFUSE_SAMPLE(sample, "the PNG cannot be decoded: %s", printable(sample->arena, message));
}

// libpng only warns if the pixels' own checksum is wrong, once it has delivered them all.
static void on_warning(png_structp png, png_const_charp message) {
    if (strstr(message, "incorrect data check") || strstr(message, "ADLER32"))
        on_error(png, message);
}

static void on_read(png_structp png, png_bytep into, size_t length) {
    Bytes *rest = &((Png *)png_get_io_ptr(png))->rest;
    if (length > rest->length)
        png_error(png, "the file is truncated");
    memcpy(into, rest->data, length);
    *rest = (Bytes){rest->data + length, rest->length - length};
}

static void release(void *resource) {
    Png *state = resource;
    png_destroy_read_struct(&state->png, &state->info, NULL);
}

void decode_png(Decoding *decoding) {
    Arena *arena = arena_child(decoding->sample->arena);
    Png *state = NEW(arena, Png);
    *state = (Png){.sample = decoding->sample, .rest = decoding->file};
    arena_defer(arena, release, state);
    png_structp png = state->png =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, state, on_error, on_warning);
    png_infop info = state->info = png_create_info_struct(png);
    if (!info)
        fail(arena_errors(arena), ERROR_SYSTEM, "out of memory");
    png_set_read_fn(png, state, on_read);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // Transparency and orientation are in chunks whose damage libpng would otherwise pass over.
    png_set_crc_action(png, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
    // libpng is to skip text and colour profiles, which could unpack to any size.
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, info);
    const int64_t height = png_get_image_height(png, info), width = png_get_image_width(png, info);
    decoding_check_size(decoding, height, width);
    png_set_expand(png);
    png_set_strip_16(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (decoding->turns)
        decoding->orientation = png_orientation(arena, decoding->file);
    decoding_begin(decoding, height, width, png_get_channels(png, info));
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < height; y++)
            png_read_row(png, decoding->pixels + y * width * decoding->channels, NULL);
    png_read_end(png, NULL);
    arena_free(arena);
}

#else

void decode_png(Decoding *decoding) {
    fail(arena_errors(decoding->sample->arena), ERROR_SYSTEM,
         "PNG needs libpng: install libpng-dev and build Tempra again");
}

#endif
