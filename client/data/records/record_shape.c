/* Finds a record's shape from its keys, and refuses one whose meaning training would change. */
#include "data/records/record_shape.h"

#include <ctype.h>
#include <strings.h>

#include "common/text/text.h"
#include "data/records/conversation.h"
#include "data/records/record_keys.h"

#define SHAPES                                                                        \
    "a record needs \"text\", or \"prompt\" and \"completion\", or \"messages\", or " \
    "\"instruction\" and \"output\""

/* The value of a key in any letter case, or NULL. */
static json_t *get(json_t *root, const char *name) {
    json_t *found = json_object_get(root, name);
    for (void *at = json_object_iter(root); at && !found; at = json_object_iter_next(root, at))
        if (strcasecmp(json_object_iter_key(at), name) == 0)
            found = json_object_iter_value(at);
    return found;
}

static phrase list_keys(json_t *root) {
    phrase keys = {""};
    const char *key;
    json_t *value;
    json_object_foreach (root, key, value)
        text_append(keys.text, sizeof keys.text, "%s\"%s\"", *keys.text ? ", " : "", key);
    return *keys.text ? keys : phrase_format("no keys");
}

static bool is_filled(const record *self, record_field field) {
    return !record_value_is_blank(self->fields.values[field]);
}

/* Whether the record has two fields, and with `needs_value` something in one of them. */
static bool has_both(const record *self, record_field first, record_field second,
                     bool needs_value) {
    return self->fields.values[first] && self->fields.values[second] &&
           (!needs_value || is_filled(self, first) || is_filled(self, second));
}

static record_shape shape_of_pair(const record *self, bool has_template) {
    const record_fields *fields = &self->fields;
    const json_t *prompt = fields->values[FIELD_PROMPT];
    const json_t *completion = fields->values[FIELD_COMPLETION];
    bool has_turns = fields->is_named[FIELD_SYSTEM] || fields->is_named[FIELD_TOOLS] ||
                     json_is_object(json_array_get(prompt, 0)) ||
                     json_is_object(json_array_get(completion, 0)) ||
                     (conversation_is_spelled_in(prompt) &&
                      (has_template || conversation_is_spelled_in(completion)));
    return has_turns ? SHAPE_PAIR_OF_TURNS : SHAPE_PAIR;
}

/* Sets the shape that the user's names of columns ask for, if the record has any of those. */
static bool take_named_shape(record *self, bool has_template) {
    const bool *is_named = self->fields.is_named;
    if (is_named[FIELD_TEXT])
        self->shape = SHAPE_TEXT;
    else if (is_named[FIELD_PROMPT] || is_named[FIELD_COMPLETION])
        self->shape = shape_of_pair(self, has_template);
    else if (is_named[FIELD_MESSAGES])
        self->shape = SHAPE_MESSAGES;
    else if (is_named[FIELD_USER] || is_named[FIELD_INPUT] || is_named[FIELD_ASSISTANT] ||
             is_named[FIELD_HISTORY])
        self->shape = SHAPE_EXCHANGE;
    else
        return false;
    return true;
}

/* Sets the shape of a text, or of a prompt and its completion, if the record has those keys. */
static bool take_plain_shape(record *self, bool has_template) {
    bool has_text = self->fields.values[FIELD_TEXT] != NULL;
    bool is_pair = has_both(self, FIELD_PROMPT, FIELD_COMPLETION, has_text);
    self->shape = is_pair ? shape_of_pair(self, has_template) : SHAPE_TEXT;
    return is_pair || has_text;
}

/* Sets the shape that the usual keys give, if any. */
static bool take_usual_shape(record *self, bool has_template) {
    bool is_plain = take_plain_shape(self, has_template);
    bool is_rendered =
        is_plain && !has_template && !record_is_conversation(self) && !record_find_lost_key(self);
    if (is_rendered)
        return true;
    const json_t *messages = self->fields.values[FIELD_MESSAGES];
    bool has_pair = has_both(self, FIELD_PROMPT, FIELD_COMPLETION, true);
    bool is_exchange = !has_pair && has_both(self, FIELD_USER, FIELD_ASSISTANT, is_plain);
    if (is_filled(self, FIELD_MESSAGES) || (messages && !is_plain && !is_exchange))
        self->shape = SHAPE_MESSAGES;
    else if (is_exchange)
        self->shape = SHAPE_EXCHANGE;
    return is_plain || messages || is_exchange;
}

static bool check_field(const record *self, const record_columns *columns, record_field field,
                        failure *complaint) {
    const json_t *value = self->fields.values[field];
    const char *named = columns->names[field];
    if (!record_uses(self, field))
        return true;
    if (named && !self->fields.is_named[field])
        return FAIL(complaint, "has no \"%s\", but only %.150s", named, list_keys(self->root).text);
    if (!value)
        return FAIL(complaint, "has %.150s; --columns has to name the %s too",
                    list_keys(self->root).text, record_field_name(field));
    return record_is_conversation(self) || json_is_string(value) ||
           FAIL(complaint, "has a \"%s\" that is not a string", self->fields.keys[field]);
}

