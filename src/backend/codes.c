// However a model spells it, a dequantised weight is some views of (codes - zeros) * scales. The
// views only give strides, and the codes are judged by their values, so no spelling is special.
#include "backend/codes.h"

#include "ir/evaluate.h"
#include "schedule/access.h"

#include <math.h>

enum { MOST_STEPS = 24, TABLE_ITEMS = 16 };

// Widening a weight many times over is not folded, and so not marked as known either.
static bool is_constant(Value value, int steps) {
    if (value->known)
        return true;
    const bool plain = is_view(value) || value->primitive == PRIM_MAP ||
                       value->primitive == PRIM_PAD || value->primitive == PRIM_GATHER;
    bool constant = plain && steps && sizes_are_fixed(value) && !is_map(value, MAP_VARIABLE);
    for (int k = 0; constant && k < value->input_count; k++)
        constant = is_constant(value->inputs[k], steps - 1);
    return constant;
}

bool is_constant_weight(Value w) {
    return is_constant(w, MOST_STEPS);
}

// Follows views, and roundings to float16, down to a multiplication. Sets where the elements of
// `value` lie in that.
static bool find_product(Arena *arena, Value value, Dequantised *found, Access *access) {
    if (is_map(value, MAP_ADD) && is_map(value->inputs[0], MAP_MUL)) {
        found->offsets = without_broadcast(value->inputs[1]);
        value = value->inputs[0];
    }
    if (is_map(value, MAP_MUL)) {
        found->product = value;
        *access = access_dense(arena, NULL, value->shape);
        return value->type == TYPE_F32;
    }
    const bool casts =
        is_map(value, MAP_CAST) && (value->type == TYPE_F32 || value->type == TYPE_F16);
    found->in_float16 |= value->type == TYPE_F16;
    return (casts || is_view(value)) && find_product(arena, value->inputs[0], found, access) &&
           (casts || access_view(arena, access, value));
}

// The element of a scale or a zero that element `index` of the product uses.
static int64_t shared_index(const Dequantised *d, Value shared, int64_t index) {
    int64_t at = 0, stride = 1;
    for (int i = rank_of(d->product) - 1; i >= 0; i--) {
        const int64_t length = dim_of(d->product, i).constant, own = dim_of(shared, i).constant;
        at += own == 1 ? 0 : index % length * stride;
        index /= length;
        stride *= own;
    }
    return at;
}

// From the axis that the rows step along, outward for as long as scales and zeros stay the same.
static int64_t block_length(const Dequantised *d) {
    int64_t block = 0, stride = 1;
    for (int i = rank_of(d->product) - 1; i >= 0; stride *= dim_of(d->product, i--).constant) {
        block += !block && stride == d->steps[0];
        if (block &&
            (!size_is(dim_of(d->scales, i), 1) || (d->zeros && !size_is(dim_of(d->zeros, i), 1))))
            break;
        block *= dim_of(d->product, i).constant;
    }
    return min_int(block, d->depth);
}

bool find_dequantised(Arena *arena, Value w, Dequantised *found) {
    const Value stored = without_broadcast(w);
    const int last = rank_of(w) - 1;
    Access access;
    *found = (Dequantised){.depth = dim_of(w, -2).constant, .columns = dim_of(w, -1).constant};
    if (stored->folded || !is_constant_weight(stored) ||
        !size_is(shape_span(stored->shape, 0, last - 1), 1) ||
        !shape_equal((Shape){2, stored->shape.dims + last - 1},
                     (Shape){2, w->shape.dims + last - 1}) ||
        !find_product(arena, stored, found, &access) || !size_is(access.offset, 0))
        return false;
    const Value *factors = found->product->inputs;
    const int scale = factors[0]->primitive != PRIM_BROADCAST;
    const Value centred = factors[!scale];
    found->scales = without_broadcast(factors[scale]);
    found->codes = is_map(centred, MAP_SUB) ? centred->inputs[0] : centred;
    found->zeros = is_map(centred, MAP_SUB) ? without_broadcast(centred->inputs[1]) : NULL;
    if (found->offsets &&
        (found->zeros || !shape_equal(found->offsets->shape, found->scales->shape)))
        return false;
    found->steps[0] = access.strides[last - 1].constant;
    found->steps[1] = access.strides[last].constant;
    found->block = block_length(found);
    return found->block > 1;
}

