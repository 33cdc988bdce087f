/* Sets up the transports of a generation, in the stages that the protocol's Link describes: shared
 * memory inside each host, then TCP between hosts, and the broker if TCP fails its link test. */
#include "comm/job/links.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "comm/job/job.h"
#include "comm/transport/broker/broker_socket.h"
#include "comm/transport/broker/echo.h"
#include "comm/transport/tcp/link_test.h"
#include "comm/transport/tcp/tcp_sockets.h"
#include "common/clock.h"
#include "common/system/resource_limits.h"
#include "common/wire/address.h"

static const double LINK_TEST_SECONDS = 5;
enum { DESCRIPTORS_PER_PEER = 5, OTHER_DESCRIPTORS = 64 };

typedef struct link_setup {
    links *links;
    const job_settings *settings;
    const socket_config *config;
    uint32_t rank;
    uint32_t size;    /* of the world */
    uint32_t members; /* of the generation */
    uint32_t first;   /* the lowest rank among the members */
    bool is_recovery;
} link_setup;

void links_init(links *self) {
    self->listener.descriptor = -1;
}

void links_destroy(links *self) {
    fd_listener_close(&self->listener);
}

bool links_prepare(hp_ctx *c, links *self, const job_settings *settings, Hpd__Join *join) {
    failure why;
    join->route = settings->route;
    if (settings->world_size == 1)
        return true;
    if (*settings->daemon.address.text)
        self->address = address_toward_host(settings->daemon.address.text);
    if (*settings->interface &&
        !address_of_own_interface(settings->interface, &self->address, &why))
        return REJECT(c, "%s", why.text);
    if (!key_generate(&self->keys, &why))
        return CTX_FAIL(c, HP_ERROR_JOB, "%s", why.text);
    self->public_key = key_to_wire(&self->keys.public_key);
    join->link_key = self->public_key.text;
    bool may_share = settings->route == HPD__ROUTE__AUTO || settings->route == HPD__ROUTE__SHM;
    shm_segment *trial =
        may_share ? shm_segment_create(c, settings->world_size, &self->shm_trouble) : NULL;
    if (trial)
        fd_listener_open(&self->listener, &self->shm_trouble);
    object_release(c, trial);
    join->address = self->address.text;
    join->fd_socket = self->listener.name;
    join->shm_namespace = self->listener.shm_namespace;
    return ctx_ok(c);
}

static Hpd__Link describe_stage(Hpd__Link__Stage stage, const char *trouble) {
    Hpd__Link link = HPD__LINK__INIT;
    link.stage = stage;
    link.trouble = (char *)trouble;
    return link;
}

/* Tells hpd how a stage has gone, and waits for its answer, which comes once all have reported. */
static bool report(hp_ctx *c, const link_setup *s, Hpd__Link link) {
    failure why;
    Hpd__Reply *answer = control_call(s->config->control, WIRE_REQUEST(LINK, link, &link),
                                      HPD__REPLY__BODY_LINKED, &why);
    if (!answer)
        return job_report(c, why.text);
    wire_free(s->links->linked);
    s->links->linked = answer;
    if (answer->linked->n_members != s->size)
        return CTX_FAIL(c, HP_ERROR_JOB, "hpd announced members that do not fit the job");
    s->links->transports.workers = answer->linked->members;
    s->links->transports.between_domains = answer->linked->between_domains;
    if (*answer->linked->warning && s->rank == s->first)
        ctx_warn(c, "%s", answer->linked->warning);
    return true;
}

/* A stage's wait has to end before the job's own timeout does for those who wait. In a recovery it
 * outlasts the lease of a peer that has stopped, which is no reason to fall back. */
static watchdog setup_watchdog(const link_setup *s, failure *why) {
    const membership *member = s->config->member;
    double timeout = fmax(LINK_TEST_SECONDS, s->is_recovery ? member->lease + 1 : 0);
    return (watchdog){.control = s->config->control,
                      .timeout = fmin(timeout, member->generation->timeout / 2),
                      .why = why};
}

static bool is_member(const link_setup *s, uint32_t rank) {
    return s->links->transports.workers[rank]->role != HPD__WORKER__ROLE__STANDBY;
}

static bool is_neighbour(const link_setup *s, uint32_t rank) {
    return s->links->transports.workers[rank]->shm_domain ==
           s->links->transports.workers[s->rank]->shm_domain;
}

