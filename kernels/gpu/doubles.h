/* float64 for a device that may have none, on the bits of IEEE 754's format. Some operators need
   it even in a model of floats and integers, as Resize does for its coordinates. Arithmetic and
   conversions round to nearest even, and so give the bits that hardware would, but for those of a
   NaN. The functions from soft_exp() on are series, with a relative error below 1e-12. */
#ifndef TEMPRA_KERNELS_GPU_DOUBLES_H
#define TEMPRA_KERNELS_GPU_DOUBLES_H

#include "kernels/common/convert.h"

#define SOFT_SIGN ((uint64_t)1 << 63)

#define SOFT_INFINITY ((uint64_t)0x7ff << 52)

#define SOFT_NAN ((uint64_t)0xfff << 51)

#define SOFT_ONE ((uint64_t)0x3ff << 52)

static inline uint64_t soft_abs(uint64_t a) {
    return a & ~SOFT_SIGN;
}

static inline uint64_t soft_neg(uint64_t a) {
    return a ^ SOFT_SIGN;
}

static inline int soft_is_nan(uint64_t a) {
    return soft_abs(a) > SOFT_INFINITY;
}

static inline int soft_top_bit(uint64_t x) {
    int bit = 0;
    for (int step = 32; step; step /= 2)
        bit += x >> (bit + step) ? step : 0;
    return bit;
}

/* A finite magnitude is digits * 2^exponent. Unless it is 0, the top bit of its digits is 52. */
typedef struct {
    uint64_t digits;
    int exponent;
} SoftParts;

static inline SoftParts soft_parts(uint64_t a) {
    const int field = (int)(soft_abs(a) >> 52);
    const uint64_t first = (uint64_t)1 << 52, fraction = a & (first - 1);
    const int shift = field ? 0 : 52 - soft_top_bit(fraction);
    SoftParts parts;
    parts.digits = field ? first | fraction : fraction << shift;
    parts.exponent = (field ? field : 1) - 1075 - shift;
    return parts;
}

/* x / 2^bits to nearest even, for x below 2^63. */
static inline uint64_t soft_shift_rounded(uint64_t x, int bits) {
    if (bits <= 0 || bits > 63)
        return bits > 0 || bits < -63 ? 0 : x << -bits;
    return (x + ((uint64_t)1 << (bits - 1)) - 1 + (x >> bits & 1)) >> bits;
}

/* The lowest bit of the result says whether anything was lost, which is all that rounding asks. */
static inline uint64_t soft_shift_sticky(uint64_t x, int bits) {
    return bits > 63 ? x != 0 : x >> bits | (x >> bits << bits != x);
}

/* digits * 2^exponent, in a format with these bits of fraction and this bias. */
static inline uint64_t soft_encode(uint64_t digits, int exponent, int fraction_bits, int bias) {
    const int top = soft_top_bit(digits) + exponent, first = top < 1 - bias ? 1 - bias : top;
    if (!digits || first > bias)
        return digits ? (uint64_t)(2 * bias + 1) << fraction_bits : 0;
    return ((uint64_t)(first + bias - 1) << fraction_bits) +
           soft_shift_rounded(digits, first - fraction_bits - exponent);
}

/* It takes its sign from `signed_like`. */
static inline uint64_t soft_make(uint64_t signed_like, uint64_t digits, int exponent) {
    return (signed_like & SOFT_SIGN) | soft_encode(digits, exponent, 52, 1023);
}

static inline uint64_t soft_add(uint64_t a, uint64_t b) {
    const uint64_t large = soft_abs(a) < soft_abs(b) ? b : a, small = a ^ b ^ large;
    if (soft_abs(large) >= SOFT_INFINITY)
        return a == soft_neg(b) ? SOFT_NAN : large;
    if (!soft_abs(small) || a == soft_neg(b))
        return a == soft_neg(b) ? 0 : large;
    const SoftParts x = soft_parts(large), y = soft_parts(small);
    const uint64_t first = x.digits << 9,
                   second = soft_shift_sticky(y.digits << 9, x.exponent - y.exponent);
    return soft_make(large, (a ^ b) & SOFT_SIGN ? first - second : first + second, x.exponent - 9);
}

static inline uint64_t soft_sub(uint64_t a, uint64_t b) {
    return soft_add(a, soft_neg(b));
}

