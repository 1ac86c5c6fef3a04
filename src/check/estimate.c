// What follows from a problem's sizes and type: its work, and how far rounding may move its result.
#include "check/problem.h"

#include <float.h>
#include <math.h>
#include <string.h>

// Roundings add up as a random walk. In units of the type's epsilon and of a typical result, one
// rounding of every term costs about 0.2, and a float32 sum of n terms about 0.15 * sqrt(n). These
// bounds leave room for the worst element in millions.
#define ROUNDED_TERMS_BOUND 2.0
#define SUM_BOUND 8.0
// Winograd's transforms add and cancel terms that are larger than the result.
#define WINOGRAD_GROWTH 16.0

// The number of products in one element of the first, or only, product.
static double depth(const Problem *problem) {
    const int64_t *sizes = problem->sizes.items;
    if (problem->kind != PROBLEM_CONV)
        return (double)sizes[problem->kind == PROBLEM_GEMM ? 2 : 3];
    double terms = (double)sizes[1] / (double)problem->groups.items[0];
    for (int axis = 0; axis < problem->taps.count; axis++)
        terms *= (double)problem->taps.items[axis];
    return terms;
}

double problem_operations(const Problem *problem) {
    const int64_t *sizes = problem->sizes.items;
    const double leading = 2 * (double)sizes[0], rows = leading * (double)sizes[1];
    switch (problem->kind) {
    case PROBLEM_GEMM: return rows * depth(problem);
    case PROBLEM_BATCHED_GEMM: return rows * (double)sizes[2] * depth(problem);
    case PROBLEM_CHAINED_GEMM:
    case PROBLEM_ATTENTION: return rows * (double)sizes[4] * (double)(sizes[2] + sizes[3]);
    case PROBLEM_CONV: break;
    }
    double operations = leading * (double)problem->features.items[0] * depth(problem);
    for (int axis = 0; axis < problem->taps.count; axis++)
        operations *= (double)problem_output_size(problem, axis);
    return operations;
}

static bool may_use_winograd(const Problem *problem) {
    const bool is_direct = problem->variant && strcmp(problem->variant, "direct") == 0;
    return problem->taps.count == 2 && problem->taps.items[0] == 3 && problem->taps.items[1] == 3 &&
           problem->strides.items[0] == 1 && problem->strides.items[1] == 1 &&
           problem->groups.items[0] == 1 && !is_direct;
}

Tolerance problem_tolerance(const Problem *problem) {
    // Operands are uniform in [-1, 1), so their mean square is 1/3.
    double terms = depth(problem), typical = sqrt(terms / 9), rounded_between = 0;
    if (problem->traits & TRAIT_BIAS)
        typical = sqrt(terms / 9 + 1.0 / 3);
    if (problem->kind == PROBLEM_CHAINED_GEMM || problem->kind == PROBLEM_ATTENTION) {
        const double keys = (double)problem->sizes.items[4];
        const bool is_chain = problem->kind == PROBLEM_CHAINED_GEMM;
        // Attention averages the values, of which a few may take most of the weight.
        typical = is_chain ? typical * sqrt(keys / 3) : sqrt(1.0 / 3);
        // A compiler may keep in float32 what ONNX stores between nodes: scores, and their softmax.
        rounded_between = is_chain ? 1 : 2;
        terms += keys;
    }
    const double epsilon = type_epsilon(problem->type);
    const double growth = may_use_winograd(problem) ? WINOGRAD_GROWTH : 1;
    return (Tolerance){.relative = epsilon,
                       .absolute = typical * (SUM_BOUND * growth * sqrt(terms) * FLT_EPSILON +
                                              ROUNDED_TERMS_BOUND * rounded_between * epsilon)};
}
