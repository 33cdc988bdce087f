/* A pool in which the caller works too, and waits only for helpers that took a piece. */
#include "runtime/pool.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/float_mode.h"
#include "runtime/context.h"
#include "runtime/thread.h"

/* Long enough to span the gap between two ops. More would rob the others on a crowded host. */
static const double SPIN_SECONDS = 5e-6;

enum { CACHE_LINE = 64 };

typedef struct posting {
    const pool_work *work;
    char *scratch;
    size_t scratch_stride;
    int hands; /* threads that have joined, and may join */
    int most_hands;
    atomic_int_fast64_t next;
} posting;

static void drain(posting *job, int hand) {
    const pool_work *work = job->work;
    void *scratch = job->scratch ? job->scratch + (size_t)hand * job->scratch_stride : NULL;
    for (int64_t begin; (begin = atomic_fetch_add(&job->next, work->grain)) < work->count;)
        work->task(work->arguments,
                   (piece){begin, min_i64(begin + work->grain, work->count), scratch});
}

static void help_with_open_posting(pool *self) {
    posting *job = self->open;
    if (!job || job->hands == job->most_hands)
        return;
    int hand = job->hands++;
    self->busy++;
    pthread_mutex_unlock(&self->lock);
    drain(job, hand);
    pthread_mutex_lock(&self->lock);
    if (--self->busy == 0)
        pthread_cond_signal(&self->helpers_left);
}

static void *run_helper(void *argument) {
    pool *self = argument;
    float_mode_set(FLOAT_MODE_FLUSH);
    pthread_mutex_lock(&self->lock);
    while (!self->stopping) {
        unsigned seen = self->postings;
        help_with_open_posting(self);
        pthread_mutex_unlock(&self->lock);
        for (double until = clock_monotonic() + SPIN_SECONDS;
             self->postings == seen && clock_monotonic() < until;)
            continue;
        pthread_mutex_lock(&self->lock);
        while (self->postings == seen && !self->stopping)
            pthread_cond_wait(&self->work_posted, &self->lock);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

/* Fewer threads than asked for give the same results, so a failure here is only a warning. */
static void start_helpers(hp_ctx *c) {
    pool *self = &c->pool;
    self->helpers = calloc((size_t)self->threads, sizeof *self->helpers);
    while (self->helpers && self->started + 1 < self->threads &&
           thread_start(&self->helpers[self->started], "hp-pool", run_helper, self))
        self->started++;
    if (self->started + 1 < self->threads)
        ctx_warn(c, "could start only %d of %d threads", self->started + 1, self->threads);
    self->threads = self->started + 1;
}

static void stop_helpers(pool *self) {
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_broadcast(&self->work_posted);
    pthread_mutex_unlock(&self->lock);
    while (self->started > 0)
        pthread_join(self->helpers[--self->started], NULL);
    free(self->helpers);
    self->helpers = NULL;
    self->stopping = false;
}

static void share(pool *self, posting *job) {
    pthread_mutex_lock(&self->lock);
    self->open = job;
    self->postings++;
    pthread_cond_broadcast(&self->work_posted);
    pthread_mutex_unlock(&self->lock);

    drain(job, 0);

    for (double until = clock_monotonic() + SPIN_SECONDS;
         self->busy > 0 && clock_monotonic() < until;)
        continue;
    pthread_mutex_lock(&self->lock);
    self->open = NULL;
    while (self->busy > 0)
        pthread_cond_wait(&self->helpers_left, &self->lock);
    pthread_mutex_unlock(&self->lock);
}

static void *packing_room(hp_ctx *c, size_t bytes) {
    pool *self = &c->pool;
    if (bytes <= self->packing_bytes)
        return self->packing;
    free(self->packing);
    self->packing = aligned_alloc(CACHE_LINE, bytes);
    self->packing_bytes = self->packing ? bytes : 0;
    if (!self->packing)
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory to pack matrices in");
    return self->packing;
}

static bool run_pieces(hp_ctx *c, const pool_work *work) {
    pool *self = &c->pool;
    posting job = {.work = work, .hands = 1};
    job.most_hands = (int)min_i64(self->threads, divide_up(work->count, work->grain));
    if (work->scratch_bytes > 0) {
        job.scratch_stride = (size_t)round_up((int64_t)work->scratch_bytes, CACHE_LINE);
        size_t bytes = job.scratch_stride * (size_t)job.most_hands;
        job.scratch = work->is_packing ? packing_room(c, bytes) : memory_allocate(c, bytes);
        if (!job.scratch)
            return false;
    }
    if (job.most_hands > 1 && self->started == 0)
        start_helpers(c);
    if (job.most_hands > 1)
        share(self, &job);
    else
        drain(&job, 0);
    if (!work->is_packing)
        memory_free(c, job.scratch);
    return true;
}

bool pool_run(hp_ctx *c, const pool_work *work) {
    if (work->count == 0)
        return true;
    float_mode before = float_mode_enter(FLOAT_MODE_FLUSH);
    bool done = true;
    if (work->count <= work->grain && work->scratch_bytes == 0)
        work->task(work->arguments, (piece){0, work->count, NULL});
    else
        done = run_pieces(c, work);
    float_mode_set(before);
    return done;
}

void pool_for(hp_ctx *c, pool_task *task, const void *arguments, int64_t count, int64_t grain) {
    pool_run(c, &(pool_work){task, arguments, count, grain, 0});
}

void pool_init(pool *self) {
    self->threads = 1;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->work_posted, NULL);
    pthread_cond_init(&self->helpers_left, NULL);
}

void pool_resize(hp_ctx *c, int64_t threads) {
    stop_helpers(&c->pool);
    c->pool.threads = (int)min_i64(threads, POOL_MAX_THREADS);
}

void pool_destroy(pool *self) {
    stop_helpers(self);
    free(self->packing);
    pthread_mutex_destroy(&self->lock);
    pthread_cond_destroy(&self->work_posted);
    pthread_cond_destroy(&self->helpers_left);
}
