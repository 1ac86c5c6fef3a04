// Putting a model's files together, and into their folder all at once.
#include "emit/files.h"

#include "base/uses.h"
#include "emit/emitter.h"

#include <string.h>
#include <unistd.h>

// With the folder on the include path, the header would stand in for one that the source needs.
static void check_name(Arena *arena, const char *name) {
    static const char system_headers[] = " alloca endian features float limits math stdarg stddef "
                                         "stdint stdio stdlib string strings time ";
    bool plain = *name && !strstr(name, "??");
    for (const char *c = name; *c; c++)
        plain &= (unsigned char)*c >= ' ' && !strchr("\"\\/", *c);
    if (!plain || strstr(system_headers, arena_printf(arena, " %s ", name)))
        fail(arena_errors(arena), ERROR_INPUT,
             "'%s' cannot name the generated files, because it %s; choose another with --name",
             printable(arena, name),
             plain ? "would hide a system header" : "cannot be written in an #include");
}

static void check_entry_names(const Program *program) {
    static const char *const endings[] = {"run", "context", "load", "unload", "wait"};
    for (size_t i = 0; program->emitter->loads && i < COUNT_OF(endings); i++) {
        const char *name = arena_printf(program->arena, "%s_%s", program->prefix, endings[i]);
        if (library_defines(program->library, name))
            fail(arena_errors(program->arena), ERROR_INPUT,
                 "generated code needs the name %s for itself; choose another with --name", name);
    }
}

// An earlier compilation's included weights have another hash in their name, and no use now.
static void remove_stale_weights(const Program *program, const char *directory,
                                 const char *current) {
    const char *start = arena_printf(program->arena, "%s.", program->prefix);
    if (strcmp(program->prefix, program->options->name) != 0)
        return;
    const Listing files = list_folder(program->arena, directory);
    for (size_t i = 0; i < files.count; i++) {
        const char *name = files.items[i].name, *path = path_join(program->arena, directory, name);
        if (!starts_with(name, start) || (current && strcmp(name, current) == 0))
            continue;
        const char *hash = name + strlen(start);
        if (strspn(hash, "0123456789abcdef") == HASH_DIGITS &&
            strcmp(hash + HASH_DIGITS, ".weights") == 0 && !uses_has_read(path))
            unlink(path);
    }
}

void claim_emitted(Arena *arena, const char *directory, const char *name) {
    uses_claim(arena, "a generated file", path_join(arena, directory, name));
}

EmittedFiles emit_files(Arena *arena, Bundle *bundle, const CompileOptions *options,
                        const Emitter *emitter, const char *directory) {
    check_name(arena, options->name);
    Arena *scratch = arena_child(arena);
    Program *program = program_new(scratch, bundle, options, emitter);
    check_entry_names(program);
    // The user's operators may come with files in the compiler's command, which -c would refuse.
    program->in_units = emitter->has_units && options->hosts_team && !program->paths.count &&
                        !options->bindings.operators.count;
    EmittedFiles names = {arena_printf(arena, "%s.%s", options->name, emitter->extension),
                          arena_printf(arena, "%s.h", options->name), NULL, 0};
    Arena *claims = arena_child(scratch);
    uses_open(claims, uses_new(claims));
    claim_emitted(claims, directory, names.source);
    claim_emitted(claims, directory, names.header);
    make_directories(scratch, directory, 0777);
    OutputFile *weights = NULL;
    if (program->storage == STORED_BY_ASSEMBLER || program->storage == STORED_BY_CALLER) {
        weights = output_open(scratch, directory);
        names.weights = arena_printf(arena, "%s", write_weights_file(program, weights));
        output_finish(weights);
        // Its name may hold a hash of what was just drafted.
        claim_emitted(claims, directory, names.weights);
    }
    OutputFile *source = output_open(scratch, directory), *header = output_open(scratch, directory);
    write_source(program, source);
    names.unit_kernels = program->in_units ? program->kernel_count : 0;
    const char *declarations = header_text(program);
    output_write(header, declarations, strlen(declarations));
    output_finish(source);
    output_finish(header);
    if (weights)
        output_commit(weights, names.weights);
    output_commit(header, names.header);
    output_commit(source, names.source);
    remove_stale_weights(program, directory, names.weights);
    arena_free(scratch);
    return names;
}