static inline uint64_t soft_mul(uint64_t a, uint64_t b) {
    if (soft_is_nan(a) || soft_is_nan(b))
        return SOFT_NAN;
    if (soft_abs(a) == SOFT_INFINITY || soft_abs(b) == SOFT_INFINITY)
        return soft_abs(a) && soft_abs(b) ? ((a ^ b) & SOFT_SIGN) | SOFT_INFINITY : SOFT_NAN;
    const SoftParts x = soft_parts(a), y = soft_parts(b);
    const uint64_t x0 = x.digits & 0xffffffffU, x1 = x.digits >> 32, y0 = y.digits & 0xffffffffU,
                   y1 = y.digits >> 32;
    const uint64_t low = x0 * y0, middle = x0 * y1 + x1 * y0 + (low >> 32);
    const uint64_t digits = (x1 * y1 << 20) + soft_shift_sticky(middle, 12);
    return soft_make(a ^ b, digits | ((uint32_t)low != 0), x.exponent + y.exponent + 44);
}

static inline uint64_t soft_div(uint64_t a, uint64_t b) {
    const uint64_t sign = (a ^ b) & SOFT_SIGN, above = soft_abs(a), below = soft_abs(b);
    if (soft_is_nan(a) || soft_is_nan(b) || (above == below && (!above || above == SOFT_INFINITY)))
        return SOFT_NAN;
    if (above == SOFT_INFINITY || below == SOFT_INFINITY || !below)
        return below == SOFT_INFINITY ? sign : sign | SOFT_INFINITY;
    const SoftParts x = soft_parts(a), y = soft_parts(b);
    uint64_t rest = x.digits, quotient = 0;
    for (int bit = 0; bit < 58; bit++) {
        quotient = 2 * quotient + (rest >= y.digits);
        rest = 2 * (rest >= y.digits ? rest - y.digits : rest);
    }
    return soft_make(sign, quotient | (rest != 0), x.exponent - y.exponent - 57);
}

/* Each two bits of the digits, and then of zeros, give one of the root. */
static inline uint64_t soft_sqrt(uint64_t a) {
    if (!soft_abs(a) || a >= SOFT_INFINITY)
        return !soft_abs(a) || a == SOFT_INFINITY ? a : SOFT_NAN;
    const SoftParts x = soft_parts(a);
    const int odd = x.exponent & 1;
    uint64_t rest = 0, root = 0;
    for (int place = 52; place >= -58; place -= 2) {
        const uint64_t trial = 4 * root + 1;
        rest = 4 * rest + (place < 0 ? 0 : x.digits << odd >> place & 3);
        root = 2 * root + (rest >= trial);
        rest -= root & 1 ? trial : 0;
    }
    return soft_make(0, root | (rest != 0), (x.exponent - odd) / 2 - 29);
}

/* Numbers have the order of these integers. */
static inline int64_t soft_rank(uint64_t a) {
    return a & SOFT_SIGN ? -(int64_t)soft_abs(a) : (int64_t)a;
}

static inline int soft_less(uint64_t a, uint64_t b) {
    return !soft_is_nan(a) && !soft_is_nan(b) && soft_rank(a) < soft_rank(b);
}

static inline int soft_equal(uint64_t a, uint64_t b) {
    return !soft_is_nan(a) && soft_rank(a) == soft_rank(b);
}

static inline int soft_at_most(uint64_t a, uint64_t b) {
    return soft_less(a, b) || soft_equal(a, b);
}

static inline uint64_t soft_max(uint64_t a, uint64_t b) {
    return soft_less(b, a) || soft_is_nan(a) ? a : b;
}

static inline uint64_t soft_min(uint64_t a, uint64_t b) {
    return soft_less(a, b) || soft_is_nan(a) ? a : b;
}

static inline uint64_t soft_relu(uint64_t a) {
    return soft_less(a, 0) ? 0 : a;
}

static inline uint64_t soft_round(uint64_t a) {
    const SoftParts x = soft_parts(a);
    return x.exponent >= 0 ? a : soft_make(a, soft_shift_rounded(x.digits, -x.exponent), 0);
}

static inline uint64_t soft_floor(uint64_t a) {
    const uint64_t nearest = soft_round(a);
    return soft_less(a, nearest) ? soft_sub(nearest, SOFT_ONE) : nearest;
}

static inline uint64_t soft_ceil(uint64_t a) {
    return soft_neg(soft_floor(soft_neg(a)));
}

static inline uint64_t soft_from_unsigned(uint64_t x) {
    const int shift = (int)(x >> 63);
    return soft_make(0, soft_shift_sticky(x, shift), shift);
}

static inline uint64_t soft_from_signed(int64_t x) {
    return x < 0 ? soft_neg(soft_from_unsigned(0 - (uint64_t)x)) : soft_from_unsigned((uint64_t)x);
}

