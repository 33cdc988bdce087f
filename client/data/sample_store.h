/* All the samples of some files, by number. Data sets that were split from one another share it. */
#pragma once

#include "data/token_file.h"

/* Where a sample lies in a token file. */
typedef struct sample_span {
    int64_t offset;        /* in bytes */
    uint32_t inputs;       /* it has one token more than that */
    uint32_t first_target; /* the first token that counts in the loss; never token 0 */
} sample_span;

typedef struct sample_store {
    object base;
    token_file tokens;
    hp_dataset_info info;
    int64_t length; /* the most inputs that a sample may have */
    bool is_ragged; /* a batch is only as long as its longest sample */
    int64_t count;
    sample_span *spans; /* NULL for packed text, whose samples follow from their numbers */
    size_t capacity;
} sample_store;

/* Reads and cuts the files as hp_dataset_create describes it. NULL after recording an error. */
sample_store *sample_store_create(hp_ctx *c, const char *path, int64_t length,
                                  const hp_dataset_options *options);

sample_span sample_store_at(const sample_store *self, int64_t sample);

/* How many inputs a sample has, which is at least 1; or 0 after recording an error. It reads none
 * of the tokens. */
int64_t sample_store_length(hp_ctx *c, const sample_store *self, int64_t sample);

/* Reads a sample into two arrays of its length. A target is the token after its input, or
 * HP_IGNORED_TARGET where that does not train. Returns how many targets train. */
int64_t sample_store_read(hp_ctx *c, const sample_store *self, int64_t sample, int64_t *inputs,
                          int64_t *targets);
