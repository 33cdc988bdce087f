/* Reads --data and --val-data, and tells the user what of them is used, and how. */
#include "hptrain/setup/data.h"

#include <inttypes.h>

#include "common/program/log.h"
#include "hptrain/setup/chat_date.h"
#include "hptrain/setup/chat_template.h"

enum { SAMPLES_PER_VALIDATION_SAMPLE = 20, VALIDATION_BATCHES = 4 };

/* The tokens up to which the default micro-batch goes: on average, and with the longest record. */
enum { USUAL_TOKENS = 1024, MOST_TOKENS = 4096 };

static int64_t default_text_length(const hptrain_run *self) {
    return min_i64(self->info.max_length, HP_DATASET_TEXT_LENGTH);
}

/* Migration: whether the data is read as release 0.1.0 did it. `hptrain eval` does so only to find
 * the samples that such a run validates on. */
static bool is_as_in_0_1(const hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    return self->rules == RULES_0_1 && (s->command == COMMAND_TRAIN || s->validation_samples > 0);
}

int64_t data_planned_length(const hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    if (self->data && !is_as_in_0_1(self))
        return max_i64(self->corpus.longest, self->validation_corpus.longest);
    return s->given_length > 0 ? s->given_length : default_text_length(self);
}

/* The options for `paths`, whose first is passed beside them. */
static hp_dataset_options options_for(const hptrain_run *self, const list *paths,
                                      hp_dataset_info *info) {
    const hptrain_settings *s = &self->settings;
    *info = (hp_dataset_info){.size = sizeof *info};
    return (hp_dataset_options){.size = sizeof(hp_dataset_options),
                                .in_order = s->in_order,
                                .seed = (uint64_t)s->seed,
                                .tokenizer = self->tokenizer,
                                .info = info,
                                .more_paths = (const char *const *)paths->items + 1,
                                .more_path_count = (int64_t)paths->count - 1,
                                .max_length = self->info.max_length,
                                .is_ragged = true,
                                .chat_template = self->chat_template,
                                .no_template_reason = self->no_template.text,
                                .columns = s->columns};
}

/* Migration. A run that began before there were conversations goes on with the text of a record
 * that has both. */
static hp_status load_template(hp_ctx *c, hptrain_run *self) {
    if (!self->is_padded)
        return chat_template_load(c, self);
    failure_format(&self->no_template, "the run in --out began without any; name a new folder");
    return self->settings.chat_template
               ? run_reject_flags(c, self, "the run in --out began without --chat-template")
               : hp_check(c);
}

/* Opens the data set at `paths`. Of a folder with splits it takes those that are held out, if
 * `takes_held_out`. */
static hp_status load(hp_ctx *c, const hptrain_run *self, const list *paths, bool takes_held_out,
                      hp_dataset_info *info, hp_dataset **out) {
    hp_dataset_options options = options_for(self, paths, info);
    const list *apart = &self->settings.validation_paths;
    options.takes_held_out = takes_held_out;
    if (paths != apart) {
        options.excluded_paths = (const char *const *)apart->items;
        options.excluded_path_count = (int64_t)apart->count;
    }
    return hp_dataset_create(c, paths->items[0], self->settings.given_length, &options, out);
}

/* Opens --data, with the run's chat template and date. */
static hp_status load_data(hp_ctx *c, hptrain_run *self, bool takes_held_out) {
    const list *paths = &self->settings.data_paths;
    if (load_template(c, self) != HP_OK || chat_date_settle_before_data(c, self) != HP_OK ||
        load(c, self, paths, takes_held_out, &self->corpus, &self->data) != HP_OK)
        return hp_check(c);
    if (chat_date_settle_after_data(c, self)) {
        hp_dataset_destroy(c, self->data);
        load(c, self, paths, takes_held_out, &self->corpus, &self->data);
    }
    chat_template_report(c, self);
    return hp_check(c);
}

static int64_t count_records(const hp_dataset_info *found) {
    return found->prompts + found->texts + found->conversations;
}

static phrase describe_samples(int64_t count) {
    return phrase_format("%" PRId64 " sample%s", count, count == 1 ? "" : "s");
}

/* `origin` follows the validation's samples, as in " from the end". */
static void report_split(hp_ctx *c, const hptrain_run *self, int64_t validating,
                         const char *origin) {
    int64_t training = hp_dataset_size(self->data);
    if (run_reports_setup(c))
        log_line(LOG_LEVEL_INFO, "validation has %s%s, and %" PRId64 " train%s",
                 describe_samples(validating).text, origin, training, training == 1 ? "s" : "");
}

