/* Finds the text, or the prompt and the completion, of a JSON record. */
#include "data/record.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "common/text/text.h"

#define SHAPES "a record needs \"text\", or \"prompt\" and \"completion\""

/* A string of fewer bytes than this may lie in a text by chance. */
enum { TELLING_BYTES = 20 };

/* The keys under which a conversation has its messages, with spaces between them. */
static const char CONVERSATION_KEYS[] = "messages conversations conversation";

/* The other keys that are part of an example. Any further key only describes it. */
static const char EXAMPLE_KEYS[] =
    "text prompt completion "
    "system systemprompt systemmessage systeminstruction systeminstructions developer "
    "user userprompt usermessage userinput human inputtext sourcetext prompttext questiontext "
    "instruction instructions input inputs prompts question query problem context document passage "
    "history prefix suffix choices tools functions image images "
    "output outputs completions response responses reply answer answers target targets solution "
    "summary translation assistant toolcalls chosen rejected "
    "outputtext targettext completiontext responsetext answertext assistantresponse "
    "reasoning reasoningcontent thinking explanation rationale "
    "inputids lossmask completionmask assistantmasks";

/* "System Prompt", "system_prompt" and "systemPrompt" all spell "systemprompt". */
static bool spells(const char *key, size_t length, const char *word, size_t size) {
    size_t matched = 0;
    for (const char *at = key; at < key + length; at++)
        if (!strchr(" _-", *at) && (matched == size || strncasecmp(at, word + matched++, 1) != 0))
            return false;
    return matched == size;
}

static bool is_among(const char *key, size_t length, const char *words) {
    while (*words) {
        size_t size = strcspn(words, " ");
        if (spells(key, length, words, size))
            return true;
        words += size + (words[size] == ' ');
    }
    return false;
}

static bool is_conversation_key(const char *key, size_t length) {
    return is_among(key, length, CONVERSATION_KEYS);
}

bool record_is_known_key(const char *key, size_t length) {
    return is_conversation_key(key, length) || is_among(key, length, EXAMPLE_KEYS);
}

/* The value of a key in any letter case, or NULL. */
static json_t *get(json_t *fields, const char *name) {
    json_t *found = json_object_get(fields, name);
    for (void *at = json_object_iter(fields); at && !found; at = json_object_iter_next(fields, at))
        if (strcasecmp(json_object_iter_key(at), name) == 0)
            found = json_object_iter_value(at);
    return found;
}

static record_part part_of(const json_t *string) {
    return (record_part){.bytes = json_string_value(string), .length = json_string_length(string)};
}

/* Whether a value is missing, null or empty, as exporters fill the columns that a record lacks. */
static bool is_blank(const json_t *value) {
    return !value || json_is_null(value) || (json_is_string(value) && !json_string_length(value)) ||
           (json_is_array(value) && !json_array_size(value)) ||
           (json_is_object(value) && !json_object_size(value));
}

/* Looks for a string in what is left of a text, and moves past it. `evidence` grows by the string's
 * length, and by enough that any two strings are telling. */
static bool skip_past(record_part *rest, const json_t *string, size_t *evidence) {
    record_part part = part_of(string);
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

/* Whether a value says nothing that the record does not: it is a field from which the record was
 * rendered, or the "text" that was rendered from the record. */
static bool repeats(const record *self, json_t *fields, const json_t *value, size_t *evidence) {
    if (value == get(fields, "text")) {
        record_part rest = part_of(value);
        return skip_past(&rest, get(fields, "prompt"), evidence) &&
               skip_past(&rest, get(fields, "completion"), evidence);
    }
    return holds(self->prompt, value, evidence) || holds(self->text, value, evidence);
}

static bool reject_conversation(failure *complaint, const char *key) {
    return FAIL(complaint,
                "is a conversation, and chat templates are not supported; write its \"%s\" in the "
                "model's chat format as \"prompt\" and \"completion\", or \"text\"",
                key);
}

static bool check_other_keys(json_t *fields, const record *self, failure *complaint) {
    const char *first = NULL;
    const char *lost = NULL;
    size_t evidence = 0;
    const char *key;
    json_t *value;
    json_object_foreach (fields, key, value) {
        const char *bytes = json_string_value(value);
        bool is_used = bytes && (bytes == self->text.bytes || bytes == self->prompt.bytes);
        if (is_used || is_blank(value) || !record_is_known_key(key, strlen(key)))
            continue;
        first = first ? first : key;
        if (!lost && !repeats(self, fields, value, &evidence))
            lost = key;
    }
    if (!lost && evidence < TELLING_BYTES)
        lost = first;
    if (lost && is_conversation_key(lost, strlen(lost)))
        return reject_conversation(complaint, lost);
    const char *used = self->prompt.bytes ? "\"prompt\" and \"completion\"" : "\"text\"";
    return !lost || FAIL(complaint,
                         "has \"%s\" beside %s, which training would leave out; write it into %s, "
                         "or remove the key",
                         lost, used, used);
}

static bool reject_shape(json_t *fields, failure *complaint) {
    phrase keys = {""};
    const char *key;
    json_t *value;
    json_object_foreach (fields, key, value) {
        if (is_conversation_key(key, strlen(key)))
            return reject_conversation(complaint, key);
        text_append(keys.text, sizeof keys.text, "%s\"%s\"", *keys.text ? ", " : "", key);
    }
    bool is_alpaca = get(fields, "instruction") && get(fields, "output");
    return FAIL(complaint, "%shas %.150s; " SHAPES,
                is_alpaca ? "is in Alpaca's format, which is not supported: it " : "",
                *keys.text ? keys.text : "no keys");
}

static bool read_field(json_t *fields, const char *key, record_part *out, failure *complaint) {
    const json_t *value = get(fields, key);
    *out = part_of(value);
    if (json_is_object(json_array_get(value, 0)))
        return reject_conversation(complaint, key);
    return out->bytes || FAIL(complaint, "has a \"%s\" that is not a string", key);
}

bool record_read(json_t *value, record *out, failure *complaint) {
    *out = (record){0};
    if (!json_is_object(value))
        return FAIL(complaint, "is not a JSON object; " SHAPES);
    const json_t *prompt = get(value, "prompt");
    const json_t *completion = get(value, "completion");
    bool has_text = get(value, "text") != NULL;
    if (prompt && completion && !(has_text && is_blank(prompt) && is_blank(completion))) {
        if (json_is_false(get(value, "label")))
            return FAIL(complaint, "has a \"label\" of false, which marks a completion to avoid, "
                                   "and training would teach it; remove such records");
        return read_field(value, "prompt", &out->prompt, complaint) &&
               read_field(value, "completion", &out->text, complaint) &&
               check_other_keys(value, out, complaint);
    }
    if (!has_text)
        return reject_shape(value, complaint);
    return read_field(value, "text", &out->text, complaint) &&
           check_other_keys(value, out, complaint);
}

/* Whether a string looks like a sentence. Some scripts have no spaces, and none of those is ASCII.
 */
static bool is_prose(record_part text) {
    for (size_t i = 0; text.length >= TELLING_BYTES && i < text.length; i++)
        if (text.bytes[i] == ' ' || !isascii(text.bytes[i]))
            return true;
    return false;
}

const char *record_find_unused_prose(json_t *value) {
    const char *key;
    json_t *field;
    json_object_foreach (value, key, field) {
        if (is_prose(part_of(field)) && !record_is_known_key(key, strlen(key)))
            return key;
    }
    return NULL;
}
