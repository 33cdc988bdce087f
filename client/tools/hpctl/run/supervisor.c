/* Watches a launch's processes until all have ended and their output is written. */
#include "hpctl/run/supervisor.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/program/must.h"
#include "common/wire/socket.h"
#include "hpctl/run/job_monitor.h"

/* After a failure, workers get this long to hear of it from hpd and explain themselves. */
static const double OWN_EXIT_SECONDS = 2;
/* The time for the private daemon to stop; and after a signal, for the last output to be taken. */
static const double CLOSING_SECONDS = 2;
/* A terminal that closes, `timeout` and systemd each send two signals at once, which count as one.
 */
static const double DUPLICATE_SIGNAL_SECONDS = 0.25;
/* How long to wait for hpd's reply about the last workers; and how long after a signal. */
static const double REPLY_SECONDS = 5;
static const double HURRIED_REPLY_SECONDS = 1;
/* After each sign that a save advances, its worker is left alone for the grace, or at least this.
 */
static const double SAVING_SECONDS = 2;
/* A private daemon that dies this young, so often in a row, is not started again. */
static const double EARLY_DEATH_SECONDS = 1;
enum { MOST_EARLY_DEATHS = 3 };

enum { STREAMS = 2 };
enum { POLL_SIGNALS, POLL_CONSOLE, POLL_HPD, POLL_STREAMS };

typedef struct supervisor {
    launch *launch;
    job_monitor monitor;
    bool has_failed; /* through something other than a worker or the job */
    bool was_signalled;
    bool was_signalled_twice;
    bool has_terminated; /* it has sent the workers SIGTERM, after a failure */
    bool is_closing;     /* the workers are gone */
    bool is_past_end;    /* the time for closing is up */
    double signalled_at;
    double terminate_at;
    double kill_at;
    double kill_leftovers_at;
    double empty_since; /* when the last worker ended, or INFINITY */
    double daemon_started_at;
    int early_deaths;
    zmq_pollitem_t *polled;
} supervisor;

static void signal_workers(const supervisor *self, int signal_number) {
    for (int64_t i = 0; i < self->launch->count; i++)
        child_signal(&self->launch->processes[i], signal_number);
}

static void ask_to_stop(supervisor *self, int signal_number) {
    signal_workers(self, signal_number);
    signal_workers(self, SIGCONT); /* a stopped process would not see it */
    restarts_forbid(&self->launch->restarts);
    self->terminate_at = INFINITY;
    self->kill_at = fmin(self->kill_at, clock_monotonic() + self->launch->grace);
}

static void expect_exits(supervisor *self) {
    if (isinf(self->kill_at) && isinf(self->terminate_at) &&
        job_monitor_count_running(&self->monitor) > 0)
        self->terminate_at = clock_monotonic() + fmin(OWN_EXIT_SECONDS, self->launch->grace);
}

/* A worker sends SIGURG to HP_LAUNCHER_PID while its save advances. */
static void wait_for_save(supervisor *self) {
    if (self->is_closing || self->was_signalled_twice)
        return;
    double until = clock_monotonic() + fmax(self->launch->grace, SAVING_SECONDS);
    self->terminate_at = fmax(self->terminate_at, until);
    self->kill_at = fmax(self->kill_at, until);
    self->kill_leftovers_at = fmax(self->kill_leftovers_at, until);
}

static void take_signal(supervisor *self, int signal_number) {
    if (signal_number == SIGURG) {
        wait_for_save(self);
    } else if (signal_number == SIGUSR1 || signal_number == SIGUSR2) {
        signal_workers(self, signal_number);
    } else if (self->was_signalled) {
        if (clock_monotonic() - self->signalled_at < DUPLICATE_SIGNAL_SECONDS)
            return;
        self->was_signalled_twice = true;
        self->kill_at = 0;
    } else {
        console_say(&self->launch->console,
                    "got SIG%s: stopping the workers; a second signal kills them",
                    sigabbrev_np(signal_number));
        self->was_signalled = true;
        self->signalled_at = clock_monotonic();
        self->launch->restarts.stop_signal = signal_number;
        if (!self->is_closing)
            job_monitor_cancel_start(&self->monitor);
        ask_to_stop(self, signal_number);
    }
}

/* Whether the private daemon's end was expected. The workers can notice its death, and end, before
 * the launcher does. */
