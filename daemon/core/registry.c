/* A job's meshes, layouts and facts. The first worker to name one defines it; the rest must agree.
 */
#include <stdlib.h>
#include <string.h>

#include "common/dtype.h"
#include "common/layout/layout.h"
#include "common/program/must.h"
#include "daemon/core/handlers.h"

enum { MAX_FACTS = 16384 };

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
static void fail_disagreement(call *from, const Hpd__Record *a, const Hpd__Record *b) {
    const Hpd__Record *lower = a->author <= b->author ? a : b;
    const Hpd__Record *higher = lower == a ? b : a;
    const char *name = catalog_record_name(a);
    if (higher->author == OPERATOR)
        failure_format(&from->why, "rank %u has the mesh %s as %s, but it was declared as %s",
                       lower->author, name, describe(lower).text, describe(higher).text);
    else if (from->job->info.last_commit && !worker_is_member(from->worker))
        failure_format(&from->why, "workers disagree on %s: the job has %s, but newcomer %u has %s",
                       name, describe(a).text, b->author, describe(b).text);
    else
        failure_format(&from->why, "workers disagree on %s: rank %u has %s, but rank %u has %s",
                       name, lower->author, describe(lower).text, higher->author,
                       describe(higher).text);
    departure_fault(from->core, from->job, from->worker, from->why.text);
    if (!job_is_live(from->job))
        job_refuse_as_ended(from, from->job);
}

static uint64_t version_of(const Hpd__Record *record) {
    if (record->body_case == HPD__RECORD__BODY_MESH)
        return record->mesh->version;
    return record->body_case == HPD__RECORD__BODY_LAYOUT ? record->layout->version : 0;
}

/* Returns the record that stands for the job, or NULL. */
static const Hpd__Record *define(call *from, catalog *known, size_t limit, Hpd__Record *offered) {
    const char *name = catalog_record_name(offered);
    const Hpd__Record *standing = catalog_find(known, name);
    offered->author = from->worker->info.rank;
    if (standing && version_of(offered) > version_of(standing)) {
        update_store(from->core->out, from->job->info.id, name, offered);
        return catalog_replace(known, offered);
    }
    if (standing && version_of(offered) == version_of(standing) && !agree(standing, offered)) {
        fail_disagreement(from, standing, offered);
        return NULL;
    }
    if (standing)
        return standing;
    if (known->records.count >= limit) {
        failure_format(&from->why, "cannot register %s: a job may have %zu %s", name, limit,
                       describe_kind(offered));
        return NULL;
    }
    update_store(from->core->out, from->job->info.id, name, offered);
    return catalog_add(known, offered);
}

/* One that is fitted to a crew has only some of the job's ranks. */
static bool check_mesh(call *from, const Hpd__Mesh *mesh) {
    uint32_t world_size = from->job->info.world_size;
    uint32_t places = mesh->version > 0 ? (uint32_t)mesh->n_ranks : world_size;
    if (!mesh_check(mesh, places, &from->why))
        return false;
    bool is_listed[WIRE_MAX_WORLD_SIZE] = {0};
    bool is_sound = mesh->n_ranks == 0 || mesh->n_ranks == places;
    for (size_t i = 0; is_sound && i < mesh->n_ranks; i++) {
        is_sound = mesh->ranks[i] < world_size && !is_listed[mesh->ranks[i]];
        is_listed[mesh->ranks[i] % WIRE_MAX_WORLD_SIZE] = true;
    }
    return is_sound ||
           FAIL(&from->why, "mesh %s does not have each of the job's ranks once", mesh->name);
}

static const Hpd__Record *define_mesh(call *from, Hpd__Mesh mesh) {
    if (!check_mesh(from, &mesh))
        return NULL;
    bool needs_places = mesh.n_ranks == 0 && !catalog_find(&from->job->meshes, mesh.name);
    if (needs_places)
        meshes_place(from->job, &mesh);
    const Hpd__Record *standing =
        define(from, &from->job->meshes, MAX_MESHES, WIRE_RECORD(MESH, mesh, &mesh));
    if (needs_places)
        free(mesh.ranks);
    return standing;
}

