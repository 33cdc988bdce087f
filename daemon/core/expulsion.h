/* Puts out workers that send heartbeats but hold their job up: one whose main thread is stuck, and
 * one whose network drops its data. Either is found while the members link. */
#pragma once

#include "daemon/core/job.h"

/* A wait has outlasted the job's timeout. If the job might go on without a worker, it begins a
 * generation, to which the stuck ones will not come. Otherwise it fails with `message`.
 * `stands_still` tells that a worker's own thread has waited, and not one in the background. */
void expulsion_take_timeout(core *self, job *stalled, const char *message, bool stands_still);

/* Each of these puts out the members that are `suspected`, and gives whether it has. It does not if
 * the job cannot go on without them. */

/* They have not come to link in time. */
bool expulsion_of_stuck(core *self, job *stalled, worker_test *suspected);

/* They exchange no data. Until the job's timeout it also keeps those that alone hold some of its
 * state. */
bool expulsion_of_cut_off(core *self, job *stalled, worker_test *suspected);

/* Keeps a newcomer out of the crew, or lets it in again, by what has happened on its host. */
void expulsion_review_newcomer(const core *self, const job *owner, worker *newcomer);
