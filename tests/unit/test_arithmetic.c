/* Checks ops against the words of docs/arithmetic.md: the orders of sums, casts, extremes and
 * complex numbers. */
#include <float.h>

#include "common/half.h"
#include "support/support.h"
#include "tensor/hash.h"

static const float *floats_of(hp_tensor t) {
    return tensor_host_data(c, tensor_of(c, t));
}

static void expect_bits(float found, float expected) {
    if (canonical_float_bits(found) != canonical_float_bits(expected))
        ck_abort_msg("%a is not %a", found, expected);
}

static void expect_floats(hp_tensor t, const double *expected, int64_t count) {
    EXPECT_OK();
    for (int64_t i = 0; i < count; i++)
        expect_bits(floats_of(t)[i], (float)expected[i]);
}

/* ---- Sums ---- */

/* Adds neighbours in pairs, again and again, in place. */
static float pairwise(float *terms, int64_t count) {
    for (; count > 1; count = (count + 1) / 2)
        for (int64_t i = 0; i < count; i += 2)
            terms[i / 2] = i + 1 < count ? terms[i] + terms[i + 1] : terms[i];
    return terms[0];
}

static const int64_t LENGTHS[] = {1, 31, 33, 64, 65, 200, 449, 2047, 2049, 7 * 2048 + 5, 23000};

enum { MOST_RUNS = 400 };

static int each_length(void) {
    return COUNT_OF(LENGTHS);
}

TEST_EACH(a_sum_along_memory_has_the_written_order, each_length) {
    int64_t length = LENGTHS[_i];
    hp_tensor x = hp_random_normal(c, HP_FLOAT32, HP_INTS(8, length));
    const float *sums = floats_of(hp_sum(c, x, HP_INTS(1), false));
    for (int64_t row = 0; row < 8; row++) {
        float totals[MOST_RUNS] = {0};
        for (int64_t first = 0; first < length; first += 2048) {
            float lanes[32] = {0};
            for (int64_t i = first; i < min_i64(first + 2048, length); i++)
                lanes[i % 32] += floats_of(x)[row * length + i];
            for (int half = 16; half > 0; half /= 2)
                for (int lane = 0; lane < half; lane++)
                    lanes[lane] += lanes[lane + half];
            totals[first / 2048] = lanes[0];
        }
        expect_bits(sums[row], pairwise(totals, divide_up(length, 2048)));
    }
}

TEST_EACH(a_sum_across_rows_has_the_written_order, each_length) {
    int64_t rows = LENGTHS[_i];
    int64_t columns = rows < 500 ? 530 : 3;
    hp_tensor x = hp_random_normal(c, HP_FLOAT32, HP_INTS(rows, columns));
    const float *terms = floats_of(x);
    const float *sums = floats_of(hp_sum(c, x, HP_INTS(0), false));
    for (int64_t column = 0; column < columns; column++) {
        float totals[MOST_RUNS] = {0};
        for (int64_t row = 0; row < rows; row++)
            totals[row / 64] += terms[row * columns + column];
        expect_bits(sums[column], pairwise(totals, divide_up(rows, 64)));
    }
}

TEST(a_cumulative_sum_is_the_pairwise_sum_of_each_prefix) {
    enum { LENGTH = 203 };
    hp_tensor x = hp_random_normal(c, HP_FLOAT32, HP_INTS(LENGTH));
    const float *sums = floats_of(hp_cumsum(c, x, 0));
    for (int64_t count = 1; count <= LENGTH; count++) {
        float prefix[LENGTH];
        memcpy(prefix, floats_of(x), sizeof prefix);
        expect_bits(sums[count - 1], pairwise(prefix, count));
    }
}

/* Added one by one, these tenths would be off by 4%. */
TEST(long_sums_stay_accurate) {
    enum { COUNT = 1 << 22 };
    const double truth = COUNT * (double)0.1F;
    hp_tensor x = hp_full(c, 0.1, HP_FLOAT32, HP_INTS(COUNT));
    hp_tensor halves = hp_sum(c, hp_reshape(c, x, HP_INTS(COUNT / 2, 2)), HP_INTS(0), false);
    ck_assert_double_eq_tol(hp_tensor_item(c, hp_sum(c, x, NULL, 0, false)) / truth, 1, 1e-6);
    ck_assert_double_eq_tol(floats_of(halves)[0] / truth, 0.5, 1e-6);
}

