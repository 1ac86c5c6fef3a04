// Single operators on the cases that tools get wrong. Each runs with its operands as inputs of
// fixed shape, as inputs whose dimensions are all free, and as constants.
#include "lower_support.h"

#include "grad/grad.h"

typedef struct {
    int opset;
    const char *op_type, *attributes;
    const char *inputs;   // "_" leaves one out.
    const char *expected; // The outputs, or "!" and words from the error.
} Case;

typedef enum { FIXED_SHAPES, FREE_SHAPES, CONSTANTS } Form;

typedef struct {
    const Case *test;
    Form form;
} Trial;

static OnnxModel *model_for(const Case *test, Form form, Bindings *all) {
    const Strings operands = split_words(test->inputs, ";");
    Text inputs = {.arena = arena}, names = {.arena = arena}, outputs = {.arena = arena},
         results = {.arena = arena};
    for (size_t i = 0; i < operands.count; i++) {
        const char *name = strchr(operands.items[i], '[') ? arena_printf(arena, "x%zu", i) : "_";
        text_printf(&names, "%s ", name);
        if (*name == '_')
            continue;
        const InputBinding binding = {name, parse_tensor(operands.items[i])};
        PUSH(arena, &all->constants, binding);
        text_printf(&inputs, "%s %s[", name, type_name(binding.tensor.type));
        for (int axis = 0; axis < binding.tensor.rank; axis++) {
            const int length = (int)binding.tensor.dims[axis];
            // Only a fixed length can say that an input is empty, or give a kernel's size.
            const bool kept = i && (!length || strcmp(test->op_type, "ConvTranspose") == 0);
            text_put(&inputs,
                     form == FREE_SHAPES && !kept ? "?," : arena_printf(arena, "%d,", length));
        }
        text_put(&inputs, "];");
    }
    for (size_t i = 0; i < split_words(test->expected, ";").count; i++) {
        text_printf(&outputs, "y%zu;", i);
        text_printf(&results, "y%zu ", i);
    }
    const char *node = arena_printf(arena, "%s= %s(%s) %s", text_string(&results), test->op_type,
                                    text_string(&names), test->attributes);
    return model_of(test->opset,
                    parse_graph(text_string(&inputs), "", node, text_string(&outputs)));
}

static bool has_name(Strings names, const char *name) {
    for (size_t i = 0; i < names.count; i++)
        if (strcmp(names.items[i], name) == 0)
            return true;
    return false;
}

static void run_trial(void *data) {
    const Trial *trial = data;
    Bindings all = {0}, bindings = {0};
    const OnnxModel *model = model_for(trial->test, trial->form, &all);
    InputNeeds needs;
    const Module *module;
    while (!(module = lower_or_ask(arena, model, trial->form == CONSTANTS ? &all : &bindings,
                                   pull_back, &needs))) {
        for (size_t i = 0; i < all.constants.count; i++) {
            const InputBinding *given = &all.constants.items[i];
            if (has_name(needs.constants, given->input))
                PUSH(arena, &bindings.constants, *given);
            for (int axis = 0; axis < given->tensor.rank; axis++) {
                const char *name = input_dim_name(arena, model, i, axis);
                if (name && has_name(needs.dims, name))
                    PUSH(arena, &bindings.dims,
                         (DimBinding){name, given->tensor.dims[axis], false});
            }
        }
    }
    verify_module(module, "lowering");
    Tensor *inputs = NEW_ARRAY(arena, Tensor, all.constants.count);
    for (size_t i = 0, used = 0; i < all.constants.count && used < module->input_names.count; i++)
        if (strcmp(all.constants.items[i].input, module->input_names.items[used]) == 0)
            inputs[used++] = all.constants.items[i].tensor;
    const Tensor *outputs = evaluate_module(arena, module, inputs, 0);
    if (*trial->test->expected != '!')
        assert_tensors(outputs, trial->test->expected);
}

// A free dimension that is out of range is reported before the run, in other words.
static bool behaves(const Case *test, Form form) {
    errors.message[0] = '\0';
    const bool succeeded = attempt(&errors, run_trial, &(Trial){test, form});
    if (*test->expected != '!' || succeeded)
        return succeeded && *test->expected != '!';
    return errors.kind != ERROR_INTERNAL &&
           (form == FREE_SHAPES || strstr(errors.message, test->expected + 1));
}

