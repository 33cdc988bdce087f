/* Learns a template's header and end of turn from conversations whose contents are numbers, which
 * can be found again in the output whatever filters they pass. */
#include "template/turn_format.h"

#include <ctype.h>

#define QUESTION "730001"
#define ANSWER "730002"
#define NEXT_QUESTION "730003"
#define END "730004"

enum { LONGEST_TOKEN = 64 };

/* One way to probe a template. Failures are ignored, so it sets `format` only when it succeeds. */
typedef struct turn_probe {
    const jinja_statement *program;
    const json_t *special_tokens;
    chat_request request;
    turn_cause cause;
    turn_format *format;
} turn_probe;

/* A rendering, in which the answer lies at `answer` and is written by the pass [start, end). */
typedef struct probed_turn {
    py_str text;
    size_t question_end;
    size_t answer;
    size_t start;
    size_t end;
    bool is_marked;
    bool is_tracked;
} probed_turn;

size_t turn_token_length(py_str text) {
    if (text.length == 0 || (*text.bytes != '<' && *text.bytes != '['))
        return 0;
    for (size_t at = 1; at < text.length && at < LONGEST_TOKEN && text.bytes[at] != '\n'; at++)
        if (text.bytes[at] == (*text.bytes == '<' ? '>' : ']'))
            return at + 1;
    return 0;
}

size_t turn_shared_length(py_str a, py_str b) {
    size_t shared = str_common_length(a, b);
    if (shared == a.length)
        return shared;
    for (size_t at = shared; at-- > 0 && shared - at < LONGEST_TOKEN;)
        if (at + turn_token_length(str_from(a, at)) > shared)
            return at;
    while (shared > 0 && isalnum((uint8_t)a.bytes[shared]) && isalnum((uint8_t)a.bytes[shared - 1]))
        shared--;
    return shared;
}

static phrase to_phrase(py_str text) {
    return phrase_format("%.*s", text.length < PHRASE_SIZE ? (int)text.length : 0, text.bytes);
}

/* The place after the last `content` in a text. */
static size_t find_end_of(sandbox *box, py_str text, const char *content) {
    size_t at = str_find_last(box, text, str_of(content));
    if (at == STR_NOT_FOUND)
        sandbox_fail(box, "a message is left out");
    return at + strlen(content);
}

/* What follows `content` in the rendering of the first `count` messages. */
static py_str render_after(chat_conversation *chat, size_t count, bool adds_prompt,
                           const char *content) {
    marked_output out = conversation_render(chat, count, adds_prompt);
    py_str text = str_built(&out.text);
    return str_from(text, find_end_of(chat->box, text, content));
}

static probed_turn render_turn(chat_conversation *chat) {
    marked_output out = conversation_render(chat, chat->count, false);
    probed_turn turn = {.text = str_built(&out.text)};
    turn.question_end = find_end_of(chat->box, turn.text, QUESTION);
    turn.answer = find_end_of(chat->box, turn.text, ANSWER) - strlen(ANSWER);
    size_t next = find_end_of(chat->box, turn.text, NEXT_QUESTION);
    for (size_t i = 0; i < out.marks.count; i++) { /* of nested marks the outermost is the last */
        output_mark mark = out.marks.items[i];
        turn.is_marked |= !mark.message;
        if (!mark.message || mark.start > turn.answer || mark.end <= turn.answer)
            continue;
        turn.start = mark.start;
        turn.end = mark.end;
        turn.is_tracked = conversation_is_assistant(chat, mark.message) &&
                          mark.start >= turn.question_end && mark.end < next &&
                          mark.end >= turn.answer + strlen(ANSWER);
    }
    return turn;
}

static phrase find_header(chat_conversation *chat, const probed_turn *turn) {
    if (turn->start == turn->answer) /* the pass before has written all of it */
        return (phrase){""};
    size_t before = chat->count - 2;
    py_str prompt = render_after(chat, before, true, QUESTION);
    py_str between = str_slice(turn->text, turn->question_end, turn->start);
    py_str header = str_from(prompt, turn_shared_length(between, prompt));
    if (header.length == 0 && str_equals(prompt, render_after(chat, before, false, QUESTION))) {
        py_str space = str_of(" "); /* there is no generation prompt to go by */
        header = str_strip(chat->box, str_slice(turn->text, turn->start, turn->answer), STR_RIGHT,
                           &space);
    }
    return to_phrase(str_strip(chat->box, header, STR_LEFT, NULL));
}

