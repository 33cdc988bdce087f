/* Renders a conversation whole, tokenizes it as one text, and finds the tokens that overlap what
 * the assistant says. */
#include "data/records/conversation_tokens.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/text/text.h"
#include "template/chat.h"
#include "tokenizer/marks.h"

enum { DECIMAL = 10 };

/* Renders the first style of messages that the template takes. A failure is the usual style's. */
static bool render(conversation_encoder *self, const record *source, conversation *talk,
                   chat_rendering *out, failure *complaint) {
    message_style style = {.keeps_parts = chat_template_info(self->chat_template)->needs_parts};
    for (style.calls = STYLE_USUAL; style.calls < CALL_STYLES; style.calls++) {
        conversation_destroy(talk);
        if (!conversation_read(talk, source, style, complaint))
            return false;
        chat_request request = {.messages = talk->messages,
                                .tools = talk->tools,
                                .variables = talk->variables,
                                .finds_spans = true};
        failure why;
        *out = (chat_rendering){.text = ""};
        if (json_array_size(talk->messages) == 0 ||
            chat_template_render(self->chat_template, &request, out, &why))
            return true;
        if (style.calls == STYLE_USUAL)
            failure_format(complaint, "cannot be rendered: %s", why.text);
    }
    return false;
}

/* ---- What a template passes over in silence ---- */

/* A name may be in the text for other reasons, as in a tool's reply. So each is replaced by a
 * marker that nothing else has, and the conversation is rendered once more. */
typedef struct marked_names {
    phrase prefix; /* of every marker, before its index; digits, which no filter of case changes */
    json_t *names; /* by that index; null once the marker is found */
} marked_names;

/* Replaces the names in a list of tools or of calls. */
static void mark_names(marked_names *marked, const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *entry = json_array_get(list, i);
        json_t *function = json_object_get(entry, "function");
        json_t *holder = function ? function : entry;
        json_t *name = json_object_get(holder, "name");
        size_t index = json_array_size(marked->names);
        if (json_is_string(name) && json_array_append(marked->names, name) == 0)
            json_object_set_new(holder, "name", json_sprintf("%s%zu_", marked->prefix.text, index));
    }
}

/* A template that refuses the markers has looked at the names, so it leaves none out in silence. */
static void strike_printed_names(hp_chat_template *chat, const conversation *talk,
                                 marked_names *marked) {
    chat_request request = {
        .messages = talk->messages, .tools = talk->tools, .variables = talk->variables};
    chat_rendering rendered;
    if (!chat_template_render(chat, &request, &rendered, &(failure){""})) {
        json_array_clear(marked->names);
        return;
    }
    const char *end = rendered.text + rendered.length;
    size_t length = strlen(marked->prefix.text);
    for (const char *at = rendered.text;
         (at = memmem(at, (size_t)(end - at), marked->prefix.text, length));) {
        at += length;
        json_array_set_new(marked->names, strtoul(at, NULL, DECIMAL), json_null());
    }
}

/* The first name that the template leaves out, as a new reference; or NULL. The calls of the turns
 * that train come before the tools. It leaves markers in `talk`, and ends the life of `rendered`.
 */
static json_t *find_unprinted_name(hp_chat_template *chat, conversation *talk,
                                   const chat_rendering *rendered, bool *is_call) {
    marked_names marked = {
        .prefix = phrase_format("%020" PRIu64, XXH3_64bits(rendered->text, rendered->length)),
        .names = json_array()};
    for (size_t i = 0; i < json_array_size(talk->messages); i++) {
        const json_t *message = json_array_get(talk->messages, i);
        if (message_has_role(message, "assistant") && conversation_trains(talk, i))
            mark_names(&marked, json_object_get(message, "tool_calls"));
    }
    size_t calls = json_array_size(marked.names);
    json_t *shared = talk->tools; /* with the record */
    talk->tools = json_deep_copy(shared);
    json_decref(shared);
    mark_names(&marked, talk->tools);
    if (json_array_size(marked.names) > 0 && json_array_size(talk->messages) > 0)
        strike_printed_names(chat, talk, &marked);
    size_t first = 0;
    while (json_is_null(json_array_get(marked.names, first)))
        first++;
    json_t *name = json_incref(json_array_get(marked.names, first));
    *is_call = name && first < calls;
    json_decref(marked.names);
    return name;
}

