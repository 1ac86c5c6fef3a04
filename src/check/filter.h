// Selecting cases by name, as -k does.
#ifndef TEMPRA_CHECK_FILTER_H
#define TEMPRA_CHECK_FILTER_H

#include "base/arena.h"

// A word matches if the name contains it, ignoring case. Words combine with "not", "and" and "or",
// which bind in that order, and with parentheses. Fails on a malformed expression, whatever the
// name.
bool filter_matches(Arena *arena, const char *expression, const char *name);

#endif
