// The function of one plan: its control flow and its sizes. The back end writes the work.
#include "emit/emitter.h"

#include <inttypes.h>

const char *argument_name(Run *run, const Buffer *buffer) {
    const bool is_input = buffer->kind == BUFFER_INPUT;
    (is_input ? run->inputs_used : run->outputs_used)[buffer->index] = true;
    return arena_printf(run->arena, "%s_%s", is_input ? "in" : "out",
                        (is_input ? run->entry->inputs : run->entry->outputs)[buffer->index].name);
}

static const char *buffer_address(Run *run, const Buffer *buffer) {
    const char *type = c_type(buffer->type);
    switch (buffer->kind) {
    case BUFFER_INPUT:
    case BUFFER_OUTPUT: return argument_name(run, buffer);
    case BUFFER_STATE: return state_address(run, buffer);
    case BUFFER_WEIGHT:
        return arena_printf(run->arena, "(const %s *)(weights + %" PRId64 ")", type,
                            (buffer->owner ? buffer->owner : buffer)->offset);
    case BUFFER_FIXED:
        return arena_printf(run->arena, "(%s *)(memory + %" PRId64 ")", type, buffer->offset);
    case BUFFER_SIZED:
        return arena_printf(run->arena, "(%s *)(memory + offsets[%d])", type, buffer->index);
    case BUFFER_GROWING:
        return arena_printf(run->arena, "(%s *)(memory + growing[%d].offset)", type, buffer->index);
    case BUFFER_COUNTER: break;
    }
    return "0";
}

const char *address(Run *run, Access access) {
    const char *start = buffer_address(run, access.buffer);
    return size_is(access.offset, 0)
               ? start
               : arena_printf(run->arena, "%s + %s", start, c_size(&run->sizes, access.offset));
}

void fail_if(Run *run, const char *condition, const char *status, const Origin *origin,
             const char *why) {
    line(run->w, "if (%s) {", condition);
    write_failure(run->entry, run->w, status, origin, why);
    line(run->w, "}");
}

void write_checked_call(Run *run, const char *call, const Origin *origin, const char *why) {
    fail_if(run, arena_printf(run->arena, "(status = %s) != STATUS_OK", call), "status", origin,
            why);
}

static void write_work(Run *run, const Step *step) {
    const Kernel *kernel = step->kernel;
    const char *nodes = step_nodes(run->arena, step);
    if (*nodes)
        comment(run->w, nodes);
    if (is_profiled(run))
        line(run->w, "started = host_clock(host);");
    run->entry->program->emitter->write_work(run, step);
    const Size operations =
        kernel && !size_overflowed(kernel->operations) ? kernel->operations : fixed(0);
    if (is_profiled(run))
        line(run->w, "host_record(host, %d, started, %s);", run->kernel_count++,
             c_checked_size(&run->sizes, operations));
}

// A step with a node sets the sizes of a stacked output, which must not change between iterations.
static void write_assignment(Run *run, const Step *step) {
    const Size *pairs = step->sizes.items;
    line(run->w, "{");
    for (size_t i = 0; i < step->sizes.count; i += 2)
        line(run->w, "const int64_t next%zu = %s;", i / 2,
             c_checked_size(&run->sizes, pairs[i + 1]));
    for (size_t i = 0; i < step->sizes.count; i += 2) {
        const char *symbol = c_size(&run->sizes, pairs[i]);
        if (step->node) {
            const char *changes = arena_printf(
                run->arena, "%s > 0 && %s != next%zu",
                c_size(&run->sizes, step->node->symbols[LOOP_COMPLETED]), symbol, i / 2);
            fail_if(run, changes, "STATUS_DIMENSION", step->node->origin,
                    "an output changes shape between iterations");
        }
        line(run->w, "%s = next%zu;", symbol, i / 2);
    }
    line(run->w, "}");
}

