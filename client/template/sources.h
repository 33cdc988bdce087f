/* Finds the text of a chat template. */
#pragma once

#include "hp/base.h"

enum { TEMPLATE_MOST_BYTES = 1 << 20 };

/* A model's template for plain conversations, and the one for those with tools. */
typedef enum template_use { TEMPLATE_DEFAULT, TEMPLATE_TOOL_USE, TEMPLATE_USES } template_use;

typedef struct template_source {
    char *text;   /* valid UTF-8, or NULL if there is no such template */
    char *origin; /* for messages */
} template_source;

/* All zeros is empty. Free it whether or not reading succeeds. */
typedef struct template_sources {
    template_source of[TEMPLATE_USES];
} template_sources;

/* Reads what a Hugging Face folder has, which may be nothing. */
bool template_sources_read_folder(hp_ctx *c, template_sources *self, const char *folder);

/* Reads what hp_chat_template_options.source names. */
bool template_sources_read_named(hp_ctx *c, template_sources *self, const char *source);

void template_sources_free(hp_ctx *c, template_sources *self);
