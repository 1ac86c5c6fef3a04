// A module as text, for --dump and for tests.
#ifndef TEMPRA_IR_PRINT_H
#define TEMPRA_IR_PRINT_H

#include "ir/graph.h"

const char *module_text(Arena *arena, const Module *module);

#endif
