/* Runs a worker's list of actions. Without a pipeline that is one stage's forward and backward in
 * turn, so every plan takes this path: in a step, an evaluation and a rehearsal. */
#pragma once

#include "parallel/data/buffer_sync.h"
#include "parallel/gradients.h"
#include "parallel/pass.h"
#include "train/step_statistics.h"

typedef struct flight_queue {
    flight *first;
    flight *last;
} flight_queue;

typedef struct executor {
    parallel_plan *plan;
    assignment assigned;
    hp_summed_loss loss;
    void *payload;
    int64_t step;
    gradients *gradients;        /* NULL in an evaluation */
    buffer_sync *buffers;        /* NULL in that and in a rehearsal */
    step_statistics *statistics; /* NULL in a rehearsal */
    flight_queue awaiting_backward[LAYOUT_MAX_STAGES];
} executor;

/* Whether this worker reports what its tensor-parallel peers compute too. */
static inline bool executor_is_reporter(const executor *self) {
    return mesh_own_member(self->plan->mesh, self->plan->tensor_axes) == 0;
}

/* As pipeline_schedule_make. */
bool executor_make_schedule(hp_ctx *c, const executor *self, pipeline_schedule *out);

/* All this worker's actions. pass_finish_all has to follow. */
void executor_run(hp_ctx *c, executor *self, const pipeline_schedule *order);

/* One action; and, after the last, freeing what an error has left. */
void executor_act(hp_ctx *c, executor *self, action next);
void executor_clear(hp_ctx *c, executor *self);
