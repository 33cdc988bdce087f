/* Reads a data set's configurations from the YAML at the top of its README.md, in the block style
 * that the hub's tools write:
 *
 *     configs:
 *     - config_name: main
 *       default: true
 *       data_files:
 *       - split: train
 *         path: main/train-*
 */
#include "data/files/hub_folder.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "io/text_reader.h"

#define VALUE_EDGES " \"'[],"
#define DIGITS "[0-9][0-9][0-9][0-9][0-9]"
#define SHARD_NUMBERS "-00000-of-00000"

enum { COMMIT_DIGITS = 40, SHARD_DIGITS = 5, DECIMAL = 10 };

file_path hub_folder_resolve(const char *path) {
    char commit[COMMIT_DIGITS + 1] = "";
    input_file reference;
    failure why;
    bool is_read =
        input_open(&reference, path_in(path, "refs/main").text, &why) &&
        input_read(&reference, 0, commit, (size_t)min_i64(reference.size, COMMIT_DIGITS), &why);
    input_close(&reference);
    commit[strspn(commit, "0123456789abcdef")] = '\0';
    file_path snapshot = path_in(path_in(path, "snapshots").text, commit);
    return is_read && *commit && path_is_folder(snapshot.text) ? snapshot : path_format("%s", path);
}

/* ---- Configurations ---- */

/* One item of the list `configs`. */
typedef struct configuration {
    const char *start;
    const char *end;
    phrase name;
    phrase first_pattern;
    bool is_default;
} configuration;

static const char *next_line(const char *line) {
    line += strcspn(line, "\n");
    return line + (*line == '\n');
}

/* What follows a key such as "path:" in a line, or NULL if the line has another. */
static const char *value_of(const char *line, const char *key) {
    line += strspn(line, " -");
    return strncmp(line, key, strlen(key)) == 0 ? line + strlen(key) : NULL;
}

/* Takes the next scalar of a line, which may have a list of them. Empty at the line's end. */
static phrase take_scalar(const char **at) {
    const char *start = *at + strspn(*at, VALUE_EDGES);
    size_t length = strcspn(start, "\"',]\r\n");
    *at = start + length;
    while (length > 0 && start[length - 1] == ' ')
        length--;
    return phrase_format("%.*s", (int)length, start);
}

/* Where a line has its patterns of files, or NULL if it has none. */
static const char *find_patterns(const char *line) {
    static const char *const KEYS[] = {"path:", "data_files:", "data_dir:"};
    for (size_t i = 0; i < COUNT_OF(KEYS); i++)
        if (value_of(line, KEYS[i]))
            return value_of(line, KEYS[i]);
    return line[strcspn(line, ":#\n")] == '\n' ? value_of(line, "") : NULL;
}

/* An item goes on while its lines are indented further than its dash. */
static configuration read_configuration(const char *start) {
    configuration found = {.start = start, .end = next_line(start)};
    while (strspn(found.end, " \n") > strspn(start, " ") && found.end[strspn(found.end, " ")])
        found.end = next_line(found.end);
    for (const char *line = start; line < found.end; line = next_line(line)) {
        const char *name = value_of(line, "config_name:");
        const char *flag = value_of(line, "default:");
        const char *patterns = find_patterns(line);
        if (name)
            found.name = take_scalar(&name);
        if (patterns && !*found.first_pattern.text)
            found.first_pattern = take_scalar(&patterns);
        found.is_default |= flag && strcasecmp(take_scalar(&flag).text, "true") == 0;
    }
    found.is_default |= strcmp(found.name.text, "default") == 0;
    return found;
}

static bool has_file(const configuration *self, const char *name) {
    for (const char *line = self->start; line < self->end; line = next_line(line)) {
        const char *patterns = find_patterns(line);
        for (phrase next; patterns && *(next = take_scalar(&patterns)).text;)
            if (fnmatch(next.text, name, FNM_LEADING_DIR) == 0)
                return true;
    }
    return false;
}

