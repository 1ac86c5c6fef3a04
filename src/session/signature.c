// Matches a caller's tensors to a model's inputs.
#include "session/signature.h"

#include "base/text.h"

#include <inttypes.h>
#include <string.h>

const char *signature_describe(Arena *arena, const HostTensor *tensor) {
    Text text = {.arena = arena};
    text_printf(&text, "%s[", type_name((Type)tensor->type));
    for (int i = 0; i < tensor->rank; i++)
        text_printf(&text, "%s%s", i ? ", " : "", printable(arena, tensor->axes[i].text));
    text_put(&text, "]");
    return text_string(&text);
}

static const char *list_inputs(Arena *arena, const HostModel *model) {
    Text text = {.arena = arena};
    text_put(&text, model->input_count ? "the model takes" : "the model takes no inputs");
    for (int i = 0; i < model->input_count; i++)
        text_printf(&text, "%s '%s' %s", i ? "," : "", printable(arena, model->inputs[i].name),
                    signature_describe(arena, &model->inputs[i]));
    return text_string(&text);
}

// Callers mostly keep the model's order, so the search starts at `hint`.
static size_t find_input(Arena *arena, const HostModel *model, const char *name, size_t hint) {
    const size_t count = (size_t)model->input_count;
    for (size_t i = 0; i < count; i++)
        if (strcmp(model->inputs[(hint + i) % count].name, name) == 0)
            return (hint + i) % count;
    fail(arena_errors(arena), ERROR_INPUT, "there is no input named '%s'; %s",
         printable(arena, name), list_inputs(arena, model));
}

static void put_in_order(Arena *arena, const HostModel *model, const tempra_tensor *given,
                         size_t given_count, const tempra_tensor **ordered) {
    const size_t count = (size_t)model->input_count;
    for (size_t i = 0; i < count; i++)
        ordered[i] = NULL;
    for (size_t i = 0; i < given_count; i++) {
        if (!given[i].name)
            continue;
        const size_t place = find_input(arena, model, given[i].name, i);
        if (ordered[place])
            fail(arena_errors(arena), ERROR_INPUT, "input '%s' is given twice",
                 printable(arena, given[i].name));
        ordered[place] = &given[i];
    }
    if (given_count > count)
        fail(arena_errors(arena), ERROR_INPUT, "too many inputs (%zu); %s", given_count,
             list_inputs(arena, model));
    size_t next = 0;
    for (size_t place = 0; place < count; place++) {
        if (ordered[place])
            continue;
        while (next < given_count && given[next].name)
            next++;
        if (next == given_count)
            fail(arena_errors(arena), ERROR_INPUT, "input '%s' is missing; %s",
                 printable(arena, model->inputs[place].name), list_inputs(arena, model));
        ordered[place] = &given[next++];
    }
}

static _Noreturn void fail_misfit(Arena *arena, const HostTensor *wanted,
                                  const tempra_tensor *given, const char *reason) {
    tempra_tensor named = *given;
    named.name = wanted->name;
    const Tensor tensor = tensor_from_view(arena, &named);
    fail(arena_errors(arena), ERROR_INPUT, "input '%s' must be %s, but is %s: %s",
         printable(arena, wanted->name), signature_describe(arena, wanted),
         tensor_describe(arena, &tensor), reason);
}

static const char *first_input_with(const HostModel *model, int dim) {
    for (int i = 0; i < model->input_count; i++)
        for (int axis = 0; axis < model->inputs[i].rank; axis++)
            if (model->inputs[i].axes[axis].dim == dim)
                return model->inputs[i].name;
    return "";
}

// Returns why the size does not fit the axis, or NULL.
static const char *bind_axis(Arena *arena, const HostModel *model, const HostAxis *axis, int index,
                             int64_t size, int64_t *dims) {
    if (axis->dim < 0)
        return size == axis->size ? NULL : arena_printf(arena, "axis %d differs", index);
    const HostDim *dim = &model->dims[axis->dim];
    if (size < dim->lowest || size > dim->highest)
        return arena_printf(arena, "%s must be at %s %" PRId64, printable(arena, dim->name),
                            size < dim->lowest ? "least" : "most",
                            size < dim->lowest ? dim->lowest : dim->highest);
    if (dims[axis->dim] >= 0 && dims[axis->dim] != size)
        return arena_printf(arena, "%s is already %" PRId64 " in input '%s'",
                            printable(arena, dim->name), dims[axis->dim],
                            printable(arena, first_input_with(model, axis->dim)));
    dims[axis->dim] = size;
    return NULL;
}

