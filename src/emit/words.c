// The table of maps that have a 32-bit form, and the pairs of them that are one instruction.
#include "emit/words.h"

#include "ir/evaluate.h"

// Where there is no function, the operator serves scalars and vectors alike.
static const struct {
    const char *scalar, *vector, *infix;
    bool shifts;
} forms[MAP_COUNT] = {
    [MAP_ADD] = {.scalar = "add_words", .vector = "vadd_integer"},
    [MAP_SUB] = {.scalar = "subtract_words", .vector = "vsub_integer"},
    [MAP_MUL] = {.scalar = "multiply_words", .vector = "vmul_integer"},
    [MAP_DIV] = {.scalar = "divide_words"},
    [MAP_MULTIPLY_HIGH] = {.scalar = "multiply_high_words", .vector = "vmultiply_high"},
    [MAP_MAX] = {.scalar = "max_word", .vector = "vmax_integer"},
    [MAP_MIN] = {.scalar = "min_word", .vector = "vmin_integer"},
    [MAP_SHIFT_LEFT] = {.scalar = "shift_word_left", .vector = "vshift_left", .shifts = true},
    [MAP_SHIFT_RIGHT] = {.scalar = "shift_word_right", .infix = ">>", .shifts = true},
    [MAP_AND] = {.infix = "&"},
    [MAP_OR] = {.infix = "|"},
    [MAP_XOR] = {.infix = "^"},
};

static const Term *term_at(const Body *body, int term) {
    return &body->kernel->terms.items[term];
}

static bool is_word_map(const Body *body, int t, MapOp op) {
    const Term *term = term_at(body, t);
    return term->kind == TERM_MAP && term->op == op && fits_a_lane(term->type);
}

static bool is_literal(const Body *body, int t, int64_t lowest, int64_t highest) {
    const Term *term = term_at(body, t);
    return term->kind == TERM_LITERAL && term->literal.i >= lowest && term->literal.i <= highest;
}

// True if it is a constant whose every item is from 0 to 31.
static bool is_small_count(const Body *body, int t) {
    const Term *term = term_at(body, t);
    if (term->kind == TERM_MAP && term->op == MAP_CAST)
        return type_is_integer(term_at(body, term->args[0])->type) &&
               is_small_count(body, term->args[0]);
    if (term->kind != TERM_LOAD)
        return is_literal(body, t, 0, 31);
    const Value constant = body->kernel->operands.items[term->operand].access.buffer->constant;
    if (!constant)
        return false;
    Arena *scratch = arena_child(body->w->text.arena);
    const Tensor counts = evaluate_known(scratch, constant);
    bool small = true;
    for (int64_t i = 0; small && i < tensor_count(&counts); i++)
        small = tensor_get(&counts, i).u < 32;
    arena_free(scratch);
    return small;
}

bool is_clamped_to(const Body *body, int t, Type type) {
    const int64_t lowest = map_identity(MAP_MAX, type).i, highest = map_identity(MAP_MIN, type).i;
    if (!is_word_map(body, t, MAP_MIN) ||
        !is_literal(body, term_at(body, t)->args[1], lowest, highest))
        return false;
    const int inner = term_at(body, t)->args[0];
    return is_word_map(body, inner, MAP_MAX) &&
           is_literal(body, term_at(body, inner)->args[1], lowest, INT32_MAX);
}

// The C compiler drops a term that is left unused, and must not warn about it.
static const Term *looked_into(const Body *body, int t) {
    const Term *term = term_at(body, t);
    line(body->w, "(void)%s, (void)%s;", term_name(body, t), term_name(body, term->args[1]));
    return term;
}

