// What each primitive computes.
#include "ir/evaluate.h"

#include "kernels/common/convert.h"
#include "kernels/common/scalar.h"

#include <inttypes.h>
#include <stdlib.h>

// Walks a shape in row-major order, keeping an offset into another tensor.
typedef struct {
    int rank;
    int64_t dims[MAX_RANK], strides[MAX_RANK], index[MAX_RANK], offset;
} Walk;

static void dense_strides(const Tensor *tensor, int64_t *strides) {
    int64_t stride = 1;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        strides[i] = stride;
        stride *= tensor->dims[i];
    }
}

// Walks `shape` with the strides of `target`, which has the same rank.
static Walk walk_start(const Tensor *shape, const Tensor *target) {
    Walk walk = {.rank = shape->rank};
    memcpy(walk.dims, shape->dims, sizeof walk.dims);
    dense_strides(target, walk.strides);
    return walk;
}

static inline void walk_next(Walk *walk) {
    for (int i = walk->rank - 1; i >= 0; i--) {
        walk->offset += walk->strides[i];
        if (++walk->index[i] < walk->dims[i])
            return;
        walk->offset -= walk->strides[i] * walk->dims[i];
        walk->index[i] = 0;
    }
}

// Moves bits, so that NaN payloads survive.
static inline void move_item(Tensor *to, int64_t to_index, const Tensor *from, int64_t from_index,
                             size_t bytes) {
    char *target = (char *)to->data + (size_t)to_index * bytes;
    const char *source = (const char *)from->data + (size_t)from_index * bytes;
    if (bytes == 4)
        memcpy(target, source, 4);
    else if (bytes == 1)
        *target = *source;
    else
        memcpy(target, source, bytes);
}

// Two walks over one shape, without axes of length 1, and with one axis for any that lie evenly.
static void merge_axes(Walk *a, Walk *b) {
    int rank = 0;
    for (int i = 0; i < a->rank; i++) {
        if (a->dims[i] == 1)
            continue;
        const bool joins = rank && a->strides[rank - 1] == a->strides[i] * a->dims[i] &&
                           b->strides[rank - 1] == b->strides[i] * a->dims[i];
        const int at = joins ? rank - 1 : rank++;
        a->dims[at] = b->dims[at] = (joins ? a->dims[at] : 1) * a->dims[i];
        a->strides[at] = a->strides[i];
        b->strides[at] = b->strides[i];
    }
    a->rank = b->rank = rank;
}

typedef struct {
    int64_t count, to_step, from_step;
} Line;

static Line take_axis(Walk *to, Walk *from, int axis) {
    if (axis < 0)
        return (Line){1, 0, 0};
    const Line line = {to->dims[axis], to->strides[axis], from->strides[axis]};
    to->dims[axis] = from->dims[axis] = 1;
    return line;
}

// A few rows at a time, so that a transposition uses the whole of each line of the cache.
static inline __attribute__((always_inline)) void move_plane(char *to, const char *from, Line rows,
                                                             Line columns, int64_t bytes) {
    enum { BAND = 16 };
    for (int64_t first = 0; first < columns.count; first += BAND)
        for (int64_t r = 0; r < rows.count; r++)
            for (int64_t c = first; c < min_int(first + BAND, columns.count); c++)
                memcpy(to + (r * rows.to_step + c * columns.to_step) * bytes,
                       from + (r * rows.from_step + c * columns.from_step) * bytes, (size_t)bytes);
}

// Weights pass through here several times, so it takes the last axis as a whole, and with it the
// one along which x is densest.
static void move_all(Tensor *y, Walk to, const Tensor *x, Walk from, int64_t count) {
    const int64_t bytes = (int64_t)type_bytes(y->type);
    merge_axes(&to, &from);
    const Line columns = take_axis(&to, &from, to.rank - 1);
    const bool is_dense = columns.to_step == 1 && columns.from_step == 1;
    int densest = to.rank - 2;
    for (int i = 0; i < to.rank - 1; i++)
        densest = llabs(from.strides[i]) < llabs(from.strides[densest]) ? i : densest;
    const Line rows = take_axis(&to, &from, is_dense ? -1 : densest);
    for (; count > 0; count -= rows.count * columns.count, walk_next(&to), walk_next(&from)) {
        char *target = (char *)y->data + to.offset * bytes;
        const char *source = (const char *)x->data + from.offset * bytes;
        if (is_dense)
            memcpy(target, source, (size_t)(columns.count * bytes));
        else if (bytes == 4)
            move_plane(target, source, rows, columns, 4);
        else if (bytes == 1)
            move_plane(target, source, rows, columns, 1);
        else
            move_plane(target, source, rows, columns, bytes);
    }
}

