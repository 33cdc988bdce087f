/* Positioned reads. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/files/file.h"

#define LFS_POINTER "version https://git-lfs.github.com/spec/"

static const int64_t HASHED_AT_ONCE = 256 * KIB;
static const int64_t LARGEST_LFS_POINTER = 1 * KIB;

static bool is_lfs_pointer(const input_file *self) {
    char start[sizeof LFS_POINTER] = "";
    return self->size <= LARGEST_LFS_POINTER &&
           pread(self->descriptor, start, sizeof start - 1, 0) > 0 &&
           strcmp(start, LFS_POINTER) == 0;
}

bool input_open(input_file *self, const char *path, failure *why) {
    *self = (input_file){.path = strdup(path), .descriptor = -1};
    if (self->path) /* without blocking, so that a FIFO cannot hang it */
        self->descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (self->descriptor < 0 || fstat(self->descriptor, &status) != 0)
        return FAIL(why, "cannot open %s: %s", path, strerror(errno));
    if (!S_ISREG(status.st_mode))
        return FAIL(why, "%s is %s, not a file", path,
                    S_ISDIR(status.st_mode) ? "a folder" : "a pipe or device");
    self->size = status.st_size;
    return !is_lfs_pointer(self) ||
           FAIL(why, "%s is a Git LFS pointer, not the file itself; fetch it with git lfs pull",
                path);
}

void input_close(input_file *self) {
    if (self->path && self->descriptor >= 0)
        close(self->descriptor);
    free(self->path);
    *self = (input_file){0};
}

bool input_read(const input_file *self, int64_t offset, void *buffer, size_t count, failure *why) {
    for (size_t done = 0; done < count;) {
        long got = TEMP_FAILURE_RETRY(
            pread(self->descriptor, (char *)buffer + done, count - done, offset + (off_t)done));
        if (got <= 0)
            return FAIL(why, "cannot read %s: %s", self->path,
                        got < 0 ? strerror(errno) : "it has become shorter");
        done += (size_t)got;
    }
    return true;
}

bool input_hash(const input_file *self, int64_t offset, int64_t count, uint64_t *hash,
                failure *why) {
    XXH3_state_t *state = XXH3_createState();
    char *buffer = malloc((size_t)HASHED_AT_ONCE);
    bool is_read = (state && buffer) || FAIL(why, "out of memory to read %s", self->path);
    if (is_read)
        XXH3_64bits_reset(state);
    for (int64_t done = 0; is_read && done < count; done += HASHED_AT_ONCE) {
        size_t length = (size_t)min_i64(HASHED_AT_ONCE, count - done);
        is_read = input_read(self, offset + done, buffer, length, why);
        if (is_read)
            XXH3_64bits_update(state, buffer, length);
    }
    *hash = is_read ? XXH3_64bits_digest(state) : 0;
    XXH3_freeState(state);
    free(buffer);
    return is_read;
}
