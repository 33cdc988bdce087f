/* Creates, opens and checks hpd's SQLite database. A new one appears whole or not at all, so one
 * that is empty or half there is damaged. */
#include "daemon/store/database.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/text/text.h"
#include "daemon/store/transaction_count.h"

enum { APPLICATION_ID = 0x68706421 /* "hpd!" */, FORMAT_VERSION = 1 };

/* The records are protobuf messages, so that a new field needs no migration. */
static const char TABLES[] =
    "CREATE TABLE daemon (epoch INTEGER NOT NULL, commits INTEGER NOT NULL);"
    "INSERT INTO daemon VALUES (0, 0);"
    "CREATE TABLE records (job INTEGER NOT NULL, kind INTEGER NOT NULL,"
    " name TEXT NOT NULL, record BLOB NOT NULL, checksum INTEGER NOT NULL,"
    " UNIQUE (job, kind, name));";

bool database_fail_as_damaged(const database *self, const char *how, failure *why) {
    return FAIL(why,
                "%s is damaged: %s. It is left as it is. To start without the record of past jobs, "
                "move it away, with the files whose names begin with its own; live jobs then "
                "register again",
                self->path.text, how);
}

/* When SQLite cannot create a file it tries to open it for reading, and keeps the errno of that.
 * So this tries to make one too. */
static int find_cause(const database *self) {
    int cause = sqlite3_system_errno(self->handle);
    if (sqlite3_errcode(self->handle) != SQLITE_CANTOPEN || cause != ENOENT)
        return cause;
    file_path trial = path_format("%s-XXXXXX", self->path.text);
    int made = mkostemp(trial.text, O_CLOEXEC);
    if (made < 0)
        return errno;
    close(made);
    unlink(trial.text);
    return cause;
}

bool database_fail(const database *self, failure *why) {
    int code = sqlite3_errcode(self->handle);
    int cause = find_cause(self);
    if (code == SQLITE_BUSY)
        return FAIL(why, "%s is in use by another program", self->path.text);
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR)
        return database_fail_as_damaged(self, sqlite3_errmsg(self->handle), why);
    bool is_system_error = code == SQLITE_IOERR || code == SQLITE_CANTOPEN;
    if (code == SQLITE_FULL || (is_system_error && (cause == ENOSPC || cause == EDQUOT)))
        return FAIL(why,
                    "cannot write to %s: the disk is full, of data or of files (see df and df -i). "
                    "Nothing that hpd has acknowledged is "
                    "lost; make room and start it again",
                    self->path.text);
    return FAIL(why, "%s: %s%s%s", self->path.text, sqlite3_errmsg(self->handle), cause ? ": " : "",
                cause ? strerror(cause) : "");
}

bool database_execute(database *self, const char *sql, failure *why) {
    return sqlite3_exec(self->handle, sql, NULL, NULL, NULL) == SQLITE_OK ||
           database_fail(self, why);
}

bool database_prepare(database *self, const char *sql, sqlite3_stmt **out, failure *why) {
    return sqlite3_prepare_v2(self->handle, sql, -1, out, NULL) == SQLITE_OK ||
           database_fail(self, why);
}

static bool read_value(database *self, const char *sql, phrase *value, failure *why) {
    sqlite3_stmt *statement;
    if (!database_prepare(self, sql, &statement, why))
        return false;
    int status = sqlite3_step(statement);
    const unsigned char *text = status == SQLITE_ROW ? sqlite3_column_text(statement, 0) : NULL;
    *value = phrase_format("%s", text ? (const char *)text : "");
    bool is_read = status == SQLITE_ROW || status == SQLITE_DONE || database_fail(self, why);
    sqlite3_finalize(statement);
    return is_read;
}

bool database_read_integer(database *self, const char *sql, int64_t *value, failure *why) {
    phrase text;
    return read_value(self, sql, &text, why) &&
           (text_to_integer(text.text, value) ||
            database_fail_as_damaged(self, "a number is missing", why));
}

