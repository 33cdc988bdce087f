/* Works out which part of a tensor a place on the mesh holds. */
#include "tensor/layout.h"

static tile tile_among(const hp_layout *self, const shape *whole, const int32_t *sizes,
                       const int32_t *coordinates) {
    tile held;
    held.rank = whole->rank;
    for (int dimension = 0; dimension < whole->rank; dimension++)
        held.stripes[dimension] =
            stripe_at(self->placements, sizes, coordinates, self->mesh->axis_count, dimension,
                      whole->sizes[dimension]);
    return held;
}

tile tile_at(const hp_layout *self, const shape *whole, const int32_t *coordinates) {
    return tile_among(self, whole, self->mesh->sizes, coordinates);
}

tile tile_at_location(const hp_layout *self, const shape *whole, const mesh_location *on_whole) {
    mesh_location seen = mesh_project(self->mesh, on_whole);
    return tile_among(self, whole, seen.sizes, seen.coordinates);
}

shape tile_shape(const tile *self) {
    shape local = {.rank = self->rank};
    for (int dimension = 0; dimension < self->rank; dimension++)
        local.sizes[dimension] = self->stripes[dimension].blocks * self->stripes[dimension].count;
    return local;
}

shape layout_local_shape(const hp_layout *self, const shape *whole) {
    const hp_mesh *mesh = self->mesh;
    shape local = *whole;
    for (int axis = 0; axis < mesh->axis_count; axis++) {
        if (!(self->shards >> axis & 1))
            continue;
        int dimension = self->placements[axis].dimension;
        stripe held = stripe_at(self->placements, mesh->sizes, mesh->coordinates, mesh->axis_count,
                                dimension, whole->sizes[dimension]);
        local.sizes[dimension] = held.blocks * held.count;
    }
    return local;
}
