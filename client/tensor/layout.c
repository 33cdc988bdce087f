/* Interns each mesh's layouts, and works out which tile of a tensor a worker holds under one. */
#include "tensor/layout.h"

#include <inttypes.h>
#include <string.h>

#include "common/dtype.h"
#include "common/reduce/reduce.h"
#include "runtime/scoped_text.h"

static void finalize(hp_ctx *c, void *self) {
    object_release(c, ((hp_layout *)self)->next);
}

const hp_layout *layout_find(hp_ctx *c, hp_mesh *mesh, const placement *placements) {
    size_t bytes = (size_t)mesh->axis_count * sizeof *placements;
    for (const hp_layout *known = mesh->layouts; known; known = known->next)
        if (memcmp(known->placements, placements, bytes) == 0)
            return known;
    hp_layout *self = object_create(c, sizeof *self, finalize);
    if (!self)
        return NULL;
    self->mesh = mesh;
    memcpy(self->placements, placements, bytes);
    for (int axis = 0; axis < mesh->axis_count; axis++) {
        self->shards |= (axis_set)placement_is_shard(placements[axis]) << axis;
        self->partials |= (axis_set)placement_is_partial(placements[axis]) << axis;
    }
    self->next = mesh->layouts;
    mesh->layouts = self;
    return self;
}

const hp_layout *layout_replicating(hp_ctx *c, const hp_layout *self, axis_set axes) {
    placement placements[MESH_MAX_AXES];
    for (int axis = 0; axis < MESH_MAX_AXES; axis++)
        placements[axis] = axes >> axis & 1 ? (placement){0} : self->placements[axis];
    return layout_find(c, self->mesh, placements);
}

axis_set layout_axes_cutting(const hp_layout *self, int dimension) {
    axis_set cutting = 0;
    for (int axis = 0; axis < self->mesh->axis_count; axis++)
        cutting |= (axis_set)placement_shards(self->placements[axis], dimension) << axis;
    return cutting;
}

bool layout_fits(hp_ctx *c, const hp_layout *self, hp_dtype dtype, const shape *of) {
    failure why;
    if (!ctx_require(c, self, "the layout"))
        return false;
    if (!placements_fit(self->placements, self->mesh->axis_count, of->sizes, of->rank, &why))
        return REJECT(c, "%s", why.text);
    for (const placement *p = self->placements; p < self->placements + self->mesh->axis_count; p++)
        if (placement_is_partial(*p) && !reducer_is_valid((reducer){.dtype = dtype, .op = p->op}))
            return REJECT(c, "%s cannot be %s", dtype_name(dtype), placement_describe(*p).text);
    return true;
}

phrase layout_describe(const hp_layout *self, int rank) {
    return placements_describe(self->placements, self->mesh->names, self->mesh->axis_count, rank);
}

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

const hp_layout *hp_layout_of(hp_ctx *c, hp_mesh *mesh, const hp_placement *given, int64_t count) {
    if (!ctx_require(c, mesh, "the mesh") || !ctx_require(c, given, "the list of placements"))
        return NULL;
    placement placements[MESH_MAX_AXES] = {0};
    failure why;
    failure_format(&why, "mesh %s has %d axes, but there are %" PRId64 " placements",
                   mesh->name.text, mesh->axis_count, count);
    for (int axis = 0; count == mesh->axis_count && axis < count; axis++)
        placements[axis] = placement_from_numbers(given[axis].kind, given[axis].dimension,
                                                  given[axis].op, given[axis].blocks);
    if (count == mesh->axis_count && placements_check(placements, mesh->axis_count, &why))
        return layout_find(c, mesh, placements);
    ctx_set_error(c, HP_ERROR_ARGUMENT, "%s", why.text);
    return NULL;
}

const char *hp_layout_format(hp_ctx *c, const hp_layout *layout, int64_t rank) {
    return ctx_require(c, layout, "the layout")
               ? scoped_text_copy(
                     c, layout_describe(layout, (int)min_i64(max_i64(rank, 0), HP_MAX_RANK)).text)
               : "";
}

hp_mesh *hp_layout_mesh(hp_ctx *c, const hp_layout *layout) {
    return ctx_require(c, layout, "the layout") ? layout->mesh : NULL;
}

hp_status hp_layout_placement(hp_ctx *c, const hp_layout *layout, int64_t axis, hp_placement *out) {
    if (ctx_require(c, layout, "the layout") && ctx_require(c, out, "the placement to fill") &&
        *hp_mesh_axis_name(c, layout->mesh, axis)) {
        placement p = layout->placements[axis];
        *out = (hp_placement){.kind = p.kind,
                              .dimension = p.dimension,
                              .op = p.op,
                              .blocks = p.blocks > 1 ? p.blocks : 0};
    }
    return hp_check(c);
}
