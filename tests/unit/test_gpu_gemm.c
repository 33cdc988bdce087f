/* The GEMM on a GPU, against the CPU's bits. The cases give the GPU other properties than it has,
 * so that small products take every kind of schedule, on any device. */
#include "kernels/math/row_format.h"
#include "support/twins.h"

enum { FORMATS = GEMM_Q4_0 + 1, LAYOUTS = 4 };

typedef enum product_start { FROM_ZERO, FROM_BIAS, FROM_RESULT, STARTS } product_start;

typedef struct product_case {
    int64_t rows;
    int64_t columns;
    int64_t depth;
    int layout; /* bit 0: `a` is stored by rows; bit 1: `b` is */
    gemm_format a_format;
    gemm_format b_format;
    product_start start;
    int64_t gap; /* after each line, and before the first; an odd one leaves nothing aligned */
    int64_t rank;
    bool is_batched; /* 2 x 3 products, for which `a` has 2 x 1 matrices and `b` 1 x 3 */
    twin_content content;
    int multiprocessors; /* 1 if it is 0 */
} product_case;

typedef struct stored_matrices {
    twin bytes;
    int64_t skipped_bytes;
    int64_t matrix_stride;
    gemm_operand operand; /* without its address */
} stored_matrices;

static stored_matrices store(const product_case *t, gemm_format format, bool is_by_rows,
                             int64_t rows, int64_t columns, int64_t count) {
    int64_t lines = is_by_rows ? rows : columns;
    int64_t stride = row_format_stride(format, (is_by_rows ? columns : rows) + t->gap);
    int64_t skipped = row_format_stride(format, t->gap);
    int64_t elements = skipped + count * lines * stride;
    twin values = twin_create(HP_FLOAT32, elements, gemm_is_in_blocks(format) ? TAME : t->content);
    twin bytes = twin_create(HP_UINT8, row_format_bytes(format, elements), TAME);
    ck_assert(kernel_narrow_row(format, (float *)values.on[ON_CPU], elements, bytes.on[ON_CPU]));
    twin_upload(bytes);
    return (stored_matrices){.bytes = bytes,
                             .skipped_bytes = row_format_bytes(format, skipped),
                             .matrix_stride = lines * stride,
                             .operand = {.format = format,
                                         .row_stride = is_by_rows ? stride : 1,
                                         .column_stride = is_by_rows ? 1 : stride}};
}

static gemm_operand operand_of(stored_matrices m, const int64_t *batch_strides) {
    m.operand.data = twin_at(m.bytes, m.skipped_bytes);
    m.operand.batch_strides = batch_strides;
    return m.operand;
}

/* Also checks that the gaps of the result keep their values. Returns the kernels launched. */
static int64_t check(product_case t) {
    stored_matrices a = store(&t, t.a_format, t.layout & 1, t.rows, t.depth, t.is_batched ? 2 : 1);
    stored_matrices b =
        store(&t, t.b_format, t.layout & 2, t.depth, t.columns, t.is_batched ? 3 : 1);
    int64_t out_rows = t.rows * (t.is_batched ? 6 : 1);
    twin out = twin_create(HP_FLOAT32, t.gap + out_rows * (t.columns + t.gap), t.content);
    twin bias = twin_create(HP_FLOAT32, t.columns, t.content);
    twin left = twin_create(HP_FLOAT32, t.rows * t.rank, t.content);
    twin right = twin_create(HP_FLOAT32, t.rank * t.columns, t.content);
    test_gpu()->properties.multiprocessors = t.multiprocessors ? t.multiprocessors : 1;
    int64_t launches = test_gpu()->counters.launches;
    ON_EACH_SIDE () {
        gemm_arguments p = {.dtype = HP_FLOAT32,
                            .a = operand_of(a, (const int64_t[]){a.matrix_stride, 0}),
                            .b = operand_of(b, (const int64_t[]){0, b.matrix_stride}),
                            .bias = t.start == FROM_BIAS ? twin_at(bias, 0) : NULL,
                            .out = twin_at(out, t.gap),
                            .out_gap = t.gap,
                            .accumulates = t.start == FROM_RESULT,
                            .term = {.left = twin_at(left, 0),
                                     .right = twin_at(right, 0),
                                     .right_stride = t.columns,
                                     .rank = t.rank},
                            .rows = t.rows,
                            .columns = t.columns,
                            .depth = t.depth,
                            .batch_rank = t.is_batched ? 2 : 0,
                            .batch_sizes = (const int64_t[]){2, 3}};
        ck_assert_msg(kernel_gemm(c, &p), "%s", hp_error(c));
    }
    launches = test_gpu()->counters.launches - launches;
    expect_twins_alike(out, "%d x %d x %d, layout %d, formats %d and %d, start %d, gap %d",
                       (int)t.rows, (int)t.columns, (int)t.depth, t.layout, (int)t.a_format,
                       (int)t.b_format, (int)t.start, (int)t.gap);
    return launches;
}