static void evaluate_view(Value node, const Tensor *x, Tensor *y, SizeValues *sizes) {
    Walk walk = walk_start(y, x);
    int64_t strides[MAX_RANK] = {0};
    dense_strides(x, strides);
    for (int i = 0; i < y->rank; i++) {
        if (node->primitive == PRIM_PERMUTE) {
            walk.strides[i] = strides[node->as.order[i]];
        } else if (node->primitive == PRIM_BROADCAST && x->dims[i] == 1) {
            walk.strides[i] = 0;
        } else if (node->primitive == PRIM_SLICE) {
            walk.offset += strides[i] * size_evaluate(sizes, node->steppings[i].start);
            walk.strides[i] =
                y->dims[i] > 1 ? strides[i] * size_evaluate(sizes, node->steppings[i].step) : 0;
        } else if (node->primitive == PRIM_UNFOLD) {
            walk.strides[i] = strides[i - (i > node->as.axis)];
        }
    }
    if (node->primitive == PRIM_UNFOLD) {
        const int axis = node->as.axis;
        walk.offset = -strides[axis] * size_evaluate(sizes, node->windows->before);
        walk.strides[axis] *= size_evaluate(sizes, node->windows->stride);
        walk.strides[axis + 1] *= size_evaluate(sizes, node->windows->dilation);
    }
    move_all(y, walk_start(y, y), x, walk, tensor_count(y));
}

static void place(const Tensor *x, Tensor *y, const int64_t *corner) {
    Walk walk = walk_start(x, y);
    for (int i = 0; i < y->rank; i++)
        walk.offset += corner[i] * walk.strides[i];
    move_all(y, walk, x, walk_start(x, x), tensor_count(x));
}

static void evaluate_pad(Value node, const Tensor *inputs, Tensor *y, SizeValues *sizes) {
    int64_t corner[MAX_RANK];
    for (int i = 0; i < y->rank; i++)
        corner[i] = size_evaluate(sizes, node->sizes[i]);
    for (int64_t i = 0, count = tensor_count(y); i < count; i++)
        move_item(y, i, &inputs[1], 0, type_bytes(y->type));
    place(&inputs[0], y, corner);
}

static void evaluate_concat(Value node, const Tensor *inputs, Tensor *y) {
    int64_t corner[MAX_RANK] = {0};
    for (int k = 0; k < node->input_count; k++) {
        place(&inputs[k], y, corner);
        corner[node->as.axis] += inputs[k].dims[node->as.axis];
    }
}

// Unpacking a language model's weights takes these few maps over billions of elements, so they have
// loops of their own. Returns false for any other.
static bool evaluate_unpacking(Value node, const Tensor *x, const Tensor *other, Tensor *y) {
    const int64_t count = tensor_count(y);
    const bool casts = node->as.op == MAP_CAST;
    const int32_t *left = x->data, *right = other->data;
    int32_t *integers = y->data;
    float *floats = y->data;
    if (casts && x->type == TYPE_U8 && y->type == TYPE_I32)
        for (int64_t i = 0; i < count; i++)
            integers[i] = ((const uint8_t *)x->data)[i];
    else if (casts && x->type == TYPE_I8 && y->type == TYPE_I32)
        for (int64_t i = 0; i < count; i++)
            integers[i] = (int32_t)((const int8_t *)x->data)[i];
    else if (x->type != TYPE_I32 || ((uintptr_t)x->data | (uintptr_t)other->data) % sizeof(int32_t))
        return false;
    else if (casts && y->type == TYPE_F32)
        for (int64_t i = 0; i < count; i++)
            floats[i] = (float)left[i];
    else if (node->as.op == MAP_AND)
        for (int64_t i = 0; i < count; i++)
            integers[i] = left[i] & right[i];
    else if (node->as.op == MAP_SHIFT_RIGHT)
        for (int64_t i = 0; i < count; i++)
            integers[i] = (int32_t)shift_right_signed(left[i], right[i]);
    else
        return false;
    return true;
}

