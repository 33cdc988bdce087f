/* Checks who each event is from, and hands it to its handler. */
#include "daemon/core/core.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/program/must.h"
#include "daemon/core/handlers.h"

static const double SHORTEST_SUSPECT_WAIT = 0.1;

typedef enum sender {
    ANYONE,
    LEAVING,     /* a worker of any job */
    IN_LIVE_JOB, /* a worker that has not gone, of a job that has not ended */
    IN_RUNNING_JOB
} sender;

typedef struct route {
    Hpd__Request__BodyCase body;
    sender sender;
    bool (*handle)(call *from);
} route;

static const route ROUTES[] = {
    {HPD__REQUEST__BODY_HEARTBEAT, IN_LIVE_JOB, liveness_heartbeat},
    {HPD__REQUEST__BODY_VOTE, IN_RUNNING_JOB, vote_cast},
    {HPD__REQUEST__BODY_JOIN, ANYONE, membership_join},
    {HPD__REQUEST__BODY_READY, IN_RUNNING_JOB, membership_ready},
    {HPD__REQUEST__BODY_REJOIN, ANYONE, rejoin_report},
    {HPD__REQUEST__BODY_LEAVE, LEAVING, departure_leave},
    {HPD__REQUEST__BODY_LINK, IN_RUNNING_JOB, linking_report},
    {HPD__REQUEST__BODY_GROUP, IN_RUNNING_JOB, groups_form},
    {HPD__REQUEST__BODY_MESH, IN_RUNNING_JOB, registry_mesh},
    {HPD__REQUEST__BODY_LAYOUTS, IN_RUNNING_JOB, registry_layouts},
    {HPD__REQUEST__BODY_LOOKUP, IN_RUNNING_JOB, registry_lookup},
    {HPD__REQUEST__BODY_FACT, IN_RUNNING_JOB, registry_fact},
    {HPD__REQUEST__BODY_RESTORE, IN_RUNNING_JOB, registry_restore},
    {HPD__REQUEST__BODY_DECLARE, ANYONE, declare_job},
    {HPD__REQUEST__BODY_RESERVE, ANYONE, launch_reserve},
    {HPD__REQUEST__BODY_LAUNCHER_REPORT, ANYONE, launch_attend},
    {HPD__REQUEST__BODY_ORDER, ANYONE, orders_take},
    {HPD__REQUEST__BODY_QUERY, ANYONE, query_answer},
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

typedef enum standing { ACCEPTED, REFUSED, RECALLED, IGNORED, EXCUSED } standing;

static standing judge_absent(call *from, const job *owner, const worker *slot) {
    if (!job_is_live(owner))
        job_refuse_as_ended(from, owner);
    else if (slot->token == 0 || (slot->token == from->request->rank_slot->token &&
                                  slot->info.state == HPD__WORKER__STATE__LOST))
        return RECALLED;
    else if (slot->token != from->request->rank_slot->token)
        failure_format(&from->why, "rank %u is stale: job %s has given its place to another worker",
                       slot->info.rank, owner->info.name);
    else {
        from->is_dismissal = slot->info.state == HPD__WORKER__STATE__DISMISSED;
        failure_format(&from->why, "rank %u %s", slot->info.rank, slot->info.fate);
    }
    return REFUSED;
}

/* Sets the call's job and worker if it accepts the request. */
static standing judge(call *from, sender required) {
    const Hpd__RankSlot *claimed = from->request->rank_slot;
    job *owner = claimed ? job_by_id(from->core, claimed->job) : NULL;
    failure_format(&from->why, "hpd does not know this worker");
    if (!claimed || claimed->token == 0 || (owner && claimed->rank >= owner->info.world_size))
        return REFUSED;
    if (!owner)
        return RECALLED;
    worker *slot = &owner->workers[claimed->rank];
    bool is_own = slot->token == claimed->token && worker_is_present(slot);
    if (!is_own && required == LEAVING && !slot->is_awaited)
        return EXCUSED;
    if (!is_own || (!job_is_live(owner) && required != LEAVING))
        return judge_absent(from, owner, slot);
    if (claimed->connection < slot->connection)
        return IGNORED;
    if (job_is_live(owner) && (slot->is_awaited || claimed->connection > slot->connection))
        return RECALLED;
    /* It asks again when the roll call is over. */
    if (owner->roll_call_ends > 0 && required != IN_LIVE_JOB)
        return IGNORED;
    if (required == IN_RUNNING_JOB && owner->info.state != HPD__JOB__STATE__RUNNING) {
        failure_format(&from->why, "job %s does not have all its workers yet", owner->info.name);
        return REFUSED;
    }
    from->job = owner;
    from->worker = slot;
    return ACCEPTED;
}

static void take_progress(call *from) {
    const Hpd__Progress *progress = from->request->progress;
    if (!progress || progress->generation != from->job->generation.counter)
        return;
    from->worker->progress = job_replace_message(from->worker->progress, progress);
    from->worker->reported_at = from->core->now;
    for (size_t i = 0; i < progress->n_waits; i++)
        from->job->has_news_of_waits |= progress->waits[i]->seconds > SHORTEST_SUSPECT_WAIT;
}

static bool handle(call *from, const route *chosen) {
    if (chosen->sender == ANYONE)
        return chosen->handle(from);
    standing found = judge(from, chosen->sender);
    if (found == RECALLED)
        rejoin_recall(from);
    if (found == EXCUSED)
        update_send_done(from->core->out, from->peer, from->request->id);
    if (found != ACCEPTED)
        return found != REFUSED;
    from->worker->peer = from->peer;
    from->worker->heard_at = from->core->now;
    take_progress(from);
    return chosen->handle(from);
}

static bool dispatch(call *from) {
    if (from->request->version != HPD__PROTOCOL__VERSION)
        return FAIL(&from->why,
                    "the client speaks protocol version %u, but hpd %s speaks version %d",
                    from->request->version, HP_VERSION, HPD__PROTOCOL__VERSION);
    if (!access_check(from))
        return false;
    for (size_t i = 0; i < COUNT_OF(ROUTES); i++)
        if (ROUTES[i].body == from->request->body_case)
            return handle(from, &ROUTES[i]);
    return FAIL(&from->why, "hpd %s does not know this request", HP_VERSION);
}

/* These are most of the traffic, and all that a review would find after one can wait for a tick. */
static bool is_routine(const call *from) {
    Hpd__Request__BodyCase body = from->request->body_case;
    return (body == HPD__REQUEST__BODY_VOTE || body == HPD__REQUEST__BODY_HEARTBEAT) &&
           !*from->job->upheaval.text;
}

static void take_request(core *self, const core_event *event) {
    call from = {
        .core = self, .peer = event->peer, .request = event->request, .caller = event->caller};
    bool is_refused = !dispatch(&from);
    if (is_refused && from.is_dismissal)
        update_send_dismissal(self->out, from.peer, from.request->id, from.why.text,
                              from.is_stopped);
    else if (is_refused)
        update_send_refusal(self->out, from.peer, from.request->id, from.why.text);
    if (from.job && !is_routine(&from))
        recovery_review(self, from.job);
}

void core_step(core *self, const core_event *event, double now, update *out) {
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
            job_fail(self, job_by_id(self, event->job), "%s", event->reason);
        break;
    case CORE_TICK:
        liveness_tick(self);
        retention_prune(self);
        break;
    }
    self->out = NULL;
}

