/* Prints rows of text in aligned columns. */
#pragma once

#include "common/failure.h"
#include "common/program/list.h"

typedef struct table {
    size_t columns;
    list cells;
    failure footer;
    /* If this is above 0, no line is wider. The columns whose bits are in `elastic` are cut short
     * first, and then those at the right are left out, so that no number loses digits. */
    int most_width;
    uint32_t elastic;
} table;

/* Begins a table. The headings are separated by spaces. */
table table_start(const char *headings);

/* Adds the next cell. Whatever could command a terminal is replaced. */
void table_add(table *self, const char *format, ...) PRINTF_LIKE(2, 3);

/* Sets a line to print below the table. */
void table_set_footer(table *self, const char *format, ...) PRINTF_LIKE(2, 3);

/* Prints the table on standard output, and frees it. */
void table_finish(table *self);