static uint32_t count_neighbours(const link_setup *s) {
    uint32_t count = 0;
    for (uint32_t rank = 0; rank < s->size; rank++)
        count += rank != s->rank && is_neighbour(s, rank);
    return count;
}

static bool has_peer_on_host(const link_setup *s) {
    for (uint32_t rank = 0; rank < s->size; rank++)
        if (rank != s->rank && is_member(s, rank) &&
            strcmp(s->links->transports.workers[rank]->host, s->settings->host) == 0)
            return true;
    return false;
}

/* The memory is new, so that a worker of an earlier generation cannot touch it. */
static bool share_memory(hp_ctx *c, const link_setup *s) {
    links *self = s->links;
    watchdog waiting = setup_watchdog(s, &self->shm_trouble);
    bool has_no_trouble = !has_peer_on_host(s);
    if (self->listener.shm_namespace != 0) {
        self->transports.memory = shm_segment_create(c, s->size, &self->shm_trouble);
        has_no_trouble = self->transports.memory &&
                         fd_passing_exchange_segments(&self->listener, self->transports.memory,
                                                      s->config->member, &waiting);
    }
    return report(
        c, s,
        describe_stage(HPD__LINK__STAGE__SHARED, has_no_trouble ? "" : self->shm_trouble.text));
}

/* A worker on hpd's own host may reach it by a way that others cannot use. */
static phrase choose_address(const link_setup *s) {
    phrase toward_peer = {""};
    for (uint32_t rank = 0; rank < s->size && !*toward_peer.text; rank++)
        if (is_member(s, rank) &&
            address_is_for_others(s->links->transports.workers[rank]->address))
            toward_peer = address_toward_host(s->links->transports.workers[rank]->address);
    return *s->settings->interface ? s->links->address
                                   : address_choose(s->links->address.text, toward_peer.text);
}

static bool listen_for_peers(hp_ctx *c, const link_setup *s) {
    phrase endpoint = {""};
    failure why;
    int64_t needed = (int64_t)s->members * DESCRIPTORS_PER_PEER + OTHER_DESCRIPTORS;
    if (resource_most_files() < needed)
        failure_format(&why,
                       "needs %" PRId64 " open files for its links, and may have %" PRId64
                       " (ulimit -n)",
                       needed, resource_most_files());
    else
        s->links->transports.sockets = tcp_sockets_open(s->config, choose_address(s).text,
                                                        s->settings->ports, &endpoint, &why);
    Hpd__Link link =
        describe_stage(HPD__LINK__STAGE__LISTENED, s->links->transports.sockets ? "" : why.text);
    link.endpoint = endpoint.text;
    return report(c, s, link);
}

static link_test plan_link_test(const link_setup *s) {
    return (link_test){.sockets = s->links->transports.sockets,
                       .workers = s->links->transports.workers,
                       .world_size = s->size,
                       .rank = s->rank};
}

static bool test_tcp_links(hp_ctx *c, const link_setup *s) {
    link_test peers = plan_link_test(s);
    uint32_t unheard[WIRE_MAX_WORLD_SIZE];
    failure why = {""};
    watchdog waiting = setup_watchdog(s, &why);
    Hpd__Link link = describe_stage(HPD__LINK__STAGE__TESTED, why.text);
    link.unheard = unheard;
    if (link_test_send(&peers, &why))
        link.n_unheard = link_test_await(&peers, &waiting, unheard);
    if (link.n_unheard > 0)
        failure_format(&why,
                       "was not reached at %s by rank %u on %s within %g s (see HP_INTERFACE and "
                       "HP_PORTS)",
                       peers.workers[s->rank]->endpoint, unheard[0],
                       peers.workers[unheard[0]]->host, waiting.timeout);
    return report(c, s, link);
}

static bool test_broker_link(hp_ctx *c, const link_setup *s) {
    failure why;
    watchdog waiting = setup_watchdog(s, &why);
    bool passes = echo_run(s->config->zmq, &s->settings->daemon, &waiting);
    return report(c, s, describe_stage(HPD__LINK__STAGE__ECHOED, passes ? "" : why.text));
}

