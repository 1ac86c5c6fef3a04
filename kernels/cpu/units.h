/* A large source can be built on several cores. Compile it once for each TEMPRA_UNIT from 0 up to
   TEMPRA_UNITS, and link the objects. Each has its share of the kernels, and the first the rest. */
#ifndef TEMPRA_KERNELS_CPU_UNITS_H
#define TEMPRA_KERNELS_CPU_UNITS_H

#include "kernels/common/compiler.h"

#ifdef TEMPRA_UNITS
#define IN_UNIT(number) ((number) % TEMPRA_UNITS == TEMPRA_UNIT)
#else
#define IN_UNIT(number) 1
#endif

/* The function by which a kernel is called. */
#if !defined(TEMPRA_UNITS)
#define KERNEL_ENTRY NOINLINE
#elif defined(__clang__)
#define KERNEL_ENTRY __attribute__((noinline, visibility("hidden")))
#else
#define KERNEL_ENTRY __attribute__((noinline, visibility("hidden"), no_sanitize_undefined))
#endif

#endif
