// GroupQueryAttention: one layer of a language model's attention, with its cache.
//
// The cache's length does not say how many tokens it holds. `seqlens_k` does, for each sequence of
// the batch, so the cache may grow from step to step or have a fixed capacity. Here two sequences
// of 2 and 4 tokens take one more (n) in a cache of 7:
//
//     past     a a ? ? ? ? ?        present  a a n 0 0 0 0
//              b b b b ? ? ?                 b b b b n 0 0
//                                                ^^^^^ the band
//
// The rows before the band are copied whole. A row that is not in use may hold anything, even NaN,
// so it becomes zero before a weight of zero meets it.
#include "ops/microsoft/microsoft.h"
#include "ops/standard/attention.h"

#include <string.h>

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    SEQLENS_K,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITION_IDS,
    BIAS,
    HEAD_SINK,
    KEY_SCALE,
    VALUE_SCALE,
    QUERY_NORM,
    KEY_NORM,
    QUERY_SEQLENS,
    INPUT_COUNT
};

// Heads and scores both have four axes, and their tokens lie along these.
enum { RANK = 4, TOKENS = 2, KEYS = 3 };

// The queries, and the keys and values that the step adds, as heads.
typedef struct {
    Value queries, keys, values;
} Fresh;

// Where a step stands in each sequence. The tensors are int64 [batch, 1, 1, 1].
typedef struct {
    Value first;    // The position of the first query.
    Value cached;   // How many tokens come before the new keys.
    Value end;      // How many there are after the step.
    Value evicted;  // How many of the oldest a sliding cache had dropped before the step.
    Size total;     // No sequence is longer.
    Size capacity;  // The length of the past.
    int64_t window; // How many keys a query sees, its own included. Negative for all.
    bool sliding;   // The cache holds only the latest tokens.
} Step;

static Value whole_heads(Op *op, int index, Size heads) {
    const Value x = ranked_input(op, index, 3, 3);
    require_equal(op->b, size_mod(dim_of(x, 2), heads), fixed(0),
                  "the hidden size is not a multiple of the number of heads");
    return split_heads(op, x, heads);
}

static Fresh fresh_heads(Op *op) {
    const Size heads = attr_count(op, "num_heads", 0), groups = attr_count(op, "kv_num_heads", 0);
    if (has_input(op, KEY) != has_input(op, VALUE))
        INVALID(op, "key and value must be given together, or both be packed into the query");
    if (!has_input(op, KEY)) {
        const Value packed = whole_heads(op, QUERY, size_add(heads, size_times(groups, 2)));
        return (Fresh){build_part(op->b, packed, 1, fixed(0), heads),
                       build_part(op->b, packed, 1, heads, groups),
                       build_part(op->b, packed, 1, size_add(heads, groups), groups)};
    }
    const Value queries = whole_heads(op, QUERY, heads), keys = whole_heads(op, KEY, groups);
    Size count = dim_of(queries, TOKENS);
    if (size_is(dim_of(keys, TOKENS), 0)) // The layer reads a cache that another one has written.
        count = fixed(0);
    const Shape shape = SHAPE(dim_of(queries, 0), groups, count, dim_of(queries, 3));
    return (Fresh){queries, build_coerce(op->b, keys, shape),
                   build_coerce(op->b, whole_heads(op, VALUE, groups), shape)};
}

// Where the step stands.

static Value for_each_sequence(Op *op, int index, Value heads) {
    if (!type_is_integer(input(op, index)->type))
        INVALID(op, "input %d must hold integers, not %s", index,
                type_name(input(op, index)->type));
    return per_channel(op, cast(op, input(op, index), TYPE_I64), heads, 0);
}

static void check_between(Op *op, Value x, Value least, Value most, const char *what) {
    build_check(op->b, both(op, at_most(op, least, x), at_most(op, x, most)), STATUS_VALUE, what);
}

