// The verifier knows how each form of the CPU's back end has arranged its weights.
#include "backend/cpu/cpu.h"
#include "ir/form.h"
#include "lower_support.h"

typedef struct {
    const char *form, *target, *variant;
    int groups; // Of a 3x3 convolution, or 0 for a matrix product.
    bool bfloat16, live;
} Case;

static Module *prepared(const Case *c) {
    Builder *b = builder_new(arena);
    const char *weights = !c->groups       ? "float32[32,40] ramp"
                          : c->groups == 1 ? "float32[3,3,32,40] ramp"
                                           : "float32[3,3,1,32] ramp";
    Value w = build_constant(b, parse_tensor(weights), NULL);
    w = c->live ? build_input(b, "w", TYPE_F32, w->shape) : w;
    const Size one = fixed(1), side = fixed(6), channels = fixed(32);
    const Window window = {fixed(3), one, one, one};
    const Value x = build_input(
        b, "x", TYPE_F32, c->groups ? SHAPE(one, side, side, channels) : SHAPE(side, channels));
    build_output(
        b, "y",
        c->groups ? build_conv(b, x, w, c->groups, (Window[]){window, window}, (Size[]){side, side})
                  : build_matmul(b, x, w));
    CompileOptions options = {.target = target_find(arena, c->target),
                              .threads = 1,
                              .bfloat16 = c->bfloat16,
                              .variant = c->variant};
    return rewrite_module(b->module, prepare_for_cpu, &options);
}

static void verify(void *module) {
    verify_module(module, "the test");
}

static void weights_with_any_axis_too_long_are_caught(void) {
    static const Case cases[] = {
        {"tiles", "x86-64-v3", "direct", .groups = 0},
        {"tiles", "x86-64-v3", "direct", .groups = 1},
        {"unpacked", "x86-64-v3", "direct", .live = true},
        {"depthwise", "x86-64-v3", "direct", .groups = 32},
        {"dots", "aarch64+bf16", "direct", .bfloat16 = true},
        {"dots", "aarch64+bf16", "direct", .groups = 1, .bfloat16 = true},
        {"amx", "x86-64-v4+amx", "amx", .bfloat16 = true},
        {"amx", "x86-64-v4+amx", "amx", .groups = 1, .bfloat16 = true},
        {"winograd", "x86-64-v3", "winograd", .groups = 1},
        {"winograd_inline", "x86-64-v4", "winograd_inline", .groups = 1},
        {"winograd_strips", "x86-64-v3", "winograd_strips", .groups = 1},
        {"pairs", "x86-64-v4", "pairs", .groups = 0},
        {"pairs", "x86-64-v4", "pairs", .groups = 1},
        {"sparse", "x86-64-v3", "sparse_rows", .groups = 0},
        {"sparse", "x86-64-v3", "sparse_columns", .groups = 0},
    };
    for (const Case *c = cases; c < cases + COUNT_OF(cases); c++) {
        Module *module = prepared(c);
        verify(module);
        Node *anchor = (Node *)module->graph->results.items[0];
        assert_string_equal(anchor->form->name, c->form);
        const Value right = anchor->inputs[1];
        Node wrong = *right;
        const Value inputs[] = {anchor->inputs[0], &wrong, anchor->inputs[anchor->input_count - 1]};
        anchor->inputs = inputs;
        for (int axis = 0; axis < rank_of(right); axis++) {
            wrong.shape = shape_with(arena, right->shape, axis, size_plus(dim_of(right, axis), 1));
            assert_fails(verify, module, ERROR_INTERNAL, "breaks the rule");
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {SANDBOXED(weights_with_any_axis_too_long_are_caught)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
