// Folding, which the builder applies to every node.
#ifndef TEMPRA_IR_FOLD_H
#define TEMPRA_IR_FOLD_H

#include "ir/builder.h"

// Returns a constant or a tensor of sizes that stands for the node. Otherwise returns NULL, having
// set the node's `known` and `folded`. Large constants stay as nodes, to be evaluated one at a
// time when the weights are written, so the compiler never holds a second copy of a model.
Value fold_node(Builder *b, Node *node);

#endif
