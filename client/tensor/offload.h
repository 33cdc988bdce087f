/* Swapping. A parcel is a storage's contents on their way to the context's swap file, in it, or on
 * their way back. All the tensors that view one storage share its parcel.
 *
 * Memory is freed and taken at points that depend only on the calls made, never on the disk's
 * speed. So a run on meta, which moves nothing, shows what a real one needs. */
#pragma once

#include "tensor/storage.h"

typedef struct offloaded_storage offloaded_storage;

/* False for what is tiny, or would stay in memory anyway. */
bool offload_is_worthwhile(const storage *contents, size_t bytes_viewed);

/* A counted object, or NULL after an error. It may wait for earlier parcels to be written. */
offloaded_storage *offload_start(hp_ctx *c, storage *contents);

/* Waits until all are written, and lets go of their memory. */
bool offload_flush(hp_ctx *c);

/* Starts to bring it back. */
void offload_prefetch(hp_ctx *c, offloaded_storage *self);

/* The contents, borrowed, or NULL after an error. It prefetches the parcels sent just before this
 * one. */
storage *offload_fetch(hp_ctx *c, offloaded_storage *self);

/* Lets go of the contents until they are opened again. */
void offload_evict(hp_ctx *c, offloaded_storage *self);
