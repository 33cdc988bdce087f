/* Splits the lines of a table into rows of cells, with libcsv. */
#pragma once

#include <csv.h>
#include <jansson.h>

#include "runtime/context.h"

enum { CSV_MOST_COLUMNS = 16384 /* as in Excel */ };

/* The separator of a table with one column. UTF-8 never has this byte. */
#define CSV_NO_SEPARATOR '\xFF'

typedef struct csv_dialect {
    char separator;
    bool is_padded; /* spaces around a cell are no part of it */
} csv_dialect;

typedef enum csv_outcome {
    CSV_ROW_GOES_ON, /* the line ended in a quoted cell */
    CSV_ROW_ENDED,
    CSV_STRAY_QUOTE, /* a quoted cell has a quote that is not doubled */
    CSV_TOO_WIDE,
    CSV_NO_MEMORY
} csv_outcome;

/* All zeros is a closed one. */
typedef struct csv_splitter {
    struct csv_parser parser;
    __typeof__(csv_parse) *parse;
    __typeof__(csv_set_opts) *set_options;
    __typeof__(csv_free) *free_parser;
    json_t *cells; /* of the row at hand, as strings whose encoding is not checked */
    csv_outcome outcome;
} csv_splitter;

/* Close the splitter whether or not this succeeds. */
bool csv_splitter_open(hp_ctx *c, csv_splitter *self, csv_dialect dialect);
void csv_splitter_close(csv_splitter *self);

/* The length of a text's first line, with its LF, CRLF or CR; or 0 if that line has no end. */
size_t csv_line_length(const char *text, size_t length);

/* Takes one line. If it has no line end, it is the last. After an outcome other than the first two,
 * the splitter can only be closed. */
csv_outcome csv_splitter_feed(csv_splitter *self, const char *line, size_t length);

/* A part of a cell. */
typedef struct csv_span {
    const char *bytes;
    size_t length;
} csv_span;

/* A cell without the blanks and byte-order marks around it. */
csv_span csv_trim(const json_t *cell);

/* How many cells of a row have more than blanks. */
size_t csv_count_filled(const json_t *cells);
