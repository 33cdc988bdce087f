/* The sticky error of a context, and warnings. */
#pragma once

#include "common/failure.h"
#include "hp/base.h"

/* Records an error, unless there is one already. Its text begins with the rank, module path and op
 * in which it happened. */
void ctx_set_error(hp_ctx *c, hp_status status, const char *format, ...) PRINTF_LIKE(3, 4);

/* Expressions that record an error and are false. REJECT is for a bad argument. */
#define CTX_FAIL(c, status, ...) (ctx_set_error(c, status, __VA_ARGS__), false)
#define REJECT(c, ...) CTX_FAIL(c, HP_ERROR_ARGUMENT, __VA_ARGS__)

/* Records the status that the callback named `what` returned, if it is an error. Returns ctx_ok. */
bool ctx_note_callback(hp_ctx *c, hp_status returned, const char *what);

/* Formats a text that begins as an error's does, and records nothing. */
void ctx_describe(const hp_ctx *c, failure *out, const char *format, ...) PRINTF_LIKE(3, 4);

/* Gives a warning to the user's callback, or to standard error. A recomputation gives none, as its
 * forward has. */
void ctx_warn(hp_ctx *c, const char *format, ...) PRINTF_LIKE(2, 3);
