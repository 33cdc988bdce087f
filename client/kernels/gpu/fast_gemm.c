/* Puts a product's operands in the form that the tensor cores read fastest, and has the driver
 * multiply them. */
#include "kernels/gpu/fast_gemm.h"

#include "device/launch.h"

enum {
    THREADS = 128,
    SHORTEST_SIDE = 16, /* below this, rounding the other operand takes as long as the product */
    LINE_STEP = 8,      /* the tensor cores' best kernels need lines at multiples of 16 bytes */
    LONGEST_SIDE = INT32_MAX - LINE_STEP
};

static const gpu_kernel ROUND_LINES = {.source = "kernels/gpu/fast_gemm.cl", .name = "round_lines"};
static const gpu_kernel REPEAT_BIAS = {.source = "kernels/gpu/fast_gemm.cl", .name = "repeat_bias"};

/* The one stride that leads from each of an operand's matrices to the next; -1 if there is none. */
static int64_t flat_batch_stride(const gemm_arguments *p, const gemm_operand *m) {
    int64_t stride = gemm_batch_count(p) > 1 ? gemm_batch_offset(p, m, 1) : 0;
    int64_t inner = 1;
    for (int dimension = p->batch_rank; dimension-- > 0; inner *= p->batch_sizes[dimension]) {
        if (p->batch_sizes[dimension] > 1 && m->batch_strides[dimension] != inner * stride)
            return -1;
    }
    return stride;
}

bool fast_gemm_applies(const hp_ctx *c, const gpu *g, const gemm_arguments *p) {
    if (!gpu_has_fast_math(c, g) || !c->devices->is_mixed_precision)
        return false;
    int64_t batches = gemm_batch_count(p);
    return min_i64(p->rows, p->columns) >= SHORTEST_SIDE && p->depth > 0 &&
           max_i64(max_i64(batches * p->rows, gemm_out_stride(p)), p->depth) <= LONGEST_SIDE &&
           batches <= GPU_MAX_GRID_YZ && flat_batch_stride(p, &p->a) >= 0 &&
           flat_batch_stride(p, &p->b) >= 0;
}

/* An operand as the driver takes it. */
typedef struct rounded_operand {
    gpu_matrix matrix;
    void *copy; /* scratch memory, or NULL if the operand is read where it is */
} rounded_operand;

/* How an operand lies in memory. A line is a row, or in a column-major operand a column. */
typedef struct operand_lines {
    bool is_transposed;
    int64_t count;
    int64_t length;
    int64_t stride;
    int64_t batch_stride;
    int64_t matrices;
} operand_lines;

static operand_lines lines_of(const gemm_arguments *p, const gemm_operand *m, int64_t rows,
                              int64_t columns) {
    bool is_transposed = gemm_is_in_blocks(m->format)
                             ? m->column_stride != 1
                             : !gemm_is_row_major(rows, columns, m->row_stride, m->column_stride);
    int64_t batch_stride = flat_batch_stride(p, m);
    return (operand_lines){.is_transposed = is_transposed,
                           .count = is_transposed ? columns : rows,
                           .length = is_transposed ? rows : columns,
                           .stride = is_transposed ? m->column_stride : m->row_stride,
                           .batch_stride = batch_stride,
                           .matrices = batch_stride > 0 ? gemm_batch_count(p) : 1};
}

/* The bytes of an operand's rounded copy; 0 if it is read where it is. */
static int64_t copy_bytes(const gemm_operand *m, operand_lines lines) {
    if (m->format == GEMM_BFLOAT16 && (uintptr_t)m->data % (LINE_STEP * sizeof(uint16_t)) == 0 &&
        (lines.stride | lines.batch_stride) % LINE_STEP == 0 && lines.stride >= lines.length &&
        lines.stride <= LONGEST_SIDE)
        return 0;
    return lines.matrices * lines.count * round_up(lines.length, LINE_STEP) *
           (int64_t)sizeof(uint16_t);
}

int64_t fast_gemm_scratch_bytes(const gemm_arguments *p) {
    return copy_bytes(&p->a, lines_of(p, &p->a, p->rows, p->depth)) +
           copy_bytes(&p->b, lines_of(p, &p->b, p->depth, p->columns));
}

static rounded_operand round_operand(hp_ctx *c, const gemm_arguments *p, const gemm_operand *m,
                                     int64_t rows, int64_t columns) {
    operand_lines lines = lines_of(p, m, rows, columns);
    int64_t bytes = copy_bytes(m, lines);
    if (bytes == 0)
        return (rounded_operand){.matrix = {.data = m->data,
                                            .is_transposed = lines.is_transposed,
                                            .stride = (int)lines.stride,
                                            .batch_stride = lines.batch_stride}};

    int64_t padded = round_up(lines.length, LINE_STEP);
    void *copy = gpu_scratch(c, (size_t)bytes);
    gpu_launch(c, &ROUND_LINES, gpu_grid_of(lines.count, lines.matrices, 1), THREADS,
               GPU_ARGUMENTS(gpu_buffer(copy), gpu_buffer(m->data), gpu_i32(m->format),
                             gpu_i32((int32_t)lines.length), gpu_i32((int32_t)padded),
                             gpu_i64(lines.stride), gpu_i64(lines.batch_stride)));
    return (rounded_operand){
        .matrix = {.data = copy,
                   .is_transposed = lines.is_transposed,
                   .stride = (int)padded,
                   .batch_stride = lines.matrices > 1 ? lines.count * padded : 0},
        .copy = copy};
}

bool fast_gemm(hp_ctx *c, const gemm_arguments *p) {
    rounded_operand a = round_operand(c, p, &p->a, p->rows, p->depth);
    rounded_operand b = round_operand(c, p, &p->b, p->depth, p->columns);
    if (p->bias)
        gpu_launch(c, &REPEAT_BIAS, gpu_grid_of(gemm_batch_count(p) * p->rows, 1, 1), THREADS,
                   GPU_ARGUMENTS(gpu_buffer(p->out), gpu_buffer(p->bias),
                                 gpu_i32((int32_t)p->columns), gpu_i64(gemm_out_stride(p))));
    gpu_multiply(c, &(gpu_product){.a = a.matrix,
                                   .b = b.matrix,
                                   .out = p->out,
                                   .out_stride = (int)gemm_out_stride(p),
                                   .accumulates = p->accumulates || p->bias,
                                   .rows = (int)p->rows,
                                   .columns = (int)p->columns,
                                   .depth = (int)p->depth,
                                   .batches = (int)gemm_batch_count(p)});
    gpu_scratch_free(c, a.copy);
    gpu_scratch_free(c, b.copy);
    return ctx_ok(c);
}
