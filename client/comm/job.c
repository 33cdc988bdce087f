/* Joins and leaves a job, and turns its failures into the context's error. */
#include "comm/job.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>
#include <zmq.h>

#include "comm/group.h"
#include "kernels/gemm.h"
#include "runtime/cgroup.h"
#include "runtime/cpus.h"

static const double LONGEST_LINGER = 10;
enum { OTHER_SOCKETS = 16 }; /* than one to each peer */

static bool fail_job(hp_ctx *c, const failure *why) {
    return CTX_FAIL(c, HP_ERROR_JOB, "%s", why->text);
}

job *job_of(hp_ctx *c) {
    if (!ctx_ok(c))
        return NULL;
    if (c->job && !c->job->has_left)
        return c->job;
    ctx_set_error(c, HP_ERROR_STATE,
                  c->job ? "this worker has left its job"
                         : "this needs a job: call hp_job_join first");
    return NULL;
}

Hpd__Reply *job_call(hp_ctx *c, Hpd__Request *request, Hpd__Reply__BodyCase expected) {
    job *self = job_of(c);
    if (!self)
        return NULL;
    failure why;
    Hpd__Reply *answer = control_call(self->control, request, expected, &why);
    if (!answer)
        fail_job(c, &why);
    return answer;
}

bool job_tell(hp_ctx *c, Hpd__Request *request) {
    job *self = job_of(c);
    if (self && self->control)
        wire_free(job_call(c, request, HPD__REPLY__BODY_DONE));
    return ctx_ok(c);
}

bool job_check(hp_ctx *c) {
    job *self = job_of(c);
    failure why;
    return self && (!self->control || control_check(self->control, &why) || fail_job(c, &why));
}

bool job_drain_collectives(hp_ctx *c) {
    const job *self = c->job;
    if (!self || !self->lanes)
        return ctx_ok(c);
    if (self->control && !ctx_ok(c))
        control_fail(self->control, c->error.text);
    for (lane *each = self->lanes->first; each; each = each->next)
        if (!lane_wait(each, NULL))
            fail_job(c, &self->lanes->why);
    return ctx_ok(c);
}

static bool send_join(hp_ctx *c, job *self, uint64_t cpu_set) {
    phrase kernels = gemm_describe_kernels(c);
    Hpd__Join join = HPD__JOIN__INIT;
    if (getrandom(&join.token, sizeof join.token, 0) != sizeof join.token)
        return CTX_FAIL(c, HP_ERROR_JOB, "cannot draw a token: %s", strerror(errno));
    join.token |= 1;
    join.job = self->settings.name;
    join.job_id = (uint64_t)self->settings.job_id;
    join.world_size = (uint32_t)self->settings.world_size;
    join.rank = (int32_t)self->settings.rank;
    join.host = self->settings.host;
    join.pid = (uint32_t)getpid();
    join.kernels = kernels.text;
    join.cpu_set = cpu_set;
    join.memory_group = cgroup_memory_limit(CGROUP_FILES).group;
    join.timeout = self->settings.timeout;
    if (links_prepare(c, &self->links, &self->settings, &join))
        wire_free(job_call(c, WIRE_REQUEST(JOIN, join, &join), HPD__REPLY__BODY_JOINED));
    return ctx_ok(c);
}

static bool take_place(hp_ctx *c, job *self) {
    failure why;
    if (!control_await_membership(self->control, &self->member, &why))
        return fail_job(c, &why);
    self->rank = self->member.seat.rank;
    self->size = (int64_t)self->member.generation->n_members;
    if (self->size != self->settings.world_size || self->rank >= self->size ||
        !self->member.generation->id)
        return CTX_FAIL(c, HP_ERROR_JOB, "hpd announced members that do not fit the job");
    if (self->size > 1)
        c->rank = self->rank;
    return links_establish(c, &self->links, &self->settings,
                           &(switchboard_config){self->zmq, self->control, &self->member});
}

static void open_lanes(hp_ctx *c, job *self) {
    self->lanes = lanes_create(&self->links, self->control, self->size,
                               self->settings.timeout + self->member.lease);
    if (!self->lanes)
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory");
    else if (group_add_world(c, self) && self->size > 1)
        control_set_reporter(self->control, lanes_report_progress, self->lanes);
}

const char *job_host_of(const job *self, int64_t rank) {
    return rank == self->rank ? self->settings.host : self->member.generation->members[rank]->host;
}

bool job_shares_host(const job *self, int64_t rank) {
    return strcmp(job_host_of(self, rank), self->settings.host) == 0;
}

bool job_shares_cgroup(const job *self, int64_t rank) {
    if (rank == self->rank)
        return true;
    Hpd__Worker *const *members = self->member.generation->members;
    return job_shares_host(self, rank) &&
           members[rank]->memory_group == members[self->rank]->memory_group;
}

