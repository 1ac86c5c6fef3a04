// The names in generated code, and the declarations of its entry points.
#include "emit/emitter.h"

static Port *name_ports(Table *taken, const char *const *names, const ValuePart *parts,
                        const Value *values, int count) {
    Port *ports = NEW_ARRAY(taken->arena, Port, count);
    for (int i = 0; i < count; i++) {
        const char *wanted = parts[i].suffix
                                 ? arena_printf(taken->arena, "%s_%s", names[i], parts[i].suffix)
                                 : names[i];
        ports[i] = (Port){names[i], c_unique_identifier(taken, wanted, "tensor"), values[i],
                          shape_is_found(values[i]->shape), parts[i]};
    }
    return ports;
}

const char *include_guard(const Program *program) {
    return arena_printf(program->arena, "%s_TEMPRA_MODEL_H", program->prefix);
}

static void add_entry(Program *program, const Plan *plan) {
    const Module *module = plan->module;
    const Graph *graph = module->graph;
    const Entry *first = program->entries;
    Entry *entry = &program->entries[program->entry_count++];
    *entry = (Entry){.program = program,
                     .arena = program->arena,
                     .plan = plan,
                     .input_count = (int)graph->parameters.count,
                     .output_count = (int)graph->results.count,
                     .known_inputs = first->input_count,
                     .known_outputs = first->output_count,
                     .hosted = program->options->host && entry == first};
    Table taken = {.arena = program->arena};
    table_put(&taken, include_guard(program), "");
    table_put(&taken, "workspace", "");
    table_put(&taken, "context", "");
    program->has_state |= plan->states.count > 0;
    if (program->has_state)
        table_put(&taken, "state", "");
    entry->inputs = name_ports(&taken, module->input_names.items, module->input_parts.items,
                               graph->parameters.items, entry->input_count);
    entry->outputs = name_ports(&taken, module->output_names.items, module->output_parts.items,
                                graph->results.items, entry->output_count);
    program->grows |= plan->growing_slots > 0;
    program->seeded |= plan->seeded;
    program->pauses |= module->pauses;
    for (int i = 0; i < entry->output_count; i++)
        program->has_context |= entry->outputs[i].data_dependent;
}

static Program *named_program(Arena *arena, const Bundle *bundle, const CompileOptions *options,
                              const Emitter *emitter) {
    const Module *module = bundle->plans.items[0]->module;
    Program *program = NEW(arena, Program);
    *program = (Program){
        .arena = arena,
        .bundle = bundle,
        .options = options,
        .emitter = emitter,
        .library = library_open(arena, emitter->library, options->target.instructions->layer),
        .prefix = c_identifier(arena, options->name, "model"),
        .dims = module->free_dims.items,
        .fields = NEW_ARRAY(arena, const char *, module->free_dims.count),
        .dim_count = (int)module->free_dims.count,
        .entries = NEW_ARRAY(arena, Entry, bundle->plans.count),
    };
    char *macro = arena_printf(arena, "%s", program->prefix);
    for (char *c = macro; *c; c++)
        *c = (char)(*c >= 'a' && *c <= 'z' ? *c - 'a' + 'A' : *c);
    program->macro_prefix = macro;
    Table taken = {.arena = arena};
    table_put(&taken, include_guard(program), "");
    for (int i = 0; i < program->dim_count; i++)
        program->fields[i] =
            c_unique_identifier(&taken, size_as_atom(program->dims[i])->name, "dim");
    for (size_t p = 0; p < bundle->plans.count; p++)
        add_entry(program, bundle->plans.items[p]);
    program->has_context |= program->dim_count || program->grows || program->seeded ||
                            options->weights == WEIGHTS_FILE || emitter->loads;
    return program;
}

Program *program_new(Arena *arena, const Bundle *bundle, const CompileOptions *options,
                     const Emitter *emitter) {
    Program *program = named_program(arena, bundle, options, emitter);
    for (size_t i = 0; i < bundle->paths.count; i++) {
        Program *path =
            named_program(arena, bundle->paths.items[i], bundle->paths.items[i]->options, emitter);
        path->exports = NEW(arena, Exports);
        program->has_context |= path->has_context;
        program->grows |= path->grows;
        PUSH(arena, &program->paths, path);
    }
    choose_weight_storage(program);
    return program;
}

