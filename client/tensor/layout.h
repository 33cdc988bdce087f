/* The inside of a layout, and what each place holds under one. */
#pragma once

#include "comm/job/mesh.h"
#include "common/layout/tile.h"
#include "hp/layout.h"
#include "tensor/shape.h"

struct hp_layout {
    object base;
    hp_layout *next; /* counted: the mesh's next */
    hp_mesh *mesh;
    axis_set shards;
    axis_set partials;
    placement placements[MESH_MAX_AXES];
};

/* The placements must be sound. NULL after an error. */
const hp_layout *layout_find(hp_ctx *c, hp_mesh *mesh, const placement *placements);

/* The same layout with those axes replicated. */
const hp_layout *layout_replicating(hp_ctx *c, const hp_layout *self, axis_set axes);

/* That of a gradient: what is partial in a tensor is replicated in its gradient. NULL stays
 * NULL. */
static inline const hp_layout *layout_of_gradient(hp_ctx *c, const hp_layout *self) {
    return self && self->partials ? layout_replicating(c, self, self->partials) : self;
}

axis_set layout_axes_cutting(const hp_layout *self, int dimension);

/* Whether a tensor can have it. */
bool layout_fits(hp_ctx *c, const hp_layout *self, hp_dtype dtype, const shape *of);

phrase layout_describe(const hp_layout *self, int rank);

tile tile_at(const hp_layout *self, const shape *whole, const int32_t *coordinates);

/* The same at a place of the whole mesh, as that was or will be. */
tile tile_at_location(const hp_layout *self, const shape *whole, const mesh_location *on_whole);

static inline tile tile_own(const hp_layout *self, const shape *whole) {
    return tile_at(self, whole, self->mesh->coordinates);
}

/* Of the local tensor. */
shape tile_shape(const tile *self);

/* The same for this worker, in one step. */
shape layout_local_shape(const hp_layout *self, const shape *whole);
