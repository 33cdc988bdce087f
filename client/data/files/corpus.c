/* Lists the files of a corpus, walking its folders, and hashes what the token cache needs of them.
 */
#include "data/files/corpus.h"

#include <errno.h>
#include <glob.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "data/files/format.h"
#include "data/files/hub_folder.h"
#include "io/file.h"

enum { MOST_NAMED = 8, ROOM_FOR_THE_REST = 32 };

/* The folders that lead to a file, from the innermost. */
typedef struct folder_chain {
    const struct folder_chain *parent;
    const struct stat *status;
} folder_chain;

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static void add_identity(json_t *set, uint64_t identity) {
    json_object_setn_new_nocheck(set, (const char *)&identity, sizeof identity, json_null());
}

static bool has_identity(const json_t *set, uint64_t identity) {
    return json_object_getn(set, (const char *)&identity, sizeof identity) != NULL;
}

static bool append(hp_ctx *c, corpus *self, const char *path, corpus_file file) {
    corpus_file *files =
        memory_make_room(c, self->files, self->count, &self->capacity, sizeof *files);
    if (!files)
        return false;
    self->files = files;
    file.name = file.path = memory_copy_text(c, path);
    files[self->count++] = file;
    return ctx_ok(c);
}

static bool add_file(hp_ctx *c, corpus *self, const char *path, const struct stat *status) {
    const uint64_t place[] = {status->st_dev, status->st_ino};
    uint64_t identity = XXH3_64bits(place, sizeof place);
    /* The format that the name suggests is hashed too, since a link can give a file another. */
    const int64_t state[] = {(int64_t)status->st_ino,  status->st_size,
                             status->st_mtim.tv_sec,   status->st_mtim.tv_nsec,
                             status->st_ctim.tv_sec,   status->st_ctim.tv_nsec,
                             data_format_of_name(path)};
    return append(c, self, path,
                  (corpus_file){.role = FILE_TRAINS,
                                .root = self->roots,
                                .is_excluded = has_identity(self->validating, identity),
                                .is_empty = S_ISREG(status->st_mode) && status->st_size == 0,
                                .identity = identity,
                                .bytes = status->st_size,
                                .state_hash = XXH3_64bits(state, sizeof state)});
}

static bool add_path(hp_ctx *c, corpus *self, const char *path, const folder_chain *above) {
    struct stat status;
    if (stat(path, &status) != 0)
        return CTX_FAIL(c, HP_ERROR_FILE, "cannot open %s: %s", path, strerror(errno));
    if (S_ISFIFO(status.st_mode) && !above)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s is not a regular file but a pipe, which can be read only once; send "
                        "the data to standard input, and give --data - or --val-data -",
                        path);
    if (!S_ISDIR(status.st_mode))
        return add_file(c, self, path, &status);
    for (const folder_chain *each = above; each; each = each->parent)
        if (is_same_file(each->status, &status))
            return CTX_FAIL(c, HP_ERROR_FILE, "%s is a link to a folder that holds it", path);
    folder_listing names;
    failure why;
    file_check(c, folder_list(path, &names, &why), &why);
    for (int i = 0; i < names.count && ctx_ok(c); i++) {
        file_path inner = path_in(path, folder_listing_at(&names, i));
        add_path(c, self, inner.text, &(folder_chain){.parent = above, .status = &status});
    }
    folder_listing_free(&names);
    return ctx_ok(c);
}

/* Gives roles to the files from `first` on, which are those of a folder that the caller gave. */
static bool sort_folder(hp_ctx *c, corpus *self, size_t first, const char *path,
                        const hp_dataset_options *options) {
    corpus_file *files = self->files + first;
    size_t count = self->count - first;
    for (corpus_file *file = files; file < files + count; file++)
        file->name += strlen(path) + strspn(file->name + strlen(path), "/");
    if (!hub_folder_choose_configuration(c, path, files, count))
        return false;
    splits_assign_roles(files, count);
    return hub_folder_check_shards(c, path, files, count, !options->takes_held_out);
}

