// One statement, or one loop over lanes, for each term.
#include "emit/body.h"

#include "emit/words.h"

#include <string.h>

static Arena *arena_of(const Body *body) {
    return body->w->text.arena;
}

static const Term *term_at(const Body *body, int term) {
    return &body->kernel->terms.items[term];
}

Body body_new(Writer *w, SizeScope *sizes, const Kernel *kernel, const Target *target) {
    Arena *arena = w->text.arena;
    return (Body){.w = w,
                  .sizes = sizes,
                  .kernel = kernel,
                  .target = target,
                  .prefix = "",
                  .offsets = NEW_ARRAY(arena, const char *, kernel->operands.count),
                  .lane_strides = NEW_ARRAY(arena, Size, kernel->operands.count),
                  .varies = NEW_ARRAY(arena, bool, kernel->terms.count)};
}

static bool touches_memory(const Term *term) {
    return term->kind == TERM_LOAD || term->kind >= TERM_GATHER;
}

void body_vectorise(Body *body, bool across) {
    for (size_t t = 0; t < body->kernel->terms.count; t++) {
        const Term *term = term_at(body, (int)t);
        bool varies = term->kind == TERM_ANCHOR ||
                      (touches_memory(term) && !size_is(body->lane_strides[term->operand], 0));
        for (int k = 0; k < term->arg_count; k++)
            varies |= body->varies[term->args[k]];
        body->varies[t] = term->kind == TERM_REDUCE || term->kind == TERM_SCAN ? across : varies;
    }
}

const char *term_name(const Body *body, int term) {
    if (body->varies[term] && body->copy)
        return arena_printf(arena_of(body), "v%d_%d", term, body->copy);
    return arena_printf(arena_of(body), "v%d", term);
}

bool fits_a_lane(Type type) {
    const int bits = type_info(type)->bits;
    return type == TYPE_I32 || (type_is_integer(type) && (bits == 8 || bits == 16));
}

bool is_small_step(const Target *target, Size step) {
    return size_is_fixed(step) && step.constant > 1 &&
           step.constant <= min_int(4, target->lanes / 2);
}

bool stores_fourth_bytes(const Target *target, Type type, Size step) {
    return target->instructions->evex && fits_a_lane(type) && type_bytes(type) == 1 &&
           size_is(step, 4);
}

bool is_half(Type type) {
    return type == TYPE_F16 || type == TYPE_BF16;
}

const char *term_vector(const Body *body, int term) {
    const Type type = term_at(body, term)->type;
    const char *splat = type == TYPE_BOOL   ? "vsplat_mask"
                        : fits_a_lane(type) ? "vsplat_integer"
                                            : "vsplat";
    return body->varies[term]
               ? term_name(body, term)
               : arena_printf(arena_of(body), "%s(%s)", splat, term_name(body, term));
}

// The term's value in lane l.
static const char *term_lane(const Body *body, int term) {
    const char *name = term_name(body, term);
    if (!body->varies[term])
        return name;
    return term_at(body, term)->type == TYPE_BOOL
               ? arena_printf(arena_of(body), "(%s[l] != 0)", name)
               : arena_printf(arena_of(body), "%s[l]", name);
}

static const char *lane_count(const Body *body) {
    return body->lanes ? body->lanes : "LANES";
}

static const char *narrowed(Arena *arena, Type type, const char *value) {
    const TypeInfo *info = type_info(type);
    if (info->bits < 8)
        return arena_printf(arena, "(%s)wrap_%s((uint64_t)%s, %d)", info->c_name,
                            type_is_signed(type) ? "signed" : "unsigned", value, info->bits);
    return arena_printf(arena, "(%s)%s", info->c_name, value);
}

static bool is_word(char c) {
    return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z');
}

const char *scalar_operation(Arena *arena, MapOp op, Type type, const char *a, const char *b) {
    const bool widen = !type_is_float(type) && type_info(type)->bits < 64;
    const char *cast = !widen ? "" : type_is_signed(type) ? "(int64_t)" : "(uint64_t)";
    const char *form = map_expression(op, type);
    Text text = {.arena = arena};
    for (const char *c = form; *c; c++) {
        if ((*c == 'a' || *c == 'b') && (c == form || !is_word(c[-1])) && !is_word(c[1]))
            text_printf(&text, "%s%s", cast, *c == 'a' ? a : b);
        else
            text_append(&text, c, 1);
    }
    return widen && !map_has(op, MAP_IS_TEST)
               ? narrowed(arena, type, arena_printf(arena, "(%s)", text.data))
               : text.data;
}

