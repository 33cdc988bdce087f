/* Generates the GPipe, 1F1B and interleaved 1F1B schedules, and checks them for deadlock. Each is a
 * warm-up of forwards, then one forward and one backward in turn, then a cool-down of the backwards
 * that are left. They differ in the warm-up's length, and in the stages that a worker has. */
#include "parallel/pipeline/schedule.h"

#include <inttypes.h>

static int64_t count_warm_up(const pipeline_schedule_spec *wanted, int worker) {
    int64_t later_workers = wanted->workers - 1 - worker;
    if (wanted->schedule == HP_PIPELINE_GPIPE || !wanted->has_backward)
        return INT64_MAX;
    if (wanted->stages == wanted->workers)
        return later_workers;
    return 2 * later_workers + wanted->stages - wanted->workers;
}

/* A worker's forward, or backward, of that number. Rounds go in groups of one for each worker, and
 * a group goes through all of a worker's stages (its model chunks) before the next group. */
static pipeline_action nth_action(const pipeline_schedule_spec *wanted, int worker, int64_t number,
                                  bool is_backward) {
    int own_stages = wanted->stages / wanted->workers;
    int64_t group = number / wanted->stages;
    int chunk = (int)(number % wanted->stages) / wanted->workers;
    return (pipeline_action){
        .round = (int32_t)(group * wanted->workers + number % wanted->workers),
        .stage =
            (int16_t)((is_backward ? own_stages - 1 - chunk : chunk) * wanted->workers + worker),
        .is_backward = is_backward};
}

/* The last group is padded with rounds that are then left out, which cannot make anyone wait. */
static void fill_list(const pipeline_schedule_spec *wanted, int worker, pipeline_action *list) {
    int64_t total = divide_up(wanted->rounds, wanted->workers) * wanted->stages;
    int64_t warm_up = count_warm_up(wanted, worker);
    int64_t done[2] = {0, wanted->has_backward ? 0 : total};
    while (done[false] < total || done[true] < total) {
        bool is_backward =
            done[false] == total || (wanted->has_backward && done[false] - done[true] > warm_up);
        pipeline_action next = nth_action(wanted, worker, done[is_backward]++, is_backward);
        if (next.round < wanted->rounds)
            *list++ = next;
    }
}

bool pipeline_schedule_make(hp_ctx *c, pipeline_schedule *self,
                            const pipeline_schedule_spec *wanted) {
    int64_t count =
        wanted->rounds * (wanted->stages / wanted->workers) * (1 + wanted->has_backward);
    *self =
        (pipeline_schedule){.workers = wanted->workers, .stages = wanted->stages, .count = count};
    self->actions = memory_array(c, (size_t)(count * wanted->workers), sizeof *self->actions);
    for (int worker = 0; self->actions && worker < wanted->workers; worker++)
        fill_list(wanted, worker, pipeline_schedule_actions(self, worker));
    return ctx_ok(c) && pipeline_schedule_check(c, self);
}

void pipeline_schedule_destroy(hp_ctx *c, pipeline_schedule *self) {
    memory_free(c, self->actions);
    self->actions = NULL;
}

typedef struct schedule_simulation {
    const pipeline_schedule *schedule;
    int64_t done[LAYOUT_MAX_STAGES];      /* how many actions each worker has run */
    int64_t taken[LAYOUT_MAX_STAGES][2];  /* how far its sends in each direction are received */
    int32_t rounds[LAYOUT_MAX_STAGES][2]; /* how many each stage has run in each direction */
} schedule_simulation;

static bool has_stage(const pipeline_schedule *schedule, int stage) {
    return stage >= 0 && stage < schedule->stages;
}

static int stage_after(pipeline_action a) {
    return a.is_backward ? a.stage - 1 : a.stage + 1;
}

/* Messages between two workers in one direction arrive in order, so the one that an action needs
 * has to be the next. */
static bool try_receive(schedule_simulation *self, pipeline_action receiver) {
    int source = receiver.is_backward ? receiver.stage + 1 : receiver.stage - 1;
    if (!has_stage(self->schedule, source))
        return true;
    int sender = source % self->schedule->workers;
    int64_t *next = &self->taken[sender][receiver.is_backward];
    for (; *next < self->done[sender]; ++*next) {
        pipeline_action sent = pipeline_schedule_actions(self->schedule, sender)[*next];
        if (sent.is_backward != receiver.is_backward ||
            !has_stage(self->schedule, stage_after(sent)))
            continue;
        bool fits = sent.stage == source && sent.round == receiver.round;
        *next += fits;
        return fits;
    }
    return false;
}

static bool try_next(schedule_simulation *self, int worker) {
    if (self->done[worker] == self->schedule->count)
        return false;
    pipeline_action next = pipeline_schedule_actions(self->schedule, worker)[self->done[worker]];
    int32_t *rounds = self->rounds[next.stage];
    if (next.round != rounds[next.is_backward] ||
        (next.is_backward && next.round >= rounds[false]) || !try_receive(self, next))
        return false;
    rounds[next.is_backward]++;
    self->done[worker]++;
    return true;
}

bool pipeline_schedule_check(hp_ctx *c, const pipeline_schedule *self) {
    schedule_simulation trial = {.schedule = self};
    for (bool moves = true; moves;) {
        moves = false;
        for (int worker = 0; worker < self->workers; worker++)
            while (try_next(&trial, worker))
                moves = true;
    }
    for (int worker = 0; worker < self->workers; worker++) {
        if (trial.done[worker] == self->count)
            continue;
        pipeline_action stuck = pipeline_schedule_actions(self, worker)[trial.done[worker]];
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "the pipeline's schedule would deadlock: stage %d could never run the %s "
                        "of its micro-batch %" PRId32,
                        stuck.stage, stuck.is_backward ? "backward" : "forward", stuck.round);
    }
    return true;
}
