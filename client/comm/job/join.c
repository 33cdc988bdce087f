/* hp_job_join and hp_job_leave: connects to hpd, takes a rank slot in the job, and gives it up. */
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
#include "common/arithmetic.h"
#include "common/system/cgroup.h"
#include "common/system/resource_limits.h"
#include "device/gpu.h"
#include "runtime/cpus.h"

static const double LONGEST_LINGER_SECONDS = 10;
enum {
    SOCKETS_PER_PEER = 3, /* its monitor takes two */
    OTHER_SOCKETS = 16,
    FILES_TO_JOIN = 20 /* two connections to hpd with their monitors, the data and the model */
};

/* Names the context's GPU, if it has one. `model` has to last as long as the message. */
static void describe_device(const hp_ctx *c, Hpd__Join *join, phrase *model) {
    const gpu *own = c->mode.default_device->gpu;
    if (!own)
        return;
    *model =
        phrase_format("%s", *own->properties.model.text ? own->properties.model.text : "unnamed");
    text_make_printable(model->text, strlen(model->text), "");
    join->device = (char *)own->device.name;
    join->device_model = model->text;
    join->device_memory = (uint64_t)own->properties.memory_bytes;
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
    join.arithmetic = ARITHMETIC_VERSION;
    join.timeout = self->settings.timeout;
    phrase model;
    describe_device(c, &join, &model);
    if (links_prepare(c, &self->links, &self->settings, &join))
        wire_free(job_call(c, WIRE_REQUEST(JOIN, join, &join), HPD__REPLY__BODY_JOINED));
    return ctx_ok(c);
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
    self->has_rank_slot = self->control ? send_join(c, self) : job_report(c, why.text);
    return self->has_rank_slot;
}

static void send_leave(hp_ctx *c, const job *self) {
    Hpd__Leave leave = HPD__LEAVE__INIT;
    if (c->status != HP_DISMISSED)
        leave.error = c->error.text;
    const gpu *lost = gpu_find_lost(c);
    phrase fate = phrase_format("has lost its device %s", lost ? lost->device.name : "");
    if (lost)
        leave.loss = fate.text;
    wire_free(control_call(self->control, WIRE_REQUEST(LEAVE, leave, &leave), HPD__REPLY__BODY_DONE,
                           &(failure){""}));
}

/* Peers may still need what this worker sent last, so in a sound job that gets time to go. */
static void disconnect(hp_ctx *c, job *self) {
    if (self->has_rank_slot)
        job_spread_error(c, self);
    if (self->recovery_handler)
        self->recovery_handler->before_leaving(c, self->recovery_handler);
    while (self->background_threads)
        job_join_thread(c, self, self->background_threads);
    communicator_set_close(self->communicators);
    bool is_sound = self->control && control_check(self->control, &(failure){""});
    if (self->has_rank_slot)
        send_leave(c, self);
    active_set_leave(c, self, is_sound ? fmin(self->settings.timeout, LONGEST_LINGER_SECONDS) : 0);
    links_destroy(&self->links);
    control_close(self->control);
    wire_free(self->member.generation);
    if (self->zmq)
        TEMP_FAILURE_RETRY(zmq_ctx_term(self->zmq));
    self->zmq = NULL;
    self->control = NULL;
    self->recovery_handler = NULL;
    self->member = (membership){0};
    self->has_rank_slot = false;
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
        active_set_enter_first(c, self);
    c->comm->has_found_job_stopped = c->status == HP_DISMISSED && hp_job_is_stopped(c);
    object_own(c, self);
    return c->status;
}

void hp_job_leave(hp_ctx *c) {
    if (c && c->comm->job && !job_is_inherited(c->comm->job))
        disconnect(c, c->comm->job);
}