static const char *scalar_conversion(Arena *arena, Type to, Type from, const char *a) {
    if (type_is_narrow_float(from))
        a = arena_printf(arena, "from_%s(%s)", type_name(from), a);
    if (to == TYPE_BOOL)
        return arena_printf(arena, "%s != 0", a);
    if (type_is_narrow_float(to))
        return arena_printf(arena, "to_%s((float)%s)", type_name(to), a);
    if (type_is_float(from) && !type_is_float(to))
        a = arena_printf(arena, "truncate_%s(%s)", to == TYPE_U64 ? "unsigned" : "signed", a);
    return narrowed(arena, to, a);
}

static const char *scalar_reinterpretation(Arena *arena, Type to, Type from, const char *a) {
    if (from == TYPE_F32 || from == TYPE_F64)
        a = arena_printf(arena, "bits_of_%s(%s)", c_type(from), a);
    if (to == TYPE_F32 || to == TYPE_F64)
        return arena_printf(arena, "%s_of_bits((uint%d_t)%s)", c_type(to), type_info(to)->bits, a);
    return to == TYPE_BOOL ? arena_printf(arena, "%s != 0", a) : narrowed(arena, to, a);
}

static bool is_number(const Term *term) {
    return term->kind == TERM_LITERAL && term->literal.f32 == term->literal.f32;
}

// True if a float is clamped on both sides to what an int32 holds. Converting NaN then gives an
// integer whose low 16 bits are zero, as they should be.
static bool is_clamped(const Body *body, const Term *term) {
    bool below = false, above = false;
    for (; term->kind == TERM_MAP && (term->op == MAP_MAX || term->op == MAP_MIN);
         term = term_at(body, term->args[0])) {
        const Term *bound = term_at(body, term->args[1]);
        if (!is_number(bound) || bound->literal.f32 < -1e9F || bound->literal.f32 > 1e9F)
            break;
        below |= term->op == MAP_MAX;
        above |= term->op == MAP_MIN;
    }
    return below && above;
}

static const char *scalar_map(const Body *body, const Term *term) {
    Arena *arena = arena_of(body);
    const Type from = term_at(body, term->args[0])->type;
    const char *a = term_lane(body, term->args[0]),
               *b = term_lane(body, term->args[term->arg_count > 1]);
    switch (term->op) {
    case MAP_CAST:
        // A conversion to 64 bits is a call on a microcontroller.
        if (from == TYPE_F32 && fits_a_lane(term->type) &&
            is_clamped(body, term_at(body, term->args[0])))
            return narrowed(arena, term->type,
                            arena_printf(arena, "(isnan(%s) ? 0 : (int32_t)%s)", a, a));
        return scalar_conversion(arena, term->type, from, a);
    case MAP_BITCAST: return scalar_reinterpretation(arena, term->type, from, a);
    case MAP_SELECT:
        return arena_printf(arena, "%s ? %s : %s", a, b, term_lane(body, term->args[2]));
    case MAP_EXP:
    case MAP_EXPM1:
    case MAP_TANH:
    case MAP_ERF:
    case MAP_NORMAL:
    case MAP_SIGMOID:
        // With one lane, a vector function takes a plain float, and is faster than libm.
        if (body->target->lanes == 1 && body->target->instructions->layer && from == TYPE_F32)
            return arena_printf(arena, "%s(%s)", map_vector_function(term->op), a);
        break;
    default: break;
    }
    return scalar_operation(arena, term->op, from, a, b);
}

static const char *wrapped(Arena *arena, Type type, const char *vector) {
    const int bits = type_info(type)->bits;
    return bits < 32 ? arena_printf(arena, "vwrap(%s, %d, %d)", vector, bits, type_is_signed(type))
                     : vector;
}

static const char *vector_integer_cast(const Body *body, const Term *term, const char *a) {
    Arena *arena = arena_of(body);
    const Term *first = term_at(body, term->args[0]);
    if (first->type == TYPE_F32 && type_info(term->type)->bits < 32 && is_clamped(body, first))
        return wrapped(arena, term->type, arena_printf(arena, "vtruncate(%s)", a));
    if (!fits_a_lane(first->type))
        return NULL;
    const bool widens = type_bytes(first->type) < type_bytes(term->type) &&
                        (type_is_signed(term->type) || !type_is_signed(first->type));
    return widens || is_clamped_to(body, term->args[0], term->type) ? a
                                                                    : wrapped(arena, term->type, a);
}

