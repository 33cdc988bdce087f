/* The core's entry points. Checks who each request is from, and dispatches it to its handler. */
#include "daemon/core/core.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/program/must.h"
#include "daemon/core/commit/vote.h"
#include "daemon/core/generation/groups.h"
#include "daemon/core/launcher.h"
#include "daemon/core/linking.h"
#include "daemon/core/liveness.h"
#include "daemon/core/membership.h"
#include "daemon/core/orders.h"
#include "daemon/core/query.h"
#include "daemon/core/reconcile.h"
#include "daemon/core/recovery/departure.h"
#include "daemon/core/registry.h"
#include "daemon/core/state/access.h"
#include "daemon/core/state/events.h"
#include "daemon/core/state/lifecycle.h"
#include "daemon/core/state/records.h"
#include "daemon/core/state/retention.h"

/* A shorter wait is not worth a run of the deadlock detector. */
static const double SHORTEST_SUSPECT_WAIT = 0.1;

/* Who may send a kind of request. */
typedef enum sender_kind {
    ANYONE,
    ANY_WORKER,    /* of any job, even one that has ended */
    IN_LIVE_JOB,   /* a worker that has not gone, of a job that has not ended */
    IN_RUNNING_JOB /* such a worker, once its job has started */
} sender_kind;

typedef struct request_handler {
    Hpd__Request__BodyCase body;
    sender_kind sender;
    bool (*handle)(core_rpc *rpc);
} request_handler;

static const request_handler HANDLERS[] = {
    {.body = HPD__REQUEST__BODY_HEARTBEAT,
     .sender = IN_LIVE_JOB,
     .handle = liveness_handle_heartbeat},
    {.body = HPD__REQUEST__BODY_VOTE, .sender = IN_RUNNING_JOB, .handle = vote_handle_vote},
    {.body = HPD__REQUEST__BODY_JOIN, .sender = ANYONE, .handle = membership_handle_join},
    {.body = HPD__REQUEST__BODY_READY, .sender = IN_RUNNING_JOB, .handle = membership_handle_ready},
    {.body = HPD__REQUEST__BODY_REJOIN, .sender = ANYONE, .handle = membership_handle_rejoin},
    {.body = HPD__REQUEST__BODY_LEAVE, .sender = ANY_WORKER, .handle = departure_handle_leave},
    {.body = HPD__REQUEST__BODY_LINK, .sender = IN_RUNNING_JOB, .handle = linking_handle_link},
    {.body = HPD__REQUEST__BODY_GROUP, .sender = IN_RUNNING_JOB, .handle = groups_handle_group},
    {.body = HPD__REQUEST__BODY_MESH, .sender = IN_RUNNING_JOB, .handle = registry_handle_mesh},
    {.body = HPD__REQUEST__BODY_LAYOUTS,
     .sender = IN_RUNNING_JOB,
     .handle = registry_handle_layouts},
    {.body = HPD__REQUEST__BODY_LOOKUP, .sender = IN_RUNNING_JOB, .handle = registry_handle_lookup},
    {.body = HPD__REQUEST__BODY_FACT, .sender = IN_RUNNING_JOB, .handle = registry_handle_fact},
    {.body = HPD__REQUEST__BODY_RESTORE,
     .sender = IN_RUNNING_JOB,
     .handle = registry_handle_restore},
    {.body = HPD__REQUEST__BODY_DECLARE, .sender = ANYONE, .handle = registry_handle_declare},
    {.body = HPD__REQUEST__BODY_RESERVE, .sender = ANYONE, .handle = launcher_handle_reserve},
    {.body = HPD__REQUEST__BODY_LAUNCHER_REPORT,
     .sender = ANYONE,
     .handle = launcher_handle_report},
    {.body = HPD__REQUEST__BODY_ORDER, .sender = ANYONE, .handle = orders_handle_order},
    {.body = HPD__REQUEST__BODY_QUERY, .sender = ANYONE, .handle = query_handle_query},
};

core *core_create(const core_config *config, double now) {
    core *self = must_allocate(1, sizeof *self);
    self->config = *config;
    self->limits = DEFAULT_LIMITS;
    self->last_job_id = config->identity;
    self->started_at = now;
    self->ticked_at = now;
    self->now = now;
    return self;
}

