/* One example of a data set: a text, or a prompt and its completion. */
#pragma once

#include <jansson.h>

#include "common/failure.h"

typedef struct record_part {
    const char *bytes;
    size_t length;
} record_part;

/* A text, or a prompt with its completion. Both parts belong to what the record was read from. */
typedef struct record {
    record_part prompt; /* its bytes are NULL if there is none */
    record_part text;   /* what trains: the completion, or the whole text */
} record;

/* Whether a key or a column's name is one that data sets use for a part of an example. */
bool record_is_known_key(const char *key, size_t length);

/* Reads a record from JSON. False for a value that is no record, or has a key that would change its
 * meaning. `complaint` then completes a sentence whose subject is the record. */
bool record_read(json_t *value, record *out, failure *complaint);

/* An unknown key that holds a sentence, in a value that record_read has accepted; or NULL. */
const char *record_find_unused_prose(json_t *value);
