/* Prints rows of text in aligned columns. */
#pragma once

#include "common/macros.h"
#include "common/program/list.h"

typedef struct table {
    size_t columns;
    list cells;
} table;

/* The headings are separated by spaces. */
table table_start(const char *headings);

/* Adds the next cell. Whatever could command a terminal is replaced. */
void table_add(table *self, const char *format, ...) PRINTF_LIKE(2, 3);

/* Prints the table on standard output, and frees it. */
void table_finish(table *self);
