/* The model, its tokenizer and its data, as the flags ask for them. */
#pragma once

#include <hp/hp.h>

#include "common/files/file.h"
#include "common/text/text.h"
#include "hptrain/settings.h"

/* The release whose defaults and ways of reading its inputs a run keeps, through every resume. */
typedef enum run_rules { RULES_CURRENT, RULES_0_1 } run_rules;

typedef struct run {
    settings settings;
    run_rules rules;
    bool warmup_follows_steps; /* it is a share of them, as --warmup was not given */
    int64_t horizon;           /* where the cosine ends, if not at the last step; or 0 */
    file_path default_out;     /* which `settings.out` points to, if --out was not given */
    phrase axes;               /* of the mesh */
    hp_model_info info;
    hp_module *model;
    uint64_t weights_hash; /* of their files */
    hp_tokenizer_info tokens;
    hp_dataset_info corpus;
    hp_dataset_info validation_corpus; /* all zeros, unless the validation has files of its own */
    hp_tokenizer *tokenizer;
    hp_dataset *data;
    hp_dataset *validation; /* or NULL */

    hp_training_plan plan;
    hp_checkpoints_options keeping;
    hp_checkpoints *checkpoints; /* NULL with --no-save */
    hp_checkpoints_save_options saving;
    hp_trainer *trainer;
    bool is_misused; /* the error is in the flags */
    bool is_stopped; /* before its end, as it was asked to */
} run;

/* Both record an error, unless there is one already. */
hp_status run_fail(hp_ctx *c, hp_status status, const char *format, ...) PRINTF_LIKE(3, 4);
hp_status run_reject_flags(hp_ctx *c, run *self, const char *format, ...) PRINTF_LIKE(3, 4);

/* Whether this worker prints what the set-up has found. A job that starts without all its workers
 * has no leader until its first step, so rank 0 does that. False after an error. */
bool run_reports_setup(hp_ctx *c);

/* Fails if anything that was printed has been lost. */
hp_status run_flush_output(hp_ctx *c);

/* On meta; it gets its memory once the run is known to fit. */
hp_status run_load_model(hp_ctx *c, run *self);

/* After the model. */
hp_status run_load_tokenizer(hp_ctx *c, run *self);

/* The tokens in the longest sample, for which memory and stages are planned. Without data it is
 * --seq-len, or a text's default. */
int64_t run_planned_length(const run *self);

hp_status run_spread_model(hp_ctx *c, run *self, hp_mesh *mesh);

/* That, and then the optimizer and the training plan. */
hp_status run_make_plan(hp_ctx *c, run *self, hp_mesh *mesh);

/* Instead, for a model that does not train: spreads it over the job, and gives it its weights. */
hp_status run_make_ready(hp_ctx *c, run *self);

/* The summed loss of some samples, and their count of targets. */
hp_tensor run_loss_of(hp_ctx *c, const run *self, hp_dataset *data, int64_t first, int64_t count,
                      int64_t *targets);
