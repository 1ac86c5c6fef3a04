// What scikit-learn's pipelines need beyond ONNX: tokens, hashes and distances.
#include "ops/microsoft/microsoft.h"

#include "kernels/library/murmur.h"
#include "kernels/library/text_tokens.h"
#include "ops/text/regex.h"
#include "ops/text/text.h"

typedef struct {
    Value spans;  // [rows, the most in any row], padded with empty strings.
    Value counts; // [rows, 1]
} Tokens;

// Cuts each string into the pattern's matches, or into what lies between them. The tokens are spans
// of the same pool. A first pass finds how many there are.
static Tokens cut(Op *op, Value spans, Value pool, String pattern, bool between) {
    static const Callee callee = {.name = "text_tokens", .function = text_tokens};
    const Automaton automaton = regex_compile_search(op->arena, pattern);
    Value inputs[5] = {spans, pool, build_constant(op->b, automaton.firsts, NULL)};
    inputs[3] = build_constant(op->b, automaton.moves, NULL);
    inputs[4] = build_constant(op->b, automaton.accepts, NULL);
    const Size rows = dim_of(spans, 0), states = dim_of(inputs[4], 0);
    Size parameters[TOKENS_PARAMETER_COUNT] = {[TOKENS_ROWS] = rows,
                                               [TOKENS_STRINGS] = dim_of(spans, 1),
                                               [TOKENS_STATES] = states,
                                               [TOKENS_CLASSES] = dim_of(inputs[2], 0),
                                               [TOKENS_BETWEEN] = fixed(between),
                                               [TOKENS_SHORTEST] = attr_count(op, "mincharnum", 0)};
    TensorType outputs[] = {{TYPE_I64, SHAPE(rows, fixed(0))},
                            {TYPE_I64, SHAPE(rows, fixed(1))},
                            {TYPE_I64, SHAPE(size_plus(size_times(states, 2), 1))}};
    Value call =
        build_call(op->b, &callee, inputs, 5, outputs, 3, parameters, TOKENS_PARAMETER_COUNT);
    const Value counts = build_result(op->b, call, 1);
    parameters[TOKENS_ROOM] = value_length(op->b, max_over(op, counts, 1), 0);
    outputs[0].shape = SHAPE(rows, parameters[TOKENS_ROOM]);
    call = build_call(op->b, &callee, inputs, 5, outputs, 3, parameters, TOKENS_PARAMETER_COUNT);
    return (Tokens){build_result(op->b, call, 0), counts};
}

// Separators apply one after another, each to the pieces that the last one left.
static Tokens find_tokens(Op *op, const Composite *x) {
    static const char any_character[] = "(?s).";
    const bool separates = has_attr(op, "separators");
    const OnnxAttribute *patterns = separates
                                        ? attr_of_kind(op, "separators", ONNX_ATTRIBUTE_STRINGS)
                                        : attr_of_kind(op, "tokenexp", ONNX_ATTRIBUTE_STRING);
    if (!patterns || (separates ? !patterns->count : !patterns->strings[0].length))
        INVALID(op, "either 'separators' or 'tokenexp' must be given, and not be empty");
    Tokens tokens = {.spans = insert_axes(op, flattened(op, x->spans), 2)};
    if (separates ? patterns->count == 1 && !patterns->strings[0].length
                  : same_text(patterns->strings[0], (String){".", 1})) {
        if (attr_int(op, "mincharnum", 1) > 1)
            INVALID(op, "'mincharnum' must be 1 when each character is a token");
        return cut(op, tokens.spans, x->bytes, (String){any_character, strlen(any_character)},
                   false);
    }
    for (size_t i = 0; i < (separates ? patterns->count : 1); i++)
        tokens = cut(op, tokens.spans, x->bytes, patterns->strings[i], separates);
    return tokens;
}

