/* Starts the processes of a launch: the reaper, a private hpd, and the workers on their ranks. */
#include "hpctl/run/launch.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/program/log.h"
#include "common/program/must.h"
#include "common/wire/generation.h"
#include "hpctl/run/binding.h"
#include "hpctl/run/devices.h"
#include "hpctl/support/sibling.h"

enum { ASKING_INTERVAL_MS = 100 };

/* The network is trusted, as a private daemon's workers are all on this host, where no other user
 * can overhear them. */
bool launch_start_daemon(launch *self, failure *why) {
    char *beside = sibling_path("hpd");
    char *argv[] = {beside,       "--listen",          self->address, "--state-dir",
                    self->folder, "--trusted-network", NULL};
    child_config config = {
        .argv = argv, .prefix = "", .reaper = &self->reaper, .console = &self->console};
    if (!getenv("HP_LOG"))
        list_append(&config.variables, "HP_LOG=warning");
    bool started = child_start(&self->daemon, &config, why);
    list_clear(&config.variables, NULL);
    free(beside);
    return started;
}

/* A descriptor that is readable while one of the launcher's signals is pending, but for SIGCHLD: a
 * shell that execs hpctl leaves it children whose end means nothing. */
static int watch_for_stop(void) {
    sigset_t taken;
    sigprocmask(SIG_BLOCK, NULL, &taken);
    sigdelset(&taken, SIGCHLD);
    return signalfd(-1, &taken, SFD_CLOEXEC);
}

/* Gives hpd's answer once it has ranks to give, for wire_free; or NULL with `why`. The wait ends
 * when `stop` is readable. */
static Hpd__Reply *await_ranks(launch *self, Hpd__Reserve *reserve, int stop, failure *why) {
    double deadline = clock_monotonic() + self->timeout;
    for (bool is_first = true;; is_first = false) {
        connection_send(&self->hpd, WIRE_REQUEST(RESERVE, reserve, reserve));
        Hpd__Reply *answer = connection_await(&self->hpd, HPD__REPLY__BODY_RESERVED, stop, why);
        if (!answer || !*answer->reserved->delay)
            return answer;
        if (is_first)
            log_line(LOG_LEVEL_INFO, "waiting: %s", answer->reserved->delay);
        failure_format(why, "gave up waiting: %s", answer->reserved->delay);
        wire_free(answer);
        struct pollfd signals = {.fd = stop, .events = POLLIN};
        if (poll(&signals, 1, ASKING_INTERVAL_MS) != 0 || clock_monotonic() > deadline)
            return NULL;
    }
}

static bool reserve_ranks(launch *self, failure *why) {
    Hpd__Reserve reserve = HPD__RESERVE__INIT;
    reserve.job = (char *)self->job;
    reserve.world_size = (uint32_t)self->world_size;
    reserve.count = (uint32_t)self->count;
    reserve.min_workers = (uint32_t)self->min_workers;
    reserve.may_start_over = self->restarts.policy.may_start_over;
    reserve.may_wait = true;
    int stop = watch_for_stop();
    if (stop < 0)
        return FAIL(why, "cannot watch for signals: %s", strerror(errno));
    Hpd__Reply *answer = await_ranks(self, &reserve, stop, why);
    close(stop);
    if (!answer)
        return false;
    bool is_whole = answer->reserved->n_ranks == reserve.count;
    self->job_id = answer->reserved->job_id;
    for (size_t i = 0; is_whole && i < reserve.count; i++)
        self->restarts.workers[i].rank = answer->reserved->ranks[i];
    wire_free(answer);
    return is_whole || FAIL(why, "hpd reserved the wrong number of ranks");
}

/* A worker has the same place each time that it starts. */
static void place_worker(const launch *self, const local_worker *worker, child_config *config) {
    if (self->places.count == 0)
        return;
    const worker_place *place = &self->places.items[worker - self->restarts.workers];
    if (!self->is_unbound)
        config->cpus = binding_of(&self->host, place);
    int cores = self->is_unbound ? self->host.core_count : place->cores;
    list_append(&config->variables, must_format("HP_CORES=%d", cores));
}

bool launch_start_worker(launch *self, local_worker *worker, failure *why) {
    phrase prefix = phrase_format("[%u] ", worker->rank);
    restarts_note_start(worker);
    child_config config = {.argv = self->command,
                           .input = self->input,
                           .prefix = prefix.text,
                           .reaper = &self->reaper,
                           .console = &self->console};
    list *variables = &config.variables;
    list_append(variables, must_format("HP_DAEMON=%s", self->address));
    list_append(variables, must_format("HP_JOB=%s", self->job));
    list_append(variables, must_format("HP_JOB_ID=%" PRIu64, self->job_id));
    list_append(variables, must_format("HP_LAUNCHER_PID=%d", getpid()));
    list_append(variables, must_format("HP_RANK=%u", worker->rank));
    list_append(variables, must_format("HP_TICKET=%" PRIu64, worker->ticket));
    list_append(variables, must_format("HP_WORLD_SIZE=%" PRId64, self->world_size));
    if (self->min_workers > 0)
        list_append(variables, must_format("HP_MIN_WORKERS=%" PRId64, self->min_workers));
    if (self->route)
        list_append(variables, must_format("HP_ROUTE=%s", self->route));
    /* Otherwise OpenBLAS starts a thread for every CPU in every worker, and we use none of them. */
    if (!getenv("OPENBLAS_NUM_THREADS"))
        list_append(variables, must_format("OPENBLAS_NUM_THREADS=1"));
    place_worker(self, worker, &config);
    devices_add_variables(&self->devices, worker - self->restarts.workers, worker->restarts > 0,
                          variables);
    bool started = child_start(launch_process_of(self, worker), &config, why);
    if (!started) {
        restarts_note_end(&self->restarts, worker, W_EXITCODE(EXIT_FAILURE, 0),
                          "could not be started");
        worker->is_restartable = false;
    }
    list_clear(variables, free);
    free(config.cpus.mask);
    return started;
}

bool launch_start(launch *self, failure *why) {
    uint64_t random = 0;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        return FAIL(why, "cannot draw a ticket: %s", strerror(errno));
    if (!reaper_start(&self->reaper, self->folder, why))
        return false;
    if (self->folder && !launch_start_daemon(self, why))
        return false;
    if (!connection_open(&self->hpd, self->address, why) || !reserve_ranks(self, why))
        return false;
    FOR_EACH_LOCAL_WORKER (each, &self->restarts) {
        each->ticket = (random << TICKET_COUNT_BITS) & INT64_MAX;
        if (!launch_start_worker(self, each, why))
            return false;
    }
    return true;
}
