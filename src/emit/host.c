// The description of runtime/host/host.h, through which sessions and the harness drive any model.
#include "emit/emitter.h"

#include "runtime/host/host.h"

#include <inttypes.h>

static void write_tensors(const Entry *entry, Writer *w, const char *role, const Port *ports,
                          int count) {
    Arena *arena = entry->arena;
    for (int k = 0; k < count; k++) {
        Text axes = {.arena = arena};
        for (int i = 0; i < rank_of(ports[k].value); i++) {
            const Size dim = dim_of(ports[k].value, i);
            const Atom *atom = size_as_atom(dim);
            const bool is_free = atom && atom->kind == ATOM_FREE;
            list_add(&axes, "{%" PRId64 ", %d, %s}", size_is_fixed(dim) ? dim.constant : -1,
                     is_free ? free_dim_index(entry->plan->module, atom) : -1,
                     c_string(arena, size_is_found(dim) ? "?" : size_text(arena, dim)));
        }
        if (axes.length)
            line(w, "static const HostAxis %s_axes_%d[] = {%s};", role, k, axes.data);
        const Tensor *labels = ports[k].part.labels;
        if (!labels)
            continue;
        line(w, "static const char *const %s_labels_%d[] = {", role, k);
        for (int64_t i = 0; i < tensor_count(labels); i++)
            line(w, "%s,", c_string(arena, label_text(arena, labels, i)));
        line(w, "};");
    }
    if (!count)
        return;
    line(w, "static const HostTensor %s_table[] = {", role);
    for (int k = 0; k < count; k++) {
        const Value value = ports[k].value;
        const ValuePart *part = &ports[k].part;
        const char *labels = part->labels ? arena_printf(arena, "%d, %" PRId64 ", %s_labels_%d",
                                                         (int)part->labels->type,
                                                         tensor_count(part->labels), role, k)
                                          : "0, 0, NULL";
        line(w, "{%s, %d, %d, %d, %s, \"%s\", %s},", c_string(arena, ports[k].onnx_name),
             (int)value->type, rank_of(value), ports[k].data_dependent,
             rank_of(value) ? arena_printf(arena, "%s_axes_%d", role, k) : "NULL",
             part->form ? part->form : "", labels);
    }
    line(w, "};");
}

static void write_dims(const Entry *entry, Writer *w) {
    if (!entry->program->dim_count)
        return;
    line(w, "static const HostDim dimension_table[] = {");
    for (int i = 0; i < entry->program->dim_count; i++) {
        const Atom *dim = size_as_atom(entry->program->dims[i]);
        line(w, "{%s, %" PRId64 ", %" PRId64 "},", c_string(entry->arena, dim->name), dim->lowest,
             dim->highest);
    }
    line(w, "};");
}

static int write_kernels(const Entry *entry, Writer *w) {
    int count = 0;
    for (size_t i = 0; i < entry->plan->steps.count && entry->program->options->profile; i++) {
        const Step *step = &entry->plan->steps.items[i];
        if (!step_does_work(step))
            continue;
        if (!count++)
            line(w, "static const HostKernel kernel_table[] = {");
        line(w, "{%s, %s},", c_string(entry->arena, step_kind(entry->arena, step)),
             c_string(entry->arena, step_nodes(entry->arena, step)));
    }
    if (count)
        line(w, "};");
    return count;
}

static const char *dims_from(const Entry *entry, const char *array) {
    Text list = {.arena = entry->arena};
    for (int i = 0; i < entry->program->dim_count; i++)
        list_add(&list, "%s[%d]", array, i);
    return text_string(&list);
}

