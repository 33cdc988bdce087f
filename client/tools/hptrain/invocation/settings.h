/* hptrain's command line, parsed and checked. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/program/list.h"
#include "hp/models.h"

#define DATE_FORMAT "%Y-%m-%d"

enum { HIGHEST_ZERO = 3 };

typedef enum hptrain_command {
    COMMAND_TRAIN,
    COMMAND_EVAL,
    COMMAND_SAMPLE,
    COMMAND_TOKENIZE,
    COMMAND_CHAT,
    COMMAND_EXPORT,
    COMMAND_VERIFY /* only while the flags are read: it then trains, with `verifies` */
} hptrain_command;

typedef enum recompute_level {
    RECOMPUTE_NONE,
    RECOMPUTE_SELECTIVE,
    RECOMPUTE_FULL
} recompute_level;

typedef struct hptrain_settings {
    hptrain_command command;
    bool in_order; /* --no-shuffle */
    bool is_bfloat16;
    bool is_device_given;
    bool is_math_fast;
    bool as_json;
    bool from_scratch;
    bool takes_bytes;
    bool keeps_best;
    bool asks_for_short_batches; /* by --last-batch, or else by the lack of --steps */
    bool is_last_batch_given;
    bool is_global_batch_given;
    bool is_micro_batch_given;
    const char *model;         /* a folder, once origin_open has found it */
    const char *revision;      /* or NULL */
    list data_paths;           /* of strings; empty in a sample, and perhaps in a dry run */
    list validation_paths;     /* of strings */
    const char *columns;       /* or NULL */
    const char *chat_template; /* or NULL */
    const char *chat_date;     /* in DATE_FORMAT, or NULL */
    const char *metrics;       /* or NULL */
    int64_t given_length;      /* by --seq-len, or 0 */
    int64_t length;      /* --seq-len; or once the data is known, a length that cuts no record */
    int64_t micro_batch; /* long records may lower it, unless it was given */
    int64_t global_batch;
    int64_t steps; /* 0 until the data is known, unless it was given */
    double epochs; /* or 0 */
    int64_t seed;
    int64_t validation_samples; /* -1 until the data is known, unless it was given */
    int64_t eval_every;         /* -1 until the data is known, unless it was given */
    int64_t patience;           /* or 0 */

    bool saves;        /* it trains, without --no-save */
    bool verifies;     /* it takes steps of the run in `out` again, and saves nothing */
    const char *out;   /* NULL until the run is named, unless it was given */
    int64_t out_dtype; /* an hp_dtype */
    int64_t checkpoint_every;
    int64_t audit_every;
    int64_t kept; /* --keep; 0 for the library's default */

    const char *recorded_out; /* the --out in the flags of a run that is verified, or NULL */
    int64_t verify_from;      /* the steps done in the checkpoints to begin and end at, or -1 */
    int64_t verify_to;

    const char *device; /* by --device or HP_DEVICE; "cpu" for a command that runs no model */
    const char *mesh;   /* or NULL */
    int64_t workers;    /* that the mesh has */
    int64_t zero;
    int64_t pipeline; /* an hp_pipeline_schedule */
    int64_t stages_per_worker;
    bool is_model_divided; /* by ZeRO, tp or pp, so that no worker can run it alone */
    bool is_tensor_parallel;
    bool is_recompute_given;

    recompute_level recompute;
    int64_t activation_budget; /* or 0 */
    const char *swap_folder;   /* or NULL */
    int64_t memory_limit;      /* or 0 */
    bool is_dry_run;

    double learning_rate; /* -1 until the model is known, unless it was given */
    bool is_cosine;
    int64_t warmup; /* -1 until the steps are known, unless it was given */
    double betas[2];
    double weight_decay;
    double clip;
    hp_base_dtype base_dtype;
    int64_t lora_rank; /* or 0 */
    double lora_alpha;
    double lora_dropout;      /* -1 until --model is known, unless it was given */
    const char *lora_targets; /* or NULL */
    const char *lora_tokens;  /* or NULL */
    const char *base_model;   /* or NULL */
    const char *adapter; /* the folder of --model if that has only an adapter, or NULL. `model` is
                            then its base */
    const char *tokenizer_folder; /* `model` or `adapter`: has the tokenizer and the template */

    int64_t sample_length;
    const char *prompt;
    double temperature;
    int64_t top_k; /* or 0 */
    double top_p;
    const char *system; /* a chat's system message, or NULL */

    const char *gguf;
    int64_t gguf_type; /* an hp_gguf_type */
} hptrain_settings;

/* Parses the command line, and exits on wrong usage. Call it once. The result's lists last as long
 * as the program, as argv does. */
hptrain_settings settings_parse(int argc, char **argv);

/* As in "eval". */
const char *settings_command_name(hptrain_command which);

/* The word of --base-dtype for a dtype that it can name, and the reverse. A word that it does not
 * take gives HP_BASE_AS_STORED. */
const char *settings_base_dtype_name(hp_base_dtype dtype);
hp_base_dtype settings_find_base_dtype(const char *name);

/* Whether the validations decide which weights the run ends with. */
static inline bool settings_decide_on_validation(const hptrain_settings *s) {
    return s->keeps_best || s->patience > 0;
}
