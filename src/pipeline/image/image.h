// Decoding images, and resampling them.
#ifndef TEMPRA_PIPELINE_IMAGE_IMAGE_H
#define TEMPRA_PIPELINE_IMAGE_IMAGE_H

#include "pipeline/engine/operator.h"

static inline unsigned char *pixel_at(const Image *image, int64_t plane, int64_t y, int64_t x) {
    return image->pixels +
           (size_t)((plane * image->height + y) * image->width + x) * image->pixel_bytes;
}

// ITU-R 601, rounded as Pillow does.
static inline unsigned char luma(const unsigned char *rgb) {
    return (unsigned char)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
}

// resample.c

#define FILTER_NAMES "bilinear bicubic lanczos box nearest"
typedef enum { FILTER_BILINEAR, FILTER_BICUBIC, FILTER_LANCZOS, FILTER_BOX, FILTER_NEAREST } Filter;

// Scales a part of an image to the whole of another, as Pillow's crop() and resize() would.
void resample(const Sample *sample, const Image *from, Box box, const Image *to, Filter filter);

// alpha.c

// The same for RGBA in bytes. Each colour counts by its alpha, so hidden ones do not bleed.
void resample_with_alpha(const Sample *sample, const Image *from, Box box, const Image *to,
                         Filter filter);

// decode.c

typedef struct {
    Sample *sample;
    Bytes file;
    bool turns;      // Otherwise the orientation is to stay 1.
    int orientation; // EXIF's, from 1 to 8.
    // Of the pixels as they are stored: grey, grey and alpha, RGB or RGBA, in bytes.
    int64_t height, width;
    int channels;
    unsigned char *pixels;
} Decoding;

// Checks the size against the limit, and makes room. Returns the part that will be read.
Box decoding_begin(Decoding *decoding, int64_t height, int64_t width, int channels);
void decoding_check_size(const Decoding *decoding, int64_t height, int64_t width);

// decode_jpeg.c, decode_png.c and decode_webp.c

void decode_jpeg(Decoding *decoding);
void decode_png(Decoding *decoding);
void decode_webp(Decoding *decoding);

// orientation.c

#define EXIF_PREFIX "Exif\0"
enum { EXIF_PREFIX_BYTES = sizeof EXIF_PREFIX };

// From 1 to 8. Either block may be empty.
int orientation_in(Bytes exif, Bytes xmp);

// png_orientation.c

// The file need not be sound.
int png_orientation(Arena *arena, Bytes file);

#endif