// How many of each sequence's queries are tokens. Padding follows them.
static Value real_queries(Op *op, const Step *step, Value queries) {
    const Size count = dim_of(queries, TOKENS);
    const Value most = minimum(op, step->end, size_like(op, step->end, count));
    if (has_input(op, QUERY_SEQLENS)) {
        const Value given = for_each_sequence(op, QUERY_SEQLENS, queries);
        check_between(op, given, scalar_like(op, given, 0), most,
                      "query_seqlens is negative, or counts more tokens than there are");
        return given;
    }
    // A first prompt may be padded. In it, no sequence is longer than the queries.
    const Size least = size_select(size_if_equal(count, step->total), fixed(0), count);
    build_check(op->b, at_most(op, size_like(op, most, least), most), STATUS_VALUE,
                "seqlens_k is too small for the new tokens");
    return most;
}

// A sliding cache that is full drops as many tokens at once as the window can spare.
static Value evicted_by(Op *op, const Step *step, Value tokens) {
    const Value spare = size_like(op, tokens, size_plus(step->capacity, 1 - step->window));
    const Value excess = maximum(op, sub(op, tokens, size_like(op, tokens, step->capacity)),
                                 scalar_like(op, tokens, 0));
    return mul(op, divide(op, plus(op, add(op, excess, spare), -1), spare), spare);
}

static Step locate_step(Op *op, Fresh fresh) {
    if (has_input(op, PAST_KEY) != has_input(op, PAST_VALUE))
        INVALID(op, "past_key and past_value must be given together");
    Step step = {
        .end = plus(op, for_each_sequence(op, SEQLENS_K, fresh.queries), 1),
        .total = input_size(op, TOTAL_LENGTH),
        .capacity = has_input(op, PAST_KEY) ? dim_of(ranked_input(op, PAST_KEY, RANK, RANK), TOKENS)
                                            : fixed(0),
        .window = min_int(attr_int(op, "local_window_size", -1), INT32_MAX),
        .sliding = attr_flag(op, "sliding_window_cache", false),
    };
    const Size added = dim_of(fresh.keys, TOKENS);
    const Value zero = scalar_like(op, step.end, 0);
    check_between(op, step.end, scalar_like(op, zero, 1), size_like(op, zero, step.total),
                  "seqlens_k is negative, or not less than total_sequence_length");
    step.first = sub(op, step.end, real_queries(op, &step, fresh.queries));
    step.cached = size_is(added, 0) ? step.end : step.first;
    step.evicted = zero;
    if (step.sliding) {
        if (step.window <= 0 || !has_input(op, PAST_KEY) || size_is(added, 0))
            INVALID(op, "'sliding_window_cache' needs a 'local_window_size', a past and new keys");
        require_at_most(op->b, fixed(step.window), step.capacity,
                        "a sliding cache must be at least as long as 'local_window_size'");
        step.evicted = evicted_by(op, &step, step.cached);
        return step;
    }
    if (!has_input(op, QUERY_SEQLENS)) // With it, the total is only a bound.
        require_at_most(op->b, step.total, size_add(step.capacity, added),
                        "total_sequence_length is more than the past and the new tokens hold");
    const Size room = size_min(step.capacity, size_sub(size_max(step.total, step.capacity), added));
    build_check(op->b, at_most(op, step.cached, size_like(op, zero, room)), STATUS_VALUE,
                "seqlens_k counts more tokens than the cache holds");
    return step;
}

typedef struct {
    Size start, count;
} Span;

// From the least of the sequences' positions to the greatest. They lie in [0, bound].
static Span range_of(Op *op, Value positions, Size bound) {
    if (size_is(dim_of(positions, 0), 1))
        return (Span){value_count(op->b, positions, bound), fixed(0)};
    // The second operands count only in an empty batch.
    const Value most = maximum(op, max_over(op, positions, 1), scalar_like(op, positions, 0));
    const Value least = minimum(op, build_reduce(op->b, MAP_MIN, positions, 1), most);
    return (Span){value_count(op->b, least, bound),
                  value_count(op->b, sub(op, most, least), bound)};
}

// Rotary embeddings.

