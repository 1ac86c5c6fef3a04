// A model's state in generated code: its part of the header, the functions that lay it out and
// reset it, and the steps of a run that read and update the words of kernels/common/state.h.
#include "emit/emitter.h"

#include "base/digest.h"
#include "kernels/common/state.h"

#include <inttypes.h>

static const Plan *plan_of(const Program *program) {
    return program->entries->plan;
}

static int first_word(const Program *program, size_t tensor) {
    return STATE_DIMS + program->dim_count + STATE_TENSOR_WORDS * (int)tensor;
}

int state_word_count(const Program *program) {
    return first_word(program, plan_of(program)->states.count);
}

static int64_t header_bytes(const Program *program) {
    return round_up(8 * (int64_t)state_word_count(program), BUFFER_ALIGNMENT);
}

const char *state_type(const Program *program) {
    return has_state_on_device(program)
               ? arena_printf(program->arena, "%s_state *", program->prefix)
               : "void *";
}

// The elements of the axes that lie outside that of the rows in memory, or inside it.
static Size span_of(const StateTensor *t, bool inside) {
    Size span = fixed(1);
    bool within = false;
    for (int i = 0; i < rank_of(t->input); i++) {
        if (t->order[i] != t->axis && within == inside)
            span = size_mul(span, dim_of(t->input, t->order[i]));
        within |= t->order[i] == t->axis;
    }
    return span;
}

static Size items_of(const StateTensor *t) {
    return size_mul(size_mul(span_of(t, false), span_of(t, true)),
                    t->axis < 0 ? fixed(1) : t->room);
}

static Size in_bytes(const StateTensor *t, Size items) {
    return size_times(items, (int64_t)type_bytes(t->input->type));
}

static Size bytes_of(const StateTensor *t) {
    return in_bytes(t, items_of(t));
}

// It tells this build's state from memory that was never reset, and from that of another layout.
static const char *mark_of(const Program *program) {
    Text text = {.arena = program->arena};
    text_printf(&text, "%d", program->dim_count);
    for (size_t i = 0; i < plan_of(program)->states.count; i++) {
        const StateTensor *t = &plan_of(program)->states.items[i];
        text_printf(&text, " %s %d %s %d %s", t->name, (int)t->input->type,
                    shape_text(program->arena, t->input->shape), t->axis,
                    size_text(program->arena, t->room));
        for (int axis = 0; axis < rank_of(t->input); axis++)
            text_printf(&text, " %d", t->order[axis]);
    }
    return arena_printf(program->arena, "INT64_C(0x%" PRIx64 ")",
                        checksum_of(0, text.data, text.length) >> 1 | 1);
}

static void describe_state(const Program *program, Writer *w) {
    const Plan *plan = plan_of(program);
    comment(w, "The state lies in one block of memory, aligned to 8 bytes or to 64 for speed. Copy "
               "its bytes to branch or to save it. It holds these inputs:");
    for (size_t i = 0; i < plan->states.count; i++) {
        const Value input = plan->states.items[i].input;
        comment(
            w, arena_printf(program->arena, "'%s', %s%s%s", plan->states.items[i].name,
                            type_name(input->type), shape_text(program->arena, input->shape),
                            plan->states.items[i].in_place ? "" : ", which each run copies whole"));
    }
}

static int64_t most_state_bytes(const Program *program) {
    int64_t most = header_bytes(program);
    for (size_t i = 0; i < plan_of(program)->states.count; i++)
        most = after_buffer(most, size_highest(bytes_of(&plan_of(program)->states.items[i])));
    return most;
}

void declare_state(const Program *program, Writer *w) {
    const char *prefix = program->prefix;
    describe_state(program, w);
    const int64_t most = most_of_paths(program, most_state_bytes);
    if (!program->dim_count || most <= INT32_MAX)
        line(w, "#define %s_%sSTATE_BYTES %" PRId64, program->macro_prefix,
             program->dim_count ? "MAX_" : "", most);
    blank_line(w);
    const bool on_device = has_state_on_device(program);
    if (on_device) {
        program->emitter->declare_state(program, w);
    } else if (!program->dim_count) {
        comment(w, "Starts a stream, from zeros. Returns a status.");
        line(w, "int %s_reset(void *state);", prefix);
        blank_line(w);
    }
    if (!program->dim_count)
        return;
    comment(w, "The size of a state, or 0 if the dimensions are not valid. Give each the most that "
               "it will be: the length of a full cache, and that of the longest block. Any other "
               "that the state has, such as the batch, must stay as it is given.");
    line(w, "size_t %s_state_bytes(const %s_dims *most);", prefix, prefix);
    if (!on_device) {
        comment(
            w,
            "Starts a stream in that many bytes, from zeros and empty caches. Returns a status.");
        line(w, "int %s_reset(void *state, const %s_dims *most);", prefix, prefix);
    }
    comment(w, "Sets the dimensions that the state has, such as a cache's length, to their present "
               "sizes. A run ignores its context's value of one that no argument has.");
    line(w, "void %s_state_dims(const %sstate, %s_dims *dims);", prefix, state_type(program),
         prefix);
    blank_line(w);
}

