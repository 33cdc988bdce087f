/* Sums each function's Taylor series in double-double arithmetic, and rounds once at the end. It
 * takes from libm only functions whose results are defined to the bit. */
#include "common/math/elementary.h"

#include <math.h>
#include <stdbool.h>

#include "common/math/two_over_pi.h"

/* A number of about 106 bits: `high` is the nearest double, and `low` is the rest. */
typedef struct double_double {
    double high;
    double low;
} double_double;

static const double_double LN2 = {.high = M_LN2, .low = 0x1.abc9e3b39803fp-56};
static const double_double HALF_PI = {.high = M_PI_2, .low = 0x1.1a62633145c07p-54};
static const double_double TWO_OVER_ROOT_PI = {.high = M_2_SQRTPI, .low = 0x1.1ae3a914fed80p-56};

/* Below this, an odd function of slope 1 rounds to its argument. */
#define NEGLIGIBLE 0x1p-54

static double_double wide(double x) {
    return (double_double){.high = x};
}

static double_double exact_sum_of(double a, double b) {
    double high = a + b;
    double b_taken = high - a;
    return (double_double){.high = high, .low = (a - (high - b_taken)) + (b - b_taken)};
}

static double_double plus(double_double a, double_double b) {
    double_double highs = exact_sum_of(a.high, b.high);
    return exact_sum_of(highs.high, highs.low + (a.low + b.low));
}

static double_double times(double_double a, double_double b) {
    double high = a.high * b.high;
    return exact_sum_of(high, fma(a.high, b.high, -high) + (a.high * b.low + a.low * b.high));
}

static double_double over(double_double a, double_double b) {
    double first = a.high / b.high;
    return exact_sum_of(first, plus(a, times(b, wide(-first))).high / b.high);
}

static double_double scaled(double_double x, int exponent) {
    return (double_double){.high = ldexp(x.high, exponent), .low = ldexp(x.low, exponent)};
}

/* ---- Exponentials ---- */

/* Writes e^x as 2^n * (1 + m) with |m| < 0.42, and returns m. */
static double_double reduced_expm1(double_double x, int *n) {
    enum { TERMS = 17 };
    *n = (int)round(x.high * M_LOG2E);
    double_double r = plus(x, times(LN2, wide(-*n)));
    double_double sum = wide(0);
    for (int k = TERMS; k > 0; k--)
        sum = times(over(r, wide(k)), plus(sum, wide(1)));
    return sum;
}

static double rounded_exp(double_double x) {
    enum { OUT_OF_RANGE = 750 };
    if (isnan(x.high))
        return NAN;
    if (fabs(x.high) > OUT_OF_RANGE)
        return x.high > 0 ? INFINITY : 0;
    int n;
    double_double m = reduced_expm1(x, &n);
    return ldexp(plus(m, wide(1)).high, n);
}

/* e^x - 1, for an x whose exponential is far from overflow. */
static double_double wide_expm1(double_double x) {
    int n;
    double_double m = reduced_expm1(x, &n);
    return n == 0 ? m : plus(scaled(plus(m, wide(1)), n), wide(-1));
}

double math_exp(double x) {
    return rounded_exp(wide(x));
}

double math_expm1(double x) {
    enum { ONE_IS_NEGLIGIBLE = 100 };
    if (fabs(x) < NEGLIGIBLE)
        return x;
    return fabs(x) < ONE_IS_NEGLIGIBLE ? wide_expm1(wide(x)).high : math_exp(x) - 1;
}

double math_tanh(double x) {
    enum { SATURATED = 20 };
    if (isnan(x) || fabs(x) < NEGLIGIBLE)
        return x;
    if (fabs(x) > SATURATED)
        return copysign(1, x);
    double_double t = wide_expm1(wide(2 * fabs(x)));
    return copysign(over(t, plus(t, wide(2))).high, x);
}

/* erf(x) = 2 / sqrt(pi) * x * e^(-x^2) * (1 + 2x^2 / 3 * (1 + 2x^2 / 5 * (1 + ...))). */
double math_erf(double x) {
    enum { SATURATED = 6, TERMS = 120, HEADROOM = 64 /* keeps a tiny product's low part */ };
    if (isnan(x) || x == 0)
        return x;
    if (fabs(x) > SATURATED)
        return copysign(1, x);
    double_double square = times(wide(x), wide(x));
    double_double sum = wide(1);
    for (int k = TERMS; k > 0; k--)
        sum = plus(times(sum, over(square, wide(k + 0.5))), wide(1));
    double_double slope = over(times(TWO_OVER_ROOT_PI, sum), plus(wide_expm1(square), wide(1)));
    return ldexp(times(slope, wide(ldexp(x, HEADROOM))).high, -HEADROOM);
}

