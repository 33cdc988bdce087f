/* Files and folders, with failures that name them. Any thread may use these. */
#pragma once

#include <limits.h>

#include "common/failure.h"

/* A path, passed by value. One that is too long stays too long, so that using it fails. */
typedef struct file_path {
    char text[PATH_MAX + 1];
} file_path;

file_path path_format(const char *format, ...) PRINTF_LIKE(1, 2);
file_path path_in(const char *folder, const char *name);

/* Whether a path exists. A broken link counts, so that opening it can say what is wrong. False with
 * errno. */
bool path_exists(const char *path);
bool path_is_folder(const char *path);

/* Whether two paths lead to one file or folder, which exists. */
bool path_is_same(const char *first, const char *second);

/* Makes a new name durable, by an fsync of its folder. Gives an errno, or 0, also where the file
 * system has no such call. */
int path_sync_parent(file_path path);

/* ---- Reading. Unlike a mapping, it turns a file that shrinks into an error, not a signal. ---- */

/* All zeros is a closed file. */
typedef struct input_file {
    char *path;
    int descriptor;
    int64_t size;
} input_file;

/* Opens a file. Refuses what is not a regular file, and a Git LFS pointer. Close it in any case. */
bool input_open(input_file *self, const char *path, failure *why);
void input_close(input_file *self);

/* Reads exactly `count` bytes. */
bool input_read(const input_file *self, int64_t offset, void *buffer, size_t count, failure *why);

/* XXH3-64 of a range. */
bool input_hash(const input_file *self, int64_t offset, int64_t count, uint64_t *hash,
                failure *why);

/* ---- Writing. A file gets its name only once it is whole and on the disk. ---- */

/* A file that is being written. The first failure sticks, and later writes do nothing. */
typedef struct output_file {
    file_path path;
    uint64_t attempt;
    int descriptor;
    int64_t size;
    int error; /* an errno, or 0 */
} output_file;

void output_open(output_file *self, const char *path);

/* As output_open, where the writer of a lower `attempt` may be frozen, and wake. The two do not
 * touch each other's work, except that a commit removes what earlier attempts have left. */
void output_open_attempt(output_file *self, const char *path, uint64_t attempt);

void output_write(output_file *self, const void *data, size_t count);

/* Either of these closes an output_file. A commit that fails leaves nothing behind either. */
bool output_commit(output_file *self, failure *why);
void output_abandon(output_file *self);

/* Opens, writes and commits a file. */
bool file_write(const char *path, const void *data, size_t count, failure *why);

/* ---- Folders ---- */

/* Makes a folder and those above it, as mkdir -p does. One that exists is fine. */
bool folder_make(const char *path, failure *why);

/* A folder's names that do not begin with a dot, in the order of their bytes. */
typedef struct folder_listing {
    struct dirent **entries;
    int count;
} folder_listing;

bool folder_list(const char *path, folder_listing *out, failure *why);
const char *folder_listing_at(const folder_listing *self, int index);
void folder_listing_free(folder_listing *self);
