// JPEG, through libjpeg-turbo. Its errors unwind as ours do, and the arena frees its state.
#include "pipeline/image/image.h"

#ifdef TEMPRA_HAVE_JPEG

#include "base/text.h"

#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

// Chroma is smoothed with its neighbours, so this many pixels around a region are decoded with it.
enum { MARGIN = 4, MOST_SCANS = 500, MOST_SPARE_BYTES = 8 };

typedef struct {
    struct jpeg_decompress_struct info;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    const Sample *sample;
} Jpeg;

static void on_error(j_common_ptr info) {
    char message[JMSG_LENGTH_MAX];
    info->err->format_message(info, message);
    fail(arena_errors(((Jpeg *)info)->sample->arena),
         info->err->msg_code == JERR_OUT_OF_MEMORY ? ERROR_SYSTEM : ERROR_INPUT,
         "the JPEG cannot be decoded: %s", message);
}

// A wrong bit often makes the codes end before the data does. Cameras leave bytes over too, but
// only zeros, or a few. With restart markers libjpeg adds up those of all intervals, so its count
// says nothing.
static bool leaves_data_over(const struct jpeg_decompress_struct *info) {
    const int count = info->err->msg_parm.i[0];
    if (info->err->msg_code != JWRN_EXTRANEOUS_DATA || !info->input_scan_number ||
        info->restart_interval || count <= MOST_SPARE_BYTES)
        return false;
    // The source stands at the marker that follows them.
    const unsigned char *end = info->src->next_input_byte;
    for (int i = 1; i <= MOST_SPARE_BYTES; i++)
        if (end[-i] && end[-i] != 0xff)
            return true;
    return false;
}

// After these warnings libjpeg would go on with pixels that it makes up. Others are about headers.
static void on_message(j_common_ptr info, int level) {
    const int code = info->err->msg_code;
    if (level < 0 &&
        (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
         code == JWRN_MUST_RESYNC || code == JWRN_BOGUS_PROGRESSION ||
         code == JWRN_ARITH_BAD_CODE || leaves_data_over(&((const Jpeg *)info)->info)))
        on_error(info);
}

static void on_progress(j_common_ptr info) {
    const Jpeg *jpeg = (const Jpeg *)info;
    if (jpeg->info.input_scan_number > MOST_SCANS)
        REFUSE_SAMPLE(jpeg->sample, "the JPEG has more than %d scans", MOST_SCANS);
}

static void release(void *jpeg) {
    jpeg_destroy_decompress(jpeg);
}

// Adobe's files, which are all there are, store each ink as what it lets through.
static void from_cmyk(const unsigned char *inks, unsigned char *rgb, int64_t count) {
    for (int64_t i = 0; i < count; i++, inks += 4, rgb += 3)
        for (int c = 0; c < 3; c++)
            rgb[c] = (unsigned char)((inks[c] * inks[3] + 127) / 255);
}

static void read_rows(Jpeg *jpeg, const Decoding *decoding, Box box) {
    struct jpeg_decompress_struct *info = &jpeg->info;
    JDIMENSION left = (JDIMENSION)max_int(box.left - MARGIN, 0);
    JDIMENSION width = (JDIMENSION)min_int(box.left + box.width + MARGIN, decoding->width) - left;
    // A strip of a few pixels would be smoothed by another method than the whole is.
    if (width < decoding->width && width > 4 * MARGIN) {
        jpeg_crop_scanline(info, &left, &width);
    } else {
        left = 0;
        width = info->output_width;
    }
    unsigned char *line =
        datum_reserve(jpeg->sample->arena, &jpeg->sample->scratch[1], (size_t)4 * width);
    const bool is_cmyk = info->out_color_space == JCS_CMYK;
    if (box.top > MARGIN)
        jpeg_skip_scanlines(info, (JDIMENSION)(box.top - MARGIN));
    while (info->output_scanline < box.top + box.height) {
        unsigned char *row = decoding->pixels +
                             (info->output_scanline * decoding->width + left) * decoding->channels;
        jpeg_read_scanlines(info, is_cmyk ? &line : &row, 1);
        if (is_cmyk)
            from_cmyk(line, row, width);
    }
    // Damage often shows only at the end, so the rest of the file is parsed though it is not drawn.
    if (info->output_scanline + 1 < info->output_height)
        jpeg_skip_scanlines(info, info->output_height - 1 - info->output_scanline);
    while (info->output_scanline < info->output_height)
        jpeg_read_scanlines(info, &line, 1);
}

// EXIF may go on through several segments. Of XMP's the last counts, as in Pillow.
static int find_orientation(Arena *arena, const struct jpeg_decompress_struct *info) {
    static const char xmp_prefix[] = "http://ns.adobe.com/xap/1.0/";
    Text exif = {.arena = arena};
    Bytes xmp = {0};
    for (jpeg_saved_marker_ptr marker = info->marker_list; marker; marker = marker->next) {
        const size_t length = marker->data_length;
        if (length >= EXIF_PREFIX_BYTES && !memcmp(marker->data, EXIF_PREFIX, EXIF_PREFIX_BYTES))
            text_append(&exif, (const char *)marker->data + EXIF_PREFIX_BYTES,
                        length - EXIF_PREFIX_BYTES);
        else if (length >= sizeof xmp_prefix &&
                 !memcmp(marker->data, xmp_prefix, sizeof xmp_prefix))
            xmp = (Bytes){marker->data, length};
    }
    return orientation_in((Bytes){(const unsigned char *)exif.data, exif.length}, xmp);
}

void decode_jpeg(Decoding *decoding) {
    Arena *arena = arena_child(decoding->sample->arena);
    Jpeg *jpeg = NEW(arena, Jpeg);
    struct jpeg_decompress_struct *info = &jpeg->info;
    jpeg->sample = decoding->sample;
    info->err = jpeg_std_error(&jpeg->errors);
    jpeg->errors.error_exit = on_error;
    jpeg->errors.emit_message = on_message;
    arena_defer(arena, release, jpeg);
    jpeg_create_decompress(info);
    jpeg->progress.progress_monitor = on_progress;
    info->progress = &jpeg->progress;
    jpeg_mem_src(info, decoding->file.data, decoding->file.length);
    jpeg_save_markers(info, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(info, TRUE);
    if (decoding->turns)
        decoding->orientation = find_orientation(arena, info);
    if (info->num_components == 2 || info->num_components > 4)
        REFUSE_SAMPLE(decoding->sample, "the JPEG has %d components", info->num_components);
    const Box box = decoding_begin(decoding, info->image_height, info->image_width,
                                   info->num_components == 1 ? 1 : 3);
    jpeg_start_decompress(info);
    // A file of several scans is parsed whole in any case.
    read_rows(jpeg, decoding,
              jpeg_has_multiple_scans(info) ? (Box){0, 0, decoding->height, decoding->width} : box);
    jpeg_finish_decompress(info);
    arena_free(arena);
}

#else

void decode_jpeg(Decoding *decoding) {
    fail(arena_errors(decoding->sample->arena), ERROR_SYSTEM,
         "JPEG needs libjpeg-turbo: install libjpeg-dev and build Tempra again");
}

#endif