static void share_cpus(hp_ctx *c, const job *self, cpu_limits cpus) {
    int64_t on_host = 1;
    int64_t on_same_cpus = 1;
    for (int64_t rank = 0; rank < self->size; rank++) {
        const Hpd__Worker *peer = self->member.generation->members[rank];
        bool is_neighbour = rank != self->rank && job_shares_host(self, rank);
        on_host += is_neighbour;
        on_same_cpus += is_neighbour && peer->cpu_set == cpus.set_hash;
    }
    if (c->options.threads == 0)
        pool_resize(c, cpus_share(cpus, on_host, on_same_cpus));
}

static void warn_of_mixed_kernels(hp_ctx *c, const job *self) {
    Hpd__Worker *const *members = self->member.generation->members;
    for (int64_t rank = 1; rank < self->size; rank++) {
        if (strcmp(members[rank]->kernels, members[0]->kernels) == 0)
            continue;
        ctx_warn(c,
                 "rank 0 has the kernels %s and rank %d has %s, so the weights will depend on who "
                 "computes what; HP_KERNELS and OPENBLAS_CORETYPE can make them equal",
                 members[0]->kernels, (int)rank, members[rank]->kernels);
        return;
    }
}

static void connect_job(hp_ctx *c, job *self) {
    failure why = {"cannot start ZeroMQ"};
    self->zmq = zmq_ctx_new();
    if (self->zmq)
        zmq_ctx_set(self->zmq, ZMQ_MAX_SOCKETS, (int)self->settings.world_size + OTHER_SOCKETS);
    self->control =
        self->zmq ? control_open(self->zmq, self->settings.daemon, self->settings.timeout, &why)
                  : NULL;
    if (!self->control)
        fail_job(c, &why);
    cpu_limits cpus = cpus_discover();
    if (!ctx_ok(c) || !send_join(c, self, cpus.set_hash) || !take_place(c, self))
        return;
    share_cpus(c, self, cpus);
    if (hp_job_leads(c))
        warn_of_mixed_kernels(c, self);
}

/* Peers may still need what this worker sent last, so unless the job has failed it gets time to go.
 */
static void disconnect(hp_ctx *c, job *self) {
    if (self->control && self->member.seat.token != 0 && !ctx_ok(c))
        control_fail(self->control, c->error.text);
    while (self->errands)
        job_end_errand(c, self, self->errands);
    lanes_close(self->lanes);
    bool is_sound = self->control && control_check(self->control, &(failure){""});
    if (self->member.seat.token != 0) {
        Hpd__Leave leave = HPD__LEAVE__INIT;
        leave.error = c->error.text;
        wire_free(control_call(self->control, WIRE_REQUEST(LEAVE, leave, &leave),
                               HPD__REPLY__BODY_DONE, &(failure){""}));
    }
    links_close(c, &self->links, is_sound ? fmin(self->settings.timeout, LONGEST_LINGER) : 0);
    control_close(self->control);
    wire_free(self->member.generation);
    if (self->zmq)
        TEMP_FAILURE_RETRY(zmq_ctx_term(self->zmq));
    self->zmq = NULL;
    self->control = NULL;
    self->member = (membership){0};
    self->has_left = true;
}

static void finalize(hp_ctx *c, void *object_pointer) {
    job *self = object_pointer;
    disconnect(c, self);
    lanes_destroy(self->lanes);
    while (self->groups) {
        hp_group *gone = self->groups;
        self->groups = gone->next;
        memory_free(c, gone);
    }
    c->job = NULL;
}

hp_status hp_job_join(hp_ctx *c, const hp_job_options *options) {
    if (ctx_ok(c) && c->job)
        ctx_set_error(c, HP_ERROR_STATE, "this context has joined a job already");
    job *self = ctx_ok(c) ? object_create(c, sizeof *self, finalize) : NULL;
    if (!self)
        return hp_check(c);
    c->job = self;
    self->size = 1;
    self->links.mailbox.listener = -1;
    if (settings_resolve(c, options, &self->settings) && *self->settings.daemon)
        connect_job(c, self);
    if (ctx_ok(c))
        open_lanes(c, self);
    object_own(c, self);
    return c->status;
}

void hp_job_leave(hp_ctx *c) {
    if (c && c->job)
        disconnect(c, c->job);
}

int64_t hp_job_rank(const hp_ctx *c) {
    return c && c->job ? c->job->rank : 0;
}

int64_t hp_job_size(const hp_ctx *c) {
    return c && c->job ? c->job->size : 1;
}

const char *hp_job_host(const hp_ctx *c) {
    return c && c->job ? c->job->settings.host : "";
}

bool hp_job_leads(const hp_ctx *c) {
    return c && (c->job ? c->job->rank == 0 : c->status == HP_OK);
}

hp_status hp_job_agree(hp_ctx *c, const char *name, const char *value) {
    if (!text_is_name(name) || !text_is_name(value))
        ctx_set_error(c, HP_ERROR_ARGUMENT,
                      "hp_job_agree takes a name and a value of 1 to %d bytes of printable UTF-8",
                      NAME_SIZE - 1);
    Hpd__Fact fact = HPD__FACT__INIT;
    fact.name = (char *)name;
    fact.value = (char *)value;
    job_tell(c, WIRE_REQUEST(FACT, fact, &fact));
    return hp_check(c);
}
