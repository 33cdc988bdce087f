/* Finds the assistant's spans in the first of three ways that applies: from generation blocks, from
 * the passes of the loop over the messages, or by comparing renderings of the conversation's
 * beginnings. The first two need only the one rendering, so they take linear time and do not mind
 * a template that treats the last turn differently. */
#include "template/spans.h"

#include <stdlib.h>

typedef struct span_finder {
    chat_conversation *chat;
    const turn_format *format;
    py_str text;
    output_marks marks; /* by their starts, and outer ones first */
    chat_span *spans;
    size_t count;
    size_t capacity;
    size_t next_message; /* after the latest that was numbered */
} span_finder;

static int compare_marks(const void *first, const void *second, void *marks) {
    size_t i = *(const size_t *)first;
    size_t j = *(const size_t *)second;
    const output_mark *a = (const output_mark *)marks + i;
    const output_mark *b = (const output_mark *)marks + j;
    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (i < j) - (i > j); /* an outer mark was made after those inside it */
}

static output_marks sort_marks(sandbox *box, const output_marks *marks) {
    size_t *order = sandbox_allocate(box, marks->count, sizeof *order);
    output_mark *sorted = sandbox_allocate(box, marks->count, sizeof *sorted);
    for (size_t i = 0; i < marks->count; i++)
        order[i] = i;
    qsort_r(order, marks->count, sizeof *order, compare_marks, marks->items);
    for (size_t i = 0; i < marks->count; i++)
        sorted[i] = marks->items[order[i]];
    return (output_marks){.items = sorted, .count = marks->count};
}

/* Adds what is new of a span, joined to the one before if they touch. */
static void add_span(span_finder *self, chat_span span) {
    chat_span *last = self->count > 0 ? &self->spans[self->count - 1] : NULL;
    if (last && span.start < last->end)
        span.start = last->end;
    if (span.start >= span.end)
        return;
    if (last && last->end == span.start && last->message == span.message) {
        last->end = span.end;
        return;
    }
    self->spans = sandbox_reserve(self->chat->box, self->spans, &self->capacity, self->count + 1,
                                  sizeof span);
    self->spans[self->count++] = span;
}

static bool is_assistant_at(const span_finder *self, size_t index) {
    return index < self->chat->count &&
           conversation_is_assistant(self->chat, &self->chat->messages[index]);
}

/* The index of an assistant's message. One that the template has made itself, or NULL, counts as
 * the next; if that is one of several in a row whose texts it has joined, as the last of those. */
static size_t number_message(span_finder *self, const py_dict *message) {
    const chat_conversation *chat = self->chat;
    size_t index = ((uintptr_t)message - (uintptr_t)chat->messages) / sizeof *message;
    if (index >= chat->count) {
        for (index = self->next_message; index < chat->count && !is_assistant_at(self, index);)
            index++;
        py_str made = message ? conversation_text(chat, message, "content") : str_of("");
        while (is_assistant_at(self, index + 1) &&
               made.length > conversation_text(chat, &chat->messages[index], "content").length)
            index++;
    }
    if (index < chat->count)
        self->next_message = index + 1;
    return self->next_message - (self->next_message > 0);
}

static void find_marked(span_finder *self) {
    size_t message = 0;
    size_t turn_end = 0;
    bool has_turns = false;
    for (size_t i = 0; i < self->marks.count; i++) {
        output_mark mark = self->marks.items[i];
        if (!mark.message) {
            bool is_new = self->count == 0 || mark.start > self->spans[self->count - 1].end;
            if (!has_turns && is_new)
                message = number_message(self, NULL);
            add_span(self, (chat_span){.start = mark.start, .end = mark.end, .message = message});
        } else if (mark.start >= turn_end && conversation_is_assistant(self->chat, mark.message)) {
            message = number_message(self, mark.message);
            turn_end = mark.end;
            has_turns = true;
        }
    }
}

