/* Makes a sample's inputs awkward, and hashes its results. */
#include "support/variants.h"

#include <xxhash.h>

#include "common/half.h"
#include "runtime/threefry.h"
#include "tensor/transfer.h"

enum { DRAWS = 3 }; /* of each awkward kind, in float32 */

variant variant_first(int sample) {
    return (variant){.sample = sample, .dtype = HP_FLOAT32, .kind = GIVEN};
}

bool variant_next(variant *how) {
    if (how->dtype == HP_FLOAT32 && how->kind != GIVEN && ++how->draw < DRAWS)
        return true;
    how->draw = 0;
    if (++how->kind < INPUT_KINDS)
        return true;
    how->kind = GIVEN;
    bool has_more = how->dtype != HP_FLOAT16;
    how->dtype = how->dtype == HP_FLOAT32 ? HP_BFLOAT16 : HP_FLOAT16;
    return has_more;
}

phrase variant_describe(const variant *how) {
    static const char *const KIND_NAMES[] = {"its own", "tied", "tiny", "extreme"};
    return phrase_format("%s in %s, on %s inputs", samples_at(how->sample).key.text,
                         dtype_name(how->dtype), KIND_NAMES[how->kind]);
}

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

trial variant_load(const variant *how) {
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
    const tensor *t = tensor_of(c, scope_adopt(c, tensor_to(c, tensor_of(c, result), &cpu_device)));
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

result_hashes variant_hash(const outcome *results) {
    result_hashes hashes;
    for (int i = 0; i < MOST; i++) {
        hashes.outputs[i] = hash_result(results->outputs[i]);
        hashes.grads[i] = hash_result(results->grads[i]);
    }
    return hashes;
}
