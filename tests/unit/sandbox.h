// Runs a cmocka test with a fresh arena, inside an empty temporary folder, and catches failures.
#ifndef TEMPRA_TESTS_SANDBOX_H
#define TEMPRA_TESTS_SANDBOX_H

#include "base/file.h"
#include "base/text.h"

#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// cmocka needs the headers above, and has a fail() of its own.
#include <cmocka.h>
#undef fail

static Errors errors;
static Arena *arena;

static inline int remove_entry(const char *path, const struct stat *status, int kind,
                               struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static inline void call_test(void *data) {
    (*(void (**)(void))data)();
}

// Each test runs inside attempt(), so an unexpected error fails it with the message.
static inline void run_in_sandbox(void **state) {
    errors = (Errors){0};
    arena = arena_new(&errors);
    const char *parent = getenv("TMPDIR");
    char *folder = arena_printf(arena, "%s/tempra-XXXXXX", parent && *parent ? parent : "/tmp");
    assert_non_null(mkdtemp(folder));
    assert_int_equal(chdir(folder), 0);
    const bool passed = attempt(&errors, call_test, *state);
    assert_int_equal(chdir("/"), 0);
    assert_int_equal(nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
    arena_free(arena);
    if (!passed)
        assert_string_equal(errors.message, "no error");
}

#define SANDBOXED(test)                                                \
    {                                                                  \
#test, run_in_sandbox, NULL, NULL, (void *)&(void (*)(void)) { \
            test                                                       \
        }                                                              \
    }

static inline void assert_fails(void (*body)(void *data), void *data, ErrorKind kind,
                                const char *words) {
    if (attempt(&errors, body, data))
        assert_string_equal("no error", words);
    if (!strstr(errors.message, words))
        assert_string_equal(errors.message, words);
    assert_int_equal(errors.kind, kind);
}

// The bytes of a string literal, which may hold NULs.
#define LITERAL(text) ((Bytes){(const unsigned char *)(text), sizeof(text) - 1})

static inline void save(const char *path, Bytes bytes) {
    make_directories(arena, path_directory(arena, path), 0777);
    file_write(arena, path, bytes.data, bytes.length);
}

#endif
