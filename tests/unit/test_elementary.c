/* Checks the errors that docs/arithmetic.md states for the elementary functions, against libm's
 * functions of a wider type. With EVERY_FLOAT set to a function's name, or to "all", its sweep
 * takes every float, which lasts minutes and needs CK_FORK=no. */
#include <float.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/half.h"
#include "common/math/elementary.h"
#include "kernels/family.h"
#include "kernels/nn/activation.h"
#include "kernels/vector/portable_fma.h"
#include "runtime/threefry.h"
#include "support/support.h"

enum { BATCH = 4096 };

static const double SPECIAL[] = {0,       1,          2,          3,       0.5,      2.5, 0x1p-149,
                                 FLT_MIN, 0x1p23 + 1, 0x1p24 + 2, FLT_MAX, INFINITY, NAN};

enum { SPECIALS = 2 * COUNT_OF(SPECIAL) };

static double special(int index) {
    return index % 2 ? -SPECIAL[index / 2] : SPECIAL[index / 2];
}

/* A seeded number from 0 to 1, with all 53 bits. */
static double draw(void) {
    static uint64_t counter;
    return (double)(random_bits(1, counter++) >> 11) * 0x1p-53;
}

/* Zeros, infinities and NaNs must be those of the rounded reference. */
static bool is_same(double found, double expected) {
    return isnan(expected) ? isnan(found)
                           : found == expected && !signbit(found) == !signbit(expected);
}

/* A float's distance from the truth, in units in the last place. */
static double float_error(float found, double truth) {
    if (!isfinite((float)truth) || truth == 0 || isnan(found))
        return is_same(found, (float)truth) ? 0 : INFINITY;
    return fabs(found - truth) / ldexp(FLT_EPSILON, ilogb(fmax(fabs(truth), FLT_MIN)));
}

/* The same for a double. A subnormal one is rounded twice, and is allowed twice the error. */
static double double_error(double found, long double truth) {
    if (!isfinite((double)truth) || truth == 0 || isnan(found))
        return is_same(found, (double)truth) ? 0 : INFINITY;
    int exponent = fabsl(truth) < DBL_MIN ? DBL_MIN_EXP : ilogbl(truth);
    return (double)(fabsl(found - truth) / ldexpl(DBL_EPSILON, exponent));
}

/* ---- Functions of floats ---- */

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double rsqrt_of(double x) {
    return 1 / sqrt(x);
}

typedef struct float_function {
    const char *name;
    family_loop loop;
    double (*truth)(double);
    double most_error;
} float_function;

static const float_function FLOAT_FUNCTIONS[] = {
    {.name = "exp", .loop = LOOP_EXP, .truth = exp, .most_error = 1},
    {.name = "expm1", .loop = LOOP_EXPM1, .truth = expm1, .most_error = 1.5},
    {.name = "log", .loop = LOOP_LOG, .truth = log, .most_error = 1},
    {.name = "log1p", .loop = LOOP_LOG1P, .truth = log1p, .most_error = 1},
    {.name = "sin", .loop = LOOP_SIN, .truth = sin, .most_error = 2},
    {.name = "cos", .loop = LOOP_COS, .truth = cos, .most_error = 2},
    {.name = "tanh", .loop = LOOP_TANH, .truth = tanh, .most_error = 2.5},
    {.name = "erf", .loop = LOOP_ERF, .truth = erf, .most_error = 1.1},
    {.name = "sigmoid", .loop = LOOP_SIGMOID, .truth = sigmoid, .most_error = 2.5},
    {.name = "rsqrt", .loop = LOOP_RSQRT, .truth = rsqrt_of, .most_error = 1.5},
};

static int each_float_function(void) {
    return COUNT_OF(FLOAT_FUNCTIONS);
}

/* Checks a batch, and returns its largest error. */
static double check_batch(const float_function *f, const float x[BATCH]) {
    float y[BATCH];
    kernels_for(c, HP_FLOAT32)->loops[f->loop](BATCH, y, (const void *[]){x});
    double largest = 0;
    for (int i = 0; i < BATCH; i++) {
        double error = float_error(y[i], f->truth(x[i]));
        if (error > f->most_error)
            ck_abort_msg("%s(%a) is %a, which is off by %g ulp", f->name, x[i], y[i], error);
        largest = error > largest ? error : largest;
    }
    return largest;
}

