// DequantizePacked. The blocks are taken apart into integer codes and scales, which for constant
// weights happens while compiling. What is left is an ordinary dequantisation by blocks, so a
// product with it finds the same kernels as one with DequantizeLinear.
#include "ops/standard/gguf.h"

#include "kernels/library/gguf.h"
#include "ops/core/formula.h"

#include <inttypes.h>

static const uint16_t each_level[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
static const Codebook iq4_codebook = {
    16, 1, each_level, {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}};
static const Codebook fp4_codebook = {
    16, 1, each_level, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}};

typedef struct {
    const char *name;
    int weights, bytes; // In a block.
    int run;            // The weights that share a scale.
    bool has_offsets;
    const Codebook *codebook;
} Format;

static const Format formats[] = {
    [GGUF_Q1_0] = {"gguf:q1_0", 128, 18, .run = 128},
    [GGUF_Q2_0] = {"gguf:q2_0", 64, 18, .run = 64},
    [GGUF_Q4_0] = {"gguf:q4_0", 32, 18, .run = 32},
    [GGUF_Q4_1] = {"gguf:q4_1", 32, 20, 32, .has_offsets = true},
    [GGUF_Q5_0] = {"gguf:q5_0", 32, 22, .run = 32},
    [GGUF_Q5_1] = {"gguf:q5_1", 32, 24, 32, .has_offsets = true},
    [GGUF_Q8_0] = {"gguf:q8_0", 32, 34, .run = 32},
    [GGUF_Q8_1] = {"gguf:q8_1", 32, 36, .run = 32},
    [GGUF_Q2_K] = {"gguf:q2_k", 256, 84, 16, .has_offsets = true},
    [GGUF_Q3_K] = {"gguf:q3_k", 256, 110, .run = 16},
    [GGUF_Q4_K] = {"gguf:q4_k", 256, 144, 32, .has_offsets = true},
    [GGUF_Q5_K] = {"gguf:q5_k", 256, 176, 32, .has_offsets = true},
    [GGUF_Q6_K] = {"gguf:q6_k", 256, 210, .run = 16},
    [GGUF_Q8_K] = {"gguf:q8_k", 256, 292, .run = 256},
    [GGUF_IQ1_S] = {"gguf:iq1_s", 256, 50, 32, .codebook = &iq1s_codebook},
    [GGUF_IQ1_M] = {"gguf:iq1_m", 256, 56, 16, .codebook = &iq1s_codebook},
    [GGUF_IQ2_XXS] = {"gguf:iq2_xxs", 256, 66, 32, .codebook = &iq2xxs_codebook},
    [GGUF_IQ2_XS] = {"gguf:iq2_xs", 256, 74, 16, .codebook = &iq2xs_codebook},
    [GGUF_IQ2_S] = {"gguf:iq2_s", 256, 82, 16, .codebook = &iq2s_codebook},
    [GGUF_IQ3_XXS] = {"gguf:iq3_xxs", 256, 98, 32, .codebook = &iq3xxs_codebook},
    [GGUF_IQ3_S] = {"gguf:iq3_s", 256, 110, 32, .codebook = &iq3s_codebook},
    [GGUF_IQ4_NL] = {"gguf:iq4_nl", 32, 18, 32, .codebook = &iq4_codebook},
    [GGUF_IQ4_XS] = {"gguf:iq4_xs", 256, 136, 32, .codebook = &iq4_codebook},
    [GGUF_TQ1_0] = {"gguf:tq1_0", 256, 54, .run = 256},
    [GGUF_TQ2_0] = {"gguf:tq2_0", 256, 66, .run = 256},
    [GGUF_MXFP4] = {"gguf:mxfp4", 32, 17, 32, .codebook = &fp4_codebook},
    [GGUF_NVFP4] = {"gguf:nvfp4", 64, 36, 16, .codebook = &fp4_codebook},
};

static const Format *named_format(Op *op) {
    require_attr(op, "format");
    const char *name = attr_string(op, "format", "");
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strcmp(formats[i].name, name) == 0)
            return &formats[i];
    INVALID(op, "'%s' is not a format that ONNX defines, such as gguf:q4_0",
            printable(op->arena, name));
}

