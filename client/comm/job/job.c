/* Joins and leaves a job, and turns its failures into the context's error. */
#include "comm/job/job.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>
#include <zmq.h>

#include "comm/control/fork_guard.h"
#include "comm/job/active_set.h"
#include "comm/job/group.h"
#include "comm/job/retryable.h"
#include "common/system/resource_limits.h"
#include "runtime/cgroup.h"
#include "runtime/cpus.h"
#include "runtime/scoped_text.h"

static const double LONGEST_LINGER = 10;
enum { SOCKETS_PER_PEER = 3, OTHER_SOCKETS = 16 }; /* a monitor takes two */
enum {
    FILES_TO_JOIN = 20
}; /* two connections to hpd with their monitors, the data and the model */

bool job_report(hp_ctx *c, const char *message) {
    const control *session = c->comm->job->control;
    bool is_dismissed = session && control_state_of(session) == CONTROL_DISMISSED;
    int64_t rank = c->rank;
    c->rank = is_dismissed ? -1 : rank; /* the message has it */
    ctx_set_error(c, is_dismissed ? HP_DISMISSED : HP_ERROR_JOB, "%s", message);
    c->rank = rank;
    return false;
}

bool job_is_interrupted(const hp_ctx *c) {
    return c->comm->job && c->comm->job->control &&
           control_state_of(c->comm->job->control) == CONTROL_INTERRUPTED;
}

bool job_may_recover(hp_ctx *c) {
    if (job_is_interrupted(c))
        return true;
    failure why;
    if (c->status != HP_ERROR_JOB || !c->comm->job->control ||
        !control_has_failed_interrupted(c->comm->job->control, &why))
        return false;
    hp_error_clear(c);
    return job_report(c, why.text);
}

bool job_confirm(const job *self) {
    if (!self->control)
        return true;
    failure why;
    wire_free(control_call(
        self->control, WIRE_REQUEST(HEARTBEAT, heartbeat, &(Hpd__Heartbeat)HPD__HEARTBEAT__INIT),
        HPD__REPLY__BODY_DONE, &why));
    return control_check(self->control, &why);
}

/* Whether this is a forked child, which has none of the job's threads and connections. */
static bool is_inherited(const job *self) {
    return self->control && self->fork_depth != fork_guard_depth();
}

job *job_of(hp_ctx *c) {
    if (!ctx_ok(c))
        return NULL;
    if (!c->comm->job)
        ctx_set_error(c, HP_ERROR_STATE, "this needs a job: call hp_job_join first");
    else if (c->comm->job->has_left)
        ctx_set_error(c, HP_ERROR_STATE, "this worker has left its job");
    else if (is_inherited(c->comm->job))
        ctx_set_error(c, HP_ERROR_STATE,
                      "this process was forked by a worker, and has no part in its job");
    return ctx_ok(c) ? c->comm->job : NULL;
}

Hpd__Reply *job_call(hp_ctx *c, Hpd__Request *request, Hpd__Reply__BodyCase expected) {
    job *self = job_of(c);
    if (!self)
        return NULL;
    failure why;
    Hpd__Reply *answer = control_call(self->control, request, expected, &why);
    if (!answer)
        job_report(c, why.text);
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
    return self &&
           (!self->control || control_check(self->control, &why) || job_report(c, why.text));
}

void job_spread_error(const hp_ctx *c, const job *self) {
    if (self->control && !ctx_ok(c) && c->status != HP_DISMISSED)
        control_fail(self->control, c->error.text);
}

bool job_drain_collectives(hp_ctx *c) {
    const job *self = c->comm->job;
    if (!self || !self->communicators)
        return ctx_ok(c);
    job_spread_error(c, self);
    for (communicator *each = self->communicators->first; each; each = each->next)
        if (!communicator_wait(each, NULL))
            job_report(c, self->communicators->why.text);
    return ctx_ok(c);
}

static bool send_join(hp_ctx *c, job *self) {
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
    join.kernels = (char *)hp_ctx_kernels(c);
    join.cpu_set = cpus_discover().set_hash;
    join.memory_group = cgroup_memory_limit(CGROUP_FILES).group;
    join.min_workers = (uint32_t)self->settings.min_workers;
    join.ticket = (uint64_t)self->settings.ticket;
    join.release = (char *)HP_VERSION;
    join.timeout = self->settings.timeout;
    if (links_prepare(c, &self->links, &self->settings, &join))
        wire_free(job_call(c, WIRE_REQUEST(JOIN, join, &join), HPD__REPLY__BODY_JOINED));
    return ctx_ok(c);
}

const char *job_host_of(const job *self, int64_t place) {
    return place == self->place ? self->settings.host
                                : self->member.generation->members[self->active_ranks[place]]->host;
}

bool job_shares_host(const job *self, int64_t place) {
    return strcmp(job_host_of(self, place), self->settings.host) == 0;
}

bool job_shares_cgroup(const job *self, int64_t place) {
    if (place == self->place)
        return true;
    Hpd__Worker *const *members = self->member.generation->members;
    return job_shares_host(self, place) &&
           members[self->active_ranks[place]]->memory_group == members[self->rank]->memory_group;
}