// As [batch, queries]. A first prompt counts on from the first of position_ids, and ignores the
// rest.
static Value rotary_positions(Op *op, const Step *step, Value queries) {
    const Size count = dim_of(queries, TOKENS);
    const Value offsets = positions_along(op, count, 1, 2);
    if (!has_input(op, POSITION_IDS)) {
        const Value positions = add(op, drop_axes(op, step->first, axis_range(2, RANK)), offsets);
        // Padding may reach past the tables.
        return minimum(op, positions, size_like(op, positions, size_plus(step->total, -1)));
    }
    const Value ids = build_coerce(op->b, cast(op, ranked_input(op, POSITION_IDS, 2, 2), TYPE_I64),
                                   SHAPE(dim_of(queries, 0), count));
    if (has_input(op, QUERY_SEQLENS))
        return ids;
    require_at_most(op->b, fixed(1), shape_count(ids->shape), "position_ids is empty");
    const Value first = pick_along(op, flattened(op, ids), 0, fixed(0));
    return choose(op, build_size(op->b, TYPE_BOOL, size_if_equal(count, step->total)),
                  add(op, first, offsets), ids);
}

static Fresh with_rotation(Op *op, const Step *step, Fresh fresh) {
    if (!has_input(op, COSINES) || !has_input(op, SINES))
        INVALID(op, "'do_rotary' needs the inputs cos_cache and sin_cache");
    const Rotation rotation = {
        .cosines = stored_input(op, COSINES),
        .sines = stored_input(op, SINES),
        .positions = rotary_positions(op, step, fresh.queries),
        .width = size_times(dim_of(ranked_input(op, COSINES, 2, 2), 1), 2),
        .interleaved = attr_flag(op, "rotary_interleaved", false),
    };
    fresh.queries = rotated_heads(op, fresh.queries, rotation);
    if (!size_is(dim_of(fresh.keys, TOKENS), 0))
        fresh.keys = rotated_heads(op, fresh.keys, rotation);
    return fresh;
}

// The cache.

// ONNX Runtime stores the padding of a first prompt, and no other. It never reads it, so what is
// not finite there must not reach a product.
static Value cleared_padding(Op *op, const Step *step, Value fresh) {
    const Value token = positions_along(op, dim_of(fresh, TOKENS), TOKENS, RANK);
    Value kept = less(op, token, sub(op, step->end, step->cached));
    if (!has_input(op, QUERY_SEQLENS))
        kept = either(op, kept, is_zero(op, sub(op, fresh, fresh)));
    return choose(op, kept, fresh, scalar_like(op, fresh, 0));
}

// `length` rows: those of the past that are in use, then the fresh ones, and then zeros.
static Value appended(Op *op, const Step *step, int index, Value fresh, Size length) {
    const Size added = dim_of(fresh, TOKENS);
    const Value zero = build_real(op->b, op->result_type, 0);
    fresh = cast(op, cleared_padding(op, step, fresh), zero->type);
    if (!has_input(op, index))
        return pad_to(op, fresh, TOKENS, length, 0);
    if (stored_input(op, index)->type != zero->type)
        UNSUPPORTED(op, "a cache of %s is not supported; give it the type of the query, %s",
                    type_name(stored_input(op, index)->type), type_name(zero->type));
    const Value past = build_coerce(op->b, stored_input(op, index),
                                    shape_with(op->arena, fresh->shape, TOKENS, step->capacity));
    const Value held = sub(op, step->cached, step->evicted);
    const Span uneven = range_of(op, held, step->capacity);
    Value band = fresh;
    if (!size_is(uneven.count, 0)) {
        const Value ends = sub(op, held, size_like(op, held, uneven.start));
        band = choose(op, less(op, positions_along(op, uneven.count, TOKENS, RANK), ends),
                      build_part(op->b, past, TOKENS, uneven.start, uneven.count), zero);
        const Value rows = add(op, ends, positions_along(op, added, TOKENS, RANK));
        band = build_scatter(op->b, MAP_SELECT,
                             build_pad_axis(op->b, band, zero, TOKENS, fixed(0), added),
                             build_broadcast(op->b, rows, fresh->shape), fresh, TOKENS);
    }
    const Size unused = size_sub(length, size_add(uneven.start, dim_of(band, TOKENS)));
    const Value parts[] = {
        build_part(op->b, past, TOKENS, fixed(0), uneven.start), band,
        filled(op, zero->type, shape_with(op->arena, past->shape, TOKENS, unused), 0)};
    return build_concat(op->b, parts, COUNT_OF(parts), TOKENS);
}

