/* Keeps a record of every ballot, from what the workers really did. */
#include "referee.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"

typedef struct attendance {
    const process *who; /* NULL until it comes to the meeting or votes */
    bool keeps_state;   /* after the commit */
    bool has_met;
    bool holds_state;
    weights brought;
    bool has_voted;
    double acted_at; /* on the verdict; 0 if it has not */
} attendance;

typedef struct ballot_record {
    Hpd__GenerationId generation;
    uint64_t number;
    Hpd__Vote__Kind kind;
    uint32_t members[MOST_RANKS]; /* their pids, and 0 for other ranks */
    attendance seats[MOST_RANKS];
    bool is_committed;
} ballot_record;

struct referee {
    list ballots;
    const ballot_record *latest; /* to be committed */
    bool is_failure_excused;
    bool knows_of_trainer;
    bool is_training_over;
    uint64_t furthest_step;
};

referee *referee_create(void) {
    return must_allocate(1, sizeof(referee));
}

void referee_destroy(referee *self) {
    list_clear(&self->ballots, free);
    free(self);
}

void referee_object(const world *w, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    printf("seed %" PRIu64 " breaks a rule at %.2f s: ", w->seed, w->now);
    vprintf(format, arguments);
    printf("\nto see it: simulate --first %" PRIu64 " --count 1 --verbose\n", w->seed);
    va_end(arguments);
    fflush(stdout);
    _Exit(EXIT_FAILURE);
}

void referee_excuse_failure(const world *w) {
    w->referee->is_failure_excused = true;
}

bool referee_knows_of_trainer(const world *w) {
    return w->referee->knows_of_trainer;
}

static ballot_record *find(const world *w, const Hpd__GenerationId *generation, uint64_t number) {
    const list *all = &w->referee->ballots;
    for (size_t i = all->count; i-- > 0;) {
        ballot_record *each = all->items[i];
        if (each->number == number && generation_equal(&each->generation, generation))
            return each;
    }
    return NULL;
}

/* Of the ballot that the worker will vote in next. */
static attendance *attend(world *w, const process *member, ballot_record **ballot) {
    const Hpd__Generation *generation = member->generation;
    const Hpd__Decision *last = member->session.last;
    bool donors_vote = !last || !generation_equal(last->generation, generation->id);
    *ballot = find(w, generation->id, decision_number(last) + 1);
    if (!*ballot) {
        *ballot = must_allocate(1, sizeof **ballot);
        **ballot =
            (ballot_record){.generation = *generation->id, .number = decision_number(last) + 1};
        for (uint32_t rank = 0; rank < w->size; rank++) {
            const Hpd__Worker *listed = generation->members[rank];
            if (listed->role == HPD__WORKER__ROLE__ACTIVE ||
                (listed->role == HPD__WORKER__ROLE__DONOR && donors_vote))
                (*ballot)->members[rank] = listed->pid;
        }
        list_append(&w->referee->ballots, *ballot);
    }
    if ((*ballot)->members[member->rank] != member->pid)
        referee_object(w, "a stale member contributes: pid %u is not rank %u of its generation",
                       member->pid, member->rank);
    (*ballot)->seats[member->rank].who = member;
    return &(*ballot)->seats[member->rank];
}

static bool was_undisturbed_since(const process *subject, double time) {
    return subject->base.disturbed_until < time;
}

/* hpd stores no commit, so one may be forgotten with all who had heard of it; but no other. */
static void check_replaces_none(const world *w, const ballot_record *committed) {
    const list *all = &w->referee->ballots;
    for (size_t i = 0; i < all->count; i++) {
        const ballot_record *other = all->items[i];
        if (other == committed || other->number < committed->number)
            continue;
        for (const attendance *rank_slot = other->seats; rank_slot < other->seats + w->size;
             rank_slot++)
            if (rank_slot->acted_at > 0 && rank_slot->who->stage != GONE &&
                was_undisturbed_since(rank_slot->who, rank_slot->acted_at))
                referee_object(w, "ballot %" PRIu64 " commits twice, though pid %u knew of it",
                               committed->number, rank_slot->who->pid);
    }
}

