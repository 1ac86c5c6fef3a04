/* An operator of our own: for each point, the nearest of some centres and how far away it is. */
#include <math.h>
#include <stdint.h>

/* Inputs, outputs, sizes and attributes, each in the order of the declaration in run.sh. */
int nearest_centre(const float *points, const float *centres, int64_t *nearest, float *distances,
                   int64_t n, int64_t d, int64_t k, float power) {
    if (k == 0 || power <= 0)
        return 1;
    for (int64_t point = 0; point < n; point++) {
        float least = INFINITY;
        nearest[point] = 0;
        for (int64_t centre = 0; centre < k; centre++) {
            float sum = 0;
            for (int64_t i = 0; i < d; i++)
                sum += powf(fabsf(points[point * d + i] - centres[centre * d + i]), power);
            if (sum < least) {
                least = sum;
                nearest[point] = centre;
            }
        }
        distances[point] = powf(least, 1 / power);
    }
    return 0;
}
