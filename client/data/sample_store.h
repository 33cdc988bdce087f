/* All the samples of some files, by number. Data sets that were split from one another share it. */
#pragma once

#include "data/token_file.h"

typedef struct sample_store {
    object base;
    token_file tokens;
    input_file index; /* closed for packed text, whose samples follow from their numbers */
    hp_dataset_info info;
    int32_t *added_tokens; /* which `info` points to */
    int64_t length;        /* the most inputs that a sample may have */
    bool is_ragged;        /* a batch is only as long as its longest sample */
    int64_t count;
} sample_store;

/* Reads and cuts the files as hp_dataset_create describes it. NULL after recording an error. */
sample_store *sample_store_create(hp_ctx *c, const char *path, int64_t length,
                                  const hp_dataset_options *options);

/* How many inputs a sample has, which is at least 1; or 0 after recording an error. It reads none
 * of the tokens. */
int64_t sample_store_length(hp_ctx *c, const sample_store *self, int64_t sample);

/* Reads a sample into two arrays of its length. A target is the token after its input, or
 * HP_IGNORED_TARGET where that does not train. Returns how many targets train. */
int64_t sample_store_read(hp_ctx *c, const sample_store *self, int64_t sample, int64_t *inputs,
                          int64_t *targets);

/* Numbers a sample's inputs from 0, and anew where a record or a file of packed text begins. */
void sample_store_read_positions(hp_ctx *c, const sample_store *self, int64_t sample,
                                 int64_t *positions);

/* Whether each sample is a record, rather than a stretch of one run of tokens. */
bool sample_store_has_records(const sample_store *self);
