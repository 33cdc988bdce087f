/* Collects a stream's output into a text that the innermost scope owns. */
#include "runtime/scoped_text.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/context.h"

typedef struct text_object {
    object base;
    char text[];
} text_object;

const char *scoped_text(hp_ctx *c, text_writer *write, const void *subject) {
    if (!ctx_ok(c))
        return "";
    char *written = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&written, &length);
    if (out)
        write(c, out, subject);
    bool is_whole = out && !ferror(out);
    if (!out || fclose(out) != 0 || !is_whole)
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory for a text");
    text_object *kept =
        written && ctx_ok(c) ? object_create(c, sizeof *kept + length + 1, NULL) : NULL;
    if (kept)
        memcpy(kept->text, written, length);
    free(written);
    scope_adopt_as(c, kept, HANDLE_TEXT);
    return kept && ctx_ok(c) ? kept->text : "";
}

static void write_as_it_is(hp_ctx *c, FILE *out, const void *text) {
    (void)c;
    fputs(text, out);
}

const char *scoped_text_copy(hp_ctx *c, const char *text) {
    return scoped_text(c, write_as_it_is, text);
}
