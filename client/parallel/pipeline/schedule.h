/* Pipeline schedules (GPipe, 1F1B and interleaved 1F1B): for each worker, a list of forward and
 * backward actions. Stage s runs on worker s % workers. */
#pragma once

#include "common/layout/layout.h"
#include "hp/parallel.h"
#include "runtime/context.h"

/* One stage's forward or backward of the micro-batch of one round. It first receives from the stage
 * before it, or in backward from the one after, and ends by sending on. A receive blocks, and a
 * send does not. */
typedef struct pipeline_action {
    int32_t round;
    int16_t stage;
    bool is_backward;
} pipeline_action;

typedef struct pipeline_schedule {
    int workers;
    int stages;
    int64_t count; /* how many actions each worker has */
    pipeline_action *actions;
} pipeline_schedule;

typedef struct pipeline_schedule_spec {
    hp_pipeline_schedule schedule;
    int workers;
    int stages;
    int64_t rounds;
    bool has_backward; /* false in an evaluation */
} pipeline_schedule_spec;

/* Makes the lists, and checks them. pipeline_schedule_destroy follows even after an error. */
bool pipeline_schedule_make(hp_ctx *c, pipeline_schedule *self,
                            const pipeline_schedule_spec *wanted);
void pipeline_schedule_destroy(hp_ctx *c, pipeline_schedule *self);

/* The `count` actions of one worker. */
static inline pipeline_action *pipeline_schedule_actions(const pipeline_schedule *self,
                                                         int worker) {
    return self->actions + worker * self->count;
}

/* Simulates the schedule, and fails if it would deadlock or run a stage's rounds out of order. */
bool pipeline_schedule_check(hp_ctx *c, const pipeline_schedule *self);
