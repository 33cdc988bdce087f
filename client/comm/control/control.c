/* The control thread: runs the session with hpd on a socket, and lets the worker's thread wait on
 * it. */
#include "comm/control/control.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "comm/control/fork_guard.h"
#include "comm/control/long_wait.h"
#include "comm/control/session.h"
#include "common/clock.h"
#include "common/system/resource_limits.h"
#include "common/wire/socket.h"
#include "runtime/thread.h"

struct control {
    void *zmq;
    /* The connections are the thread's alone while it runs. The retired one has fallen silent, but
     * stays open until the current one works: to an hpd that was only stopped, closing it would be
     * a death. */
    dealer current;
    dealer retired;
    int wake;
    _Atomic control_state state; /* as the session says */
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t lock; /* over all that follows */
    pthread_cond_t changed;
    session session;
    bool closing;
    control_observer observer;
    const atomic_bool *stop_flag;
};

static void renew_connection(control *self) {
    dealer opened;
    self->session.wants_new_connection = false;
    if (!dealer_open(&opened, self->zmq, self->current.daemon, &(failure){""}))
        return;
    if (self->retired.socket)
        dealer_close(&self->current);
    else
        self->retired = self->current;
    self->current = opened;
}

static void receive_replies(control *self) {
    /* hpd's last words come before the news that it has gone. */
    dealer_news news = dealer_take_news(&self->current);
    fork_guard_add(news.connection);
    for (frames message; wire_receive(self->current.socket, &message);
         wire_close_frames(&message)) {
        Hpd__Reply *reply = wire_read_reply(&message, &(failure){""});
        if (reply)
            session_receive(&self->session, reply, clock_monotonic());
        else
            session_abandon(&self->session, "does not speak hpd's protocol");
    }
    if (news.has_closed)
        session_disconnect(&self->session, clock_monotonic());
    if (*news.refusal.text)
        session_abandon(&self->session, news.refusal.text);
    if (self->session.rank_slot.token == 0)
        self->session.silence = dealer_explain_silence(&self->current);
    fork_guard_add(dealer_take_news(&self->retired).connection);
}

static void refresh_progress(control *self) {
    const control_observer *observer = &self->observer;
    session_take_progress(&self->session,
                          observer->report ? observer->report(observer->user) : NULL);
}

static void publish_state(control *self) {
    const session *state = &self->session;
    control_state before = self->state;
    if (state->failed)
        self->state = state->is_dismissed ? CONTROL_DISMISSED : CONTROL_FAILED;
    else
        self->state = session_is_interrupted(state, NULL) ? CONTROL_INTERRUPTED : CONTROL_SOUND;
    if (before == CONTROL_SOUND && self->state != CONTROL_SOUND && self->observer.wake)
        self->observer.wake(self->observer.user);
}

static void serve_session(control *self) {
    session *state = &self->session;
    receive_replies(self);
    double now = clock_monotonic();
    state->wishes_to_stop = self->stop_flag && *self->stop_flag;
    session_tick(state, now);
    if (state->wants_new_connection)
        renew_connection(self);
    if (!state->has_lost_daemon)
        dealer_close(&self->retired);
    if (session_may_beat(state, now))
        refresh_progress(self);
    while (wire_send(self->current.socket, session_next_message(state, now), false))
        continue;
    publish_state(self);
}

static void *run(void *argument) {
    control *self = argument;
    for (bool closing = false; !closing;) {
        eventfd_read(self->wake, &(eventfd_t){0});
        pthread_mutex_lock(&self->lock);
        serve_session(self);
        double interval = session_tick_interval(&self->session);
        closing = self->closing;
        pthread_mutex_unlock(&self->lock);
        pthread_cond_broadcast(&self->changed);
        zmq_pollitem_t items[] = {{.socket = self->current.socket, .events = ZMQ_POLLIN},
                                  {.socket = self->current.monitor, .events = ZMQ_POLLIN},
                                  {.fd = self->wake, .events = ZMQ_POLLIN}};
        if (!closing)
            wire_poll(items, COUNT_OF(items), interval);
    }
    return NULL;
}

static bool start(control *self, const contact *daemon, failure *why) {
    self->wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (self->wake < 0)
        return FAIL(why, "cannot make an event descriptor: %s", strerror(errno));
    if (!dealer_open(&self->current, self->zmq, daemon, why))
        return false;
    self->has_thread = thread_start(&self->thread, "hp-control", run, self);
    return self->has_thread || FAIL(why, "cannot start a thread for heartbeats%s",
                                    resource_describe_memory_limits().text);
}

