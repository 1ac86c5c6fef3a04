// Epilogues, geometry and batches for every kernel with an anchor.
#include "backend/cpu/anchor.h"

#include "backend/cpu/forms/form.h"
#include "backend/cpu/weight_formats.h"
#include "emit/body.h"

enum { LONGEST_UNROLLED_EPILOGUE = 8 };

static const char *batch_offset(const Anchored *a, SizeScope *sizes, Access access) {
    Text sum = {.arena = a->arena};
    for (int i = 0; i < a->batch_axes; i++)
        add_product(sizes, &sum, arena_printf(a->arena, "i%d", i), access.strides[i]);
    return text_string(&sum);
}

static int dot_width(const Anchored *a) {
    return a->anchor->tiling.format ? elements_in_word(a->anchor->tiling.format) : 1;
}

Access operand_access(const Anchored *a, int operand) {
    Access access = a->kernel->operands.items[operand].access;
    if (operand || dot_width(a) == 1)
        return access;
    const int last = rank_of(a->anchor) - 1;
    Size *strides = arena_copy(a->arena, access.strides, (size_t)(last + 1) * sizeof(Size));
    for (int i = 0; i < last; i++)
        strides[i] = size_div(strides[i], fixed(dot_width(a)));
    access.strides = strides;
    return access;
}

const char *batch_pointer(const Anchored *a, int operand) {
    const char *offset = batch_offset(a, a->sizes, operand_access(a, operand));
    const char *cast = !operand && dot_width(a) > 1 ? "(const float *)" : "";
    return arena_printf(a->arena, "%sp%d%s%s", cast, operand, *offset ? " + " : "", offset);
}

// The offset at `row` and `column`.
static const char *epilogue_offset(const Anchored *a, SizeScope *sizes, Access access) {
    const Shape shape = a->kernel->shape;
    const int last = shape.rank - 1;
    Text sum = {.arena = a->arena};
    add_flat_offset(sizes, &sum, "row", access, shape, a->batch_axes, last);
    add_product(sizes, &sum, "column", access.strides[last]);
    return text_string(&sum);
}

void write_epilogue(const Anchored *a) {
    const Kernel *kernel = a->kernel;
    const int last = kernel->shape.rank - 1,
              first_own = a->anchor->input_count + (a->anchor->tiling.scratch > 0);
    Writer statements = {{.arena = a->arena}, 1}, *w = &a->function->helpers;
    SizeScope sizes = size_scope(a->arena, a->sizes->module, a->sizes->fields);
    Body body = body_new(&statements, &sizes, kernel, a->function->target);
    body.prefix = "c->";
    body.lanes = "lanes";
    const bool vectorised = a->function->target->lanes > 1;
    for (int k = first_own; k < (int)kernel->operands.count; k++) {
        body.offsets[k] = epilogue_offset(a, &sizes, operand_access(a, k));
        if (vectorised)
            body.lane_strides[k] = size_is(kernel->shape.dims[last], 1)
                                       ? fixed(0)
                                       : operand_access(a, k).strides[last];
    }
    if (vectorised)
        body_vectorise(&body, false);
    for (size_t t = 0; t < kernel->terms.count; t++)
        write_term(&body, (int)t);

    Text values = {.arena = a->arena};
    line(w, "typedef struct {");
    for (int k = first_own; k < (int)kernel->operands.count; k++) {
        line(w, "%sp%d;", operand_type(a->arena, &kernel->operands.items[k]), k);
        Text pointer = {.arena = a->arena};
        text_put(&pointer, batch_pointer(a, k));
        if (a->groups > 1)
            add_product(a->sizes, &pointer, "group",
                        size_mul(size_div(kernel->shape.dims[last], fixed(a->groups)),
                                 operand_access(a, k).strides[last]));
        list_add(&values, "%s", pointer.data);
    }
    for (size_t i = 0; i < sizes.atoms.count; i++) {
        line(w, "ptrdiff_t %s;", c_atom(&sizes, sizes.atoms.items[i]));
        list_add(&values, "%s", c_atom(a->sizes, sizes.atoms.items[i]));
    }
    line(w, "} @_context;");
    line(w, "INLINE void @_finish(const void *context, ptrdiff_t row, ptrdiff_t column, vfloat "
            "value, vint integer, int lanes) {");
    line(w, "const @_context *c = context;");
    for (size_t i = 0; i < sizes.atoms.count; i++)
        line(w, "const ptrdiff_t %s = c->%s;", c_atom(&sizes, sizes.atoms.items[i]),
             c_atom(&sizes, sizes.atoms.items[i]));
    line(w, "(void)row, (void)column, (void)value, (void)integer, (void)lanes;");
    text_put(&w->text, statements.text.data);
    line(w, "}");
    line(a->code, "const @_context context = {%s};", values.data);
}

// Requantisation is short too, on a processor that has an instruction for each of its terms.
static bool is_single_step(const Anchored *a, const Term *term) {
    const Target *target = a->function->target;
    const Type from = term->arg_count ? a->kernel->terms.items[term->args[0]].type : term->type;
    if (term->kind == TERM_GATHER || (term->kind == TERM_MAP && map_has(term->op, MAP_IS_LONG)))
        return false;
    if (fits_a_lane(term->type) || fits_a_lane(from))
        return target->instructions->evex && term->op != MAP_MULTIPLY_HIGH && term->op != MAP_DIV &&
               (term->kind != TERM_MAP || term->op != MAP_CAST || fits_a_lane(from));
    return term->kind == TERM_MAP ? term->op != MAP_CAST : term->type == TYPE_F32;
}

