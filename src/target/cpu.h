// What the CPU that we are running on can do.
#ifndef TEMPRA_TARGET_CPU_H
#define TEMPRA_TARGET_CPU_H

#include "target/target.h"

// MACHINE_ANY on a machine that has no target of its own.
Machine cpu_machine(void);

// Whether the CPU has the vector set and the system saves its registers. If so, sets `features`
// to those that it has with that set.
bool cpu_has_vectors(VectorSet vectors, unsigned *features);

#endif
