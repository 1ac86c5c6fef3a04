// Quantised tensors, whose real values are (stored - zero) * scale.
#ifndef TEMPRA_OPS_STANDARD_QUANTIZATION_H
#define TEMPRA_OPS_STANDARD_QUANTIZATION_H

#include "ops/core/op.h"

// The scale is float32. It and the zero point broadcast to `stored`, and either may be NULL.
typedef struct {
    Value stored, scale, zero;
} Quantized;

// In place of the position of an input that the operator does not have.
enum { NO_INPUT = MANY };

// Inputs at these positions, with one scale and zero point for the whole tensor.
Quantized quantized_input(Op *op, int stored, int scale, int zero);
// The same for an operand of a product, which may have them for each row (axis -2) or column (-1).
Quantized quantized_matrix(Op *op, Value stored, int scale, int zero, int axis);

Value dequantized(Op *op, Quantized x);
// Here the scale and zero point have an item for each block along the axis instead.
Value dequantized_blocks(Op *op, Quantized x, int axis, Size block);
// Quantises x by the scale at input `scale` and the zero point after it. Without a zero point the
// result has type `otherwise`.
Value quantized_output(Op *op, Value x, int scale, Type otherwise);
// As uint8, over a range that holds x and zero.
Quantized quantize_dynamically(Op *op, Value x);

// NumPy's matmul of the operands less their zero points: exact int32 sums, for integers.
Value integer_product(Op *op, Quantized x, Quantized y);
// What one unit of that product is worth.
Value product_scale(Op *op, Quantized x, Quantized y);
// The two multiplied, as float32.
Value real_product(Op *op, Quantized x, Quantized y);
// quantized_output() for sums that count in units of `unit`.
Value requantized(Op *op, Value sums, Value unit, int scale, Type otherwise);

// The fields of each byte as int32, lowest first, along a new axis. The bytes stay packed in the
// weights.
Value unpack_fields(Op *op, Value bytes, int bits, int axis);
// Merges an axis with the next, and keeps the first `count` items.
Value joined_axes(Op *op, Value x, int axis, Size count);
// build_take() as float32. A large constant of 2 or 4 bits stays packed in the weights.
Value take_widened(Op *op, Value table, Value indices, int axis);

#endif
