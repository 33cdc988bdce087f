/* Tells what kind of record a JSON value is. */
#pragma once

#include "data/records/record.h"

/* False for a value that is no record, or has a key that would change its meaning. `complaint` then
 * completes a sentence whose subject is the record. A conversation that comes with a rendered text
 * is that text, unless `has_template`. */
bool record_read(json_t *value, record_columns *columns, bool has_template, record *out,
                 failure *complaint);
