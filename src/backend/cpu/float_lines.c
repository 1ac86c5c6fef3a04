// Requantisation in floats, with exactly the bytes that fixed point gives. x86 has no instruction
// for the high half of a product, so
//
//     clamp((multiply_high((sum << left) + inner, multiplier) + outer) >> shift)
//
// takes a dozen. But it is the floor of a line, and AVX-512 can round a multiply-add downward:
//
//     x = (float)(sum + whole)        clamp(floor(x * high + (x * low + rest)))
//
// takes five. `whole` leaves less than one step of the sum for `rest`, and `high + low` is the
// slope, so only the small inner term is ever rounded. The line is moved to lie midway between the
// sums on either side of its steps. If that leaves any of them too close to call, the integers
// stay.
#include "backend/cpu/cpu.h"

#include "backend/cpu/forms/form.h"
#include "ir/evaluate.h"
#include "kernels/common/scalar.h"
#include "opt/linear.h"

#include <string.h>

enum { INNER, LEFT, BIAS, MULTIPLIER, OUTER, SHIFT, LOWEST, HIGHEST, CONSTANT_COUNT };
enum { WHOLE, HIGH, LOW, REST, FLOAT_COUNT };

// A float holds every integer up to here.
#define LARGEST_EXACT 0x1p24

typedef struct {
    Value sum;
    Value constants[CONSTANT_COUNT]; // NULL for zero. BIAS is added before the shift to the left.
    Shape channels;
} FixedLine;

// If *x is `op` of something and a constant, takes the constant off it.
static bool take_constant(FixedLine *line, Value *x, MapOp op, int which) {
    if (!is_map(*x, op) || (*x)->type != TYPE_I32 || !without_broadcast((*x)->inputs[1])->folded)
        return false;
    const Value constant = without_broadcast((*x)->inputs[1]);
    if (!size_is(shape_count(constant->shape), 1)) {
        if (line->channels.rank && !shape_equal(line->channels, constant->shape))
            return false;
        line->channels = constant->shape;
    }
    line->constants[which] = constant;
    *x = (*x)->inputs[0];
    return true;
}

static bool match_line(Value x, FixedLine *line) {
    if (!take_constant(line, &x, MAP_MIN, HIGHEST) || !take_constant(line, &x, MAP_MAX, LOWEST))
        return false;
    take_constant(line, &x, MAP_SHIFT_RIGHT, SHIFT);
    take_constant(line, &x, MAP_ADD, OUTER);
    if (!take_constant(line, &x, MAP_MULTIPLY_HIGH, MULTIPLIER))
        return false;
    take_constant(line, &x, MAP_ADD, INNER);
    take_constant(line, &x, MAP_SHIFT_LEFT, LEFT);
    take_constant(line, &x, MAP_ADD, BIAS);
    line->sum = x;
    return !x->known;
}

static bool fits_int32(double x) {
    return fabs(x) <= INT32_MAX;
}

// The line less `result`, in units of 2^-(32 + shift), at a sum for which nothing wraps.
static int64_t height_above(const int64_t *c, int64_t sum, int64_t result) {
    const int64_t shifted = (sum + c[BIAS]) * ((int64_t)1 << c[LEFT]) + c[INNER];
    return shifted * c[MULTIPLIER] + ((int64_t)1 << 31) +
           (c[OUTER] - result * ((int64_t)1 << c[SHIFT])) * ((int64_t)1 << 32);
}

// False if fixed point could wrap for a sum in the range, or height_above() could overflow.
static bool is_plain_line(const int64_t *c, Range range) {
    bool plain = c[MULTIPLIER] >= 0 && c[LEFT] >= 0 && c[LEFT] < 32 && c[SHIFT] >= 0 &&
                 c[SHIFT] < 32 && c[LOWEST] <= c[HIGHEST] && c[HIGHEST] - c[LOWEST] <= UINT8_MAX;
    // Each end of the range is measured against each end of the results.
    for (int corner = 0; corner < 4 && plain; corner++) {
        const int end = corner / 2;
        const double sum = (double)((corner % 2 ? range.highest : range.lowest) + c[BIAS]),
                     shifted = ldexp(sum, (int)c[LEFT]) + (double)c[INNER],
                     total = ldexp(shifted * (double)c[MULTIPLIER], -32) + (double)c[OUTER],
                     step = ldexp((double)c[end ? HIGHEST : LOWEST] + end, (int)c[SHIFT]);
        plain = fits_int32(shifted) && fits_int32(fabs(total) + 2) &&
                fits_int32(fabs((double)c[OUTER] - step) + fabs(total - (double)c[OUTER]) + 2);
    }
    return plain;
}

static int64_t result_at(const int64_t *c, int64_t sum) {
    const int64_t above =
        floor_divide(height_above(c, sum, c[LOWEST]) >> 32, (int64_t)1 << c[SHIFT]);
    return c[LOWEST] + min_int(max_int(above, 0), c[HIGHEST] - c[LOWEST]);
}

