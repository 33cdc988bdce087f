/* A worker's side of the control protocol. Like hpd's core it does no I/O and reads no clock:
 * replies and times go in, and packed requests come out. */
#pragma once

#include "common/failure.h"
#include "common/wire.h"

typedef struct session {
    const char *daemon; /* its address, for messages */
    double timeout;     /* for a live peer */
    Hpd__Seat seat;     /* its token is 0 until hpd has answered the Join */
    double lease;
    double heard_at;
    double beat_at; /* when the last heartbeat went */
    double ticked_at;

    uint64_t request_id; /* the latest */
    double asked_at;
    bool awaiting;
    Hpd__Reply *answer;     /* to that request, until it is taken */
    Hpd__Reply *generation; /* the latest announced */

    Hpd__Progress *progress; /* the latest, or NULL */
    bool has_news;           /* it is not what the last heartbeat said */

    bool has_fault;   /* `why` is yet to be told to hpd */
    bool failed;      /* this worker's part in the job is over */
    bool unreachable; /* and hpd cannot be told so */
    failure why;
} session;

void session_init(session *self, const char *daemon, double timeout, double now);
void session_destroy(session *self);

/* Makes `request` the one that is awaited. */
packed session_ask(session *self, Hpd__Request *request, double now);

/* Takes over `reply`. */
void session_receive(session *self, Hpd__Reply *reply, double now);

/* The connection closed, or what came through it made no sense. */
void session_lose_daemon(session *self, const char *how);

/* Fails the job for a reason of this worker's own, unless it has failed already. */
void session_give_up(session *self, const char *reason);

/* Takes over the worker's progress, which may be NULL. What is sent from now on carries it. */
void session_take_progress(session *self, Hpd__Progress *progress);

/* Whether news would be sent at the next tick, and so is worth gathering. */
bool session_may_beat(const session *self, double now);

/* Checks the deadlines. Gives a heartbeat if one is due; otherwise its data is NULL. */
packed session_tick(session *self, double now);

/* Seconds until the next tick is due. */
double session_tick_interval(const session *self);
