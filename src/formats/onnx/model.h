// An ONNX model as plain structs. Everything belongs to the arena that read it, and weights point
// into the mapped files. No string or array is NULL unless its comment says so: an absent string is
// "". A name with a NUL in it is refused, so names compare with strcmp().
#ifndef TEMPRA_FORMATS_ONNX_MODEL_H
#define TEMPRA_FORMATS_ONNX_MODEL_H

#include "base/digest.h"
#include "base/file.h"
#include "base/stamp.h"
#include "base/table.h"
#include "ir/tensor.h"

typedef struct OnnxGraph OnnxGraph;
typedef struct OnnxModel OnnxModel;

// A checked sparse tensor. Positions are in range, and no two are equal.
typedef struct {
    Tensor values;            // [count], in memory layout.
    const int64_t *positions; // The row-major index of each value.
} OnnxSparse;

// A stored tensor. Its type and dimensions are always set. Its data is NULL if the type is below
// 8 bits or the tensor is sparse; onnx_tensor_dense() gives the elements in every case. A stored
// boolean is true when it is not zero.
typedef struct {
    const char *name;
    Tensor tensor;
    Bytes packed;             // Dense types below 8 bits: as ONNX packs them, lowest bits first.
    const OnnxSparse *sparse; // NULL if dense.
} OnnxTensor;

typedef struct {
    int64_t size;     // -1 unless fixed. Exporters write negative sizes for free dimensions.
    const char *name; // "" if fixed or unnamed.
    bool negative;    // The file gave a negative size, rather than none.
} OnnxDim;

typedef enum {
    ONNX_KIND_UNKNOWN, // The file gives no type.
    ONNX_KIND_TENSOR,
    ONNX_KIND_SPARSE_TENSOR,
    ONNX_KIND_SEQUENCE,
    ONNX_KIND_MAP,
    ONNX_KIND_OPTIONAL,
    ONNX_KIND_OPAQUE,
} OnnxKind;

typedef struct OnnxType {
    OnnxKind kind;
    Type element; // Of a tensor, or the key of a map. TYPE_NONE if not given.
    int rank;     // -1 if unknown; at most MAX_RANK.
    const OnnxDim *dims;
    const struct OnnxType *inner; // What a sequence, map or optional holds; otherwise NULL.
} OnnxType;

typedef struct {
    const char *name, *doc;
    OnnxType type;
    Bytes message; // Its bytes in the file, for its metadata.
} OnnxValueInfo;

// These carry ONNX's numbers.
typedef enum {
    ONNX_ATTRIBUTE_UNDEFINED = 0, // An old file gave neither type nor value: an empty list.
    ONNX_ATTRIBUTE_FLOAT = 1,
    ONNX_ATTRIBUTE_INT = 2,
    ONNX_ATTRIBUTE_STRING = 3,
    ONNX_ATTRIBUTE_TENSOR = 4,
    ONNX_ATTRIBUTE_GRAPH = 5,
    ONNX_ATTRIBUTE_FLOATS = 6,
    ONNX_ATTRIBUTE_INTS = 7,
    ONNX_ATTRIBUTE_STRINGS = 8,
    ONNX_ATTRIBUTE_TENSORS = 9,
    ONNX_ATTRIBUTE_GRAPHS = 10,
    ONNX_ATTRIBUTE_SPARSE_TENSOR = 11,
    ONNX_ATTRIBUTE_SPARSE_TENSORS = 12,
    ONNX_ATTRIBUTE_TYPE = 13,
    ONNX_ATTRIBUTE_TYPES = 14,
} OnnxAttributeKind;

// A single value is a list of one: an INT is ints[0]. Only the member for `kind` may be read.
typedef struct {
    const char *name;
    // In a function, the caller's attribute that gives the value (and `count` is 0); else NULL.
    const char *reference;
    OnnxAttributeKind kind;
    size_t count;
    union {
        const float *floats;
        const int64_t *ints;
        const String *strings; // Terminated as well, but they may hold NULs.
        const OnnxTensor *tensors;
        const OnnxGraph *graphs;
        const OnnxType *types;
    };
} OnnxAttribute;

typedef struct {
    const char *name, *op_type, *overload;
    const char *domain;              // "" for "ai.onnx".
    const char *const *inputs;       // "" for one that is left out.
    const char *const *outputs;      // Likewise.
    const OnnxAttribute *attributes; // No two have one name.
    size_t input_count, output_count, attribute_count;
    Bytes message; // Its bytes in the file, for its metadata.
} OnnxNode;

// Nodes are sorted, so each comes after those whose outputs it or its subgraphs read; a sorted file
// keeps its order. Every name that is read, the graph's outputs included, is defined once in this
// graph or in one around it, and the innermost definition counts. An initializer may also be listed
// as an input.
struct OnnxGraph {
    const char *name, *doc;
    const OnnxNode *nodes;
    const OnnxTensor *initializers; // Dense, then sparse.
    const OnnxValueInfo *inputs, *outputs, *value_infos;
    const char *const *captures; // Names that it or its subgraphs read from outside, each once.
    size_t node_count, initializer_count, input_count, output_count, value_info_count;
    size_t capture_count;
};

