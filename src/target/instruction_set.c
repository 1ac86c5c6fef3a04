// The table of instruction sets.
#include "target/instruction_set.h"

#include "kernels/cpu/cpu.h"

#define DETECTED_BY(function) \
    { function, #function "()" }
#define GNU_VECTORS " types.h gnu.h integer.h elementary.h"
#define OPERATORS " arithmetic.h operators.h generic.h" GNU_VECTORS
#define X86_PERMISSION "With +amx: the system refused its use."

// Intel's servers have large private caches, but each core reads the shared one slowly, and others
// soon push a model's weights out of it.
static const Machine sapphire_rapids = {.multiply_adds = 2,
                                        .bfloat16_cost = 4,
                                        .l1_bytes = 48 << 10,
                                        .l2_bytes = 2 << 20,
                                        .l3_bytes = 8 << 20,
                                        .l2_rate = 40,
                                        .l3_rate = 8,
                                        .memory_rate = 5};

const Feature all_features[] = {{"dotprod", FEATURE_DOTPROD, 0, NULL},
                                {"i8mm", FEATURE_I8MM, FEATURE_DOTPROD, NULL},
                                {"vnni", FEATURE_VNNI, 0, NULL},
                                {"bf16", FEATURE_BF16, 0, NULL},
                                {"amx", FEATURE_AMX, FEATURE_VNNI | FEATURE_BF16, &sapphire_rapids},
                                {0}};

const InstructionSet plain_c = {
    .lanes = 1, .registers = 16, .general_registers = 14, .layer = "scalar.h"};

// One of its registers holds each product on its way to a sum.
const InstructionSet sse2 = {
    .architecture = ARCHITECTURE_X86_64,
    .lanes = 4,
    .registers = 15,
    .general_registers = 15,
    .layer = "sse2.h derived.h four.h powers.h scale.h rounding.h halves.h" OPERATORS,
    .macro = "__x86_64__",
};

// x86's assemblers take any instruction, so those in inline assembly need no attribute.
const InstructionSet avx2 = {
    .architecture = ARCHITECTURE_X86_64,
    .lanes = 8,
    .registers = 16,
    .general_registers = 15,
    .byte_pairs = true,
    .saturates = true,
    .float_pairs = true,
    .layer = "avx2.h x86.h choose.h derived.h powers.h scale.h" OPERATORS,
    .macro = "__x86_64__",
    .attribute = "avx2,fma,f16c",
    .detection = DETECTED_BY(cpu_has_avx2),
    .permission = X86_PERMISSION,
    .extensions = {{FEATURE_VNNI, DETECTED_BY(cpu_has_avx2_vnni), NULL, NULL}},
};

const InstructionSet avx512 = {
    .architecture = ARCHITECTURE_X86_64,
    .lanes = 16,
    .registers = 32,
    .general_registers = 15,
    .byte_pairs = true,
    .saturates = true,
    .float_pairs = true,
    .evex = true,
    .layer = "avx512.h x86.h choose.h derived.h" OPERATORS,
    .macro = "__x86_64__",
    .attribute = "avx2,fma,f16c,avx512f,avx512dq,avx512bw,avx512vl",
    .detection = DETECTED_BY(cpu_has_avx512),
    .permission = X86_PERMISSION,
    .extensions = {{FEATURE_VNNI, DETECTED_BY(cpu_has_avx512_vnni), NULL, NULL},
                   {FEATURE_BF16, DETECTED_BY(cpu_has_avx512_bf16), "avx512bf16", NULL},
                   {FEATURE_AMX, DETECTED_BY(cpu_has_amx), NULL, NULL}},
};

const InstructionSet neon = {
    .architecture = ARCHITECTURE_AARCH64,
    .lanes = 4,
    .registers = 32,
    .general_registers = 30,
    .by_lanes = true,
    .layer = "neon.h four.h powers.h scale.h" OPERATORS,
    .macro = "__aarch64__",
    .extensions = {{FEATURE_DOTPROD, DETECTED_BY(cpu_has_neon_dotprod), "dotprod",
                    "__ARM_FEATURE_DOTPROD"},
                   {FEATURE_I8MM, DETECTED_BY(cpu_has_neon_i8mm), "i8mm",
                    "__ARM_FEATURE_MATMUL_INT8"},
                   {FEATURE_BF16, DETECTED_BY(cpu_has_neon_bf16), "bf16",
                    "__ARM_FEATURE_BF16_VECTOR_ARITHMETIC"}},
};

const InstructionSet armv7 = {
    .architecture = ARCHITECTURE_ARMV7,
    .lanes = 4,
    .registers = 16,
    .general_registers = 14,
    .layer = "armv7.h arm32.h four.h powers.h scale.h rounding.h halves.h generic.h" GNU_VECTORS,
    .macro = "__arm__",
    .attribute = "neon",
    .gcc_attribute = "fpu=neon",
    .detection = DETECTED_BY(cpu_has_neon),
};

// Its registers are those that an engine on x86-64 has to spare.
const InstructionSet wasm_simd = {
    .architecture = ARCHITECTURE_WASM32,
    .lanes = 4,
    .registers = 14,
    .general_registers = 10,
    .layer = "wasm.h derived.h four.h powers.h scale.h halves.h" OPERATORS,
    .macro = "__wasm__",
    .attribute = "simd128",
};

// Armv6-M. Only moves, additions and comparisons reach beyond its first eight registers.
const InstructionSet thumb1 = {
    .architecture = ARCHITECTURE_CORTEX_M,
    .lanes = 1,
    .registers = 8,
    .general_registers = 8,
    .soft_float = true,
    .aligned_only = true,
    .layer = "scalar.h",
};

// Armv7-M.
const InstructionSet thumb2 = {
    .architecture = ARCHITECTURE_CORTEX_M,
    .lanes = 1,
    .registers = 14,
    .general_registers = 14,
    .soft_float = true,
    .layer = "scalar.h",
};

// Armv7E-M, and Armv8-M with its DSP extension; both with a floating-point unit.
const InstructionSet thumb2_dsp = {
    .architecture = ARCHITECTURE_CORTEX_M,
    .lanes = 1,
    .registers = 32,
    .general_registers = 14,
    .dsp = true,
    .layer = "scalar.h",
};

// Armv8.1-M with the M-profile Vector Extension.
const InstructionSet helium = {
    .architecture = ARCHITECTURE_CORTEX_M,
    .lanes = 4,
    .registers = 8,
    .general_registers = 14,
    .dsp = true,
    .helium = true,
    .layer = "helium.h arm32.h arithmetic.h powers.h scale.h" GNU_VECTORS,
    .macro = "__ARM_FEATURE_MVE",
};

// A core may trap on an unaligned access, or take it slowly.
const InstructionSet rv32imac = {
    .architecture = ARCHITECTURE_RV32,
    .lanes = 1,
    .registers = 28,
    .general_registers = 28,
    .soft_float = true,
    .aligned_only = true,
    .layer = "scalar.h",
};

const InstructionSet gpu_threads = {.lanes = 1};
