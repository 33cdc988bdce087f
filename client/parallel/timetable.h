/* A pipeline's schedule: for each worker, a list of actions. Stage s is worker s % workers's. */
#pragma once

#include "common/layout.h"
#include "hp/parallel.h"
#include "runtime/context.h"

/* It first receives from the stage before it, or in backward the one after, and ends by sending on.
 * A receive blocks, and a send does not. */
typedef struct action {
    int32_t round;
    int16_t stage;
    bool is_backward;
} action;

typedef struct timetable {
    int workers;
    int stages;
    int64_t count; /* of each worker's actions */
    action *actions;
} timetable;

typedef struct timetable_form {
    hp_pipeline_schedule schedule;
    int workers;
    int stages;
    int64_t rounds;
    bool has_backward;
} timetable_form;

/* Makes the lists, and checks them. timetable_destroy follows in either case. */
bool timetable_make(hp_ctx *c, timetable *self, const timetable_form *form);
void timetable_destroy(hp_ctx *c, timetable *self);

static inline action *timetable_of(const timetable *self, int worker) {
    return self->actions + worker * self->count;
}

/* Plays the lists through, and fails if they would deadlock or run a stage's rounds out of order.
 */
bool timetable_check(hp_ctx *c, const timetable *self);
