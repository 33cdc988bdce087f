/* hpd's registry of the job's named tensors, and sharding a module. */
#pragma once

#include "hp/dtensor.h"
#include "hp/module.h"

/* Records a DTensor's shape, dtype and layout under a name. Its version starts at 1, and rises
 * whenever a worker publishes it with another shape, dtype or layout than before. Workers that
 * differ on one version fail the job. It waits for no other worker, and does nothing without a
 * daemon. */
HP_API hp_status hp_registry_publish(hp_ctx *c, const char *name, hp_tensor t);

/* The caller sets `size`. */
typedef struct hp_registry_entry {
    uint64_t size;
    int64_t version; /* 0 if there is no such name, and then the rest is not set */
    int64_t dtype;   /* an hp_dtype */
    int64_t rank;
    int64_t shape[HP_MAX_RANK];
    const hp_layout *layout;
} hp_registry_entry;

/* Any worker may look up what any has published. It needs a daemon. */
HP_API hp_status hp_registry_find(hp_ctx *c, const char *name, hp_registry_entry *entry);

/* Lists, in rising order, the ranks that hold any element of a slice: in each dimension from
 * `starts` up to `stops`. `holders` has room for all the job's workers. Gives their count; 0 after
 * an error. */
HP_API int64_t hp_registry_holders(hp_ctx *c, const char *name, const int64_t *starts,
                                   const int64_t *stops, int64_t rank, int64_t *holders);

/* Gives a layout to the parameters and buffers below `m` whose paths from there match `pattern`, as
 * by fnmatch(3), and publishes them under their paths. Each stays the same tensor, but keeps only
 * this worker's part, and loses its gradient. It is an error if nothing matches.
 *
 * One that has no layout yet must be the same on all the workers, as it is after they have built it
 * from one seed. On meta nothing is allocated, and hp_module_to_empty and hp_module_init_parameters
 * then make only the local part. Do it before making an optimizer. */
HP_API hp_status hp_module_distribute(hp_ctx *c, hp_module *m, const char *pattern,
                                      const hp_layout *layout);
