/* Takes a base weight from its file to its compact form a few rows at a time, so that it is never
 * whole in float32. The file is read and not mapped, so its pages are no part of the process. */
#include "models/base_matrix.h"

#include <stdatomic.h>
#include <string.h>

#include "kernels/convert.h"
#include "kernels/math/random.h"
#include "kernels/math/row_format.h"
#include "models/weight_change.h"
#include "runtime/grain.h"
#include "tensor/compact.h"

enum { ELEMENTS_AT_ONCE = 1 << 18 };

/* Some rows of a matrix on their way. */
typedef struct row_batch {
    const base_matrix *matrix;
    weight_change change;
    int64_t columns;
    int64_t first;
    int64_t count;
    strided_span stored;
    float *values;
    char *out; /* their place in the tile */
    stripe own_columns;
    atomic_bool *is_out_of_range;
} row_batch;

static bool begin(hp_ctx *c, row_batch *self, const base_matrix *matrix) {
    *self = (row_batch){.matrix = matrix, .columns = matrix->value->shape.sizes[1]};
    return !matrix->merged ||
           weight_change_find(c, matrix->merged, matrix->layer, true, &self->change);
}

/* ---- Reading ---- */

static void convert_rows(const void *arguments, piece rows) {
    const row_batch *self = arguments;
    int64_t skipped = rows.begin * self->columns;
    int64_t count = (rows.end - rows.begin) * self->columns;
    convert_span(strided_span_dense(self->values + skipped, HP_FLOAT32),
                 strided_span_skip(self->stored, skipped), count);
    weight_change_apply(&self->change, self->values + skipped,
                        self->first * self->columns + skipped, count);
}

static bool read_place(hp_ctx *c, row_batch rows, const matrix_place *place) {
    hp_dtype dtype = (hp_dtype)place->stored.info.dtype;
    int64_t row_bytes = rows.columns * (int64_t)dtype_size(dtype);
    size_t bytes = (size_t)(rows.count * row_bytes);
    int64_t offset = place->stored.offset + rows.first * row_bytes;
    failure why;
    rows.stored = strided_span_dense(memory_allocate(c, bytes), dtype);
    if (rows.stored.data &&
        file_check(c, input_read(&place->file->file, offset, rows.stored.data, bytes, &why), &why))
        pool_for(c, convert_rows, &rows, rows.count, grain_spread(rows.count, rows.columns));
    memory_free(c, rows.stored.data);
    return ctx_ok(c);
}

static void draw(hp_ctx *c, const row_batch *rows) {
    const initializer *init = &rows->matrix->init;
    tile place = tile_whole(rows->matrix->value->shape.sizes, 2);
    place.stripes[0].start = rows->first;
    place.stripes[0].count = rows->count;
    random_arguments how = {.out = rows->values,
                            .key = init->key,
                            .normal = init->kind == HP_INIT_NORMAL,
                            .center = init->center,
                            .spread = init->kind == HP_INIT_CONSTANT ? 0 : init->spread};
    kernel_random_fill(c, HP_FLOAT32, &how, rows->count * rows->columns, &place);
}

static bool read_rows(hp_ctx *c, const row_batch *rows) {
    if (rows->matrix->original.file)
        return read_place(c, *rows, &rows->matrix->original);
    draw(c, rows);
    return ctx_ok(c);
}

bool base_matrix_read(hp_ctx *c, const base_matrix *self, int64_t first, int64_t count,
                      float *values) {
    row_batch rows;
    bool has_begun = begin(c, &rows, self);
    rows.first = first;
    rows.count = count;
    rows.values = values;
    if (has_begun)
        read_rows(c, &rows);
    weight_change_free(c, &rows.change);
    return ctx_ok(c);
}

static bool check_twin(hp_ctx *c, const row_batch *rows) {
    const base_matrix *matrix = rows->matrix;
    if (!matrix->twin.file)
        return true;
    size_t bytes = (size_t)(rows->count * rows->columns) * sizeof(float);
    row_batch again = *rows;
    again.values = memory_allocate(c, bytes);
    if (again.values && read_place(c, again, &matrix->twin) &&
        memcmp(again.values, rows->values, bytes) != 0)
        ctx_set_error(c, HP_ERROR_FILE,
                      "%s: %s and %s differ, but config.json ties them; set tie_word_embeddings to "
                      "false there",
                      matrix->twin.file->file.path, matrix->original.name, matrix->twin.name);
    memory_free(c, again.values);
    return ctx_ok(c);
}

/* ---- Rounding ---- */

static void take_own_columns(const row_batch *self, const char *whole_row, char *own_row) {
    const compact_form *form = &self->matrix->value->storage->compact;
    const stripe *own = &self->own_columns;
    int64_t bytes = row_format_bytes(form->format, own->count);
    for (int64_t block = 0; block < own->blocks; block++, own_row += bytes) {
        int64_t start = block * own->block_length + own->start;
        if (form->format == form->rounding)
            memcpy(own_row, whole_row + row_format_bytes(form->format, start), (size_t)bytes);
        else
            kernel_widen_row(form->rounding, whole_row, start, own->count, (void *)own_row);
    }
}

/* Whole rows are rounded, so that an element's value does not depend on the tile. */
static void round_rows(const void *arguments, piece rows) {
    const row_batch *self = arguments;
    const storage *contents = self->matrix->value->storage;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        if (kernel_narrow_row(contents->compact.rounding, self->values + row * self->columns,
                              self->columns, rows.scratch))
            take_own_columns(self, rows.scratch, self->out + row * compact_row_bytes(contents));
        else
            atomic_store(self->is_out_of_range, true);
    }
}

static bool fill_rows(hp_ctx *c, row_batch rows) {
    const tensor *value = rows.matrix->value;
    atomic_bool is_out_of_range = false;
    rows.is_out_of_range = &is_out_of_range;
    int64_t row_bytes = row_format_bytes(value->storage->compact.rounding, rows.columns);
    return read_rows(c, &rows) && check_twin(c, &rows) &&
           pool_run(c, &(pool_work){.task = round_rows,
                                    .arguments = &rows,
                                    .count = rows.count,
                                    .grain = grain_spread(rows.count, rows.columns),
                                    .scratch_bytes = (size_t)row_bytes}) &&
           (!is_out_of_range ||
            CTX_FAIL(c, HP_ERROR_NUMERIC,
                     "%s cannot be quantized, as it has a NaN or a value beyond 65504; keep the "
                     "base in bfloat16 or float32",
                     value->parameter_path->text));
}

bool base_matrix_fill(hp_ctx *c, const base_matrix *self, void *tile_data) {
    tile own = tensor_tile(self->value);
    const stripe *own_rows = &own.stripes[0];
    row_batch rows;
    begin(c, &rows, self);
    int64_t most = divide_up(ELEMENTS_AT_ONCE, rows.columns);
    rows.values = memory_allocate(c, (size_t)(most * rows.columns) * sizeof(float));
    rows.own_columns = own.stripes[1];
    rows.out = tile_data;
    for (int64_t block = 0; block < own_rows->blocks; block++) {
        for (int64_t done = 0; done < own_rows->count && ctx_ok(c); done += rows.count) {
            rows.first = block * own_rows->block_length + own_rows->start + done;
            rows.count = min_i64(most, own_rows->count - done);
            fill_rows(c, rows);
            rows.out += rows.count * compact_row_bytes(self->value->storage);
        }
    }
    memory_free(c, rows.values);
    weight_change_free(c, &rows.change);
    return ctx_ok(c);
}
