/* Tells hpd how a model lies on the job's workers. */
#pragma once

#include "nn/module.h"

/* Declares the mesh "world", with every worker on the axis "dp", and registers each parameter as
 * replicated on it, under `prefix` and its path. The job fails if another worker has given one
 * another shape or dtype. */
bool registry_publish_replicated(hp_ctx *c, const char *prefix, const parameter_list *parameters);