static bool is_narrowed_float(const Body *body, const Term *term) {
    return term->kind == TERM_MAP && term->op == MAP_CAST && is_half(term->type) &&
           term_at(body, term->args[0])->type == TYPE_F32;
}

// True for x - max(x), as in a softmax. A lower bound on the maximum keeps it so.
static bool is_never_positive(const Body *body, const Term *term) {
    if (term->kind != TERM_MAP || term->op != MAP_SUB)
        return false;
    const Term *most = term_at(body, term->args[1]);
    if (most->kind == TERM_MAP && most->op == MAP_MAX)
        most = term_at(body, most->args[0]);
    return most->kind == TERM_REDUCE && most->op == MAP_MAX && most->args[0] == term->args[0];
}

// The whole-vector form of a map, or NULL.
static const char *vector_map(const Body *body, const Term *term) {
    Arena *arena = arena_of(body);
    const Term *first = term_at(body, term->args[0]),
               *last = term_at(body, term->args[term->arg_count - 1]);
    const char *a = term_vector(body, term->args[0]),
               *b = term_vector(body, term->args[term->arg_count > 1]);
    const MapOp op = term->op;
    if (fits_a_lane(term->type))
        return op == MAP_CAST ? vector_integer_cast(body, term, a) : NULL;
    if (op == MAP_CAST && term->type == TYPE_F32 && fits_a_lane(first->type))
        return arena_printf(arena, "vfrom_integer(%s)", a);
    if (op == MAP_SELECT)
        return term->type == TYPE_F32 ? arena_printf(arena, "vselect(%s, %s, %s)", a, b,
                                                     term_vector(body, term->args[2]))
                                      : NULL;
    if (op == MAP_CAST && term->type == TYPE_F32 && first->type == TYPE_BOOL)
        return arena_printf(arena, "vselect(%s, vsplat(1), vsplat(0))", a);
    if (op == MAP_CAST && term->type == TYPE_F32 && first->type == TYPE_BF16 &&
        is_narrowed_float(body, first))
        return arena_printf(arena, "vround_to_bfloat16(%s)", term_vector(body, first->args[0]));
    if (op == MAP_CAST && term->type == TYPE_F32 && is_half(first->type))
        return arena_printf(arena, "vload_%s(%s)", type_name(first->type), a);
    if (first->type == TYPE_BOOL && (op == MAP_AND || op == MAP_OR || op == MAP_XOR))
        return arena_printf(arena, "%s %c %s", a,
                            op == MAP_AND  ? '&'
                            : op == MAP_OR ? '|'
                                           : '^',
                            b);
    if (first->type != TYPE_F32 || !map_vector_function(op))
        return NULL;
    if (op == MAP_EXP && is_never_positive(body, first))
        return arena_printf(arena, "vexp_bounded(%s)", a);
    if ((op == MAP_MAX || op == MAP_MIN) && (is_number(first) || is_number(last)))
        return arena_printf(arena, "%s(%s, %s)", op == MAP_MAX ? "vat_least" : "vno_more",
                            is_number(last) ? a : b, is_number(last) ? b : a);
    return term->arg_count == 1 ? arena_printf(arena, "%s(%s)", map_vector_function(op), a)
                                : arena_printf(arena, "%s(%s, %s)", map_vector_function(op), a, b);
}

static const char *vector_type(Type type) {
    return type == TYPE_F32 ? "vfloat" : "vint";
}

static void declare_lanes(Body *body, int term) {
    const Type type = term_at(body, term)->type;
    if (type == TYPE_F32 || type == TYPE_BOOL || fits_a_lane(type))
        line(body->w, "%s %s = {0};", vector_type(type), term_name(body, term));
    else
        line(body->w, "%s %s[LANES] = {0};", c_type(type), term_name(body, term));
}

static void open_lanes(Body *body) {
    line(body->w, "for (int l = 0; l < %s; l++) {", lane_count(body));
}

static void set_lane(Body *body, int term, const char *value) {
    if (term_at(body, term)->type == TYPE_BOOL)
        line(body->w, "%s[l] = (%s) != 0 ? -1 : 0;", term_name(body, term), value);
    else
        line(body->w, "%s[l] = %s;", term_name(body, term), value);
}

// Defines a term from its value in lane l, or from its one value if it does not vary.
static void define(Body *body, int term, const char *value) {
    if (!body->varies[term]) {
        line(body->w, "const %s %s = %s;", c_type(term_at(body, term)->type), term_name(body, term),
             value);
        return;
    }
    declare_lanes(body, term);
    open_lanes(body);
    set_lane(body, term, value);
    line(body->w, "}");
}

