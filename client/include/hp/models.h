/* Language models from and to Hugging Face folders. */
#pragma once

#include "hp/chat.h"
#include "hp/data.h"
#include "hp/module.h"
#include "hp/tokenizer.h"

/* Weights with a larger vocabulary than this were hardly trained on bytes, unless they say so. */
enum { HP_MODEL_LARGEST_BYTE_VOCABULARY = 512 };

typedef struct hp_model_info {
    uint64_t size;
    int64_t vocabulary;
    int64_t max_length;
    uint64_t settings_hash; /* of what was read from config.json, for hp_job_agree */
    const char *blocks;     /* a pattern for its repeated blocks, to wrap them by; a constant */
    int64_t has_weights;    /* 0: the folder has none, so they start random */
    int64_t takes_bytes;    /* not 0: hp_model_save has noted that it was trained on bytes */
    /* The settings behind that hash, with the defaults filled in, as a JSON object under the names
     * of config.json: a section for hp_checkpoints_require_json. The innermost scope owns it. */
    const char *settings_json;
} hp_model_info;

typedef struct hp_model_options {
    uint64_t size;
    hp_model_info *info;  /* is filled, unless it is NULL */
    int64_t from_scratch; /* not 0: as if the folder had no weights */
    int64_t is_quiet;     /* not 0: no warnings, for a folder that has been read before */
    /* Migration. Not 0: the settings, weights and hashes are those that release 0.1.0 took. */
    int64_t as_in_0_1;
    /* A folder with a PEFT adapter, which goes on top of the weights as one beside them would. */
    const char *adapter;
    /* Not 0: the adapter is not merged in, but goes on training. The model gets its layers, token
     * rows and values, and the rest is frozen. */
    int64_t keeps_adapter;
    const double *adapter_dropout; /* replaces the dropout of an adapter that is kept */
} hp_model_options;

/* Builds the model that `folder`/config.json describes: one of docs/families.md, or one from
 * hp_architecture_register. It is in float32, under the names that `transformers` uses, and marked
 * for tensor parallelism. It maps int64 tokens [batch, length] to logits [batch, length,
 * vocabulary]. It gets the folder's weights, with any LoRA adapter beside them merged in, unless it
 * is built on meta; then those are only checked. */
HP_API hp_status hp_model_create(hp_ctx *c, const char *folder, const hp_model_options *options,
                                 hp_module **out);

/* The summed cross-entropy of a batch's targets, for a model from hp_model_create. If the batch has
 * positions, each document in it has the loss that it would have alone. The head works as in
 * hp_linear_cross_entropy, so the logits are never all in memory. A prefix that documents share may
 * be computed once, with one draw of dropout, so hooks may see fewer tokens than the batch has. */
HP_API hp_tensor hp_model_loss(hp_ctx *c, hp_module *model, const hp_batch *batch);

/* After hp_module_to_empty, for any module: reads this worker's part of each parameter and buffer,
 * or draws it if the folder has no weights. Adapters get their starting values. A missing parameter
 * is an error. A missing buffer, which stays as it is, and a tensor with no use are warnings. */
HP_API hp_status hp_model_load(hp_ctx *c, hp_module *model, const char *folder);

/* A hash of the files that hold the weights, for hp_job_agree. Every worker calls it, and those
 * that see the same files share the reading. 0 without weights, and after an error. */
HP_API uint64_t hp_model_hash_weights(hp_ctx *c, const char *folder);

/* As hp_model_load and hp_model_hash_weights, with the options of hp_model_create, whose `info`
 * they leave alone. */
HP_API hp_status hp_model_load_with(hp_ctx *c, hp_module *model, const char *folder,
                                    const hp_model_options *options);
HP_API uint64_t hp_model_hash_weights_with(hp_ctx *c, const char *folder,
                                           const hp_model_options *options);

