/* Reads and writes the cache. Every name appears by a rename, so a reader needs no lock. */
#include "hptrain/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/program/log.h"
#include "hptrain/hub/names.h"

enum { POLL_MICROSECONDS = 50000, QUIET_SECONDS = 5, STALLED_SECONDS = 600 };

hub_cache hub_cache_locate(const char *root, const char *model) {
    int owner = (int)strcspn(model, "/");
    phrase name = model[owner] ? phrase_format("models--%.*s--%s", owner, model, model + owner + 1)
                               : phrase_format("models--%s", model);
    return (hub_cache){.folder = path_in(root, name.text),
                       .locks = path_format("%s/.locks/%s", root, name.text)};
}

file_path hub_cache_snapshot(const hub_cache *self, const char *commit) {
    return path_format("%s/snapshots/%s", self->folder.text, commit);
}

file_path hub_cache_blob(const hub_cache *self, const char *checksum) {
    return path_format("%s/blobs/%s", self->folder.text, checksum);
}

static file_path absence_path(const hub_cache *self, const char *commit, const char *file) {
    return path_format("%s/.no_exist/%s/%s", self->folder.text, commit, file);
}

static file_path ref_path(const hub_cache *self, const char *revision) {
    return path_format("%s/refs/%s", self->folder.text, revision);
}

file_presence hub_cache_find(const hub_cache *self, const char *commit, const char *file) {
    if (access(path_in(hub_cache_snapshot(self, commit).text, file).text, F_OK) == 0)
        return FILE_PRESENT;
    return path_exists(absence_path(self, commit, file).text) ? FILE_ABSENT : FILE_UNKNOWN;
}

/* ---- Writing ---- */

static bool make_parent(file_path path, failure *why) {
    return folder_make(dirname(path.text), why);
}

/* A name that no other process takes, on any host that shares the cache. */
static file_path temporary_path(const hub_cache *self) {
    uint64_t unique;
    if (getentropy(&unique, sizeof unique) != 0)
        unique = (uint64_t)getpid();
    return path_format("%s/.%016" PRIx64, self->folder.text, unique);
}

static bool move_into_place(const char *temporary, file_path path, failure *why) {
    bool is_moved =
        make_parent(path, why) && (rename(temporary, path.text) == 0 ||
                                   FAIL(why, "cannot write %s: %s", path.text, strerror(errno)));
    if (!is_moved)
        unlink(temporary);
    return is_moved;
}

static bool write_text(const hub_cache *self, file_path path, const char *text, failure *why) {
    file_path temporary = temporary_path(self);
    return folder_make(self->folder.text, why) &&
           file_write(temporary.text, text, strlen(text), why) &&
           move_into_place(temporary.text, path, why);
}

bool hub_cache_link(const hub_cache *self, const char *commit, const char *file,
                    const char *checksum, failure *why) {
    file_path target = {"../../"};
    for (const char *slash = file; (slash = strchr(slash, '/')); slash++)
        text_append(target.text, sizeof target.text, "../");
    text_append(target.text, sizeof target.text, "blobs/%s", checksum);
    file_path temporary = temporary_path(self);
    if (symlink(target.text, temporary.text) != 0)
        return FAIL(why, "cannot make a link in %s: %s", self->folder.text, strerror(errno));
    return move_into_place(temporary.text, path_in(hub_cache_snapshot(self, commit).text, file),
                           why);
}

bool hub_cache_note_absent(const hub_cache *self, const char *commit, const char *file,
                           failure *why) {
    return write_text(self, absence_path(self, commit, file), "", why);
}

phrase hub_cache_read_ref(const hub_cache *self, const char *revision) {
    phrase commit = {""};
    input_file ref;
    failure why;
    bool is_read = input_open(&ref, ref_path(self, revision).text, &why) &&
                   input_read(&ref, 0, commit.text, SHA1_DIGITS, &why);
    input_close(&ref);
    return is_read && hub_is_commit(commit.text) ? commit : (phrase){""};
}

bool hub_cache_write_ref(const hub_cache *self, const char *revision, const char *commit,
                         failure *why) {
    return strcmp(hub_cache_read_ref(self, revision).text, commit) == 0 ||
           write_text(self, ref_path(self, revision), commit, why);
}

/* ---- Locks ---- */

/* The bytes of all blobs, those that are being written included. */
static int64_t measure_blobs(const hub_cache *self) {
    folder_listing names;
    failure why;
    int64_t bytes = 0;
    folder_list(hub_cache_blob(self, "").text, &names, &why);
    for (int i = 0; i < names.count; i++) {
        struct stat status;
        if (stat(hub_cache_blob(self, folder_listing_at(&names, i)).text, &status) == 0)
            bytes += status.st_size;
    }
    folder_listing_free(&names);
    return bytes;
}

/* A file system without locks costs only downloads that are made twice, so that counts as taken. */
static bool await_lock(const hub_cache *self, int descriptor, const char *path,
                       const atomic_bool *is_cancelled, failure *why) {
    int64_t bytes = -1;
    double advanced_at = 0;
    bool has_told = false;
    while (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        int64_t earlier = bytes;
        bytes = measure_blobs(self);
        if (bytes != earlier)
            advanced_at = clock_monotonic();
        double stalled = clock_monotonic() - advanced_at;
        if (stalled > STALLED_SECONDS || *is_cancelled)
            return FAIL(why, "another process holds %s, and has downloaded nothing for %s; end it",
                        path, phrase_duration(stalled).text);
        if (stalled > QUIET_SECONDS && !has_told) {
            log_line(LOG_LEVEL_INFO, "waiting for the process that holds %s", path);
            has_told = true;
        }
        usleep(POLL_MICROSECONDS);
    }
    return true;
}

int hub_cache_lock(const hub_cache *self, const char *name, const atomic_bool *is_cancelled,
                   failure *why) {
    file_path path = path_format("%s/%s.lock", self->locks.text, name);
    failure cause;
    int descriptor = -1;
    if (folder_make(self->locks.text, &cause)) {
        descriptor = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, DEFFILEMODE);
        failure_format(&cause, "cannot open %s: %s", path.text, strerror(errno));
    }
    if (descriptor < 0) {
        failure_format(why, "%s; set HF_HUB_CACHE to a folder that you can write", cause.text);
    } else if (!await_lock(self, descriptor, path.text, is_cancelled, why)) {
        close(descriptor);
        descriptor = -1;
    }
    return descriptor;
}
