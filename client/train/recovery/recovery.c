/* Makes each act of a job happen for all its workers or for none, however often the crew changes.
 */
#include <math.h>
#include <stddef.h>
#include <string.h>

#include "checkpoint/checkpoints.h"
#include "comm/control/long_wait.h"
#include "comm/job/vote.h"
#include "train/trainer.h"

/* Of those for which the guardian takes the vote. The others are the trainer's own, and vote for
 * themselves. */
static const char *const CALL_NAMES[ACT_KINDS] = {[ACT_EVALUATION] = "an evaluation",
                                                  [ACT_CHECKPOINT] = "the start of a checkpoint",
                                                  [ACT_WAIT_FOR_CHECKPOINT] =
                                                      "the wait for a checkpoint",
                                                  [ACT_EXPORT] = "the saving of a model"};

static bool vote_on_call(hp_ctx *c, const hp_trainer *self, act_kind kind) {
    Hpd__Vote vote = trainer_make_vote(self, HPD__VOTE__KIND__CALL);
    vote.subject = (char *)CALL_NAMES[kind];
    return vote_for(c, &vote, NULL);
}

static hp_trainer *trainer_of(recovery_handler *guard) {
    return (hp_trainer *)((char *)guard - offsetof(hp_trainer, guard));
}

/* A job without hpd has nobody to tell it to stop. */
static bool stops_alone(const hp_trainer *self) {
    return self->abandons_steps && !self->job->control && self->is_asked_to_stop;
}

static void check_interruption(hp_ctx *c) {
    hp_trainer *self = trainer_of(c->comm->job->recovery_handler);
    if (stops_alone(self))
        ctx_set_error(c, HP_DISMISSED, "the job is to stop");
    if (self->abandons_steps)
        job_check(c);
    last_save_if_stop_is_late(c, self);
}

static bool attempt_interruptibly(hp_ctx *c, const retryable *guarded) {
    bool computes = guarded->kind == ACT_STEP || guarded->kind == ACT_EVALUATION;
    c->autograd->check_interruption = computes ? check_interruption : NULL;
    bool is_made = guarded->attempt(c, guarded->user);
    c->autograd->check_interruption = NULL;
    return is_made;
}

/* A program that has been told of a step from a checkpoint, or whose evaluation a rollback has left
 * out, may change the model for a step that it is not at, at any point up to its next. */
static void undo_stray_changes(hp_ctx *c, hp_trainer *self, act_kind kind) {
    const anchor *settings = self->as_recovered.settings;
    bool keeps_settings = settings && settings->steps_done >= 0;
    bool lasts = settings && (!keeps_settings || self->agenda.awaits_lost_steps);
    keepsake_return(c, &self->as_recovered, self->optimizer);
    if (lasts && kind != ACT_STEP)
        keepsake_take(c, &self->as_recovered, self->optimizer, keeps_settings);
}

static bool attempt(hp_ctx *c, hp_trainer *self, const retryable *guarded) {
    act_kind kind = guarded->kind;
    agenda *told = &self->agenda;
    /* Only the program can take steps again that it has changed the model between. */
    if (kind == ACT_EVALUATION && told->has_ever_changed_model &&
        self->optimizer->steps_done < told->reached.steps_done)
        told->awaits_lost_steps = true;
    undo_stray_changes(c, self, kind);
    c->random.seed = told->seed;
    if (kind == ACT_EVALUATION && (told->awaits_lost_steps || trainer_abandons(self))) {
        *(hp_evaluation *)guarded->result = (hp_evaluation){.loss = NAN};
        return ctx_ok(c);
    }
    if ((kind != ACT_STEP && !step_catch_up(c, self)) || !rollback_check_return(c, self, kind))
        return false;
    c->random.stream = self->agenda.stream;
    if ((kind == ACT_CHECKPOINT || kind == ACT_EXPORT) && self->audit_every > 0 &&
        !audit_replicas(c, self))
        return false;
    return attempt_interruptibly(c, guarded) && (!CALL_NAMES[kind] || vote_on_call(c, self, kind));
}

void guard_note_changes(hp_ctx *c, hp_trainer *self) {
    if (anchor_version_changeable(c, self->optimizer) == self->model_version)
        return;
    self->agenda.has_changed_model = true;
    self->agenda.has_ever_changed_model = true;
}

static void open_act(const hp_ctx *c, hp_trainer *self, act_kind kind) {
    const hp_optimizer *optimizer = self->optimizer;
    if (!agenda_open(&self->agenda, &self->own, kind, optimizer->steps_done, &c->random) ||
        kind != ACT_STEP)
        return;
    if (optimizer->steps_done == 0)
        anchor_set(self->anchors[ANCHOR_OF_START], optimizer);
    else if (optimizer->steps_done == hp_checkpoints_step(self->checkpoints))
        anchor_set(self->anchors[ANCHOR_OF_CHECKPOINT], optimizer);
}

static bool may_try_again(hp_ctx *c, hp_trainer *self) {
    if (c->status != HP_DISMISSED || !stops_alone(self) || self->job->is_stopped)
        return job_may_recover(c);
    hp_error_clear(c);
    self->job->is_stopped = true;
    return true;
}

