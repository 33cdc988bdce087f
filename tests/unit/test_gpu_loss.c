/* The cross-entropy and the fused head on a GPU, against the CPU's bits. The ops' samples have too
 * few classes for a second block, chunk or shard. */
#include <float.h>

#include "kernels/math/row_format.h"
#include "kernels/nn/linear_cross_entropy.h"
#include "support/twins.h"

enum { IGNORED = -100, PARTIAL_WORDS = sizeof(cross_entropy_partial) / sizeof(int64_t) };

/* Every fifth is ignored, from the second on. */
static twin draw_targets(int64_t count, int64_t classes) {
    twin targets = twin_create(HP_INT64, count, TAME);
    for (int64_t i = 0; i < count; i++)
        ((int64_t *)targets.on[ON_CPU])[i] = i % 5 == 1 ? IGNORED : draw_below(classes);
    twin_upload(targets);
    return targets;
}

static twin floats(int64_t count) {
    return twin_create(HP_FLOAT32, count, TAME);
}

/* Rows whose partials are subnormal, zero, the most negative float and infinite. */
static void plant_edge_rows(twin logits, int64_t classes) {
    static const float VALUES[] = {0x1.8p-140F, 0x1p-149F, -0x1p-127F, -0.0F, -FLT_MAX, -INFINITY};
    for (int64_t i = 0; i < (int64_t)COUNT_OF(VALUES) * classes; i++)
        ((float *)logits.on[ON_CPU])[2 * classes + i] = VALUES[i / classes];
    twin_upload(logits);
}

/* The first of two shards comes in two chunks. */
static void check_cross_entropy(double softcap, twin_content content) {
    enum { ROWS = 11, CLASSES = 5 * CROSS_ENTROPY_BLOCK + 45, SHARDS = 2 };
    static const int64_t STARTS[] = {0, CROSS_ENTROPY_BLOCK, 3 * CROSS_ENTROPY_BLOCK + 7, CLASSES};
    twin logits = twin_create(HP_FLOAT32, ROWS * CLASSES, content);
    plant_edge_rows(logits, CLASSES);
    twin targets = draw_targets(ROWS, CLASSES);
    twin partials = twin_create(HP_INT64, SHARDS * ROWS * PARTIAL_WORDS, TAME);
    twin results = floats(4 * ROWS); /* the losses, the stats, and the losses' gradients */
    ON_EACH_SIDE () {
        cross_entropy_arguments all = {.logits = twin_at(logits, 0),
                                       .targets = twin_at(targets, 0),
                                       .out = twin_at(results, 0),
                                       .partials = twin_at(partials, 0),
                                       .stats = twin_at(results, ROWS),
                                       .grad = twin_at(results, 3 * ROWS),
                                       .rows = ROWS,
                                       .classes = CLASSES,
                                       .shards = SHARDS,
                                       .ignore_index = IGNORED,
                                       .softcap = softcap};
        for (int i = 0; i < 3; i++) {
            cross_entropy_arguments part = all;
            part.logits = twin_at(logits, STARTS[i]);
            part.partials += i / 2 * ROWS;
            part.first_class = STARTS[i];
            part.classes = STARTS[i + 1] - STARTS[i];
            part.logits_gap = CLASSES - part.classes;
            part.continues = i == 1;
            kernel_cross_entropy_partials(c, HP_FLOAT32, &part);
        }
        kernel_cross_entropy_losses(c, HP_FLOAT32, &all);
        all.out = twin_at(logits, 0);
        kernel_cross_entropy_backward(c, HP_FLOAT32, &all);
    }
    if (content == TAME) /* a NaN's bits are not defined */
        expect_twins_alike(partials, "partials under the cap %g", softcap);
    expect_twins_alike(results, "losses and stats under the cap %g", softcap);
    expect_twins_alike(logits, "gradients under the cap %g", softcap);
}

TEST(blocks_chunks_and_shards_of_the_classes_merge_as_on_the_cpu) {
    check_cross_entropy(0, TAME);
    check_cross_entropy(0.7, TAME);
    check_cross_entropy(0, WILD);
}

typedef struct head_case {
    int64_t tokens;
    int64_t width;
    int64_t classes; /* of the shard, which has the last ones */
    int64_t first_class;
    int64_t kept_count;
    gemm_format format;
} head_case;