static bool check_fields(const record *self, const record_columns *columns, failure *complaint) {
    static const record_field NEEDED[] = {FIELD_TEXT, FIELD_PROMPT, FIELD_COMPLETION, FIELD_USER,
                                          FIELD_ASSISTANT};
    if (record_uses(self, FIELD_COMPLETION) && json_is_false(get(self->root, "label")))
        return FAIL(complaint, "has a \"label\" of false, which marks a completion to avoid, and "
                               "training would teach it; remove such records");
    for (size_t i = 0; i < COUNT_OF(NEEDED); i++)
        if (!check_field(self, columns, NEEDED[i], complaint))
            return false;
    return true;
}

/* Lists of messages are whole examples, so what else their record has only describes them. */
static bool check_other_keys(const record *self, failure *complaint) {
    if (!record_value_is_blank(get(self->root, "images")) ||
        !record_value_is_blank(get(self->root, "image")))
        return FAIL(complaint, "has an image, and only text can train");
    bool has_list = self->shape == SHAPE_MESSAGES || self->shape == SHAPE_PAIR_OF_TURNS;
    const char *lost = has_list ? NULL : record_find_lost_key(self);
    if (!lost)
        return true;
    const char *const *keys = self->fields.keys;
    phrase used = phrase_format("\"text\"");
    if (self->shape == SHAPE_PAIR)
        used = phrase_format("\"prompt\" and \"completion\"");
    if (self->shape == SHAPE_EXCHANGE)
        used = phrase_format("\"%s\" and \"%s\"", keys[FIELD_USER], keys[FIELD_ASSISTANT]);
    return FAIL(complaint,
                "has \"%s\" beside %s, which training would leave out; write it into %s, remove "
                "the key, or name the keys that train with --columns",
                lost, used.text, used.text);
}

/* Whether a record is a whole table, as {"prompt": {"0": ..., "1": ...}, ...} is. */
static bool has_only_columns(json_t *root) {
    const char *key;
    json_t *value;
    json_object_foreach (root, key, value) {
        const char *row = json_object_iter_key(json_object_iter(value));
        if (!row || !isdigit((unsigned char)*row))
            return false;
    }
    return json_object_size(root) > 0;
}

/* Whether a record is a whole table, as {"prompt": ["a", "b"], "completion": ["c", "d"]} is. */
static bool has_only_lists_of_cells(json_t *root) {
    size_t rows = json_array_size(json_object_iter_value(json_object_iter(root)));
    const char *key;
    json_t *value;
    json_object_foreach (root, key, value)
        if (json_array_size(value) != rows || json_is_object(json_array_get(value, 0)))
            return false;
    return rows > 1 && json_object_size(root) > 1;
}

/* Refuses a record of no known shape that has a list of messages, or of records, under some key. */
static bool check_is_no_wrapper(json_t *root, failure *complaint) {
    const char *key;
    json_t *value;
    json_object_foreach (root, key, value) {
        json_t *first = json_array_get(value, 0);
        bool is_message = get(first, "role") || get(first, "from");
        if (is_message && !get(first, "content") && !get(first, "value"))
            return FAIL(complaint,
                        "has messages in \"%.50s\" with %.100s but no \"content\"; write them as "
                        "{\"messages\": [{\"role\": ..., \"content\": ...}, ...]}",
                        key, list_keys(first).text);
        if (is_message)
            return FAIL(
                complaint,
                "has messages in \"%.50s\"; to train on those, give --columns messages=%.50s", key,
                key);
        if (get(first, "messages") || get(first, "conversations") || get(first, "instruction") ||
            get(first, "prompt"))
            return FAIL(complaint, "has its records inside \"%.50s\"; write that list alone", key);
    }
    return true;
}

bool record_read(json_t *value, record_columns *columns, bool has_template, record *out,
                 failure *complaint) {
    if (!json_is_object(value))
        return FAIL(complaint, "is not a JSON object; " SHAPES);
    if (has_only_columns(value) || has_only_lists_of_cells(value))
        return FAIL(complaint, "is a whole table by columns; in pandas, write it with "
                               "to_json(path, orient=\"records\")");
    *out = (record){.root = value, .fields = record_columns_find(columns, value)};
    if (take_named_shape(out, has_template))
        return check_fields(out, columns, complaint);
    if (take_usual_shape(out, has_template))
        return check_fields(out, columns, complaint) && check_other_keys(out, complaint);
    if (get(value, "role") && get(value, "content"))
        return FAIL(complaint, "is one message; a conversation is {\"messages\": [...]}");
    const char *missing = record_columns_find_missing(columns);
    if (missing)
        return FAIL(complaint, "has no \"%s\", but only %.150s", missing, list_keys(value).text);
    return check_is_no_wrapper(value, complaint) &&
           FAIL(complaint,
                "has %.150s; " SHAPES ", or name its keys as in --columns "
                "user=question,assistant=answer",
                list_keys(value).text);
}
