/* A worker's life, and its control thread: what client/comm/control/control.c does with a real
 * socket. */
#include "process.h"

#include <math.h>
#include <stdlib.h>

#include "common/program/must.h"
#include "network.h"
#include "program.h"
#include "referee.h"

static const double LONGEST_START_SECONDS = 0.6;

process *process_start(world *w, uint32_t rank, uint64_t ticket) {
    process *self = must_allocate(1, sizeof *self);
    list_append(&w->processes, self);
    self->pid = (uint32_t)w->processes.count;
    self->rank = rank;
    self->ticket = ticket;
    self->is_newcomer = referee_knows_of_trainer(w);
    self->job_id = w->launcher.job_id;
    self->busy_until = w->now + world_draw(w, LONGEST_START_SECONDS);
    self->base.current = channel_open(w, &self->base);
    session_init(&self->session, "hpd", TIMEOUT, w->now);
    world_trace(w, "pid %u starts as rank %u", self->pid, rank);
    return self;
}

void process_end(world *w, process *self, bool has_failed) {
    world_trace(w, "pid %u ends%s %s", self->pid, has_failed ? " badly" : "",
                self->session.why.text);
    self->stage = GONE;
    self->ended_at = w->now;
    self->has_failed = has_failed;
    if (has_failed && !self->session.failed) /* it was killed */
        self->base.disturbed_until = INFINITY;
    if (self->session.unreachable && self->session.rank_slot.token == 0) /* it never found hpd */
        referee_excuse_failure(w);
    channel_close(w, self->base.current);
    channel_close(w, self->retired);
}

void process_destroy(void *process_pointer) {
    process *self = process_pointer;
    session_destroy(&self->session);
    wire_free(self->generation);
    free(self);
}

static void renew_connection(world *w, process *self) {
    self->session.wants_new_connection = false;
    if (self->retired)
        channel_close(w, self->base.current);
    else
        self->retired = self->base.current;
    self->base.current = channel_open(w, &self->base);
}

static void serve_session(world *w, process *self) {
    session *state = &self->session;
    bool has_broken = false;
    for (Hpd__Reply *reply; (reply = channel_receive(w, self->base.current, &has_broken));)
        session_receive(state, reply, w->now);
    if (has_broken)
        session_disconnect(state, w->now);
    session_tick(state, w->now);
    if (state->wants_new_connection)
        renew_connection(w, self);
    if (!state->has_lost_daemon) {
        channel_close(w, self->retired);
        self->retired = NULL;
    }
}

void process_run(world *w, process *self) {
    if (self->stage == GONE || self->base.frozen_until > w->now)
        return;
    if (self->stage != STARTING)
        serve_session(w, self);
    program_run(w, self);
    for (packed next;
         self->stage != GONE && (next = session_next_message(&self->session, w->now)).data;)
        channel_send(w, self->base.current, next);
}
