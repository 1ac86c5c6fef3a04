// Files on POSIX systems.
#include "base/file.h"

#include "base/text.h"
#include "base/uses.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// A protobuf message cannot be longer, and an endless stream must not take all memory.
#define LONGEST_STREAM ((size_t)1 << 31)

typedef struct {
    int descriptor;
    void *mapping;
    size_t length;
} InputFile;

struct OutputFile {
    Arena *arena;
    const char *directory, *temporary;
    FILE *stream;
    bool lasting;
};

static _Noreturn void fail_on(Arena *arena, ErrorKind kind, const char *action, const char *path) {
    const int code = errno;
    fail(arena_errors(arena), kind, "cannot %s %s: %s", action, printable(arena, path),
         strerror(code));
}

static void release_input(void *resource) {
    InputFile *file = resource;
    if (file->descriptor >= 0)
        close(file->descriptor);
    if (file->mapping)
        munmap(file->mapping, file->length);
    *file = (InputFile){.descriptor = -1};
}

static Bytes read_stream(Arena *arena, int descriptor, const char *path) {
    Text text = {.arena = arena};
    char chunk[16384];
    for (ssize_t got; (got = read(descriptor, chunk, sizeof chunk)) != 0;) {
        if (got < 0 && errno != EINTR)
            fail_on(arena, ERROR_INPUT, "read", path);
        if (text.length > LONGEST_STREAM)
            fail(arena_errors(arena), ERROR_UNSUPPORTED,
                 "%s is a stream of more than 2 GiB; save it to a file first",
                 printable(arena, path));
        text_append(&text, chunk, got < 0 ? 0 : (size_t)got);
    }
    return (Bytes){(const unsigned char *)text_string(&text), text.length};
}

Bytes file_map_with_status(Arena *arena, const char *path, struct stat *status) {
    InputFile *file = NEW(arena, InputFile);
    file->descriptor = -1;
    arena_defer(arena, release_input, file);
    file->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (file->descriptor < 0 || fstat(file->descriptor, status) != 0)
        fail_on(arena, ERROR_INPUT, "open", path);
    if (S_ISCHR(status->st_mode))
        fail(arena_errors(arena), ERROR_INPUT, "%s is a device, not a file",
             printable(arena, path));
    Bytes bytes;
    if (S_ISREG(status->st_mode) && status->st_size > 0) {
        file->length = (size_t)status->st_size;
        void *mapping = mmap(NULL, file->length, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
        if (mapping == MAP_FAILED)
            fail_on(arena, ERROR_SYSTEM, "map", path);
        file->mapping = mapping;
        bytes = (Bytes){mapping, file->length};
    } else {
        bytes = read_stream(arena, file->descriptor, path);
    }
    close(file->descriptor);
    file->descriptor = -1;
    return bytes;
}

Bytes file_map_unlisted(Arena *arena, const char *path) {
    return file_map_with_status(arena, path, &(struct stat){0});
}

Bytes file_map(Arena *arena, const char *path) {
    uses_read(arena, path);
    return file_map_unlisted(arena, path);
}

void make_directories(Arena *arena, const char *path, unsigned mode) {
    const size_t length = strlen(path);
    char *partial = arena_string(arena, path, length);
    for (size_t i = 1; i <= length; i++) {
        if (path[i] != '/' && i < length)
            continue;
        partial[i] = '\0';
        if (mkdir(partial, (mode_t)mode) != 0) {
            const int code = errno == EEXIST ? ENOTDIR : errno;
            if (!is_folder(partial)) {
                errno = code;
                fail_on(arena, ERROR_SYSTEM, "create the folder", partial);
            }
        }
        partial[i] = path[i];
    }
}

const char *path_join(Arena *arena, const char *directory, const char *name) {
    const size_t length = strlen(directory);
    const bool separated = !length || directory[length - 1] == '/';
    return arena_printf(arena, "%s%s%s", directory, separated ? "" : "/", name);
}

const char *path_directory(Arena *arena, const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? arena_string(arena, path, slash == path ? 1 : (size_t)(slash - path)) : ".";
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *path_stem(Arena *arena, const char *path) {
    const char *name = path_name(path), *dot = strrchr(name, '.');
    return dot && dot != name ? arena_string(arena, name, (size_t)(dot - name)) : name;
}

bool has_extension(const char *path, const char *extensions) {
    const char *dot = strrchr(path_name(path), '.');
    return dot && word_index(extensions, dot + 1) >= 0;
}

bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool is_regular_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

static void close_folder(void *folder) {
    closedir(folder);
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const FolderEntry *)left)->name, ((const FolderEntry *)right)->name);
}

