/* Finds the date of a run's first day, and agrees on it with the job's other workers. */
#include "hptrain/setup/chat_date.h"

#include <string.h>

#include "common/files/checkpoint_folder.h"
#include "common/files/checkpoint_settings.h"
#include "hptrain/setup/chat_template.h"
#include "hptrain/setup/run_settings.h"

static const char FACT[] = "the date for the chat template (--chat-date)";

/* Empty if the folder is NULL, or has no checkpoint with a date. */
static phrase read_stored_date(const char *out) {
    manifest found = {0};
    const char *date = NULL;
    if (out && checkpoint_read_best(run_checkpoints_path(out).text, &found))
        date =
            json_string_value(checkpoint_setting_get(found.settings, SECTION_FLAGS, CHAT_DATE_KEY));
    phrase copy = phrase_format("%s", date ? date : "");
    manifest_close(&found);
    return copy;
}

/* Tells the job a date unless that is empty, and gives the one that any worker has told it. */
static phrase exchange(hp_ctx *c, phrase date) {
    if (*date.text)
        hp_job_agree(c, FACT, date.text);
    if (!hp_job_is_newcomer(c))
        hp_comm_barrier(c, &(hp_comm_options){.size = sizeof(hp_comm_options), .label = FACT});
    return *date.text ? date : phrase_format("%s", hp_job_agreed(c, FACT));
}

/* Any worker's checkpoint decides. Otherwise one worker's clock does, as hosts may differ in their
 * time zones. Returns whether the date has changed. */
static bool settle(hp_ctx *c, hptrain_run *self, const char *out) {
    phrase date = exchange(c, read_stored_date(out));
    if (!*date.text && (hp_job_rank(c) == 0 || hp_job_is_newcomer(c)))
        date = self->chat_date;
    date = exchange(c, date);
    if (hp_check(c) != HP_OK || strcmp(date.text, self->chat_date.text) == 0)
        return false;
    self->chat_date = date;
    return chat_template_load(c, self) == HP_OK;
}

static bool is_open(const hptrain_run *self) {
    return self->chat.prints_date && !self->settings.chat_date;
}

static bool is_named_by_data(const hptrain_run *self) {
    return self->settings.saves && !self->settings.out;
}

hp_status chat_date_settle_before_data(hp_ctx *c, hptrain_run *self) {
    if (is_open(self) && !is_named_by_data(self))
        settle(c, self, self->settings.out);
    return hp_check(c);
}

bool chat_date_settle_after_data(hp_ctx *c, hptrain_run *self) {
    if (!is_open(self) || !is_named_by_data(self))
        return false;
    bool is_dated = self->corpus.conversations > 0;
    if (is_dated)
        self->undated_hash = run_settings_hash_undated(c, self);
    file_path folder = run_default_folder(self->undated_hash);
    return settle(c, self, is_dated ? folder.text : NULL) && is_dated;
}