static void evaluate_map(Value node, const Tensor *inputs, Tensor *y) {
    const MapOp op = node->as.op;
    const Tensor *x = &inputs[0], *other = &inputs[node->input_count > 1];
    const TypeInfo *info = type_info(y->type);
    if (evaluate_unpacking(node, x, other, y))
        return;
    for (int64_t i = 0, count = tensor_count(y); i < count; i++) {
        if (op == MAP_SELECT) {
            move_item(y, i, &inputs[tensor_get(x, i).u ? 1 : 2], i, (size_t)info->bytes);
        } else if (op == MAP_BITCAST) {
            move_item(y, i, x, i, (size_t)info->bytes);
            uint8_t *byte = (uint8_t *)y->data + i;
            if (info->bits < 8)
                *byte = (uint8_t)(type_is_signed(y->type) ? (uint64_t)wrap_signed(*byte, info->bits)
                                                          : wrap_unsigned(*byte, info->bits));
        } else if (op == MAP_CAST) {
            tensor_set(y, i, scalar_cast(y->type, x->type, tensor_get(x, i)));
        } else {
            tensor_set(y, i, map_apply(op, x->type, tensor_get(x, i), tensor_get(other, i)));
        }
    }
}

// Accumulators are double for floats, and 64 bits wide for the rest.
static Type wide_type(Type type) {
    return type_is_float(type) ? TYPE_F64 : type_is_signed(type) ? TYPE_I64 : TYPE_U64;
}

static Scalar *widen_all(Arena *arena, const Tensor *x) {
    const int64_t count = tensor_count(x);
    Scalar *items = NEW_ARRAY(arena, Scalar, count);
    for (int64_t i = 0; i < count; i++)
        items[i] = scalar_cast(wide_type(x->type), x->type, tensor_get(x, i));
    return items;
}

static void fill_identity(Scalar *items, int64_t count, MapOp op, Type type) {
    const Scalar identity = scalar_cast(wide_type(type), type, map_identity(op, type));
    for (int64_t i = 0; i < count; i++)
        items[i] = identity;
}

static void narrow_into(Tensor *y, int64_t first, const Scalar *items, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        tensor_set(y, first + i, scalar_cast(y->type, wide_type(y->type), items[i]));
}

static void evaluate_reduce(Arena *scratch, Value node, const Tensor *x, Tensor *y) {
    const Type wide = wide_type(x->type);
    Scalar *totals = NEW_ARRAY(scratch, Scalar, tensor_count(y));
    fill_identity(totals, tensor_count(y), node->as.op, y->type);
    Walk walk = walk_start(x, y);
    for (int i = 0; i < x->rank; i++)
        if (node->as.axes >> i & 1)
            walk.strides[i] = 0;
    for (int64_t i = 0, count = tensor_count(x); i < count; i++, walk_next(&walk))
        totals[walk.offset] = map_apply(node->as.op, wide, totals[walk.offset],
                                        scalar_cast(wide, x->type, tensor_get(x, i)));
    narrow_into(y, 0, totals, tensor_count(y));
}

static void evaluate_scan(Value node, const Tensor *x, Tensor *y) {
    Walk walk = walk_start(x, x);
    const int axis = node->as.axis;
    for (int64_t i = 0, count = tensor_count(x); i < count; i++, walk_next(&walk)) {
        const Scalar before = walk.index[axis] ? tensor_get(y, i - walk.strides[axis])
                                               : map_identity(node->as.op, y->type);
        tensor_set(y, i, map_apply(node->as.op, y->type, before, tensor_get(x, i)));
    }
}

// totals += factor * items
static void add_row(Scalar *totals, Scalar factor, const Scalar *items, int64_t count, Type type) {
    const bool real = type_is_float(type);
    for (int64_t j = 0; real && j < count; j++)
        totals[j].f64 += factor.f64 * items[j].f64;
    for (int64_t j = 0; !real && j < count; j++)
        totals[j].u += factor.u * items[j].u;
}

static void evaluate_matmul(Arena *scratch, const Tensor *inputs, Tensor *y) {
    const int64_t depth = inputs[0].dims[y->rank - 1], rows = y->dims[y->rank - 2],
                  columns = y->dims[y->rank - 1];
    const Scalar *left = widen_all(scratch, &inputs[0]), *right = widen_all(scratch, &inputs[1]);
    Scalar *totals = NEW_ARRAY(scratch, Scalar, columns);
    for (int64_t row = 0, count = tensor_count(y) / columns; row < count; row++) {
        fill_identity(totals, columns, MAP_ADD, y->type);
        for (int64_t k = 0; k < depth; k++)
            add_row(totals, left[row * depth + k], right + (row / rows * depth + k) * columns,
                    columns, y->type);
        narrow_into(y, row * columns, totals, columns);
    }
}

