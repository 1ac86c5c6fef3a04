// Fourier transforms, their windows and mel filters. A signal is [..., length, parts], with one
// part if it is real and two if it is complex. All of them are worked out in float64.
#include "ops/core/formula.h"

#include "kernels/library/fourier.h"

static Value stretch(Op *op, Value x, int axis, int64_t start, Size count) {
    return build_part(op->b, x, rank_of(x) + axis, fixed(start), count);
}

// Cuts a signal short, or pads it with zeros.
static Value with_length(Op *op, Value x, Size length) {
    const Size given = dim_of(x, -2);
    x = build_pad_axis(op->b, x, scalar_like(op, x, 0), rank_of(x) - 2, fixed(0),
                       size_max(size_sub(length, given), fixed(0)));
    return stretch(op, x, -2, 0, length);
}

static Size one_side(Size length) {
    return size_plus(size_div(length, fixed(2)), 1);
}

static Value conjugate(Builder *b, Value x) {
    const Value signs = build_sizes(b, x->type, SHAPE(fixed(2)), (Size[]){fixed(1), fixed(-1)});
    return build_binary(b, MAP_MUL, x, signs);
}

static Value push_spectrum(Builder *b, Value call, Value change) {
    return build_result(b, build_like(b, call, (Value[]){change, call->inputs[1]}), 0);
}

// The transpose of a transform is the conjugate of that of the conjugate.
static Value pull_spectrum(Builder *b, Value call, Value gradient) {
    const Value x = call->inputs[0];
    const Value kept = conjugate(b, gradient);
    const Value whole = build_pad_axis(b, kept, build_real(b, TYPE_F64, 0), rank_of(x) - 2,
                                       fixed(0), size_sub(dim_of(x, -2), dim_of(kept, -2)));
    const TensorType outputs[] = {{TYPE_F64, whole->shape}, call->outputs[1]};
    const Size parameters[] = {call->sizes[0], call->sizes[1], fixed(2), call->sizes[1]};
    const Value back = build_call(b, call->callee, (Value[]){whole, call->inputs[1]}, 2, outputs, 2,
                                  parameters, 4);
    return build_part(b, conjugate(b, build_result(b, back, 0)), rank_of(x) - 1, fixed(0),
                      dim_of(x, -1));
}

// The first `bins` of the forward transform. The plan is a call of its own, so that it folds.
static Value spectrum(Op *op, Value x, Size bins) {
    static const Callee planner = {.name = "fourier_plan", .function = fourier_plan};
    static const Callee transform = {"fourier_transform", fourier_transform, push_spectrum,
                                     pull_spectrum,       .row_operands = 1, .row_rank = 2};
    const Size length = dim_of(x, -2), parts = dim_of(x, -1);
    require_at_most(op->b, fixed(1), length, "a transform needs at least one point");
    const Size span =
        size_is_fixed(length) ? fixed(fourier_span(length.constant)) : size_times(length, 4);
    const Size points = size_equal(span, length) ? span : size_add(size_times(span, 2), length);
    TensorType outputs[] = {{TYPE_F64, SHAPE(points, fixed(2))}, {TYPE_F64, SHAPE(span, fixed(4))}};
    const Value plan =
        build_call(op->b, &planner, NULL, 0, outputs, 2, (Size[]){length, points}, 2);
    const Value inputs[] = {cast(op, x, TYPE_F64), build_result(op->b, plan, 0)};
    outputs[0].shape =
        shape_spliced(op->arena, x->shape, rank_of(x) - 2, rank_of(x), SHAPE(bins, fixed(2)));
    const Size parameters[] = {shape_span(x->shape, 0, rank_of(x) - 2), length, parts, bins};
    return build_result(op->b, build_call(op->b, &transform, inputs, 2, outputs, 2, parameters, 4),
                        0);
}

