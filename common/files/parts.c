/* Names, finds, joins and removes the sets of parts in a folder of checkpoints. */
#include "common/files/parts.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files/shard.h"
#include "common/wire/wire.h"

#define NAME_START "parts-"

enum { DECIMAL = 10, HEXADECIMAL = 16 };

bool parts_is_better(parts_id self, parts_id other) {
    if (self.step != other.step)
        return self.step > other.step;
    return self.count != other.count ? self.count > other.count : self.plan > other.plan;
}

static phrase format_name(parts_id id) {
    return phrase_format(NAME_START "%08" PRId64 "-%" PRId64 "-%016" PRIx64, id.step, id.count,
                         id.plan);
}

static parts_id parse_name(const char *name) {
    if (strncmp(name, NAME_START, strlen(NAME_START)) != 0)
        return (parts_id){0};
    char *rest;
    parts_id id = {.step = strtoll(name + strlen(NAME_START), &rest, DECIMAL)};
    id.count = *rest ? strtoll(rest + 1, &rest, DECIMAL) : 0;
    id.plan = *rest ? strtoull(rest + 1, NULL, HEXADECIMAL) : 0;
    bool is_ours = id.step >= 0 && id.count > 0 && id.count <= WIRE_MAX_WORLD_SIZE &&
                   strcmp(name, format_name(id).text) == 0;
    return is_ours ? id : (parts_id){0};
}

file_path parts_path(const char *parent, parts_id id) {
    return path_in(parent, format_name(id).text);
}

phrase parts_manifest_name(int64_t part) {
    return phrase_format("part-%05" PRId64 ".json", part);
}

parts_id parts_find_below(const char *parent, parts_id limit) {
    folder_listing names;
    folder_list(parent, &names, &(failure){""});
    parts_id best = {0};
    for (int i = 0; i < names.count; i++) {
        parts_id id = parse_name(folder_listing_at(&names, i));
        if (parts_is_better(id, best) && parts_is_better(limit, id))
            best = id;
    }
    folder_listing_free(&names);
    return best;
}

bool parts_has(const char *parent, parts_id id, int64_t part) {
    return path_exists(path_in(parts_path(parent, id).text, parts_manifest_name(part).text).text);
}

bool parts_has_all(const char *parent, parts_id id) {
    for (int64_t part = 0; part < id.count; part++)
        if (!parts_has(parent, id, part))
            return false;
    return true;
}

bool parts_verify(const char *parent, parts_id id, int64_t part, manifest *out, failure *why) {
    file_path folder = parts_path(parent, id);
    return manifest_read_named(out, folder.text, parts_manifest_name(part).text, why) &&
           shard_verify_file(shard_path(folder.text, (size_t)part).text, manifest_shard(out, 0),
                             why);
}

/* Only the pipeline stages that hold a parameter have counted its steps. */
static void merge_groups(json_t *merged, json_t *groups) {
    const char *name;
    json_t *group;
    json_object_foreach (groups, name, group) {
        json_t *steps = json_object_get(json_object_get(merged, name), "steps");
        json_integer_set(steps, max_i64(json_integer_value(steps),
                                        json_integer_value(json_object_get(group, "steps"))));
    }
}

static bool write_joined_manifest(const char *parent, parts_id id, failure *why) {
    file_path path = parts_path(parent, id);
    const char *folder = path.text;
    int64_t count = id.count;
    shard_record *shards = calloc((size_t)count, sizeof *shards);
    json_t *keys = NULL;
    bool is_read = shards || FAIL(why, "out of memory for the manifest of %s", folder);
    for (int64_t i = 0; is_read && i < count; i++) {
        manifest part;
        is_read = manifest_read_named(&part, folder, parts_manifest_name(i).text, why);
        shards[i] = manifest_shard(&part, 0);
        keys = keys ? keys : json_incref(part.root);
        merge_groups(json_object_get(keys, "groups"), part.groups);
        manifest_close(&part);
    }
    json_object_del(keys, "checksum");
    json_object_del(keys, "shards");
    checkpoint_note_previous(parent, id.step, keys);
    bool is_written =
        is_read && manifest_write(path_in(folder, MANIFEST_NAME).text, keys, shards, count, why);
    json_decref(keys);
    free(shards);
    return is_written;
}

bool parts_join(const char *parent, parts_id id, int64_t serial, failure *why) {
    file_path folder = parts_path(parent, id);
    file_path joined = checkpoint_path(parent, (checkpoint_id){.serial = serial, .step = id.step});
    if (!write_joined_manifest(parent, id, why))
        return false;
    int error = rename(folder.text, joined.text) == 0 ? path_sync_parent(joined) : errno;
    for (int64_t part = 0; error == 0 && part < id.count; part++)
        unlink(path_in(joined.text, parts_manifest_name(part).text).text);
    return error == 0 || FAIL(why, "cannot make %s: %s", joined.text, strerror(error));
}

void parts_prune(const char *parent, int64_t step) {
    parts_id id = {.step = step + 1};
    while ((id = parts_find_below(parent, id)).count > 0)
        checkpoint_remove(parts_path(parent, id).text);
}
