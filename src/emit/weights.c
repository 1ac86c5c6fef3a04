// Weights, in each of their forms. They are evaluated and written one at a time, so the compiler
// never holds more than one of them beside the mapped model.
#include "emit/emitter.h"

#include "base/digest.h"
#include "ir/evaluate.h"
#include "kernels/common/convert.h"

#include <inttypes.h>

enum {
    LARGEST_AUTO_SOURCE = 4 << 20,
    // Up to this size weights are arrays that people can read. Compilers take ten times longer
    // over those than over a string, but a string is neither ISO C at this length nor portable.
    LARGEST_READABLE = 16 << 10,
    // A file starts with the magic and, for the caller's, the hash of the rest.
    FILE_HEADER_BYTES = 64,
    ROW_BYTES = 64, // In each line of a string.
};

#define FILE_MAGIC "tempra weights "

// An empty weight takes room too, since C has no empty arrays.
static int64_t padded_bytes(const Program *program, const Buffer *weight) {
    return round_up(max_int(weight->bytes.constant, 1), program_alignment(program));
}

void choose_weight_storage(Program *program) {
    const CompileOptions *options = program->options;
    int64_t bytes = options->weights == WEIGHTS_FILE ? FILE_HEADER_BYTES : 0;
    for (size_t i = 0; i < program->bundle->weights.count; i++) {
        program->bundle->weights.items[i]->offset = bytes;
        bytes += padded_bytes(program, program->bundle->weights.items[i]);
    }
    program->weights_bytes = bytes;
    if (options->weights == WEIGHTS_FILE)
        program->storage = STORED_BY_CALLER;
    else if (!program->bundle->weights.count)
        program->storage = STORED_NOWHERE;
    else if (options->weights == WEIGHTS_AUTO && bytes > LARGEST_AUTO_SOURCE &&
             !options->target.weights_in_source)
        program->storage = STORED_BY_ASSEMBLER;
    else if (program->emitter->loads ||
             (options->target.instructions->macro && bytes > LARGEST_READABLE))
        program->storage = STORED_AS_STRING;
    else
        program->storage = STORED_AS_ARRAYS;
}

// `padded` is the bytes from this weight to the next.
typedef void Consumer(void *data, const Buffer *weight, const Tensor *tensor, size_t padded,
                      Arena *scratch);

static void for_each_weight(const Program *program, Consumer *consume, void *data) {
    for (size_t i = 0; i < program->bundle->weights.count; i++) {
        const Buffer *weight = program->bundle->weights.items[i];
        Arena *scratch = arena_child(program->arena);
        const Tensor tensor = evaluate_known(scratch, weight->constant);
        consume(data, weight, &tensor, (size_t)padded_bytes(program, weight), scratch);
        arena_free(scratch);
    }
}

typedef struct {
    OutputFile *file;
    Hasher hasher;
} BinaryOutput;

static void write_binary(void *data, const Buffer *weight, const Tensor *tensor, size_t padded,
                         Arena *scratch) {
    BinaryOutput *output = data;
    const size_t bytes = tensor_bytes(tensor), padding = padded - bytes;
    hasher_add(&output->hasher, &weight->offset, sizeof weight->offset);
    hasher_add_integer(&output->hasher, (int64_t)checksum_of(0, tensor->data, bytes));
    output_write(output->file, tensor->data, bytes);
    output_write(output->file, arena_alloc(scratch, padding, 1), padding);
}

const char *write_weights_file(Program *program, OutputFile *file) {
    BinaryOutput output = {file, hasher_start()};
    char header[FILE_HEADER_BYTES] = FILE_MAGIC;
    if (program->storage == STORED_BY_CALLER)
        output_write(file, header, sizeof header);
    for_each_weight(program, write_binary, &output);
    const Digest digest = hasher_finish(&output.hasher);
    program->weights_hash = arena_printf(program->arena, "%s", digest.hex);
    // A file of the same name in the working folder would silently win, so the name has the hash.
    if (program->storage == STORED_BY_ASSEMBLER)
        return arena_printf(program->arena, "%s.%.*s.weights", program->prefix, HASH_DIGITS,
                            digest.hex);
    output_overwrite(file, strlen(FILE_MAGIC), digest.hex, strlen(digest.hex));
    return arena_printf(program->arena, "%s.weights", program->options->name);
}

