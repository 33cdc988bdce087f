/* The parts of the core, one file each. A request's handler either sends the answer, now or later,
 * or returns false to have the request refused. */
#pragma once

#include "daemon/core/job.h"

bool membership_join(call *from);
bool membership_leave(call *from);

bool launch_reserve(call *from);
bool launch_exited(call *from);

bool liveness_heartbeat(call *from);
void liveness_peer_lost(core *self, peer_id peer);
void liveness_tick(core *self);

bool registry_mesh(call *from);
bool registry_layouts(call *from);
bool registry_fact(call *from);

bool vote_cast(call *from);

/* Fails the job if its open vote can no longer end, or has taken too long. */
void vote_check(core *self, job *voting);

bool query_answer(call *from);

void records_store_job(core *self, job *stored);
void records_store_worker(core *self, const job *owner, worker *stored);

/* Forgets the oldest ended jobs past the limit. */
void records_prune(core *self);