static void find_doubt(conversation_encoder *self, conversation *talk,
                       const chat_rendering *rendered) {
    failure *doubt = &self->doubt;
    bool needs_parts = chat_template_info(self->chat_template)->needs_parts;
    *doubt->text = '\0';
    for (size_t i = 0; i < json_array_size(talk->messages); i++) {
        const json_t *message = json_array_get(talk->messages, i);
        if (needs_parts && json_string_length(json_object_get(message, "content")) > 0)
            failure_format(doubt,
                           "has a string as a content, which the chat template leaves out; it "
                           "takes lists of parts such as {\"type\": \"text\", \"text\": ...}");
        if (!message_has_known_role(message))
            failure_format(doubt,
                           "has the role \"%.50s\", which does not train, and which a chat "
                           "template may leave out; the usual ones are system, user, assistant "
                           "and tool",
                           json_string_value(json_object_get(message, "role")));
    }
    json_t *name = find_unprinted_name(self->chat_template, talk, rendered, &self->loses_call);
    if (name && !self->loses_call)
        failure_format(doubt,
                       "has the tool \"%.50s\", which the chat template leaves out; choose one "
                       "that prints tools with --chat-template",
                       json_string_value(name));
    if (self->loses_call)
        failure_format(doubt,
                       "calls the tool \"%.50s\", but the chat template leaves the call out, so "
                       "the model would learn to answer without it; give --chat-template chatml, "
                       "or a file with a template that prints calls",
                       json_string_value(name));
    json_decref(name);
}

/* ---- From bytes to tokens ---- */

/* Adds a span, joined to the last if they touch. A first token is nobody's target. */
static bool add_span(hp_ctx *c, span_list *spans, hp_dataset_span span) {
    span.start = max_i64(span.start, 1);
    if (span.start >= span.end)
        return true;
    if (spans->count > 0 && spans->items[spans->count - 1].end >= span.start) {
        spans->items[spans->count - 1].end = span.end;
        return true;
    }
    hp_dataset_span *items =
        memory_make_room(c, spans->items, spans->count, &spans->capacity, sizeof *items);
    if (!items)
        return false;
    spans->items = items;
    items[spans->count++] = span;
    return true;
}

/* A token that lies across an end of what the assistant says trains. */
static bool encode_with_spans(hp_ctx *c, conversation_encoder *self, const conversation *talk,
                              const chat_rendering *rendered, token_list *out) {
    text_mark *marks = memory_array(c, 2 * rendered->span_count, sizeof *marks);
    if (!marks)
        return false;
    size_t count = 0;
    for (size_t i = 0; i < rendered->span_count; i++) {
        if (!conversation_trains(talk, rendered->spans[i].message))
            continue;
        marks[count++].byte = rendered->spans[i].start;
        marks[count++].byte = rendered->spans[i].end;
    }
    tokenizer_encode_marked(c, self->tokenizer, rendered->text, rendered->length, marks, count,
                            out);
    self->spans.count = 0;
    for (const text_mark *said = marks; said < marks + count && ctx_ok(c); said += 2)
        add_span(c, &self->spans,
                 (hp_dataset_span){.start = (int64_t)said[0].token,
                                   .end = (int64_t)said[1].token + said[1].is_inside});
    memory_free(c, marks);
    return ctx_ok(c);
}

bool conversation_encode(hp_ctx *c, conversation_encoder *self, const record *source,
                         token_list *out, failure *complaint) {
    conversation talk = {0};
    chat_rendering rendered;
    bool is_encoded = render(self, source, &talk, &rendered, complaint) &&
                      encode_with_spans(c, self, &talk, &rendered, out);
    if (is_encoded)
        find_doubt(self, &talk, &rendered);
    conversation_destroy(&talk);
    return is_encoded;
}
