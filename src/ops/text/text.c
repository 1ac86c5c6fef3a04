// Operators on strings.
#include "ops/text/text.h"

#include "kernels/library/lookup.h"
#include "kernels/library/text_numbers.h"
#include "kernels/library/text_unicode.h"
#include "ops/core/formula.h"
#include "ops/core/lookup.h"
#include "ops/text/regex.h"

#include <inttypes.h>
#include <stdlib.h>

Item string_constant(Op *op, String string) {
    const Tensor tensor = {TYPE_STRING, .data = arena_copy(op->arena, &string, sizeof string)};
    return strings_constant(op->b, tensor);
}

static const Composite *strings_in(Op *op, Item item) {
    if (item.kind != ITEM_STRINGS)
        INVALID(op, "expected strings, but a value is %s", item_kind_name(item.kind));
    return item.composite;
}

static Size count_of(const Composite *strings) {
    return shape_count(strings->spans->shape);
}

static String attr_bytes(Op *op, const char *name) {
    const OnnxAttribute *attribute = attr_of_kind(op, name, ONNX_ATTRIBUTE_STRING);
    return attribute ? attribute->strings[0] : (String){"", 0};
}

Value strings_equal(Op *op, Item x, Item y) {
    static const Callee compare = {
        .name = "text_equal", .function = text_equal, .row_operands = 1U << 0 | 1U << 2};
    const Composite *a = strings_in(op, x), *b = strings_in(op, y);
    const Shape shape = broadcast_shapes(op->b, a->spans->shape, b->spans->shape);
    const Value left = build_broadcast(op->b, a->spans, shape);
    const Value inputs[] = {left, a->bytes, build_broadcast(op->b, b->spans, shape), b->bytes};
    const Size count = shape_count(shape);
    return build_result(
        op->b,
        build_call(op->b, &compare, inputs, 4, &(TensorType){TYPE_BOOL, shape}, 1, &count, 1), 0);
}

static int number_kind(Type type) {
    return type_is_float(type) || type == TYPE_BOOL ? NUMBER_IS_REAL
           : type == TYPE_U64                       ? NUMBER_IS_UNSIGNED
                                                    : NUMBER_IS_SIGNED;
}

static Type widest_like(Type type) {
    return number_kind(type) == NUMBER_IS_REAL ? TYPE_F64 : type == TYPE_U64 ? TYPE_U64 : TYPE_I64;
}

Value parsed_numbers(Op *op, Item strings, Type type) {
    static const Callee parse = {
        .name = "text_to_numbers", .function = text_to_numbers, .row_operands = 1};
    const Composite *x = strings_in(op, strings);
    const Size parameters[] = {count_of(x), fixed(number_kind(type))};
    const TensorType numbers = {widest_like(type), x->spans->shape};
    return build_result(
        op->b,
        build_call(op->b, &parse, (Value[]){x->spans, x->bytes}, 2, &numbers, 1, parameters, 2), 0);
}

// From a call whose outputs are spans and their pool.
static Item strings_result(Op *op, Value call, int64_t longest) {
    const Value spans = build_result(op->b, call, 0);
    return strings_item(op->b, spans, build_result(op->b, call, 1), longest);
}

Item item_cast(Op *op, Item x, Type type) {
    static const Callee write = {
        .name = "text_from_numbers", .function = text_from_numbers, .row_operands = 1};
    if (item_type(op, x) == type)
        return x;
    if (type != TYPE_STRING)
        return tensor_item(cast(op, x.tensor ? x.tensor : parsed_numbers(op, x, type), type));
    const Value numbers = cast(op, x.tensor, widest_like(x.tensor->type));
    const Size parameters[] = {shape_count(numbers->shape), fixed(number_kind(numbers->type))};
    const TensorType outputs[] = {{TYPE_I64, numbers->shape},
                                  {TYPE_U8, SHAPE(size_times(parameters[0], NUMBER_TEXT_BYTES))}};
    return strings_result(op, build_call(op->b, &write, &numbers, 1, outputs, 2, parameters, 2),
                          NUMBER_TEXT_BYTES);
}

// Packing each pair of strings side by side leaves them joined.
static Value string_concat(Op *op) {
    Item items[] = {input_item(op, 0), input_item(op, 1)};
    strings_in(op, items[0]);
    share_elements(op, items, 2);
    const Shape shape =
        broadcast_shapes(op->b, items[0].composite->spans->shape, items[1].composite->spans->shape);
    Value columns[2], ends;
    for (int i = 0; i < 2; i++)
        columns[i] = view_reshaped(op->b, build_broadcast(op->b, items[i].composite->spans, shape),
                                   SHAPE(shape_count(shape), fixed(1)));
    const Value bytes =
        strings_packed(op, item_moved(op, items[0], build_concat(op->b, columns, 2, 1)), &ends);
    ends = view_reshaped(op->b, build_slice_at(op->b, ends, 1, fixed(1)), shape);
    const int64_t longest = items[0].composite->longest;
    return give(op,
                strings_from_ends(op, ends, bytes,
                                  longest < 0 || longest > MAX_STRING_BYTES ? -1 : 2 * longest));
}

