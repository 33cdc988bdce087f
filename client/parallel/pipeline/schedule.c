/* All three schedules are some forwards, then a forward and a backward in turn, then the backwards
 * that are left. They differ in how many come first, and in the stages that a worker has. */
#include "parallel/pipeline/schedule.h"

#include <inttypes.h>

static int64_t count_warm_up(const pipeline_schedule_spec *form, int worker) {
    int64_t later_workers = form->workers - 1 - worker;
    if (form->schedule == HP_PIPELINE_GPIPE || !form->has_backward)
        return INT64_MAX;
    if (form->stages == form->workers)
        return later_workers;
    return 2 * later_workers + form->stages - form->workers;
}

/* Rounds go in groups of one for each worker, and a group goes through all of a worker's stages
 * before the next. */
static action action_number(const pipeline_schedule_spec *form, int worker, int64_t number,
                            bool is_backward) {
    int own_stages = form->stages / form->workers;
    int64_t group = number / form->stages;
    int lap = (int)(number % form->stages) / form->workers;
    return (action){
        .round = (int32_t)(group * form->workers + number % form->workers),
        .stage = (int16_t)((is_backward ? own_stages - 1 - lap : lap) * form->workers + worker),
        .is_backward = is_backward};
}

/* The last group is filled up with rounds that are then left out, which cannot make anyone wait. */
static void fill_list(const pipeline_schedule_spec *form, int worker, action *list) {
    int64_t total = divide_up(form->rounds, form->workers) * form->stages;
    int64_t warm_up = count_warm_up(form, worker);
    int64_t done[2] = {0, form->has_backward ? 0 : total};
    while (done[false] < total || done[true] < total) {
        bool is_backward =
            done[false] == total || (form->has_backward && done[false] - done[true] > warm_up);
        action next = action_number(form, worker, done[is_backward]++, is_backward);
        if (next.round < form->rounds)
            *list++ = next;
    }
}

bool pipeline_schedule_make(hp_ctx *c, pipeline_schedule *self,
                            const pipeline_schedule_spec *form) {
    int64_t count = form->rounds * (form->stages / form->workers) * (1 + form->has_backward);
    *self = (pipeline_schedule){.workers = form->workers, .stages = form->stages, .count = count};
    self->actions = memory_array(c, (size_t)(count * form->workers), sizeof *self->actions);
    for (int worker = 0; self->actions && worker < form->workers; worker++)
        fill_list(form, worker, pipeline_schedule_actions(self, worker));
    return ctx_ok(c) && pipeline_schedule_check(c, self);
}

void pipeline_schedule_destroy(hp_ctx *c, pipeline_schedule *self) {
    memory_free(c, self->actions);
    self->actions = NULL;
}

typedef struct play {
    const pipeline_schedule *lists;
    int64_t done[LAYOUT_MAX_STAGES];      /* of each worker's actions */
    int64_t taken[LAYOUT_MAX_STAGES][2];  /* how far its sends in each direction are received */
    int32_t rounds[LAYOUT_MAX_STAGES][2]; /* that each stage has run in each direction */
} play;

static bool has_stage(const pipeline_schedule *lists, int stage) {
    return stage >= 0 && stage < lists->stages;
}

static int stage_after(action a) {
    return a.is_backward ? a.stage - 1 : a.stage + 1;
}

/* Messages between two workers in one direction arrive in order, so it has to be the next. */
static bool try_receive(play *self, action wanting) {
    int source = wanting.is_backward ? wanting.stage + 1 : wanting.stage - 1;
    if (!has_stage(self->lists, source))
        return true;
    int sender = source % self->lists->workers;
    int64_t *next = &self->taken[sender][wanting.is_backward];
    for (; *next < self->done[sender]; ++*next) {
        action sent = pipeline_schedule_actions(self->lists, sender)[*next];
        if (sent.is_backward != wanting.is_backward || !has_stage(self->lists, stage_after(sent)))
            continue;
        bool fits = sent.stage == source && sent.round == wanting.round;
        *next += fits;
        return fits;
    }
    return false;
}

static bool try_next(play *self, int worker) {
    if (self->done[worker] == self->lists->count)
        return false;
    action next = pipeline_schedule_actions(self->lists, worker)[self->done[worker]];
    int32_t *rounds = self->rounds[next.stage];
    if (next.round != rounds[next.is_backward] ||
        (next.is_backward && next.round >= rounds[false]) || !try_receive(self, next))
        return false;
    rounds[next.is_backward]++;
    self->done[worker]++;
    return true;
}

bool pipeline_schedule_check(hp_ctx *c, const pipeline_schedule *self) {
    play trial = {.lists = self};
    for (bool moves = true; moves;) {
        moves = false;
        for (int worker = 0; worker < self->workers; worker++)
            while (try_next(&trial, worker))
                moves = true;
    }
    for (int worker = 0; worker < self->workers; worker++) {
        if (trial.done[worker] == self->count)
            continue;
        action stuck = pipeline_schedule_actions(self, worker)[trial.done[worker]];
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "the pipeline's schedule would deadlock: stage %d could never run the %s "
                        "of its micro-batch %" PRId32,
                        stuck.stage, stuck.is_backward ? "backward" : "forward", stuck.round);
    }
    return true;
}
