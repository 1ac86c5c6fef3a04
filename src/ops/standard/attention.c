// Attention, and the operators that serve it: rotary embeddings, caches and causal convolutions.
#include "ops/standard/attention.h"

#include "ops/core/formula.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

Value split_heads(Op *op, Value x, Size heads) {
    const Value split = replace_axes(op, x, 2, 3, SHAPE(heads, size_div(dim_of(x, 2), heads)));
    return build_move_axis(op->b, split, 2, 1);
}

Value merge_heads(Op *op, Value x) {
    return merge_axes(op, build_move_axis(op->b, x, 1, 2), 2, 4);
}

// A narrow cache is copied as it is stored.
Value with_cache(Op *op, Value x, int past, int present, Type type) {
    if (optional_input(op, past))
        x = build_concat(op->b, (Value[]){stored_input(op, past), cast(op, x, type)}, 2, 2);
    set_output(op, present, cast(op, x, type));
    return build_widen(op->b, x);
}

Value stacked_heads(Op *op, Value x, Size groups) {
    const Size heads = dim_of(x, 1);
    const Size sharing = size_equal(heads, groups) ? fixed(1) : size_div(heads, groups);
    require_equal(op->b, size_mul(groups, sharing), heads,
                  "the heads of the queries must be a multiple of those of the keys and values");
    return view_reshaped(
        op->b, x, SHAPE(dim_of(x, 0), groups, size_mul(sharing, dim_of(x, 2)), dim_of(x, 3)));
}

// Heads of x that share a head of y are stacked into one matrix, so y is never repeated.
Value grouped_product(Op *op, Value x, Value y) {
    const Size batch = dim_of(x, 0), heads = dim_of(x, 1), rows = dim_of(x, 2);
    x = stacked_heads(op, x, dim_of(y, 1));
    y = build_coerce(op->b, cast(op, y, x->type), shape_with(op->arena, y->shape, 0, batch));
    return view_reshaped(op->b, build_matmul(op->b, x, y), SHAPE(batch, heads, rows, dim_of(y, 3)));
}

static Value score_scale(Op *op, Value like, Size head_size, bool zero_is_default) {
    const double scale = attr_float(op, "scale", 0);
    if (scale != 0 || (has_attr(op, "scale") && !zero_is_default))
        return scalar_like(op, like, scale);
    return reciprocal(op, apply(op, MAP_SQRT, size_like(op, like, head_size)));
}

Value attention_scores(Op *op, Value queries, Value keys, bool zero_is_default) {
    const Value products = grouped_product(op, queries, build_transpose(op->b, keys));
    return mul(op, products, score_scale(op, products, dim_of(queries, 3), zero_is_default));
}

Value key_positions(Op *op, Value scores) {
    return positions_along(op, dim_of(scores, 3), 3, 4);
}

Value keys_before(Op *op, Value scores, Value ends) {
    return less(op, key_positions(op, scores),
                per_channel(op, cast(op, ends, TYPE_I64), scores, 0));
}

Value masked(Op *op, Value scores, Value visible) {
    return choose(op, build_broadcast(op->b, visible, scores->shape), scores,
                  scalar_like(op, scores, -INFINITY));
}

// The position of the key that lies `offset` after each query, if the first stands at key `first`.
static Value beside_queries(Op *op, Value scores, Value first, int64_t offset) {
    return add(op, positions_along(op, dim_of(scores, 2), 2, 4), plus(op, first, (double)offset));
}

// How many keys a query sees on one side of its own, or -1 for all.
static int64_t window_size(Op *op, const char *name) {
    const int64_t size = attr_int(op, name, -1);
    if (size < -1)
        INVALID(op, "'%s' must be at least -1, not %" PRId64, name, size);
    return size > MAX_FOUND_SIZE ? -1 : size;
}

// Hides keys by their positions. The queries follow the `past` keys, or, in a cache of fixed size,
// are the last of the keys in use.
static Value within_reach(Op *op, Value scores, Size past) {
    const Value used = has_input(op, 6) ? cast(op, input(op, 6), TYPE_I64) : NULL;
    const Value first = used && !has_input(op, 4) ? sub(op, per_channel(op, used, scores, 0),
                                                        size_like(op, used, dim_of(scores, 2)))
                                                  : build_size(op->b, TYPE_I64, past);
    const int64_t left = window_size(op, "left_window_size");
    int64_t right = window_size(op, "right_window_size");
    if (attr_flag(op, "is_causal", false))
        right = 0;
    const Value key = key_positions(op, scores);
    const Value conditions[] = {
        left < 0 ? NULL : at_most(op, beside_queries(op, scores, first, -left), key),
        right < 0 ? NULL : at_most(op, key, beside_queries(op, scores, first, right)),
        used ? keys_before(op, scores, used) : NULL,
    };
    Value visible = NULL;
    for (size_t i = 0; i < COUNT_OF(conditions); i++)
        if (conditions[i])
            visible = visible ? both(op, visible, conditions[i]) : conditions[i];
    return visible ? masked(op, scores, visible) : scores;
}