bool core_admit(const core *self, const principal *caller, const Hpd__RankSlot *slot,
                const Hpd__GenerationId *generation, uint64_t communicator_id,
                communicator_members *members, failure *why) {
    const job *owner = slot ? job_by_id(self, slot->job) : NULL;
    if (!owner || !access_owns(caller, owner) || slot->rank >= owner->info.world_size)
        return FAIL(why, "hpd does not know this worker; it may have restarted");
    if (owner->info.state == HPD__JOB__STATE__FAILED)
        return FAIL(why, "job %s failed: %s", owner->info.name, owner->info.failure);
    const worker *member = &owner->workers[slot->rank];
    if (member->token != slot->token || !worker_is_present(member) ||
        !core_is_current(self, slot->job, generation))
        return FAIL(why, "rank %u is stale: job %s is in generation %" PRIu64 ".%" PRIu64,
                    slot->rank, owner->info.name, owner->generation.epoch,
                    owner->generation.counter);
    return groups_find_communicator(owner, communicator_id, members) ||
           FAIL(why, "job %s has no such group", owner->info.name);
}

bool core_is_current(const core *self, uint64_t job_id, const Hpd__GenerationId *generation) {
    const job *found = job_by_id(self, job_id);
    return found && found->info.state == HPD__JOB__STATE__RUNNING && found->roll_call_ends == 0 &&
           generation_equal(&found->generation, generation);
}
