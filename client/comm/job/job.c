/* What a worker does with the job that it has joined: it calls hpd, turns the job's failures into
 * the context's error, and answers questions about the other workers. */
#include "comm/job/job.h"

#include <string.h>

#include "comm/control/fork_guard.h"
#include "device/gpu.h"
#include "runtime/scoped_text.h"
#include "runtime/thread.h"

bool job_report(hp_ctx *c, const char *message) {
    const control *connection = c->comm->job->control;
    bool is_dismissed = connection && control_state_of(connection) == CONTROL_DISMISSED;
    int64_t rank = c->rank;
    c->rank = is_dismissed ? -1 : rank; /* a dismissal names the rank itself */
    ctx_set_error(c, is_dismissed ? HP_DISMISSED : HP_ERROR_JOB, "%s", message);
    c->rank = rank;
    return false;
}

bool job_is_interrupted(const hp_ctx *c) {
    return c->comm->job && c->comm->job->control &&
           control_state_of(c->comm->job->control) == CONTROL_INTERRUPTED;
}

/* A collective's thread may have noticed the loss first, and then the error is about its call. */
static bool withdraw_for_lost_gpu(hp_ctx *c) {
    const gpu *lost = gpu_find_lost(c);
    if (!lost)
        return false;
    if (c->status != HP_ERROR_DEVICE) {
        hp_error_clear(c);
        ctx_set_error(c, HP_ERROR_DEVICE, "%s", gpu_loss(lost));
    }
    job_spread_error(c, c->comm->job);
    return true;
}

bool job_may_recover(hp_ctx *c) {
    if (withdraw_for_lost_gpu(c))
        return false;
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

bool job_is_inherited(const job *self) {
    return self->control && self->fork_depth != fork_guard_depth();
}

job *job_of(hp_ctx *c) {
    if (!ctx_ok(c))
        return NULL;
    if (!c->comm->job)
        ctx_set_error(c, HP_ERROR_STATE, "this needs a job: call hp_job_join first");
    else if (c->comm->job->has_left)
        ctx_set_error(c, HP_ERROR_STATE, "this worker has left its job");
    else if (job_is_inherited(c->comm->job))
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
    if (!self->control || ctx_ok(c) || c->status == HP_DISMISSED)
        return;
    if (gpu_find_lost(c))
        control_withdraw(self->control, c->error.text);
    else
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

bool job_start_thread(hp_ctx *c, background_thread *self, const char *name, void *(*run)(void *),
                      void *argument) {
    if (!thread_start(&self->thread, name, run, argument))
        return CTX_FAIL(c, HP_ERROR_MEMORY, "cannot start a thread");
    self->next = c->comm->job->background_threads;
    c->comm->job->background_threads = self;
    return true;
}

void job_join_thread(hp_ctx *c, job *owner, background_thread *self) {
    background_thread **link = &owner->background_threads;
    while (*link && *link != self)
        link = &(*link)->next;
    if (!*link)
        return;
    job_spread_error(c, owner);
    pthread_join(self->thread, NULL);
    *link = self->next;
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
