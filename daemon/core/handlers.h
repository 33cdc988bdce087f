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

/* Checks a joining worker's wish for a route, and takes it as the job's. */
bool linking_admit(call *from, job *owner, Hpd__Route wanted);

/* Guesses the islands of a job that has all its workers. */
void linking_begin(job *full);
bool linking_report(call *from);
void linking_check(core *self, job *checked);

void groups_add_world(job *full);
bool groups_form(call *from);

/* False if the job has no such lane. */
bool groups_find_lane(const job *owner, uint64_t lane, lane_members *out);

void deadlock_check(core *self, job *checked);

/* Fills in the ranks of a mesh that fits the job, with an array from malloc. */
void meshes_place(const job *owner, Hpd__Mesh *mesh);
void meshes_place_declared(core *self, job *full);
bool meshes_declare(call *from);

bool registry_mesh(call *from);
bool registry_lookup(call *from);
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
