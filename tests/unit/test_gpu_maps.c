/* Elementwise maps, casts and fills on a GPU, against the CPU's bits. */
#include "kernels/math/elementwise.h"
#include "support/twins.h"

#define OP(name, inputs) \
    { #name, &name##_loops, inputs }

static const struct {
    const char *name;
    const elementwise_loops *loops;
    int inputs;
} OPS[] = {
    OP(add, 2),
    OP(sub, 2),
    OP(mul, 2),
    OP(div, 2),
    OP(neg, 1),
    OP(pow, 2),
    OP(abs, 1),
    OP(eq, 2),
    OP(ne, 2),
    OP(lt, 2),
    OP(le, 2),
    OP(gt, 2),
    OP(ge, 2),
    OP(logical_and, 2),
    OP(logical_or, 2),
    OP(logical_not, 1),
    OP(where, 3),
    OP(maximum, 2),
    OP(minimum, 2),
    OP(exp, 1),
    OP(expm1, 1),
    OP(log, 1),
    OP(log1p, 1),
    OP(sqrt, 1),
    OP(rsqrt, 1),
    OP(sin, 1),
    OP(cos, 1),
    OP(tanh, 1),
    OP(erf, 1),
    OP(sigmoid, 1),
    OP(sign, 1),
    OP(floor, 1),
    OP(ceil, 1),
    OP(round, 1),
    OP(relu, 1),
    OP(threshold_backward, 2),
    OP(additive_mask, 1),
};

/* A map over vectors; `arrays` are its output and then its inputs. */
static map map_over(const elementwise_loops *loops, hp_dtype dtype, const twin *arrays, int inputs,
                    int64_t count) {
    map m = {
        .loops = loops, .loop_dtype = dtype, .input_count = inputs, .rank = 1, .sizes = {count}};
    for (int i = 0; i <= inputs; i++)
        m.arrays[i] =
            (map_array){.data = twin_at(arrays[i], 0), .dtype = arrays[i].dtype, .strides = {1}};
    return m;
}

static void run(map m) {
    map_run(c, &m);
}

static void check_ops(hp_dtype stored, hp_dtype computed, int64_t count) {
    twin arrays[1 + MAP_MAX_INPUTS];
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        arrays[i] = twin_create(stored, count, WILD);
    for (size_t i = 0; i < COUNT_OF(OPS); i++) {
        if (!elementwise_has_loop(OPS[i].loops, computed))
            continue;
        ON_EACH_SIDE ()
            run(map_over(OPS[i].loops, computed, arrays, OPS[i].inputs, count));
        expect_twins_alike(arrays[0], "%s of %d", OPS[i].name, (int)count);
    }
}

TEST(every_op_has_the_bits_of_the_cpu) {
    int64_t many = test_gpu_is_thorough() ? 1 << 22 : 1 << 14;
    check_ops(HP_FLOAT32, HP_FLOAT32, many);
    check_ops(HP_FLOAT32, HP_FLOAT32, 2001); /* which is no number of quads */
    check_ops(HP_BFLOAT16, HP_FLOAT32, 2000);
    check_ops(HP_FLOAT16, HP_FLOAT32, 2000);
    check_ops(HP_INT64, HP_INT64, 2000);
    check_ops(HP_UINT8, HP_INT64, 300);
}
END_TEST

static bool can_be_computed_with(hp_dtype dtype) {
    return dtype != HP_FLOAT64 && dtype != HP_COMPLEX64;
}

static void check_cast(hp_dtype to, hp_dtype from, int64_t count, int64_t stride) {
    twin arrays[] = {twin_create(to, count, WILD), twin_create(from, count * stride, WILD)};
    bool has_kernel = to == from || (can_be_computed_with(to) && can_be_computed_with(from));
    ON_EACH_SIDE () {
        map m = map_over(NULL, to, arrays, 1, count);
        m.arrays[1].strides[0] = stride;
        ck_assert(map_runs_on_gpu(&m) == has_kernel);
        if (has_kernel)
            run(m);
    }
    expect_twins_alike(arrays[0], "%d from %s, %d apart", (int)count, dtype_name(from),
                       (int)stride);
}

static void check_fill(hp_dtype dtype, double value, int64_t count) {
    twin out = twin_create(dtype, count + 1, WILD);
    ON_EACH_SIDE () {
        map m = map_over(NULL, dtype, (twin[]){out, out}, 1, count);
        m.arrays[1] = (map_array){.data = &value, .dtype = HP_FLOAT64, .is_host_scalar = true};
        run(m);
    }
    expect_twins_alike(out, "filling %d with %g", (int)count, value);
}

TEST(casts_and_fills_have_the_bits_of_the_cpu) {
    static const double VALUES[] = {0, -0.0, -2.7, 257, 1e-40, INFINITY};
    for (hp_dtype to = HP_FLOAT32; to <= HP_BOOL; to++) {
        for (hp_dtype from = HP_FLOAT32; from <= HP_BOOL; from++) {
            check_cast(to, from, 600, 1);
            check_cast(to, from, 300, 2);
        }
        for (size_t i = 0; i < COUNT_OF(VALUES); i++) {
            check_fill(to, VALUES[i], 7);
            check_fill(to, VALUES[i], 8);
        }
    }
}
END_TEST

/* Where the elements of a [3, 5, 8] operand lie. */
typedef struct arrangement {
    int64_t offset;
    int64_t strides[3];
} arrangement;

enum { ROOM = 400 }; /* elements, for any of them */

static map_array arranged(twin t, const arrangement *how) {
    map_array array = {.data = twin_at(t, how->offset), .dtype = t.dtype};
    memcpy(array.strides, how->strides, sizeof how->strides);
    return array;
}

TEST(operands_may_be_strided_broadcast_misaligned_and_the_output) {
    static const arrangement OUTPUTS[] = {
        {0, {40, 8, 1}}, {4, {120, 24, 1}}, {2, {40, 8, 1}}, {0, {50, 10, 1}}, {0, {1, 24, 3}}};
    static const arrangement INPUTS[] = {{0, {40, 8, 1}}, {8, {8, 24, 1}}, {1, {40, 8, 1}},
                                         {0, {0, 0, 1}},  {3, {5, 1, 0}},  {0, {40, 1, 5}},
                                         {9, {0, 0, 0}}};
    twin out = twin_create(HP_FLOAT32, ROOM, TAME);
    twin narrow = twin_create(HP_BFLOAT16, ROOM, TAME);
    for (size_t i = 0; i < COUNT_OF(OUTPUTS); i++) {
        for (size_t j = 0; j < COUNT_OF(INPUTS); j++) {
            ON_EACH_SIDE ()
                run((map){.loops = &sub_loops,
                          .loop_dtype = HP_FLOAT32,
                          .input_count = 2,
                          .rank = 3,
                          .sizes = {3, 5, 8},
                          .arrays = {arranged(out, &OUTPUTS[i]), arranged(narrow, &INPUTS[j]),
                                     arranged(out, &OUTPUTS[i])}});
            expect_twins_alike(out, "output %zu, input %zu", i, j);
        }
    }
}
END_TEST

TEST(a_map_without_a_kernel_is_an_error) {
    twin x = twin_create(HP_FLOAT64, 4, TAME);
    twin_choose_side(ON_GPU);
    run(map_over(&neg_loops, HP_FLOAT64, (twin[]){x, x}, 1, x.count));
    EXPECT_ERROR(HP_ERROR_ARGUMENT, "has no kernel for this op from float64");
}
END_TEST
