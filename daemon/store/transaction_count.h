/* The count of a database's commits, in a file beside it.
 *
 * SQLite takes a damaged or missing log for one that was never finished, and opens the database as
 * it was before. A database with fewer commits than this count shows that. */
#pragma once

#include <stdint.h>

/* The count; 0 if there is no such file, or it cannot be read. */
int64_t transaction_count_read(const char *database_path);

/* A descriptor of the file, which is made if need be; or -1. */
int transaction_count_open(const char *database_path);

/* Writes the count. That is not synced, and may fail: a count that lags only misses the loss of the
 * last commits. */
void transaction_count_write(int count_file, int64_t commits);

void transaction_count_remove(const char *database_path);
