// What the files of this folder share while they read one model or value. Field numbers throughout
// are those of onnx.proto and onnx-data.proto.
#ifndef TEMPRA_FORMATS_ONNX_READER_H
#define TEMPRA_FORMATS_ONNX_READER_H

#include "base/table.h"
#include "base/text.h"
#include "formats/onnx/model.h"
#include "formats/onnx/wire.h"

// Those that more than one file needs. An entry is a key and its value, both strings.
enum { ENTRY_KEY = 1, ENTRY_VALUE = 2, OPSET_DOMAIN = 1, OPSET_VERSION = 2, ATTRIBUTE_NAME = 1 };
enum { MODEL_GRAPH = 7, MODEL_OPSET = 8, MODEL_METADATA = 14, MODEL_FUNCTION = 25 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_SPARSE = 15 };
enum { GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };
enum { NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_OP_TYPE = 4, NODE_ATTRIBUTE = 5, NODE_DOMAIN = 7 };
enum { TENSOR_DIMS = 1, TENSOR_DATA_TYPE = 2, TENSOR_NAME = 8 };
enum { TENSOR_RAW_DATA = 9, TENSOR_EXTERNAL_DATA = 13, TENSOR_DATA_LOCATION = 14 };

// What is being read, for messages: {"node", "conv1"}.
typedef struct {
    const char *noun, *name;
} Subject;

typedef struct {
    size_t file_index; // In order of first use.
    Bytes bytes;
} ExternalRange;

typedef struct {
    Arena *arena;
    Bytes bytes;
    const char *label;
    const char *path;   // NULL when reading from memory.
    const char *folder; // NULL if there can be no external data.
    Subject subject;
    int depth;
    bool in_function;
    Table external_files;
    Strings external_paths;
    VECTOR(FileStamp) stamps;
    VECTOR(ExternalRange) external_ranges;
    int64_t densified_bytes;
} Reader;

#define REFUSE(reader, ...) fail(arena_errors((reader)->arena), ERROR_INPUT, __VA_ARGS__)
#define UNSUPPORTED(reader, ...) fail(arena_errors((reader)->arena), ERROR_UNSUPPORTED, __VA_ARGS__)

// reader.c

Reader reader_of_bytes(Arena *arena, Bytes bytes, const char *label, const char *folder);
Reader reader_of_file(Arena *arena, const char *path);

// Maps a file, after adding its stamp.
Bytes reader_map(Reader *reader, const char *path);

// Reads a message into `item`, which starts zeroed.
typedef void ReadItem(Reader *reader, Bytes message, void *item);

// Reads all the bytes, and puts the label and the subject in front of any error.
void reader_run(Reader *reader, ReadItem *read, void *item);

// Goes one level deeper, within the limit. The caller lowers `depth` again.
void reader_descend(Reader *reader);

// Reads a repeated field into `items`, which has room for it, or into a new array.
void read_into(Reader *reader, Bytes message, uint32_t number, ReadItem *read, void *items,
               size_t item_bytes);
void *read_list(Reader *reader, Bytes message, uint32_t number, ReadItem *read, size_t item_bytes,
                size_t *count);

// Terminated copies. A name may not hold a NUL; free text ends at one.
const char *read_name(Reader *reader, Bytes message, uint32_t number);
const char *const *read_names(Reader *reader, Bytes message, uint32_t number, size_t *count);
const char *read_text(Reader *reader, Bytes message, uint32_t number);
const String *read_strings(Reader *reader, Bytes message, uint32_t number, size_t *count);

// An element type, which may be TYPE_NONE.
Type read_element_type(Reader *reader, Bytes message, uint32_t number);

// tensor_proto.c: both fill an OnnxTensor.

ReadItem read_tensor, read_sparse_tensor;

// value_proto.c: fills an OnnxValue, which arrives holding the kind that is wanted.

ReadItem read_value;

// formats/tflite: fills an OnnxModel.

ReadItem read_tflite;

// external.c

// The bytes of a TensorProto whose data is external, checked to be `length` long.
Bytes external_bytes(Reader *reader, Bytes message, size_t length);
// All that external_bytes() returned, with overlaps joined.
const Bytes *external_used(Reader *reader, size_t *count);

// sort.c

// Checks the names in a graph with none around it, sorts it and its subgraphs, and fills captures.
void sort_graph(Reader *reader, OnnxGraph *graph);

// recognise.c: these fail, saying what the bytes seem to be, unless they look like what is wanted.

void expect_model(Reader *reader);
void expect_tensor(Reader *reader);
// Any protobuf message.
void expect_message(Reader *reader);

bool is_lfs_pointer(Bytes bytes);
// Whether field 1 comes first and is a varint: so in models, and in tensors that are not scalars.
bool starts_with_integer(Bytes bytes);

#endif
