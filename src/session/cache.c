// The cache is a folder of folders, and takes no global lock:
//   KEY/          an entry: "product", and its "digest", whose date is that of the last use. It
//                 appears whole, by a rename.
//   failed-KEY/   the files of a failed build.
//   work-PID-*/   scratch, whose user locks the file "lock". If nobody has, a kill left it.
// Two processes that race both build, and the first rename wins.
//
// A large product is *sealed* once it is known to be sound and on the disk: its date is set to one
// that any write would replace. While it has that date and its size, it is not read to be checked.
#define _GNU_SOURCE // NOLINT: sync_file_range()
#include "session/cache.h"

#include "base/file.h"
#include "base/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define DEFAULT_LIMIT_BYTES ((int64_t)4 << 30)
// The count keeps the scan after each store short. The age covers the moment between a scratch
// folder's creation and its lock.
enum { MOST_ENTRIES = 4096, ABANDONED_SECONDS = 60 };
enum { LEAST_SEALED_BYTES = 4 << 20, SEALED_DATE = 1000000000 };

typedef struct {
    const char *path; // NULL once it is to be left alone.
    int lock;
    pid_t owner; // A forked child must not remove its parent's folder.
} Scratch;

struct Cache {
    Arena *arena;
    const char *folder; // NULL if there is nowhere to keep entries.
    int64_t limit_bytes;
    Scratch *scratch;
};

// Not by list_folder(): this must not allocate, nor follow a link that takes a folder's place.
static void remove_within(int parent, const char *name) {
    if (!strcmp(name, ".") || !strcmp(name, "..") || unlinkat(parent, name, 0) == 0)
        return;
    const int descriptor = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *folder = descriptor < 0 ? NULL : fdopendir(descriptor);
    for (const struct dirent *child; folder && (child = readdir(folder));)
        remove_within(descriptor, child->d_name);
    if (folder)
        closedir(folder);
    else if (descriptor >= 0)
        close(descriptor);
    unlinkat(parent, name, AT_REMOVEDIR);
}

static void remove_tree(const char *path) {
    remove_within(AT_FDCWD, path);
}

static void release_scratch(void *resource) {
    const Scratch *scratch = resource;
    // NFS keeps a removed file in its folder for as long as it is open.
    if (scratch->lock >= 0)
        close(scratch->lock);
    if (scratch->path && scratch->owner == getpid())
        remove_tree(scratch->path);
}

static const char *scratch_prefix(Arena *arena, long process) {
    return arena_printf(arena, "work-%ld-", process);
}

