// Fusion: which nodes run as one kernel. It knows nothing of any target.
#ifndef TEMPRA_SCHEDULE_GROUP_H
#define TEMPRA_SCHEDULE_GROUP_H

#include "ir/graph.h"

// Nodes over one shape. With reduced axes, some have that shape and the rest have one value for
// each reduction. The kernel runs where the last of them stands in the graph.
typedef struct {
    Shape shape;
    uint32_t reduced;
    Value anchor;
    VECTOR(Value) nodes; // In order.
    bool gathers;
    bool closed; // Something outside reads it, so it can grow no further.
} Group;

// Each array is indexed by node id.
typedef struct {
    Group **groups; // NULL for a node that is not arithmetic.
    bool *escapes;  // The value is needed in memory.
    int *readers;
} Grouping;

Grouping group_nodes(Arena *arena, const Module *module, bool fuse);

#endif
