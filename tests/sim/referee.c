/* Keeps a record of every vote round, from what the workers did, and checks the invariants. */
#include "referee.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/program/must.h"
#include "launcher.h"

typedef struct participation {
    const process *who; /* NULL until it comes to the collective or votes */
    bool keeps_state;   /* after the commit */
    bool has_arrived;
    bool holds_state;
    weights brought;
    bool has_voted;
    double applied_at; /* when it applied the decision; 0 if it has not */
} participation;

typedef struct round_record {
    Hpd__GenerationId generation;
    uint64_t number;
    Hpd__Vote__Kind kind;
    uint32_t members[MOST_RANKS]; /* their pids, and 0 for other ranks */
    participation slots[MOST_RANKS];
    bool is_committed;
} round_record;

struct referee {
    list rounds;
    const round_record *latest; /* the last round to be committed */
    bool is_failure_excused;
    bool knows_of_trainer;
    bool is_training_over;
    uint64_t furthest_step;
};

referee *referee_create(void) {
    return must_allocate(1, sizeof(referee));
}

void referee_destroy(referee *self) {
    list_clear(&self->rounds, free);
    free(self);
}

void referee_fail(const world *w, const char *format, ...) {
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

static round_record *find(const world *w, const Hpd__GenerationId *generation, uint64_t number) {
    const list *all = &w->referee->rounds;
    for (size_t i = all->count; i-- > 0;) {
        round_record *each = all->items[i];
        if (each->number == number && generation_equal(&each->generation, generation))
            return each;
    }
    return NULL;
}

/* The worker's entry in the round that it will vote in next. */
static participation *find_participation(world *w, const process *member, round_record **round) {
    const Hpd__Generation *generation = member->generation;
    const Hpd__Decision *last = member->session.last;
    bool donors_vote = !last || !generation_equal(last->generation, generation->id);
    *round = find(w, generation->id, decision_number(last) + 1);
    if (!*round) {
        *round = must_allocate(1, sizeof **round);
        **round =
            (round_record){.generation = *generation->id, .number = decision_number(last) + 1};
        for (uint32_t rank = 0; rank < w->size; rank++) {
            const Hpd__Worker *listed = generation->members[rank];
            if (listed->role == HPD__WORKER__ROLE__ACTIVE ||
                (listed->role == HPD__WORKER__ROLE__DONOR && donors_vote))
                (*round)->members[rank] = listed->pid;
        }
        list_append(&w->referee->rounds, *round);
    }
    if ((*round)->members[member->rank] != member->pid)
        referee_fail(w, "a stale member contributes: pid %u is not rank %u of its generation",
                     member->pid, member->rank);
    (*round)->slots[member->rank].who = member;
    return &(*round)->slots[member->rank];
}

static bool was_undisturbed_since(const process *subject, double time) {
    return subject->base.disturbed_until < time;
}

/* hpd stores no commit, so one may be forgotten with all who had heard of it; but no other. */
static void check_replaces_none(const world *w, const round_record *committed) {
    const list *all = &w->referee->rounds;
    for (size_t i = 0; i < all->count; i++) {
        const round_record *other = all->items[i];
        if (other == committed || other->number < committed->number)
            continue;
        for (const participation *slot = other->slots; slot < other->slots + w->size; slot++)
            if (slot->applied_at > 0 && slot->who->stage != GONE &&
                was_undisturbed_since(slot->who, slot->applied_at))
                referee_fail(w, "round %" PRIu64 " commits twice, though pid %u knew of it",
                             committed->number, slot->who->pid);
    }
}

bool referee_see_reply(world *w, const Hpd__Reply *reply) {
    const Hpd__Decision *decision = reply->body_case == HPD__REPLY__BODY_DECISION ? reply->decision
                                    : reply->body_case == HPD__REPLY__BODY_GENERATION
                                        ? reply->generation->last_commit
                                        : NULL;
    round_record *round = decision ? find(w, decision->generation, decision->number) : NULL;
    if (!decision || (round && round->is_committed))
        return false;
    if (!round)
        referee_fail(w, "round %" PRIu64 " commits without the vote of anybody", decision->number);
    for (uint32_t rank = 0; rank < w->size; rank++)
        if (round->members[rank] != 0 && !round->slots[rank].has_voted)
            referee_fail(w, "round %" PRIu64 " commits without the vote of rank %u",
                         decision->number, rank);
    round->is_committed = true;
    w->referee->latest = round;
    for (uint32_t rank = 0; rank < w->size; rank++)
        round->slots[rank].keeps_state = decision_leaves_state_with(decision, rank);
    w->referee->is_training_over |= round->kind == HPD__VOTE__KIND__FINISH;
    check_replaces_none(w, round);
    return true;
}

static bool has_applied(const round_record *round, const process *member) {
    const participation *slot = &round->slots[member->rank];
    return slot->who == member && slot->applied_at > 0;
}

void referee_see_entry(world *w, const process *member) {
    const Hpd__Decision *last = member->generation->last_commit;
    const round_record *round = last ? find(w, last->generation, last->number) : NULL;
    if (member->holds_state && (!round || !has_applied(round, member)))
        referee_fail(w, "a stale member contributes: pid %u has missed the last commit",
                     member->pid);
    if (round && round->members[member->rank] == member->pid && !has_applied(round, member) &&
        was_undisturbed_since(member, 1))
        referee_fail(w, "round %" PRIu64 " commits for only some, and not for pid %u",
                     round->number, member->pid);
}

bool referee_join_collective(world *w, const process *member, bool is_recovery, weights *agreed) {
    round_record *round;
    participation *own = find_participation(w, member, &round);
    own->has_arrived = true;
    own->holds_state = member->holds_state || !is_recovery;
    own->brought = member->own;
    const participation *source = NULL;
    for (uint32_t rank = 0; rank < w->size; rank++) {
        const participation *slot = &round->slots[rank];
        if (round->members[rank] != 0 && !slot->has_arrived)
            return false;
        if (round->members[rank] == 0 || !slot->holds_state)
            continue;
        if (source && (source->brought.steps_done != slot->brought.steps_done ||
                       source->brought.digest != slot->brought.digest))
            referee_fail(w, "a step commits for only some: pids %u and %u have other weights",
                         source->who->pid, slot->who->pid);
        source = source ? source : slot;
    }
    *agreed = source ? source->brought : (weights){0};
    return true;
}

void referee_see_vote(world *w, const process *voter) {
    round_record *round;
    find_participation(w, voter, &round)->has_voted = true;
    round->kind = voter->vote.kind;
}

void referee_see_commit(world *w, const process *voter, const Hpd__Decision *decision) {
    referee *self = w->referee;
    round_record *round = find(w, decision->generation, decision->number);
    participation *slot = round ? &round->slots[voter->rank] : NULL;
    if (!slot || slot->who != voter || !round->is_committed ||
        !generation_equal(decision->generation, voter->generation->id) ||
        decision->number != voter->vote.number)
        referee_fail(w, "pid %u applies the decision of another's round", voter->pid);
    if (slot->applied_at > 0)
        referee_fail(w, "round %" PRIu64 " commits twice for pid %u", round->number, voter->pid);
    slot->applied_at = w->now;
    self->knows_of_trainer = true;
    if (round->kind == HPD__VOTE__KIND__STEP && decision->steps_done > self->furthest_step)
        self->furthest_step = decision->steps_done;
}

static bool holds_latest_state(const world *w, const process *holder) {
    const round_record *latest = w->referee->latest;
    const participation *slot = latest ? &latest->slots[holder->rank] : NULL;
    return slot && slot->who == holder && slot->keeps_state;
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
    referee_fail(w, "the launcher kills pid %u, which has the only copy of its state", victim->pid);
}

/* Whether hpd has lost its disk, and no worker could be relied on to tell it of the job. */
static bool is_forgotten(const world *w, const Hpd__Job *job) {
    double lost_at = w->daemon.lost_disk_at;
    if (lost_at == 0 || w->referee->is_training_over)
        return lost_at > 0;
    const list *all = &w->referee->rounds;
    for (size_t i = 0; i < all->count && !strstr(job->failure, "by an operator"); i++) {
        const round_record *round = all->items[i];
        for (const participation *slot = round->slots; slot < round->slots + w->size; slot++)
            if (slot->applied_at > 0 && slot->applied_at < lost_at &&
                was_undisturbed_since(slot->who, lost_at))
                return false;
    }
    return job->phase == HPD__PHASE__SETTING_UP;
}

/* Whether the job has failed in a way that its promises allow, given enough faults. */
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

bool referee_check_end(world *w, const Hpd__Job *job) {
    const referee *self = w->referee;
    if (job && job->state < HPD__JOB__STATE__FINISHED)
        referee_fail(w, "the job never ends");
    if (!job && !self->is_failure_excused && !self->is_training_over && !launcher_has_run_out(w) &&
        were_all_killed(w))
        referee_fail(w, "the job is forgotten, though its workers could be restarted");
    if (job && !w->launcher.is_gone && self->furthest_step < STEPS &&
        restarts_exit_status(&w->launcher.restarts) == EXIT_SUCCESS && !job->is_stopped)
        referee_fail(w, "the launcher claims success after only %" PRIu64 " steps",
                     self->furthest_step);
    if (!job || self->is_failure_excused)
        return job && job->state == HPD__JOB__STATE__FINISHED;
    if (job->state == HPD__JOB__STATE__FAILED && !has_fair_reason(w, job))
        referee_fail(w, "the job fails without need: %s", job->failure);
    if (job->state == HPD__JOB__STATE__FINISHED && self->furthest_step < STEPS && !job->is_stopped)
        referee_fail(w, "the job finishes after only %" PRIu64 " steps", self->furthest_step);
    return job->state == HPD__JOB__STATE__FINISHED;
}
