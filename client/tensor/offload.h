/* Activation offload, which the public API calls swap. An offloaded storage is a storage's contents
 * on their way out, outside, or on their way back. Outside is the context's swap file, or for a GPU
 * pinned host memory. All the saved tensors that view one storage share its offloaded storage.
 *
 * Memory is freed and taken at points that depend only on the calls made, never on the disk's
 * speed. So a run on meta, which moves nothing, shows what a real one needs. */
#pragma once

#include "tensor/storage.h"

typedef struct offloaded_storage offloaded_storage;

/* Whether to offload a storage. False for one that is tiny, or would stay in memory anyway. */
bool offload_is_worthwhile(const storage *contents, size_t bytes_viewed);

/* Starts to write `contents` out. Gives a new reference, or NULL after an error. It may wait for
 * earlier writes. */
offloaded_storage *offload_start(hp_ctx *c, storage *contents);

/* Waits until every offloaded storage is written, and frees their memory. */
bool offload_flush(hp_ctx *c);

/* Starts to read the contents back, unless they are in memory. */
void offload_prefetch(hp_ctx *c, offloaded_storage *self);

/* The contents, borrowed, or NULL after an error. It prefetches what was offloaded just before,
 * which backward will need next. */
storage *offload_fetch(hp_ctx *c, offloaded_storage *self);

/* Frees the contents' memory until they are fetched again. */
void offload_evict(hp_ctx *c, offloaded_storage *self);