Value soft_capped(Op *op, Value scores) {
    const double cap = attr_float(op, "softcap", 0);
    return cap > 0 ? times(op, apply(op, MAP_TANH, times(op, scores, 1 / cap)), cap) : scores;
}

// The bounds are for a row of -infinity. They change nothing in any other row, whose sum is at
// least 1, and they let a NaN through.
Value attention_weights(Op *op, Value scores, Value sink) {
    const Value lowest = scalar_like(op, scores, scores->type == TYPE_F64 ? -DBL_MAX : -FLT_MAX);
    Value most = maximum(op, detached(op, max_over(op, scores, 1U << 3)), lowest);
    if (sink)
        most = maximum(op, most, detached(op, sink));
    const Value powers = apply(op, MAP_EXP, sub(op, scores, most));
    Value sum = sum_over(op, powers, 1U << 3);
    if (sink)
        sum = add(op, sum, apply(op, MAP_EXP, sub(op, sink, most)));
    return mul(op, powers, reciprocal(op, maximum(op, sum, scalar_like(op, sum, 0.5))));
}

// The sum, except that a bias of -infinity hides even a score that is NaN or infinite. The
// conditions are on the sum, since one on the bias alone would be stored as a tensor of its own.
static Value biased(Op *op, Value scores, Value bias) {
    const Value sum = add(op, scores, bias), number = choose(op, equal(op, sum, sum), sum, bias);
    return choose(op, equal(op, number, scalar_like(op, sum, -INFINITY)), number, sum);
}

// From opset 24, a mask that is too short hides the remaining keys.
static Value with_mask(Op *op, Value scores, Value mask) {
    const bool adds = mask->type != TYPE_BOOL;
    if (adds)
        mask = cast(op, mask, scores->type);
    if (op->opset >= 24 && rank_of(mask)) {
        require_at_most(op->b, dim_of(mask, -1), dim_of(scores, 3),
                        "the mask is longer than the keys");
        const Shape whole =
            shape_with(op->arena, mask->shape, rank_of(mask) - 1, dim_of(scores, 3));
        mask = pad_to(op, mask, rank_of(mask) - 1, dim_of(scores, 3), adds ? -INFINITY : 0);
        mask = build_coerce(op->b, mask, whole);
    }
    return adds ? biased(op, scores, build_broadcast(op->b, mask, scores->shape))
                : masked(op, scores, mask);
}

static Value heads_input(Op *op, int index, const char *count) {
    const Value x = ranked_input(op, index, 3, 4);
    return rank_of(x) == 3 ? split_heads(op, x, attr_count(op, count, 0)) : x;
}

static Value attention(Op *op) {
    const Value queries = heads_input(op, 0, "q_num_heads");
    const Value fresh = heads_input(op, 1, "kv_num_heads");
    if (has_input(op, 4) != has_input(op, 5))
        INVALID(op, "past_key and past_value must be given together");
    const Value keys = with_cache(op, fresh, 4, 1, stored_input(op, 1)->type);
    const Value values =
        with_cache(op, heads_input(op, 2, "kv_num_heads"), 5, 2, stored_input(op, 2)->type);

    // The scores after each step, of which the last output is one.
    Value stages[4];
    stages[0] = attention_scores(op, queries, keys, false);
    Value scores = stages[1] = soft_capped(op, stages[0]);
    if (has_input(op, 3))
        scores = with_mask(op, scores, input(op, 3));
    scores = stages[2] = within_reach(op, scores, size_sub(dim_of(keys, 2), dim_of(fresh, 2)));
    // Less precision than float32 is never used.
    if (attr_type(op, "softmax_precision", TYPE_F32) == TYPE_F64)
        scores = cast(op, scores, TYPE_F64);
    stages[3] = cast(op, attention_weights(op, scores, NULL), queries->type);

    const int64_t stage = attr_int(op, "qk_matmul_output_mode", 0);
    if (stage < 0 || stage >= (int64_t)COUNT_OF(stages))
        INVALID(op, "'qk_matmul_output_mode' must be from 0 to 3, not %" PRId64, stage);
    set_output(op, 3, cast(op, stages[stage], op->result_type));
    const Value y = grouped_product(op, stages[3], values);
    return rank_of(input(op, 0)) == 3 ? merge_heads(op, y) : y;
}