/* Both tiles, the transposed narrow one and single lines, with depths around a slab and a chain. */
static void check_layouts(void) {
    static const int64_t SIDES_OF[][3] = {{132, 68, 276}, {65, 131, 15}, {68, 72, 256}, {66, 65, 0},
                                          {36, 132, 272}, {131, 7, 33},  {1, 70, 300},  {70, 1, 16},
                                          {1, 1, 513},    {9, 5, 1},     {3, 2, 0}};
    for (int i = 0; i < LAYOUTS * (int)COUNT_OF(SIDES_OF); i++) {
        const int64_t *sides = SIDES_OF[i / LAYOUTS];
        check((product_case){.rows = sides[0],
                             .columns = sides[1],
                             .depth = sides[2],
                             .layout = i % LAYOUTS,
                             .start = (product_start)(i % STARTS),
                             .gap = i % 5 == 4 ? 1 : i % 2 * 4,
                             .rank = i % 7 == 0 ? GEMM_LARGEST_RANK - i % 2 : 0});
    }
}

static void check_formats(void) {
    static const int64_t SIDES_OF[][3] = {{3, 44, 52}, {41, 6, 35}, {66, 68, 37}};
    for (int i = 0; i < FORMATS * LAYOUTS * (int)COUNT_OF(SIDES_OF); i++) {
        const int64_t *sides = SIDES_OF[i / LAYOUTS / FORMATS];
        check((product_case){.rows = sides[0],
                             .columns = sides[1],
                             .depth = sides[2],
                             .layout = i % LAYOUTS,
                             .a_format = (gemm_format)(i % 3),
                             .b_format = (gemm_format)(i / LAYOUTS % FORMATS),
                             .start = FROM_BIAS,
                             .gap = i % 7 == 0});
    }
}

static void check_batches_and_edge_values(void) {
    for (int layout = 0; layout < LAYOUTS; layout++) {
        int64_t rows = layout % 2 ? 68 : 5;
        check((product_case){.rows = rows,
                             .columns = layout < 2 ? 68 : 3,
                             .depth = 20,
                             .layout = layout,
                             .start = (product_start)(layout % STARTS),
                             .is_batched = true});
        check((product_case){.rows = rows,
                             .columns = 68,
                             .depth = 3,
                             .layout = layout,
                             .b_format = (gemm_format)(layout % 3),
                             .start = FROM_RESULT,
                             .content = WILD});
    }
    check((product_case){
        .rows = 65, .columns = 65, .depth = 9, .a_format = GEMM_FLOAT16, .is_batched = true});
}

TEST(products_of_every_shape_layout_and_format_have_the_bits_of_the_cpu) {
    check_layouts();
    check_formats();
    check_batches_and_edge_values();
    /* More rows of tiles than are numbered together. */
    check((product_case){.rows = 9 * 128 + 1, .columns = 132, .depth = 4});
}

