/* Exercises of the GEMMs and the convolutions. */
#include <math.h>
#include <string.h>

#include "common/half.h"
#include "exercises/exercise.h"
#include "kernels/math/gemm_tile.h"
#include "kernels/math/quantize.h"
#include "kernels/nn/conv.h"

static void convolutions(const kernel_family *family, int64_t n) {
    enum { IMAGES = 3 };
    conv_arguments a = {.x = in[0],
                        .weight = in[1],
                        .out = out[0],
                        .in_channels = n % 5 + 1,
                        .out_channels = n % 11 + 1};
    for (int axis = 0; axis < 2; axis++) {
        conv_axis *along = &a.axes[axis];
        *along = (conv_axis){.size = (n >> axis) % 3 + 1, .dilation = (n >> 2) % 2 + 1};
        along->padding = n % 2 * (along->size - 1);
        along->out_size = axis == 0 ? n % 4 + 1 : n % 19 + 1;
        along->in_size = along->out_size + (along->size - 1) * along->dilation - along->padding;
    }
    if (n == 150) { /* an image of several runs */
        a.axes[0].in_size += 160;
        a.axes[0].out_size += 160;
    }
    int64_t taps = conv_taps(&a);
    a.out_channel_stride = taps;
    a.in_channel_stride = a.out_channels * taps;
    a.tap_stride = -1;
    a.weight = in[1] + taps - 1;
    family->conv(&a, items_with_scratch(IMAGES, conv_scratch_elements(&a, 1)));
    a.grad = in[2];
    a.out = out[1];
    int64_t images = min_i64(IMAGES, conv_images_per_piece(&a));
    family->conv_weight_grad(&a, items_with_scratch(images, conv_scratch_elements(&a, images)));
}

static float element_of(strided_matrix m, int64_t row, int64_t column) {
    int64_t index = matrix_from(m, row, column).first;
    int64_t within = index % QUANTIZED_BLOCK;
    if (m.format == GEMM_BFLOAT16)
        return bfloat16_to_float(((const uint16_t *)m.data)[index]);
    if (m.format == GEMM_FLOAT16)
        return float16_to_float(((const uint16_t *)m.data)[index]);
    if (m.format == GEMM_Q8_0) {
        const q8_0_block *block = (const q8_0_block *)m.data + index / QUANTIZED_BLOCK;
        return float16_to_float(block->scale) * (float)block->values[within];
    }
    if (m.format == GEMM_Q4_0) {
        const q4_0_block *block = (const q4_0_block *)m.data + index / QUANTIZED_BLOCK;
        int nibble = within < 16 ? block->nibbles[within] & 15 : block->nibbles[within - 16] >> 4;
        return float16_to_float(block->scale) * (float)(nibble - 8);
    }
    return ((const float *)m.data)[index];
}

static float add_chains(float total, strided_matrix row, strided_matrix column, int64_t depth) {
    for (int64_t first = 0; first < depth; first += 256) {
        float chain = 0;
        for (int64_t step = first; step < depth && step < first + 256; step++)
            chain = fmaf(element_of(row, 0, step), element_of(column, step, 0), chain);
        total += chain;
    }
    return total;
}

/* The product as docs/arithmetic.md defines it, which stands in for the oracle's. */
static void gemm_by_definition(const gemm_tile_arguments *a) {
    for (int64_t row = 0; row < a->rows; row++) {
        for (int64_t column = 0; column < a->columns; column++) {
            float *total = a->out + row * a->out_stride + column;
            *total = a->bias ? a->bias[column] : a->accumulates ? *total : 0;
            *total = add_chains(*total, matrix_from(a->left, row, 0),
                                matrix_from(a->right, 0, column), a->depth);
            *total = add_chains(*total, matrix_from(term_left(&a->term), row, 0),
                                matrix_from(term_right(&a->term), 0, column), a->term.rank);
        }
    }
}

/* An input's elements in a format. Blocks take their integers from the bytes of the floats. */
static const void *stored_as(gemm_format format, int input) {
    static union {
        uint16_t halves[ROOM];
        q8_0_block q8[ROOM / QUANTIZED_BLOCK];
        q4_0_block q4[ROOM / QUANTIZED_BLOCK];
    } stored[2];
    const float *x = in[input];
    if (format == GEMM_NATIVE)
        return x;
    memcpy(&stored[input], x, sizeof stored[input]);
    for (int i = 0; i < (gemm_is_in_blocks(format) ? ROOM / QUANTIZED_BLOCK : ROOM); i++) {
        if (format == GEMM_Q8_0)
            stored[input].q8[i].scale = float16_from_float(x[i] * 0x1p-13F);
        else if (format == GEMM_Q4_0)
            stored[input].q4[i].scale = float16_from_float(x[i]);
        else if (format == GEMM_FLOAT16)
            stored[input].halves[i] = float16_from_float(x[i]);
        else
            stored[input].halves[i] = bfloat16_from_float(x[i]);
    }
    return &stored[input];
}

