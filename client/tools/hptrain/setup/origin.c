/* Tells a folder from a name on the hub, and keeps a run at its commits when their branches move.
 * The note that does so is a JSON object: under "NAME@REVISION" a commit, and for a run under runs/
 * the hash of its command. */
#include "hptrain/setup/origin.h"

#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/files/json_plain.h"
#include "common/program/must.h"
#include "hptrain/hub/names.h"
#include "hptrain/invocation/flag_file.h"

#define NOTE_NAME "hub.json"
#define COMMAND_KEY "command"

static file_path note_path(const char *out) {
    return path_in(run_checkpoints_path(out).text, NOTE_NAME);
}

/* NULL if there is none. */
static json_t *read_note(const char *out) {
    return json_load_file(note_path(out).text, 0, NULL);
}

static file_path key_of(const hub_model *model) {
    return path_format("%s@%s", model->name, model->revision);
}

/* A run that goes on on another device is the same run. */
static phrase hash_command(void) {
    char *flags = flag_file_format("device");
    phrase hash = phrase_format("%016" PRIx64, XXH3_64bits(flags, strlen(flags)));
    free(flags);
    return hash;
}

/* The name of a run under runs/ depends on its weights, so it is found by its command instead. */
static json_t *find_note_of_command(const char *command) {
    folder_listing runs;
    failure why;
    json_t *found = NULL;
    folder_list("runs", &runs, &why);
    for (int i = 0; i < runs.count && !found; i++) {
        file_path out = path_in("runs", folder_listing_at(&runs, i));
        json_t *note = read_note(out.text);
        const char *noted = json_string_value(json_object_get(note, COMMAND_KEY));
        if (noted && strcmp(noted, command) == 0 &&
            !path_exists(path_in(out.text, "config.json").text))
            found = json_incref(note);
        json_decref(note);
    }
    folder_listing_free(&runs);
    return found;
}

static void recall_commit(const hptrain_run *self, hub_model *model) {
    const hptrain_settings *s = &self->settings;
    if (!s->saves && !s->verifies)
        return;
    json_t *note = s->out ? read_note(s->out) : find_note_of_command(self->command_hash.text);
    const char *commit = json_string_value(json_object_get(note, key_of(model).text));
    if (commit && hub_is_commit(commit))
        text_copy(model->commit, sizeof model->commit, commit);
    json_decref(note);
}

/* A mistyped path would otherwise show only after the download. */
static void check_paths_exist(hp_ctx *c, const list *paths) {
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        glob_t found = {0};
        if (!path_exists(path) && errno == ENOENT && glob(path, GLOB_NOSORT, NULL, &found) != 0)
            run_fail(c, HP_ERROR_FILE, "cannot open %s: %s", path, strerror(ENOENT));
        globfree(&found);
    }
}

/* `model` has no name afterwards, unless `is_on_hub`. */
static hp_status open_model(hp_ctx *c, const hptrain_run *self, hub_model *model, const char *name,
                            const char *revision, bool is_on_hub) {
    const hptrain_settings *s = &self->settings;
    *model = (hub_model){.folder = path_format("%s", name)};
    if (is_on_hub) {
        text_copy(model->name, sizeof model->name, name);
        text_copy(model->revision, sizeof model->revision, revision ? revision : "main");
        recall_commit(self, model);
        check_paths_exist(c, &s->data_paths);
        check_paths_exist(c, &s->validation_paths);
    }
    hub_fetch_options options = {
        .needs_tokenizer = !s->takes_bytes,
        .needs_weights = s->command != COMMAND_TOKENIZE && !s->from_scratch,
        .needs_terms =
            s->command == COMMAND_TRAIN && s->saves && !s->from_scratch && !s->is_dry_run,
        .advice =
            model == &self->base_origin ? "; it is the adapter's base, see --base-model" : ""};
    return hub_fetch(c, model, &options);
}

/* As in tuned/adapter, where nobody means an owner on the hub. */
static bool is_below_a_model(const char *path) {
    file_path first = path_format("%.*s", (int)strcspn(path, "/"), path);
    return path_exists(path_in(first.text, "config.json").text) ||
           path_exists(run_checkpoints_path(first.text).text);
}

hp_status origin_open(hp_ctx *c, hptrain_run *self) {
    hptrain_settings *s = &self->settings;
    bool is_missing = !path_exists(s->model) && errno == ENOENT;
    bool may_be_name = is_missing && !strchr("/.", *s->model) && !is_below_a_model(s->model);
    bool is_on_hub = may_be_name && strchr(s->model, '/') && hub_is_model_name(s->model);
    if (s->revision && !is_on_hub)
        return run_reject_flags(c, self, "--revision is for a model of the hub, and %s is %s",
                                s->model, is_missing ? "no OWNER/NAME" : "a folder here");
    if (s->revision && !hub_is_path(s->revision))
        return run_reject_flags(c, self, "--revision takes a branch, tag or commit, not \"%s\"",
                                s->revision);
    if (may_be_name && !is_on_hub)
        return run_fail(c, HP_ERROR_FILE,
                        "cannot open the model folder %s: %s; a model of the hub is named as in "
                        "OWNER/NAME",
                        s->model, strerror(ENOENT));
    if (!s->out)
        self->command_hash = hash_command();
    if (open_model(c, self, &self->origin, s->model, s->revision, is_on_hub) == HP_OK && is_on_hub)
        s->model = self->origin.folder.text;
    return hp_check(c);
}

hp_status origin_open_base(hp_ctx *c, hptrain_run *self, const char *name, const char *revision) {
    bool is_on_hub = !path_exists(name) && hub_is_model_name(name);
    if (is_on_hub && revision && !hub_is_path(revision))
        return run_fail(c, HP_ERROR_FILE,
                        "the adapter's revision is \"%s\", which is no branch, tag or commit",
                        revision);
    return open_model(c, self, &self->base_origin, name, revision, is_on_hub);
}

/* The note keeps its other keys, since a run can be resumed by more than one command. */
static void write_note(hp_ctx *c, const hptrain_run *self) {
    const hub_model *const models[] = {&self->origin, &self->base_origin};
    json_t *changes = must(json_object());
    for (size_t i = 0; i < COUNT_OF(models); i++)
        if (*models[i]->name)
            json_object_set_new(changes, key_of(models[i]).text, json_string(models[i]->commit));
    if (json_object_size(changes) > 0) {
        if (*self->command_hash.text)
            json_object_set_new(changes, COMMAND_KEY, json_string(self->command_hash.text));
        json_t *earlier = read_note(self->settings.out);
        json_object_update_missing(changes, earlier);
        json_decref(earlier);
        char *text = must(json_plain_dumps(changes, JSON_INDENT(2)));
        run_write_text(c, note_path(self->settings.out).text, text);
        free(text);
    }
    json_decref(changes);
}

hp_status origin_record(hp_ctx *c, const hptrain_run *self) {
    write_note(c, self);
    flag_file_set("out", self->settings.out);
    if (*self->origin.name)
        flag_file_set("revision", self->origin.commit);
    if (self->chat.prints_date && self->corpus.conversations > 0)
        flag_file_set("chat-date", self->chat_date.text);
    if (self->inherited_last_batch)
        flag_file_set("last-batch", self->inherited_last_batch);
    char *flags = flag_file_format(NULL);
    run_write_text(c, path_in(self->settings.out, FLAG_FILE_NAME).text, flags);
    free(flags);
    return hp_check(c);
}
