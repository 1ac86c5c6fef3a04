// What a CPU model's files have around their kernels: the compiler's settings, and the pragmas that
// turn the target's instructions on.
#include "backend/cpu/cpu.h"

#include "kernels/common/status.h"

#include <inttypes.h>

// Fast-math is turned off, since NaN and infinity must work. clang's pragma does not reach its
// selections and arguments, which would still assume that there are none, so there it is refused.
// gcc's -Og, which no macro reveals, unrolls kernels without specialising them and takes minutes.
// Multiply-adds are fused only where kernels ask, so that a run rounds as folding does.
// gcc 12 can address a constant from a null base, take that for a dereference of NULL, and drop the
// call of a whole kernel as having no effect. On Arm its early scheduling moves loads ahead until a
// tile no longer fits the registers. The warnings are about kernels that literal arguments
// have specialised: comparisons that became constant, and code that became unreachable.
static const char settings[] =
    "#if defined(__clang__)\n"
    "#if __FINITE_MATH_ONLY__\n"
    "#error \"Add -fno-fast-math for this file: clang cannot otherwise keep NaN and infinity\"\n"
    "#endif\n"
    "#pragma clang diagnostic ignored \"-Wignored-pragmas\"\n"
    "#pragma float_control(precise, on)\n"
    "#pragma STDC FP_CONTRACT OFF\n"
    "#pragma clang diagnostic ignored \"-Wpass-failed\"\n"
    "#pragma clang diagnostic ignored \"-Wtautological-compare\"\n"
    "#pragma clang diagnostic ignored \"-Wunused-function\"\n"
    "#elif defined(_MSC_VER)\n"
    "#pragma float_control(precise, on)\n"
    "#pragma fp_contract(off)\n"
    "#elif defined(__GNUC__)\n"
    "#if defined(__OPTIMIZE__) && !defined(__OPTIMIZE_SIZE__)\n"
    "#pragma GCC optimize(\"O2\")\n"
    "#endif\n"
    "#pragma GCC optimize(\"no-fast-math\", \"no-unsafe-math-optimizations\", "
    "\"no-associative-math\")\n"
    "#pragma GCC optimize(\"no-reciprocal-math\", \"no-finite-math-only\", \"signed-zeros\")\n"
    "#pragma GCC optimize(\"fp-contract=off\", \"no-delete-null-pointer-checks\")\n"
    "#if defined(__aarch64__) || (defined(__arm__) && __ARM_ARCH_PROFILE == 'A')\n"
    "#pragma GCC optimize(\"no-schedule-insns\")\n"
    "#endif\n"
    "#pragma GCC diagnostic ignored \"-Warray-bounds\"\n"
    "#pragma GCC diagnostic ignored \"-Wmaybe-uninitialized\"\n"
    "#pragma GCC diagnostic ignored \"-Wtautological-compare\"\n"
    "#pragma GCC diagnostic ignored \"-Wtype-limits\"\n"
    "#endif\n\n";

// gcc 12 miscompiles comparisons of vectors, so it must not make vectors of its own.
static const char helium_settings[] = "#ifndef __clang__\n"
                                      "#pragma GCC optimize(\"no-tree-vectorize\")\n"
                                      "#endif\n\n";

static const char armv7_settings[] =
    "#if defined(__clang__) && !defined(__ARM_NEON)\n"
    "#error \"Add -mfpu=neon for this file: clang cannot turn NEON on for single functions\"\n"
    "#endif\n\n";

// gcc for Windows spills wide vectors as though it had aligned the stack for them, which it cannot.
static const char windows_settings[] =
    "#if (defined(_WIN64) || defined(__CYGWIN__)) && defined(__x86_64__) && !defined(__clang__)\n"
    "#define UNALIGNED_MOVE(from, to) \".macro \" from \" all:vararg\\n\" to \" "
    "\\\\all\\n.endm\\n\"\n"
    "__asm__(\".ifndef .Lunaligned_moves\\n.set .Lunaligned_moves, 1\\n\"\n"
    "        UNALIGNED_MOVE(\"vmovaps\", \"vmovups\") UNALIGNED_MOVE(\"vmovapd\", \"vmovupd\")\n"
    "        UNALIGNED_MOVE(\"vmovdqa\", \"vmovdqu\") UNALIGNED_MOVE(\"vmovdqa32\", "
    "\"vmovdqu32\")\n"
    "        UNALIGNED_MOVE(\"vmovdqa64\", \"vmovdqu64\") \".endif\");\n"
    "#endif\n\n";

static const char *advice(const Program *program) {
    return arena_printf(
        program->arena,
        "Build it with -O2 and this folder on the include path%s, and link it with -lm",
        program->options->threads > 1 ? ", add -fopenmp for threads" : "");
}