static void write_lay_out(const Program *program, Writer *w) {
    const Plan *plan = plan_of(program);
    SizeScope scope = size_scope(program->arena, plan->module, program->fields);
    Writer statements = {{.arena = program->arena}, 1};
    for (size_t i = 0; i < plan->states.count; i++) {
        const StateTensor *t = &plan->states.items[i];
        if (program->emitter->most_elements) {
            line(&statements, "if (%s > %" PRId64 ") {", c_checked_size(&scope, items_of(t)),
                 program->emitter->most_elements);
            line(&statements, "return 0;");
            line(&statements, "}");
        }
        line(&statements, "end = place_state(words, %d, end, %s, %s, %d);", first_word(program, i),
             c_checked_size(&scope, t->room), c_checked_size(&scope, bytes_of(t)),
             !t->grows && !has_state_on_device(program));
    }
    comment(w, "Returns the size of a state, or 0. With `words`, it also resets that.");
    line(w, "static size_t lay_out_state(int64_t *words%s) {",
         program->dim_count ? arena_printf(program->arena, ", const %s_dims *dims", program->prefix)
                            : "");
    for (int i = 0; i < program->dim_count; i++) {
        const Atom *dim = size_as_atom(program->dims[i]);
        const DimRole role = plan->dim_roles[i];
        line(w, "if (dims->%s < %" PRId64 " || dims->%s > %" PRId64 ") {", program->fields[i],
             role.in_state ? dim->lowest : 0, program->fields[i], dim->highest);
        line(w, "return 0;");
        line(w, "}");
    }
    declare_atoms(w, &scope, "dims->");
    line(w, "int64_t end = %" PRId64 ";", header_bytes(program));
    text_put(&w->text, statements.text.data);
    line(w, "return is_addressable(end) ? (size_t)end : 0;");
    line(w, "}");
}

void write_state_functions(const Program *program, Writer *w) {
    const DimRole *roles = plan_of(program)->dim_roles;
    const char *prefix = program->prefix, *most = program->dim_count ? ", most" : "";
    write_lay_out(program, w);
    Arena *arena = program->arena;
    const char *bounds = arena_printf(arena, "const %s_dims *most", prefix);
    const bool on_device = has_state_on_device(program);
    const char *parameters = *most ? arena_printf(arena, "void *state, %s", bounds) : "void *state";
    if (on_device)
        line(w, "static int start_state(%s) {", parameters);
    else
        open_exported(program, w,
                      (Exported){"int ", public_name(program, "reset"), parameters,
                                 *most ? "state, most" : "state"});
    line(w, "int64_t *words = (int64_t *)state;");
    line(w, "if (!is_state_aligned(state)) {");
    line(w, "return STATUS_STATE;");
    line(w, "}");
    line(w, "if (!lay_out_state(NULL%s)) {", most);
    line(w, "return STATUS_DIMENSION;");
    line(w, "}");
    line(w, "lay_out_state(words%s);", most);
    for (int i = 0; i < program->dim_count; i++)
        line(w, "words[%d] = %s;", STATE_DIMS + i,
             roles[i].grows ? "0" : arena_printf(program->arena, "most->%s", program->fields[i]));
    line(w, "words[STATE_MARK] = %s;", mark_of(program));
    line(w, "return STATUS_OK;");
    line(w, "}");
    if (!*most)
        return;
    open_exported(program, w,
                  (Exported){"size_t ", public_name(program, "state_bytes"), bounds, "most"});
    line(w, "return lay_out_state(NULL, most);");
    line(w, "}");
    open_exported(
        program, w,
        (Exported){"void ", public_name(program, "state_dims"),
                   arena_printf(arena, "const %sstate, %s_dims *dims", state_type(program), prefix),
                   "state, dims"});
    line(w, "(void)state, (void)dims;");
    for (int i = 0; i < program->dim_count; i++)
        if (roles[i].in_state)
            line(w, "dims->%s = %s[%d];", program->fields[i],
                 on_device ? "state->words" : "((const int64_t *)state)", STATE_DIMS + i);
    line(w, "}");
}