static void write_loop_start(Run *run, const Step *step) {
    const Value node = step->node;
    const char *done = c_size(&run->sizes, node->symbols[LOOP_COMPLETED]),
               *trips = c_checked_size(&run->sizes, node->sizes[0]);
    const char *condition =
        node->as.conditional
            ? arena_printf(run->arena, " && *(%s)", address(run, step->accesses.items[0]))
            : "";
    line(run->w, "for (%s = 0; %s < %s%s; %s++) {", done, done, trips, condition, done);
    const char *iteration = c_size(&run->sizes, node->symbols[LOOP_ITERATION]);
    if (node->as.reversed)
        line(run->w, "%s = %s - 1 - %s;", iteration, trips, done);
    else
        line(run->w, "%s = %s;", iteration, done);
}

static void write_move(Run *run, const Step *step) {
    const Access from = step->accesses.items[0], to = step->accesses.items[1];
    line(run->w, "move_%s(%s, %s, %" PRId64 ");", size_is(to.offset, 0) ? "down" : "up",
         address(run, to), address(run, from), step->sizes.items[0].constant);
}

static void write_turns_start(Run *run, const Step *step) {
    Text order = {.arena = run->arena};
    int64_t highest = 0;
    for (size_t i = 0; i < step->sizes.count; i++) {
        list_add(&order, "%" PRId64, step->sizes.items[i].constant);
        highest = max_int(highest, step->sizes.items[i].constant);
    }
    comment(run->w, "These kernels take turns, a few lines at a time.");
    line(run->w, "{");
    line(run->w, "static const %s turns[] = {%s};", highest > UINT8_MAX ? "uint32_t" : "uint8_t",
         order.data);
    line(run->w, "for (size_t turn = 0; turn < %zu; turn++) {", step->sizes.count);
    line(run->w, "switch (turns[turn]) {");
}

static void write_case_end(Run *run) {
    line(run->w, "break;");
    line(run->w, "}");
}

// At the pause, or at the end without a step.
static void write_results(Run *run, const Step *pause) {
    const Entry *entry = run->entry;
    const Module *module = entry->plan->module;
    for (int k = pause ? 0 : module->forward_outputs;
         k < (pause ? module->forward_outputs : entry->output_count); k++) {
        const Port *port = &entry->outputs[k];
        if (!port->data_dependent)
            continue;
        line(run->w, "out_%s->data = %s;", port->name,
             buffer_address(run, entry->plan->outputs[k]));
        for (int i = 0; i < rank_of(port->value); i++)
            line(run->w, "out_%s->shape[%d] = %s;", port->name, i,
                 c_checked_size(&run->sizes, dim_of(port->value, i)));
    }
    if (entry->plan->seeded && (pause || !module->pauses))
        line(run->w, "context->seed++;");
}

