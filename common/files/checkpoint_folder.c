/* Names, finds and removes the checkpoints in a folder. */
#include "common/files/checkpoint_folder.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/files/json_plain.h"

#define NAME_START "step-"
#define PREVIOUS_KEY "previous"

enum { DECIMAL = 10 };

static phrase format_name(checkpoint_id id) {
    return phrase_format(NAME_START "%08" PRId64 "-%" PRId64, id.step, id.serial);
}

file_path checkpoint_path(const char *parent, checkpoint_id id) {
    return path_in(parent, format_name(id).text);
}

/* A name that we would not have written, such as that of a user's copy, gets a serial of 0. */
static checkpoint_id parse_name(const char *name) {
    checkpoint_id id = {0};
    char *rest = NULL;
    if (strncmp(name, NAME_START, strlen(NAME_START)) == 0)
        id.step = strtoll(name + strlen(NAME_START), &rest, DECIMAL);
    if (rest && *rest == '-')
        id.serial = strtoll(rest + 1, NULL, DECIMAL);
    bool is_ours = id.serial > 0 && id.serial < INT64_MAX / 2 && id.step >= 0 &&
                   strcmp(name, format_name(id).text) == 0;
    return is_ours ? id : (checkpoint_id){0};
}

static file_path manifest_path(const char *parent, checkpoint_id id) {
    return path_in(checkpoint_path(parent, id).text, MANIFEST_NAME);
}

/* A checkpoint whose folder cannot be looked into may be whole. */
static bool is_unfinished(const char *parent, checkpoint_id id) {
    return !path_exists(manifest_path(parent, id).text) && (errno == ENOENT || errno == ENOTDIR);
}

static bool is_in_range(checkpoint_range range, checkpoint_id id) {
    return id.serial <= range.last_serial && !checkpoint_is_better(range.worst, id);
}

/* The best checkpoint that is worse than `limit`, finished or not. */
static checkpoint_id find_below(const folder_listing *names, checkpoint_id limit) {
    checkpoint_id best = {0};
    for (int i = 0; i < names->count; i++) {
        checkpoint_id id = parse_name(folder_listing_at(names, i));
        if (checkpoint_is_better(id, best) && checkpoint_is_better(limit, id))
            best = id;
    }
    return best;
}

bool checkpoint_find_best(const char *parent, checkpoint_range damaged, checkpoint_id *out,
                          failure *why) {
    folder_listing names;
    bool is_listed = folder_list(parent, &names, why) || (!path_exists(parent) && errno == ENOENT);
    *out = (checkpoint_id){.serial = INT64_MAX, .step = INT64_MAX};
    do
        *out = find_below(&names, *out);
    while (out->serial > 0 && (is_in_range(damaged, *out) || is_unfinished(parent, *out)));
    folder_listing_free(&names);
    return is_listed;
}

bool checkpoint_find_before(const char *parent, int64_t step, checkpoint_id *out, failure *why) {
    checkpoint_range later = {.worst = {.step = step}, .last_serial = INT64_MAX};
    return checkpoint_find_best(parent, later, out, why);
}

checkpoint_id checkpoint_find_unfinished(const char *parent, int64_t step) {
    folder_listing names;
    folder_list(parent, &names, &(failure){""});
    checkpoint_id id = {.step = step};
    do
        id = find_below(&names, id);
    while (id.serial > 0 && !is_unfinished(parent, id));
    folder_listing_free(&names);
    return id;
}

checkpoint_id checkpoint_find_last(const char *parent) {
    folder_listing names;
    folder_list(parent, &names, &(failure){""});
    checkpoint_id last = {0};
    for (int i = 0; i < names.count; i++) {
        checkpoint_id id = parse_name(folder_listing_at(&names, i));
        last = id.serial > last.serial ? id : last;
    }
    folder_listing_free(&names);
    return last;
}

bool checkpoint_read_best(const char *parent, manifest *out) {
    *out = (manifest){0};
    checkpoint_range tried = {0};
    checkpoint_id id;
    while (checkpoint_find_best(parent, tried, &id, &(failure){""}) && id.serial > 0) {
        if (manifest_read(out, checkpoint_path(parent, id).text, &(failure){""}))
            return true;
        manifest_close(out);
        tried = (checkpoint_range){.worst = id, .last_serial = INT64_MAX};
    }
    return false;
}

/* Of the shards' checksums, the groups and the history, which all copies of a checkpoint share.
 * Empty for lack of memory. */
static phrase hash_state(const manifest *self) {
    json_t *state =
        json_pack("[OOO*]", self->shards, self->groups, json_object_get(self->root, "history"));
    char *text = state ? json_plain_dumps(state, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
    phrase hash =
        text ? phrase_format("%016" PRIx64, XXH3_64bits(text, strlen(text))) : (phrase){""};
    free(text);
    json_decref(state);
    return hash;
}

void checkpoint_note_previous(const char *parent, int64_t step, json_t *keys) {
    checkpoint_id id;
    manifest previous = {0};
    failure why;
    if (checkpoint_find_before(parent, step, &id, &why) && id.serial > 0 &&
        manifest_read(&previous, checkpoint_path(parent, id).text, &why))
        json_object_set_new(
            keys, PREVIOUS_KEY,
            json_pack("{ss ss}", "name", format_name(id).text, "hash", hash_state(&previous).text));
    manifest_close(&previous);
}

bool checkpoint_has_changed(const manifest *self, checkpoint_id id, const manifest *later) {
    const char *name;
    const char *hash;
    return json_unpack(later->root, "{s{ss ss}}", PREVIOUS_KEY, "name", &name, "hash", &hash) ==
               0 &&
           strcmp(name, format_name(id).text) == 0 && *hash &&
           strcmp(hash, hash_state(self).text) != 0;
}

static bool is_written_by_saves(const char *name) {
    static const char *const PATTERNS[] = {"shard-*", "part-*.json*", MANIFEST_NAME ".part"};
    for (size_t i = 0; i < COUNT_OF(PATTERNS); i++)
        if (fnmatch(PATTERNS[i], name, 0) == 0)
            return true;
    return false;
}

/* The manifest goes first, so that what a kill leaves is unfinished and not damaged. */
void checkpoint_remove(const char *folder) {
    unlink(path_in(folder, MANIFEST_NAME).text);
    folder_listing names;
    folder_list(folder, &names, &(failure){""});
    for (int i = 0; i < names.count; i++)
        if (is_written_by_saves(folder_listing_at(&names, i)))
            unlink(path_in(folder, folder_listing_at(&names, i)).text);
    folder_listing_free(&names);
    rmdir(folder);
}

void checkpoint_prune(const char *parent, checkpoint_id saved, checkpoint_range damaged,
                      int64_t keep) {
    folder_listing names;
    folder_list(parent, &names, &(failure){""});
    checkpoint_id id = {.serial = saved.serial + 1, .step = saved.step};
    while ((id = find_below(&names, id)).serial > 0)
        if (is_in_range(damaged, id) || is_unfinished(parent, id) || keep-- <= 0)
            checkpoint_remove(checkpoint_path(parent, id).text);
    folder_listing_free(&names);
}