static const char *held_out_or_all(const hp_dataset_info *info) {
    return *info->held_out_files ? info->held_out_files : info->training_files;
}

static void report_unused(hp_ctx *c, const char *names) {
    if (*names && run_reports_setup(c))
        log_line(LOG_LEVEL_WARNING, "not used: %s", names);
}

/* Logs what a data set has. `what` is the subject of a sentence, and `names` are its files. */
static void report(hp_ctx *c, const hptrain_run *self, const char *what, const char *names,
                   const hp_dataset_info *found, const hp_dataset *data) {
    if (!run_reports_setup(c))
        return;
    log_line(LOG_LEVEL_INFO, "%s has %" PRId64 " tokens%s, in %s of up to %" PRId64 ", from %s",
             what, found->tokens, found->was_cached ? " (cached)" : "",
             describe_samples(hp_dataset_size(data)).text, found->longest, names);
    const hptrain_settings *s = &self->settings;
    phrase limit = s->given_length > 0 || is_as_in_0_1(self)
                       ? phrase_format("--seq-len %" PRId64, s->length)
                       : phrase_format("the model's %" PRId64 " positions", self->info.max_length);
    if (found->truncated + found->left_out > 0)
        log_line(LOG_LEVEL_WARNING,
                 "of %" PRId64 " records, %" PRId64 " are truncated to %s, and %" PRId64
                 " are left out as no token of theirs would train",
                 count_records(found), found->truncated, limit.text, found->left_out);
    if (found->conversations > 0 && found->without_targets > 0)
        log_line(LOG_LEVEL_WARNING,
                 "of those left out, %" PRId64 " have no turn of the assistant's",
                 found->without_targets);
    if (found->empty_texts > 0)
        log_line(LOG_LEVEL_WARNING, "%" PRId64 " records are left out as their text is empty",
                 found->empty_texts);
    if (found->divided > 0)
        log_line(LOG_LEVEL_WARNING,
                 "of %" PRId64 " records, %" PRId64 " are cut at %s, and go on in further samples",
                 found->texts, found->divided, limit.text);
}

/* Long records get a smaller default micro-batch, which takes less memory. */
static void fit_to_records(hptrain_run *self) {
    hptrain_settings *s = &self->settings;
    const hp_dataset_info *found = &self->corpus;
    s->length =
        s->given_length > 0 ? s->given_length : max_i64(found->longest, default_text_length(self));
    if (s->is_micro_batch_given || count_records(found) == 0)
        return;
    int64_t mean = min_i64(found->tokens / count_records(found), found->longest);
    while (s->micro_batch > 1 &&
           (s->micro_batch * mean > USUAL_TOKENS || s->micro_batch * found->longest > MOST_TOKENS ||
            s->global_batch % s->micro_batch != 0))
        s->micro_batch--;
}

static bool validates_on_end(const hptrain_run *self) {
    return self->settings.in_order || is_as_in_0_1(self);
}

/* Moves --val-samples of `source` to the validation. */
static void take_validation(hp_ctx *c, hptrain_run *self, hp_dataset *source) {
    int64_t count = self->settings.validation_samples;
    if (validates_on_end(self))
        hp_dataset_create_from_end(c, source, count, &self->validation);
    else
        hp_dataset_create_held_out(c, source, count, &self->validation);
}

/* Makes the validation of samples that then do not train. */
static hp_status hold_out(hp_ctx *c, hptrain_run *self) {
    hptrain_settings *s = &self->settings;
    int64_t samples = hp_dataset_size(self->data);
    if (s->validation_samples < 0)
        s->validation_samples =
            min_i64(samples / SAMPLES_PER_VALIDATION_SAMPLE, VALIDATION_BATCHES * s->global_batch);
    if (s->validation_samples >= samples)
        return run_reject_flags(c, self,
                                "--val-samples is %" PRId64 ", which leaves none of the %" PRId64
                                " to train on",
                                s->validation_samples, samples);
    if (s->validation_samples > 0)
        take_validation(c, self, self->data);
    const char *origin = validates_on_end(self) ? " from the end" : " that the seed drew";
    report_split(c, self, s->validation_samples, s->validation_samples > 0 ? origin : "");
    return hp_check(c);
}

/* Makes the validation all of `source`, or the --val-samples of it that hold_out would take. */
static hp_status validate_on(hp_ctx *c, hptrain_run *self, hp_dataset *source) {
    int64_t wanted = self->settings.validation_samples;
    int64_t samples = hp_dataset_size(source);
    self->validation = source;
    if (wanted > samples)
        return run_reject_flags(c, self,
                                "--val-samples is %" PRId64 ", but the data has only %" PRId64,
                                wanted, samples);
    if (wanted > 0 && wanted < samples)
        take_validation(c, self, source);
    return hp_check(c);
}

