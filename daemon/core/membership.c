/* Seats the workers that join a job, before it runs or as newcomers. */
#include <math.h>
#include <string.h>

#include "daemon/core/handlers.h"

void membership_send_joined(core *self, const job *owner, const worker *seated,
                            uint64_t request_id) {
    Hpd__Seat seat = HPD__SEAT__INIT;
    seat.job = owner->info.id;
    seat.rank = seated->info.rank;
    seat.token = seated->token;
    seat.connection = seated->connection;
    Hpd__Joined answer = HPD__JOINED__INIT;
    answer.seat = &seat;
    answer.lease = self->config.lease;
    answer.wants_registry = owner->info.is_rebuilt;
    update_send(self->out, seated->peer, request_id, WIRE_REPLY(JOINED, joined, &answer));
}

bool membership_check_join(call *from, const Hpd__Join *join) {
    const job *meant = job_by_id(from->core, join->job_id);
    if (meant && !job_is_live(meant))
        return job_refuse_as_ended(from, meant);
    if (!text_is_name(join->host) || !text_is_name(join->kernels))
        return FAIL(&from->why, "a worker's host and kernel family must be printable names");
    if (*join->release && !text_is_name(join->release))
        return FAIL(&from->why, "a worker's release must be a printable name");
    if (join->token == 0 || !isfinite(join->timeout) || join->timeout <= 0)
        return FAIL(&from->why, "a worker needs a token and a positive timeout");
    if (join->rank < -1 || (join->rank >= 0 && (uint32_t)join->rank >= join->world_size))
        return FAIL(&from->why, "rank %d is outside a world of size %u", join->rank,
                    join->world_size);
    if (join->min_workers > join->world_size)
        return FAIL(&from->why, "a world of size %u cannot need %u workers", join->world_size,
                    join->min_workers);
    return linking_check_route(from, join);
}

static worker *find_by_token(job *owner, uint64_t token) {
    FOR_EACH_WORKER (each, owner)
        if (each->token == token)
            return each;
    return NULL;
}

bool membership_is_free(const core *self, const worker *seat) {
    return !worker_is_present(seat) && seat->info.state != HPD__WORKER__STATE__RESERVED &&
           !launch_will_fill(self, seat);
}

worker *membership_find_free(const core *self, const job *owner) {
    worker *found = NULL;
    FOR_EACH_WORKER (each, owner)
        if (membership_is_free(self, each) && (!found || (found->may_return && !each->may_return)))
            found = each;
    return found;
}

/* The Join of a process may come after its launcher's word that it has died. */
static bool is_outdated(const worker *seat, const Hpd__Join *join) {
    bool has_died_unseen = seat->has_exited && seat->token == 0 && join->ticket != 0 &&
                           join->ticket == seat->info.ticket;
    return has_died_unseen || ticket_succeeds(seat->info.ticket, join->ticket);
}

static worker *claim_rank(call *from, job *owner, const Hpd__Join *join) {
    worker *wanted =
        join->rank >= 0 ? &owner->workers[join->rank] : membership_find_free(from->core, owner);
    if (!wanted)
        failure_format(&from->why, "job %s already has its %u workers", owner->info.name,
                       owner->info.world_size);
    else if (worker_is_present(wanted) || is_outdated(wanted, join))
        failure_format(&from->why, "rank %d of job %s is taken by pid %u on %s", join->rank,
                       owner->info.name, wanted->info.pid, wanted->info.host);
    else if (owner->info.state == HPD__JOB__STATE__FORMING || job_is_protected(owner))
        return wanted;
    else if ((from->is_dismissal = owner->info.phase == HPD__PHASE__CLOSING))
        failure_format(&from->why, "job %s has finished training", owner->info.name);
    else
        failure_format(&from->why, "job %s is running, and cannot take newcomers",
                       owner->info.name);
    return NULL;
}

void membership_vacate(worker *seat) {
    worker_clear_business(seat);
    seat->info.state = HPD__WORKER__STATE__VACANT;
    seat->info.is_draining = false;
    seat->info.is_expelled = false;
    seat->info.pid = 0;
    job_set_text(&seat->info.fate, NULL);
    seat->news = job_replace_message(seat->news, NULL);
    *seat = (worker){.info = seat->info,
                     .effort = seat->effort,
                     .launcher = seat->launcher,
                     .attended_at = seat->attended_at,
                     .may_restart = seat->may_restart,
                     .may_start_over = seat->may_start_over,
                     .may_shrink = seat->may_shrink};
}

