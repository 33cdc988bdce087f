/* An act is a call that every worker makes and that can be made again, such as an evaluation. While
 * a job has a trainer, that guards the acts: it takes a vote after each, and after a failure it
 * recovers and tries again. */
#pragma once

#include "comm/job.h"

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

typedef struct act {
    act_kind kind;
    bool (*attempt)(hp_ctx *c, void *user); /* returns ctx_ok */
    void *user;
    void *result; /* which the attempt fills, for the kinds that have one: see train/agenda.h */
} act;

typedef struct guardian {
    bool (*perform)(hp_ctx *c, struct guardian *self, const act *guarded);
    void (*before_leaving)(hp_ctx *c, struct guardian *self); /* the worker leaves its job */
    bool is_busy; /* an act inside another is a part of that */
} guardian;

/* Returns ctx_ok. A newcomer makes no attempt at what its job has done without it. */
static inline bool act_perform(hp_ctx *c, const act *self) {
    guardian *guard = c->comm->job ? c->comm->job->guardian : NULL;
    if (!ctx_ok(c) || (!guard && job_is_outside(c)))
        return ctx_ok(c);
    return guard && !guard->is_busy ? guard->perform(c, guard, self) : self->attempt(c, self->user);
}
