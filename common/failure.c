/* Formats the message of a failure. */
#include "common/failure.h"

#include <stdarg.h>
#include <stdio.h>

void failure_format(failure *why, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(why->text, sizeof why->text, format, arguments);
    va_end(arguments);
}
