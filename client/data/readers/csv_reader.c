/* Makes an object of each row below a table's header. A row whose cells cannot be matched with the
 * header's is an error, so that none is lost or trains under another's name. */
#include "data/readers/csv_reader.h"

#include <inttypes.h>
#include <string.h>

#include "data/readers/csv_header.h"
#include "io/text_reader.h"

typedef struct csv_table {
    data_source *source;
    text_reader file;
    size_t start; /* of what is not yet read in the file's text */
    int64_t line; /* of `start` */
    csv_splitter splitter;
    json_t *names; /* of the columns, up to the last that has one; "" for those that have none */
} csv_table;

static bool reject_row(hp_ctx *c, const csv_table *self, const char *complaint) {
    return CTX_FAIL(c, HP_ERROR_FILE, "%s, line %" PRId64 ", %s", self->source->path,
                    self->source->position, complaint);
}

/* The length of the line at `start`, which is then whole and UTF-8. 0 at the file's end. */
static size_t find_line(hp_ctx *c, csv_table *self) {
    text_reader *file = &self->file;
    size_t searched = 0;
    size_t found;
    while (!(found = csv_line_length(file->text + self->start + searched,
                                     file->length - self->start - searched))) {
        searched = file->length - self->start;
        if (!text_reader_has_more(file))
            break;
        if (!text_reader_refill(c, file, self->start, "a line end"))
            return 0;
        self->start = 0;
    }
    size_t length = searched + found;
    if (utf8_valid_length(file->text + self->start, length) < length)
        text_reader_check_utf8(c, file, self->start + length);
    return ctx_ok(c) ? length : 0;
}

static bool check_outcome(hp_ctx *c, const csv_table *self, csv_outcome outcome) {
    switch (outcome) {
    case CSV_ROW_GOES_ON:
        return reject_row(c, self,
                          "opens a quote that is never closed; the file is cut off, or a cell that "
                          "begins with a quote needs quotes around it, and its own doubled");
    case CSV_STRAY_QUOTE:
        return reject_row(
            c, self,
            "has text after the quote that closes a cell; put quotes around the whole "
            "cell and double those inside, as in \"\"\"Hi,\"\" she said\"");
    case CSV_TOO_WIDE:
        return reject_row(c, self, phrase_format("has over %d cells", CSV_MOST_COLUMNS).text);
    case CSV_NO_MEMORY:
        return data_source_lacks_memory(c, self->source);
    case CSV_ROW_ENDED:
        break;
    }
    return true;
}

/* Puts the next row in the splitter's cells. False at the file's end. */
static bool read_row(hp_ctx *c, csv_table *self) {
    self->source->position = self->line;
    csv_outcome outcome = CSV_ROW_GOES_ON;
    size_t bytes = 0;
    for (size_t length; outcome == CSV_ROW_GOES_ON && (length = find_line(c, self)) > 0;) {
        bytes += length;
        if (bytes > TEXT_READER_LIMIT)
            return reject_row(c, self,
                              phrase_format("goes on for %s without the end of its row",
                                            phrase_bytes(TEXT_READER_LIMIT).text)
                                  .text);
        outcome = csv_splitter_feed(&self->splitter, self->file.text + self->start, length);
        self->start += length;
        self->line++;
    }
    return ctx_ok(c) && bytes > 0 && check_outcome(c, self, outcome);
}

static bool read_names(hp_ctx *c, csv_table *self) {
    const json_t *cells = self->splitter.cells;
    size_t count = json_array_size(cells);
    while (count > 0 && csv_trim(json_array_get(cells, count - 1)).length == 0)
        count--;
    for (size_t i = 0; i < count; i++) {
        csv_span name = csv_trim(json_array_get(cells, i));
        if (json_array_append_new(self->names, json_stringn_nocheck(name.bytes, name.length)))
            return data_source_lacks_memory(c, self->source);
    }
    return true;
}

/* Whether a row is the header again, as where files were joined. */
static bool repeats_header(const csv_table *self, const json_t *cells) {
    size_t count = json_array_size(self->names);
    if (count < 2 || json_array_size(cells) < count)
        return false;
    for (size_t i = 0; i < count; i++) {
        csv_span cell = csv_trim(json_array_get(cells, i));
        csv_span name = csv_trim(json_array_get(self->names, i));
        if (cell.length != name.length || memcmp(cell.bytes, name.bytes, name.length) != 0)
            return false;
    }
    return true;
}

/* Whether a row is the end of a block of Markdown, in which a table was copied from a chat. */
static bool is_fence(const json_t *cells) {
    return json_array_size(cells) == 1 &&
           strcmp(json_string_value(json_array_get(cells, 0)), "```") == 0;
}

static bool check_width(hp_ctx *c, const csv_table *self, const json_t *cells) {
    size_t columns = json_array_size(self->names);
    size_t count = json_array_size(cells);
    while (count > columns && csv_trim(json_array_get(cells, count - 1)).length == 0)
        count--;
    if (count == columns)
        return true;
    const char *advice = count > columns
                             ? "a cell that holds the separator needs quotes around it"
                             : "add the empty ones, or put quotes around a cell with a line break";
    return reject_row(c, self,
                      phrase_format("has %zu cell%s, but the header has %zu; %s", count,
                                    count == 1 ? "" : "s", columns, advice)
                          .text);
}

/* A column without a name, such as pandas' index, is "column 1" in the rows that fill it. */
static bool add_cell(hp_ctx *c, const csv_table *self, json_t *record, size_t column) {
    json_t *cell = json_array_get(self->splitter.cells, column);
    const char *name = json_string_value(json_array_get(self->names, column));
    if (!*name && csv_trim(cell).length == 0)
        return true;
    phrase number = *name ? (phrase){""} : phrase_format("column %zu", column + 1);
    const char *key = *name ? name : number.text;
    if (json_object_get(record, key))
        return CTX_FAIL(c, HP_ERROR_FILE, "%s has two columns named \"%s\"; rename one",
                        self->source->path, key);
    return json_object_set_nocheck(record, key, cell) == 0 ||
           data_source_lacks_memory(c, self->source);
}

static json_t *next_row(hp_ctx *c, void *state) {
    csv_table *self = state;
    const json_t *cells = self->splitter.cells;
    do {
        if (!read_row(c, self))
            return NULL;
    } while (csv_count_filled(cells) == 0 || repeats_header(self, cells) || is_fence(cells));
    if (!check_width(c, self, cells))
        return NULL;
    json_t *record = json_object();
    for (size_t i = 0; i < json_array_size(self->names) && ctx_ok(c); i++)
        add_cell(c, self, record, i);
    return record;
}

static bool open_table(hp_ctx *c, void *state, data_source *source) {
    csv_table *self = state;
    self->source = source;
    csv_header header;
    if (!text_reader_open_decompressed(c, &self->file, source->path) ||
        !text_reader_fill(c, &self->file) ||
        !csv_header_find(c, source, self->file.text, self->file.length, &header) ||
        !csv_splitter_open(c, &self->splitter, header.dialect))
        return false;
    self->start = header.offset;
    self->line = header.line;
    self->names = json_array();
    return read_row(c, self) ? read_names(c, self) : ctx_ok(c);
}

static void close_table(hp_ctx *c, void *state) {
    csv_table *self = state;
    json_decref(self->names);
    csv_splitter_close(&self->splitter);
    text_reader_close(c, &self->file);
}

const format_reader CSV_READER = {.unit = "line",
                                  .state_size = sizeof(csv_table),
                                  .open = open_table,
                                  .next = next_row,
                                  .close = close_table};
