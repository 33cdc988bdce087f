/* Feeds libcsv a line at a time, so that each row's line is known. */
#include "data/readers/csv_splitter.h"

#include <string.h>

#include "common/text/encoding.h"
#include "io/shared_library.h"

enum {
    OPTIONS = CSV_STRICT | CSV_REPALL_NL,
    GROWTH_BYTES = 1 << 18 /* by which libcsv enlarges a cell's buffer */
};

static const shared_library LIBCSV = {.soname = "libcsv.so.3", .package = "libcsv3"};

static int is_space(unsigned char letter) {
    return letter == ' ';
}

static int is_nothing(unsigned char letter) {
    (void)letter;
    return false;
}

static void end_cell(void *bytes, size_t length, void *user) {
    csv_splitter *self = user;
    if (self->outcome != CSV_ROW_GOES_ON)
        return;
    if (json_array_size(self->cells) == CSV_MOST_COLUMNS)
        self->outcome = CSV_TOO_WIDE;
    else if (json_array_append_new(self->cells, json_stringn_nocheck(bytes ? bytes : "", length)))
        self->outcome = CSV_NO_MEMORY;
}

static void end_row(int terminator, void *user) {
    (void)terminator;
    csv_splitter *self = user;
    if (self->outcome == CSV_ROW_GOES_ON)
        self->outcome = CSV_ROW_ENDED;
}

bool csv_splitter_open(hp_ctx *c, csv_splitter *self, csv_dialect dialect) {
    __auto_type init = SHARED_FUNCTION(c, &LIBCSV, csv_init);
    __auto_type set_separator = SHARED_FUNCTION(c, &LIBCSV, csv_set_delim);
    __auto_type set_space_test = SHARED_FUNCTION(c, &LIBCSV, csv_set_space_func);
    __auto_type set_growth = SHARED_FUNCTION(c, &LIBCSV, csv_set_blk_size);
    *self = (csv_splitter){.parse = SHARED_FUNCTION(c, &LIBCSV, csv_parse),
                           .set_options = SHARED_FUNCTION(c, &LIBCSV, csv_set_opts),
                           .free_parser = SHARED_FUNCTION(c, &LIBCSV, csv_free)};
    if (!ctx_ok(c))
        return false;
    init(&self->parser, OPTIONS);
    set_separator(&self->parser, (unsigned char)dialect.separator);
    set_space_test(&self->parser, dialect.is_padded ? is_space : is_nothing);
    set_growth(&self->parser, GROWTH_BYTES);
    self->cells = json_array();
    return self->cells || CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory to read a table");
}

void csv_splitter_close(csv_splitter *self) {
    if (self->cells)
        self->free_parser(&self->parser);
    json_decref(self->cells);
    *self = (csv_splitter){0};
}

size_t csv_line_length(const char *text, size_t length) {
    for (size_t i = 0; i < length; i++)
        if (text[i] == '\n' || (text[i] == '\r' && (i + 1 == length || text[i + 1] != '\n')))
            return i + 1;
    return 0;
}

/* Strict parsing also stops at a quote in an unquoted cell, as in 5" disk. That one can only be
 * text, and passes. */
static void parse(csv_splitter *self, const char *text, size_t length) {
    struct csv_parser *parser = &self->parser;
    size_t done = self->parse(parser, text, length, end_cell, end_row, self);
    while (done < length && parser->status == CSV_EPARSE && !parser->quoted) {
        self->set_options(parser, OPTIONS & ~CSV_STRICT);
        done += self->parse(parser, text + done, 1, end_cell, end_row, self);
        self->set_options(parser, OPTIONS);
        done += self->parse(parser, text + done, length - done, end_cell, end_row, self);
    }
    if (done < length)
        self->outcome = parser->status == CSV_EPARSE ? CSV_STRAY_QUOTE : CSV_NO_MEMORY;
}

csv_outcome csv_splitter_feed(csv_splitter *self, const char *line, size_t length) {
    if (self->outcome == CSV_ROW_ENDED)
        json_array_clear(self->cells);
    self->outcome = CSV_ROW_GOES_ON;
    parse(self, line, length);
    bool has_end = length > 0 && (line[length - 1] == '\n' || line[length - 1] == '\r');
    if (!has_end && self->outcome == CSV_ROW_GOES_ON)
        parse(self, "\n", 1);
    return self->outcome;
}

static bool is_blank(char letter) {
    return letter != '\0' && strchr(" \t\r\n", letter);
}

csv_span csv_trim(const json_t *cell) {
    const char *start = json_string_value(cell);
    const char *end = start + json_string_length(cell);
    start += utf8_mark_length(start, (size_t)(end - start));
    while (start < end && is_blank(*start))
        start++;
    while (start < end && is_blank(end[-1]))
        end--;
    return (csv_span){.bytes = start, .length = (size_t)(end - start)};
}

size_t csv_count_filled(const json_t *cells) {
    size_t filled = 0;
    for (size_t i = 0; i < json_array_size(cells); i++)
        filled += csv_trim(json_array_get(cells, i)).length > 0;
    return filled;
}
