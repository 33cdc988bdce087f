/* One table of protobuf records, so that a new field needs no migration. */
#include "daemon/store.h"

#include <errno.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/program/must.h"

#define APPLICATION_ID 0x68706421 /* "hpd!" */
#define FORMAT_VERSION 1
#define AS_TEXT(number) #number
#define VALUE_AS_TEXT(macro) AS_TEXT(macro)

static const char SCHEMA[] = "PRAGMA application_id = " VALUE_AS_TEXT(
    APPLICATION_ID) ";"
                    "PRAGMA user_version = " VALUE_AS_TEXT(
                        FORMAT_VERSION) ";"
                                        "CREATE TABLE daemon (epoch INTEGER NOT NULL);"
                                        "INSERT INTO daemon VALUES (0);"
                                        "CREATE TABLE records (job INTEGER NOT NULL, kind INTEGER "
                                        "NOT NULL, name TEXT NOT NULL,"
                                        " record BLOB NOT NULL, UNIQUE (job, kind, name));";

struct store {
    char *path;
    sqlite3 *database;
    sqlite3_stmt *put;
    sqlite3_stmt *erase;
};

static bool fail_sqlite(const store *self, failure *why) {
    if (sqlite3_errcode(self->database) == SQLITE_BUSY)
        return FAIL(why, "%s is in use by another hpd", self->path);
    return FAIL(why, "%s: %s", self->path, sqlite3_errmsg(self->database));
}

static bool execute(store *self, const char *sql, failure *why) {
    return sqlite3_exec(self->database, sql, NULL, NULL, NULL) == SQLITE_OK ||
           fail_sqlite(self, why);
}

static bool prepare(store *self, const char *sql, sqlite3_stmt **statement, failure *why) {
    return sqlite3_prepare_v2(self->database, sql, -1, statement, NULL) == SQLITE_OK ||
           fail_sqlite(self, why);
}

static bool read_integer(store *self, const char *sql, int64_t *value, failure *why) {
    sqlite3_stmt *statement;
    if (!prepare(self, sql, &statement, why))
        return false;
    bool found = sqlite3_step(statement) == SQLITE_ROW || fail_sqlite(self, why);
    *value = sqlite3_column_int64(statement, 0);
    sqlite3_finalize(statement);
    return found;
}

/* Runs before anything is written, so that a file that is not ours stays as it was. */
static bool check_format(store *self, bool *is_empty, failure *why) {
    int64_t tables;
    int64_t application;
    int64_t version;
    if (!read_integer(self, "SELECT count(*) FROM sqlite_master", &tables, why) ||
        !read_integer(self, "PRAGMA application_id", &application, why) ||
        !read_integer(self, "PRAGMA user_version", &version, why))
        return false;
    *is_empty = tables == 0;
    if (!*is_empty && application != APPLICATION_ID)
        return FAIL(why, "%s is not a database of hpd's", self->path);
    if (!*is_empty && version != FORMAT_VERSION)
        return FAIL(why, "%s has format version %d, but hpd %s reads version %d", self->path,
                    (int)version, HP_VERSION, FORMAT_VERSION);
    return true;
}

static bool start_epoch(store *self, uint64_t *epoch, failure *why) {
    bool is_empty = false;
    int64_t value = 0;
    bool started =
        execute(self, "PRAGMA locking_mode = EXCLUSIVE", why) &&
        check_format(self, &is_empty, why) &&
        execute(self, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; BEGIN EXCLUSIVE",
                why) &&
        (!is_empty || execute(self, SCHEMA, why)) &&
        execute(self, "UPDATE daemon SET epoch = epoch + 1; COMMIT", why) &&
        read_integer(self, "SELECT epoch FROM daemon", &value, why);
    *epoch = (uint64_t)value;
    return started;
}

static bool open_database(store *self, const char *directory, failure *why) {
    if (directory && mkdir(directory, S_IRWXU) != 0 && errno != EEXIST)
        return FAIL(why, "cannot create the state directory %s: %s", directory, strerror(errno));
    return sqlite3_open(self->path, &self->database) == SQLITE_OK || fail_sqlite(self, why);
}

store *store_open(const char *directory, uint64_t *epoch, failure *why) {
    store *self = must_allocate(1, sizeof *self);
    self->path = directory ? must_format("%s/registry.db", directory) : must_format(":memory:");
    if (open_database(self, directory, why) && start_epoch(self, epoch, why) &&
        prepare(self, "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?)", &self->put, why) &&
        prepare(self, "DELETE FROM records WHERE job = ?", &self->erase, why))
        return self;
    store_close(self);
    return NULL;
}

void store_close(store *self) {
    if (!self)
        return;
    sqlite3_finalize(self->put);
    sqlite3_finalize(self->erase);
    sqlite3_close(self->database);
    free(self->path);
    free(self);
}

static bool load_row(store *self, sqlite3_stmt *row, core *target, failure *why) {
    const void *bytes = sqlite3_column_blob(row, 1);
    Hpd__Record *record =
        wire_unpack(&hpd__record__descriptor, bytes, (size_t)sqlite3_column_bytes(row, 1));
    failure cause = {"a record cannot be read"};
    bool restored =
        record && core_restore(target, (uint64_t)sqlite3_column_int64(row, 0), record, &cause);
    wire_free(record);
    return restored || FAIL(why, "%s is damaged: %s", self->path, cause.text);
}

bool store_load(store *self, core *target, failure *why) {
    sqlite3_stmt *rows;
    if (!prepare(self, "SELECT job, record FROM records ORDER BY job, kind, rowid", &rows, why))
        return false;
    int status = SQLITE_DONE;
    bool loaded = true;
    while (loaded && (status = sqlite3_step(rows)) == SQLITE_ROW)
        loaded = load_row(self, rows, target, why);
    loaded = loaded && (status == SQLITE_DONE || fail_sqlite(self, why));
    sqlite3_finalize(rows);
    return loaded;
}

static bool apply_write(store *self, const update_write *write, failure *why) {
    sqlite3_stmt *statement = write->record.data ? self->put : self->erase;
    sqlite3_bind_int64(statement, 1, (int64_t)write->job);
    if (write->record.data) {
        sqlite3_bind_int(statement, 2, write->kind);
        sqlite3_bind_text(statement, 3, write->name, -1, SQLITE_STATIC);
        sqlite3_bind_blob64(statement, 4, write->record.data, write->record.size, SQLITE_STATIC);
    }
    bool written = sqlite3_step(statement) == SQLITE_DONE || fail_sqlite(self, why);
    sqlite3_reset(statement);
    return written;
}

bool store_apply(store *self, const list *writes, failure *why) {
    if (writes->count == 0)
        return true;
    bool written = execute(self, "BEGIN", why);
    for (size_t i = 0; written && i < writes->count; i++)
        written = apply_write(self, writes->items[i], why);
    if (written && execute(self, "COMMIT", why))
        return true;
    sqlite3_exec(self->database, "ROLLBACK", NULL, NULL, NULL);
    return false;
}