void core_destroy(core *self) {
    if (!self)
        return;
    list_clear(&self->jobs, job_destroy);
    free(self);
}

void core_set_limits(core *self, const core_limits *limits) {
    self->limits = *limits;
}

void core_set_unix_origin(core *self, double unix_origin) {
    for (size_t i = 0; i < self->jobs.count; i++)
        events_shift_clock(self->jobs.items[i], unix_origin - self->config.unix_origin);
    self->config.unix_origin = unix_origin;
}

core_load core_measure_load(const core *self, const principal *caller) {
    return access_measure_load(self, caller);
}

bool core_restore(core *self, uint64_t job_id, const Hpd__Record *record, failure *why) {
    return records_restore(self, job_id, record, why);
}

/* What becomes of a request, by the rank slot that it claims to be from. */
typedef enum sender_status {
    ACCEPTED,
    REFUSED,
    MUST_REJOIN,
    IGNORED,
    ALREADY_GONE /* a Leave that has nothing left to do */
} sender_status;

/* Checks a sender that no longer has its slot, or whose job has ended. */
static sender_status check_absent_sender(core_rpc *rpc, const core_job *job,
                                         const core_worker *slot) {
    if (!job_is_live(job))
        lifecycle_refuse_as_ended(rpc, job);
    else if (slot->token == 0 || (slot->token == rpc->request->rank_slot->token &&
                                  slot->info.state == HPD__WORKER__STATE__LOST))
        return MUST_REJOIN;
    else if (slot->token != rpc->request->rank_slot->token)
        failure_format(&rpc->why, "rank %u is stale: job %s has given its place to another worker",
                       slot->info.rank, job->info.name);
    else {
        rpc->is_dismissal = slot->info.state == HPD__WORKER__STATE__DISMISSED;
        failure_format(&rpc->why, "rank %u %s", slot->info.rank, slot->info.fate);
    }
    return REFUSED;
}

/* Checks the sender's rank slot. For an accepted request it sets the job and the worker. */
static sender_status check_sender(core_rpc *rpc, sender_kind required) {
    const Hpd__RankSlot *claimed = rpc->request->rank_slot;
    core_job *job = claimed ? job_by_id(rpc->core, claimed->job) : NULL;
    failure_format(&rpc->why, "hpd does not know this worker");
    if (!claimed || claimed->token == 0 || (job && claimed->rank >= job->info.world_size))
        return REFUSED;
    if (!job)
        return MUST_REJOIN;
    core_worker *slot = &job->workers[claimed->rank];
    bool is_own = slot->token == claimed->token && worker_is_present(slot);
    if (!is_own && required == ANY_WORKER && !slot->is_awaited)
        return ALREADY_GONE;
    if (!is_own || (!job_is_live(job) && required != ANY_WORKER))
        return check_absent_sender(rpc, job, slot);
    if (claimed->connection < slot->connection)
        return IGNORED;
    if (job_is_live(job) && (slot->is_awaited || claimed->connection > slot->connection))
        return MUST_REJOIN;
    /* The worker asks again when the resync is over. */
    if (job_is_resyncing(job) && required != IN_LIVE_JOB)
        return IGNORED;
    if (required == IN_RUNNING_JOB && job->info.state != HPD__JOB__STATE__RUNNING) {
        failure_format(&rpc->why, "job %s does not have all its workers yet", job->info.name);
        return REFUSED;
    }
    rpc->job = job;
    rpc->worker = slot;
    return ACCEPTED;
}

static void take_progress(core_rpc *rpc) {
    const Hpd__Progress *progress = rpc->request->progress;
    if (!progress || progress->generation != rpc->job->generation.counter)
        return;
    rpc->worker->progress = job_replace_message(rpc->worker->progress, progress);
    rpc->worker->reported_at = rpc->core->now;
    for (size_t i = 0; i < progress->n_waits; i++)
        rpc->job->has_new_waits |= progress->waits[i]->seconds > SHORTEST_SUSPECT_WAIT;
}

