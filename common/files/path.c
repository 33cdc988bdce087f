/* Paths and folders. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/files/file.h"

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

/* Gives an errno, or 0. */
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