static bool daemon_ended_as_asked(const supervisor *self) {
    int status = self->launch->daemon.status;
    bool obeyed = status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
    return self->is_past_end || (self->is_closing && obeyed);
}

static void replace_daemon(supervisor *self) {
    launch *run = self->launch;
    double now = clock_monotonic();
    self->early_deaths =
        now - self->daemon_started_at < EARLY_DEATH_SECONDS ? self->early_deaths + 1 : 0;
    self->daemon_started_at = now;
    bool replaces =
        !self->is_closing && !self->has_failed && self->early_deaths < MOST_EARLY_DEATHS;
    console_say(&run->console, "the private hpd (pid %d) %s%s", run->daemon.pid,
                child_describe_end(&run->daemon).text, replaces ? "; starting it again" : "");
    failure why = {""};
    if (replaces && launch_start_daemon(run, &why))
        return;
    if (*why.text)
        console_say(&run->console, "%s", why.text);
    /* Once hpd has had its say on every worker, it has no more part in the result. */
    self->has_failed = self->has_failed || !self->is_closing;
    expect_exits(self);
}

static void reap(supervisor *self) {
    launch *run = self->launch;
    if (child_reap(&run->daemon, &run->reaper) && !daemon_ended_as_asked(self))
        replace_daemon(self);
    job_monitor_reap(&self->monitor);
}

/* If every worker seems to have succeeded, hpd has the last word on whether the job did. */
static void begin_closing(supervisor *self) {
    launch *run = self->launch;
    job_monitor *monitor = &self->monitor;
    job_monitor_close(monitor);
    bool is_explained = restarts_count(&run->restarts, OUTCOME_FAILED) > 0;
    if (!self->was_signalled && *monitor->failure.text && !is_explained && !self->has_failed) {
        console_say(&run->console, "%s", monitor->failure.text);
        self->has_failed = restarts_count(&run->restarts, OUTCOME_STOPPED) == 0;
    }
    connection_close(&run->hpd);
    child_signal(&run->daemon, SIGTERM);
    self->is_closing = true;
    self->terminate_at = INFINITY;
    self->kill_leftovers_at = INFINITY;
    self->kill_at = clock_monotonic() + CLOSING_SECONDS;
}

/* How long to wait for hpd once no worker runs. A worker that was killed while hpd is away is
 * restarted when that is back. */
static double find_reply_timeout(const supervisor *self) {
    if (!job_monitor_awaits_outcome(&self->monitor) || self->has_failed)
        return 0;
    if (self->was_signalled)
        return HURRIED_REPLY_SECONDS;
    return job_monitor_awaits_restart(&self->monitor) ? fmax(self->launch->timeout, REPLY_SECONDS)
                                                      : REPLY_SECONDS;
}

static bool has_lost_job(const supervisor *self) {
    const restarts *known = &self->launch->restarts;
    return *self->monitor.failure.text || restarts_count(known, OUTCOME_FAILED) > 0 ||
           restarts_is_cancelled(known) ||
           (known->state == HPD__JOB__STATE__FAILED &&
            restarts_count(known, OUTCOME_STOPPED) + restarts_count(known, OUTCOME_LOST) > 0);
}

static void follow_job(supervisor *self, double now) {
    job_monitor *monitor = &self->monitor;
    job_monitor_report(monitor);
    if (!job_monitor_has_leftovers(monitor))
        self->kill_leftovers_at = INFINITY;
    else if (isinf(self->kill_leftovers_at))
        self->kill_leftovers_at = now + OWN_EXIT_SECONDS;
    if (now >= self->kill_leftovers_at)
        job_monitor_kill_leftovers(monitor);
    if (has_lost_job(self))
        expect_exits(self);
    bool is_empty = job_monitor_count_running(monitor) == 0;
    self->empty_since = is_empty ? fmin(self->empty_since, now) : INFINITY;
    if (is_empty && now >= self->empty_since + find_reply_timeout(self))
        begin_closing(self);
}

static void meet_deadlines(supervisor *self) {
    launch *run = self->launch;
    double now = clock_monotonic();
    if (!self->is_closing)
        follow_job(self, now);
    if (run->console.errors[STDOUT_FILENO] == EPIPE) /* nobody reads */
        expect_exits(self);
    if (now >= self->terminate_at) {
        const char *news = self->monitor.failure.text;
        console_say(&run->console, "stopping the remaining workers%s%s", *news ? ": " : "", news);
        self->has_terminated = true;
        ask_to_stop(self, SIGTERM);
    }
    if (now >= self->kill_at) {
        signal_workers(self, SIGKILL);
        if (self->is_closing)
            child_signal(&run->daemon, SIGKILL);
        self->is_past_end = self->is_closing;
        self->kill_at = INFINITY;
    }
}

