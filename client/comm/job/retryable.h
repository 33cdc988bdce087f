/* An act is a call that every worker makes and that can be made again, such as an evaluation. While
 * a job has a trainer, that guards the acts: it takes a vote after each, and after a failure it
 * recovers and tries again. */
#pragma once

#include "comm/job/job.h"

typedef enum act_kind {
    ACT_NONE,
    ACT_STEP,
    ACT_EVALUATION,
    ACT_CHECKPOINT,
    ACT_WAIT_FOR_CHECKPOINT,
    ACT_EXPORT,
    ACT_LAST_CHECK,
    ACT_FINISH,
    ACT_KINDS
} act_kind;

typedef struct retryable {
    act_kind kind;
    bool (*attempt)(hp_ctx *c, void *user); /* returns ctx_ok */
    void *user;
    void *result; /* which the attempt fills, for the kinds that have one: see
                     train/recovery/replay_log.h */
    const char *name;
    bool saves_state;
} retryable;

typedef struct recovery_handler {
    bool (*perform)(hp_ctx *c, struct recovery_handler *self, const retryable *guarded);
    void (*before_leaving)(hp_ctx *c,
                           struct recovery_handler *self); /* the worker leaves its job */
    bool is_busy; /* an act inside another is a part of that */
} recovery_handler;

/* Returns ctx_ok. A newcomer makes no attempt at what its job has done without it. */
static inline bool retryable_run(hp_ctx *c, const retryable *self) {
    recovery_handler *guard = c->comm->job ? c->comm->job->recovery_handler : NULL;
    if (!ctx_ok(c) || (!guard && job_is_outside(c)))
        return ctx_ok(c);
    return guard && !guard->is_busy ? guard->perform(c, guard, self) : self->attempt(c, self->user);
}
