// Other spellings of anchors and their operands, from which back ends build their forms. `old` is
// the node that a Rule was given, and x and w are its operands in the new module.
#ifndef TEMPRA_OPT_SPELLINGS_H
#define TEMPRA_OPT_SPELLINGS_H

#include "ir/builder.h"

// The anchor as a sum over views, which any loop can run.
Value anchor_as_sum(Builder *b, Value old, Value x, Value w);
// What `old` would give for x if it were a window of `op`, as a reduction over views.
Value window_as_reduction(Builder *b, Value old, MapOp op, Value x);
// Both operands must broadcast to `shape`.
Value sum_of_products(Builder *b, Value x, Value y, Shape shape, uint32_t axes);
// Moves a map to before the views that follow such a sum, where the two can fuse; or gives NULL.
Value map_before_views(Builder *b, Value old, const Value *inputs);
// A sum over whole images as the sum of their lines' sums, which threads can share as they did the
// lines; or NULL.
Value sum_by_lines(Builder *b, Value old, Value x);
// Merges the constants that are added to an integer, also across a shift; or gives NULL.
Value with_one_constant(Builder *b, Value old, const Value *inputs);

// The scalar that a tap outside the input stands for.
Value ignored_value(Builder *b, Value old, Type type);
// Pads x as find_padding() says, with `fill` or else that scalar, and gives the windows to match.
Value pad_for(Builder *b, Value old, Value x, Value fill, Window *windows);

// The convolution of whose weights a correlation is the gradient, as far as its windows go.
Node correlated_conv(Value correlation);
// Weights as they are stored, if they are only widened from 16 bits and then viewed.
Value before_widening(Builder *b, Value w);
// False if known weights have a NaN or an infinity, or are a view of some that do.
bool has_finite_items(Builder *b, Value w);

#endif