control *control_open(void *zmq, const contact *daemon, double timeout, failure *why) {
    control *self = calloc(1, sizeof *self);
    if (!self) {
        failure_format(why, "out of memory");
        return NULL;
    }
    self->zmq = zmq;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->changed, NULL);
    session_init(&self->session, daemon->endpoint, timeout, clock_monotonic());
    if (start(self, daemon, why))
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
    dealer_close(&self->current);
    dealer_close(&self->retired);
    if (self->wake >= 0)
        close(self->wake);
    session_destroy(&self->session);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

/* Whether the job has failed or the generation is over, and if so why. The lock is held. */
static bool explain(const control *self, failure *why) {
    if (self->session.failed)
        *why = self->session.why;
    return self->session.failed || session_is_interrupted(&self->session, why);
}

/* The lock is held. The control thread signals a change at every tick at least. */
static void await_change(control *self, double since) {
    pthread_cond_wait(&self->changed, &self->lock);
    pthread_mutex_unlock(&self->lock);
    long_wait_check(since);
    pthread_mutex_lock(&self->lock);
}

/* The wait needs no timeout, as the session's own deadlines end it. */
Hpd__Reply *control_call(control *self, Hpd__Request *request, Hpd__Reply__BodyCase expected,
                         failure *why) {
    session *state = &self->session;
    pthread_mutex_lock(&self->lock);
    refresh_progress(self);
    double since = clock_monotonic();
    session_ask(state, request, since);
    eventfd_write(self->wake, 1);
    while (state->request)
        await_change(self, since);
    Hpd__Reply *answer = state->answer;
    state->answer = NULL;
    bool is_expected = answer && answer->body_case == expected;
    if (!is_expected && !explain(self, why))
        failure_format(why, "hpd gave an answer of the wrong kind");
    publish_state(self);
    pthread_mutex_unlock(&self->lock);
    if (is_expected)
        return answer;
    wire_free(answer);
    return NULL;
}

bool control_enter_generation(control *self, membership *out, failure *why) {
    session *state = &self->session;
    pthread_mutex_lock(&self->lock);
    double since = clock_monotonic();
    while ((!state->generation || state->has_entered) && !state->failed)
        await_change(self, since);
    *out = (membership){
        .rank_slot = state->rank_slot, .lease = state->lease, .holds_state = state->holds_state};
    failure_format(why, "%s", state->failed ? state->why.text : "out of memory");
    if (!state->failed) {
        out->generation = wire_copy(&state->generation->base);
        session_enter(state);
    }
    publish_state(self);
    pthread_mutex_unlock(&self->lock);
    return out->generation != NULL;
}

void control_note_linked(control *self) {
    pthread_mutex_lock(&self->lock);
    self->session.is_linked = self->session.has_entered;
    pthread_mutex_unlock(&self->lock);
}

control_state control_state_of(const control *self) {
    return self->state;
}

bool control_check(control *self, failure *why) {
    if (self->state == CONTROL_SOUND)
        return true;
    pthread_mutex_lock(&self->lock);
    bool is_troubled = explain(self, why);
    pthread_mutex_unlock(&self->lock);
    return !is_troubled;
}

bool control_has_failed_interrupted(control *self, failure *why) {
    const session *state = &self->session;
    pthread_mutex_lock(&self->lock);
    bool has_failed = state->failed && !state->has_fault && session_is_interrupted(state, NULL);
    if (has_failed)
        *why = state->why;
    pthread_mutex_unlock(&self->lock);
    return has_failed;
}

static void tell_session(control *self, void (*tell)(session *, const char *), const char *reason) {
    pthread_mutex_lock(&self->lock);
    tell(&self->session, reason);
    publish_state(self);
    pthread_mutex_unlock(&self->lock);
    eventfd_write(self->wake, 1);
}

void control_fail(control *self, const char *reason) {
    tell_session(self, session_give_up, reason);
}

void control_withdraw(control *self, const char *reason) {
    tell_session(self, session_withdraw, reason);
}

void control_break_link(control *self, const char *reason) {
    tell_session(self, session_break_link, reason);
}

void control_set_observer(control *self, control_observer observer) {
    pthread_mutex_lock(&self->lock);
    self->observer = observer;
    pthread_mutex_unlock(&self->lock);
}

void control_watch_stop_flag(control *self, const atomic_bool *flag, bool abandons_steps) {
    pthread_mutex_lock(&self->lock);
    self->stop_flag = flag;
    self->session.abandons_steps = abandons_steps;
    pthread_mutex_unlock(&self->lock);
}

control_outcome control_outcome_of(control *self) {
    const session *state = &self->session;
    pthread_mutex_lock(&self->lock);
    control_outcome outcome = {.holds_state = state->holds_state,
                               .is_disputed = state->is_disputed,
                               .steps_done = state->last ? (int64_t)state->last->steps_done : 0,
                               .is_stopped = state->is_told_to_stop,
                               .has_lost_daemon = state->has_lost_daemon};
    pthread_mutex_unlock(&self->lock);
    return outcome;
}
