// State on a GPU. Its tensors lie in one block on the device, at the offsets that they would have
// on a CPU. The words that say how long they are stay on the host, which sizes the launches.
#include "backend/gpu/dialect.h"

static const char *reset_parameters(const Program *program) {
    const char *prefix = program->prefix;
    return arena_printf(
        program->arena, "%s_context *context, %s_state *state%s", prefix, prefix,
        program->dim_count ? arena_printf(program->arena, ", const %s_dims *most", prefix) : "");
}

void declare_gpu_state(const Program *program, Writer *w) {
    line(w, "typedef struct {");
    line(w, "%smemory; /* On the device, aligned to 8 bytes. Set it before a reset. */",
         dialect_of(program)->memory);
    line(w, "int64_t words[%d]; /* What the host must know of it. A copy needs both. */",
         state_word_count(program));
    line(w, "} %s_state;", program->prefix);
    comment(w, "Starts a stream, from zeros and empty caches. It only queues the clearing of the "
               "memory, and returns a status. A failure that waiting reports calls for a reset.");
    line(w, "int %s_reset(%s);", program->prefix, reset_parameters(program));
    blank_line(w);
}

void write_gpu_reset(const Program *program, Writer *w) {
    const char *most = program->dim_count ? ", most" : "";
    line(w, "int %s_reset(%s) {", program->prefix, reset_parameters(program));
    line(w, "const Device device = device_of(context);");
    line(w, "const size_t bytes = lay_out_state(NULL%s);", most);
    line(w, "if (!bytes) {");
    line(w, "return STATUS_DIMENSION;");
    line(w, "}");
    line(w, "if (!state || !device_can_use(state->memory, bytes)) {");
    line(w, "return STATUS_STATE;");
    line(w, "}");
    line(w, "state->words[STATE_MARK] = 0;");
    line(w, "const int status = device_clear(&device, state->memory, bytes);");
    line(w, "return status ? status : start_state(state->words%s);", most);
    line(w, "}");
}

bool only_appends_to_state(const Plan *plan) {
    bool appends = true;
    for (size_t i = 0; i < plan->states.count; i++)
        appends &= plan->states.items[i].in_place && !plan->states.items[i].slides;
    for (size_t i = 0; i < plan->steps.count; i++)
        appends &= plan->steps.items[i].kind != STEP_SPOIL_STATE;
    return appends;
}
