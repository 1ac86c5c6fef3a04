// From emitted C to a library or a harness program, through the cache.
#ifndef TEMPRA_SESSION_BUILD_H
#define TEMPRA_SESSION_BUILD_H

#include "compile/compile.h"
#include "session/cache.h"
#include "session/toolchain.h"

// How to get C that implements runtime/host/host.h.
typedef struct Recipe {
    Digest key; // Of everything that decides what emit() writes.
    // Called only on a cache miss. The arena is freed before the C compiler starts.
    EmittedFiles (*emit)(Arena *arena, const void *data, const char *directory);
    const void *data;
    const Bindings *bindings; // For the sources of the user's operators, or NULL.
    bool threaded;            // Build with OpenMP.
    bool weights_file;        // The weights are wanted at run time, in a file of their own.
    // If its flash is to be measured: the same model as `tempra compile` writes it. Or NULL.
    const struct Recipe *firmware;
} Recipe;

typedef enum { PRODUCT_LIBRARY, PRODUCT_PROGRAM } Product;

// Paths in the cache's scratch folder. `weights` is NULL unless the recipe has a weights file.
typedef struct {
    const char *product, *weights;
} Built;

// A failure of the compiler is an ERROR_BUILD, which shows its message and the lines around it,
// and says where the files are kept.
Built build_cached(Arena *arena, Cache *cache, const Toolchain *toolchain, const Recipe *recipe,
                   Product product);

// A program of runtime/devices. Returns its path in the cache's scratch folder.
const char *build_helper(Arena *arena, Cache *cache, const Toolchain *toolchain,
                         const char *source);

// Links the model alone for a bare-metal target, with the library routines that it calls, and
// returns the bytes of flash that they take. Its entry point is `prefix`_run.
int64_t build_for_flash(Arena *arena, const Toolchain *toolchain, const Recipe *recipe,
                        const char *prefix);

// Writes the emitted files to `directory` and, beside them, a library named after the source.
// Returns their paths.
Words build_saved_library(Arena *arena, const Toolchain *toolchain, const Recipe *recipe,
                          const char *directory);

// Adds the sources of the user's operators as the compiler sees them, with all that they include.
void operator_sources_digest(Arena *arena, const Toolchain *toolchain, const Bindings *bindings,
                             Hasher *hasher);

// Writes an embedded file to its place under `directory`, and returns its path.
const char *write_embedded(Arena *arena, const char *directory, const char *name);

#endif
