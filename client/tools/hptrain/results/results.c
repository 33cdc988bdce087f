/* Keeps the events, the chart and the card in --out up to date, and off a user's own files. */
#include "hptrain/results/results.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/clock.h"
#include "common/program/log.h"
#include "common/program/must.h"
#include "hptrain/results/loss_chart.h"
#include "hptrain/results/model_card.h"

static const double CHART_SECONDS = 10;
static const int64_t LARGEST_DOCUMENT = 16 * MIB;

/* A document's usual name, and the one that it takes if a user's file has that. */
typedef const char *const document_names[2];
static document_names CHART_NAMES = {"loss.svg", "hptrain-loss.svg"};
static document_names CARD_NAMES = {MODEL_CARD_NAME, "hptrain-" MODEL_CARD_NAME};

/* ---- Documents, whose last line tells that hptrain wrote them and nobody has edited them ---- */

/* A comment in both Markdown and XML. */
static phrase make_stamp(const char *text, size_t length) {
    return phrase_format("<!-- hptrain replaces this file unless it has been edited: %016" PRIx64
                         " -->\n",
                         XXH3_64bits(text, length));
}

static bool has_stamp(const char *text) {
    size_t stamp = strlen(make_stamp("", 0).text);
    size_t length = strlen(text);
    return length >= stamp &&
           strcmp(text + length - stamp, make_stamp(text, length - stamp).text) == 0;
}

/* A file's text, for free(). It is empty if the file cannot be read, or is no short text. */
static char *read_document(const char *folder, const char *name) {
    input_file file;
    failure why;
    bool is_open =
        input_open(&file, path_in(folder, name).text, &why) && file.size <= LARGEST_DOCUMENT;
    size_t size = is_open ? (size_t)file.size : 0;
    char *text = must_allocate(size + 1, 1);
    if (is_open && (!input_read(&file, 0, text, size, &why) || strlen(text) != size))
        *text = '\0';
    input_close(&file);
    return text;
}

/* Whether nothing would be lost: there is no such file, or it is hptrain's, or a copy of the base
 * model's, as earlier releases made. */
static bool may_replace(const hptrain_settings *s, const char *name) {
    if (!path_exists(path_in(s->out, name).text))
        return true;
    char *text = read_document(s->out, name);
    char *of_base = read_document(s->model, name);
    bool is_spare = has_stamp(text) || (*text && strcmp(text, of_base) == 0);
    free(of_base);
    free(text);
    return is_spare;
}

/* NULL if both names are taken. */
static const char *choose_name(const hptrain_settings *s, document_names names) {
    if (may_replace(s, names[0]))
        return names[0];
    return may_replace(s, names[1]) ? names[1] : NULL;
}

/* A document that is being composed in memory. */
typedef struct document_draft {
    FILE *stream;
    char *text;
    size_t length;
} document_draft;

static FILE *begin_document(document_draft *self) {
    self->stream = must(open_memstream(&self->text, &self->length));
    return self->stream;
}

/* Stamps the document, writes it unless `name` is NULL, and frees it. */
static bool end_document(document_draft *self, const char *folder, const char *name, failure *why) {
    must(fflush(self->stream) == 0 ? self->text : NULL);
    fputs(make_stamp(self->text, self->length).text, self->stream);
    must(fclose(self->stream) == 0 ? self->text : NULL);
    bool is_written =
        !name || file_write(path_in(folder, name).text, self->text, self->length, why);
    free(self->text);
    return is_written;
}

static bool write_chart(const hptrain_settings *s, const hp_history *history, const char *name,
                        failure *why) {
    document_draft chart;
    loss_chart_write(begin_document(&chart), history);
    return end_document(&chart, s->out, name, why);
}

/* ---- As the run goes ---- */

/* Gives the history, and returns true, on the worker that writes. */
static bool is_writer(hp_ctx *c, const hptrain_run *run, hp_history *history) {
    *history = (hp_history){sizeof *history};
    return run->settings.saves && hp_job_leads(c) &&
           hp_trainer_history(c, run->trainer, history) == HP_OK;
}

/* For a new leader, and after a rollback or a failure. */
static bool reopen_events(const hptrain_run *run, event_file *events, const hp_history *history,
                          failure *why) {
    tensorboard_close(events);
    return folder_make(run->settings.out, why) &&
           tensorboard_open(events, run->settings.out, history, why);
}

