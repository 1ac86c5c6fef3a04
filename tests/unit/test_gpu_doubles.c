// The arithmetic of a GPU without float64, against this machine's.
#include "kernels/common/scalar.h"
#include "kernels/gpu/doubles.h"
#include "kernels/gpu/floats.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

enum { DRAWS = 300000 };

static uint64_t draw(uint64_t *seed) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return *seed ^ *seed >> 29;
}

// Any bits, or those near the edges of the format, near 1 and near ties.
static double draw_double(uint64_t *seed) {
    static const uint64_t fields[] = {0,    0,    1,    2,    873,  896,  970,
                                      1021, 1022, 1023, 1023, 1024, 1026, 1075,
                                      1076, 1086, 1087, 1150, 1151, 2046, 2047};
    const uint64_t bits = draw(seed), choice = draw(seed) >> 8, all = ((uint64_t)1 << 52) - 1;
    const uint64_t fraction = choice % 3 == 0   ? bits
                              : choice % 3 == 1 ? bits << (choice >> 8) % 60
                                                : all >> (choice >> 8) % 54;
    if (choice % 5 == 0)
        return double_of_bits(bits);
    return double_of_bits((bits & SOFT_SIGN) | (fraction & all) |
                          fields[(choice >> 16) % (sizeof fields / sizeof *fields)] << 52);
}

static void assert_same(uint64_t found, double expected) {
    if (isnan(expected))
        assert_true(soft_is_nan(found));
    else
        assert_int_equal(found, bits_of_double(expected));
}

static void arithmetic_gives_the_bits_of_hardware(void **unused) {
    (void)unused;
    uint64_t seed = 1;
    for (int i = 0; i < DRAWS; i++) {
        const double x = draw_double(&seed), y = draw_double(&seed);
        const uint64_t a = bits_of_double(x), b = bits_of_double(y);
        assert_same(soft_add(a, b), x + y);
        assert_same(soft_sub(a, b), x - y);
        assert_same(soft_mul(a, b), x * y);
        assert_same(soft_div(a, b), x / y);
        assert_same(soft_sqrt(a), sqrt(x));
        assert_same(soft_max(a, b), max_double(x, y));
        assert_same(soft_min(a, b), min_double(x, y));
        assert_same(soft_relu(a), x < 0 ? 0 : x);
        assert_same(soft_round(a), nearbyint(x));
        assert_same(soft_floor(a), floor(x));
        assert_same(soft_ceil(a), ceil(x));
        assert_true(soft_less(a, b) == (x < y) && soft_at_most(a, b) == (x <= y) &&
                    soft_equal(a, b) == (x == y));
    }
}

static void conversions_agree_with_the_other_targets(void **unused) {
    (void)unused;
    uint64_t seed = 2;
    for (int i = 0; i < DRAWS; i++) {
        const double x = draw_double(&seed);
        const float f = (float)x, g = (float)draw_double(&seed);
        const uint64_t a = bits_of_double(x), n = draw(&seed) >> i % 64;
        assert_same(bits_of_double(soft_to_float(a)), f);
        assert_same(soft_from_float(f), f);
        assert_same(soft_from_unsigned(n), (double)n);
        assert_same(soft_from_signed((int64_t)(0 - n)), (double)(int64_t)(0 - n));
        assert_int_equal(soft_to_signed(a), truncate_signed(x));
        assert_int_equal(soft_to_unsigned(a), truncate_unsigned(x));
        assert_int_equal(float_to_signed(f), truncate_signed(f));
        assert_int_equal(float_to_unsigned(f), truncate_unsigned(f));
        assert_same(bits_of_double(modulo_float(f, g)), (float)modulo_double(f, g));
    }
}

static void assert_close(uint64_t found, double expected) {
    if (!isfinite(expected))
        assert_same(found, expected);
    else if (!(fabs(double_of_bits(found) - expected) <= 1e-12 * fabs(expected) + 1e-320))
        fail_msg("%a is not %a", double_of_bits(found), expected);
}

static void series_keep_their_bound(void **unused) {
    (void)unused;
    uint64_t seed = 3;
    for (int i = 0; i < DRAWS / 30; i++) {
        const double x = i % 2 ? draw_double(&seed)
                               : (double)(draw(&seed) >> 40) / 0x1p23 * (i % 750),
                     y = i % 3 ? draw_double(&seed) : i % 140 - 70;
        const uint64_t a = bits_of_double(x);
        assert_close(soft_exp(a), exp(x));
        assert_close(soft_exp(soft_neg(a)), exp(-x));
        assert_close(soft_log(a), log(x));
        assert_close(soft_erf(a), erf(x));
        assert_close(soft_sin(a), sin(x));
        assert_close(soft_cos(a), cos(x));
        if (!isnan(x) && !isnan(y))
            assert_close(soft_pow(a, bits_of_double(y)), pow(x, y));
    }
}

static void waves_keep_their_bound_near_zeros(void **unused) {
    (void)unused;
    const double nearest = 0x1.6ac5b262ca1ffp849; // Of all doubles, to a multiple of pi / 2.
    for (int i = 0; i < 2000; i++) {
        const double x = i ? i * acos(0) : nearest;
        assert_close(soft_sin(bits_of_double(x)), sin(x));
        assert_close(soft_cos(bits_of_double(x)), cos(x));
    }
}

static void whole_powers_come_out_whole(void **unused) {
    (void)unused;
    for (int64_t root = 0; root < 300; root++)
        for (int quarters = 0; quarters <= 6; quarters++)
            assert_int_equal(soft_to_signed(soft_pow(soft_from_signed(power_signed(root, 4)),
                                                     bits_of_double(quarters / 4.0))),
                             power_signed(root, quarters));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arithmetic_gives_the_bits_of_hardware),
        cmocka_unit_test(conversions_agree_with_the_other_targets),
        cmocka_unit_test(series_keep_their_bound),
        cmocka_unit_test(waves_keep_their_bound_near_zeros),
        cmocka_unit_test(whole_powers_come_out_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
