/* The core's records in SQLite. */
#pragma once

#include "daemon/core/core.h"

typedef struct store store;

/* Opens or creates the database in `directory`, or one in memory if that is NULL, and gives the
 * next epoch. NULL if the database is in use, damaged or from a later release; it is then left as
 * it was. */
store *store_open(const char *directory, uint64_t *epoch, failure *why);

void store_close(store *self);

/* Hands every record to core_restore. Only if all are sound does it write, to make the epoch
 * durable. */
bool store_load(store *self, core *target, failure *why);

/* Makes all of an update's writes durable, or none. */
bool store_apply(store *self, const list *writes, failure *why);
