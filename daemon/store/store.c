/* Reads and writes records, each with a checksum: SQLite checks only its own structures. */
#include "daemon/store/store.h"

#include <stdlib.h>
#include <xxhash.h>

#include "common/program/must.h"
#include "daemon/store/database.h"

struct store {
    database file;
    sqlite3_stmt *put;
    sqlite3_stmt *erase;
    sqlite3_stmt *erase_job;
};

static int64_t checksum_of(int64_t job, const void *record, size_t size) {
    return (int64_t)XXH3_64bits_withSeed(record, size, (uint64_t)job);
}

store *store_open(const char *directory, uint64_t *epoch, failure *why) {
    store *self = must_allocate(1, sizeof *self);
    database *file = &self->file;
    int64_t last_epoch = 0;
    if (database_open(file, directory, why) &&
        database_read_integer(file, "SELECT epoch FROM daemon", &last_epoch, why) &&
        database_prepare(file, "INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?)", &self->put,
                         why) &&
        database_prepare(file, "DELETE FROM records WHERE job = ? AND kind = ? AND name = ?",
                         &self->erase, why) &&
        database_prepare(file, "DELETE FROM records WHERE job = ?", &self->erase_job, why)) {
        *epoch = (uint64_t)last_epoch + 1;
        return self;
    }
    store_close(self);
    return NULL;
}

void store_close(store *self) {
    if (!self)
        return;
    sqlite3_finalize(self->put);
    sqlite3_finalize(self->erase);
    sqlite3_finalize(self->erase_job);
    database_close(&self->file);
    free(self);
}

static bool load_row(store *self, sqlite3_stmt *row, core *target, failure *why) {
    int64_t job = sqlite3_column_int64(row, 0);
    const void *bytes = sqlite3_column_blob(row, 1);
    size_t size = (size_t)sqlite3_column_bytes(row, 1);
    if (checksum_of(job, bytes, size) != sqlite3_column_int64(row, 2))
        return database_fail_as_damaged(&self->file, "a record does not match its checksum", why);
    Hpd__Record *record = wire_unpack(&hpd__record__descriptor, bytes, size);
    failure cause = {"a record cannot be read"};
    bool restored = record && core_restore(target, (uint64_t)job, record, &cause);
    wire_free(record);
    return restored || database_fail_as_damaged(&self->file, cause.text, why);
}

bool store_load(store *self, core *target, failure *why) {
    database *file = &self->file;
    sqlite3_stmt *rows;
    if (!database_prepare(file,
                          "SELECT job, record, checksum FROM records ORDER BY job, kind, rowid",
                          &rows, why))
        return false;
    int status = SQLITE_DONE;
    bool loaded = true;
    while (loaded && (status = sqlite3_step(rows)) == SQLITE_ROW)
        loaded = load_row(self, rows, target, why);
    loaded = loaded && (status == SQLITE_DONE || database_fail(file, why));
    sqlite3_finalize(rows);
    return loaded && database_begin_writing(file, why) &&
           database_execute(file, "BEGIN; UPDATE daemon SET epoch = epoch + 1", why) &&
           database_commit(file, why);
}

static bool apply_write(store *self, const update_write *write, failure *why) {
    const packed *record = &write->record;
    sqlite3_stmt *eraser = write->name ? self->erase : self->erase_job;
    sqlite3_stmt *statement = record->data ? self->put : eraser;
    sqlite3_bind_int64(statement, 1, (int64_t)write->job);
    if (write->name) {
        sqlite3_bind_int(statement, 2, write->kind);
        sqlite3_bind_text(statement, 3, write->name, -1, SQLITE_STATIC);
    }
    if (record->data) {
        sqlite3_bind_blob64(statement, 4, record->data, record->size, SQLITE_STATIC);
        sqlite3_bind_int64(statement, 5,
                           checksum_of((int64_t)write->job, record->data, record->size));
    }
    bool written = sqlite3_step(statement) == SQLITE_DONE || database_fail(&self->file, why);
    sqlite3_reset(statement);
    return written;
}

bool store_apply(store *self, const list *writes, failure *why) {
    if (writes->count == 0)
        return true;
    bool written = database_execute(&self->file, "BEGIN", why);
    for (size_t i = 0; written && i < writes->count; i++)
        written = apply_write(self, writes->items[i], why);
    if (written && database_commit(&self->file, why))
        return true;
    database_execute(&self->file, "ROLLBACK", &(failure){""});
    return false;
}
