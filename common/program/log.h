/* A program's messages on standard error. */
#pragma once

#include "common/macros.h"

typedef enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_INFO,
    LOG_LEVEL_DEBUG
} log_level;

/* Writes "program: text" as one printable line, if HP_LOG (by default "info") admits the level.
 * The journal gets the level as a priority in place of the name. */
void log_line(log_level level, const char *format, ...) PRINTF_LIKE(2, 3);
