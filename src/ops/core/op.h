// What the definition of an operator sees. A definition is a function from an Op to its first
// output, plus a row in its family's table:
//
//     static Value swish(Op *op) {
//         const Value x = input(op, 0);
//         return mul(op, x, apply(op, MAP_SIGMOID, times(op, x, attr_float(op, "alpha", 1))));
//     }
//     OPERATOR("Swish", 24, swish, {1, 1}, "alpha", WIDEN),
//
// Every function here checks what it reads and fails, and the caller adds the node's name.
#ifndef TEMPRA_OPS_CORE_OP_H
#define TEMPRA_OPS_CORE_OP_H

#include "formats/onnx/model.h"
#include "ir/builder.h"
#include "ops/core/operators.h"

// What an ONNX name stands for.
typedef enum {
    ITEM_ABSENT,
    ITEM_TENSOR,
    ITEM_STRINGS,
    ITEM_SEQUENCE,
    ITEM_OPTIONAL,
    ITEM_MAP,
} ItemKind;

typedef struct {
    ItemKind kind;
    Value tensor;                      // Of an ITEM_TENSOR.
    const Tensor *strings;             // Of an ITEM_STRINGS that is a constant.
    const struct Composite *composite; // The tensors that make up any other item: see items.h.
    const Tensor *labels;              // Of a ZipMap's tensor: the key of each column.
} Item;

typedef struct Scope Scope;

// An attribute, once references to a function's attributes are resolved.
typedef struct {
    OnnxAttribute attribute;
    const Scope *scope; // Where it was written, whose names a graph in it may read.
} Argument;

struct Op {
    Builder *b;
    Arena *arena;
    struct Lowering *lowering;
    const Scope *scope;
    const OnnxNode *node;
    const Operator *row;
    int opset; // The version of the operator's domain that is in force.
    int input_count, output_count, argument_count;
    const Item *inputs;
    Item *outputs;
    const Argument *arguments;
    Type result_type; // Under WIDEN, what a float32 first output is rounded to.
};

// The node breaks ONNX's rules (ERROR_INPUT), or is beyond Tempra (ERROR_UNSUPPORTED).
#define INVALID(op, ...) fail((op)->b->errors, ERROR_INPUT, __VA_ARGS__)
#define UNSUPPORTED(op, ...) fail((op)->b->errors, ERROR_UNSUPPORTED, __VA_ARGS__)

// Inputs and outputs.

static inline Item tensor_item(Value value) {
    return (Item){.kind = ITEM_TENSOR, .tensor = value};
}
// "a sequence"
const char *item_kind_name(ItemKind kind);

// False for one that is left out, by "" or by a short list.
bool has_input(const Op *op, int index);
Item input_item(Op *op, int index);
// A tensor in its own type, even under WIDEN.
Value stored_input(Op *op, int index);

static inline Value input(Op *op, int index) {
    const Value x = stored_input(op, index);
    return op->row->flags & WIDEN ? build_widen(op->b, x) : x;
}

// NULL if it is left out or has no elements, which is how some exporters leave one out.
Value optional_input(Op *op, int index);
// An input that must have a rank in [least, most].
Value ranked_input(Op *op, int index, int least, int most);
// An input of one element, as rank 0.
Value scalar_input(Op *op, int index);

bool wants_output(const Op *op, int index);
// These ignore an output that the node does not have. A definition that sets output 0 returns NULL.
void set_output(Op *op, int index, Value value);
void set_output_item(Op *op, int index, Item item);
// These set the first output or all of them, and return NULL.
Value give(Op *op, Item item);
Value give_all(Op *op, const Item *items);

// Operands that decide shapes.

typedef struct {
    int count;
    const int64_t *items;
} Integers;

typedef struct {
    int count;
    const Size *items;
} Sizes;

// For what decides a rank or an axis. Unless it is a constant, these fail by asking for --const or
// --dim. `what` is such as "the axes".
Tensor need_constant(Op *op, Value value, const char *what);
int64_t need_fixed(Op *op, Size size, const char *what);
Integers constant_integers(Op *op, int index, const char *what);
// For a rank that differs only if a size is 1: requires that it is not, and tells InputNeeds.
void assume_not_one(Op *op, Size size, const char *what);
// The length of a list. Within a loop it may be that of a slice such as offsets[i : i + 1], which
// is fixed unless the end of the data cuts it short. The run then checks that it is whole.
int64_t need_length(Op *op, Size length, const char *what);
// For a list whose length follows from the other operands: if that of the input is not fixed, the
// run checks it instead.
void expect_length(Op *op, int index, int length);
// For what decides only sizes, and so may be found mid-run. Only its length must be fixed.
Sizes input_sizes(Op *op, int index);
Size input_size(Op *op, int index);
// The same for a list that is an attribute in early opsets and an input later. Empty if neither.
Integers integers_from(Op *op, const char *name, int index);
Sizes sizes_from(Op *op, const char *name, int index);

// An axis in [-rank, rank) as one in [0, rank).
int checked_axis(Op *op, int64_t axis, int rank);
// A bit for each axis. One that is repeated is an error.
uint32_t axis_set(Op *op, Integers axes, int rank);
// The axes in [first, end).
static inline uint32_t axis_range(int first, int end) {
    return (1U << end) - (1U << first);
}

// Attributes. One that ONNX requires is read after require_attr().

bool has_attr(const Op *op, const char *name);
void require_attr(Op *op, const char *name);
// NULL if absent.
const OnnxAttribute *attr_of_kind(Op *op, const char *name, OnnxAttributeKind kind);
int64_t attr_int(Op *op, const char *name, int64_t otherwise);
bool attr_flag(Op *op, const char *name, bool otherwise);
// A number from 1 to INT32_MAX. It is required if `otherwise` is 0.
Size attr_count(Op *op, const char *name, int64_t otherwise);
double attr_float(Op *op, const char *name, double otherwise);
const char *attr_string(Op *op, const char *name, const char *otherwise);
// The position of the string among the words of `choices`, such as "constant reflect edge". The
// first is the default.
int attr_choice(Op *op, const char *name, const char *choices);
int attr_axis(Op *op, const char *name, int64_t otherwise, int rank);
Type attr_type(Op *op, const char *name, Type otherwise);
// Empty if absent.
Integers attr_ints(Op *op, const char *name);
// A list of floats, integers or strings as a tensor of rank 1, which is empty if absent.
Tensor attr_list(Op *op, const char *name, OnnxAttributeKind kind);
// The same for floats, as a constant.
Value attr_floats(Op *op, const char *name);
// Both are required.
Tensor attr_tensor(Op *op, const char *name);
const OnnxGraph *attr_graph(Op *op, const char *name);

// Lowers the graph in an attribute into the builder's current graph, and returns an item for each
// of its outputs. It may be lowered more than once.
const Item *lower_subgraph(Op *op, const char *name, const Item *inputs, int input_count);

// Lowers again the nodes of the op's own graph that give `output`, with other items for some names.
Item lower_again(Op *op, const char *const *names, const Item *items, int count,
                 const char *output);

// The first output of a standard operator on `inputs`, in which NULL leaves one out. The definition
// reads those of op's attributes that it knows. Its result is not rounded back to a narrow type.
Value delegate(const Op *op, const char *name, int opset, const Value *inputs, int input_count);
// The same for several outputs.
const Item *delegate_for_all(const Op *op, const char *name, int opset, const Value *inputs,
                             int input_count, int output_count);

// A constant of any type, strings included. The data is not copied. `name` may be NULL.
Item constant_item(Builder *b, Tensor tensor, const char *name);

#endif
