// The decode_image operator: a file's bytes become height x width x channels, in bytes and upright.
#include "pipeline/image/image.h"

#include <inttypes.h>
#include <string.h>

enum { USUAL_PIXEL_LIMIT = 100000000 };

typedef struct {
    int channels;
    bool turns;
    int64_t max_pixels;
} Decoder;

static void create(Instance *instance) {
    static const int channels[] = {3, 1, 1, 4};
    const Settings *settings = &instance->settings;
    const Decoder decoder = {
        channels[setting_choice(settings, "mode", "rgb gray grey rgba")],
        setting_flag(settings, "orient", true),
        setting_integer(settings, "max_pixels", USUAL_PIXEL_LIMIT, 1, INT32_MAX)};
    instance->self = arena_copy(settings->arena, &decoder, sizeof decoder);
}

void decoding_check_size(const Decoding *decoding, int64_t height, int64_t width) {
    const Decoder *decoder = decoding->sample->instance->self;
    if (height * width > decoder->max_pixels)
        fail(arena_errors(decoding->sample->arena), ERROR_UNSUPPORTED,
             "the image has %" PRId64 " x %" PRId64 " pixels, past the limit of %" PRId64
             "; \"max_pixels\" raises it",
             width, height, decoder->max_pixels);
}

static bool is_final(const Decoding *decoding) {
    const Decoder *decoder = decoding->sample->instance->self;
    return decoding->channels == decoder->channels && decoding->orientation == 1;
}

Box decoding_begin(Decoding *decoding, int64_t height, int64_t width, int channels) {
    Sample *sample = decoding->sample;
    decoding_check_size(decoding, height, width);
    decoding->height = height;
    decoding->width = width;
    decoding->channels = channels;
    decoding->pixels =
        datum_shape(sample->arena, is_final(decoding) ? sample_output(sample, 0) : sample->scratch,
                    TYPE_U8, 3, (int64_t[]){height, width, channels});
    const Port *port = sample->instance->outputs.items[0];
    if (!is_final(decoding) || port->use_count != 1 || !port->user || !port->user->kind->region)
        return (Box){0, 0, height, width};
    Sample later = *sample;
    sample_enter(&later, port->user);
    return port->user->kind->region(&later, height, width);
}

// Alpha is dropped and not blended, as Pillow's convert() does.
static void convert_pixel(const unsigned char *from, int has, unsigned char *to, int wants) {
    if (wants == 1) {
        to[0] = has < 3 ? from[0] : luma(from);
        return;
    }
    for (int c = 0; c < 3; c++)
        to[c] = from[has < 3 ? 0 : c];
    if (wants == 4)
        to[3] = has % 2 ? 255 : from[has - 1];
}

static void turn_and_convert(const Decoding *stored, int channels) {
    const int o = stored->orientation;
    const bool transposed = o > 4, flips_x = o == 2 || o == 3 || o == 7 || o == 8,
               flips_y = o == 3 || o == 4 || o == 6 || o == 7;
    const int64_t height = transposed ? stored->width : stored->height,
                  width = transposed ? stored->height : stored->width;
    unsigned char *to = datum_shape(stored->sample->arena, sample_output(stored->sample, 0),
                                    TYPE_U8, 3, (int64_t[]){height, width, channels});
    for (int64_t row = 0; row < height; row++) {
        for (int64_t column = 0; column < width; column++, to += channels) {
            int64_t y = transposed ? column : row, x = transposed ? row : column;
            y = flips_y ? stored->height - 1 - y : y;
            x = flips_x ? stored->width - 1 - x : x;
            convert_pixel(stored->pixels + (y * stored->width + x) * stored->channels,
                          stored->channels, to, channels);
        }
    }
}

static const char *other_format(Bytes file) {
    return !file.length                                              ? "the file is empty"
           : bytes_have(file, 0, "GIF8")                             ? "this is a GIF"
           : bytes_have(file, 0, "BM")                               ? "this is a BMP"
           : bytes_have(file, 4, "ftyp")                             ? "this is HEIC or AVIF"
           : bytes_have(file, 0, "II*") || bytes_have(file, 0, "MM") ? "this is TIFF"
           : bytes_have(file, 0, "<")                                ? "this looks like a web page"
                                      : "this is no image that is known";
}

static void decode(void *data) {
    Decoding *decoding = data;
    if (bytes_have(decoding->file, 0, "\xff\xd8\xff"))
        decode_jpeg(decoding);
    else if (bytes_have(decoding->file, 0, "\x89PNG"))
        decode_png(decoding);
    else if (bytes_have(decoding->file, 0, "RIFF") && bytes_have(decoding->file, 8, "WEBP"))
        decode_webp(decoding);
    else
        REFUSE_SAMPLE(decoding->sample, "%s; only JPEG, PNG and WebP can be decoded",
                      other_format(decoding->file));
}

static void run(Sample *sample) {
    const Tensor *input = &sample_input(sample, 0)->tensor;
    if (input->type != TYPE_U8 || input->rank != 1)
        REFUSE_SAMPLE(sample, "its input is %s, not the bytes of a file",
                      tensor_describe(sample->arena, input));
    const Decoder *decoder = sample->instance->self;
    Decoding decoding = {.sample = sample,
                         .file = {input->data, (size_t)input->dims[0]},
                         .turns = decoder->turns,
                         .orientation = 1};
    Errors *errors = arena_errors(sample->arena);
    if (!attempt(errors, decode, &decoding)) {
        sample->is_corrupt = errors->kind != ERROR_SYSTEM;
        fail_again(errors);
    }
    const int channels = decoder->channels;
    if (!is_final(&decoding))
        turn_and_convert(&decoding, channels);
    sample_output(sample, 0)->layout = LAYOUT_HWC;
    sample_output(sample, 0)->has_alpha = channels == 4;
}

const OperatorKind decode_image_kind = {"decode_image", "mode orient max_pixels", 1, create,
                                        .run = run};
