// What size.c (arithmetic) and size_range.c (bounds and values) share.
#ifndef TEMPRA_IR_SIZE_INTERNAL_H
#define TEMPRA_IR_SIZE_INTERNAL_H

#include "base/table.h"
#include "ir/size.h"

struct SizeTable {
    Arena *arena;
    Table interned;
    VECTOR(Atom *) atoms;
    VECTOR(Monomial) scratch;
};

// Sets the range and depth of an atom that is not a symbol, from its operands.
void atom_update_range(Atom *atom);

#endif
