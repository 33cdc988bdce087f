/* Holds a conversation: reads a turn, renders the history, and streams the model's answer. */
#include "hptrain/chat.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/program/log.h"
#include "common/program/must.h"
#include "hptrain/generation/generator.h"
#include "hptrain/generation/history.h"
#include "hptrain/generation/streamer.h"
#include "hptrain/generation/turn_reader.h"
#include "hptrain/setup/chat_template.h"
#include "hptrain/setup/model.h"
#include "hptrain/setup/plan.h"

typedef struct chat_session {
    const hptrain_run *run;
    bool is_interactive; /* standard input is a terminal */
    turn_reader input;
    chat_history history;
    generator source;
} chat_session;

typedef enum finish_reason {
    FINISH_NONE,
    FINISH_STOP,
    FINISH_MAX_TOKENS,
    FINISH_CONTEXT,
    FINISH_INTERRUPT
} finish_reason;

typedef struct chat_answer {
    int64_t *tokens; /* the prompt's, and then the answer's own */
    int64_t count;
    int64_t prompt_count;
    int64_t cached_count; /* of the prompt's tokens, those that were not computed again */
    streamer output;
    finish_reason finish;
} chat_answer;

static atomic_bool is_interrupted;

static void take_interrupt(int number) {
    (void)number;
    is_interrupted = true;
}

static finish_reason add_token(hp_ctx *c, chat_session *self, chat_answer *answer) {
    const hptrain_run *run = self->run;
    if (answer->count - answer->prompt_count == run->settings.sample_length)
        return FINISH_MAX_TOKENS;
    if (answer->count == self->history.window)
        return FINISH_CONTEXT;
    int64_t token = generator_next(c, &self->source, answer->tokens, answer->count);
    if (answer->count == answer->prompt_count)
        answer->cached_count = self->source.reused;
    if (token < 0)
        return FINISH_INTERRUPT;
    bool is_first = answer->count == answer->prompt_count;
    answer->tokens[answer->count++] = token;
    int64_t length;
    const char *bytes =
        (is_first ? hp_tokenizer_spell_first : hp_tokenizer_spell)(run->tokenizer, token, &length);
    bool goes_on = !hp_tokenizer_stops_at(run->tokenizer, token) &&
                   streamer_add(c, &answer->output, bytes, (size_t)length);
    return goes_on ? FINISH_NONE : FINISH_STOP;
}

/* On a terminal Ctrl-C ends only the answer. A second one ends the program, as one does at any
 * other time. */
static void generate(hp_ctx *c, chat_session *self, chat_answer *answer) {
    struct sigaction taken = {.sa_handler = take_interrupt, .sa_flags = SA_RESTART | SA_RESETHAND};
    struct sigaction earlier;
    is_interrupted = false;
    sigaction(SIGINT, self->is_interactive ? &taken : NULL, &earlier);
    while (answer->finish == FINISH_NONE && hp_check(c) == HP_OK)
        answer->finish = add_token(c, self, answer);
    sigaction(SIGINT, &earlier, NULL);
    streamer_finish(c, &answer->output);
}

static void print_json(hp_ctx *c, const chat_answer *answer, const char *text, size_t length) {
    static const char *const REASONS[] = {[FINISH_STOP] = "stop",
                                          [FINISH_MAX_TOKENS] = "length",
                                          [FINISH_CONTEXT] = "length",
                                          [FINISH_INTERRUPT] = "interrupt"};
    json_t *ids = must(json_array());
    for (int64_t i = answer->prompt_count; i < answer->count; i++)
        json_array_append_new(ids, must(json_integer(answer->tokens[i])));
    /* clang-format off */
    json_t *line = must(json_pack("{ss% so ss sI sI}",
                                  "content", text, length,
                                  "ids", ids,
                                  "finish_reason", REASONS[answer->finish],
                                  "prompt_tokens", (json_int_t)answer->prompt_count,
                                  "cached_tokens", (json_int_t)answer->cached_count));
    /* clang-format on */
    json_dumpf(line, stdout, JSON_ENSURE_ASCII);
    putchar('\n');
    json_decref(line);
    run_flush_output(c);
}

