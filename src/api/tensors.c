// Tensors: their types, their files, and a description for people.
#include "api/api.h"

#include "base/text.h"
#include "onnx/tensor_file.h"

#include <inttypes.h>
#include <math.h>
#include <sys/stat.h>

enum { SHOWN_VALUES = 16 };

const char *tempra_type_name(int32_t type) {
    return type_name((Type)type);
}

size_t tempra_type_bytes(int32_t type) {
    return type_bytes((Type)type);
}

size_t tempra_tensors_count(const tempra_tensors *tensors) {
    return tensors->count;
}

const tempra_tensor *tempra_tensors_items(const tempra_tensors *tensors) {
    return tensors->items;
}

void tempra_tensors_free(tempra_tensors *tensors) {
    tensors_free(tensors);
}

typedef struct {
    const char *const *paths;
    size_t count;
    const tempra_tensor *written;
    tempra_tensors **read;
} FilesCall;

static void read_files(Arena *arena, void *data) {
    const FilesCall *call = data;
    Tensor *tensors = NEW_ARRAY(arena, Tensor, call->count);
    for (size_t i = 0; i < call->count; i++)
        tensors[i] = tensor_file_read(arena, call->paths[i], NULL);
    tempra_tensors *list = tensors_new(arena_errors(arena), call->count);
    list->arena = arena;
    for (size_t i = 0; i < call->count; i++)
        list->items[i] = tensor_view(&tensors[i], NULL);
    *call->read = list;
}

tempra_error *tempra_tensors_read(const char *const *paths, size_t count,
                                  tempra_tensors **tensors) {
    *tensors = NULL;
    return api_call(read_files, &(FilesCall){paths, count, NULL, tensors}, true);
}

static void write_files(Arena *arena, void *data) {
    const FilesCall *call = data;
    OutputFile **files = NEW_ARRAY(arena, OutputFile *, call->count);
    for (size_t i = 0; i < call->count; i++) {
        const Tensor tensor = tensor_from_view(arena, &call->written[i]);
        const char *directory = path_directory(arena, call->paths[i]);
        struct stat status;
        if (lstat(call->paths[i], &status) == 0 && S_ISDIR(status.st_mode))
            fail(arena_errors(arena), ERROR_SYSTEM, "cannot write %s: it is a folder",
                 printable(arena, call->paths[i]));
        make_directories(arena, directory, 0777);
        files[i] = output_open(arena, directory);
        npy_write(arena, files[i], &tensor);
        output_finish(files[i]);
    }
    for (size_t i = 0; i < call->count; i++)
        output_commit(files[i], path_name(call->paths[i]));
}

tempra_error *tempra_tensors_write(const char *const *paths, size_t count,
                                   const tempra_tensor *tensors) {
    return api_call(write_files, &(FilesCall){paths, count, tensors, NULL}, false);
}

static void put_element(Text *text, const Tensor *tensor, int64_t index) {
    const Scalar value = tensor_get(tensor, index);
    if (tensor->type == TYPE_BOOL)
        text_put(text, value.u ? "true" : "false");
    else if (type_is_float(tensor->type))
        text_printf(text, "%.7g", tensor_real(tensor, index));
    else if (type_is_signed(tensor->type))
        text_printf(text, "%" PRId64, value.i);
    else
        text_printf(text, "%" PRIu64, value.u);
}

static bool is_less(const Tensor *tensor, int64_t a, int64_t b) {
    if (type_is_float(tensor->type))
        return tensor_real(tensor, a) < tensor_real(tensor, b);
    const Scalar left = tensor_get(tensor, a), right = tensor_get(tensor, b);
    return type_is_signed(tensor->type) ? left.i < right.i : left.u < right.u;
}

static void put_range(Text *text, const Tensor *tensor, int64_t count) {
    int64_t lowest = -1, highest = -1, numbers = 0;
    double total = 0;
    for (int64_t i = 0; i < count; i++) {
        const double value = tensor_real(tensor, i);
        if (isnan(value))
            continue;
        lowest = lowest < 0 || is_less(tensor, i, lowest) ? i : lowest;
        highest = highest < 0 || is_less(tensor, highest, i) ? i : highest;
        total += value;
        numbers++;
    }
    text_put(text, "  ");
    if (numbers) {
        text_put(text, "min ");
        put_element(text, tensor, lowest);
        text_put(text, ", max ");
        put_element(text, tensor, highest);
        text_printf(text, " at index %" PRId64 ", mean %.7g", highest, total / (double)numbers);
    }
    if (numbers < count)
        text_printf(text, "%s%" PRId64 " NaN", numbers ? ", " : "", count - numbers);
    text_put(text, "\n");
}

typedef struct {
    const tempra_tensor *view;
    char **text;
} DescribeCall;

static void describe(Arena *arena, void *data) {
    const DescribeCall *call = data;
    const Tensor tensor = tensor_from_view(arena, call->view);
    const int64_t count = type_info(tensor.type)->class == CLASS_OTHER ? 0 : tensor_count(&tensor);
    Text text = {.arena = arena};
    if (call->view->name)
        text_printf(&text, "%s: ", printable(arena, call->view->name));
    text_printf(&text, "%s\n", tensor_describe(arena, &tensor));
    for (int64_t i = 0; i < min_int(count, SHOWN_VALUES); i++) {
        text_put(&text, i ? " " : "  ");
        put_element(&text, &tensor, i);
    }
    if (count)
        text_put(&text, count > SHOWN_VALUES ? " ...\n" : "\n");
    if (count > 1)
        put_range(&text, &tensor, count);
    *call->text = api_text(arena, text_string(&text));
}

tempra_error *tempra_tensor_describe(const tempra_tensor *tensor, char **text) {
    *text = NULL;
    return api_call(describe, &(DescribeCall){tensor, text}, false);
}
