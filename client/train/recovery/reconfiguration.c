/* Enters the next generation, finds out who has the state, has it restored, and commits. Nothing
 * that the job cannot do without is given up before that commit, so a reconfiguration can itself be
 * cut short at any point. */
#include "train/recovery/reconfiguration.h"

#include <inttypes.h>
#include <math.h>

#include "comm/job/active_set.h"
#include "comm/job/vote.h"

/* What each member tells the others. */
typedef struct member_report {
    state_claim claim;
    bool has_voted; /* for the job's last commit */
    bool is_cut_short;
    bool has_changed_state;
    bool is_in_operation;
    log_position reached;
    state_fingerprint fingerprint;
} member_report;

bool state_claims_are_complete(hp_ctx *c, const state_claims *self) {
    bool *is_held = memory_array(c, (size_t)c->comm->job->world_size, sizeof *is_held);
    int32_t held = 0;
    int32_t needed = 1;
    for (int64_t member = 0; is_held && member < self->count; member++) {
        if (!state_claims_is_source(self, member))
            continue;
        const state_claim *claim = &self->items[member];
        held += !is_held[claim->part];
        is_held[claim->part] = true;
        needed = claim->part_count;
    }
    memory_free(c, is_held);
    return held == needed;
}

/* ---- 1. Move to the new place ---- */

static bool move(hp_ctx *c, reconfiguration *self) {
    recovery *owner = self->owner;
    const membership *member = &owner->job->member;
    if (owner->status == STATE_COMMITTED && !member->holds_state) {
        const Hpd__Decision *last = member->generation->last_commit;
        /* The job has gone back while this worker was away, and will find what it saves. */
        if (last && (int64_t)last->steps_done < recovery_steps_done(owner))
            owner->callbacks->save_alone(c, owner->user, SAVE_AS_PRECAUTION);
        owner->status = STATE_NONE;
    }
    if (owner->status == STATE_NONE)
        recovery_discard_state(c, owner);
    return owner->callbacks->move(c, owner->user, self);
}

/* ---- 2. Find out who has the state, and who has the newest log ---- */

static void write_report(hp_ctx *c, const reconfiguration *self, member_report *out) {
    const recovery *owner = self->owner;
    out->claim = self->own_claim;
    out->claim.status = owner->status;
    out->claim.is_active = !job_is_outside(c);
    out->claim.moves_to = mesh_own_location(owner->mesh);
    out->has_voted = owner->job->member.holds_state;
    out->is_cut_short = owner->is_cut_short;
    out->has_changed_state = owner->log.has_changed_state;
    out->is_in_operation = owner->log.pending != OPERATION_NONE;
    out->reached = owner->log.reached;
    out->fingerprint = recovery_take_fingerprint(c, owner);
}

/* A program that was cut short between two steps may have made only some of its changes to the
 * state. If there are any, that worker's state is neither that of the step nor of the next. */
static void discard_half_changed(hp_ctx *c, reconfiguration *self, const member_report *all) {
    bool has_changes = false;
    for (int64_t member = 0; member < self->members.count; member++)
        has_changes |= all[member].claim.status == STATE_COMMITTED && all[member].has_changed_state;
    for (int64_t member = 0; has_changes && member < self->members.count; member++)
        if (all[member].is_cut_short)
            self->members.items[member].status = STATE_NONE;
    if (has_changes && self->owner->is_cut_short)
        recovery_discard_state(c, self->owner);
}

static bool has_newer_log(const member_report *a, const member_report *b) {
    if (a->has_voted != b->has_voted)
        return a->has_voted;
    if (log_position_is_after(&b->reached, &a->reached))
        return false;
    return log_position_is_after(&a->reached, &b->reached) ||
           a->is_in_operation > b->is_in_operation;
}

bool reconfiguration_broadcast(hp_ctx *c, const reconfiguration *self, void *bytes, size_t size) {
    hp_comm_options options = {
        .size = sizeof options, .group = self->members.group, .label = "the replay log"};
    return hp_comm_broadcast(c, bytes, (int64_t)size, HP_UINT8, self->log_source, &options) ==
           HP_OK;
}

static void adopt_newest_log(hp_ctx *c, reconfiguration *self, const member_report *all) {
    recovery *owner = self->owner;
    for (int64_t member = 1; member < self->members.count; member++)
        if (has_newer_log(&all[member], &all[self->log_source]))
            self->log_source = member;
    self->source_is_voter = all[self->log_source].has_voted;
    self->fingerprint = all[self->log_source].fingerprint;
    self->log = owner->log;
    for (size_t i = 0; i < RECOVERY_ATTACHMENTS && owner->attachments[i].size > 0; i++)
        reconfiguration_broadcast(c, self, owner->attachments[i].bytes, owner->attachments[i].size);
    reconfiguration_broadcast(c, self, &self->log, sizeof self->log);
    owner->callbacks->share(c, owner->user, self);
}

