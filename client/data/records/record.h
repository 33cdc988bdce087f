/* One example of a data set: a text, a prompt and its completion, or a conversation. */
#pragma once

#include "common/failure.h"
#include "data/records/record_columns.h"

typedef enum record_shape {
    SHAPE_TEXT,
    SHAPE_PAIR, /* a prompt and a completion that are joined as they are */
    /* The rest are conversations. */
    SHAPE_PAIR_OF_TURNS, /* a prompt and a completion that are messages */
    SHAPE_MESSAGES,      /* also ShareGPT */
    SHAPE_EXCHANGE       /* what a user and the assistant say, under a key each, as in Alpaca */
} record_shape;

/* All of it belongs to `root`, which it was read from. */
typedef struct record {
    json_t *root;
    record_fields fields;
    record_shape shape;
} record;

typedef struct record_part {
    const char *bytes; /* NULL if there is no such text */
    size_t length;
} record_part;

record_part record_part_of(const json_t *string);

/* Whether a key or a column's name is one that data sets use for a part of an example. */
bool record_is_known_key(const char *key, size_t length);

/* A key beside the record's messages that holds an answer, such as "response"; or NULL. */
const char *record_find_answer_key(const record *self);

/* Whether a value is missing, null or empty, as exporters fill the columns that a record lacks. */
bool record_value_is_blank(const json_t *value);

bool record_is_conversation(const record *self);

/* Whether a field is a part of records of this one's shape. */
bool record_uses(const record *self, record_field field);
