// The hash of a model's contents, by which its builds are found.
#ifndef TEMPRA_SESSION_FINGERPRINT_H
#define TEMPRA_SESSION_FINGERPRINT_H

#include "formats/onnx/model.h"

// A large model is read for this only once. The cache then keeps the hash under the stamps of its
// files, so a copy of the model finds the same builds, and any write makes it read again.
Digest model_fingerprint(Arena *arena, const OnnxModel *model);

#endif
