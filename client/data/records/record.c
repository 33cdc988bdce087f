/* Tells what the keys and values of a record are. */
#include "data/records/record.h"

#include <string.h>
#include <strings.h>

/* The keys that hold an example's answer, with spaces between them. */
static const char ANSWER_KEYS[] =
    "completion completions output outputs response responses reply answer answers target targets "
    "solution assistant toolcalls chosen "
    "outputtext targettext completiontext responsetext answertext assistantresponse";

/* The keys of its other parts. Any further key only describes it. */
static const char OTHER_KEYS[] =
    "text prompt messages conversations conversation "
    "system systemprompt systemmessage systeminstruction systeminstructions developer "
    "user userprompt usermessage userinput human inputtext sourcetext prompttext questiontext "
    "instruction instructions input inputs prompts question query problem context document passage "
    "history prefix suffix choices tools functions image images summary translation rejected "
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

bool record_is_known_key(const char *key, size_t length) {
    return is_among(key, length, OTHER_KEYS) || is_among(key, length, ANSWER_KEYS);
}

const char *record_find_answer_key(const record *self) {
    const char *key;
    json_t *value;
    json_object_foreach (self->root, key, value)
        if (value != self->fields.values[FIELD_MESSAGES] && !record_value_is_blank(value) &&
            is_among(key, strlen(key), ANSWER_KEYS))
            return key;
    return NULL;
}

record_part record_part_of(const json_t *string) {
    return (record_part){.bytes = json_string_value(string), .length = json_string_length(string)};
}

bool record_value_is_blank(const json_t *value) {
    return !value || json_is_null(value) || (json_is_string(value) && !json_string_length(value)) ||
           (json_is_array(value) && !json_array_size(value)) ||
           (json_is_object(value) && !json_object_size(value));
}

bool record_is_conversation(const record *self) {
    return self->shape >= SHAPE_PAIR_OF_TURNS;
}

bool record_uses(const record *self, record_field field) {
    switch (field) {
    case FIELD_TEXT:
        return self->shape == SHAPE_TEXT;
    case FIELD_PROMPT:
    case FIELD_COMPLETION:
        return self->shape == SHAPE_PAIR || self->shape == SHAPE_PAIR_OF_TURNS;
    case FIELD_MESSAGES:
        return self->shape == SHAPE_MESSAGES;
    case FIELD_SYSTEM:
    case FIELD_TOOLS:
        return record_is_conversation(self);
    default:
        return self->shape == SHAPE_EXCHANGE;
    }
}
