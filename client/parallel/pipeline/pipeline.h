/* Pipeline parallelism. A stage begins with the call of a block, and ends where the next stage
 * begins: at a stage boundary.
 *
 * Every stage runs all of the user's code, which therefore need not know of stages. Outside its own
 * stage the parameters are on meta, so only shapes are computed. At the stage's first block the
 * inputs, which are on meta by then, are filled with the activations that the stage before has
 * sent, or with its own copy of a parameter. Whatever crosses a boundary in another way stays on
 * meta, and is reported. */
#pragma once

#include "parallel/pipeline/p2p.h"
#include "parallel/plan/plan.h"

/* The activations or gradients at one boundary of a stage, by their position among the block's
 * inputs. Each holds a reference, or is NULL where no gradient flows. */
typedef struct boundary_tensors {
    int count;
    tensor *tensors[HOOK_MAX_OPERANDS];
} boundary_tensors;

void boundary_tensors_release(hp_ctx *c, boundary_tensors *self);

/* A micro-batch in flight: what a stage keeps of it from its forward until its backward. */
typedef struct in_flight {
    struct in_flight *next;
    int64_t round;
    boundary_tensors received;
    boundary_tensors sent; /* on the last stage, the loss */
} in_flight;

typedef struct pipeline_stage {
    struct pipeline *owner;
    hp_module *first_block; /* holds a reference */
    int64_t block_count;
} pipeline_stage;

typedef struct pipeline {
    object base;
    parallel_plan *plan;
    hp_pipeline_schedule schedule;
    int workers; /* the size of the pipeline axis; stage s runs on rank s % workers */
    int rank;    /* this worker's coordinate along that axis */
    int stage_count;
    pipeline_stage stages[LAYOUT_MAX_STAGES];
    hp_group *groups[2]; /* for forward and backward, whose sends must not wait for each other */
    p2p_sends sends;
    p2p_sends tied_sends; /* of partial sums, which are received later; see tied.h */

    /* During a pass: */
    int wanted;             /* the stage to compute, or ALL_STAGES */
    int current;            /* the stage that the model's code has reached */
    in_flight *micro_batch; /* set by the executor; NULL in a pass of all stages */
} pipeline;

/* Partitions the model into stages, and moves to meta the parameters that this worker does not
 * hold. Returns a new reference, or NULL after an error. */
pipeline *pipeline_create(hp_ctx *c, parallel_plan *plan, const module_matches *blocks,
                          const hp_parallel_plan *asked);

/* Asks hpd for the pipeline's `groups`. */
void pipeline_find_groups(hp_ctx *c, pipeline *self);

/* The group of some pipeline ranks, with bit r for rank r, among which must be this worker's. NULL
 * on an imagined mesh and after an error. */
hp_group *pipeline_group(hp_ctx *c, const pipeline *self, uint64_t ranks, const char *name);

/* The schedule and the partition, as in "1F1B over stages of 4+4 blocks". */
phrase pipeline_describe(const pipeline *self);

void pipeline_begin_pass(hp_ctx *c, pipeline *self, int stage, bool is_backward);
void pipeline_end_pass(hp_ctx *c, pipeline *self);

/* Whether the model's code is in a stage that this pass computes. */
bool pipeline_is_on_stage(const pipeline *self);

/* Fails unless the current stage holds the parameter. */
bool pipeline_check_use(hp_ctx *c, const pipeline *self, const plan_parameter *param);

/* After a forward: fails unless it went through all stages, and `result` has data on the last. */
bool pipeline_check_end(hp_ctx *c, const pipeline *self, const tensor *result);

/* After a pass of all stages: broadcasts the last stage's outputs along the pipeline. */
void pipeline_broadcast_outputs(hp_ctx *c, const pipeline *self, hp_tensor *outputs, int64_t count);

/* At the start of a stage's backward: receives the gradients of what the micro-batch has sent. */
void pipeline_receive_gradients(hp_ctx *c, const pipeline *self, boundary_tensors *grads);

/* At the end of a stage's backward: sends the gradients of what the micro-batch has received. */
void pipeline_send_gradients(hp_ctx *c, pipeline *self, const boundary_tensors *grads);
