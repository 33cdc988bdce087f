/* Downloads a blob to CHECKSUM.incomplete, with a progress bar and through interruptions, and gives
 * it its name once the checksum is right. */
#include "hptrain/hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/program/must.h"
#include "hptrain/hub/names.h"

enum { BAR_WIDTH = 16, HASHED_AT_ONCE = 256 * KIB, SMALLEST_WITH_BAR = MIB };
static const double BAR_SECONDS = 0.2;
static const double LINE_SECONDS = 5;

typedef struct blob_download {
    hub_client *client;
    const char *commit;
    const char *file;
    const char *checksum;
    int64_t size;
    file_path path; /* of the incomplete file */
    int descriptor;
    int64_t done;     /* bytes in that file */
    int64_t received; /* by this process */
    double started_at;
    double shown_at; /* or 0 */
} blob_download;

/* ---- The progress bar ---- */

static void show_progress(blob_download *self) {
    bool is_terminal = isatty(STDERR_FILENO);
    double now = clock_monotonic();
    double left = (double)(self->size - self->done);
    if (self->size < SMALLEST_WITH_BAR ||
        (left > 0 && self->shown_at > 0 &&
         now - self->shown_at < (is_terminal ? BAR_SECONDS : LINE_SECONDS)))
        return;
    char bar[BAR_WIDTH + 1] = "";
    for (int cell = 0; cell < BAR_WIDTH; cell++)
        bar[cell] = cell + 1 <= (double)self->done / (double)self->size * BAR_WIDTH ? '#' : '-';
    double speed = (double)self->received / (now - self->started_at);
    phrase rate =
        phrase_format("  %s/s  %s %s", phrase_bytes(speed).text,
                      phrase_duration(left > 0 ? left / speed : now - self->started_at).text,
                      left > 0 ? "left" : "in all");
    fprintf(stderr, "[%s] %s  %s of %s%s%s", bar, self->file, phrase_bytes((double)self->done).text,
            phrase_bytes((double)self->size).text, self->shown_at > 0 ? rate.text : "",
            is_terminal ? "\033[K\r" : "\n");
    self->shown_at = now;
}

static void end_progress(const blob_download *self) {
    if (self->shown_at > 0 && isatty(STDERR_FILENO))
        fputc('\n', stderr);
}

/* ---- The checksum ---- */

static bool hash_contents(const crypto_library *crypto, EVP_MD_CTX *state, const char *path,
                          failure *why) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return FAIL(why, "cannot open %s: %s", path, strerror(errno));
    char *buffer = must_allocate(HASHED_AT_ONCE, 1);
    while (!feof(file) && !ferror(file))
        crypto->update(state, buffer, fread(buffer, 1, HASHED_AT_ONCE, file));
    bool is_read = !ferror(file) || FAIL(why, "cannot read %s: %s", path, strerror(errno));
    free(buffer);
    fclose(file);
    return is_read;
}

/* A small file's checksum is git's, whose hash begins with the size and a NUL. */
static bool compute_checksum(const blob_download *self, phrase *checksum, failure *why) {
    crypto_library crypto;
    if (!crypto_library_load(&crypto, why))
        return false;
    bool is_gits = strlen(self->checksum) == SHA1_DIGITS;
    phrase header = phrase_format("blob %" PRId64, self->size);
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    failure_format(why, "OpenSSL cannot compute its checksum");
    EVP_MD_CTX *state = must(crypto.create());
    bool is_computed = crypto.init(state, is_gits ? crypto.sha1() : crypto.sha256()) &&
                       crypto.update(state, header.text, is_gits ? strlen(header.text) + 1 : 0) &&
                       hash_contents(&crypto, state, self->path.text, why) &&
                       crypto.final(state, digest, &length);
    crypto.destroy(state);
    *checksum = (phrase){""};
    for (unsigned i = 0; i < length; i++)
        text_append(checksum->text, sizeof checksum->text, "%02x", digest[i]);
    return is_computed;
}

/* ---- The transfer ---- */

static bool fail_to_write(const blob_download *self, failure *why) {
    return FAIL(why, "cannot write %s: %s", self->path.text, strerror(errno));
}

static bool start_over(blob_download *self, failure *why) {
    self->done = 0;
    return ftruncate(self->descriptor, 0) == 0 || fail_to_write(self, why);
}

