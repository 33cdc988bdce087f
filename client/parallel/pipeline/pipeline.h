/* Pipeline parallelism. A stage begins with the call of a block, and ends where the next one
 * begins.
 *
 * Every stage runs all of the user's code, which therefore need not know of stages. Off its own
 * stretch the parameters are on meta, so nothing is computed but shapes. At its first block the
 * inputs, which are on meta by then, are filled with what the stage before has sent. Whatever tries
 * to cross in another way stays on meta, and is found out. */
#pragma once

#include "parallel/parallel.h"
#include "parallel/pipeline/p2p.h"
#include "parallel/pipeline/schedule.h"

/* For a pass that takes one input through the whole model. */
enum { ALL_STAGES = -1 };

/* The tensors at one end of a stage, counted. Those that need no gradient are NULL. */
typedef struct crossing {
    int count;
    tensor *tensors[HOOK_MAX_OPERANDS];
} crossing;

/* What a stage keeps of a micro-batch from its forward to its backward. */
typedef struct flight {
    struct flight *next;
    int64_t round;
    crossing received;
    crossing sent;
} flight;

typedef struct cut {
    struct pipeline *home;
    hp_module *block; /* counted; with which its stage begins */
    int64_t block_count;
} cut;

typedef struct pipeline {
    object base;
    parallel_plan *plan;
    hp_pipeline_schedule schedule;
    int workers;
    int own; /* this one */
    int stages;
    cut cuts[LAYOUT_MAX_STAGES];
    hp_group *groups[2]; /* for forward and backward, whose sends must not wait for each other */
    outbox mail;

    /* During a pass: */
    int wanted;     /* the stage to compute */
    int current;    /* that the code has reached */
    flight *flight; /* the caller sets it; NULL in a pass of all stages */
} pipeline;

/* Cuts the model, and moves to meta the parameters that this worker does not need. A counted
 * object, or NULL after an error. */
pipeline *pipeline_create(hp_ctx *c, parallel_plan *plan, const module_matches *blocks,
                          const hp_parallel_plan *asked);

/* Sets `groups`. */
void pipeline_find_groups(hp_ctx *c, pipeline *self);

phrase pipeline_describe(const pipeline *self);

/* Bit w stands for worker w. */
uint64_t pipeline_workers_of(const pipeline *self, stage_set stages);

/* The group of some workers, among them this one; NULL on an imagined mesh and after an error. */
hp_group *pipeline_group(hp_ctx *c, const pipeline *self, uint64_t workers, const char *name);

/* ---- Passes ---- */

void pipeline_begin_pass(hp_ctx *c, pipeline *self, int stage, bool is_backward);
void pipeline_end_pass(hp_ctx *c, pipeline *self);

/* The escort of a stage's first block, whose owner is its cut. */
void pipeline_cross(hp_ctx *c, void *at, hp_tensor *inputs, int64_t count);

bool pipeline_is_on_stage(const pipeline *self);

/* Whether the current stage has the parameter. */
bool pipeline_check_use(hp_ctx *c, const pipeline *self, const plan_parameter *held);

/* After a forward: whether it went through all stages, and on the last gave a `result` with data.
 */
bool pipeline_check_end(hp_ctx *c, const pipeline *self, const tensor *result);

/* After a pass of all stages: gives every worker the last one's outputs. */
void pipeline_share_outputs(hp_ctx *c, const pipeline *self, hp_tensor *outputs, int64_t count);

/* In a backward: the gradients of what the flight has sent, and of what it has received. Absent
 * ones are NULL. */
void pipeline_receive_gradients(hp_ctx *c, const pipeline *self, crossing *grads);
void pipeline_send_gradients(hp_ctx *c, pipeline *self, const crossing *grads);

void crossing_release(hp_ctx *c, crossing *self);