// A file, since NFS keeps the lock on a folder within each machine. It also wants the file open for
// writing.
static int open_lock(Arena *arena, const char *folder) {
    return open(path_join(arena, folder, "lock"), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
}

static Scratch *scratch_new(Arena *arena, const char *parent) {
    Scratch *scratch = NEW(arena, Scratch);
    *scratch = (Scratch){.lock = -1, .owner = getpid()};
    arena_defer(arena, release_scratch, scratch);
    scratch->path = mkdtemp(
        arena_printf(arena, "%sXXXXXX", path_join(arena, parent, scratch_prefix(arena, getpid()))));
    if (!scratch->path) {
        const int code = errno;
        fail(arena_errors(arena), ERROR_SYSTEM,
             "cannot create a folder in %s: %s; set TEMPRA_CACHE_DIR to a writable folder",
             printable(arena, parent), strerror(code));
    }
    return scratch;
}

const char *scratch_folder(Arena *arena, const char *parent) {
    return scratch_new(arena, parent)->path;
}

static int64_t read_limit(Arena *arena) {
    static const char units[] = "KMG";
    const char *text = getenv("TEMPRA_CACHE_SIZE");
    if (!text || !*text)
        return DEFAULT_LIMIT_BYTES;
    char *end;
    const long long number = strtoll(text, &end, 10);
    const char *unit = *end ? strchr(units, *end) : NULL;
    const int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    if (end == text || end[unit != NULL] || number < 0 || number > INT64_MAX >> shift)
        fail(arena_errors(arena), ERROR_USAGE,
             "TEMPRA_CACHE_SIZE is '%s', not a size such as 500M or 4G", printable(arena, text));
    return (int64_t)number << shift;
}

Cache *cache_open(Arena *arena) {
    Cache *cache = NEW(arena, Cache);
    cache->arena = arena;
    cache->limit_bytes = read_limit(arena);
    cache->folder = cache_folder_find(arena);
    cache->scratch = scratch_new(arena, cache->folder ? cache->folder : temporary_folder(arena));
    cache->scratch->lock = open_lock(arena, cache->scratch->path);
    if (cache->scratch->lock >= 0)
        flock(cache->scratch->lock, LOCK_SH);
    return cache;
}

const char *cache_scratch(const Cache *cache) {
    return cache->scratch->path;
}

static const char *size_text(Arena *arena, int64_t bytes) {
    return arena_printf(arena, "%" PRId64 " bytes: ", bytes);
}

static const char *digest_file(Arena *parent, const char *path) {
    Arena *arena = arena_child(parent);
    const Bytes bytes = file_map(arena, path);
    const char *digest =
        arena_printf(parent, "%s%016" PRIx64, size_text(arena, (int64_t)bytes.length),
                     checksum_of(0, bytes.data, bytes.length));
    arena_free(arena);
    return digest;
}

static void seal(const char *path) {
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return;
    struct stat status;
    if (fstat(descriptor, &status) == 0 && status.st_size >= LEAST_SEALED_BYTES &&
        fdatasync(descriptor) == 0)
        futimens(descriptor, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {SEALED_DATE, 0}});
    close(descriptor);
}

static bool is_sealed(Arena *arena, const char *path, Bytes digest) {
    struct stat status;
    return stat(path, &status) == 0 && status.st_mtime == SEALED_DATE &&
           bytes_have(digest, 0, size_text(arena, status.st_size));
}

// Copies only on a file system without hard links.
static void link_or_copy(Arena *parent, const char *from, const char *to) {
    if (link(from, to) == 0)
        return;
    Arena *arena = arena_child(parent);
    const Bytes bytes = file_map(arena, from);
    file_write(arena, to, bytes.data, bytes.length);
    chmod(to, 0700);
    arena_free(arena);
}

typedef struct {
    Arena *arena;
    const char *entry, *destination;
    bool sound;
} Fetch;

static void fetch_entry(void *data) {
    Fetch *fetch = data;
    Arena *arena = fetch->arena;
    const char *digest = path_join(arena, fetch->entry, "digest"),
               *product = path_join(arena, fetch->entry, "product");
    const Bytes recorded = file_map(arena, digest);
    link_or_copy(arena, product, fetch->destination);
    fetch->sound = is_sealed(arena, product, recorded);
    if (!fetch->sound && bytes_spell(recorded, digest_file(arena, fetch->destination))) {
        fetch->sound = true;
        seal(product);
    }
    utimensat(AT_FDCWD, digest, NULL, 0);
}

bool cache_fetch(Cache *cache, const Digest *key, const char *name) {
    if (!cache->folder)
        return false;
    Arena *arena = arena_child(cache->arena);
    Fetch fetch = {.arena = arena,
                   .entry = path_join(arena, cache->folder, key->hex),
                   .destination = path_join(arena, cache_scratch(cache), name)};
    if (access(fetch.entry, F_OK) == 0 &&
        !(attempt(arena_errors(arena), fetch_entry, &fetch) && fetch.sound)) {
        unlink(fetch.destination);
        remove_tree(fetch.entry);
    }
    arena_free(arena);
    return fetch.sound;
}

typedef struct {
    const char *path;
    int64_t bytes;
    struct timespec used;
} Entry;

static int newest_first(const void *left, const void *right) {
    const struct timespec *a = &((const Entry *)left)->used, *b = &((const Entry *)right)->used;
    if (a->tv_sec != b->tv_sec)
        return a->tv_sec < b->tv_sec ? 1 : -1;
    return (a->tv_nsec < b->tv_nsec) - (a->tv_nsec > b->tv_nsec);
}