static void write_step(Run *run, const Step *step) {
    const Value node = step->node;
    const Emitter *emitter = run->entry->program->emitter;
    const Access *first = step->accesses.items;
    switch (step->kind) {
    case STEP_KERNEL:
    case STEP_CALL: write_work(run, step); break;
    case STEP_FILL: emitter->write_fill(run, step); break;
    case STEP_BIND: {
        const Atom *symbol = size_as_atom(node->symbols[0]);
        const char *name = c_atom(&run->sizes, symbol);
        const char *value = emitter->fetch
                                ? emitter->fetch(run, step)
                                : arena_printf(run->arena, "*(%s)", address(run, *first));
        line(run->w, "%s = min_signed(max_signed(%s, %" PRId64 "), %" PRId64 ");", name, value,
             symbol->lowest, symbol->highest);
        break;
    }
    case STEP_OPEN_STATE:
    case STEP_SLIDE_STATE:
    case STEP_SPOIL_STATE:
    case STEP_CLOSE_STATE: write_state_step(run, step); break;
    case STEP_ROOM:
    case STEP_REQUIRE:
        if (!is_checked_first(step))
            fail_if(run,
                    arena_printf(run->arena, "%s < 0", c_checked_size(&run->sizes, node->sizes[0])),
                    status_name(node->as.status), node->origin, node->text);
        break;
    case STEP_CHECK: emitter->write_check(run, step); break;
    case STEP_ASSIGN: write_assignment(run, step); break;
    case STEP_RESERVE: {
        const char *bytes = c_checked_size(&run->sizes, step->sizes.items[0]);
        const char *call =
            arena_printf(run->arena, "grow(&tail, &growing[%d], %s, %s)", first->buffer->index,
                         bytes, c_checked_size(&run->sizes, step->sizes.items[1]));
        write_checked_call(run, call, NULL, "a tensor does not fit the workspace");
        break;
    }
    case STEP_PAUSE:
        write_results(run, step);
        write_pause(run->entry, run->w, &run->sizes);
        break;
    case STEP_MOVE: write_move(run, step); break;
    case STEP_TURNS: write_turns_start(run, step); break;
    case STEP_CASE:
        if (!size_is(step->sizes.items[0], 0))
            write_case_end(run);
        line(run->w, "case %" PRId64 ": {", step->sizes.items[0].constant);
        break;
    case STEP_END_TURNS:
        write_case_end(run);
        line(run->w, "}");
        line(run->w, "}");
        line(run->w, "}");
        break;
    case STEP_IF: line(run->w, "if (%s) {", emitter->condition(run, step)); break;
    case STEP_ELSE: line(run->w, "} else {"); break;
    case STEP_LOOP: write_loop_start(run, step); break;
    case STEP_END: line(run->w, "}"); break;
    }
}

// Sizes that follow from those found mid-run are computed afresh before each step that uses them.
static void write_with_sizes(Run *run, Writer *w, void (*write)(Run *, const Step *),
                             const Step *step) {
    const Entry *entry = run->entry;
    run->arena = arena_child(entry->arena);
    Writer statements = {{.arena = run->arena}, w->depth};
    run->w = &statements;
    run->sizes = size_scope(run->arena, entry->plan->module, entry->program->fields);
    write(run, step);
    complete_scope(&run->sizes);
    for (size_t i = 0; i < run->sizes.atoms.count; i++) {
        const Atom *atom = run->sizes.atoms.items[i];
        const char *name = c_atom(&run->all, atom);
        if (atom->found && atom->kind != ATOM_FOUND)
            line(w, "%s = %s;", name, c_atom_value(&run->sizes, atom));
    }
    text_put(&w->text, text_string(&statements.text));
    w->depth = statements.depth;
    arena_free(run->arena);
}

// The offset at which the part of the workspace that is laid out beforehand ends.
static const char *laid_out_end(const Plan *plan, Arena *arena) {
    return plan->module->free_dims.count ? arena_printf(arena, "offsets[%zu]", plan->slots.count)
                                         : arena_printf(arena, "%" PRId64, plan->fixed_bytes);
}

static const char *dims_of_run(const Entry *entry) {
    return entry->program->has_state ? "dims" : "context->dims";
}

void write_workspace_check(Run *run, const char *usable) {
    const Entry *entry = run->entry;
    Writer *w = run->w;
    const char *end = laid_out_end(entry->plan, run->arena);
    if (entry->program->dim_count) {
        line(w, "int64_t offsets[%zu];", entry->plan->slots.count + 1);
        line(w, "if ((status = %s(&%s, offsets%s)) != STATUS_OK) {", own_name(entry, "lay_out"),
             dims_of_run(entry), entry->hosted ? ", host" : "");
        line(w, "return status;");
        line(w, "}");
    }
    if (entry->program->has_context) {
        line(w, "if (!%s || context->workspace_bytes < (size_t)%s + %d) {", usable, end,
             program_alignment(entry->program));
        line(w, "context->workspace_needed = (size_t)%s + %d;", end,
             program_alignment(entry->program));
        line(w, "return STATUS_WORKSPACE;");
        line(w, "}");
    }
}

