/* The executor runs a worker's forwards and backwards in the order of its pipeline schedule. A
 * model without a pipeline is one stage, so every plan takes this path: in a step, an evaluation
 * and a dry run. */
#pragma once

#include "parallel/data/buffer_sync.h"
#include "parallel/gradients.h"
#include "parallel/parallel.h"
#include "parallel/pass.h"
#include "parallel/pipeline/pipeline.h"
#include "train/step_statistics.h"

/* A stage's micro-batches in flight, oldest first. */
typedef struct in_flight_queue {
    in_flight *first;
    in_flight *last;
} in_flight_queue;

typedef struct executor {
    parallel_plan *plan;
    assignment assigned;
    hp_summed_loss loss;
    void *payload;
    int64_t step;
    gradients *gradients;        /* NULL in an evaluation */
    buffer_sync *buffers;        /* NULL in an evaluation and in a dry run */
    step_statistics *statistics; /* NULL in a dry run */
    in_flight_queue awaiting_backward[LAYOUT_MAX_STAGES];
} executor;

/* Tensor-parallel workers compute the same losses and buffer updates, and only the first reports
 * them. */
static inline bool executor_is_reporter(const executor *self) {
    return mesh_own_member(self->plan->mesh, self->plan->tensor_axes) == 0;
}

/* Makes the schedule for the executor's assignment. pipeline_schedule_destroy follows even after an
 * error. */
bool executor_make_schedule(hp_ctx *c, const executor *self, pipeline_schedule *out);

/* Runs all this worker's actions, and waits for their losses. pass_finish_all has to follow. */
void executor_run(hp_ctx *c, executor *self, const pipeline_schedule *order);

/* Runs one forward or backward, as a pass. */
void executor_run_action(hp_ctx *c, executor *self, pipeline_action next);

/* Frees the micro-batches that an error has left in flight. */
void executor_clear(hp_ctx *c, executor *self);
