// A form is one way for a CPU to compute an anchor. Its file says when it applies and what it
// costs, arranges the operands for its kernel, checks them, and writes the call of that kernel.
#ifndef TEMPRA_BACKEND_CPU_FORMS_FORM_H
#define TEMPRA_BACKEND_CPU_FORMS_FORM_H

#include "backend/cpu/anchor.h"
#include "opt/spellings.h"

#include <math.h>

// An anchor as `groups` matrix products, at the sizes that are likely. A convolution's rows are its
// pixels, and its depth has all its taps. Of a batch of matrices, one stands for all.
typedef struct {
    int64_t groups, rows, depth, columns;
} Work;

// An anchor whose form is being chosen.
typedef struct {
    Builder *b;
    const CompileOptions *options;
    const Target *target;
    Value old;  // The node, as a Rule is given it.
    Value x, w; // Its operands in the new module. A window has no `w`.
    bool exact; // Its floats are integers, so a form must not round more than a plain sum does.
    bool tuned; // Kernels can walk its windows, if it has any: up to three axes of fixed taps.
    Work work;
    const struct Narrow *narrow; // Its operands for dot products, or NULL: see narrow.h.
    // If set, the weights must be stored as for this tiling, which is another path's in this form.
    const Tiling *agreed;
    int candidate; // Unless 0, the one to offer: a tile's vectors, or the side of a patch.
} Site;

typedef struct {
    Form form;
    const char *variants[2]; // The words of --variant that force it.
    bool is_optimisation;    // -O0 turns it off.
    bool rounds_more;        // Than a plain sum does.
    bool is_compressed;      // Its weights are no longer a matrix for each batch.
    bool is_indivisible;     // Its kernel cannot be given a range of its rows in place of all.
    // The cycles of its best candidate for the site, whose tiling it sets; INFINITY if it has none.
    // An estimate that is rough is raised by a margin, so that it has to win clearly.
    double (*cost)(const Site *site, Tiling *tiling);
    // Adds the result to the graph. `node` is the old one with this form and that tiling. NULL
    // passes the site on to the next cheapest form.
    Value (*build)(const Site *site, Node node);
    // The statements of the kernel. NULL for a form that spells the anchor in other primitives.
    void (*write)(Anchored *a);
} CpuForm;

static inline const CpuForm *form_of(Value anchor) {
    return (const CpuForm *)anchor->form;
}

// Builds the anchor in its cheapest form.
Value choose_form(Builder *b, const CompileOptions *options, Value old, const Value *inputs,
                  bool exact);

static inline bool may_offer(const Site *site, int candidate) {
    return !site->candidate || site->candidate == candidate;
}

static inline bool is_float(const Site *site, Primitive primitive) {
    return site->old->primitive == primitive && site->old->type == TYPE_F32 && site->tuned;
}

// A form that takes `arithmetic` cycles, reads this many bytes of weights, and finishes each vector
// of results.
double site_cycles(const Site *site, double arithmetic, double weight_bytes);
// The same for plain register tiles in float32.
double tiled_cycles(const Site *site);

// False if the target shares its weights with other paths, and this many of its own are not few.
bool affords_copy(const Builder *b, const Target *target, int64_t bytes);

// With fewer channels than this, testing each tap for the border costs more than padding.
enum { FEW_CHANNELS = 16 };

// Known weights without the batch axes of a matrix product, if it has the same for all; or NULL.
Value shared_weights(Value old, Value w);

// pack.c: w as panels. Weights that are the same in every iteration of a loop are packed before it.
Value packed(Builder *b, Value w, int panel);
// The second operand of a matrix product, without the batch axes along which it is broadcast.
Value stored_operand(const Site *site);
// True if packing that would take time in every run of the kernel.
bool is_repacked(const Site *site);
// What packing it then takes.
double packing_cycles(const Site *site);
// The rows that share one of its matrices, for choosing tiles.
int64_t likely_rows(const Site *site);
bool is_transposed(Value w);

#endif
