/* Renders a conversation whole, tokenizes it as one text, and finds the tokens that overlap what
 * the assistant says. */
#include "data/records/conversation_tokens.h"

#include <string.h>

#include "template/chat.h"
#include "tokenizer/marks.h"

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

/* The name of a tool or of a call, if the text lacks it; or NULL. */
static const char *find_unprinted_name(const json_t *list, const char *text, size_t length) {
    const json_t *first = json_array_get(list, 0);
    const json_t *function = json_object_get(first, "function");
    record_part name = record_part_of(json_object_get(function ? function : first, "name"));
    return name.bytes && !memmem(text, length, name.bytes, name.length) ? name.bytes : NULL;
}

/* The name of a call that a turn which trains makes, if the text lacks it from the start of that
 * turn to the assistant's next; or NULL. */
static const char *find_lost_call(const conversation *talk, const chat_rendering *rendered) {
    for (size_t i = 0, next; i < rendered->span_count; i = next) {
        chat_span said = rendered->spans[i];
        for (next = i + 1;
             next < rendered->span_count && rendered->spans[next].message == said.message;)
            next++;
        size_t end = next < rendered->span_count ? rendered->spans[next].start : rendered->length;
        const json_t *message = json_array_get(talk->messages, said.message);
        const char *lost = find_unprinted_name(json_object_get(message, "tool_calls"),
                                               rendered->text + said.start, end - said.start);
        if (lost && conversation_trains(talk, said.message))
            return lost;
    }
    return NULL;
}

static void find_doubt(conversation_encoder *self, const conversation *talk,
                       const chat_rendering *rendered) {
    failure *doubt = &self->doubt;
    bool needs_parts = chat_template_info(self->chat_template)->needs_parts;
    const char *tool = find_unprinted_name(talk->tools, rendered->text, rendered->length);
    const char *call = find_lost_call(talk, rendered);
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
    if (tool)
        failure_format(doubt,
                       "has the tool \"%.50s\", which the chat template leaves out; choose one "
                       "that prints tools with --chat-template",
                       tool);
    if (call)
        failure_format(doubt,
                       "calls the tool \"%.50s\", but the chat template leaves the call out, so "
                       "the model would learn to answer without it; give --chat-template chatml, "
                       "or a file with a template that prints calls",
                       call);
    self->loses_call = call != NULL;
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
