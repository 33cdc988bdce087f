/* The control connection to hpd. A thread of its own runs the session, so heartbeats go on through
 * the longest computation, and a worker rejoins a restarted hpd whatever it is doing. */
#pragma once

#include <stdatomic.h>

#include "common/wire/dealer.h"
#include "common/wire/wire.h"

typedef struct control control;

/* What hpd has told this worker about itself. */
typedef struct membership {
    Hpd__RankSlot rank_slot;
    double lease;
    Hpd__Generation *generation; /* for wire_free */
    bool holds_state;            /* that of the job's last commit, as the generation begins */
} membership;

/* Connects and starts the thread. `daemon` must outlast the connection. NULL with `why`. */
control *control_open(void *zmq, const contact *daemon, double timeout, failure *why);
void control_close(control *self);

/* Sends a request and waits for an answer of the `expected` kind, for wire_free. NULL with `why` if
 * it is refused, or if the job fails or its generation ends first; a Leave is sent even then. */
Hpd__Reply *control_call(control *self, Hpd__Request *request, Hpd__Reply__BodyCase expected,
                         failure *why);

/* Waits for a generation that it has not given before, and makes that the worker's. */
bool control_enter_generation(control *self, membership *out, failure *why);

/* The worker has linked to the other members of that generation. */
void control_note_linked(control *self);

typedef enum control_state {
    CONTROL_SOUND,
    CONTROL_INTERRUPTED, /* the worker's generation is over, and another may come */
    CONTROL_FAILED,
    CONTROL_DISMISSED
} control_state;

/* Any thread may call this function, and those down to control_break_link. */
control_state control_state_of(const control *self);

/* False with `why` unless the state is CONTROL_SOUND. */
bool control_check(control *self, failure *why);

/* Whether the job has ended for this worker while it was interrupted, and if so why. */
bool control_has_failed_interrupted(control *self, failure *why);

/* Fails the job for a reason of this worker's own, unless the generation is over. */
void control_fail(control *self, const char *reason);

/* Ends this worker's part in a job that may go on without it, in any generation. */
void control_withdraw(control *self, const char *reason);

/* Ends the generation for this worker, and asks hpd for another. */
void control_break_link(control *self, const char *reason);

/* The control thread's callbacks to the communicators. Neither may call control_*. */
typedef struct control_observer {
    Hpd__Progress *(*report)(void *user); /* the calls made, for wire_free; or NULL */
    void (*wake)(void *user);             /* when the state is no longer CONTROL_SOUND */
    void *user;
} control_observer;

void control_set_observer(control *self, control_observer observer);

/* Watches a flag that says that the worker should stop, and that ends a wait for the job. NULL for
 * none. With `abandons_steps`, it and an operator's stop also end the generation. */
void control_watch_stop_flag(control *self, const atomic_bool *flag, bool abandons_steps);

/* What a worker whose part in the job is over needs to know, to save its state alone. */
typedef struct control_outcome {
    int64_t steps_done;   /* in the last commit that it knows of */
    bool holds_state;     /* it has the state after that commit */
    bool is_disputed;     /* hpd has said that the worker's state must not be saved */
    bool is_stopped;      /* hpd has said that the job is to stop, or has stopped */
    bool has_lost_daemon; /* so a vote that had no decision may have counted for others */
} control_outcome;

control_outcome control_outcome_of(control *self);
