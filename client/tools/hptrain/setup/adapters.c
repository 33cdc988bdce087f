/* Settles which adapter a run has, on which base, and which tokens' rows train with it. */
#include "hptrain/setup/adapters.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/files/checkpoint_settings.h"
#include "common/program/log.h"
#include "common/program/must.h"
#include "hptrain/setup/origin.h"

#define ALL_TARGETS "all-linear"
#define SEPARATORS ", "

/* Cuts `text` into its words, which the list points to. */
static list split(char *text) {
    list words = {0};
    char *rest;
    for (char *word = strtok_r(text, SEPARATORS, &rest); word;
         word = strtok_r(NULL, SEPARATORS, &rest))
        list_append(&words, word);
    return words;
}

static int compare_words(const void *first, const void *second) {
    return strcmp(*(char *const *)first, *(char *const *)second);
}

/* Sorts the targets, so that their order makes no other run. */
static void settle_targets(hp_ctx *c, hptrain_run *self) {
    const char *given = self->settings.lora_targets ? self->settings.lora_targets : ALL_TARGETS;
    file_path copy = path_format("%s", given);
    file_path *joined = &self->lora_targets;
    list words = split(copy.text);
    if (words.count == 0 || strlen(given) >= PATH_MAX)
        run_reject_flags(c, self,
                         "--lora-targets takes names such as q_proj,v_proj, in under %d bytes",
                         PATH_MAX);
    else
        qsort(words.items, words.count, sizeof *words.items, compare_words);
    for (size_t i = 0; i < words.count; i++)
        if (i == 0 || strcmp(words.items[i - 1], words.items[i]) != 0)
            text_append(joined->text, sizeof joined->text, "%s%s", i > 0 ? "," : "",
                        (const char *)words.items[i]);
    list_clear(&words, NULL);
}

/* ---- A stored adapter ---- */

static void go_on_from(hp_ctx *c, hptrain_run *self, const hp_adapter_info *found) {
    hptrain_settings *s = &self->settings;
    if ((s->lora_rank > 0 && s->lora_rank != found->rank) ||
        (s->lora_alpha > 0 && s->lora_alpha != found->alpha) || s->lora_targets)
        run_reject_flags(c, self,
                         "%s is an adapter of rank %" PRId64 " and alpha %g, which goes on with "
                         "those and its own targets; leave out --lora, --lora-alpha and "
                         "--lora-targets, or merge it first with hptrain export --out",
                         s->adapter, found->rank, found->alpha);
    s->lora_rank = found->rank;
    s->lora_alpha = found->alpha;
    if (s->lora_dropout < 0)
        s->lora_dropout = found->dropout;
    if (s->out && path_is_same(s->out, s->adapter))
        run_reject_flags(c, self, "--out is the folder of --model, which it would overwrite");
}

static void open_base(hp_ctx *c, hptrain_run *self, const hp_adapter_info *found) {
    hptrain_settings *s = &self->settings;
    const char *name = s->base_model ? s->base_model : found->base;
    if (!*name) {
        run_fail(c, HP_ERROR_FILE, "the adapter %s names no base model; give --base-model",
                 s->adapter);
        return;
    }
    const char *revision = s->base_model || !*found->revision ? NULL : found->revision;
    if (origin_open_base(c, self, name, revision) != HP_OK)
        return;
    s->model = self->base_origin.folder.text;
    if (!path_is_folder(s->model))
        run_fail(c, HP_ERROR_FILE,
                 "the base model of the adapter %s is %s, and there is no such folder; give "
                 "--base-model its place",
                 s->adapter, name);
    if (run_reports_setup(c) && s->command == COMMAND_TRAIN)
        log_line(LOG_LEVEL_INFO, "the adapter of rank %" PRId64 " goes on training, on %s",
                 found->rank, name);
}

