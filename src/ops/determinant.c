// Determinants, which a library kernel works out in float64.
#include "ops/formula.h"

#include "kernels/determinant.h"

static Value determinant(Op *op) {
    static const Callee callee = {"determinant_of_each", determinant_of_each};
    const Value x = ranked_input(op, 0, 2, MAX_RANK), wide = cast(op, x, TYPE_F64);
    const Size order = dim_of(x, -1);
    require_equal(op->b, dim_of(x, -2), order, "the matrices must be square");
    const Shape batch = {rank_of(x) - 2, x->shape.dims};
    const TensorType outputs[] = {{TYPE_F64, batch}, {TYPE_F64, SHAPE(order, order)}};
    const Value call =
        build_call(op->b, &callee, &wide, 1, outputs, 2, (Size[]){shape_count(batch), order}, 2);
    return cast(op, build_result(op->b, call, 0), x->type);
}

static const Operator rows[] = {
    OPERATOR("Det", 11, determinant, {1, 1}, "", WIDEN),
};
DEFINE_FAMILY(determinant, rows);
