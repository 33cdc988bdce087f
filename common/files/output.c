/* Writes files under a temporary name. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/files/file.h"

static const int64_t STRETCH_BYTES = 8 * MIB;

static file_path path_of_attempt(const output_file *self, uint64_t attempt) {
    return attempt == 0 ? path_format("%s.part", self->path.text)
                        : path_format("%s.%" PRIu64 ".part", self->path.text, attempt);
}

static file_path temporary_path(const output_file *self) {
    return path_of_attempt(self, self->attempt);
}

void output_open(output_file *self, const char *path) {
    output_open_attempt(self, path, 0);
}

void output_open_attempt(output_file *self, const char *path, uint64_t attempt) {
    *self = (output_file){.path = path_format("%s", path), .attempt = attempt};
    self->descriptor = open(temporary_path(self).text,
                            O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK, DEFFILEMODE);
    self->error = self->descriptor < 0 ? errno : 0;
}

/* Starts the last stretch on its way, and drops the one before from the page cache. So gigabytes
 * reuse a few pages, and push out nothing that training needs. */
static void write_behind(output_file *self) {
    off_t last = self->size - STRETCH_BYTES;
    sync_file_range(self->descriptor, last, STRETCH_BYTES, SYNC_FILE_RANGE_WRITE);
    if (last == 0)
        return;
    /* Waiting takes a write's error away from fsync. */
    if (sync_file_range(self->descriptor, last - STRETCH_BYTES, STRETCH_BYTES,
                        SYNC_FILE_RANGE_WAIT_BEFORE) != 0 &&
        (errno == EIO || errno == ENOSPC || errno == EDQUOT))
        self->error = errno;
    posix_fadvise(self->descriptor, last - STRETCH_BYTES, STRETCH_BYTES, POSIX_FADV_DONTNEED);
}

void output_write(output_file *self, const void *data, size_t count) {
    for (size_t done = 0; done < count && self->error == 0;) {
        int64_t length =
            min_i64((int64_t)(count - done), STRETCH_BYTES - self->size % STRETCH_BYTES);
        long written =
            TEMP_FAILURE_RETRY(write(self->descriptor, (const char *)data + done, (size_t)length));
        if (written <= 0) {
            self->error = written < 0 ? errno : ENOSPC;
            return;
        }
        done += (size_t)written;
        self->size += written;
        if (self->size % STRETCH_BYTES == 0)
            write_behind(self);
    }
}

bool output_commit(output_file *self, failure *why) {
    if (self->error == 0 &&
        (fsync(self->descriptor) != 0 || rename(temporary_path(self).text, self->path.text) != 0))
        self->error = errno;
    if (self->error == 0)
        self->error = path_sync_parent(self->path);
    for (uint64_t earlier = 0; self->error == 0 && earlier < self->attempt; earlier++)
        unlink(path_of_attempt(self, earlier).text);
    output_abandon(self);
    return self->error == 0 ||
           FAIL(why, "cannot write %s: %s%s", self->path.text, strerror(self->error),
                self->error == EFBIG ? " (see ulimit -f)" : "");
}

void output_abandon(output_file *self) {
    if (self->descriptor < 0)
        return;
    close(self->descriptor);
    unlink(temporary_path(self).text);
    self->descriptor = -1;
}

bool file_write(const char *path, const void *data, size_t count, failure *why) {
    output_file file;
    output_open(&file, path);
    output_write(&file, data, count);
    return output_commit(&file, why);
}
