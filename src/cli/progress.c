// A progress bar on standard error, which appears only on a terminal.
#include "cli/cli.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { BAR_WIDTH = 24, USUAL_COLUMNS = 80 };

bool is_terminal(int descriptor) {
    const char *kind = getenv("TERM");
    return isatty(descriptor) && !(kind && strcmp(kind, "dumb") == 0);
}

void progress_clear(void) {
    if (is_terminal(STDERR_FILENO))
        fputs("\r\033[K", stderr);
}

void progress_show(double part, const char *format, ...) {
    if (!is_terminal(STDERR_FILENO))
        return;
    char line[200] = "[";
    for (int i = 0; i < BAR_WIDTH; i++)
        line[1 + i] = i + 1 <= part * BAR_WIDTH ? '#' : '.';
    line[1 + BAR_WIDTH] = ']';
    line[2 + BAR_WIDTH] = ' ';
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + 3 + BAR_WIDTH, sizeof line - 3 - BAR_WIDTH, format, arguments);
    va_end(arguments);
    struct winsize size;
    const bool has_size = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col;
    fprintf(stderr, "\r%.*s\033[K", (has_size ? size.ws_col : USUAL_COLUMNS) - 1, line);
}

void progress_of_build(void *data, double done, double seconds) {
    (void)data;
    if (done < 1)
        progress_show(done, "building the model, %.0f s", seconds);
    else
        progress_clear();
}
