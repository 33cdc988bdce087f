/* Reads a Parquet file's footer, and then goes through its row groups. */
#include "data/readers/parquet/parquet_reader.h"

#include <string.h>

#include "data/readers/parquet/assembly.h"

#define MAGIC "PAR1"

enum { MAGIC_BYTES = sizeof MAGIC - 1, TAIL_BYTES = sizeof(uint32_t) + MAGIC_BYTES };

static const uint64_t FOOTER_LIMIT = 256 * MIB;

typedef struct parquet_table {
    data_source *source;
    parquet_pages pages;
    uint8_t *footer_bytes;
    parquet_footer footer; /* with the row groups that are yet to begin */
    parquet_schema schema;
    parquet_column *columns;
    int64_t rows_left; /* in the row group at hand */
} parquet_table;

static bool reject_footer(hp_ctx *c, const parquet_table *self) {
    return CTX_FAIL(c, HP_ERROR_FILE,
                    "%s is cut off or damaged: it does not end in Parquet's footer; copy it again",
                    self->source->path);
}

/* A file ends in its footer, the footer's length, and the magic number. */
static bool read_footer(hp_ctx *c, parquet_table *self) {
    const input_file *file = &self->pages.file;
    int64_t end = file->size - TAIL_BYTES;
    uint8_t tail[TAIL_BYTES];
    failure why;
    if (end < MAGIC_BYTES)
        return reject_footer(c, self);
    if (!file_check(c, input_read(file, end, tail, sizeof tail, &why), &why))
        return false;
    byte_cursor in = {.at = tail, .left = sizeof tail};
    uint64_t length = cursor_fixed(&in, sizeof(uint32_t));
    if (memcmp(in.at, MAGIC, MAGIC_BYTES) != 0 || length > (uint64_t)end)
        return reject_footer(c, self);
    if (length > FOOTER_LIMIT)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s has a footer of %s; the limit is %s", file->path,
                        phrase_bytes((double)length).text, phrase_bytes((double)FOOTER_LIMIT).text);
    self->footer_bytes = memory_allocate(c, length);
    if (!self->footer_bytes ||
        !file_check(c, input_read(file, end - (int64_t)length, self->footer_bytes, length, &why),
                    &why))
        return false;
    in = (byte_cursor){.at = self->footer_bytes, .left = length};
    self->footer = parquet_read_footer(&in);
    if (in.is_broken)
        return reject_footer(c, self);
    return !self->footer.is_encrypted ||
           CTX_FAIL(c, HP_ERROR_FILE, "%s is encrypted Parquet; write it in the clear", file->path);
}

static bool open_table(hp_ctx *c, void *state, data_source *source) {
    parquet_table *self = state;
    self->source = source;
    self->pages.source = source;
    failure why;
    if (!file_check(c, input_open(&self->pages.file, source->path, &why), &why) ||
        !read_footer(c, self) || !parquet_schema_read(c, &self->schema, source, &self->footer))
        return false;
    self->columns = memory_array(c, self->schema.column_count, sizeof *self->columns);
    const parquet_field *root = self->schema.fields;
    for (const parquet_field *field = root + 1; self->columns && field < root->next; field++)
        if (field->element.child_count == 0)
            self->columns[field->first_column] =
                (parquet_column){.pages = &self->pages, .leaf = field};
    return ctx_ok(c);
}

static bool begin_row_group(hp_ctx *c, parquet_table *self) {
    parquet_row_group group = parquet_read_row_group(&self->footer.row_groups);
    if (self->footer.row_groups.is_broken || group.chunk_count != self->schema.column_count)
        return reject_footer(c, self);
    self->footer.row_group_count--;
    self->rows_left = group.rows;
    for (size_t i = 0; i < group.chunk_count && ctx_ok(c); i++) {
        parquet_chunk chunk = parquet_read_chunk(&group.chunks);
        if (group.chunks.is_broken)
            return reject_footer(c, self);
        if (!self->columns[i].leaf->is_skipped)
            parquet_column_begin(c, &self->columns[i], chunk);
    }
    return ctx_ok(c);
}

static bool check_row_group_is_read(hp_ctx *c, parquet_table *self) {
    for (size_t i = 0; i < self->schema.column_count; i++)
        if (parquet_column_peek(c, &self->columns[i]))
            return parquet_column_reject(c, &self->columns[i], "it has more values than rows");
    return ctx_ok(c);
}

static json_t *next_row(hp_ctx *c, void *state) {
    parquet_table *self = state;
    while (self->rows_left == 0)
        if (!check_row_group_is_read(c, self) || self->footer.row_group_count == 0 ||
            !begin_row_group(c, self))
            return NULL;
    self->rows_left--;
    self->source->position++;
    return parquet_assemble_row(c, self->source, &self->schema, self->columns);
}

static void close_table(hp_ctx *c, void *state) {
    parquet_table *self = state;
    for (size_t i = 0; self->columns && i < self->schema.column_count; i++)
        parquet_column_destroy(c, &self->columns[i]);
    memory_free(c, self->columns);
    parquet_schema_destroy(c, &self->schema);
    memory_free(c, self->footer_bytes);
    input_close(&self->pages.file);
}

const format_reader PARQUET_READER = {.unit = "row",
                                      .state_size = sizeof(parquet_table),
                                      .open = open_table,
                                      .next = next_row,
                                      .close = close_table};