static Entry weigh(Arena *arena, const char *path) {
    struct stat status, digest;
    if (stat(path_join(arena, path, "product"), &status) == 0 &&
        stat(path_join(arena, path, "digest"), &digest) == 0)
        return (Entry){path, status.st_size, digest.st_mtim};
    Entry entry = {.path = path};
    if (stat(path, &status) == 0)
        entry.used = status.st_mtim;
    const Listing files = list_folder(arena, path);
    for (size_t i = 0; i < files.count; i++)
        if (lstat(path_join(arena, path, files.items[i].name), &status) == 0)
            entry.bytes += status.st_size;
    return entry;
}

static void sweep_if_abandoned(Arena *arena, const char *path, bool user_has_ended) {
    struct stat status;
    if (lstat(path, &status) != 0 || !S_ISDIR(status.st_mode) ||
        (!user_has_ended && status.st_mtime + ABANDONED_SECONDS >= time(NULL)))
        return;
    const int lock = open_lock(arena, path);
    if (lock < 0)
        return;
    const bool abandoned = flock(lock, LOCK_EX | LOCK_NB) == 0;
    close(lock);
    if (abandoned)
        remove_tree(path);
}

void cache_clean_up_after(Arena *arena, long process) {
    const char *found = cache_folder_find(arena), *folder = found ? found : temporary_folder(arena);
    const Listing listing = list_folder(arena, folder);
    for (size_t i = 0; i < listing.count; i++)
        if (starts_with(listing.items[i].name, scratch_prefix(arena, process)))
            sweep_if_abandoned(arena, path_join(arena, folder, listing.items[i].name), true);
}

// `newest` stays whatever its size, or a model above the limit would be rebuilt every time.
static void trim(const Cache *cache, const char *newest) {
    Arena *arena = arena_child(cache->arena);
    const Listing listing = list_folder(arena, cache->folder);
    VECTOR(Entry) entries = {0};
    for (size_t i = 0; i < listing.count; i++) {
        const char *name = listing.items[i].name, *path = path_join(arena, cache->folder, name);
        if (starts_with(name, "work-"))
            sweep_if_abandoned(arena, path, false);
        else if (strcmp(name, newest) != 0)
            PUSH(arena, &entries, weigh(arena, path));
    }
    if (entries.count)
        qsort(entries.items, entries.count, sizeof(Entry), newest_first);
    int64_t total = weigh(arena, path_join(arena, cache->folder, newest)).bytes;
    for (size_t i = 0; i < entries.count; i++) {
        total += entries.items[i].bytes;
        if (total > cache->limit_bytes || i + 1 >= MOST_ENTRIES)
            remove_tree(entries.items[i].path);
    }
    arena_free(arena);
}

void cache_expect(const Cache *cache, const char *name) {
    const int descriptor =
        open(path_join(cache->arena, cache_scratch(cache), name), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return;
    sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
    close(descriptor);
}

void cache_store(Cache *cache, const Digest *key, const char *name) {
    if (!cache->folder)
        return;
    Arena *arena = arena_child(cache->arena);
    const char *file = path_join(arena, cache_scratch(cache), name);
    const char *staged = scratch_folder(arena, cache_scratch(cache));
    const char *digest = digest_file(arena, file), *product = path_join(arena, staged, "product");
    link_or_copy(arena, file, product);
    seal(product);
    file_write(arena, path_join(arena, staged, "digest"), digest, strlen(digest));
    if (rename(staged, path_join(arena, cache->folder, key->hex)) == 0)
        trim(cache, key->hex);
    arena_free(arena);
}

const char *cache_keep_scratch(Cache *cache, const Digest *key) {
    const char *path = cache->scratch->path;
    cache->scratch->path = NULL;
    if (!cache->folder)
        return path;
    const char *name = arena_printf(cache->arena, "failed-%s", key->hex);
    const char *kept = path_join(cache->arena, cache->folder, name);
    remove_tree(kept);
    if (rename(path, kept) != 0)
        return path;
    trim(cache, name);
    return kept;
}