static void keep_answer(hp_ctx *c, chat_session *self, const chat_answer *answer) {
    size_t length;
    char *text = streamer_decode(&answer->output, &length);
    history_add(&self->history, "assistant", text, length);
    if (self->run->settings.as_json)
        print_json(c, answer, text, length);
    free(text);
    if (answer->finish == FINISH_MAX_TOKENS)
        log_line(LOG_LEVEL_WARNING, "the answer is cut at --max-tokens %" PRId64,
                 self->run->settings.sample_length);
    if (answer->finish == FINISH_CONTEXT)
        log_line(LOG_LEVEL_WARNING,
                 "the answer is cut, as it fills the context of %" PRId64 " tokens",
                 self->history.window);
}

static void answer_prompt(hp_ctx *c, chat_session *self, hp_tensor prompt, int64_t count) {
    const hptrain_run *run = self->run;
    const char *stop = *run->chat.end_of_turn ? run->chat.end_of_turn : NULL;
    chat_answer answer = {
        .tokens = must_allocate((size_t)(count + run->settings.sample_length), sizeof(int64_t)),
        .count = count,
        .prompt_count = count,
        .output = {.stop = stop, .is_silent = run->settings.as_json}};
    hp_tensor_read(c, prompt, answer.tokens, HP_INT64, count);
    generate(c, self, &answer);
    if (hp_check(c) == HP_OK)
        keep_answer(c, self, &answer);
    streamer_destroy(&answer.output);
    free(answer.tokens);
}

static void take_turn(hp_ctx *c, chat_session *self) {
    history_add(&self->history, "user", self->input.text, self->input.length);
    hp_scope_begin(c);
    hp_tensor prompt = history_prompt(c, &self->history);
    int64_t count = hp_tensor_count(c, prompt);
    if (count == 0 || count >= self->history.window)
        run_fail(c, HP_ERROR_ARGUMENT,
                 "line %" PRId64 " makes a prompt of %" PRId64 " tokens, but with its answer it "
                 "has to fit the context of %" PRId64 "; shorten it",
                 self->input.line, count, self->history.window);
    if (hp_check(c) == HP_OK)
        answer_prompt(c, self, prompt, count);
    if (hp_check(c) != HP_OK)
        history_undo(&self->history);
    hp_scope_end(c);
}

/* On a terminal an unusable line costs only itself. In a pipe it ends the chat, since the answers
 * would no longer match the lines. */
static bool recover(hp_ctx *c, const chat_session *self) {
    if (!self->is_interactive || hp_check(c) != HP_ERROR_ARGUMENT)
        return false;
    log_line(LOG_LEVEL_ERROR, "%s", hp_error(c));
    hp_error_clear(c);
    return true;
}

static void converse(hp_ctx *c, const hptrain_run *run) {
    chat_session self = {.run = run,
                         .is_interactive = isatty(STDIN_FILENO),
                         .history = history_create(run),
                         .source = {.run = run, .is_interrupted = &is_interrupted}};
    if (self.is_interactive)
        log_line(LOG_LEVEL_INFO, "Ctrl-C stops an answer, and Ctrl-D ends the chat");
    do {
        while (hp_check(c) == HP_OK &&
               turn_reader_next(c, &self.input, self.is_interactive ? "> " : NULL))
            take_turn(c, &self);
    } while (recover(c, &self));
    if (self.is_interactive)
        fputc('\n', stderr);
    generator_destroy(c, &self.source);
    history_destroy(&self.history);
    turn_reader_destroy(&self.input);
}

hp_status chat_command(hp_ctx *c, hptrain_run *self) {
    if (model_build(c, self) != HP_OK || model_load_tokenizer(c, self) != HP_OK ||
        chat_template_load(c, self) != HP_OK)
        return hp_check(c);
    if (!self->chat_template)
        return hp_fail(c, HP_ERROR_FILE, self->no_template.text);
    if (self->checkpoints)
        self->weights_hash = model_hash_weights(c, self);
    if (plan_inference(c, self) != HP_OK)
        return hp_check(c);
    hp_module_set_training(self->model, false);
    converse(c, self);
    return hp_check(c);
}
