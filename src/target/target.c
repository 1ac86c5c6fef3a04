// The table of targets.
#include "target/target.h"

#include "base/text.h"
#include "target/paths.h"

#include <string.h>

#define KIB(count) ((int64_t)(count) << 10)
// The rates are what product kernels sustain on AMD's Zen cores, with the last level shared.
#define CACHED_CORE(per_cycle, l2_kib)                                                      \
    {                                                                                       \
        .multiply_adds = (per_cycle), .bfloat16_cost = 1, .l1_bytes = KIB(32),              \
        .l2_bytes = KIB(l2_kib), .l3_bytes = 8 * KIB(l2_kib), .l2_rate = 64, .l3_rate = 16, \
        .memory_rate = 5                                                                    \
    }
// The cycles of a multiply-add of floats, and then the fields of InOrderCycles.
#define BARE_CORE(float_cycles, ...) \
    { .in_order = {__VA_ARGS__}, .multiply_adds = 1.0 / (float_cycles), .bfloat16_cost = 1 }

// -icount lets the harness count instructions. With a shift of 6, each is at least a tick of
// SysTick.
#define BOARD_OPTIONS \
    "-display none -monitor none -serial none -semihosting-config enable=on,target=native -kernel"
#define FPU(name) " -mfloat-abi=hard -mfpu=" name
#define CORTEX_M(cpu, board, image)                                                        \
    {                                                                                      \
        .compiler = "arm-none-eabi-gcc",                                                   \
        .compiler_package = "gcc-arm-none-eabi libnewlib-arm-none-eabi",                   \
        .machine_flags = "-mcpu=" cpu " -mthumb",                                          \
        .program_flags = "--specs=rdimon.specs -nostartfiles -Wl,--gc-sections",           \
        .runner = "qemu-system-arm -M " board "-" image " -icount shift=6 " BOARD_OPTIONS, \
        .runner_package = "qemu-system-arm", .is_standalone = true,                        \
        .startup = "runtime/boards/cortex_m_startup.c",                                    \
        .linker_script = "runtime/boards/cortex_m_" board ".ld"                            \
    }

#define X86_64(emulator)                                                                \
    {                                                                                   \
        .compiler = "x86_64-linux-gnu-gcc",                                             \
        .compiler_package = "gcc-x86-64-linux-gnu libc6-dev-amd64-cross",               \
        .program_flags = "-static", .runner = (emulator), .runner_package = "qemu-user" \
    }

// Node runs a WASI program in the working folder. Without Liftoff, its first run is optimised too.
#define NODE_RUNNER                                                                         \
    "node --no-warnings --no-liftoff -e 'const w = new (require(\"wasi\").WASI)({version: " \
    "\"preview1\", preopens: {\".\": \".\"}, returnOnExit: true}); process.exitCode = "     \
    "w.start(new "                                                                          \
    "WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync(process.argv[1])), "       \
    "{wasi_snapshot_preview1: w.wasiImport}))'"

// Without -Bsymbolic, a function of the same name in the host would be called instead.
static const Tools c_tools = {"cc",  "gcc libc6-dev", "CC", "-fPIC -shared -Wl,-Bsymbolic",
                              "-lm", "-fopenmp",      NULL};

// A driver's threads and exit handlers outlive the model, so its code must stay loaded.
#define RESIDENT_LIBRARY "-shared -Xlinker -Bsymbolic -Xlinker -z -Xlinker nodelete"
static const Tools opencl_tools = {
    "cc",
    "gcc ocl-icd-opencl-dev",
    "CC",
    "-fPIC " RESIDENT_LIBRARY,
    "-lOpenCL -pthread -lm",
    "",
    "there is no OpenCL device; Debian's pocl-opencl-icd makes one of the CPU"};
static const Tools cuda_tools = {"nvcc",
                                 "nvidia-cuda-toolkit",
                                 "CUDACXX",
                                 "-Xcompiler -fPIC " RESIDENT_LIBRARY,
                                 "-lm",
                                 "",
                                 "there is no CUDA device, or its driver is missing or too old"};

