// Unwinding on failure, built on setjmp.
#include "base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct Trap {
    jmp_buf jump;
    struct Trap *outer;
};

bool attempt(Errors *errors, void (*body)(void *data), void *data) {
    struct Trap trap = {.outer = errors->trap};
    errors->trap = &trap;
    if (setjmp(trap.jump)) {
        errors->trap = trap.outer;
        return false;
    }
    body(data);
    errors->trap = trap.outer;
    return true;
}

void fail(Errors *errors, ErrorKind kind, const char *format, ...) {
    char message[ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (length >= (int)sizeof message)
        memcpy(message + sizeof message - sizeof "...", "...", sizeof "...");
    memcpy(errors->message, message, strlen(message) + 1);
    errors->kind = kind;
    fail_again(errors);
}

void fail_again(Errors *errors) {
    longjmp(errors->trap->jump, 1);
}
