/* Keeps a model's buffers, such as running statistics, equal on all workers. A step's micro-batches
 * all read them as they were at its start. Their updates are collected, shared, and applied at the
 * commit in the order of the micro-batches. */
#pragma once

#include "common/reduce/tree.h"
#include "nn/module.h"
#include "ops/buffer_update.h"

typedef struct buffer_sync buffer_sync;

/* A counted object. The model must outlast it. Of the workers that compute the same updates, all
 * but one are `silent`. */
buffer_sync *buffer_sync_create(hp_ctx *c, const parameter_list *buffers, int64_t micro_batches,
                                bool silent);

void buffer_sync_begin_step(buffer_sync *self);

/* What takes the updates of micro-batch `index`; or, for BUFFER_SYNC_SEALED, refuses them. */
enum { BUFFER_SYNC_SEALED = -1 };
buffer_update_hook *buffer_sync_open(buffer_sync *self, int64_t index);

/* Adds 1 for each buffer that the micro-batch has updated. Later updates are errors. */
void buffer_sync_seal(buffer_sync *self, double *updated);

/* Given those numbers summed over the job, shares the updates. Buffers that nobody updated cost
 * nothing. */
bool buffer_sync_share(hp_ctx *c, buffer_sync *self, const double *updated);

/* It cannot fail. */
void buffer_sync_apply(hp_ctx *c, const buffer_sync *self);
