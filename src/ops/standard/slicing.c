// Operators that cut tensors apart, join them or pad them.
#include "ops/core/formula.h"

#include <inttypes.h>

static Value concat(Op *op) {
    Value *parts = NEW_ARRAY(op->arena, Value, op->input_count);
    for (int i = 0; i < op->input_count; i++)
        parts[i] = input(op, i);
    if (op->opset >= 4)
        require_attr(op, "axis");
    return build_concat(op->b, parts, op->input_count, attr_axis(op, "axis", 1, rank_of(parts[0])));
}

static Value split(Op *op) {
    const Value x = input(op, 0);
    const int axis = attr_axis(op, "axis", 0, rank_of(x)), count = op->output_count;
    const Size length = dim_of(x, axis);
    expect_length(op, 1, count);
    const Sizes given = sizes_from(op, "split", 1);
    if (!count || (given.count && given.count != count) ||
        attr_int(op, "num_outputs", count) != count)
        INVALID(op, "it has %d outputs, but is told to make %" PRId64, count,
                given.count ? given.count : attr_int(op, "num_outputs", 1));
    // From opset 18 the last part may be shorter.
    const bool uneven = !given.count && op->opset >= 18;
    const Size even = uneven ? size_ceil_div(length, fixed(count)) : size_div(length, fixed(count));
    Size *starts = NEW_ARRAY(op->arena, Size, count + 1);
    for (int i = 0; i < count; i++) {
        starts[i + 1] = uneven && i == count - 1
                            ? length
                            : size_add(starts[i], given.count ? given.items[i] : even);
        require_at_most(op->b, starts[i], starts[i + 1], "a part would have a negative length");
    }
    if (!size_equal(starts[count], length))
        require_equal(op->b, starts[count], length,
                      arena_printf(op->arena, "the parts add up to %s, but axis %d has length %s",
                                   size_text(op->arena, starts[count]), axis,
                                   size_text(op->arena, length)));
    for (int i = 0; i < count; i++)
        set_output(op, i,
                   build_part(op->b, x, axis, starts[i], size_sub(starts[i + 1], starts[i])));
    return NULL;
}

// The axes that an operand's items apply to: those listed, or else the first `count`.
static void listed_axes(Op *op, int index, int count, int rank, int *axes) {
    const Integers given = integers_from(op, "axes", index);
    if (count > rank || (given.count && given.count != count))
        INVALID(op, "expected sizes for %d axes, but found them for %d",
                given.count ? given.count : rank, count);
    axis_set(op, given, rank);
    for (int i = 0; i < count; i++)
        axes[i] = given.count ? checked_axis(op, given.items[i], rank) : i;
}

// Counts a negative position from the end, and clamps it. Exporters write "to the end" as a huge
// number, which must not reach the arithmetic.
static Size slice_position(Size position, Size length, Size lowest, Size highest) {
    if (size_lowest(position) >= MAX_FOUND_SIZE)
        return highest;
    if (size_highest(position) <= -MAX_FOUND_SIZE)
        return size_min(lowest, highest);
    position = size_add(position, size_mul(size_if_less(position, fixed(0)), length));
    return size_min(size_max(position, lowest), highest);
}

// The starts, ends, axes and steps are as long as whichever of them has a fixed length.
static void share_list_length(Op *op) {
    for (int known = 1; known < op->input_count; known++) {
        const Size length =
            optional_input(op, known) ? shape_count(input(op, known)->shape) : fixed(0);
        for (int i = 1; i < op->input_count; i++)
            if (size_is_fixed(length) && length.constant > 0 && length.constant <= MAX_RANK)
                expect_length(op, i, (int)length.constant);
    }
}

// A length found mid-run is easier to bound when it is plainly at most the whole, and for a slice
// such as x[i : i + 2], at most the gap between its ends.
static Size bounded_count(Size count, Size length, Size gap, Size step) {
    if (!size_is_found(count))
        return count;
    count = size_min(count, length);
    if (size_is_fixed(gap) && gap.constant > 0 && gap.constant <= MAX_SYMBOLIC_ITEMS &&
        size_is_fixed(step) && step.constant > 0)
        return size_min(count, size_ceil_div(gap, step));
    return count;
}