/* TCP links that all have tried, and that `have_failed`, go on being tested. */
static bool link_to_broker(hp_ctx *c, const link_setup *s, bool have_failed) {
    links *self = s->links;
    if (!have_failed) {
        socket_set_close(self->transports.sockets, 0);
        self->transports.sockets = NULL;
    }
    if (!test_broker_link(c, s))
        return false;
    link_test peers = plan_link_test(s);
    if (have_failed)
        self->tester =
            link_tester_start(&peers, s->config->member->lease, &self->transports.reaches_peers);
    failure why;
    self->transports.sockets = broker_socket_open(s->config, &s->settings->daemon, &why);
    return self->transports.sockets || CTX_FAIL(c, HP_ERROR_JOB, "%s", why.text);
}

/* ZeroMQ takes each frame that it receives from malloc, which would give most back to the system
 * and fault them in again. Freeing one larger block raises glibc's thresholds for that, where
 * mallopt would override the program's own. */
static void keep_frames_mapped(void) {
    void *volatile block = malloc(16 * MIB);
    free(block);
}

static bool link_domains(hp_ctx *c, const link_setup *s) {
    const links *self = s->links;
    keep_frames_mapped();
    if (self->transports.between_domains == HPD__ROUTE__DIRECT && !listen_for_peers(c, s))
        return false;
    bool all_listen = self->transports.between_domains == HPD__ROUTE__DIRECT;
    if (all_listen && !test_tcp_links(c, s))
        return false;
    return self->transports.between_domains == HPD__ROUTE__DIRECT ||
           link_to_broker(c, s, all_listen);
}

static void drop_memory(hp_ctx *c, links *self) {
    if (self->transports.memory)
        shm_segment_detach_all(self->transports.memory);
    object_release(c, self->transports.memory);
    self->transports.memory = NULL;
}

bool links_establish(hp_ctx *c, links *self, const job_settings *settings,
                     const socket_config *config) {
    const Hpd__Generation *generation = config->member->generation;
    link_setup s = {.links = self,
                    .settings = settings,
                    .config = config,
                    .rank = config->member->rank_slot.rank,
                    .size = (uint32_t)generation->n_members};
    self->transports.workers = generation->members;
    self->transports.world_size = s.size;
    self->transports.generation = generation->id;
    self->transports.between_domains =
        generation->route == HPD__ROUTE__BROKER ? HPD__ROUTE__BROKER : HPD__ROUTE__DIRECT;
    s.is_recovery = generation->mesh != NULL;
    for (uint32_t rank = s.size; rank-- > 0;) {
        s.members += is_member(&s, rank);
        s.first = is_member(&s, rank) ? rank : s.first;
    }
    if (s.members == 1)
        return true;

    bool may_share = generation->route == HPD__ROUTE__AUTO || generation->route == HPD__ROUTE__SHM;
    if ((s.is_recovery && !report(c, &s, describe_stage(HPD__LINK__STAGE__ARRIVED, ""))) ||
        (may_share && !share_memory(c, &s)))
        return false;
    if (count_neighbours(&s) == 0)
        drop_memory(c, self);
    return count_neighbours(&s) == s.members - 1 || link_domains(c, &s);
}

bool links_await_network(hp_ctx *c, const job_settings *settings, const socket_config *config) {
    static const char TROUBLE[] = "heartbeats pass between this worker and hpd, but data does not; "
                                  "check the MTU and the firewall of its host";
    double deadline = clock_monotonic() + settings->timeout;
    for (int attempt = 0; clock_monotonic() < deadline; attempt++) {
        failure why;
        watchdog waiting = {.control = config->control, .timeout = LINK_TEST_SECONDS, .why = &why};
        if (echo_run(config->zmq, &settings->daemon, &waiting))
            return true;
        if (!control_check(config->control, &why))
            return job_report(c, why.text);
        if (attempt == 0)
            ctx_warn(c, "%s; it waits for up to %g s (HP_TIMEOUT)", TROUBLE, settings->timeout);
    }
    return CTX_FAIL(c, HP_ERROR_JOB, "%s", TROUBLE);
}

void links_close(hp_ctx *c, links *self, double linger) {
    link_tester_stop(self->tester);
    socket_set_close(self->transports.sockets, linger);
    drop_memory(c, self);
    wire_free(self->linked);
    *self = (links){.listener = self->listener,
                    .shm_trouble = self->shm_trouble,
                    .address = self->address,
                    .keys = self->keys};
}
