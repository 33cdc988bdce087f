/* The recovery object: what one worker knows of its job's progress, and of what its own state is
 * good for. It holds no tensors, and reaches the state only through its user's callbacks.
 *
 * retry.h runs operations under it, and reconfiguration.h carries it into a new generation. */
#pragma once

#include <stdatomic.h>

#include "comm/job/mesh.h"
#include "train/recovery/replay_log.h"

/* What a worker's state is good for. */
typedef enum state_status {
    STATE_NONE,
    STATE_INITIAL,  /* it is as a newcomer's program has made it */
    STATE_COMMITTED /* it is that of the job's last commit */
} state_status;

/* What every vote tells hpd of the state. */
typedef struct state_summary {
    int64_t steps_done;
    int64_t checkpoint_step; /* of the best checkpoint that is known, or 0 */
    int32_t part;            /* which of a replica's parts an active worker holds */
} state_summary;

/* Why a worker may have to save its state without the others. */
typedef enum save_occasion {
    SAVE_AS_PRECAUTION, /* the job goes on, but the worker may be killed or give its state up */
    SAVE_IN_LONG_WAIT,  /* for hpd or a peer, with no stop asked for */
    SAVE_AFTER_FAILURE, /* the context's error has ended an operation */
    SAVE_BEFORE_LEAVING /* the context may have an error, with which the program gives up */
} save_occasion;

struct reconfiguration;

/* The way to the state. Those that return bool return ctx_ok. */
typedef struct recovery_callbacks {
    state_summary (*summarize)(const void *user);
    /* Of the mutable state, which is what the program may change between steps: a cheap number that
     * changes whenever that does, and a hash of its values. */
    uint64_t (*mutable_version)(hp_ctx *c, void *user);
    uint64_t (*mutable_hash)(hp_ctx *c, void *user);
    /* Frees the part of the state that `move` has kept. */
    void (*discard)(hp_ctx *c, void *user);
    /* Saves the last commit without communicating, if that is of use. Leaves the error as it is. */
    void (*save_alone)(hp_ctx *c, void *user, save_occasion occasion);

    /* Around an operation, in this order: */
    void (*note_step_call)(void *user); /* the program asks for a step that is new to the job */
    /* Undoes what a follower's program has changed since `resume`. */
    void (*undo_changes)(hp_ctx *c, void *user, const retryable *next);
    /* Takes again the steps that a rollback has cost, up to where the program is. */
    bool (*repeat_lost_steps)(hp_ctx *c, void *user);
    bool (*audit)(hp_ctx *c, void *user); /* has hpd compare the replicas before a save */

    /* In a reconfiguration, in this order: */
    void (*suspend)(hp_ctx *c, void *user); /* lets go of what belongs to the old generation */
    /* Keeps the old part, describes it in `own_claim`, and makes room for the new one. */
    bool (*move)(hp_ctx *c, void *user, struct reconfiguration *attempt);
    /* Broadcasts whatever else the member with the newest replay log knows. */
    void (*share)(hp_ctx *c, void *user, const struct reconfiguration *attempt);
    /* Fills the new part, from the peers or by a rollback. */
    bool (*restore)(hp_ctx *c, void *user, struct reconfiguration *attempt);
    /* After the commit. `has_jumped` if the state has more steps than the program has been told. */
    bool (*resume)(hp_ctx *c, void *user, bool has_jumped);
} recovery_callbacks;

enum { RECOVERY_ATTACHMENTS = 2 };

/* Memory of the user's that passes between workers with the replay log. */
typedef struct log_attachment {
    void *bytes;
    size_t size; /* 0 for none */
} log_attachment;

/* Its user sets the first group of fields, and leaves the rest zero. */
typedef struct recovery {
    hp_ctx *context;
    job *job;
    hp_mesh *mesh; /* on which the state lies */
    const recovery_callbacks *callbacks;
    void *user;
    bool abandons_steps; /* a stop does not wait for the operation under way */
    /* Where to put a function, or NULL, that computations then call between their ops. */
    void (**interruption_hook)(hp_ctx *c);
    log_attachment attachments[RECOVERY_ATTACHMENTS];

    atomic_bool is_asked_to_stop;
    _Atomic double asked_to_stop_at; /* or 0, once the program has gone on all the same */
    replay_log log;
    double last_loss; /* of a step that this worker has taken since it last recovered, or NaN */

    /* While it is its job's recovery handler: */
    recovery_handler handler;
    log_position own; /* of this worker's program */
    state_status status;
    uint64_t mutable_version; /* as the program's last operation left it */
    bool is_cut_short; /* a loss has failed one of the program's own calls since the last step */
    bool is_ready;     /* hpd knows that the worker can take the job's state */
} recovery;

/* Whether it is its job's recovery handler. Otherwise the loss of a worker fails the job. */
static inline bool recovery_is_installed(const recovery *self) {
    return self->job && self->job->recovery_handler == &self->handler;
}

/* Whether the active workers know that they are to take no more steps or measurements. */
static inline bool recovery_is_abandoning(const recovery *self) {
    return self->abandons_steps && self->job->is_stopped;
}

/* Whether the worker's program has yet to come to where the job is. */
static inline bool recovery_is_following(const recovery *self) {
    return replay_log_is_ahead(&self->log, &self->own);
}

/* Of the state, which after a rollback has fewer than the program has been told of. */
int64_t recovery_steps_done(const recovery *self);

/* A vote of that kind, which tells hpd the steps done and the part that this worker holds. */
Hpd__Vote recovery_make_vote(const recovery *self, Hpd__Vote__Kind kind);

/* A hash as a vote's checksum, or as a value to agree on. */
phrase recovery_describe_hash(uint64_t hash);

/* Tells hpd that the worker can take the job's state. Unless `lack` is "", it also says that the
 * active workers wait for a newcomer, as they have `lack`. Returns false after an error, and if the
 * job is to stop. */
bool recovery_announce_ready(hp_ctx *c, recovery *self, const char *lack);

/* Gives up whatever state the worker has. */
void recovery_discard_state(hp_ctx *c, recovery *self);

/* Notes in the log whether the program has changed the state since its last operation. */
void recovery_note_changes(hp_ctx *c, recovery *self);

/* Asks for a stop. A signal handler or another thread may call it. */
void recovery_request_stop(recovery *self);

/* The fingerprint that the steps repeated after a rollback must reproduce. Its `steps_done` is 0 if
 * this worker cannot tell. */
state_fingerprint recovery_take_fingerprint(hp_ctx *c, const recovery *self);

/* Before an operation: if the job is back where a rollback began, fails it unless it has the same
 * fingerprint as it had then. */
bool recovery_check_fingerprint(hp_ctx *c, recovery *self, const retryable *next);