static bool exchange_reports(hp_ctx *c, reconfiguration *self) {
    hp_group *group = active_set_with_donors(c, self->owner->job);
    if (!group)
        return false;
    int64_t count = hp_group_size(c, group);
    member_report *all = memory_array(c, (size_t)count + 1, sizeof *all);
    state_claim *claims = memory_array(c, (size_t)count, sizeof *claims);
    self->members = (state_claims){.group = group,
                                   .items = claims,
                                   .count = count,
                                   .own = hp_group_member(c, group),
                                   .wanted = STATE_COMMITTED};
    if (all && claims) {
        member_report *own = &all[count];
        write_report(c, self, own);
        hp_comm_options options = {.size = sizeof options, .group = group, .label = "who has what"};
        hp_comm_all_gather(c, own, all, sizeof *own, HP_UINT8, &options);
        for (int64_t member = 0; member < count; member++)
            claims[member] = all[member].claim;
        if (ctx_ok(c))
            discard_half_changed(c, self, all);
        adopt_newest_log(c, self, all);
    }
    memory_free(c, all);
    return ctx_ok(c);
}

/* ---- 3. Restore the state ---- */

static bool restore(hp_ctx *c, reconfiguration *self) {
    recovery *owner = self->owner;
    self->has_every_part = state_claims_are_complete(c, &self->members);
    if (self->has_every_part && owner->status != STATE_COMMITTED)
        owner->status = STATE_NONE;
    return owner->callbacks->restore(c, owner->user, self);
}

static void leave_donors_out(state_claims *self, const job *joined) {
    int64_t active = 0;
    for (int64_t member = 0; member < self->count; member++)
        if (self->items[member].is_active)
            self->items[active++] = self->items[member];
    self->group = joined->world;
    self->count = active;
    self->own = joined->place;
}

void reconfiguration_begin_rollback(reconfiguration *self) {
    replay_log *log = &self->log;
    leave_donors_out(&self->members, self->owner->job);
    if (log->pending == OPERATION_NONE && log->reached.step_calls > 0)
        log->pending = OPERATION_STEP; /* all were cut short, and have called for a step since */
    if (self->fingerprint.steps_done > log->before_rollback.steps_done)
        log->before_rollback = self->fingerprint;
    log->skipped_in_a_row = 0;
}

/* ---- 4. Commit ---- */

static bool commit(hp_ctx *c, reconfiguration *self) {
    recovery *owner = self->owner;
    phrase checksum = recovery_describe_hash(self->log.start.weights_hash);
    Hpd__Vote vote = recovery_make_vote(owner, HPD__VOTE__KIND__RECOVERY);
    vote.checksum = checksum.text;
    vote.subject = self->restored_from.text;
    if (!vote_to_commit(c, &vote, NULL))
        return false;
    owner->callbacks->discard(c, owner->user);
    owner->status = job_is_outside(c) ? STATE_NONE : STATE_COMMITTED;
    owner->last_loss = NAN;
    owner->log = self->log;
    owner->is_cut_short = false;
    int64_t steps_done = recovery_steps_done(owner);
    bool jumps = steps_done > owner->log.reached.steps_done;
    if (jumps)
        replay_log_jump(&owner->log, steps_done);
    return owner->callbacks->resume(c, owner->user, jumps);
}

static void warn_of_reconfiguration(hp_ctx *c, const reconfiguration *self) {
    const job *joined = self->owner->job;
    const Hpd__Decision *before = joined->member.generation->last_commit;
    int64_t steps_done = recovery_steps_done(self->owner);
    int64_t lost = before ? (int64_t)before->steps_done - steps_done : 0;
    if (recovery_is_abandoning(self->owner) && lost == 0)
        return;
    phrase cost = phrase_format(", which costs %" PRId64 " step%s", lost, lost == 1 ? "" : "s");
    ctx_warn(c, "%s; going on after step %" PRId64 " on %" PRId64 " of %" PRId64 " workers%s%s%s",
             joined->member.generation->cause, steps_done, joined->size, joined->world_size,
             *self->restored_from.text ? ", from " : "", self->restored_from.text,
             lost > 0 ? cost.text : "");
}

static void try_once(hp_ctx *c, recovery *owner) {
    reconfiguration self = {.owner = owner};
    owner->callbacks->suspend(c, owner->user);
    if (!owner->is_ready)
        recovery_announce_ready(c, owner, "");
    bool has_state = ctx_ok(c) && active_set_enter_next(c, owner->job) && move(c, &self) &&
                     exchange_reports(c, &self) && restore(c, &self);
    memory_free(c, self.members.items);
    if (has_state && commit(c, &self) && hp_job_leads(c))
        warn_of_reconfiguration(c, &self);
}

bool reconfiguration_run(hp_ctx *c, recovery *owner) {
    do {
        hp_error_clear(c);
        try_once(c, owner);
        job_drain_collectives(c);
    } while (ctx_ok(c) ? job_is_outside(c) : job_may_recover(c));
    return ctx_ok(c);
}