static Value split_call(Op *op, const Composite *x, Size room) {
    static const Callee split = {.name = "text_split", .function = text_split};
    const String delimiter = attr_bytes(op, "delimiter");
    const Value bytes = list_constant(op, TYPE_U8, delimiter.data, delimiter.length);
    const Value inputs[] = {x->spans, x->bytes, bytes};
    const Size parameters[] = {count_of(x), dim_of(bytes, 0), fixed(attr_int(op, "maxsplit", -1)),
                               room};
    const TensorType outputs[] = {{TYPE_I64, SHAPE(count_of(x), room)},
                                  {TYPE_I64, SHAPE(count_of(x))}};
    return build_call(op->b, &split, inputs, 3, outputs, 2, parameters, 4);
}

// The pieces are spans of the same pool. A first pass finds how many there are.
static Value string_split(Op *op) {
    const Item item = input_item(op, 0);
    const Composite *x = strings_in(op, item);
    const Value counts = build_result(op->b, split_call(op, x, fixed(0)), 1);
    const Size room = value_length(op->b, max_over(op, counts, 1), 0);
    const Value pieces = build_result(op->b, split_call(op, x, room), 0);
    set_output_item(op, 0, item_moved(op, item, replace_axes(op, pieces, 0, 1, x->spans->shape)));
    set_output(op, 1, view_reshaped(op->b, counts, x->spans->shape));
    return NULL;
}

// Unicode's cases, in which Turkish and Azerbaijani alone pair single letters differently: I with
// the dotless U+0131, and i with the dotted U+0130.
static Tensor cases_in_locale(Op *op, bool upper) {
    const Tensor common = case_table(upper);
    const char *locale = attr_string(op, "locale", "");
    if (strcspn(locale, "_-.@") != 2 ||
        (strncmp(locale, "tr", 2) != 0 && strncmp(locale, "az", 2) != 0))
        return common;
    // The first row holds the ASCII letters, and is split around this one.
    const int32_t *ascii = common.data, letter = upper ? 'i' : 'I';
    const int32_t split[][CASE_ROW_WIDTH] = {{ascii[0], letter - 1, 1, ascii[3]},
                                             {letter, letter, 1, (upper ? 0x130 : 0x131) - letter},
                                             {letter + 1, ascii[1], 1, ascii[3]}};
    const Tensor table =
        tensor_new(op->arena, TYPE_I32, 2, (int64_t[]){common.dims[0] + 2, CASE_ROW_WIDTH});
    memcpy(table.data, split, sizeof split);
    memcpy((char *)table.data + sizeof split, ascii + CASE_ROW_WIDTH,
           tensor_bytes(&common) - sizeof *split);
    return table;
}

static Item recased(Op *op, Item item, bool upper) {
    static const Callee recase = {.name = "text_recase", .function = text_recase};
    const Composite *x = item.composite;
    const Tensor table = cases_in_locale(op, upper);
    const Size bytes = size_times(total_length(op, string_lengths(op, item), x->longest), 2);
    const Value inputs[] = {x->spans, x->bytes, build_constant(op->b, table, NULL)};
    const Size parameters[] = {count_of(x), fixed(table.dims[0]), bytes};
    const TensorType outputs[] = {{TYPE_I64, x->spans->shape}, {TYPE_U8, SHAPE(bytes)}};
    return strings_result(op, build_call(op->b, &recase, inputs, 3, outputs, 2, parameters, 3), -1);
}

static Tensor lowered_words(Op *op, Tensor words) {
    const Tensor table = cases_in_locale(op, false),
                 result = tensor_new(op->arena, TYPE_STRING, 1, words.dims);
    for (int64_t i = 0; i < words.dims[0]; i++) {
        const String word = ((const String *)words.data)[i];
        char *pool = NEW_ARRAY(op->arena, char, 2 * word.length);
        int64_t span = (int64_t)word.length, lowered;
        text_recase((void *[]){&span, (void *)word.data, table.data, &lowered, pool},
                    (int64_t[]){1, table.dims[0], 2 * span});
        ((String *)result.data)[i] = (String){pool, span_length(lowered)};
    }
    return result;
}