static bool receive(void *user, const char *bytes, size_t count, failure *why) {
    blob_download *self = user;
    if ((int64_t)count > self->size - self->done)
        return FAIL(why, "the server sends more than its %" PRId64 " bytes", self->size);
    for (size_t at = 0; at < count;) {
        ssize_t written =
            TEMP_FAILURE_RETRY(pwrite(self->descriptor, bytes + at, count - at, self->done));
        if (written < 0)
            return fail_to_write(self, why);
        at += (size_t)written;
        self->done += written;
        self->received += written;
    }
    show_progress(self);
    return true;
}

/* A try that gets further than any before it counts as no failure. */
static bool transfer(blob_download *self, failure *why) {
    int64_t furthest = self->done;
    for (int failures = 0; self->done < self->size;) {
        int64_t offset = self->done;
        hub_answer answer =
            hub_client_get(self->client, self->commit, self->file, offset, receive, self);
        if (answer.outcome == HUB_NO_RANGE && offset > 0) {
            if (!start_over(self, why))
                return false;
            continue;
        }
        if (answer.outcome == HUB_OK) {
            answer.outcome = HUB_INTERRUPTED;
            failure_format(&answer.why, "the server has cut it off");
        }
        failures = self->done > furthest ? 0 : failures + 1;
        furthest = max_i64(furthest, self->done);
        if (self->done < self->size && !hub_client_await_retry(self->client, &answer, failures))
            return FAIL(why, "%s, after %" PRId64 " of %" PRId64 " bytes%s", answer.why.text,
                        self->done, self->size,
                        self->done > 0 ? "; the same command goes on from there" : "");
    }
    return true;
}

/* If the checksum is wrong, what an earlier process has left may be to blame. */
static bool transfer_and_check(blob_download *self, failure *why) {
    for (bool may_repeat = self->done > 0;; may_repeat = false) {
        phrase found;
        if (!transfer(self, why) || !compute_checksum(self, &found, why))
            return false;
        if (strcmp(found.text, self->checksum) == 0)
            return true;
        if (!start_over(self, why))
            return false;
        if (!may_repeat)
            return FAIL(why, "it came with the checksum %s, not %s, and is discarded; try again",
                        found.text, self->checksum);
    }
}

/* On a file system without locks others may be writing the usual file, so it takes one of its own,
 * from which no later process goes on. Returns whether the file is such a one. */
static bool open_incomplete(blob_download *self, const char *blob) {
    const int mode = O_WRONLY | O_CREAT | O_CLOEXEC;
    self->path = path_format("%s.incomplete", blob);
    self->descriptor = open(self->path.text, mode, DEFFILEMODE);
    if (self->descriptor < 0 || flock(self->descriptor, LOCK_SH | LOCK_NB) == 0)
        return false;
    close(self->descriptor);
    self->path = path_format("%s.%08" PRIx32 ".incomplete", blob, arc4random());
    self->descriptor = open(self->path.text, mode | O_EXCL, DEFFILEMODE);
    return true;
}

static bool make_blob(blob_download *self, const char *blob, failure *why) {
    bool is_private = open_incomplete(self, blob);
    if (self->descriptor < 0)
        return fail_to_write(self, why);
    self->done = lseek(self->descriptor, 0, SEEK_END);
    self->started_at = clock_monotonic();
    bool is_made = (self->done <= self->size || start_over(self, why)) &&
                   transfer_and_check(self, why) &&
                   ((fsync(self->descriptor) == 0 && rename(self->path.text, blob) == 0) ||
                    fail_to_write(self, why));
    end_progress(self);
    if (!is_made && (is_private || self->done == 0))
        unlink(self->path.text);
    close(self->descriptor);
    return is_made;
}

static bool has_size(const char *path, int64_t size) {
    struct stat status;
    return stat(path, &status) == 0 && status.st_size == size;
}

bool hub_download(hub_client *client, const hub_cache *cache, const char *commit, const char *file,
                  const hub_answer *described, failure *why) {
    blob_download self = {.client = client,
                          .commit = commit,
                          .file = file,
                          .checksum = described->checksum.text,
                          .size = described->size};
    if (!*self.checksum || self.size < 0)
        return FAIL(why, "%s tells no %s for it; is HF_ENDPOINT a hub?",
                    hub_environment_host(client->environment),
                    *self.checksum ? "size" : "checksum");
    int lock = hub_cache_lock(cache, self.checksum, client->is_cancelled, why);
    if (lock < 0)
        return false;
    file_path blob = hub_cache_blob(cache, self.checksum);
    bool is_there =
        has_size(blob.text, self.size) ||
        (folder_make(hub_cache_blob(cache, "").text, why) && make_blob(&self, blob.text, why));
    close(lock);
    return is_there;
}
