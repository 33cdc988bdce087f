/* Activation checkpointing, the backward half: runs a region's block again to refill its saved
 * tensors. hp_ctx_is_replaying is true meanwhile. */
#pragma once

#include "autograd/recompute/region.h"

/* How many steps of the trace have to be computed for the saved tensors that lack data. */
size_t recomputation_count_steps(const region *self);

/* Runs the block again, and refills the region's saved tensors that lack data. */
bool recomputation_run(hp_ctx *c, region *self);

/* Takes each tensor that the recomputation would save, and gives its data to the forward's saved
 * tensor. */
void recomputation_refill(hp_ctx *c, region *self, const tensor *t);

/* As recomputation_match_step, and also checks that the step's operands are the forward's. */
trace_entry *recomputation_check_step(hp_ctx *c, region *self, const trace_entry *taken);

/* Takes the place of op_compute. It reuses results that the policy saved, and runs on meta once
 * backward has what it needs. */
bool recomputation_compute_op(hp_ctx *c, region *self, const op_call *call);

/* Moves past the step of the trace that is like `taken`, and gives it. NULL if there is none, which
 * is an error while saved tensors are still to be refilled. */
trace_entry *recomputation_match_step(hp_ctx *c, region *self, const trace_entry *taken);

/* A handle to a kept tensor, which is on meta if its data was not needed. `role` and `number` name
 * it in an error. */
hp_tensor recomputation_restore(hp_ctx *c, kept_tensor *given, const char *role, int number);
