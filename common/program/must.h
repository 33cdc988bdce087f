/* Allocation for programs, which have nothing better to do than stop when it fails. */
#pragma once

#include "common/macros.h"

/* Returns `allocated`, or exits if it is NULL. */
void *must(void *allocated) __attribute__((returns_nonnull));

/* Allocates zeroed memory, as calloc does. */
void *must_allocate(size_t count, size_t size) __attribute__((returns_nonnull));

/* Formats a text for free(), as asprintf does. */
char *must_format(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));
