// Instruction sets: what the compiler, and the code that it writes, must know about each.
#ifndef TEMPRA_TARGET_INSTRUCTION_SET_H
#define TEMPRA_TARGET_INSTRUCTION_SET_H

#include "target/machine.h"

#include <stdbool.h>
#include <stddef.h>

// Instructions beyond a set's baseline, which a target's name adds after a plus: "aarch64+dotprod".
enum {
    FEATURE_DOTPROD = 1,
    FEATURE_VNNI = 2,
    FEATURE_BF16 = 4,
    FEATURE_AMX = 8,
    FEATURE_I8MM = 16
};

typedef struct {
    const char *name;
    unsigned bit, implied;  // Naming it also names the implied features.
    const Machine *machine; // If set, that of the processors which have it.
} Feature;

// In the order in which a target's name lists them, and ended by a row of zeros.
extern const Feature all_features[];

// A function of kernels/cpu/cpu.h that asks the processor, and its call in generated code.
typedef struct {
    int (*ask)(void);
    const char *call;
} Detection;

// A feature as one instruction set has it.
typedef struct {
    unsigned feature;
    Detection detection;
    const char *attribute; // Its name in gcc's `target` attribute, if the compiler needs that.
    const char *macro;     // On Arm: defined if the user's own flags have turned it on.
} Extension;

typedef enum {
    ARCHITECTURE_ANY,
    ARCHITECTURE_X86_64,
    ARCHITECTURE_AARCH64,
    ARCHITECTURE_ARMV7,
    ARCHITECTURE_WASM32,
    ARCHITECTURE_CORTEX_M,
    ARCHITECTURE_RV32
} Architecture;

typedef struct {
    Architecture architecture;
    int lanes, registers;  // Floats in a vector, and vector registers.
    int general_registers; // Those that a loop's arithmetic and addresses can use.
    bool dsp;              // It has Arm's DSP instructions, such as SMLAD and SXTB16.
    bool helium;           // It has Arm's vectors for microcontrollers, for floats too.
    bool soft_float;       // Each operation on floats calls the compiler's library.
    bool aligned_only;     // A load or store must be aligned to its size.
    bool by_lanes;         // A multiplication can take one operand from a lane.
    bool byte_pairs;       // Its layer has vdot_byte_pairs().
    bool saturates;        // And vstore_saturated().
    bool float_pairs;      // And vsplat_pair().
    bool evex;             // And vfloor_line() and vstore_fourth_bytes(), as only AVX-512's does.
    const char *layer;     // Its headers in kernels/vector/, with spaces between; or NULL.
    const char *macro;     // If set, generated code needs GNU C and a compiler that defines this.
    const char *attribute; // As for an extension.
    const char *gcc_attribute; // If gcc spells that differently from clang.
    Detection detection;       // Zero if every processor of the architecture has the set.
    const char *permission;  // If a system may refuse one of its extensions: what the header says.
    Extension extensions[4]; // Ended by a row of zeros.
} InstructionSet;

extern const InstructionSet plain_c, sse2, avx2, avx512, neon, armv7, wasm_simd;
extern const InstructionSet thumb1, thumb2, thumb2_dsp, helium, rv32imac;
// On a GPU each thread is scalar, and has no vector layer.
extern const InstructionSet gpu_threads;

#endif
