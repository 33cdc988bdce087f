/* Takes the jobs and meshes that operators declare beforehand. */
#include "common/layout/mesh.h"
#include "daemon/core/handlers.h"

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

bool declare_job(call *from) {
    const Hpd__Declare *asked = from->request->declare;
    if (!(asked->mesh ? declare(from, asked->job, *asked->mesh) : withdraw(from, asked->job)))
        return false;
    update_send_done(from->core->out, from->peer, from->request->id);
    return true;
}
