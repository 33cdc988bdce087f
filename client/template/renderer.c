/* Parses and renders a chat template, each in a sandbox. */
#include "template/renderer.h"

#include "template/jinja/parser.h"
#include "template/spans.h"

typedef struct parse_task {
    py_str text;
    const jinja_statement *program;
} parse_task;

static void parse(sandbox *box, void *argument) {
    parse_task *task = argument;
    task->program = jinja_parse(box, task->text);
}

bool chat_renderer_open(chat_renderer *self, py_str text, const chat_renderer_settings *settings,
                        failure *why) {
    sandbox empty = {
        .origin = settings->origin, .date = settings->date, .most_steps = settings->most_steps};
    *self = (chat_renderer){
        .special_tokens = settings->special_tokens, .program_memory = empty, .work = empty};
    parse_task task = {.text = text};
    if (!sandbox_run(&self->program_memory, parse, &task, why))
        return false;
    self->program = task.program;
    self->format = turn_format_find(&self->work, self->program, self->special_tokens, NULL);
    return true;
}

void chat_renderer_close(chat_renderer *self) {
    sandbox_clear(&self->program_memory);
    sandbox_clear(&self->work);
    json_decref(self->variables);
}

/* Variables such as enable_thinking change the generation prompt, and so the header. */
static const turn_format *format_with(chat_renderer *self, const json_t *variables) {
    if (json_object_size(variables) == 0)
        return &self->format;
    if (!json_equal(variables, self->variables)) {
        json_decref(self->variables);
        self->variables = json_deep_copy(variables);
        self->varied_format =
            turn_format_find(&self->work, self->program, self->special_tokens, variables);
    }
    return &self->varied_format;
}

typedef struct render_task {
    const chat_renderer *renderer;
    const chat_request *request;
    const turn_format *format; /* NULL if no spans are wanted */
    chat_rendering *out;
} render_task;

static void render(sandbox *box, void *argument) {
    const render_task *task = argument;
    bool adds_prompt = task->request->adds_generation_prompt;
    chat_conversation chat = conversation_prepare(box, task->renderer->program,
                                                  task->renderer->special_tokens, task->request);
    marked_output whole = conversation_render(&chat, chat.count, adds_prompt);
    if (task->format)
        spans_find(&chat, task->format, &whole, adds_prompt, task->out);
    task->out->length = whole.text.length;
    str_add_character(&whole.text, '\0');
    task->out->text = whole.text.bytes;
}

bool chat_renderer_render(chat_renderer *self, const chat_request *request, chat_rendering *out,
                          failure *why) {
    *out = (chat_rendering){.text = ""};
    sandbox_clear(&self->work);
    render_task task = {.renderer = self,
                        .request = request,
                        .format =
                            request->finds_spans ? format_with(self, request->variables) : NULL,
                        .out = out};
    return sandbox_run(&self->work, render, &task, why);
}
