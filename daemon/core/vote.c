/* Decides whether a step counts: for every member, or for none. Nothing is stored on this path. */
#include <inttypes.h>
#include <string.h>

#include "common/program/must.h"
#include "daemon/core/handlers.h"

static bool has_not_voted(const worker *member) {
    return !member->voting;
}

static bool has_left(const worker *member) {
    return member->info.state == HPD__WORKER__STATE__LEFT;
}

static phrase describe(const Hpd__Vote *vote) {
    if (vote->kind == HPD__VOTE__KIND__AUDIT)
        return phrase_format("the check of the weights after step %" PRIu64, vote->steps_done);
    return phrase_format("the vote on step %" PRIu64, vote->steps_done + 1);
}

void vote_check(core *self, job *voting) {
    const ballot *open = &voting->ballot;
    if (open->votes == 0 || !job_is_live(voting))
        return;
    if (job_count_workers(voting, HPD__WORKER__STATE__LEFT) > 0)
        job_fail(self, voting, "rank %u waits in %s, but %s left the job", open->first_rank,
                 describe(open->first).text, job_list_ranks(voting, has_left).text);
    else if (self->now - open->opened_at > voting->timeout)
        job_fail(self, voting, "rank %u waited %g s (HP_TIMEOUT) for %s in %s", open->first_rank,
                 voting->timeout, job_list_ranks(voting, has_not_voted).text,
                 describe(open->first).text);
}

static void send_verdict(core *self, job *voting, const worker *voter) {
    update_send(self->out, voter->peer, voter->vote_request,
                WIRE_REPLY(VERDICT, verdict, &voting->ballot.verdict));
}

static void close_ballot(core *self, job *voting) {
    ballot *closed = &voting->ballot;
    if (closed->first->kind == HPD__VOTE__KIND__STEP) {
        voting->info.steps_done++;
        voting->info.loss = closed->first->loss;
    }
    closed->votes = 0;
    closed->verdict.steps_done = voting->info.steps_done;
    closed->verdict.peak_rss = closed->peak_rss;
    for (uint32_t rank = 0; rank < voting->info.world_size; rank++) {
        voting->workers[rank].voting = false;
        send_verdict(self, voting, &voting->workers[rank]);
    }
}

static void open_ballot(call *from, const Hpd__Vote *vote) {
    ballot *opened = &from->job->ballot;
    wire_free(opened->first);
    opened->first = must(wire_copy(&vote->base));
    opened->first_rank = from->worker->info.rank;
    opened->opened_at = from->core->now;
    opened->peak_rss = 0;
}

/* Fails the job unless the vote is a yes to the same thing as the others. */
static void compare_vote(call *from, const Hpd__Vote *vote) {
    const ballot *open = &from->job->ballot;
    uint32_t rank = from->worker->info.rank;
    if (*vote->error)
        job_fail(from->core, from->job, "%s", vote->error);
    else if (vote->steps_done != from->job->info.steps_done)
        job_fail(from->core, from->job, "rank %u is in %s, but the job has done %" PRIu64 " steps",
                 rank, describe(vote).text, from->job->info.steps_done);
    else if (vote->kind != open->first->kind)
        job_fail(from->core, from->job, "rank %u is in %s, but rank %u is in %s", open->first_rank,
                 describe(open->first).text, rank, describe(vote).text);
    else if (strcmp(vote->checksum, open->first->checksum) != 0)
        job_fail(from->core, from->job, "replicas differ in %s: rank %u has %s, but rank %u has %s",
                 describe(vote).text, open->first_rank, open->first->checksum, rank,
                 vote->checksum);
}

static void count_vote(call *from, const Hpd__Vote *vote) {
    ballot *open = &from->job->ballot;
    if (open->votes == 0)
        open_ballot(from, vote);
    compare_vote(from, vote);
    if (!job_is_live(from->job))
        return;
    from->worker->vote_request = from->request->id;
    from->worker->voting = true;
    from->worker->voted_at = from->core->now;
    if (vote->peak_rss > open->peak_rss)
        open->peak_rss = vote->peak_rss;
    if (++open->votes == from->job->info.world_size &&
        job_count_workers(from->job, HPD__WORKER__STATE__LEFT) == 0)
        close_ballot(from->core, from->job);
    else
        vote_check(from->core, from->job);
}

bool vote_cast(call *from) {
    const Hpd__Vote *vote = from->request->vote;
    const worker *voter = from->worker;
    if (!job_check_generation(from->job, voter->info.rank, vote->generation, &from->why))
        return false;
    if (from->request->id == 0 ||
        (vote->kind != HPD__VOTE__KIND__STEP && vote->kind != HPD__VOTE__KIND__AUDIT))
        return FAIL(&from->why, "a vote needs a request id and a known kind");
    if (from->request->id <= voter->vote_request) {
        /* A repeat counts for nothing, but its verdict may have been lost. */
        if (from->request->id == voter->vote_request && !voter->voting)
            send_verdict(from->core, from->job, voter);
        return true;
    }
    if (voter->voting)
        return FAIL(&from->why, "rank %u has voted already", voter->info.rank);
    count_vote(from, vote);
    return true;
}
