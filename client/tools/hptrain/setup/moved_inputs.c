/* Looks for each input of a run that has been moved or copied at the place that it had relative to
 * the run's folder. No wrong guess can pass, as the checkpoint has a hash of each. */
#include "hptrain/setup/moved_inputs.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/log.h"
#include "common/program/must.h"
#include "common/program/standard_input.h"
#include "hptrain/invocation/flag_file.h"
#include "hptrain/setup/piped_data.h"

/* The paths that the settings have come to point to, which last as long as the program. */
static list found_paths;

/* Data may be named by a pattern. */
static bool leads_to_file(const char *path) {
    glob_t matches = {0};
    bool is_found = path_exists(path) || glob(path, GLOB_NOSORT, NULL, &matches) == 0;
    globfree(&matches);
    return is_found;
}

/* An absolute path without its empty names, "." and "..". It need not exist any more. */
static file_path normalize(const char *path) {
    file_path names = path_format("%s", path);
    file_path plain = {""};
    char *rest;
    for (char *name = strtok_r(names.text, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        char *last = strrchr(plain.text, '/');
        if (strcmp(name, "..") == 0 && last)
            *last = '\0';
        else if (strcmp(name, ".") != 0)
            text_append(plain.text, sizeof plain.text, "/%s", name);
    }
    return plain;
}

/* What lies from the folder `now` where `path` lay from the folder `then`. */
static file_path move_along(const char *path, const char *then, const char *now) {
    file_path old = normalize(path);
    file_path folder = path_format("%s/", normalize(then).text);
    size_t shared = 0;
    for (size_t i = 0; old.text[i] && old.text[i] == folder.text[i]; i++)
        shared = old.text[i] == '/' ? i + 1 : shared;
    file_path moved = path_format("%s/", now);
    for (const char *at = strchr(folder.text + shared, '/'); at; at = strchr(at + 1, '/'))
        text_append(moved.text, sizeof moved.text, "../");
    return path_format("%s%s", moved.text, old.text + shared);
}

/* A run's flags have absolute paths, so anything else is a name. What has come along with the
 * folder counts, even if the original still exists. */
static const char *find(hp_ctx *c, hptrain_run *self, const char *flag_name, const char *path) {
    const hptrain_settings *s = &self->settings;
    if (!path || *path != '/' || flag_file_has(flag_name))
        return path;
    bool is_piped = standard_input_is_named(path) ||
                    strcmp(path, piped_data_kept_path(s->recorded_out).text) == 0;
    if (!is_piped && path_is_same(s->recorded_out, s->out) && leads_to_file(path))
        return path;
    file_path moved =
        is_piped ? piped_data_kept_path(s->out) : move_along(path, s->recorded_out, s->out);
    if (!is_piped && leads_to_file(path) &&
        (!leads_to_file(moved.text) || path_is_same(path, moved.text)))
        return path;
    if (!leads_to_file(moved.text))
        run_reject_flags(c, self, "the run's --%s was %s, which is gone; give --%s its new place",
                         flag_name, is_piped ? moved.text : path, flag_name);
    if (!is_piped && run_reports_setup(c))
        log_line(LOG_LEVEL_INFO, "--%s is %s, which has come with the run from %s", flag_name,
                 moved.text, path);
    char *kept = must_format("%s", moved.text);
    list_append(&found_paths, kept);
    return kept;
}

static void find_all(hp_ctx *c, hptrain_run *self, const char *flag_name, list *paths) {
    for (size_t i = 0; i < paths->count; i++)
        paths->items[i] = (void *)find(c, self, flag_name, paths->items[i]);
}

hp_status moved_inputs_find(hp_ctx *c, hptrain_run *self) {
    hptrain_settings *s = &self->settings;
    if (!s->recorded_out)
        return run_reject_flags(c, self,
                                "%s has no " FLAG_FILE_NAME " with the run's flags; copy it there "
                                "from the folder that the run wrote",
                                s->out);
    s->model = find(c, self, "model", s->model);
    s->base_model = find(c, self, "base-model", s->base_model);
    s->chat_template = find(c, self, "chat-template", s->chat_template);
    find_all(c, self, "data", &s->data_paths);
    find_all(c, self, "val-data", &s->validation_paths);
    return hp_check(c);
}
