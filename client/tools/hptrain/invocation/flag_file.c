/* Reads the file of --config under the command line, and remembers every flag as it was given, to
 * write it again. It knows the flags only from their table. */
#include "hptrain/invocation/flag_file.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/files/file.h"
#include "common/program/config_file.h"
#include "common/program/must.h"

/* On the command line, each first flag also sets aside the file's line for the second. */
static const char *const REPLACES[][2] = {
    {"steps", "epochs"},
    {"epochs", "steps"},
    {"recompute", "activation-budget"},
    {"activation-budget", "recompute"},
    {"model", "revision"},
    {"out", "no-save"},
    {"no-save", "out"},
    {"no-save", "out-dtype"},
    {"no-save", "checkpoint-every"},
    {"no-save", "keep"},
};

/* A run's flags that change no bit of its state, and need not suit whoever verifies it. */
static const char *const INCIDENTAL[] = {"mesh", "zero",         "pipeline", "stages-per-worker",
                                         "swap", "memory-limit", "metrics",  "device"};

/* These last as long as the program, as argv does. */
static flag flags[FLAGS_MOST];
static list given[FLAGS_MOST];
static size_t flag_count; /* without --config, which comes last */
static list file_texts;

/* The index of a flag, or flag_count if the command has none of this name. */
static size_t find_flag(const char *name) {
    size_t i = 0;
    while (i < flag_count && strcmp(flags[i].name, name) != 0)
        i++;
    return i;
}

/* The word for a path in the name of a flag's value, or NULL. */
static const char *find_path_kind(const flag *entry) {
    static const char *const KINDS[] = {"DIR", "FILE", "PATH"};
    for (size_t i = 0; i < COUNT_OF(KINDS); i++)
        if (strstr(entry->value_name, KINDS[i]))
            return KINDS[i];
    return NULL;
}

static bool takes_path(const flag *entry) {
    return find_path_kind(entry) != NULL;
}

/* A run's own file names another folder once the run is moved or copied, and would then start over
 * there or train the original. But the line may also have been edited, so the user has to choose.
 */
static void check_run_is_in_place(const char *path, const char *out) {
    file_path copy = path_format("%s", path);
    const char *folder = dirname(copy.text);
    if (path_is_same(path, path_in(folder, FLAG_FILE_NAME).text) &&
        path_is_folder(path_in(folder, "checkpoints").text) && !path_is_same(folder, out))
        flags_reject("%s is in a run's folder, but its out is %s; give --out %s to resume this "
                     "run, or another --out to repeat it",
                     path, out, folder);
}

bool flag_file_has(const char *name) {
    return given[find_flag(name)].count > 0;
}

/* Whether the command line has this flag, or one that replaces it. */
static bool is_replaced(const char *name) {
    for (size_t i = 0; i < COUNT_OF(REPLACES); i++)
        if (strcmp(REPLACES[i][1], name) == 0 && flag_file_has(REPLACES[i][0]))
            return true;
    return flag_file_has(name);
}

static void read_file(const char *path, const char *command) {
    bool is_overridden[FLAGS_MOST];
    for (size_t i = 0; i < flag_count; i++)
        is_overridden[i] = is_replaced(flags[i].name);
    const config_form form = {.program = command,
                              .flags = flags,
                              .flag_count = flag_count,
                              .is_overridden = is_overridden,
                              .takes_any_text = true,
                              .takes_path = takes_path};
    failure why;
    if (!config_file_read(path, &form, &file_texts, &why))
        flags_reject("%s", why.text);
    size_t out = find_flag("out");
    if (strcmp(command, "hptrain") == 0 && !is_overridden[out] && given[out].count > 0)
        check_run_is_in_place(path, given[out].items[0]);
}

int flag_file_parse(const command_line *line, const char *command, int argc, char **argv) {
    static const char *path;
    flag_count = line->flag_count;
    for (size_t i = 0; i < flag_count; i++) {
        flags[i] = line->flags[i];
        flags[i].given = &given[i];
    }
    flags[flag_count] = (flag)FLAG(
        "config", "FILE", "lines of NAME = VALUE, named as these flags, which override them",
        .text = &path);
    command_line extended = *line;
    extended.flags = flags;
    extended.flag_count = flag_count + 1;
    int operand = flags_parse(&extended, argc, argv);
    if (path)
        read_file(path, command);
    return operand;
}

void flag_file_read_run(const command_line *training, const char *folder) {
    bool is_overridden[FLAGS_MOST];
    for (size_t i = 0; i < training->flag_count; i++) {
        is_overridden[i] = is_replaced(training->flags[i].name);
        for (size_t k = 0; k < COUNT_OF(INCIDENTAL); k++)
            is_overridden[i] |= strcmp(INCIDENTAL[k], training->flags[i].name) == 0;
    }
    const config_form form = {.program = "hptrain",
                              .flags = training->flags,
                              .flag_count = training->flag_count,
                              .is_overridden = is_overridden,
                              .takes_any_text = true,
                              .takes_path = takes_path};
    file_path path = path_in(folder, FLAG_FILE_NAME);
    failure why;
    if (path_exists(path.text) && !config_file_read(path.text, &form, &file_texts, &why))
        flags_reject("%s", why.text);
}

void flag_file_set(const char *name, const char *value) {
    list *values = &given[find_flag(name)];
    values->count = 0;
    list_append(values, (void *)value);
}

void flag_file_replace(const char *name, const char *old, const char *value) {
    const list *values = &given[find_flag(name)];
    for (size_t i = 0; i < values->count; i++)
        if (strcmp(values->items[i], old) == 0)
            values->items[i] = (void *)value;
}

/* A flag that takes a path or something else, as DIR|NAME does, has a path if that exists. */
static bool is_path(const flag *entry, const char *value) {
    const char *kind = find_path_kind(entry);
    return kind && (path_exists(value) ||
                    (strcmp(entry->value_name, kind) == 0 && strcmp(value, "-") != 0));
}

/* Links stay as they are, since a file's name can decide how it is read. */
static char *make_absolute(const char *path) {
    file_path here;
    if (*path == '/' || !getcwd(here.text, sizeof here.text))
        return must_format("%s", path);
    return must_format("%s/%s", here.text, strncmp(path, "./", 2) == 0 ? path + 2 : path);
}

static void write_flag(FILE *file, const flag *entry, const char *value) {
    if (entry->on) {
        config_file_write_entry(file, entry->name, "true");
        return;
    }
    char *path = is_path(entry, value) ? make_absolute(value) : NULL;
    config_file_write_entry(file, entry->name, path ? path : value);
    free(path);
}

char *flag_file_format(const char *left_out) {
    char *text;
    size_t length;
    FILE *file = must(open_memstream(&text, &length));
    fputs("# This run's flags. `hptrain --config THIS_FILE` resumes it, and with another --out "
          "repeats it.\n",
          file);
    for (size_t i = 0; i < flag_count; i++) {
        if (left_out && strcmp(flags[i].name, left_out) == 0)
            continue;
        for (size_t k = 0; k < given[i].count && (k == 0 || flags[i].texts); k++)
            write_flag(file, &flags[i], given[i].items[k]);
    }
    return must(fclose(file) == 0 ? text : NULL);
}
