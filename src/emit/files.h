// The files that a model is compiled to.
#ifndef TEMPRA_EMIT_FILES_H
#define TEMPRA_EMIT_FILES_H

#include "target/options.h"

struct Bundle;
struct Emitter;

// Names within the output folder. `weights` is NULL when they are in the source.
typedef struct {
    const char *source, *header, *weights;
    size_t unit_kernels; // If it can be built in units (kernels/cpu/units.h), the kernels to share.
} EmittedFiles;

// Claims one of them, in the innermost list of base/uses.h.
void claim_emitted(Arena *arena, const char *directory, const char *name);

// Writes the files, creating the folder if need be. After a failure there are none.
EmittedFiles emit_files(Arena *arena, struct Bundle *bundle, const CompileOptions *options,
                        const struct Emitter *emitter, const char *directory);

#endif