void write_state_prologue(Run *run) {
    const Program *program = run->entry->program;
    line(run->w, "int64_t *const words = %s;",
         has_state_on_device(program) ? "state ? state->words : NULL" : "(int64_t *)state");
    fail_if(run,
            arena_printf(run->arena, "!is_state_aligned(words) || words[STATE_MARK] != %s",
                         mark_of(program)),
            "STATUS_STATE", NULL, "reset it, since a run has failed in the middle of changing it");
    if (!program->dim_count)
        return;
    line(run->w, "%s_dims dims = context->dims;", program->prefix);
    line(run->w, "%s_state_dims(state, &dims);", program->prefix);
    for (int i = 0; i < program->dim_count; i++) {
        const DimRole role = plan_of(program)->dim_roles[i];
        if (role.in_state && role.given)
            fail_if(run,
                    arena_printf(run->arena, "dims.%s != context->dims.%s", program->fields[i],
                                 program->fields[i]),
                    "STATUS_DIMENSION", NULL,
                    arena_printf(run->arena, "'%s' must be as the state has it, until a reset",
                                 printable(run->arena, size_as_atom(program->dims[i])->name)));
    }
}

const char *state_offset(const Run *run, const Buffer *buffer) {
    return arena_printf(run->arena, "words[%d]",
                        first_word(run->entry->program, (size_t)buffer->index) + STATE_OFFSET);
}

const char *state_address(const Run *run, const Buffer *buffer) {
    return arena_printf(run->arena, "(%s *)((char *)state + %s)", c_type(buffer->type),
                        state_offset(run, buffer));
}

static void write_slide(Run *run, const StateTensor *t, int first) {
    SizeScope *sizes = &run->sizes;
    line(run->w, "if (words[%d] + %s > %s) {", first + STATE_HEAD, c_size(sizes, t->extent),
         c_size(sizes, t->rows));
    const Rewind rewind = {span_of(t, false), t->rows, dim_of(t->input, t->axis), span_of(t, true),
                           arena_printf(run->arena, "words[%d]", first + STATE_HEAD)};
    if (has_state_on_device(run->entry->program))
        run->entry->program->emitter->write_rewind(run, t->buffer, rewind);
    else
        line(run->w, "rewind_state(words, %d, %s, %s, %s);", first, c_size(sizes, rewind.runs),
             c_size(sizes, rewind.kept), c_size(sizes, in_bytes(t, rewind.row_items)));
    line(run->w, "}");
    line(run->w, "%s = words[%d];", c_size(sizes, t->head), first + STATE_HEAD);
}

void write_state_step(Run *run, const Step *step) {
    const Program *program = run->entry->program;
    const Plan *plan = plan_of(program);
    Table done = {.arena = run->arena};
    for (size_t i = 0; i < plan->states.count; i++) {
        const StateTensor *t = &plan->states.items[i];
        const int first = first_word(program, i);
        const Size once = step->kind == STEP_OPEN_STATE ? t->rows
                          : t->grows                    ? dim_of(t->input, t->axis)
                                                        : fixed(0);
        const bool is_new = !size_is_fixed(once) && !table_find(&done, &once, sizeof once);
        table_store(&done, &once, sizeof once, t);
        if (step->kind == STEP_OPEN_STATE && is_new)
            line(run->w, "%s = words[%d];", c_size(&run->sizes, t->rows), first + STATE_ROWS);
        if (step->kind == STEP_SLIDE_STATE && t->slides)
            write_slide(run, t, first);
        if (step->kind == STEP_CLOSE_STATE && t->slides)
            line(run->w, "words[%d] += %s;", first + STATE_HEAD, c_size(&run->sizes, t->shift));
        if (step->kind == STEP_CLOSE_STATE && is_new)
            line(run->w, "words[%d] = %s;",
                 STATE_DIMS + free_dim_index(plan->module, size_as_atom(once)),
                 c_size(&run->sizes, t->length));
    }
    if (step->kind == STEP_SPOIL_STATE || step->kind == STEP_CLOSE_STATE)
        line(run->w, "words[STATE_MARK] = %s;",
             step->kind == STEP_SPOIL_STATE ? "0" : mark_of(program));
}