static void write_preamble(const Program *program, Writer *w) {
    const Target *target = &program->options->target;
    line(w, "#include \"%s.h\"", program->options->name);
    blank_line(w);
    if (target->instructions->macro)
        text_printf(&w->text,
                    "#if !defined(%s) || !(defined(__GNUC__) || defined(__clang__))\n#error \"This "
                    "target needs gcc or "
                    "clang for its processor: see --target\"\n#endif\n\n",
                    target->instructions->macro);
    if (target->instructions == &armv7)
        text_put(&w->text, armv7_settings);
    text_printf(&w->text, "%s%s%s#include <math.h>\n#include <string.h>\n\n", settings,
                target->instructions->helium ? helium_settings : "",
                target->paths || target->lanes > 4 ? windows_settings : "");
}

static const char *supported(const Program *program) {
    const Target *target = &program->options->target;
    const InstructionSet *set = target->instructions;
    Text test = {.arena = program->arena};
    text_put(&test, set->detection.call ? set->detection.call : "");
    for (const Extension *e = set->extensions; e->feature; e++)
        if (e->feature & target->features)
            text_printf(&test, "%s%s", test.length ? " && " : "", e->detection.call);
    return test.length ? test.data : "1";
}

// Returns false if the target needs no pragma.
static bool turn_instructions_on(const Target *target, Text *source) {
    const InstructionSet *set = target->instructions;
    Text names = {.arena = source->arena}, arch = names, lacking = names;
    text_put(&names, set->attribute ? set->attribute : "");
    for (const Extension *e = set->extensions; e->feature; e++) {
        if (!(e->feature & target->features) || !e->attribute)
            continue;
        text_printf(&names, "%s%s", names.length ? "," : "", e->attribute);
        if (!e->macro)
            continue;
        text_printf(&arch, "+%s", e->attribute);
        text_printf(&lacking, "%s!defined(%s)", lacking.length ? " || " : "", e->macro);
    }
    if (!names.length)
        return false;
    text_printf(source,
                "#ifdef __clang__\n#pragma clang attribute push(__attribute__((target(\"%s\"))), "
                "apply_to = function)\n#else\n#pragma GCC push_options\n",
                names.data);
    // Naming an architecture would take away what the user's own flags had added to it.
    if (arch.length)
        text_printf(source, "#if %s\n#pragma GCC target(\"arch=armv8.2-a%s\")\n#endif\n",
                    lacking.data, arch.data);
    else
        text_printf(source, "#pragma GCC target(\"%s\")\n",
                    set->gcc_attribute ? set->gcc_attribute : names.data);
    text_put(source, "#endif\n\n");
    return true;
}

// Only kernels get the target's instructions, so that any CPU can ask whether it has them.
static void write_kernels(const Program *program, const KernelSet *kernels, const char *runs,
                          Source *source) {
    Text *text = &source->text;
    begin_section(source, "Tempra's own functions, as far as the kernels call them");
    const bool turned_on = turn_instructions_on(&program->options->target, text);
    library_paste(program->library, text, text_string(&kernels->text));
    library_paste(program->library, text, runs);
    begin_section(source, "The model's kernels");
    if (kernels->zeros)
        text_printf(text, "static const float zeros[%" PRId64 "] = {0};\n\n", kernels->zeros);
    text_put(text, text_string(&kernels->text));
    begin_section(source, "The model");
    text_put(text, runs);
    if (turned_on)
        text_put(text, "#ifdef __clang__\n#pragma clang attribute pop\n#else\n#pragma GCC "
                       "pop_options\n#endif\n\n");
}

static void write_statuses(const Program *program, Writer *w) {
    const char *permission = program->options->target.instructions->permission;
    if (permission)
        line(w, "#define %s_ERROR_SYSTEM %d /* %s */", program->macro_prefix, STATUS_SYSTEM,
             permission);
}

static void open_context(const Program *program, Writer *w) {
    (void)program;
    line(w, "void *workspace; /* Any alignment and any contents. */");
}

static void close_context(const Program *program, Writer *w) {
    line(w, "} %s_context;", program->prefix);
}

const Emitter c_emitter = {
    .extension = "c",
    .library = "kernels/common/ kernels/cpu/ kernels/library/ kernels/vector/transcendental.h "
               "runtime/host/host",
    .linkage = "",
    .has_units = true,
    .include = "",
    .workspace_note = "The workspace may have any alignment and any contents.",
    .run_note = "Runs the model. Tensors are dense and row-major, and outputs must overlap "
                "nothing. Calls with separate workspaces may run at once.",
    .supported_note =
        "Whether this CPU has the target's instructions. Ask once, not before every run.",
    .write_statuses = write_statuses,
    .open_context = open_context,
    .close_context = close_context,
    .advice = advice,
    .write_preamble = write_preamble,
    .supported = supported,
    .write_kernels = write_kernels,
    .write_hosting = write_direct_hosting,
    .start_run = start_cpu_run,
    .write_work = write_cpu_work,
    .write_fill = write_cpu_fill,
    .write_check = write_cpu_check,
    .condition = cpu_condition,
};
