/* Watches a launch's processes until all have ended and their output is written. */
#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/program/flags.h"
#include "common/program/must.h"
#include "common/wire_socket.h"
#include "hpctl/launch.h"

/* After a failure, workers get this long to hear of it from hpd and explain themselves. */
static const double OWN_EXIT_SECONDS = 2;
/* For the private daemon to stop; and after a signal, for the last output to be taken. */
static const double CLOSING_SECONDS = 2;

enum { STREAMS = 2 };
enum { POLL_SIGNALS, POLL_CONSOLE, POLL_HPD, POLL_STREAMS };

typedef struct supervisor {
    launch *launch;
    int64_t running; /* workers */
    int64_t failures;
    int64_t usage_failures;
    bool is_spoiled; /* by something other than a worker or the job */
    bool was_signalled;
    bool is_closing;  /* the workers are gone */
    bool is_past_end; /* and the time for closing is up */
    double terminate_at;
    double kill_at;
    zmq_pollitem_t *polled;
} supervisor;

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
    if (isinf(self->kill_at) && self->running > 0)
        self->terminate_at = fmin(self->terminate_at,
                                  clock_monotonic() + fmin(OWN_EXIT_SECONDS, self->launch->grace));
}

static void take_signal(supervisor *self, int signal_number) {
    if (signal_number == SIGUSR1 || signal_number == SIGUSR2) {
        signal_workers(self, signal_number);
    } else if (self->was_signalled) {
        self->kill_at = 0;
    } else {
        console_say(&self->launch->console,
                    "got SIG%s: stopping the workers; a second signal kills them",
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
    connection_send(&run->hpd, WIRE_REQUEST(EXITED, exited, &exited));
    self->running--;
    if (ended->status == 0)
        return;
    console_say(&run->console, "rank %u (pid %d) %s", run->ranks[index], ended->pid, cause.text);
    self->failures++;
    self->usage_failures += WIFEXITED(ended->status) && WEXITSTATUS(ended->status) == EXIT_USAGE;
    expect_exits(self);
}

/* The workers can notice its death, and end, before we do. */
static bool daemon_ended_as_asked(const supervisor *self) {
    int status = self->launch->daemon.status;
    bool obeyed = status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
    return self->is_past_end || (self->is_closing && obeyed);
}

static void reap(supervisor *self) {
    launch *run = self->launch;
    if (child_reap(&run->daemon, &run->janitor) && !daemon_ended_as_asked(self)) {
        console_say(&run->console, "the private hpd (pid %d) %s", run->daemon.pid,
                    child_describe_end(&run->daemon).text);
        self->is_spoiled = true;
        expect_exits(self);
    }
    for (int64_t i = 0; i < run->count; i++)
        if (child_reap(&run->workers[i], &run->janitor))
            note_worker_end(self, i);
}

/* If every worker seems to have succeeded, hpd has the last word on whether the job did. */
static void begin_closing(supervisor *self) {
    launch *run = self->launch;
    if (!self->is_spoiled && !self->was_signalled && self->failures == 0) {
        wire_free(connection_await(&run->hpd, HPD__REPLY__BODY_DONE, run->signals, &(failure){""}));
        self->is_spoiled = *run->hpd.news.text;
        if (self->is_spoiled)
            console_say(&run->console, "%s", run->hpd.news.text);
    }
    connection_close(&run->hpd);
    child_signal(&run->daemon, SIGTERM);
    self->is_closing = true;
    self->terminate_at = INFINITY;
    self->kill_at = clock_monotonic() + CLOSING_SECONDS;
}

static void meet_deadlines(supervisor *self) {
    launch *run = self->launch;
    if (self->running == 0 && !self->is_closing)
        begin_closing(self);
    bool nobody_reads = run->console.errors[STDOUT_FILENO] == EPIPE;
    if (nobody_reads || *run->hpd.news.text)
        expect_exits(self);
    double now = clock_monotonic();
    if (now >= self->terminate_at) {
        console_say(&run->console, "stopping the remaining workers%s%s",
                    *run->hpd.news.text ? ": " : "", run->hpd.news.text);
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

/* The workers' streams, and then the daemon's. */
static relay *stream_at(const supervisor *self, int index) {
    child *writer = index / STREAMS < self->launch->count ? &self->launch->workers[index / STREAMS]
                                                          : &self->launch->daemon;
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
        .socket = self->is_closing ? NULL : run->hpd.socket, .fd = -1, .events = ZMQ_POLLIN};
    for (int i = 0; i < streams; i++)
        polled[POLL_STREAMS + i] = (zmq_pollitem_t){
            .fd = stream_at(self, i) ? stream_at(self, i)->source : -1, .events = ZMQ_POLLIN};

    wire_poll(polled, POLL_STREAMS + streams,
              fmin(self->terminate_at, self->kill_at) - clock_monotonic());

    if (polled[POLL_CONSOLE].revents != 0)
        console_write(&run->console);
    if (polled[POLL_HPD].revents != 0)
        connection_listen(&run->hpd);
    for (int i = 0; i < streams; i++)
        if (polled[POLL_STREAMS + i].revents != 0)
            relay_pump(stream_at(self, i));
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
    return self->running == 0 && !self->launch->daemon.is_running && output_is_settled;
}

int launch_supervise(launch *run, bool abandon) {
    supervisor self = {run, .is_spoiled = abandon, .terminate_at = INFINITY,
                       .kill_at = abandon ? 0 : INFINITY};
    self.polled =
        must_allocate(POLL_STREAMS + STREAMS * ((size_t)run->count + 1), sizeof *self.polled);
    for (int64_t i = 0; i < run->count; i++)
        self.running += run->workers[i].is_running;
    reap(&self);
    for (meet_deadlines(&self); !is_finished(&self); meet_deadlines(&self))
        wait_for_events(&self);
    bool lost_output = console_next_target(&run->console) >= 0 ||
                       run->console.errors[STDOUT_FILENO] || run->console.errors[STDERR_FILENO];
    console_discard(&run->console);
    free(self.polled);
    if (self.is_spoiled || lost_output || self.failures > self.usage_failures)
        return EXIT_FAILURE;
    return self.failures > 0 ? EXIT_USAGE : EXIT_SUCCESS;
}
