/* Defines, compares and looks up meshes, layouts and facts, and takes declared meshes. */
#include "daemon/core/registry.h"

#include <stdlib.h>
#include <string.h>

#include "common/dtype.h"
#include "common/layout/layout.h"
#include "common/layout/mesh.h"
#include "daemon/core/generation/meshes.h"
#include "daemon/core/recovery/departure.h"
#include "daemon/core/state/lifecycle.h"
#include "daemon/core/state/records.h"

enum { MAX_MESHES = 64, MAX_FACTS = 16384 };

static phrase describe(const Hpd__Record *record) {
    if (record->body_case == HPD__RECORD__BODY_MESH)
        return mesh_describe(record->mesh);
    if (record->body_case == HPD__RECORD__BODY_FACT)
        return phrase_format("%s", record->fact->value);
    const Hpd__Layout *layout = record->layout;
    return phrase_format("%s %s (%s on mesh %s)", dtype_name(layout->dtype),
                         phrase_shape(layout->shape, layout->n_shape).text,
                         layout_describe_placements(layout).text, layout->mesh);
}

static const char *describe_kind(const Hpd__Record *record) {
    if (record->body_case == HPD__RECORD__BODY_LAYOUT)
        return "layouts (max-layouts)";
    return record->body_case == HPD__RECORD__BODY_MESH ? "meshes" : "agreed facts";
}

static bool agree(const Hpd__Record *a, const Hpd__Record *b) {
    if (a->body_case == HPD__RECORD__BODY_MESH)
        return mesh_same_axes(a->mesh, b->mesh);
    if (a->body_case == HPD__RECORD__BODY_FACT)
        return strcmp(a->fact->value, b->fact->value) == 0;
    return layout_equal(a->layout, b->layout);
}

/* Nobody can tell which of two members is right, so the job fails and both are told. */
static void fail_disagreement(core_rpc *rpc, const Hpd__Record *a, const Hpd__Record *b) {
    const Hpd__Record *lower = a->author <= b->author ? a : b;
    const Hpd__Record *higher = lower == a ? b : a;
    const char *name = catalog_record_name(a);
    if (higher->author == OPERATOR)
        failure_format(&rpc->why, "rank %u has the mesh %s as %s, but it was declared as %s",
                       lower->author, name, describe(lower).text, describe(higher).text);
    else if (rpc->job->info.last_commit && !worker_is_member(rpc->worker))
        failure_format(&rpc->why, "workers disagree on %s: the job has %s, but newcomer %u has %s",
                       name, describe(a).text, b->author, describe(b).text);
    else
        failure_format(&rpc->why, "workers disagree on %s: rank %u has %s, but rank %u has %s",
                       name, lower->author, describe(lower).text, higher->author,
                       describe(higher).text);
    departure_fault(rpc->core, rpc->job, rpc->worker, rpc->why.text);
    if (!job_is_live(rpc->job))
        lifecycle_refuse_as_ended(rpc, rpc->job);
}

static uint64_t version_of(const Hpd__Record *record) {
    if (record->body_case == HPD__RECORD__BODY_MESH)
        return record->mesh->version;
    return record->body_case == HPD__RECORD__BODY_LAYOUT ? record->layout->version : 0;
}

/* Registers a record, or compares it with the job's. Returns the one that stands, or NULL. */
static const Hpd__Record *define(core_rpc *rpc, catalog *known, size_t limit,
                                 Hpd__Record *offered) {
    const char *name = catalog_record_name(offered);
    const Hpd__Record *standing = catalog_find(known, name);
    offered->author = rpc->worker->info.rank;
    if (standing && version_of(offered) > version_of(standing)) {
        update_store(rpc->core->out, rpc->job->info.id, name, offered);
        return catalog_replace(known, offered);
    }
    if (standing && version_of(offered) == version_of(standing) && !agree(standing, offered)) {
        fail_disagreement(rpc, standing, offered);
        return NULL;
    }
    if (standing)
        return standing;
    if (known->records.count >= limit) {
        failure_format(&rpc->why, "cannot register %s: a job may have %zu %s", name, limit,
                       describe_kind(offered));
        return NULL;
    }
    update_store(rpc->core->out, rpc->job->info.id, name, offered);
    return catalog_add(known, offered);
}

