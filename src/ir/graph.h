// The graph of primitives that every stage after ops/ works on. A node has one value, and comes
// after its operands. Nodes never change: a pass builds a new module (see rewrite.h).
#ifndef TEMPRA_IR_GRAPH_H
#define TEMPRA_IR_GRAPH_H

#include "ir/map.h"
#include "ir/size.h"

typedef struct {
    int rank;
    const Size *dims;
} Shape;

typedef struct {
    Type type;
    Shape shape;
} TensorType;

// builder.h says what each computes.
typedef enum {
    // No operands.
    PRIM_INPUT,
    PRIM_CONSTANT,
    PRIM_SIZES,
    PRIM_IOTA,
    PRIM_SEED,
    // Views: index arithmetic on one operand.
    PRIM_RESHAPE,
    PRIM_PERMUTE,
    PRIM_BROADCAST,
    PRIM_SLICE,
    PRIM_UNFOLD,
    // Operands that are written into a larger tensor.
    PRIM_PAD,
    PRIM_CONCAT,
    // Arithmetic.
    PRIM_MAP,
    PRIM_REDUCE,
    PRIM_SCAN,
    PRIM_WINDOW,
    PRIM_MATMUL,
    PRIM_CONV,
    PRIM_PACK,
    PRIM_CORRELATE,
    PRIM_GATHER,
    PRIM_SCATTER,
    // No value of their own. The last three have `outputs`, which PRIM_RESULT picks from.
    PRIM_BIND,
    PRIM_REQUIRE,
    PRIM_CHECK,
    PRIM_PAUSE,
    PRIM_IF,
    PRIM_LOOP,
    PRIM_CALL,
    PRIM_RESULT,
} Primitive;

// Along one axis, element i of a slice is element start + i * step of its operand.
typedef struct {
    Size start, step;
} Stepping;

// Along one axis, tap k of output i reads element i * stride + k * dilation - before.
typedef struct {
    Size taps, stride, dilation, before;
} Window;

// The ONNX node that a primitive came from.
typedef struct {
    const char *name, *op_type;
} Origin;

// A function that PRIM_CALL runs. It gets its operands and then its outputs as dense tensors, and
// the node's sizes as `parameters`. It must write every element that is read later, and returns a
// status of kernels/common/status.h.
typedef int CalleeFunction(void *const *tensors, const int64_t *parameters);
typedef const struct Node *Value;
typedef VECTOR(Value) ValueList;
struct Builder;
// Carries a change from a call's first operand to its first output, or a gradient back.
typedef Value CalleeRule(struct Builder *b, Value call, Value change);
typedef struct {
    const char *name;         // Defined in kernels/, or else by an Adapter.
    CalleeFunction *function; // For the evaluator. Without one, the call is never folded.
    CalleeRule *push, *pull;  // NULL if it has no derivative.
    // If it works a row at a time: a bit for each operand that has rows, and how many last axes
    // make one. Its first output has the same leading axes, and its other operands are tables.
    uint32_t row_operands;
    int row_rank;
} Callee;

// The C text of a callee that is not in kernels/, and the prototype of the function that it calls.
typedef struct {
    const Callee *callee;
    const char *prototype, *text;
} Adapter;

// Plain numbers, zero where a primitive does not use them.
typedef struct {
    MapOp op;         // map, reduce, scan, window; scatter, where MAP_SELECT means assignment
    int32_t axis;     // unfold, concat, scan, gather, scatter; result: which output
    uint32_t axes;    // reduce: a bit for each
    int32_t groups;   // conv, correlate
    int32_t panel;    // pack
    int32_t coarse;   // matmul: the model allows its first operand to be rounded to 8 bits
    int32_t in_range; // gather: it is a lookup, whose indices need no check
    int32_t status;   // require, check
    int32_t conditional, reversed; // loop
    int32_t unbounded;             // loop: the model gives no number of iterations
    // loop: its last outputs, this many, are for its gradient. They are what each iteration was
    // given as carried values, and then its products.
    int32_t history;
    uint8_t order[MAX_RANK]; // permute: axis i is axis order[i] of the operand
} Attributes;

