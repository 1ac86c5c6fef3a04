// Items as the plain tensors that an if or a loop passes on. Two items have the same form if their
// parts mean the same, one for one.
#ifndef TEMPRA_OPS_CARRY_H
#define TEMPRA_OPS_CARRY_H

#include "ops/op.h"

typedef VECTOR(Value) Values;

// Appends the item's parts.
void push_parts(Op *op, Values *parts, Item item);
// An item in the form of `like`, from the parts at *cursor, which it advances.
Item take_parts(Op *op, Item like, const Value **cursor);
// Respells *item, if need be, in a form that can hold `other` too, and returns true if it did.
// Only the form of `other` is read, so it may belong to a closed graph.
bool share_form(Op *op, Item *item, Item other);

#endif
