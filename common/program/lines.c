/* Splits a file into lines, which may end in LF, CRLF or CR, and strips comments. */
#include "common/program/lines.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/files/file.h"
#include "common/program/must.h"
#include "common/text/encoding.h"

enum { LONGEST_LINE = 4096, LARGEST_FILE_MIB = 64 };

static bool read_text(line_reader *self, const input_file *file) {
    size_t size = (size_t)file->size;
    if (size > LARGEST_FILE_MIB * MIB)
        return FAIL(self->why, "%s is larger than %d MiB", self->path, LARGEST_FILE_MIB);
    char *bytes = must_allocate(size, 1);
    self->text = must_allocate(TEXT_DECODED_GROWTH * size + 1, 1);
    self->rest = self->text;
    failure cause;
    bool is_read = input_read(file, 0, bytes, size, self->why) &&
                   (text_decode_file(bytes, size, self->text, &cause) ||
                    FAIL(self->why, "%s %s", self->path, cause.text));
    free(bytes);
    return is_read;
}

void lines_open(line_reader *self, const char *path, const char *comment_signs, failure *why) {
    *self = (line_reader){.path = path, .comment_signs = comment_signs, .why = why};
    input_file file;
    self->has_failed = !input_open(&file, path, why) || !read_text(self, &file);
    input_close(&file);
}

bool lines_fail(line_reader *self, const char *format, ...) {
    failure cause;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause.text, sizeof cause.text, format, arguments);
    va_end(arguments);
    self->has_failed = true;
    return FAIL(self->why, "%s, line %d: %s", self->path, self->number, cause.text);
}

static char *take_line(line_reader *self) {
    const char *end = self->rest + strcspn(self->rest, "\r\n");
    bool ends_in_crlf = end[0] == '\r' && end[1] == '\n';
    char *line = strsep(&self->rest, "\r\n");
    if (ends_in_crlf)
        self->rest++;
    self->number++;
    return line;
}

/* The end of a line's value if that is in double quotes, or else the line's start. */
static char *skip_quoted_value(char *line) {
    char *at = line + strcspn(line, "=:#;");
    if (*at != '=' && *at != ':')
        return line;
    at += 1 + strspn(at + 1, " \t");
    if (*at != '"')
        return line;
    for (at++; *at && *at != '"'; at++)
        at += at[0] == '\\' && at[1];
    return at;
}

static char *trim(const line_reader *self, char *line) {
    line += utf8_mark_length(line, strlen(line));
    line += strspn(line, " \t");
    char *end = self->takes_any_text ? skip_quoted_value(line) : line;
    while (*end && !(strchr(self->comment_signs, *end) && (end == line || isblank(end[-1]))))
        end++;
    while (end > line && isblank(end[-1]))
        end--;
    *end = '\0';
    return line;
}

char *lines_next(line_reader *self) {
    while (!self->has_failed && self->rest) {
        char *line = take_line(self);
        if (strlen(line) > LONGEST_LINE && !self->takes_any_text)
            lines_fail(self, "it is longer than %d bytes", LONGEST_LINE);
        else if (*(line = trim(self, line)))
            return line;
    }
    return NULL;
}

bool lines_close(line_reader *self) {
    free(self->text);
    return !self->has_failed;
}
