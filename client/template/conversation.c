/* Turns a request into variables, with the changes that `transformers` makes to messages. */
#include "template/conversation.h"

#include "template/values/json.h"

static py_value name_of(const char *key) {
    return py_text(str_of(key));
}

/* Templates look for an assistant's reasoning under two of its three names. */
static void alias_reasoning(sandbox *box, py_dict *message) {
    static const char *const NAMES[] = {"reasoning_content", "thinking", "reasoning"};
    const py_value *reasoning = NULL;
    for (size_t i = 0; i < COUNT_OF(NAMES) && !reasoning; i++)
        reasoning = py_find(box, message, name_of(NAMES[i]));
    if (!reasoning)
        return;
    py_dict aliased = {0};
    py_set(box, &aliased, name_of("thinking"), *reasoning);
    for (size_t i = 0; i < message->count; i++)
        py_set(box, &aliased, message->pairs[i].key, message->pairs[i].value);
    py_set(box, &aliased, name_of("reasoning_content"), *reasoning);
    *message = aliased;
}

static py_dict read_message(sandbox *box, const json_t *json) {
    py_dict message = {0};
    const char *key;
    const json_t *item;
    json_object_foreach ((json_t *)json, key, item)
        if (!json_is_null(item))
            py_insert(box, &message, name_of(key), py_from_json(box, item));
    alias_reasoning(box, &message);
    return message;
}

static void set_all(chat_conversation *self, const json_t *variables) {
    const char *name;
    const json_t *item;
    json_object_foreach ((json_t *)variables, name, item)
        conversation_set(self, name, py_from_json(self->box, item));
}

chat_conversation conversation_prepare(sandbox *box, const jinja_statement *program,
                                       const json_t *special_tokens, const chat_request *request) {
    size_t count = json_array_size(request->messages);
    chat_conversation self = {.box = box,
                              .program = program,
                              .messages = sandbox_allocate(box, count, sizeof(py_dict)),
                              .values = sandbox_allocate(box, count, sizeof(py_value)),
                              .count = count};
    for (size_t i = 0; i < count; i++) {
        const json_t *message = json_array_get(request->messages, i);
        if (!json_is_object(message))
            sandbox_fail(box, "message %zu is not an object with a role and a content", i + 1);
        self.messages[i] = read_message(box, message);
        self.values[i] = (py_value){.type = PY_DICT, .dict = &self.messages[i]};
    }
    /* The first two are set for each rendering, which then allocates nothing that lasts. */
    conversation_set(&self, "messages", py_none());
    conversation_set(&self, "add_generation_prompt", py_none());
    conversation_set(&self, "documents", py_none());
    set_all(&self, special_tokens);
    set_all(&self, request->variables);
    conversation_set(&self, "tools", py_from_json(box, request->tools));
    return self;
}

void conversation_set(chat_conversation *self, const char *name, py_value x) {
    py_set(self->box, &self->variables, name_of(name), x);
}

marked_output conversation_render(chat_conversation *self, size_t count, bool adds_prompt) {
    conversation_set(self, "messages",
                     (py_value){.type = PY_LIST, .count = count, .items = self->values});
    conversation_set(self, "add_generation_prompt", py_bool(adds_prompt));
    return jinja_render(self->box, self->program, &self->variables);
}

py_str conversation_text(const chat_conversation *self, const py_dict *dict, const char *key) {
    const py_value *found = py_find(self->box, dict, name_of(key));
    return found && found->type == PY_STR ? found->text : str_of("");
}

bool conversation_is_assistant(const chat_conversation *self, const py_dict *message) {
    return str_index_in(conversation_text(self, message, "role"), "assistant model") >= 0;
}
