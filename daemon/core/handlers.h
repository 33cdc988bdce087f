/* The parts of the core, one file each. A request's handler either sends the answer, now or later,
 * or returns false to have the request refused. */
#pragma once

#include "daemon/core/job.h"

/* ---- Users ---- */

bool access_owns(const principal *caller, const job *meant);
bool access_may_read(const principal *caller, const job *meant);

/* The newest job of that name that the caller may read, or NULL. */
job *access_find_readable(const core *self, const principal *caller, const char *name);

/* Refuses a request that would take part in another user's job. All but the broker's pass here. */
bool access_check(call *from);

/* Whether the caller may have one more job. */
bool limits_admit_job(call *from, uint32_t world_size);

/* Forgets the ended jobs and the events that are too old or too many. */
void retention_prune(core *self);
void retention_prune_events(core *self, job *owner);

/* ---- Coming ---- */

bool membership_join(call *from);
bool membership_ready(call *from);
bool membership_check_join(call *from, const Hpd__Join *join);

/* Whether another worker than its launcher's may take the seat. */
bool membership_is_free(const core *self, const worker *slot);

/* Such a seat, or NULL. One whose worker may still return comes last. */
worker *membership_find_free(const core *self, const job *owner);

/* Gives the call's sender a seat, which nobody else has any more. */
void membership_seat(call *from, worker *slot, const Hpd__Join *join);

/* Makes a seat as it was before anybody had it, but for its launcher. */
void membership_vacate(worker *slot);
void membership_send_joined(core *self, const job *owner, const worker *seated,
                            uint64_t request_id);

/* ---- Going ---- */

bool departure_leave(call *from);

/* `fate` completes "rank 1 ...". Unless the job can do without the worker, it fails. */
void departure_lose(core *self, job *owner, worker *lost, const char *fate);
void departure_dismiss(core *self, job *owner, worker *dismissed, const char *fate);

/* Ends the job for an error of one worker's; or only that worker's part, if it is a newcomer. */
void departure_fault(core *self, job *owner, worker *faulty, const char *error);

/* The same for a worker that asks for that seat, and cannot work with the job's others. */
void departure_turn_away(core *self, job *owner, worker *slot, const char *reason);

bool launch_reserve(call *from);
bool launch_attend(call *from);

/* Has the job's launchers report now, and so learn how it stands. */
void launch_send_news(core *self, const job *owner);

/* Whether a launcher has said that it will bring a worker for a seat that lacks one. */
bool launch_has_promised(const worker *slot);

/* The same, unless that launcher has since been silent for a lease, as on a host that is down. */
bool launch_will_fill(const core *self, const worker *slot);

/* Whether hpd has just restarted, and the seat may have a launcher that is yet to report. */
bool launch_is_unheard(const core *self, const worker *slot);

bool liveness_heartbeat(call *from);
void liveness_peer_lost(core *self, peer_id peer);
void liveness_tick(core *self);

/* ---- Generations ---- */

/* Starts a forming job that has its workers, or fails one that cannot get them. */
void startup_review(core *self, job *forming);

/* Whether a forming job has lost for good more workers than it can do without. */
bool startup_is_hopeless(const core *self, const job *forming);

/* Whether the job is yet to make its trainer, and launchers would start enough of it again. */
bool startup_can_repeat(const core *self, const job *troubled);

/* Sends the workers of such a job away, forgets what they have defined, and lets it form anew. */
void startup_repeat(core *self, job *troubled, const char *cause);

/* Does whatever a job's state calls for: starts it, gives it a new generation, or ends it. It
 * follows every event, so a handler need only record what has happened. */
void recovery_review(core *self, job *reviewed);

/* Asks for a new generation after a failure, or fails a job whose recoveries lead nowhere. */
void recovery_begin(core *self, job *troubled, const char *cause);

/* The same for links that have broken. A job that is not protected starts over, or fails. */
void recovery_relink(core *self, job *troubled, int32_t rank, const char *cause);

/* Fails a job that waits for more workers than it has been promised, as no others will come. */
void recovery_give_up(core *self, job *waiting, const char *reason);

/* Whether the worker is lost, and nothing that it may still hold is the job's only copy. */
bool recovery_can_spare(const core *self, const job *owner, const worker *slot);

/* Ends the step under way of a job that has been told to stop, and does not know it yet. */
void recovery_abandon_step(core *self, job *stopped);

/* For a crew that cannot settle yet: it gets a new generation if a newcomer could join it. */
void recovery_await_newcomer(core *self, job *waiting, const char *reason);

/* The roles that the workers should have, in an array from malloc. Without a crew it fills
 * `shortage`, and otherwise empties that. */
Hpd__Worker__Role *crew_choose(const job *owner, failure *shortage);

