/* Determinants by Gaussian elimination with partial pivoting, in ISO C99. */
#ifndef TEMPRA_KERNELS_DETERMINANT_H
#define TEMPRA_KERNELS_DETERMINANT_H

#include <math.h>
#include <stdint.h>

/* Spoils the matrix. The exponent is kept apart, so only a result out of range overflows. */
static inline double determinant_in_place(double *matrix, int64_t order) {
    double fraction = 1;
    int exponent = 0;
    for (int64_t k = 0; k < order; k++) {
        double *const top = matrix + k * order, *best = top;
        for (int64_t i = k + 1; i < order; i++)
            if (fabs(matrix[i * order + k]) > fabs(best[k]) || isnan(matrix[i * order + k]))
                best = matrix + i * order;
        for (int64_t j = k; j < order && best != top; j++) {
            const double displaced = top[j];
            top[j] = best[j];
            best[j] = displaced;
        }
        int shift = 0;
        fraction = frexp(fraction * (best == top ? top[k] : -top[k]), &shift);
        exponent += isfinite(fraction) ? shift : 0;
        for (int64_t i = k + 1; i < order && top[k] != 0; i++) {
            double *const row = matrix + i * order;
            const double factor = row[k] / top[k];
            for (int64_t j = k + 1; j < order; j++)
                row[j] -= factor * top[j];
        }
    }
    return ldexp(fraction, exponent);
}

/* Tensors of doubles: matrices [count, order, order], results [count], scratch [order, order].
   Parameters: count and order. */
static inline int determinant_of_each(void *const *tensors, const int64_t *parameters) {
    const double *const matrices = (const double *)tensors[0];
    double *const results = (double *)tensors[1], *const scratch = (double *)tensors[2];
    const int64_t count = parameters[0], order = parameters[1];
    for (int64_t i = 0; i < count; i++) {
        for (int64_t j = 0; j < order * order; j++)
            scratch[j] = matrices[i * order * order + j];
        results[i] = determinant_in_place(scratch, order);
    }
    return 0;
}

#endif
