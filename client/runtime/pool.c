/* The thread pool. The caller works too, and waits only for the helper threads that took a
 * piece. */
#include "runtime/pool.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common/clock.h"
#include "common/float_mode.h"
#include "common/system/resource_limits.h"
#include "runtime/context.h"
#include "runtime/thread.h"

/* A waiting thread spins for SPIN_SECONDS, offers its core to others until YIELD_SECONDS, and then
 * sleeps. Waking it takes longer than many ops do, and spinning for longer would rob others on a
 * crowded host. */
static const double SPIN_SECONDS = 5e-6;
static const double YIELD_SECONDS = 200e-6;

enum { CACHE_LINE = 64 };

/* A thread, the caller's being the first, and what is left of its share of the pieces. */
typedef struct thread_share {
    _Alignas(CACHE_LINE) atomic_int_fast64_t next;
    int64_t end;
    pool *parent;
    pthread_t thread;
} thread_share;

typedef struct pool_job {
    const pool_work *work;
    char *scratch;
    size_t scratch_stride;
    int thread_count;  /* the threads that take part */
    char *fresh_pages; /* the arena's next huge pages, one for each of the first threads */
    int fresh_count;
} pool_job;

static void run_piece(const pool_job *job, int64_t own, int64_t number) {
    const pool_work *work = job->work;
    int64_t begin = number * work->grain;
    void *scratch = job->scratch ? job->scratch + (size_t)own * job->scratch_stride : NULL;
    work->task(work->arguments, (piece){.begin = begin,
                                        .end = min_i64(begin + work->grain, work->count),
                                        .scratch = scratch});
}

/* Work stealing: a thread runs its own share first, which its cache is likely to hold from the op
 * before, and then helps with the others. */
static void run_shares(const pool *self, const pool_job *job, int64_t own) {
    if (own < job->fresh_count)
        madvise(job->fresh_pages + own * HUGE_PAGE, HUGE_PAGE, MADV_POPULATE_WRITE);
    for (int64_t i = 0; i < job->thread_count; i++) {
        thread_share *owner = &self->shares[(own + i) % job->thread_count];
        for (int64_t number; (number = owner->next++) < owner->end;)
            run_piece(job, own, number);
    }
}

static void await_change(pool *self, pool_signal *watched, unsigned seen) {
    double started = clock_monotonic();
    for (double waited = 0; watched->value == seen && waited < YIELD_SECONDS;) {
        if (waited > SPIN_SECONDS)
            sched_yield();
        waited = clock_monotonic() - started;
    }
    if (watched->value != seen)
        return;
    pthread_mutex_lock(&self->lock);
    watched->sleepers++;
    while (watched->value == seen)
        pthread_cond_wait(&watched->changed, &self->lock);
    watched->sleepers--;
    pthread_mutex_unlock(&self->lock);
}

static void change(pool *self, pool_signal *watched, int by) {
    watched->value += (unsigned)by;
    if (watched->sleepers == 0)
        return;
    pthread_mutex_lock(&self->lock);
    pthread_cond_broadcast(&watched->changed);
    pthread_mutex_unlock(&self->lock);
}

static void *run_helper(void *argument) {
    const thread_share *own = argument;
    pool *self = own->parent;
    float_mode_set(FLOAT_MODE_IEEE);
    for (unsigned seen = self->jobs_posted.value; !self->stopping; seen = self->jobs_posted.value) {
        change(self, &self->busy, 1);
        const pool_job *job = self->current_job;
        if (job && own - self->shares < job->thread_count)
            run_shares(self, job, own - self->shares);
        change(self, &self->busy, -1);
        await_change(self, &self->jobs_posted, seen);
    }
    return NULL;
}

/* Fewer threads than asked for give the same results, so a failure here is only a warning. */
static void start_helpers(hp_ctx *c) {
    pool *self = &c->pool;
    self->shares = aligned_alloc(CACHE_LINE, (size_t)self->threads * sizeof *self->shares);
    for (; self->shares && self->started + 1 < self->threads; self->started++) {
        thread_share *helper = &self->shares[self->started + 1];
        helper->parent = self;
        if (!thread_start(&helper->thread, "hp-pool", run_helper, helper))
            break;
    }
    if (self->started + 1 < self->threads)
        ctx_warn(c, "could start only %d of %d threads; see ulimit -u and the cgroup's pids.max%s",
                 self->started + 1, self->threads, resource_describe_memory_limits().text);
    self->threads = self->started + 1;
}

static void stop_helpers(pool *self) {
    self->stopping = true;
    change(self, &self->jobs_posted, 1);
    for (; self->started > 0; self->started--)
        pthread_join(self->shares[self->started].thread, NULL);
    free(self->shares);
    self->shares = NULL;
    self->stopping = false;
}

