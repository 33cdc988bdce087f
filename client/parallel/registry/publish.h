/* Publishes the layouts of a model's tensors in hpd's registry. */
#pragma once

#include "parallel/plan/plan.h"

/* Publishes all the model's parameters and buffers, each under `prefix` and its path. The job fails
 * if another worker has described one differently. Without a daemon nothing happens. */
bool registry_publish_model(hp_ctx *c, const char *prefix, const parallel_plan *plan,
                            hp_module *model);
