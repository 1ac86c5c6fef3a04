// Running the C compiler in a cache's scratch folder, and explaining its failures.
#ifndef TEMPRA_SESSION_COMPILER_H
#define TEMPRA_SESSION_COMPILER_H

#include "emit/files.h"
#include "session/cache.h"
#include "session/toolchain.h"

typedef struct {
    Arena *arena;
    Cache *cache;
    const Toolchain *toolchain;
    const char *folder; // The cache's scratch folder, within which all files are named.
} Build;

const char *in_scratch(const Build *build, const char *name);

// `flags` follow the source, as objects and libraries must. After a failure the folder is kept
// under `key`.
void run_compiler(const Build *build, const Digest *key, const char *source, const Words *flags,
                  const char *output);
// The same for a library, on all usable cores if the source has enough kernels to share out.
void run_compiler_in_units(const Build *build, const Digest *key, const EmittedFiles *files,
                           bool threaded, const Words *flags, const char *output);

#endif
