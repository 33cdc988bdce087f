/* Keeps a model's buffers, such as batch norm's running statistics, equal on all workers. All of a
 * step's micro-batches read them as they were at its start. Their updates are collected, shared,
 * and applied at the commit in the order of the micro-batches. */
#pragma once

#include "common/reduce/tree.h"
#include "nn/module.h"
#include "ops/buffer_update.h"

typedef struct buffer_sync buffer_sync;

/* Returns a new reference, or NULL after an error. The model must outlast it. Of the
 * tensor-parallel workers that compute the same updates, all but one are `silent`. */
buffer_sync *buffer_sync_create(hp_ctx *c, const parameter_list *buffers, int64_t micro_batches,
                                bool silent);

void buffer_sync_begin_step(buffer_sync *self);

enum { BUFFER_SYNC_SEALED = -1 };

/* Returns the hook that collects the updates of micro-batch `index`, or for BUFFER_SYNC_SEALED
 * refuses all updates. */
buffer_update_hook *buffer_sync_open(buffer_sync *self, int64_t index);

/* Ends the open micro-batch, after which an update is an error. Adds 1 to `updated[i]` if it has
 * updated buffer i. */
void buffer_sync_seal(buffer_sync *self, double *updated);

/* Given `updated` summed over the job, gives every worker all the updates. Buffers that nobody has
 * updated cost nothing. */
bool buffer_sync_share(hp_ctx *c, buffer_sync *self, const double *updated);

/* Applies the shared updates to the buffers. It cannot fail. */
void buffer_sync_apply(hp_ctx *c, const buffer_sync *self);
