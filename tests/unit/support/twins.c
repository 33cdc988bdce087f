/* Makes and compares arrays that lie on the host and on a GPU. */
#include "support/twins.h"

#include <float.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/half.h"
#include "kernels/convert.h"
#include "runtime/threefry.h"

static uint64_t draw(void) {
    static uint64_t draws;
    return random_bits(1, draws++);
}

static float draw_tame_float(void) {
    return ldexpf((float)(int32_t)draw(), (int)(draw() % 8) - 35);
}

static float draw_wild_float(void) {
    static const float EDGES[] = {0,         1,       2,       3,        0.5F,     1.5F,
                                  2.5F,      257,     65504,   65520,    87.5F,    103.9F,
                                  0x1.01p0F, 0x1p20F, 0x1p31F, 0x1p63F,  0x1p-25F, 0x1.002p0F,
                                  0x1p-149F, FLT_MIN, FLT_MAX, INFINITY, NAN,      0x1.8p-24F};
    uint64_t bits = draw();
    if (bits % 3 == 0)
        return float_from_bits((uint32_t)(bits >> 32));
    if (bits % 3 == 1)
        return draw_tame_float() * 16;
    return EDGES[draw() % COUNT_OF(EDGES)] * (bits >> 63 ? -1.0F : 1.0F);
}

static int64_t draw_integer(twin_content content) {
    /* The last two are ties as bfloat16 only if they are rounded to a double first. */
    static const int64_t EDGES[] = {INT64_MIN, INT64_MAX, 0x4040004000000001, -0x4040004000000200};
    uint64_t bits = draw();
    if (content == TAME || bits % 2 == 0)
        return (int64_t)(draw() % 7) - 3;
    if (bits % 7 == 0)
        return EDGES[draw() % COUNT_OF(EDGES)];
    return (int64_t)draw() >> (bits >> 58);
}

static size_t bytes_of(twin t) {
    return (size_t)t.count * dtype_size(t.dtype);
}

twin twin_create(hp_dtype dtype, int64_t count, twin_content content) {
    twin t = {.dtype = dtype, .count = count};
    t.on[ON_CPU] = malloc(bytes_of(t) + 1);
    ck_assert_ptr_nonnull(t.on[ON_CPU]);
    for (int64_t i = 0; i < count; i++) {
        strided_span element = strided_span_skip(strided_span_dense(t.on[ON_CPU], dtype), i);
        if (dtype >= HP_INT64)
            convert_span(element, strided_span_dense(&(int64_t){draw_integer(content)}, HP_INT64),
                         1);
        else
            convert_span(
                element,
                strided_span_dense(
                    &(float){content == TAME ? draw_tame_float() : draw_wild_float()}, HP_FLOAT32),
                1);
    }
    t.on[ON_GPU] = test_upload(t.on[ON_CPU], bytes_of(t));
    return t;
}

void twin_upload(twin t) {
    ck_assert(gpu_upload(c, test_gpu(), t.on[ON_GPU], t.on[ON_CPU], bytes_of(t)));
}

void *twin_at(twin t, int64_t index) {
    return t.on[gpu_current(c) ? ON_GPU : ON_CPU] + (size_t)index * dtype_size(t.dtype);
}

bool twin_choose_side(int side) {
    gpu_make_current(c, side == ON_GPU ? test_gpu() : NULL);
    return side < SIDES;
}

static uint64_t bits_at(twin t, const char *elements, int64_t index) {
    uint64_t bits = 0;
    memcpy(&bits, elements + (size_t)index * dtype_size(t.dtype), dtype_size(t.dtype));
    return t.dtype == HP_FLOAT32 ? canonical_float_bits(float_from_bits((uint32_t)bits)) : bits;
}

void expect_twins_alike(twin t, const char *format, ...) {
    char *found = malloc(bytes_of(t) + 1);
    ck_assert_ptr_nonnull(found);
    test_download(found, t.on[ON_GPU], bytes_of(t));
    int64_t i = 0;
    while (i < t.count && bits_at(t, found, i) == bits_at(t, t.on[ON_CPU], i))
        i++;
    if (i < t.count) {
        char name[200];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(name, sizeof name, format, arguments);
        va_end(arguments);
        ck_abort_msg(
            "%s: %s element %" PRId64 " is 0x%" PRIx64 " on the GPU and 0x%" PRIx64 " on the CPU",
            name, dtype_name(t.dtype), i, bits_at(t, found, i), bits_at(t, t.on[ON_CPU], i));
    }
    free(found);
}
