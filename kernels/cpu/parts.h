/* The optional parts of kernels. A generated file has only those that its model uses: as it pastes
   a definition, the emitter resolves each `#if USES_A || USES_B`. That keeps the file short, and
   saves a C compiler optimising code before it learns that a kernel's literals rule it out. A
   kernel that is compiled alone has all the parts but those that are 0, which need more
   instructions.
 */
#ifndef TEMPRA_KERNELS_CPU_PARTS_H
#define TEMPRA_KERNELS_CPU_PARTS_H

#define USES_MATRICES 1 /* Products whose rows are evenly spaced. */
#define USES_TAPS 1     /* Products that are convolutions. */
#define USES_IMAGES 1   /* Any kernel with a Geometry. */
#define USES_WHOLE_PANELS 1
#define USES_LAST_PANEL 1 /* Columns left over after those. */
#define USES_LAST_ROWS 1  /* A fixed number of rows left over after the whole tiles. */
#define USES_FREE_ROWS 1  /* Or a number that the run decides. */
#define USES_LONG_EPILOGUES 1
#define USES_SHORT_DEPTHS 1
#define USES_PREFETCHING 1
#define USES_THREADS 1
#define USES_TURNING 1           /* Panels that are taken backward in every other run. */
#define USES_STORED_TRANSFORMS 1 /* The two ways in which winograd.h finds its weights. */
#define USES_INLINE_TRANSFORMS 1
#define USES_QUANTISED 1
#define USES_SHARED_PANELS 1 /* Panels that are not as wide as a tile. */
#define USES_NARROW 1        /* Any format that has several elements in a lane. */
#define USES_INTEGER_SUMS 1
#define USES_UNPACKED 1 /* The rest are formats of weights. */
#define USES_HALVES 1
#define USES_PAIRS 1
#define USES_SHORTS 1
#define USES_SPLIT_QUADS 1
#define USES_FLOAT_PAIRS 0
#define USES_QUADS 0
#define USES_QUADS_OF_CODES 0
#define USES_QUADS_OF_LINES 0
#define USES_OCTETS 0
#define USES_LANES 0 /* product_lanes.h */
#define USES_BFLOAT16_PAIRS 0

#endif