static bool handle(core_rpc *rpc, const request_handler *handler) {
    if (handler->sender == ANYONE)
        return handler->handle(rpc);
    sender_status found = check_sender(rpc, handler->sender);
    if (found == MUST_REJOIN)
        membership_ask_to_rejoin(rpc);
    if (found == ALREADY_GONE)
        update_send_done(rpc->core->out, rpc->peer, rpc->request->id);
    if (found != ACCEPTED)
        return found != REFUSED;
    rpc->worker->peer = rpc->peer;
    rpc->worker->heard_at = rpc->core->now;
    take_progress(rpc);
    return handler->handle(rpc);
}

static bool dispatch(core_rpc *rpc) {
    if (rpc->request->version != HPD__PROTOCOL__VERSION)
        return FAIL(&rpc->why,
                    "the client speaks protocol version %u, but hpd %s speaks version %d",
                    rpc->request->version, HP_VERSION, HPD__PROTOCOL__VERSION);
    if (!access_check(rpc))
        return false;
    for (size_t i = 0; i < COUNT_OF(HANDLERS); i++)
        if (HANDLERS[i].body == rpc->request->body_case)
            return handle(rpc, &HANDLERS[i]);
    return FAIL(&rpc->why, "hpd %s does not know this request", HP_VERSION);
}

/* Votes and heartbeats are most of the traffic, and reconciling after one can wait for a tick. */
static bool is_routine(const core_rpc *rpc) {
    Hpd__Request__BodyCase body = rpc->request->body_case;
    return (body == HPD__REQUEST__BODY_VOTE || body == HPD__REQUEST__BODY_HEARTBEAT) &&
           !job_needs_reconfiguration(rpc->job);
}

static void take_request(core *self, const core_event *event) {
    core_rpc rpc = {
        .core = self, .peer = event->peer, .request = event->request, .caller = event->caller};
    bool is_refused = !dispatch(&rpc);
    if (is_refused && rpc.is_dismissal)
        update_send_dismissal(self->out, rpc.peer, rpc.request->id, rpc.why.text, rpc.is_stopped);
    else if (is_refused)
        update_send_refusal(self->out, rpc.peer, rpc.request->id, rpc.why.text);
    if (rpc.job && !is_routine(&rpc))
        reconcile_job(self, rpc.job);
}

void core_handle_event(core *self, const core_event *event, double now, update *out) {
    self->now = now;
    self->out = out;
    switch (event->kind) {
    case CORE_REQUEST:
        take_request(self, event);
        break;
    case CORE_PEER_LOST:
        liveness_peer_lost(self, event->peer);
        break;
    case CORE_FAULT:
        if (job_by_id(self, event->job))
            lifecycle_fail(self, job_by_id(self, event->job), "%s", event->reason);
        break;
    case CORE_TICK:
        liveness_tick(self);
        retention_prune(self);
        break;
    }
    self->out = NULL;
}

Hpd__Report *core_report(core *self, const principal *caller, const Hpd__Query *query, double now) {
    self->now = now;
    return query_report(self, caller, query);
}

bool core_admit(const core *self, const principal *caller, const Hpd__RankSlot *slot,
                const Hpd__GenerationId *generation, uint64_t communicator_id,
                communicator_members *members, failure *why) {
    const core_job *job = slot ? job_by_id(self, slot->job) : NULL;
    if (!job || !access_owns(caller, job) || slot->rank >= job->info.world_size)
        return FAIL(why, "hpd does not know this worker; it may have restarted");
    if (job->info.state == HPD__JOB__STATE__FAILED)
        return FAIL(why, "job %s failed: %s", job->info.name, job->info.failure);
    const core_worker *member = &job->workers[slot->rank];
    if (member->token != slot->token || !worker_is_present(member) ||
        !core_is_current(self, slot->job, generation))
        return FAIL(why, "rank %u is stale: job %s is in generation %" PRIu64 ".%" PRIu64,
                    slot->rank, job->info.name, job->generation.epoch, job->generation.counter);
    return groups_find_communicator(job, communicator_id, members) ||
           FAIL(why, "job %s has no such group", job->info.name);
}

bool core_is_current(const core *self, uint64_t job_id, const Hpd__GenerationId *generation) {
    const core_job *job = job_by_id(self, job_id);
    return job && job_runs_in(job, generation);
}
