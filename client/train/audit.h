/* Audits: votes in which hpd compares the replicas' checksums of their state. */
#pragma once

#include "train/trainer.h"

/* Has hpd compare the replicas, if there are any. An odd one out ends the generation. */
bool audit_replicas(hp_ctx *c, const hp_trainer *self);

/* An audit between two steps, at which hpd may also pause the job or change its active set. It
 * votes even without replicas. */
bool audit_at_boundary(hp_ctx *c, const hp_trainer *self);
