/* Joining and leaving a job, and what a worker can ask about its part in it. */
#pragma once

#include "hp/base.h"

/* What is not set here comes from the environment variable beside it. Under srun, mpirun, torchrun
 * and a Kubernetes Indexed Job, the name, rank and world size come last from the launcher. */
typedef struct hp_job_options {
    uint64_t size;
    const char *daemon;  /* HP_DAEMON: hpd's ZeroMQ endpoint */
    const char *name;    /* HP_JOB */
    const int64_t *rank; /* HP_RANK; without either, hpd assigns one */
    int64_t world_size;  /* HP_WORLD_SIZE */
    double timeout;      /* HP_TIMEOUT: seconds to wait for a live peer, by default 300 */
    const char *route;   /* HP_ROUTE: "auto", "broker", "direct" or "shm" */
    /* For the direct route's links: */
    const char *interface; /* HP_INTERFACE: a name or address; by default that toward hpd */
    const char *ports;     /* HP_PORTS: as in "7100-7199"; by default any */

    int64_t min_workers; /* HP_MIN_WORKERS: with fewer the job waits; by default the world size */

    /* For an hpd on TCP. Each is the path of a file from `hpctl keygen`, or the key in it. */
    const char *key;        /* HP_KEY: the user's secret key; by default ~/.config/hpd/key */
    const char *server_key; /* HP_SERVER_KEY: hpd's public key */
} hp_job_options;

/* Joins a job and waits for its other workers. Without a daemon's address the program is a job of
 * one, and HP_DAEMON counts only beside a job's name, world size or rank. A context joins once.
 *
 * A worker that finds its job running is a newcomer. It sets up as the others did, but can make no
 * collective call until its first hp_trainer_step, which brings it the job's state. */
HP_API hp_status hp_job_join(hp_ctx *c, const hp_job_options *options);

/* Waits for the worker's collectives, and leaves the job while the others may go on working; they
 * fail only if they then wait for this worker. If the context holds an error, the job fails with
 * it. */
HP_API void hp_job_leave(hp_ctx *c);

/* The worker's rank, which it keeps for life. 0 before joining. */
HP_API int64_t hp_job_rank(const hp_ctx *c);

/* The number of workers that train now. That is the world size in a newcomer, and until the first
 * step; after that the ranks may have gaps, and hp_group_member numbers them. 1 before joining. */
HP_API int64_t hp_job_size(const hp_ctx *c);

/* True for a worker that has found its job running, until its trainer has got the job's state. */
HP_API bool hp_job_is_newcomer(const hp_ctx *c);

/* Until it leaves: whether this worker has heard that its job is to stop before its end. After
 * HP_DISMISSED it tells a job that was stopped from one that has finished. Workers hear of a stop
 * at different times, so decide on a step's `should_stop`. */
HP_API bool hp_job_is_stopped(const hp_ctx *c);

/* The host that this worker counts as; "" before joining. */
HP_API const char *hp_job_host(const hp_ctx *c);

/* Whether this worker should do what only one does, such as printing progress. It is the one with
 * the lowest rank, so ask again after every step. */
HP_API bool hp_job_leads(const hp_ctx *c);

/* States something that must be the same on every worker, such as a setting or a hash of the data.
 * If another worker gives `name` another value, the job fails and both are named. It waits for
 * nobody. Both texts are 1 to 255 bytes of UTF-8 without control characters. */
HP_API hp_status hp_job_agree(hp_ctx *c, const char *name, const char *value);

/* The value that some worker has stated for `name` so far, or "". A newcomer can learn from it what
 * its own disk does not tell. A job without a daemon keeps none. The innermost scope owns
 * the text. */
HP_API const char *hp_job_agreed(hp_ctx *c, const char *name);
