// What the writers of a model's header and source share. The files are one interface over one or
// more plans: those have one context, one workspace, one set of kernels and one copy of the
// weights.
#ifndef TEMPRA_EMIT_PROGRAM_H
#define TEMPRA_EMIT_PROGRAM_H

#include "base/file.h"
#include "emit/kernel.h"
#include "emit/library.h"
#include "target/options.h"

typedef struct {
    const char *onnx_name, *name; // The second is unique among the arguments.
    Value value;
    bool data_dependent;
    ValuePart part;
} Port;

// These are the numbers of HostCall.phase.
typedef enum { PHASE_BOTH, PHASE_FORWARD, PHASE_BACKWARD } Phase;

enum { HASH_DIGITS = 16 }; // Of the hash in the name of an included file.

typedef enum {
    STORED_NOWHERE,
    STORED_AS_ARRAYS,
    STORED_AS_STRING,
    STORED_BY_ASSEMBLER,
    STORED_BY_CALLER
} Storage;

typedef struct {
    const char *title;
    int line; // Those of the text before it.
} Section;

// A source while it is being written, without its map and its weights.
typedef struct {
    Text text;
    VECTOR(Section) sections;
} Source;

// A function that the header declares.
typedef struct {
    const char *result, *name, *parameters, *arguments; // The first is ready for the name.
} Exported;

typedef VECTOR(Exported) Exports;

typedef struct Program Program;

// A plan, as the function that runs it.
typedef struct {
    const Program *program;
    Arena *arena;
    const Plan *plan;
    int input_count, output_count;
    Port *inputs, *outputs;
    int known_inputs, known_outputs; // How many of them the first entry has declared already.
    bool hosted;                     // A host calls it, and is told why a run failed.
} Entry;

struct Program {
    Arena *arena;
    const Bundle *bundle;
    const CompileOptions *options;
    const struct Emitter *emitter;
    Library *library;
    const char *prefix, *macro_prefix; // "mnist" and "MNIST"
    const Size *dims;                  // The free dimensions,
    const char **fields;               // and their names in C.
    int dim_count, entry_count;
    Entry *entries;
    bool has_context;           // The first argument is NAME_context.
    bool has_state;             // The second is its memory.
    bool in_units;              // The source can be built in units: see kernels/cpu/units.h.
    bool grows, seeded, pauses; // One of the plans does.

    // With paths, each is a program of its own, whose exported functions are static and are listed.
    VECTOR(Program *) paths;
    Exports *exports;
    Text *shared; // For a path: the code that comes before all of them.

    size_t kernel_count; // Once the source has been written.
    Storage storage;
    int64_t weights_bytes;
    const char *weights_hash;
};

// Of the workspace and the weights. All the plans have the same.
static inline int program_alignment(const Program *program) {
    return (int)program->bundle->plans.items[0]->alignment;
}

// program.c: names, and the entries' declarations.
Program *program_new(Arena *arena, const Bundle *bundle, const CompileOptions *options,
                     const struct Emitter *emitter);
const char *include_guard(const Program *program);
// The greatest measure of the program and its paths.
int64_t most_of_paths(const Program *program, int64_t (*measure)(const Program *));
const char *public_name(const Program *program, const char *name);
// With `internal`, tensors are called in_NAME and out_NAME, which no kernel's name can be.
const char *entry_parameters(const Entry *entry, Phase phase, bool internal);
// The same as arguments for the function of both phases, with NULL for those of the other.
const char *entry_arguments(const Entry *entry, Phase phase);
// NAME_run, NAME_vjp and so on, or NAME_forward and NAME_backward.
const char *entry_name(const Entry *entry, Phase phase);
// Opens the definition of that function.
void open_entry(const Entry *entry, Phase phase, Writer *w);
// The name of a static function that each entry has one of: lay_out, vjp_lay_out.
const char *own_name(const Entry *entry, const char *name);
// The type of an output's elements, or of its description if the data decides its shape.
const char *output_type(const Entry *entry, int index);
// The type of an argument, ready for its name.
const char *port_type(const Entry *entry, bool is_output, int index);
// The inputs, and then the outputs.
static inline const Port *port_at(const Entry *entry, int i) {
    return i < entry->input_count ? &entry->inputs[i] : &entry->outputs[i - entry->input_count];
}

// source.c. A file of weights must have been written first.
void write_source(Program *program, OutputFile *file);
// The sections that depend on the target: all but the preamble and the weights.
void write_code(Program *program, Source *source);
// Writes the first line of its definition.
void open_exported(const Program *program, Writer *w, Exported function);
void begin_section(Source *source, const char *title);
// Code that only the first unit is to have.
const char *for_first_unit(const Program *program, const char *code);
// Appends the code, after what it needs from the library.
void put_with_needs(const Program *program, Source *source, const char *code);

// paths.c: write_code() for each path, and the functions that choose among them.
void write_paths(Program *program, Source *source);

// header.c
const char *header_text(const Program *program);
const char *label_text(Arena *arena, const Tensor *labels, int64_t index);

// weights.c. Choosing sets `storage`, `weights_bytes` and every weight's offset.
void choose_weight_storage(Program *program);
// Writes a file of weights and sets `weights_hash`. Returns the name that it should be given.
const char *write_weights_file(Program *program, OutputFile *file);
// They come last in the source, so the code before them asks a function where they are.
void declare_weights(const Program *program, Writer *w);
void write_weight_definitions(const Program *program, OutputFile *source);
// Defines the variable `weights`, where their form needs one. Returns a condition that holds if
// the caller has given wrong ones, or NULL.
const char *write_weights_prologue(const Program *program, Writer *w);

// layout.c: the functions that work out sizes from the free dimensions.
void write_layout_functions(const Program *program, Writer *w);
// The statement that ends a run, and for a host says why. `origin` may be NULL.
void write_failure(const Entry *entry, Writer *w, const char *status, const Origin *origin,
                   const char *why);
const char *failure_text(Arena *arena, const Origin *origin, const char *why);
const char *status_name(int status);

// state.c: the declarations in the header, and their definitions.
void declare_state(const Program *program, Writer *w);
void write_state_functions(const Program *program, Writer *w);
int state_word_count(const Program *program);
// Ready for a name.
const char *state_type(const Program *program);

// run.c: an entry's function. It adds the kernels it calls to the set.
void write_run_function(const Entry *entry, KernelSet *kernels, Writer *w);

// pause.c: the statements between the passes, and the entry points that choose among them.
void write_pause(const Entry *entry, Writer *w, SizeScope *sizes);
void write_phase_entries(const Entry *entry, Writer *w);

// host.c: tempra_host_model(); and an Emitter's `write_hosting` for tensors in the host's memory.
void write_host_model(const Entry *entry, const KernelSet *kernels, Writer *w);
const char *write_direct_hosting(const Entry *entry, const KernelSet *kernels, Writer *w);

#endif