/* ---- Zeros, subnormals and NaNs ---- */

TEST(subnormals_are_kept_and_a_sum_is_never_minus_zero) {
    hp_tensor x = vector_of(NUMBERS(0x1p-149, 0x3p-149, -0x1p-127));
    expect_floats(hp_mul(c, x, hp_number(c, 0.5)), NUMBERS(0, 0x2p-149, -0x1p-128));
    expect_floats(hp_sum(c, x, NULL, 0, false), NUMBERS(0x4p-149 - 0x1p-127));
    expect_floats(hp_sum(c, hp_full(c, -0.0, HP_FLOAT32, HP_INTS(64)), NULL, 0, false), NUMBERS(0));
}

TEST(a_nan_wins_an_extreme_and_so_does_the_first_of_two_zeros) {
    hp_tensor x = vector_of(NUMBERS(-0.0, 0, NAN, 1, -0.0, 0, NAN, 1));
    hp_tensor y = vector_of(NUMBERS(0, -0.0, 1, NAN, 0, -0.0, 1, NAN));
    expect_floats(hp_maximum(c, x, y), NUMBERS(-0.0, 0, NAN, NAN, -0.0, 0, NAN, NAN));
    expect_floats(hp_minimum(c, x, y), NUMBERS(-0.0, 0, NAN, NAN, -0.0, 0, NAN, NAN));
    hp_tensor pairs = hp_reshape(c, y, HP_INTS(4, 2));
    expect_floats(hp_amax(c, pairs, HP_INTS(1), false), NUMBERS(0, NAN));
    expect_floats(hp_amin(c, pairs, HP_INTS(1), false), NUMBERS(0, NAN));
}

/* The NaNs are x86's and Arm's, and they lie past the first block. */
TEST(a_hash_takes_every_nan_for_the_canonical_one) {
    static uint32_t bits[5000] = {[4998] = 0x80000000, [4999] = 0xFFC00001};
    const tensor *odd = tensor_of(c, hp_tensor_from(c, bits, HP_FLOAT32, HP_INTS(5000)));
    bits[4999] = 0x7FC00000;
    const tensor *usual = tensor_of(c, hp_tensor_from(c, bits, HP_FLOAT32, HP_INTS(5000)));
    XXH3_state_t *state = XXH3_createState();
    XXH3_64bits_reset(state);
    tensor_hash_update(c, state, odd);
    ck_assert_uint_eq(XXH3_64bits_digest(state), XXH3_64bits(bits, sizeof bits));
    XXH3_freeState(state);
    ck_assert_uint_eq(tensor_hash(c, odd, 1), tensor_hash(c, usual, 1));
    bits[0] = 1;
    const tensor *other = tensor_of(c, hp_tensor_from(c, bits, HP_FLOAT32, HP_INTS(5000)));
    ck_assert_uint_ne(tensor_hash(c, other, 1), tensor_hash(c, usual, 1));
}

/* ---- Casts ---- */

TEST(a_float_beyond_int64_becomes_its_least_value_and_then_wraps) {
    hp_tensor x = vector_of(NUMBERS(NAN, INFINITY, -1e30, 0x1p63, 0x1p31, -1.9, 257));
    const int64_t wide[] = {INT64_MIN, INT64_MIN, INT64_MIN, INT64_MIN, 1LL << 31, -1, 257};
    const int32_t narrow[] = {0, 0, 0, 0, INT32_MIN, -1, 257};
    const uint8_t bytes[] = {0, 0, 0, 0, 0, 255, 1};
    ck_assert_mem_eq(floats_of(hp_cast(c, x, HP_INT64)), wide, sizeof wide);
    ck_assert_mem_eq(floats_of(hp_cast(c, x, HP_INT32)), narrow, sizeof narrow);
    ck_assert_mem_eq(floats_of(hp_cast(c, x, HP_UINT8)), bytes, sizeof bytes);
}

TEST(an_int64_is_rounded_once_to_a_float) {
    const int64_t above_halfway = (1LL << 60) + (1LL << 36) + 1;
    expect_floats(hp_cast(c, hp_tensor_from(c, &above_halfway, HP_INT64, HP_INTS(1)), HP_FLOAT32),
                  NUMBERS(0x1p60 + 0x1p37));
}

static int each_narrow_float(void) {
    return 2;
}