static bool has_short_epilogue(const Anchored *a) {
    const Kernel *kernel = a->kernel;
    int length = 0;
    for (size_t t = 0; t < kernel->terms.count; t++) {
        const Term *term = &kernel->terms.items[t];
        const bool moves = term->kind == TERM_LOAD || term->kind == TERM_STORE;
        const Size stride =
            moves ? operand_access(a, term->operand).strides[kernel->shape.rank - 1] : fixed(1);
        if (!is_single_step(a, term) || !(size_is(stride, 0) || size_is(stride, 1)))
            return false;
        length += term->kind != TERM_LITERAL && term->kind != TERM_ANCHOR;
    }
    return length <= (a->anchor->type == TYPE_F32 ? 1 : 2) * LONGEST_UNROLLED_EPILOGUE;
}

void open_batch_loops(const Anchored *a, bool kernel_splits) {
    const Shape shape = a->kernel->shape;
    const Size count = shape_span(shape, 0, a->batch_axes);
    if (!kernel_splits && size_highest(count) <= 1)
        a->function->shared = false;
    if (!a->function->shared || size_highest(count) <= 1) {
        for (int i = 0; i < a->batch_axes; i++)
            line(a->code, "for (ptrdiff_t i%d = 0; i%d < %s; i%d++) {", i, i,
                 c_size(a->sizes, shape.dims[i]), i);
        return;
    }
    line(a->code, "ptrdiff_t item = 0, end = %s;", c_size(a->sizes, count));
    line(a->code, kernel_splits ? "if (shares_evenly(end, parts)) {" : "{");
    line(a->code, "item = part_start(end, 1, part, parts);");
    line(a->code, "end = part_start(end, 1, part + 1, parts);");
    if (kernel_splits)
        line(a->code, "part = 0, parts = 1;");
    line(a->code, "}");
    line(a->code, "for (; item < end; item++) {");
    for (int i = 0; i < a->batch_axes; i++) {
        line(a->code, "const ptrdiff_t i%d = %s;", i,
             flat_position(a->sizes, "item", shape, 0, i, i + 1, a->batch_axes));
        line(a->code, "(void)i%d;", i);
    }
}

void close_loops(const Anchored *a) {
    while (a->code->depth > 1)
        line(a->code, "}");
}

void use_part(const Anchored *a, const char *part, bool condition) {
    if (condition)
        library_use(a->function->set->library, part);
}

void use_zeros(const Anchored *a, int64_t count) {
    a->function->set->zeros = max_int(a->function->set->zeros, count);
}

void write_parts(const Anchored *a) {
    use_part(a, "USES_THREADS", a->function->shared);
    use_part(a, "USES_LONG_EPILOGUES", !has_short_epilogue(a));
    line(a->code, ".unrolled = %d, %s,", has_short_epilogue(a), part_fields(a->function));
}

bool reaches_outside(const Anchored *a, int axis) {
    const Window window = a->anchor->windows[axis];
    const Size last_start = size_mul(size_plus(dim_of(a->anchor, axis + 1), -1), window.stride);
    const Size last = size_sub(
        size_add(last_start, size_mul(size_plus(window.taps, -1), window.dilation)), window.before);
    return size_highest(window.before) > 0 ||
           !size_at_most(size_plus(last, 1), dim_of(a->anchor->inputs[0], axis + 1));
}

void write_axis(const Anchored *a, const char *field, int axis, bool merged) {
    const Value anchor = a->anchor;
    Size fields[] = {fixed(1), fixed(0), fixed(1), fixed(1), fixed(1), fixed(1), fixed(0)};
    if (axis >= 0) {
        const Window window = anchor->windows[axis];
        const Size given[] = {dim_of(anchor->inputs[0], axis + 1),
                              operand_access(a, 0).strides[axis + 1],
                              dim_of(anchor, axis + 1),
                              merged ? fixed(1) : window.taps,
                              window.stride,
                              window.dilation,
                              window.before};
        for (size_t k = 0; k < COUNT_OF(fields); k++)
            fields[k] = given[k];
    }
    static const char *const names[] = {"size",   "step",     "count", "taps",
                                        "stride", "dilation", "before"};
    Text list = {.arena = a->arena};
    for (size_t k = 0; k < COUNT_OF(fields); k++)
        list_add(&list, ".%s = %s", names[k], c_size(a->sizes, fields[k]));
    line(a->code, ".%s = {%s},", field, list.data);
}

void write_geometry(const Anchored *a, bool merged) {
    const int spatial = rank_of(a->anchor) - 2;
    use_part(a, "USES_IMAGES", true);
    line(a->code, ".geometry = {");
    line(a->code, ".image_step = %s,", c_size(a->sizes, operand_access(a, 0).strides[0]));
    write_axis(a, "z", spatial - 3, false);
    write_axis(a, "y", spatial - 2, false);
    write_axis(a, "x", spatial - 1, merged);
    line(a->code, "},");
}

void write_anchor_kernel(KernelFunction *function) {
    const Value anchor = function->kernel->anchor;
    Anchored a = {.function = function,
                  .kernel = function->kernel,
                  .anchor = anchor,
                  .arena = function->sizes.arena,
                  .sizes = &function->sizes,
                  .code = &function->code,
                  .groups = 1};
    form_of(anchor)->write(&a);
}