static void check_cases(const Case *cases, size_t count) {
    static const char *const forms[] = {"fixed shapes", "free shapes", "constants"};
    int failures = 0;
    for (size_t i = 0; i < count; i++) {
        for (Form form = FIXED_SHAPES; form <= CONSTANTS; form++) {
            if (behaves(&cases[i], form))
                continue;
            print_error("%s %s on %s, with %s: %s\n", cases[i].op_type, cases[i].attributes,
                        cases[i].inputs, forms[form], errors.message);
            failures++;
        }
    }
    assert_int_equal(failures, 0);
}

#define CHECK(...) check_cases((Case[]){__VA_ARGS__}, COUNT_OF(((Case[]){__VA_ARGS__})))
#define LOWEST "-9223372036854775808"
#define HIGHEST "9223372036854775807"

// clang-format off
static void uneven_padding_on_negative_data(void) {
    CHECK({22, "MaxPool", "kernel_shape=[2,2] pads=[0,1,1,0]", "float32[1,1,2,2] -1 -2 -3 -4",
           "float32[1,1,2,2] -1 -1 -3 -3; int64[1,1,2,2] 0 0 2 2"},
          {22, "AveragePool", "kernel_shape=[2,2] pads=[0,1,1,0]", "float32[1,1,2,2] -1 -2 -3 -4",
           "float32[1,1,2,2] -2 -2.5 -3 -3.5"},
          {22, "Conv", "auto_pad=SAME_UPPER strides=[2]", "float32[1,1,5] ramp; float32[1,1,2] 1 -10",
           "float32[1,1,3] -19 -37 5"},
          {22, "Conv", "auto_pad=SAME_LOWER strides=[2]", "float32[1,1,5] ramp; float32[1,1,2] 1 -10",
           "float32[1,1,3] -10 -28 -46"},
          {22, "Conv", "", "float32[1,1,2] ramp; float32[1,1,3] ramp", "!kernel is larger"});
}

static void ceil_mode_starts_no_window_in_the_padding(void) {
    CHECK({22, "AveragePool", "kernel_shape=[3] strides=[2] ceil_mode=1", "float32[1,1,8] ramp",
           "float32[1,1,4] 2 4 6 7.5"},
          {22, "AveragePool", "kernel_shape=[3] strides=[2] pads=[1,1] ceil_mode=1 count_include_pad=1",
           "float32[1,1,4] ramp", "float32[1,1,3] 1 3 2"},
          {22, "MaxPool", "kernel_shape=[2] strides=[2] pads=[1,1] ceil_mode=1", "float32[1,1,3] ramp",
           "float32[1,1,2] 1 3"});
}

static void transposed_convolutions(void) {
    CHECK({22, "ConvTranspose", "strides=[2] output_padding=[1]",
           "float32[1,1,2] 1 -2; float32[1,1,3] ramp", "float32[1,1,6] 1 2 1 -4 -6 0"},
          {22, "ConvTranspose", "strides=[2] output_shape=[4]",
           "float32[1,1,2] 1 -2; float32[1,1,3] ramp", "float32[1,1,4] 2 1 -4 -6"},
          {22, "ConvTranspose", "strides=[2] dilations=[3] group=2",
           "float32[1,2,2] ramp; float32[2,1,2] 1 -1 10 20",
           "float32[1,2,6] 1 0 2 -1 0 -2 30 0 40 60 0 80"});
}