static void persevere(hp_ctx *c, hp_trainer *self, const retryable *guarded) {
    open_act(c, self, guarded->kind);
    do {
        if ((job_is_outside(c) || job_is_interrupted(c)) && !recovery_run(c, self))
            break;
        if (agenda_replay(&self->agenda, &self->own, guarded)) {
            if (guarded->kind == ACT_STEP && self->own.steps_done > 0)
                random_enter_stream(c, self->own.steps_done - 1, RANDOM_BETWEEN_STEPS);
            return;
        }
        open_act(c, self, guarded->kind);
        if (attempt(c, self, guarded)) {
            agenda_close(&self->agenda, &self->own, guarded);
            return;
        }
    } while (may_try_again(c, self));
    last_save_after_failure(c, self);
    self->agenda.pending = ACT_NONE;
}

static bool perform(hp_ctx *c, recovery_handler *guard, const retryable *guarded) {
    retryable named = *guarded;
    for (act_kind kind = 0; named.name && kind < ACT_KINDS; kind++)
        if (CALL_NAMES[kind] && strcmp(CALL_NAMES[kind], named.name) == 0)
            named.kind = kind;
    guarded = &named;
    hp_trainer *self = trainer_of(guard);
    if (!agenda_is_ahead(&self->agenda, &self->own))
        guard_note_changes(c, self);
    guard->is_busy = true;
    self->job->skips_collectives = false;
    long_wait_set_handler((long_wait_handler){.run = last_save_in_long_wait, .user = self});
    persevere(c, self, guarded);
    long_wait_set_handler((long_wait_handler){0});
    self->job->skips_collectives = self->agenda.pending != ACT_NONE;
    guard->is_busy = false;
    if (ctx_ok(c))
        self->model_version = anchor_version_changeable(c, self->optimizer);
    return ctx_ok(c);
}

static void before_leaving(hp_ctx *c, recovery_handler *guard) {
    last_save_before_leaving(c, trainer_of(guard));
}

bool guard_is_cut_short(const hp_ctx *c, const hp_trainer *self) {
    return c->status == HP_ERROR_JOB && trainer_guards(self) && !self->guard.is_busy &&
           self->own.turns > 0 && job_is_interrupted(c);
}

void guard_absorb_loss(hp_ctx *c, hp_trainer *self) {
    if (!guard_is_cut_short(c, self))
        return;
    hp_error_clear(c);
    self->is_cut_short = self->agenda.pending == ACT_NONE;
    if (self->is_cut_short)
        guard_note_changes(c, self);
    self->own.turns = -1; /* behind any other */
}

static bool has_values(hp_ctx *c, hp_optimizer *optimizer) {
    state_list state = {0};
    bool has_all = state_list_add_all(c, &state, optimizer);
    for (size_t i = 0; i < state.count; i++)
        has_all = has_all && !(state.items[i].own && state.items[i].own->storage->is_uninitialized);
    memory_free(c, state.items);
    return has_all;
}

static bool take_office(hp_ctx *c, hp_trainer *self) {
    const hp_optimizer *optimizer = self->optimizer;
    for (int i = 0; i < ANCHORS; i++)
        self->anchors[i] = anchor_create(c, optimizer);
    if (!ctx_ok(c))
        return false;
    anchor_set(self->anchors[ANCHOR_OF_START], optimizer);
    self->agenda.has_mixed_kernels = self->job->has_mixed_kernels;
    agenda_jump(&self->agenda, optimizer->steps_done);
    self->own = self->agenda.reached;
    self->is_ready = !job_is_outside(c);
    if (self->is_ready)
        self->has = WORTH_ALL;
    else if (has_values(c, self->optimizer))
        self->has = WORTH_A_START;
    if (self->checkpoints)
        checkpoints_keep_for_retry(c, self->checkpoints, optimizer->model, self->optimizer,
                                   &self->saving);
    self->guard = (recovery_handler){.perform = perform, .before_leaving = before_leaving};
    self->job->recovery_handler = &self->guard;
    self->model_version = anchor_version_changeable(c, optimizer);
    if (self->job->control)
        control_watch_wish(self->job->control, &self->is_asked_to_stop, self->abandons_steps);
    return ctx_ok(c);
}

static void abolish(job *guarded) {
    guarded->recovery_handler = NULL;
    guarded->skips_collectives = false;
    if (guarded->control)
        control_watch_wish(guarded->control, NULL, false);
}

bool guard_enlist(hp_ctx *c, hp_trainer *self) {
    bool is_first = self->job->trainers == 1;
    if (job_is_outside(c))
        return is_first ? take_office(c, self)
                        : CTX_FAIL(c, HP_ERROR_STATE,
                                   "a worker that joins a running job can make only one trainer");
    mesh_description full;
    mesh_describe_full(self->work.plan->mesh, &full);
    Hpd__Vote vote = trainer_make_vote(self, HPD__VOTE__KIND__CREATE_TRAINER);
    vote.mesh = is_first ? &full.mesh : NULL;
    if (!vote_for(c, &vote, NULL))
        return false;
    abolish(self->job);
    return !is_first || take_office(c, self);
}

void guard_resign(hp_trainer *self) {
    if (trainer_guards(self))
        abolish(self->job);
}
