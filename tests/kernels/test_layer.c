// One vector layer and the kernels on it, compiled alone. The build picks the layer.
#include "kernels/common/convert.h"
#include "kernels/cpu/pack.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/window.h"
#include "kernels/vector/transcendental.h"

#ifdef TEMPRA_KERNELS_VECTOR_GNU_H
#include "kernels/vector/elementary.h"
#endif

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>

#include <cmocka.h>

static float first_lane(vfloat x) {
    float lanes[LANES];
    vstore(lanes, x);
    return lanes[0];
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double normal(double x) {
    return erfc(-x / sqrt(2)) / 2;
}

// Every 4099th float, of both signs. Results smaller than `least` count as that large.
static void check_error(vfloat (*function)(vfloat), double (*exact)(double), double ulps,
                        double least) {
    double worst = 0;
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 4099) {
        const float x = float_of_bits((uint32_t)bits), got = first_lane(function(vsplat(x)));
        const double want = exact(x);
        if (!isfinite((float)want)) {
            assert_true(isnan(want) ? isnan(got) : got == (float)want);
            continue;
        }
        int exponent;
        frexp(fmax(fabs(want), least), &exponent);
        const double error = fabs(got - want) / ldexp(1, exponent - 24);
        worst = error <= worst ? worst : error;
        assert_false(isnan(error));
    }
    print_message("worst error: %.2f ULP\n", worst);
    assert_true(worst <= ulps);
    const float edges[] = {INFINITY, -INFINITY};
    for (int i = 0; i < 2; i++) {
        const float got = first_lane(function(vsplat(edges[i]))), want = (float)exact(edges[i]);
        assert_true(isnan(want) ? isnan(got) : got == want);
    }
}

#define ERROR_TEST(name, exact, ulps, least)           \
    static vfloat call_##name(vfloat x) {              \
        return name(x);                                \
    }                                                  \
    static void name##_keeps_its_bound(void **state) { \
        (void)state;                                   \
        check_error(call_##name, exact, ulps, least);  \
    }

ERROR_TEST(vexp, exp, 2, 0x1p-126)
ERROR_TEST(vexpm1, expm1, 3, 0x1p-126)
ERROR_TEST(vsigmoid, sigmoid, 3, 0x1p-104)
ERROR_TEST(vtanh, tanh, 7, 0x1p-126)
ERROR_TEST(verf, erf, 8, 0x1p-126)
ERROR_TEST(vnormal, normal, 6.7, 0.5)

#ifdef TEMPRA_KERNELS_VECTOR_ELEMENTARY_H
ERROR_TEST(vlog, log, 1, 0x1p-126)
ERROR_TEST(vlog1p, log1p, 2, 0x1p-126)
ERROR_TEST(vsoftplus, softplus_double, 3, 0x1p-126)
ERROR_TEST(vsin, sin, 3, 0x1p-126)
ERROR_TEST(vcos, cos, 3, 0x1p-126)

static void logarithms_and_waves_are_exact_where_libm_is(void **state) {
    (void)state;
    assert_true(first_lane(vlog(vsplat(1))) == 0 && first_lane(vcos(vsplat(0))) == 1);
    assert_true(first_lane(vlog(vsplat(-0.0F))) == -INFINITY);
    assert_true(first_lane(vlog1p(vsplat(-1))) == -INFINITY);
    assert_true(signbit(first_lane(vlog1p(vsplat(-0.0F)))));
    assert_true(signbit(first_lane(vsin(vsplat(-0.0F)))));
}

static void waves_keep_their_digits_near_every_zero_and_beside_a_huge_angle(void **state) {
    (void)state;
    for (int k = 1; k < 5300; k++) {
        vfloat x = vsplat((float)(k * acos(0)));
        x[1] = 1e20F;
        const vfloat y = k % 2 ? vcos(x) : vsin(x);
        for (int l = 0; l < 2; l++) {
            const double want = k % 2 ? cos((double)x[l]) : sin((double)x[l]);
            assert_true(fabs(y[l] - want) <= 3 * 0x1p-23 * fabs(want));
        }
    }
}
#endif

#ifdef TEMPRA_KERNELS_VECTOR_GNU_H
static bool is_same(float a, float b) {
    return isnan(a) ? isnan(b) : bits_of_float(a) == bits_of_float(b);
}

static void check_rounding(float x) {
    assert_true(is_same(vround(vsplat(x))[0], nearbyintf(x)));
    assert_true(is_same(vfloor(vsplat(x))[0], floorf(x)));
    assert_true(is_same(vceil(vsplat(x))[0], ceilf(x)));
}

static void rounding_is_that_of_libm(void **state) {
    (void)state;
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 1 << 14) {
        check_rounding(float_of_bits((uint32_t)bits));
        check_rounding(float_of_bits((uint32_t)bits - 1));
    }
}