static bool add_root(hp_ctx *c, corpus *self, const char *path, const hp_dataset_options *options) {
    size_t first = self->count;
    if (!add_path(c, self, path, NULL))
        return false;
    self->roots++;
    if (self->count == first)
        return CTX_FAIL(c, HP_ERROR_FILE, "the folder %s has no files", path);
    file_path real;
    const char *name = realpath(path, real.text) ? real.text : path;
    self->name_hash = XXH3_64bits_withSeed(name, strlen(name), self->name_hash);
    return self->as_in_0_1 || !path_is_folder(path) || sort_folder(c, self, first, path, options);
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Adds a path that the caller gave. If there is none such, it may be a pattern as in a shell. */
static bool add_given(hp_ctx *c, corpus *self, const char *path,
                      const hp_dataset_options *options) {
    if (!ctx_require(c, path, "the data's path"))
        return false;
    if (self->as_in_0_1)
        return add_root(c, self, path, options);
    glob_t found = {0};
    if (path_exists(path) || glob(path, GLOB_NOSORT, NULL, &found) != 0)
        add_root(c, self, hub_folder_resolve(path).text, options);
    else /* glob's own order would follow the locale */
        qsort((void *)found.gl_pathv, found.gl_pathc, sizeof *found.gl_pathv, compare_paths);
    for (size_t i = 0; i < found.gl_pathc && ctx_ok(c); i++)
        add_root(c, self, hub_folder_resolve(found.gl_pathv[i]).text, options);
    globfree(&found);
    return ctx_ok(c);
}

/* Of the given paths that lead to one file, the first under which it trains counts. */
static void drop_repeats(corpus *self) {
    json_t *roots = json_object(); /* by the signatures of the files that train */
    for (size_t i = self->count; i-- > 0;) {
        const corpus_file *file = &self->files[i];
        if (file->role == FILE_TRAINS)
            json_object_setn_new_nocheck(roots, (const char *)&file->state_hash,
                                         sizeof file->state_hash,
                                         json_integer((json_int_t)file->root));
    }
    for (corpus_file *file = self->files; file < self->files + self->count; file++) {
        const json_t *root =
            json_object_getn(roots, (const char *)&file->state_hash, sizeof file->state_hash);
        if (root && (size_t)json_integer_value(root) != file->root)
            file->role = FILE_ELSEWHERE;
    }
    json_decref(roots);
}

/* Lists the files that have a role, as in "a.jsonl, b.jsonl and 20 more". */
static void name_files(const corpus *self, file_role role, char names[HP_DATASET_NAMES_SIZE]) {
    size_t named = 0;
    size_t more = 0;
    *names = '\0';
    for (const corpus_file *file = self->files; file < self->files + self->count; file++) {
        if (file->role != role)
            continue;
        size_t needed = strlen(names) + strlen(file->name) + ROOM_FOR_THE_REST;
        if (named > 0 && (more > 0 || named == MOST_NAMED || needed > HP_DATASET_NAMES_SIZE))
            more++;
        else
            text_append(names, HP_DATASET_NAMES_SIZE, "%s%s", named++ > 0 ? ", " : "", file->name);
    }
    if (more > 0)
        text_append(names, HP_DATASET_NAMES_SIZE, " and %zu more", more);
}

static void keep_only(hp_ctx *c, corpus *self, file_role role) {
    size_t kept = 0;
    self->state_hash = self->name_hash;
    for (size_t i = 0; i < self->count; i++) {
        corpus_file file = self->files[i];
        if (file.role != role) {
            memory_free(c, file.path);
            continue;
        }
        self->files[kept++] = file;
        self->bytes += file.bytes;
        self->state_hash =
            XXH3_64bits_withSeed(&file.state_hash, sizeof file.state_hash, self->state_hash);
    }
    self->count = kept;
}

/* Refuses a corpus of nothing but empty files, and warns of one among others. */
static bool check_is_not_empty(hp_ctx *c, const corpus *self) {
    const corpus_file *first = NULL;
    size_t count = 0;
    for (const corpus_file *file = self->files; file < self->files + self->count; file++)
        if (file->is_empty && count++ == 0)
            first = file;
    if (!first)
        return true;
    phrase are = count == 1 ? phrase_format("is") : phrase_format("and %zu more are", count - 1);
    if (count == self->count)
        return CTX_FAIL(c, HP_ERROR_FILE, "%s %s empty", first->path, are.text);
    ctx_warn(c, "%s %s empty", first->path, are.text);
    return true;
}

static bool add_all(hp_ctx *c, corpus *self, const char *path, const hp_dataset_options *options) {
    add_given(c, self, path, options);
    for (int64_t i = 0; i < options->more_path_count; i++)
        if (!ctx_require(c, options->more_paths, "more_paths") ||
            !add_given(c, self, options->more_paths[i], options))
            break;
    return ctx_ok(c);
}

/* Lists the excluded paths as validation reads them, and adds the files that it takes to a set. */
static bool list_validation(hp_ctx *c, corpus *apart, const hp_dataset_options *options,
                            json_t *validating) {
    if (!options->excluded_paths || options->excluded_path_count <= 0)
        return true;
    const hp_dataset_options own = {.more_paths = options->excluded_paths + 1,
                                    .more_path_count = options->excluded_path_count - 1,
                                    .takes_held_out = true};
    if (!add_all(c, apart, options->excluded_paths[0], &own))
        return false;
    drop_repeats(apart);
    file_role role = FILE_TRAINS;
    for (size_t i = 0; i < apart->count; i++)
        if (apart->files[i].role == FILE_HELD_OUT)
            role = FILE_HELD_OUT;
    for (size_t i = 0; i < apart->count; i++)
        if (apart->files[i].role == role)
            add_identity(validating, apart->files[i].identity);
    return true;
}

/* Sets aside the files that validate, and adds as unused those that only `apart` has and that do
 * not. Where both have the very same paths, what validates may train too. */
static void exclude_validation(hp_ctx *c, corpus *self, const corpus *apart) {
    bool has_same_paths = self->name_hash == apart->name_hash;
    json_t *known = json_copy(self->validating);
    for (corpus_file *file = self->files; file < self->files + self->count; file++) {
        if (file->is_excluded && !(has_same_paths && file->role == FILE_TRAINS))
            file->role = FILE_ELSEWHERE;
        add_identity(known, file->identity);
    }
    drop_repeats(self);
    for (size_t i = 0; i < apart->count && ctx_ok(c); i++) {
        const corpus_file *file = &apart->files[i];
        if (!has_identity(known, file->identity))
            append(c, self, file->path, (corpus_file){.role = FILE_UNUSED});
        add_identity(known, file->identity);
    }
    json_decref(known);
}

bool corpus_list(hp_ctx *c, corpus *self, const char *path, const hp_dataset_options *options,
                 bool packs_texts, hp_dataset_info *info) {
    *self = (corpus){.packs_texts = packs_texts || options->as_in_0_1,
                     .as_in_0_1 = options->as_in_0_1,
                     .validating = json_object()};
    corpus apart = {0};
    if (list_validation(c, &apart, options, self->validating) && add_all(c, self, path, options))
        exclude_validation(c, self, &apart);
    corpus_destroy(c, &apart);
    if (!ctx_ok(c))
        return false;
    name_files(self, FILE_TRAINS, info->training_files);
    if (!*info->training_files)
        return CTX_FAIL(c, HP_ERROR_FILE,
                        "%s has no data to train on beside what is set apart for validation", path);
    name_files(self, FILE_HELD_OUT, info->held_out_files);
    name_files(self, FILE_UNUSED, info->unused_files);
    file_role role = options->takes_held_out && *info->held_out_files ? FILE_HELD_OUT : FILE_TRAINS;
    const uint8_t ways[] = {self->packs_texts, self->as_in_0_1, (uint8_t)role};
    self->name_hash = XXH3_64bits_withSeed(ways, sizeof ways, self->name_hash);
    keep_only(c, self, role);
    return check_is_not_empty(c, self);
}

void corpus_destroy(hp_ctx *c, corpus *self) {
    for (size_t i = 0; i < self->count; i++)
        memory_free(c, self->files[i].path);
    memory_free(c, self->files);
    json_decref(self->validating);
}