// The spectrum of a real signal, from its first half.
static Value both_sides(Op *op, Value x, Size length) {
    x = with_length(op, x, one_side(length));
    const int axis = rank_of(x) - 2;
    const Value mirrored = stretch(op, x, -2, 1, size_sub(length, one_side(length)));
    const Value parts[] = {x, conjugate(op->b, build_reverse(op->b, mirrored, axis))};
    return build_coerce(op->b, build_concat(op->b, parts, 2, axis),
                        shape_with(op->arena, x->shape, axis, length));
}

static Value inverse_spectrum(Op *op, Value x, Size length, bool real) {
    x = pad_to(op, x, rank_of(x) - 1, fixed(2), 0);
    x = real ? both_sides(op, x, length) : with_length(op, x, length);
    const Value y = spectrum(op, conjugate(op->b, x), length);
    return divide(op, real ? stretch(op, y, -1, 0, fixed(1)) : conjugate(op->b, y),
                  size_like(op, y, length));
}

static Value signal_input(Op *op, int most_rank) {
    const Value x = ranked_input(op, 0, 2, most_rank);
    static const char problem[] = "the last axis must have length 1 (real) or 2 (complex)";
    require_at_most(op->b, fixed(1), dim_of(x, -1), problem);
    require_at_most(op->b, dim_of(x, -1), fixed(2), problem);
    return x;
}

static Size positive_size(Op *op, int index, const char *problem) {
    const Size size = input_size(op, index);
    require_at_most(op->b, fixed(1), size, problem);
    return size_max(size, fixed(1));
}

static Value dft(Op *op) {
    const Value given = signal_input(op, MAX_RANK);
    const int rank = rank_of(given);
    const Integers axes = has_input(op, 2) ? constant_integers(op, 2, "the axis") : (Integers){0};
    if (axes.count > 1)
        INVALID(op, "expected one axis, but found %d", axes.count);
    const int axis = checked_axis(
        op, axes.count ? axes.items[0] : attr_int(op, "axis", op->opset < 20 ? 1 : -2), rank);
    if (axis == rank - 1)
        INVALID(op, "the last axis holds the real and imaginary parts, and cannot be transformed");
    const bool inverse = attr_flag(op, "inverse", false), half = attr_flag(op, "onesided", false);
    const Value x = build_move_axis(op->b, given, axis, rank - 2);
    const Size length = optional_input(op, 1) ? positive_size(op, 1, "dft_length must be positive")
                        : inverse && half     ? size_times(size_plus(dim_of(x, -2), -1), 2)
                                              : dim_of(x, -2);
    require_at_most(op->b, fixed(1), length, "a transform needs at least one point");
    const Value y =
        inverse ? inverse_spectrum(op, x, length, half)
                : spectrum(op, with_length(op, x, length), half ? one_side(length) : length);
    return build_move_axis(op->b, cast(op, y, x->type), rank - 2, axis);
}

// PyTorch exports a real signal without its last axis.
static Value stft(Op *op) {
    const Value x =
        rank_of(input(op, 0)) == 2 ? insert_axes(op, input(op, 0), 4) : signal_input(op, 3);
    const Value weights = optional_input(op, 2) ? ranked_input(op, 2, 1, 1) : NULL;
    const Size step = positive_size(op, 1, "frame_step must be positive");
    Size length = weights ? dim_of(weights, 0) : dim_of(x, 1);
    if (optional_input(op, 3) && weights)
        require_equal(op->b, input_size(op, 3), length, "frame_length differs from the window's");
    else if (optional_input(op, 3))
        length = positive_size(op, 3, "frame_length must be positive");
    require_at_most(op->b, length, dim_of(x, 1), "a frame is longer than the signal");
    const Size count = size_plus(size_div(size_sub(dim_of(x, 1), length), step), 1);
    Value frames = build_unfold(op->b, x, 1, (Window){length, step, fixed(1), fixed(0)}, count);
    if (weights)
        frames = mul(op, frames, along_axis(op, weights, 2, 4));
    return cast(op,
                spectrum(op, frames, attr_flag(op, "onesided", true) ? one_side(length) : length),
                x->type);
}

static Value real_positions(Op *op, Size count) {
    return cast(op, build_iota(op->b, count), TYPE_F64);
}

