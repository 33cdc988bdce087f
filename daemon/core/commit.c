/* Carries out a ballot that all have voted for. An ordinary step stores nothing. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/program/must.h"
#include "daemon/core/handlers.h"

void commit_send(core *self, const job *owner, const worker *voter) {
    update_send(self->out, voter->peer, 0, WIRE_REPLY(DECISION, decision, owner->info.last_commit));
}

/* The first that any voter gives, or "". */
static const char *find_subject(const job *voting) {
    FOR_EACH_WORKER (each, voting)
        if (each->vote && *each->vote->subject)
            return each->vote->subject;
    return "";
}

static void take_step(core *self, job *voting, const Hpd__Vote *vote) {
    Hpd__Job *info = &voting->info;
    const char *skipped = find_subject(voting);
    info->steps_done = vote->steps_done + 1;
    if (!*skipped)
        info->loss = vote->loss;
    pace_take_step(self, voting, vote);
    if (info->steps_done > info->furthest_step) {
        info->furthest_step = info->steps_done;
        info->recoveries = 0;
    }
    if (*skipped)
        events_add(self, voting, (occurrence){.kind = HPD__EVENT__KIND__SKIPPED, .rank = NO_RANK},
                   "step %" PRIu64 " is skipped: %s", info->steps_done, skipped);
}

static void take_settlement(core *self, job *voting, const Hpd__Vote *vote) {
    *voting->lack.text = '\0';
    uint64_t before = voting->info.steps_done;
    const char *source = find_subject(voting);
    double seconds = events_settle(self, voting, vote->steps_done);
    job_jump_to_step(voting, vote->steps_done);
    if (voting->info.is_stopped && seconds == 0 && !*source)
        return; /* it has only abandoned a step */
    failure story;
    failure_format(&story, "the job goes on after step %" PRIu64 " on %u of %u workers",
                   vote->steps_done, job_count(voting, worker_is_in_crew), voting->info.world_size);
    if (seconds > 0)
        text_append(story.text, sizeof story.text, ", %.3f s later", seconds);
    if (*source)
        text_append(story.text, sizeof story.text, ", from %s", source);
    if (before > vote->steps_done)
        text_append(story.text, sizeof story.text, ", which costs %" PRIu64 " step%s",
                    before - vote->steps_done, before - vote->steps_done == 1 ? "" : "s");
    events_add(self, voting, (occurrence){.kind = HPD__EVENT__KIND__RECOVERED, .rank = NO_RANK},
               "%s", story.text);
}

static void take_enlistment(job *voting, const Hpd__Vote *vote) {
    job_jump_to_step(voting, vote->steps_done);
    voting->info.furthest_step = vote->steps_done;
    voting->info.recoveries = 0;
    voting->info.phase = vote->mesh && voting->info.phase == HPD__PHASE__SETTING_UP
                             ? HPD__PHASE__PROTECTED
                             : HPD__PHASE__UNPROTECTED;
    FOR_EACH_WORKER (each, voting)
        each->is_ready = each->is_ready || each->vote;
}

static bool is_told_to_stop(const job *voting) {
    FOR_EACH_WORKER (each, voting)
        if (each->vote && each->vote->asks_to_stop)
            return true;
    return voting->info.is_stopped;
}

/* A program hears of a stop from a step or a recovery. One that comes after those is too late. */
static bool ends_early(const job *voting, const Hpd__Vote *vote) {
    bool has_heard = voting->info.last_commit && voting->info.last_commit->ends_early;
    if (vote->kind == HPD__VOTE__KIND__STEP)
        return is_told_to_stop(voting);
    if (vote->kind == HPD__VOTE__KIND__RECOVERY)
        return has_heard || is_told_to_stop(voting);
    return has_heard && !vote->is_complete;
}

static void take_finish(job *voting, const Hpd__Vote *vote) {
    voting->info.phase = HPD__PHASE__CLOSING;
    voting->info.is_stopped = ends_early(voting, vote);
}

static void take_effect(core *self, job *voting, const Hpd__Vote *vote) {
    if (vote->kind == HPD__VOTE__KIND__STEP)
        take_step(self, voting, vote);
    else if (vote->kind == HPD__VOTE__KIND__RECOVERY)
        take_settlement(self, voting, vote);
    else if (vote->kind == HPD__VOTE__KIND__CREATE_TRAINER)
        take_enlistment(voting, vote);
    else if (vote->kind == HPD__VOTE__KIND__FINISH && job_is_protected(voting))
        take_finish(voting, vote);
}

static void sum_up_votes(job *voting, Hpd__Decision *decision) {
    decision->generation = &voting->generation;
    decision->number = decision_number(voting->info.last_commit) + 1;
    decision->steps_done = voting->info.steps_done;
    decision->phase = voting->info.phase;
    decision->is_stopped = voting->info.is_stopped;
    decision->should_stop = is_told_to_stop(voting);
    decision->ends_early = ends_early(voting, voting->ballot.first->vote);
    decision->is_paused = voting->info.is_paused;
    FOR_EACH_WORKER (each, voting) {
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

void commit_ballot(core *self, job *voting) {
    const Hpd__Vote *vote = voting->ballot.first->vote;
    Hpd__Vote__Kind kind = vote->kind;
    Hpd__Decision decision = HPD__DECISION__INIT;
    decision.without_state = must_allocate(voting->info.world_size, sizeof(uint32_t));
    if (vote_is_audit(vote) && !audit_find_odd(self, voting, &decision)) {
        free(decision.without_state);
        return;
    }
    take_effect(self, voting, vote);
    sum_up_votes(voting, &decision);
    bool changes_crew = crew_should_change(voting);
    bool changes_route = linking_should_renew(voting);
    decision.needs_boundary =
        changes_crew || changes_route || (voting->info.is_paused && job_is_protected(voting));
    if (changes_crew && kind == HPD__VOTE__KIND__BOUNDARY && !*voting->upheaval.text)
        voting->upheaval = crew_describe_change(voting);
    if (changes_route && kind == HPD__VOTE__KIND__BOUNDARY && !*voting->upheaval.text)
        failure_format(&voting->upheaval, "the workers reach each other directly again");
    voting->info.last_commit = job_replace_message(voting->info.last_commit, &decision);
    free(decision.without_state);

    if (kind == HPD__VOTE__KIND__CREATE_TRAINER || kind == HPD__VOTE__KIND__RECOVERY ||
        kind == HPD__VOTE__KIND__FINISH)
        records_store_job(self, voting);
    if (kind == HPD__VOTE__KIND__CREATE_TRAINER || kind == HPD__VOTE__KIND__FINISH)
        launch_send_news(self, voting);
    voting->ballot = (ballot){0};
    /* A new generation tells the verdict too, so that nobody begins a step in this one. */
    FOR_EACH_WORKER (each, voting) {
        if (each->vote && !*voting->upheaval.text)
            commit_send(self, voting, each);
        each->vote = job_replace_message(each->vote, NULL);
    }
}