static void write_map(Body *body, int t) {
    const Term *term = term_at(body, t);
    const char *word = word_map(body, t), *whole = NULL;
    if (body->varies[t])
        whole = word ? wrapped(arena_of(body), term->type, word) : vector_map(body, term);
    if (whole) {
        line(body->w, "const %s %s = %s;", vector_type(term->type), term_name(body, t), whole);
    } else if (word) {
        define(body, t, term->type == TYPE_I32 ? word : narrowed(arena_of(body), term->type, word));
    } else if (body->varies[t] && is_narrowed_float(body, term)) {
        declare_lanes(body, t);
        line(body->w, "vstore_%s(%s, %s);", type_name(term->type), term_name(body, t),
             term_vector(body, term->args[0]));
    } else {
        define(body, t, scalar_map(body, term));
    }
}

// The offset of the operand's element in lane l, or in the first lane. `index` may be NULL.
static const char *element_offset(const Body *body, int operand, bool in_lane, const char *index,
                                  Size index_stride) {
    Text sum = {.arena = arena_of(body)};
    text_put(&sum, body->offsets[operand]);
    const Size stride = body->lane_strides[operand];
    add_product(body->sizes, &sum, c_integer(sum.arena, (int64_t)body->copy * body->target->lanes),
                body->copy ? stride : fixed(0));
    if (in_lane)
        add_product(body->sizes, &sum, "l", stride);
    if (index)
        add_product(body->sizes, &sum, index, index_stride);
    return sum.length ? sum.data : "0";
}

static const char *element(const Body *body, int operand, const char *offset) {
    const Buffer *buffer = body->kernel->operands.items[operand].access.buffer;
    if (buffer->kind == BUFFER_COUNTER)
        return arena_printf(arena_of(body), "%sp%d + %s", body->prefix, operand, offset);
    return arena_printf(arena_of(body), "%sp%d[%s]", body->prefix, operand, offset);
}

// Any non-zero byte of an input is true.
static const char *loaded(const Body *body, int term, const char *place) {
    return term_at(body, term)->type == TYPE_BOOL ? arena_printf(arena_of(body), "(%s != 0)", place)
                                                  : place;
}

static bool moves_whole_vectors(const Body *body, Type type, int operand) {
    return (type == TYPE_F32 || fits_a_lane(type) || is_half(type)) &&
           size_is(body->lane_strides[operand], 1);
}

// The literal step at which a whole vector of floats is picked out of memory, or 0.
static int small_step(const Body *body, Type type, int operand) {
    const Size step = body->lane_strides[operand];
    return type == TYPE_F32 && !body->lanes && is_small_step(body->target, step)
               ? (int)step.constant
               : 0;
}

static const char *vector_load(const Body *body, const char *place) {
    return body->lanes ? arena_printf(arena_of(body), "vload_part(&%s, %s)", place, body->lanes)
                       : arena_printf(arena_of(body), "vload(&%s)", place);
}

static void vector_store(Body *body, const char *place, const char *value) {
    if (body->lanes)
        line(body->w, "vstore_part(&%s, %s, %s);", place, value, body->lanes);
    else
        line(body->w, "vstore(&%s, %s);", place, value);
}

static void load_at(Body *body, int term, int operand, const char *index) {
    const Term *details = term_at(body, term);
    const bool whole = moves_whole_vectors(body, details->type, operand);
    const int step = small_step(body, details->type, operand);
    const char *place = element(
        body, operand, element_offset(body, operand, !whole && !step, index, details->stride));
    if (whole && is_half(details->type)) {
        declare_lanes(body, term);
        line(body->w, "memcpy(%s, &%s, 2 * (size_t)%s);", term_name(body, term), place,
             lane_count(body));
        return;
    }
    if (step)
        line(body->w, "const vfloat %s = vload_every(&%s, %d);", term_name(body, term), place,
             step);
    else if (whole && details->type != TYPE_F32)
        line(body->w, "const vint %s = vload_integers(&%s, %zu, %d, %s);", term_name(body, term),
             place, type_bytes(details->type), type_is_signed(details->type), lane_count(body));
    else if (whole)
        line(body->w, "const vfloat %s = %s;", term_name(body, term), vector_load(body, place));
    else
        define(body, term, loaded(body, term, place));
}

void write_load(Body *body, int term, int operand) {
    load_at(body, term, operand, NULL);
}

