/* The parts of a record, and the keys or columns that a user has named for them. */
#pragma once

#include <jansson.h>

#include "runtime/context.h"

typedef enum record_field {
    FIELD_TEXT,
    FIELD_PROMPT,
    FIELD_COMPLETION,
    FIELD_MESSAGES,
    FIELD_USER,  /* Alpaca's instruction */
    FIELD_INPUT, /* which follows that in the same turn */
    FIELD_ASSISTANT,
    FIELD_HISTORY,
    FIELD_SYSTEM,
    FIELD_TOOLS,
    FIELD_COUNT
} record_field;

/* All zeros names nothing. */
typedef struct record_columns {
    const char *names[FIELD_COUNT];      /* NULL where the usual keys hold */
    const char *listed[FIELD_COUNT + 1]; /* the same without gaps, and then NULL */
    bool was_found[FIELD_COUNT];         /* in some record */
    char *text;                          /* the memory of the names */
} record_columns;

/* Parses a text such as "user=Question,assistant=Answer", or NULL. Destroy `self` in any case. */
bool record_columns_parse(hp_ctx *c, record_columns *self, const char *text);
void record_columns_destroy(hp_ctx *c, record_columns *self);

/* A record's values by their part. */
typedef struct record_fields {
    json_t *values[FIELD_COUNT];   /* NULL where it has none */
    const char *keys[FIELD_COUNT]; /* that they have in the record */
    bool is_named[FIELD_COUNT];    /* by the user */
} record_fields;

/* Finds the parts of a JSON object, whose keys may have any letter case. */
record_fields record_columns_find(record_columns *self, json_t *root);

/* A name that no record has had, or NULL. */
const char *record_columns_find_missing(const record_columns *self);

/* The word by which a user names a field's column. */
const char *record_field_name(record_field field);
