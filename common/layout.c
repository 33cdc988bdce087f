/* Mesh and layout arithmetic. */
#include "common/layout.h"

#include <string.h>

#include "common/dtype.h"

static bool check_axis(const Hpd__Mesh *mesh, size_t axis, failure *why) {
    const char *name = mesh->axes[axis]->name;
    if (!text_is_name(name))
        return FAIL(why, "axis %zu of mesh %s has no valid name", axis, mesh->name);
    for (size_t earlier = 0; earlier < axis; earlier++)
        if (strcmp(mesh->axes[earlier]->name, name) == 0)
            return FAIL(why, "mesh %s has two axes named %s", mesh->name, name);
    return true;
}

bool mesh_check(const Hpd__Mesh *mesh, uint32_t workers, failure *why) {
    if (!text_is_name(mesh->name))
        return FAIL(why, "a mesh has no valid name");
    if (mesh->n_axes == 0 || mesh->n_axes > MESH_MAX_AXES)
        return FAIL(why, "mesh %s has %zu axes; 1 to %d are allowed", mesh->name, mesh->n_axes,
                    MESH_MAX_AXES);
    double places = 1;
    for (size_t axis = 0; axis < mesh->n_axes; axis++) {
        if (!check_axis(mesh, axis, why))
            return false;
        places *= mesh->axes[axis]->size;
    }
    if (places != workers)
        return FAIL(why, "mesh %s (%s) has %.0f places, but the job has %u workers", mesh->name,
                    mesh_describe(mesh).text, places, workers);
    return true;
}

bool mesh_same_axes(const Hpd__Mesh *a, const Hpd__Mesh *b) {
    if (a->n_axes != b->n_axes)
        return false;
    for (size_t i = 0; i < a->n_axes; i++)
        if (a->axes[i]->size != b->axes[i]->size || strcmp(a->axes[i]->name, b->axes[i]->name) != 0)
            return false;
    return true;
}

phrase mesh_describe(const Hpd__Mesh *mesh) {
    phrase result = {""};
    for (size_t i = 0; i < mesh->n_axes; i++)
        text_append(result.text, sizeof result.text, "%s%s=%u", i > 0 ? "," : "",
                    mesh->axes[i]->name, mesh->axes[i]->size);
    return result;
}

uint32_t mesh_coordinate(const Hpd__Mesh *mesh, size_t position, size_t axis) {
    for (size_t inner = axis + 1; inner < mesh->n_axes; inner++)
        position /= mesh->axes[inner]->size;
    return (uint32_t)(position % mesh->axes[axis]->size);
}

static bool placement_fits(const Hpd__Placement *placement, size_t dimensions) {
    if (placement->kind == HPD__PLACEMENT__KIND__SHARD)
        return placement->dimension < dimensions;
    return placement->kind == HPD__PLACEMENT__KIND__REPLICATE && placement->dimension == 0;
}

bool layout_check(const Hpd__Layout *layout, const Hpd__Mesh *mesh, failure *why) {
    if (!text_is_name(layout->name))
        return FAIL(why, "a layout has no valid name");
    if (dtype_size(layout->dtype) == 0)
        return FAIL(why, "%s has the unknown dtype %d", layout->name, layout->dtype);
    if (layout->n_shape > LAYOUT_MAX_DIMENSIONS)
        return FAIL(why, "%s has %zu dimensions; the limit is %d", layout->name, layout->n_shape,
                    LAYOUT_MAX_DIMENSIONS);
    if (layout_bytes(layout) < 0)
        return FAIL(why, "%s has the impossible shape %s", layout->name,
                    phrase_shape(layout->shape, layout->n_shape).text);
    if (layout->n_placements != mesh->n_axes)
        return FAIL(why, "%s has %zu placements, but mesh %s has %zu axes", layout->name,
                    layout->n_placements, mesh->name, mesh->n_axes);
    for (size_t i = 0; i < layout->n_placements; i++)
        if (!placement_fits(layout->placements[i], layout->n_shape))
            return FAIL(why, "placement %zu of %s does not fit its %zu dimensions", i, layout->name,
                        layout->n_shape);
    return true;
}

bool layout_equal(const Hpd__Layout *a, const Hpd__Layout *b) {
    if (a->dtype != b->dtype || a->n_shape != b->n_shape || a->n_placements != b->n_placements)
        return false;
    for (size_t i = 0; i < a->n_shape; i++)
        if (a->shape[i] != b->shape[i])
            return false;
    for (size_t i = 0; i < a->n_placements; i++)
        if (a->placements[i]->kind != b->placements[i]->kind ||
            a->placements[i]->dimension != b->placements[i]->dimension)
            return false;
    return strcmp(a->mesh, b->mesh) == 0;
}

int64_t layout_bytes(const Hpd__Layout *layout) {
    int64_t bytes = (int64_t)dtype_size(layout->dtype);
    for (size_t i = 0; i < layout->n_shape; i++)
        if (layout->shape[i] < 0 || __builtin_mul_overflow(bytes, layout->shape[i], &bytes))
            return -1;
    return bytes;
}

phrase placement_describe(const Hpd__Placement *placement) {
    if (placement->kind == HPD__PLACEMENT__KIND__SHARD)
        return phrase_format("Shard(%u)", placement->dimension);
    return phrase_format("Replicate");
}

phrase layout_describe_placements(const Hpd__Layout *layout) {
    phrase result = {""};
    for (size_t i = 0; i < layout->n_placements; i++)
        text_append(result.text, sizeof result.text, "%s%s", i > 0 ? ", " : "",
                    placement_describe(layout->placements[i]).text);
    return result;
}
