/* The control connection to hpd. A thread of its own runs the session, so heartbeats go on through
 * the longest computation. */
#pragma once

#include "common/failure.h"
#include "common/wire.h"

typedef struct control control;

/* What hpd has told this worker about itself. */
typedef struct membership {
    Hpd__Seat seat;
    double lease;
    Hpd__Generation *generation; /* for wire_free */
} membership;

/* `daemon` must outlast it. NULL with `why`. */
control *control_open(void *zmq, const char *daemon, double timeout, failure *why);
void control_close(control *self);

/* Sends a request and waits for an answer of the `expected` kind, for wire_free. NULL with `why` if
 * it is refused or the job fails first; a Leave is sent even then. */
Hpd__Reply *control_call(control *self, Hpd__Request *request, Hpd__Reply__BodyCase expected,
                         failure *why);

/* Waits until the job has all its workers. */
bool control_await_membership(control *self, membership *out, failure *why);

/* False with `why` once the job has failed. Any thread may ask. */
bool control_check(control *self, failure *why);

/* Fails the job for every worker, unless it has failed already. Any thread may call it. */
void control_fail(control *self, const char *reason);

/* Gives a worker's progress, for wire_free, or NULL. It must not call these functions. */
typedef Hpd__Progress *control_reporter(void *user);

/* From now on requests and heartbeats carry what it gives. */
void control_set_reporter(control *self, control_reporter *report, void *user);
