/* Places a job's ranks on its meshes, so that the innermost axis stays inside a host. */
#pragma once

#include "daemon/core/state/job.h"

/* Fills in the ranks of a mesh, with an array from malloc: the active set's if the mesh has a
 * version, and otherwise all. */
void meshes_place(const core_job *job, Hpd__Mesh *mesh);

/* Places the meshes that an operator has declared, as the job starts. */
void meshes_place_declared(core *self, core_job *job);

/* Registers the trainer's mesh as it is with a new active set. */
void meshes_refit(core *self, core_job *job);

/* Takes a trainer's mesh as the job's. If the job has one, the two must be the same. */
bool meshes_adopt_trainer_mesh(core_rpc *rpc, const Hpd__Mesh *mesh);
