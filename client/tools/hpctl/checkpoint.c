/* `hpctl checkpoint`: inspects, verifies and merges a checkpoint. It needs no daemon. */
#include "hpctl/checkpoint.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/dtype.h"
#include "common/files/checkpoint_folder.h"
#include "common/files/checkpoint_settings.h"
#include "common/files/shard.h"
#include "common/program/flags.h"
#include "common/program/log.h"
#include "common/program/must.h"
#include "hpctl/query/table.h"

/* `given` is a checkpoint, a folder of them, or what hptrain's --out named. */
static bool locate(const char *given, file_path *out, failure *why) {
    *out = path_format("%s", given);
    if (path_exists(path_in(given, MANIFEST_NAME).text))
        return true;
    file_path below = path_in(given, "checkpoints");
    const char *parent = path_is_folder(below.text) ? below.text : given;
    checkpoint_id newest;
    if (!checkpoint_find_best(parent, (checkpoint_range){0}, &newest, why))
        return false;
    *out = checkpoint_path(parent, newest);
    return newest.serial > 0 ||
           FAIL(why, "%s has no " MANIFEST_NAME ", and holds no finished checkpoint", given);
}

static void print_summary(const manifest *self) {
    double bytes = 0;
    for (size_t i = 0; i < json_array_size(self->shards); i++)
        bytes += (double)manifest_shard(self, i).bytes;
    char saved[PHRASE_SIZE] = "?";
    struct tm parts;
    if (self->time >= 0 && self->time < 0x1p40 && gmtime_r(&(time_t){(time_t)self->time}, &parts))
        strftime(saved, sizeof saved, "%F %T UTC", &parts);
    table summary = table_start("STEP SAVED SHARDS SIZE FOLDER");
    table_add(&summary, "%" PRId64, self->step);
    table_add(&summary, "%s", saved);
    table_add(&summary, "%zu", json_array_size(self->shards));
    table_add(&summary, "%s", phrase_bytes(bytes).text);
    table_add(&summary, "%s", self->folder.text);
    table_finish(&summary);
}

static void print_settings(const manifest *self) {
    table rows = table_start("SETTING VALUE");
    const char *section;
    json_t *values;
    json_object_foreach (self->settings, section, values) {
        bool has_users_names =
            strcmp(section, SECTION_FLAGS) == 0 || strcmp(section, SECTION_PROGRAM) == 0;
        const char *key;
        json_t *value;
        json_object_foreach (values, key, value) {
            if (has_users_names)
                table_add(&rows, "%s", checkpoint_setting_name(section, key).text);
            else
                table_add(&rows, "%s.%s", section, key);
            table_add(&rows, "%s", checkpoint_setting_text(value).text);
        }
    }
    table_finish(&rows);
}

static void print_tensors(const manifest *self) {
    const char *name;
    json_t *value;
    table tensors = table_start("TENSOR ROLE DTYPE SHAPE");
    json_object_foreach (self->tensors, name, value) {
        tensor_info info;
        table_add(&tensors, "%s", name);
        table_add(&tensors, "%s", manifest_find(self, name, &info));
        table_add(&tensors, "%s", dtype_name(info.dtype));
        table_add(&tensors, "%s", phrase_shape(info.sizes, (size_t)info.rank).text);
    }
    table_finish(&tensors);
}

static bool verify(const manifest *self, failure *why) {
    size_t damaged = 0;
    for (size_t i = 0; i < json_array_size(self->shards); i++) {
        if (shard_verify(self, i, why))
            continue;
        log_line(LOG_LEVEL_ERROR, "%s", why->text);
        damaged++;
    }
    return damaged == 0 || FAIL(why, "%s is damaged in %zu of its %zu shards", self->folder.text,
                                damaged, json_array_size(self->shards));
}

static bool write_tensor(void *file, const char *name, const void *data, size_t bytes) {
    (void)name;
    output_write(file, data, bytes);
    return true;
}

static bool merge(const manifest *self, const char *path, bool with_optimizer, failure *why) {
    if (path_exists(path))
        return FAIL(why, "%s exists already", path);
    const char **names = must_allocate(json_object_size(self->tensors) + 1, sizeof *names);
    size_t count = 0;
    safetensors_header header = {0};
    const char *name;
    json_t *value;
    json_object_foreach (self->tensors, name, value) {
        tensor_info info;
        if (strcmp(manifest_find(self, name, &info), ROLE_OF_STATE) == 0 && !with_optimizer)
            continue;
        safetensors_header_add(&header, name, info.dtype, info.sizes, info.rank);
        names[count++] = name;
    }
    output_file file;
    output_open(&file, path);
    safetensors_header_write(&header, &file);
    bool is_merged = shards_read_whole(self, names, count, write_tensor, &file, why) &&
                     output_commit(&file, why);
    output_abandon(&file);
    free(names);
    return is_merged;
}

/* The command line's action and flags. */
typedef struct checkpoint_request {
    const char *action;
    const char *out;
    bool as_json;
    bool with_optimizer;
} checkpoint_request;

static bool run_action(const checkpoint_request *asked, const manifest *found, failure *why) {
    if (strcmp(asked->action, "inspect") != 0) {
        if (!verify(found, why) ||
            (asked->out && !merge(found, asked->out, asked->with_optimizer, why)))
            return false;
        print_summary(found);
    } else if (asked->as_json) {
        json_dumpf(found->root, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
        putchar('\n');
    } else {
        print_summary(found);
        putchar('\n');
        print_settings(found);
        putchar('\n');
        print_tensors(found);
    }
    return fflush(stdout) == 0 || FAIL(why, "cannot write to standard output");
}

static void check_request(const checkpoint_request *asked) {
    bool merges = strcmp(asked->action, "merge") == 0;
    bool inspects = strcmp(asked->action, "inspect") == 0;
    if (!merges && !inspects && strcmp(asked->action, "verify") != 0)
        flags_reject("checkpoint can inspect, verify or merge, not \"%s\"", asked->action);
    if (merges && !asked->out)
        flags_reject("merge needs --out");
    if (!merges && (asked->out || asked->with_optimizer))
        flags_reject("--out and --optimizer belong to merge");
    if (!inspects && asked->as_json)
        flags_reject("--json belongs to inspect");
}

int checkpoint_command(int argc, char **argv) {
    checkpoint_request asked = {0};
    const flag flags[] = {
        FLAG("json", NULL, "inspect: print the manifest", .on = &asked.as_json),
        FLAG("out", "FILE", "merge: the safetensors file to write", .text = &asked.out),
        FLAG("optimizer", NULL, "merge: also the optimizer's state", .on = &asked.with_optimizer),
    };
    int operand = flags_parse(
        &(command_line){
            .usage = "checkpoint inspect|verify|merge DIR [OPTIONS]",
            .about = "Shows a checkpoint, checks its checksums, or joins its shards in one "
                     "file.\nIf DIR holds several, as hptrain's --out does, it takes that with "
                     "the most steps.",
            .flags = flags,
            .flag_count = COUNT_OF(flags)},
        argc, argv);
    if (operand + 2 != argc)
        flags_reject("checkpoint needs inspect, verify or merge, and then a folder");
    asked.action = argv[operand];
    check_request(&asked);
    file_path folder;
    manifest found = {0};
    failure why;
    bool is_done = locate(argv[operand + 1], &folder, &why) &&
                   manifest_read(&found, folder.text, &why) && run_action(&asked, &found, &why);
    manifest_close(&found);
    if (!is_done)
        log_line(LOG_LEVEL_ERROR, "%s", why.text);
    return is_done ? EXIT_SUCCESS : EXIT_FAILURE;
}
