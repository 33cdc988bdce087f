/* Passes the calls of a data_reader to the reader of its format. */
#include "data/files/reader.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "data/readers/csv_reader.h"
#include "data/readers/json_reader.h"
#include "data/readers/parquet/parquet_reader.h"
#include "data/records/record.h"
#include "io/file.h"

struct data_reader {
    const format_reader *format;
    void *state;
    file_path path;
    data_source source;
};

static const format_reader *const READERS[] = {
    [FORMAT_JSON_LINES] = &JSON_READER,
    [FORMAT_TABLE] = &CSV_READER,
    [FORMAT_PARQUET] = &PARQUET_READER,
};

static bool wants(const data_source *source, const char *name, size_t length) {
    for (const char *const *column = source->columns; column && *column; column++)
        if (strlen(*column) == length && strncasecmp(*column, name, length) == 0)
            return true;
    return record_is_known_key(name, length);
}

data_reader *data_reader_open(hp_ctx *c, const char *path, data_format format,
                              const char *const *columns) {
    data_reader *self = ctx_ok(c) ? memory_allocate(c, sizeof *self) : NULL;
    if (!self)
        return NULL;
    *self = (data_reader){.format = READERS[format],
                          .state = memory_array(c, 1, READERS[format]->state_size),
                          .path = path_format("%s", path),
                          .source = {.path = self->path.text, .columns = columns, .wants = wants}};
    if (self->state && self->format->open(c, self->state, &self->source))
        return self;
    data_reader_close(c, self);
    return NULL;
}

json_t *data_reader_next(hp_ctx *c, data_reader *self) {
    json_t *value = ctx_ok(c) ? self->format->next(c, self->state) : NULL;
    if (ctx_ok(c))
        return value;
    json_decref(value);
    return NULL;
}

failure data_reader_place(const data_reader *self) {
    failure place;
    failure_format(&place, "%s, %s %" PRId64, self->source.path, self->format->unit,
                   self->source.position);
    return place;
}

void data_reader_close(hp_ctx *c, data_reader *self) {
    if (!self)
        return;
    if (self->state)
        self->format->close(c, self->state);
    memory_free(c, self->state);
    memory_free(c, self);
}
