/* hp_work, like PyTorch's Work: a collective call in the background, which the context owns until
 * it is waited for. */
#include "comm/job/work.h"

#include <math.h>
#include <string.h>

#include "comm/collectives/skip.h"
#include "common/clock.h"

struct hp_work {
    object base;
    job *job;                   /* holds a reference */
    communicator *communicator; /* holds a reference to its set */
    call_lists lists;
    collective call;
};

void call_lists_free(hp_ctx *c, call_lists lists) {
    memory_free(c, lists.starts);
    memory_free(c, lists.addresses);
}

/* A context that ends with an error fails its job anyway, and should not wait for peers first. */
static void finalize(hp_ctx *c, void *object_pointer) {
    hp_work *self = object_pointer;
    if (!self->call.is_done)
        job_spread_error(c, self->job);
    communicator_wait(self->communicator, &self->call);
    communicator_set_release(self->communicator->set);
    call_lists_free(c, self->lists);
    object_release(c, self->job);
}

static void fail_with(hp_ctx *c, const communicator *failed) {
    job_report(c, failed->set->why.text);
}

void work_submit(hp_ctx *c, communicator *used, collective *call, call_lists lists, hp_work **out) {
    hp_work *self = out ? object_create(c, sizeof *self, finalize) : NULL;
    bool is_skipped = c->comm->job->skips_collectives;
    if (is_skipped && ctx_ok(c))
        collective_skip(call, &used->exchange.members);
    if (!out && !is_skipped && !communicator_run(used, call))
        fail_with(c, used);
    if (!self) {
        call_lists_free(c, lists);
        return;
    }
    self->job = object_retain(c->comm->job);
    self->communicator = used;
    used->set->references++;
    self->lists = lists;
    self->call = *call;
    if (!is_skipped)
        communicator_start(used, &self->call);
    *out = object_own(c, self);
}

bool hp_work_is_done(const hp_work *work) {
    return !work || work->call.is_done;
}

bool hp_work_watch(hp_work *work, const hp_work_watch_options *given) {
    hp_work_watch_options options = {0};
    if (hp_work_is_done(work))
        return true;
    if (given)
        memcpy(&options, given, given->size < sizeof options ? given->size : sizeof options);
    double deadline = options.timeout > 0 ? clock_monotonic() + options.timeout : INFINITY;
    return communicator_wait_until(work->communicator, &work->call, deadline,
                                   options.has_company != 0);
}

hp_status hp_work_wait(hp_ctx *c, hp_work *work) {
    if (c && work && ctx_ok(c) && object_is_owned(c, work) &&
        !communicator_wait(work->communicator, &work->call))
        fail_with(c, work->communicator);
    object_disown(c, work);
    return hp_check(c);
}