static Value modified(Op *op, const char *name, Value x, Type type) {
    if (!has_attr(op, name))
        return x;
    if (attr_graph(op, name)->output_count != 1)
        INVALID(op, "the graph '%s' must have one output", name);
    const Item argument = tensor_item(cast(op, x, type));
    const Item result = *lower_subgraph(op, name, &argument, 1);
    if (result.kind != ITEM_TENSOR)
        INVALID(op, "the graph '%s' gives %s, not a tensor", name, item_kind_name(result.kind));
    return build_coerce(op->b, cast(op, result.tensor, x->type), x->shape);
}

static Value flex_attention(Op *op) {
    const Value queries = ranked_input(op, 0, 4, 4), keys = ranked_input(op, 1, 4, 4);
    const Type type = attr_type(op, "softmax_precision", queries->type);
    Value x = attention_scores(op, queries, keys, false);
    x = modified(op, "score_mod", type == TYPE_F64 ? cast(op, x, type) : x, type);
    x = modified(op, "prob_mod", softmax_over(op, x, 1U << 3), type);
    return grouped_product(op, cast(op, x, queries->type), ranked_input(op, 2, 4, 4));
}

// One step of heads, which keeps its axis.
static Value at_step(Op *op, Value x, const Loop *loop) {
    return build_slice_at(op->b, x, 2, loop->iteration);
}

// The decay or the rate as heads, if the update rule uses it. Axes of length 1 broadcast.
static Value gate_input(Op *op, int index, bool used, Size heads, Value keys) {
    if (has_input(op, index) != used)
        INVALID(op, "this 'update_rule' %s input %d", used ? "needs" : "does not take", index);
    if (!used)
        return NULL;
    const Value given = cast(op, ranked_input(op, index, 3, 3), keys->type);
    const Value gate = split_heads(op, given, size_is(dim_of(given, 2), 1) ? fixed(1) : heads);
    return build_coerce(op->b, gate,
                        SHAPE(dim_of(keys, 0), dim_of(gate, 1), dim_of(keys, 2), dim_of(gate, 3)));
}

// Each head of x as often as makes this many, with the copies side by side.
static Value repeated_heads(Op *op, Value x, Size heads) {
    if (size_equal(heads, dim_of(x, 1)))
        return x;
    const Value apart = insert_axes(op, x, 1U << 2);
    const Shape shape = shape_with(op->arena, apart->shape, 2, size_div(heads, dim_of(x, 1)));
    return merge_axes(op, build_broadcast(op->b, apart, shape), 1, 3);
}

