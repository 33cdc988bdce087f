/* Rewrites a message of any common kind with the keys, roles and values that templates expect. */
#include "data/records/message.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/files/python_json.h"
#include "common/text/text.h"
#include "data/records/python_literal.h"
#include "data/records/record.h"

/* The role of ShareGPT's messages whose value is a call of a tool. */
#define CALLING_ROLE "function_call"

typedef struct role_name {
    const char *given;
    const char *role;
} role_name;

static const role_name ROLES[] = {{"system", "system"},
                                  {"developer", "developer"},
                                  {"user", "user"},
                                  {"human", "user"},
                                  {"assistant", "assistant"},
                                  {"gpt", "assistant"},
                                  {"chatgpt", "assistant"},
                                  {"model", "assistant"},
                                  {"bot", "assistant"},
                                  {"ai", "assistant"},
                                  {"bing", "assistant"},
                                  {"bard", "assistant"},
                                  {CALLING_ROLE, "assistant"},
                                  {"tool", "tool"},
                                  {"observation", "tool"},
                                  {"function", "tool"},
                                  {"function_response", "tool"},
                                  {"ipython", "ipython"}};

/* Whether a text is a word, in any letter case and between any spaces. */
static bool is_word(const char *text, const char *word) {
    size_t length = strlen(word);
    text += strspn(text, " ");
    return strncasecmp(text, word, length) == 0 && !text[length + strspn(text + length, " ")];
}

static const char *find_role(const char *given) {
    for (size_t i = 0; i < COUNT_OF(ROLES); i++)
        if (is_word(given, ROLES[i].given))
            return ROLES[i].role;
    return NULL;
}

static bool is_text(const json_t *value, const char *text) {
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

json_t *message_create(const char *role, json_t *content) {
    return json_pack("{ss sO}", "role", role, "content", content);
}

bool message_has_role(const json_t *self, const char *role) {
    return is_text(json_object_get(self, "role"), role);
}

bool message_has_known_role(const json_t *self) {
    return find_role(json_string_value(json_object_get(self, "role"))) != NULL;
}

static bool is_off(const json_t *value) {
    const char *text = json_string_value(value);
    if (text)
        return is_word(text, "false") || is_word(text, "0") || is_word(text, "0.0");
    return json_is_false(value) || (json_is_number(value) && json_number_value(value) == 0);
}

bool message_may_train(const json_t *self) {
    return !is_off(json_object_get(self, "weight")) && !is_off(json_object_get(self, "train")) &&
           !is_off(json_object_get(self, "loss"));
}

json_t *message_unquote(json_t *value, const char *name, failure *complaint) {
    if (!json_is_string(value))
        return json_incref(value);
    const char *text = json_string_value(value);
    failure why;
    json_t *parsed = python_json_parse(text, json_string_length(value), 0, "it", &why);
    if (!parsed && *text == '[')
        parsed = python_literal_parse(text, json_string_length(value));
    if (!parsed &&
        (strncmp(text, "[{'", strlen("[{'")) == 0 || strncmp(text, "['{", strlen("['{")) == 0))
        failure_format(complaint,
                       "has \"%s\" as Python prints a list, but cut off or with more than plain "
                       "values; write it with json.dumps",
                       name);
    else if (!parsed)
        failure_format(complaint, "has a text as its \"%s\", where a list is needed, and %s", name,
                       why.text);
    return parsed;
}

void message_drop_nulls(json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        message_drop_nulls(json_array_get(value, i));
    const char *key;
    json_t *inner;
    void *next;
    json_object_foreach_safe(value, next, key, inner) {
        if (json_is_null(inner))
            json_object_del(value, key);
        else
            message_drop_nulls(inner);
    }
}

/* ---- Its content ---- */

/* The text of one part of a content: a string, or {"type": "text", "text": ...}. */
static record_part text_of_part(const json_t *part) {
    return record_part_of(json_is_string(part) ? part : json_object_get(part, "text"));
}

static json_t *join_parts(const json_t *parts, size_t length) {
    char *text = malloc(length + 1);
    if (!text)
        return NULL;
    char *end = text;
    for (size_t i = 0; i < json_array_size(parts); i++) {
        record_part part = text_of_part(json_array_get(parts, i));
        end = mempcpy(end, part.bytes, part.length);
    }
    json_t *joined = json_stringn_nocheck(text, length);
    free(text);
    return joined;
}

static bool set(json_t *root, const char *key, json_t *new_value, failure *complaint) {
    return json_object_set_new(root, key, new_value) == 0 ||
           FAIL(complaint, "does not fit in memory");
}

/* Makes the content one string. What a tool answers may be any value, which a template prints. */
static bool read_content(json_t *self, message_style style, failure *complaint) {
    const json_t *content = json_object_get(self, "content");
    bool is_result = message_has_role(self, "tool") || message_has_role(self, "ipython");
    if (!content || json_is_string(content) ||
        (is_result && !is_text(json_object_get(json_array_get(content, 0), "type"), "text")))
        return true;
    if (json_is_number(content)) {
        phrase digits = json_is_real(content)
                            ? phrase_number(json_real_value(content))
                            : phrase_format("%" JSON_INTEGER_FORMAT, json_integer_value(content));
        return set(self, "content", json_string(digits.text), complaint);
    }
    if (!json_is_array(content))
        return FAIL(complaint, "has a content that is neither a text nor a list of texts");
    size_t length = 0;
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        const char *type = json_string_value(json_object_get(part, "type"));
        if (!text_of_part(part).bytes)
            return FAIL(complaint, "has a part of the type \"%.50s\", and only text can train",
                        type ? type : "?");
        length += text_of_part(part).length;
    }
    json_t *text = join_parts(content, length);
    if (style.keeps_parts)
        text = json_pack("[{ss so}]", "type", "text", "text", text);
    return set(self, "content", text, complaint);
}

