// Matrix products.
#include "ops/core/formula.h"

#include <math.h>

Value matrix_product(Op *op, Value x, Value y) {
    const bool row = rank_of(x) == 1, column = rank_of(y) == 1;
    const Value product =
        build_matmul(op->b, row ? insert_axes(op, x, 1) : x, column ? insert_axes(op, y, 2) : y);
    return drop_axes(op, product, (row | (uint32_t)column << 1) << (rank_of(product) - 2));
}

static Value matmul(Op *op) {
    return matrix_product(op, input(op, 0), input(op, 1));
}

// Narrow weights are transposed before they are widened, so that the transpose folds.
static Value gemm_operand(Op *op, int index, const char *flag) {
    const Value x = stored_input(op, index);
    const bool any_rank = index == 0 && op->opset >= 29;
    if (any_rank ? !rank_of(x) : rank_of(x) != 2)
        INVALID(op, "input %d must be a %s, but its shape is %s", index,
                any_rank ? "vector or have more axes" : "matrix", shape_text(op->arena, x->shape));
    return build_widen(
        op->b, rank_of(x) > 1 && attr_flag(op, flag, false) ? build_transpose(op->b, x) : x);
}

static Value gemm(Op *op) {
    const Value x = gemm_operand(op, 0, "transA"), y = gemm_operand(op, 1, "transB");
    const double alpha = attr_float(op, "alpha", 1), beta = attr_float(op, "beta", 1);
    const Type type = type_is_integer(x->type) && (alpha != floor(alpha) || beta != floor(beta))
                          ? TYPE_F64
                          : x->type;
    Value result = times(op, cast(op, matrix_product(op, x, y), type), alpha);
    const Value bias = optional_input(op, 2);
    if (bias && beta != 0)
        result =
            add(op, result,
                build_broadcast(op->b, times(op, type == x->type ? bias : as_real(op, bias), beta),
                                result->shape));
    return cast(op, result, x->type);
}

static const Operator rows[] = {
    OPERATOR("Gemm", 1, gemm, {2, 3}, "alpha beta broadcast<7 transA transB", WIDEN),
    OPERATOR("MatMul", 1, matmul, {2, 2}),
};
DEFINE_FAMILY(linear, rows);
