/* Goes to the best checkpoint, or else back to the start. */
#include <math.h>
#include <unistd.h>

#include "checkpoint/checkpoints.h"
#include "common/clock.h"
#include "hp/meta.h"
#include "parallel/full_state.h"
#include "train/trainer.h"

#define LOST_PART "part of the state is lost with its only worker"

enum { LOOK_MICROSECONDS = 200000 };

static void give_up_state(hp_ctx *c, hp_trainer *self) {
    self->has = WORTH_NOTHING;
    stash_clear(c, &self->kept);
}

static bool make_starting_weights(hp_ctx *c, const hp_trainer *self) {
    hp_module *model = self->optimizer->model;
    if (hp_module_init_parameters(c, model) == HP_OK && self->restore) {
        scope opened = scope_open(c);
        self->restore(c, self->work.payload, model);
        scope_close(c, opened);
    }
    return ctx_ok(c);
}

static bool check_frozen_have_values(hp_ctx *c, hp_module *model) {
    const parameter_list *all = module_list(c, model, ROLE_PARAMETER);
    for (size_t i = 0; all && i < all->count; i++) {
        const tensor *value = all->items[i].value;
        if (!value->requires_grad && !value->is_on_other_stage && value->storage->is_uninitialized)
            return CTX_FAIL(c, HP_ERROR_STATE,
                            LOST_PART ", and the checkpoint leaves out %s, which is frozen; give "
                                      "the trainer a `restore` function",
                            all->items[i].path->text);
    }
    return ctx_ok(c);
}

static bool load_checkpoint(hp_ctx *c, hp_trainer *self, agenda *next, phrase *source) {
    hp_optimizer *optimizer = self->optimizer;
    give_up_state(c, self);
    if (self->checkpoints->options.skips_frozen &&
        !(self->restore ? make_starting_weights(c, self)
                        : check_frozen_have_values(c, optimizer->model)))
        return false;
    if (hp_checkpoints_load(c, self->checkpoints, optimizer->model, optimizer) != HP_OK)
        return false;
    if (self->steps > 0 && optimizer->steps_done > self->steps)
        return CTX_FAIL(c, HP_ERROR_STATE, "%s is past the run's %" PRId64 " steps",
                        hp_checkpoints_describe(c, self->checkpoints), self->steps);
    if (!next->start.is_hashed)
        next->start.steps_done = optimizer->steps_done;
    *source = phrase_format("the checkpoint of step %" PRId64, optimizer->steps_done);
    return true;
}

static bool start_afresh(hp_ctx *c, hp_trainer *self, const origin *start) {
    hp_optimizer *optimizer = self->optimizer;
    give_up_state(c, self);
    if (!start->is_hashed && !self->restore)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "no worker has some of the starting weights; start all the job's workers, "
                        "or give the trainer a `restore` function");
    for (int64_t i = 0; i < optimizer->slot_count; i++)
        optimizer->slots[i].steps = 0;
    optimizer->steps_done = 0;
    return optimizer_allocate(c, optimizer, true) && make_starting_weights(c, self);
}

static bool check_start(hp_ctx *c, const hp_trainer *self, origin *start) {
    uint64_t hash = full_state_hash(c, self->work.plan, self->optimizer->model);
    if (ctx_ok(c) && start->is_hashed && hash != start->weights_hash)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        LOST_PART ", there is no checkpoint, and the starting weights cannot be "
                                  "made again; give the trainer `checkpoints` or a `restore` "
                                  "function");
    start->weights_hash = hash;
    start->is_hashed = true;
    return ctx_ok(c);
}

bool rollback_finds_later_checkpoint(hp_ctx *c, hp_trainer *self) {
    int64_t done = self->optimizer->steps_done;
    return hp_checkpoints_step(self->checkpoints) > done &&
           checkpoints_search(c, self->checkpoints) &&
           hp_checkpoints_step(self->checkpoints) > done;
}

static failure describe_lack(const hp_checkpoints *saved) {
    const held_checkpoint *known = &saved->best_known;
    failure lack;
    failure_format(
        &lack, "no copy of its checkpoint of step %" PRId64 ", which was saved in %s%s%s",
        known->step, saved->folder.text, *known->hosts.text ? " on " : "", known->hosts.text);
    return lack;
}

