/* Checks, compares and describes the protocol's layouts, and finds what each worker holds under
 * one. */
#include "common/layout/layout.h"

#include <string.h>

#include "common/dtype.h"

static void read_placements(const Hpd__Layout *layout, placement *out) {
    for (size_t axis = 0; axis < layout->n_placements; axis++)
        out[axis] = placement_from_wire(layout->placements[axis]);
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
    if (layout->stages != 0 && (layout->stage_axis >= mesh->n_axes ||
                                mesh->axes[layout->stage_axis]->size > LAYOUT_MAX_STAGES))
        return FAIL(why, "the stages of %s need an axis of up to %d places", layout->name,
                    LAYOUT_MAX_STAGES);
    placement all[MESH_MAX_AXES];
    failure fault;
    read_placements(layout, all);
    return (placements_check(all, (int)mesh->n_axes, &fault) &&
            placements_fit(all, (int)mesh->n_axes, layout->shape, (int)layout->n_shape, &fault)) ||
           FAIL(why, "%s: %s", layout->name, fault.text);
}

bool layout_equal(const Hpd__Layout *a, const Hpd__Layout *b) {
    if (a->dtype != b->dtype || a->n_shape != b->n_shape || a->n_placements != b->n_placements)
        return false;
    for (size_t i = 0; i < a->n_shape; i++)
        if (a->shape[i] != b->shape[i])
            return false;
    for (size_t i = 0; i < a->n_placements; i++)
        if (!placement_equal(placement_from_wire(a->placements[i]),
                             placement_from_wire(b->placements[i])))
            return false;
    return strcmp(a->mesh, b->mesh) == 0 && a->stages == b->stages &&
           a->stage_axis == b->stage_axis;
}

int64_t layout_bytes(const Hpd__Layout *layout) {
    int64_t bytes = (int64_t)dtype_size(layout->dtype);
    for (size_t i = 0; i < layout->n_shape; i++)
        if (layout->shape[i] < 0 || __builtin_mul_overflow(bytes, layout->shape[i], &bytes))
            return -1;
    return bytes;
}

bool layout_is_held_at(const Hpd__Layout *layout, const Hpd__Mesh *mesh, size_t position) {
    return layout->stages == 0 ||
           (layout->stages >> mesh_coordinate(mesh, position, layout->stage_axis) & 1);
}

stripe layout_stripe(const Hpd__Layout *layout, const Hpd__Mesh *mesh, size_t position,
                     int dimension) {
    placement all[MESH_MAX_AXES];
    int32_t sizes[MESH_MAX_AXES];
    int32_t coordinates[MESH_MAX_AXES];
    read_placements(layout, all);
    for (size_t axis = 0; axis < mesh->n_axes; axis++) {
        sizes[axis] = (int32_t)mesh->axes[axis]->size;
        coordinates[axis] = (int32_t)mesh_coordinate(mesh, position, axis);
    }
    return stripe_at(all, sizes, coordinates, (int)mesh->n_axes, dimension,
                     layout->shape[dimension]);
}

int64_t layout_bytes_at(const Hpd__Layout *layout, const Hpd__Mesh *mesh, size_t position) {
    int64_t bytes =
        layout_is_held_at(layout, mesh, position) ? (int64_t)dtype_size(layout->dtype) : 0;
    for (int dimension = 0; dimension < (int)layout->n_shape; dimension++) {
        stripe held = layout_stripe(layout, mesh, position, dimension);
        bytes *= held.blocks * held.count;
    }
    return bytes;
}

static void append_stages(phrase *text, const Hpd__Layout *layout, const char *axis) {
    phrase opening = phrase_format(" at %s=", axis);
    const char *before = opening.text;
    for (int stage = 0; stage < LAYOUT_MAX_STAGES; stage++) {
        if (!(layout->stages >> stage & 1))
            continue;
        text_append(text->text, sizeof text->text, "%s%d", before, stage);
        before = ",";
    }
}

phrase layout_describe_by_axes(const Hpd__Layout *layout, const Hpd__Mesh *mesh) {
    placement all[MESH_MAX_AXES];
    const char *names[MESH_MAX_AXES];
    read_placements(layout, all);
    for (size_t axis = 0; axis < mesh->n_axes; axis++)
        names[axis] = mesh->axes[axis]->name;
    phrase result = placements_describe(all, names, (int)mesh->n_axes, (int)layout->n_shape);
    if (layout->stages != 0)
        append_stages(&result, layout, names[layout->stage_axis]);
    return result;
}

phrase layout_describe_placements(const Hpd__Layout *layout) {
    phrase result = {""};
    for (size_t i = 0; i < layout->n_placements; i++)
        text_append(result.text, sizeof result.text, "%s%s", i > 0 ? ", " : "",
                    placement_describe(placement_from_wire(layout->placements[i])).text);
    append_stages(&result, layout, "stage");
    return result;
}
