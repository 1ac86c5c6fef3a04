// Chooses how a GPU computes each anchor. Its kernels take any strides and sizes, so only
// quantised weights are packed. Only products too thin for a tile are spelt as sums, which a group
// of threads shares.
#include "backend/gpu/gpu.h"

#include "backend/gpu/product.h"
#include "opt/spellings.h"
#include "target/hints.h"

enum {
    THIN = 2,
    // A convolution with fewer features in each group than this would leave a tile mostly empty.
    FEWEST_TILED_FEATURES = 4,
};

// Weights of 16 bits stay narrow: the kernel widens them as it loads them.
static void verify(const Verifier *verifier, Value node) {
    const Value w = node->inputs[1];
    const bool widens = node->type == TYPE_F32 && (w->type == TYPE_F16 || w->type == TYPE_BF16);
    EXPECT(node->inputs[0]->type == node->type);
    verify_with_weights(verifier, node, (TensorType){widens ? TYPE_F32 : w->type, w->shape});
}

static const GpuForm tiles = {{"tiles", "%s", {0, 0}, verify}, write_gpu_product},
                     thin_conv = {{"windows", "%s", {0, 0}, verify}, write_gpu_window},
                     depthwise = {{"depthwise", "depthwise", {0, 0}, verify}, write_gpu_window},
                     pooling = {{"pooling", "pool", {0, 0}, verify_plain}, write_gpu_window};

// NULL for a sum over views.
static const GpuForm *choose_form(Value old, const Value *inputs) {
    const int last = rank_of(old) - 1, groups = old->as.groups;
    switch (old->primitive) {
    case PRIM_WINDOW: return &pooling;
    case PRIM_CORRELATE: return groups > 1 && size_is(dim_of(old, -2), 1) ? NULL : &tiles;
    case PRIM_CONV:
        if (typical_size(dim_of(old, -1)) >= (int64_t)FEWEST_TILED_FEATURES * groups)
            return &tiles;
        return groups > 1 ? &depthwise : &thin_conv;
    default: {
        const bool shared =
            size_is(shape_span(without_broadcast(inputs[1])->shape, 0, last - 1), 1);
        const Size rows = shape_span(old->shape, shared ? 0 : last - 1, last);
        const bool thin = size_highest(rows) <= THIN || size_highest(dim_of(old, -1)) <= THIN;
        return thin && rank_of(old) < MAX_RANK ? NULL : &tiles;
    }
    }
}

Value prepare_for_gpu(Rewriter *rewriter, Value old, const Value *inputs) {
    Builder *b = rewriter->b;
    if (old->folded || old->form || !is_anchor(old))
        return old->primitive == PRIM_MAP && !old->folded ? map_before_views(b, old, inputs) : NULL;
    const Value quantised = quantised_product(b, old, inputs);
    if (quantised)
        return quantised;
    Value w = inputs[old->input_count - 1];
    const GpuForm *form = choose_form(old, inputs);
    if (!form)
        return anchor_as_sum(b, old, inputs[0], w);
    if (old->type == TYPE_F32 && (old->primitive == PRIM_MATMUL || old->primitive == PRIM_CONV))
        w = view_broadcast(b, before_widening(b, without_broadcast(w)), w->shape);
    Node node = *old;
    node.form = &form->form;
    return build_like(b, &node, (Value[]){inputs[0], w});
}