// Sets the output `present`, and returns every token that the step may read. Its row 0 is the
// token at `evicted`.
static Value updated_cache(Op *op, const Step *step, int past, int present, Value fresh) {
    if (!step->sliding) {
        const Value cache = appended(op, step, past, fresh, size_max(step->total, step->capacity));
        set_output(op, present, cache);
        return cache;
    }
    // The queries may still need tokens that the present drops. One more row supplies its zeros.
    const Size last = size_add(step->capacity, dim_of(fresh, TOKENS));
    const Value staged = appended(op, step, past, fresh, size_plus(last, 1));
    const Value dropped = sub(op, evicted_by(op, step, step->end), step->evicted);
    const Value rows = add(op, dropped, positions_along(op, step->capacity, TOKENS, RANK));
    const Value indices =
        build_broadcast(op->b, minimum(op, rows, size_like(op, rows, last)),
                        shape_with(op->arena, staged->shape, TOKENS, step->capacity));
    set_output(op, present, build_gather(op->b, staged, indices, TOKENS));
    return staged;
}

// Attention.

// The rows of the cache that any query may see.
static Span rows_in_reach(Op *op, const Step *step, Value cache, Size queries) {
    const Size rows = size_min(step->total, dim_of(cache, TOKENS));
    if (step->window < 0 || step->sliding)
        return (Span){fixed(0), rows};
    const Span firsts = range_of(op, step->first, rows);
    const Size earlier = fixed(max_int(step->window - 1, 0));
    const Size count = size_min(rows, size_add(size_add(earlier, firsts.count), queries));
    const Size oldest = size_max(size_sub(firsts.start, earlier), fixed(0));
    return (Span){size_min(oldest, size_sub(rows, count)), count};
}

// The bias has a column for each position, whatever the cache holds.
static Value bias_in_reach(Op *op, const Step *step, Span reach, Shape scores) {
    const Value bias = ranked_input(op, BIAS, RANK, RANK);
    require_equal(op->b, dim_of(bias, KEYS), step->total,
                  "the last axis of attention_bias must be total_sequence_length");
    const Shape whole = shape_with(op->arena, scores, KEYS, dim_of(bias, KEYS));
    const Value spread = build_broadcast(op->b, bias, whole);
    if (!step->sliding)
        return build_part(op->b, spread, KEYS, reach.start, reach.count);
    const Value start = add(op, step->evicted, size_like(op, step->end, reach.start));
    const Value columns = add(op, start, positions_along(op, reach.count, KEYS, RANK));
    const Value indices = minimum(op, columns, plus(op, step->end, -1));
    return build_gather(op->b, spread, build_broadcast(op->b, indices, scores), KEYS);
}

// Whether each row of the queries sees each key in reach. A head has `count` rows.
static Value visible_keys(Op *op, const Step *step, Span reach, Value queries, Size count) {
    // Positions count from the first key in reach.
    const Value origin = add(op, step->evicted, size_like(op, step->end, reach.start));
    const Value key = cast(op, positions_along(op, reach.count, KEYS, RANK), TYPE_I32);
    const Value end = sub(op, step->end, origin);
    if (!attr_flag(op, "causal", true)) {
        if (step->window != -1)
            INVALID(op, "'local_window_size' must be -1 when 'causal' is 0");
        return less(op, key, cast(op, end, TYPE_I32));
    }
    const Value row = positions_within(op, queries->shape, axis_range(1, 3));
    const Value after_query = add(op, plus(op, sub(op, step->first, origin), 1),
                                  build_binary(op->b, MAP_MODULO, row, size_like(op, row, count)));
    const Value earlier = less(op, key, cast(op, minimum(op, after_query, end), TYPE_I32));
    if (step->window < 0)
        return earlier;
    const Value oldest = plus(op, after_query, -(double)step->window);
    return both(op, earlier, at_most(op, cast(op, oldest, TYPE_I32), key));
}