typedef struct {
    const char *domain; // "" for "ai.onnx".
    int64_t version;
} OnnxOpset;

// No two functions have the same domain, name and overload. Calls may still form a cycle.
typedef struct {
    const char *domain, *name, *overload;
    OnnxGraph body;                     // Its inputs and outputs have names but no types.
    const char *const *attribute_names; // Attributes without a default.
    const OnnxAttribute *defaults;
    const OnnxOpset *opsets;
    size_t attribute_name_count, default_count, opset_count;
} OnnxFunction;

typedef struct {
    const char *key, *value;
} OnnxProperty;

// An input whose value in each run is an output of the run before.
typedef struct {
    const char *input, *output;
} OnnxState;

struct OnnxModel {
    const char *label; // The path, or what the caller named the bytes; safe to print.
    int64_t ir_version, model_version;
    const char *producer_name, *producer_version, *domain, *doc;
    OnnxGraph graph;
    const OnnxOpset *opsets; // One per domain. A file from before opsets gets version 1.
    const OnnxProperty *metadata;
    const OnnxFunction *functions;
    size_t opset_count, metadata_count, function_count;
    bool is_tflite;          // Translated: see formats/tflite/tflite.h.
    const OnnxState *states; // Only a translated model has any. They are its last ports.
    size_t state_count;
    Bytes bytes;                       // The model file.
    const Bytes *external;             // The ranges of other files that tensors use.
    const char *const *external_paths; // Those files; NULL if there are none.
    const FileStamp *stamps;           // What each of its files was like before it was read.
    size_t external_count, external_path_count, stamp_count;
};

// A tensor, or a container of values. Sparse tensors are made dense.
typedef struct OnnxValue {
    OnnxKind kind; // A tensor, sequence, map or optional.
    const char *name;
    Tensor tensor;                 // The tensor, or the keys of a map (int64 or string).
    const struct OnnxValue *items; // An optional has none or one, a map one per key; NULL if none.
    size_t count;
} OnnxValue;

// Both take TensorFlow Lite's format too. They fail with a message that starts with the path or
// label and says what to do.
OnnxModel *onnx_read_file(Arena *arena, const char *path);
// `bytes` must outlive the model. `folder` holds external data; if NULL, there may be none.
OnnxModel *onnx_read_bytes(Arena *arena, Bytes bytes, const char *label, const char *folder);

// Takes the pages that were read of its files out of the process, until they are read again.
void onnx_give_back_pages(const OnnxModel *model);
// The same for two readings of a model, unless a file was written or replaced between them.
Digest onnx_stamp(const OnnxModel *model);
// Fails if a file was written since the model was read. Removing or replacing one does no harm.
void onnx_require_unchanged(Arena *arena, const OnnxModel *model);

// The model as its first run is: each state is zeros, and no longer an input or an output.
const OnnxModel *onnx_first_run(Arena *arena, const OnnxModel *model);

// The length of the model's bytes and of all external bytes that it uses.
size_t onnx_total_bytes(const OnnxModel *model);
// Adds those bytes.
void onnx_digest(const OnnxModel *model, Hasher *hasher);

// The elements in memory layout. Only a packed or sparse tensor costs memory, on each call.
Tensor onnx_tensor_dense(Arena *arena, const OnnxTensor *tensor);

// The value for a key of the metadata of a node, a value or the main graph; or NULL. Exporters
// write much there that few readers want, so it is read only on request.
const char *onnx_node_property(Arena *arena, const OnnxNode *node, const char *key);
const char *onnx_value_property(Arena *arena, const OnnxValueInfo *value, const char *key);
const char *onnx_graph_property(Arena *arena, const OnnxModel *model, const char *key);

// The node's name, or else its first output, or else its operator. Show it through printable().
const char *onnx_node_label(const OnnxNode *node);

// Returns NULL if the node has no such attribute.
const OnnxAttribute *onnx_find_attribute(const OnnxNode *node, const char *name);

// The number of graphs in an attribute of any kind.
size_t onnx_subgraph_count(const OnnxAttribute *attribute);
// Each OnnxTensor by its name.
Table onnx_initializers(Arena *arena, const OnnxGraph *graph);
// Enters the names that a node reads: its inputs, and what its subgraphs capture.
void onnx_note_reads(Table *read, const OnnxNode *node);

// The version imported for a domain, or 0.
int64_t onnx_opset_version(const OnnxOpset *opsets, size_t count, const char *domain);

// "a list of integers"
const char *onnx_attribute_kind_name(OnnxAttributeKind kind);

// "float32[batch, 3, ?]", "sequence(int64[...])"; safe to print.
const char *onnx_type_describe(Arena *arena, const OnnxType *type);

#endif
