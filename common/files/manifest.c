/* Reads and writes a checkpoint's manifest: JSON whose first line holds the checksum of all the
 * rest. */
#include "common/files/manifest.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/files/checkpoint_settings.h"
#include "common/files/checkpoint_v1.h"
#include "common/files/json_plain.h"

enum { HEXADECIMAL = 16 };
static const int64_t LARGEST_MANIFEST = 256 * MIB;

static phrase make_first_line(const char *rest, size_t length) {
    return phrase_format("{\"checksum\": \"%016" PRIx64 "\",\n", XXH3_64bits(rest, length));
}

static bool has_checksum(const char *text, size_t length) {
    size_t first = strlen(make_first_line("", 0).text);
    return length > first &&
           memcmp(text, make_first_line(text + first, length - first).text, first) == 0;
}

static bool parse_shard(json_t *entry, shard_record *out) {
    json_int_t bytes;
    const char *hash;
    if (json_unpack(entry, "{sI ss}", "bytes", &bytes, "xxh3", &hash) != 0)
        return false;
    *out = (shard_record){.bytes = bytes, .hash = strtoull(hash, NULL, HEXADECIMAL)};
    return true;
}

shard_record manifest_shard(const manifest *self, size_t index) {
    shard_record found = {0};
    parse_shard(json_array_get(self->shards, index), &found);
    return found;
}

const char *manifest_find(const manifest *self, const char *name, tensor_info *out) {
    const json_t *entry = json_object_get(self->tensors, name);
    return tensor_info_from_json(entry, out) && out->dtype != 0
               ? json_string_value(json_object_get(entry, "role"))
               : NULL;
}

static bool read_keys(manifest *self) {
    json_int_t run = 0;
    json_int_t step = -1;
    bool is_sound =
        json_unpack(self->root, "{sI sI sF so so so so}", "run", &run, "step", &step, "time",
                    &self->time, "settings", &self->settings, "tensors", &self->tensors, "groups",
                    &self->groups, "shards", &self->shards) == 0;
    self->run = run;
    self->step = step;
    const char *name;
    json_t *value;

    json_object_foreach (self->tensors, name, value)
        is_sound = is_sound && manifest_find(self, name, &(tensor_info){0});
    for (size_t i = 0; i < json_array_size(self->shards); i++)
        is_sound = is_sound && parse_shard(json_array_get(self->shards, i), &(shard_record){0});
    return is_sound && step >= 0 && checkpoint_settings_are_valid(self->settings);
}

static bool migrate_version_1(json_t *root) {
    json_t *settings = checkpoint_v1_migrate_settings(json_object_get(root, "settings"));
    return json_object_set_new(root, "settings", settings) == 0 &&
           json_object_set_new(root, "version", json_integer(CHECKPOINT_VERSION)) == 0;
}

/* A program's own setting hides one of the library's that has its name. */
static bool list_setting_texts(manifest *self) {
    json_t *own = json_object_get(self->settings, SECTION_PROGRAM);
    self->setting_texts = checkpoint_v1_spell_training(self->settings);
    return self->setting_texts && (!own || json_object_update(self->setting_texts, own) == 0);
}

static bool parse(manifest *self, failure *why) {
    file_path path = path_in(self->folder.text, self->name.text);
    if (!has_checksum(self->text, self->length))
        return FAIL(why, "%s does not match its checksum", path.text);
    self->root = json_plain_loadb(self->text, self->length, 0, NULL);
    json_int_t version = json_integer_value(json_object_get(self->root, "version"));
    self->is_too_new = version > CHECKPOINT_VERSION;
    if (self->is_too_new)
        return FAIL(why, "%s has format version %lld, and this release reads up to %d", path.text,
                    version, CHECKPOINT_VERSION);
    bool is_current = version == 1 ? migrate_version_1(self->root) : version == CHECKPOINT_VERSION;
    if (!is_current || !read_keys(self))
        return FAIL(why, "%s is not the manifest of a checkpoint", path.text);
    return list_setting_texts(self) || FAIL(why, "out of memory for %s", path.text);
}

static bool make_room(manifest *self, size_t length, failure *why) {
    self->length = length;
    self->text = malloc(length + 1);
    return self->text || FAIL(why, "out of memory for the manifest of %s", self->folder.text);
}

bool manifest_read(manifest *self, const char *folder, failure *why) {
    return manifest_read_named(self, folder, MANIFEST_NAME, why);
}

bool manifest_read_named(manifest *self, const char *folder, const char *name, failure *why) {
    *self = (manifest){.folder = path_format("%s", folder), .name = phrase_format("%s", name)};
    input_file file;
    bool is_read = input_open(&file, path_in(folder, name).text, why) &&
                   make_room(self, (size_t)min_i64(file.size, LARGEST_MANIFEST), why) &&
                   input_read(&file, 0, self->text, self->length, why);
    input_close(&file);
    return is_read && parse(self, why);
}

bool manifest_parse(manifest *self, const char *folder, const char *text, size_t length,
                    failure *why) {
    *self = (manifest){.folder = path_format("%s", folder), .name = {MANIFEST_NAME}};
    if (!make_room(self, length, why))
        return false;
    memcpy(self->text, text, length);
    return parse(self, why);
}

void manifest_close(manifest *self) {
    for (size_t i = 0; i < self->held_count; i++)
        close(self->held_shards[i]);
    free(self->held_shards);
    free(self->text);
    json_decref(self->root);
    json_decref(self->setting_texts);
    *self = (manifest){0};
}

/* The manifest's text but for its checksum, for free(); NULL for lack of memory. */
static char *encode(json_t *keys, const shard_record *shards, int64_t count) {
    json_t *root = json_pack("{si s[]}", "version", CHECKPOINT_VERSION, "shards");
    bool is_whole = json_object_update(root, keys) == 0;
    for (int64_t i = 0; is_whole && i < count; i++) {
        json_t *entry = json_pack("{sI ss}", "bytes", (json_int_t)shards[i].bytes, "xxh3",
                                  phrase_format("%016" PRIx64, shards[i].hash).text);
        is_whole = json_array_append_new(json_object_get(root, "shards"), entry) == 0;
    }
    char *text = is_whole ? json_plain_dumps(root, JSON_INDENT(1)) : NULL;
    json_decref(root);
    return text;
}

bool manifest_write(const char *path, json_t *keys, const shard_record *shards, int64_t count,
                    failure *why) {
    char *text = encode(keys, shards, count);
    if (!text)
        return FAIL(why, "out of memory for %s", path);
    const char *rest = text + strlen("{\n");
    phrase first = make_first_line(rest, strlen(rest));
    output_file file;
    output_open(&file, path);
    output_write(&file, first.text, strlen(first.text));
    output_write(&file, rest, strlen(rest));
    free(text);
    return output_commit(&file, why);
}