static void match_input(Arena *arena, const HostModel *model, const HostTensor *wanted,
                        const tempra_tensor *given, int64_t *dims) {
    if (given->type != wanted->type)
        fail_misfit(arena, wanted, given, "the element type differs");
    if (given->rank != wanted->rank || (given->rank && !given->dims))
        fail_misfit(arena, wanted, given, "the rank differs");
    for (int i = 0; i < given->rank; i++) {
        const char *reason = bind_axis(arena, model, &wanted->axes[i], i, given->dims[i], dims);
        if (reason)
            fail_misfit(arena, wanted, given, reason);
    }
    const Type type = (Type)given->type;
    const int64_t count = checked_count(arena_errors(arena), type, given->rank, given->dims);
    if (given->bytes != (uint64_t)count * type_bytes(type) || (given->bytes && !given->data))
        fail_misfit(arena, wanted, given, "its size in bytes is wrong");
}

int64_t signature_default_size(const HostDim *dim) {
    return min_int(max_int(dim->lowest, 1), dim->highest);
}

void signature_match(Arena *arena, const HostModel *model, const tempra_tensor *given,
                     size_t given_count, const tempra_tensor **ordered, int64_t *dims) {
    put_in_order(arena, model, given, given_count, ordered);
    for (int i = 0; i < model->dim_count; i++)
        dims[i] = -1;
    for (int i = 0; i < model->input_count; i++)
        match_input(arena, model, &model->inputs[i], ordered[i], dims);
    for (int i = 0; i < model->dim_count; i++)
        dims[i] = dims[i] < 0 ? signature_default_size(&model->dims[i]) : dims[i];
}

static void narrow_dim(Arena *arena, HostDim *dim, int64_t size, bool is_bound) {
    if (size < dim->lowest || (!is_bound && size > dim->highest))
        fail(arena_errors(arena), ERROR_INPUT,
             "%s cannot be %" PRId64 "; the library was built for %" PRId64 " to %" PRId64,
             printable(arena, dim->name), size, dim->lowest, dim->highest);
    dim->highest = min_int(dim->highest, size);
    dim->lowest = is_bound ? dim->lowest : size;
}

static void narrow_to_shape(Arena *arena, const HostModel *model, HostDim *dims,
                            const InputBinding *binding) {
    const HostTensor *input = &model->inputs[find_input(arena, model, binding->input, 0)];
    bool fits = binding->tensor.rank == input->rank;
    for (int i = 0; fits && i < input->rank; i++) {
        if (input->axes[i].dim >= 0)
            narrow_dim(arena, &dims[input->axes[i].dim], binding->tensor.dims[i], false);
        else
            fits = input->axes[i].size == binding->tensor.dims[i];
    }
    if (!fits)
        fail(arena_errors(arena), ERROR_INPUT, "--shape contradicts input '%s', which is %s",
             printable(arena, input->name), signature_describe(arena, input));
}

void signature_narrow(Arena *arena, HostModel *model, const Bindings *bindings) {
    HostDim *dims = arena_copy(arena, model->dims, (size_t)model->dim_count * sizeof *dims);
    model->dims = dims;
    for (size_t i = 0; i < bindings->dims.count; i++) {
        const DimBinding *binding = &bindings->dims.items[i];
        int found = 0;
        while (found < model->dim_count && strcmp(dims[found].name, binding->name) != 0)
            found++;
        if (found == model->dim_count)
            fail(arena_errors(arena), ERROR_INPUT, "there is no free dimension named '%s'; %s",
                 printable(arena, binding->name), list_inputs(arena, model));
        narrow_dim(arena, &dims[found], binding->size, binding->is_bound);
    }
    for (size_t i = 0; i < bindings->shapes.count; i++)
        narrow_to_shape(arena, model, dims, &bindings->shapes.items[i]);
}

static void fill_at_random(Tensor *tensor, uint64_t *state) {
    const int64_t count = tensor_count(tensor);
    const bool is_byte = type_is_integer(tensor->type) && type_bytes(tensor->type) == 1;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits = mix_bits(*state += 0x9e3779b97f4a7c15u);
        if (type_is_float(tensor->type))
            tensor_set_real(tensor, i, (double)(bits >> 40) / (1 << 23) - 1);
        else
            tensor_set_integer(tensor, i, (int64_t)(bits & (is_byte ? 0xff : 1)));
    }
}

void signature_sample(Arena *arena, const HostModel *model, uint64_t seed, tempra_tensors **list) {
    Errors *errors = arena_errors(arena);
    *list = tensors_new(errors, (size_t)model->input_count);
    for (int i = 0; i < model->input_count; i++) {
        const HostTensor *input = &model->inputs[i];
        Tensor tensor = {.type = (Type)input->type, .rank = input->rank};
        for (int axis = 0; axis < input->rank; axis++) {
            const HostAxis *from = &input->axes[axis];
            tensor.dims[axis] =
                from->dim < 0 ? from->size : signature_default_size(&model->dims[from->dim]);
        }
        checked_count(errors, tensor.type, tensor.rank, tensor.dims);
        const tempra_tensor shape = tensor_view(&tensor, input->name);
        tensor.data = tensors_set(errors, *list, (size_t)i, &shape, true);
        fill_at_random(&tensor, &seed);
    }
}