// [panels, blocks, panel] in float32, less `offset`. False if a block does not have just one.
static bool per_block(Arena *arena, const Dequantised *d, Value shared, double offset,
                      Tensor *result) {
    Tensor items = {0};
    if (shared && !try_evaluate_known(arena, shared, &items))
        return false;
    const int64_t blocks = result->dims[1], panel = result->dims[2];
    for (int64_t i = 0, count = tensor_count(result); i < count; i++) {
        const int64_t column = min_int(i / (blocks * panel) * panel + i % panel, d->columns - 1),
                      first = i / panel % blocks * d->block,
                      last = min_int(first + d->block, d->depth) - 1, start = column * d->steps[1];
        const int64_t at = shared ? shared_index(d, shared, start + first * d->steps[0]) : 0;
        const double item = (shared ? tensor_real(&items, at) : 0) - offset;
        if (!isfinite(item) || (float)item != item ||
            (shared && at != shared_index(d, shared, start + last * d->steps[0])))
            return false;
        ((float *)result->data)[i] = (float)item;
    }
    return true;
}

// code * scale + offset is (code - zero) * scale, but for the rounding of that zero.
static bool zeros_of_offsets(Arena *arena, const Dequantised *d, const Tensor *scales, float lowest,
                             Tensor *zeros) {
    bool finite = per_block(arena, d, d->offsets, 0, zeros);
    float *items = zeros->data;
    for (int64_t i = 0, count = tensor_count(zeros); finite && i < count; i++) {
        items[i] = -items[i] / ((const float *)scales->data)[i] - lowest;
        finite = isfinite(items[i]);
    }
    return finite;
}

static bool holds_exactly(Type type, const Tensor *floats) {
    const float *items = floats->data;
    for (int64_t i = 0, count = tensor_count(floats); i < count; i++) {
        const Scalar narrow = scalar_cast(type, TYPE_F32, (Scalar){.f32 = items[i]});
        if (scalar_cast(TYPE_F32, type, narrow).f32 != items[i])
            return false;
    }
    return true;
}

// A constant of the first of the two types that holds every item exactly, or else of float32.
static Value narrowest(Arena *scratch, Builder *b, const Tensor *floats, Type first, Type second) {
    const Type type = holds_exactly(first, floats)    ? first
                      : holds_exactly(second, floats) ? second
                                                      : TYPE_F32;
    Tensor result = tensor_new(scratch, type, floats->rank, floats->dims);
    for (int64_t i = 0, count = tensor_count(floats); i < count; i++)
        tensor_set(&result, i, scalar_cast(type, TYPE_F32, tensor_get(floats, i)));
    return build_shared_constant(b, result);
}

// The least code, and the bits that those above it need; or 0 bits if they are not integers.
static int count_bits(const Tensor *codes, float *lowest) {
    const float *items = codes->data;
    float highest = *lowest = items[0];
    bool whole = true;
    for (int64_t i = 0, count = tensor_count(codes); i < count; i++) {
        whole &= fabsf(items[i]) <= UINT16_MAX && items[i] == (float)(int32_t)items[i];
        *lowest = items[i] < *lowest ? items[i] : *lowest;
        highest = items[i] > highest ? items[i] : highest;
    }
    const int bits = highest - *lowest < 4 ? 2 : highest - *lowest < 16 ? 4 : 8;
    // Codes that are stored from 0 or in two's complement keep their usual zero, so that layers
    // share a kernel.
    const float usual = *lowest < 0 ? -(float)(1 << (bits - 1)) : 0;
    *lowest = usual <= *lowest && highest - usual < (float)(1 << bits) ? usual : *lowest;
    return whole && highest - *lowest < 256 ? bits : 0;
}

