/* The simulator's invariant checker. It sees everything, and also stands in for the collectives. */
#pragma once

#include "world.h"

typedef struct referee referee;

referee *referee_create(void);
void referee_destroy(referee *self);

/* Says which rule is broken and how to see it again, and exits. */
_Noreturn void referee_fail(const world *w, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Something has happened that a job need not survive. */
void referee_excuse_failure(const world *w);

/* Whether hpd has committed the making of the trainer, and a worker has heard so. */
bool referee_knows_of_trainer(const world *w);

/* Checks one of hpd's messages. True if it tells of a commit for the first time. */
bool referee_see_reply(world *w, const Hpd__Reply *reply);

/* The worker has entered a generation as a member. */
void referee_see_entry(world *w, const process *member);

/* The worker brings its weights to the collective before its next vote. True once all have, and
 * then it gives the weights with which they go on. */
bool referee_join_collective(world *w, const process *member, bool is_recovery, weights *agreed);

void referee_see_vote(world *w, const process *voter);

/* The worker applies a commit decision. */
void referee_see_commit(world *w, const process *voter, const Hpd__Decision *decision);

/* The launcher is about to kill the worker. */
void referee_see_replacement(world *w, const process *victim);

/* Checks the job's end, after every process has gone. Returns whether the job has finished. */
bool referee_check_end(world *w, const Hpd__Job *job);
