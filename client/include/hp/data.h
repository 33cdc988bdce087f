/* Training text, cut into samples that any worker can read by number. */
#pragma once

#include "hp/base.h"

typedef struct hp_dataset hp_dataset;

typedef struct hp_dataset_options {
    uint64_t size;
    int64_t in_order; /* not 0: no shuffling */
    uint64_t seed;    /* of the shuffle, which differs in each epoch */
} hp_dataset_options;

/* Opens a file whose bytes are its tokens, less a UTF-8 byte-order mark. Sample i is tokens
 * i * length to (i + 1) * length inclusive. The file may be larger than memory. */
HP_API hp_status hp_dataset_create(hp_ctx *c, const char *path, int64_t length,
                                   const hp_dataset_options *options, hp_dataset **out);

/* NULL is ignored. */
HP_API void hp_dataset_destroy(hp_ctx *c, hp_dataset *data);

/* The samples in one epoch. */
HP_API int64_t hp_dataset_size(const hp_dataset *data);

/* A hash of the tokens, for hp_job_agree. */
HP_API uint64_t hp_dataset_hash(const hp_dataset *data);

/* Reads `count` samples from position `first` of the endless series of epochs. Both results are
 * int64 [count, length], and each target is the token after its input. */
HP_API hp_status hp_dataset_read(hp_ctx *c, hp_dataset *data, int64_t first, int64_t count,
                                 hp_tensor *inputs, hp_tensor *targets);
