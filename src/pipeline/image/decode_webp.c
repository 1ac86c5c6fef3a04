// WebP, through libwebp. An animation gives its first frame, on a canvas of zeros, as in Pillow.
#include "pipeline/image/image.h"

#ifdef TEMPRA_HAVE_WEBP

#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

static void check(const Decoding *decoding, VP8StatusCode status) {
    if (status == VP8_STATUS_OUT_OF_MEMORY)
        fail(arena_errors(decoding->sample->arena), ERROR_SYSTEM, "out of memory");
    if (status != VP8_STATUS_OK)
        REFUSE_SAMPLE(decoding->sample, "the WebP cannot be decoded: %s",
                      status == VP8_STATUS_NOT_ENOUGH_DATA       ? "its data ends too soon"
                      : status == VP8_STATUS_UNSUPPORTED_FEATURE ? "libwebp lacks a feature of it"
                                                                 : "its data is damaged");
}

static void release(void *container) {
    WebPDemuxDelete(container);
}

// Empty if there is none. It lies in the file, and so outlasts the iterator.
static Bytes chunk_of(const WebPDemuxer *container, const char *name) {
    WebPChunkIterator found;
    if (!WebPDemuxGetChunk(container, name, 1, &found))
        return (Bytes){0};
    const Bytes chunk = {found.chunk.bytes, found.chunk.size};
    WebPDemuxReleaseChunkIterator(&found);
    return chunk;
}

// The container has checked that the frame lies within the canvas.
static VP8StatusCode draw_frame(const Decoding *decoding, const WebPIterator *frame) {
    const int64_t stride = decoding->width * decoding->channels, size = decoding->height * stride,
                  start = frame->y_offset * stride + (int64_t)frame->x_offset * decoding->channels;
    if (frame->width != decoding->width || frame->height != decoding->height)
        memset(decoding->pixels, 0, (size_t)size);
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return VP8_STATUS_UNSUPPORTED_FEATURE;
    config.output.colorspace = decoding->channels == 4 ? MODE_RGBA : MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA =
        (WebPRGBABuffer){decoding->pixels + start, (int)stride, (size_t)(size - start)};
    return WebPDecode(frame->fragment.bytes, frame->fragment.size, &config);
}

void decode_webp(Decoding *decoding) {
    const WebPData file = {decoding->file.data, decoding->file.length};
    WebPBitstreamFeatures features;
    check(decoding, WebPGetFeatures(file.bytes, file.size, &features));
    decoding_check_size(decoding, features.height, features.width);
    Arena *arena = arena_child(decoding->sample->arena);
    WebPDemuxState state = WEBP_DEMUX_PARSE_ERROR;
    WebPDemuxer *container = WebPDemuxPartial(&file, &state);
    arena_defer(arena, release, container);
    if (!container || state != WEBP_DEMUX_DONE)
        check(decoding, state == WEBP_DEMUX_PARSE_ERROR || state == WEBP_DEMUX_DONE
                            ? VP8_STATUS_BITSTREAM_ERROR
                            : VP8_STATUS_NOT_ENOUGH_DATA);
    if (decoding->turns)
        decoding->orientation =
            orientation_in(chunk_of(container, "EXIF"), chunk_of(container, "XMP "));
    decoding_begin(decoding, WebPDemuxGetI(container, WEBP_FF_CANVAS_HEIGHT),
                   WebPDemuxGetI(container, WEBP_FF_CANVAS_WIDTH), features.has_alpha ? 4 : 3);
    WebPIterator frame;
    const VP8StatusCode status = WebPDemuxGetFrame(container, 1, &frame)
                                     ? draw_frame(decoding, &frame)
                                     : VP8_STATUS_BITSTREAM_ERROR;
    WebPDemuxReleaseIterator(&frame);
    check(decoding, status);
    arena_free(arena);
}

#else

void decode_webp(Decoding *decoding) {
    fail(arena_errors(decoding->sample->arena), ERROR_SYSTEM,
         "WebP needs libwebp: install libwebp-dev and build Tempra again");
}

#endif