static Value slice(Op *op) {
    const Value x = input(op, 0);
    if (op->opset < 10) {
        require_attr(op, "starts");
        require_attr(op, "ends");
    }
    share_list_length(op);
    const Sizes starts = sizes_from(op, "starts", 1), ends = sizes_from(op, "ends", 2);
    const Sizes steps = sizes_from(op, "steps", 4);
    if (ends.count != starts.count || (steps.count && steps.count != starts.count))
        INVALID(op, "the starts, ends and steps differ in number");
    int axes[MAX_RANK];
    listed_axes(op, 3, starts.count, rank_of(x), axes);
    Stepping steppings[MAX_RANK];
    Size dims[MAX_RANK];
    for (int i = 0; i < rank_of(x); i++) {
        steppings[i] = (Stepping){fixed(0), fixed(1)};
        dims[i] = dim_of(x, i);
    }
    for (int i = 0; i < starts.count; i++) {
        const Size length = dims[axes[i]];
        const Size step = steps.count ? size_max(size_min(steps.items[i], fixed(MAX_FOUND_SIZE)),
                                                 fixed(-MAX_FOUND_SIZE))
                                      : fixed(1);
        require_equal(op->b, size_if_equal(step, fixed(0)), fixed(0), "a step is 0");
        const Size backward = size_if_less(step, fixed(0)), highest = size_sub(length, backward);
        const Size start = slice_position(starts.items[i], length, fixed(0), highest);
        const Size end = slice_position(ends.items[i], length, size_times(backward, -1), highest);
        steppings[axes[i]] = (Stepping){start, step};
        const Size span = size_select(backward, size_sub(start, end), size_sub(end, start));
        const Size stride = size_max(size_max(step, size_times(step, -1)), fixed(1));
        const Size count = size_max(size_ceil_div(span, stride), fixed(0));
        dims[axes[i]] =
            bounded_count(count, length, size_sub(ends.items[i], starts.items[i]), step);
    }
    return build_slice(op->b, x, steppings, (Shape){rank_of(x), dims});
}

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;

static Value pad_with_own_elements(Op *op, Value x, PadMode mode, int axis, Size before,
                                   Size after) {
    const Size length = dim_of(x, axis), added = size_add(before, after);
    if (size_is(added, 0))
        return x;
    require_at_most(op->b, size_min(added, fixed(1)), length,
                    "an empty axis has nothing to pad with");
    Value index = build_iota(op->b, size_add(length, added));
    index = sub(op, index, size_like(op, index, before));
    const Value last = size_like(op, index, size_plus(length, -1));
    if (mode == PAD_EDGE) {
        index = minimum(op, apply(op, MAP_RELU, index), last);
    } else if (mode == PAD_WRAP) {
        index = build_binary(op->b, MAP_MODULO, index, size_like(op, index, length));
    } else {
        const Value phase = build_binary(op->b, MAP_MODULO, index, times(op, last, 2));
        index = sub(op, last, apply(op, MAP_ABS, sub(op, phase, last)));
    }
    return build_take(op->b, x, index, axis);
}