static bool connect_to(database *self, const char *path, failure *why) {
    return sqlite3_open_v2(path, &self->handle, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK ||
           database_fail(self, why);
}

static bool make_in_memory(database *self, failure *why) {
    phrase marks = phrase_format("PRAGMA application_id = %d; PRAGMA user_version = %d",
                                 APPLICATION_ID, FORMAT_VERSION);
    return connect_to(self, ":memory:", why) && database_execute(self, marks.text, why) &&
           database_execute(self, TABLES, why);
}

/* Creates the database's file. It has the workers' tokens, so it is hpd's alone. SQLite gives the
 * log the same mode. */
static bool create_file(database *self, failure *why) {
    struct stat log;
    if (stat(path_format("%s-wal", self->path.text).text, &log) == 0 && log.st_size > 0)
        return database_fail_as_damaged(self, "it is missing, but its log is there", why);
    if (!make_in_memory(self, why))
        return false;
    transaction_count_remove(self->path.text);
    sqlite3_int64 size = 0;
    unsigned char *image = sqlite3_serialize(self->handle, "main", &size, 0);
    mode_t usual_mask = umask(S_IRWXG | S_IRWXO);
    bool is_written =
        image ? file_write(self->path.text, image, (size_t)size, why) : FAIL(why, "out of memory");
    umask(usual_mask);
    sqlite3_free(image);
    sqlite3_close(self->handle);
    self->handle = NULL;
    return is_written;
}

static bool lock_folder(database *self, const char *directory, failure *why) {
    int error = mkdir(directory, S_IRWXU) == 0 || errno == EEXIST ? 0 : errno;
    if (error == 0) /* also if it exists, as whoever made it may not have */
        error = path_sync_parent(path_format("%s", directory));
    if (error != 0)
        return FAIL(why, "cannot create the state directory %s: %s", directory, strerror(error));
    self->lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (self->lock < 0)
        return FAIL(why, "cannot open the state directory %s: %s", directory, strerror(errno));
    /* Where folders cannot be locked, as on NFS, SQLite's own lock still holds. */
    return flock(self->lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
           FAIL(why, "%s is in use by another hpd", self->path.text);
}

static bool check(database *self, failure *why) {
    int64_t application;
    int64_t version;
    phrase finding;
    if (!database_read_integer(self, "PRAGMA application_id", &application, why) ||
        !database_read_integer(self, "PRAGMA user_version", &version, why))
        return false;
    if (application != APPLICATION_ID)
        return FAIL(why, "%s is not a database of hpd's", self->path.text);
    if (version != FORMAT_VERSION)
        return FAIL(why, "%s has format version %d, but hpd %s reads version %d", self->path.text,
                    (int)version, HP_VERSION, FORMAT_VERSION);
    return read_value(self, "PRAGMA integrity_check(1)", &finding, why) &&
           (strcmp(finding.text, "ok") == 0 || database_fail_as_damaged(self, finding.text, why));
}

static bool check_commits(database *self, failure *why) {
    int64_t acknowledged = transaction_count_read(self->path.text);
    if (!database_read_integer(self, "SELECT commits FROM daemon", &self->commits, why))
        return false;
    phrase how = phrase_format("it lacks the last %" PRId64 " of %" PRId64
                               " writes, so its log (-wal) is spoilt or gone, or it is an old copy",
                               acknowledged - self->commits, acknowledged);
    return self->commits >= acknowledged || database_fail_as_damaged(self, how.text, why);
}

bool database_open(database *self, const char *directory, failure *why) {
    *self = (database){.path = directory ? path_in(directory, "registry.db")
                                         : path_format("the registry"),
                       .lock = -1,
                       .count_file = -1};
    if (!directory)
        return make_in_memory(self, why);
    if (!lock_folder(self, directory, why) ||
        (!path_exists(self->path.text) && !create_file(self, why)))
        return false;
    struct stat status;
    if (stat(self->path.text, &status) == 0 && status.st_size == 0)
        return database_fail_as_damaged(self, "it is empty", why);
    if (!connect_to(self, self->path.text, why))
        return false;
    sqlite3_db_config(self->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true, NULL);
    return database_execute(self, "PRAGMA locking_mode = EXCLUSIVE", why) && check(self, why) &&
           check_commits(self, why);
}

bool database_begin_writing(database *self, failure *why) {
    sqlite3_db_config(self->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false, NULL);
    if (self->lock >= 0)
        self->count_file = transaction_count_open(self->path.text);
    return database_execute(self, "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL", why);
}

bool database_commit(database *self, failure *why) {
    if (!database_execute(self, "UPDATE daemon SET commits = commits + 1; COMMIT", why))
        return false;
    self->commits++;
    if (self->count_file >= 0)
        transaction_count_write(self->count_file, self->commits);
    return true;
}

void database_close(database *self) {
    sqlite3_close(self->handle);
    if (self->count_file >= 0)
        close(self->count_file);
    if (self->lock >= 0)
        close(self->lock);
}