TEST_EACH(a_function_of_floats_keeps_its_bound_at_every_exponent, each_float_function) {
    const float_function *f = &FLOAT_FUNCTIONS[_i];
    const char *wanted = getenv("EVERY_FLOAT");
    bool is_whole = wanted && (strcmp(wanted, "all") == 0 || strcmp(wanted, f->name) == 0);
    uint64_t step = is_whole ? 1 : 32749;
    double largest = 0;
    float x[BATCH];
    for (uint64_t bits = 0; bits <= UINT32_MAX;) {
        for (int i = 0; i < BATCH; i++, bits += step)
            x[i] = float_from_bits((uint32_t)bits);
        largest = fmax(largest, check_batch(f, x));
    }
    if (is_whole)
        printf("%s: at most %.3f ulp\n", f->name, largest);
}

/* The ends of the exponential's range and the seams between formulas; for the sines, multiples of
 * pi / 2 and the float that comes closest to one. */
TEST_EACH(a_function_of_floats_keeps_its_bound_at_the_edges, each_float_function) {
    static const float EDGES[] = {88.7228394F,
                                  87.3365479F,
                                  103.972084F,
                                  17.3286800F,
                                  0x1p-25F,
                                  0x1p-24F,
                                  1,
                                  4,
                                  10,
                                  (float)M_SQRT2,
                                  (float)M_LN2 / 2,
                                  0x1p20F,
                                  (float)M_PI_2,
                                  (float)M_PI,
                                  0x1.f9cbe2p7F,
                                  0x1.f37c8ap95F,
                                  FLT_MIN};
    float x[BATCH];
    for (int i = 0; i < BATCH; i++)
        x[i] = (float)special(i % SPECIALS);
    check_batch(&FLOAT_FUNCTIONS[_i], x);
    for (size_t edge = 0; edge < COUNT_OF(EDGES); edge++) {
        for (int i = 0; i < BATCH; i++)
            x[i] = (i % 2 ? -1.0F : 1.0F) *
                   float_from_bits(float_to_bits(EDGES[edge]) + i / 2 - BATCH / 4);
        check_batch(&FLOAT_FUNCTIONS[_i], x);
    }
}

static void check_power(float x, float y, double most_error) {
    float found;
    kernels_for(c, HP_FLOAT32)->loops[LOOP_POW](1, &found, (const void *[]){&x, &y});
    double error = float_error(found, pow((double)x, (double)y));
    if (error > most_error)
        ck_abort_msg("pow(%a, %a) is %a, which is off by %g ulp", x, y, found, error);
}

TEST(a_power_of_floats_keeps_its_bound_and_has_the_special_cases_of_c) {
    for (int i = 0; i < 200000; i++) {
        float x = (float)(i % 2 ? 0.5 + draw() : ldexp(draw(), i / 2 % 276 - 148));
        check_power(x, (float)((200 * draw() - 108) / log((double)x)), 1);
        check_power(-x, (float)(i % 41 - 20), 1);
    }
    for (int i = 0; i < SPECIALS * SPECIALS; i++)
        check_power((float)special(i / SPECIALS), (float)special(i % SPECIALS), 1);
}

TEST(a_power_that_a_float_can_hold_is_exact) {
    for (int base = 2; base < 4096; base++) {
        for (int exponent = 1; pow(base, exponent) <= 0x1p24; exponent++)
            check_power((float)-base, (float)exponent, 0);
        check_power((float)(base * base), 0.5F, 0);
    }
    for (int exponent = -149; exponent < 128; exponent++)
        check_power(2, (float)exponent, 0);
}

/* The rounding of u, the sigmoid's argument, matters in proportion to u where that is negative. */
TEST(silu_and_gelu_keep_their_bound_and_flush_a_negligible_sigmoid) {
    const activation_form forms[] = {{.linear = 1},
                                     {.linear = 1.5957691216057308, .cubic = 0.07135481627260025}};
    float x[BATCH];
    float y[BATCH];
    for (int round = 0; round < 40; round++) {
        activation_form form = forms[round % 2];
        for (int i = 0; i < BATCH; i++)
            x[i] = (float)ldexp(2 * draw() - 1, i % 10 - 2);
        kernel_activation(c, HP_FLOAT32, &(activation_arguments){.x = x, .out = y, .form = form},
                          BATCH);
        for (int i = 0; i < BATCH; i++) {
            double u = x[i] * (form.linear + form.cubic * x[i] * x[i]);
            bool is_close = float_error(y[i], x[i] * sigmoid(u)) <= 3 + 3 * fmax(-u, 0);
            if (!(u > -33.2 ? is_close : u < -33.3 ? y[i] == 0 : is_close || y[i] == 0))
                ck_abort_msg("form %d gives %a at %a", round % 2, y[i], x[i]);
        }
    }
}

