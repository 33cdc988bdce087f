/* Places workers on meshes. */
#include <stdlib.h>
#include <string.h>

#include "common/layout/mesh.h"
#include "common/program/must.h"
#include "daemon/core/handlers.h"

/* Takes up to `most` of the ranks on the leader's host that have no place yet, and returns how many
 * there were. */
static uint32_t take_from_host(const job *owner, uint32_t leader, uint32_t most, bool *placed,
                               uint32_t **next) {
    uint32_t found = 0;
    for (uint32_t rank = leader; rank < owner->info.world_size; rank++) {
        if (placed[rank] ||
            strcmp(owner->workers[rank].info.host, owner->workers[leader].info.host) != 0 ||
            found++ >= most)
            continue;
        placed[rank] = true;
        *(*next)++ = rank;
    }
    return found;
}

/* Host by host, as many whole rows of the innermost axis as each can fill; and then what is left.
 */
void meshes_place(const job *owner, Hpd__Mesh *mesh) {
    uint32_t count = owner->info.world_size;
    uint32_t row = mesh->axes[mesh->n_axes - 1]->size;
    bool *placed = must_allocate(count, sizeof *placed);
    for (uint32_t rank = 0; mesh->version > 0 && rank < count; rank++)
        placed[rank] = !worker_is_in_crew(&owner->workers[rank]);
    mesh->n_ranks = (size_t)mesh_count_places(mesh);
    mesh->ranks = must_allocate(count, sizeof *mesh->ranks);
    uint32_t *next = mesh->ranks;
    for (uint32_t leader = 0; leader < count; leader++)
        if (!placed[leader])
            take_from_host(owner, leader,
                           take_from_host(owner, leader, 0, placed, &next) / row * row, placed,
                           &next);
    for (uint32_t leader = 0; leader < count; leader++)
        if (!placed[leader])
            take_from_host(owner, leader, count, placed, &next);
    free(placed);
}

void meshes_place_declared(core *self, job *full) {
    for (size_t i = 0; i < full->meshes.records.count; i++) {
        Hpd__Record *declared = full->meshes.records.items[i];
        free(declared->mesh->ranks); /* of an earlier start */
        meshes_place(full, declared->mesh);
        update_store(self->out, full->info.id, declared->mesh->name, declared);
    }
}

void meshes_refit(core *self, job *owner) {
    Hpd__Mesh *mesh = job_replace_message(NULL, owner->info.mesh);
    mesh->version = owner->generation.counter;
    crew_fit_mesh(mesh, job_count(owner, worker_is_in_crew));
    meshes_place(owner, mesh);
    Hpd__Record *record = WIRE_RECORD(MESH, mesh, mesh);
    update_store(self->out, owner->info.id, mesh->name, record);
    (catalog_find(&owner->meshes, mesh->name) ? catalog_replace : catalog_add)(&owner->meshes,
                                                                               record);
    wire_free(mesh);
}

bool meshes_enlist(call *from, const Hpd__Mesh *mesh) {
    Hpd__Job *info = &from->job->info;
    if (!mesh)
        return FAIL(&from->why, "a trainer needs a mesh");
    if (!mesh_check(mesh, info->world_size, &from->why))
        return false;
    if (info->mesh)
        return (strcmp(info->mesh->name, mesh->name) == 0 && mesh_same_axes(info->mesh, mesh)) ||
               FAIL(&from->why, "this worker trains on the mesh %s, but job %s on %s",
                    mesh_describe(mesh).text, info->name, mesh_describe(info->mesh).text);
    Hpd__Mesh bare = *mesh;
    bare.n_ranks = 0;
    bare.version = 0;
    info->mesh = job_replace_message(NULL, &bare);
    return true;
}
