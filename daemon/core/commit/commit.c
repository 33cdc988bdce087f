/* Applies what all members have voted for, and writes the commit decision. An ordinary step stores
 * nothing. */
#include "daemon/core/commit/commit.h"

#include <inttypes.h>

#include "daemon/core/generation/active_set.h"
#include "daemon/core/generation/routes.h"
#include "daemon/core/state/events.h"
#include "daemon/core/state/rank_slot.h"
#include "daemon/core/state/records.h"
#include "daemon/core/state/throughput.h"

void commit_send(core *self, const core_job *job, const core_worker *voter) {
    update_send(self->out, voter->peer, 0, WIRE_REPLY(DECISION, decision, job->info.last_commit));
}

/* The first subject that any voter gives, or "". */
static const char *find_subject(const core_job *job) {
    FOR_EACH_WORKER (each, job)
        if (each->vote && *each->vote->subject)
            return each->vote->subject;
    return "";
}

static void apply_step(core *self, core_job *job, const Hpd__Vote *vote) {
    Hpd__Job *info = &job->info;
    const char *skipped = find_subject(job);
    info->steps_done = vote->steps_done + 1;
    if (!*skipped)
        info->loss = vote->loss;
    throughput_count_step(self, job, vote);
    if (info->steps_done > info->furthest_step) {
        info->furthest_step = info->steps_done;
        info->recoveries = 0;
    }
    if (*skipped)
        events_add(self, job, event_of_job(HPD__EVENT__KIND__SKIPPED),
                   "step %" PRIu64 " is skipped: %s", info->steps_done, skipped);
}

static void apply_recovery(core *self, core_job *job, const Hpd__Vote *vote) {
    *job->missing_state.text = '\0';
    uint64_t before = job->info.steps_done;
    const char *source = find_subject(job);
    double seconds = events_record_costs(self, job, vote->steps_done);
    job_jump_to_step(job, vote->steps_done);
    if (job->info.is_stopped && seconds == 0 && !*source)
        return; /* the job has only abandoned a step */
    failure message;
    failure_format(&message, "the job goes on after step %" PRIu64 " on %u of %u workers",
                   vote->steps_done, job_count(job, worker_is_active), job->info.world_size);
    if (seconds > 0)
        text_append(message.text, sizeof message.text, ", %.3f s later", seconds);
    if (*source)
        text_append(message.text, sizeof message.text, ", from %s", source);
    if (before > vote->steps_done)
        text_append(message.text, sizeof message.text, ", which costs %" PRIu64 " step%s",
                    before - vote->steps_done, before - vote->steps_done == 1 ? "" : "s");
    events_add(self, job, event_of_job(HPD__EVENT__KIND__RECOVERED), "%s", message.text);
}

static void apply_trainer_creation(core_job *job, const Hpd__Vote *vote) {
    job_jump_to_step(job, vote->steps_done);
    job->info.furthest_step = vote->steps_done;
    job->info.recoveries = 0;
    job->info.phase = vote->mesh && job->info.phase == HPD__PHASE__SETTING_UP
                          ? HPD__PHASE__PROTECTED
                          : HPD__PHASE__UNPROTECTED;
    FOR_EACH_WORKER (each, job)
        each->is_ready = each->is_ready || each->vote;
}

static bool is_told_to_stop(const core_job *job) {
    FOR_EACH_WORKER (each, job)
        if (each->vote && each->vote->asks_to_stop)
            return true;
    return job->info.is_stopped;
}

/* Whether the program ends before its run is complete. It hears of a stop from a step or a
 * recovery, so a stop that comes after those is too late. */
static bool ends_early(const core_job *job, const Hpd__Vote *vote) {
    bool has_heard = job->info.last_commit && job->info.last_commit->ends_early;
    if (vote->kind == HPD__VOTE__KIND__STEP)
        return is_told_to_stop(job);
    if (vote->kind == HPD__VOTE__KIND__RECOVERY)
        return has_heard || is_told_to_stop(job);
    return has_heard && !vote->is_complete;
}