/* Sums that are within a double's last place of halfway between two floats, and so the hard ones.
 */
TEST(the_portable_fused_multiply_add_rounds_once) {
    for (int i = 0; i < 200000; i++) {
        int exponent = i % 290 - 160;
        float nudge = (float)(int)(draw() * 64) * FLT_EPSILON;
        float addend = (float)ldexp(draw() < 0.5 ? 1 + draw() : -1 - draw(), exponent);
        int half_place = (int)max_i64(exponent - 24, -150);
        quad a = {ldexpf(1 + nudge, half_place / 2), (float)(draw() - 0.5),
                  (float)special(i % SPECIALS), -addend};
        quad b = {ldexpf(1 - nudge, half_place - half_place / 2), (float)ldexp(draw(), exponent),
                  (float)special(i / SPECIALS % SPECIALS), 1 + nudge};
        quad sums = {addend, addend, (float)special(i / SPECIALS / SPECIALS % SPECIALS), addend};
        quad found = portable_fma(a, b, sums);
        for (int lane = 0; lane < 4; lane++)
            if (!is_same(found[lane], fmaf(a[lane], b[lane], sums[lane])))
                ck_abort_msg("%a * %a + %a is not %a", a[lane], b[lane], sums[lane], found[lane]);
    }
}

/* ---- Functions of doubles ---- */

/* The stated 0.501, and the error of the reference, which may have only 11 more bits. */
#define MOST_DOUBLE_ERROR 0.503

static const struct {
    const char *name;
    double (*ours)(double);
    long double (*truth)(long double);
    hp_tensor (*op)(hp_ctx *, hp_tensor);
} DOUBLE_FUNCTIONS[] = {
#define ENTRY(function) \
    { .name = #function, .ours = math_##function, .truth = function##l, .op = hp_##function }
    ENTRY(exp), ENTRY(expm1), ENTRY(log),  ENTRY(log1p),
    ENTRY(sin), ENTRY(cos),   ENTRY(tanh), ENTRY(erf),
};

static int each_double_function(void) {
    return COUNT_OF(DOUBLE_FUNCTIONS);
}

TEST_EACH(a_function_of_doubles_keeps_its_bound_and_serves_numbers, each_double_function) {
    for (int i = 0; i < 8000; i++) {
        int exponent = i % 4 == 0 ? (int)(draw() * 2098) - 1074 : i % 17 - 6;
        double x = i < SPECIALS ? special(i) : ldexp(2 * draw() - 1, exponent);
        double found = DOUBLE_FUNCTIONS[_i].ours(x);
        double error = double_error(found, DOUBLE_FUNCTIONS[_i].truth(x));
        if (error > MOST_DOUBLE_ERROR)
            ck_abort_msg("%s(%a) is off by %g ulp", DOUBLE_FUNCTIONS[_i].name, x, error);
        if (i < 1000 &&
            !is_same(hp_tensor_item(c, DOUBLE_FUNCTIONS[_i].op(c, hp_number(c, x))), found))
            ck_abort_msg("hp_%s of the number %a is not ours", DOUBLE_FUNCTIONS[_i].name, x);
    }
}

static void check_double_power(double x, double y) {
    double error = double_error(math_pow(x, y), powl(x, y));
    if (error > MOST_DOUBLE_ERROR)
        ck_abort_msg("pow(%a, %a) is off by %g ulp", x, y, error);
}

TEST(a_power_of_doubles_keeps_its_bound_and_has_the_special_cases_of_c) {
    for (int i = 0; i < 5000; i++) {
        double x = i % 2 ? 0.5 + draw() : ldexp(draw(), (int)(draw() * 2090) - 1066);
        check_double_power(x, (1480 * draw() - 760) / log(x));
        check_double_power(-0.999, i);
    }
    for (int i = 0; i < SPECIALS * SPECIALS; i++)
        check_double_power(special(i / SPECIALS), special(i % SPECIALS));
    ck_assert_double_eq(math_pow(10, 22), 1e22);
}