static void flush_text(OutputFile *file, Text *text) {
    output_write(file, text->data, text->length);
    text->length = 0;
}

static void name_weight(Writer *w, const Buffer *weight, const Tensor *tensor) {
    const Value constant = weight->constant;
    const char *name = constant->text     ? constant->text
                       : constant->origin ? constant->origin->name
                                          : "";
    comment(w, arena_printf(w->text.arena, "%s%s%s", tensor_describe(w->text.arena, tensor),
                            *name ? " from " : "", name));
}

static void write_string(void *data, const Buffer *weight, const Tensor *tensor, size_t padded,
                         Arena *scratch) {
    Writer w = {{.arena = scratch}, 1};
    name_weight(&w, weight, tensor);
    flush_text(data, &w.text);
    const size_t bytes = tensor_bytes(tensor);
    for (size_t first = 0; first < padded; first += ROW_BYTES) {
        char row[4 * ROW_BYTES + 4], *at = row;
        *at++ = '"';
        for (size_t i = first; i < first + ROW_BYTES && i < padded; i++) {
            const unsigned byte = i < bytes ? ((const unsigned char *)tensor->data)[i] : 0;
            *at++ = '\\';
            for (int shift = byte > 63 ? 6 : byte > 7 ? 3 : 0; shift >= 0; shift -= 3)
                *at++ = (char)('0' + (byte >> shift & 7));
        }
        *at++ = '"';
        *at++ = '\n';
        output_write(data, row, (size_t)(at - row));
    }
}

static Type bits_of(Type type) {
    return type_bytes(type) == 8   ? TYPE_U64
           : type_bytes(type) == 4 ? TYPE_U32
           : type_bytes(type) == 2 ? TYPE_U16
                                   : TYPE_U8;
}

// One struct has them all. Each is padded, so that it lies at its offset.
static void open_arrays(const Program *program, Text *text) {
    library_paste(program->library, text, "ALIGNED");
    text_put(text, "static const ALIGNED struct {\n");
    for (size_t i = 0; i < program->bundle->weights.count; i++) {
        const Buffer *weight = program->bundle->weights.items[i];
        const int64_t length = padded_bytes(program, weight) / (int64_t)type_bytes(weight->type);
        text_printf(
            text, "    union { %s items[%" PRId64 "]; %s bits[%" PRId64 "]; } at_%" PRId64 ";\n",
            c_type(weight->type), length, c_type(bits_of(weight->type)), length, weight->offset);
    }
    text_put(text, "} weight_data = {\n");
}

// No literal spells a NaN's bits, so floats that include one are given as bits.
static void write_array(void *data, const Buffer *weight, const Tensor *tensor, size_t padded,
                        Arena *scratch) {
    (void)padded; // The array's type has the padding.
    const int64_t count = tensor_count(tensor);
    const Type type = tensor->type;
    Tensor items = *tensor;
    bool as_bits = type_is_narrow_float(type) ||
                   (type_is_float(type) && tensor_bytes(tensor) > LARGEST_READABLE);
    for (int64_t i = 0; i < count && type_is_float(type) && !as_bits; i++)
        as_bits = isnan(tensor_real(tensor, i));
    items.type = as_bits ? bits_of(type) : type;
    Writer w = {.text = {.arena = scratch}};
    name_weight(&w, weight, tensor);
    text_printf(&w.text, ".at_%" PRId64 ".%s = {%s", weight->offset, as_bits ? "bits" : "items",
                count ? "" : "0");
    for (int64_t first = 0; first < count; first += 6) {
        Arena *row = arena_child(scratch);
        text_put(&w.text, "\n   ");
        for (int64_t i = first; i < min_int(first + 6, count); i++)
            text_printf(&w.text, " %s,", c_literal(row, items.type, tensor_get(&items, i)));
        flush_text(data, &w.text);
        arena_free(row);
    }
    text_put(&w.text, "\n},\n");
    flush_text(data, &w.text);
}

