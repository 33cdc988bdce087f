/* Queues a communicator's calls, runs them in order, and reports their failures to the job. It also
 * keeps the set of all communicators, and describes their progress to hpd. */
#include "comm/collectives/communicator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "comm/collectives/algorithm.h"
#include "comm/control/long_wait.h"
#include "comm/transport/shm/segment.h"
#include "comm/transport/socket_set.h"
#include "common/clock.h"
#include "common/system/resource_limits.h"
#include "device/gpu.h"
#include "runtime/thread.h"

enum { DELAYS_REPORTED = 4 };
static const double MICROSECONDS = 1e6;

communicator_set *communicator_set_create(const transport_links *links, control *session,
                                          int64_t world_size, double timeout, double grace) {
    communicator_set *self = malloc(sizeof *self);
    atomic_int_fast64_t *delays = calloc((size_t)world_size, sizeof *delays);
    if (!self || !delays) {
        free(self);
        free(delays);
        return NULL;
    }
    *self = (communicator_set){.links = links,
                               .control = session,
                               .timeout = timeout,
                               .grace = grace,
                               .world_size = world_size,
                               .delays = delays,
                               .references = 1,
                               .generation = links->generation ? links->generation->counter : 0,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .call_ended = PTHREAD_COND_INITIALIZER};
    return self;
}