static void apply_finish(core_job *job, const Hpd__Vote *vote) {
    job->info.phase = HPD__PHASE__CLOSING;
    job->info.is_stopped = ends_early(job, vote);
}

static void apply_vote(core *self, core_job *job, const Hpd__Vote *vote) {
    if (vote->kind == HPD__VOTE__KIND__STEP)
        apply_step(self, job, vote);
    else if (vote->kind == HPD__VOTE__KIND__RECOVERY)
        apply_recovery(self, job, vote);
    else if (vote->kind == HPD__VOTE__KIND__CREATE_TRAINER)
        apply_trainer_creation(job, vote);
    else if (vote->kind == HPD__VOTE__KIND__FINISH && job_is_protected(job))
        apply_finish(job, vote);
}

/* Fills in the decision, and notes who holds the state after it. Donors go back to standing by. */
static void fill_decision(core_job *job, Hpd__Decision *decision) {
    decision->generation = &job->generation;
    decision->number = decision_number(job->info.last_commit) + 1;
    decision->steps_done = job->info.steps_done;
    decision->phase = job->info.phase;
    decision->is_stopped = job->info.is_stopped;
    decision->should_stop = is_told_to_stop(job);
    decision->ends_early = ends_early(job, job->round.first->vote);
    decision->is_paused = job->info.is_paused;
    FOR_EACH_WORKER (each, job) {
        if (each->info.role == HPD__WORKER__ROLE__DONOR) {
            decision->without_state[decision->n_without_state++] = each->info.rank;
            each->info.role = HPD__WORKER__ROLE__STANDBY;
        }
        each->holds_state = each->vote && decision_leaves_state_with(decision, each->info.rank);
        if (each->vote && each->vote->held_part != 0)
            each->held_part = each->vote->held_part;
        if (each->vote && each->vote->peak_rss > decision->peak_rss)
            decision->peak_rss = each->vote->peak_rss;
        if (each->vote && each->vote->checkpoint_step > decision->checkpoint_step)
            decision->checkpoint_step = each->vote->checkpoint_step;
    }
}

void commit_round(core *self, core_job *job, Hpd__Decision *decision) {
    const Hpd__Vote *vote = job->round.first->vote;
    Hpd__Vote__Kind kind = vote->kind;
    apply_vote(self, job, vote);
    fill_decision(job, decision);
    bool changes_active_set = active_set_should_change(job);
    bool changes_route = routes_can_return_to_direct(job);
    decision->needs_boundary =
        changes_active_set || changes_route || (job->info.is_paused && job_is_protected(job));
    if (changes_active_set && kind == HPD__VOTE__KIND__BOUNDARY && !job_needs_reconfiguration(job))
        job->reconfiguration = active_set_describe_change(job);
    if (changes_route && kind == HPD__VOTE__KIND__BOUNDARY && !job_needs_reconfiguration(job))
        failure_format(&job->reconfiguration, "the workers reach each other directly again");
    job->info.last_commit = job_replace_message(job->info.last_commit, decision);

    if (kind == HPD__VOTE__KIND__CREATE_TRAINER || kind == HPD__VOTE__KIND__RECOVERY ||
        kind == HPD__VOTE__KIND__FINISH)
        records_store_job(self, job);
    if (kind == HPD__VOTE__KIND__CREATE_TRAINER || kind == HPD__VOTE__KIND__FINISH)
        rank_slot_notify_launchers(self, job);
    job->round = (vote_round){0};
    /* A new generation carries the decision instead, so that nobody begins a step in this one. */
    FOR_EACH_WORKER (each, job) {
        if (each->vote && !job_needs_reconfiguration(job))
            commit_send(self, job, each);
        each->vote = job_replace_message(each->vote, NULL);
    }
}
