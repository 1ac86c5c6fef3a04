// The graph passes, in the order they run. Each returns a new module and leaves the old one valid.
#ifndef TEMPRA_OPT_PASSES_H
#define TEMPRA_OPT_PASSES_H

#include "ir/graph.h"

// Turns products of dequantised 8-bit tensors into products of integers, scaled afterwards.
Module *use_integer_sums(const Module *module);

// Moves permutes and reshapes toward the outputs until they cancel. Afterwards the order of a
// computed value's axes is its order in memory, and maps sit directly on what they read.
Module *sink_views(const Module *module);

// Leaves one multiplication between an integer product and its rounding. Needs sink_views().
Module *merge_scales(const Module *module);

// Computes bytes from bytes without floats, where a model quantises again what it had dequantised.
// Needs merge_scales().
Module *keep_integers(const Module *module);

// Moves scales, shifts, padding and flattening into convolutions and matrix products.
// Needs sink_views().
Module *absorb_into_weights(const Module *module);

// Multiplies rows once that a product takes many times, or that a one-hot encoding picks. For a
// CPU: the new gathers check their indices.
Module *multiply_before_gathers(const Module *module);

// Takes divisions by constants out of attention and GELU, for a CPU. Needs sink_views().
Module *cheapen_activations(const Module *module);

#endif