// Every float16, the ties between neighbours, and the floats on each side of those.
static void float16_is_converted_as_scalars_are(void **state) {
    (void)state;
    uint16_t halves[LANES] = {0};
    for (uint32_t half = 0; half <= UINT16_MAX; half++) {
        halves[1] = (uint16_t)half;
        const float x = from_float16(halves[1]), tie = (x + from_float16((uint16_t)(half + 1))) / 2;
        assert_true(is_same(vload_float16(halves)[1], x));
        const float tried[] = {x,     tie,       nextafterf(tie, 0), nextafterf(tie, 2 * tie),
                               x * 3, x * 1e30F, x * 1e-36F};
        for (size_t i = 0; i < sizeof tried / sizeof *tried; i++) {
            vstore_float16(halves, vsplat(tried[i]));
            assert_true(is_same(from_float16(halves[2]), from_float16(to_float16(tried[i]))));
        }
    }
}

static void high_products_and_bounds_of_integers_are_exact(void **state) {
    (void)state;
    const int32_t edges[] = {INT32_MIN, -0x12345679, -65536,     -1,       0,
                             1,         32768,       0x7654321f, INT32_MAX};
    const int count = sizeof edges / sizeof *edges;
    for (int i = 0; i < count * count; i++) {
        vint a, b;
        for (int l = 0; l < LANES; l++)
            a[l] = edges[(i + l) % count], b[l] = edges[(i / count + 2 * l) % count];
        for (int l = 0; l < LANES; l++) {
            assert_int_equal(vmultiply_high(a, b)[l], ((int64_t)a[l] * b[l] + 0x80000000) >> 32);
            assert_int_equal(vmax_integer(a, b)[l], a[l] > b[l] ? a[l] : b[l]);
            assert_int_equal(vmin_integer(a, b)[l], a[l] < b[l] ? a[l] : b[l]);
        }
    }
}
#endif

static void partial_vectors_touch_only_their_lanes(void **state) {
    (void)state;
    for (int lanes = 1; lanes <= LANES; lanes++) {
        float *exact = malloc((size_t)lanes * sizeof *exact), whole[LANES + 1];
        assert_non_null(exact);
        for (int l = 0; l < lanes; l++)
            exact[l] = (float)l + 1;
        vstore(whole, vload_part(exact, lanes));
        for (int l = 0; l < LANES; l++)
            assert_true(whole[l] == (l < lanes ? (float)l + 1 : 0));
        vstore(whole, vsplat(-1));
        vstore_part(whole, vload_part(exact, lanes), lanes);
        for (int l = 0; l < LANES; l++)
            assert_true(whole[l] == (l < lanes ? (float)l + 1 : -1));
        free(exact);
    }
}

static void nan_survives_every_maximum(void **state) {
    (void)state;
    assert_true(isnan(first_lane(vmax(vsplat(NAN), vsplat(1)))));
    assert_true(isnan(first_lane(vmax(vsplat(1), vsplat(NAN)))));
    assert_true(isnan(first_lane(vclamp(vsplat(NAN), 0, 6))));
    assert_true(first_lane(vmax(vsplat(-2), vsplat(-3))) == -2);
}

enum { HEIGHT = 5, WIDTH = 7, PIXELS = HEIGHT * WIDTH, CHANNELS = LANES + 3, TAPS = 9 };

// Small whole numbers, so that every order of summation gives the same result.
static void fill(float *items, int count, int seed) {
    for (int i = 0; i < count; i++)
        items[i] = (float)((i * 7 + i / 5 + seed) % 9 - 4);
}

static void keep(const void *context, ptrdiff_t row, ptrdiff_t column, vfloat value, vint whole,
                 int lanes) {
    (void)whole;
    vstore_part(*(float *const *)context + row * CHANNELS + column, value, lanes);
}

static float input_at(const float *x, int pixel, int tap, int channel) {
    const int row = pixel / WIDTH + tap / 3 - 1, column = pixel % WIDTH + tap % 3 - 1;
    return row < 0 || row >= HEIGHT || column < 0 || column >= WIDTH
               ? 0
               : x[(row * WIDTH + column) * CHANNELS + channel];
}

static const Geometry padded_image = {0,
                                      {1, 0, 1, 1, 1, 1, 0},
                                      {HEIGHT, (ptrdiff_t)WIDTH *CHANNELS, HEIGHT, 3, 1, 1, 1},
                                      {WIDTH, CHANNELS, WIDTH, 3, 1, 1, 1}};