static Value linear_attention(Op *op) {
    enum { GATED_DELTA, GATED, DELTA, LINEAR };
    const int rule = attr_choice(op, "update_rule", "gated_delta gated delta linear");
    const Size query_heads = attr_count(op, "q_num_heads", 0),
               key_heads = attr_count(op, "kv_num_heads", 0);
    const bool shares_keys = attr_int(op, "v_num_heads", 0) != 0;
    const Size heads = shares_keys ? attr_count(op, "v_num_heads", 0) : key_heads;
    if (shares_keys && (!size_equal(query_heads, key_heads) || heads.constant % key_heads.constant))
        INVALID(
            op,
            "'v_num_heads' must be a multiple of 'kv_num_heads', and 'q_num_heads' equal to that");
    const Value queries =
        repeated_heads(op, split_heads(op, ranked_input(op, 0, 3, 3), query_heads),
                       shares_keys ? heads : query_heads);
    const Size batch = dim_of(queries, 0), steps = dim_of(queries, 2), depth = dim_of(queries, 3);
    Value keys = repeated_heads(op, split_heads(op, ranked_input(op, 1, 3, 3), key_heads), heads);
    keys = build_coerce(op->b, keys, SHAPE(batch, heads, steps, depth));
    Value values = split_heads(op, ranked_input(op, 2, 3, 3), heads);
    values = build_coerce(op->b, values, SHAPE(batch, heads, steps, dim_of(values, 3)));
    const Value decay = gate_input(op, 4, rule == GATED || rule == GATED_DELTA, heads, keys);
    const Value kept = decay ? apply(op, MAP_EXP, decay) : NULL;
    const Value rate = gate_input(op, 5, rule == DELTA || rule == GATED_DELTA, heads, keys);
    const Shape shape = SHAPE(batch, heads, depth, dim_of(values, 3));
    const Value initial = has_input(op, 3)
                              ? build_coerce(op->b, cast(op, input(op, 3), keys->type), shape)
                              : filled(op, keys->type, shape, 0);

    Loop loop = {.trips = steps, .carried_count = 1, .initial = &initial};
    loop_begin(op->b, &loop);
    const Value key = at_step(op, keys, &loop);
    Value state = loop.carried[0], value = at_step(op, values, &loop);
    if (kept)
        state = mul(op, state, build_transpose(op->b, at_step(op, kept, &loop)));
    if (rate)
        value = mul(op, at_step(op, rate, &loop), sub(op, value, build_matmul(op->b, key, state)));
    state = add(op, state, mul(op, build_transpose(op->b, key), value));
    const Value read = drop_axes(op, grouped_product(op, at_step(op, queries, &loop), state), 4);
    const Value results =
        loop_end(op->b, &loop, &state, (Value[]){read, state}, 1 + wants_output(op, 2));

    const Type state_type = has_input(op, 3) ? stored_input(op, 3)->type : op->result_type;
    set_output(op, 1, cast(op, build_result(op->b, results, 0), state_type));
    if (wants_output(op, 2))
        set_output(
            op, 2,
            cast(op, build_move_axis(op->b, build_result(op->b, results, 2), 0, 1), state_type));
    const Value y = merge_heads(op, build_move_axis(op->b, build_result(op->b, results, 1), 0, 2));
    return mul(op, y, score_scale(op, y, depth, true));
}

// As [batch, 1, sequence, pairs].
static Value angles_for(Op *op, Value x, Size pairs, Value table, Value positions) {
    if (positions && rank_of(table) != 2)
        INVALID(op, "with position_ids, the cosines and sines must be matrices, not of shape %s",
                shape_text(op->arena, table->shape));
    const Value rows =
        cast(op, positions ? build_take(op->b, table, positions, 0) : table, x->type);
    return insert_axes(op, build_broadcast(op->b, rows, SHAPE(dim_of(x, 0), dim_of(x, 2), pairs)),
                       2);
}

Value rotated_heads(Op *op, Value x, Rotation rotation) {
    const Value positions = rotation.positions;
    const Size width = rotation.width, pairs = size_div(width, fixed(2));
    require_at_most(op->b, width, dim_of(x, 3), "the rotated part is larger than a head");
    require_equal(op->b, size_times(pairs, 2), width, "an odd number of items cannot be rotated");
    if (positions)
        check_not_negative(op, positions, STATUS_INDEX, "a position is negative");
    const Value cosines = angles_for(op, x, pairs, rotation.cosines, positions);
    const Value sines = angles_for(op, x, pairs, rotation.sines, positions);
    const bool interleaved = rotation.interleaved;
    const Size step = fixed(interleaved ? 2 : 1);
    const Value real = build_slice_axis(op->b, x, 3, fixed(0), step, pairs);
    const Value imaginary =
        build_slice_axis(op->b, x, 3, interleaved ? fixed(1) : pairs, step, pairs);
    const int axis = interleaved ? 4 : 3;
    Value parts[2];
    parts[0] =
        insert_axes(op, sub(op, mul(op, cosines, real), mul(op, sines, imaginary)), 1U << axis);
    parts[1] =
        insert_axes(op, add(op, mul(op, sines, real), mul(op, cosines, imaginary)), 1U << axis);
    parts[0] = replace_axes(op, build_concat(op->b, parts, 2, axis), 3, 5, SHAPE(width));
    parts[1] = build_part(op->b, x, 3, width, size_sub(dim_of(x, 3), width));
    return build_concat(op->b, parts, 2, 3);
}

Value rotated(Op *op, Value given, Size heads, Value cosines, Value sines, Value positions) {
    const Value x = rank_of(given) == 3 ? split_heads(op, given, heads) : given;
    const Size width = attr_int(op, "rotary_embedding_dim", 0)
                           ? attr_count(op, "rotary_embedding_dim", 0)
                           : dim_of(x, 3);
    const bool interleaved = attr_flag(op, "interleaved", false);
    const Value y = rotated_heads(op, x, (Rotation){cosines, sines, positions, width, interleaved});
    return rank_of(given) == 3 ? merge_heads(op, y) : y;
}

