/* Allocation that exits on failure. */
#include "common/program/must.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/program/log.h"
#include "common/system/resource_limits.h"

void *must(void *allocated) {
    if (allocated)
        return allocated;
    log_line(LOG_LEVEL_ERROR, "out of memory%s", resource_describe_memory_limits().text);
    exit(EXIT_FAILURE);
}

void *must_allocate(size_t count, size_t size) {
    return must(calloc(count > 0 ? count : 1, size));
}

char *must_format(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return must(length < 0 ? NULL : text);
}
