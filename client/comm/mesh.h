/* The inside of a mesh. */
#pragma once

#include "common/layout.h"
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
    uint32_t *ranks;                    /* of a whole mesh, in row-major order */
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

/* A group of the same workers for one purpose, whose calls wait for no others. NULL also where
 * there is nobody to talk to. */
hp_group *mesh_peers(hp_ctx *c, const hp_mesh *self, axis_set over, const char *purpose);

/* As in "dp, tp". */
phrase mesh_describe_axes(const hp_mesh *self, axis_set over);

/* Gives hpd a selected mesh as one of all the workers, whose first axes are those left out. Returns
 * the count of those. */
int mesh_register(hp_ctx *c, hp_mesh *self);