static Value pad(Op *op) {
    Value x = input(op, 0);
    const char *name = op->opset < 2 ? "paddings" : "pads";
    if (!has_input(op, 1))
        require_attr(op, name);
    expect_length(
        op, 1,
        2 * (optional_input(op, 3) ? constant_integers(op, 3, "the axes").count : rank_of(x)));
    const Sizes amounts = sizes_from(op, name, 1);
    const int rank = rank_of(x), count = amounts.count / 2;
    if (amounts.count % 2 || (!optional_input(op, 3) && count != rank))
        INVALID(op, "there are %d pads, but the shape is %s", amounts.count,
                shape_text(op->arena, x->shape));
    int axes[MAX_RANK];
    listed_axes(op, 3, count, rank, axes);
    Size before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        before[axes[i]] = amounts.items[i];
        after[axes[i]] = amounts.items[count + i];
    }
    const PadMode mode = (PadMode)attr_choice(op, "mode", "constant reflect edge wrap");
    const Value fill = optional_input(op, 2) ? scalar_input(op, 2)
                                             : scalar_like(op, x, attr_float(op, "value", 0));
    if (mode == PAD_CONSTANT)
        return build_pad(op->b, x, fill, before, after);
    for (int i = 0; i < rank; i++) {
        x = build_pad_axis(op->b, x, fill, i, size_min(before[i], fixed(0)),
                           size_min(after[i], fixed(0)));
        x = pad_with_own_elements(op, x, mode, i, size_max(before[i], fixed(0)),
                                  size_max(after[i], fixed(0)));
    }
    return x;
}

static Value center_crop_pad(Op *op) {
    const Value x = input(op, 0);
    expect_length(op, 1, has_attr(op, "axes") ? attr_ints(op, "axes").count : rank_of(x));
    const Sizes target = input_sizes(op, 1);
    int axes[MAX_RANK];
    listed_axes(op, 2, target.count, rank_of(x), axes);
    Value result = x;
    for (int i = 0; i < target.count; i++) {
        const Size length = dim_of(x, axes[i]), wanted = target.items[i];
        const Size kept = size_min(length, wanted), missing = size_sub(wanted, kept);
        require_at_most(op->b, fixed(0), wanted, "the target shape has a negative dimension");
        const Size before = size_div(missing, fixed(2));
        result =
            build_part(op->b, result, axes[i], size_div(size_sub(length, kept), fixed(2)), kept);
        result = build_pad_axis(op->b, result, scalar_like(op, x, 0), axes[i], before,
                                size_sub(missing, before));
    }
    return result;
}

// `border` is left, top, right, bottom. `scale`, if given, is the height and width to keep.
static Value crop(Op *op) {
    Value x = ranked_input(op, 0, 4, 4);
    const Integers border = attr_ints(op, "border"), scale = attr_ints(op, "scale");
    if (border.count != 4 || (scale.count != 0 && scale.count != 2))
        INVALID(op, "'border' must have 4 items, and 'scale' 2 or none");
    for (int i = 0; i < 2; i++) {
        const Size length = dim_of(x, 2 + i), start = fixed(border.items[1 - i]);
        const Size end = scale.count ? size_plus(start, scale.items[i])
                                     : size_sub(length, fixed(border.items[3 - i]));
        const char *what = "the crop does not lie within the image";
        require_at_most(op->b, fixed(0), start, what);
        require_at_most(op->b, start, end, what);
        require_at_most(op->b, end, length, what);
        x = build_part(op->b, x, 2 + i, start, size_sub(end, start));
    }
    return x;
}

static const Operator rows[] = {
    OPERATOR("CenterCropPad", 18, center_crop_pad, {2, 2}, "axes", MOVES_FIRST),
    OPERATOR("Concat", 1, concat, {1, MANY}, "axis", MOVES_ALL),
    OPERATOR("Crop", 1, crop, {1, 1}, "border scale"),
    OPERATOR("Pad", 1, pad, {1, 1}, "mode paddings value", MOVES_FIRST | MOVES_THIRD, .last = 1),
    OPERATOR("Pad", 2, pad, {1, 1}, "mode pads value", MOVES_FIRST | MOVES_THIRD, .last = 10),
    OPERATOR("Pad", 11, pad, {2, 4}, "mode", MOVES_FIRST | MOVES_THIRD),
    OPERATOR("Slice", 1, slice, {1, 1}, "axes ends starts", MOVES_FIRST, .last = 9),
    OPERATOR("Slice", 10, slice, {3, 5}, "", MOVES_FIRST),
    OPERATOR("Split", 1, split, {1, 2}, "axis split<13 num_outputs", MOVES_FIRST, .outputs = MANY),
};
DEFINE_FAMILY(slicing, rows);
