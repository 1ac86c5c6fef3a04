// A pass copies a module through the builder, node by node, and changes some on the way. The copy
// leaves out whatever no result or check needs, and the builder folds and merges what remains.
#ifndef TEMPRA_IR_REWRITE_H
#define TEMPRA_IR_REWRITE_H

#include "ir/builder.h"

typedef struct {
    Builder *b;
    void *data;   // The pass's own.
    int *readers; // By old node id: the live nodes and results that use it.
} Rewriter;

// Gets an old node and the new values of its operands. Returns a value of the same type and
// shape, or NULL to keep the node as it is. Inputs, ifs, loops and results are not offered.
typedef Value Rule(Rewriter *rewriter, Value old, const Value *inputs);

// `rule` may be NULL. The new module shares the old one's arena and sizes.
Module *rewrite_module(const Module *module, Rule *rule, void *data);

#endif
