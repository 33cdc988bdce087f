/* Reads the authorized keys, and finds one for every message that comes over TCP. */
#include "daemon/auth/keyring.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/program/lines.h"
#include "common/program/must.h"

#define BLANKS " \t"

/* Compares keys or entries alike, as an entry begins with its key. */
static int compare_keys(const void *a, const void *b) {
    return strcmp(a, b);
}

const keyring_entry *keyring_find(const keyring *self, const char *key) {
    keyring_entry **found = tfind(key, &self->by_key, compare_keys);
    return found ? *found : NULL;
}

static bool read_entry(line_reader *lines, char *line, keyring_entry *out) {
    char *rest;
    const char *name = strtok_r(line, BLANKS, &rest);
    const char *role = strtok_r(NULL, BLANKS, &rest);
    const char *word = strtok_r(NULL, BLANKS, &rest);
    if (!word || strtok_r(NULL, BLANKS, &rest))
        return lines_fail(lines, "write a name, the role user or admin, and a public key");
    if (!text_is_name(name) || *name == '(')
        return lines_fail(lines,
                          "a name is 1 to %d bytes of printable UTF-8, and does not begin with (",
                          NAME_SIZE - 1);
    out->is_admin = strcasecmp(role, "admin") == 0;
    if (!out->is_admin && strcasecmp(role, "user") != 0)
        return lines_fail(lines, "the second word is the role, user or admin");
    curve_key key;
    failure cause;
    if (!key_parse_public(word, &key, &cause))
        return lines_fail(lines, "%s", cause.text);
    text_copy(out->key, sizeof out->key, key_to_wire(&key).text);
    text_copy(out->name, sizeof out->name, name);
    return true;
}

static void add_entry(keyring *self, line_reader *lines, char *line) {
    keyring_entry *added = must_allocate(1, sizeof *added);
    list_append(&self->entries, added);
    if (!read_entry(lines, line, added))
        return;
    const keyring_entry *first =
        *(keyring_entry **)must(tsearch(added, &self->by_key, compare_keys));
    if (first != added)
        lines_fail(lines, "this key is listed already, for %s", first->name);
}

bool keyring_load(keyring *out, const char *path, failure *why) {
    *out = (keyring){0};
    line_reader lines;
    lines_open(&lines, path, "#", why);
    for (char *line; (line = lines_next(&lines));)
        add_entry(out, &lines, line);
    return lines_close(&lines);
}

static void leave_alone(void *entry) {
    (void)entry;
}

void keyring_clear(keyring *self) {
    tdestroy(self->by_key, leave_alone);
    self->by_key = NULL;
    list_clear(&self->entries, free);
}
