// Which way up an image is stored. As in Pillow, EXIF's tag decides, even if its value means
// nothing. Only without that tag does XMP's tiff:Orientation count.
#include "pipeline/image/image.h"

#include <string.h>

enum { ORIENTATION_TAG = 0x112, ENTRY_BYTES = 12, ABSENT = -1 };
// The types of TIFF 6.0, section 2.
enum { SHORT = 3, LONG, RATIONAL, SIGNED_BYTE, SIGNED_SHORT = 8, SIGNED_LONG, SIGNED_RATIONAL };

// Zero past the end.
static size_t tiff_number(Bytes tiff, size_t offset, size_t bytes) {
    size_t number = 0;
    for (size_t i = 0; i < bytes && offset < tiff.length && bytes <= tiff.length - offset; i++)
        number = number << 8 | tiff.data[offset + (tiff.data[0] == 'M' ? i : bytes - 1 - i)];
    return number;
}

// The first of an entry's values, or 0 unless that is a whole number. They lie in the entry if they
// fit in its last four bytes, which otherwise say where they are.
static size_t first_value(Bytes tiff, size_t entry) {
    const size_t type = tiff_number(tiff, entry + 2, 2), count = tiff_number(tiff, entry + 4, 4),
                 elsewhere = tiff_number(tiff, entry + 8, 4);
    if (type == RATIONAL || type == SIGNED_RATIONAL) {
        const size_t above = tiff_number(tiff, elsewhere, 4),
                     below = tiff_number(tiff, elsewhere + 4, 4);
        return below && above % below == 0 ? above / below : 0;
    }
    const size_t bytes = type == SHORT || type == SIGNED_SHORT ? 2
                         : type == LONG || type == SIGNED_LONG ? 4
                                                               : type == SIGNED_BYTE;
    return bytes ? tiff_number(tiff, count > 4 / bytes ? elsewhere : entry + 8, bytes) : 0;
}

static int64_t in_exif(Bytes tiff) {
    // JPEG's prefix, which some programs copy to other formats.
    while (tiff.length >= EXIF_PREFIX_BYTES && !memcmp(tiff.data, EXIF_PREFIX, EXIF_PREFIX_BYTES))
        tiff = (Bytes){tiff.data + EXIF_PREFIX_BYTES, tiff.length - EXIF_PREFIX_BYTES};
    if (!bytes_have(tiff, 0, "II") && !bytes_have(tiff, 0, "MM"))
        return ABSENT;
    const size_t directory = tiff_number(tiff, 4, 4), count = tiff_number(tiff, directory, 2);
    int64_t found = ABSENT;
    for (size_t i = 0, entry = directory + 2; i < count && entry + ENTRY_BYTES <= tiff.length;
         i++, entry += ENTRY_BYTES)
        if (tiff_number(tiff, entry, 2) == ORIENTATION_TAG && tiff_number(tiff, entry + 4, 4))
            found = (int64_t)first_value(tiff, entry);
    return found;
}

// As an attribute, tiff:Orientation="6", or as an element, <tiff:Orientation>6.
static int in_xmp(Bytes xmp) {
    static const char name[] = "tiff:Orientation";
    for (size_t at = 0; at < xmp.length; at++) {
        if (xmp.data[at] != (unsigned char)*name || !bytes_have(xmp, at, name))
            continue;
        const size_t end = at + strlen(name), digit = bytes_have(xmp, end, "=\"") ? end + 2
                                                      : bytes_have(xmp, end, ">") ? end + 1
                                                                                  : xmp.length;
        if (digit < xmp.length && xmp.data[digit] >= '0' && xmp.data[digit] <= '9')
            return xmp.data[digit] - '0';
    }
    return ABSENT;
}

int orientation_in(Bytes exif, Bytes xmp) {
    const int64_t tag = in_exif(exif), value = tag == ABSENT ? in_xmp(xmp) : tag;
    return value >= 1 && value <= 8 ? (int)value : 1;
}
