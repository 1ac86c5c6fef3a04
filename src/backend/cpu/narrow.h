// Products whose kernel multiplies two or four narrow elements in each lane at once: those of
// 8-bit integers, and with --precision bf16 those of floats.
#ifndef TEMPRA_BACKEND_CPU_NARROW_H
#define TEMPRA_BACKEND_CPU_NARROW_H

#include "backend/cpu/product.h"
#include "opt/quantized.h"

typedef struct Narrow {
    const WeightFormat *format;
    Value w;                // Folded, and not yet packed.
    NarrowProduct integers; // Unless the format is bfloat16.
    int64_t steps;          // Of the format, in the depth of one tap.
} Narrow;

// NULL if the site's operands cannot be narrow.
const Narrow *narrow_operands(const Site *site);
// The same without reading the weights again, from the integer operands of another target.
const Narrow *narrow_like(const Site *site, const Narrow *other);

// True for a product of bytes with one constant zero point by constant weights.
bool byte_operands(const Site *site, NarrowProduct *operands, int64_t *zero);
// The bytes that an instruction takes: 128 more or less than stored, if need be.
Value as_bytes(Builder *b, Value stored, Type type);
// (x - zero) * w = x * w - zero * (the total of w), where `sums` is the second product.
Value less_zero_share(Builder *b, Value sums, int64_t zero, Value totals);
// What the offsets taken out of the weights contribute: each times the sum of a row's inputs.
Value offset_share(Builder *b, Value old, const NarrowProduct *operands);

// Packs [groups, depth, columns] with `width` rows interleaved, which divides the depth.
Value pack_interleaved(Builder *b, Value w, int width, int panel);
Value with_zeros_after(Builder *b, Value x, int axis, int64_t count);

// The depth of all the taps, if each has this many steps.
static inline int64_t narrow_depth(const Site *site, int64_t steps) {
    return site->work.depth / max_int(dim_of(site->w, -2).constant, 1) * steps;
}

static inline double narrow_bytes(const Site *site) {
    return (double)shape_count(site->narrow->w->shape).constant *
           (double)type_bytes(site->narrow->format->weights);
}

// Builds the node on those operands, with zeros up to a depth of `steps`. With `padded`, no tap of
// a convolution is left outside its input.
Value build_narrow(const Site *site, Node node, int64_t steps, bool padded);

#endif
