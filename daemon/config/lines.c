/* Copes with what editors do: byte order marks, three kinds of line ends, and none at the end. */
#include "daemon/config/lines.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

bool lines_open(line_reader *self, const char *path, failure *why) {
    *self = (line_reader){.path = path, .has_failed = true, .why = why};
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) /* a pipe could stall the daemon */
        return FAIL(why, "cannot read %s: it is not a regular file", path);
    self->file = fopen(path, "re");
    self->has_failed = !self->file;
    return self->file || FAIL(why, "cannot read %s: %s", path, strerror(errno));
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

static int next_character(FILE *file) {
    int character = getc(file);
    if (character != '\r')
        return character;
    int following = getc(file);
    if (following != '\n')
        ungetc(following, file);
    return '\n';
}

static bool read_line(line_reader *self) {
    size_t length = 0;
    int character;
    self->number++;
    while ((character = next_character(self->file)) != EOF && character != '\n') {
        if (character == '\0')
            return lines_fail(self, "this is not text in UTF-8");
        if (length == LINE_MOST_BYTES)
            return lines_fail(self, "it is longer than %d bytes", LINE_MOST_BYTES);
        self->text[length++] = (char)character;
    }
    self->text[length] = '\0';
    if (ferror(self->file))
        return lines_fail(self, "%s", strerror(errno));
    return character != EOF || length > 0;
}

static char *trim(char *line) {
    if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        line += strlen(BYTE_ORDER_MARK);
    line += strspn(line, " \t");
    char *end = line;
    while (*end && !(*end == '#' && (end == line || isblank(end[-1]))))
        end++;
    while (end > line && isblank(end[-1]))
        end--;
    *end = '\0';
    return line;
}

char *lines_next(line_reader *self) {
    while (!self->has_failed && read_line(self)) {
        char *line = trim(self->text);
        if (*line)
            return line;
    }
    return NULL;
}

bool lines_close(line_reader *self) {
    if (self->file)
        fclose(self->file);
    return !self->has_failed;
}
