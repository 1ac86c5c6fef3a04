// The cache: where it lives, what it keeps, and what races and kills leave behind.
#include "base/process.h"
#include "session/cache.h"

#include "sandbox.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { ENTRY_BYTES = 1000 };

static void use_cache(const char *folder, const char *size) {
    setenv("TEMPRA_CACHE_DIR", folder, 1);
    setenv("TEMPRA_CACHE_SIZE", size, 1);
}

static Digest key_of(int number) {
    Digest key = {0};
    snprintf(key.hex, sizeof key.hex, "%032d", number);
    return key;
}

static void store(int number) {
    Arena *own = arena_child(arena);
    Cache *cache = cache_open(own);
    char data[ENTRY_BYTES];
    memset(data, number, sizeof data);
    file_write(own, path_join(own, cache_scratch(cache), "file"), data, sizeof data);
    const Digest key = key_of(number);
    cache_store(cache, &key, "file");
    arena_free(own);
}

static bool holds(int number) {
    Arena *own = arena_child(arena);
    Cache *cache = cache_open(own);
    const Digest key = key_of(number);
    const bool found = cache_fetch(cache, &key, "file");
    if (found) {
        const Bytes data = file_map(own, path_join(own, cache_scratch(cache), "file"));
        ASSERT(&errors, data.length == ENTRY_BYTES && data.data[ENTRY_BYTES - 1] == number);
    }
    arena_free(own);
    return found;
}

static const char *in_cache(const char *name) {
    return arena_printf(arena, "cache/builds-%lu/%s", (unsigned long)geteuid(), name);
}

static const char *in_entry(int number, const char *name) {
    return in_cache(arena_printf(arena, "%032d/%s", number, name));
}

static size_t count_matches(const char *pattern) {
    glob_t found;
    const size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static void set_date(const char *path, time_t date) {
    assert_int_equal(utimensat(AT_FDCWD, path, (struct timespec[]){{date, 0}, {date, 0}}, 0), 0);
}

static void open_cache(void *data) {
    (void)data;
    cache_open(arena);
}

static void entries_are_private_and_leave_no_scratch(void) {
    use_cache("cache", "");
    assert_false(holds(1));
    store(1);
    assert_true(holds(1));
    assert_int_equal(count_matches(in_cache("*")), 1);
    struct stat status;
    assert_int_equal(stat(in_cache(""), &status), 0);
    assert_int_equal(status.st_mode & 0777, 0700);
}

static void every_kind_of_damage_is_a_miss(void) {
    use_cache("cache", "");
    for (int i = 1; i <= 4; i++)
        store(i);
    save(in_entry(1, "product"), (Bytes){NEW_ARRAY(arena, unsigned char, 1000), ENTRY_BYTES});
    save(in_entry(2, "digest"), LITERAL(""));
    unlink(in_entry(3, "product"));
    unlink(in_entry(4, "digest"));
    for (int i = 1; i <= 4; i++) {
        assert_false(holds(i));
        store(i);
        assert_true(holds(i));
    }
}

static void the_least_recently_used_goes_first(void) {
    use_cache("cache", "3K");
    save("cache/notes.txt", LITERAL("the user's"));
    for (int i = 1; i <= 3; i++) {
        store(i);
        set_date(in_entry(i, "digest"), 1000 + i);
    }
    assert_true(holds(1));
    store(4);
    assert_false(holds(2));
    assert_true(holds(1) && holds(3) && holds(4));
    use_cache("cache", "0");
    store(5);
    assert_true(holds(5));
    assert_int_equal(count_matches(in_cache("*")), 1);
    assert_int_equal(access("cache/notes.txt", F_OK), 0);
    use_cache("cache", "3 GB");
    assert_fails(open_cache, NULL, ERROR_USAGE, "not a size");
}

static void a_fetched_file_outlives_its_eviction(void) {
    use_cache("cache", "0");
    store(1);
    Cache *cache = cache_open(arena);
    const Digest key = key_of(1);
    assert_true(cache_fetch(cache, &key, "file"));
    store(2);
    assert_false(holds(1));
    assert_int_equal(file_map(arena, path_join(arena, cache_scratch(cache), "file")).data[0], 1);
}

static void only_abandoned_scratch_is_swept(void) {
    use_cache("cache", "");
    const char *live = cache_scratch(cache_open(arena));
    save(in_cache("work-killed/half.c"), LITERAL("int"));
    save(in_cache("work-recent/half.c"), LITERAL("int"));
    set_date(in_cache("work-killed"), 1000);
    set_date(live, 1000);
    // Another machine sees only the lock on this file.
    const int lock = open(path_join(arena, live, "lock"), O_RDWR);
    assert_true(lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) != 0);
    close(lock);
    store(1);
    assert_int_equal(count_matches(in_cache("work-killed")), 0);
    assert_int_equal(count_matches(in_cache("work-*")), 2);
}

