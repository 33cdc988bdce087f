/* Moves a mesh onto the crew of a new generation. */
#include <inttypes.h>
#include <string.h>

#include "comm/job/job.h"
#include "comm/job/mesh.h"

#define CREW_MESH "world"

mesh_location mesh_own_location(const hp_mesh *self) {
    mesh_location own;
    memcpy(own.sizes, self->whole->sizes, sizeof own.sizes);
    memcpy(own.coordinates, self->whole->coordinates, sizeof own.coordinates);
    return own;
}

mesh_location mesh_project(const hp_mesh *self, const mesh_location *on_whole) {
    mesh_location seen = {0};
    for (int axis = 0; axis < self->axis_count; axis++) {
        seen.sizes[axis] = 1;
        for (int part = 0; part < self->axes[axis].part_count; part++) {
            int8_t source = self->axes[axis].parts[part];
            seen.sizes[axis] *= on_whole->sizes[source];
            seen.coordinates[axis] =
                seen.coordinates[axis] * on_whole->sizes[source] + on_whole->coordinates[source];
        }
    }
    return seen;
}

int32_t mesh_location_count(const mesh_location *self, axis_set over) {
    int32_t count = 1;
    for (int axis = 0; axis < MESH_MAX_AXES; axis++)
        if (over >> axis & 1)
            count *= self->sizes[axis];
    return count;
}

int32_t mesh_location_member(const mesh_location *self, axis_set over) {
    int32_t member = 0;
    for (int axis = 0; axis < MESH_MAX_AXES; axis++)
        if (over >> axis & 1)
            member = member * self->sizes[axis] + self->coordinates[axis];
    return member;
}

static void move_to(hp_mesh *self, mesh_location own) {
    memcpy(self->sizes, own.sizes, sizeof self->sizes);
    memcpy(self->coordinates, own.coordinates, sizeof self->coordinates);
    memset(self->groups, 0, sizeof self->groups);
}

void mesh_follow_whole(hp_mesh *self) {
    mesh_location on_whole = mesh_own_location(self);
    move_to(self, mesh_project(self, &on_whole));
}

mesh_location mesh_location_on(const Hpd__Mesh *fitted, uint32_t rank) {
    size_t position = 0;
    while (position + 1 < fitted->n_ranks && fitted->ranks[position] != rank)
        position++;
    mesh_location found = {0};
    for (size_t axis = 0; axis < fitted->n_axes; axis++) {
        found.sizes[axis] = (int32_t)fitted->axes[axis]->size;
        found.coordinates[axis] = (int32_t)mesh_coordinate(fitted, position, axis);
    }
    return found;
}

void mesh_describe_full(const hp_mesh *self, mesh_description *out) {
    const hp_mesh *whole = self->whole;
    mesh_parse(out, whole->name.text, NULL, &(failure){""});
    for (int axis = 0; axis < whole->axis_count; axis++)
        mesh_description_add(out, whole->names[axis], strlen(whole->names[axis]),
                             (uint32_t)whole->full_sizes[axis]);
}

static bool fits(const job *joined, const hp_mesh *whole, const Hpd__Mesh *fitted) {
    bool is_sound = fitted && fitted->n_axes == (size_t)whole->axis_count &&
                    fitted->n_ranks == (size_t)joined->size &&
                    mesh_check(fitted, (uint32_t)joined->size, &(failure){""});
    for (int axis = 0; is_sound && axis < whole->axis_count; axis++)
        is_sound = fitted->axes[axis]->size <= (uint32_t)whole->full_sizes[axis];
    return is_sound;
}

static void note_moves(const hp_ctx *c, hp_mesh *self, mesh_location next) {
    for (int axis = 0; axis < self->axis_count; axis++)
        if (next.sizes[axis] != self->sizes[axis] ||
            next.coordinates[axis] != self->coordinates[axis])
            self->moved_in[axis] = c->comm->mesh_reconfigurations;
    move_to(self, next);
}

bool mesh_reconfigure(hp_ctx *c, hp_mesh *whole, const Hpd__Mesh *fitted) {
    if (!fits(c->comm->job, whole, fitted))
        return CTX_FAIL(c, HP_ERROR_JOB, "hpd gave a mesh that does not fit the job");
    memcpy(whole->ranks, fitted->ranks, fitted->n_ranks * sizeof *whole->ranks);
    whole->version = fitted->version;
    c->comm->mesh_reconfigurations++;
    mesh_location own = mesh_location_on(fitted, (uint32_t)c->comm->job->rank);
    for (hp_mesh *each = c->comm->meshes; each; each = each->next)
        if (each->whole == whole)
            note_moves(c, each, each == whole ? own : mesh_project(each, &own));
    return true;
}

bool mesh_register_reconfigured(hp_ctx *c, const hp_mesh *whole) {
    for (hp_mesh *each = c->comm->meshes; each && ctx_ok(c); each = each->next) {
        if (each->whole != whole || each == whole || !each->is_registered)
            continue;
        each->is_registered = false;
        mesh_register(c, each);
    }
    return ctx_ok(c);
}

/* hpd fits only a trainer's mesh, and this one may serve another model beside that. */
hp_mesh *mesh_of_active_set(hp_ctx *c) {
    const job *joined = c->comm->job;
    hp_mesh *self =
        hp_job_mesh(c, CREW_MESH, phrase_format("dp=%" PRId64, joined->world_size).text);
    if (!self || joined->reconfigurations == 0 || job_is_outside(c) ||
        self->version == joined->member.generation->id->counter)
        return self;
    mesh_description fitted;
    mesh_describe_full(self, &fitted);
    fitted.axes[0].size = (uint32_t)joined->size;
    fitted.mesh.ranks = joined->active_ranks;
    fitted.mesh.n_ranks = (size_t)joined->size;
    fitted.mesh.version = joined->member.generation->id->counter;
    return mesh_reconfigure(c, self, &fitted.mesh) ? self : NULL;
}
