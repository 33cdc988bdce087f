/* The count of a database's commits, in a file beside it.
 *
 * SQLite takes a damaged or missing log for one that was never finished, and opens the database as
 * it was before. A database with fewer commits than its receipt shows that. */
#pragma once

#include <stdint.h>

/* 0 if there is none, or it cannot be read. */
int64_t receipt_read(const char *database_path);

/* A descriptor of the receipt, which is made if need be; or -1. */
int receipt_open(const char *database_path);

/* It is not synced, and may fail: a receipt that lags only misses the loss of the last commits. */
void receipt_write(int receipt, int64_t commits);

void receipt_remove(const char *database_path);