static Value codebook_constant(Op *op, const Codebook *book) {
    const int count = book ? book->row_count * book->width : 0;
    int8_t *levels = NEW_ARRAY(op->arena, int8_t, count);
    for (int i = 0; i < count; i++) {
        const int bits = 16 / book->width;
        levels[i] =
            book->levels[book->rows[i / book->width] >> i % book->width * bits & ((1 << bits) - 1)];
    }
    return list_constant(op, TYPE_I8, levels, (size_t)count);
}

// The weights' shape, with its last axis split into runs.
static Shape shape_in_runs(Op *op, const Format *format) {
    require_attr(op, "shape");
    const Integers given = attr_ints(op, "shape");
    const int last = checked_axis(op, -1, given.count);
    checked_count(op->b->errors, TYPE_F32, given.count, given.items);
    if (given.items[last] % format->weights)
        INVALID(op, "the last dimension, %" PRId64 ", must be a multiple of %d for %s",
                given.items[last], format->weights, format->name);
    Size *dims = NEW_ARRAY(op->arena, Size, given.count + 1);
    for (int i = 0; i < given.count; i++)
        dims[i] = fixed(given.items[i] / (i == last ? format->run : 1));
    dims[given.count] = fixed(format->run);
    return (Shape){given.count + 1, dims};
}

// The codes if there is a codebook, even an empty one, and otherwise a float for each run.
static Value read_blocks(Op *op, const Callee *callee, const Format *format, Shape shape,
                         Value codebook) {
    const Size blocks = size_div(shape_count(shape), fixed(format->weights));
    const Size parameters[GGUF_PARAMETER_COUNT] = {
        [GGUF_FORMAT] = fixed(format - formats),
        [GGUF_BLOCKS] = blocks,
        [GGUF_BLOCK_BYTES] = fixed(format->bytes),
        [GGUF_BLOCK_RESULTS] = fixed(format->weights / (codebook ? 1 : format->run))};
    const Value inputs[] = {input(op, 0), codebook};
    const TensorType output = {codebook ? TYPE_I8 : TYPE_F32,
                               codebook ? shape
                                        : shape_with(op->arena, shape, shape.rank - 1, fixed(1))};
    return build_result(op->b,
                        build_call(op->b, callee, inputs, codebook ? 2 : 1, &output, 1, parameters,
                                   GGUF_PARAMETER_COUNT),
                        0);
}

// A product's kernel turns an offset into a zero point, by dividing it by the scale. So a run whose
// scale is 0 gets codes of 0 and a scale of 1 instead.
static Value with_offsets(Op *op, Value codes, Value scales, Value offsets) {
    const Value is_flat = is_zero(op, scales);
    codes = choose(op, is_flat, scalar_like(op, codes, 0), codes);
    scales = choose(op, is_flat, scalar_like(op, scales, 1), scales);
    return add(op, mul(op, cast(op, codes, TYPE_F32), scales), offsets);
}

static Value dequantize_packed(Op *op) {
    static const Callee codes = {.name = "gguf_codes", .function = gguf_codes},
                        scales = {.name = "gguf_scales", .function = gguf_scales},
                        offsets = {.name = "gguf_offsets", .function = gguf_offsets};
    const Value x = ranked_input(op, 0, 1, 1);
    const Type type = attr_type(op, "output_dtype", TYPE_F32);
    if (x->type != TYPE_U8 || !type_has_gradient(type))
        INVALID(op, "expected uint8 blocks and a result of 16 bits or more, not %s and %s",
                type_name(x->type), type_name(type));
    const Format *format = named_format(op);
    const Shape shape = shape_in_runs(op, format);
    const int64_t bytes = shape_count(shape).constant / format->weights * format->bytes;
    require_equal(
        op->b, dim_of(x, 0), fixed(bytes),
        arena_printf(op->arena, "that 'shape' takes %" PRId64 " bytes in %s", bytes, format->name));
    Value y = read_blocks(op, &codes, format, shape, codebook_constant(op, format->codebook));
    const Value factors = read_blocks(op, &scales, format, shape, NULL);
    y = format->has_offsets
            ? with_offsets(op, y, factors, read_blocks(op, &offsets, format, shape, NULL))
            : mul(op, cast(op, y, TYPE_F32), factors);
    return merge_axes(op, cast(op, y, type), shape.rank - 2, shape.rank);
}

static const Operator rows[] = {
    OPERATOR("DequantizePacked", 29, dequantize_packed, {1, 1}, "format output_dtype shape"),
};
DEFINE_FAMILY(gguf, rows);