// If the stop words leave none, one empty string is left. An empty batch stays empty.
static Value string_normalizer(Op *op) {
    enum { KEEP_CASE, TO_LOWER, TO_UPPER };
    static const Callee keep = {.name = "text_keep", .function = text_keep};
    Item item = input_item(op, 0);
    const Composite *x = strings_in(op, item);
    const int rank = rank_of(x->spans),
              action = attr_choice(op, "case_change_action", "NONE LOWER UPPER");
    const Size count = count_of(x);
    if (rank != 1 && rank != 2)
        INVALID(op, "the input must be [C] or [1, C], not %s",
                shape_text(op->arena, x->spans->shape));
    const Tensor words = attr_list(op, "stopwords", ONNX_ATTRIBUTE_STRINGS);
    Value spans = rank == 2 ? drop_axes(op, x->spans, 1) : x->spans;
    if (words.dims[0]) {
        const Value positions =
            attr_flag(op, "is_case_sensitive", false)
                ? positions_in(op, item, words)
                : positions_in(op, recased(op, item, false), lowered_words(op, words));
        const Value inputs[] = {
            spans, less(op, positions, size_like(op, positions, fixed(words.dims[0])))};
        const TensorType outputs[] = {{TYPE_I64, SHAPE(size_plus(count, 1))},
                                      {TYPE_I64, SCALAR_SHAPE}};
        const Value call = build_call(op->b, &keep, inputs, 2, outputs, 2, &count, 1);
        const Size kept = size_max(value_count(op->b, build_result(op->b, call, 1), count),
                                   size_min(count, fixed(1)));
        spans = build_part(op->b, build_result(op->b, call, 0), 0, fixed(0), kept);
    }
    item = item_moved(op, item, rank == 2 ? insert_axes(op, spans, 1) : spans);
    return give(op, action == KEEP_CASE ? item : recased(op, item, action == TO_UPPER));
}

static Value regex_full_match(Op *op) {
    static const Callee match = {.name = "text_match", .function = text_match, .row_operands = 1};
    const Composite *x = strings_in(op, input_item(op, 0));
    const Automaton automaton = regex_compile(op->arena, attr_bytes(op, "pattern"));
    const Value firsts = build_constant(op->b, automaton.firsts, NULL);
    const Value moves = build_constant(op->b, automaton.moves, NULL);
    const Value inputs[] = {x->spans, x->bytes, firsts, moves,
                            build_constant(op->b, automaton.accepts, NULL)};
    const Size parameters[] = {count_of(x), dim_of(firsts, 0)};
    return build_result(op->b,
                        build_call(op->b, &match, inputs, 5,
                                   &(TensorType){TYPE_BOOL, x->spans->shape}, 1, parameters, 2),
                        0);
}

// The n-grams of a TfIdfVectorizer, as count_grams() reads them.
typedef struct {
    int64_t alphabet, width;
    VECTOR(int64_t) edges, columns;
    Table nodes; // By edge.
} Trie;

static void add_gram(Op *op, Trie *trie, const int64_t *tokens, int64_t length, int64_t column) {
    int64_t node = 0;
    for (int64_t i = 0; i < length; i++) {
        const int64_t edge = node * trie->alphabet + tokens[i];
        const int64_t *known = table_find(&trie->nodes, &edge, sizeof edge);
        node = known ? *known : (int64_t)trie->columns.count;
        if (known)
            continue;
        table_store(&trie->nodes, &edge, sizeof edge, arena_copy(op->arena, &node, sizeof node));
        PUSH(op->arena, &trie->edges, edge);
        PUSH(op->arena, &trie->columns, -1);
    }
    trie->columns.items[node] = column;
}

static Trie read_grams(Op *op, Tensor pool) {
    const Integers starts = attr_ints(op, "ngram_counts"), columns = attr_ints(op, "ngram_indexes");
    const int64_t *tokens = last_positions(op, pool);
    Trie trie = {pool.dims[0] + 1, .nodes = {.arena = op->arena}};
    PUSH(op->arena, &trie.columns, -1);
    for (int i = 0; i < columns.count; i++) {
        if (columns.items[i] < 0 || columns.items[i] >= MAX_FREE_DIM)
            INVALID(op, "'ngram_indexes' holds %" PRId64, columns.items[i]);
        trie.width = max_int(trie.width, columns.items[i] + 1);
    }
    for (int length = 1, gram = 0; length <= starts.count; length++) {
        const int64_t first = starts.items[length - 1],
                      end = length < starts.count ? starts.items[length] : pool.dims[0];
        if (first < 0 || first > end || end > pool.dims[0] || (end - first) % length ||
            (end - first) / length > columns.count - gram)
            INVALID(op, "'ngram_counts' does not fit the pool and 'ngram_indexes' at length %d",
                    length);
        const bool wanted = length >= attr_int(op, "min_gram_length", 1) &&
                            length <= attr_int(op, "max_gram_length", 1);
        for (int64_t at = first; at < end; at += length, gram++)
            if (wanted)
                add_gram(op, &trie, tokens + at, length, columns.items[gram]);
    }
    return trie;
}