// The pixel of x that a tap of an output pixel reads, or -1 if it lies outside.
static int64_t tap_pixel(Value node, const Tensor *x, const Walk *pixel, const Walk *tap,
                         SizeValues *sizes) {
    int64_t offset = pixel->index[0];
    for (int i = 0; i < x->rank - 2; i++) {
        const Window *window = &node->windows[i];
        const int64_t at = pixel->index[i + 1] * size_evaluate(sizes, window->stride) +
                           tap->index[i] * size_evaluate(sizes, window->dilation) -
                           size_evaluate(sizes, window->before);
        if (at < 0 || at >= x->dims[i + 1])
            return -1;
        offset = offset * x->dims[i + 1] + at;
    }
    return offset;
}

// A convolution or a pooling window.
static void evaluate_taps(Arena *scratch, Value node, const Tensor *inputs, Tensor *y,
                          SizeValues *sizes) {
    const Tensor *x = &inputs[0];
    const bool convolves = node->primitive == PRIM_CONV;
    const int64_t channels = x->dims[x->rank - 1], features = y->dims[y->rank - 1];
    const int64_t groups = convolves ? node->as.groups : 1, depth = channels / groups;
    Walk pixel = walk_start(y, y), tap = {.rank = x->rank - 2};
    pixel.rank--;
    int64_t taps = 1;
    for (int i = 0; i < tap.rank; i++)
        taps *= tap.dims[i] = size_evaluate(sizes, node->windows[i].taps);
    const int64_t each = features / groups;
    const Scalar *weights = convolves ? widen_all(scratch, &inputs[1]) : NULL;
    const Scalar *items = widen_all(scratch, x), zero = {.u = 0};
    Scalar *totals = NEW_ARRAY(scratch, Scalar, features);
    for (int64_t first = 0, count = tensor_count(y); first < count;
         first += features, walk_next(&pixel)) {
        fill_identity(totals, features, convolves ? MAP_ADD : node->as.op, y->type);
        for (int64_t t = 0; t < taps; t++, walk_next(&tap)) {
            const int64_t source = tap_pixel(node, x, &pixel, &tap, sizes);
            for (int64_t c = 0; c < channels && (convolves || source >= 0); c++) {
                const Scalar item = source < 0 ? zero : items[source * channels + c];
                if (convolves)
                    add_row(totals + c / depth * each, item,
                            weights + (t * depth + c % depth) * features + c / depth * each, each,
                            y->type);
                else
                    totals[c] = map_apply(node->as.op, wide_type(y->type), totals[c], item);
            }
        }
        narrow_into(y, first, totals, features);
    }
}

static void evaluate_correlation(Arena *scratch, Value node, const Tensor *inputs, Tensor *y,
                                 SizeValues *sizes) {
    const Tensor *x = &inputs[0], *g = &inputs[1];
    const int64_t channels = x->dims[x->rank - 1], depth = y->dims[y->rank - 2],
                  features = y->dims[y->rank - 1];
    const int64_t count = tensor_count(y), each = features / node->as.groups;
    const Scalar *items = widen_all(scratch, x), *factors = widen_all(scratch, g);
    Scalar *totals = NEW_ARRAY(scratch, Scalar, count);
    Walk pixel = walk_start(g, g), tap = walk_start(y, y);
    pixel.rank--;
    tap.rank -= 2;
    for (int64_t first = 0; first < tensor_count(g); first += features, walk_next(&pixel)) {
        for (int64_t at = 0; at < count; at += depth * features, walk_next(&tap)) {
            const int64_t source = tap_pixel(node, x, &pixel, &tap, sizes);
            for (int64_t i = 0; source >= 0 && i < depth * features; i++)
                totals[at + i].f64 +=
                    items[source * channels + i % features / each * depth + i / features].f64 *
                    factors[first + i % features].f64;
        }
    }
    narrow_into(y, 0, totals, count);
}

static void evaluate_pack(Value node, const Tensor *x, Tensor *y) {
    const int64_t depth = x->dims[x->rank - 2], columns = x->dims[x->rank - 1],
                  panel = node->as.panel;
    const size_t bytes = type_bytes(x->type);
    for (int64_t row = 0, rows = tensor_count(x) / columns; row < rows; row++) {
        for (int64_t first = 0; first < columns; first += panel) {
            const int64_t to =
                (row / depth * round_up(columns, panel) + first) * depth + row % depth * panel;
            memcpy((char *)y->data + (size_t)to * bytes,
                   (const char *)x->data + (size_t)(row * columns + first) * bytes,
                   (size_t)min_int(panel, columns - first) * bytes);
        }
    }
}

