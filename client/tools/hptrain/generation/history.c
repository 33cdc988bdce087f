/* Keeps a chat's messages, renders them by the model's template, and forgets the oldest turns when
 * the context is full. */
#include "hptrain/generation/history.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/log.h"
#include "common/program/must.h"

enum { MESSAGES_IN_TURN = 2 };

chat_history history_create(const hptrain_run *run) {
    const hptrain_settings *s = &run->settings;
    chat_history self = {.run = run,
                         .window = s->given_length > 0 ? s->given_length : run->info.max_length,
                         .messages = must(json_array())};
    if (s->system)
        history_add(&self, "system", s->system, strlen(s->system));
    return self;
}

void history_destroy(chat_history *self) {
    json_decref(self->messages);
}

void history_add(chat_history *self, const char *role, const char *text, size_t length) {
    json_array_append_new(self->messages,
                          must(json_pack("{ss ss%}", "role", role, "content", text, length)));
}

void history_undo(chat_history *self) {
    json_array_remove(self->messages, json_array_size(self->messages) - 1);
}

/* A new list of the messages without the first `turns`. The system's message stays. */
static json_t *list_without(const chat_history *self, size_t turns) {
    size_t first = self->run->settings.system ? 1 : 0;
    json_t *kept = must(json_array());
    for (size_t i = 0; i < json_array_size(self->messages); i++)
        if (i < first || i >= first + turns * MESSAGES_IN_TURN)
            json_array_append(kept, json_array_get(self->messages, i));
    return kept;
}

static hp_tensor encode_without(hp_ctx *c, const chat_history *self, size_t turns) {
    json_t *kept = list_without(self, turns);
    char *messages = must(json_dumps(kept, JSON_COMPACT));
    json_decref(kept);
    int64_t length = 0;
    hp_chat_template_render_options how = {sizeof how, .adds_generation_prompt = true,
                                           .length = &length};
    const char *text = hp_chat_template_render(c, self->run->chat_template, messages, &how);
    free(messages);
    return hp_tokenizer_encode(
        c, self->run->tokenizer, text, length,
        &(hp_tokenizer_encode_options){sizeof(hp_tokenizer_encode_options), .is_bare = true});
}

/* The fewest turns to forget for a prompt of at most `most` tokens; or all `earlier` ones. */
static size_t count_to_forget(hp_ctx *c, const chat_history *self, size_t earlier, int64_t most) {
    size_t low = 0;
    size_t high = earlier;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (hp_tensor_count(c, encode_without(c, self, middle)) <= most)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Forgetting shifts every position, and so costs the whole cache. It goes down to half the window,
 * so that it is seldom. */
hp_tensor history_prompt(hp_ctx *c, chat_history *self) {
    const hptrain_settings *s = &self->run->settings;
    size_t earlier = (json_array_size(self->messages) - 1) / MESSAGES_IN_TURN;
    int64_t room_for_answer = min_i64(s->sample_length, divide_up(self->window, 4));
    hp_tensor prompt = encode_without(c, self, 0);
    if (earlier == 0 || hp_tensor_count(c, prompt) + room_for_answer <= self->window)
        return prompt;
    size_t forgotten = count_to_forget(c, self, earlier, self->window / 2);
    prompt = encode_without(c, self, forgotten);
    if (hp_check(c) != HP_OK || hp_tensor_count(c, prompt) >= self->window)
        return prompt;
    json_t *kept = list_without(self, forgotten);
    json_decref(self->messages);
    self->messages = kept;
    log_line(LOG_LEVEL_WARNING,
             "the context of %" PRId64 " tokens is full, so the model forgets the oldest %zu of "
             "its %zu earlier turns",
             self->window, forgotten, earlier);
    return prompt;
}
