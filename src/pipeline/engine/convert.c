// Operators that change a value's scale, axes or type.
#include "pipeline/engine/operator.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { TABLED_CHANNELS = 4, BYTE_VALUES = 256 };

typedef struct {
    Reals mean, deviation;
    double scale; // NAN for the default, which depends on the type.
    ImageLayout from, to;
    Type type;
    Tensor shape;
    float tables[TABLED_CHANNELS][BYTE_VALUES]; // What each byte becomes.
    bool overflows;                             // Some byte does.
} Conversion;

static ImageLayout layout_setting(const Settings *settings, const char *key) {
    return setting(settings, key) ? LAYOUT_HWC + setting_choice(settings, key, "HWC CHW")
                                  : LAYOUT_UNKNOWN;
}

static const Tensor *numeric_input(const Sample *sample) {
    const Tensor *input = &sample_input(sample, 0)->tensor;
    if (input->type == TYPE_STRING)
        REFUSE_SAMPLE(sample, "its input is text, not numbers");
    return input;
}

static float normalised(const Conversion *c, double value, double scale, size_t channel) {
    const double mean = c->mean.count ? c->mean.items[channel % c->mean.count] : 0,
                 deviation =
                     c->deviation.count ? c->deviation.items[channel % c->deviation.count] : 1;
    return (float)((value * scale - mean) / deviation);
}

static void create_normalize(Instance *instance) {
    const Settings *settings = &instance->settings;
    Conversion *c = instance->self = NEW(settings->arena, Conversion);
    c->mean = setting_reals(settings, "mean");
    c->deviation = setting_reals(settings, "std");
    c->scale = setting_real(settings, "scale", NAN, -1e30, 1e30);
    c->to = layout_setting(settings, "layout");
    for (size_t i = 0; i < c->deviation.count; i++)
        if (c->deviation.items[i] <= 0 ||
            (c->mean.count > 1 && c->deviation.count > 1 && c->mean.count != c->deviation.count))
            setting_refuse(settings, "std", "above 0, and as many numbers as \"mean\"");
    for (size_t channel = 0; channel < TABLED_CHANNELS; channel++) {
        for (int byte = 0; byte < BYTE_VALUES; byte++) {
            c->tables[channel][byte] =
                normalised(c, byte, isnan(c->scale) ? 1.0 / 255 : c->scale, channel);
            c->overflows |= isinf(c->tables[channel][byte]) != 0;
        }
    }
}

// Elements as channels by positions, with the steps between them.
typedef struct {
    int64_t channels, positions, channel_step, position_step;
} Grid;

static Grid grid_of(int64_t channels, int64_t positions, bool planar) {
    return (Grid){channels, positions, planar ? positions : 1, planar ? 1 : channels};
}

// Shapes the output as the image in a layout, and gives the grids of both.
static void *relaid(const Sample *sample, const Image *image, ImageLayout layout, Type type,
                    Grid grids[2]) {
    const int64_t channels = image->planes * image->channels, height = image->height,
                  width = image->width;
    Datum *output = sample_output(sample, 0);
    void *data = datum_shape(sample->arena, output, type, 3,
                             layout == LAYOUT_CHW ? (int64_t[]){channels, height, width}
                                                  : (int64_t[]){height, width, channels});
    output->layout = layout;
    output->has_alpha = image->datum->has_alpha && type == TYPE_U8;
    grids[0] = grid_of(channels, height * width, image->layout == LAYOUT_CHW);
    grids[1] = grid_of(channels, height * width, layout == LAYOUT_CHW);
    return data;
}

static void look_up(const Conversion *c, const unsigned char *from, float *to,
                    const Grid grids[2]) {
    const Grid in = grids[0], out = grids[1];
    if (in.channels == 3 && in.channel_step == 1) {
        for (int64_t i = 0; i < in.positions; i++, from += 3, to += out.position_step) {
            to[0] = c->tables[0][from[0]];
            to[out.channel_step] = c->tables[1][from[1]];
            to[2 * out.channel_step] = c->tables[2][from[2]];
        }
        return;
    }
    for (int64_t k = 0; k < in.channels; k++)
        for (int64_t i = 0; i < in.positions; i++)
            to[k * out.channel_step + i * out.position_step] =
                c->tables[k][from[k * in.channel_step + i * in.position_step]];
}

