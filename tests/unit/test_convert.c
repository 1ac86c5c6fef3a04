// Narrow floats and integer wrapping: every code, and every tie between neighbouring codes.
#include "kernels/common/convert.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

// cmocka needs the headers above.
#include <cmocka.h>

typedef struct {
    const char *name;
    float (*widen)(uint32_t code);
    uint32_t (*narrow)(float x);
    int mantissa_bits, bias;
    uint32_t sign, largest, overflow; // Codes. Too large a value gives `overflow`.
    bool has_negative_zero;
} Format;

#define ADAPT(name, bits_type)                 \
    static float widen_##name(uint32_t code) { \
        return from_##name((bits_type)code);   \
    }                                          \
    static uint32_t narrow_##name(float x) {   \
        return to_##name(x);                   \
    }
ADAPT(float16, uint16_t)
ADAPT(bfloat16, uint16_t)
ADAPT(float8_e4m3fn, uint8_t)
ADAPT(float8_e4m3fnuz, uint8_t)
ADAPT(float8_e5m2, uint8_t)
ADAPT(float8_e5m2fnuz, uint8_t)
ADAPT(float6_e2m3fn, uint8_t)
ADAPT(float6_e3m2fn, uint8_t)
ADAPT(float4_e2m1fn, uint8_t)

#define FUNCTIONS(name) #name, widen_##name, narrow_##name
static const Format formats[] = {
    {FUNCTIONS(float16), 10, 15, 0x8000, 0x7bff, 0x7c00, true},
    {FUNCTIONS(bfloat16), 7, 127, 0x8000, 0x7f7f, 0x7f80, true},
    {FUNCTIONS(float8_e4m3fn), 3, 7, 0x80, 0x7e, 0x7f, true},
    {FUNCTIONS(float8_e4m3fnuz), 3, 8, 0x80, 0x7f, 0x80, false},
    {FUNCTIONS(float8_e5m2), 2, 15, 0x80, 0x7b, 0x7c, true},
    {FUNCTIONS(float8_e5m2fnuz), 2, 16, 0x80, 0x7f, 0x80, false},
    {FUNCTIONS(float6_e2m3fn), 3, 1, 32, 31, 31, true},
    {FUNCTIONS(float6_e3m2fn), 2, 3, 32, 31, 31, true},
    {FUNCTIONS(float4_e2m1fn), 1, 1, 8, 7, 7, true},
};
enum { FORMAT_COUNT = sizeof formats / sizeof *formats };

// By the definition of a binary float, which also gives the step past the largest code.
static double value_of(const Format *format, uint32_t code) {
    const uint32_t one = 1U << format->mantissa_bits;
    const int exponent = (int)(code / one);
    return ldexp(exponent ? one + code % one : code,
                 (exponent ? exponent : 1) - format->bias - format->mantissa_bits);
}

static void assert_rounds(const Format *format, float x, uint32_t code) {
    code = code > format->largest ? format->overflow : code;
    assert_int_equal(format->narrow(x), code);
    assert_int_equal(format->narrow(-x),
                     code || format->has_negative_zero ? code | format->sign : 0);
}

static void every_code_round_trips_and_every_tie_goes_to_even(void **state) {
    const Format *format = *state;
    for (uint32_t code = 0; code <= format->largest; code++) {
        const float x = (float)value_of(format, code);
        assert_int_equal(bits_of_float(format->widen(code)), bits_of_float(x));
        if (code || format->has_negative_zero)
            assert_int_equal(bits_of_float(format->widen(code | format->sign)), bits_of_float(-x));
        assert_rounds(format, x, code);
        const float tie = (float)((x + value_of(format, code + 1)) / 2);
        assert_rounds(format, nextafterf(tie, 0), code);
        assert_rounds(format, tie, code + code % 2);
        assert_rounds(format, nextafterf(tie, INFINITY), code + 1);
    }
    assert_rounds(format, INFINITY, format->largest + 1);
    assert_rounds(format, 0x1p-149F, 0);
}

static void nan_stays_nan_where_the_format_has_one(void **state) {
    (void)state;
    const uint32_t nans[] = {0x7fc00000, 0x7f800001, 0xffffffff};
    for (size_t i = 0; i < sizeof nans / sizeof *nans; i++) {
        const float nan = float_of_bits(nans[i]);
        for (const Format *format = formats; format < formats + FORMAT_COUNT; format++)
            if (format->overflow != format->largest)
                assert_true(isnan(format->widen(format->narrow(nan))));
        assert_int_equal(to_float8_e8m0fnu(nan), 0xff);
    }
    assert_int_equal(to_float4_e2m1fn(NAN), 8);
    assert_true(from_float16(0xfc00) == -INFINITY && from_float8_e5m2(0x7c) == INFINITY);
}

static void e8m0_holds_powers_of_two_and_rounds_ties_up(void **state) {
    (void)state;
    for (int code = 0; code < 255; code++) {
        const float x = ldexpf(1, code - 127);
        assert_true(from_float8_e8m0fnu((uint8_t)code) == x);
        assert_int_equal(to_float8_e8m0fnu(x), code);
        assert_int_equal(to_float8_e8m0fnu(nextafterf(1.5F * x, 0)), code);
        assert_int_equal(to_float8_e8m0fnu(1.5F * x), code + 1);
    }
    assert_true(isnan(from_float8_e8m0fnu(0xff)));
    assert_int_equal(to_float8_e8m0fnu(0), 0xff);
    assert_int_equal(to_float8_e8m0fnu(-1), 0xff);
}

static void integers_wrap_and_floats_saturate(void **state) {
    (void)state;
    assert_true(wrap_signed(8, 4) == -8 && wrap_signed(23, 4) == 7);
    assert_true(wrap_signed(UINT64_MAX, 64) == -1 && wrap_unsigned(UINT64_MAX, 2) == 3);
    assert_true(truncate_signed(-2.9) == -2 && truncate_signed(NAN) == 0);
    assert_true(truncate_signed(0x1p63) == INT64_MAX && truncate_signed(-INFINITY) == INT64_MIN);
    assert_true(truncate_unsigned(0x1p63) == UINT64_C(1) << 63 && truncate_unsigned(NAN) == 0);
    assert_true(truncate_unsigned(0x1p64) == UINT64_MAX);
}

int main(void) {
    struct CMUnitTest tests[3 + FORMAT_COUNT] = {
        cmocka_unit_test(nan_stays_nan_where_the_format_has_one),
        cmocka_unit_test(e8m0_holds_powers_of_two_and_rounds_ties_up),
        cmocka_unit_test(integers_wrap_and_floats_saturate),
    };
    for (size_t i = 0; i < FORMAT_COUNT; i++)
        tests[3 + i] =
            (struct CMUnitTest){.name = formats[i].name,
                                .test_func = every_code_round_trips_and_every_tie_goes_to_even,
                                .initial_state = (void *)&formats[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
