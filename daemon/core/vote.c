/* Collects the votes on whether something counts: for every member, or for none. */
#include <inttypes.h>
#include <string.h>

#include "daemon/core/expulsion.h"
#include "daemon/core/handlers.h"

static bool owes_vote(const worker *candidate) {
    return worker_is_member(candidate) && !candidate->vote;
}

static bool has_voted(const worker *candidate) {
    return candidate->vote != NULL;
}

bool vote_is_audit(const Hpd__Vote *vote) {
    return vote->kind == HPD__VOTE__KIND__AUDIT || vote->kind == HPD__VOTE__KIND__BOUNDARY;
}

phrase vote_describe(const Hpd__Vote *vote) {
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

static void hold(core *self, job *paused) {
    if (paused->ballot.is_held)
        return;
    paused->ballot.is_held = true;
    events_add(self, paused, (occurrence){.kind = HPD__EVENT__KIND__PAUSED, .rank = NO_RANK},
               "the job is paused");
}

static void give_up_ballot(core *self, job *voting) {
    const worker *waiter = voting->workers;
    while (!has_voted(waiter))
        waiter++;
    phrase what = vote_describe(waiter->vote);
    if (job_count(voting, worker_has_gone) > 0) {
        job_fail(self, voting, "rank %u waits in %s, but %s left the job", waiter->info.rank,
                 what.text, job_list_ranks(voting, worker_has_gone).text);
        return;
    }
    failure why;
    failure_format(&why, "rank %u waited %g s (HP_TIMEOUT) for %s in %s", waiter->info.rank,
                   voting->info.timeout, job_list_ranks(voting, owes_vote).text, what.text);
    expulsion_take_timeout(self, voting, why.text, true);
}

void vote_check(core *self, job *voting) {
    const ballot *open = &voting->ballot;
    if (open->votes == 0 || !job_is_live(voting))
        return;
    bool is_whole = job_count(voting, worker_has_gone) == 0;
    if (!is_whole || job_count(voting, owes_vote) > 0) {
        if (!is_whole || self->now - open->opened_at > voting->info.timeout)
            give_up_ballot(self, voting);
    } else if (open->first->vote->kind == HPD__VOTE__KIND__BOUNDARY && voting->info.is_paused &&
               !crew_should_change(voting)) {
        hold(self, voting);
    } else {
        voting->links.history.cut_since = 0;
        voting->links.history.overdue = (overdue_wait){0};
        commit_ballot(self, voting);
    }
}

static bool are_for_one_thing(const Hpd__Vote *a, const Hpd__Vote *b) {
    return a->kind == b->kind && a->steps_done == b->steps_done &&
           (a->kind != HPD__VOTE__KIND__CALL || strcmp(a->subject, b->subject) == 0);
}

/* Fails the job unless the vote is a yes to the same thing as the others. */
static void compare_vote(call *from, const Hpd__Vote *vote) {
    const worker *first = from->job->ballot.first;
    uint32_t rank = from->worker->info.rank;
    if (!are_for_one_thing(first->vote, vote)) {
        job_fail(from->core, from->job, "rank %u is in %s, but rank %u is in %s", first->info.rank,
                 vote_describe(first->vote).text, rank, vote_describe(vote).text);
    } else if (!vote_is_audit(vote) && strcmp(vote->checksum, first->vote->checksum) != 0) {
        from->job->is_disputed = true;
        job_fail(from->core, from->job, "replicas differ in %s: rank %u has %s, but rank %u has %s",
                 vote_describe(vote).text, first->info.rank, first->vote->checksum, rank,
                 vote->checksum);
    }
}

static void count_vote(call *from, const Hpd__Vote *vote) {
    ballot *open = &from->job->ballot;
    if (open->votes++ == 0)
        open->opened_at = from->core->now;
    from->worker->vote = job_replace_message(NULL, vote);
    from->worker->voted_at = from->core->now;
    if (!open->first && worker_is_in_crew(from->worker))
        open->first = from->worker;
    if (worker_is_in_crew(from->worker))
        compare_vote(from, vote);
    vote_check(from->core, from->job);
}

bool vote_cast(call *from) {
    const Hpd__Vote *vote = from->request->vote;
    const job *voting = from->job;
    uint64_t open_number = decision_number(voting->info.last_commit) + 1;
    /* A repeat counts for nothing, but its verdict may have been lost. */
    if (decision_is_for(voting->info.last_commit, vote->generation, vote->number))
        commit_send(from->core, voting, from->worker);
    if (!generation_equal(vote->generation, &voting->generation) || !owes_vote(from->worker) ||
        vote->number < open_number)
        return true;
    if (vote->number > open_number || vote->kind > HPD__VOTE__KIND__FINISH)
        return FAIL(&from->why, "a vote must be of a known kind, and for ballot %" PRIu64,
                    open_number);
    if (vote->mesh && !meshes_enlist(from, vote->mesh))
        return false;
    if (vote->stops_job)
        orders_stop(from->core, from->job, phrase_format("rank %u", from->worker->info.rank).text);
    count_vote(from, vote);
    return true;
}