bool referee_see_reply(world *w, const Hpd__Reply *reply) {
    const Hpd__Decision *decision = reply->body_case == HPD__REPLY__BODY_DECISION ? reply->decision
                                    : reply->body_case == HPD__REPLY__BODY_GENERATION
                                        ? reply->generation->last_commit
                                        : NULL;
    ballot_record *ballot = decision ? find(w, decision->generation, decision->number) : NULL;
    if (!decision || (ballot && ballot->is_committed))
        return false;
    if (!ballot)
        referee_object(w, "ballot %" PRIu64 " commits without the vote of anybody",
                       decision->number);
    for (uint32_t rank = 0; rank < w->size; rank++)
        if (ballot->members[rank] != 0 && !ballot->seats[rank].has_voted)
            referee_object(w, "ballot %" PRIu64 " commits without the vote of rank %u",
                           decision->number, rank);
    ballot->is_committed = true;
    w->referee->latest = ballot;
    for (uint32_t rank = 0; rank < w->size; rank++)
        ballot->seats[rank].keeps_state = decision_leaves_state_with(decision, rank);
    w->referee->is_training_over |= ballot->kind == HPD__VOTE__KIND__FINISH;
    check_replaces_none(w, ballot);
    return true;
}

static bool has_acted_on(const ballot_record *ballot, const process *member) {
    const attendance *rank_slot = &ballot->seats[member->rank];
    return rank_slot->who == member && rank_slot->acted_at > 0;
}

void referee_see_entry(world *w, const process *member) {
    const Hpd__Decision *last = member->generation->last_commit;
    const ballot_record *ballot = last ? find(w, last->generation, last->number) : NULL;
    if (member->holds_state && (!ballot || !has_acted_on(ballot, member)))
        referee_object(w, "a stale member contributes: pid %u has missed the last commit",
                       member->pid);
    if (ballot && ballot->members[member->rank] == member->pid && !has_acted_on(ballot, member) &&
        was_undisturbed_since(member, 1))
        referee_object(w, "ballot %" PRIu64 " commits for only some, and not for pid %u",
                       ballot->number, member->pid);
}

bool referee_meet(world *w, const process *member, bool is_recovery, weights *agreed) {
    ballot_record *ballot;
    attendance *own = attend(w, member, &ballot);
    own->has_met = true;
    own->holds_state = member->holds_state || !is_recovery;
    own->brought = member->own;
    const attendance *source = NULL;
    for (uint32_t rank = 0; rank < w->size; rank++) {
        const attendance *rank_slot = &ballot->seats[rank];
        if (ballot->members[rank] != 0 && !rank_slot->has_met)
            return false;
        if (ballot->members[rank] == 0 || !rank_slot->holds_state)
            continue;
        if (source && (source->brought.steps_done != rank_slot->brought.steps_done ||
                       source->brought.digest != rank_slot->brought.digest))
            referee_object(w, "a step commits for only some: pids %u and %u have other weights",
                           source->who->pid, rank_slot->who->pid);
        source = source ? source : rank_slot;
    }
    *agreed = source ? source->brought : (weights){0};
    return true;
}

void referee_see_vote(world *w, const process *voter) {
    ballot_record *ballot;
    attend(w, voter, &ballot)->has_voted = true;
    ballot->kind = voter->vote.kind;
}

void referee_see_commit(world *w, const process *voter, const Hpd__Decision *decision) {
    referee *self = w->referee;
    ballot_record *ballot = find(w, decision->generation, decision->number);
    attendance *rank_slot = ballot ? &ballot->seats[voter->rank] : NULL;
    if (!rank_slot || rank_slot->who != voter || !ballot->is_committed ||
        !generation_equal(decision->generation, voter->generation->id) ||
        decision->number != voter->vote.number)
        referee_object(w, "pid %u acts on the verdict of another's ballot", voter->pid);
    if (rank_slot->acted_at > 0)
        referee_object(w, "ballot %" PRIu64 " commits twice for pid %u", ballot->number,
                       voter->pid);
    rank_slot->acted_at = w->now;
    self->knows_of_trainer = true;
    if (ballot->kind == HPD__VOTE__KIND__STEP && decision->steps_done > self->furthest_step)
        self->furthest_step = decision->steps_done;
}