static bool fit_channel(const int64_t *c, Range range, double *floats) {
    if (!is_plain_line(c, range))
        return false;
    const int64_t first = result_at(c, range.lowest), last = result_at(c, range.highest);
    if (first == last) {
        floats[REST] = (double)first;
        return true;
    }
    // Whole steps of the sum lie `rise` apart. `over` and `under` are the least distances from a
    // step to the sums on its two sides; an end of the range that is not clamped counts as one.
    const int64_t rise = c[MULTIPLIER] * ((int64_t)1 << c[LEFT]);
    int64_t over = first > c[LOWEST] ? height_above(c, range.lowest, first) : INT64_MAX,
            under = last < c[HIGHEST] ? -height_above(c, range.highest, last + 1) : INT64_MAX;
    for (int64_t result = first + 1; result <= last; result++) {
        const int64_t gap = -height_above(c, range.lowest, result),
                      past = (rise - gap % rise) % rise;
        over = min_int(over, past);
        under = min_int(under, rise - past);
    }
    const int bits = -32 - (int)c[SHIFT];
    const double slope = ldexp((double)rise, bits), move = ((double)under - (double)over) / 2,
                 margin = ldexp(((double)under + (double)over) / 2, bits);
    const double start =
        (double)first + ldexp((double)height_above(c, range.lowest, first) + move, bits);
    const double steps = round(start / slope),
                 reach = fmax(fabs((double)first), fabs((double)last)) + 2;
    floats[WHOLE] = steps - (double)range.lowest;
    floats[HIGH] = (float)slope;
    floats[LOW] = slope - floats[HIGH];
    floats[REST] = start - steps * slope;
    // Four roundings of the inner term in any mode, and those of the doubles above.
    const double error = 0x1p-21 * (slope / 2 + reach * 0x1p-24) + 0x1p-50 * (fabs(start) + reach);
    const double widest = fabs(steps) + (double)(range.highest - range.lowest);
    return margin > error && reach / slope < LARGEST_EXACT && fits_int32(floats[WHOLE]) &&
           fits_int32(widest) && fits_int32(2 * widest * slope);
}

static Value as_constant(Builder *b, Tensor tensor) {
    const size_t bytes = type_bytes(tensor.type), all = tensor_bytes(&tensor);
    const bool uniform = !memcmp(tensor.data, (const char *)tensor.data + bytes, all - bytes);
    return uniform ? build_scalar(b, tensor.type, tensor_get(&tensor, 0))
                   : build_constant(b, tensor, NULL);
}

static bool fit_line(Builder *b, Arena *scratch, const FixedLine *line, Value *values) {
    Tensor given[CONSTANT_COUNT] = {0}, fitted[FLOAT_COUNT];
    int64_t dims[MAX_RANK];
    for (int i = 0; i < line->channels.rank; i++)
        dims[i] = line->channels.dims[i].constant;
    for (int k = 0; k < CONSTANT_COUNT; k++)
        if (line->constants[k])
            given[k] = evaluate_known(scratch, line->constants[k]);
    for (int k = 0; k < FLOAT_COUNT; k++)
        fitted[k] =
            tensor_new(b->arena, k == WHOLE ? TYPE_I32 : TYPE_F32, line->channels.rank, dims);
    const Range range = range_of(b, line->sum);
    for (int64_t channel = 0; channel < tensor_count(&fitted[0]); channel++) {
        int64_t integers[CONSTANT_COUNT] = {0};
        double floats[FLOAT_COUNT] = {0};
        for (int k = 0; k < CONSTANT_COUNT; k++)
            if (line->constants[k])
                integers[k] = tensor_get(&given[k], channel % tensor_count(&given[k])).i;
        if (!fit_channel(integers, range, floats))
            return false;
        for (int k = 0; k < FLOAT_COUNT; k++)
            tensor_set_real(&fitted[k], channel, floats[k]);
    }
    for (int k = 0; k < FLOAT_COUNT; k++)
        values[k] = as_constant(b, fitted[k]);
    return true;
}

static Value rule(Rewriter *rewriter, Value old, const Value *inputs) {
    Builder *b = rewriter->b;
    FixedLine line = {0};
    if (!is_map(old, MAP_MIN) || old->type != TYPE_I32 || old->known ||
        !match_line(build_like(b, old, inputs), &line))
        return NULL;
    const int64_t channels = shape_count(line.channels).constant;
    if (!channels || !affords_copy(b, rewriter->data, channels * FLOAT_COUNT * 4))
        return NULL;
    Arena *scratch = arena_child(b->arena);
    Value c[FLOAT_COUNT];
    const bool fits = fit_line(b, scratch, &line, c);
    arena_free(scratch);
    if (!fits)
        return NULL;
    const Value x = build_cast(b, build_binary(b, MAP_ADD, line.sum, c[WHOLE]), TYPE_F32),
                small = build_binary(b, MAP_ADD, build_binary(b, MAP_MUL, x, c[LOW]), c[REST]);
    const Value operands[] = {x, build_broadcast(b, c[HIGH], x->shape), small};
    const Value y = build_binary(b, MAP_MAX, build_map(b, MAP_FLOOR_LINE, TYPE_I32, operands),
                                 line.constants[LOWEST]);
    return view_broadcast(b, build_binary(b, MAP_MIN, y, line.constants[HIGHEST]), old->shape);
}

Module *use_float_lines(Module *module, const Target *target) {
    return target->instructions->evex ? rewrite_module(module, rule, (void *)target) : module;
}
