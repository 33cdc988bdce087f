/* Paths, positioned reads, atomic writes under a temporary name, and folders. */
#include "common/files/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/system/resource_limits.h"

file_path path_format(const char *format, ...) {
    file_path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

file_path path_in(const char *folder, const char *name) {
    bool has_slash = *folder && folder[strlen(folder) - 1] == '/';
    return path_format("%s%s%s", folder, has_slash ? "" : "/", name);
}

bool path_exists(const char *path) {
    return lstat(path, &(struct stat){0}) == 0;
}

bool path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_is_same(const char *first, const char *second) {
    struct stat a;
    struct stat b;
    return stat(first, &a) == 0 && stat(second, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

int path_sync_parent(file_path path) {
    int folder = open(dirname(path.text), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return errno == EACCES ? 0 : errno; /* a folder may be writable and yet not readable */
    int error = fsync(folder) == 0 || errno == EINVAL || errno == EROFS ? 0 : errno;
    close(folder);
    return error;
}

/* ---- Reading ---- */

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
    bool is_read = (state && buffer) || FAIL(why, "out of memory to read %s%s", self->path,
                                             resource_describe_memory_limits().text);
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

/* ---- Writing ---- */

static const int64_t WRITEBACK_BYTES = 8 * MIB;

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

/* Starts the writeback of the last WRITEBACK_BYTES, and drops those before them from the page
 * cache. So gigabytes reuse a few pages, and push out nothing that training needs. */
static void write_behind(output_file *self) {
    off_t last = self->size - WRITEBACK_BYTES;
    sync_file_range(self->descriptor, last, WRITEBACK_BYTES, SYNC_FILE_RANGE_WRITE);
    if (last == 0)
        return;
    /* Waiting takes a write's error away from fsync. */
    if (sync_file_range(self->descriptor, last - WRITEBACK_BYTES, WRITEBACK_BYTES,
                        SYNC_FILE_RANGE_WAIT_BEFORE) != 0 &&
        (errno == EIO || errno == ENOSPC || errno == EDQUOT))
        self->error = errno;
    posix_fadvise(self->descriptor, last - WRITEBACK_BYTES, WRITEBACK_BYTES, POSIX_FADV_DONTNEED);
}

void output_write(output_file *self, const void *data, size_t count) {
    for (size_t done = 0; done < count && self->error == 0;) {
        int64_t length =
            min_i64((int64_t)(count - done), WRITEBACK_BYTES - self->size % WRITEBACK_BYTES);
        long written =
            TEMP_FAILURE_RETRY(write(self->descriptor, (const char *)data + done, (size_t)length));
        if (written <= 0) {
            self->error = written < 0 ? errno : ENOSPC;
            return;
        }
        done += (size_t)written;
        self->size += written;
        if (self->size % WRITEBACK_BYTES == 0)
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

/* ---- Folders ---- */

/* Makes a folder whose parent exists. Gives an errno, or 0. */
static int make_one_folder(file_path path) {
    if (mkdir(path.text, ACCESSPERMS) == 0)
        return path_sync_parent(path);
    int error = errno == EEXIST ? ENOTDIR : errno;
    return path_is_folder(path.text) ? 0 : error;
}

bool folder_make(const char *path, failure *why) {
    int error = *path ? 0 : ENOENT;
    for (size_t end = 1; error == 0 && path[end - 1]; end++)
        if (path[end] == '/' || path[end] == '\0')
            error = make_one_folder(path_format("%.*s", (int)end, path));
    return error == 0 || FAIL(why, "cannot make the folder %s: %s", path, strerror(error));
}

static int is_visible(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static int compare_names(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

bool folder_list(const char *path, folder_listing *out, failure *why) {
    out->count = scandir(path, &out->entries, is_visible, compare_names);
    if (out->count >= 0)
        return true;
    *out = (folder_listing){0};
    return FAIL(why, "cannot list the folder %s: %s", path, strerror(errno));
}

const char *folder_listing_at(const folder_listing *self, int index) {
    return self->entries[index]->d_name;
}

void folder_listing_free(folder_listing *self) {
    for (int i = 0; i < self->count; i++)
        free(self->entries[i]);
    free(self->entries);
}
