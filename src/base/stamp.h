// What a file is like, by its status alone. This tells whether it has changed without reading it.
#ifndef TEMPRA_BASE_STAMP_H
#define TEMPRA_BASE_STAMP_H

#include "base/file.h"

typedef struct FileStamp {
    const char *path; // Without links.
    int64_t file[2];  // Its device and inode.
    int64_t state[5]; // Its size, and the times of the last write and of the last change.
    Bytes mapping;
} FileStamp;

// As file_map(). The stamp's path is left NULL if the bytes are not a mapping, as for a pipe.
Bytes file_map_stamped(Arena *arena, const char *path, FileStamp *stamp);

// Takes the pages that were read out of the process, until they are read again.
void stamp_give_back_pages(const FileStamp *stamp);

// Whether each path leads to the same file, as it was.
bool stamps_hold(const FileStamp *stamps, size_t count);
// Whether the path leads to the same file, but that was written. Removing or replacing is not
// writing.
bool stamp_was_written(const FileStamp *stamp);

// Makes sure that any write from now on changes its file's stamp, which may take some milliseconds.
// Returns false if the file system cannot promise that.
bool stamps_settle(const FileStamp *stamps, size_t count);

#endif
