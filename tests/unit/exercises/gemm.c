/* Exercises of the GEMMs and the convolutions. */
#include <math.h>
#include <string.h>

#include "exercises/exercise.h"
#include "kernels/math/gemm.h"
#include "kernels/math/thin_gemm.h"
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
    int64_t taps = conv_taps(&a);
    a.out_channel_stride = taps;
    a.in_channel_stride = a.out_channels * taps;
    a.tap_stride = -1;
    a.weight = in[1] + taps - 1;
    family->conv(&a, items_with_scratch(IMAGES, conv_scratch_elements(&a, 1)));
    a.grad = in[2];
    a.out = out[1];
    family->conv_weight_grad(&a, items_with_scratch(IMAGES, conv_scratch_elements(&a, IMAGES)));
}

static float element_of(strided_matrix m, int64_t row, int64_t column) {
    return m.data[row * m.row_stride + column * m.column_stride];
}

static void reference_gemm(const void *arguments, piece part) {
    (void)part;
    const gemm_tile_arguments *a = arguments;
    for (int64_t row = 0; row < a->rows; row++) {
        for (int64_t column = 0; column < a->columns; column++) {
            double sum = a->bias ? a->bias[column] : 0;
            for (int64_t step = 0; step < a->term.rank; step++)
                sum += (double)((const float *)a->term.left)[row * a->term.rank + step] *
                       ((const float *)a->term.right)[step * a->term.right_stride + column];
            for (int64_t step = 0; step < a->depth; step++)
                sum += (double)element_of(a->left, row, step) * element_of(a->right, step, column);
            a->out[row * a->out_stride + column] = (float)sum;
        }
    }
}

/* Each side in turn is the long one, with the matrices stored in all four ways. */
static void gemms(const kernel_family *family, int64_t n) {
    int64_t sides[] = {n % 29 + 1, n % 67 + 1, n % 43 + 1};
    sides[n % 3] = 4 * n + 1;
    int64_t rows = sides[0];
    int64_t columns = sides[1];
    int64_t depth = sides[2];
    for (int way = 0; way < 4; way++) {
        gemm_tile_arguments a = {.left = {.data = in[0],
                                          .row_stride = way & 1 ? 1 : depth + 1,
                                          .column_stride = way & 1 ? rows + 2 : 1},
                                 .right = {.data = in[1],
                                           .row_stride = way & 2 ? 1 : columns + 3,
                                           .column_stride = way & 2 ? depth + 4 : 1},
                                 .bias = way == n % 4 ? NULL : in[2],
                                 .term = {.left = in[3],
                                          .right = in[4],
                                          .right_stride = columns + 6,
                                          .rank = (n + way) % 2 * (n % 9)},
                                 .out = out[way],
                                 .out_stride = columns + 5,
                                 .rows = rows,
                                 .columns = columns,
                                 .depth = depth};
        (family->gemm ? family->gemm : reference_gemm)(
            &a, items_with_scratch(1, gemm_scratch_elements(rows, columns)));
    }
}

/* A short depth, few rows and few columns, with a side that crosses the tiles. */
static void thin_gemms(const kernel_family *family, int64_t n) {
    int64_t rank = n % 19 + 1;
    int64_t width = 2 * n + 1;
    thin_gemm_arguments a = {.a = in[0],
                             .a_row_stride = rank,
                             .a_depth_stride = 1,
                             .b = in[1],
                             .bias = n % 2 ? in[2] : NULL,
                             .out = out[0],
                             .rows = n,
                             .columns = width,
                             .depth = rank};
    family->thin_gemm(&a, items(0, thin_tile_count(&a)));
    a = (thin_gemm_arguments){.a = in[0],
                              .a_row_stride = 1,
                              .a_depth_stride = rank,
                              .b = in[1],
                              .out = out[1],
                              .rows = rank,
                              .columns = width,
                              .depth = n};
    family->thin_gemm(&a, items(0, thin_tile_count(&a)));
    row_dots_arguments dots = {
        .a = in[0], .b = in[1], .out = out[2], .columns = rank, .depth = width, .scale = 0.5};
    family->row_dots(&dots, items(0, n));
}

const exercise GEMM_EXERCISES[] = {
    {.name = "convolutions", .run = convolutions, .tolerance = 1e-5F, .may_differ = true},
    {.name = "GEMMs", .run = gemms, .tolerance = 1e-5F, .may_differ = true},
    {.name = "thin GEMMs", .run = thin_gemms, .tolerance = 1e-5F, .may_differ = true},
    {0},
};