// A gather from `data` into y, or a scatter into y, which has the shape of `data`.
static void evaluate_indexing(Errors *errors, Value node, const Tensor *inputs, Tensor *y) {
    const Tensor *data = &inputs[0], *indices = &inputs[1];
    const size_t bytes = type_bytes(y->type);
    Walk walk = walk_start(indices, data);
    const int64_t length = data->dims[node->as.axis], stride = walk.strides[node->as.axis];
    walk.strides[node->as.axis] = 0;
    if (node->primitive == PRIM_SCATTER && tensor_count(y))
        memcpy(y->data, data->data, tensor_bytes(y));
    for (int64_t i = 0, count = tensor_count(indices); i < count; i++, walk_next(&walk)) {
        const int64_t index = tensor_integer(indices, i);
        if (index < -length || index >= length)
            fail(errors, ERROR_RUN, "index %" PRId64 " is out of range for length %" PRId64, index,
                 length);
        const int64_t at = walk.offset + (index < 0 ? index + length : index) * stride;
        if (node->primitive == PRIM_GATHER)
            move_item(y, i, data, at, bytes);
        else if (node->as.op == MAP_SELECT)
            move_item(y, at, &inputs[2], i, bytes);
        else
            tensor_set(
                y, at,
                map_apply(node->as.op, y->type, tensor_get(y, at), tensor_get(&inputs[2], i)));
    }
}

Tensor tensor_of_type(Arena *arena, TensorType type, SizeValues *sizes) {
    int64_t dims[MAX_RANK];
    for (int i = 0; i < type.shape.rank; i++)
        dims[i] = size_evaluate(sizes, type.shape.dims[i]);
    return tensor_new(arena, type.type, type.shape.rank, dims);
}

Tensor evaluate_node(Arena *arena, Value node, const Tensor *inputs, SizeValues *sizes) {
    if (node->primitive == PRIM_CONSTANT)
        return constant_tensor(node);
    Errors *errors = arena_errors(arena);
    ASSERT(errors, !node->form || node->primitive == PRIM_PACK);
    Tensor y = tensor_of_type(arena, (TensorType){node->type, node->shape}, sizes);
    if (!tensor_count(&y) && node->primitive != PRIM_SCATTER)
        return y;
    Arena *scratch = arena_child(arena);
    switch (node->primitive) {
    case PRIM_SIZES:
    case PRIM_IOTA:
        for (int64_t i = 0, count = tensor_count(&y); i < count; i++)
            tensor_set_integer(
                &y, i, node->primitive == PRIM_IOTA ? i : size_evaluate(sizes, node->sizes[i]));
        break;
    case PRIM_RESHAPE: memcpy(y.data, inputs[0].data, tensor_bytes(&y)); break;
    case PRIM_PERMUTE:
    case PRIM_BROADCAST:
    case PRIM_SLICE:
    case PRIM_UNFOLD: evaluate_view(node, inputs, &y, sizes); break;
    case PRIM_PAD: evaluate_pad(node, inputs, &y, sizes); break;
    case PRIM_CONCAT: evaluate_concat(node, inputs, &y); break;
    case PRIM_MAP: evaluate_map(node, inputs, &y); break;
    case PRIM_REDUCE: evaluate_reduce(scratch, node, inputs, &y); break;
    case PRIM_SCAN: evaluate_scan(node, inputs, &y); break;
    case PRIM_MATMUL: evaluate_matmul(scratch, inputs, &y); break;
    case PRIM_WINDOW:
    case PRIM_CONV: evaluate_taps(scratch, node, inputs, &y, sizes); break;
    case PRIM_CORRELATE: evaluate_correlation(scratch, node, inputs, &y, sizes); break;
    case PRIM_PACK: evaluate_pack(node, inputs, &y); break;
    case PRIM_GATHER:
    case PRIM_SCATTER: evaluate_indexing(errors, node, inputs, &y); break;
    default:
        fail(errors, ERROR_INTERNAL, "internal error: a %s node has no value of its own",
             primitive_name(node->primitive));
    }
    arena_free(scratch);
    return y;
}
