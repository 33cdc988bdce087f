/* Expels workers that send heartbeats but hold their job up: one whose main thread is stuck, and
 * one whose network drops its data. Either is found while the members link. */
#pragma once

#include "daemon/core/state/job.h"

/* Handles a wait that has outlasted the job's timeout. If the job might go on without a worker, it
 * begins a generation, to which the stuck ones will not come. Otherwise it fails with `message`.
 * `stands_still` tells that a worker's own thread has waited, and not one in the background. */
void expulsion_take_timeout(core *self, core_job *job, const char *message, bool stands_still);

/* Expels the `suspected` members, which have not come to link in time. False if the job cannot go
 * on without them, and so keeps them. */
bool expulsion_of_stuck(core *self, core_job *job, worker_test *suspected);

/* Expels the `suspected` members, which exchange no data. False if the job cannot go on without
 * them, or until its timeout if they alone hold some of its state. */
bool expulsion_of_cut_off(core *self, core_job *job, worker_test *suspected);

/* Bars a newcomer from the active set, or lets it in again, by what has happened on its host. */
void expulsion_review_newcomer(const core *self, const core_job *job, core_worker *newcomer);