// With `mark`, a string's tokens stand between the characters 2 and 3, unless no string has any.
static Value tokenizer(Op *op) {
    enum { TEXT, PADDING, START, END };
    Item items[4] = {input_item(op, 0)};
    if (items[TEXT].kind != ITEM_STRINGS)
        INVALID(op, "expected strings, but the input is %s", item_kind_name(items[TEXT].kind));
    require_attr(op, "mark");
    require_attr(op, "pad_value");
    const Shape shape = items[TEXT].composite->spans->shape;
    const Tokens tokens = find_tokens(op, items[TEXT].composite);
    const String padding = attr_of_kind(op, "pad_value", ONNX_ATTRIBUTE_STRING)->strings[0];
    const bool marks = attr_flag(op, "mark", false);
    items[TEXT] = item_moved(op, items[TEXT], tokens.spans);
    items[PADDING] = string_constant(op, padding);
    items[START] = string_constant(op, (String){"\2", 1});
    items[END] = string_constant(op, (String){"\3", 1});
    share_elements(op, items, marks ? 4 : 2);

    Value spans = item_tensor(op, items[TEXT]), counts = tokens.counts;
    if (marks) {
        const Size margin = size_min(dim_of(spans, 1), fixed(1));
        spans = build_pad_axis(op->b, spans, item_tensor(op, items[START]), 1, margin, margin);
        const Value is_end = equal(op, build_iota(op->b, dim_of(spans, 1)), plus(op, counts, 1));
        spans = choose(op, is_end, item_tensor(op, items[END]), spans);
        counts = plus(op, counts, 2);
    }
    const Value is_used = less(op, build_iota(op->b, dim_of(spans, 1)), counts);
    spans = choose(op, is_used, spans, item_tensor(op, items[PADDING]));
    return give(op, item_moved(op, items[TEXT], replace_axes(op, spans, 0, 1, shape)));
}

// A number is hashed as its little-endian bytes.
static Value murmur_hash3(Op *op) {
    static const Callee of_strings = {.name = "murmur_strings",
                                      .function = murmur_strings,
                                      .row_operands = 1},
                        of_numbers = {.name = "murmur_numbers",
                                      .function = murmur_numbers,
                                      .row_operands = 1};
    const Item item = input_item(op, 0);
    const Value x = item_tensor(op, item);
    const int bits = type_info(x->type)->bits;
    if (bits < 32)
        INVALID(op, "expected strings or numbers of 32 or 64 bits, not %s", type_name(x->type));
    const Size parameters[] = {shape_count(x->shape), fixed((uint32_t)attr_int(op, "seed", 0)),
                               fixed(bits / 8)};
    const TensorType hashes = {TYPE_U32, x->shape};
    Value call;
    if (item.kind == ITEM_STRINGS) {
        call = build_call(op->b, &of_strings, (Value[]){x, item.composite->bytes}, 2, &hashes, 1,
                          parameters, 2);
    } else {
        const Value numbers =
            cast(op, build_bitcast(op->b, x, bits == 32 ? TYPE_U32 : TYPE_U64), TYPE_U64);
        call = build_call(op->b, &of_numbers, &numbers, 1, &hashes, 1, parameters, 3);
    }
    return cast(op, build_result(op->b, call, 0),
                attr_int(op, "positive", 1) == 1 ? TYPE_U32 : TYPE_I32);
}

// The differences are summed as they are. Expanding their squares into a matrix product would
// cancel away the digits of the nearest neighbours, which are the ones that matter.
static Value distances(Op *op) {
    const Value x = ranked_input(op, 0, 2, 2), given = ranked_input(op, 1, 2, 2);
    const Value y = build_coerce(op->b, given, SHAPE(dim_of(given, 0), dim_of(x, 1)));
    const Value differences = sub(op, insert_axes(op, x, 2), y);
    const Value sums = drop_axes(op, sum_over(op, square(op, differences), 4), 4);
    return attr_choice(op, "metric", "sqeuclidean euclidean") ? root_of_squares(op, sums) : sums;
}

static const Operator rows[] = {
    MICROSOFT("CDist", distances, {2, 2}, "metric", WIDEN),
    MICROSOFT("MurmurHash3", murmur_hash3, {1, 1}, "positive seed"),
    MICROSOFT("Tokenizer", tokenizer, {1, 1}, "mark mincharnum pad_value separators tokenexp",
              .note = "Text that is not UTF-8 ends the run. An input without strings gains an "
                      "axis, as any other does."),
};
DEFINE_FAMILY(microsoft_features, rows);
