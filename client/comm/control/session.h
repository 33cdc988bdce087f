/* A worker's side of the control protocol. Like hpd's core it does no I/O and reads no clock:
 * replies and times go in, and packed requests come out. */
#pragma once

#include "comm/control/registration.h"
#include "common/failure.h"
#include "common/text/text.h"
#include "common/wire/generation.h"

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there is one, and it is sorted by topic
typedef struct session {
    const char *daemon;      /* its address, for messages */
    phrase silence;          /* completes "hpd at ADDRESS ..." if the Join gets no answer */
    double timeout;          /* for a live peer, and for hpd to come back */
    Hpd__RankSlot rank_slot; /* its token is 0 until hpd has answered the Join */
    double lease;
    double heard_at;
    double beat_at; /* when the last heartbeat went */
    double ticked_at;

    bool has_lost_daemon; /* and has not rejoined since `lost_at` */
    double lost_at;
    bool wants_new_connection; /* as the one that there is may be dead without showing it */
    bool must_rejoin;          /* hpd has said that it does not know this worker */
    uint64_t rejoin_daemon;    /* the id of that hpd */
    /* Entries of the registration that hpd has been sent; SIZE_MAX if none is due. */
    size_t restored;
    registration registration;

    Hpd__Request *request; /* the caller's, whose answer is awaited; or NULL */
    uint64_t request_id;   /* of the latest request */
    bool is_unsent;
    double asked_at;
    Hpd__Reply *answer; /* to that request, until it is taken */
    bool is_held;       /* hpd has last said that the job stands still, so waits have no deadline */

    Hpd__Generation *generation; /* the latest announced, or NULL */
    bool has_entered;            /* the latest generation */
    bool is_member;              /* of the generation that it has last entered */
    bool is_linked;              /* in the latest generation */
    failure broken_link;         /* why one is broken in the latest generation, or empty */
    Hpd__Decision *last;         /* the job's last commit that it knows of, or NULL */
    bool holds_state;            /* it has the state after `last` */

    Hpd__Progress *progress; /* the latest, or NULL */
    bool has_news;           /* the progress is not what the last heartbeat said */
    bool is_urgent;          /* the next heartbeat has something that cannot wait */
    bool wishes_to_stop;     /* the caller sets it, and `abandons_steps` */
    bool abandons_steps;     /* a stop does not wait for the end of the step under way */
    bool is_told_to_stop;    /* by hpd, outside a commit decision */

    bool has_fault;    /* `why` is this worker's own */
    bool failed;       /* its part in the job is over */
    bool is_dismissed; /* it is over, though nothing has gone wrong */
    bool is_disputed;  /* its replicas differ from it */
    bool unreachable;  /* hpd cannot be told that it is over */
    failure why;
} session;

void session_init(session *self, const char *daemon, double timeout, double now);
void session_destroy(session *self);

/* Makes `request` the one that is awaited, until `request` is NULL again. One that belongs to a
 * generation gets that filled in, and ends without an answer when it is over. */
void session_ask(session *self, Hpd__Request *request, double now);

/* Handles a message from hpd, and takes over `reply`. */
void session_receive(session *self, Hpd__Reply *reply, double now);

/* The connection has closed. What is sent from now on goes through the next. */
void session_disconnect(session *self, double now);

/* Ends the worker's part, since hpd cannot be talked to. */
void session_abandon(session *self, const char *how);

/* Fails the job for a reason of this worker's own. It does nothing in a generation that is over,
 * whose end is the likely cause. */
void session_give_up(session *self, const char *reason);

/* Ends the worker's part, and not the job. hpd learns of that from the Leave. */
void session_withdraw(session *self, const char *reason);

/* Ends the generation for this worker, and asks hpd for another. */
void session_break_link(session *self, const char *reason);

/* The worker has let go of all that it had of earlier generations, and takes the latest. */
void session_enter(session *self);

/* Whether the generation in which it works is over, and if so why. `why` may be NULL. */
bool session_is_interrupted(const session *self, failure *why);

/* Whether the worker is to stop at once, and no commit decision has told the others so. */
bool session_would_abandon_step(const session *self);

/* Takes over the worker's progress, which may be NULL. What is sent from now on carries it. */
void session_take_progress(session *self, Hpd__Progress *progress);

/* Whether news would be sent now, so that the caller should gather the progress. */
bool session_may_beat(const session *self, double now);

/* Checks the deadlines. */
void session_tick(session *self, double now);

/* Seconds until the next tick is due. */
double session_tick_interval(const session *self);

/* The next message to send; its data is NULL if there is none. */
packed session_next_message(session *self, double now);
