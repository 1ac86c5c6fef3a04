// Joining a kernel's axes into loops, and choosing among them for vectors.
#include "backend/cpu/loop_axes.h"

#include "emit/body.h"
#include "schedule/access.h"

static bool all_collapse(const Kernel *kernel, int first, int end) {
    Size stride;
    for (size_t k = 0; k < kernel->operands.count; k++)
        if (!access_collapses(kernel->operands.items[k].access, kernel->shape, first, end, &stride))
            return false;
    return true;
}

// Joins neighbouring axes that every operand walks evenly. Returns which is innermost, or -1.
static int find_axes(LoopAxes *loops) {
    const Kernel *kernel = loops->kernel;
    LoopAxis axes[MAX_RANK];
    int count = 0, innermost = -1;
    for (int i = 0; i < kernel->shape.rank; i++) {
        const LoopAxis axis = {kernel->shape.dims[i], i, kernel->reduced >> i & 1};
        if (size_is(axis.count, 1))
            continue;
        if (count && axes[count - 1].reduced == axis.reduced &&
            all_collapse(kernel, axes[count - 1].source, i + 1))
            axes[count - 1] =
                (LoopAxis){size_mul(axes[count - 1].count, axis.count), i, axis.reduced};
        else
            axes[count++] = axis;
    }
    for (int reduced = 0; reduced < 2; reduced++) {
        loops->kept = loops->count;
        for (int i = 0; i < count; i++) {
            if (axes[i].reduced == reduced) {
                innermost = i == count - 1 ? loops->count : innermost;
                loops->items[loops->count++] = axes[i];
            }
        }
    }
    return innermost;
}

// Vectors pay if they do arithmetic on floats, or move floats without gathering them.
static bool vectors_pay(const LoopAxes *loops, const Target *target, int axis) {
    const Term *terms = loops->kernel->terms.items;
    bool computes = false, moves = true;
    for (int t = 0; t < (int)loops->kernel->terms.count; t++) {
        const Term *term = &terms[t];
        const bool floats = term->arg_count && terms[term->args[0]].type == TYPE_F32;
        if (is_accumulated(term) &&
            (!floats || (term->kind == TERM_SCAN && loops->items[axis].reduced)))
            return false;
        if (term->kind == TERM_MAP || is_accumulated(term))
            computes |=
                (floats && map_vector_function(term->op)) ||
                (term->op == MAP_CAST && is_half(floats ? term->type : terms[term->args[0]].type));
        computes |= term->kind == TERM_MAP && term->op == MAP_CAST &&
                    fits_a_lane(terms[term->args[0]].type) &&
                    (term->type == TYPE_F32 || fits_a_lane(term->type));
        if (term->kind == TERM_LOAD || term->kind >= TERM_GATHER) {
            const Size stride = loop_stride(loops, term->operand, axis);
            moves &=
                (size_is(stride, 0) && term->kind == TERM_LOAD) ||
                (term->type == TYPE_F32 && is_small_step(target, stride)) ||
                (term->kind == TERM_STORE && stores_fourth_bytes(target, term->type, stride)) ||
                (size_is(stride, 1) && (term->type == TYPE_F32 || fits_a_lane(term->type)));
        }
    }
    return computes || moves;
}

static bool touches(const Term *term) {
    return term->kind == TERM_LOAD || term->kind == TERM_STORE;
}

// With a very short innermost axis, vectors can run along an outer one and pick out their floats.
static bool suits_vectors(const LoopAxes *loops, const Target *target, int axis) {
    const Kernel *kernel = loops->kernel;
    for (size_t t = 0; t < kernel->terms.count; t++) {
        const Term *term = &kernel->terms.items[t];
        const Size stride = touches(term) ? loop_stride(loops, term->operand, axis) : fixed(0);
        if (!size_is(stride, 0) && !size_is(stride, 1) &&
            !(term->type == TYPE_F32 && is_small_step(target, stride)))
            return false;
    }
    return !kernel_can_fail(kernel) && size_highest(loops->items[axis].count) >= target->lanes &&
           vectors_pay(loops, target, axis);
}

// The axis along which the operand is dense, or -1.
static int dense_axis(const LoopAxes *loops, int operand) {
    for (int i = 0; i < loops->count; i++)
        if (size_is(loop_stride(loops, operand, i), 1))
            return i;
    return -1;
}

static void move_last(LoopAxes *loops, int axis) {
    const LoopAxis moved = loops->items[axis];
    for (int i = axis; i < loops->count - 1; i++)
        loops->items[i] = loops->items[i + 1];
    loops->items[loops->count - 1] = moved;
}

static bool arrange_transpose(LoopAxes *loops, const Target *target) {
    const Kernel *kernel = loops->kernel;
    if (kernel->terms.count != 2 || kernel->terms.items[0].kind != TERM_LOAD ||
        kernel->terms.items[0].type != TYPE_F32 || kernel->terms.items[1].kind != TERM_STORE)
        return false;
    const int from = dense_axis(loops, 0), to = dense_axis(loops, 1);
    if (from < 0 || to < 0 || from == to)
        return false;
    const int64_t columns = size_highest(loops->items[from].count),
                  rows = size_highest(loops->items[to].count);
    const bool interleaves = size_is(loop_stride(loops, 1, from), rows) && columns >= target->lanes;
    if (!interleaves && 2 * min_int(rows, target->lanes) * min_int(columns, target->lanes) <
                            (int64_t)target->lanes * target->lanes)
        return false;
    move_last(loops, from);
    move_last(loops, to - (to > from));
    return true;
}

LoopAxes loop_axes(const Kernel *kernel, const Target *target) {
    LoopAxes loops = {.kernel = kernel, .vector = -1};
    const int innermost = find_axes(&loops);
    if (innermost < 0 || target->lanes == 1)
        return loops;
    loops.transposes = arrange_transpose(&loops, target);
    if (loops.transposes)
        return loops;
    if (is_small_step(target, loops.items[innermost].count))
        for (int i = 0; i < loops.kept; i++)
            loops.vector = suits_vectors(&loops, target, i) ? i : loops.vector;
    if (loops.vector < 0 && vectors_pay(&loops, target, innermost))
        loops.vector = innermost;
    return loops;
}