int64_t most_of_paths(const Program *program, int64_t (*measure)(const Program *)) {
    int64_t most = measure(program);
    for (size_t i = 0; i < program->paths.count; i++)
        most = max_int(most, measure(program->paths.items[i]));
    return most;
}

const char *public_name(const Program *program, const char *name) {
    return arena_printf(program->arena, "%s_%s", program->prefix, name);
}

static bool takes_input(const Entry *entry, Phase phase, int index) {
    return phase != PHASE_FORWARD || index < entry->plan->module->forward_inputs;
}

static bool takes_output(const Entry *entry, Phase phase, int index) {
    return !phase || (phase == PHASE_FORWARD) == (index < entry->plan->module->forward_outputs);
}

const char *entry_name(const Entry *entry, Phase phase) {
    return arena_printf(entry->arena, "%s_%s", entry->program->prefix,
                        phase == PHASE_FORWARD ? "forward"
                        : phase                ? "backward"
                                               : entry->plan->name);
}

static const char *arguments_of(const Entry *entry, Phase phase, bool with_nulls) {
    Text list = {.arena = entry->arena};
    list_add(&list, entry->program->has_context ? "context" : "workspace");
    if (entry->program->has_state)
        list_add(&list, "state");
    for (int i = 0; i < entry->input_count; i++)
        if (with_nulls || takes_input(entry, phase, i))
            list_add(&list, takes_input(entry, phase, i) ? "in_%s" : "NULL", entry->inputs[i].name);
    for (int i = 0; i < entry->output_count; i++)
        if (with_nulls || takes_output(entry, phase, i))
            list_add(&list, takes_output(entry, phase, i) ? "out_%s" : "NULL",
                     entry->outputs[i].name);
    return list.data;
}

const char *entry_arguments(const Entry *entry, Phase phase) {
    return arguments_of(entry, phase, true);
}

void open_entry(const Entry *entry, Phase phase, Writer *w) {
    open_exported(entry->program, w,
                  (Exported){"int ", entry_name(entry, phase), entry_parameters(entry, phase, true),
                             arguments_of(entry, phase, false)});
}

const char *own_name(const Entry *entry, const char *name) {
    return entry == entry->program->entries
               ? name
               : arena_printf(entry->arena, "%s_%s", entry->plan->name, name);
}

const char *output_type(const Entry *entry, int index) {
    const Port *port = &entry->outputs[index];
    if (!port->data_dependent)
        return c_type(port->value->type);
    const Entry *first = entry->program->entries,
                *owner = index < entry->known_outputs ? first : entry;
    return arena_printf(entry->arena, "%s_%s_tensor",
                        owner == first ? entry->program->prefix : entry_name(entry, PHASE_BOTH),
                        owner->outputs[index].name);
}

const char *port_type(const Entry *entry, bool is_output, int index) {
    if (entry->program->emitter->memory)
        return entry->program->emitter->memory;
    return is_output
               ? arena_printf(entry->arena, "%s *", output_type(entry, index))
               : arena_printf(entry->arena, "const %s *", c_type(entry->inputs[index].value->type));
}

const char *entry_parameters(const Entry *entry, Phase phase, bool internal) {
    Text list = {.arena = entry->arena};
    if (entry->program->has_context)
        list_add(&list, "%s_context *context", entry->program->prefix);
    else
        list_add(&list, "void *workspace");
    if (entry->program->has_state)
        list_add(&list, "%sstate", state_type(entry->program));
    for (int i = 0; i < entry->input_count; i++)
        if (takes_input(entry, phase, i))
            list_add(&list, "%s%s%s", port_type(entry, false, i), internal ? "in_" : "",
                     entry->inputs[i].name);
    for (int i = 0; i < entry->output_count; i++)
        if (takes_output(entry, phase, i))
            list_add(&list, "%s%s%s", port_type(entry, true, i), internal ? "out_" : "",
                     entry->outputs[i].name);
    return list.data;
}
