/* The keys of a record beside those that train. */
#pragma once

#include "data/records/record.h"

/* A known key whose value the record neither uses nor repeats, or NULL. */
const char *record_find_lost_key(const record *self);

/* A key that holds a sentence which does not train, or NULL. */
const char *record_find_unused_prose(const record *self);