static int by_edge(const void *left, const void *right) {
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static Value gram_counts(Op *op, Value tokens, Tensor pool) {
    static const Callee count = {
        .name = "count_grams", .function = count_grams, .row_operands = 1, .row_rank = 1};
    const Trie trie = read_grams(op, pool);
    const size_t edges = trie.edges.count;
    if (edges)
        qsort(trie.edges.items, edges, sizeof(int64_t), by_edge);
    int64_t *nodes = NEW_ARRAY(op->arena, int64_t, edges);
    for (size_t i = 0; i < edges; i++)
        nodes[i] = *(const int64_t *)table_find(&trie.nodes, &trie.edges.items[i], sizeof(int64_t));
    Value inputs[4] = {tokens, list_constant(op, TYPE_I64, trie.edges.items, edges)};
    inputs[2] = list_constant(op, TYPE_I64, nodes, edges);
    inputs[3] = list_constant(op, TYPE_I64, trie.columns.items, trie.columns.count);
    const Size parameters[GRAM_PARAMETER_COUNT] = {
        [GRAM_ROWS] = dim_of(tokens, 0),
        [GRAM_LENGTH] = dim_of(tokens, 1),
        [GRAM_ALPHABET] = fixed(trie.alphabet),
        [GRAM_EDGES] = fixed((int64_t)edges),
        [GRAM_COLUMNS] = fixed(trie.width),
        [GRAM_MOST_SKIPPED] = fixed(max_int(attr_int(op, "max_skip_count", 0), 0))};
    const TensorType counts = {TYPE_F32, SHAPE(dim_of(tokens, 0), fixed(trie.width))};
    return build_result(
        op->b, build_call(op->b, &count, inputs, 4, &counts, 1, parameters, GRAM_PARAMETER_COUNT),
        0);
}

// The weights are listed as the n-grams are in the pool.
static Value column_weights(Op *op, Tensor weights, int64_t width) {
    const Integers columns = attr_ints(op, "ngram_indexes");
    if (weights.dims[0] != columns.count)
        INVALID(op, "'weights' and 'ngram_indexes' differ in length");
    Tensor placed = tensor_new(op->arena, TYPE_F32, 1, &width);
    for (int i = 0; i < columns.count; i++)
        tensor_set(&placed, columns.items[i], tensor_get(&weights, i));
    return build_constant(op->b, placed, NULL);
}

static Value tf_idf_vectorizer(Op *op) {
    enum { TF, IDF, TFIDF };
    const int mode = attr_choice(op, "mode", "TF IDF TFIDF");
    const Item x = input_item(op, 0);
    const Tensor pool = x.kind == ITEM_STRINGS
                            ? attr_list(op, "pool_strings", ONNX_ATTRIBUTE_STRINGS)
                            : attr_list(op, "pool_int64s", ONNX_ATTRIBUTE_INTS);
    const Value tokens = positions_in(op, x, pool);
    const int rank = rank_of(tokens);
    if (rank > 2 || !pool.dims[0])
        INVALID(op, "the input must be [C] or [N, C], and there must be a pool of its type");
    const Size rows = rank == 2 ? dim_of(tokens, 0) : fixed(1),
               length = rank ? dim_of(tokens, -1) : fixed(1);
    Value scores = gram_counts(op, view_reshaped(op->b, tokens, SHAPE(rows, length)), pool);
    const Tensor weights = attr_list(op, "weights", ONNX_ATTRIBUTE_FLOATS);
    if (mode == IDF)
        scores = minimum(op, scores, scalar_like(op, scores, 1));
    if (mode != TF && weights.dims[0])
        scores = mul(op, scores, column_weights(op, weights, dim_of(scores, 1).constant));
    return rank == 2 ? scores : drop_axes(op, scores, 1);
}

static const Operator rows[] = {
    OPERATOR("RegexFullMatch", 20, regex_full_match, {1, 1}, "pattern"),
    OPERATOR("StringConcat", 20, string_concat, {2, 2}),
    OPERATOR("StringNormalizer", 10, string_normalizer, {1, 1},
             "case_change_action is_case_sensitive locale stopwords"),
    OPERATOR("StringSplit", 20, string_split, {1, 1}, "delimiter maxsplit", .outputs = 2),
    OPERATOR("TfIdfVectorizer", 9, tf_idf_vectorizer, {1, 1},
             "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes "
             "pool_int64s pool_strings weights"),
};
DEFINE_FAMILY(text, rows);
