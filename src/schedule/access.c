// Views as offsets and strides.
#include "schedule/access.h"

static Access normalised(Access access, Size *strides, Shape shape) {
    for (int i = 0; i < shape.rank; i++)
        if (size_is(shape.dims[i], 1))
            strides[i] = fixed(0);
    access.strides = strides;
    return access;
}

static void fill_strides(Size *strides, Shape shape, int first, int end, Size stride) {
    for (int i = end - 1; i >= first; i--) {
        strides[i] = stride;
        stride = size_mul(stride, shape.dims[i]);
    }
}

Access access_dense(Arena *arena, Buffer *buffer, Shape shape) {
    Size *strides = NEW_ARRAY(arena, Size, shape.rank);
    fill_strides(strides, shape, 0, shape.rank, fixed(1));
    return normalised((Access){.buffer = buffer}, strides, shape);
}

Access access_part(Arena *arena, Access whole, const Size *corner, Shape shape) {
    for (int i = 0; i < shape.rank; i++)
        whole.offset = size_add(whole.offset, size_mul(corner[i], whole.strides[i]));
    return normalised(whole, arena_copy(arena, whole.strides, (size_t)shape.rank * sizeof(Size)),
                      shape);
}

bool access_collapses(Access access, Shape shape, int first, int end, Size *stride) {
    Size expected = *stride = fixed(0);
    bool started = false;
    for (int i = end - 1; i >= first; i--) {
        if (size_is(shape.dims[i], 1))
            continue;
        if (!started)
            expected = *stride = access.strides[i];
        if (!size_equal(access.strides[i], expected))
            return false;
        started = true;
        expected = size_mul(expected, shape.dims[i]);
    }
    return true;
}

bool access_is_dense(Access access, Shape shape, int first) {
    Size stride;
    return access_collapses(access, shape, first, shape.rank, &stride) &&
           (size_is(stride, 1) || size_is(shape_span(shape, first, shape.rank), 1));
}

bool access_reshape(Arena *arena, Access *access, Shape from, Shape to) {
    const ReshapeGroups runs = reshape_groups(from, to);
    Size *strides = NEW_ARRAY(arena, Size, to.rank);
    for (int g = 0; g < runs.count; g++) {
        Size stride;
        if (!access_collapses(*access, from, runs.groups[g].from, runs.groups[g].from_end, &stride))
            return false;
        fill_strides(strides, to, runs.groups[g].to, runs.groups[g].to_end, stride);
    }
    *access = normalised(*access, strides, to);
    return true;
}

bool access_view(Arena *arena, Access *access, Value view) {
    const Shape from = view->inputs[0]->shape;
    if (view->primitive == PRIM_RESHAPE)
        return access_reshape(arena, access, from, view->shape);
    const Size *old = access->strides;
    Size *strides = NEW_ARRAY(arena, Size, rank_of(view));
    for (int i = 0; i < rank_of(view); i++) {
        if (view->primitive == PRIM_PERMUTE) {
            strides[i] = old[view->as.order[i]];
        } else if (view->primitive == PRIM_SLICE) {
            access->offset = size_add(access->offset, size_mul(view->steppings[i].start, old[i]));
            strides[i] = size_mul(view->steppings[i].step, old[i]);
        } else if (view->primitive == PRIM_UNFOLD) {
            strides[i] = old[i - (i > view->as.axis)];
        } else {
            // Whether a free dimension repeats is known only when it turns out to be 1.
            const bool same = size_equal(from.dims[i], dim_of(view, i));
            strides[i] = same ? old[i] : size_mul(old[i], size_if_less(fixed(1), from.dims[i]));
        }
    }
    if (view->primitive == PRIM_UNFOLD) {
        const int axis = view->as.axis;
        access->offset = size_sub(access->offset, size_mul(view->windows->before, old[axis]));
        strides[axis] = size_mul(old[axis], view->windows->stride);
        strides[axis + 1] = size_mul(old[axis], view->windows->dilation);
    }
    *access = normalised(*access, strides, view->shape);
    return true;
}

bool access_unview(Arena *arena, Access *access, Value view) {
    if (view->primitive == PRIM_RESHAPE)
        return access_reshape(arena, access, view->shape, view->inputs[0]->shape);
    if (view->primitive != PRIM_PERMUTE)
        return false;
    Size *strides = NEW_ARRAY(arena, Size, rank_of(view));
    for (int i = 0; i < rank_of(view); i++)
        strides[view->as.order[i]] = access->strides[i];
    access->strides = strides;
    return true;
}

bool access_equal(Access a, Access b, int rank) {
    return a.buffer == b.buffer && size_equal(a.offset, b.offset) &&
           shape_equal((Shape){rank, a.strides}, (Shape){rank, b.strides});
}
