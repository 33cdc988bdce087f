/* Finds the files of a data set. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "io/corpus.h"
#include "io/file.h"

/* The folders that lead to a file, from the innermost. */
typedef struct ancestor {
    const struct ancestor *parent;
    const struct stat *status;
} ancestor;

static bool add_file(hp_ctx *c, corpus *self, const char *path, const struct stat *status) {
    char **paths = memory_make_room(c, self->paths, self->count, &self->capacity, sizeof *paths);
    if (!paths)
        return false;
    self->paths = paths;
    paths[self->count++] = memory_copy_text(c, path);
    const int64_t facts[] = {(int64_t)status->st_ino, status->st_size,
                             status->st_mtim.tv_sec,  status->st_mtim.tv_nsec,
                             status->st_ctim.tv_sec,  status->st_ctim.tv_nsec};
    self->signature = XXH3_64bits_withSeed(facts, sizeof facts, self->signature);
    self->bytes += status->st_size;
    return ctx_ok(c);
}

static bool add_path(hp_ctx *c, corpus *self, const char *path, const ancestor *above) {
    struct stat status;
    if (stat(path, &status) != 0)
        return CTX_FAIL(c, HP_ERROR_FILE, "cannot open %s: %s", path, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return add_file(c, self, path, &status);
    for (const ancestor *each = above; each; each = each->parent)
        if (each->status->st_dev == status.st_dev && each->status->st_ino == status.st_ino)
            return CTX_FAIL(c, HP_ERROR_FILE, "%s is a link to a folder that holds it", path);
    folder_listing names;
    failure why;
    file_check(c, folder_list(path, &names, &why), &why);
    for (int i = 0; i < names.count && ctx_ok(c); i++)
        add_path(c, self, path_in(path, folder_listing_at(&names, i)).text,
                 &(ancestor){above, &status});
    folder_listing_free(&names);
    return ctx_ok(c);
}

bool corpus_list(hp_ctx *c, corpus *self, const char *path) {
    return add_path(c, self, path, NULL) &&
           (self->count > 0 || CTX_FAIL(c, HP_ERROR_FILE, "the folder %s has no files", path));
}

void corpus_destroy(hp_ctx *c, corpus *self) {
    for (size_t i = 0; i < self->count; i++)
        memory_free(c, self->paths[i]);
    memory_free(c, self->paths);
}
