/* Seats the workers that join a job, before it runs or as newcomers. */
#include <math.h>
#include <string.h>

#include "daemon/core/handlers.h"

void membership_send_joined(core *self, const job *owner, const worker *seated,
                            uint64_t request_id) {
    Hpd__RankSlot slot = HPD__RANK_SLOT__INIT;
    slot.job = owner->info.id;
    slot.rank = seated->info.rank;
    slot.token = seated->token;
    slot.connection = seated->connection;
    Hpd__Joined answer = HPD__JOINED__INIT;
    answer.rank_slot = &slot;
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

bool membership_is_free(const core *self, const worker *slot) {
    return !worker_is_present(slot) && slot->info.state != HPD__WORKER__STATE__RESERVED &&
           !launch_will_fill(self, slot);
}

worker *membership_find_free(const core *self, const job *owner) {
    worker *found = NULL;
    FOR_EACH_WORKER (each, owner)
        if (membership_is_free(self, each) && (!found || (found->may_return && !each->may_return)))
            found = each;
    return found;
}

/* The Join of a process may come after its launcher's word that it has died. */
static bool is_outdated(const worker *slot, const Hpd__Join *join) {
    bool has_died_unseen = slot->has_exited && slot->token == 0 && join->ticket != 0 &&
                           join->ticket == slot->info.ticket;
    return has_died_unseen || ticket_succeeds(slot->info.ticket, join->ticket);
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

void membership_vacate(worker *slot) {
    worker_clear_business(slot);
    slot->info.state = HPD__WORKER__STATE__VACANT;
    slot->info.is_draining = false;
    slot->info.is_expelled = false;
    slot->info.pid = 0;
    job_set_text(&slot->info.fate, NULL);
    slot->news = job_replace_message(slot->news, NULL);
    *slot = (worker){.info = slot->info,
                     .timing = slot->timing,
                     .launcher = slot->launcher,
                     .attended_at = slot->attended_at,
                     .may_restart = slot->may_restart,
                     .may_start_over = slot->may_start_over,
                     .may_shrink = slot->may_shrink};
}

void membership_seat(call *from, worker *slot, const Hpd__Join *join) {
    Hpd__Job *info = &from->job->info;
    if (slot->info.state != HPD__WORKER__STATE__RESERVED || join->ticket != 0)
        slot->info.ticket = join->ticket;
    slot->info.state = HPD__WORKER__STATE__JOINED;
    slot->info.pid = join->pid;
    slot->info.cpu_set = join->cpu_set;
    slot->info.memory_group = join->memory_group;
    slot->info.shm_namespace = join->shm_namespace;
    slot->info.fd_socket = join->fd_socket;
    job_set_text(&slot->info.address, join->address);
    job_set_text(&slot->info.link_key, from->core->config.trusts_network ? NULL : join->link_key);
    job_set_text(&slot->info.host, join->host);
    job_set_text(&slot->info.kernels, join->kernels);
    job_set_text(&slot->info.fate, NULL);
    slot->token = join->token;
    slot->peer = from->peer;
    slot->may_return = false;
    slot->joined_at = from->core->now;
    slot->heard_at = from->core->now;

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
    worker *slot = join->rank >= 0 ? &owner->workers[join->rank] : NULL;
    if (!slot || !worker_is_present(slot) || !ticket_succeeds(join->ticket, slot->info.ticket))
        return;
    slot->may_restart = true;
    departure_lose(self, owner, slot, "ended, and was started again");
    recovery_review(self, owner);
}

static phrase describe_release(const char *release) {
    return *release ? phrase_format("release %.64s", release)
                    : phrase_format("the first release, 0.1.0, which does not name itself");
}

/* Releases may differ in their arithmetic, and in what their workers send each other. */
static bool check_release(call *from, job *owner, worker *slot, const Hpd__Join *join) {
    bool is_first = owner->info.timeout == 0;
    if (is_first || strcmp(join->release, owner->info.release) == 0)
        return true;
    failure_format(&from->why,
                   "rank %u on %s has %s, but the other workers of job %s have %s; install one "
                   "release on all its hosts",
                   slot->info.rank, join->host, describe_release(join->release).text,
                   owner->info.name, describe_release(owner->info.release).text);
    departure_turn_away(from->core, owner, slot, from->why.text);
    return false;
}

static worker *admit(call *from, job *owner, const Hpd__Join *join) {
    worker *slot = claim_rank(from, owner, join);
    if (!slot || !check_release(from, owner, slot, join) || !linking_admit(from, owner, join))
        return NULL;
    if (slot->info.state != HPD__WORKER__STATE__RESERVED) {
        membership_vacate(slot);
        slot->may_restart = ticket_succeeds(join->ticket, slot->info.ticket);
        slot->launcher = slot->may_restart ? slot->launcher : 0;
        slot->may_shrink = slot->may_restart && slot->may_shrink;
    }
    membership_seat(from, slot, join);
    if (owner->info.state != HPD__JOB__STATE__RUNNING)
        return slot;
    records_store_worker(from->core, owner, slot);
    events_add(from->core, owner,
               (occurrence){.kind = HPD__EVENT__KIND__JOINED, .rank = (int32_t)slot->info.rank},
               "rank %u (pid %u on %s) has come as a newcomer", slot->info.rank, slot->info.pid,
               slot->info.host);
    return slot;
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
