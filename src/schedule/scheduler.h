// What the parts of scheduling share: storage.c finds where values live, kernel.c turns groups
// into kernels, and schedule.c walks the graphs.
#ifndef TEMPRA_SCHEDULE_SCHEDULER_H
#define TEMPRA_SCHEDULE_SCHEDULER_H

#include "schedule/access.h"
#include "schedule/group.h"

typedef VECTOR(size_t) Indices;

typedef struct {
    Arena *arena;
    Plan *plan;
    Grouping grouping;
    const Graph *graph; // The one being scheduled.
    // By node id.
    Access *accesses; // Where a value is or will be. Its buffer is NULL until that is decided.
    Access **outputs; // The same for the outputs of an if, loop or call.
    Access *copies;   // A dense copy that some kernel needed,
    const Graph **copied_in; // and the graph that made it.
    Indices *due;            // The outputs to deliver after it.
    Buffer *counter;
    int threads;
    // State.
    bool may_overwrite;    // A node may write over old rows before the run is sure to succeed.
    bool *overwrites;      // By node id: it does.
    bool *waits;           // By node id: it does so at the end of the run.
    bool *is_state_output; // By the index of a result.
    size_t spoilt;         // The steps before the first such node, or 0.
    Table rooms_checked;
    int pause; // The id of that node, or -1.
} Scheduler;

Step *add_step(Scheduler *s, StepKind kind, Value node);

// A workspace buffer for a tensor, not yet reserved.
Access new_buffer(Scheduler *s, Type type, Shape shape);
// If the buffer grows, adds the step that makes it hold `count` elements and keeps `kept`.
void reserve(Scheduler *s, Access access, Size count, Size kept);

// Asks that `value`, of the current graph, be computed straight into `where`, if it can be.
void place(Scheduler *s, Value value, Access where);
// Places the operands of the current graph's concats, pads and awkward views.
void place_operands(Scheduler *s);
// A permute that `reader` would have to copy, or NULL.
Value awkward_operand(Scheduler *s, Value reader);
// Where operand k of a concat or pad goes. `corner` starts at zero and carries on between calls.
Access operand_place(Scheduler *s, Value node, int k, Size *corner);

// Where a node is to write its value.
Access storage_of(Scheduler *s, Value node);
// Where a value is. This may add a copy, so call it before starting the step that needs it.
Access access_of(Scheduler *s, Value value);
// The same in real memory, with the axes from `first` on dense.
Access memory_of(Scheduler *s, Value value, int first);
// The same, with strides that are whole words of 32 bits.
Access words_of(Scheduler *s, Value value, int first);

// Does nothing if the value is already there. `cause` gives the step its origin.
void add_copy(Scheduler *s, Access from, Access to, Shape shape, Value cause);
// The same for a value that lies at `from`, into a new dense buffer.
Access copy_aside(Scheduler *s, Value value, Access from, Value cause);
// Makes the kernel store the term `value` too.
void add_store(Scheduler *s, Kernel *kernel, int value, Access access, bool per_row);
void add_group(Scheduler *s, const Group *group);
// A pack or a correlation, which no map joins.
void add_lone_anchor(Scheduler *s, Value node);
void add_scatter(Scheduler *s, Value node);

// state.c, in the order of their calls.
void open_state(Scheduler *s);
void before_writing_state(Scheduler *s, Value node); // A concat or a scatter.
void close_state(Scheduler *s);
// False if a run that stops for want of memory may have spoilt the state by then.
bool can_be_repeated(const Scheduler *s);
void drop_state_ports(Scheduler *s);

// After all else, in a module that forgets its inputs.
void keep_forward_inputs(Scheduler *s);

// At the end of a loop's body, has the kernel that wrote `from` write the carried value at `to`, if
// nothing reads that afterwards. It writes `from` as well if that is read, or `still_needed`.
bool store_over_carried(Scheduler *s, Access from, Access to, Shape shape, bool still_needed);

#endif
