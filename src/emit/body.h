// A kernel's terms as C statements, at one point of its loops. Floats that vary along the vector
// axis are vectors, as are small integers, and booleans are masks. Whatever has no vector form is
// done lane by lane, so any term can be fused with any other.
#ifndef TEMPRA_EMIT_BODY_H
#define TEMPRA_EMIT_BODY_H

#include "emit/sizes.h"
#include "schedule/plan.h"
#include "target/target.h"

typedef struct {
    Writer *w;
    SizeScope *sizes;
    const Kernel *kernel;
    const Target *target;
    const char *prefix; // Before the operands' pointers p0, p1 ...
    // For each operand: the offset of the current element, and its stride along the vector axis.
    const char **offsets;
    Size *lane_strides;
    bool *varies;      // For each term: along the vector axis.
    const char *lanes; // How many are in use, or NULL for all.
    int copy;          // Which of several vectors side by side is being written.
} Body;

Body body_new(Writer *w, SizeScope *sizes, const Kernel *kernel, const Target *target);
// Works out `varies` from `lane_strides`. A reduction varies if `across` is set.
void body_vectorise(Body *body, bool across);

const char *term_name(const Body *body, int term);
// True for the integer types whose values a vint holds.
bool fits_a_lane(Type type);
// True for a step between floats at which vectors still move them faster than a loop does.
bool is_small_step(const Target *target, Size step);
// True for the floats of 16 bits, which lie in arrays and convert as whole vectors.
bool is_half(Type type);
// True if one instruction stores a vector of this type at that step, as into the channels of
// pixels.
bool stores_fourth_bytes(const Target *target, Type type, Size step);
// The term as a vfloat, or as a vint if it is a boolean or fits a lane.
const char *term_vector(const Body *body, int term);
// `op` on scalars of `type`, as a value of that type.
const char *scalar_operation(Arena *arena, MapOp op, Type type, const char *a, const char *b);

// Any term but a reduction or a scan. An anchor's value is the variable `value`.
void write_term(Body *body, int term);
// Stores the term in an operand, or defines it from there.
void write_store(Body *body, int term, int operand);
void write_load(Body *body, int term, int operand);

#endif