static Value in_output_type(Op *op, Value y) {
    return cast(op, y, attr_type(op, "output_datatype", TYPE_F32));
}

enum { HANN, HAMMING_17, HAMMING, BLACKMAN };

static Value cosine_window(Op *op) {
    const double terms[][3] = {
        [HANN] = {0.5, -0.5},
        [HAMMING_17] = {25.0 / 46, -21.0 / 46},
        [HAMMING] = {attr_float(op, "alpha", 0.54F), -attr_float(op, "beta", 0.46F)},
        [BLACKMAN] = {0.42, -0.5, 0.08}};
    const double *term = terms[op->row->argument];
    const Size size = input_size(op, 0);
    require_at_most(op->b, fixed(0), size, "the size is negative");
    const Value n = real_positions(op, size);
    const Size period = attr_flag(op, "periodic", true) ? size : size_plus(size, -1);
    const Value angle = divide(op, times(op, n, 2 * M_PI), size_like(op, n, period));
    Value y = filled(op, n->type, n->shape, term[0]);
    for (int k = 1; k < 3 && term[k] != 0; k++)
        y = add(op, y, times(op, apply(op, MAP_COS, times(op, angle, k)), term[k]));
    return in_output_type(op, y);
}

static Value real_scalar(Op *op, int index) {
    return cast(op, scalar_input(op, index), TYPE_F64);
}

// The mel scale, but for a factor that cancels.
static Value pitch_of(Op *op, int index) {
    return apply(op, MAP_LOG1P, times(op, real_scalar(op, index), 1.0 / 700));
}

static Value mel_weight_matrix(Op *op) {
    const Size bands = positive_size(op, 0, "num_mel_bins must be positive");
    const Size length = positive_size(op, 1, "dft_length must be positive");
    const Size corners = size_plus(bands, 2);
    const Value lowest = pitch_of(op, 3), range = sub(op, pitch_of(op, 4), lowest);
    const Value step = divide(op, range, size_like(op, range, corners));
    const Value pitches = add(op, mul(op, real_positions(op, corners), step), lowest);
    const Value hertz = times(op, apply(op, MAP_EXPM1, pitches), 700);
    const Value scaled = mul(op, hertz, size_like(op, hertz, size_plus(length, 1)));
    const Value edges = apply(op, MAP_FLOOR, divide(op, scaled, real_scalar(op, 2)));
    const Value bin = along_axis(op, real_positions(op, one_side(length)), 0, 2);
    const Value left = stretch(op, edges, -1, 0, bands), peak = stretch(op, edges, -1, 1, bands);
    const Value right = stretch(op, edges, -1, 2, bands);
    const Value foot = choose(op, less(op, bin, peak), left, right);
    const Value height =
        divide(op, apply(op, MAP_ABS, sub(op, bin, peak)), apply(op, MAP_ABS, sub(op, foot, peak)));
    const Value one = scalar_like(op, bin, 1);
    return in_output_type(
        op, choose(op, equal(op, bin, peak), one, apply(op, MAP_RELU, sub(op, one, height))));
}

#define WINDOW(name, ...) \
    OPERATOR(name, 17, cosine_window, {1, 1}, "output_datatype periodic", .argument = __VA_ARGS__)

static const Operator rows[] = {
    WINDOW("BlackmanWindow", BLACKMAN),
    OPERATOR("DFT", 17, dft, {1, 3}, "axis<20 inverse onesided", WIDEN),
    WINDOW("HammingWindow", HAMMING_17, .last = 28),
    OPERATOR("HammingWindow", 29, cosine_window, {1, 1}, "alpha beta output_datatype periodic",
             .argument = HAMMING),
    WINDOW("HannWindow", HANN),
    OPERATOR("MelWeightMatrix", 17, mel_weight_matrix, {5, 5}, "output_datatype"),
    OPERATOR("STFT", 17, stft, {2, 4}, "onesided", WIDEN),
};
DEFINE_FAMILY(signal, rows);