static void write_measure(const Entry *entry, Writer *w) {
    line(w, "static int measure_for_call(HostCall *call) {");
    if (entry->program->dim_count) {
        line(w, "const %s_dims dims = {%s};", entry->program->prefix,
             dims_from(entry, "call->dims"));
        line(w, "int64_t offsets[%zu];", entry->plan->slots.count + 1);
        line(w, "const int status = lay_out(&dims, offsets, call);");
        line(w, "if (status) {");
        line(w, "return status;");
        line(w, "}");
        line(w, "call->workspace_needed = (size_t)offsets[%zu] + %d;", entry->plan->slots.count,
             program_alignment(entry->program));
    } else {
        line(w, "call->workspace_needed = %s_WORKSPACE_BYTES;", entry->program->macro_prefix);
    }
    SizeScope scope = size_scope(entry->arena, entry->plan->module, entry->program->fields);
    Writer shapes = {{.arena = entry->arena}, 1};
    for (int k = 0; k < entry->output_count; k++)
        for (int i = 0; !entry->outputs[k].data_dependent && i < rank_of(entry->outputs[k].value);
             i++)
            line(&shapes, "call->shapes[%d][%d] = %s;", k, i,
                 c_checked_size(&scope, dim_of(entry->outputs[k].value, i)));
    declare_atoms(w, &scope, "dims.");
    text_put(&w->text, text_string(&shapes.text));
    line(w, "return STATUS_OK;");
    line(w, "}");
}

static void write_context(const Entry *entry, Writer *w) {
    line(w, "%s_context context = {", entry->program->prefix);
    line(w, ".workspace = call->workspace, .workspace_bytes = call->workspace_bytes,");
    if (entry->program->dim_count)
        line(w, ".dims = {%s},", dims_from(entry, "call->dims"));
    if (entry->program->storage == STORED_BY_CALLER)
        line(w, ".weights = call->weights,");
    if (entry->plan->seeded)
        line(w, ".seed = call->seed,");
    line(w, "};");
}

const char *write_direct_hosting(const Entry *entry, const KernelSet *kernels, Writer *w) {
    (void)kernels;
    Text arguments = {.arena = entry->arena};
    line(w, "static int execute_for_call(HostCall *call) {");
    if (entry->program->has_context)
        write_context(entry, w);
    list_add(&arguments, entry->program->has_context ? "&context" : "call->workspace");
    if (entry->program->has_state)
        list_add(&arguments, "call->state");
    for (int k = 0; k < entry->input_count; k++)
        list_add(&arguments, "call->inputs[%d]", k);
    for (int k = 0; k < entry->output_count; k++) {
        if (entry->outputs[k].data_dependent)
            line(w, "%s_%s_tensor found%d = {NULL, {0}};", entry->program->prefix,
                 entry->outputs[k].name, k);
        list_add(&arguments, entry->outputs[k].data_dependent ? "&found%d" : "call->outputs[%d]",
                 k);
    }
    line(w, "const int status = execute(%s, call);", arguments.data);
    for (int k = 0; k < entry->output_count; k++) {
        if (entry->outputs[k].data_dependent) {
            line(w, "call->outputs[%d] = (void *)found%d.data;", k, k);
            line(w, "memcpy(call->shapes[%d], found%d.shape, sizeof found%d.shape);", k, k, k);
        }
    }
    if (entry->program->has_context)
        line(w, "call->workspace_needed = status == STATUS_WORKSPACE ? context.workspace_needed : "
                "call->workspace_needed;");
    if (entry->plan->seeded)
        line(w, "call->seed = context.seed;");
    line(w, "return status;");
    line(w, "}");
    return "NULL";
}

static void write_entry_point(const Entry *entry, Writer *w) {
    open_entry(entry, PHASE_BOTH, w);
    line(w, "return execute(%s, NULL);", entry_arguments(entry, PHASE_BOTH));
    line(w, "}");
}

static void write_state_layouts(const Entry *entry, Writer *w) {
    const size_t count = entry->plan->states.count;
    const StateTensor *tensors = entry->plan->states.items;
    Port *ports = NEW_ARRAY(entry->arena, Port, count);
    for (size_t k = 0; k < count; k++) {
        Text order = {.arena = entry->arena};
        for (int i = 0; i < rank_of(tensors[k].input) || !i; i++)
            list_add(&order, "%d", tensors[k].order[i]);
        line(w, "static const int32_t state_order_%zu[] = {%s};", k, order.data);
        ports[k] = (Port){.onnx_name = tensors[k].name, .value = tensors[k].input};
    }
    write_tensors(entry, w, "state", ports, (int)count);
    line(w, "static const HostStateLayout state_layouts[] = {");
    for (size_t k = 0; k < count; k++)
        line(w, "{%d, state_order_%zu},", tensors[k].axis, k);
    line(w, "};");
}

