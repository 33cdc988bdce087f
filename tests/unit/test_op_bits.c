/* Checks the bits of every op's samples, forward and backward: that all kernel families agree, and
 * that they are the ones in op_digests.txt, which compares this machine and compiler with others.
 *
 * Each sample runs in float32, bfloat16 and float16, on its own inputs and on awkward ones. With
 * RENEW_DIGESTS=1 the program writes the file instead of checking against it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/arithmetic.h"
#include "common/half.h"
#include "kernels/context.h"
#include "kernels/family.h"
#include "runtime/threefry.h"
#include "support/trial.h"

#define DIGESTS GOLDENS "/../../unit/op_digests.txt"

typedef enum input_kind { GIVEN, TIES, TINY, EXTREME, INPUT_KINDS } input_kind;

static const char *const KIND_NAMES[] = {"its own", "tied", "tiny", "extreme"};

enum { DRAWS = 3 }; /* of each awkward kind */

/* One way to run a sample. */
typedef struct variant {
    int sample;
    hp_dtype dtype;
    input_kind kind;
    int draw;
} variant;

/* Changes x by 32 random bits. Ties come from short significands at far-apart exponents. */
static float make_awkward(float x, input_kind kind, uint32_t bits) {
    static const int TIED_EXPONENTS[] = {-1, -1, -1, -1, -9, -12, -13, -25};
    static const int TINY_EXPONENTS[] = {-200, -147, -130, -126, -70, -63, -20, 0};
    static const float EXTREMES[] = {INFINITY, -INFINITY, NAN,   -NAN, 0x1.fffffep127F, -0x1p100F,
                                     0,        -0.0F,     65520, -100, 88.5F,           -1};
    if (kind == TIES)
        return ldexpf(truncf(4 * x), TIED_EXPONENTS[bits % COUNT_OF(TIED_EXPONENTS)]);
    if (kind == TINY)
        return ldexpf(x, TINY_EXPONENTS[bits % COUNT_OF(TINY_EXPONENTS)]);
    return kind == EXTREME && bits % 6 == 0 ? EXTREMES[bits / 6 % COUNT_OF(EXTREMES)] : x;
}

/* A dense copy whose elements are floats, or pairs of them; *count says how many floats. */
static tensor *as_floats(const tensor *t, int64_t *count) {
    bool is_complex = t->dtype == HP_COMPLEX64;
    *count = tensor_count(t) * (is_complex ? 2 : 1);
    return tensor_of(c, scope_adopt(c, tensor_clone(c, t, is_complex ? HP_COMPLEX64 : HP_FLOAT32)));
}

static hp_tensor vary_input(hp_tensor input, const variant *how, int number, bool is_probability) {
    int64_t count;
    tensor *copy = as_floats(tensor_of(c, input), &count);
    float *values = tensor_host_data(c, copy);
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = random_bits((uint64_t)how->draw * MOST + number, (uint64_t)i);
        float x = make_awkward(values[i], how->kind, (uint32_t)bits);
        values[i] = is_probability && (x < 0 || x > 1) ? 1 : x;
    }
    return scope_adopt(c,
                       tensor_clone(c, copy, copy->dtype == HP_FLOAT32 ? how->dtype : copy->dtype));
}

/* An output's gradient, from integers alone. The usual one comes from libm. */
static hp_tensor exact_seed(hp_tensor usual) {
    int64_t count;
    tensor *seed = as_floats(tensor_of(c, usual), &count);
    float *values = tensor_host_data(c, seed);
    for (int64_t i = 0; i < count; i++)
        values[i] = (float)(int32_t)random_bits(UINT64_MAX, (uint64_t)i) * 0x1p-31F;
    return scope_adopt(c, tensor_clone(c, seed, hp_tensor_dtype(c, usual)));
}

static trial load_variant(const variant *how) {
    trial t = load_trial(how->sample);
    t.place_seed = exact_seed;
    bool has_probabilities = strncmp(t.listed.sample->inputs, "unit:", strlen("unit:")) == 0;
    for (int i = 0; i < t.input_count; i++)
        if (t.inputs[i] && dtype_is_differentiable(hp_tensor_dtype(c, t.inputs[i])))
            t.inputs[i] = vary_input(t.inputs[i], how, i, has_probabilities);
    return t;
}

/* Integers are hashed as they are. All else is exact as floats, whose NaNs are made equal. */
static uint64_t hash_result(hp_tensor result) {
    if (!result)
        return 0;
    const tensor *t = tensor_of(c, result);
    if (!dtype_is_differentiable(t->dtype)) {
        const tensor *dense = tensor_of(c, scope_adopt(c, tensor_clone(c, t, t->dtype)));
        return XXH3_64bits(tensor_host_data(c, dense), tensor_bytes(dense));
    }
    int64_t count;
    float *values = tensor_host_data(c, as_floats(t, &count));
    for (int64_t i = 0; i < count; i++)
        values[i] = float_from_bits(canonical_float_bits(values[i]));
    return XXH3_64bits(values, (size_t)count * sizeof *values);
}