// What a back end decided when it gave a node its form (see form.h).
typedef struct {
    const struct WeightFormat *format; // How the second operand is stored.
    int32_t panel;                     // The columns of the result that the kernel takes at once.
    int32_t shared_panel;              // If set, its weights are panels of this width instead.
    int32_t growth;      // In percent: how much larger than the model's own its weights are.
    int32_t rows;        // If the kernel always computes whole tiles: their height.
    bool reads_words;    // The kernel steps through its first operand in words of 32 bits.
    int64_t scratch;     // Floats of working memory that each thread needs.
    const void *details; // The rest, which only the form can read.
    Size work;           // Its multiply-adds, if they are not those of the primitive.
} Tiling;

static inline int stored_panel_of(const Tiling *tiling) {
    return tiling->shared_panel ? tiling->shared_panel : tiling->panel;
}

typedef struct Graph Graph;

typedef struct Node {
    Primitive primitive;
    Type type;
    Shape shape;
    int id; // Unique within the module and below its node_count, for tables on the side.
    int input_count, size_count, output_count, symbol_count;
    const Value *inputs;
    Attributes as;
    const struct Form *form; // NULL until a back end prepares it.
    Tiling tiling;
    union {
        const Size *sizes;         // sizes: the items; pad: before; require; loop; call
        const Stepping *steppings; // slice: for each axis
        const Window *windows;     // window, conv, correlate: for each spatial axis; unfold: one
    };
    const void *data;          // constant
    const char *text;          // require, check: what went wrong; constant: its ONNX name, or NULL
    const Callee *callee;      // call
    const Graph *graphs[2];    // if: then, else; loop: the body
    const TensorType *outputs; // if, loop, call
    const Size *symbols;       // bind, if, loop: those that it defines
    const Graph *graph;        // The one it belongs to.
    const Origin *origin;      // May be NULL.
    bool known;                // It depends only on constants, so the evaluator can give its value.
    bool folded;               // Known, and stored with the weights instead of computed.
} Node;

// A node may use those of enclosing graphs that come before the if or loop.
struct Graph {
    const Graph *parent;
    ValueList nodes;
    ValueList parameters; // Its PRIM_INPUT nodes, in order.
    ValueList results;
    Size iteration; // Of a loop's body: the loop's iteration. Fixed in any other graph.
    bool closed;    // Building has moved on, so its nodes are out of scope.
};

// What an input or output is to the model's users. It is zero for a plain tensor.
typedef struct {
    const char *form,
        *type;            // On a value's first tensor: as in runtime/host/host.h, and for people.
    const char *suffix;   // Which tensor of the value it is, such as "bytes".
    const Tensor *labels; // The key of each column of a ZipMap.
    Value spans; // Of a tensor of strings, in the module that lowering made: one for each string.
} ValuePart;

// An input and the output that is its next value. Their shapes are equal, except along `axis`.
typedef struct {
    int input, output;
    int axis; // The one that grows, or -1.
} StatePair;

typedef struct {
    Arena *arena;
    SizeTable *sizes;
    Graph *graph;
    VECTOR(const char *) input_names, output_names; // The parts of a value share its name.
    VECTOR(ValuePart) input_parts, output_parts;
    VECTOR(Size) free_dims; // Every axis of an input is fixed or one of these.
    VECTOR(StatePair) states;
    VECTOR(Adapter) adapters;
    // With a pause: how many of the inputs, outputs and free dimensions belong to the forward pass.
    bool pauses;
    int forward_inputs, forward_outputs, forward_dims;
    bool forgets_inputs;   // The backward pass does not read the forward one's.
    bool has_gradients;    // It was built for gradients, so it may have maps that only they need.
    bool assumes_not_one;  // A run may refuse a dimension of 1 that a build for it would take.
    const char *batchings; // As in runtime/host/host.h.
    struct Findings *findings; // See recipe.h.
    int64_t constant_bytes;    // As the last pass to copy it counted them.
    int node_count;
} Module;

// A loop's sizes[0] is its number of iterations. Its first symbols are these; the rest are the
// dimensions of carried values that vary, and those of stacked values that only the body knows.
enum { LOOP_ITERATION, LOOP_COMPLETED };

