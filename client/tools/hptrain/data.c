/* Reads --data. */
#include <inttypes.h>

#include "common/program/log.h"
#include "hptrain/run.h"

hp_status run_load_data(hp_ctx *c, run *self) {
    const settings *s = &self->settings;
    hp_dataset_options options = {sizeof options, s->in_order || s->command == COMMAND_EVAL,
                                  (uint64_t)s->seed, self->tokenizer, &self->corpus};
    self->corpus.size = sizeof self->corpus;
    const hp_dataset_info *found = &self->corpus;
    if (hp_dataset_create(c, s->data, s->length, &options, &self->data) != HP_OK ||
        !hp_job_leads(c))
        return hp_check(c);
    log_line(LOG_LEVEL_INFO, "the data has %" PRId64 " tokens%s, in %" PRId64 " samples",
             found->tokens, found->was_cached ? " (cached)" : "", hp_dataset_size(self->data));
    if (found->truncated + found->left_out > 0)
        log_line(LOG_LEVEL_WARNING,
                 "of %" PRId64 " records, %" PRId64 " are truncated to --seq-len %" PRId64
                 ", and %" PRId64 " are left out as their prompts fill it",
                 found->prompts, found->truncated, s->length, found->left_out);
    return HP_OK;
}

int64_t run_planned_length(const run *self) {
    enum { TEXT_LENGTH = 256 };
    int64_t length = self->settings.length;
    return length > 0 ? length : min_i64(self->info.max_length, TEXT_LENGTH);
}
