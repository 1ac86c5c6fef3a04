// A stamp rests on the time of a file's last change, which no program can set.
#include "base/stamp.h"

#include "base/text.h"
#include "base/uses.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

enum { CHANGED_NANOSECONDS = 4 };

static FileStamp stamp_of(const struct stat *status) {
    return (FileStamp){.file = {(int64_t)status->st_dev, (int64_t)status->st_ino},
                       .state = {status->st_size, status->st_mtim.tv_sec, status->st_mtim.tv_nsec,
                                 status->st_ctim.tv_sec, status->st_ctim.tv_nsec}};
}

Bytes file_map_stamped(Arena *arena, const char *path, FileStamp *stamp) {
    struct stat status;
    char real[PATH_MAX];
    uses_read(arena, path);
    const Bytes bytes = file_map_with_status(arena, path, &status);
    *stamp = stamp_of(&status);
    if (S_ISREG(status.st_mode) && status.st_size > 0 && realpath(path, real)) {
        stamp->path = arena_string(arena, real, strlen(real));
        stamp->mapping = bytes;
    }
    return bytes;
}

void stamp_give_back_pages(const FileStamp *stamp) {
    madvise((void *)stamp->mapping.data, stamp->mapping.length, MADV_DONTNEED);
}

static bool is_same_file(const FileStamp *then, FileStamp *now) {
    struct stat status;
    if (stat(then->path, &status) != 0)
        return false;
    *now = stamp_of(&status);
    return memcmp(now->file, then->file, sizeof now->file) == 0;
}

bool stamps_hold(const FileStamp *stamps, size_t count) {
    FileStamp now;
    for (size_t i = 0; i < count; i++)
        if (!is_same_file(&stamps[i], &now) ||
            memcmp(now.state, stamps[i].state, sizeof now.state) != 0)
            return false;
    return true;
}

bool stamp_was_written(const FileStamp *stamp) {
    FileStamp now;
    return is_same_file(stamp, &now) && memcmp(now.state, stamp->state, sizeof now.state) != 0;
}

// These note every write. tmpfs misses some that go through a mapping, and
// a network's file systems answer from what they remember of the server.
static bool notes_every_write(int descriptor) {
    static const uint32_t kinds[] = {0xef53 /* ext4 */,      0x58465342 /* XFS */,
                                     0x9123683e /* Btrfs */, 0xf2f52010 /* F2FS */,
                                     0x2fc12fc1 /* ZFS */,   0x794c7630 /* overlayfs */};
    struct statfs system;
    if (fstatfs(descriptor, &system) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if ((uint32_t)system.f_type == kinds[i])
            return true;
    return false;
}

// The clock of files moves in ticks of up to 10 ms, and two writes in one tick get the same time.
static void wait_for_next_tick(void) {
    struct timespec left = {.tv_nsec = 20000000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

static bool make_clean(const FileStamp *stamp) {
    // Whole seconds are those of an image, or of a file system that keeps nothing finer.
    const int descriptor =
        stamp->state[CHANGED_NANOSECONDS] ? open(stamp->path, O_RDONLY | O_CLOEXEC) : -1;
    if (descriptor < 0)
        return false;
    // A write through a mapping is noted only if its page was clean.
    const bool is_clean = notes_every_write(descriptor) && fdatasync(descriptor) == 0;
    close(descriptor);
    return is_clean;
}

bool stamps_settle(const FileStamp *stamps, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!make_clean(&stamps[i]))
            return false;
    wait_for_next_tick();
    return stamps_hold(stamps, count);
}
