// Reading files by mapping them, and writing them so that nobody sees half of one.
#ifndef TEMPRA_BASE_FILE_H
#define TEMPRA_BASE_FILE_H

#include "base/arena.h"

#include <string.h>

typedef struct {
    const unsigned char *data;
    size_t length;
} Bytes;

static inline Bytes string_bytes(const char *string) {
    return (Bytes){(const unsigned char *)string, strlen(string)};
}

static inline bool bytes_spell(Bytes bytes, const char *string) {
    return bytes.length == strlen(string) &&
           (!bytes.length || !memcmp(bytes.data, string, bytes.length));
}

static inline bool bytes_have(Bytes bytes, size_t offset, const char *string) {
    const size_t length = strlen(string);
    return bytes.length >= offset + length && !memcmp(bytes.data + offset, string, length);
}

// The file's contents, valid until the arena is freed. A pipe is read to its end. The file is
// entered in the open lists of uses.h.
Bytes file_map(Arena *arena, const char *path);
// The same without that, for a working file that the command itself is to replace.
Bytes file_map_unlisted(Arena *arena, const char *path);
// That, with the status that the file had before any of it was read.
struct stat;
Bytes file_map_with_status(Arena *arena, const char *path, struct stat *status);

// Creates a folder and its parents. `mode` applies to those that are new.
void make_directories(Arena *arena, const char *path, unsigned mode);

const char *path_join(Arena *arena, const char *directory, const char *name);
// "a/b.c" has the directory "a", the name "b.c" and the stem "b".
const char *path_directory(Arena *arena, const char *path);
const char *path_name(const char *path);
const char *path_stem(Arena *arena, const char *path);
// `extensions` are parted by spaces, and match in any case.
bool has_extension(const char *path, const char *extensions);

// These follow links.
bool is_folder(const char *path);
bool is_regular_file(const char *path);
// A device, a pipe or a socket.
bool is_special_file(const char *path);

typedef struct {
    const char *name;
    bool is_folder; // Or a link to one.
} FolderEntry;

typedef struct {
    FolderEntry *items; // Sorted by name, without "." and "..".
    size_t count, capacity;
    int error; // The value of errno if the folder could not be read to its end, and otherwise 0.
} Listing;

Listing list_folder(Arena *arena, const char *path);

// A file written under a temporary name. Unless committed, it is removed with its arena.
typedef struct OutputFile OutputFile;

OutputFile *output_open(Arena *arena, const char *directory);
// As output_open(), for a file that must outlast a power cut: committing syncs it and its folder.
// Its draft is named after `stem`, so one that a killed run left is replaced by the next run.
OutputFile *output_open_lasting(Arena *arena, const char *directory, const char *stem);
const char *lasting_draft(Arena *arena, const char *directory, const char *stem);
void output_write(OutputFile *file, const void *data, size_t bytes);
// Replaces bytes that were written before. Nothing may be appended afterwards.
void output_overwrite(OutputFile *file, size_t offset, const void *data, size_t bytes);
// Flushes and closes. Finish each of a set of files before committing any, so that a full disk
// leaves none of them.
void output_finish(OutputFile *file);
// Finishes the file if need be, and gives it its name within the directory. Fails rather than
// replace a special file.
void output_commit(OutputFile *file, const char *name);

// Opens, writes and commits. A special file is written to, and stays.
void file_write(Arena *arena, const char *path, const void *data, size_t bytes);

#endif