static Value rotary_embedding(Op *op) {
    const Value x = ranked_input(op, 0, 3, 4);
    return rotated(op, x, rank_of(x) == 3 ? attr_count(op, "num_heads", 0) : dim_of(x, 1),
                   stored_input(op, 1), stored_input(op, 2),
                   has_input(op, 3) ? ranked_input(op, 3, 2, 2) : NULL);
}

static Value tensor_scatter(Op *op) {
    const Value cache = ranked_input(op, 0, 2, MAX_RANK);
    const int rank = rank_of(cache), axis = attr_axis(op, "axis", -2, rank);
    if (axis == 0)
        INVALID(op, "'axis' cannot be the batch's");
    const Size count = dim_of(ranked_input(op, 1, rank, rank), axis), length = dim_of(cache, axis);
    require_at_most(op->b, count, length, "the update is longer than the cache");
    const Value update =
        build_coerce(op->b, input(op, 1), shape_with(op->arena, cache->shape, axis, count));
    const bool circular = attr_choice(op, "mode", "linear circular");
    Value positions = positions_along(op, count, axis, rank);
    if (has_input(op, 2)) {
        const Value starts = per_channel(op, input(op, 2), cache, 0);
        if (!circular)
            check_not_negative(op, starts, STATUS_INDEX, "a write index is negative");
        positions = add(op, positions, starts);
    }
    if (circular)
        positions = build_binary(op->b, MAP_MODULO, positions, size_like(op, positions, length));
    return build_scatter(op->b, MAP_SELECT, cache, build_broadcast(op->b, positions, update->shape),
                         update, axis);
}

static Value causal_conv_with_state(Op *op) {
    const Value x = ranked_input(op, 0, 3, 3), w = ranked_input(op, 1, 3, 3);
    const Size length = dim_of(x, 2), dilation = attr_count(op, "dilation", 1);
    const Size kept = size_mul(size_plus(dim_of(w, 2), -1), dilation);
    require_at_most(op->b, fixed(0), kept, "the kernel is empty");
    const int64_t channels = need_fixed(op, dim_of(w, 0), "the number of channels");
    if (channels > INT32_MAX)
        UNSUPPORTED(op, "%" PRId64 " channels are too many", channels);
    const Shape shape = shape_with(op->arena, x->shape, 2, kept);
    const Value past =
        has_input(op, 3) ? build_coerce(op->b, input(op, 3), shape) : filled(op, x->type, shape, 0);
    const Value whole =
        build_concat(op->b, (Value[]){channels_last(op, past), channels_last(op, x)}, 2, 1);
    const Value present = build_part(op->b, whole, 1, length, kept);
    set_output(op, 1, cast(op, channels_first(op, present), op->result_type));
    const Window window = {dim_of(w, 2), fixed(1), dilation, fixed(0)};
    Value y = build_conv(op->b, whole, build_permute(op->b, w, (int[]){2, 1, 0}), (int)channels,
                         &window, &length);
    if (optional_input(op, 2))
        y = add(op, y, per_channel(op, input(op, 2), y, 2));
    if (attr_choice(op, "activation", "none silu swish"))
        y = mul(op, y, apply(op, MAP_SIGMOID, y));
    return channels_first(op, y);
}

static const Operator rows[] = {
    OPERATOR("Attention", 23, attention, {3, 7},
             "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
             "right_window_size scale softcap softmax_precision",
             WIDEN, .outputs = 4, .note = "A query that may see no key gives zeros."),
    OPERATOR("CausalConvWithState", 27, causal_conv_with_state, {2, 4}, "activation dilation",
             WIDEN, .outputs = 2),
    OPERATOR("FlexAttention", 1, flex_attention, {3, 3},
             "prob_mod scale score_mod softmax_precision", WIDEN, .domain = "ai.onnx.preview"),
    OPERATOR("LinearAttention", 27, linear_attention, {3, 6},
             "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads", WIDEN,
             .outputs = 3),
    OPERATOR("RotaryEmbedding", 23, rotary_embedding, {3, 4},
             "interleaved num_heads rotary_embedding_dim", WIDEN),
    OPERATOR("TensorScatter", 24, tensor_scatter, {2, 3}, "axis mode"),
};
DEFINE_FAMILY(attention, rows);