// Each format of object file has its own directives. Past 1 GiB, x86-64's linkers for ELF need the
// data beyond everything that code addresses directly.
static const char *write_inclusion(const Program *program, Text *text) {
    const char *symbol = arena_printf(program->arena, "%s_weights_%.*s", program->prefix,
                                      HASH_DIGITS, program->weights_hash);
    text_put(text,
             "#if !(defined(__GNUC__) || defined(__clang__)) || __BYTE_ORDER__ != "
             "__ORDER_LITTLE_ENDIAN__\n"
             "#error \"This compiler cannot include the weights: use --weights source or file\"\n"
             "#elif defined(__APPLE__)\n"
             "#define PLACED(name, data) \".pushsection __TEXT,__const\\n.private_extern \" name "
             "data \".popsection\"\n"
             "#elif defined(__wasm__)\n"
             "#define PLACED(name, data) \\\n"
             "    \".section .rodata.\" name \",\\\"\\\",@\\n.type \" name \",@object\\n.hidden \" "
             "name data \\\n"
             "    \".size \" name \", . - \" name\n"
             "#elif defined(_WIN32) || defined(__CYGWIN__)\n"
             "#define PLACED(name, data) \".section .rdata,\\\"dr\\\"\" data \".text\"\n");
    for (int large = program->weights_bytes > 1 << 30; large >= 0; large--)
        text_printf(text,
                    "%s\n#define PLACED(name, data) \".pushsection .%srodata,\\\"a\\\"\\n.hidden "
                    "\" name data \".popsection\"\n",
                    large ? "#elif defined(__x86_64__)" : "#else", large ? "l" : "");
    text_printf(text,
                "#endif\n__asm__(PLACED(\"%s\",\n               \"\\n.balign 64\\n.globl %s\\n\"\n "
                "              \"%s:\\n\"\n"
                "               \".incbin \\\"%s.%.*s.weights\\\"\\n\"));\n",
                symbol, symbol, symbol, program->prefix, HASH_DIGITS, program->weights_hash);
    text_printf(
        text,
        "#if !defined(_WIN32) && !defined(__CYGWIN__)\n#pragma GCC visibility "
        "push(hidden)\n#endif\n"
        "extern %sconst unsigned char %s[] __asm__(\"%s\");\n"
        "#if !defined(_WIN32) && !defined(__CYGWIN__)\n#pragma GCC visibility pop\n#endif\n\n",
        program->emitter->linkage, symbol, symbol);
    return symbol;
}

static bool is_in_program(const Program *program) {
    return program->storage != STORED_NOWHERE && program->storage != STORED_BY_CALLER;
}

void declare_weights(const Program *program, Writer *w) {
    if (is_in_program(program))
        text_put(&w->text, "static const unsigned char *weight_bytes(void);\n\n");
}

void write_weight_definitions(const Program *program, OutputFile *source) {
    if (!is_in_program(program))
        return;
    Text text = {.arena = program->arena};
    const char *symbol = "weight_data";
    const bool as_arrays = program->storage == STORED_AS_ARRAYS;
    if (program->storage == STORED_BY_ASSEMBLER) {
        symbol = write_inclusion(program, &text);
    } else {
        if (as_arrays)
            open_arrays(program, &text);
        else
            text_put(&text,
                     "static const __attribute__((aligned(64))) unsigned char weight_data[] =\n");
        flush_text(source, &text);
        for_each_weight(program, as_arrays ? write_array : write_string, source);
        text_put(&text, as_arrays ? "};\n\n" : ";\n\n");
    }
    text_printf(&text, "static const unsigned char *weight_bytes(void) {\n    return %s%s;\n}\n",
                as_arrays ? "(const unsigned char *)&" : "", symbol);
    flush_text(source, &text);
}

const char *write_weights_prologue(const Program *program, Writer *w) {
    if (is_in_program(program))
        line(w, "const unsigned char *const weights = weight_bytes();");
    // Perhaps only another plan or another path has any.
    if (is_in_program(program) && (program->entry_count > 1 || program->exports))
        line(w, "(void)weights;");
    if (program->storage != STORED_BY_CALLER)
        return NULL;
    const char *header = arena_printf(program->arena, FILE_MAGIC "%s", program->weights_hash);
    line(w, "const unsigned char *const weights = (const unsigned char *)context->weights;");
    return arena_printf(program->arena,
                        "!weights || (uintptr_t)weights %% 8 || !is_little_endian() || "
                        "memcmp(weights, \"%s\", %zu) != 0",
                        header, strlen(header));
}
