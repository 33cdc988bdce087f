/* A device mesh: the job's workers as a grid with named axes, like PyTorch's DeviceMesh. A whole
 * mesh comes from hpd and spans all the workers, and a sub-mesh is selected from one. */
#pragma once

#include "comm/context.h"
#include "common/layout/layout.h"
#include "hp/job.h"
#include "hp/mesh.h"
#include "runtime/context.h"

/* A set of a mesh's axes, with bit a for axis a. */
typedef uint32_t axis_set;

typedef struct mesh_axis {
    char name[AXIS_NAME_SIZE];
    /* The axes of the whole mesh that are flattened into this one. */
    uint8_t part_count;
    int8_t parts[MESH_MAX_AXES];
} mesh_axis;

struct hp_mesh {
    object base;
    hp_mesh *whole; /* the mesh that this one is selected from, or itself */
    hp_mesh *next;  /* the context's next mesh; holds a reference */
    phrase name;
    int axis_count;
    mesh_axis axes[MESH_MAX_AXES];
    const char *names[MESH_MAX_AXES];
    int32_t sizes[MESH_MAX_AXES];
    int32_t coordinates[MESH_MAX_AXES]; /* this worker's */
    /* For each axis, the context's reconfiguration that last changed its size or this worker's
     * coordinate; or 0. */
    uint32_t moved_in[MESH_MAX_AXES];
    hp_group *groups[1 << MESH_MAX_AXES]; /* by axis_set, once they have been asked for */
    /* The tensor layer's list of the layouts on this mesh. It holds a reference. */
    struct hp_layout *layouts;
    bool is_registered; /* hpd knows of it */

    /* Only in a whole mesh: */
    uint32_t *ranks;                   /* in row-major order */
    int32_t full_sizes[MESH_MAX_AXES]; /* the sizes when all the job's workers are active */
    uint64_t version;                  /* the protocol's Mesh.version */
    bool is_imagined;                  /* it has no workers, and serves for planning */
};

static inline axis_set mesh_all_axes(const hp_mesh *self) {
    return (1U << self->axis_count) - 1;
}

/* Adds a mesh without axes to the context: a sub-mesh of `whole`, or with NULL a whole mesh. NULL
 * after an error. */
hp_mesh *mesh_add(hp_ctx *c, hp_mesh *whole, phrase name);

/* The number of the axis that the first `length` bytes of `name` name; -1 after an error. */
int mesh_find_axis(hp_ctx *c, const hp_mesh *self, const char *name, size_t length);

/* The size of a group along some axes. */
int32_t mesh_count(const hp_mesh *self, axis_set over);

/* Writes the coordinates of member number `member` of this worker's group along some axes. */
void mesh_place_of(const hp_mesh *self, axis_set over, int32_t member, int32_t *coordinates);

/* This worker's number in its group along some axes. */
int32_t mesh_own_member(const hp_mesh *self, axis_set over);

/* The job's rank of the worker at these coordinates. */
uint32_t mesh_rank_at(const hp_mesh *self, const int32_t *coordinates);

/* The process group of this worker along some axes. NULL after an error. */
hp_group *mesh_group(hp_ctx *c, hp_mesh *self, axis_set over);

/* A group of the same workers as mesh_group's, for one purpose, whose calls wait for no others.
 * NULL after an error, for no axes, and on an imagined mesh. */
hp_group *mesh_peers(hp_ctx *c, const hp_mesh *self, axis_set over, const char *purpose);

/* The names of some axes, as in "dp, tp". */
phrase mesh_describe_axes(const hp_mesh *self, axis_set over);

/* Writes the whole mesh as it is with all the job's workers, without its ranks. */
void mesh_describe_full(const hp_mesh *self, mesh_description *out);

/* A worker's coordinates on a mesh, with the sizes that the mesh had in that generation. It stays
 * meaningful after the mesh has been reconfigured. */
typedef struct mesh_location {
    int32_t sizes[MESH_MAX_AXES];
    int32_t coordinates[MESH_MAX_AXES];
} mesh_location;

/* This worker's location on the whole mesh of which `self` is a part. */
mesh_location mesh_own_location(const hp_mesh *self);

/* The location of a rank on a mesh from hpd, which must have that rank. */
mesh_location mesh_location_on(const Hpd__Mesh *fitted, uint32_t rank);

/* Turns a location on the whole mesh into one along the axes of `self`. */
mesh_location mesh_project(const hp_mesh *self, const mesh_location *on_whole);

/* The size of the location's group along some axes, and the location's number in that group. */
int32_t mesh_location_count(const mesh_location *self, axis_set over);
int32_t mesh_location_member(const mesh_location *self, axis_set over);

/* Gives the mesh the sizes and this worker's coordinates of `own`, and forgets its groups. */
void mesh_move_to(hp_mesh *self, mesh_location own);