static void run_normalize(Sample *sample) {
    const Conversion *c = sample->instance->self;
    const Datum *datum = sample_input(sample, 0);
    const Tensor *input = numeric_input(sample);
    const int64_t given = max_int(max_int((int64_t)c->mean.count, (int64_t)c->deviation.count), 1);
    const bool is_bytes = input->type == TYPE_U8;
    if (sample->instance->inputs.items[0]->is_file)
        REFUSE_SAMPLE(sample, "its input is the bytes of a file; put decode_image before it");
    for (size_t i = 0; is_bytes && isnan(c->scale) && i < c->mean.count; i++)
        if (c->mean.items[i] > 1)
            REFUSE_SAMPLE(sample,
                          "bytes are divided by 255 first, so a \"mean\" of %g is too large; set "
                          "\"scale\" to 1",
                          c->mean.items[i]);
    Grid grids[2];
    float *to;
    if (c->to || (given > 1 && input->rank == 3)) {
        const Image image = image_of(sample, datum);
        to = relaid(sample, &image, c->to ? c->to : image.layout, TYPE_F32, grids);
    } else {
        const int64_t channels = given > 1 && input->rank ? input->dims[input->rank - 1] : 1;
        to = datum_shape(sample->arena, sample_output(sample, 0), TYPE_F32, input->rank,
                         input->dims);
        sample_output(sample, 0)->layout = datum->layout;
        grids[0] = grids[1] = grid_of(channels, tensor_count(input) / max_int(channels, 1), false);
    }
    const Grid in = grids[0], out = grids[1];
    if (given > 1 && given != in.channels)
        REFUSE_SAMPLE(sample,
                      "\"mean\" and \"std\" are for %" PRId64 " channels, but its input is %s",
                      given, tensor_describe(sample->arena, input));
    if (is_bytes && in.channels <= TABLED_CHANNELS && !c->overflows) {
        look_up(c, input->data, to, grids);
        return;
    }
    const double scale = !isnan(c->scale) ? c->scale : is_bytes ? 1.0 / 255 : 1;
    for (int64_t k = 0; k < in.channels; k++) {
        for (int64_t i = 0; i < in.positions; i++) {
            const double value = tensor_real(input, k * in.channel_step + i * in.position_step);
            const float result = normalised(c, value, scale, (size_t)k);
            if (isinf(result) && isfinite(value))
                REFUSE_SAMPLE(
                    sample, "its input has the value %g, whose result does not fit float32", value);
            to[k * out.channel_step + i * out.position_step] = result;
        }
    }
}

static void create_layout(Instance *instance) {
    Conversion *c = instance->self = NEW(instance->settings.arena, Conversion);
    setting_required(&instance->settings, "to");
    c->from = layout_setting(&instance->settings, "from");
    c->to = layout_setting(&instance->settings, "to");
}

static inline void transpose(unsigned char *to, const unsigned char *from, const Grid grids[2],
                             int64_t bytes) {
    const Grid in = grids[0], out = grids[1];
    for (int64_t k = 0; k < in.channels; k++)
        for (int64_t i = 0; i < in.positions; i++)
            memcpy(to + (k * out.channel_step + i * out.position_step) * bytes,
                   from + (k * in.channel_step + i * in.position_step) * bytes, (size_t)bytes);
}

static void run_layout(Sample *sample) {
    const Conversion *c = sample->instance->self;
    Datum input = *sample_input(sample, 0);
    input.layout = c->from ? c->from : input.layout;
    const Image image = image_of(sample, &input);
    Grid grids[2];
    unsigned char *to = relaid(sample, &image, c->to, input.tensor.type, grids);
    switch (type_bytes(input.tensor.type)) {
    case 1: transpose(to, image.pixels, grids, 1); break;
    case 2: transpose(to, image.pixels, grids, 2); break;
    case 4: transpose(to, image.pixels, grids, 4); break;
    default: transpose(to, image.pixels, grids, 8);
    }
}