/* How base weights are kept. Q8_0 and Q4_0 are GGUF's blocks, of 8.5 and 4.5 bits a weight. */
typedef enum hp_base_dtype {
    HP_BASE_AS_STORED = 0, /* in 16 bits if the files have them so, which changes no result */
    HP_BASE_FLOAT32 = 1,
    HP_BASE_BFLOAT16 = 2,
    HP_BASE_Q8_0 = 3,
    HP_BASE_Q4_0 = 4
} hp_base_dtype;

/* Makes the frozen weights of the model's linear and embedding layers its base weights. Call it
 * once, on meta, after hp_lora_apply and before any parallel plan. `folder` and `options` are those
 * for hp_model_load_with, which then reads the base weights straight into `dtype`, in memory that
 * the job's workers on a host share. `rounds`, unless NULL, tells whether that changes values.
 *
 * A base weight is a float32 tensor that can be neither changed nor trained. Products and lookups
 * read it as it is kept, and other ops a widened copy. Checkpoints leave it out. The folder's files
 * stay open, and hp_model_save and hp_gguf_save take its original values. */
HP_API hp_status hp_model_set_base_dtype(hp_ctx *c, hp_module *model, const char *folder,
                                         const hp_model_options *options, hp_base_dtype dtype,
                                         bool *rounds);

/* What adapter_config.json says. Single layers may have another rank or alpha. */
typedef struct hp_adapter_info {
    uint64_t size;
    int64_t rank;
    double alpha;
    double dropout;
    /* The base model's folder or name on the hub, and its revision. Either may be "". The innermost
     * scope owns them. */
    const char *base;
    const char *revision;
} hp_adapter_info;

/* Whether `folder` has a PEFT adapter and no weights for it. If so it fills `info`, unless that is
 * NULL, and refuses by name what is not implemented. False after an error. */
HP_API bool hp_model_is_adapter(hp_ctx *c, const char *folder, hp_adapter_info *info);

/* Sets is_unlearnt[i] to whether the weights in `folder` show that tokens[i] was never trained: its
 * row of the embedding or the head is nearly zero, or nearly that of another added token or of a
 * spare row. `model` was made from that folder with these options, and may be on meta. Every worker
 * finds the same, without communicating. */
HP_API hp_status hp_model_find_unlearnt(hp_ctx *c, hp_module *model, const char *folder,
                                        const hp_model_options *options,
                                        const hp_tokenizer *tokenizer, const int32_t *tokens,
                                        int64_t count, bool *is_unlearnt);

typedef struct hp_model_save_options {
    uint64_t size;
    int64_t dtype;         /* HP_FLOAT32, the default, HP_BFLOAT16 or HP_FLOAT16 */
    int64_t only_adapters; /* not 0: only the adapters, as PEFT loads them, and any tokenizer */
    /* The tokenizer that the model was trained with, or NULL. Its end token is added to those at
     * which generate() stops. If it takes bytes, the source's tokenizer is left out, and
     * config.json says so where the vocabulary would suggest otherwise. */
    const hp_tokenizer *tokenizer;
    /* How adapter_config.json names the base model, if not by the path of `source`. */
    const char *base_name;
    const char *base_revision;
    /* Where the tokenizer's and the chat template's files come from, if not from `source`. */
    const char *tokenizer_source;
    /* The chat template that the model was trained with, or NULL. With a tokenizer, the token that
     * ends its turns is added to those at which generate() stops. */
    const hp_chat_template *chat_template;
    int64_t replaces_chat_template; /* not 0: it is written in place of the source's */
} hp_model_save_options;

/* Writes the parameters, with any adapters merged in, and the buffers. It copies all other files of
 * `source`, the folder that the model was made from, but for its weights in any format. Those of
 * the model, its tokenizer and its code replace files of the same names. Each file gets its name
 * once it is whole, and config.json last. Every worker calls it, and the leader writes. */
HP_API hp_status hp_model_save(hp_ctx *c, hp_module *model, const char *source, const char *folder,
                               const hp_model_save_options *options);
