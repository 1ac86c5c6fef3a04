// Programs are started with posix_spawn(), because a threaded host cannot safely fork.
#define _GNU_SOURCE // NOLINT: pipe2(), environ and posix_spawn_file_actions_addchdir_np()
#include "base/process.h"

#include "base/file.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { KEPT_OUTPUT_BYTES = 65536, POLL_MILLISECONDS = 20, BUSY_RETRIES = 50 };

static const char blanks[] = " \t\n";

// Reads one word, which may mix quoted and bare parts, and returns where it ends.
static const char *read_word(Text *word, const char *at, const char *line) {
    char quote = 0;
    for (; *at && (quote || !strchr(blanks, *at)); at++) {
        if (*at == quote || (!quote && (*at == '"' || *at == '\''))) {
            quote = (char)(quote ? 0 : *at);
            continue;
        }
        if (*at == '\\' && at[1] && (!quote || (quote == '"' && strchr("\"\\$`", at[1]))))
            at++;
        text_append(word, at, 1);
    }
    if (quote)
        fail(arena_errors(word->arena), ERROR_USAGE, "the command  %s  lacks a closing %c",
             printable(word->arena, line), quote);
    return at;
}

void words_split(Arena *arena, Words *words, const char *line) {
    for (const char *at = line + strspn(line, blanks); *at; at += strspn(at, blanks)) {
        Text word = {.arena = arena};
        at = read_word(&word, at, line);
        PUSH(arena, words, text_string(&word));
    }
}

void words_append(Arena *arena, Words *words, const Words *more) {
    for (size_t i = 0; i < more->count; i++)
        PUSH(arena, words, more->items[i]);
}

const char *words_join(Arena *arena, const Words *words) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%";
    Text line = {.arena = arena};
    for (size_t i = 0; i < words->count; i++) {
        const char *word = words->items[i];
        const char *quote = *word && !word[strspn(word, plain)] ? "" : "'";
        text_printf(&line, "%s%s", i ? " " : "", quote);
        for (; *word; word++)
            text_append(&line, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
        text_put(&line, quote);
    }
    return text_string(&line);
}

const char *path_absolute(Arena *arena, const char *path) {
    char current[PATH_MAX];
    return *path != '/' && getcwd(current, sizeof current) ? path_join(arena, current, path) : path;
}

static bool is_program(const char *path) {
    return is_regular_file(path) && access(path, X_OK) == 0;
}

const char *program_find(Arena *arena, const char *name) {
    if (strchr(name, '/'))
        return is_program(name) ? path_absolute(arena, name) : NULL;
    const char *search = getenv("PATH");
    for (const char *at = search ? search : "/usr/local/bin:/usr/bin:/bin";; at++) {
        const size_t length = strcspn(at, ":");
        const char *path = path_join(arena, arena_string(arena, at, length), name);
        if (is_program(path))
            return path_absolute(arena, path);
        at += length;
        if (!*at)
            return NULL;
    }
}