/* Whether the worker can train, and is not on its way out. */
bool crew_would_keep(const worker *candidate);
bool crew_should_change(const job *owner);
failure crew_describe_change(const job *owner);

/* Whether a crew could be had of so many workers. */
bool crew_is_possible(const job *owner, uint32_t workers, failure *shortage);

/* Shrinks the data-parallel axes of a copy of the job's mesh to a crew of that size. */
void crew_fit_mesh(Hpd__Mesh *mesh, uint32_t size);

/* Ends the generation that there is, and announces the next. */
void generation_start(core *self, job *owner, const char *cause);

/* To one worker, or with NULL to all. */
void generation_send(core *self, const job *owner, const worker *receiver);

/* Asks a worker to report, in place of an answer to its request. */
void rejoin_recall(call *from);
bool rejoin_report(call *from);

/* Ends a roll call that is complete or has run out. */
void roll_call_check(core *self, job *called);
void roll_call_take(core *self, job *called, worker *reporter, const Hpd__Rejoin *report);

/* Whether a worker that reports this holds the state of the job's last commit. */
bool roll_call_finds_state(const job *owner, uint32_t rank, const Hpd__Rejoin *report);

/* ---- Links ---- */

/* Check a joining worker's wish for a route against hpd's, and then against the job's, which takes
 * it. */
bool linking_check_route(call *from, const Hpd__Join *join);
bool linking_admit(call *from, job *owner, const Hpd__Join *join);

/* Guesses the shared-memory domains of a new generation. */
void linking_begin(job *owner);
void linking_sum_up(job *linked);
bool linking_report(call *from);
void linking_check(core *self, job *checked);

/* Forgets all groups but the crew's. */
void groups_reset(job *owner);
bool groups_form(call *from);

/* Takes a worker's word for a group that an earlier hpd has formed. */
void groups_restore(job *owner, const Hpd__Group *known);

/* False if the job has no such communicator. */
bool groups_find_communicator(const job *owner, uint64_t communicator_id,
                              communicator_members *out);

void deadlock_check(core *self, job *checked);

/* ---- The registry ---- */

/* Fills in the ranks of a mesh, with an array from malloc: the crew's if it has a version, and
 * otherwise all. */
void meshes_place(const job *owner, Hpd__Mesh *mesh);
void meshes_place_declared(core *self, job *full);

/* Registers the trainer's mesh as it is with a new crew. */
void meshes_refit(core *self, job *owner);

/* Takes a trainer's mesh as the job's, unless that has one. */
bool meshes_enlist(call *from, const Hpd__Mesh *mesh);

bool registry_mesh(call *from);
bool registry_lookup(call *from);
bool registry_layouts(call *from);
bool registry_fact(call *from);
bool registry_restore(call *from);

/* ---- The vote ---- */

bool vote_cast(call *from);

/* Commits a ballot that is complete, or fails the job if it can no longer end or takes too long. */
void vote_check(core *self, job *voting);
phrase vote_describe(const Hpd__Vote *vote);
bool vote_is_audit(const Hpd__Vote *vote);

/* Writes the verdict of a complete ballot, and does what follows from it. */
void commit_ballot(core *self, job *voting);
void commit_send(core *self, const job *owner, const worker *voter);

/* Lists the voters whose checksum is not that of most of their part's replicas. Where there is no
 * such majority it fails the job, and returns false. */
bool audit_find_odd(core *self, job *audited, Hpd__Decision *decision);

/* ---- Operators ---- */

bool declare_job(call *from);
bool orders_take(call *from);
void orders_stop(core *self, job *stopped, const char *by_whom);

bool query_answer(call *from);

/* For a step that has just been counted, while the votes are still there. */
void pace_take_step(core *self, job *stepped, const Hpd__Vote *vote);

/* Fills in the rates of a copy of the job's `info`, or why it stands still. */
void pace_describe(const core *self, const job *described, Hpd__Job *out);

/* What is not set is filled in. An event with `lasts` holds the job up, and gets its cost later. */
typedef struct occurrence {
    Hpd__Event__Kind kind;
    int32_t rank;
    bool lasts;
    double age; /* seconds since it happened */
} occurrence;

void events_add(core *self, job *owner, occurrence what, const char *format, ...) PRINTF_LIKE(4, 5);

/* Gives their cost to those that lack it, now that the job goes on after `steps_done`. Returns the
 * longest of their times. */
double events_settle(core *self, job *owner, uint64_t steps_done);

/* The oldest so many. */
void events_forget(core *self, job *owner, size_t count);

void records_store_job(core *self, job *stored);
void records_store_worker(core *self, const job *owner, worker *stored);

/* The job, and every seat that has been taken. */
void records_store_all(core *self, job *stored);
