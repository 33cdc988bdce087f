/* Watches a launch's processes until all have ended. */
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/program/flags.h"
#include "common/program/log.h"
#include "common/program/must.h"
#include "hpctl/launch.h"

/* After one worker fails, the others get this long to hear of it from hpd and explain themselves.
 */
static const double OWN_EXIT_SECONDS = 2;
static const double DAEMON_EXIT_SECONDS = 2;
enum {
    STREAMS = 2
};

typedef struct supervisor {
    launch *launch;
    int64_t running; /* workers */
    int64_t failures;
    int64_t usage_failures;
    bool is_spoiled; /* by something other than a worker */
    bool was_signalled;
    bool daemon_is_told; /* to stop */
    double terminate_at;
    double kill_at;
    struct pollfd *polled;
} supervisor;

#define SAY(...) (relay_end_open_line(), log_line(LOG_LEVEL_ERROR, __VA_ARGS__))

static void signal_workers(const supervisor *self, int signal_number) {
    for (int64_t i = 0; i < self->launch->count; i++)
        child_signal(&self->launch->workers[i], signal_number);
}

static void ask_to_stop(supervisor *self, int signal_number) {
    signal_workers(self, signal_number);
    signal_workers(self, SIGCONT); /* a stopped process would not see it */
    self->terminate_at = INFINITY;
    self->kill_at = fmin(self->kill_at, clock_monotonic() + self->launch->grace);
}

static void expect_exits(supervisor *self) {
    if (isinf(self->kill_at))
        self->terminate_at = fmin(self->terminate_at,
                                  clock_monotonic() + fmin(OWN_EXIT_SECONDS, self->launch->grace));
}

static void take_signal(supervisor *self, int signal_number) {
    if (signal_number == SIGUSR1 || signal_number == SIGUSR2) {
        signal_workers(self, signal_number);
    } else if (self->was_signalled) {
        self->kill_at = 0;
    } else {
        SAY("got SIG%s: stopping the workers; a second signal kills them",
            sigabbrev_np(signal_number));
        self->was_signalled = true;
        ask_to_stop(self, signal_number);
    }
}

static void note_worker_end(supervisor *self, int64_t index) {
    launch *run = self->launch;
    const child *ended = &run->workers[index];
    phrase cause = child_describe_end(ended);
    Hpd__Exited exited = HPD__EXITED__INIT;
    exited.job_id = run->job_id;
    exited.rank = run->ranks[index];
    exited.cause = cause.text;
    if (!run->daemon.pid || (run->daemon.is_running && self->running > 1))
        connection_send(&run->hpd, WIRE_REQUEST(EXITED, exited, &exited));
    self->running--;
    if (ended->status == 0)
        return;
    SAY("rank %u (pid %d) %s", run->ranks[index], ended->pid, cause.text);
    self->failures++;
    self->usage_failures += WIFEXITED(ended->status) && WEXITSTATUS(ended->status) == EXIT_USAGE;
    expect_exits(self);
}

static void reap(supervisor *self) {
    launch *run = self->launch;
    if (child_reap(&run->daemon, &run->janitor) &&
        (!self->daemon_is_told || (WIFEXITED(run->daemon.status) && run->daemon.status != 0))) {
        SAY("the private hpd (pid %d) %s", run->daemon.pid, child_describe_end(&run->daemon).text);
        self->is_spoiled = true;
        expect_exits(self);
    }
    for (int64_t i = 0; i < run->count; i++)
        if (child_reap(&run->workers[i], &run->janitor))
            note_worker_end(self, i);
}

static void meet_deadlines(supervisor *self) {
    launch *run = self->launch;
    double now = clock_monotonic();
    if (self->running == 0 && !self->daemon_is_told) {
        if (run->daemon.is_running)
            connection_close(&run->hpd);
        child_signal(&run->daemon, SIGTERM);
        self->daemon_is_told = true;
        self->terminate_at = INFINITY;
        self->kill_at = now + DAEMON_EXIT_SECONDS;
    }
    if (now >= self->terminate_at) {
        SAY("stopping the remaining workers");
        ask_to_stop(self, SIGTERM);
    }
    if (now >= self->kill_at) {
        signal_workers(self, SIGKILL);
        if (self->daemon_is_told)
            child_signal(&run->daemon, SIGKILL);
        self->kill_at = INFINITY;
    }
}

/* The workers, and then the daemon. */
static child *child_at(const supervisor *self, int64_t index) {
    return index < self->launch->count ? &self->launch->workers[index] : &self->launch->daemon;
}

static void wait_for_events(supervisor *self) {
    int64_t streams = STREAMS * (self->launch->count + 1);
    for (int64_t i = 0; i < streams; i++) {
        const child *writer = child_at(self, i / STREAMS);
        self->polled[i] =
            (struct pollfd){writer->is_running ? writer->output[i % STREAMS].source : -1, POLLIN};
    }
    self->polled[streams] = (struct pollfd){self->launch->signals, POLLIN};
    double left = fmin(self->terminate_at, self->kill_at) - clock_monotonic();
    struct timespec timeout = clock_to_timespec(isinf(left) ? 0 : fmax(left, 0));
    ppoll(self->polled, (nfds_t)streams + 1, isinf(left) ? NULL : &timeout, NULL);
    for (int64_t i = 0; i < streams; i++)
        if (self->polled[i].revents != 0)
            relay_pump(&child_at(self, i / STREAMS)->output[i % STREAMS]);
    for (struct signalfd_siginfo got;
         read(self->launch->signals, &got, sizeof got) == sizeof got;) {
        if (got.ssi_signo == SIGCHLD)
            reap(self);
        else
            take_signal(self, (int)got.ssi_signo);
    }
}

int launch_supervise(launch *run, bool abandon) {
    supervisor self = {run, .is_spoiled = abandon, .terminate_at = INFINITY,
                       .kill_at = abandon ? 0 : INFINITY};
    self.polled = must_allocate(STREAMS * ((size_t)run->count + 1) + 1, sizeof *self.polled);
    for (int64_t i = 0; i < run->count; i++)
        self.running += run->workers[i].is_running;
    reap(&self);
    for (meet_deadlines(&self); self.running > 0 || run->daemon.is_running; meet_deadlines(&self))
        wait_for_events(&self);
    free(self.polled);
    if (self.is_spoiled || self.failures > self.usage_failures)
        return EXIT_FAILURE;
    return self.failures > 0 ? EXIT_USAGE : EXIT_SUCCESS;
}