// Among the rows that the host can run, the last CPU is "native".
static const Target rows[] = {
    {.name = "portable",
     .summary = "any CPU, with the instructions chosen at run time",
     .instructions = &plain_c,
     .machine = CACHED_CORE(2, 512),
     .paths = portable_paths},
    {.name = "c",
     .summary = "plain ISO C99, for any compiler and CPU",
     .instructions = &plain_c,
     .machine = CACHED_CORE(2, 256),
     .weights_in_source = true},
    {.name = "x86-64",
     .summary = "any x86-64, with SSE2",
     .instructions = &sse2,
     .machine = CACHED_CORE(1, 256),
     .cross = X86_64("qemu-x86_64 -cpu qemu64")},
    {.name = "x86-64-v3",
     .summary = "x86-64 with AVX2, FMA and F16C",
     .instructions = &avx2,
     .machine = CACHED_CORE(2, 512),
     .cross = X86_64("qemu-x86_64 -cpu max")},
    {.name = "x86-64-v4",
     .summary = "x86-64 with AVX-512",
     .instructions = &avx512,
     .machine = CACHED_CORE(2, 1024),
     .cross = X86_64(NULL)},
    {.name = "aarch64",
     .summary = "64-bit Arm with NEON",
     .instructions = &neon,
     .machine = CACHED_CORE(2, 512),
     .cross = {.compiler = "aarch64-linux-gnu-gcc",
               .compiler_package = "gcc-aarch64-linux-gnu libc6-dev-arm64-cross",
               .program_flags = "-static",
               .runner = "qemu-aarch64 -cpu max",
               .runner_package = "qemu-user"}},
    {.name = "armv7",
     .summary = "32-bit Arm with NEON",
     .instructions = &armv7,
     .machine = CACHED_CORE(1, 256),
     .cross = {.compiler = "arm-linux-gnueabihf-gcc",
               .compiler_package = "gcc-arm-linux-gnueabihf libc6-dev-armhf-cross",
               .program_flags = "-static",
               .runner = "qemu-arm -cpu cortex-a9",
               .runner_package = "qemu-user"}},
    {.name = "wasm32",
     .summary = "WebAssembly with 128-bit vectors",
     .instructions = &wasm_simd,
     .machine = CACHED_CORE(1, 512),
     .cross = {.compiler = "clang --target=wasm32-wasi",
               .compiler_package = "clang lld wasi-libc libclang-rt-dev-wasm32",
               .program_flags = "-Wl,-z,stack-size=1048576,--stack-first",
               .runner = NODE_RUNNER,
               .runner_package = "nodejs",
               .is_standalone = true}},
    // These cycles are estimates, and none was measured on a chip. Those of floats without a unit,
    // and of the M0's long product, are about what the compiler's routines take.
    {.name = "cortex-m0",
     .summary = "Arm Cortex-M0 and M0+ on bare metal",
     .instructions = &thumb1,
     .machine = BARE_CORE(190, 2, 3, 2, 20),
     .weights_in_source = true,
     .cross = CORTEX_M("cortex-m0", "mps2", "an385")},
    {.name = "cortex-m3",
     .summary = "Arm Cortex-M3 on bare metal",
     .instructions = &thumb2,
     .machine = BARE_CORE(90, 2, 3, 2, 4),
     .weights_in_source = true,
     .cross = CORTEX_M("cortex-m3", "mps2", "an385")},
    {.name = "cortex-m4",
     .summary = "Arm Cortex-M4F on bare metal",
     .instructions = &thumb2_dsp,
     .machine = BARE_CORE(3, 2, 3, 1, 1),
     .weights_in_source = true,
     .cross = CORTEX_M("cortex-m4" FPU("fpv4-sp-d16"), "mps2", "an386")},
    // The M7 predicts branches, and is taken to run from its tightly coupled memory.
    {.name = "cortex-m7",
     .summary = "Arm Cortex-M7 on bare metal",
     .instructions = &thumb2_dsp,
     .machine = BARE_CORE(1, 1, 1, 1, 1),
     .weights_in_source = true,
     .cross = CORTEX_M("cortex-m7" FPU("fpv5-sp-d16"), "mps3", "an547")},
    {.name = "cortex-m33",
     .summary = "Arm Cortex-M33 with DSP and FPU on bare metal",
     .instructions = &thumb2_dsp,
     .machine = BARE_CORE(3, 1, 2, 1, 1),
     .weights_in_source = true,
     .cross = CORTEX_M("cortex-m33" FPU("fpv5-sp-d16"), "mps3", "an547")},
    // A vector takes two cycles, and a load overlaps half of that.
    {.name = "cortex-m55",
     .summary = "Arm Cortex-M55 with Helium on bare metal",
     .instructions = &helium,
     .machine = BARE_CORE(2, 1, 1, 2, 1),
     .weights_in_source = true,
     .cross = CORTEX_M("cortex-m55" FPU("auto"), "mps3", "an547")},
    {.name = "rv32",
     .summary = "RISC-V RV32IMAC on bare metal",
     .instructions = &rv32imac,
     .machine = BARE_CORE(190, 2, 3, 2, 2),
     .weights_in_source = true,
     .cross = {.compiler = "riscv64-unknown-elf-gcc",
               .compiler_package = "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf",
               .machine_flags = "-march=rv32imac -mabi=ilp32 --specs=picolibc.specs",
               .program_flags = "--oslib=semihost -nostartfiles -Wl,--gc-sections",
               .runner = "qemu-system-riscv32 -M virt -bios none -icount shift=0 " BOARD_OPTIONS,
               .runner_package = "qemu-system-misc",
               .is_standalone = true,
               .startup = "runtime/boards/rv32_startup.c",
               .linker_script = "runtime/boards/rv32_virt.ld"}},
    {.name = "opencl",
     .summary = "GPUs and other devices, through OpenCL 1.2",
     .backend = BACKEND_OPENCL,
     .instructions = &gpu_threads,
     .tools = &opencl_tools},
    {.name = "cuda",
     .summary = "NVIDIA GPUs",
     .backend = BACKEND_CUDA,
     .instructions = &gpu_threads,
     .tools = &cuda_tools},
};

