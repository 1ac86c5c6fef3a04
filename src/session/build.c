// What a build is made of, and its keys in the cache.
#include "session/build.h"

#include "base/embedded.h"
#include "base/file.h"
#include "base/text.h"
#include "base/uses.h"
#include "session/compiler.h"
#include "session/flash.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *write_embedded(Arena *arena, const char *directory, const char *name) {
    const char *text = embedded_text(name), *path = path_join(arena, directory, name);
    ASSERT(arena_errors(arena), text);
    make_directories(arena, path_directory(arena, path), 0700);
    file_write(arena, path, text, strlen(text));
    return path;
}

static Digest make_key(const Build *build, const char *content, const char *role) {
    Hasher hasher = hasher_start();
    toolchain_digest(build->arena, build->toolchain, &hasher);
    hasher_add_string(&hasher, content);
    hasher_add_string(&hasher, role);
    return hasher_finish(&hasher);
}

// A file of runtime/, compiled once for each toolchain.
static const char *support_object(const Build *build, const char *source) {
    static const char *const headers[] = {
        "runtime/harness/harness.h", "runtime/harness/harness_board.h",
        "runtime/harness/harness_drive.h", "runtime/host/host.h", "kernels/common/status.h"};
    const char *object = arena_printf(build->arena, "%s.o", path_stem(build->arena, source));
    const Digest key = make_key(build, source, "object");
    if (!cache_fetch(build->cache, &key, object)) {
        for (size_t i = 0; i < COUNT_OF(headers); i++)
            write_embedded(build->arena, build->folder, headers[i]);
        write_embedded(build->arena, build->folder, source);
        Words flags = {0};
        words_split(build->arena, &flags,
                    target_is_bare_metal(&build->toolchain->target) ? "-c -DHARNESS_ON_BOARD"
                                                                    : "-c");
        run_compiler(build, &key, source, &flags, object);
        cache_store(build->cache, &key, object);
    }
    return in_scratch(build, object);
}

const char *build_helper(Arena *arena, Cache *cache, const Toolchain *toolchain,
                         const char *source) {
    const Build build = {arena, cache, toolchain, cache_scratch(cache)};
    const char *name = "helper.exe";
    toolchain_require_compiler(arena, toolchain);
    const Digest key = make_key(&build, source, name);
    if (!cache_fetch(cache, &key, name)) {
        write_embedded(arena, build.folder, "kernels/common/status.h");
        write_embedded(arena, build.folder, "kernels/gpu/opencl.h");
        write_embedded(arena, build.folder, source);
        Words flags = {0};
        words_split(arena, &flags, toolchain->target.tools->libraries);
        run_compiler(&build, &key, source, &flags, name);
        cache_store(cache, &key, name);
    }
    return in_scratch(&build, name);
}

// Programs for an emulator are linked statically, so that it needs no libraries of the target's.
static const char *program_flags(const Toolchain *toolchain) {
    const bool is_foreign = !target_runs_on_host(&toolchain->target);
    return is_foreign ? toolchain->target.cross.program_flags : "";
}

static void add_linker_script(const Build *build, Words *flags) {
    const char *script = build->toolchain->target.cross.linker_script;
    PUSH(build->arena, flags, "-T");
    PUSH(build->arena, flags, write_embedded(build->arena, build->folder, script));
}

static Words link_flags(const Build *build, const Recipe *recipe, Product product) {
    Arena *arena = build->arena;
    const Tools *tools = build->toolchain->target.tools;
    const CrossTools *cross = &build->toolchain->target.cross;
    Words flags = {0};
    if (product == PRODUCT_LIBRARY) {
        words_split(arena, &flags, tools->library_flags);
    } else {
        PUSH(arena, &flags, support_object(build, "runtime/harness/harness.c"));
        if (cross->startup) {
            PUSH(arena, &flags, support_object(build, cross->startup));
            add_linker_script(build, &flags);
        }
        words_split(arena, &flags, program_flags(build->toolchain));
    }
    if (recipe->threaded && !cross->is_standalone)
        words_split(arena, &flags, tools->thread_flags);
    words_split(arena, &flags, tools->libraries);
    return flags;
}