static void churn(void *data) {
    (void)data;
    for (int i = 0; i < 150; i++)
        if (!holds(i % 5))
            store(i % 5);
}

static void racing_processes_see_whole_entries_or_none(void) {
    use_cache("cache", "3K");
    pid_t children[4];
    for (size_t i = 0; i < COUNT_OF(children); i++) {
        children[i] = fork();
        if (children[i] == 0)
            _exit(!attempt(&errors, churn, NULL));
    }
    for (size_t i = 0; i < COUNT_OF(children); i++) {
        int status;
        assert_int_equal(waitpid(children[i], &status, 0), children[i]);
        assert_int_equal(status, 0);
    }
    assert_int_equal(count_matches(in_cache("work-*")), 0);
}

static void a_chosen_folder_that_others_control_is_refused(void) {
    use_cache("cache", "");
    assert_int_equal(mkdir("cache", 0700) | chmod("cache", 0777), 0);
    assert_fails(open_cache, NULL, ERROR_SYSTEM, "can be written by other users");
    assert_int_equal(chmod("cache", 0755), 0);
    if (chown("cache", geteuid() + 1, (gid_t)-1) == 0)
        assert_fails(open_cache, NULL, ERROR_SYSTEM, "belongs to another user");
}

static void assert_scratch_is_in(const char *folder) {
    const char *expected = path_absolute(arena, folder), *found = cache_scratch(cache_open(arena));
    assert_string_equal(arena_printf(arena, "%.*s", (int)strlen(expected), found), expected);
}

// It changes the environment for good, so it comes last.
static void unfit_default_folders_are_passed_over(void) {
    use_cache("", "");
    make_directories(arena, "temporary", 0700);
    setenv("XDG_CACHE_HOME", path_absolute(arena, "xdg"), 1);
    setenv("HOME", path_absolute(arena, "home"), 1);
    setenv("TMPDIR", path_absolute(arena, "temporary"), 1);
    assert_scratch_is_in("xdg/tempra/builds-");
    assert_int_equal(chmod("xdg/tempra", 0777), 0);
    assert_scratch_is_in("home/.cache/tempra/builds-");
    save("file", LITERAL(""));
    setenv("HOME", path_absolute(arena, "file"), 1);
    assert_scratch_is_in("temporary/tempra-");
    assert_int_equal(
        chmod(arena_printf(arena, "temporary/tempra-%lu", (unsigned long)geteuid()), 0777), 0);
    assert_scratch_is_in("temporary/work-");
    store(1);
    assert_false(holds(1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED(entries_are_private_and_leave_no_scratch),
        SANDBOXED(every_kind_of_damage_is_a_miss),
        SANDBOXED(the_least_recently_used_goes_first),
        SANDBOXED(a_fetched_file_outlives_its_eviction),
        SANDBOXED(only_abandoned_scratch_is_swept),
        SANDBOXED(racing_processes_see_whole_entries_or_none),
        SANDBOXED(a_chosen_folder_that_others_control_is_refused),
        SANDBOXED(unfit_default_folders_are_passed_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