/* A mesh that is fitted to an active set has only some of the job's ranks. */
static bool check_mesh(core_rpc *rpc, const Hpd__Mesh *mesh) {
    uint32_t world_size = rpc->job->info.world_size;
    uint32_t places = mesh->version > 0 ? (uint32_t)mesh->n_ranks : world_size;
    if (!mesh_check(mesh, places, &rpc->why))
        return false;
    bool is_listed[WIRE_MAX_WORLD_SIZE] = {0};
    bool is_sound = mesh->n_ranks == 0 || mesh->n_ranks == places;
    for (size_t i = 0; is_sound && i < mesh->n_ranks; i++) {
        is_sound = mesh->ranks[i] < world_size && !is_listed[mesh->ranks[i]];
        is_listed[mesh->ranks[i] % WIRE_MAX_WORLD_SIZE] = true;
    }
    return is_sound ||
           FAIL(&rpc->why, "mesh %s does not have each of the job's ranks once", mesh->name);
}

static const Hpd__Record *define_mesh(core_rpc *rpc, Hpd__Mesh mesh) {
    if (!check_mesh(rpc, &mesh))
        return NULL;
    bool needs_places = mesh.n_ranks == 0 && !catalog_find(&rpc->job->meshes, mesh.name);
    if (needs_places)
        meshes_place(rpc->job, &mesh);
    const Hpd__Record *standing =
        define(rpc, &rpc->job->meshes, MAX_MESHES, WIRE_RECORD(MESH, mesh, &mesh));
    if (needs_places)
        free(mesh.ranks);
    return standing;
}

bool registry_handle_mesh(core_rpc *rpc) {
    const Hpd__Mesh *asked = rpc->request->mesh;
    failure_format(&rpc->why,
                   "job %s has no mesh named %.200s; give its axes, or declare it with hpctl",
                   rpc->job->info.name, asked->name);
    const Hpd__Record *standing =
        asked->n_axes > 0 ? define_mesh(rpc, *asked) : catalog_find(&rpc->job->meshes, asked->name);
    if (!standing)
        return false;
    /* A newcomer builds its model for the whole world, and is fitted to the active set later. */
    Hpd__Mesh *whole = rpc->job->info.mesh;
    bool wants_whole = whole && strcmp(whole->name, asked->name) == 0 && asked->version == 0 &&
                       standing->mesh->version > 0;
    update_send(rpc->core->out, rpc->peer, rpc->request->id,
                WIRE_REPLY(MESH, mesh, wants_whole ? whole : standing->mesh));
    return true;
}

bool registry_handle_lookup(core_rpc *rpc) {
    const Hpd__Lookup *asked = rpc->request->lookup;
    const Hpd__Record *entry =
        catalog_find(asked->is_fact ? &rpc->job->facts : &rpc->job->layouts, asked->name);
    Hpd__Found found = HPD__FOUND__INIT;
    if (entry && asked->is_fact) {
        found.fact = entry->fact;
    } else if (entry) {
        found.layout = entry->layout;
        found.mesh = catalog_find(&rpc->job->meshes, entry->layout->mesh)->mesh;
    }
    update_send(rpc->core->out, rpc->peer, rpc->request->id, WIRE_REPLY(FOUND, found, &found));
    return true;
}

static bool check_layout(core_rpc *rpc, const Hpd__Layout *layout) {
    const Hpd__Record *mesh = catalog_find(&rpc->job->meshes, layout->mesh);
    if (!mesh)
        return FAIL(&rpc->why, "%s lies on mesh \"%s\", which job %s does not have", layout->name,
                    layout->mesh, rpc->job->info.name);
    return layout_check(layout, mesh->mesh, &rpc->why);
}

static bool define_layout(core_rpc *rpc, Hpd__Layout *layout) {
    return define(rpc, &rpc->job->layouts, (size_t)rpc->core->limits.max_layouts,
                  WIRE_RECORD(LAYOUT, layout, layout)) != NULL;
}

