/* Runs the session on a socket, and lets the worker's thread wait on it. */
#include "comm/control.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "comm/session.h"
#include "common/clock.h"
#include "common/wire_socket.h"
#include "runtime/thread.h"

struct control {
    void *socket; /* these two are the thread's alone while it runs */
    void *monitor;
    int wake;
    atomic_bool has_failed; /* as the session says */
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t lock; /* over all that follows */
    pthread_cond_t changed;
    session session;
    packed outgoing;
    bool closing;
    control_reporter *report;
    void *report_user;
};

static void receive_replies(control *self) {
    for (frames message; wire_receive(self->socket, &message); wire_close_frames(&message)) {
        failure why;
        Hpd__Reply *reply = wire_read_reply(&message, &why);
        if (reply)
            session_receive(&self->session, reply, clock_monotonic());
        else
            session_lose_daemon(&self->session, "does not speak hpd's protocol");
    }
}

static void refresh_progress(control *self) {
    if (self->report)
        session_take_progress(&self->session, self->report(self->report_user));
}

static void serve_session(control *self) {
    wire_send(self->socket, self->outgoing, false);
    self->outgoing = (packed){0};
    /* hpd's last words come before the news that it has gone. */
    bool closed = false;
    for (int descriptor; wire_next_disconnect(self->monitor, &descriptor);)
        closed = true;
    receive_replies(self);
    if (closed)
        session_lose_daemon(&self->session, "closed the connection: it has stopped or died");
    double now = clock_monotonic();
    if (session_may_beat(&self->session, now))
        refresh_progress(self);
    wire_send(self->socket, session_tick(&self->session, now), false);
    self->has_failed = self->session.failed;
}

static void *run(void *argument) {
    control *self = argument;
    zmq_pollitem_t items[] = {{.socket = self->socket, .events = ZMQ_POLLIN},
                              {.socket = self->monitor, .events = ZMQ_POLLIN},
                              {.fd = self->wake, .events = ZMQ_POLLIN}};
    for (bool closing = false; !closing;) {
        eventfd_read(self->wake, &(eventfd_t){0});
        pthread_mutex_lock(&self->lock);
        serve_session(self);
        double interval = session_tick_interval(&self->session);
        closing = self->closing;
        pthread_mutex_unlock(&self->lock);
        pthread_cond_broadcast(&self->changed);
        if (!closing)
            wire_poll(items, COUNT_OF(items), interval);
    }
    return NULL;
}

static bool start(control *self, void *zmq, const char *daemon, failure *why) {
    self->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (self->wake < 0)
        return FAIL(why, "cannot make an event descriptor: %s", strerror(errno));
    self->socket = wire_connect(zmq, daemon, &self->monitor, why);
    if (!self->socket)
        return false;
    self->has_thread = thread_start(&self->thread, "hp-control", run, self);
    return self->has_thread || FAIL(why, "cannot start a thread for heartbeats");
}

control *control_open(void *zmq, const char *daemon, double timeout, failure *why) {
    control *self = calloc(1, sizeof *self);
    if (!self) {
        failure_format(why, "out of memory");
        return NULL;
    }
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    session_init(&self->session, daemon, timeout, clock_monotonic());
    if (start(self, zmq, daemon, why))
        return self;
    control_close(self);
    return NULL;
}

void control_close(control *self) {
    if (!self)
        return;
    if (self->has_thread) {
        pthread_mutex_lock(&self->lock);
        self->closing = true;
        pthread_mutex_unlock(&self->lock);
        eventfd_write(self->wake, 1);
        pthread_join(self->thread, NULL);
    }
    wire_close(self->socket, self->monitor);
    if (self->wake >= 0)
        close(self->wake);

    session_destroy(&self->session);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self->outgoing.data);
    free(self);
}

/* The session's own deadlines end this wait. */
static Hpd__Reply *ask_and_wait(control *self, Hpd__Request *request) {
    session *state = &self->session;
    const bool *hopeless =
        request->body_case == HPD__REQUEST__BODY_LEAVE ? &state->unreachable : &state->failed;
    if (*hopeless)
        return NULL;
    free(self->outgoing.data);
    refresh_progress(self);
    self->outgoing = session_ask(state, request, clock_monotonic());
    if (!self->outgoing.data)
        return NULL;
    eventfd_write(self->wake, 1);
    while (state->awaiting && !*hopeless)
        pthread_cond_wait(&self->changed, &self->lock);
    Hpd__Reply *answer = state->answer;
    state->answer = NULL;
    return answer;
}

Hpd__Reply *control_call(control *self, Hpd__Request *request, Hpd__Reply__BodyCase expected,
                         failure *why) {
    pthread_mutex_lock(&self->lock);
    Hpd__Reply *answer = ask_and_wait(self, request);
    pthread_mutex_unlock(&self->lock);
    if (answer && answer->body_case == expected)
        return answer;
    if (control_check(self, why))
        failure_format(why, answer ? "hpd gave an answer of the wrong kind" : "out of memory");
    wire_free(answer);
    return NULL;
}

bool control_await_membership(control *self, membership *out, failure *why) {
    const session *state = &self->session;
    pthread_mutex_lock(&self->lock);
    while (!state->generation && !state->failed)
        pthread_cond_wait(&self->changed, &self->lock);
    *out = (membership){state->seat, state->lease,
                        state->generation ? wire_copy(&state->generation->generation->base) : NULL};
    pthread_mutex_unlock(&self->lock);
    return out->generation || (control_check(self, why) && FAIL(why, "out of memory"));
}

bool control_check(control *self, failure *why) {
    if (!self->has_failed)
        return true;
    pthread_mutex_lock(&self->lock);
    *why = self->session.why;
    pthread_mutex_unlock(&self->lock);
    return false;
}

void control_fail(control *self, const char *reason) {
    pthread_mutex_lock(&self->lock);
    session_give_up(&self->session, reason);
    self->has_failed = true;
    pthread_mutex_unlock(&self->lock);
    eventfd_write(self->wake, 1);
}

void control_set_reporter(control *self, control_reporter *report, void *user) {
    pthread_mutex_lock(&self->lock);
    self->report = report;
    self->report_user = user;
    pthread_mutex_unlock(&self->lock);
}
