/* Gathers the messages and tools of a record: from a list, from a prompt and its completion, or
 * from Alpaca's keys. */
#include "data/records/conversation.h"

#include <fnmatch.h>
#include <string.h>

#include "common/files/python_json.h"
#include "common/text/text.h"
#include "data/records/python_literal.h"

#define VARIABLES_KEY "chat_template_kwargs"

/* Stands between Alpaca's instruction and its input. */
#define INPUT_SEPARATOR "\n\n"

typedef struct conversation_reader {
    conversation *made;
    const record_fields *fields;
    message_style style;
    failure *complaint;
} conversation_reader;

bool conversation_is_spelled_in(const json_t *value) {
    const char *text = json_string_value(value);
    if (!text || text[strspn(text, " \t\r\n")] != '[')
        return false;
    /* Python's list counts even if it cannot be read, so that it is refused and trains as no text.
     */
    if (fnmatch("\\[@({'|'{\")@(role|content|from)['\"]:*", text, FNM_EXTMATCH) == 0)
        return true;
    size_t length = json_string_length(value);
    json_t *list = python_json_parse(text, length, 0, "", &(failure){""});
    list = list ? list : python_literal_parse(text, length);
    const json_t *first = json_array_get(list, 0);
    bool has_message = json_object_get(first, "role") ||
                       (json_object_get(first, "from") && json_object_get(first, "value"));
    json_decref(list);
    return has_message;
}

/* A new reference to the list in a field. NULL after a failure. */
static json_t *read_list(const conversation_reader *self, record_field field) {
    const char *key = self->fields->keys[field];
    json_t *list = message_unquote(self->fields->values[field], key, self->complaint);
    if (!list || json_is_array(list))
        return list;
    json_decref(list);
    failure_format(self->complaint, "has a \"%s\" that is not a list", key);
    return NULL;
}

/* Reads a message into its place. `name` completes "has" in a complaint, as in `a "system"`. */
static bool insert(const conversation_reader *self, size_t place, json_t *given, const char *name) {
    failure why;
    json_t *message = message_read(given, self->style, &why);
    if (!message)
        return FAIL(self->complaint, "has %s that %s", name, why.text);
    return json_array_insert_new(self->made->messages, place, message) == 0 ||
           FAIL(self->complaint, "does not fit in memory");
}

static size_t count_messages(const conversation_reader *self) {
    return json_array_size(self->made->messages);
}

static bool add_list(const conversation_reader *self, record_field field) {
    json_t *list = read_list(self, field);
    bool is_read = list != NULL;
    for (size_t i = 0; is_read && i < json_array_size(list); i++)
        is_read = insert(
            self, count_messages(self), json_array_get(list, i),
            phrase_format("a message, number %zu of \"%s\",", i + 1, self->fields->keys[field])
                .text);
    json_decref(list);
    return is_read;
}

/* Adds a message of a text that came from `field`. The system's comes first, any other last. */
static bool add_text(const conversation_reader *self, const char *role, json_t *text,
                     record_field field) {
    const char *key = self->fields->keys[field];
    if (!text || json_is_null(text))
        return FAIL(self->complaint, "has no value in \"%s\"", key);
    if (field == FIELD_ASSISTANT && json_is_string(json_array_get(text, 1)))
        return FAIL(self->complaint, "has a list of answers in \"%s\"; choose one, or join them",
                    key);
    json_t *message = message_create(role, text);
    if (field == FIELD_ASSISTANT && record_value_is_blank(text)) /* a cell that nobody has filled */
        json_object_set_new(message, "train", json_false());
    bool is_read = insert(self, field == FIELD_SYSTEM ? 0 : count_messages(self), message,
                          phrase_format("a \"%s\"", key).text);
    json_decref(message);
    return is_read;
}

/* Adds a prompt or a completion, which is a list of messages, one message, or the text of one. */
static bool add_half(const conversation_reader *self, record_field field, const char *role) {
    json_t *value = self->fields->values[field];
    if (json_is_object(value))
        return insert(self, count_messages(self), value,
                      phrase_format("a \"%s\"", self->fields->keys[field]).text);
    return json_is_array(value) || conversation_is_spelled_in(value)
               ? add_list(self, field)
               : add_text(self, role, value, field);
}

/* Adds earlier turns: pairs of what the user and the assistant said, or messages. */
static bool add_history(const conversation_reader *self) {
    json_t *list = read_list(self, FIELD_HISTORY);
    bool is_read = list != NULL;
    for (size_t i = 0; is_read && i < json_array_size(list); i++) {
        json_t *entry = json_array_get(list, i);
        is_read = json_array_size(entry) == 2
                      ? add_text(self, "user", json_array_get(entry, 0), FIELD_HISTORY) &&
                            add_text(self, "assistant", json_array_get(entry, 1), FIELD_HISTORY)
                      : insert(self, count_messages(self), entry, "an entry of its history");
    }
    json_decref(list);
    return is_read;
}

