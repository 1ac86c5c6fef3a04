// Tensor data in other files. A model may come from anyone, and its weights end up in the output,
// so it may name only files within its own folder.
#include "formats/onnx/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    size_t index;
    Bytes bytes;
} ExternalFile;

// Returns NULL, with errno set, if there is no such file.
static const char *real_path(Arena *arena, const char *path) {
    char resolved[PATH_MAX];
    return realpath(path, resolved) ? arena_string(arena, resolved, strlen(resolved)) : NULL;
}

static bool is_absolute(const char *location) {
    return location[0] == '/' || location[0] == '\\' ||
           (location[1] == ':' && (location[2] == '/' || location[2] == '\\'));
}

static bool climbs_out(const char *location) {
    int64_t depth = 0;
    while (*location && depth >= 0) {
        const size_t length = strcspn(location, "/");
        if (length == 2 && strncmp(location, "..", 2) == 0)
            depth--;
        else if (length > (size_t)(location[0] == '.'))
            depth++;
        location += length + (location[length] == '/');
    }
    return depth < 0;
}

static bool is_within(const char *path, const char *folder) {
    const size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (length == 1 || path[length] == '/');
}

// In a Hugging Face cache, the model and its data are both links into one folder of blobs. So a
// link may also lead to a file that lies directly beside the real model.
static bool is_permitted(Reader *reader, const char *real) {
    Arena *arena = reader->arena;
    const char *folder = real_path(arena, reader->folder);
    if (folder && is_within(real, folder))
        return true;
    const char *model = reader->path ? real_path(arena, reader->path) : NULL;
    return model && strcmp(path_directory(arena, model), path_directory(arena, real)) == 0;
}

static const char *resolve(Reader *reader, const char *location) {
    Arena *arena = reader->arena;
    const char *shown = printable(arena, location);
    if (is_absolute(location))
        REFUSE(reader,
               "its external data has the absolute path %s; save the model again with a path "
               "relative to the model's folder",
               shown);
    if (climbs_out(location))
        REFUSE(reader,
               "the path of its external data, %s, leaves the model's folder; save the model "
               "again with its data beside it",
               shown);
    if (!reader->folder)
        REFUSE(reader,
               "it needs the external data file %s, but was read from memory; load the model by "
               "its path instead",
               shown);
    const char *path = path_join(arena, reader->folder, location), *real = real_path(arena, path);
    struct stat status;
    if (!real || stat(real, &status) != 0) {
        const int code = errno;
        REFUSE(reader,
               "cannot open its external data file %s: %s; copy or download that file along with "
               "the model",
               printable(arena, path), strerror(code));
    }
    if (!S_ISREG(status.st_mode))
        REFUSE(reader, "its external data, %s, is not a regular file", shown);
    if (!is_permitted(reader, real))
        REFUSE(reader,
               "its external data file %s is a link that leaves the model's folder; replace the "
               "link with a copy",
               shown);
    return real;
}

static const ExternalFile *open_external(Reader *reader, const char *location) {
    // One table serves for locations and real paths, since only the latter start with a slash.
    Table *files = &reader->external_files;
    ExternalFile *file = location[0] == '/' ? NULL : table_get(files, location);
    if (file)
        return file;
    const char *real = resolve(reader, location);
    file = table_get(files, real);
    if (!file) {
        file = NEW(reader->arena, ExternalFile);
        PUSH(reader->arena, &reader->external_paths, real);
        *file = (ExternalFile){reader->external_ranges.count, reader_map(reader, real)};
        if (is_lfs_pointer(file->bytes))
            REFUSE(reader, "its external data file %s is a Git LFS pointer; run `git lfs pull`",
                   printable(reader->arena, location));
        table_put(files, real, file);
    }
    table_put(files, location, file);
    return file;
}

static uint64_t parse_size(Reader *reader, const char *key, const char *text) {
    errno = 0;
    const uint64_t size = strtoull(text, NULL, 10);
    if (errno || !*text || text[strspn(text, "0123456789")])
        REFUSE(reader, "the %s of its external data, '%s', is not a number of bytes", key,
               printable(reader->arena, text));
    return size;
}

Bytes external_bytes(Reader *reader, Bytes message, size_t length) {
    const char *location = "";
    uint64_t offset = 0, stated_length = 0;
    for (Bytes entry; wire_next_bytes(reader->arena, &message, TENSOR_EXTERNAL_DATA, &entry);) {
        const char *key = read_name(reader, entry, ENTRY_KEY);
        const char *value = read_name(reader, entry, ENTRY_VALUE);
        if (strcmp(key, "location") == 0)
            location = value;
        else if (strcmp(key, "offset") == 0)
            offset = parse_size(reader, key, value);
        else if (strcmp(key, "length") == 0)
            stated_length = parse_size(reader, key, value);
    }
    if (!*location)
        REFUSE(reader, "its external data has no location; export the model again");
    if (stated_length && stated_length != length)
        REFUSE(reader, "its shape takes %zu bytes, but its external data has the length %" PRIu64,
               length, stated_length);
    const ExternalFile *file = open_external(reader, location);
    if (offset > file->bytes.length || length > file->bytes.length - offset)
        REFUSE(reader,
               "its external data file %s is too short: it has %zu bytes, but %zu are needed at "
               "offset %" PRIu64 "; download or copy it again",
               printable(reader->arena, location), file->bytes.length, length, offset);
    const Bytes bytes = {file->bytes.data + offset, length};
    PUSH(reader->arena, &reader->external_ranges, (ExternalRange){file->index, bytes});
    return bytes;
}

static int compare_ranges(const void *left, const void *right) {
    const ExternalRange *a = left, *b = right;
    if (a->file_index != b->file_index)
        return a->file_index < b->file_index ? -1 : 1;
    return (a->bytes.data > b->bytes.data) - (a->bytes.data < b->bytes.data);
}

const Bytes *external_used(Reader *reader, size_t *count) {
    ExternalRange *ranges = reader->external_ranges.items;
    const size_t range_count = reader->external_ranges.count;
    if (range_count)
        qsort(ranges, range_count, sizeof *ranges, compare_ranges);
    Bytes *used = NEW_ARRAY(reader->arena, Bytes, range_count);
    *count = 0;
    for (size_t i = 0; i < range_count; i++) {
        const Bytes bytes = ranges[i].bytes;
        if (i && ranges[i].file_index == ranges[i - 1].file_index) {
            Bytes *last = &used[*count - 1];
            const size_t start = (size_t)(bytes.data - last->data);
            if (start <= last->length) {
                if (start + bytes.length > last->length)
                    last->length = start + bytes.length;
                continue;
            }
        }
        used[(*count)++] = bytes;
    }
    return used;
}