// For floats that saturate: halfway from the largest value to the next that the type would have.
static const double overflows[TYPE_COUNT] = {
    [TYPE_F4E2M1] = 7, [TYPE_F6E2M3] = 7.75, [TYPE_F6E3M2] = 30};

bool convert_element(Tensor *to, const Tensor *from, int64_t index) {
    tensor_set(to, index, scalar_cast(to->type, from->type, tensor_get(from, index)));
    const double given = tensor_real(from, index), stored = tensor_real(to, index);
    if (to->type == TYPE_BOOL)
        return true;
    if (!type_is_float(to->type))
        return stored == trunc(given);
    if (!isfinite(given))
        return isnan(given) ? isnan(stored) : stored == given;
    // Every other type overflows to an infinity or NaN.
    return overflows[to->type] != 0 ? fabs(given) < overflows[to->type] : isfinite(stored);
}

static void create_cast(Instance *instance) {
    Conversion *c = instance->self = NEW(instance->settings.arena, Conversion);
    setting_required(&instance->settings, "type");
    c->type = setting_type(&instance->settings, "type", TYPE_F32);
}

static void run_cast(Sample *sample) {
    const Type type = ((const Conversion *)sample->instance->self)->type;
    const Tensor *input = numeric_input(sample);
    Datum *output = sample_output(sample, 0);
    float *floats = datum_shape(sample->arena, output, type, input->rank, input->dims);
    output->layout = sample_input(sample, 0)->layout;
    output->has_alpha = sample_input(sample, 0)->has_alpha && type == TYPE_U8;
    const int64_t count = tensor_count(input);
    if (input->type == TYPE_U8 && type == TYPE_F32)
        for (int64_t i = 0; i < count; i++)
            floats[i] = ((const unsigned char *)input->data)[i];
    else
        for (int64_t i = 0; i < count; i++)
            if (!convert_element(&output->tensor, input, i))
                REFUSE_SAMPLE(sample, "its input has the value %g, which does not fit %s",
                              tensor_real(input, i), type_name(type));
}

static void create_reshape(Instance *instance) {
    const Settings *settings = &instance->settings;
    Conversion *c = instance->self = NEW(settings->arena, Conversion);
    setting_required(settings, "shape");
    const Reals sizes = setting_reals(settings, "shape");
    int free_axes = 0;
    for (size_t i = 0; i < sizes.count; i++) {
        const double size = sizes.items[i];
        free_axes += size == -1;
        if (i + 1 >= MAX_RANK || free_axes > 1 || size != floor(size) || size > INT32_MAX ||
            (size < 1 && size != -1))
            setting_refuse(settings, "shape",
                           "up to 15 whole numbers above 0, of which one may be -1");
        c->shape.dims[c->shape.rank++] = (int64_t)size;
    }
}

static void run_reshape(Sample *sample) {
    const Tensor *input = &sample_input(sample, 0)->tensor;
    Tensor shape = ((const Conversion *)sample->instance->self)->shape;
    shape.type = input->type;
    shape.data = input->data;
    int64_t left = tensor_count(input), *free_axis = NULL;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] < 0)
            free_axis = &shape.dims[axis];
        else
            left = left % shape.dims[axis] ? 0 : left / shape.dims[axis];
    }
    if (free_axis ? !left : left != 1)
        REFUSE_SAMPLE(sample, "its input is %s, which does not fit \"shape\"",
                      tensor_describe(sample->arena, input));
    if (free_axis)
        *free_axis = left;
    put_tensor(sample, 0, &shape);
}

const OperatorKind normalize_kind = {"normalize", "mean std scale layout", 1, create_normalize,
                                     .run = run_normalize};
const OperatorKind layout_kind = {"layout", "from to", 1, create_layout, .run = run_layout};
const OperatorKind cast_kind = {"cast", "type", 1, create_cast, .run = run_cast};
const OperatorKind reshape_kind = {"reshape", "shape", 1, create_reshape, .run = run_reshape};