void write_store(Body *body, int term, int operand) {
    const bool half = is_half(term_at(body, term)->type);
    const bool whole = moves_whole_vectors(body, term_at(body, term)->type, operand) &&
                       (!half || body->varies[term]);
    const int step = small_step(body, term_at(body, term)->type, operand);
    const Type type = term_at(body, term)->type;
    const bool fourths = stores_fourth_bytes(body->target, type, body->lane_strides[operand]);
    const char *place = element(
        body, operand, element_offset(body, operand, !whole && !step && !fourths, NULL, fixed(0)));
    const char *wide = whole ? before_saturation(body, term) : NULL;
    if (wide) {
        line(body->w, "vstore_saturated(&%s, %s, %d, %s);", place, wide, type_is_signed(type),
             lane_count(body));
    } else if (fourths) {
        line(body->w, "vstore_fourth_bytes(&%s, %s, %s);", place, term_vector(body, term),
             lane_count(body));
    } else if (step) {
        line(body->w, "vstore_every(&%s, %s, %d);", place, term_vector(body, term), step);
    } else if (whole && half) {
        line(body->w, "memcpy(&%s, %s, 2 * (size_t)%s);", place, term_name(body, term),
             lane_count(body));
    } else if (whole && term_at(body, term)->type != TYPE_F32) {
        line(body->w, "vstore_integers(&%s, %s, %zu, %s);", place, term_vector(body, term),
             type_bytes(term_at(body, term)->type), lane_count(body));
    } else if (whole) {
        vector_store(body, place, term_vector(body, term));
    } else if (size_is(body->lane_strides[operand], 0) && !body->varies[term]) {
        line(body->w, "%s = %s;", place, term_name(body, term));
    } else {
        open_lanes(body);
        line(body->w, "%s = %s;", place, term_lane(body, term));
        line(body->w, "}");
    }
}

// Checks the index of a gather or scatter, and returns the name of its position from the start.
static const char *checked_index(Body *body, int t) {
    const Term *term = term_at(body, t);
    if (term->in_range)
        return term_lane(body, term->args[0]);
    const char *name = arena_printf(arena_of(body), "at_%s", term_name(body, t));
    const char *index = term_lane(body, term->args[0]), *length = c_size(body->sizes, term->length);
    line(body->w, "const int64_t %s = index_from_start((int64_t)%s, %s);", name, index, length);
    line(body->w, "if (%s < 0) {", name);
    line(body->w, "return STATUS_INDEX;");
    line(body->w, "}");
    return name;
}

static void write_gather(Body *body, int t) {
    const Term *term = term_at(body, t);
    if (!body->varies[term->args[0]]) {
        load_at(body, t, term->operand, checked_index(body, t));
        return;
    }
    declare_lanes(body, t);
    open_lanes(body);
    const char *offset =
        element_offset(body, term->operand, true, checked_index(body, t), term->stride);
    set_lane(body, t, element(body, term->operand, offset));
    line(body->w, "}");
}

static void write_scatter(Body *body, int t, bool vectorised) {
    const Term *term = term_at(body, t);
    const bool whole = !body->varies[term->args[0]] && term->type == TYPE_F32 &&
                       moves_whole_vectors(body, term->type, term->operand);
    if (vectorised && !whole)
        open_lanes(body);
    const char *place =
        element(body, term->operand,
                element_offset(body, term->operand, !whole, checked_index(body, t), term->stride));
    const char *update = whole ? term_vector(body, term->args[1]) : term_lane(body, term->args[1]);
    if (term->op != MAP_SELECT)
        update = whole ? arena_printf(arena_of(body), "%s(%s, %s)", map_vector_function(term->op),
                                      vector_load(body, place), update)
                       : scalar_operation(arena_of(body), term->op, term->type, place, update);
    if (whole)
        vector_store(body, place, update);
    else
        line(body->w, "%s = %s;", place, update);
    if (vectorised && !whole)
        line(body->w, "}");
}

void write_term(Body *body, int t) {
    const Term *term = term_at(body, t);
    switch (term->kind) {
    case TERM_ANCHOR:
        line(body->w, "const %s %s = %s;", vector_type(term->type), term_name(body, t),
             term->type == TYPE_F32 ? "value" : "integer");
        break;
    case TERM_LITERAL: define(body, t, c_literal(arena_of(body), term->type, term->literal)); break;
    case TERM_LOAD: write_load(body, t, term->operand); break;
    case TERM_MAP: write_map(body, t); break;
    case TERM_GATHER: write_gather(body, t); break;
    case TERM_STORE: write_store(body, term->args[0], term->operand); break;
    case TERM_SCATTER: write_scatter(body, t, body->varies[t]); break;
    case TERM_REDUCE:
    case TERM_SCAN: break;
    }
}