bool registry_mesh(call *from) {
    const Hpd__Mesh *asked = from->request->mesh;
    failure_format(&from->why,
                   "job %s has no mesh named %.200s; give its axes, or declare it with hpctl",
                   from->job->info.name, asked->name);
    const Hpd__Record *standing = asked->n_axes > 0 ? define_mesh(from, *asked)
                                                    : catalog_find(&from->job->meshes, asked->name);
    if (!standing)
        return false;
    /* A newcomer builds its model for the whole world, and is fitted to the crew later. */
    Hpd__Mesh *whole = from->job->info.mesh;
    bool wants_whole = whole && strcmp(whole->name, asked->name) == 0 && asked->version == 0 &&
                       standing->mesh->version > 0;
    update_send(from->core->out, from->peer, from->request->id,
                WIRE_REPLY(MESH, mesh, wants_whole ? whole : standing->mesh));
    return true;
}

bool registry_lookup(call *from) {
    const Hpd__Lookup *asked = from->request->lookup;
    const Hpd__Record *entry =
        catalog_find(asked->is_fact ? &from->job->facts : &from->job->layouts, asked->name);
    Hpd__Found found = HPD__FOUND__INIT;
    if (entry && asked->is_fact) {
        found.fact = entry->fact;
    } else if (entry) {
        found.layout = entry->layout;
        found.mesh = catalog_find(&from->job->meshes, entry->layout->mesh)->mesh;
    }
    update_send(from->core->out, from->peer, from->request->id, WIRE_REPLY(FOUND, found, &found));
    return true;
}

static bool check_layout(call *from, const Hpd__Layout *layout) {
    const Hpd__Record *mesh = catalog_find(&from->job->meshes, layout->mesh);
    if (!mesh)
        return FAIL(&from->why, "%s lies on mesh \"%s\", which job %s does not have", layout->name,
                    layout->mesh, from->job->info.name);
    return layout_check(layout, mesh->mesh, &from->why);
}

static bool define_layout(call *from, Hpd__Layout *layout) {
    return define(from, &from->job->layouts, (size_t)from->core->limits.max_layouts,
                  WIRE_RECORD(LAYOUT, layout, layout)) != NULL;
}

bool registry_layouts(call *from) {
    const Hpd__Layouts *batch = from->request->layouts;
    for (size_t i = 0; i < batch->n_layouts; i++)
        if (!check_layout(from, batch->layouts[i]))
            return false;
    for (size_t i = 0; i < batch->n_layouts; i++)
        if (!define_layout(from, batch->layouts[i]))
            return false;
    update_send_done(from->core->out, from->peer, from->request->id);
    return true;
}

static bool define_fact(call *from, Hpd__Fact *fact) {
    if (!text_is_name(fact->name) || !text_is_name(fact->value))
        return FAIL(&from->why,
                    "a fact's name and value must each be 1 to %d bytes of printable UTF-8",
                    NAME_SIZE - 1);
    return define(from, &from->job->facts, MAX_FACTS, WIRE_RECORD(FACT, fact, fact)) != NULL;
}

bool registry_fact(call *from) {
    if (!define_fact(from, from->request->fact))
        return false;
    update_send_done(from->core->out, from->peer, from->request->id);
    return true;
}

static bool restore_record(call *from, const Hpd__Record *record) {
    if (record->body_case == HPD__RECORD__BODY_MESH)
        return define_mesh(from, *record->mesh) != NULL;
    if (record->body_case == HPD__RECORD__BODY_LAYOUT)
        return check_layout(from, record->layout) && define_layout(from, record->layout);
    return record->body_case == HPD__RECORD__BODY_FACT
               ? define_fact(from, record->fact)
               : FAIL(&from->why, "only meshes, layouts and facts can be restored");
}

bool registry_restore(call *from) {
    const Hpd__Restore *batch = from->request->restore;
    for (size_t i = 0; i < batch->n_records; i++)
        if (!restore_record(from, batch->records[i]))
            return false;
    return true;
}
