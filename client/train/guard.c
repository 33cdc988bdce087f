/* Makes each act of a job happen for all its workers or for none, however often the crew changes.
 */
#include <stddef.h>

#include "comm/vote.h"
#include "io/checkpoints.h"
#include "train/trainer.h"

/* Of those for which the guardian takes the vote. The others are the trainer's own, and vote for
 * themselves. */
static const char *const CALL_NAMES[ACT_KINDS] = {[ACT_EVALUATION] = "an evaluation",
                                                  [ACT_CHECKPOINT] = "the start of a checkpoint",
                                                  [ACT_WAIT_FOR_CHECKPOINT] =
                                                      "the wait for a checkpoint",
                                                  [ACT_EXPORT] = "the saving of a model"};

static bool vote_on_call(hp_ctx *c, const hp_trainer *self, act_kind kind) {
    Hpd__Vote vote = HPD__VOTE__INIT;
    vote.kind = HPD__VOTE__KIND__CALL;
    vote.steps_done = (uint64_t)self->optimizer->steps_done;
    vote.subject = (char *)CALL_NAMES[kind];
    return vote_for(c, &vote, NULL);
}

static bool attempt(hp_ctx *c, hp_trainer *self, const act *guarded) {
    act_kind kind = guarded->kind;
    keepsake_return(c, &self->as_recovered, self->optimizer);
    c->random.seed = self->agenda.seed;
    if ((kind != ACT_STEP && !step_catch_up(c, self)) || !rollback_check_return(c, self, kind))
        return false;
    c->random.stream = self->agenda.stream;
    if ((kind == ACT_CHECKPOINT || kind == ACT_EXPORT) && self->audit_every > 0 &&
        !audit_replicas(c, self))
        return false;
    return guarded->attempt(c, guarded->user) && (!CALL_NAMES[kind] || vote_on_call(c, self, kind));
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

static void persevere(hp_ctx *c, hp_trainer *self, const act *guarded) {
    open_act(c, self, guarded->kind);
    do {
        if ((job_is_outside(c) || job_is_interrupted(c)) && !recovery_run(c, self))
            break;
        if (agenda_replay(&self->agenda, &self->own, guarded)) {
            if (guarded->kind == ACT_STEP)
                metrics_forget_recorded(&self->metrics);
            return;
        }
        open_act(c, self, guarded->kind);
        if (attempt(c, self, guarded)) {
            agenda_close(&self->agenda, &self->own, guarded);
            return;
        }
    } while (job_may_recover(c));
    self->agenda.pending = ACT_NONE;
}

static bool perform(hp_ctx *c, guardian *guard, const act *guarded) {
    hp_trainer *self = (hp_trainer *)((char *)guard - offsetof(hp_trainer, guard));
    guard->is_busy = true;
    persevere(c, self, guarded);
    guard->is_busy = false;
    return ctx_ok(c);
}

static bool has_values(hp_ctx *c, hp_optimizer *optimizer) {
    state_list state = {0};
    bool has_all = state_list_add_all(c, &state, optimizer);
    for (size_t i = 0; i < state.count; i++)
        has_all = has_all && !(state.items[i].own && state.items[i].own->storage->is_blank);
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
        checkpoints_remember(c, self->checkpoints, optimizer->model, self->optimizer,
                             &self->saving);
    self->guard.perform = perform;
    self->job->guardian = &self->guard;
    control_watch_wish(self->job->control, &self->is_asked_to_stop, false);
    return ctx_ok(c);
}

static void abolish(job *guarded) {
    guarded->guardian = NULL;
    if (guarded->control)
        control_watch_wish(guarded->control, NULL, false);
}

bool guard_enlist(hp_ctx *c, hp_trainer *self) {
    bool is_first = self->job->trainers == 1;
    if (!self->job->control)
        return true;
    if (job_is_outside(c))
        return is_first ? take_office(c, self)
                        : CTX_FAIL(c, HP_ERROR_STATE,
                                   "a worker that joins a running job can make only one trainer");
    mesh_description full;
    mesh_describe_full(self->work.plan->mesh, &full);
    Hpd__Vote vote = HPD__VOTE__INIT;
    vote.kind = HPD__VOTE__KIND__ENLIST;
    vote.steps_done = (uint64_t)self->optimizer->steps_done;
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
