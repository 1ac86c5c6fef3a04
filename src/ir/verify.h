// The verifier, which states what every stage may assume about a module.
#ifndef TEMPRA_IR_VERIFY_H
#define TEMPRA_IR_VERIFY_H

#include "ir/graph.h"

// Fails with ERROR_INTERNAL, naming the node and the stage that made it, unless operands and
// sizes are defined before their use and in scope, and types and shapes fit each primitive.
void verify_module(const Module *module, const char *stage);

#endif
