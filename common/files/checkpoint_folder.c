/* Names, finds and removes the checkpoints in a folder. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files/checkpoint.h"

#define NAME_START "step-"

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

/* One that cannot be looked into may be whole. */
static bool is_unfinished(const char *parent, checkpoint_id id) {
    return !path_exists(manifest_path(parent, id).text) && (errno == ENOENT || errno == ENOTDIR);
}

static bool find(const char *parent, int64_t limit, bool takes_unfinished, checkpoint_id *out,
                 failure *why) {
    folder_listing names;
    bool is_listed = folder_list(parent, &names, why);
    *out = (checkpoint_id){0};
    for (int i = 0; i < names.count; i++) {
        checkpoint_id id = parse_name(folder_listing_at(&names, i));
        if (id.serial > out->serial && id.serial < limit &&
            (takes_unfinished || !is_unfinished(parent, id)))
            *out = id;
    }
    folder_listing_free(&names);
    return is_listed;
}

bool checkpoint_find_newest(const char *parent, int64_t limit, checkpoint_id *out, failure *why) {
    return find(parent, limit, false, out, why);
}

checkpoint_id checkpoint_find_last(const char *parent) {
    checkpoint_id last;
    find(parent, INT64_MAX, true, &last, &(failure){""});
    return last;
}

/* The manifest goes first, so that what a kill leaves is unfinished and not damaged. Files of the
 * user's stay, and so does their folder. */
static void remove_checkpoint(const char *parent, checkpoint_id id) {
    file_path folder = checkpoint_path(parent, id);
    unlink(manifest_path(parent, id).text);
    folder_listing names;
    folder_list(folder.text, &names, &(failure){""});
    for (int i = 0; i < names.count; i++) {
        const char *name = folder_listing_at(&names, i);
        if (strncmp(name, "shard-", strlen("shard-")) == 0 ||
            strcmp(name, MANIFEST_NAME ".part") == 0)
            unlink(path_in(folder.text, name).text);
    }
    folder_listing_free(&names);
    rmdir(folder.text);
}

void checkpoint_prune(const char *parent, int64_t last, span spoiled, int64_t keep) {
    checkpoint_id id = {last + 1};
    while (find(parent, id.serial, true, &id, &(failure){""}) && id.serial > 0) {
        bool is_spoiled = span_holds(spoiled, id.serial);
        if (is_spoiled || is_unfinished(parent, id) || keep-- <= 0)
            remove_checkpoint(parent, id);
    }
}

bool checkpoint_read_best(const char *parent, manifest *out) {
    *out = (manifest){0};
    checkpoint_id id = {INT64_MAX};
    while (checkpoint_find_newest(parent, id.serial, &id, &(failure){""}) && id.serial > 0) {
        manifest_close(out);
        if (manifest_read(out, checkpoint_path(parent, id).text, &(failure){""}))
            return true;
    }
    return false;
}