static void open_stored(hp_ctx *c, hptrain_run *self, const hp_adapter_info *found) {
    hptrain_settings *s = &self->settings;
    s->adapter = s->model;
    if (s->from_scratch)
        run_reject_flags(c, self, "%s is an adapter, which --from-scratch has no use for",
                         s->model);
    if (s->command == COMMAND_TRAIN)
        go_on_from(c, self, found);
    if (hp_check(c) == HP_OK)
        open_base(c, self, found);
}

static void check_flags(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    if (s->base_model && !s->adapter)
        run_reject_flags(c, self, "--base-model is for a --model that has only an adapter");
    const char *needless = s->lora_alpha > 0      ? "alpha"
                           : s->lora_targets      ? "targets"
                           : s->lora_dropout >= 0 ? "dropout"
                           : s->lora_tokens       ? "tokens"
                                                  : NULL;
    if (needless && s->lora_rank == 0)
        run_reject_flags(c, self, "--lora-%s needs --lora", needless);
}

hp_status adapters_open(hp_ctx *c, hptrain_run *self) {
    hptrain_settings *s = &self->settings;
    hp_adapter_info found = {sizeof found};
    if (hp_model_is_adapter(c, s->model, &found))
        open_stored(c, self, &found);
    check_flags(c, self);
    bool has_own = s->adapter && path_exists(path_in(s->adapter, "tokenizer.json").text);
    s->tokenizer_folder = has_own ? s->adapter : s->model;
    if (s->lora_alpha == 0)
        s->lora_alpha = 2 * (double)s->lora_rank;
    if (s->lora_dropout < 0)
        s->lora_dropout = 0;
    if (!*self->lora_targets.text)
        settle_targets(c, self);
    return hp_check(c);
}

hp_status adapters_add(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    if (s->lora_rank == 0 || hp_check(c) != HP_OK)
        return hp_check(c);
    /* A checkpoint that lacks the key for dropout could not refuse the change by itself. */
    if (self->decays_everything && s->lora_dropout > 0)
        return run_reject_flags(c, self,
                                "an earlier release began this run, without --lora-dropout");
    if (!s->adapter) {
        file_path names = self->lora_targets;
        list targets = strcmp(names.text, ALL_TARGETS) == 0 ? (list){0} : split(names.text);
        hp_lora_options options = {.size = sizeof options,
                                   .alpha = s->lora_alpha,
                                   .dropout = s->lora_dropout,
                                   .targets = (const char *const *)targets.items,
                                   .target_count = (int64_t)targets.count};
        self->is_misused = hp_lora_apply(c, self->model, self->info.blocks, s->lora_rank,
                                         &options) == HP_ERROR_ARGUMENT;
        list_clear(&targets, NULL);
    }
    return hp_lora_train_tokens(c, self->model, self->trained_tokens, self->trained_token_count);
}

/* ---- The tokens that train ---- */

static void add_token(hptrain_run *self, int32_t token) {
    size_t count = (size_t)self->trained_token_count++;
    self->trained_tokens =
        must(reallocarray(self->trained_tokens, count + 1, sizeof *self->trained_tokens));
    self->trained_tokens[count] = token;
}

static void add_named_tokens(hp_ctx *c, hptrain_run *self) {
    char *copy = must(strdup(self->settings.lora_tokens));
    list texts = split(copy);
    hp_tokenizer_encode_options bare = {.size = sizeof bare, .is_bare = true};
    hp_scope_begin(c);
    for (size_t i = 0; i < texts.count && hp_check(c) == HP_OK; i++) {
        const char *text = texts.items[i];
        hp_tensor ids = hp_tokenizer_encode(c, self->tokenizer, text, (int64_t)strlen(text), &bare);
        if (hp_tensor_count(c, ids) == 1)
            add_token(self, (int32_t)hp_tensor_item(c, ids));
        else
            run_reject_flags(
                c, self,
                "--lora-tokens takes auto, none or single tokens, and \"%s\" is %" PRId64 " tokens",
                text, hp_tensor_count(c, ids));
    }
    hp_scope_end(c);
    list_clear(&texts, NULL);
    free(copy);
}

