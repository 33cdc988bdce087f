/* Queues calls, runs them, and spreads their failures. */
#include "comm/collectives/communicator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "comm/control/long_wait.h"
#include "common/clock.h"
#include "common/system/resource_limits.h"
#include "runtime/thread.h"

/* Up to this, the root of a broadcast sends all of it to everyone. */
static const size_t SMALL_BROADCAST_BYTES = 256 * KIB;

communicator_set *communicator_set_create(const transport_links *over, control *session,
                                          int64_t world_size, double timeout, double grace) {
    communicator_set *self = malloc(sizeof *self);
    atomic_int_fast64_t *delays = calloc((size_t)world_size, sizeof *delays);
    if (!self || !delays) {
        free(self);
        free(delays);
        return NULL;
    }
    *self = (communicator_set){.links = over,
                               .control = session,
                               .timeout = timeout,
                               .grace = grace,
                               .world_size = world_size,
                               .delays = delays,
                               .references = 1,
                               .generation = over->generation ? over->generation->counter : 0,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .call_ended = PTHREAD_COND_INITIALIZER};
    return self;
}

static void destroy_lane(communicator *self) {
    fold_plan_destroy(&self->plan);
    exchange_destroy(&self->exchange);
    pthread_cond_destroy(&self->has_work);
    free(self);
}

void communicator_set_close(communicator_set *self) {
    if (!self)
        return;
    for (communicator *each = self->first; each; each = each->next)
        communicator_wait(each, NULL);
    pthread_mutex_lock(&self->lock);
    self->is_closing = true;
    pthread_mutex_unlock(&self->lock);
    for (communicator *each = self->first; each; each = each->next) {
        pthread_cond_signal(&each->has_work);
        if (each->has_thread)
            pthread_join(each->thread, NULL);
        each->has_thread = false;
    }
}

void communicator_set_wake(void *self) {
    switchboard *remote = ((communicator_set *)self)->links->switchboard;
    if (remote)
        inbox_wake(switchboard_inbox(remote));
}

void communicator_set_release(communicator_set *self) {
    if (!self || --self->references > 0)
        return;
    while (self->first) {
        communicator *gone = self->first;
        self->first = gone->next;
        destroy_lane(gone);
    }
    pthread_cond_destroy(&self->call_ended);
    pthread_mutex_destroy(&self->lock);
    free(self->delays);
    free(self);
}

communicator *communicator_set_find(const communicator_set *self, uint64_t key) {
    communicator *found = self->first;
    while (found && found->exchange.members.communicator_id != key)
        found = found->next;
    return found;
}

communicator *communicator_set_add(communicator_set *self, const roster *members, failure *why) {
    if (self->count == SEGMENT_MAX_LANES) {
        failure_format(why, "a worker can use up to %d groups and pairs of a sender and a receiver",
                       SEGMENT_MAX_LANES);
        return NULL;
    }
    failure_format(why, "out of memory");
    size_t rank_bytes = (size_t)members->count * sizeof *members->ranks;
    communicator *added = calloc(1, sizeof *added + rank_bytes);
    if (!added)
        return NULL;
    roster own = *members;
    own.ranks = memcpy(added->ranks, members->ranks, rank_bytes);
    added->home = self;
    pthread_cond_init(&added->has_work, NULL);
    added->exchange.watch =
        (watch){.control = self->control, .delays = self->delays, .why = &added->why};
    if (!exchange_init(&added->exchange, &own, self->links, why) ||
        !fold_plan_init(&added->plan, &added->exchange)) {
        destroy_lane(added);
        return NULL;
    }
    pthread_mutex_lock(&self->lock);
    added->next = self->first;
    self->first = added;
    self->count++;
    pthread_mutex_unlock(&self->lock);
    return added;
}

