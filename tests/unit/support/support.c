/* Helpers for making and comparing tensors. */
#include "support/support.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

hp_ctx *c;

hp_tensor vector_of(const double *values, int64_t count) {
    return hp_cast(c, hp_tensor_from(c, values, HP_FLOAT64, &count, 1), HP_FLOAT32);
}

hp_tensor leaf_of(const double *values, int64_t count) {
    hp_tensor t = vector_of(values, count);
    hp_tensor_set_requires_grad(c, t, true);
    return t;
}

void expect_values(hp_tensor t, const double *values, int64_t count, const char *text,
                   const char *file, int line) {
    double actual[64];
    ck_assert_int_le(count, COUNT_OF(actual));
    hp_tensor_read(c, t, actual, HP_FLOAT64, count);
    ck_assert_msg(hp_check(c) == HP_OK, "%s:%d: %s: %s", file, line, text, hp_error(c));
    for (int64_t i = 0; i < count; i++)
        ck_assert_msg(actual[i] == values[i] ||
                          fabs(actual[i] - values[i]) <= 1e-6 * fabs(values[i]),
                      "%s:%d: element %d of %s is %.9g, not %.9g", file, line, (int)i, text,
                      actual[i], values[i]);
}

static tensor *copy_on_cpu(const tensor *t, hp_dtype dtype) {
    tensor *copy = tensor_create(c, dtype, &t->shape);
    tensor_copy(c, copy, t);
    return copy;
}

/* A complex tensor gives two numbers an element. */
static tensor *as_doubles(const tensor *t) {
    if (t->dtype != HP_COMPLEX64)
        return copy_on_cpu(t, HP_FLOAT64);
    tensor *dense = copy_on_cpu(t, HP_COMPLEX64);
    storage holder;
    tensor parts = tensor_over(&holder, tensor_host_data(c, dense), HP_FLOAT32,
                               &(shape){.rank = 1, .sizes = {2 * tensor_count(t)}});
    tensor *result = tensor_clone(c, &parts, HP_FLOAT64);
    object_release(c, dense);
    return result;
}

double relative_error(hp_tensor actual, hp_tensor expected, double floor) {
    actual = hp_tensor_layout(c, actual) ? hp_dtensor_to_full(c, actual) : actual;
    expected = hp_tensor_layout(c, expected) ? hp_dtensor_to_full(c, expected) : expected;
    const tensor *sides[2] = {tensor_of(c, actual), tensor_of(c, expected)};
    EXPECT_OK();
    if (!sides[0] || !sides[1] || !shape_equal(&sides[0]->shape, &sides[1]->shape) ||
        (sides[0]->dtype == HP_COMPLEX64) != (sides[1]->dtype == HP_COMPLEX64))
        return INFINITY;
    tensor *got = as_doubles(sides[0]);
    tensor *wanted = as_doubles(sides[1]);
    double difference = 0;
    for (int64_t i = 0; i < tensor_count(wanted); i++) {
        double a = ((double *)tensor_host_data(c, got))[i];
        double b = ((double *)tensor_host_data(c, wanted))[i];
        if (a != b && !(isnan(a) && isnan(b)))
            difference = isfinite(a - b) ? fmax(difference, fabs(a - b)) : INFINITY;
        if (isfinite(b))
            floor = fmax(floor, fabs(b));
    }
    object_release(c, got);
    object_release(c, wanted);
    return difference == 0 ? 0 : difference / floor;
}

int64_t bytes_in_use(void) {
    return (int64_t)c->memory.bytes;
}

phrase temporary_file(const void *contents, size_t size) {
    int descriptor = memfd_create("test", 0);
    ck_assert_int_eq(write(descriptor, contents, size), size);
    return phrase_format("/proc/self/fd/%d", descriptor);
}

int64_t draw_below(int64_t limit) {
    static unsigned short state[3] = {1, 2, 3};
    return nrand48(state) % limit;
}

int check_every_allocation(void (*work)(void)) {
    int64_t before = 0;
    int runs = 0;
    for (bool is_whole = false; !is_whole || runs == 1; runs++) {
        hp_scope_begin(c);
        c->memory.fail_countdown = runs; /* the first run gives the handle table its size */
        work();
        is_whole = runs == 0 || c->memory.fail_countdown > 0;
        c->memory.fail_countdown = 0;
        if (is_whole)
            EXPECT_OK();
        else
            EXPECT_ERROR(HP_ERROR_MEMORY, "out of memory");
        hp_scope_end(c);
        if (runs == 0)
            before = bytes_in_use();
        ck_assert_msg(bytes_in_use() == before, "a leak when allocation %d fails", runs);
    }
    return runs;
}
