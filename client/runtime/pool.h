/* The thread pool that runs kernels: intra-op parallelism. Callers cut work by its shape alone
 * wherever the cut could change a bit, so the number of threads never decides what is computed. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "hp/base.h"

enum { POOL_MAX_THREADS = 1024 };

/* The grain size: the elements for which waking another thread pays, in a kernel that does little
 * with each. */
enum { POOL_GRAIN = 32768 };

/* The items from `begin` up to `end`, which one call of a task works on. */
typedef struct piece {
    int64_t begin;
    int64_t end;
    void *scratch; /* the running thread's own scratch memory */
} piece;

typedef void pool_task(const void *arguments, piece part);

typedef struct pool_work {
    pool_task *task;
    const void *arguments;
    int64_t count; /* the items in all */
    int64_t grain; /* items in a piece */
    size_t scratch_bytes;
    /* The scratch is for packed matrices. It is kept, and counts as the threads'
     * own memory, so that a plan's activations do not depend on the kernel family. */
    bool is_packing;
    int most_threads; /* the most threads that may work on it at once, or 0 for all */
} pool_work;

/* A number that threads wait on. */
typedef struct pool_signal {
    atomic_uint value;
    atomic_int sleepers;
    pthread_cond_t changed;
} pool_signal;

typedef struct pool {
    int threads; /* including the caller's */
    int started; /* helper threads, which start when first needed */
    struct thread_share *shares;
    pthread_mutex_t lock; /* only for sleeping */
    const struct pool_job *_Atomic current_job;
    pool_signal jobs_posted;
    pool_signal busy; /* counts the helpers that may have seen `current_job` */
    atomic_bool stopping;
    void *packing;
    size_t packing_bytes;
} pool;

/* A pool starts with one thread, the caller's. Resizing stops the helpers, which start again when
 * needed. */
void pool_init(pool *self);
void pool_resize(hp_ctx *c, int64_t threads);
void pool_destroy(pool *self);

/* Runs every piece in the default floating-point mode, and returns when all are done. It can
 * fail only for lack of scratch memory. */
bool pool_run(hp_ctx *c, const pool_work *work);

/* A parallel for: as pool_run, for work that needs no scratch memory, and whose result does not
 * depend on the pieces. With few threads, it joins neighbouring ones. */
void pool_for(hp_ctx *c, pool_task *task, const void *arguments, int64_t count, int64_t grain);

/* The grain for items of `elements` each. */
static inline int64_t pool_grain_for(int64_t elements) {
    return elements > 0 && elements < POOL_GRAIN ? POOL_GRAIN / elements : 1;
}