bool registry_handle_layouts(core_rpc *rpc) {
    const Hpd__Layouts *batch = rpc->request->layouts;
    for (size_t i = 0; i < batch->n_layouts; i++)
        if (!check_layout(rpc, batch->layouts[i]))
            return false;
    for (size_t i = 0; i < batch->n_layouts; i++)
        if (!define_layout(rpc, batch->layouts[i]))
            return false;
    update_send_done(rpc->core->out, rpc->peer, rpc->request->id);
    return true;
}

static bool define_fact(core_rpc *rpc, Hpd__Fact *fact) {
    if (!text_is_name(fact->name) || !text_is_name(fact->value))
        return FAIL(&rpc->why,
                    "a fact's name and value must each be 1 to %d bytes of printable UTF-8",
                    NAME_SIZE - 1);
    return define(rpc, &rpc->job->facts, MAX_FACTS, WIRE_RECORD(FACT, fact, fact)) != NULL;
}

bool registry_handle_fact(core_rpc *rpc) {
    if (!define_fact(rpc, rpc->request->fact))
        return false;
    update_send_done(rpc->core->out, rpc->peer, rpc->request->id);
    return true;
}

static bool restore_record(core_rpc *rpc, const Hpd__Record *record) {
    if (record->body_case == HPD__RECORD__BODY_MESH)
        return define_mesh(rpc, *record->mesh) != NULL;
    if (record->body_case == HPD__RECORD__BODY_LAYOUT)
        return check_layout(rpc, record->layout) && define_layout(rpc, record->layout);
    return record->body_case == HPD__RECORD__BODY_FACT
               ? define_fact(rpc, record->fact)
               : FAIL(&rpc->why, "only meshes, layouts and facts can be restored");
}

bool registry_handle_restore(core_rpc *rpc) {
    const Hpd__Restore *batch = rpc->request->restore;
    for (size_t i = 0; i < batch->n_records; i++)
        if (!restore_record(rpc, batch->records[i]))
            return false;
    return true;
}

/* ---- Jobs and meshes that an operator declares beforehand ---- */

static bool withdraw(core_rpc *rpc, const char *name) {
    core_job *declared = job_by_name(rpc->core, name);
    if (!declared || declared->info.state != HPD__JOB__STATE__FORMING)
        return FAIL(&rpc->why, "there is no job named %.200s that is yet to start", name);
    lifecycle_fail(rpc->core, declared, "its declaration was withdrawn");
    return true;
}

static bool declare(core_rpc *rpc, const char *name, Hpd__Mesh mesh) {
    double places = mesh_count_places(&mesh);
    uint32_t world_size = places < UINT32_MAX ? (uint32_t)places : UINT32_MAX;
    core_job *job =
        mesh_check(&mesh, world_size, &rpc->why) ? lifecycle_open(rpc, name, 0, world_size) : NULL;
    if (!job)
        return false;
    const Hpd__Record *standing = catalog_find(&job->meshes, mesh.name);
    if (standing)
        return mesh_same_axes(standing->mesh, &mesh) ||
               FAIL(&rpc->why, "job %s has the mesh %s already, as %s", name, mesh.name,
                    mesh_describe(standing->mesh).text);
    if (job->info.state != HPD__JOB__STATE__FORMING || job->meshes.records.count == MAX_MESHES)
        return FAIL(&rpc->why, "job %s is running, or has its limit of %d meshes", name,
                    MAX_MESHES);
    mesh.n_ranks = 0;
    mesh.version = 0;
    Hpd__Record *record = WIRE_RECORD(MESH, mesh, &mesh);
    record->author = OPERATOR;
    update_store(rpc->core->out, job->info.id, mesh.name, record);
    catalog_add(&job->meshes, record);
    job->info.is_declared = true;
    records_store_job(rpc->core, job);
    return true;
}

bool registry_handle_declare(core_rpc *rpc) {
    const Hpd__Declare *asked = rpc->request->declare;
    if (!(asked->mesh ? declare(rpc, asked->job, *asked->mesh) : withdraw(rpc, asked->job)))
        return false;
    update_send_done(rpc->core->out, rpc->peer, rpc->request->id);
    return true;
}
