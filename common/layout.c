/* Mesh and layout arithmetic. */
#include "common/layout.h"

#include <stdlib.h>
#include <string.h>

#include "common/dtype.h"

size_t mesh_name_length(const char *text) {
    return strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
}

void mesh_description_add(mesh_description *self, const char *name, size_t length, uint32_t size) {
    size_t axis = self->mesh.n_axes++;
    hpd__axis__init(&self->axes[axis]);
    self->axes[axis].name = memcpy(self->names[axis], name, length);
    self->axes[axis].size = size;
    self->pointers[axis] = &self->axes[axis];
}

bool mesh_parse(mesh_description *out, const char *name, const char *axes, failure *why) {
    *out = (mesh_description){HPD__MESH__INIT};
    out->mesh.name = (char *)name;
    out->mesh.axes = out->pointers;
    if (axes && (!text_is_name(name) || strlen(name) >= 2 * AXIS_NAME_SIZE || strchr(name, '[')))
        return FAIL(why, "a mesh's name is 1 to %d printable bytes without a [",
                    2 * AXIS_NAME_SIZE - 1);
    for (const char *next = axes; next;) {
        size_t length = mesh_name_length(next);
        char *end = NULL;
        long size = next[length] == '=' ? strtol(next + length + 1, &end, 10) : 0;
        if (length == 0 || length >= AXIS_NAME_SIZE || size < 1 || size > UINT16_MAX ||
            (*end && *end != ',') || out->mesh.n_axes == MESH_MAX_AXES)
            return FAIL(
                why, "a mesh is up to %d axes of 1 to %d places, as in dp=2,tp=4, not \"%.200s\"",
                MESH_MAX_AXES, UINT16_MAX, axes);
        mesh_description_add(out, next, length, (uint32_t)size);
        next = *end ? end + 1 + strspn(end + 1, " ") : NULL;
    }
    return true;
}

static bool check_axis(const Hpd__Mesh *mesh, size_t axis, failure *why) {
    const char *name = mesh->axes[axis]->name;
    if (!*name || name[mesh_name_length(name)] || strlen(name) >= AXIS_NAME_SIZE ||
        strcmp(name, "None") == 0)
        return FAIL(
            why,
            "axis %zu of mesh %s needs a name of letters, digits and underscores, other than None",
            axis, mesh->name);
    for (size_t earlier = 0; earlier < axis; earlier++)
        if (strcmp(mesh->axes[earlier]->name, name) == 0)
            return FAIL(why, "mesh %s has two axes named %s", mesh->name, name);
    return true;
}

double mesh_count_places(const Hpd__Mesh *mesh) {
    double places = 1;
    for (size_t axis = 0; axis < mesh->n_axes; axis++)
        places *= mesh->axes[axis]->size;
    return places;
}

bool mesh_check(const Hpd__Mesh *mesh, uint32_t workers, failure *why) {
    if (!text_is_name(mesh->name))
        return FAIL(why, "a mesh has no valid name");
    if (mesh->n_axes == 0 || mesh->n_axes > MESH_MAX_AXES)
        return FAIL(why, "mesh %s has %zu axes; 1 to %d are allowed", mesh->name, mesh->n_axes,
                    MESH_MAX_AXES);
    for (size_t axis = 0; axis < mesh->n_axes; axis++)
        if (!check_axis(mesh, axis, why))
            return false;
    double places = mesh_count_places(mesh);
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