Listing list_folder(Arena *arena, const char *path) {
    Arena *scratch = arena_child(arena);
    DIR *folder = opendir(path);
    Listing listing = {.error = errno};
    if (folder)
        arena_defer(scratch, close_folder, folder);
    while (folder) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        listing.error = errno;
        if (!entry)
            break;
        const char *name = entry->d_name;
        // Asking about each file would make a large data set slow to open.
        const bool is_unknown = entry->d_type == DT_UNKNOWN || entry->d_type == DT_LNK;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
            PUSH(arena, &listing,
                 (FolderEntry){arena_string(arena, name, strlen(name)),
                               is_unknown ? is_folder(path_join(scratch, path, name))
                                          : entry->d_type == DT_DIR});
    }
    arena_free(scratch);
    if (listing.count)
        qsort(listing.items, listing.count, sizeof *listing.items, by_name);
    return listing;
}

bool is_special_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode);
}

static void release_output(void *resource) {
    const OutputFile *file = resource;
    if (file->stream)
        fclose(file->stream);
    if (file->temporary)
        unlink(file->temporary);
}

OutputFile *output_open(Arena *arena, const char *directory) {
    OutputFile *file = NEW(arena, OutputFile);
    *file = (OutputFile){.arena = arena, .directory = directory};
    arena_defer(arena, release_output, file);
    // Not mkstemp(), whose files ignore the user's umask.
    for (unsigned serial = 0;; serial++) {
        const char *name = arena_printf(arena, ".tempra-%ld-%u.tmp", (long)getpid(), serial);
        const char *path = path_join(arena, directory, name);
        file->stream = fopen(path, "wbxe");
        if (file->stream) {
            file->temporary = path;
            return file;
        }
        if (errno != EEXIST)
            fail_on(arena, ERROR_SYSTEM, "write in", directory);
    }
}

const char *lasting_draft(Arena *arena, const char *directory, const char *stem) {
    return path_join(arena, directory, arena_printf(arena, ".%.200s.tmp", stem));
}

OutputFile *output_open_lasting(Arena *arena, const char *directory, const char *stem) {
    OutputFile *file = NEW(arena, OutputFile);
    *file = (OutputFile){arena, directory, lasting_draft(arena, directory, stem), NULL, true};
    arena_defer(arena, release_output, file);
    unlink(file->temporary);
    file->stream = fopen(file->temporary, "wbxe");
    if (!file->stream)
        fail_on(arena, ERROR_SYSTEM, "write in", directory);
    return file;
}

void output_write(OutputFile *file, const void *data, size_t bytes) {
    if (bytes && fwrite(data, 1, bytes, file->stream) != bytes)
        fail_on(file->arena, ERROR_SYSTEM, "write in", file->directory);
}

void output_overwrite(OutputFile *file, size_t offset, const void *data, size_t bytes) {
    if (fseeko(file->stream, (off_t)offset, SEEK_SET) != 0)
        fail_on(file->arena, ERROR_SYSTEM, "write in", file->directory);
    output_write(file, data, bytes);
}

void output_finish(OutputFile *file) {
    FILE *stream = file->stream;
    if (stream && file->lasting && (fflush(stream) != 0 || fsync(fileno(stream)) != 0))
        fail_on(file->arena, ERROR_SYSTEM, "write in", file->directory);
    file->stream = NULL;
    if (stream && fclose(stream) != 0)
        fail_on(file->arena, ERROR_SYSTEM, "write in", file->directory);
}

void output_commit(OutputFile *file, const char *name) {
    output_finish(file);
    const char *path = path_join(file->arena, file->directory, name);
    if (is_special_file(path))
        fail(arena_errors(file->arena), ERROR_SYSTEM, "cannot write %s: it is a device or a pipe",
             printable(file->arena, path));
    if (rename(file->temporary, path) != 0)
        fail_on(file->arena, ERROR_SYSTEM, "write", path);
    file->temporary = NULL;
    // Some file systems cannot sync a folder, and then nothing more can be done.
    const int folder = file->lasting ? open(file->directory, O_RDONLY | O_CLOEXEC) : -1;
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
}

static void write_in_place(Arena *arena, const char *path, const void *data, size_t bytes) {
    FILE *stream = fopen(path, "wbe");
    const bool written = stream && fwrite(data, 1, bytes, stream) == bytes;
    if (!stream || fclose(stream) != 0 || !written)
        fail_on(arena, ERROR_SYSTEM, "write", path);
}

void file_write(Arena *arena, const char *path, const void *data, size_t bytes) {
    if (is_special_file(path)) {
        write_in_place(arena, path, data, bytes);
        return;
    }
    OutputFile *file = output_open(arena, path_directory(arena, path));
    output_write(file, data, bytes);
    output_commit(file, path_name(path));
}