typedef struct result_hashes {
    uint64_t outputs[MOST];
    uint64_t grads[MOST];
} result_hashes;

static result_hashes hash_on(const kernel_family *family, const trial *t) {
    c->kernels->family = family;
    outcome results = run(t);
    result_hashes hashes;
    for (int i = 0; i < MOST; i++) {
        hashes.outputs[i] = hash_result(results.outputs[i]);
        hashes.grads[i] = hash_result(results.grads[i]);
    }
    return hashes;
}

/* Adds the variant's results to a digest, having checked that all families give them. */
static uint64_t add_variant(uint64_t digest, const variant *how) {
    hp_scope_begin(c);
    trial t = load_variant(how);
    result_hashes best = hash_on(kernels_available(0), &t);
    for (size_t family = 1; kernels_available(family); family++) {
        result_hashes other = hash_on(kernels_available(family), &t);
        if (memcmp(&other, &best, sizeof best) != 0)
            ck_abort_msg("%s in %s, on %s inputs: %s and %s give different %s", t.listed.key.text,
                         dtype_name(how->dtype), KIND_NAMES[how->kind], kernels_available(0)->name,
                         kernels_available(family)->name,
                         memcmp(other.outputs, best.outputs, sizeof best.outputs) != 0
                             ? "outputs"
                             : "gradients");
    }
    hp_scope_end(c);
    return XXH3_64bits_withSeed(&best, sizeof best, digest);
}

static uint64_t add_sample(uint64_t digest, int sample) {
    static const hp_dtype DTYPES[] = {HP_FLOAT32, HP_BFLOAT16, HP_FLOAT16};
    for (size_t d = 0; d < COUNT_OF(DTYPES); d++) {
        variant how = {.sample = sample, .dtype = DTYPES[d]};
        for (how.kind = GIVEN; how.kind < INPUT_KINDS; how.kind++)
            for (how.draw = 0; how.draw < (how.kind == GIVEN || d > 0 ? 1 : DRAWS); how.draw++)
                digest = add_variant(digest, &how);
    }
    return digest;
}

/* The op's line in the file. */
static phrase digest_line(const op *which) {
    uint64_t digest = 0;
    for (int sample = 0; sample < samples_count(); sample++)
        if (samples_at(sample).op == which)
            digest = add_sample(digest, sample);
    return phrase_format("%s %016" PRIx64 "\n", which->name, digest);
}

static phrase version_line(void) {
    return phrase_format("arithmetic version %d\n", ARITHMETIC_VERSION);
}

static bool is_committed(const char *line) {
    FILE *file = fopen(DIGESTS, "r");
    ck_assert_ptr_nonnull(file);
    bool is_found = false;
    for (phrase next; !is_found && fgets(next.text, sizeof next.text, file);)
        is_found = strcmp(next.text, line) == 0;
    fclose(file);
    return is_found;
}

static int when_renewing(void) {
    return getenv("RENEW_DIGESTS") != NULL;
}

static int each_op_unless_renewing(void) {
    return when_renewing() ? 0 : samples_count_ops();
}

TEST_EACH(all_families_give_the_committed_bits, each_op_unless_renewing) {
    ck_assert_msg(is_committed(version_line().text), "the digests are of another version");
    phrase line = digest_line(samples_op_at(_i));
    ck_assert_msg(is_committed(line.text),
                  "op_digests.txt lacks this line; if the op or its samples were meant to change, "
                  "see docs/arithmetic.md: %s",
                  line.text);
}

static int compare_lines(const void *a, const void *b) {
    return strcmp(((const phrase *)a)->text, ((const phrase *)b)->text);
}

TEST_EACH(digests_on_which_all_families_agree_are_written, when_renewing) {
    size_t count = (size_t)samples_count_ops();
    phrase *lines = calloc(count, sizeof *lines);
    for (size_t i = 0; i < count; i++)
        lines[i] = digest_line(samples_op_at((int)i));
    qsort(lines, count, sizeof *lines, compare_lines);
    FILE *file = fopen(DIGESTS, "w");
    ck_assert_ptr_nonnull(file);
    fputs(version_line().text, file);
    for (size_t i = 0; i < count; i++)
        fputs(lines[i].text, file);
    free(lines);
    ck_assert_int_eq(fclose(file), 0);
}
