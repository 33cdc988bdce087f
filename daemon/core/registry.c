/* A job's meshes, layouts and facts. The first worker to name one defines it; the rest must agree.
 */
#include <stdlib.h>
#include <string.h>

#include "common/dtype.h"
#include "common/layout.h"
#include "common/program/must.h"
#include "daemon/core/handlers.h"

enum { MAX_MESHES = 64, MAX_LAYOUTS = 100000, MAX_FACTS = 16384 };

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

static bool agree(const Hpd__Record *a, const Hpd__Record *b) {
    if (a->body_case == HPD__RECORD__BODY_MESH)
        return mesh_same_axes(a->mesh, b->mesh);
    if (a->body_case == HPD__RECORD__BODY_FACT)
        return strcmp(a->fact->value, b->fact->value) == 0;
    return layout_equal(a->layout, b->layout);
}

/* Nobody can tell which of the two is right, so the job fails and both are told. */
static void fail_disagreement(call *from, const Hpd__Record *a, const Hpd__Record *b) {
    const Hpd__Record *lower = a->author <= b->author ? a : b;
    const Hpd__Record *higher = lower == a ? b : a;
    job_fail(from->core, from->job, "workers disagree on %s: rank %u has %s, but rank %u has %s",
             catalog_record_name(a), lower->author, describe(lower).text, higher->author,
             describe(higher).text);
    failure_format(&from->why, "job %s failed: %s", from->job->info.name, from->job->info.failure);
}

/* Returns the record that stands for the job, or NULL. */
static const Hpd__Record *define(call *from, catalog *known, size_t limit, Hpd__Record *offered) {
    const char *name = catalog_record_name(offered);
    const Hpd__Record *standing = catalog_find(known, name);
    offered->author = from->worker->info.rank;
    if (standing && !agree(standing, offered)) {
        fail_disagreement(from, standing, offered);
        return NULL;
    }
    if (standing)
        return standing;
    if (known->records.count >= limit) {
        failure_format(
            &from->why, "cannot register %s: a job may have %zu entries of the kind \"%s\"", name,
            limit,
            protobuf_c_message_descriptor_get_field(&hpd__record__descriptor, offered->body_case)
                ->name);
        return NULL;
    }
    update_store(from->core->out, from->job->info.id, name, offered);
    return catalog_add(known, offered);
}

/* Lists the ranks host by host, in the order of each host's lowest rank. */
static uint32_t *place_ranks(const job *owner) {
    uint32_t count = owner->info.world_size;
    uint32_t *ranks = must_allocate(count, sizeof *ranks);
    bool *placed = must_allocate(count, sizeof *placed);
    uint32_t next = 0;
    for (uint32_t leader = 0; leader < count; leader++) {
        if (placed[leader])
            continue;
        for (uint32_t rank = leader; rank < count; rank++) {
            if (strcmp(owner->workers[rank].info.host, owner->workers[leader].info.host) != 0)
                continue;
            placed[rank] = true;
            ranks[next++] = rank;
        }
    }
    free(placed);
    return ranks;
}

bool registry_mesh(call *from) {
    Hpd__Mesh mesh = *from->request->mesh;
    if (!mesh_check(&mesh, from->job->info.world_size, &from->why))
        return false;
    bool is_new = !catalog_find(&from->job->meshes, mesh.name);
    mesh.n_ranks = is_new ? from->job->info.world_size : 0;
    mesh.ranks = is_new ? place_ranks(from->job) : NULL;
    const Hpd__Record *standing =
        define(from, &from->job->meshes, MAX_MESHES, WIRE_RECORD(MESH, mesh, &mesh));
    free(mesh.ranks);
    if (!standing)
        return false;
    update_send(from->core->out, from->peer, from->request->id,
                WIRE_REPLY(MESH, mesh, standing->mesh));
    return true;
}

static bool check_layout(call *from, const Hpd__Layout *layout) {
    const Hpd__Record *mesh = catalog_find(&from->job->meshes, layout->mesh);
    if (!mesh)
        return FAIL(&from->why, "%s lies on mesh \"%s\", which job %s does not have", layout->name,
                    layout->mesh, from->job->info.name);
    return layout_check(layout, mesh->mesh, &from->why);
}

bool registry_layouts(call *from) {
    const Hpd__Layouts *batch = from->request->layouts;
    for (size_t i = 0; i < batch->n_layouts; i++)
        if (!check_layout(from, batch->layouts[i]))
            return false;
    for (size_t i = 0; i < batch->n_layouts; i++)
        if (!define(from, &from->job->layouts, MAX_LAYOUTS,
                    WIRE_RECORD(LAYOUT, layout, batch->layouts[i])))
            return false;
    update_send_done(from->core->out, from->peer, from->request->id);
    return true;
}

bool registry_fact(call *from) {
    Hpd__Fact *fact = from->request->fact;
    if (!text_is_name(fact->name) || !text_is_name(fact->value))
        return FAIL(&from->why,
                    "a fact's name and value must each be 1 to %d bytes of printable UTF-8",
                    NAME_SIZE - 1);
    if (!define(from, &from->job->facts, MAX_FACTS, WIRE_RECORD(FACT, fact, fact)))
        return false;
    update_send_done(from->core->out, from->peer, from->request->id);
    return true;
}