/* The bytes of a turn that belong to a header. The two differ where the generation prompt opens a
 * block for reasoning, or has an empty one. */
static size_t match_header(sandbox *box, py_str turn, py_str header) {
    size_t shared = turn_shared_length(header, turn);
    py_str rest = str_from(header, shared);
    if (rest.length == 0 || shared == 0)
        return shared;
    /* Reasoning that only fills an empty line of the prompt is never the model's to write. */
    if (str_starts_with(str_from(header, shared - 1), str_of("\n\n<"))) {
        size_t at = str_find(box, str_from(turn, shared), rest);
        if (at != STR_NOT_FOUND)
            return shared + at + rest.length;
    }
    /* A block that goes on otherwise than the prompt's is the model's from its first token. */
    size_t block = str_find(box, str_slice(header, 0, shared), str_of("\n<"));
    return block == STR_NOT_FOUND ? shared : block + 1;
}

/* Where the assistant's own words begin in the pass that writes its message. */
static size_t skip_header(const span_finder *self, output_mark pass) {
    py_str turn = str_slice(self->text, pass.start, pass.end);
    turn = str_strip(self->chat->box, turn, STR_LEFT, NULL);
    size_t length = 0;
    for (turn_cause cause = 0; cause < TURN_CAUSES; cause++) {
        size_t matched =
            match_header(self->chat->box, turn, str_of(self->format->headers[cause].text));
        length = matched > length ? matched : length;
    }
    if (length == 0)
        return pass.start;
    /* Line feeds that the template adds to the header's own make one token with it. */
    py_str content = conversation_text(self->chat, pass.message, "content");
    py_str rest = str_from(turn, length);
    bool is_content = content.length > 0 && str_starts_with(rest, content);
    while (!is_content && str_starts_with(str_from(turn, length - 1), str_of("\n\n")))
        length++;
    return pass.end - turn.length + length;
}

static py_str end_of_sequence(const span_finder *self) {
    return conversation_text(self->chat, &self->chat->variables, "eos_token");
}

/* Where the assistant stops, in or just after a pass that has its words from `start` on. */
static size_t find_turn_end(const span_finder *self, size_t start, size_t end, bool has_prompt) {
    sandbox *box = self->chat->box;
    py_str after = str_from(self->text, end);
    py_str said = str_slice(self->text, start, end);
    py_str stripped = str_strip(box, said, STR_RIGHT, NULL);
    py_str header = str_of(self->format->headers[TURN_AFTER_USER].text);
    header = str_strip(box, header, STR_RIGHT, NULL);
    if (has_prompt && after.length == 0 && header.length > 0 && str_ends_with(stripped, header)) {
        said.length = stripped.length - header.length; /* the loop has written the prompt */
        stripped = str_strip(box, said, STR_RIGHT, NULL);
    }
    if (self->format->ends_with_eos && str_ends_with(stripped, end_of_sequence(self)))
        return start + stripped.length;
    if (str_ends_with(said, str_of("> "))) /* that space begins the next word's token */
        return start + said.length - 1;
    if (str_equals(after, end_of_sequence(self)))
        return start + said.length + after.length;
    bool is_prompt_next = has_prompt && str_starts_with(after, header);
    bool takes_token = self->format->ends_in_next_turn && !is_prompt_next;
    return start + said.length + (takes_token ? turn_token_length(after) : 0);
}

/* Adds the spans of the assistant's pass at `index` of the marks. Where that also writes a tool's
 * response, the assistant says only the token that calls for it. */
