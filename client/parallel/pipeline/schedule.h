/* A pipeline's schedule: for each worker, a list of actions. Stage s is worker s % workers's. */
#pragma once

#include "common/layout/layout.h"
#include "hp/parallel.h"
#include "runtime/context.h"

/* It first receives from the stage before it, or in backward the one after, and ends by sending on.
 * A receive blocks, and a send does not. */
typedef struct action {
    int32_t round;
    int16_t stage;
    bool is_backward;
} action;

typedef struct pipeline_schedule {
    int workers;
    int stages;
    int64_t count; /* of each worker's actions */
    action *actions;
} pipeline_schedule;

typedef struct pipeline_schedule_spec {
    hp_pipeline_schedule schedule;
    int workers;
    int stages;
    int64_t rounds;
    bool has_backward;
} pipeline_schedule_spec;

/* Makes the lists, and checks them. pipeline_schedule_destroy follows in either case. */
bool pipeline_schedule_make(hp_ctx *c, pipeline_schedule *self, const pipeline_schedule_spec *form);
void pipeline_schedule_destroy(hp_ctx *c, pipeline_schedule *self);

static inline action *pipeline_schedule_actions(const pipeline_schedule *self, int worker) {
    return self->actions + worker * self->count;
}

/* Plays the lists through, and fails if they would deadlock or run a stage's rounds out of order.
 */
bool pipeline_schedule_check(hp_ctx *c, const pipeline_schedule *self);
