/* Formats errors and warnings, and gives them to the user. */
#include "runtime/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/system/resource_limits.h"
#include "runtime/context.h"

/* Writes the message after a prefix such as "rank 1, blocks.3.mlp: matmul: ". */
PRINTF_LIKE(3, 0)
static void describe(const hp_ctx *c, failure *out, const char *format, va_list arguments) {
    const char *path = c->mode.path ? c->mode.path->text : "";
    out->text[0] = '\0';
    if (c->rank >= 0)
        text_append(out->text, sizeof out->text, "rank %lld%s", (long long)c->rank,
                    *path ? ", " : ": ");
    if (*path)
        text_append(out->text, sizeof out->text, "%s: ", path);
    if (c->mode.enclosing_op)
        text_append(out->text, sizeof out->text,
                    "%s%s: ", c->mode.in_backward ? "backward of " : "", c->mode.enclosing_op);
    if (c->op_name)
        text_append(out->text, sizeof out->text, "%s: ", c->op_name);
    size_t used = strlen(out->text);
    vsnprintf(out->text + used, sizeof out->text - used, format, arguments);
    text_make_printable(out->text, strlen(out->text), "");
}

void ctx_set_error(hp_ctx *c, hp_status status, const char *format, ...) {
    if (!ctx_ok(c))
        return;
    c->status = status;
    va_list arguments;
    va_start(arguments, format);
    describe(c, &c->error, format, arguments);
    va_end(arguments);
    if (status == HP_ERROR_MEMORY)
        text_append(c->error.text, sizeof c->error.text, "%s",
                    resource_describe_memory_limits().text);
}

void ctx_describe(const hp_ctx *c, failure *out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    describe(c, out, format, arguments);
    va_end(arguments);
}

bool ctx_note_callback(hp_ctx *c, hp_status returned, const char *what) {
    if (returned != HP_OK)
        ctx_set_error(c, returned, "%s failed with status %d", what, returned);
    return ctx_ok(c);
}

void ctx_warn(hp_ctx *c, const char *format, ...) {
    if (ctx_is_recomputing(c))
        return;
    failure warning;
    va_list arguments;
    va_start(arguments, format);
    describe(c, &warning, format, arguments);
    va_end(arguments);
    const char *level = getenv("HP_LOG");
    if (c->options.warn)
        c->options.warn(c->options.warn_payload, warning.text);
    else if (!level || strcmp(level, "error") != 0)
        fprintf(stderr, "libhpclient: warning: %s\n", warning.text);
}

hp_status hp_check(const hp_ctx *c) {
    return c ? c->status : HP_ERROR_MEMORY;
}

const char *hp_error(const hp_ctx *c) {
    return c ? c->error.text : "there was no memory for a context";
}

hp_status hp_fail(hp_ctx *c, hp_status status, const char *message) {
    ctx_set_error(c, status == HP_OK ? HP_ERROR_USER : status, "%s", message ? message : "failed");
    return hp_check(c);
}

void hp_error_clear(hp_ctx *c) {
    if (!c || !c->root_path)
        return;
    c->status = HP_OK;
    c->error.text[0] = '\0';
}
