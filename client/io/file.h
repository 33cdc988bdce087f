/* Turns a failed operation of common/files into the context's HP_ERROR_FILE. */
#pragma once

#include "common/files/file.h"
#include "runtime/context.h"

/* Makes `why` the context's error, unless the call that was given it has succeeded. Returns ctx_ok.
 */
static inline bool file_check(hp_ctx *c, bool has_succeeded, const failure *why) {
    return has_succeeded ? ctx_ok(c) : CTX_FAIL(c, HP_ERROR_FILE, "%s", why->text);
}
