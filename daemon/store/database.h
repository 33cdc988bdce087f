/* The database's file: making it, and finding out whether it can be trusted. */
#pragma once

#include <sqlite3.h>

#include "common/files/file.h"

typedef struct database {
    file_path path;
    sqlite3 *handle;
    int lock;       /* on its folder, or -1 */
    int count_file; /* from transaction_count_open, or -1 */
    int64_t commits;
} database;

/* Opens or creates the database in `directory`, or one in memory if that is NULL. Close it whether
 * or not this succeeds. */
bool database_open(database *self, const char *directory, failure *why);
void database_close(database *self);

/* Allows writes. Until this is called, not even closing the database changes its file. */
bool database_begin_writing(database *self, failure *why);

/* Ends a transaction that began with BEGIN. */
bool database_commit(database *self, failure *why);

bool database_execute(database *self, const char *sql, failure *why);
bool database_prepare(database *self, const char *sql, sqlite3_stmt **out, failure *why);
bool database_read_integer(database *self, const char *sql, int64_t *value, failure *why);

/* These two describe a failure and its remedy, and return false. The first explains SQLite's last
 * error. */
bool database_fail(const database *self, failure *why);
bool database_fail_as_damaged(const database *self, const char *how, failure *why);