static const char *copy_name(Arena *arena, const char *name) {
    return name ? arena_printf(arena, "%s", name) : NULL;
}

static EmittedFiles emit(const Build *build, const Recipe *recipe) {
    Arena *arena = arena_child(build->arena);
    const EmittedFiles files = recipe->emit(arena, recipe->data, build->folder);
    const EmittedFiles names = {copy_name(build->arena, files.source),
                                copy_name(build->arena, files.header),
                                copy_name(build->arena, files.weights), files.unit_kernels};
    arena_free(arena);
    return names;
}

static void name_weights(const Build *build, const char *emitted, const char *name) {
    if (!emitted)
        file_write(build->arena, in_scratch(build, name), "", 0);
    else if (rename(in_scratch(build, emitted), in_scratch(build, name)) != 0)
        fail(arena_errors(build->arena), ERROR_SYSTEM, "cannot rename the weights file: %s",
             strerror(errno));
}

// The preprocessor marks each file that it enters with a line such as:  # 1 "dir/name.h" 1
static void enter_included_files(Arena *arena, const char *expanded) {
    static const char mark[] = "\n# 1 \"";
    for (const char *at = expanded; (at = strstr(at, mark));) {
        Text path = {.arena = arena};
        for (at += strlen(mark); *at && *at != '"'; at++) {
            at += *at == '\\' && at[1];
            text_append(&path, at, 1);
        }
        uses_read(arena, text_string(&path));
    }
}

// Only the preprocessor knows which files a source includes. A source that it rejects is left for
// the build to report, and gets a key that is never met again.
void operator_sources_digest(Arena *parent, const Toolchain *toolchain, const Bindings *bindings,
                             Hasher *hasher) {
    if (!bindings || !bindings->sources.count)
        return;
    toolchain_require_compiler(parent, toolchain);
    Arena *arena = arena_child(parent);
    const char *folder = cache_scratch(cache_open(arena));
    const char *source = path_join(arena, folder, "operators.c"),
               *output = path_join(arena, folder, "operators.i");
    Text text = {.arena = arena};
    text_put(&text, "#include <math.h>\n#include <stddef.h>\n#include <stdint.h>\n"
                    "#include <string.h>\n");
    for (size_t i = 0; i < bindings->sources.count; i++)
        text_printf(&text, "%s\n", bindings->sources.items[i]);
    file_write(arena, source, text.data, text.length);
    Words command = {0};
    words_append(arena, &command, &toolchain->compiler);
    const char *flags[] = {"-E", "-o", output, source};
    words_append(arena, &command, &(Words){flags, COUNT_OF(flags), 0});
    const ProcessResult result = process_run(arena, &command, NULL, 0);
    if (process_succeeded(&result) && access(output, F_OK) == 0) {
        const Bytes bytes = file_map(arena, output);
        const char *expanded = arena_string(arena, (const char *)bytes.data, bytes.length);
        hasher_add_string(hasher, replace_all(arena, expanded, folder, ""));
        enter_included_files(arena, expanded);
    } else {
        hasher_add_string(hasher, folder);
    }
    arena_free(arena);
}

static Digest content_of(const Build *build, const Recipe *recipe) {
    Hasher hasher = hasher_start();
    hasher_add_string(&hasher, recipe->key.hex);
    operator_sources_digest(build->arena, build->toolchain, recipe->bindings, &hasher);
    return hasher_finish(&hasher);
}