static void give_up(live_results *self, const failure *why) {
    log_line(LOG_LEVEL_WARNING, "%s; the events and the chart are written at the end instead",
             why->text);
    tensorboard_close(&self->events);
    self->has_failed = true;
}

/* A step's event comes from its report where there is one, as the history may have only a mean. */
static bool add_step_event(const hptrain_run *run, event_file *events, hp_history history,
                           const hp_step_report *report, failure *why) {
    if (report->targets == 0 || report->step != history.steps_done)
        return reopen_events(run, events, &history, why);
    history.steps_done--;
    history.step_count -= !report->is_skipped;
    history.validation_count -=
        history.validation_count > 0 &&
        history.validations[history.validation_count - 1].step == report->step;
    return (tensorboard_awaits_step(events, report->step) ||
            reopen_events(run, events, &history, why)) &&
           tensorboard_add_step(events, report, why);
}

void results_add_step(hp_ctx *c, const hptrain_run *run, live_results *self,
                      const hp_step_report *report) {
    const hptrain_settings *s = &run->settings;
    hp_history history;
    failure why;
    if (self->has_failed || !is_writer(c, run, &history))
        return;
    bool is_written = add_step_event(run, &self->events, history, report, &why);
    if (self->charted_at == 0)
        self->charted_at = clock_monotonic();
    if (is_written && clock_monotonic() - self->charted_at >= CHART_SECONDS) {
        is_written = write_chart(s, &history, choose_name(s, CHART_NAMES), &why);
        self->charted_at = clock_monotonic();
    }
    if (!is_written)
        give_up(self, &why);
}

void results_add_validation(hp_ctx *c, const hptrain_run *run, live_results *self,
                            const hp_validation *found) {
    hp_history history;
    failure why;
    if (self->has_failed || !is_writer(c, run, &history))
        return;
    bool is_written = tensorboard_awaits_validation(&self->events, found->step)
                          ? tensorboard_add_validation(&self->events, found, &why)
                          : reopen_events(run, &self->events, &history, &why);
    if (!is_written)
        give_up(self, &why);
}

void results_close(live_results *self) {
    tensorboard_close(&self->events);
}

/* ---- At the end ---- */

static bool write_events_and_chart(const hptrain_run *run, const hp_history *history,
                                   const char *chart_name, failure *why) {
    event_file events = {0};
    bool is_written = reopen_events(run, &events, history, why);
    tensorboard_close(&events);
    return is_written && write_chart(&run->settings, history, chart_name, why);
}

void results_write_stopped(hp_ctx *c, const hptrain_run *run) {
    hp_history history;
    failure why;
    if (is_writer(c, run, &history) &&
        !write_events_and_chart(run, &history, choose_name(&run->settings, CHART_NAMES), &why))
        log_line(LOG_LEVEL_WARNING, "%s", why.text);
}

static void tell_of_other_name(const hptrain_settings *s, document_names names, const char *name,
                               const char *what) {
    file_path usual = path_in(s->out, names[0]);
    if (!name)
        log_line(LOG_LEVEL_WARNING, "%s and %s are your own files, so the %s is not written",
                 usual.text, names[1], what);
    else if (name != names[0])
        log_line(LOG_LEVEL_INFO, "%s is your own file, so the %s is in %s", usual.text, what, name);
}

hp_status results_write_finished(hp_ctx *c, const hptrain_run *run, uint64_t weights_hash) {
    const hptrain_settings *s = &run->settings;
    hp_history history;
    failure why;
    if (!is_writer(c, run, &history))
        return hp_check(c);
    const char *chart_name = choose_name(s, CHART_NAMES);
    const char *card_name = choose_name(s, CARD_NAMES);
    if (!write_events_and_chart(run, &history, chart_name, &why))
        return hp_fail(c, HP_ERROR_FILE, why.text);
    char *base_card = read_document(s->model, MODEL_CARD_NAME);
    card_facts facts = {.history = &history,
                        .weights_hash = weights_hash,
                        .chart_name = chart_name,
                        .base_card = base_card};
    document_draft card;
    model_card_write(begin_document(&card), run, &facts);
    free(base_card);
    if (!end_document(&card, s->out, card_name, &why))
        return hp_fail(c, HP_ERROR_FILE, why.text);
    tell_of_other_name(s, CHART_NAMES, chart_name, "loss chart");
    tell_of_other_name(s, CARD_NAMES, card_name, "model card");
    return HP_OK;
}
