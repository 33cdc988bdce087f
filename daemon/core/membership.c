/* Workers join and leave, and a full job starts its first generation. */
#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

#include "common/program/must.h"
#include "daemon/core/handlers.h"

/* The tokens are random, and each is known only to its worker. */
static uint64_t derive_secret(const job *running) {
    uint64_t secret = running->generation.counter;
    for (uint32_t rank = 0; rank < running->info.world_size; rank++)
        secret = XXH3_64bits_withSeed(&running->workers[rank].token, sizeof(uint64_t), secret);
    return secret;
}

static void send_generation(core *self, job *running, const worker *only) {
    uint32_t count = running->info.world_size;
    Hpd__Generation generation = HPD__GENERATION__INIT;
    generation.id = &running->generation;
    generation.n_members = count;
    generation.members = job_list_members(running);
    generation.route = running->links.asked;
    generation.secret = derive_secret(running);
    generation.timeout = running->timeout;
    for (uint32_t rank = 0; rank < count; rank++)
        if (!only || only == &running->workers[rank])
            update_send(self->out, running->workers[rank].peer, 0,
                        WIRE_REPLY(GENERATION, generation, &generation));
    free(generation.members);
}

static void start_generation(core *self, job *full) {
    full->info.state = HPD__JOB__STATE__RUNNING;
    full->generation.epoch = self->config.epoch;
    full->generation.counter++;
    full->info.is_declared = false;
    linking_begin(full);
    groups_add_world(full);
    meshes_place_declared(self, full);
    records_store_job(self, full);
    for (uint32_t rank = 0; rank < full->info.world_size; rank++)
        records_store_worker(self, full, &full->workers[rank]);
    send_generation(self, full, NULL);
    update_note(self->out,
                must_format("job %s runs on %u workers", full->info.name, full->info.world_size));
}

static void send_joined(call *from, const job *joined, const worker *seated) {
    Hpd__Seat seat = HPD__SEAT__INIT;
    seat.job = joined->info.id;
    seat.rank = seated->info.rank;
    seat.token = seated->token;
    Hpd__Joined answer = HPD__JOINED__INIT;
    answer.seat = &seat;
    answer.lease = from->core->config.lease;
    update_send(from->core->out, from->peer, from->request->id,
                WIRE_REPLY(JOINED, joined, &answer));
}

static bool check_join(call *from, const Hpd__Join *join) {
    const job *meant = job_by_id(from->core, join->job_id);
    if (meant && meant->info.state == HPD__JOB__STATE__FAILED)
        return FAIL(&from->why, "job %s failed: %s", meant->info.name, meant->info.failure);
    if (!text_is_name(join->host) || !text_is_name(join->kernels))
        return FAIL(&from->why, "a worker's host and kernel family must be printable names");
    if (join->token == 0 || !isfinite(join->timeout) || join->timeout <= 0)
        return FAIL(&from->why, "a worker needs a token and a positive timeout");
    if (join->rank < -1 || (join->rank >= 0 && (uint32_t)join->rank >= join->world_size))
        return FAIL(&from->why, "rank %d is outside a world of size %u", join->rank,
                    join->world_size);
    return true;
}

static worker *find_by_token(job *owner, uint64_t token) {
    for (uint32_t rank = 0; rank < owner->info.world_size; rank++)
        if (owner->workers[rank].token == token)
            return &owner->workers[rank];
    return NULL;
}

static worker *claim_rank(call *from, job *owner, int32_t rank) {
    if (rank >= 0) {
        worker *wanted = &owner->workers[rank];
        if (wanted->token == 0)
            return wanted;
        failure_format(&from->why, "rank %d of job %s is taken by pid %u on %s", rank,
                       owner->info.name, wanted->info.pid, wanted->info.host);
        return NULL;
    }
    for (uint32_t free_rank = 0; free_rank < owner->info.world_size; free_rank++)
        if (owner->workers[free_rank].info.state == HPD__WORKER__STATE__VACANT)
            return &owner->workers[free_rank];
    failure_format(&from->why, "job %s already has its %u workers", owner->info.name,
                   owner->info.world_size);
    return NULL;
}

static void seat_worker(job *owner, worker *seated, const Hpd__Join *join) {
    seated->token = join->token;
    seated->info.state = HPD__WORKER__STATE__JOINED;
    seated->info.pid = join->pid;
    seated->info.cpu_set = join->cpu_set;
    seated->info.memory_group = join->memory_group;
    seated->info.memory_domain = join->memory_domain;
    seated->info.mailbox = join->mailbox;
    job_set_text(&seated->info.address, join->address);
    job_set_text(&seated->info.host, join->host);
    job_set_text(&seated->info.kernels, join->kernels);
    if (owner->timeout == 0 || join->timeout < owner->timeout)
        owner->timeout = join->timeout;
}

bool membership_join(call *from) {
    const Hpd__Join *join = from->request->join;
    job *owner = check_join(from, join) ? job_open(from, join->job, join->world_size) : NULL;
    if (!owner)
        return false;
    worker *seated = find_by_token(owner, join->token);
    if (!seated) {
        seated = claim_rank(from, owner, join->rank);
        if (!seated || !linking_admit(from, owner, join->route))
            return false;
        seated->joined_at = from->core->now;
        if (owner->timeout == 0)
            owner->first_joined_at = from->core->now;
        seat_worker(owner, seated, join);
    }
    seated->peer = from->peer;
    seated->heard_at = from->core->now;
    send_joined(from, owner, seated);
    if (owner->info.state == HPD__JOB__STATE__RUNNING)
        send_generation(from->core, owner, seated);
    else if (job_count_workers(owner, HPD__WORKER__STATE__JOINED) == owner->info.world_size)
        start_generation(from->core, owner);
    return true;
}

static void remove_leaver(core *self, job *owner, worker *leaver, const char *error) {
    uint32_t rank = leaver->info.rank;
    job_remove_worker(self, owner, leaver, HPD__WORKER__STATE__LEFT,
                      *error ? "left with an error" : "finished");
    if (*error)
        job_fail(self, owner, "%s", error);
    else if (owner->info.state == HPD__JOB__STATE__FORMING)
        job_fail(self, owner, "rank %u left before the others had joined", rank);
    else
        vote_check(self, owner);
    if (job_is_live(owner) && job_count_workers(owner, HPD__WORKER__STATE__JOINED) == 0)
        job_finish(self, owner);
}

bool membership_leave(call *from) {
    if (from->worker->info.state == HPD__WORKER__STATE__JOINED)
        remove_leaver(from->core, from->job, from->worker, from->request->leave->error);
    update_send_done(from->core->out, from->peer, from->request->id);
    return true;
}
