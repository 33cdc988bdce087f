/* hpd's registry of the job's named tensors. */
#pragma once

#include "hp/dtensor.h"

/* Records a DTensor's shape, dtype and layout under a name. Its version starts at 1, and rises
 * whenever a worker publishes it with another shape, dtype or layout than before. Workers that
 * differ on one version fail the job. It waits for no other worker, and does nothing without a
 * daemon. */
HP_API hp_status hp_registry_publish(hp_ctx *c, const char *name, hp_tensor t);

typedef struct hp_registry_entry {
    uint64_t size;
    int64_t version; /* 0 if there is no such name, and then the rest is not set */
    int64_t dtype;   /* an hp_dtype */
    int64_t rank;
    int64_t shape[HP_MAX_RANK];
    const hp_layout *layout;
} hp_registry_entry;

/* Looks up a name that any worker has published. It needs a daemon. */
HP_API hp_status hp_registry_find(hp_ctx *c, const char *name, hp_registry_entry *entry);

/* Lists, in rising order, the ranks that hold any element of a slice: in each dimension from
 * `starts` up to `stops`. It gives their count, and stores the first `capacity` of them. */
HP_API int64_t hp_registry_holders(hp_ctx *c, const char *name, const int64_t *starts,
                                   const int64_t *stops, int64_t rank, int64_t *holders,
                                   int64_t capacity);
