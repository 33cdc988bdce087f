/* Orders ranks by host on a mesh, and keeps the trainer's mesh fitted to the active set. */
#include "daemon/core/generation/meshes.h"

#include <stdlib.h>
#include <string.h>

#include "common/layout/mesh.h"
#include "common/program/must.h"
#include "daemon/core/generation/active_set.h"

/* Takes up to `most` of the ranks on the leader's host that have no place yet, and returns how many
 * there were. */
static uint32_t take_from_host(const core_job *job, uint32_t leader, uint32_t most, bool *placed,
                               uint32_t **next) {
    uint32_t found = 0;
    for (uint32_t rank = leader; rank < job->info.world_size; rank++) {
        if (placed[rank] ||
            strcmp(job->workers[rank].info.host, job->workers[leader].info.host) != 0 ||
            found++ >= most)
            continue;
        placed[rank] = true;
        *(*next)++ = rank;
    }
    return found;
}

/* Each host first fills as many whole rows of the innermost axis as it can. The rest follow. */
void meshes_place(const core_job *job, Hpd__Mesh *mesh) {
    uint32_t count = job->info.world_size;
    uint32_t row = mesh->axes[mesh->n_axes - 1]->size;
    bool *placed = must_allocate(count, sizeof *placed);
    for (uint32_t rank = 0; mesh->version > 0 && rank < count; rank++)
        placed[rank] = !worker_is_active(&job->workers[rank]);
    mesh->n_ranks = (size_t)mesh_count_places(mesh);
    mesh->ranks = must_allocate(count, sizeof *mesh->ranks);
    uint32_t *next = mesh->ranks;
    for (uint32_t leader = 0; leader < count; leader++)
        if (!placed[leader])
            take_from_host(job, leader, take_from_host(job, leader, 0, placed, &next) / row * row,
                           placed, &next);
    for (uint32_t leader = 0; leader < count; leader++)
        if (!placed[leader])
            take_from_host(job, leader, count, placed, &next);
    free(placed);
}

void meshes_place_declared(core *self, core_job *job) {
    for (size_t i = 0; i < job->meshes.records.count; i++) {
        Hpd__Record *declared = job->meshes.records.items[i];
        free(declared->mesh->ranks); /* from an earlier start of the job */
        meshes_place(job, declared->mesh);
        update_store(self->out, job->info.id, declared->mesh->name, declared);
    }
}

void meshes_refit(core *self, core_job *job) {
    Hpd__Mesh *mesh = job_replace_message(NULL, job->info.mesh);
    mesh->version = job->generation.counter;
    active_set_fit_mesh(mesh, job_count(job, worker_is_active));
    meshes_place(job, mesh);
    Hpd__Record *record = WIRE_RECORD(MESH, mesh, mesh);
    update_store(self->out, job->info.id, mesh->name, record);
    (catalog_find(&job->meshes, mesh->name) ? catalog_replace : catalog_add)(&job->meshes, record);
    wire_free(mesh);
}

bool meshes_adopt_trainer_mesh(core_rpc *rpc, const Hpd__Mesh *mesh) {
    Hpd__Job *info = &rpc->job->info;
    if (!mesh)
        return FAIL(&rpc->why, "a trainer needs a mesh");
    if (!mesh_check(mesh, info->world_size, &rpc->why))
        return false;
    if (info->mesh)
        return (strcmp(info->mesh->name, mesh->name) == 0 && mesh_same_axes(info->mesh, mesh)) ||
               FAIL(&rpc->why, "this worker trains on the mesh %s, but job %s on %s",
                    mesh_describe(mesh).text, info->name, mesh_describe(info->mesh).text);
    Hpd__Mesh bare = *mesh;
    bare.n_ranks = 0;
    bare.version = 0;
    info->mesh = job_replace_message(NULL, &bare);
    return true;
}