/* What follows the answer in its turn, without white space around it. */
static py_str find_closer(chat_conversation *chat, const probed_turn *turn) {
    py_str rest = str_from(turn->text, turn->answer + strlen(ANSWER));
    if (turn->is_tracked)
        rest.length -= turn->text.length - turn->end;
    else
        rest.length = turn_shared_length(rest, render_after(chat, chat->count - 1, false, ANSWER));
    return str_strip(chat->box, rest, STR_BOTH, NULL);
}

static void probe_after_user(chat_conversation *chat, turn_format *out) {
    probed_turn turn = render_turn(chat);
    turn_format format = {.is_marked = turn.is_marked, .is_tracked = turn.is_tracked};
    if (turn.is_tracked)
        format.headers[TURN_AFTER_USER] = find_header(chat, &turn);
    py_str closer = find_closer(chat, &turn);
    if (closer.length == 0 && turn.is_tracked) {
        closer = str_from(turn.text, turn.end);
        closer.length = turn_token_length(closer);
        format.ends_in_next_turn = closer.length > 0;
    }
    format.end_of_turn = to_phrase(closer);
    conversation_set(chat, "eos_token", py_text(str_of(END)));
    turn = render_turn(chat);
    format.ends_with_eos = str_ends_with(find_closer(chat, &turn), str_of(END));
    *out = format;
}

static void run_probe(sandbox *box, void *argument) {
    const turn_probe *probe = argument;
    chat_conversation chat =
        conversation_prepare(box, probe->program, probe->special_tokens, &probe->request);
    if (probe->cause == TURN_AFTER_USER) {
        probe_after_user(&chat, probe->format);
        return;
    }
    probed_turn turn = render_turn(&chat);
    if (turn.is_tracked)
        probe->format->headers[TURN_AFTER_TOOL] = find_header(&chat, &turn);
}

/* Templates for images take a content only as a list of parts. */
static json_t *make_message(const char *role, const char *text, bool has_parts) {
    return has_parts
               ? json_pack("{ss s[{ssss}]}", "role", role, "content", "type", "text", "text", text)
               : json_pack("{ss ss}", "role", role, "content", text);
}

/* A conversation that ends with the question, the answer and the next question. */
static json_t *make_messages(turn_cause cause, bool has_parts) {
    static const char CALL_ID[] = "call00001";
    json_t *messages = json_array();
    json_t *question =
        make_message(cause == TURN_AFTER_USER ? "user" : "tool", QUESTION, has_parts);
    if (cause == TURN_AFTER_TOOL) {
        json_t *caller = make_message("assistant", "", has_parts);
        json_object_set_new(caller, "tool_calls",
                            json_pack("[{ss ss s{ss s{}}}]", "id", CALL_ID, "type", "function",
                                      "function", "name", "f", "arguments"));
        json_object_set_new(question, "tool_call_id", json_string(CALL_ID));
        json_array_append_new(messages, make_message("user", "?", has_parts));
        json_array_append_new(messages, caller);
    }
    json_array_append_new(messages, question);
    json_array_append_new(messages, make_message("assistant", ANSWER, has_parts));
    json_array_append_new(messages, make_message("user", NEXT_QUESTION, has_parts));
    return messages;
}

static json_t *make_tools(void) {
    return json_pack("[{ss s{ss ss s{ss s{}}}}]", "type", "function", "function", "name", "f",
                     "description", "", "parameters", "type", "object", "properties");
}

static bool try_probe(sandbox *box, turn_probe probe, bool has_parts, bool has_tools) {
    json_t *messages = make_messages(probe.cause, has_parts);
    json_t *tools = has_tools ? make_tools() : NULL;
    probe.request.messages = messages;
    probe.request.tools = tools;
    failure ignored;
    bool has_succeeded =
        json_array_size(messages) > 2 && sandbox_run(box, run_probe, &probe, &ignored);
    sandbox_rewind(box, (sandbox_point){0}); /* all probes share one limit of steps */
    json_decref(messages);
    json_decref(tools);
    return has_succeeded;
}

turn_format turn_format_find(sandbox *box, const jinja_statement *program,
                             const json_t *special_tokens, const json_t *variables) {
    turn_format format = {0};
    turn_probe probe = {.program = program,
                        .special_tokens = special_tokens,
                        .request = {.variables = variables},
                        .format = &format};
    for (probe.cause = 0; probe.cause < TURN_CAUSES; probe.cause++) {
        if (try_probe(box, probe, false, false))
            continue;
        if (!try_probe(box, probe, true, false))
            try_probe(box, probe, false, true);
        else if (probe.cause == TURN_AFTER_USER)
            format.needs_parts = true;
    }
    sandbox_clear(box);
    return format;
}