static inline uint64_t soft_from_float(float x) {
    const uint32_t bits = bits_of_float(x), field = bits >> 23 & 0xff, fraction = bits & 0x7fffff;
    const uint64_t sign = (uint64_t)(bits >> 31) << 63;
    if (field == 0xff)
        return fraction ? SOFT_NAN : sign | SOFT_INFINITY;
    return soft_make(sign, field ? fraction | 0x800000 : fraction, (field ? (int)field : 1) - 150);
}

static inline float soft_to_float(uint64_t a) {
    const SoftParts x = soft_parts(a);
    const uint32_t magnitude =
        soft_is_nan(a) ? 0x7fc00000 : (uint32_t)soft_encode(x.digits, x.exponent, 23, 127);
    return float_of_bits((uint32_t)(a >> 63) << 31 | magnitude);
}

/* The whole part of the magnitude, which saturates; and 0 for NaN. */
static inline uint64_t soft_whole_part(uint64_t a) {
    const SoftParts x = soft_parts(a);
    if (soft_is_nan(a) || x.exponent < -63)
        return 0;
    return x.exponent > 11  ? UINT64_MAX
           : x.exponent < 0 ? x.digits >> -x.exponent
                            : x.digits << x.exponent;
}

/* These two are as truncate_signed() and truncate_unsigned(). */
static inline int64_t soft_to_signed(uint64_t a) {
    const uint64_t whole = soft_whole_part(a);
    if (whole >> 63)
        return a & SOFT_SIGN ? INT64_MIN : INT64_MAX;
    return a & SOFT_SIGN ? -(int64_t)whole : (int64_t)whole;
}

static inline uint64_t soft_to_unsigned(uint64_t a) {
    return a & SOFT_SIGN ? (uint64_t)soft_to_signed(a) : soft_whole_part(a);
}

/* a + n * log(2). The logarithm's first part is short, so that its product is exact. */
static inline uint64_t soft_add_log_twos(uint64_t a, int64_t n) {
    const uint64_t count = soft_from_signed(n);
    return soft_add(soft_add(a, soft_mul(count, 0x3fe62e42fee00000U)),
                    soft_mul(count, 0x3dea39ef35793c76U));
}

static inline uint64_t soft_exp(uint64_t a) {
    if (soft_is_nan(a) || soft_whole_part(a) > 800)
        return soft_is_nan(a) ? a : a & SOFT_SIGN ? 0 : SOFT_INFINITY;
    const int64_t twos = soft_to_signed(soft_round(soft_mul(a, 0x3ff71547652b82feU)));
    const uint64_t rest = soft_add_log_twos(a, -twos);
    uint64_t sum = SOFT_ONE;
    for (int k = 13; k > 0; k--)
        sum = soft_add(SOFT_ONE, soft_div(soft_mul(rest, sum), soft_from_signed(k)));
    const SoftParts x = soft_parts(sum);
    return soft_make(0, x.digits, x.exponent + (int)twos);
}

/* By log(m) = 2 atanh((m - 1) / (m + 1)), for m from 3/4 to 3/2. */
static inline uint64_t soft_log(uint64_t a) {
    if (!soft_abs(a) || a >= SOFT_INFINITY)
        return !soft_abs(a) ? soft_neg(SOFT_INFINITY) : a == SOFT_INFINITY ? a : SOFT_NAN;
    const SoftParts x = soft_parts(a);
    const int places = 52 + (int)(x.digits >> 51 & 1);
    const uint64_t m = soft_make(0, x.digits, -places),
                   z = soft_div(soft_sub(m, SOFT_ONE), soft_add(m, SOFT_ONE)),
                   square = soft_mul(z, z);
    uint64_t sum = 0;
    for (int k = 23; k > 0; k -= 2)
        sum = soft_add(soft_mul(sum, square), soft_div(soft_add(z, z), soft_from_signed(k)));
    return soft_add_log_twos(sum, x.exponent + places);
}

/* The power of an integer is then truncated, so one that is whole must come out whole. The
   whole part of the exponent is done by multiplying, and a root that is nearly whole is rounded. */
static inline uint64_t soft_pow(uint64_t a, uint64_t b) {
    const uint64_t count = soft_whole_part(b), base = soft_abs(a);
    const int is_whole = soft_equal(soft_round(b), b),
              is_odd = is_whole && !(count >> 53) && count & 1;
    uint64_t power = SOFT_ONE;
    if (!soft_abs(b) || a == SOFT_ONE)
        return SOFT_ONE;
    if (soft_is_nan(b) || (soft_less(a, 0) && base != SOFT_INFINITY && !is_whole))
        return SOFT_NAN;
    const uint64_t times = count <= 64 && !(b & SOFT_SIGN) ? count : 0,
                   rest = soft_sub(b, soft_from_unsigned(times));
    if (soft_abs(rest) && base != SOFT_ONE) {
        power = soft_exp(soft_mul(rest, soft_log(base)));
        const uint64_t nearest = soft_round(power);
        power = nearest && nearest - power + 128 <= 256 ? nearest : power;
    }
    for (uint64_t left = times, factor = base; left; left /= 2, factor = soft_mul(factor, factor))
        power = left & 1 ? soft_mul(power, factor) : power;
    return is_odd ? power | (a & SOFT_SIGN) : power;
}