static bool holds_latest_state(const world *w, const process *holder) {
    const ballot_record *latest = w->referee->latest;
    const attendance *rank_slot = latest ? &latest->seats[holder->rank] : NULL;
    return rank_slot && rank_slot->who == holder && rank_slot->keeps_state;
}

/* hpd cannot know at once that the holder of a copy has died. */
void referee_see_replacement(world *w, const process *victim) {
    if (!holds_latest_state(w, victim) || victim->own.steps_done == 0)
        return;
    FOR_EACH_PROCESS (each, w) {
        bool seems_alive = each->stage != GONE || w->now - each->ended_at < LEASE;
        if (each != victim && seems_alive && !w->is_sharded && holds_latest_state(w, each))
            return;
    }
    referee_object(w, "the launcher kills pid %u, which has the only copy of its state",
                   victim->pid);
}

/* Whether hpd has lost its disk, and no worker could be relied on to tell it of the job. */
static bool is_forgotten(const world *w, const Hpd__Job *job) {
    double lost_at = w->daemon.lost_disk_at;
    if (lost_at == 0 || w->referee->is_training_over)
        return lost_at > 0;
    const list *all = &w->referee->ballots;
    for (size_t i = 0; i < all->count && !strstr(job->failure, "by an operator"); i++) {
        const ballot_record *ballot = all->items[i];
        for (const attendance *rank_slot = ballot->seats; rank_slot < ballot->seats + w->size;
             rank_slot++)
            if (rank_slot->acted_at > 0 && rank_slot->acted_at < lost_at &&
                was_undisturbed_since(rank_slot->who, lost_at))
                return false;
    }
    return job->phase == HPD__PHASE__SETTING_UP;
}

/* Those that follow from what a job is promised, given enough faults. */
static bool has_fair_reason(const world *w, const Hpd__Job *job) {
    const char *reason = job->failure;
    bool lacks_workers = launcher_has_run_out(w);
    return is_forgotten(w, job) ||
           (w->has_troubled_start && (lacks_workers || strstr(reason, "by an operator"))) ||
           strstr(reason, "recoveries in a row") || strstr(reason, "no majority") ||
           strstr(reason, "it was stopped while") ||
           (lacks_workers && (strstr(reason, "no worker is left") || strstr(reason, "has waited")));
}

static bool were_all_killed(const world *w) {
    for (uint32_t rank = 0; rank < w->size; rank++)
        if (!local_worker_was_killed(&w->launcher.workers[rank]))
            return false;
    return true;
}

bool referee_judge_end(world *w, const Hpd__Job *job) {
    const referee *self = w->referee;
    if (job && job->state < HPD__JOB__STATE__FINISHED)
        referee_object(w, "the job never ends");
    if (!job && !self->is_failure_excused && !self->is_training_over && !launcher_has_run_out(w) &&
        were_all_killed(w))
        referee_object(w, "the job is forgotten, though its workers could be restarted");
    if (job && !w->launcher.is_gone && self->furthest_step < STEPS &&
        restarts_exit_status(&w->launcher.restarts) == EXIT_SUCCESS && !job->is_stopped)
        referee_object(w, "the launcher claims success after only %" PRIu64 " steps",
                       self->furthest_step);
    if (!job || self->is_failure_excused)
        return job && job->state == HPD__JOB__STATE__FINISHED;
    if (job->state == HPD__JOB__STATE__FAILED && !has_fair_reason(w, job))
        referee_object(w, "the job fails without need: %s", job->failure);
    if (job->state == HPD__JOB__STATE__FINISHED && self->furthest_step < STEPS && !job->is_stopped)
        referee_object(w, "the job finishes after only %" PRIu64 " steps", self->furthest_step);
    return job->state == HPD__JOB__STATE__FINISHED;
}
