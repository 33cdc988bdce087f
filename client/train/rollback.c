/* Rolls the job back to its best checkpoint, whose hosts it may wait for, or to its start. */
#include "train/rollback.h"

#include <inttypes.h>
#include <unistd.h>

#include "checkpoint/checkpoints.h"
#include "checkpoint/search.h"
#include "common/clock.h"
#include "hp/meta.h"
#include "optim/history.h"
#include "parallel/full_state.h"

#define LOST_PART "part of the state is lost with its only worker"

enum { SEARCH_INTERVAL_MICROSECONDS = 200000 };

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

static bool load_checkpoint(hp_ctx *c, hp_trainer *self, reconfiguration *attempt) {
    hp_optimizer *optimizer = self->optimizer;
    recovery_discard_state(c, &self->recovery);
    if (self->checkpoints->options.skips_frozen &&
        !(self->restore ? make_starting_weights(c, self)
                        : check_frozen_have_values(c, optimizer->model)))
        return false;
    if (hp_checkpoints_load(c, self->checkpoints, optimizer->model, optimizer) != HP_OK)
        return false;
    if (self->steps > 0 && optimizer->steps_done > self->steps)
        return CTX_FAIL(c, HP_ERROR_STATE, "%s is past the run's %" PRId64 " steps",
                        hp_checkpoints_describe(c, self->checkpoints), self->steps);
    if (!attempt->log.start.is_hashed)
        attempt->log.start.steps_done = optimizer->steps_done;
    attempt->restored_from =
        phrase_format("the checkpoint of step %" PRId64, optimizer->steps_done);
    return true;
}

static bool start_afresh(hp_ctx *c, hp_trainer *self, const starting_state *start) {
    hp_optimizer *optimizer = self->optimizer;
    recovery_discard_state(c, &self->recovery);
    if (!start->is_hashed && !self->restore)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        "no worker has some of the starting weights; start all the job's workers, "
                        "or give the trainer a `restore` function");
    for (int64_t i = 0; i < optimizer->slot_count; i++)
        optimizer->slots[i].steps = 0;
    optimizer->steps_done = 0;
    if (optimizer->history)
        history_clear(optimizer->history);
    return optimizer_allocate(c, optimizer, true) && make_starting_weights(c, self);
}

static bool check_start(hp_ctx *c, const hp_trainer *self, starting_state *start) {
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
    uint8_t goes_on = hp_job_leads(c) && recovery_announce_ready(c, &self->recovery, lack.text) &&
                      clock_monotonic() - self->waits_for_holders_since < timeout;
    if (goes_on)
        usleep(SEARCH_INTERVAL_MICROSECONDS);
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

/* Newcomers whose programs have made the starting weights may have every part between them. */
static bool restore_start(hp_ctx *c, hp_trainer *self, reconfiguration *attempt) {
    starting_state *start = &attempt->log.start;
    if (start->steps_done > 0)
        return CTX_FAIL(c, HP_ERROR_STATE,
                        LOST_PART ", and the trainer has no checkpoint to go back to");
    attempt->restored_from = phrase_format("the starting weights");
    state_claims newcomers = attempt->members;
    newcomers.wanted = STATE_INITIAL;
    if (!state_claims_are_complete(c, &newcomers))
        return start_afresh(c, self, start) && check_start(c, self, start);
    if (self->recovery.status != STATE_INITIAL)
        recovery_discard_state(c, &self->recovery);
    return state_transfer_run(c, &newcomers, self->work.plan, self->optimizer, &self->kept) &&
           check_start(c, self, start);
}

bool rollback_run(hp_ctx *c, hp_trainer *self, reconfiguration *attempt) {
    reconfiguration_begin_rollback(attempt);
    if (!await_holders(c, self))
        return false;
    bool has_checkpoint = hp_checkpoints_step(self->checkpoints) >= 0;
    if (!(has_checkpoint ? load_checkpoint(c, self, attempt) : restore_start(c, self, attempt)))
        return false;
    for (int i = 0; i < ROLLBACK_TARGETS; i++)
        settings_snapshot_apply(self->rollback_settings[i], self->optimizer);
    return true;
}
