/* Writes log lines. */
#include "common/program/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

enum { LINE_SIZE = 2048 };

static log_level chosen_level(void) {
    static const char *const NAMES[] = {"error", "warning", "info", "debug"};
    const char *name = getenv("HP_LOG");
    for (size_t level = 0; name && level < COUNT_OF(NAMES); level++)
        if (strcmp(name, NAMES[level]) == 0)
            return (log_level)level;
    return LOG_LEVEL_INFO;
}

void log_line(log_level level, const char *format, ...) {
    if (level > chosen_level())
        return;
    char line[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    text_make_printable(line, strlen(line), "");
    fprintf(stderr, "%s: %s%s\n", program_invocation_short_name,
            level == LOG_LEVEL_WARNING ? "warning: " : "", line);
}
