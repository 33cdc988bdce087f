/* Writes log lines to standard error, in the journal's form if they go there. */
#include "common/program/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include "common/text/text.h"

enum { LINE_SIZE = 2048 };

static log_level chosen_level(void) {
    static const char *const NAMES[] = {"error", "warning", "info", "debug"};
    const char *name = getenv("HP_LOG");
    for (size_t level = 0; name && level < COUNT_OF(NAMES); level++)
        if (strcmp(name, NAMES[level]) == 0)
            return (log_level)level;
    return LOG_LEVEL_INFO;
}

/* JOURNAL_STREAM alone does not tell: it is inherited by programs whose standard error goes
 * elsewhere. */
static bool writes_to_journal(void) {
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    return stream && fstat(STDERR_FILENO, &status) == 0 &&
           strcmp(
               stream,
               phrase_format("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino).text) ==
               0;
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
    static const int PRIORITIES[] = {LOG_ERR, LOG_WARNING, LOG_INFO, LOG_DEBUG};
    if (writes_to_journal())
        fprintf(stderr, "<%d>%s\n", PRIORITIES[level], line);
    else
        fprintf(stderr, "%s: %s%s\n", program_invocation_short_name,
                level == LOG_LEVEL_WARNING ? "warning: " : "", line);
}