/* A model that was tuned on conversations has a template, and stops at the end of a turn. A turn
 * that ends in ordinary text tells nothing. */
static bool was_tuned_on_template(hp_ctx *c, const hptrain_run *self) {
    int64_t end = hp_tokenizer_find_ending(self->tokenizer, self->chat.end_of_turn);
    return (end < 0 || hp_tokenizer_stops_at(self->tokenizer, end)) &&
           hp_chat_template_exists(c, self->settings.tokenizer_folder);
}

static void add_unlearnt_tokens(hp_ctx *c, hptrain_run *self, const hp_model_options *reading) {
    const int32_t *used = self->corpus.added_tokens;
    int64_t count = self->corpus.added_token_count;
    if (count == 0 || !self->info.has_weights)
        return;
    bool was_tuned = was_tuned_on_template(c, self);
    bool *is_unlearnt = must(calloc((size_t)count, sizeof *is_unlearnt));
    hp_model_find_unlearnt(c, self->model, self->settings.model, reading, self->tokenizer, used,
                           count, is_unlearnt);
    for (int64_t i = 0; i < count; i++)
        if (!was_tuned || is_unlearnt[i])
            add_token(self, used[i]);
    free(is_unlearnt);
}

static void report_tokens(const hptrain_run *self, bool are_named) {
    phrase all = {""};
    for (int64_t i = 0; i < self->trained_token_count; i++) {
        int64_t length;
        const char *text = hp_tokenizer_spell(self->tokenizer, self->trained_tokens[i], &length);
        text_append(all.text, sizeof all.text, " %.*s", (int)length, text);
    }
    log_line(LOG_LEVEL_INFO, "these tokens%s train too:%s",
             are_named ? "" : ", which the base model has not learnt,", all.text);
}

hp_status adapters_choose_tokens(hp_ctx *c, hptrain_run *self, const hp_model_options *reading) {
    const char *asked = self->settings.lora_tokens ? self->settings.lora_tokens : "auto";
    if (self->settings.lora_rank == 0 || strcmp(asked, "none") == 0 || hp_check(c) != HP_OK)
        return hp_check(c);
    bool are_named = strcmp(asked, "auto") != 0;
    if (are_named)
        add_named_tokens(c, self);
    else
        add_unlearnt_tokens(c, self, reading);
    if (self->trained_token_count > 0 && run_reports_setup(c))
        report_tokens(self, are_named);
    return hp_lora_train_tokens(c, self->model, self->trained_tokens, self->trained_token_count);
}

/* ---- In a checkpoint ---- */

json_t *adapters_describe(const hptrain_run *self) {
    if (self->settings.lora_rank == 0)
        return must(json_object());
    json_t *tokens = self->trained_token_count > 0 ? json_array() : json_string("none");
    for (int64_t i = 0; i < self->trained_token_count; i++)
        must(json_array_append_new(tokens, json_integer(self->trained_tokens[i])) == 0 ? tokens
                                                                                       : NULL);
    /* clang-format off */
    return must(json_pack("{ss sf so}",
                          "lora_targets", self->lora_targets.text,
                          "lora_dropout", self->settings.lora_dropout,
                          "lora_tokens", tokens));
    /* clang-format on */
}

void adapters_take_settings(hptrain_run *self, const json_t *stored) {
    const char *targets =
        json_string_value(checkpoint_setting_get(stored, SECTION_FLAGS, "lora_targets"));
    self->lora_targets = path_format("%s", targets ? targets : ALL_TARGETS);
    const json_t *tokens = checkpoint_setting_get(stored, SECTION_FLAGS, "lora_tokens");
    for (size_t i = 0; i < json_array_size(tokens); i++)
        add_token(self, (int32_t)json_integer_value(json_array_get(tokens, i)));
}
