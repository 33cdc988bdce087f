/* Tells hpd how tensors lie on the job's workers. The job fails if another worker has described one
 * differently. Without a daemon nothing happens. */
#pragma once

#include "parallel/parallel.h"

typedef struct registry_item {
    phrase name;
    const tensor *value; /* for its dtype and shape */
    const hp_layout *layout;
    int stage_axis;   /* of the layout's mesh */
    uint64_t workers; /* along that axis that hold it; 0 for all */
} registry_item;

bool registry_publish(hp_ctx *c, const registry_item *entries, size_t count);

/* All the model's parameters and buffers, under `prefix` and their paths. */
bool registry_publish_model(hp_ctx *c, const char *prefix, const parallel_plan *plan,
                            hp_module *model);