/* ---- Its calls of tools ---- */

/* OpenAI's format has a call's arguments as JSON in a string, which a template's tojson would quote
 * once more. A string that spells no object stays as it is. */
static void unquote_arguments(json_t *call) {
    json_t *function = json_object_get(call, "function");
    json_t *holder = json_is_object(function) ? function : call;
    json_t *parsed = message_unquote(json_object_get(holder, "arguments"), "", &(failure){""});
    if (json_is_object(parsed))
        json_object_set(holder, "arguments", parsed);
    json_decref(parsed);
}

/* Makes the tool_calls of one bare call, {"name": ..., "arguments": ...}, or of a list of them. */
static bool wrap_calls(json_t *self, const char *key, failure *complaint) {
    json_t *bare = message_unquote(json_object_get(self, key), CALLING_ROLE, complaint);
    if (!bare)
        return false;
    json_t *calls = json_array();
    for (size_t i = 0; i == 0 || i < json_array_size(bare); i++)
        json_array_append_new(calls,
                              json_pack("{ss sO}", "type", "function", "function",
                                        json_is_array(bare) ? json_array_get(bare, i) : bare));
    json_decref(bare);
    json_object_del(self, key);
    return set(self, "tool_calls", calls, complaint);
}

static bool read_calls(json_t *self, message_style style, failure *complaint) {
    if (!record_value_is_blank(json_object_get(self, CALLING_ROLE)) &&
        !wrap_calls(self, CALLING_ROLE, complaint))
        return false;
    if (record_value_is_blank(json_object_get(self, "tool_calls"))) {
        json_object_del(self, "tool_calls");
        return true;
    }
    json_t *calls = message_unquote(json_object_get(self, "tool_calls"), "tool_calls", complaint);
    if (!calls || !set(self, "tool_calls", calls, complaint))
        return false;
    if (!json_is_array(calls))
        return FAIL(complaint, "has \"tool_calls\" that are not a list");
    for (size_t i = 0; style.calls != STYLE_TEXT_ARGUMENTS && i < json_array_size(calls); i++)
        unquote_arguments(json_array_get(calls, i));
    return true;
}

/* ---- Its keys ---- */

static const char *usual_key(const char *key) {
    if (is_word(key, "role") || is_word(key, "from"))
        return "role";
    return is_word(key, "content") || is_word(key, "value") ? "content" : key;
}

/* Copies the keys that have a value. */
static bool copy_keys(json_t *self, json_t *given, failure *complaint) {
    const char *key;
    json_t *value;
    json_object_foreach (given, key, value)
        if (!json_is_null(value) && !set(self, usual_key(key), json_deep_copy(value), complaint))
            return false;
    return true;
}

static bool read_role(json_t *self, failure *complaint) {
    const char *given = json_string_value(json_object_get(self, "role"));
    if (!given)
        return FAIL(complaint, "has no \"role\" or \"from\"");
    const char *role = find_role(given);
    if (is_word(given, CALLING_ROLE) && json_object_get(self, "content") &&
        !wrap_calls(self, "content", complaint))
        return false;
    return !role || set(self, "role", json_string(role), complaint);
}

/* Only the assistant can do without a content: it may call tools, or only think. */
static bool check_has_content(json_t *self, message_style style, failure *complaint) {
    if (json_object_get(self, "content"))
        return true;
    bool says_more = json_object_get(self, "tool_calls") || json_object_get(self, "thinking") ||
                     json_object_get(self, "reasoning_content");
    if (!says_more || !message_has_role(self, "assistant"))
        return FAIL(complaint, "has no \"content\" or \"value\"");
    return style.calls == STYLE_USUAL || set(self, "content", json_string(""), complaint);
}

json_t *message_read(json_t *given, message_style style, failure *complaint) {
    if (!json_is_object(given)) {
        failure_format(complaint, "is not an object with a \"role\" and a \"content\"");
        return NULL;
    }
    json_t *self = json_object();
    if (copy_keys(self, given, complaint) && read_role(self, complaint) &&
        read_content(self, style, complaint) && read_calls(self, style, complaint) &&
        check_has_content(self, style, complaint))
        return self;
    json_decref(self);
    return NULL;
}
