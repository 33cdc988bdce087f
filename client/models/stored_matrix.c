/* Reads a stored matrix, or a row of one, and converts it to float32. */
#include "models/stored_matrix.h"

#include <string.h>

#include "kernels/convert.h"
#include "tensor/dtypes.h"

const safetensors *stored_matrix_find(const weight_files *files, const char **name,
                                      stored_tensor *out) {
    const safetensors *file = weight_files_find(files, *name, out);
    if (file || !strchr(*name, '.'))
        return file;
    *name = strchr(*name, '.') + 1;
    return weight_files_find(files, *name, out);
}

bool stored_matrix_is(const stored_tensor *stored, int64_t rows, int64_t columns) {
    const tensor_info *info = &stored->info;
    return info->dtype != 0 && dtype_kind_of((hp_dtype)info->dtype) == KIND_FLOATING &&
           info->rank == 2 && info->sizes[0] == rows && info->sizes[1] == columns;
}

/* The bytes of `count` rows from `first` on, for memory_free; NULL after an error. */
static void *read_bytes(hp_ctx *c, const safetensors *file, const stored_tensor *stored,
                        int64_t first, int64_t count) {
    int64_t row_bytes = stored->info.sizes[1] * (int64_t)dtype_size((hp_dtype)stored->info.dtype);
    size_t size = (size_t)(count * row_bytes);
    void *bytes = memory_allocate(c, size);
    failure why;
    if (bytes &&
        file_check(c,
                   input_read(&file->file, stored->offset + first * row_bytes, bytes, size, &why),
                   &why))
        return bytes;
    memory_free(c, bytes);
    return NULL;
}

bool stored_matrix_read_row(hp_ctx *c, const safetensors *file, const stored_tensor *stored,
                            int64_t row, float *values) {
    void *bytes = read_bytes(c, file, stored, row, 1);
    if (bytes)
        convert_span(strided_span_dense(values, HP_FLOAT32),
                     strided_span_dense(bytes, (hp_dtype)stored->info.dtype),
                     stored->info.sizes[1]);
    memory_free(c, bytes);
    return ctx_ok(c);
}

float *stored_matrix_read(hp_ctx *c, const safetensors *file, const stored_tensor *stored,
                          bool transposes) {
    int64_t rows = stored->info.sizes[0];
    int64_t columns = stored->info.sizes[1];
    void *bytes = read_bytes(c, file, stored, 0, rows);
    float *values = bytes ? memory_array(c, (size_t)stored->info.count, sizeof *values) : NULL;
    strided_span from = strided_span_dense(bytes, (hp_dtype)stored->info.dtype);
    for (int64_t row = 0; values && row < rows; row++) {
        strided_span to = {.data = values + row * (transposes ? 1 : columns),
                           .stride = transposes ? rows : 1,
                           .dtype = HP_FLOAT32};
        convert_span(to, strided_span_skip(from, row * columns), columns);
    }
    memory_free(c, bytes);
    return values;
}
