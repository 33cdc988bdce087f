/* Looks for keys of a record that hold a part of its example, and that training would leave out. */
#include "data/records/record_keys.h"

#include <ctype.h>
#include <string.h>

/* A string of fewer bytes than this may lie in a text by chance. */
enum { TELLING_BYTES = 20 };

/* Looks for a string in what is left of a text, and moves past it. `evidence` grows by the string's
 * length, and by enough that any two strings are telling. */
static bool skip_past(record_part *rest, const json_t *string, size_t *evidence) {
    record_part part = record_part_of(string);
    const char *found = part.bytes && rest->bytes
                            ? memmem(rest->bytes, rest->length, part.bytes, part.length)
                            : NULL;
    if (!found)
        return false;
    rest->length -= (size_t)(found - rest->bytes) + part.length;
    rest->bytes = found + part.length;
    *evidence += (size_t)max_i64((int64_t)part.length, TELLING_BYTES / 2);
    return true;
}

/* Whether a text has a string, or the contents of a conversation's messages in their order. */
static bool holds(record_part text, const json_t *value, size_t *evidence) {
    if (!json_is_array(value))
        return skip_past(&text, value, evidence);
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *message = json_array_get(value, i);
        const json_t *content = json_object_get(message, "content");
        if (!skip_past(&text, content ? content : json_object_get(message, "value"), evidence))
            return false;
    }
    return true;
}

/* Whether one of some values is, or has as a message's content, a text with the string in it. */
static bool is_said_in(const json_t *values, const json_t *string, size_t *evidence) {
    if (json_is_string(values))
        return holds(record_part_of(values), string, evidence);
    for (size_t i = 0; i < json_array_size(values); i++)
        if (is_said_in(json_object_get(json_array_get(values, i), "content"), string, evidence))
            return true;
    return false;
}

/* Whether a value says nothing that the record does not: it is a field from which the record was
 * rendered, or the "text" that was rendered from the record. */
static bool repeats(const record *self, const json_t *value, size_t *evidence) {
    json_t *const *values = self->fields.values;
    record_part rest = record_part_of(value);
    if (value != values[FIELD_TEXT]) {
        for (record_field field = 0; field < FIELD_COUNT; field++)
            if (record_uses(self, field) && is_said_in(values[field], value, evidence))
                return true;
        return false;
    }
    if (self->shape == SHAPE_MESSAGES)
        return holds(rest, values[FIELD_MESSAGES], evidence);
    bool is_exchange = self->shape == SHAPE_EXCHANGE;
    return skip_past(&rest, values[is_exchange ? FIELD_USER : FIELD_PROMPT], evidence) &&
           skip_past(&rest, values[is_exchange ? FIELD_ASSISTANT : FIELD_COMPLETION], evidence);
}

static bool is_used(const record *self, const char *key) {
    for (record_field field = 0; field < FIELD_COUNT; field++)
        if (self->fields.keys[field] == key && record_uses(self, field))
            return true;
    return false;
}

const char *record_find_lost_key(const record *self) {
    const char *first = NULL;
    size_t evidence = 0;
    const char *key;
    json_t *value;
    json_object_foreach (self->root, key, value) {
        if (is_used(self, key) || record_value_is_blank(value) ||
            !record_is_known_key(key, strlen(key)))
            continue;
        first = first ? first : key;
        if (!repeats(self, value, &evidence))
            return key;
    }
    return evidence < TELLING_BYTES ? first : NULL;
}

/* Whether a string looks like a sentence. Some scripts have no spaces, and none of those is ASCII.
 */
static bool is_prose(record_part text) {
    for (size_t i = 0; text.length >= TELLING_BYTES && i < text.length; i++)
        if (text.bytes[i] == ' ' || !isascii(text.bytes[i]))
            return true;
    return false;
}

const char *record_find_unused_prose(const record *self) {
    size_t evidence = 0;
    const char *key;
    json_t *value;
    json_object_foreach (self->root, key, value) {
        if (is_prose(record_part_of(value)) && !is_used(self, key) &&
            !(record_is_known_key(key, strlen(key)) && repeats(self, value, &evidence)))
            return key;
    }
    return NULL;
}
