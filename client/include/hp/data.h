/* Training text, cut into samples that any worker can read by number. docs/fine-tuning.md describes
 * the files: text, JSON Lines, or a folder of them. They may be larger than memory. */
#pragma once

#include "hp/functional.h"
#include "hp/tokenizer.h"

typedef struct hp_dataset hp_dataset;

/* Of all the files. */
typedef struct hp_dataset_info {
    uint64_t size;
    uint64_t hash; /* of the tokens, for hp_job_agree */
    int64_t tokens;
    int64_t prompts;    /* records that have one */
    int64_t truncated;  /* of those, the ones whose completion is cut short */
    int64_t left_out;   /* and the ones of whose completion nothing fits */
    int64_t was_cached; /* not 0: this call did not tokenize it */
} hp_dataset_info;

typedef struct hp_dataset_options {
    uint64_t size;
    int64_t in_order;        /* not 0: no shuffling */
    uint64_t seed;           /* of the shuffle, which differs in each epoch */
    hp_tokenizer *tokenizer; /* by default the tokens are bytes */
    hp_dataset_info *info;   /* is filled, unless it is NULL */
} hp_dataset_options;

/* Of text, sample i is tokens i * length to (i + 1) * length inclusive. A prompt with its
 * completion is one sample, padded or cut to that length. The tokens of large data are kept in a
 * cache, so that a host tokenizes it once. */
HP_API hp_status hp_dataset_create(hp_ctx *c, const char *path, int64_t length,
                                   const hp_dataset_options *options, hp_dataset **out);

/* Takes the last `count` samples away from `data`, into a data set that gives them in order. */
HP_API hp_status hp_dataset_create_from_end(hp_ctx *c, hp_dataset *data, int64_t count,
                                            hp_dataset **out);

/* NULL is ignored. */
HP_API void hp_dataset_destroy(hp_ctx *c, hp_dataset *data);

/* The samples in one epoch. */
HP_API int64_t hp_dataset_size(const hp_dataset *data);

/* Reads `count` samples from position `first` of the endless series of epochs. Both results are
 * int64 [count, length]. A target is the token after its input, or HP_IGNORED_TARGET in a prompt or
 * in padding. `target_count`, unless NULL, receives the number of the former. */
HP_API hp_status hp_dataset_read(hp_ctx *c, hp_dataset *data, int64_t first, int64_t count,
                                 hp_tensor *inputs, hp_tensor *targets, int64_t *target_count);

/* Is given some tokens, and returns HP_OK to get more. */
typedef hp_status (*hp_token_visitor)(hp_ctx *c, void *payload, const int32_t *tokens,
                                      int64_t count);

/* Gives all the tokens that a data set of `path` would have, in order. */
HP_API hp_status hp_dataset_tokenize(hp_ctx *c, const char *path, hp_tokenizer *tokenizer,
                                     hp_token_visitor visit, void *payload);