/* Takes every finite 16-bit float, and the floats at and around halfway to the next one. */
TEST_EACH(a_16_bit_float_is_the_nearest_and_a_tie_goes_to_the_even_one, each_narrow_float) {
    enum { CASES = 4 };
    static float wide[CASES << 15];
    static uint16_t nearest[CASES << 15];
    const hp_dtype dtype = _i ? HP_FLOAT16 : HP_BFLOAT16;
    const int fraction_bits = _i ? 10 : 7;
    const int bias = _i ? 15 : 127;
    const int64_t count = (2 * bias + 1) << fraction_bits;
    double value = 0;
    for (int64_t bits = 0; bits < count; bits++) {
        double gap = ldexp(1, (int)max_i64(bits >> fraction_bits, 1) - bias - fraction_bits);
        float halfway = (float)(value + gap / 2);
        const float cases[] = {(float)value, nextafterf(halfway, 0), halfway,
                               nextafterf(halfway, INFINITY)};
        const int64_t rounded[] = {bits, bits, bits + bits % 2, bits + 1};
        for (int k = 0; k < CASES; k++) {
            wide[k * count + bits] = bits % 3 == 0 ? -cases[k] : cases[k];
            nearest[k * count + bits] = (uint16_t)(rounded[k] | (bits % 3 == 0) << 15);
        }
        value += gap;
    }
    hp_tensor narrow =
        hp_cast(c, hp_tensor_from(c, wide, HP_FLOAT32, HP_INTS(CASES * count)), dtype);
    ck_assert_mem_eq(floats_of(narrow), nearest, (size_t)(CASES * count) * sizeof *nearest);
    ck_assert_mem_eq(floats_of(hp_cast(c, narrow, HP_FLOAT32)), wide, (size_t)count * sizeof *wide);
    hp_tensor limits = hp_cast(c, vector_of(NUMBERS(-NAN, -INFINITY, FLT_MAX)), dtype);
    expect_floats(hp_cast(c, limits, HP_FLOAT32), NUMBERS(NAN, -INFINITY, INFINITY));
}

TEST_EACH(an_activation_of_16_bit_floats_is_that_of_float32_rounded_once, each_narrow_float) {
    hp_dtype dtype = _i ? HP_FLOAT16 : HP_BFLOAT16;
    hp_tensor narrow = hp_random_normal(c, dtype, HP_INTS(100003));
    hp_tensor weights = hp_random_normal(c, dtype, HP_INTS(100003));
    hp_tensor inputs[] = {narrow, hp_cast(c, narrow, HP_FLOAT32)};
    hp_tensor results[2];
    for (int i = 0; i < 2; i++) {
        hp_tensor_set_requires_grad(c, inputs[i], true);
        results[i] = hp_gelu_tanh(c, inputs[i]);
        hp_backward(c, hp_sum(c, hp_mul(c, results[i], weights), NULL, 0, false));
    }
    hp_tensor wide_grad = hp_cast(c, hp_tensor_grad(c, inputs[1]), dtype);
    ck_assert_double_eq(relative_error(results[0], hp_cast(c, results[1], dtype), 0), 0);
    ck_assert_double_eq(relative_error(hp_tensor_grad(c, narrow), wide_grad, 0), 0);
}

/* ---- Complex numbers ---- */

static hp_tensor complex_number(double real, double imaginary) {
    return hp_tensor_from(c, (float[]){(float)real, (float)imaginary}, HP_COMPLEX64, HP_INTS(1));
}

TEST(complex_quotients_and_magnitudes_do_not_overflow_on_the_way) {
    for (int exponent = -145; exponent <= 120; exponent += 5) {
        double unit = ldexp(1, exponent);
        hp_tensor x = complex_number(3 * unit, 4 * unit);
        expect_floats(hp_abs(c, x), NUMBERS(5 * unit));
        expect_floats(hp_div(c, complex_number(2 * unit, 11 * unit), x), NUMBERS(2, 1));
        expect_floats(hp_div(c, x, complex_number(2 * unit, unit)), NUMBERS(2, 1));
    }
    expect_floats(hp_abs(c, complex_number(NAN, -INFINITY)), NUMBERS(INFINITY));
    expect_floats(hp_div(c, complex_number(1, -1), complex_number(0, 0)),
                  NUMBERS(INFINITY, -INFINITY));
}
