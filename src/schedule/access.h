// The index arithmetic of views.
#ifndef TEMPRA_SCHEDULE_ACCESS_H
#define TEMPRA_SCHEDULE_ACCESS_H

#include "schedule/plan.h"

Access access_dense(Arena *arena, Buffer *buffer, Shape shape);
// The part of `whole` of this shape that starts at `corner`.
Access access_part(Arena *arena, Access whole, const Size *corner, Shape shape);
// Fails if strides cannot express the new shape.
bool access_reshape(Arena *arena, Access *access, Shape from, Shape to);
// Turns an access to a view's operand into one to the view. Only a reshape can fail.
bool access_view(Arena *arena, Access *access, Value view);
// The other way, for a permute or a reshape.
bool access_unview(Arena *arena, Access *access, Value view);

bool access_equal(Access a, Access b, int rank);
// True if the axes from `first` on are dense.
bool access_is_dense(Access access, Shape shape, int first);
// True if one stride, which goes to *stride, walks all the axes in [first, end).
bool access_collapses(Access access, Shape shape, int first, int end, Size *stride);

// True if the kernel reads `source` only at the very elements of `target` that it is about to
// write.
bool reads_only_in_step(const Kernel *kernel, const Buffer *source, Access target);

#endif
