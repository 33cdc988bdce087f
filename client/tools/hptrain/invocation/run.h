/* One invocation of hptrain: its flags, and the model, tokenizer, data and trainer that they ask
 * for. */
#pragma once

#include <hp/hp.h>

#include "common/files/file.h"
#include "common/text/text.h"
#include "hptrain/hub/hub.h"
#include "hptrain/invocation/settings.h"

/* The release whose defaults and ways of reading its inputs a run keeps, through every resume. */
typedef enum run_rules { RULES_CURRENT, RULES_0_1 } run_rules;

typedef struct hptrain_run {
    hptrain_settings settings;
    char *const *arguments; /* the command line after the program's name, up to a NULL */
    run_rules rules;
    bool is_padded;         /* the run began when a micro-batch had a padded row for each sample */
    bool decays_everything; /* norms and biases too, as runs of earlier releases do */
    bool has_short_batches; /* at the end of each epoch; see setup/batches.h */
    /* The --last-batch of the checkpoint, if the flags imply the other; or NULL. */
    const char *inherited_last_batch;
    bool warmup_follows_steps; /* the warm-up is a share of the steps, as --warmup was not given */
    int64_t horizon;           /* where the cosine ends, if not at the last step; or 0 */
    file_path default_out;     /* which `settings.out` points to, if --out was not given */
    phrase axes;               /* of the mesh */
    hub_model origin;          /* of --model */
    hub_model base_origin;     /* of the base that an adapter in --model names */
    phrase command_hash;       /* of the flags as they were given; "" if they name an --out */
    hp_model_info info;
    hp_module *model;
    file_path lora_targets;  /* sorted, with commas between them */
    int32_t *trained_tokens; /* whose rows train with the adapters; for free */
    int64_t trained_token_count;
    uint64_t weights_hash;             /* of the files that the starting weights come from */
    hp_tokenizer_info tokens;          /* of `tokenizer` */
    hp_dataset_info corpus;            /* of `data` */
    hp_dataset_info validation_corpus; /* all zeros, unless the validation has files of its own */
    hp_tokenizer *tokenizer;
    hp_chat_template *chat_template; /* or NULL, for the reason in `no_template` */
    hp_chat_template_info chat;
    failure no_template;
    phrase chat_date;
    uint64_t undated_hash; /* names the run if its tokens depend on `chat_date`; otherwise 0 */
    hp_dataset *data;
    hp_dataset *validation; /* or NULL */

    hp_training_plan plan;
    hp_checkpoints_options checkpoint_options;
    hp_checkpoints *checkpoints; /* NULL with --no-save */
    hp_checkpoints_save_options save_options;
    hp_trainer *trainer;
    bool plans_for_gpu; /* it has one, or is a dry run for one that this host lacks */
    bool rounds_base;   /* --base-dtype changes the values of the frozen weights */
    bool is_trial;      /* a copy that is only estimated, and repeats no warning */
    bool is_misused;    /* the error is in the flags */
    bool is_stopped;    /* the run has stopped before its end, as it was asked to */
} hptrain_run;

/* Both record an error, unless there is one already. With run_reject_flags the exit status is that
 * of wrong usage. */
hp_status run_fail(hp_ctx *c, hp_status status, const char *format, ...) PRINTF_LIKE(3, 4);
hp_status run_reject_flags(hp_ctx *c, hptrain_run *self, const char *format, ...) PRINTF_LIKE(3, 4);

/* Whether this worker prints what the set-up has found. A job that starts without all its workers
 * has no leader until its first step, so rank 0 does that. False after an error. */
bool run_reports_setup(hp_ctx *c);

/* Fails if anything that was printed has been lost. */
hp_status run_flush_output(hp_ctx *c);

/* Writes a small file that other workers may be writing too. */
hp_status run_write_text(hp_ctx *c, const char *path, const char *text);

/* The folder of a run without --out, whose settings have this hash. */
file_path run_default_folder(uint64_t hash);

/* The folder of checkpoints in a run's --out. */
file_path run_checkpoints_path(const char *out);
