// The cache of built files, and the scratch folder in which one user of it works.
#ifndef TEMPRA_SESSION_CACHE_H
#define TEMPRA_SESSION_CACHE_H

#include "base/arena.h"
#include "base/digest.h"

typedef struct Cache Cache;

// Opens the cache, with a new scratch folder that is removed when the arena is freed.
Cache *cache_open(Arena *arena);
const char *cache_scratch(const Cache *cache);

// If there is a sound entry, puts it in the scratch folder as `name`, where eviction cannot take
// it away. A damaged entry is removed.
bool cache_fetch(Cache *cache, const Digest *key, const char *name);

// Starts writing such a file to the disk, so that entering it later need not wait.
void cache_expect(const Cache *cache, const char *name);

// Enters the scratch folder's file `name`, which must not change afterwards, and then trims the
// cache to its limit.
void cache_store(Cache *cache, const Digest *key, const char *name);

// Keeps the scratch folder, until it is evicted like an entry, and returns its new path.
const char *cache_keep_scratch(Cache *cache, const Digest *key);

// Removes the scratch folders that a process which has died left behind.
void cache_clean_up_after(Arena *arena, long process);

// Creates a folder within `parent` that is removed when the arena is freed.
const char *scratch_folder(Arena *arena, const char *parent);

// cache_folder.c: where the cache lives. We execute what we find there, so nobody else may be able
// to write to it.

// Creates and returns a private folder, as an absolute path. An unfit TEMPRA_CACHE_DIR is an error.
// Without that variable the usual places are tried in turn, and if none is fit the result is NULL.
const char *cache_folder_find(Arena *arena);

// TMPDIR, or /tmp.
const char *temporary_folder(Arena *arena);

#endif
