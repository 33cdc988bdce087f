/* Takes a worker from one generation to the next: closes its links and communicators, waits for
 * hpd's announcement, links anew, and finds its place in the active set. */
#include "comm/job/active_set.h"

#include "comm/job/group.h"
#include "runtime/cpus.h"

static Hpd__Worker *const *workers_of(const job *owner) {
    return owner->member.generation->members;
}

static void share_cpus(hp_ctx *c, const job *owner) {
    cpu_limits cpus = cpus_discover();
    int64_t on_host = 1;
    int64_t on_same_cpus = 1;
    for (int64_t place = 0; place < owner->size; place++) {
        bool is_neighbour = place != owner->place && job_shares_host(owner, place);
        on_host += is_neighbour;
        on_same_cpus +=
            is_neighbour && workers_of(owner)[owner->active_ranks[place]]->cpu_set == cpus.set_hash;
    }
    if (c->options.threads == 0)
        pool_resize(c, cpus_share(cpus, on_host, on_same_cpus));
}

static void make_set_of_one(job *owner) {
    owner->active_ranks[0] = (uint32_t)owner->rank;
    owner->size = 1;
    owner->place = 0;
}

static void take_place(job *owner) {
    owner->size = 0;
    for (uint32_t rank = 0; rank < owner->world_size; rank++) {
        if (rank == owner->rank)
            owner->place = owner->size;
        if (workers_of(owner)[rank]->role == HPD__WORKER__ROLE__ACTIVE)
            owner->active_ranks[owner->size++] = rank;
    }
}

static bool open_communicators(hp_ctx *c, job *owner) {
    bool is_member = owner->role != HPD__WORKER__ROLE__STANDBY;
    owner->communicators =
        communicator_set_create(&owner->links.transports, is_member ? owner->control : NULL,
                                owner->world_size, owner->settings.timeout, owner->member.lease);
    if (!owner->communicators)
        return CTX_FAIL(c, HP_ERROR_MEMORY, "out of memory");
    if (is_member && owner->control && owner->world_size > 1)
        control_set_observer(owner->control,
                             (control_observer){.report = communicator_set_report_progress,
                                                .wake = communicator_set_wake,
                                                .user = owner->communicators});
    return group_add_world(c, owner);
}

void active_set_leave(hp_ctx *c, job *owner, double linger) {
    while (owner->background_threads)
        job_join_thread(c, owner, owner->background_threads);
    communicator_set_close(owner->communicators);
    if (owner->control)
        control_set_observer(owner->control, (control_observer){0});
    links_close(c, &owner->links, linger);
}

static bool enter(hp_ctx *c, job *owner) {
    active_set_leave(c, owner, 0);
    group_suspend_all(owner);
    communicator_set_release(owner->communicators);
    owner->communicators = NULL;
    owner->role = HPD__WORKER__ROLE__STANDBY;
    make_set_of_one(owner);

    failure why;
    membership next;
    if (!control_enter_generation(owner->control, &next, &why))
        return job_report(c, why.text);
    wire_free(owner->member.generation);
    owner->member = next;
    owner->rank = next.rank_slot.rank;
    if (owner->world_size > 1)
        c->rank = owner->rank;
    make_set_of_one(owner);
    return true;
}

static socket_config configure_links(const job *owner) {
    return (socket_config){.zmq = owner->zmq,
                           .control = owner->control,
                           .member = &owner->member,
                           .keys = &owner->links.keys};
}

static bool link_to_members(hp_ctx *c, job *owner) {
    socket_config config = configure_links(owner);
    if (!links_establish(c, &owner->links, &owner->settings, &config))
        return false;
    control_note_linked(owner->control);
    owner->role = workers_of(owner)[owner->rank]->role;
    if (owner->role == HPD__WORKER__ROLE__ACTIVE) {
        take_place(owner);
        share_cpus(c, owner);
    }
    return open_communicators(c, owner);
}

static bool is_member(const job *owner) {
    return workers_of(owner)[owner->rank]->role != HPD__WORKER__ROLE__STANDBY;
}

/* A newcomer to a running job first waits until its network passes data. A job that has yet to
 * start waits for its newcomers, so those cannot. */
static bool arrive_as_newcomer(hp_ctx *c, job *owner) {
    socket_config config = configure_links(owner);
    bool may_hold_job_up = owner->world_size > 1 && owner->member.generation->last_commit;
    return (!may_hold_job_up || links_await_network(c, &owner->settings, &config)) &&
           open_communicators(c, owner);
}

/* If hpd restarts while the first generation links, it begins another. */
bool active_set_enter_first(hp_ctx *c, job *owner) {
    if (!owner->control) {
        owner->role = HPD__WORKER__ROLE__ACTIVE;
        make_set_of_one(owner);
        return open_communicators(c, owner);
    }
    while (enter(c, owner) && is_member(owner) && !link_to_members(c, owner) && job_may_recover(c))
        hp_error_clear(c);
    return ctx_ok(c) && (is_member(owner) || arrive_as_newcomer(c, owner));
}

static void explain_wait(hp_ctx *c, const job *owner) {
    const Hpd__Generation *generation = owner->member.generation;
    int64_t first = 0;
    while (first < owner->rank && workers_of(owner)[first]->state != HPD__WORKER__STATE__JOINED)
        first++;
    if (*generation->shortage && first == owner->rank && generation->last_commit)
        ctx_warn(c, "%s; the job waits for up to %g s (HP_TIMEOUT), as it has %s",
                 generation->cause, generation->timeout, generation->shortage);
}

bool active_set_enter_next(hp_ctx *c, job *owner) {
    owner->reconfigurations++;
    while (enter(c, owner) && !is_member(owner))
        explain_wait(c, owner);
    return ctx_ok(c) && link_to_members(c, owner);
}

hp_group *active_set_with_donors(hp_ctx *c, job *owner) {
    int64_t ranks[WIRE_MAX_WORLD_SIZE];
    int64_t count = 0;
    for (int64_t rank = 0; rank < owner->world_size; rank++)
        if (workers_of(owner)[rank]->role != HPD__WORKER__ROLE__STANDBY)
            ranks[count++] = rank;
    return count == owner->size ? owner->world : hp_job_group(c, ranks, count, "state transfer");
}
