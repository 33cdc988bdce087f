/* Narrows and widens rows: by a cast for the floating formats, and else a block at a time. */
#include "kernels/math/row_format.h"

#include <string.h>

#include "common/half.h"
#include "device/gpu.h"
#include "kernels/convert.h"
#include "kernels/math/quantize.h"
#include "runtime/grain.h"

static const float LARGEST_FLOAT16 = 65504;

static hp_dtype dtype_of(gemm_format format) {
    return format == GEMM_BFLOAT16 ? HP_BFLOAT16 : format == GEMM_FLOAT16 ? HP_FLOAT16 : HP_FLOAT32;
}

int64_t row_format_bytes(gemm_format format, int64_t length) {
    if (!gemm_is_in_blocks(format))
        return length * (int64_t)dtype_size(dtype_of(format));
    return divide_up(length, QUANTIZED_BLOCK) *
           (int64_t)(format == GEMM_Q8_0 ? sizeof(q8_0_block) : sizeof(q4_0_block));
}

int64_t row_format_stride(gemm_format format, int64_t length) {
    return gemm_is_in_blocks(format) ? round_up(length, QUANTIZED_BLOCK) : length;
}

static void quantize(gemm_format format, const float *values, int64_t blocks, void *out) {
    if (format == GEMM_Q8_0)
        kernel_quantize_q8_0(values, blocks, out);
    else
        kernel_quantize_q4_0(values, blocks, out);
}

bool kernel_narrow_row(gemm_format format, const float *values, int64_t length, void *row) {
    if (!gemm_is_in_blocks(format)) {
        convert_span(strided_span_dense(row, dtype_of(format)),
                     strided_span_dense((void *)values, HP_FLOAT32), length);
        return true;
    }
    if (!(kernel_largest_magnitude(values, length) <= LARGEST_FLOAT16))
        return false;
    int64_t in_whole_blocks = length - length % QUANTIZED_BLOCK;
    quantize(format, values, length / QUANTIZED_BLOCK, row);
    if (in_whole_blocks < length) {
        float last[QUANTIZED_BLOCK] = {0};
        memcpy(last, values + in_whole_blocks, (size_t)(length - in_whole_blocks) * sizeof *last);
        quantize(format, last, 1, (char *)row + row_format_bytes(format, in_whole_blocks));
    }
    return true;
}

void kernel_widen_row(gemm_format format, const void *row, int64_t first, int64_t count,
                      float *values) {
    if (!gemm_is_in_blocks(format)) {
        strided_span stored = strided_span_dense((void *)row, dtype_of(format));
        convert_span(strided_span_dense(values, HP_FLOAT32), strided_span_skip(stored, first),
                     count);
        return;
    }
    for (int64_t done = 0, length; done < count; done += length) {
        int64_t number = (first + done) / QUANTIZED_BLOCK;
        int64_t skipped = (first + done) % QUANTIZED_BLOCK;
        float block[QUANTIZED_BLOCK];
        length = min_i64(QUANTIZED_BLOCK - skipped, count - done);
        float *out = length == QUANTIZED_BLOCK ? values + done : block;
        if (format == GEMM_Q8_0)
            kernel_dequantize_q8_0((const q8_0_block *)row + number, out);
        else
            kernel_dequantize_q4_0((const q4_0_block *)row + number, out);
        if (out == block)
            memcpy(values + done, block + skipped, (size_t)length * sizeof *block);
    }
}

static void widen_lines(const void *arguments, piece lines) {
    const line_widening *a = arguments;
    int64_t line_bytes = row_format_bytes(a->format, a->from_stride);
    for (int64_t line = lines.begin; line < lines.end; line++)
        kernel_widen_row(a->format, (const char *)a->from + line * line_bytes, 0, a->length,
                         a->to + line * a->to_stride);
}

void kernel_widen_rows(hp_ctx *c, gemm_format format, const void *from, float *to, int64_t rows,
                       int64_t length) {
    line_widening a = {.format = format,
                       .from = from,
                       .to = to,
                       .from_stride = row_format_stride(format, length),
                       .to_stride = length,
                       .count = rows,
                       .length = length};
    if (gpu_current(c))
        gpu_widen_lines(c, &a);
    else
        pool_for(c, widen_lines, &a, rows, grain_spread(rows, length));
}