/* The output stream of that number: the workers' come first, and then the daemon's. */
static forwarder *stream_at(const supervisor *self, int index) {
    launch *run = self->launch;
    child *writer = index / STREAMS < run->count ? &run->processes[index / STREAMS] : &run->daemon;
    return writer->is_running ? &writer->output[index % STREAMS] : NULL;
}

static void wait_for_events(supervisor *self) {
    launch *run = self->launch;
    zmq_pollitem_t *polled = self->polled;
    int streams = console_is_behind(&run->console) ? 0 : STREAMS * ((int)run->count + 1);
    polled[POLL_SIGNALS] = (zmq_pollitem_t){.fd = run->signals, .events = ZMQ_POLLIN};
    polled[POLL_CONSOLE] =
        (zmq_pollitem_t){.fd = console_next_target(&run->console), .events = ZMQ_POLLOUT};
    polled[POLL_HPD] = (zmq_pollitem_t){
        .socket = self->is_closing ? NULL : run->hpd.dealer.socket, .fd = -1, .events = ZMQ_POLLIN};
    for (int i = 0; i < streams; i++)
        polled[POLL_STREAMS + i] = (zmq_pollitem_t){
            .fd = stream_at(self, i) ? stream_at(self, i)->source : -1, .events = ZMQ_POLLIN};

    double wakes_at = fmin(self->terminate_at, self->kill_at);
    if (!self->is_closing && run->job_id != 0)
        wakes_at = fmin(wakes_at, self->monitor.reports_at);
    wire_poll(polled, POLL_STREAMS + streams, wakes_at - clock_monotonic());

    if (polled[POLL_CONSOLE].revents != 0)
        console_write(&run->console);
    for (int i = 0; i < streams; i++)
        if (polled[POLL_STREAMS + i].revents != 0)
            forwarder_pump(stream_at(self, i));
    if (!self->is_closing && run->job_id != 0)
        job_monitor_listen(&self->monitor);
    for (struct signalfd_siginfo got; read(run->signals, &got, sizeof got) == sizeof got;) {
        if (got.ssi_signo == SIGCHLD)
            reap(self);
        else
            take_signal(self, (int)got.ssi_signo);
    }
}

static bool is_finished(const supervisor *self) {
    bool output_is_settled = console_next_target(&self->launch->console) < 0 ||
                             (self->was_signalled && self->is_past_end);
    return self->is_closing && !self->launch->daemon.is_running && output_is_settled;
}

/* Workers that were stopped because of a failure do not make that a stop. */
static int choose_status(const supervisor *self) {
    int status = restarts_exit_status(&self->launch->restarts);
    bool hides_failure = self->has_terminated && !self->launch->restarts.is_stopped;
    return status == EXIT_STOPPED && hides_failure ? EXIT_FAILURE : status;
}

int supervisor_run(launch *run, bool abandon) {
    supervisor self = {.launch = run,
                       .monitor = {.launch = run},
                       .has_failed = abandon,
                       .terminate_at = INFINITY,
                       .kill_at = abandon ? 0 : INFINITY,
                       .kill_leftovers_at = INFINITY,
                       .empty_since = INFINITY,
                       .daemon_started_at = clock_monotonic()};
    if (abandon)
        restarts_forbid(&run->restarts);
    self.polled =
        must_allocate(POLL_STREAMS + STREAMS * ((size_t)run->count + 1), sizeof *self.polled);
    reap(&self);
    for (meet_deadlines(&self); !is_finished(&self); meet_deadlines(&self))
        wait_for_events(&self);
    bool lost_output = console_next_target(&run->console) >= 0 ||
                       run->console.errors[STDOUT_FILENO] || run->console.errors[STDERR_FILENO];
    console_discard(&run->console);
    free(self.polled);
    if (self.was_signalled && run->job_id == 0) /* while it waited for hpd or for ranks */
        return EXIT_STOPPED;
    return self.has_failed || lost_output ? EXIT_FAILURE : choose_status(&self);
}
