/* A DTensor's layout: a mesh, and a placement for each of its axes. Equal layouts are one
 * object. */
#pragma once

#include "comm/job/mesh.h"
#include "common/layout/tile.h"
#include "hp/layout.h"
#include "tensor/shape.h"

struct hp_layout {
    object base;
    hp_layout *next; /* the mesh's next layout; holds a reference */
    hp_mesh *mesh;
    axis_set shards;   /* the axes whose placement is Shard */
    axis_set partials; /* the axes whose placement is Partial */
    placement placements[MESH_MAX_AXES];
};

/* Finds the mesh's layout with these placements, or adds it. They must be valid. NULL after an
 * error. */
const hp_layout *layout_find(hp_ctx *c, hp_mesh *mesh, const placement *placements);

/* The layout that differs from `self` in that `axes` are replicated. */
const hp_layout *layout_replicating(hp_ctx *c, const hp_layout *self, axis_set axes);

/* The layout of a tensor's gradient, in which the tensor's partial axes are replicated. NULL stays
 * NULL. */
static inline const hp_layout *layout_of_gradient(hp_ctx *c, const hp_layout *self) {
    return self && self->partials ? layout_replicating(c, self, self->partials) : self;
}

/* The axes that shard a dimension. */
axis_set layout_axes_cutting(const hp_layout *self, int dimension);

/* Fails unless a tensor of this dtype and shape can have the layout. */
bool layout_fits(hp_ctx *c, const hp_layout *self, hp_dtype dtype, const shape *of);

/* The layout for a tensor of `rank` dimensions, as in `("dp", None)`. */
phrase layout_describe(const hp_layout *self, int rank);

/* The tile that the worker at `coordinates` holds of a tensor whose whole shape is `whole`. */
tile tile_at(const hp_layout *self, const shape *whole, const int32_t *coordinates);

/* The tile at a location on the whole mesh, which may be that of another generation. */
tile tile_at_location(const hp_layout *self, const shape *whole, const mesh_location *on_whole);

/* The tile that this worker holds. */
static inline tile tile_own(const hp_layout *self, const shape *whole) {
    return tile_at(self, whole, self->mesh->coordinates);
}

/* The shape of the local tensor that holds a tile. */
shape tile_shape(const tile *self);

/* The shape of this worker's local tensor: tile_shape of tile_own, but faster. */
shape layout_local_shape(const hp_layout *self, const shape *whole);