static bool is_better_folded(const communicator *self, const signature *call) {
    const roster *members = &self->exchange.members;
    if (call->kind == HPD__CALL__KIND__ALL_GATHER)
        return self->plan.has_two_levels;
    if (call->kind != HPD__CALL__KIND__BROADCAST)
        return call->terms > 0;
    size_t sent = (size_t)call->count * dtype_size(call->dtype);
    return members->route == HPD__ROUTE__DIRECT && members->count > 2 &&
           sent > SMALL_BROADCAST_BYTES / (size_t)members->count;
}

static bool carry_out(communicator *self, const collective *call) {
    exchange *x = &self->exchange;
    bool is_brokered = x->members.route == HPD__ROUTE__BROKER;
    exchange_begin(x, &call->signature);
    if (x->has_failed || (is_brokered && call->signature.kind == HPD__CALL__KIND__BARRIER))
        return exchange_end(x);
    if (call->signature.kind == HPD__CALL__KIND__BARRIER)
        exchange_round(x);
    else if (is_brokered && signature_is_summed(&call->signature))
        brokered_run(x, call);
    else if (is_better_folded(self, &call->signature))
        fold_run(x, &self->plan, call);
    else
        shuffle_run(x, call);
    return exchange_end(x);
}

/* Calls that do not fit fail the job, where new links may mend anything else. It leaves the first
 * cause in the lane's `why`. */
static void spread_failure(communicator *self, const collective *call) {
    const roster *members = &self->exchange.members;
    uint32_t rank = members->ranks[members->self];
    failure own = self->why;
    if (!self->exchange.is_mismatch)
        failure_format(&self->why, "rank %u, in %s, %s", rank,
                       signature_describe(&call->signature, members->communicator_id, rank).text,
                       own.text);
    if (!self->home->control)
        return;
    (self->exchange.is_mismatch ? control_fail : control_break_link)(self->home->control,
                                                                     self->why.text);
    control_check(self->home->control, &self->why);
}

/* The lock is held before and after. */
static void end_first(communicator *self, bool succeeded) {
    communicator_set *home = self->home;
    collective *call = self->first;
    if (!succeeded && !home->has_failed)
        home->why = self->why;
    home->has_failed = home->has_failed || !succeeded;
    self->first = call->next;
    call->has_failed = !succeeded;
    atomic_store_explicit(&call->is_done, true, memory_order_release);
}

/* Likewise. A thread that `is_eager` would otherwise only wait. */
static void run_first(communicator *self, bool is_eager) {
    communicator_set *home = self->home;
    collective *call = self->first;
    bool succeeded = !home->has_failed;
    if (succeeded) {
        self->is_busy = true;
        self->exchange.watch.is_eager = is_eager;
        self->exchange.watch.patience =
            (call->timeout > 0 ? call->timeout : home->timeout) + home->grace;
        pthread_mutex_unlock(&home->lock);
        succeeded =
            (!home->control || control_check(home->control, &self->why)) && carry_out(self, call);
        if (!succeeded)
            spread_failure(self, call);
        pthread_mutex_lock(&home->lock);
        self->is_busy = false;
    }
    end_first(self, succeeded);
    pthread_cond_broadcast(&home->call_ended);
    if (is_eager && self->first)
        pthread_cond_signal(&self->has_work);
}

static void *serve(void *argument) {
    communicator *self = argument;
    communicator_set *home = self->home;
    pthread_mutex_lock(&home->lock);
    while (!home->is_closing) {
        if (self->first && !self->is_busy)
            run_first(self, false);
        else
            pthread_cond_wait(&self->has_work, &home->lock);
    }
    pthread_mutex_unlock(&home->lock);
    return NULL;
}

static void append(communicator *self, collective *call) {
    call->signature.sequence = self->calls++;
    call->next = NULL;
    atomic_store_explicit(&call->is_done, false, memory_order_relaxed);
    *(self->first ? &self->last->next : &self->first) = call;
    self->last = call;
}

