/* Keeps count of a job's acts, and answers a follower's from what was recorded. */
#include "train/recovery/replay_log.h"

#include <math.h>

void agenda_jump(agenda *self, int64_t steps_done) {
    self->reached = (position){.turns = self->reached.turns, .steps_done = steps_done};
    self->pending = ACT_NONE;
    self->step = (hp_step_report){.step = steps_done, .loss = NAN, .grad_norm = NAN};
}

static bool is_behind(const agenda *self, const position *own) {
    return own->turns != self->reached.turns || own->steps_done != self->reached.steps_done;
}

bool agenda_is_ahead(const agenda *self, const position *own) {
    return self->pending != ACT_NONE || is_behind(self, own);
}

static int64_t count_acts(const position *self) {
    int64_t count = 0;
    for (act_kind kind = 0; kind < ACT_KINDS; kind++)
        count += self->done[kind];
    return count;
}

bool position_is_after(const position *self, const position *other) {
    if (self->turns != other->turns)
        return self->turns > other->turns;
    return count_acts(self) > count_acts(other);
}

bool agenda_open(agenda *self, position *own, act_kind kind, int64_t steps_done,
                 const random_state *random) {
    if (agenda_is_ahead(self, own))
        return false;
    if (steps_done != self->reached.steps_done)
        agenda_jump(self, steps_done);
    *own = self->reached;
    self->pending = kind;
    self->seed = random->seed;
    self->stream = random->stream;
    return true;
}

static void recall_evaluation(const agenda *self, const position *own, hp_evaluation *result) {
    int64_t number = own->done[ACT_EVALUATION];
    int64_t age = self->reached.done[ACT_EVALUATION] - number;
    bool is_recorded = !is_behind(self, own) && age > 0 && age <= AGENDA_EVALUATIONS;
    *result =
        is_recorded ? self->evaluations[number % AGENDA_EVALUATIONS] : (hp_evaluation){.loss = NAN};
}

static bool ends_training(act_kind kind) {
    return kind == ACT_LAST_CHECK || kind == ACT_FINISH;
}

static bool replay_step(const agenda *self, position *own, hp_step_report *result) {
    if (!is_behind(self, own))
        return false;
    if (self->pending == ACT_STEP) {
        *own = self->reached;
        return false;
    }
    *own = (position){.turns = self->reached.turns, .steps_done = self->reached.steps_done};
    *result = self->step;
    return true;
}

bool agenda_replay(const agenda *self, position *own, const retryable *asked) {
    act_kind kind = asked->kind;
    if (kind == ACT_STEP)
        return replay_step(self, own, asked->result);
    if (ends_training(kind) && is_behind(self, own))
        *own = (position){.turns = self->reached.turns, .steps_done = self->reached.steps_done};
    bool was_made = !is_behind(self, own) && own->done[kind] < self->reached.done[kind];
    bool was_left_out =
        is_behind(self, own) || (self->pending != ACT_NONE && self->pending != kind);
    if (!was_made && (!was_left_out || ends_training(kind)))
        return false;
    if (kind == ACT_EVALUATION)
        recall_evaluation(self, own, asked->result);
    if (kind == ACT_LAST_CHECK)
        *(hp_run_report *)asked->result = self->run;
    own->done[kind] += was_made;
    return true;
}

void agenda_close(agenda *self, position *own, const retryable *made) {
    position *reached = &self->reached;
    if (made->kind == ACT_EVALUATION)
        self->evaluations[reached->done[ACT_EVALUATION] % AGENDA_EVALUATIONS] =
            *(const hp_evaluation *)made->result;
    if (made->kind == ACT_LAST_CHECK)
        self->run = *(const hp_run_report *)made->result;
    reached->done[made->kind]++;
    if (made->kind == ACT_STEP) {
        self->step = *(const hp_step_report *)made->result;
        *reached = (position){.turns = reached->turns + 1, .steps_done = self->step.step};
        self->has_changed_model = false;
        self->awaits_lost_steps = false;
    }
    self->pending = ACT_NONE;
    *own = *reached;
}
