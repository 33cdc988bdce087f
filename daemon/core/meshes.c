/* Places workers on meshes, and takes the meshes that operators declare. */
#include <stdlib.h>
#include <string.h>

#include "common/layout.h"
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

static bool withdraw(call *from, const char *name) {
    job *declared = job_by_name(from->core, name);
    if (!declared || declared->info.state != HPD__JOB__STATE__FORMING)
        return FAIL(&from->why, "there is no job named %.200s that is yet to start", name);
    job_fail(from->core, declared, "its declaration was withdrawn");
    return true;
}

static bool declare(call *from, const char *name, Hpd__Mesh mesh) {
    double places = mesh_count_places(&mesh);
    uint32_t world_size = places < UINT32_MAX ? (uint32_t)places : UINT32_MAX;
    job *owner =
        mesh_check(&mesh, world_size, &from->why) ? job_open(from, name, 0, world_size) : NULL;
    if (!owner)
        return false;
    const Hpd__Record *standing = catalog_find(&owner->meshes, mesh.name);
    if (standing)
        return mesh_same_axes(standing->mesh, &mesh) ||
               FAIL(&from->why, "job %s has the mesh %s already, as %s", name, mesh.name,
                    mesh_describe(standing->mesh).text);
    if (owner->info.state != HPD__JOB__STATE__FORMING || owner->meshes.records.count == MAX_MESHES)
        return FAIL(&from->why, "job %s is running, or has its limit of %d meshes", name,
                    MAX_MESHES);
    mesh.n_ranks = 0;
    mesh.version = 0;
    Hpd__Record *record = WIRE_RECORD(MESH, mesh, &mesh);
    record->author = OPERATOR;
    update_store(from->core->out, owner->info.id, mesh.name, record);
    catalog_add(&owner->meshes, record);
    owner->info.is_declared = true;
    records_store_job(from->core, owner);
    return true;
}

bool meshes_declare(call *from) {
    const Hpd__Declare *asked = from->request->declare;
    if (!(asked->mesh ? declare(from, asked->job, *asked->mesh) : withdraw(from, asked->job)))
        return false;
    update_send_done(from->core->out, from->peer, from->request->id);
    return true;
}