static void convolution_3x3_covers_borders_and_tails_in_any_number_of_parts(void **state) {
    (void)state;
    static const float zeros[CHANNELS];
    static float x[PIXELS * CHANNELS], w[TAPS * CHANNELS * CHANNELS], y[PIXELS * CHANNELS],
        packed[TAPS * CHANNELS * (CHANNELS + 2 * LANES)];
    fill(x, PIXELS * CHANNELS, 1);
    fill(w, TAPS * CHANNELS * CHANNELS, 2);
    pack_panels(packed, w, (ptrdiff_t)TAPS * CHANNELS, CHANNELS, CHANNELS, 1, (ptrdiff_t)2 * LANES,
                sizeof *w);
    float *const results = y;
    for (int parts = 1; parts <= 3; parts++) {
        memset(y, 0xff, sizeof y);
        for (int part = 0; part < parts; part++) {
            const Product p = {.x = x,
                               .w = packed,
                               .rows = PIXELS,
                               .columns = CHANNELS,
                               .depth = CHANNELS,
                               .convolves = 1,
                               .geometry = padded_image,
                               .zeros = zeros,
                               .tile_rows = 4,
                               .tile_vectors = 2,
                               .last_rows = PIXELS % 4,
                               .last_vectors = (CHANNELS % (2 * LANES) + LANES - 1) / LANES,
                               .block_tiles = 3,
                               .part = part,
                               .parts = parts};
            tiled_product(&p, keep, &results);
        }
        for (int i = 0; i < PIXELS * CHANNELS; i++) {
            float sum = 0;
            for (int k = 0; k < TAPS * CHANNELS; k++)
                sum += input_at(x, i / CHANNELS, k / CHANNELS, k % CHANNELS) *
                       w[k * CHANNELS + i % CHANNELS];
            assert_true(y[i] == sum);
        }
    }
}

static void depthwise_3x3_covers_borders_and_tails(void **state) {
    (void)state;
    static float x[PIXELS * CHANNELS], w[TAPS * CHANNELS], y[PIXELS * CHANNELS];
    fill(x, PIXELS * CHANNELS, 3);
    fill(w, TAPS * CHANNELS, 4);
    float *const results = y;
    const Windows p = {.x = x,
                       .w = w,
                       .mode = WINDOW_WEIGHTED,
                       .group = 1,
                       .images = 1,
                       .channels = CHANNELS,
                       .geometry = padded_image,
                       .bordered = 1,
                       .tile_pixels = 2,
                       .last_pixels = 1,
                       .parts = 1};
    windows(&p, keep, &results);
    for (int i = 0; i < PIXELS * CHANNELS; i++) {
        float sum = 0;
        for (int tap = 0; tap < TAPS; tap++)
            sum += input_at(x, i / CHANNELS, tap, i % CHANNELS) * w[tap * CHANNELS + i % CHANNELS];
        assert_true(y[i] == sum);
    }
}

static void pairs_of_the_largest_bytes_do_not_saturate(void **state) {
    (void)state;
    int8_t weights[2 * LANES];
    memset(weights, -128, sizeof weights);
    vint sums = vsplat_integer(0);
    for (int k = 0; k < 32; k++)
        sums =
            vdot_pairs(sums, varrange_pairs(vsplat_integer(255 << 16 | 255)), vload_pairs(weights));
    int32_t lanes[LANES];
    memcpy(lanes, &sums, sizeof lanes);
    for (int l = 0; l < LANES; l++)
        assert_int_equal(lanes[l], -64 * 255 * 128);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(vexp_keeps_its_bound),
        cmocka_unit_test(vexpm1_keeps_its_bound),
        cmocka_unit_test(vsigmoid_keeps_its_bound),
        cmocka_unit_test(vtanh_keeps_its_bound),
        cmocka_unit_test(verf_keeps_its_bound),
        cmocka_unit_test(vnormal_keeps_its_bound),
#ifdef TEMPRA_KERNELS_VECTOR_ELEMENTARY_H
        cmocka_unit_test(vlog_keeps_its_bound),
        cmocka_unit_test(vlog1p_keeps_its_bound),
        cmocka_unit_test(vsoftplus_keeps_its_bound),
        cmocka_unit_test(vsin_keeps_its_bound),
        cmocka_unit_test(vcos_keeps_its_bound),
        cmocka_unit_test(logarithms_and_waves_are_exact_where_libm_is),
        cmocka_unit_test(waves_keep_their_digits_near_every_zero_and_beside_a_huge_angle),
        cmocka_unit_test(rounding_is_that_of_libm),
        cmocka_unit_test(float16_is_converted_as_scalars_are),
        cmocka_unit_test(high_products_and_bounds_of_integers_are_exact),
#endif
        cmocka_unit_test(partial_vectors_touch_only_their_lanes),
        cmocka_unit_test(nan_survives_every_maximum),
        cmocka_unit_test(convolution_3x3_covers_borders_and_tails_in_any_number_of_parts),
        cmocka_unit_test(depthwise_3x3_covers_borders_and_tails),
        cmocka_unit_test(pairs_of_the_largest_bytes_do_not_saturate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
