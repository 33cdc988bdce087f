/* Finds the key or column that holds each part of a record. */
#include "data/records/record_columns.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

enum { MOST_SYNONYMS = 5 };

typedef struct field_names {
    const char *part;                /* by which the user names its column */
    const char *keys[MOST_SYNONYMS]; /* that it usually has; the first names the part too */
} field_names;

static const field_names NAMES[FIELD_COUNT] = {
    [FIELD_TEXT] = {"text", {"text"}},
    [FIELD_PROMPT] = {"prompt", {"prompt"}},
    [FIELD_COMPLETION] = {"completion", {"completion"}},
    [FIELD_MESSAGES] = {"messages", {"messages", "conversations", "conversation"}},
    [FIELD_USER] = {"user", {"instruction", "user"}},
    [FIELD_INPUT] = {"input", {"input", "context"}},
    [FIELD_ASSISTANT] = {"assistant", {"output", "response", "assistant"}},
    [FIELD_HISTORY] = {"history", {"history"}},
    [FIELD_SYSTEM] = {"system",
                      {"system", "system_prompt", "systemPrompt", "System Prompt",
                       "system_message"}},
    [FIELD_TOOLS] = {"tools", {"tools", "functions"}}};

const char *record_field_name(record_field field) {
    return NAMES[field].part;
}

/* ---- What the user has named ---- */

static char *trim(char *text) {
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    return text + strspn(text, " \t");
}

/* Cuts the first PART=NAME off a list. A comma ends it only if another follows, as a column's name
 * may have commas. */
static char *cut_entry(char **rest) {
    char *entry = *rest;
    char *comma = strchr(entry, ',');
    while (comma && comma[1 + strcspn(comma + 1, ",=")] != '=')
        comma = strchr(comma + 1, ',');
    if (comma)
        *comma = '\0';
    *rest = comma ? comma + 1 : NULL;
    return entry;
}

static record_field find_part(const char *part) {
    record_field field = 0;
    while (field < FIELD_COUNT && strcasecmp(part, NAMES[field].part) != 0 &&
           strcasecmp(part, NAMES[field].keys[0]) != 0)
        field++;
    return field;
}

static bool add_entry(hp_ctx *c, record_columns *self, char *entry, const char *whole) {
    char *equals = strchr(entry, '=');
    if (equals)
        *equals = '\0';
    record_field field = find_part(trim(entry));
    if (!equals || field == FIELD_COUNT || !*trim(equals + 1))
        return CTX_FAIL(c, HP_ERROR_ARGUMENT,
                        "the columns are named as in user=Question,assistant=Answer, not \"%s\"; "
                        "before each = stands text, prompt, completion, messages, system, user, "
                        "input, assistant, history or tools",
                        whole);
    if (self->names[field])
        return CTX_FAIL(c, HP_ERROR_ARGUMENT, "the columns \"%s\" name the %s twice", whole,
                        NAMES[field].part);
    self->names[field] = trim(equals + 1);
    return true;
}

static bool check_one_shape(hp_ctx *c, const record_columns *self, const char *whole) {
    const char *const *has = self->names;
    bool is_pair = has[FIELD_PROMPT] || has[FIELD_COMPLETION];
    bool is_exchange =
        has[FIELD_USER] || has[FIELD_INPUT] || has[FIELD_ASSISTANT] || has[FIELD_HISTORY];
    int shapes = (has[FIELD_TEXT] != NULL) + is_pair + (has[FIELD_MESSAGES] != NULL) + is_exchange;
    return (shapes <= 1 && !(has[FIELD_TEXT] && (has[FIELD_SYSTEM] || has[FIELD_TOOLS]))) ||
           CTX_FAIL(c, HP_ERROR_ARGUMENT,
                    "the columns \"%s\" make no record; name a text, or a prompt and a completion, "
                    "or messages, or a user and an assistant",
                    whole);
}

bool record_columns_parse(hp_ctx *c, record_columns *self, const char *text) {
    *self = (record_columns){.text = text ? memory_copy_text(c, text) : NULL};
    for (char *rest = self->text; rest && ctx_ok(c);)
        add_entry(c, self, cut_entry(&rest), text);
    size_t count = 0;
    for (record_field field = 0; field < FIELD_COUNT; field++)
        if (self->names[field])
            self->listed[count++] = self->names[field];
    return ctx_ok(c) && check_one_shape(c, self, text);
}

void record_columns_destroy(hp_ctx *c, record_columns *self) {
    memory_free(c, self->text);
}

const char *record_columns_find_missing(const record_columns *self) {
    for (record_field field = 0; field < FIELD_COUNT; field++)
        if (self->names[field] && !self->was_found[field])
            return self->names[field];
    return NULL;
}

/* ---- In a record ---- */

static bool is_taken(const record_fields *found, const char *key) {
    for (record_field field = 0; field < FIELD_COUNT; field++)
        if (found->is_named[field] && found->keys[field] == key)
            return true;
    return false;
}

/* Takes the key of this name in any letter case for a field. A value that is null gives way. */
static void take_key(record_fields *found, record_field field, json_t *root, const char *name) {
    void *entry = json_object_iter_at(root, name);
    for (void *at = json_object_iter(root); at && !entry; at = json_object_iter_next(root, at))
        if (strcasecmp(json_object_iter_key(at), name) == 0)
            entry = at;
    if (!entry || (found->values[field] && !json_is_null(found->values[field])))
        return;
    found->values[field] = json_object_iter_value(entry);
    found->keys[field] = json_object_iter_key(entry);
}

record_fields record_columns_find(record_columns *self, json_t *root) {
    record_fields found = {0};
    for (record_field field = 0; field < FIELD_COUNT; field++) {
        if (self->names[field])
            take_key(&found, field, root, self->names[field]);
        found.is_named[field] = found.values[field] != NULL;
        self->was_found[field] |= found.is_named[field];
    }
    for (record_field field = 0; field < FIELD_COUNT; field++) {
        for (size_t i = 0; !found.is_named[field] && i < MOST_SYNONYMS && NAMES[field].keys[i]; i++)
            take_key(&found, field, root, NAMES[field].keys[i]);
        if (!found.is_named[field] && is_taken(&found, found.keys[field]))
            found.values[field] = NULL;
    }
    return found;
}