static void resize_rules_and_ties(void) {
    CHECK({19, "Resize", "", "float32[4] ramp; _; _; int64[1] 2", "float32[2] 1 3"},
          {19, "Resize", "nearest_mode=round_prefer_ceil", "float32[4] ramp; _; _; int64[1] 2",
           "float32[2] 2 4"},
          {11, "Resize", "", "float32[2] ramp; float32[0]; float32[0]; int64[1] 6",
           "float32[6] 1 1 1 2 2 2"},
          {19, "Resize", "coordinate_transformation_mode=asymmetric", "float32[2] ramp; _; float32[1] 3",
           "float32[6] 1 1 2 2 2 2"},
          {19, "Resize", "coordinate_transformation_mode=asymmetric nearest_mode=floor",
           "float32[10] ramp; _; float32[1] 0.7", "float32[7] 1 2 3 5 6 8 9"},
          {19, "Resize", "mode=linear coordinate_transformation_mode=align_corners",
           "float32[4] ramp; _; float32[1] 0.6", "float32[2] 1 4"},
          {19, "Resize", "mode=cubic coordinate_transformation_mode=pytorch_half_pixel",
           "float32[4] ramp; _; _; int64[1] 1", "float32[1] 1"},
          {19, "Resize", "mode=linear", "float32[1] 5; _; _; int64[1] 3", "float32[3] 5 5 5"},
          {19, "Resize", "mode=linear antialias=1", "float32[4] 0 8 16 32; _; _; int64[1] 2",
           "float32[2] 5 23"},
          {19, "Resize", "mode=cubic", "uint8[4] 0 0 255 255; _; float32[1] 2",
           "uint8[8] 0 0 0 58 197 255 255 255"},
          {19, "Resize", "mode=linear coordinate_transformation_mode=tf_crop_and_resize extrapolation_value=9.0",
           "float32[3] ramp; float32[2] 0.5 1.5; _; int64[1] 3", "float32[3] 2 3 9"},
          {1, "Upsample", "height_scale=1.0 width_scale=2.0 mode=bilinear", "float32[1,1,1,2] ramp",
           "float32[1,1,1,4] 1 1.5 2 2"},
          {19, "Resize", "", "float32[2] ramp; _; float32[1] -1", "!not positive"});
}

static void broadcasting(void) {
    CHECK({13, "Gemm", "", "float32[2,1] 0 0; float32[1,2] 0 0; float32[2] 1 2", "float32[2,2] 1 2 1 2"},
          {13, "Gemm", "", "float32[2,1] 0 0; float32[1,2] 0 0; float32[2,1] 1 2", "float32[2,2] 1 1 2 2"},
          {13, "Gemm", "beta=2.0", "float32[1,1] 3; float32[1,2] 1 2; float32[] 1", "float32[1,2] 5 8"},
          {14, "Sub", "", "float32[1,2] 1 2; float32[2,1] 10 20", "float32[2,2] -9 -8 -19 -18"},
          {6, "Add", "broadcast=1 axis=0", "float32[2,2] ramp; float32[2] 10 20", "float32[2,2] 11 12 23 24"},
          {13, "Expand", "", "int32[2,1] 1 2; int64[2] 1 2", "int32[2,2] 1 1 2 2"},
          {13, "Expand", "", "int32[2] 1 2; int64[1] 3", "!broadcast"},
          {14, "Add", "", "float32[2] ramp; float32[3] ramp", "!shapes [2] and [3]"});
}

static void meaning_that_changes_with_the_opset(void) {
    CHECK({11, "Softmax", "axis=1", "float32[1,2,2] 0 0 0 0", "float32[1,2,2] 0.25 0.25 0.25 0.25"},
          {13, "Softmax", "axis=1", "float32[1,2,2] 0 0 0 0", "float32[1,2,2] 0.5 0.5 0.5 0.5"},
          {11, "ReduceSum", "axes=[0] keepdims=0", "float32[2,3] ramp", "float32[3] 5 7 9"},
          {13, "ReduceSum", "keepdims=0", "float32[2,3] ramp; int64[1] -1", "float32[2] 6 15"},
          {18, "ReduceL1", "noop_with_empty_axes=1", "float32[2] -1 2", "float32[2] 1 2"},
          {13, "ReduceSum", "axes=[0]", "float32[2] ramp", "!no attribute 'axes' in opset 13"},
          {9, "OneHot", "", "int64[1] -1; int64[] 2; float32[2] 0 1", "float32[1,2] 0 0"},
          {11, "OneHot", "", "int64[1] -1; int64[] 2; float32[2] 0 1", "float32[1,2] 0 1"},
          {18, "GroupNormalization", "num_groups=1 epsilon=0.0", "float32[1,2] 1 3; float32[1] 2; float32[1] 1",
           "float32[1,2] -1 3"},
          {23, "Cast", "to=18", "float32[2] inf 1000", "float8_e4m3fnuz[2] nan 240"},
          {24, "Cast", "to=18", "float32[2] inf 1000", "float8_e4m3fnuz[2] 240 240"},
          {1, "Cast", "to=INT32 consumed_inputs=[0]", "float32[1] -2.7", "int32[1] -2"},
          {1, "Tile", "", "float32[2] ramp; float32[] 2; float32[] 0", "float32[4] 1 2 1 2"});
}