/* Products that underflow make each chain -0, which only an added +0 would change. */
static void check_negative_zero(int multiprocessors) {
    enum { DEPTH = 2 * GEMM_CHAIN + 5 };
    twin x = twin_create(HP_FLOAT32, 2 * DEPTH + 1, TAME);
    float *values = (float *)x.on[ON_CPU];
    for (int i = 0; i < 2 * DEPTH; i++)
        values[i] = i < DEPTH ? 0x1p-100F : -0x1p-100F;
    values[2 * DEPTH] = -0.0F;
    twin_upload(x);
    test_gpu()->properties.multiprocessors = multiprocessors;
    twin_choose_side(ON_GPU);
    ck_assert(kernel_gemm(c, &(gemm_arguments){.dtype = HP_FLOAT32,
                                               .a = {.data = twin_at(x, 0), .column_stride = 1},
                                               .b = {.data = twin_at(x, DEPTH), .row_stride = 1},
                                               .out = twin_at(x, 2 * DEPTH),
                                               .accumulates = true,
                                               .rows = 1,
                                               .columns = 1,
                                               .depth = DEPTH}));
    EXPECT_SAME_FLOATS(twin_at(x, 2 * DEPTH), &(float){-0.0F}, 1);
}

TEST(no_schedule_changes_a_bit) {
    /* Split chains take a second launch: after a whole wave, for a row, transposed, in a batch. */
    static const product_case SPLIT[] = {
        {.rows = 68, .columns = 388, .depth = 788, .start = FROM_BIAS, .multiprocessors = 3},
        {.rows = 1, .columns = 131, .depth = 1025, .b_format = GEMM_Q4_0, .multiprocessors = 132},
        {.rows = 130, .columns = 9, .depth = 700, .start = FROM_RESULT, .multiprocessors = 4},
        {.rows = 2, .columns = 3, .depth = 600, .is_batched = true, .multiprocessors = 20}};
    for (size_t i = 0; i < COUNT_OF(SPLIT); i++)
        ck_assert_int_eq(check(SPLIT[i]), 2);
    check_negative_zero(1);
    check_negative_zero(132);

    /* With little scratch memory the depth is launched in parts, each of two kernels. */
    test_gpu()->properties.memory_bytes = 2 << 20;
    product_case row = {
        .rows = 1, .columns = 5, .depth = 1536, .start = FROM_BIAS, .multiprocessors = 132};
    ck_assert_int_eq(check(row), 4);
    for (int layout = 0; layout < LAYOUTS; layout++) {
        product_case widened = {
            .rows = 68, .columns = 68, .depth = 300, .layout = layout, .b_format = GEMM_Q8_0};
        ck_assert_int_eq(check(widened), 4);
    }
}

TEST(whole_rows_are_widened_as_on_the_cpu) {
    enum { ROWS = 7 };
    for (int i = 0; i < 2 * FORMATS; i++) {
        gemm_format format = (gemm_format)(i / 2);
        int64_t length = i % 2 ? 160 : 37;
        stored_matrices m = store(&(product_case){.content = WILD}, format, true, ROWS, length, 1);
        twin out = twin_create(HP_FLOAT32, ROWS * length + 1, TAME);
        ON_EACH_SIDE ()
            kernel_widen_rows(c, format, twin_at(m.bytes, 0), twin_at(out, 0), ROWS, length);
        expect_twins_alike(out, "format %d, length %d", (int)format, (int)length);
    }
}

/* A layer of GPT-2 with its two gradients, on as many multiprocessors as the device has. */
TEST(the_products_of_a_layer_have_the_bits_of_the_cpu) {
    int64_t tokens = test_gpu_is_thorough() ? 1024 : 80;
    int64_t width = test_gpu_is_thorough() ? 768 : 24;
    int own = test_gpu()->properties.multiprocessors;
    const int64_t sides[][3] = {
        {tokens, 3 * width, width}, {tokens, width, 3 * width}, {3 * width, width, tokens}};
    static const int LAYOUT_OF[] = {1, 3, 2};
    for (size_t i = 0; i < COUNT_OF(sides); i++)
        check((product_case){.rows = sides[i][0],
                             .columns = sides[i][1],
                             .depth = sides[i][2],
                             .layout = LAYOUT_OF[i],
                             .multiprocessors = own});
}