/* The leader asks hpd for newcomers, and decides for all whether the wait goes on. */
static bool keep_waiting(hp_ctx *c, hp_trainer *self) {
    double timeout = self->job->member.generation->timeout;
    failure lack = describe_lack(self->checkpoints);
    if (self->waits_for_holders_since == 0) {
        self->waits_for_holders_since = clock_monotonic();
        if (hp_job_leads(c))
            ctx_warn(c, "the job waits for up to %g s (HP_TIMEOUT), as it has %s", timeout,
                     lack.text);
    }
    uint8_t goes_on = hp_job_leads(c) && recovery_say_ready(c, self, lack.text) &&
                      clock_monotonic() - self->waits_for_holders_since < timeout;
    if (goes_on)
        usleep(LOOK_MICROSECONDS);
    hp_comm_options options = {.size = sizeof options, .label = "a checkpoint's holders"};
    return hp_comm_broadcast(c, &goes_on, 1, HP_UINT8, 0, &options) == HP_OK && goes_on;
}

/* A host that holds a better checkpoint may come back, and so may a shared folder's files. */
static bool await_holders(hp_ctx *c, hp_trainer *self) {
    hp_checkpoints *saved = self->checkpoints;
    while (saved && saved->newest.step < saved->best_known.step && ctx_ok(c)) {
        if (keep_waiting(c, self))
            checkpoints_search_unverified(c, saved);
        else if (ctx_ok(c))
            saved->best_known = (held_checkpoint){0};
    }
    return ctx_ok(c);
}

static bool go_back(hp_ctx *c, hp_trainer *self, const healing *crew, agenda *next,
                    phrase *source) {
    if (!await_holders(c, self))
        return false;
    if (hp_checkpoints_step(self->checkpoints) >= 0)
        return load_checkpoint(c, self, next, source);
    if (next->start.steps_done > 0)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        LOST_PART ", and the trainer has no checkpoint to go back to");
    *source = phrase_format("the starting weights");
    healing from_newcomers = *crew;
    from_newcomers.taken = WORTH_A_START;
    if (!heal_is_possible(c, &from_newcomers))
        return start_afresh(c, self, &next->start) && check_start(c, self, &next->start);
    if (self->has != WORTH_A_START)
        give_up_state(c, self);
    return heal(c, &from_newcomers, &self->kept) && check_start(c, self, &next->start);
}

bool rollback_run(hp_ctx *c, hp_trainer *self, const healing *crew, agenda *next, phrase *source) {
    next->skipped_in_a_row = 0;
    if (!go_back(c, self, crew, next, source))
        return false;
    for (int i = 0; i < ANCHORS; i++)
        anchor_apply(self->anchors[i], self->optimizer);
    return true;
}

witness rollback_testify(hp_ctx *c, const hp_trainer *self) {
    const agenda *told = &self->agenda;
    bool is_at_pending_act = self->has == WORTH_ALL &&
                             !position_is_after(&told->reached, &self->own) &&
                             self->optimizer->steps_done == told->reached.steps_done;
    if (!is_at_pending_act)
        return (witness){0};
    return (witness){.steps_done = told->reached.steps_done,
                     .pending = told->pending,
                     .loss = told->step.loss,
                     .changeable_hash = anchor_hash_changeable(c, self->optimizer)};
}

static bool refuse_return(hp_ctx *c, const char *what, int64_t steps_done) {
    ctx_set_error(
        c, HP_ERROR_STATE,
        "a rollback has not come back to the %s that the job had after step %" PRId64
        ", as when a program changes its model or optimizer between steps; start it again "
        "to resume from the checkpoint",
        what, steps_done);
    return job_drain_collectives(c);
}

bool rollback_check_return(hp_ctx *c, hp_trainer *self, act_kind kind) {
    witness before = self->agenda.before_rollback;
    if (self->agenda.awaits_lost_steps && kind != ACT_STEP)
        return refuse_return(c, "weights", before.steps_done);
    if (before.steps_done == 0 || before.steps_done != self->optimizer->steps_done ||
        before.pending != kind)
        return true;
    self->agenda.before_rollback = (witness){0};
    bool has_other_loss =
        isfinite(before.loss) && isfinite(self->last_loss) && before.loss != self->last_loss;
    if (self->agenda.has_mixed_kernels ||
        (!has_other_loss && before.changeable_hash == anchor_hash_changeable(c, self->optimizer)))
        return true;
    return refuse_return(c, has_other_loss ? "loss" : "buffers and optimizer's settings",
                         before.steps_done);
}