/* A matrix with a gap after each line. Blocks that lie along the columns begin in the middle. */
static strided_matrix operand(int input, gemm_format format, bool is_by_rows, int64_t rows,
                              int64_t columns) {
    bool is_in_blocks = gemm_is_in_blocks(format);
    int64_t first = is_in_blocks ? is_by_rows * GEMM_COLUMN_STEP : 1;
    int64_t stride =
        round_up(first + (is_by_rows ? columns : rows), is_in_blocks ? QUANTIZED_BLOCK : 1);
    return (strided_matrix){.data = stored_as(format, input),
                            .format = format,
                            .first = first,
                            .row_stride = is_by_rows ? stride : 1,
                            .column_stride = is_by_rows ? 1 : stride};
}

/* Multiplies with the matrices stored in all four ways. `a` has the sizes and the formats. */
static void gemms_of(const kernel_family *family, int64_t n, gemm_tile_arguments a) {
    for (int way = 0; way < 4; way++) {
        a.left = operand(0, a.left.format, way & 1, a.rows, a.depth);
        a.right = operand(1, a.right.format, way & 2, a.depth, a.columns);
        a.bias = (n + way) % 3 == 0 ? in[2] : NULL;
        a.accumulates = (n + way) % 3 == 1;
        a.term = (low_rank_term){.left = in[3],
                                 .right = in[4],
                                 .right_stride = a.columns + 6,
                                 .rank = (n + way) % 2 * (n % 19)};
        a.out = memcpy(out[way], in[2], sizeof out[way]);
        a.out_stride = a.columns + 5;
        if (family->gemm)
            family->gemm(&a, items_with_scratch(1, gemm_scratch_elements(a.left)));
        else
            gemm_by_definition(&a);
    }
}

/* Each side in turn is the long one, which crosses its blocks. */
static gemm_tile_arguments sizes_at(int64_t n) {
    int64_t sides[] = {n % 13 + 2, n % 53 + 1, n % 37};
    sides[n % 3] = 7 * n + 1;
    return (gemm_tile_arguments){.rows = sides[0], .columns = sides[1], .depth = sides[2]};
}

static void gemms(const kernel_family *family, int64_t n) {
    gemms_of(family, n, sizes_at(n));
}

static void narrow_gemms(const kernel_family *family, int64_t n) {
    gemms_of(family, n,
             (gemm_tile_arguments){.rows = n % 23 + 16, .columns = n % 16 + 1, .depth = 3 * n});
}

static void widening_gemms(const kernel_family *family, int64_t n) {
    gemm_tile_arguments a = sizes_at(n);
    a.left.format = (gemm_format)(n / 2 % 3);
    a.right.format = (gemm_format)(GEMM_BFLOAT16 + n % 4);
    gemms_of(family, n, a);
}

static void one_row_gemms(const kernel_family *family, int64_t n) {
    gemm_tile_arguments a = {.left.format = (gemm_format)(n % 3),
                             .right.format = (gemm_format)(n / 2 % 5),
                             .rows = 1,
                             .columns = n % 2 ? 45 * n : n % 37 + 1,
                             .depth = n % 2 ? n % 12 : 11 * n};
    if (gemm_is_in_blocks(a.right.format) && n % 2)
        a.columns = 5 * n;
    if (n == 150) /* longer than a block of the row */
        a = (gemm_tile_arguments){.rows = 1, .columns = 2, .depth = 17000};
    gemms_of(family, n, a);
}

/* The GEMMs have no tolerance: they must give the definition's bits. */
const exercise GEMM_EXERCISES[] = {
    {.name = "convolutions", .run = convolutions, .tolerance = 1e-5F},
    {.name = "GEMMs", .run = gemms},
    {.name = "narrow GEMMs", .run = narrow_gemms},
    {.name = "widening GEMMs", .run = widening_gemms},
    {.name = "one-row GEMMs", .run = one_row_gemms},
    {0},
};
