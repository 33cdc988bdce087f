/* Aligns columns by their width on a terminal. */
#include "hpctl/table.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "common/program/must.h"
#include "common/text.h"

enum { GAP = 2 };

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

void table_finish(table *self) {
    int *widths = must_allocate(self->columns, sizeof *widths);
    for (size_t i = 0; i < self->cells.count; i++)
        widths[i % self->columns] =
            (int)max_i64(widths[i % self->columns], width_of(self->cells.items[i]));
    int owed = 0; /* spaces that are printed only if something follows them */
    for (size_t i = 0; i < self->cells.count; i++) {
        const char *cell = self->cells.items[i];
        if (*cell) {
            printf("%*s%s", owed, "", cell);
            owed = 0;
        }
        owed += widths[i % self->columns] - width_of(cell) + GAP;
        if ((i + 1) % self->columns == 0) {
            putchar('\n');
            owed = 0;
        }
    }
    if (*self->footer.text)
        puts(self->footer.text);
    free(widths);
    list_clear(&self->cells, free);
}