/* ---- Logarithms ---- */

/* For a finite x = 2^n * m > 0, with m near 1, it is n ln(2) + 2 atanh((m - 1) / (m + 1)). */
static double_double wide_log(double_double x) {
    enum { TERMS = 16 };
    int n;
    if (frexp(x.high, &n) < M_SQRT1_2)
        n--;
    double_double m = scaled(x, -n);
    double_double s = over(plus(m, wide(-1)), plus(m, wide(1)));
    double_double square = times(s, s);
    double_double sum = wide(0);
    for (int k = TERMS - 1; k >= 0; k--)
        sum = plus(times(sum, square), over(wide(2), wide(2 * k + 1)));
    return plus(times(LN2, wide(n)), times(s, sum));
}

double math_log(double x) {
    if (x > 0 && x < INFINITY)
        return wide_log(wide(x)).high;
    return x == 0 ? -INFINITY : x > 0 ? x : NAN;
}

double math_log1p(double x) {
    if (fabs(x) < NEGLIGIBLE)
        return x;
    return x > -1 && x < INFINITY ? wide_log(exact_sum_of(1, x)).high : math_log(1 + x);
}

/* The power of a base that has no sign. */
static double magnitude_power(double base, double exponent) {
    enum { OUT_OF_RANGE = 1000 };
    if (base == 1)
        return 1;
    double_double logarithm =
        base > 0 && base < INFINITY ? wide_log(wide(base)) : wide(math_log(base));
    double rough = logarithm.high * exponent;
    return rounded_exp(fabs(rough) < OUT_OF_RANGE ? times(logarithm, wide(exponent)) : wide(rough));
}

double math_pow(double base, double exponent) {
    if (exponent == 0 || base == 1)
        return 1;
    bool is_whole = floor(exponent) == exponent;
    if (!is_whole && (isnan(exponent) || (base < 0 && isfinite(base))))
        return NAN;
    bool is_odd = is_whole && floor(exponent / 2) != exponent / 2;
    double magnitude = magnitude_power(fabs(base), exponent);
    return is_odd ? copysign(magnitude, base) : magnitude;
}

/* ---- Sines ---- */

/* Writes a finite x >= 0 as n * pi / 2 + r, with |r| <= pi / 4. It returns r, and gives n mod 4.
 * The product x * 2 / pi is formed in fixed point, without the digits that add multiples of 4. */
static double_double reduce_angle(double x, int *quadrant) {
    *quadrant = 0;
    if (x <= M_PI_4)
        return wide(x);
    int exponent;
    __uint128_t significand = (uint64_t)ldexp(frexp(x, &exponent), 53);
    int first = exponent - 53 - 1;
    __uint128_t turns = (significand * two_over_pi_digits(first) << 64) +
                        significand * two_over_pi_digits(first + 64) +
                        (significand * two_over_pi_digits(first + 128) >> 64);
    *quadrant = (int)((turns + ((__uint128_t)1 << 125)) >> 126);
    __int128_t fraction = (__int128_t)(turns << 2) >> 2;
    double high = (double)fraction;
    double_double rest = {.high = high, .low = (double)(fraction - (__int128_t)high)};
    return times(scaled(rest, -126), HALF_PI);
}

/* sin(x + quarter_turns * pi / 2), for x >= 0. */
static double shifted_sine(double x, int quarter_turns) {
    enum { HIGHEST_POWER = 22 };
    if (!isfinite(x))
        return NAN;
    int quadrant;
    double_double r = reduce_angle(x, &quadrant);
    quadrant += quarter_turns;
    bool is_cosine = quadrant % 2 == 1;
    double_double square = times(r, r);
    double_double sum = wide(1);
    for (int power = HIGHEST_POWER + !is_cosine; power > 1; power -= 2)
        sum = plus(times(sum, over(square, wide(power * (1 - power)))), wide(1));
    double magnitude = is_cosine ? sum.high : times(sum, r).high;
    return quadrant % 4 < 2 ? magnitude : -magnitude;
}

double math_sin(double x) {
    return signbit(x) ? -shifted_sine(-x, 0) : shifted_sine(x, 0);
}

double math_cos(double x) {
    return shifted_sine(fabs(x), 1);
}
