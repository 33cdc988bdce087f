/* Texts of any length that the innermost scope owns. */
#pragma once

#include <stdio.h>

#include "hp/base.h"

typedef void text_writer(hp_ctx *c, FILE *out, const void *subject);

/* Gives the text that `write` writes about `subject`, or "" after an error. */
const char *scoped_text(hp_ctx *c, text_writer *write, const void *subject);

/* A copy of `text`, or "" after an error. */
const char *scoped_text_copy(hp_ctx *c, const char *text);