static void write_state(const Entry *entry, Writer *w) {
    const Program *program = entry->program;
    const char *dims = "(void)most;", *argument = program->dim_count ? ", &dims" : "";
    if (program->dim_count)
        dims = arena_printf(entry->arena, "const %s_dims dims = {%s};", program->prefix,
                            dims_from(entry, "most"));
    write_state_layouts(entry, w);
    line(w, "static size_t state_bytes_for_host(const int64_t *most) {");
    line(w, "%s", dims);
    line(w, "return lay_out_state(NULL%s);", argument);
    line(w, "}");
    line(w, "static int reset_for_host(void *state, const int64_t *most) {");
    line(w, "%s", dims);
    const bool on_device = has_state_on_device(program);
    if (on_device)
        line(w, "memset(state, 0, lay_out_state(NULL%s));", argument);
    line(w, "return %s(state%s);", on_device ? "start_state" : public_name(program, "reset"),
         argument);
    line(w, "}");
    char *roles = NEW_ARRAY(entry->arena, char, program->dim_count + 1);
    for (int i = 0; i < program->dim_count; i++) {
        const DimRole role = entry->plan->dim_roles[i];
        roles[i] = (char)(role.grows      ? HOST_DIM_GROWS
                          : role.in_state ? HOST_DIM_STAYS
                                          : HOST_DIM_OF_RUN);
    }
    line(w,
         "static const HostState state_for_host = {%zu, state_table, state_layouts, \"%s\", "
         "state_bytes_for_host, reset_for_host, %s};",
         entry->plan->states.count, roles,
         on_device ? "fetch_for_host, mirror_release" : "NULL, NULL");
}

void write_host_model(const Entry *entry, const KernelSet *set, Writer *w) {
    Arena *arena = entry->arena;
    write_entry_point(entry, w);
    write_measure(entry, w);
    const Emitter *emitter = entry->program->emitter;
    if (!entry->program->exports)
        line(w, "%s%sconst HostModel *tempra_host_model(void);", *emitter->linkage ? "extern " : "",
             emitter->linkage);
    blank_line(w);
    const char *hold = emitter->write_hosting(entry, set, w);
    write_dims(entry, w);
    write_tensors(entry, w, "input", entry->inputs, entry->input_count);
    write_tensors(entry, w, "output", entry->outputs, entry->output_count);
    if (entry->program->has_state)
        write_state(entry, w);
    const int kernels = write_kernels(entry, w);
    const Module *module = entry->plan->module;
    // In the order of the fields, as C++ requires.
    open_exported(entry->program, w,
                  (Exported){"const HostModel *", "tempra_host_model", "void", ""});
    line(w, "static const HostModel model = {");
    line(w,
         ".version = HOST_VERSION, .dim_count = %d, .input_count = %d, .output_count = %d, "
         ".kernel_count = %d,",
         entry->program->dim_count, entry->input_count, entry->output_count, kernels);
    line(w,
         ".threads = %d, .assumes_not_one = %d, .pauses = %d, .forward_inputs = %d, "
         ".forward_outputs = %d,",
         entry->program->options->threads, module->assumes_not_one,
         module->forgets_inputs ? HOST_OWN_BACKWARD : module->pauses, module->forward_inputs,
         module->forward_outputs);
    line(w, ".weights_bytes = %" PRId64 ", .name = \"%s\", .target = %s,",
         entry->program->storage == STORED_BY_CALLER ? entry->program->weights_bytes : 0,
         entry->program->prefix, c_string(arena, entry->program->options->target.name));
    line(w, ".dims = %s, .inputs = %s, .outputs = %s, .kernels = %s,",
         entry->program->dim_count ? "dimension_table" : "NULL",
         entry->input_count ? "input_table" : "NULL", entry->output_count ? "output_table" : "NULL",
         kernels ? "kernel_table" : "NULL");
    line(w,
         ".supported = %s_supported, .measure = measure_for_call, .run = execute_for_call, .hold = "
         "%s,",
         entry->program->prefix, hold);
    line(w, ".batchings = \"%s\", .takes_team = %d,", module->batchings ? module->batchings : "",
         entry->program->options->hosts_team && !emitter->loads);
    line(w, ".state = %s,", entry->program->has_state ? "&state_for_host" : "NULL");
    line(w, "};");
    line(w, "return &model;");
    line(w, "}");
}
