/* Moves a mesh onto the active workers of a new generation. */
#include "comm/job/mesh_reconfigure.h"

#include <inttypes.h>
#include <string.h>

#include "comm/job/job.h"
#include "comm/job/mesh_select.h"
#include "common/layout/axis_role.h"

#define WORLD_MESH "world"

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
    mesh_move_to(self, next);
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

/* hpd fits only the trainer's mesh to a generation. This one may serve a second model, so the
 * worker fits it itself. */
hp_mesh *mesh_of_active_set(hp_ctx *c) {
    const job *joined = c->comm->job;
    phrase axes = phrase_format("%s=%" PRId64, axis_role_name(AXIS_DATA), joined->world_size);
    hp_mesh *self = hp_job_mesh(c, WORLD_MESH, axes.text);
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