void membership_seat(call *from, worker *seat, const Hpd__Join *join) {
    Hpd__Job *info = &from->job->info;
    if (seat->info.state != HPD__WORKER__STATE__RESERVED || join->ticket != 0)
        seat->info.ticket = join->ticket;
    seat->info.state = HPD__WORKER__STATE__JOINED;
    seat->info.pid = join->pid;
    seat->info.cpu_set = join->cpu_set;
    seat->info.memory_group = join->memory_group;
    seat->info.memory_domain = join->memory_domain;
    seat->info.mailbox = join->mailbox;
    job_set_text(&seat->info.address, join->address);
    job_set_text(&seat->info.link_key, from->core->config.trusts_network ? NULL : join->link_key);
    job_set_text(&seat->info.host, join->host);
    job_set_text(&seat->info.kernels, join->kernels);
    job_set_text(&seat->info.fate, NULL);
    seat->token = join->token;
    seat->peer = from->peer;
    seat->may_return = false;
    seat->joined_at = from->core->now;
    seat->heard_at = from->core->now;

    if (info->state != HPD__JOB__STATE__FORMING)
        return;
    if (info->timeout == 0) {
        from->job->first_joined_at = from->core->now;
        job_set_text(&info->release, join->release);
    }
    if (info->timeout == 0 || join->timeout < info->timeout)
        info->timeout = join->timeout;
    if (join->min_workers > info->min_workers)
        info->min_workers = join->min_workers;
}

/* The launcher's word of that death may come later than the successor. */
static void bury_predecessor(core *self, job *owner, const Hpd__Join *join) {
    worker *seat = join->rank >= 0 ? &owner->workers[join->rank] : NULL;
    if (!seat || !worker_is_present(seat) || !ticket_succeeds(join->ticket, seat->info.ticket))
        return;
    seat->may_restart = true;
    departure_lose(self, owner, seat, "ended, and was started again");
    recovery_review(self, owner);
}

static phrase describe_release(const char *release) {
    return *release ? phrase_format("release %.64s", release)
                    : phrase_format("the first release, 0.1.0, which does not name itself");
}

/* Releases may differ in their arithmetic, and in what their workers send each other. */
static bool check_release(call *from, job *owner, worker *seat, const Hpd__Join *join) {
    bool is_first = owner->info.timeout == 0;
    if (is_first || strcmp(join->release, owner->info.release) == 0)
        return true;
    failure_format(&from->why,
                   "rank %u on %s has %s, but the other workers of job %s have %s; install one "
                   "release on all its hosts",
                   seat->info.rank, join->host, describe_release(join->release).text,
                   owner->info.name, describe_release(owner->info.release).text);
    departure_turn_away(from->core, owner, seat, from->why.text);
    return false;
}

static worker *admit(call *from, job *owner, const Hpd__Join *join) {
    worker *seat = claim_rank(from, owner, join);
    if (!seat || !check_release(from, owner, seat, join) || !linking_admit(from, owner, join))
        return NULL;
    if (seat->info.state != HPD__WORKER__STATE__RESERVED) {
        membership_vacate(seat);
        seat->may_restart = ticket_succeeds(join->ticket, seat->info.ticket);
        seat->launcher = seat->may_restart ? seat->launcher : 0;
        seat->may_shrink = seat->may_restart && seat->may_shrink;
    }
    membership_seat(from, seat, join);
    if (owner->info.state != HPD__JOB__STATE__RUNNING)
        return seat;
    records_store_worker(from->core, owner, seat);
    events_add(from->core, owner,
               (occurrence){.kind = HPD__EVENT__KIND__JOINED, .rank = (int32_t)seat->info.rank},
               "rank %u (pid %u on %s) has come as a newcomer", seat->info.rank, seat->info.pid,
               seat->info.host);
    return seat;
}

bool membership_join(call *from) {
    const Hpd__Join *join = from->request->join;
    if (!membership_check_join(from, join))
        return false;
    job *newest = job_by_name(from->core, join->job);
    if (newest && !job_is_live(newest) && access_owns(from->caller, newest) &&
        find_by_token(newest, join->token))
        return job_refuse_as_ended(from, newest); /* a late repeat */
    job *owner = job_open(from, join->job, join->job_id, join->world_size);
    from->job = owner;
    if (!owner)
        return false;
    bury_predecessor(from->core, owner, join);
    if (!job_is_live(owner))
        return job_refuse_as_ended(from, owner);
    worker *seated = find_by_token(owner, join->token);
    if (!seated && owner->roll_call_ends > 0) {
        update_send_held(from->core->out, from->peer, 0, true);
        return true;
    }
    if (!seated && !(seated = admit(from, owner, join)))
        return false;

    /* A repeat gets the seat again. If that is lost by now, the worker is recalled when it uses it.
     */
    if (seated->connection == 0) {
        seated->peer = from->peer;
        seated->heard_at = from->core->now;
        membership_send_joined(from->core, owner, seated, from->request->id);
    }
    if (owner->info.state == HPD__JOB__STATE__RUNNING && owner->roll_call_ends == 0)
        generation_send(from->core, owner, seated);
    return true;
}

bool membership_ready(call *from) {
    const Hpd__Ready *ready = from->request->ready;
    if (!meshes_enlist(from, ready->mesh))
        return false;
    from->worker->is_ready = true;
    if (ready->awaits_newcomer && worker_is_in_crew(from->worker))
        recovery_await_newcomer(from->core, from->job, ready->reason);
    Hpd__Done done = HPD__DONE__INIT;
    done.is_stopped = from->job->info.is_stopped;
    update_send(from->core->out, from->peer, from->request->id, WIRE_REPLY(DONE, done, &done));
    return true;
}
