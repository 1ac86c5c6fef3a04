// A hash table from byte strings to pointers. It cannot be iterated, so its order never reaches
// the output.
#ifndef TEMPRA_BASE_TABLE_H
#define TEMPRA_BASE_TABLE_H

#include "base/arena.h"

// Start one as  Table table = {.arena = arena};
typedef struct {
    Arena *arena;
    struct TableEntry *entries;
    size_t count, capacity;
} Table;

// Returns the value, or NULL.
void *table_find(const Table *table, const void *key, size_t key_bytes);
// Adds or replaces a value. The key is copied.
void table_store(Table *table, const void *key, size_t key_bytes, const void *value);

// The same for terminated strings.
void *table_get(const Table *table, const char *key);
void table_put(Table *table, const char *key, const void *value);

#endif