// A scalar term together with those before it, where they are one instruction; or NULL.
static const char *merged_map(const Body *body, int t) {
    Arena *arena = body->w->text.arena;
    const Term *term = term_at(body, t);
    if (term->type != TYPE_I32 || body->target->lanes > 1 || body->kernel->reduced ||
        !target_is_bare_metal(body->target))
        return NULL;
    for (int k = 0; k < 2 && term->op == MAP_ADD; k++) {
        if (!is_word_map(body, term->args[k], MAP_MULTIPLY_HIGH))
            continue;
        const Term *product = looked_into(body, term->args[k]);
        return arena_printf(arena, "multiply_high_add_words(%s, %s, %s)",
                            term_name(body, product->args[0]), term_name(body, product->args[1]),
                            term_name(body, term->args[!k]));
    }
    const int lowest =
        is_clamped_to(body, t, TYPE_U8) && is_literal(body, term->args[1], 255, 255) ? 0 : INT8_MIN;
    if (!is_clamped_to(body, t, lowest ? TYPE_I8 : TYPE_U8) ||
        !is_literal(body, term->args[1], lowest + 255, lowest + 255) ||
        !is_literal(body, term_at(body, term->args[0])->args[1], lowest, lowest))
        return NULL;
    line(body->w, "(void)%s;", term_name(body, term->args[1]));
    int x = looked_into(body, term->args[0])->args[0], count = 0;
    if (is_word_map(body, x, MAP_SHIFT_RIGHT) &&
        is_literal(body, term_at(body, x)->args[1], 0, 31)) {
        const Term *shift = looked_into(body, x);
        x = shift->args[0], count = (int)term_at(body, shift->args[1])->literal.i;
    }
    return arena_printf(arena, "SHIFTED_BYTE(%s, %d, %d)", term_name(body, x), count, lowest);
}

static bool is_map_term(const Body *body, int t, MapOp op) {
    return term_at(body, t)->kind == TERM_MAP && term_at(body, t)->op == op;
}

static const char *floor_line(const Body *body, int t) {
    Arena *arena = body->w->text.arena;
    const int *args = term_at(body, t)->args;
    // A double holds the product of two floats exactly.
    if (!body->varies[t])
        return arena_printf(arena, "(int32_t)floor((double)%s * %s + %s)", term_name(body, args[0]),
                            term_name(body, args[1]), term_name(body, args[2]));
    const char *offset = term_vector(body, args[2]);
    if (is_map_term(body, args[2], MAP_ADD) &&
        is_map_term(body, term_at(body, args[2])->args[0], MAP_MUL)) {
        const Term *sum = looked_into(body, args[2]), *product = term_at(body, sum->args[0]);
        offset = arena_printf(arena, "vfma(%s, %s, %s)", term_vector(body, product->args[0]),
                              term_vector(body, product->args[1]), term_vector(body, sum->args[1]));
    }
    return arena_printf(arena, "vfloor_line(%s, %s, %s)", term_vector(body, args[0]),
                        term_vector(body, args[1]), offset);
}

const char *before_saturation(const Body *body, int t) {
    const Term *cast = term_at(body, t);
    if (!body->target->instructions->saturates || !body->varies[t] || body->kernel->reduced ||
        !is_word_map(body, t, MAP_CAST) || type_bytes(cast->type) != 1 ||
        term_at(body, cast->args[0])->type != TYPE_I32 ||
        !is_clamped_to(body, cast->args[0], cast->type))
        return NULL;
    const int64_t lowest = map_identity(MAP_MAX, cast->type).i;
    const Term *least = term_at(body, cast->args[0]), *most = term_at(body, least->args[0]);
    if (!is_literal(body, least->args[1], lowest + 255, lowest + 255))
        return NULL;
    line(body->w, "(void)%s;", term_name(body, t));
    return term_name(body, is_literal(body, most->args[1], lowest, lowest) ? most->args[0]
                                                                           : least->args[0]);
}

const char *word_map(const Body *body, int t) {
    Arena *arena = body->w->text.arena;
    const Term *term = term_at(body, t);
    if (term->op == MAP_FLOOR_LINE)
        return floor_line(body, t);
    const char *merged = merged_map(body, t);
    if (merged)
        return merged;
    const bool vector = body->varies[t];
    const char *function = vector ? forms[term->op].vector : forms[term->op].scalar;
    if (!fits_a_lane(term->type) || !(function || forms[term->op].infix) ||
        (forms[term->op].shifts && !is_small_count(body, term->args[1])))
        return NULL;
    const char *a = (vector ? term_vector : term_name)(body, term->args[0]),
               *b = (vector ? term_vector : term_name)(body, term->args[1]);
    return function ? arena_printf(arena, "%s(%s, %s)", function, a, b)
                    : arena_printf(arena, "(%s %s %s)", a, forms[term->op].infix, b);
}
