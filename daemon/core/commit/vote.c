/* Counts the votes of a round, checks that they are for the same thing, and keeps its deadline. */
#include "daemon/core/commit/vote.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "daemon/core/commit/audit.h"
#include "daemon/core/commit/commit.h"
#include "daemon/core/generation/active_set.h"
#include "daemon/core/generation/meshes.h"
#include "daemon/core/recovery/expulsion.h"
#include "daemon/core/state/events.h"
#include "daemon/core/state/lifecycle.h"

static bool owes_vote(const core_worker *worker) {
    return worker_is_member(worker) && !worker->vote;
}

static bool has_voted(const core_worker *worker) {
    return worker->vote != NULL;
}

static bool is_audit(const Hpd__Vote *vote) {
    return vote->kind == HPD__VOTE__KIND__AUDIT || vote->kind == HPD__VOTE__KIND__BOUNDARY;
}

static phrase describe_vote(const Hpd__Vote *vote) {
    switch (vote->kind) {
    case HPD__VOTE__KIND__STEP:
        return phrase_format("the vote on step %" PRIu64, vote->steps_done + 1);
    case HPD__VOTE__KIND__BOUNDARY:
        return phrase_format("the start of step %" PRIu64, vote->steps_done + 1);
    case HPD__VOTE__KIND__CREATE_TRAINER:
        return phrase_format("the making of a trainer");
    case HPD__VOTE__KIND__RECOVERY:
        return phrase_format("a recovery");
    case HPD__VOTE__KIND__CALL:
        return phrase_format("%.128s after step %" PRIu64, vote->subject, vote->steps_done);
    case HPD__VOTE__KIND__FINISH:
        return phrase_format("the end of training after step %" PRIu64, vote->steps_done);
    default:
        return phrase_format("the check of the weights after step %" PRIu64, vote->steps_done);
    }
}

static void hold(core *self, core_job *job) {
    if (job->round.is_held)
        return;
    job->round.is_held = true;
    events_add(self, job, event_of_job(HPD__EVENT__KIND__PAUSED), "the job is paused");
}

static void give_up_round(core *self, core_job *job) {
    const core_worker *waiter = job->workers;
    while (!has_voted(waiter))
        waiter++;
    phrase occasion = describe_vote(waiter->vote);
    if (job_count(job, worker_has_gone) > 0) {
        lifecycle_fail(self, job, "rank %u waits in %s, but %s left the job", waiter->info.rank,
                       occasion.text, job_list_ranks(job, worker_has_gone).text);
        return;
    }
    failure why;
    failure_format(&why, "rank %u waited %g s (HP_TIMEOUT) for %s in %s", waiter->info.rank,
                   job->info.timeout, job_list_ranks(job, owes_vote).text, occasion.text);
    expulsion_take_timeout(self, job, why.text, true);
}

static void close_round(core *self, core_job *job) {
    const Hpd__Vote *vote = job->round.first->vote;
    Hpd__Decision decision = HPD__DECISION__INIT;
    decision.without_state = must_allocate(job->info.world_size, sizeof(uint32_t));
    if (!is_audit(vote) || audit_replicas(self, job, describe_vote(vote).text, &decision))
        commit_round(self, job, &decision);
    free(decision.without_state);
}

void vote_check(core *self, core_job *job) {
    const vote_round *open = &job->round;
    if (open->votes == 0 || !job_is_live(job))
        return;
    bool is_whole = job_count(job, worker_has_gone) == 0;
    if (!is_whole || job_count(job, owes_vote) > 0) {
        if (!is_whole || self->now - open->opened_at > job->info.timeout)
            give_up_round(self, job);
    } else if (open->first->vote->kind == HPD__VOTE__KIND__BOUNDARY && job->info.is_paused &&
               !active_set_should_change(job)) {
        hold(self, job);
    } else {
        job->links.history.cut_since = 0;
        job->links.history.overdue = (overdue_wait){0};
        close_round(self, job);
    }
}

static bool are_for_one_thing(const Hpd__Vote *a, const Hpd__Vote *b) {
    return a->kind == b->kind && a->steps_done == b->steps_done &&
           (a->kind != HPD__VOTE__KIND__CALL || strcmp(a->subject, b->subject) == 0);
}

/* Fails the job unless the vote is a yes to the same thing as the others. */
static void compare_vote(core_rpc *rpc, const Hpd__Vote *vote) {
    const core_worker *first = rpc->job->round.first;
    uint32_t rank = rpc->worker->info.rank;
    if (!are_for_one_thing(first->vote, vote)) {
        lifecycle_fail(rpc->core, rpc->job, "rank %u is in %s, but rank %u is in %s",
                       first->info.rank, describe_vote(first->vote).text, rank,
                       describe_vote(vote).text);
    } else if (!is_audit(vote) && strcmp(vote->checksum, first->vote->checksum) != 0) {
        rpc->job->replicas_differ = true;
        lifecycle_fail(rpc->core, rpc->job,
                       "replicas differ in %s: rank %u has %s, but rank %u has %s",
                       describe_vote(vote).text, first->info.rank, first->vote->checksum, rank,
                       vote->checksum);
    }
}

static void count_vote(core_rpc *rpc, const Hpd__Vote *vote) {
    vote_round *open = &rpc->job->round;
    if (open->votes++ == 0)
        open->opened_at = rpc->core->now;
    rpc->worker->vote = job_replace_message(NULL, vote);
    rpc->worker->voted_at = rpc->core->now;
    if (!open->first && worker_is_active(rpc->worker))
        open->first = rpc->worker;
    if (worker_is_active(rpc->worker))
        compare_vote(rpc, vote);
    vote_check(rpc->core, rpc->job);
}

bool vote_handle_vote(core_rpc *rpc) {
    const Hpd__Vote *vote = rpc->request->vote;
    const core_job *job = rpc->job;
    uint64_t open_number = decision_number(job->info.last_commit) + 1;
    /* A repeat counts for nothing, but its decision may have been lost. */
    if (decision_is_for(job->info.last_commit, vote->generation, vote->number))
        commit_send(rpc->core, job, rpc->worker);
    if (!generation_equal(vote->generation, &job->generation) || !owes_vote(rpc->worker) ||
        vote->number < open_number)
        return true;
    if (vote->number > open_number || vote->kind > HPD__VOTE__KIND__FINISH)
        return FAIL(&rpc->why, "a vote must be of a known kind, and for round %" PRIu64,
                    open_number);
    if (vote->mesh && !meshes_adopt_trainer_mesh(rpc, vote->mesh))
        return false;
    if (vote->stops_job)
        lifecycle_request_stop(rpc->core, rpc->job,
                               phrase_format("rank %u", rpc->worker->info.rank).text);
    count_vote(rpc, vote);
    return true;
}
