// What prepare_cpu.c and prepare_integers.c share.
#ifndef TEMPRA_OPT_PREPARE_H
#define TEMPRA_OPT_PREPARE_H

#include "compile/options.h"
#include "ir/builder.h"

// With fewer channels than this, testing each tap for the border costs more than padding.
enum { FEW_CHANNELS = 16 };

// True if the kernels can walk the windows of this conv or window node.
bool has_tuned_shape(Value old, const Value *inputs);
// Pads x so that every tap lies inside, and gives the windows to match.
Value pad_for(Builder *b, Value old, Value x, Window *windows);
// What `old` would give for x if it were a window of `op`, as a reduction over views.
Value window_as_reduction(Builder *b, Value old, MapOp op, Value x);
Value with_packed(Builder *b, Node node, Value x, Value packed, int panel);

// These return NULL for a node that they leave as it is.
Value prepare_conv(Builder *b, const CompileOptions *options, Value old, Value x, Value w);
Value prepare_integers(Builder *b, const CompileOptions *options, Value old, const Value *inputs);

#endif