static void every_index_is_checked(void) {
    CHECK({13, "Gather", "", "float32[3] ramp; int64[2] -1 -3", "float32[2] 3 1"},
          {13, "Gather", "", "float32[3] ramp; int64[1] 3", "!out of range"},
          {13, "GatherND", "", "float32[2,3] ramp; int64[1,2] -1 -2", "float32[1] 5"},
          {13, "GatherND", "", "float32[2,3] ramp; int64[1,2] 0 4", "!out of range"},
          {18, "ScatterND", "", "float32[2,3] ramp; int64[1,2] 1 -4; float32[1] 0", "!out of range"},
          {18, "ScatterND", "reduction=add", "float32[2] ramp; int64[2,1] 1 -1; float32[2] 10 20",
           "float32[2] 1 32"});
}

static void slices_and_pads(void) {
    CHECK({13, "Slice", "", "int32[5] ramp; int64[1] " HIGHEST "; int64[1] " LOWEST "; _; int64[1] -2",
           "int32[3] 5 3 1"},
          {13, "Slice", "", "int32[5] ramp; int64[1] -2; int64[1] " HIGHEST, "int32[2] 4 5"},
          {13, "Slice", "", "int32[5] ramp; int64[1] 4; int64[1] " LOWEST "; _; int64[1] " LOWEST, "int32[1] 5"},
          {13, "Slice", "", "int32[5] ramp; int64[1] 3; int64[1] 1", "int32[0]"},
          {13, "Slice", "", "int32[5] ramp; int64[1] 0; int64[1] 1; _; int64[1] 0", "!a step is 0"},
          {19, "Pad", "mode=reflect", "int32[3] ramp; int64[2] 4 1", "int32[8] 1 2 3 2 1 2 3 2"},
          {19, "Pad", "mode=wrap", "int32[3] ramp; int64[2] -1 3", "int32[5] 2 3 2 3 2"},
          {1, "Crop", "border=[1,0,0,1]", "float32[1,1,2,3] ramp", "float32[1,1,1,2] 2 3"},
          {18, "Split", "num_outputs=2", "int32[3] ramp", "int32[2] 1 2; int32[1] 3"});
}

static void folding_agrees_with_running(void) {
    CHECK({13, "Mod", "", "int64[2] -7 7; int64[2] 3 -3", "int64[2] 2 -2"},
          {13, "Mod", "fmod=1", "int64[1] -7; int64[1] 3", "int64[1] -1"},
          {14, "Div", "", "int64[3] -7 5 " LOWEST "; int64[3] 2 0 -1", "int64[3] -3 0 " LOWEST},
          {14, "Add", "", "int64[1] 9007199254740992; int64[1] 1", "int64[1] 9007199254740993"},
          {15, "Pow", "", "int64[1] 3; int32[1] 39", "int64[1] 4052555153018976267"},
          {11, "Range", "", "int64[] 10; int64[] 3; int64[] -3", "int64[3] 10 7 4"},
          {11, "Range", "", "float32[] 0; float32[] 1; float32[] 0", "!step of a range is 0"});
}

static void nan_and_infinity(void) {
    CHECK({14, "Relu", "", "float32[3] nan -inf inf", "float32[3] nan 0 inf"},
          {13, "Clip", "", "float32[3] nan -inf 9; float32[] 0; float32[] 6", "float32[3] nan 0 6"},
          {13, "Max", "", "float32[2] nan 1; float32[2] 1 nan", "float32[2] nan nan"},
          {13, "ReduceMax", "axes=[1]", "float32[3,3] nan 1 2 1 nan 2 1 2 nan", "float32[3,1] nan nan nan"},
          {13, "ArgMin", "axis=1", "float32[2,3] 1 nan 0 inf inf inf", "int64[2,1] 1 0"},
          {13, "Softmax", "", "float32[3] -inf 0 0", "float32[3] 0 0.5 0.5"},
          {13, "ReduceLogSumExp", "axes=[1]", "float32[2,2] -inf -inf inf 0", "float32[2,1] -inf inf"},
          {22, "Elu", "alpha=0.3", "float32[3] nan -inf 100", "float32[3] nan -0.3 100"},
          {13, "Sign", "", "float32[3] nan -2 0", "float32[3] nan -1 0"},
          {14, "Trilu", "", "float32[2,2] 1 2 nan 4", "float32[2,2] 1 2 0 4"});
}