const char *primitive_name(Primitive primitive);

static inline bool is_view(Value value) {
    return value->primitive >= PRIM_RESHAPE && value->primitive <= PRIM_UNFOLD;
}

static inline int rank_of(Value value) {
    return value->shape.rank;
}

// A negative axis counts from the end.
static inline Size dim_of(Value value, int axis) {
    return value->shape.dims[axis < 0 ? axis + value->shape.rank : axis];
}

// An anchor has a kernel of its own, which the maps after it may join.
static inline bool is_anchor(Value value) {
    return value->primitive >= PRIM_WINDOW && value->primitive <= PRIM_CORRELATE;
}

static inline bool is_map(Value value, MapOp op) {
    return value->primitive == PRIM_MAP && value->as.op == op;
}

static inline bool is_lookup(Value value) {
    return value->primitive == PRIM_GATHER && value->as.in_range;
}

static inline Value without_broadcast(Value value) {
    return value->primitive == PRIM_BROADCAST ? value->inputs[0] : value;
}

static inline Value without_views(Value value) {
    while (is_view(value))
        value = value->inputs[0];
    return value;
}

// Those of its shape, its attributes and its outputs.
bool sizes_are_fixed(Value node);
// True if `size` is one of the symbols that the node defines.
bool node_defines(Value node, Size size);
// Calls size_visit() on every size in the node's shape, attributes and outputs.
void node_visit_atoms(Value node, void (*visit)(void *data, const Atom *atom), void *data);
// Calls visit() on each operand of the node, and on each operand and result within its subgraphs.
// `reader` is NULL for a result.
typedef void VisitRead(void *data, Value reader, Value value);
void node_visit_reads(Value node, VisitRead *visit, void *data);
// By node id: how many operands and results each value is.
int *count_readers(Arena *arena, const Module *module);
// Which of the module's free dimensions the atom is.
int free_dim_index(const Module *module, const Atom *atom);
// Multiply-adds of a matmul or conv, and elements read by anything else.
Size node_work(Value node);

// For each spatial axis: the padding with which every tap lies inside, and the window then.
void find_padding(Value node, Value x, Size *before, Size *after, Window *windows);

// True if every element is one constant, which goes to *value.
bool is_uniform(Value node, Scalar *value);
bool is_uniform_real(Value node, double value);
// The tensor of a PRIM_CONSTANT.
Tensor constant_tensor(Value node);

// For --dump and for tests.
const char *module_text(Arena *arena, const Module *module);

// Shapes are views of an array: SHAPE(rows, fixed(3)) lasts until the end of the block.
#define SHAPE(...) ((Shape){(int)COUNT_OF(((Size[]){__VA_ARGS__})), (Size[]){__VA_ARGS__}})
#define SCALAR_SHAPE ((Shape){0, NULL})

Shape shape_copy(Arena *arena, Shape shape);
// A copy with one dimension replaced.
Shape shape_with(Arena *arena, Shape shape, int axis, Size size);
// A copy with the axes in [first, end) replaced by those of `middle`.
Shape shape_spliced(Arena *arena, Shape shape, int first, int end, Shape middle);
// A copy with a 1 for each axis in the set.
Shape shape_reduced(Arena *arena, Shape shape, uint32_t axes);
bool shape_equal(Shape a, Shape b);
bool shape_is_fixed(Shape shape);
bool shape_is_found(Shape shape);
// The product of the dimensions in [first, end).
Size shape_span(Shape shape, int first, int end);
static inline Size shape_count(Shape shape) {
    return shape_span(shape, 0, shape.rank);
}
const char *shape_text(Arena *arena, Shape shape);

// A reshape falls into groups: runs of axes on both sides that hold the same elements. Each axis
// of length 1 is a group alone, with nothing on the other side, unless it lies within another.
typedef struct {
    int count;
    struct {
        int from, from_end, to, to_end;
    } groups[2 * MAX_RANK];
} ReshapeGroups;

ReshapeGroups reshape_groups(Shape from, Shape to);

#endif
