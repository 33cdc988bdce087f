/* What comes before a product on the tensor cores: rounding its operands, and starting its result
 * as the bias. A block takes one line of a matrix. */
#include "kernels/gpu/widen.cl"

#define THREADS 128

DEVICE uint32_t round_element(GLOBAL const char *data, int format, int64_t line, int column,
                              int length) {
    return column < length ? bfloat16_from_float(widen_element(data, format, line + column)) : 0;
}

/* Copies lines of `length` elements in any format to bfloat16 lines of `padded`, which is even. The
 * grid is the lines by the matrices. */
KERNEL(THREADS)
round_lines(BUFFER(out), READ_ONLY(in), int32_t format, int32_t length, int32_t padded,
            int64_t stride, int64_t batch_stride) {
    BIND(uint32_t, out);
    BIND(const char, in);
    int64_t line = block_y() * batch_stride + block_x() * stride;
    int pairs = padded / 2;
    out += ((int64_t)block_y() * grid_x() + block_x()) * pairs;
    for (int pair = thread_index(); pair < pairs; pair += THREADS)
        out[pair] = round_element(in, format, line, 2 * pair, length) |
                    round_element(in, format, line, 2 * pair + 1, length) << 16;
}

KERNEL(THREADS) repeat_bias(BUFFER(out), READ_ONLY(bias), int32_t columns, int64_t stride) {
    BIND(float, out);
    BIND(const float, bias);
    out += block_x() * stride;
    for (int64_t column = thread_index(); column < columns; column += THREADS)
        out[column] = bias[column];
}
