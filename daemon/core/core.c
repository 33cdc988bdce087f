/* Checks who each event is from, and hands it to its handler. */
#include "daemon/core/core.h"

#include <stdlib.h>

#include "common/program/must.h"
#include "daemon/core/handlers.h"

static const double SHORTEST_SUSPECT_WAIT = 0.1;

typedef enum sender {
    ANYONE,
    SEATED,      /* a worker of any job */
    IN_LIVE_JOB, /* a worker that has not gone, of a job that has not ended */
    MEMBER       /* the same, once the job runs */
} sender;

typedef struct route {
    Hpd__Request__BodyCase body;
    sender sender;
    bool (*handle)(call *from);
} route;

static const route ROUTES[] = {
    {HPD__REQUEST__BODY_HEARTBEAT, IN_LIVE_JOB, liveness_heartbeat},
    {HPD__REQUEST__BODY_VOTE, MEMBER, vote_cast},
    {HPD__REQUEST__BODY_JOIN, ANYONE, membership_join},
    {HPD__REQUEST__BODY_LEAVE, SEATED, membership_leave},
    {HPD__REQUEST__BODY_LINK, MEMBER, linking_report},
    {HPD__REQUEST__BODY_GROUP, MEMBER, groups_form},
    {HPD__REQUEST__BODY_MESH, MEMBER, registry_mesh},
    {HPD__REQUEST__BODY_LAYOUTS, MEMBER, registry_layouts},
    {HPD__REQUEST__BODY_LOOKUP, MEMBER, registry_lookup},
    {HPD__REQUEST__BODY_DECLARE, ANYONE, meshes_declare},
    {HPD__REQUEST__BODY_FACT, MEMBER, registry_fact},
    {HPD__REQUEST__BODY_RESERVE, ANYONE, launch_reserve},
    {HPD__REQUEST__BODY_EXITED, ANYONE, launch_exited},
    {HPD__REQUEST__BODY_QUERY, ANYONE, query_answer},
};

core *core_create(const core_config *config, double now) {
    core *self = must_allocate(1, sizeof *self);
    self->config = *config;
    self->last_job_id = config->job_id_floor;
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

/* The job in which `seat` may act as `required`, or NULL. */
static job *check_seat(const core *self, const Hpd__Seat *seat, sender required, failure *why) {
    job *owner = seat ? job_by_id(self, seat->job) : NULL;
    if (!owner || seat->rank >= owner->info.world_size || seat->token == 0 ||
        seat->token != owner->workers[seat->rank].token) {
        failure_format(why, "hpd does not know this worker; it may have restarted");
        return NULL;
    }
    if (required == SEATED)
        return owner;
    if (owner->info.state == HPD__JOB__STATE__FAILED)
        failure_format(why, "job %s failed: %s", owner->info.name, owner->info.failure);
    else if (owner->workers[seat->rank].info.state != HPD__WORKER__STATE__JOINED)
        failure_format(why, "rank %u is no longer in job %s", seat->rank, owner->info.name);
    else if (required == MEMBER && owner->info.state != HPD__JOB__STATE__RUNNING)
        failure_format(why, "job %s does not have all its workers yet", owner->info.name);
    else
        return owner;
    return NULL;
}

static void take_progress(call *from) {
    const Hpd__Progress *progress = from->request->progress;
    wire_free(from->worker->progress);
    from->worker->progress = must(wire_copy(&progress->base));
    from->worker->reported_at = from->core->now;
    for (size_t i = 0; i < progress->n_waits; i++)
        from->job->has_news_of_waits |= progress->waits[i]->seconds > SHORTEST_SUSPECT_WAIT;
}

static bool handle(call *from, const route *chosen) {
    const Hpd__Seat *seat = from->request->seat;
    if (chosen->sender != ANYONE) {
        from->job = check_seat(from->core, seat, chosen->sender, &from->why);
        if (!from->job)
            return false;
        from->worker = &from->job->workers[seat->rank];
        from->worker->peer = from->peer;
        from->worker->heard_at = from->core->now;
        if (from->request->progress)
            take_progress(from);
    }
    return chosen->handle(from);
}

static bool dispatch(call *from) {
    if (from->request->version != HPD__PROTOCOL__VERSION)
        return FAIL(&from->why,
                    "the client speaks protocol version %u, but hpd %s speaks version %d",
                    from->request->version, HP_VERSION, HPD__PROTOCOL__VERSION);
    for (size_t i = 0; i < COUNT_OF(ROUTES); i++)
        if (ROUTES[i].body == from->request->body_case)
            return handle(from, &ROUTES[i]);
    return FAIL(&from->why, "hpd %s does not know this request", HP_VERSION);
}

static void take_request(core *self, peer_id peer, const Hpd__Request *request) {
    call from = {.core = self, .peer = peer, .request = request};
    if (!dispatch(&from))
        update_send_refusal(self->out, peer, request->id, from.why.text);
}

void core_step(core *self, const core_event *event, double now, update *out) {
    self->now = now;
    self->out = out;
    switch (event->kind) {
    case CORE_REQUEST:
        take_request(self, event->peer, event->request);
        break;
    case CORE_PEER_LOST:
        liveness_peer_lost(self, event->peer);
        break;
    case CORE_FAULT:
        if (core_is_running(self, event->job))
            job_fail(self, job_by_id(self, event->job), "%s", event->reason);
        break;
    case CORE_TICK:
        liveness_tick(self);
        records_prune(self);
        break;
    }
    self->out = NULL;
}

bool core_admit(const core *self, const Hpd__Seat *seat, const Hpd__GenerationId *generation,
                uint64_t lane, lane_members *members, failure *why) {
    const job *owner = check_seat(self, seat, MEMBER, why);
    if (!owner || !job_check_generation(owner, seat->rank, generation, why))
        return false;
    return groups_find_lane(owner, lane, members) ||
           FAIL(why, "job %s has no such group", owner->info.name);
}

bool core_is_running(const core *self, uint64_t job_id) {
    const job *found = job_by_id(self, job_id);
    return found && found->info.state == HPD__JOB__STATE__RUNNING;
}
