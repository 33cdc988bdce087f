/* Chooses and loads a run's chat template. */
#include "hptrain/setup/chat_template.h"

#include <string.h>
#include <time.h>
#include <xxhash.h>

#include "common/program/log.h"

#define CHATML_END "<|im_end|>"
#define REMEDY "give --chat-template chatml, or a file with one"

/* Takes --chat-date, or else today's date, unless the run has one. */
static void choose_date(hptrain_run *self) {
    if (self->settings.chat_date)
        self->chat_date = phrase_format("%s", self->settings.chat_date);
    if (*self->chat_date.text)
        return;
    struct timespec now;
    struct tm today;
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(self->chat_date.text, sizeof self->chat_date.text, DATE_FORMAT,
             localtime_r(&now.tv_sec, &today));
}

static int64_t seconds_of(const char *date) {
    struct tm day = {0};
    strptime(date, DATE_FORMAT, &day);
    return timegm(&day);
}

/* ChatML's end of a turn has to be one token for a model to stop at it. */
static const char *choose_source(const hptrain_run *self) {
    const char *given = self->settings.chat_template;
    bool lacks_end = !self->tokens.takes_bytes && self->tokens.end_token >= 0 &&
                     hp_tokenizer_find_ending(self->tokenizer, CHATML_END) < 0;
    return given && strcmp(given, HP_CHAT_TEMPLATE_CHATML) == 0 && lacks_end
               ? HP_CHAT_TEMPLATE_CHATML_EOS
               : given;
}

hp_status chat_template_load(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    if (hp_check(c) != HP_OK)
        return hp_check(c);
    choose_date(self);
    hp_chat_template_destroy(c, self->chat_template);
    self->chat_template = NULL;
    self->chat = (hp_chat_template_info){.size = sizeof self->chat};
    hp_chat_template_options options = {.size = sizeof options,
                                        .info = &self->chat,
                                        .source = choose_source(self),
                                        .date = seconds_of(self->chat_date.text)};
    if (options.source || hp_chat_template_exists(c, s->tokenizer_folder))
        hp_chat_template_create(c, s->tokenizer_folder, &options, &self->chat_template);
    if (options.source || self->chat_template)
        return hp_check(c);
    if (hp_check(c) == HP_OK)
        failure_format(&self->no_template, "%s has no chat template; " REMEDY, s->tokenizer_folder);
    else
        failure_format(&self->no_template, "the chat template cannot be used: %s; " REMEDY,
                       hp_error(c));
    hp_error_clear(c);
    return hp_check(c);
}

void chat_template_fill_save_options(const hptrain_run *self, hp_model_save_options *options) {
    options->replaces_chat_template = self->settings.chat_template != NULL;
    if (options->replaces_chat_template || self->corpus.conversations > 0)
        options->chat_template = self->chat_template;
}

uint64_t chat_template_hash_text(const hptrain_run *self) {
    const char *other = self->chat.tool_use_text ? self->chat.tool_use_text : "";
    return XXH3_64bits_withSeed(other, strlen(other),
                                XXH3_64bits(self->chat.text, strlen(self->chat.text)));
}

void chat_template_report(hp_ctx *c, const hptrain_run *self) {
    const hp_chat_template_info *chat = &self->chat;
    const hp_dataset_info *data = &self->corpus;
    if (!run_reports_setup(c))
        return;
    if (self->chat_template && data->prompts > 0)
        log_line(LOG_LEVEL_WARNING,
                 "a prompt and a completion that are strings train as they are, without "
                 "the chat template; --columns user=prompt,assistant=completion makes them turns");
    if (data->conversations == 0)
        return;
    log_line(LOG_LEVEL_INFO, "the chat template is %s%s%s", chat->origin,
             chat->prints_date ? ", with the date " : "",
             chat->prints_date ? self->chat_date.text : "");
    if (self->settings.saves && !self->tokens.takes_bytes &&
        hp_tokenizer_find_ending(self->tokenizer, chat->end_of_turn) < 0)
        log_line(LOG_LEVEL_WARNING,
                 "the chat template ends the assistant's turn with \"%s\", which is no special "
                 "token, so other programs will not stop there; end it with {{ eos_token }}",
                 chat->end_of_turn);
}