/* False if the configuration has none of the files. */
static bool keep_only(const configuration *self, corpus_file *files, size_t count) {
    bool has_any = false;
    for (size_t i = 0; i < count && !has_any; i++)
        has_any = has_file(self, files[i].name);
    for (size_t i = 0; i < count && has_any; i++)
        if (!has_file(self, files[i].name))
            files[i].role = FILE_UNUSED;
    return has_any;
}

/* A download often has only one configuration's files. That one is then meant. */
static bool choose(hp_ctx *c, const char *folder, const char *card, corpus_file *files,
                   size_t count) {
    const char *list = strncmp(card, "---\n", strlen("---\n")) ? NULL : strstr(card, "\nconfigs:");
    if (!list || list > strstr(card, "\n---"))
        return true;
    configuration first = {0};
    phrase names = {""};
    size_t present = 0;
    for (const char *item = next_line(list + 1); value_of(item, "") > item && item[1] != '-';) {
        configuration next = read_configuration(item);
        item = next.end;
        if (next.is_default && keep_only(&next, files, count))
            return true;
        bool is_present = false;
        for (size_t i = 0; i < count && !is_present; i++)
            is_present = has_file(&next, files[i].name);
        if (is_present && present++ == 0)
            first = next;
        if (is_present)
            text_append(names.text, sizeof names.text, "%s%s", present > 1 ? ", " : "",
                        next.name.text);
    }
    if (present == 1)
        keep_only(&first, files, count);
    return present <= 1 ||
           CTX_FAIL(c, HP_ERROR_FILE,
                    "%s has %zu configurations and no default (%s); give the folder of one, or its "
                    "files, as in '%s'",
                    folder, present, names.text, path_in(folder, first.first_pattern.text).text);
}

bool hub_folder_choose_configuration(hp_ctx *c, const char *folder, corpus_file *files,
                                     size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (strcmp(files[i].name, "README.md") != 0)
            continue;
        text_reader card;
        if (text_reader_open(c, &card, files[i].path) && text_reader_fill_all(c, &card))
            choose(c, folder, card.text, files, count);
        text_reader_close(c, &card);
    }
    return ctx_ok(c);
}

/* ---- Shards ---- */

/* The length of a name before its numbers, as in data/train-00000-of-00002.parquet; or 0. */
static size_t series_length(const char *name) {
    for (const char *dash = strchr(name, '-'); dash; dash = strchr(dash + 1, '-'))
        if (fnmatch("-" DIGITS "-of-" DIGITS "*.parquet", dash, FNM_PATHNAME) == 0)
            return (size_t)(dash - name);
    return 0;
}

bool hub_folder_check_shards(hp_ctx *c, const char *folder, const corpus_file *files, size_t count,
                             bool warns) {
    const corpus_file *first = NULL;
    size_t length = 0;
    long found = 0;
    for (const corpus_file *file = files; file < files + count; file++) {
        size_t own =
            file->role == FILE_TRAINS && !file->is_excluded ? series_length(file->name) : 0;
        if (own == 0)
            continue;
        if (found++ == 0) {
            first = file;
            length = own;
        }
        if (own != length || strncmp(file->name, first->name, length) != 0)
            return CTX_FAIL(c, HP_ERROR_FILE,
                            "%s has several configurations or training splits, such as %.*s and "
                            "%.*s; give the folder of one, or its files, as in '%.*s-*'",
                            folder, (int)length, first->name, (int)own, file->name,
                            (int)(first->name - first->path + (long)length), first->path);
    }
    long named =
        first ? strtol(first->name + length + strlen(SHARD_NUMBERS) - SHARD_DIGITS, NULL, DECIMAL)
              : 0;
    if (warns && found < named)
        ctx_warn(c, "%s has only %ld of the %ld files %.*s-*", folder, found, named, (int)length,
                 first->name);
    return true;
}