static twin store_weight(const head_case *t) {
    int64_t elements = t->classes * row_format_stride(t->format, t->width);
    twin values = floats(elements);
    twin bytes = twin_create(HP_UINT8, row_format_bytes(t->format, elements), TAME);
    ck_assert(kernel_narrow_row(t->format, (float *)values.on[ON_CPU], elements, bytes.on[ON_CPU]));
    twin_upload(bytes);
    return bytes;
}

/* A head's arrays. The inputs come first. */
enum { X, ROWS, GRAD, KEPT, LOSSES, STATS, X_GRAD, WEIGHT_GRAD, ROWS_GRAD, ARRAYS };
enum { STAND_INS = 2 };

/* Runs forward and backward, on the side that is current. */
static void run_head(const head_case *t, const twin *arrays, twin weight, twin targets,
                     twin partials) {
    linear_loss_arguments head = {
        .dtype = HP_FLOAT32,
        .x = twin_at(arrays[X], 0),
        .weight = twin_at(weight, 0),
        .weight_format = t->format,
        .targets = (const int64_t *)targets.on[ON_CPU],
        .rows = twin_at(arrays[ROWS], 0),
        .row_ids = (const int64_t[STAND_INS]){t->first_class + t->classes - 2, 1},
        .tokens = t->tokens,
        .width = t->width,
        .classes = t->classes,
        .row_count = STAND_INS,
        .ignore_index = IGNORED,
        .first_class = t->first_class,
        .kept = twin_at(arrays[KEPT], 0),
        .kept_count = t->kept_count,
        .stats = twin_at(arrays[STATS], 0),
        .grad = twin_at(arrays[GRAD], 0),
        .x_grad = twin_at(arrays[X_GRAD], 0),
        .weight_grad = twin_at(arrays[WEIGHT_GRAD], 0),
        .rows_grad = twin_at(arrays[ROWS_GRAD], 0)};
    ck_assert_msg(kernel_linear_loss(c, &head, twin_at(partials, 0)), "%s", hp_error(c));
    kernel_cross_entropy_losses(c, HP_FLOAT32,
                                &(cross_entropy_arguments){.targets = twin_at(targets, 0),
                                                           .out = twin_at(arrays[LOSSES], 0),
                                                           .partials = twin_at(partials, 0),
                                                           .stats = twin_at(arrays[STATS], 0),
                                                           .rows = t->tokens,
                                                           .shards = 1,
                                                           .ignore_index = IGNORED});
    ck_assert_msg(kernel_linear_loss_backward(c, &head), "%s", hp_error(c));
}

static void check_head(head_case t) {
    const int64_t counts[ARRAYS] = {[X] = t.tokens * t.width,
                                    [ROWS] = STAND_INS * t.width,
                                    [GRAD] = t.tokens,
                                    [KEPT] = t.kept_count * t.classes,
                                    [LOSSES] = t.tokens,
                                    [STATS] = 2 * t.tokens,
                                    [X_GRAD] = t.tokens * t.width,
                                    [WEIGHT_GRAD] = t.classes * t.width,
                                    [ROWS_GRAD] = STAND_INS * t.width};
    twin arrays[ARRAYS];
    for (int i = 0; i < ARRAYS; i++)
        arrays[i] = floats(counts[i]);
    twin weight = store_weight(&t);
    twin targets = draw_targets(t.tokens, t.first_class + t.classes);
    twin partials = twin_create(HP_INT64, t.tokens * PARTIAL_WORDS, TAME);
    int64_t waits = test_gpu()->counters.waits;
    ON_EACH_SIDE ()
        run_head(&t, arrays, weight, targets, partials);
    ck_assert_int_eq(test_gpu()->counters.waits, waits);
    expect_twins_alike(partials, "the partials of %d classes", (int)t.classes);
    for (int i = KEPT; i < ARRAYS; i++)
        expect_twins_alike(arrays[i], "array %d of %d classes", i, (int)t.classes);
}

TEST(a_head_has_the_bits_of_the_cpu_in_chunks_of_any_size_and_never_waits) {
    check_head((head_case){.tokens = 6, .width = 4, .classes = 25001, .kept_count = 2});
    check_head((head_case){.tokens = 330, .width = 8, .classes = 70, .kept_count = 330});
    check_head((head_case){
        .tokens = 7, .width = 40, .classes = 800, .first_class = 500, .format = GEMM_Q4_0});
    if (test_gpu_is_thorough())
        check_head((head_case){.tokens = 300, .width = 32, .classes = 50257, .kept_count = 100});
}
