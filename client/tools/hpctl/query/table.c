/* Aligns a table's columns by their width on a terminal. */
#include "hpctl/query/table.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "common/program/must.h"
#include "common/text/text.h"

enum { GAP = 2, NARROWEST_ELASTIC = 7 };

table table_start(const char *headings) {
    table self = {0};
    while (*headings) {
        int length = (int)strcspn(headings, " ");
        table_add(&self, "%.*s", length, headings);
        self.columns++;
        headings += length + (headings[length] == ' ');
    }
    return self;
}

void table_add(table *self, const char *format, ...) {
    char *cell;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&cell, format, arguments);
    va_end(arguments);
    text_make_printable(must(length < 0 ? NULL : cell), (size_t)length, "");
    list_append(&self->cells, cell);
}

void table_set_footer(table *self, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(self->footer.text, sizeof self->footer.text, format, arguments);
    va_end(arguments);
    text_make_printable(self->footer.text, strlen(self->footer.text), "");
}

static int width_of(const char *cell) {
    int width = 0;
    for (utf8proc_int32_t character; *cell; width += utf8proc_charwidth(character))
        cell += utf8proc_iterate((const utf8proc_uint8_t *)cell, -1, &character);
    return width;
}

static bool is_elastic(const table *self, size_t column) {
    return (self->elastic >> column & 1) != 0;
}

static int add_widths(const int *widths, size_t count) {
    int total = -GAP;
    for (size_t column = 0; column < count; column++)
        total += widths[column] + GAP;
    return total;
}

/* Narrows the widest elastic column by one. False if no elastic column among the first `count` has
 * a place to spare. */
static bool narrow_widest(const table *self, int *widths, size_t count) {
    int *widest = NULL;
    for (size_t column = 0; column < count; column++)
        if (is_elastic(self, column) && widths[column] > NARROWEST_ELASTIC &&
            (!widest || widths[column] >= *widest))
            widest = &widths[column];
    if (widest)
        --*widest;
    return widest != NULL;
}

static int find_least_width(const table *self, const int *widths, size_t count) {
    int total = add_widths(widths, count);
    for (size_t column = 0; column < count; column++)
        if (is_elastic(self, column))
            total -= (int)max_i64(widths[column] - NARROWEST_ELASTIC, 0);
    return total;
}

/* Narrows the columns to fit `most_width`, and gives the number of columns to show. */
static size_t fit_columns(const table *self, int *widths) {
    size_t shown = self->columns;
    while (shown > 1 && find_least_width(self, widths, shown) > self->most_width)
        shown--;
    while (add_widths(widths, shown) > self->most_width)
        if (!narrow_widest(self, widths, shown))
            widths[0] = self->most_width;
    return shown;
}

/* Prints a text in at most `room` columns, and gives the width that it has taken. What is cut short
 * ends in a tilde. */
static int print_within(const char *text, int room) {
    if (width_of(text) <= room) {
        fputs(text, stdout);
        return width_of(text);
    }
    int taken = 0;
    for (const char *next = text;;) {
        utf8proc_int32_t character;
        long length = utf8proc_iterate((const utf8proc_uint8_t *)next, -1, &character);
        if (taken + utf8proc_charwidth(character) >= room) {
            printf("%.*s~", (int)(next - text), text);
            return taken + 1;
        }
        taken += utf8proc_charwidth(character);
        next += length;
    }
}

static void print_row(char *const *cells, const int *widths, size_t count) {
    int owed = 0; /* spaces that are printed only if something follows them */
    for (size_t column = 0; column < count; column++) {
        if (*cells[column]) {
            printf("%*s", owed, "");
            owed = -print_within(cells[column], widths[column]);
        }
        owed += widths[column] + GAP;
    }
    putchar('\n');
}

void table_finish(table *self) {
    int *widths = must_allocate(self->columns, sizeof *widths);
    for (size_t i = 0; i < self->cells.count; i++)
        widths[i % self->columns] =
            (int)max_i64(widths[i % self->columns], width_of(self->cells.items[i]));
    size_t shown = self->most_width > 0 ? fit_columns(self, widths) : self->columns;
    for (size_t first = 0; first < self->cells.count; first += self->columns)
        print_row((char *const *)self->cells.items + first, widths, shown);
    if (*self->footer.text) {
        print_within(self->footer.text, self->most_width > 0 ? self->most_width : INT_MAX);
        putchar('\n');
    }
    free(widths);
    list_clear(&self->cells, free);
}
