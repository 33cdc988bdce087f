/* The database's file: making it, and finding out whether it can be trusted. */
#pragma once

#include <sqlite3.h>

#include "common/files/file.h"

typedef struct database {
    file_path path;
    sqlite3 *handle;
    int lock;    /* on its folder, or -1 */
    int receipt; /* or -1 */
    int64_t commits;
} database;

/* As store_open. Close it whether or not that succeeds. */
bool database_open(database *self, const char *directory, failure *why);
void database_close(database *self);

/* Until this is called, not even closing it changes the file. */
bool database_begin_writing(database *self, failure *why);

/* Ends a transaction that began with BEGIN. */
bool database_commit(database *self, failure *why);

bool database_execute(database *self, const char *sql, failure *why);
bool database_prepare(database *self, const char *sql, sqlite3_stmt **out, failure *why);
bool database_read_integer(database *self, const char *sql, int64_t *value, failure *why);

/* Both say what to do about it, and yield false. The first explains SQLite's last error. */
bool database_fail(const database *self, failure *why);
bool database_fail_as_damaged(const database *self, const char *how, failure *why);