static bool add_exchange(const conversation_reader *self) {
    json_t *const *values = self->fields->values;
    json_t *instruction = values[FIELD_USER];
    json_t *input = values[FIELD_INPUT];
    if (!record_value_is_blank(values[FIELD_HISTORY]) && !add_history(self))
        return false;
    bool has_input = !record_value_is_blank(input);
    bool has_both = has_input && !record_value_is_blank(instruction);
    record_field asking = has_input ? FIELD_INPUT : FIELD_USER;
    json_t *question = has_both ? json_pack("[OsO]", instruction, INPUT_SEPARATOR, input)
                                : json_incref(values[asking]);
    bool is_read = add_text(self, "user", question, asking) &&
                   add_text(self, "assistant", values[FIELD_ASSISTANT], FIELD_ASSISTANT);
    json_decref(question);
    return is_read;
}

static bool add_turns(const conversation_reader *self, record_shape shape) {
    if (shape == SHAPE_EXCHANGE)
        return add_exchange(self);
    if (shape == SHAPE_MESSAGES)
        return record_value_is_blank(self->fields->values[FIELD_MESSAGES]) ||
               add_list(self, FIELD_MESSAGES);
    if (!add_half(self, FIELD_PROMPT, "user"))
        return false;
    self->made->first_trained = count_messages(self);
    return add_half(self, FIELD_COMPLETION, "assistant");
}

/* Refuses messages that end before their answer, if that is under a key of its own. */
static bool check_answer_is_inside(const conversation_reader *self, const record *source) {
    const json_t *last = json_array_get(self->made->messages, count_messages(self) - 1);
    if (source->shape != SHAPE_MESSAGES || !last || message_has_role(last, "assistant"))
        return true;
    const char *key = record_find_answer_key(source);
    const char *messages = self->fields->keys[FIELD_MESSAGES];
    return !key ||
           FAIL(self->complaint,
                "has its last answer in \"%.50s\", which training would leave out; append it to "
                "\"%.50s\", or train on that answer with --columns 'prompt=%.50s,completion=%.50s'",
                key, messages, messages, key);
}

/* A system prompt under a key of its own comes first, unless the messages begin with it. */
static bool add_system_prompt(const conversation_reader *self) {
    json_t *text = self->fields->values[FIELD_SYSTEM];
    json_t *first = json_array_get(self->made->messages, 0);
    if (record_value_is_blank(text))
        return true;
    if (message_has_role(first, "system"))
        return json_equal(json_object_get(first, "content"), text) ||
               FAIL(self->complaint,
                    "has a \"%s\" and another system prompt among its messages; keep one, or name "
                    "only the messages with --columns",
                    self->fields->keys[FIELD_SYSTEM]);
    self->made->first_trained++;
    return add_text(self, "system", text, FIELD_SYSTEM);
}

/* An empty list counts as no tools, for which some templates would print their preamble. */
static bool read_tools(const conversation_reader *self) {
    if (record_value_is_blank(self->fields->values[FIELD_TOOLS]))
        return true;
    json_t *list = read_list(self, FIELD_TOOLS);
    bool is_read = list != NULL;
    self->made->tools = json_array_size(list) > 0 ? json_array() : NULL;
    for (size_t i = 0; is_read && i < json_array_size(list); i++) {
        json_t *tool = message_unquote(json_array_get(list, i), "tools", self->complaint);
        is_read = json_is_object(tool) && json_array_append(self->made->tools, tool) == 0;
        if (!is_read)
            failure_format(self->complaint, "has a tool, number %zu, that is no JSON object",
                           i + 1);
        json_decref(tool);
    }
    json_decref(list);
    return is_read;
}

static bool read_variables(const conversation_reader *self, json_t *given) {
    if (record_value_is_blank(given))
        return true;
    self->made->variables = message_unquote(given, VARIABLES_KEY, self->complaint);
    return json_is_object(self->made->variables) ||
           FAIL(self->complaint, "has " VARIABLES_KEY " that are no JSON object");
}

bool conversation_read(conversation *self, const record *source, message_style style,
                       failure *complaint) {
    *self = (conversation){.messages = json_array()};
    conversation_reader reader = {
        .made = self, .fields = &source->fields, .style = style, .complaint = complaint};
    return add_turns(&reader, source->shape) && check_answer_is_inside(&reader, source) &&
           add_system_prompt(&reader) && read_tools(&reader) &&
           read_variables(&reader, json_object_get(source->root, VARIABLES_KEY));
}

void conversation_destroy(conversation *self) {
    json_decref(self->messages);
    json_decref(self->tools);
    json_decref(self->variables);
    *self = (conversation){0};
}

bool conversation_trains(const conversation *self, size_t message) {
    return message >= self->first_trained &&
           message_may_train(json_array_get(self->messages, message));
}