// For each row of `stacked`, a score that takes its share of the softmax but has no value; or NULL.
static Value sink_of(Op *op, Value queries, Value stacked) {
    if (!has_input(op, HEAD_SINK))
        return attr_int(op, "smooth_softmax", -1) == 1 ? scalar_like(op, queries, 0) : NULL;
    const Value sinks = build_broadcast(op->b, per_channel(op, input(op, HEAD_SINK), queries, 1),
                                        shape_with(op->arena, queries->shape, 3, fixed(1)));
    return view_reshaped(op->b, sinks, shape_with(op->arena, stacked->shape, 3, fixed(1)));
}

// The heads of a group stay stacked from the first product to the second, so that a few rows at a
// time can pass through both. A bias keeps them apart, since stacking would copy it for each head.
static Value attend(Op *op, const Step *step, Value queries, Value keys, Value values) {
    const Size count = dim_of(queries, TOKENS);
    const Span reach = rows_in_reach(op, step, keys, count);
    keys = build_widen(op->b, build_part(op->b, keys, TOKENS, reach.start, reach.count));
    values = build_widen(op->b, build_part(op->b, values, TOKENS, reach.start, reach.count));
    const Value stacked =
        has_input(op, BIAS) ? queries : stacked_heads(op, queries, dim_of(keys, 1));
    const Value visible = visible_keys(op, step, reach, stacked, count);
    const Value sink = sink_of(op, queries, stacked);
    Value scores = soft_capped(op, attention_scores(op, stacked, keys, true));
    if (has_input(op, BIAS))
        scores = add(op, scores, bias_in_reach(op, step, reach, scores->shape));
    const Value weights = attention_weights(op, masked(op, scores, visible), sink);
    return view_reshaped(op->b, grouped_product(op, weights, values), queries->shape);
}

static void refuse_what_is_missing(Op *op) {
    if (strcmp(attr_string(op, "k_quant_type", "NONE"), "NONE") != 0 ||
        strcmp(attr_string(op, "v_quant_type", "NONE"), "NONE") != 0 ||
        attr_int(op, "kv_cache_bit_width", 0))
        UNSUPPORTED(op, "a quantised cache is not supported; export the model without it");
    refuse_input(op, KEY_SCALE, "k_scale");
    refuse_input(op, VALUE_SCALE, "v_scale");
    refuse_input(op, QUERY_NORM, "q_norm_weight");
    refuse_input(op, KEY_NORM, "k_norm_weight");
    if (attr_int(op, "qk_output", 0) || wants_output(op, 3))
        UNSUPPORTED(op, "the output 'output_qk' is not supported; export the model without it");
}

static Value group_query_attention(Op *op) {
    refuse_what_is_missing(op);
    Fresh fresh = fresh_heads(op);
    const Step step = locate_step(op, fresh);
    if (attr_flag(op, "do_rotary", false))
        fresh = with_rotation(op, &step, fresh);
    const Value keys = updated_cache(op, &step, PAST_KEY, 1, fresh.keys);
    const Value values = updated_cache(op, &step, PAST_VALUE, 2, fresh.values);
    return merge_heads(op, attend(op, &step, fresh.queries, keys, values));
}

static const Operator rows[] = {
    MICROSOFT("GroupQueryAttention", group_query_attention, {7, INPUT_COUNT},
              "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
              "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output "
              "rotary_interleaved scale sliding_window_cache smooth_softmax softcap v_quant_type",
              WIDEN, .outputs = 4,
              .note = "No quantised cache, `q_norm_weight`, `k_norm_weight` or `output_qk`. On a "
                      "GPU it needs `--state`, since `seqlens_k` decides sizes. A `seqlens_k` that "
                      "does not fit "
                      "the cache or `total_sequence_length` is an error."),
};
DEFINE_FAMILY(microsoft_group_query, rows);
