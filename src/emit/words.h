// Maps on integers that fit in 32 bits, as calls of kernels/common/words.h or of the vector layer.
#ifndef TEMPRA_EMIT_WORDS_H
#define TEMPRA_EMIT_WORDS_H

#include "emit/body.h"

// The term as an int32_t, or as a vint if it varies. NULL if it has no such form. A term of a
// narrower type must still be wrapped to it.
const char *word_map(const Body *body, int term);
// True if the term is clamped by literals to the range of this type.
bool is_clamped_to(const Body *body, int term, Type type);
// For a vector of bytes that were clamped to their range, the vint before that, which
// vstore_saturated() can take; or NULL.
const char *before_saturation(const Body *body, int term);

#endif