/* By erf(x) = 2 / sqrt(pi) * exp(-x^2) * (x + 2 x^3 / 3 + 4 x^5 / 15 + ...). From 6 on, it rounds
   to 1. */
static inline uint64_t soft_erf(uint64_t a) {
    if (soft_is_nan(a) || soft_whole_part(a) >= 6)
        return soft_is_nan(a) ? a : (a & SOFT_SIGN) | SOFT_ONE;
    const uint64_t square = soft_mul(a, a);
    uint64_t sum = SOFT_ONE;
    for (int k = 201; k > 1; k -= 2)
        sum = soft_add(SOFT_ONE,
                       soft_div(soft_mul(soft_add(square, square), sum), soft_from_signed(k)));
    return soft_mul(soft_mul(a, sum), soft_mul(0x3ff20dd750429b6dU, soft_exp(soft_neg(square))));
}

/* An angle, less the nearest multiple of pi / 2; and the last two bits of that multiple's count. */
typedef struct {
    uint64_t rest;
    int quarters;
} SoftAngle;

/* For a finite angle that is not negative. Of the bits of 2 / pi, earlier ones than the 192 that it
   is multiplied by would add only whole turns. */
static inline SoftAngle soft_angle(uint64_t a) {
    const uint32_t two_over_pi[] = {
        0,          0,          0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599,
        0x3c439041, 0xfe5163ab, 0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c,
        0xfe1deb1c, 0xb129a73e, 0xe88235f5, 0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639,
        0x835339f4, 0x9c845f8b, 0xbdf9283b, 0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f,
        0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d, 0x7527bac7, 0xebe5f17b, 0x3d0739f7,
        0x8a5292ea, 0x6bfb5fb1, 0x1f8d5d08, 0x56033046};
    SoftAngle angle = {a, 0};
    if (a < (uint64_t)0x3fe << 52)
        return angle;
    const SoftParts x = soft_parts(a);
    const int first = x.exponent + 62;
    uint64_t carry = 0;
    uint32_t product[6];
    for (int i = 5; i >= 0; i--) {
        const int at = first / 32 + i;
        const uint64_t word =
            ((uint64_t)two_over_pi[at] << 32 | two_over_pi[at + 1]) << first % 32 >> 32;
        const uint64_t sum = (x.digits & 0xffffffffU) * word + (carry & 0xffffffffU);
        carry = (carry >> 32) + (sum >> 32) + (x.digits >> 32) * word;
        product[i] = (uint32_t)sum;
    }
    /* Both halves count as signed, so that they cannot cancel. */
    const uint64_t low = (uint64_t)product[2] << 32 | product[3],
                   high = ((uint64_t)product[0] << 32 | product[1]) + (low >> 63);
    angle.quarters = (int)((high + ((uint64_t)1 << 61)) >> 62);
    const uint64_t above = soft_from_signed((int64_t)(high - ((uint64_t)angle.quarters << 62))),
                   below = soft_mul(soft_from_signed((int64_t)low), (uint64_t)(1023 - 64) << 52);
    angle.rest = soft_mul(soft_add(above, below), 0x3c1921fb54442d18U); /* pi / 2^63 */
    return angle;
}

/* sin(|a| + quarters * pi / 2). */
static inline uint64_t soft_wave(uint64_t a, int quarters) {
    if (soft_abs(a) >= SOFT_INFINITY)
        return SOFT_NAN;
    const SoftAngle angle = soft_angle(soft_abs(a));
    const int quadrant = angle.quarters + quarters, is_sine = !(quadrant & 1);
    const uint64_t square = soft_mul(angle.rest, angle.rest);
    uint64_t sum = SOFT_ONE;
    for (int64_t k = 16 + is_sine; k > 1; k -= 2)
        sum = soft_sub(SOFT_ONE, soft_div(soft_mul(square, sum), soft_from_signed(k * (k - 1))));
    sum = is_sine ? soft_mul(angle.rest, sum) : sum;
    return quadrant & 2 ? soft_neg(sum) : sum;
}

static inline uint64_t soft_sin(uint64_t a) {
    return soft_wave(a, 0) ^ (a & SOFT_SIGN);
}

static inline uint64_t soft_cos(uint64_t a) {
    return soft_wave(a, 1);
}

#endif
