// Where the cache lives. We execute what we find there, so nobody else may be able to write to it.
#ifndef TEMPRA_SESSION_CACHE_FOLDER_H
#define TEMPRA_SESSION_CACHE_FOLDER_H

#include "base/arena.h"

// Creates and returns a private folder, as an absolute path. An unfit TEMPRA_CACHE_DIR is an error.
// Without that variable the usual places are tried in turn, and if none is fit the result is NULL.
const char *cache_folder_find(Arena *arena);

// TMPDIR, or /tmp.
const char *temporary_folder(Arena *arena);

#endif