static void run_on_threads(pool *self, const pool_job *job, int64_t pieces) {
    for (int i = 0; i < job->thread_count; i++) {
        self->shares[i].next = pieces * i / job->thread_count;
        self->shares[i].end = pieces * (i + 1) / job->thread_count;
    }
    self->current_job = job;
    change(self, &self->jobs_posted, 1);
    run_shares(self, job, 0);
    self->current_job = NULL;
    for (unsigned busy; (busy = self->busy.value) > 0;)
        await_change(self, &self->busy, busy);
}

/* On small pages, which lie anywhere in memory, a packed block would collide with itself in the L2
 * cache. */
static void *packing_buffer(hp_ctx *c, size_t bytes) {
    pool *self = &c->pool;
    if (bytes <= self->packing_bytes)
        return self->packing;
    free(self->packing);
    bytes = (size_t)round_up((int64_t)bytes, HUGE_PAGE);
    self->packing = aligned_alloc(HUGE_PAGE, bytes);
    self->packing_bytes = self->packing ? bytes : 0;
    if (self->packing)
        madvise(self->packing, bytes, MADV_HUGEPAGE);
    else
        ctx_set_error(c, HP_ERROR_MEMORY, "out of memory to pack matrices in");
    return self->packing;
}

/* As memory grows in a first step, the caller would wait for the system to clear each new page,
 * with all other threads idle. So a job's threads each ask for one in advance. Their number keeps
 * what is never used to a hundredth or two of the memory. */
static void plan_fresh_pages(allocator *memory, pool_job *job) {
    enum { PAGES_IN_USE_FOR_ONE_AHEAD = 64 };
    int count = (int)min_i64(job->thread_count,
                             (int64_t)(memory->bytes / HUGE_PAGE / PAGES_IN_USE_FOR_ONE_AHEAD));
    job->fresh_pages = count > 1 ? arena_pages_ahead(&memory->large, count) : NULL;
    job->fresh_count = job->fresh_pages ? count : 0;
}

static bool run_pieces(hp_ctx *c, const pool_work *work) {
    pool *self = &c->pool;
    int64_t pieces = divide_up(work->count, work->grain);
    if (pieces > 1 && self->threads > 1 && self->started == 0)
        start_helpers(c);
    pool_job job = {.work = work, .thread_count = (int)min_i64(self->threads, pieces)};
    if (work->most_threads > 0)
        job.thread_count = (int)min_i64(job.thread_count, work->most_threads);
    if (work->scratch_bytes > 0) {
        job.scratch_stride = (size_t)round_up((int64_t)work->scratch_bytes, CACHE_LINE);
        size_t bytes = job.scratch_stride * (size_t)job.thread_count;
        job.scratch = work->is_packing ? packing_buffer(c, bytes) : memory_allocate(c, bytes);
        if (!job.scratch)
            return false;
    }
    plan_fresh_pages(&c->memory, &job);
    if (job.thread_count > 1)
        run_on_threads(self, &job, pieces);
    for (int64_t number = 0; job.thread_count == 1 && number < pieces; number++)
        run_piece(&job, 0, number);
    if (!work->is_packing)
        memory_free(c, job.scratch);
    return true;
}

bool pool_run(hp_ctx *c, const pool_work *work) {
    if (work->count == 0)
        return true;
    float_mode before = float_mode_enter(FLOAT_MODE_IEEE);
    bool done = true;
    if (work->count <= work->grain && work->scratch_bytes == 0)
        work->task(work->arguments, (piece){.begin = 0, .end = work->count});
    else
        done = run_pieces(c, work);
    float_mode_set(before);
    return done;
}

/* Between pieces a thread waits for its stores to reach the cache, which short pieces feel. Longer
 * ones leave others idle at the end. */
static int64_t join_pieces(const pool *self, int64_t count, int64_t grain) {
    enum { PIECES_PER_THREAD = 8, MOST_JOINED = 8 };
    if (self->threads == 1 || count <= grain)
        return count;
    int64_t joined = count / grain / PIECES_PER_THREAD / self->threads;
    return grain * max_i64(min_i64(joined, MOST_JOINED), 1);
}

void pool_for(hp_ctx *c, pool_task *task, const void *arguments, int64_t count, int64_t grain) {
    grain = join_pieces(&c->pool, count, grain);
    pool_run(c, &(pool_work){.task = task, .arguments = arguments, .count = count, .grain = grain});
}

void pool_init(pool *self) {
    self->threads = 1;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->jobs_posted.changed, NULL);
    pthread_cond_init(&self->busy.changed, NULL);
}

void pool_resize(hp_ctx *c, int64_t threads) {
    stop_helpers(&c->pool);
    c->pool.threads = (int)min_i64(threads, POOL_MAX_THREADS);
}

void pool_destroy(pool *self) {
    stop_helpers(self);
    free(self->packing);
    pthread_mutex_destroy(&self->lock);
    pthread_cond_destroy(&self->jobs_posted.changed);
    pthread_cond_destroy(&self->busy.changed);
}