static void destroy_communicator(communicator *self) {
    all_reduce_plan_destroy(&self->plan);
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

void communicator_set_wake(void *set) {
    const communicator_set *self = set;
    if (self->links->sockets)
        receive_queue_wake(&self->links->sockets->queue);
}

void communicator_set_release(communicator_set *self) {
    if (!self || --self->references > 0)
        return;
    while (self->first) {
        communicator *gone = self->first;
        self->first = gone->next;
        destroy_communicator(gone);
    }
    pthread_cond_destroy(&self->call_ended);
    pthread_mutex_destroy(&self->lock);
    free(self->delays);
    free(self);
}

communicator *communicator_set_find(const communicator_set *self, uint64_t communicator_id) {
    communicator *found = self->first;
    while (found && found->exchange.members.communicator_id != communicator_id)
        found = found->next;
    return found;
}

communicator *communicator_set_add(communicator_set *self, const member_list *members,
                                   failure *why) {
    if (self->count == SHM_SEGMENT_MAX_RINGS) {
        failure_format(why, "a worker can use up to %d groups and pairs of a sender and a receiver",
                       SHM_SEGMENT_MAX_RINGS);
        return NULL;
    }
    failure_format(why, "out of memory");
    size_t rank_bytes = (size_t)members->count * sizeof *members->ranks;
    communicator *added = calloc(1, sizeof *added + rank_bytes);
    if (!added)
        return NULL;
    member_list own = *members;
    own.ranks = memcpy(added->ranks, members->ranks, rank_bytes);
    added->set = self;
    pthread_cond_init(&added->has_work, NULL);
    added->exchange.watchdog =
        (watchdog){.control = self->control, .delays = self->delays, .why = &added->why};
    if (!exchange_init(&added->exchange, &own, self->links, why) ||
        !all_reduce_plan_init(&added->plan, &added->exchange)) {
        destroy_communicator(added);
        return NULL;
    }
    pthread_mutex_lock(&self->lock);
    added->next = self->first;
    self->first = added;
    self->count++;
    pthread_mutex_unlock(&self->lock);
    return added;
}

/* Calls that differ fail the job. Any other failure only ends the generation, as new links may mend
 * it. This leaves the job's first cause in the communicator's `why`. */
static void report_failure(communicator *self, const collective *call) {
    const member_list *members = &self->exchange.members;
    uint32_t rank = members->ranks[members->self];
    failure own = self->why;
    if (!self->exchange.is_mismatch)
        failure_format(&self->why, "rank %u, in %s, %s", rank,
                       signature_describe(&call->signature, members->communicator_id, rank).text,
                       own.text);
    if (!self->set->control)
        return;
    if (self->exchange.is_mismatch)
        control_fail(self->set->control, self->why.text);
    else
        control_break_link(self->set->control, self->why.text);
    control_check(self->set->control, &self->why);
}

/* Takes the first call off the queue. The set's lock is held. */
static void end_first(communicator *self, bool succeeded) {
    communicator_set *set = self->set;
    collective *call = self->first;
    if (!succeeded && !set->has_failed)
        set->why = self->why;
    set->has_failed = set->has_failed || !succeeded;
    self->first = call->next;
    call->has_failed = !succeeded;
    atomic_store_explicit(&call->is_done, true, memory_order_release);
}

static bool await_input(communicator *self, const collective *call) {
    return !call->awaited_event || gpu_event_wait_in_background(call->awaited_event, &self->why);
}

/* Runs the first call. The set's lock is held before and after. A thread that `is_foreground` is
 * the program's, which would otherwise only wait. */
static void run_first(communicator *self, bool is_foreground) {
    communicator_set *set = self->set;
    collective *call = self->first;
    bool succeeded = !set->has_failed;
    if (succeeded) {
        self->is_busy = true;
        self->exchange.watchdog.is_foreground = is_foreground;
        self->exchange.watchdog.timeout =
            (call->timeout > 0 ? call->timeout : set->timeout) + set->grace;
        pthread_mutex_unlock(&set->lock);
        succeeded = await_input(self, call) &&
                    (!set->control || control_check(set->control, &self->why)) &&
                    algorithm_run(&self->exchange, &self->plan, call);
        if (!succeeded)
            report_failure(self, call);
        pthread_mutex_lock(&set->lock);
        self->is_busy = false;
    }
    end_first(self, succeeded);
    pthread_cond_broadcast(&set->call_ended);
    if (is_foreground && self->first)
        pthread_cond_signal(&self->has_work);
}

/* The communicator's own thread. */
static void *run_queue(void *argument) {
    communicator *self = argument;
    communicator_set *set = self->set;
    pthread_mutex_lock(&set->lock);
    while (!set->is_closing) {
        if (self->first && !self->is_busy)
            run_first(self, false);
        else
            pthread_cond_wait(&self->has_work, &set->lock);
    }
    pthread_mutex_unlock(&set->lock);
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
    communicator_set *set = self->set;
    _Atomic double *awaited_since = &self->exchange.watchdog.awaited_since;
    if (*awaited_since == 0)
        *awaited_since = clock_monotonic();
    double wakes_at = fmin(deadline, clock_monotonic() + LONG_WAIT_NAP_SECONDS);
    struct timespec until = clock_to_timespec(wakes_at);
    if (pthread_cond_clockwait(&set->call_ended, &set->lock, CLOCK_MONOTONIC, &until) == 0)
        return true;
    pthread_mutex_unlock(&set->lock);
    long_wait_check(*awaited_since);
    pthread_mutex_lock(&set->lock);
    return wakes_at < deadline;
}

/* Waits for a call, or with NULL for all, and runs the deferred ones. The set's lock is held. */
static void wait_for(communicator *self, const collective *call, double deadline,
                     bool has_company) {
    communicator_set *set = self->set;
    if (!has_company) {
        set->awaited = self;
        set->awaited_call = call;
    }
    self->waiters++;
    while (self->first && !(call && call->is_done)) {
        if (self->first->is_deferred && !self->is_busy)
            run_first(self, true);
        else if (!sleep_until_a_call_ends(self, deadline))
            break;
    }
    if (--self->waiters == 0)
        atomic_store_explicit(&self->exchange.watchdog.awaited_since, 0, memory_order_relaxed);
    if (!has_company)
        set->awaited = NULL;
}

bool communicator_run(communicator *self, collective *call) {
    communicator_set *set = self->set;
    call->is_deferred = true;
    pthread_mutex_lock(&set->lock);
    append(self, call);
    wait_for(self, call, INFINITY, false);
    pthread_mutex_unlock(&set->lock);
    call->is_deferred = false; /* it may be started again */
    return !call->has_failed;
}

bool communicator_run_exclusive(communicator *self, collective *call, failure *why) {
    communicator_set *set = self->set;
    pthread_mutex_lock(&set->lock);
    append(self, call);
    run_first(self, false);
    if (call->has_failed)
        *why = set->why;
    pthread_mutex_unlock(&set->lock);
    return !call->has_failed;
}

static void enqueue(communicator *self, collective *call) {
    pthread_mutex_lock(&self->set->lock);
    append(self, call);
    pthread_mutex_unlock(&self->set->lock);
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
        self->has_thread = thread_start(&self->thread, "hp-collectives", run_queue, self);
    if (!self->has_thread) {
        failure_format(&self->why, "cannot start a thread%s",
                       resource_describe_memory_limits().text);
        report_failure(self, call);
        communicator_run(self, call);
        return;
    }
    enqueue(self, call);
    pthread_cond_signal(&self->has_work);
}

bool communicator_wait(communicator *self, const collective *call) {
    if (call && call->is_done)
        return !call->has_failed;
    pthread_mutex_lock(&self->set->lock);
    wait_for(self, call, INFINITY, false);
    bool succeeded = call ? !call->has_failed : !self->set->has_failed;
    pthread_mutex_unlock(&self->set->lock);
    return succeeded;
}

bool communicator_wait_until(communicator *self, const collective *call, double deadline,
                             bool has_company) {
    pthread_mutex_lock(&self->set->lock);
    wait_for(self, call, deadline, has_company);
    pthread_mutex_unlock(&self->set->lock);
    return call->is_done;
}

bool communicator_probe(communicator *self, int32_t member, bool *has_begun, failure *why) {
    pthread_mutex_lock(&self->set->lock);
    bool is_idle = !self->first;
    uint64_t sequence = self->calls;
    pthread_mutex_unlock(&self->set->lock);
    *has_begun = false;
    if (!is_idle || exchange_probe(&self->exchange, member, sequence, has_begun))
        return true;
    *why = self->why;
    return false;
}

/* Room for what a Progress says of one communicator. */
typedef struct communicator_report {
    Hpd__CallCount count;
    Hpd__Wait wait;
    Hpd__Call call;
} communicator_report;

static void describe_communicator(Hpd__Progress *progress, communicator_report *room,
                                  const communicator *described, double now) {
    const communicator_set *set = described->set;
    hpd__call_count__init(&room->count);
    room->count.communicator_id = described->exchange.members.communicator_id;
    room->count.calls = described->calls;
    progress->communicators[progress->n_communicators++] = &room->count;
    if (!described->first)
        return;
    double since = described->exchange.watchdog.since;
    room->call = signature_to_call(&described->first->signature);
    hpd__wait__init(&room->wait);
    room->wait.communicator_id = room->count.communicator_id;
    room->wait.call = &room->call;
    room->wait.seconds = since > 0 ? now - since : 0;
    room->wait.peer = since > 0 ? described->exchange.watchdog.peer : WATCHDOG_NO_PEER;
    room->wait.blocks =
        set->awaited == described && !(set->awaited_call && set->awaited_call->is_done);
    room->wait.is_awaited = described->waiters > 0;
    room->wait.timeout = described->first->timeout;
    progress->waits[progress->n_waits++] = &room->wait;
}

/* Lists the ranks that have caused the longest delays, in falling order, and gives their count. */
static size_t find_delays(const communicator_set *self, Hpd__Delay largest[DELAYS_REPORTED + 1]) {
    size_t count = 0;
    for (uint32_t rank = 0; rank < self->world_size; rank++) {
        Hpd__Delay delay = HPD__DELAY__INIT;
        delay.rank = rank;
        delay.seconds = (double)self->delays[rank] / MICROSECONDS;
        size_t place = count;
        for (; place > 0 && largest[place - 1].seconds < delay.seconds; place--)
            largest[place] = largest[place - 1];
        largest[place] = delay;
        count += count < DELAYS_REPORTED && delay.seconds > 0;
    }
    return count;
}

double communicator_set_sum_delays(const communicator_set *self) {
    int64_t total = 0;
    for (uint32_t rank = 0; self && rank < self->world_size; rank++)
        total += self->delays[rank];
    return (double)total / MICROSECONDS;
}

Hpd__Progress *communicator_set_report_progress(void *set) {
    communicator_set *self = set;
    Hpd__Delay largest[DELAYS_REPORTED + 1];
    Hpd__Delay *delays[DELAYS_REPORTED];
    Hpd__Progress progress = HPD__PROGRESS__INIT;
    progress.generation = self->generation;
    progress.reaches_peers = self->links->reaches_peers;
    progress.delays = delays;
    progress.n_delays = find_delays(self, largest);
    for (size_t i = 0; i < DELAYS_REPORTED; i++)
        delays[i] = &largest[i];

    pthread_mutex_lock(&self->lock);
    communicator_report *room = calloc(self->count + 1, sizeof *room);
    progress.communicators = calloc(self->count + 1, sizeof(Hpd__CallCount *));
    progress.waits = calloc(self->count + 1, sizeof(Hpd__Wait *));
    bool has_memory = room && progress.communicators && progress.waits;
    double now = clock_monotonic();
    for (const communicator *each = self->first; has_memory && each; each = each->next)
        describe_communicator(&progress, &room[progress.n_communicators], each, now);
    Hpd__Progress *copy = has_memory ? wire_copy(&progress.base) : NULL;
    pthread_mutex_unlock(&self->lock);
    free(room);
    free(progress.communicators);
    free(progress.waits);
    return copy;
}
