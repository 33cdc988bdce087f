/* `hptrain tokenize`. */
#include <inttypes.h>
#include <stdio.h>

#include "hptrain/commands.h"

static hp_status print_tokens(hp_ctx *c, void *payload, const int32_t *tokens, int64_t count) {
    (void)payload;
    for (int64_t i = 0; i < count; i++)
        printf("%" PRId32 "\n", tokens[i]);
    return ferror(stdout) ? run_flush_output(c) : HP_OK;
}

hp_status tokenize_command(hp_ctx *c, run *self) {
    hp_tokenizer_create(c, self->settings.model, NULL, &self->tokenizer);
    if (hp_job_leads(c))
        hp_dataset_tokenize(c, self->settings.data, self->tokenizer, print_tokens, NULL);
    return run_flush_output(c);
}