Built build_cached(Arena *arena, Cache *cache, const Toolchain *toolchain, const Recipe *recipe,
                   Product product) {
    const Build build = {arena, cache, toolchain, cache_scratch(cache)};
    // A compiler for Windows would add that ending if the name had none.
    const char *name = product == PRODUCT_LIBRARY ? "library.so" : "program.exe",
               *weights = "weights";
    toolchain_require_compiler(arena, toolchain);
    const Digest content = content_of(&build, recipe);
    const Digest key = make_key(&build, content.hex, name);
    const Digest weights_key = make_key(&build, content.hex, weights);
    const bool has_weights = !recipe->weights_file || cache_fetch(cache, &weights_key, weights);
    if (!cache_fetch(cache, &key, name) || !has_weights) {
        unlink(in_scratch(&build, name)); // If it was fetched, it is the entry's own file.
        const EmittedFiles files = emit(&build, recipe);
        const Words flags = link_flags(&build, recipe, product);
        if (files.weights && recipe->weights_file)
            cache_expect(cache, files.weights);
        run_compiler_in_units(&build, &key, &files, recipe->threaded, &flags, name);
        if (recipe->weights_file) {
            name_weights(&build, files.weights, weights);
            cache_store(cache, &weights_key, weights);
        }
        cache_store(cache, &key, name);
    }
    return (Built){in_scratch(&build, name),
                   recipe->weights_file ? in_scratch(&build, weights) : NULL};
}

int64_t build_for_flash(Arena *parent, const Toolchain *toolchain, const Recipe *recipe,
                        const char *prefix) {
    Arena *arena = arena_child(parent);
    Cache *cache = cache_open(arena);
    const Build build = {arena, cache, toolchain, cache_scratch(cache)};
    const char *name = "firmware";
    const Digest content = content_of(&build, recipe), key = make_key(&build, content.hex, name);
    if (!cache_fetch(cache, &key, name)) {
        const EmittedFiles files = emit(&build, recipe);
        Words flags = {0};
        add_linker_script(&build, &flags);
        words_split(arena, &flags,
                    arena_printf(arena, "%s -Wl,--entry=%s_run %s", program_flags(toolchain),
                                 prefix, toolchain->target.tools->libraries));
        run_compiler(&build, &key, files.source, &flags, name);
        cache_store(cache, &key, name);
    }
    const int64_t bytes = flash_bytes_of(arena, in_scratch(&build, name));
    arena_free(arena);
    return bytes;
}

Words build_saved_library(Arena *arena, const Toolchain *toolchain, const Recipe *recipe,
                          const char *directory) {
    if (toolchain->target.cross.is_standalone)
        fail(arena_errors(arena), ERROR_USAGE,
             "target %s has no shared libraries; leave out --shared", toolchain->target.name);
    toolchain_require_compiler(arena, toolchain);
    Cache *cache = cache_open(arena);
    const Build build = {arena, cache, toolchain, cache_scratch(cache)};
    const EmittedFiles files = emit(&build, recipe);
    const char *library = arena_printf(arena, "%s.so", path_stem(arena, files.source));
    const Words flags = link_flags(&build, recipe, PRODUCT_LIBRARY);
    run_compiler_in_units(&build, &recipe->key, &files, recipe->threaded, &flags, library);

    const char *names[] = {files.source, files.header, files.weights, library};
    OutputFile *outputs[COUNT_OF(names)] = {0};
    // This finds the headers that the compiler has read.
    Hasher unused = hasher_start();
    operator_sources_digest(arena, toolchain, recipe->bindings, &unused);
    Arena *claims = arena_child(arena);
    uses_open(claims, uses_new(claims));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (names[i])
            claim_emitted(claims, directory, names[i]);
    arena_free(claims);
    make_directories(arena, directory, 0777);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!names[i])
            continue;
        const Bytes bytes = file_map(arena, in_scratch(&build, names[i]));
        outputs[i] = output_open(arena, directory);
        output_write(outputs[i], bytes.data, bytes.length);
        output_finish(outputs[i]);
    }
    Words paths = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!names[i])
            continue;
        output_commit(outputs[i], names[i]);
        PUSH(arena, &paths, path_join(arena, directory, names[i]));
    }
    return paths;
}
