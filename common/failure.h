/* The reason that a function returned false, in words for the user. */
#pragma once

#include <stdbool.h>

#include "common/macros.h"

enum { FAILURE_SIZE = 1024 };

typedef struct failure {
    char text[FAILURE_SIZE];
} failure;

void failure_format(failure *why, const char *format, ...) PRINTF_LIKE(2, 3);

/* Fills `why` and yields false, for `return FAIL(why, ...)`. */
#define FAIL(why, ...) (failure_format(why, __VA_ARGS__), false)