static hp_status load_validation(hp_ctx *c, hptrain_run *self, const list *paths) {
    hp_dataset_info *found = &self->validation_corpus;
    hp_dataset *source;
    if (load(c, self, paths, true, found, &source) != HP_OK)
        return hp_check(c);
    report(c, self, "the validation data", held_out_or_all(found), found, source);
    if (found->hash == self->corpus.hash && run_reports_setup(c))
        log_line(LOG_LEVEL_WARNING,
                 "the validation data is the training data, so its loss cannot show overfitting");
    validate_on(c, self, source);
    report_split(c, self, hp_dataset_size(self->validation), "");
    return hp_check(c);
}

/* Migration. Release 0.1.0 read only the last --data, in its own way, and padded or cut every
 * sample to one length. */
static hp_status load_as_0_1(hp_ctx *c, hptrain_run *self) {
    hptrain_settings *s = &self->settings;
    if (s->validation_paths.count > 0)
        return run_reject_flags(
            c, self, "release 0.1.0 began this run, so it keeps its split and takes no --val-data");
    list last = {.items = s->data_paths.items + s->data_paths.count - 1, .count = 1};
    for (size_t i = 0; i + 1 < s->data_paths.count; i++)
        report_unused(c, s->data_paths.items[i]);
    hp_dataset_options options = options_for(self, &last, &self->corpus);
    options.is_ragged = false;
    options.as_in_0_1 = true;
    s->length = data_planned_length(self);
    if (hp_dataset_create(c, last.items[0], s->length, &options, &self->data) != HP_OK)
        return hp_check(c);
    report(c, self, "the data", self->corpus.training_files, &self->corpus, self->data);
    return s->command == COMMAND_TRAIN ? hold_out(c, self) : validate_on(c, self, self->data);
}

/* A default step of more samples than there are would repeat them, and train for more epochs than
 * were asked for. A short batch repeats none, so it need not be whole micro-batches. A run that
 * began with padded batches keeps the step that it had. */
static void fit_to_few_samples(hptrain_run *self) {
    hptrain_settings *s = &self->settings;
    int64_t samples = hp_dataset_size(self->data);
    if (s->is_global_batch_given || s->is_micro_batch_given || self->is_padded || samples == 0 ||
        samples >= s->global_batch)
        return;
    s->global_batch = self->has_short_batches ? round_up(samples, s->micro_batch) : samples;
    while (s->global_batch % s->micro_batch != 0)
        s->micro_batch--;
}

static hp_status load_and_split(hp_ctx *c, hptrain_run *self) {
    const hptrain_settings *s = &self->settings;
    const hp_dataset_info *found = &self->corpus;
    if (load_data(c, self, false) != HP_OK)
        return hp_check(c);
    fit_to_records(self);
    report(c, self, "the data", found->training_files, found, self->data);
    report_unused(c, found->unused_files);
    if (s->validation_paths.count == 0 && *found->held_out_files && s->validation_samples != 0)
        return load_validation(c, self, &s->data_paths);
    report_unused(c, found->held_out_files);
    return s->validation_paths.count > 0 ? load_validation(c, self, &s->validation_paths)
                                         : hold_out(c, self);
}

hp_status data_load_for_training(hp_ctx *c, hptrain_run *self) {
    if (is_as_in_0_1(self))
        return load_as_0_1(c, self);
    if (load_and_split(c, self) == HP_OK)
        fit_to_few_samples(self);
    return hp_check(c);
}

hp_status data_load_for_eval(hp_ctx *c, hptrain_run *self) {
    const hp_dataset_info *found = &self->corpus;
    if (is_as_in_0_1(self))
        return load_as_0_1(c, self);
    if (load_data(c, self, true) != HP_OK)
        return hp_check(c);
    fit_to_records(self);
    report(c, self, "the data", held_out_or_all(found), found, self->data);
    report_unused(c, *found->held_out_files ? found->training_files : "");
    report_unused(c, found->unused_files);
    return validate_on(c, self, self->data);
}

hp_status data_visit(hp_ctx *c, hptrain_run *self, hp_dataset_visitor visit, void *payload) {
    const list *paths = &self->settings.data_paths;
    if (load_template(c, self) != HP_OK)
        return hp_check(c);
    hp_dataset_options options = options_for(self, paths, &self->corpus);
    hp_dataset_visit(c, paths->items[0], &options, visit, payload);
    report_unused(c, self->corpus.held_out_files);
    report_unused(c, self->corpus.unused_files);
    return hp_check(c);
}