double monotonic_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void pause_briefly(void) {
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

// Returns an error number. The child gets default signal handling, whatever the host has set.
static int spawn(pid_t *child, char *const *arguments, const char *directory, int output) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int code = posix_spawn_file_actions_init(&actions);
    if (code)
        return code;
    code = posix_spawnattr_init(&attributes);
    if (code) {
        posix_spawn_file_actions_destroy(&actions);
        return code;
    }
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGPIPE);
    sigaddset(&signals, SIGCHLD);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    if (posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO) ||
        posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO) ||
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0) ||
        (directory && posix_spawn_file_actions_addchdir_np(&actions, directory)))
        code = ENOMEM;
    else
        code = posix_spawnp(child, arguments[0], &actions, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

typedef struct {
    int descriptor; // -1 after the end.
    size_t length;
    char text[KEPT_OUTPUT_BYTES + 1];
} Capture;

// Returns whether anything arrived in time.
static bool capture_more(Capture *capture, int milliseconds) {
    struct pollfd ready = {.fd = capture->descriptor, .events = POLLIN};
    if (capture->descriptor < 0 || poll(&ready, 1, milliseconds) <= 0)
        return false;
    char discarded[4096];
    const size_t room = KEPT_OUTPUT_BYTES - capture->length;
    const ssize_t got =
        read(capture->descriptor, room ? capture->text + capture->length : discarded,
             room ? room : sizeof discarded);
    if (got > 0 && room)
        capture->length += (size_t)got;
    if (got == 0 || (got < 0 && errno != EINTR)) {
        close(capture->descriptor);
        capture->descriptor = -1;
    }
    return got > 0;
}

typedef struct {
    pid_t pid; // 0 once it has ended.
    // It stays 0 in a host that reaps our children; callers check the products.
    int status;
    Capture capture;
} Child;

// The child's end decides, not the pipe's: a compiler cache's server may hold that open for good.
static bool has_ended(Child *child, bool may_block) {
    const pid_t ended = waitpid(child->pid, &child->status, may_block ? 0 : WNOHANG);
    if (ended != child->pid && (ended >= 0 || errno == EINTR))
        return false;
    child->pid = 0;
    Capture *capture = &child->capture;
    while (capture->length < KEPT_OUTPUT_BYTES && capture_more(capture, 0))
        continue;
    if (capture->descriptor >= 0)
        close(capture->descriptor);
    return true;
}

// Returns whether it had to be killed.
static bool await(Child *child, double time_limit) {
    const double deadline = monotonic_seconds() + time_limit;
    for (bool killed = false;;) {
        capture_more(&child->capture, POLL_MILLISECONDS);
        const bool is_silent = child->capture.descriptor < 0;
        if (has_ended(child, killed || (is_silent && time_limit == 0)))
            return killed;
        if (time_limit > 0 && monotonic_seconds() > deadline) {
            kill(child->pid, SIGKILL);
            killed = true;
        } else if (is_silent) {
            pause_briefly();
        }
    }
}

static const char *clean_output(Capture *capture) {
    for (size_t i = 0; i < capture->length; i++) {
        const unsigned char c = (unsigned char)capture->text[i];
        if ((c < ' ' && c != '\n' && c != '\t') || c == 0x7f)
            capture->text[i] = c == '\r' ? ' ' : '?';
    }
    while (capture->length && strchr(blanks, capture->text[capture->length - 1]))
        capture->length--;
    capture->text[capture->length] = '\0';
    return capture->text;
}

static ProcessResult result_of(Child *child) {
    return (ProcessResult){.exit_status = WIFEXITED(child->status) ? WEXITSTATUS(child->status) : 0,
                           .signal = WIFSIGNALED(child->status) ? WTERMSIG(child->status) : 0,
                           .output = clean_output(&child->capture)};
}

static void start(Arena *arena, Child *child, const Words *command, const char *directory) {
    char **arguments = NEW_ARRAY(arena, char *, command->count + 1);
    memcpy((void *)arguments, (const void *)command->items, command->count * sizeof *arguments);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        fail(arena_errors(arena), ERROR_SYSTEM, "cannot create a pipe: %s", strerror(errno));
    pid_t pid = 0;
    int code = spawn(&pid, arguments, directory, ends[1]);
    // A child of another thread may briefly hold a program that was just written.
    for (int retry = 0; code == ETXTBSY && retry < BUSY_RETRIES; retry++) {
        pause_briefly();
        code = spawn(&pid, arguments, directory, ends[1]);
    }
    close(ends[1]);
    if (code) {
        close(ends[0]);
        fail(arena_errors(arena), ERROR_SYSTEM, "cannot start %s: %s%s",
             printable(arena, arguments[0]), strerror(code),
             code == ENOEXEC ? "; a program for another machine needs --runner" : "");
    }
    child->pid = pid;
    child->capture.descriptor = ends[0];
}

ProcessResult process_run(Arena *arena, const Words *command, const char *directory,
                          double time_limit) {
    Child *child = NEW(arena, Child);
    start(arena, child, command, directory);
    const bool timed_out = await(child, time_limit);
    ProcessResult result = result_of(child);
    result.timed_out = timed_out;
    return result;
}

// After one could not be started, those before it are still running.
static void await_if_running(void *child) {
    if (((Child *)child)->pid)
        await(child, 0);
}

// Returns when one of them has written or closed its output, or after a while.
static void wait_for_any(Child *children, size_t count, struct pollfd *outputs) {
    nfds_t open = 0;
    bool is_ending = false;
    for (size_t i = 0; i < count; i++) {
        if (!children[i].pid)
            continue;
        outputs[open++] = (struct pollfd){.fd = children[i].capture.descriptor, .events = POLLIN};
        is_ending |= children[i].capture.descriptor < 0;
    }
    if (is_ending)
        pause_briefly();
    else
        poll(outputs, open, POLL_MILLISECONDS);
}

ProcessResult process_run_all(Arena *arena, const Words *commands, size_t count, int width,
                              void (*waiting)(void *data, size_t ended), void *data) {
    Child *children = NEW_ARRAY(arena, Child, count);
    struct pollfd *outputs = NEW_ARRAY(arena, struct pollfd, count);
    size_t failed = count;
    for (size_t started = 0, ended = 0; ended < (failed < count ? started : count);) {
        for (; failed == count && started < count && started - ended < (size_t)width; started++) {
            arena_defer(arena, await_if_running, &children[started]);
            start(arena, &children[started], &commands[started], NULL);
        }
        waiting(data, ended);
        wait_for_any(children, started, outputs);
        for (size_t i = 0; i < started; i++) {
            if (!children[i].pid)
                continue;
            capture_more(&children[i].capture, 0);
            if (!has_ended(&children[i], false))
                continue;
            ended++;
            if (children[i].status && i < failed)
                failed = i;
        }
    }
    return result_of(&children[failed < count ? failed : 0]);
}

bool process_succeeded(const ProcessResult *result) {
    return !result->exit_status && !result->signal && !result->timed_out;
}

static const char *signal_name(int number) {
    switch (number) {
    case SIGSEGV: return " (SIGSEGV, a bad address)";
    case SIGBUS: return " (SIGBUS, a bad address)";
    case SIGILL: return " (SIGILL, an illegal instruction)";
    case SIGFPE: return " (SIGFPE, an arithmetic fault)";
    case SIGABRT: return " (SIGABRT)";
    case SIGKILL: return " (SIGKILL, perhaps for lack of memory)";
    default: return "";
    }
}

const char *process_ending(Arena *arena, const ProcessResult *result) {
    if (result->timed_out)
        return "was stopped at the time limit";
    if (result->signal)
        return arena_printf(arena, "was killed by signal %d%s", result->signal,
                            signal_name(result->signal));
    return arena_printf(arena, "exited with status %d", result->exit_status);
}