static void formulas_are_stable(void) {
    CHECK({17, "LayerNormalization", "epsilon=0.0", "float32[4] 50000 50001 50002 50003; float32[4] 1 1 1 1",
           "float32[4] -1.3416408 -0.4472136 0.4472136 1.3416408"},
          {13, "Softmax", "", "float32[2] 1000 1001", "float32[2] 0.26894142 0.73105858"},
          {13, "LogSoftmax", "", "float32[2] 0 1000", "float32[2] -1000 0"},
          {22, "Softplus", "", "float64[2] -100 100", "float64[2] 3.720076e-44 100"},
          {22, "Elu", "", "float32[1] -1e-10", "float32[1] -1e-10"},
          {13, "ReduceL2", "", "float16[2] 3000 4000", "float16[1] 5000"},
          {13, "ReduceMean", "", "int32[2] 2000000000 2000000002", "int32[1] 2000000001"});
}

static void degenerate_tensors(void) {
    CHECK({13, "ReduceMax", "", "float32[] 3", "float32[] 3"},
          {13, "ReduceProd", "axes=[0]", "float32[0,2]", "float32[1,2] 1 1"},
          {13, "MatMul", "", "float32[2] 1 2; float32[2] 3 4", "float32[] 11"},
          {13, "Clip", "", "float32[2] -5 5; float32[0]; float32[] 1", "float32[2] -5 1"},
          {14, "Reshape", "", "float32[2,3] ramp; int64[3] 0 -1 1", "float32[2,3,1] ramp"},
          {14, "Reshape", "allowzero=1", "float32[3,0]; int64[2] 0 5", "float32[0,5]"},
          {14, "Reshape", "", "float32[2,3] ramp; int64[2] 4 -1", "!reshape"},
          {13, "ArgMax", "", "float32[0]", "!empty axis"});
}

static void einsum_forms(void) {
    CHECK({12, "Einsum", "equation=ii", "int64[2,2] ramp", "int64[] 5"},
          {12, "Einsum", "equation=ba", "float32[2,3] ramp", "float32[3,2] 1 4 2 5 3 6"},
          {12, "Einsum", "equation=i...,i->...", "float32[2,3] ramp; float32[2] 1 -1", "float32[3] -3 -3 -3"},
          {12, "Einsum", "equation=i,ij,j", "float32[2] 1 2; float32[2,3] ramp; float32[1] 2", "float32[] 72"},
          {12, "Einsum", "equation=i->j", "float32[2] ramp", "!must be in an input"},
          {12, "Einsum", "equation=i,i", "float32[2] ramp", "!does not fit"});
}

static void withdrawn_operators_and_bad_attributes(void) {
    CHECK({7, "ImageScaler", "scale=2.0 bias=[1.0,-1.0]", "float32[1,2,1,2] ramp", "float32[1,2,1,2] 3 5 5 7"},
          {7, "Affine", "alpha=2.0 beta=-1.0", "float32[2] ramp", "float32[2] 1 3"},
          {14, "Relu", "alpha=1.0", "float32[1] 1", "!node 'y0' (Relu): the operator has no attribute 'alpha'"},
          {22, "Elu", "alpha=1", "float32[1] 1", "!the attribute 'alpha' must be"},
          {19, "Pad", "mode=mirror", "int32[1] 1; int64[2] 0 0", "!one of: constant reflect"},
          {13, "Softmax", "axis=2", "float32[1,1] 1", "!axis 2 is out of range"},
          {13, "Transpose", "perm=[0,0]", "float32[1,1] 1", "!not a permutation"},
          {14, "Add", "", "float32[1] 1", "!at least 2 inputs"},
          {30, "Relu", "", "float32[1] 1", "!export the model at opset 29 or lower"},
          {13, "Gelu", "", "float32[1] 1", "!not part of opset 13"});
}
// clang-format on

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED(uneven_padding_on_negative_data),
        SANDBOXED(ceil_mode_starts_no_window_in_the_padding),
        SANDBOXED(transposed_convolutions),
        SANDBOXED(resize_rules_and_ties),
        SANDBOXED(broadcasting),
        SANDBOXED(meaning_that_changes_with_the_opset),
        SANDBOXED(every_index_is_checked),
        SANDBOXED(slices_and_pads),
        SANDBOXED(folding_agrees_with_running),
        SANDBOXED(nan_and_infinity),
        SANDBOXED(formulas_are_stable),
        SANDBOXED(degenerate_tensors),
        SANDBOXED(einsum_forms),
        SANDBOXED(withdrawn_operators_and_bad_attributes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