/* False once the deadline has passed. */
static bool sleep_until_a_call_ends(communicator *self, double deadline) {
    communicator_set *home = self->home;
    _Atomic double *awaited_since = &self->exchange.watch.awaited_since;
    if (*awaited_since == 0)
        *awaited_since = clock_monotonic();
    double wakes_at = fmin(deadline, clock_monotonic() + LONG_WAIT_NAP_SECONDS);
    struct timespec until = clock_to_timespec(wakes_at);
    if (pthread_cond_clockwait(&home->call_ended, &home->lock, CLOCK_MONOTONIC, &until) == 0)
        return true;
    pthread_mutex_unlock(&home->lock);
    long_wait_check(*awaited_since);
    pthread_mutex_lock(&home->lock);
    return wakes_at < deadline;
}

/* The lock is held. */
static void wait_for(communicator *self, const collective *call, double deadline,
                     bool has_company) {
    communicator_set *home = self->home;
    if (!has_company) {
        home->awaited = self;
        home->awaited_call = call;
    }
    self->waiters++;
    while (self->first && !(call && call->is_done)) {
        if (self->first->is_deferred && !self->is_busy)
            run_first(self, true);
        else if (!sleep_until_a_call_ends(self, deadline))
            break;
    }
    if (--self->waiters == 0)
        atomic_store_explicit(&self->exchange.watch.awaited_since, 0, memory_order_relaxed);
    if (!has_company)
        home->awaited = NULL;
}

bool communicator_run(communicator *self, collective *call) {
    communicator_set *home = self->home;
    call->is_deferred = true;
    pthread_mutex_lock(&home->lock);
    append(self, call);
    wait_for(self, call, INFINITY, false);
    pthread_mutex_unlock(&home->lock);
    call->is_deferred = false; /* it may be started again */
    return !call->has_failed;
}

bool communicator_run_exclusive(communicator *self, collective *call, failure *why) {
    communicator_set *home = self->home;
    pthread_mutex_lock(&home->lock);
    append(self, call);
    run_first(self, false);
    if (call->has_failed)
        *why = home->why;
    pthread_mutex_unlock(&home->lock);
    return !call->has_failed;
}

static void enqueue(communicator *self, collective *call) {
    pthread_mutex_lock(&self->home->lock);
    append(self, call);
    pthread_mutex_unlock(&self->home->lock);
}

void communicator_start(communicator *self, collective *call) {
    if (self->exchange.members.count == 1) {
        communicator_run(self, call);
        return;
    }
    if (call->is_deferred) {
        enqueue(self, call);
        return;
    }
    if (!self->has_thread)
        self->has_thread = thread_start(&self->thread, "hp-collectives", serve, self);
    if (!self->has_thread) {
        failure_format(&self->why, "cannot start a thread%s",
                       resource_describe_memory_limits().text);
        spread_failure(self, call);
        communicator_run(self, call);
        return;
    }
    enqueue(self, call);
    pthread_cond_signal(&self->has_work);
}

bool communicator_wait(communicator *self, const collective *call) {
    if (call && call->is_done)
        return !call->has_failed;
    pthread_mutex_lock(&self->home->lock);
    wait_for(self, call, INFINITY, false);
    bool succeeded = call ? !call->has_failed : !self->home->has_failed;
    pthread_mutex_unlock(&self->home->lock);
    return succeeded;
}

bool communicator_wait_until(communicator *self, const collective *call, double deadline,
                             bool has_company) {
    pthread_mutex_lock(&self->home->lock);
    wait_for(self, call, deadline, has_company);
    pthread_mutex_unlock(&self->home->lock);
    return call->is_done;
}

bool communicator_is_idle(communicator *self, uint64_t *sequence) {
    pthread_mutex_lock(&self->home->lock);
    bool is_idle = !self->first;
    *sequence = self->calls;
    pthread_mutex_unlock(&self->home->lock);
    return is_idle;
}