const char *target_name(size_t index) {
    return index == 0 ? "native" : index <= COUNT_OF(rows) ? rows[index - 1].name : NULL;
}

bool names_bare_metal(const char *name) {
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (strcmp(rows[i].name, name) == 0)
            return target_is_bare_metal(&rows[i]);
    return false;
}

bool target_is_host_machine(const Target *target) {
#if defined(__x86_64__)
    const Architecture own = ARCHITECTURE_X86_64;
#elif defined(__aarch64__)
    const Architecture own = ARCHITECTURE_AARCH64;
#elif defined(__arm__)
    const Architecture own = ARCHITECTURE_ARMV7;
#else
    const Architecture own = ARCHITECTURE_ANY;
#endif
    return target->instructions->architecture == ARCHITECTURE_ANY ||
           target->instructions->architecture == own;
}

// Those that may follow the target's name. With `on_host`, only those that this CPU has.
static unsigned features_of(const Target *target, bool on_host) {
    unsigned found = 0;
    for (const Extension *e = target->instructions->extensions; e->feature; e++)
        found |= !on_host || e->detection.ask() ? e->feature : 0;
    for (const Feature *f = all_features; f->name; f++)
        found &= f->implied & ~found ? ~f->bit : ~0U;
    return found;
}

bool target_runs_on_host(const Target *target) {
    const Detection *detection = &target->instructions->detection;
    return target_is_host_machine(target) && (!detection->ask || detection->ask()) &&
           !(target->features & ~features_of(target, true));
}

static const char *spell_features(Arena *arena, unsigned bits, const char *before_each) {
    Text text = {.arena = arena};
    for (const Feature *f = all_features; f->name; f++)
        if (bits & f->bit)
            text_printf(&text, "%s%s", before_each, f->name);
    return text_string(&text);
}

static const Target *find_native(unsigned *present) {
    const Target *row = &rows[COUNT_OF(rows) - 1];
    while (target_is_gpu(row) || !target_runs_on_host(row))
        row--;
    *present = features_of(row, true);
    return row;
}

static const Target *find_row(Arena *arena, const char *name) {
    Text choices = {.arena = arena};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (strcmp(rows[i].name, name) == 0)
            return &rows[i];
        text_printf(&choices, ", %s", rows[i].name);
    }
    fail(arena_errors(arena), ERROR_USAGE, "unknown target '%s'; the targets are native%s",
         printable(arena, name), text_string(&choices));
}

static unsigned find_feature(Arena *arena, const Target *row, const char *name) {
    const unsigned offered = features_of(row, false);
    for (const Feature *f = all_features; f->name; f++)
        if (strcmp(f->name, name) == 0 && offered & f->bit)
            return f->bit | f->implied;
    fail(arena_errors(arena), ERROR_USAGE, "target %s has no feature '%s'; it takes%s", row->name,
         printable(arena, name), offered ? spell_features(arena, offered, " +") : " none");
}

Target target_find(Arena *arena, const char *name) {
    size_t length = strcspn(name, "+");
    const char *base = arena_string(arena, name, length);
    unsigned chosen = 0;
    const Target *row = strcmp(base, "native") == 0 ? find_native(&chosen) : find_row(arena, base);
    for (name += length; *name; name += length) {
        length = strcspn(++name, "+");
        chosen |= find_feature(arena, row, arena_string(arena, name, length));
    }
    Target target = *row;
    target.features = chosen;
    target.lanes = row->instructions->lanes;
    target.registers = row->instructions->registers;
    for (const Feature *f = all_features; f->name; f++)
        target.machine = chosen & f->bit && f->machine ? *f->machine : target.machine;
    target.tools = row->tools ? row->tools : &c_tools;
    target.name = arena_printf(arena, "%s%s", row->name, spell_features(arena, chosen, "+"));
    return target;
}