static void write_prologue(Run *run, Writer *w) {
    const Entry *entry = run->entry;
    run->w = w;
    run->arena = entry->arena;
    line(w, "int status = STATUS_OK;");
    if (entry->plan->module->pauses && entry->hosted)
        line(w, "const int phase = host ? host->phase : 0;");
    if (entry->program->has_state)
        write_state_prologue(run);
    entry->program->emitter->start_run(run);
    if (entry->plan->growing_slots) {
        line(w, "Tail tail = {memory, %s, context->workspace_bytes, &context->workspace_needed};",
             laid_out_end(entry->plan, run->arena));
        line(w, "Growing growing[%d] = {{0, 0}};", entry->plan->growing_slots);
    }
    const Permission *permission = run->kernels->permission;
    if (permission)
        fail_if(run, permission->refused, "STATUS_SYSTEM", NULL, permission->why);
    if (entry->plan->seeded)
        line(w, "uint64_t seed = context->seed;");
    if (entry->plan->module->pauses) {
        line(w, "uint64_t mark = 0;");
        line(w, "if (phase == %d) {", PHASE_BACKWARD);
        line(w, "memcpy(&mark, memory, 8);");
        line(w, "}");
    }
    // Whatever else runs here spoils what a forward pass has left.
    if (entry->program->pauses && entry->program->has_context)
        line(w, "memset(memory, 0, context->workspace_bytes >= %d ? 8 : 0);",
             program_alignment(entry->program) + 8);
    else if (entry->program->pauses)
        line(w, "memset(memory, 0, 8);");
    Text unused = {.arena = entry->arena};
    list_add(&unused, "(void)memory%s", entry->hosted ? ", (void)host" : "");
    if (is_profiled(run)) {
        line(w, "double started = 0;");
        list_add(&unused, "(void)started");
    }
    for (int k = 0; k < entry->input_count; k++)
        if (!run->inputs_used[k])
            list_add(&unused, "(void)in_%s", entry->inputs[k].name);
    for (int k = 0; k < entry->output_count; k++)
        if (!run->outputs_used[k])
            list_add(&unused, "(void)out_%s", entry->outputs[k].name);
    line(w, "%s;", unused.data);
}

void write_run_function(const Entry *entry, KernelSet *kernels, Writer *w) {
    Arena *arena = entry->arena;
    const Plan *plan = entry->plan;
    Run run = {
        .entry = entry,
        .kernels = kernels,
        .all = size_scope(arena, plan->module, entry->program->fields),
        .externals = {.text = {.arena = arena}},
        .inputs_used = NEW_ARRAY(arena, bool, entry->input_count),
        .outputs_used = NEW_ARRAY(arena, bool, entry->output_count),
    };
    Writer steps = {{.arena = arena}, 1};
    if (plan->module->pauses)
        line(&steps, "if (phase != %d) {", PHASE_BACKWARD);
    for (size_t i = 0; i < plan->steps.count; i++)
        write_with_sizes(&run, &steps, write_step, &plan->steps.items[i]);
    write_with_sizes(&run, &steps, write_results, NULL);

    text_put(&w->text, text_string(&run.externals.text));
    if (entry->hosted)
        line(w, "static int execute(%s, HostCall *host) {",
             entry_parameters(entry, PHASE_BOTH, true));
    else if (plan->module->pauses)
        line(w, "static int %s(%s, int phase) {", own_name(entry, "phases"),
             entry_parameters(entry, PHASE_BOTH, true));
    else
        open_entry(entry, PHASE_BOTH, w);
    write_prologue(&run, w);
    declare_atoms(w, &run.all, arena_printf(arena, "%s.", dims_of_run(entry)));
    blank_line(w);
    text_put(&w->text, text_string(&steps.text));
    line(w, "return status;");
    line(w, "}");
    if (plan->module->pauses && !entry->hosted)
        write_phase_entries(entry, w);
}
