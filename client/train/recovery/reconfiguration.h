/* A reconfiguration brings the workers of a new generation to where the last one stood. */
#pragma once

#include "hp/collectives.h"
#include "train/recovery/recovery.h"

/* What a member tells the others of its state. */
typedef struct state_claim {
    state_status status;
    bool is_active;         /* or else it is a donor */
    mesh_location moves_to; /* in the new generation */

    /* Of the part that it has kept from before, unless its status is STATE_NONE: */
    int64_t steps_done;
    mesh_location held_at;
    int32_t part;
    int32_t part_count; /* in a whole replica */
} state_claim;

/* Who has what, among the members of a group. */
typedef struct state_claims {
    hp_group *group;
    state_claim *items; /* by member */
    int64_t count;
    int64_t own;         /* this worker's index */
    state_status wanted; /* the members with this status are the sources */
} state_claims;

static inline bool state_claims_is_source(const state_claims *self, int64_t member) {
    return self->items[member].status == self->wanted;
}

/* Whether the sources have every part of the state between them. */
bool state_claims_are_complete(hp_ctx *c, const state_claims *self);

/* One attempt at a reconfiguration, as the callbacks see it. */
typedef struct reconfiguration {
    recovery *owner;
    state_claim own_claim;
    state_claims members; /* the active workers and the donors */
    bool has_every_part;  /* of the last commit, so that no rollback is needed */

    int64_t log_source;            /* the member with the newest replay log */
    bool source_is_voter;          /* that member has voted for the job's last commit */
    replay_log log;                /* its log, which becomes the owner's at the commit */
    state_fingerprint fingerprint; /* of its state */

    phrase restored_from; /* as in "the starting weights"; empty if the state came from peers */
} reconfiguration;

/* Returns once the worker is active in a generation that has the job's state, through any number of
 * generations; or with the error that has ended its part in the job. The context may hold the error
 * of the interruption. */
bool reconfiguration_run(hp_ctx *c, recovery *owner);

/* For the `share` callback: gives every member the bytes that the log's source has. */
bool reconfiguration_broadcast(hp_ctx *c, const reconfiguration *self, void *bytes, size_t size);

/* For the `restore` callback of an active worker, before it goes to an earlier state: notes what
 * the job has to come back to, and leaves the donors out of `members`. */
void reconfiguration_begin_rollback(reconfiguration *self);