static void add_tracked_turn(span_finder *self, size_t index, bool has_prompt) {
    output_mark pass = self->marks.items[index];
    chat_span span = {.start = skip_header(self, pass),
                      .message = number_message(self, pass.message)};
    size_t first_start = span.start;
    for (size_t i = index + 1; i < self->marks.count && self->marks.items[i].start < pass.end;
         i++) {
        output_mark inner = self->marks.items[i];
        if (inner.start < span.start || conversation_is_assistant(self->chat, inner.message))
            continue;
        bool has_spoken = inner.start > span.start || span.start == first_start;
        py_str other = str_slice(self->text, inner.start, inner.end);
        span.end = inner.start + (has_spoken ? turn_token_length(other) : 0);
        add_span(self, span);
        span.start = inner.end;
    }
    span.end = find_turn_end(self, span.start, pass.end, has_prompt);
    add_span(self, span);
}

static py_str render_start(span_finder *self, size_t count, bool adds_prompt) {
    marked_output out = conversation_render(self->chat, count, adds_prompt);
    return str_built(&out.text);
}

/* Compares the whole with the renderings before and after the assistant's message at `index`. */
static chat_span compare_renderings(span_finder *self, size_t index) {
    sandbox *box = self->chat->box;
    py_str prompt = render_start(self, index, true);
    py_str answered = render_start(self, index + 1, false);
    chat_span span = {.start = turn_shared_length(prompt, self->text),
                      .end = turn_shared_length(answered, self->text),
                      .message = index};
    py_str closer = str_of(self->format->end_of_turn.text);
    bool is_lost = span.start < turn_shared_length(render_start(self, index, false), prompt);
    py_str rest = str_from(self->text, span.start);
    size_t closer_at = closer.length > 0 ? str_find(box, rest, closer) : STR_NOT_FOUND;
    if (closer_at != STR_NOT_FOUND && span.end < span.start + closer_at + closer.length)
        span.end = span.start + closer_at + closer.length; /* as the last turn it reads otherwise */
    if (is_lost || span.end < span.start ||
        (self->count > 0 && span.start < self->spans[self->count - 1].end))
        sandbox_fail(box,
                     "cannot tell which text the assistant says in message %zu; put {%% generation "
                     "%%} and {%% endgeneration %%} around that in a copy of the template",
                     index + 1);
    return span;
}

/* Adds the spans of the messages from `first` on. */
static void find_by_comparing(span_finder *self, size_t first) {
    for (size_t i = first; i < self->chat->count; i++) {
        if (!is_assistant_at(self, i))
            continue;
        sandbox_point point = sandbox_here(self->chat->box);
        chat_span span = compare_renderings(self, i);
        sandbox_rewind(self->chat->box, point);
        add_span(self, span);
    }
}

static void find_tracked(span_finder *self, bool has_prompt) {
    const chat_conversation *chat = self->chat;
    size_t end = 0;
    for (size_t i = 0; i < self->marks.count; i++) {
        output_mark pass = self->marks.items[i];
        if (pass.start < end)
            continue;
        end = pass.end;
        if (conversation_is_assistant(chat, pass.message))
            add_tracked_turn(self, i, has_prompt);
    }
    if (self->next_message >= chat->count || end == self->text.length)
        return;
    /* A template may write the last message after its loop. */
    py_str last = conversation_text(chat, &chat->messages[chat->count - 1], "content");
    last = str_strip(chat->box, last, STR_BOTH, NULL);
    if (str_find(chat->box, str_from(self->text, end), last) != STR_NOT_FOUND)
        find_by_comparing(self, chat->count - 1);
}

void spans_find(chat_conversation *chat, const turn_format *format, const marked_output *whole,
                bool has_prompt, chat_rendering *out) {
    span_finder self = {.chat = chat,
                        .format = format,
                        .text = str_built(&whole->text),
                        .marks = sort_marks(chat->box, &whole->marks)};
    bool is_marked = format->is_marked;
    for (size_t i = 0; i < self.marks.count; i++)
        is_marked |= !self.marks.items[i].message;
    if (is_marked)
        find_marked(&self);
    else if (format->is_tracked)
        find_tracked(&self, has_prompt);
    if (!is_marked && self.count == 0)
        find_by_comparing(&self, 0);
    out->spans = self.spans;
    out->span_count = self.count;
}