static bool connect_job(hp_ctx *c, job *self) {
    failure why = {"cannot start ZeroMQ"};
    if (!resource_check_for_zmq(FILES_TO_JOIN, &why) ||
        !contact_locate(&self->settings.daemon, &why))
        return job_report(c, why.text);
    c->comm->joined_by = getpid();
    self->zmq = zmq_ctx_new();
    /* The sockets of one generation may still be closing when the next opens its own. */
    if (self->zmq)
        zmq_ctx_set(self->zmq, ZMQ_MAX_SOCKETS,
                    2 * ((int)self->world_size * SOCKETS_PER_PEER + OTHER_SOCKETS));
    self->control =
        self->zmq ? control_open(self->zmq, &self->settings.daemon, self->settings.timeout, &why)
                  : NULL;
    self->is_seated = self->control ? send_join(c, self) : job_report(c, why.text);
    return self->is_seated;
}

static void say_goodbye(hp_ctx *c, const job *self) {
    Hpd__Leave leave = HPD__LEAVE__INIT;
    if (c->status != HP_DISMISSED)
        leave.error = c->error.text;
    wire_free(control_call(self->control, WIRE_REQUEST(LEAVE, leave, &leave), HPD__REPLY__BODY_DONE,
                           &(failure){""}));
}

/* Peers may still need what this worker sent last, so unless the job has failed it gets time to go.
 */
static void disconnect(hp_ctx *c, job *self) {
    if (self->is_seated)
        job_spread_error(c, self);
    if (self->recovery_handler)
        self->recovery_handler->before_leaving(c, self->recovery_handler);
    while (self->background_threads)
        job_join_thread(c, self, self->background_threads);
    communicator_set_close(self->communicators);
    bool is_sound = self->control && control_check(self->control, &(failure){""});
    if (self->is_seated)
        say_goodbye(c, self);
    crew_leave(c, self, is_sound ? fmin(self->settings.timeout, LONGEST_LINGER) : 0);
    links_destroy(&self->links);
    control_close(self->control);
    wire_free(self->member.generation);
    if (self->zmq)
        TEMP_FAILURE_RETRY(zmq_ctx_term(self->zmq));
    self->zmq = NULL;
    self->control = NULL;
    self->recovery_handler = NULL;
    self->member = (membership){0};
    self->is_seated = false;
    self->has_left = true;
}

static void finalize(hp_ctx *c, void *object_pointer) {
    job *self = object_pointer;
    disconnect(c, self);
    communicator_set_release(self->communicators);
    group_destroy_all(c, self);
    memory_free(c, self->active_ranks);
    c->comm->job = NULL;
}

hp_status hp_job_join(hp_ctx *c, const hp_job_options *options) {
    if (ctx_ok(c) && c->comm->job)
        ctx_set_error(c, HP_ERROR_STATE, "this context has joined a job already");
    job *self = ctx_ok(c) ? object_create(c, sizeof *self, finalize) : NULL;
    if (!self)
        return hp_check(c);
    c->comm->job = self;
    self->size = 1;
    self->fork_depth = fork_guard_depth();
    links_init(&self->links);
    bool has_daemon =
        settings_resolve(c, options, &self->settings) && *self->settings.daemon.endpoint;
    self->world_size = has_daemon ? self->settings.world_size : 1;
    self->active_ranks =
        ctx_ok(c) ? memory_array(c, (size_t)self->world_size, sizeof *self->active_ranks) : NULL;
    if (self->active_ranks && (!has_daemon || connect_job(c, self)))
        crew_enter_first(c, self);
    c->comm->has_found_job_stopped = c->status == HP_DISMISSED && hp_job_is_stopped(c);
    object_own(c, self);
    return c->status;
}

void hp_job_leave(hp_ctx *c) {
    if (c && c->comm->job && !is_inherited(c->comm->job))
        disconnect(c, c->comm->job);
}

int64_t hp_job_rank(const hp_ctx *c) {
    return c && c->comm->job ? c->comm->job->rank : 0;
}

int64_t hp_job_size(const hp_ctx *c) {
    if (!c || !c->comm->job)
        return 1;
    return job_is_outside(c) ? c->comm->job->world_size : c->comm->job->size;
}

bool hp_job_is_newcomer(const hp_ctx *c) {
    return c && job_is_outside(c);
}

bool hp_job_is_stopped(const hp_ctx *c) {
    const job *self = c ? c->comm->job : NULL;
    if (!self)
        return c && c->comm->has_found_job_stopped;
    return self->is_stopped || (self->control && control_outcome_of(self->control).is_stopped);
}

const char *hp_job_host(const hp_ctx *c) {
    return c && c->comm->job ? c->comm->job->settings.host : "";
}

bool hp_job_leads(const hp_ctx *c) {
    return c &&
           (c->comm->job ? !job_is_outside(c) && c->comm->job->place == 0 : c->status == HP_OK);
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

const char *hp_job_agreed(hp_ctx *c, const char *name) {
    if (!ctx_require(c, name, "the name") || !job_of(c) || !c->comm->job->control)
        return "";
    Hpd__Lookup lookup = HPD__LOOKUP__INIT;
    lookup.name = (char *)name;
    lookup.is_fact = true;
    Hpd__Reply *answer = job_call(c, WIRE_REQUEST(LOOKUP, lookup, &lookup), HPD__REPLY__BODY_FOUND);
    const Hpd__Fact *fact = answer ? answer->found->fact : NULL;
    const char *value = fact ? scoped_text_copy(c, fact->value) : "";
    wire_free(answer);
    return value;
}
