// What runtime/host/mirror.h needs in order to run this model for a host.
#include "backend/gpu/dialect.h"

static void write_tables(const Entry *entry, const KernelSet *kernels, Writer *w) {
    const int count = entry->input_count + entry->output_count;
    Text sizes = {.arena = entry->arena};
    for (int i = 0; i < count; i++)
        list_add(&sizes, "%zu", type_bytes(port_at(entry, i)->value->type));
    list_add(&sizes, "1");
    line(w, "static const unsigned char element_sizes[] = {%s};", sizes.data);
    line(w, "static const char *const failure_table[] = {");
    for (size_t i = 0; i < kernels->failures.count; i++)
        line(w, "%s,", c_string(entry->arena, kernels->failures.items[i]));
    line(w, "NULL,");
    line(w, "};");
    line(w, "static DeviceMemory device_buffers[%d];", count + 1);
    line(w, "static size_t device_capacities[%d];", count + 1);
    line(w, "static %s_context resident;", entry->program->prefix);
    if (entry->program->has_state)
        line(w, "static %s_state resident_state;", entry->program->prefix);
    blank_line(w);
}

static void write_run(const Entry *entry, Writer *w) {
    const int count = entry->input_count + entry->output_count;
    line(w, "static int run_resident(HostCall *call) {");
    line(w, "resident.workspace = device_buffers[%d];", count);
    line(w, "resident.workspace_bytes = device_capacities[%d];", count);
    for (int i = 0; i < entry->program->dim_count; i++)
        line(w, "resident.dims.%s = call->dims[%d];", entry->program->fields[i], i);
    if (entry->plan->seeded)
        line(w, "resident.seed = call->seed;");
    Text arguments = {.arena = entry->arena};
    list_add(&arguments, "&resident");
    if (entry->program->has_state)
        list_add(&arguments, "&resident_state");
    for (int i = 0; i < count; i++) {
        const bool is_output = i >= entry->input_count;
        list_add(&arguments, "(%s)device_buffers[%d]",
                 port_type(entry, is_output, is_output ? i - entry->input_count : i), i);
    }
    line(w, "return execute(%s, call);", arguments.data);
    line(w, "}");
}

const char *write_mirrored_hosting(const Entry *entry, const KernelSet *kernels, Writer *w) {
    write_tables(entry, kernels, w);
    line(w, "static int load_resident(HostCall *call, DeviceQueue queue) {");
    line(w, "resident.%s = queue;", dialect_of(entry->program)->queue);
    line(w, entry->program->storage == STORED_BY_CALLER ? "resident.weights = call->weights;"
                                                        : "(void)call;");
    line(w, "return %s_load(&resident);", entry->program->prefix);
    line(w, "}");
    line(w, "static void unload_resident(void) {");
    line(w, "%s_unload(&resident);", entry->program->prefix);
    line(w, "}");
    write_run(entry, w);
    const bool has_state = entry->program->has_state;
    line(w,
         "static const Mirrored mirrored = {tempra_host_model, element_sizes, failure_table, "
         "device_buffers, device_capacities, &resident.driver_error, resident.loaded.log, "
         "resident.loaded.failure, load_resident, run_resident, unload_resident, %s, %d};",
         has_state ? "&resident_state.memory, resident_state.words, sizeof resident_state.words"
                   : "NULL, NULL, 0",
         has_state && only_appends_to_state(entry->plan));
    blank_line(w);
    if (has_state) {
        line(w, "static int fetch_for_host(void *state, void *copy) {");
        line(w, "return mirror_fetch(&mirrored, state, (MirroredState *)copy);");
        line(w, "}");
    }
    line(w, "static int execute_for_call(HostCall *call) {");
    line(w, "return mirror_run(&mirrored, call);");
    line(w, "}");
    line(w, "static void hold_for_host(int change) {");
    line(w, "mirror_hold(&mirrored, change);");
    line(w, "}");
    return "hold_for_host";
}
