/* The inside of a mesh. */
#pragma once

#include "comm/context.h"
#include "common/layout/layout.h"
#include "hp/job.h"
#include "hp/mesh.h"
#include "runtime/context.h"

/* Bit a stands for axis a. */
typedef uint32_t axis_set;

typedef struct mesh_axis {
    char name[AXIS_NAME_SIZE];
    uint8_t part_count; /* the axes of the whole mesh that are flattened into it */
    int8_t parts[MESH_MAX_AXES];
} mesh_axis;

struct hp_mesh {
    object base;
    hp_mesh *whole; /* that hpd gave; itself, unless it was selected */
    hp_mesh *next;  /* counted: the context's next */
    phrase name;
    int axis_count;
    mesh_axis axes[MESH_MAX_AXES];
    const char *names[MESH_MAX_AXES];
    int32_t sizes[MESH_MAX_AXES];
    int32_t coordinates[MESH_MAX_AXES]; /* this worker's */
    uint32_t moved_in[MESH_MAX_AXES];   /* the context's refit that last changed either, or 0 */
    uint32_t *ranks;                    /* of a whole mesh, in row-major order */
    int32_t full_sizes[MESH_MAX_AXES];  /* likewise, with all the job's workers */
    uint64_t version;                   /* likewise; as in the protocol */
    hp_group *groups[1 << MESH_MAX_AXES];
    struct hp_layout *layouts; /* counted; kept here for the layer above */
    bool is_registered;
    bool is_imagined; /* of a whole mesh: it has no workers */
};

static inline axis_set mesh_all_axes(const hp_mesh *self) {
    return (1U << self->axis_count) - 1;
}

/* A mesh without axes that the context keeps, or NULL after an error. */
hp_mesh *mesh_add(hp_ctx *c, hp_mesh *whole, phrase name);

/* The number of the axis whose name is the first `length` bytes; -1 after an error. */
int mesh_find_axis(hp_ctx *c, const hp_mesh *self, const char *name, size_t length);

/* The places that some axes span. */
int32_t mesh_count(const hp_mesh *self, axis_set over);

/* The coordinates of member number `member` of the group along those axes. */
void mesh_place_of(const hp_mesh *self, axis_set over, int32_t member, int32_t *coordinates);

/* This worker's number in that group. */
int32_t mesh_own_member(const hp_mesh *self, axis_set over);

uint32_t mesh_rank_at(const hp_mesh *self, const int32_t *coordinates);

/* NULL after an error. */
hp_group *mesh_group(hp_ctx *c, hp_mesh *self, axis_set over);

/* A group of the same workers for one purpose, whose calls wait for no others. NULL also for no
 * axes, and on an imagined mesh. */
hp_group *mesh_peers(hp_ctx *c, const hp_mesh *self, axis_set over, const char *purpose);

/* As in "dp, tp". */
phrase mesh_describe_axes(const hp_mesh *self, axis_set over);

/* Gives hpd a selected mesh as one of all the workers, whose first axes are those left out. Returns
 * the count of those. */
int mesh_register(hp_ctx *c, hp_mesh *self);

/* ---- After a change of the job's crew ---- */

/* A place on a whole mesh, as that was in some generation. */
typedef struct mesh_location {
    int32_t sizes[MESH_MAX_AXES];
    int32_t coordinates[MESH_MAX_AXES];
} mesh_location;

/* This worker's; and the same place along the axes of a mesh that is selected from the whole. */
mesh_location mesh_own_location(const hp_mesh *self);
mesh_location mesh_project(const hp_mesh *self, const mesh_location *on_whole);

/* As mesh_count and mesh_own_member. */
int32_t mesh_location_count(const mesh_location *self, axis_set over);
int32_t mesh_location_member(const mesh_location *self, axis_set over);

/* Sets the sizes and coordinates of a selected mesh. */
void mesh_follow_whole(hp_mesh *self);

/* Of a rank that the mesh has. */
mesh_location mesh_location_on(const Hpd__Mesh *fitted, uint32_t rank);

/* The whole mesh with all the job's workers, and without ranks. */
void mesh_describe_full(const hp_mesh *self, mesh_description *out);

/* Gives a whole mesh, and all that are selected from it, other sizes and ranks. Layouts stay what
 * they are, so a DTensor that is cut along an axis that has changed must get its new part. */
bool mesh_reconfigure(hp_ctx *c, hp_mesh *whole, const Hpd__Mesh *fitted);

/* Tells hpd of those selected meshes again. */
bool mesh_register_reconfigured(hp_ctx *c, const hp_mesh *whole);

/* The whole crew along dp. NULL after an error. */
hp_mesh *mesh_of_active_set(hp_ctx *c);
