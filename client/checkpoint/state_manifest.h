/* Describes the state of training as a checkpoint's manifest lists it. */
#pragma once

#include "checkpoint/checkpoints.h"
#include "checkpoint/state_list.h"

/* The keys of a manifest, for manifest_write and json_decref. `optimizer` may be NULL. `slot_steps`
 * has the steps that each of its slots has counted, or is NULL for this worker's own counts. */
json_t *checkpoints_describe_state(hp_ctx *c, const hp_checkpoints *self, const state_list *state,
                                   const hp_optimizer *optimizer, int64_t step,
                                   const int64_t *slot_steps);
