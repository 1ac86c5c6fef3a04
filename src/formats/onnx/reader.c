// The state of one read, its error context, and the kinds of field that many messages have.
#include "formats/onnx/reader.h"

#include <inttypes.h>
#include <string.h>

Reader reader_of_bytes(Arena *arena, Bytes bytes, const char *label, const char *folder) {
    return (Reader){.arena = arena,
                    .bytes = bytes,
                    .label = printable(arena, label),
                    .folder = folder && !*folder ? "." : folder,
                    .external_files = {.arena = arena}};
}

Bytes reader_map(Reader *reader, const char *path) {
    FileStamp stamp;
    const Bytes bytes = file_map_stamped(reader->arena, path, &stamp);
    if (stamp.path)
        PUSH(reader->arena, &reader->stamps, stamp);
    return bytes;
}

Reader reader_of_file(Arena *arena, const char *path) {
    Reader reader = reader_of_bytes(arena, (Bytes){0}, path, path_directory(arena, path));
    reader.bytes = reader_map(&reader, path);
    reader.path = path;
    return reader;
}

typedef struct {
    Reader *reader;
    ReadItem *read;
    void *item;
} Job;

static void run_job(void *data) {
    const Job *job = data;
    job->read(job->reader, job->reader->bytes, job->item);
}

void reader_run(Reader *reader, ReadItem *read, void *item) {
    Errors *errors = arena_errors(reader->arena);
    if (attempt(errors, run_job, &(Job){reader, read, item}))
        return;
    if (reader->subject.name)
        fail(errors, errors->kind, "%s: %s '%s': %s", reader->label, reader->subject.noun,
             printable(reader->arena, reader->subject.name), errors->message);
    fail(errors, errors->kind, "%s: %s", reader->label, errors->message);
}

void reader_descend(Reader *reader) {
    if (reader->depth++ > MAX_NESTING)
        UNSUPPORTED(reader, "nesting is past the limit of %d levels", MAX_NESTING);
}

void read_into(Reader *reader, Bytes message, uint32_t number, ReadItem *read, void *items,
               size_t item_bytes) {
    char *item = items;
    for (Bytes bytes; wire_next_bytes(reader->arena, &message, number, &bytes); item += item_bytes)
        read(reader, bytes, item);
}

void *read_list(Reader *reader, Bytes message, uint32_t number, ReadItem *read, size_t item_bytes,
                size_t *count) {
    *count = wire_count(reader->arena, message, number);
    void *items = arena_alloc(reader->arena, *count, item_bytes);
    read_into(reader, message, number, read, items, item_bytes);
    return items;
}

static const char *terminated(Reader *reader, Bytes bytes) {
    return bytes.length ? arena_string(reader->arena, (const char *)bytes.data, bytes.length) : "";
}

static void copy_name(Reader *reader, Bytes bytes, void *item) {
    const char *name = terminated(reader, bytes);
    if (strlen(name) != bytes.length)
        REFUSE(reader, "the name that starts '%s' holds a NUL character; rename it",
               printable(reader->arena, name));
    *(const char **)item = name;
}

static void copy_string(Reader *reader, Bytes bytes, void *item) {
    *(String *)item = (String){terminated(reader, bytes), bytes.length};
}

const char *read_name(Reader *reader, Bytes message, uint32_t number) {
    const char *name;
    copy_name(reader, wire_bytes(reader->arena, message, number), (void *)&name);
    return name;
}

const char *const *read_names(Reader *reader, Bytes message, uint32_t number, size_t *count) {
    return (const char *const *)read_list(reader, message, number, copy_name, sizeof(char *),
                                          count);
}

const char *read_text(Reader *reader, Bytes message, uint32_t number) {
    return terminated(reader, wire_bytes(reader->arena, message, number));
}

const String *read_strings(Reader *reader, Bytes message, uint32_t number, size_t *count) {
    return read_list(reader, message, number, copy_string, sizeof(String), count);
}

Type read_element_type(Reader *reader, Bytes message, uint32_t number) {
    const int64_t type = wire_integer(reader->arena, message, number);
    if (type < 0 || type >= TYPE_COUNT)
        UNSUPPORTED(reader,
                    "element type %" PRId64 " is not one that this version of Tempra knows; export "
                    "the model at IR version 14 or lower",
                    type);
    return (Type)type;
}