// If the codes take few enough finite values, returns those, and puts their positions in `codes`.
static Value table_of(Arena *scratch, Builder *b, Tensor *codes) {
    const Tensor table = tensor_new(scratch, TYPE_F32, 1, (int64_t[]){TABLE_ITEMS}),
                 positions = tensor_new(scratch, TYPE_F32, codes->rank, codes->dims);
    const float *items = codes->data;
    float *values = table.data;
    int known = 0;
    for (int64_t i = 0, count = tensor_count(codes); i < count; i++) {
        int at = 0;
        while (at < known && values[at] != items[i])
            at++;
        if (at == TABLE_ITEMS || !isfinite(items[i]))
            return NULL;
        values[at] = items[i];
        known += at == known;
        ((float *)positions.data)[i] = (float)at;
    }
    *codes = positions;
    return build_shared_constant(b, table);
}

// Padding repeats the last row. Any other code might overflow when scaled, and so turn the zero
// that it meets into NaN.
static Value packed_words(Arena *scratch, Builder *b, const Dequantised *d, const Coded *coded,
                          int panel, const float *codes, float lowest) {
    const int count = 32 / coded->bits;
    const int64_t words = coded->depth / count;
    const Tensor result =
        tensor_new(scratch, TYPE_I32, 3, (int64_t[]){ceil_div(d->columns, panel), words, panel});
    for (int64_t first = 0; first < d->columns; first += panel) {
        for (int64_t k = 0; k < coded->depth; k++) {
            const float *from = codes + min_int(k, d->depth - 1) * d->steps[0];
            uint32_t *row = (uint32_t *)result.data + first * words + k / count * panel;
            const int position = (int)(k % 4 * 8 + k % count / 4 * coded->bits);
            for (int64_t j = 0; j < min_int(panel, d->columns - first); j++)
                row[j] |= (uint32_t)(from[(first + j) * d->steps[1]] - lowest) << position;
        }
    }
    return build_shared_constant(b, result);
}

static bool pack_in(Arena *scratch, Builder *b, const Dequantised *d, int panel, int64_t unit,
                    Coded *coded) {
    Tensor codes;
    if (!try_evaluate_known(scratch, d->codes, &codes) || (uintptr_t)codes.data % sizeof(float))
        return false;
    float lowest;
    *coded = (Coded){.bits = count_bits(&codes, &lowest)};
    const Value table = coded->bits || d->zeros || d->offsets ? NULL : table_of(scratch, b, &codes);
    if (table) {
        *coded = (Coded){.bits = 4, .tabled = true};
        lowest = 0;
    }
    if (!coded->bits || (d->block < d->depth && d->block % (32 / coded->bits)))
        return false;
    coded->depth = round_up(d->depth, max_int(unit, 32 / coded->bits));
    coded->block = d->block < d->depth ? d->block : coded->depth;
    const int64_t dims[] = {ceil_div(d->columns, panel), ceil_div(d->depth, d->block), panel};
    Tensor scales = tensor_new(scratch, TYPE_F32, 3, dims),
           zeros = tensor_new(scratch, TYPE_F32, 3, dims);
    if (!per_block(scratch, d, d->scales, 0, &scales) ||
        !(d->offsets ? zeros_of_offsets(scratch, d, &scales, lowest, &zeros)
                     : per_block(scratch, d, d->zeros, lowest, &zeros)))
        return false;
    const float *items = zeros.data;
    bool same = fabsf(items[0]) <= UINT8_MAX && items[0] == floorf(items[0]);
    for (int64_t i = 0, count = tensor_count(&zeros); i < count; i++)
        same &= items[i] == items[0];
    coded->zero = same ? (int)items[0] : 0;
    coded->zeros = same ? table : narrowest(scratch, b, &zeros, TYPE_U8, TYPE_F32);
    coded->scales = narrowest(scratch, b, &scales, TYPE_F16, TYPE_BF16);
    coded->codes = packed_words(scratch, b, d, coded, panel, codes.data, lowest);
    return true;
}

bool pack_codes(Builder *b, const Dequantised *from, int panel, int64_t unit, Coded *coded) {
    Arena *scratch = arena_child(b->arena);
    const bool packed = pack_in(scratch, b, from, panel, unit, coded);
    arena_free(scratch);
    return packed;
}
