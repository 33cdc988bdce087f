/* Runs a worker's list of actions. Without a pipeline that is one stage's forward and backward in
 * turn, so every plan takes this path: in a step, an evaluation and a rehearsal. */
#pragma once

#include "parallel/buffer_sync.h"
#include "parallel/gradients.h"
#include "parallel/pass.h"
#include "train/tally.h"

typedef struct flight_queue {
    flight *first;
    flight *last;
} flight_queue;

typedef struct executor {
    parallel *plan;
    deal dealt;
    hp_summed_loss loss;
    void *payload;
    int64_t step;
    gradients *gradients; /* NULL in an evaluation */
    buffer_sync *buffers; /* NULL in that and in a rehearsal */
    tally *tally;         /* NULL in a rehearsal */
    flight_queue awaiting_backward[LAYOUT_MAX_STAGES];
} executor;

/* Whether this worker reports what its tensor-parallel peers compute too. */
static inline bool executor_speaks(const executor *self) {
    return mesh_own_member(self->plan->mesh, self->plan->tensor) == 0;
}

/* As timetable_make. */
bool executor_make_timetable(hp_ctx *c, const executor *self, timetable *out);

/* All this worker's actions. pass_rest has to follow. */
void executor_run(hp_ctx *c, executor *self, const timetable *order);

/* One action; and, after the last, freeing what an error has left. */
void executor_act(hp_ctx *c, executor *self, action next);
void executor_clear(hp_ctx *c, executor *self);
